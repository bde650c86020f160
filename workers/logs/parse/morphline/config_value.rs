//! A resolved HOCON value that knows where it was written.

use std::fmt;

use serde_json::Value;

use crate::workers::logs::parse::engine::{ConfigError, Constant};

pub(super) struct ConfigValue {
    /// `file:line`
    pub place: String,
    pub content: Content,
}

pub(super) enum Content {
    /// A number or a boolean keeps the text that it was written as.
    Scalar {
        text: String,
        is_string: bool,
    },
    List(Vec<ConfigValue>),
    Object(Vec<(String, ConfigValue)>),
}

impl ConfigValue {
    pub fn error(&self, message: impl fmt::Display) -> ConfigError {
        ConfigError { place: self.place.clone(), message: message.to_string() }
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Scalar { text, .. } = &self.content { Some(text) } else { None }
    }

    pub fn list(&self) -> Option<&[Self]> {
        if let Content::List(items) = &self.content { Some(items) } else { None }
    }

    pub fn members(&self) -> Option<&[(String, Self)]> {
        if let Content::Object(members) = &self.content { Some(members) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.members()?.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The members at any depth under dotted names, in the order that Kite takes them: a Java `HashMap`'s. Where one
    /// field is set from another in the same command, existing morphlines depend on it.
    pub fn pairs(&self) -> Vec<(String, &Self)> {
        let mut pairs = Vec::new();
        for (key, value) in self.members().unwrap_or_default() {
            match value.content {
                Content::Object(_) => {
                    pairs.extend(value.pairs().into_iter().map(|(inner, value)| (format!("{key}.{inner}"), value)))
                }
                _ => pairs.push((key.clone(), value)),
            }
        }
        let buckets = (pairs.len() * 4).div_ceil(3).next_power_of_two().max(16);
        pairs.sort_by_cached_key(|(key, _)| {
            let hash = key.encode_utf16().fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
            (hash ^ hash >> 16) as usize % buckets
        });
        pairs
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar { text, is_string: false } if let Ok(value) = text.parse() => value,
            Content::Scalar { text, .. } => text.as_str().into(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Object(members) => members.iter().map(|(key, value)| (key.as_str(), value.to_json())).collect(),
        }
    }

    pub fn to_constant(&self) -> Constant {
        self.to_json().into()
    }
}
