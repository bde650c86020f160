//! A command's parameters, read as leniently as Typesafe Config reads them.

use std::fmt;
use std::str::FromStr;

use super::config_value::ConfigValue;
use crate::workers::logs::parse::engine::ConfigError;

#[derive(Clone, Copy)]
pub(super) struct Params<'a> {
    /// The command's name.
    pub owner: &'a str,
    pub setting: &'a ConfigValue,
}

impl<'a> Params<'a> {
    pub fn error(self, key: &str, message: impl fmt::Display) -> ConfigError {
        self.setting.get(key).unwrap_or(self.setting).error(format!("{}.{key}: {message}", self.owner))
    }

    pub fn has(self, key: &str) -> bool {
        self.setting.get(key).is_some()
    }

    pub fn optional(self, key: &str) -> Result<Option<&'a str>, ConfigError> {
        self.setting.get(key).map(|value| value.text().ok_or_else(|| self.error(key, "expected a string"))).transpose()
    }

    pub fn text(self, key: &str) -> Result<&'a str, ConfigError> {
        self.optional(key)?.ok_or_else(|| self.error(key, "this parameter is required"))
    }

    pub fn text_or(self, key: &str, default: &'a str) -> Result<&'a str, ConfigError> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    /// One of some words, of which the first is the default.
    pub fn choice(self, key: &str, words: &[&'static str]) -> Result<&'static str, ConfigError> {
        let text = self.text_or(key, words[0])?;
        let word = words.iter().find(|word| word.eq_ignore_ascii_case(text));
        word.copied().ok_or_else(|| self.error(key, format!("expected one of {}", words.join(", "))))
    }

    pub fn flag(self, key: &str, default: bool) -> Result<bool, ConfigError> {
        match self.optional(key)? {
            None => Ok(default),
            Some("true" | "yes" | "on") => Ok(true),
            Some("false" | "no" | "off") => Ok(false),
            Some(_) => Err(self.error(key, "expected true or false")),
        }
    }

    pub fn number<T: FromStr>(self, key: &str, default: T) -> Result<T, ConfigError> {
        self.optional(key)?
            .map_or(Ok(default), |text| text.parse().map_err(|_| self.error(key, "expected a whole number")))
    }

    /// One character, or none if the text is empty.
    pub fn character(self, key: &str, default: &'a str) -> Result<Option<char>, ConfigError> {
        let text = self.text_or(key, default)?;
        (!text.is_empty()).then(|| text.parse().map_err(|_| self.error(key, "expected one character"))).transpose()
    }

    /// The items of a list, or none if it is absent.
    pub fn list(self, key: &str) -> Result<&'a [ConfigValue], ConfigError> {
        self.setting.get(key).map_or(Ok(&[]), |value| value.list().ok_or_else(|| self.error(key, "expected a list")))
    }

    pub fn texts(self, key: &str) -> Result<Vec<&'a str>, ConfigError> {
        self.list(key)?
            .iter()
            .map(|item| item.text().ok_or_else(|| self.error(key, "expected a list of strings")))
            .collect()
    }

    /// The members of an object that is required.
    pub fn pairs(self, key: &str) -> Result<Vec<(String, &'a ConfigValue)>, ConfigError> {
        let object = self.setting.get(key).filter(|value| value.members().is_some());
        Ok(object.ok_or_else(|| self.error(key, "expected an object in braces"))?.pairs())
    }
}
