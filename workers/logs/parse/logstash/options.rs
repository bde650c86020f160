//! A plugin's options, read as leniently as Logstash reads them.
//!
//! A mistake is kept and gives the default, so that all of a file's mistakes can be listed at once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;

use super::tree::{Attribute, Literal, Place, Plugin};
use crate::nearest;
use crate::workers::logs::parse::engine::ConfigError;

/// Variables may add this much to one string.
const MAX_EXPANSION_BYTES: usize = 256 << 10;

pub(super) struct Options {
    /// The plugin's name.
    pub plugin: String,
    pub place: Place,
    pub attributes: Vec<Attribute>,
    pub errors: RefCell<Vec<ConfigError>>,
}

impl Options {
    /// The options of `plugin` that are `wanted`, with their variables filled in.
    pub fn new(plugin: &Plugin, variables: &BTreeMap<String, String>, wanted: impl Fn(&str) -> bool) -> Self {
        let mut attributes: Vec<_> = plugin.attributes.iter().filter(|option| wanted(&option.name)).cloned().collect();
        let mut errors = Vec::new();
        for Attribute { name, place, value, .. } in &mut attributes {
            let error = |error| place.error(format!("{}.{name}: {error}", plugin.name));
            errors.extend(fill_literal(value, variables).err().map(error));
        }
        Self { plugin: plugin.name.clone(), place: plugin.place.clone(), attributes, errors: errors.into() }
    }

    /// Reports each option that is not among the `known`, which white space separates.
    pub fn refuse_others(&self, known: &str) {
        let is_known = |name: &str| known.split_whitespace().any(|known| known == name);
        for Attribute { name, place, .. } in self.attributes.iter().filter(|option| !is_known(&option.name)) {
            let advice = match nearest(name, known.split_whitespace()) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("it takes {}", Vec::from_iter(known.split_whitespace()).join(", ")),
            };
            self.errors.borrow_mut().push(place.error(format!("{} has no option `{name}`; {advice}", self.plugin)));
        }
    }

    pub fn refuse(&self, key: &str, message: impl Display) {
        let place =
            self.attributes.iter().find(|option| option.name == key).map_or(&self.place, |option| &option.place);
        self.errors.borrow_mut().push(place.error(format!("{}.{key}: {message}", self.plugin)));
    }

    /// What came of reading the option `key`, unless that is an error.
    pub fn check<T>(&self, key: &str, outcome: Result<T, impl Display>) -> Option<T> {
        outcome.map_err(|error| self.refuse(key, error)).ok()
    }

    /// An option's values. It can be given more than once.
    pub fn all(&self, key: &str) -> impl Iterator<Item = &Literal> {
        self.attributes.iter().filter(move |option| option.name == key).map(|option| &option.value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.all(key).next().is_some()
    }

    /// A list of strings. One string is a list of one.
    pub fn texts(&self, key: &str) -> Vec<&str> {
        self.all(key).flat_map(Literal::items).filter_map(|item| self.text_of(key, item)).collect()
    }

    pub fn texts_or(&self, key: &str, default: &[&str]) -> Vec<String> {
        let given = self.texts(key);
        if self.has(key) { &given[..] } else { default }.iter().map(|text| (*text).to_owned()).collect()
    }

    /// One string. A list of one will do.
    pub fn optional(&self, key: &str) -> Option<&str> {
        let texts = self.texts(key);
        if texts.iter().any(|text| *text != texts[0]) {
            self.refuse(key, "expected one value");
        }
        texts.first().copied()
    }

    pub fn text_or<'a>(&'a self, key: &str, default: &'a str) -> &'a str {
        self.optional(key).unwrap_or(default)
    }

    pub fn required(&self, key: &str) -> Option<&str> {
        self.check(key, self.optional(key).ok_or("this option is required"))
    }

    /// One of some words, of which the first is the default.
    pub fn choice(&self, key: &str, words: &[&'static str]) -> &'static str {
        let text = self.text_or(key, words[0]);
        let word = words.iter().find(|word| **word == text).ok_or_else(|| {
            format!(
                "expected one of {}",
                words.iter().filter(|word| !word.is_empty()).copied().collect::<Vec<_>>().join(", ")
            )
        });
        self.check(key, word).unwrap_or(&words[0])
    }

    pub fn flag(&self, key: &str, default: bool) -> bool {
        let flag = self.optional(key).map(|text| text.parse().map_err(|_| "expected true or false"));
        flag.and_then(|flag| self.check(key, flag)).unwrap_or(default)
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.check(key, self.optional(key)?.parse().map_err(|_| "expected a number"))
    }

    /// The entries of a hash, which may be written as a list of keys and values. A key can repeat.
    pub fn pairs(&self, key: &str) -> Vec<(&str, &Literal)> {
        let mut pairs = Vec::new();
        for value in self.all(key) {
            match value {
                Literal::Hash(entries) => pairs.extend(entries.iter().map(|(key, value)| (key.as_str(), value))),
                Literal::List(items) if let (entries, []) = items.as_chunks() => {
                    pairs.extend(entries.iter().filter_map(|[name, value]| Some((self.text_of(key, name)?, value))));
                }
                _ => self.refuse(key, "expected a hash, such as { \"key\" => \"value\" }"),
            }
        }
        pairs
    }

    /// The entries of a hash of strings. A list gives an entry for each of its items.
    pub fn text_pairs(&self, key: &str) -> Vec<(&str, &str)> {
        let pairs = self.pairs(key).into_iter();
        let items = pairs.flat_map(|(name, value)| value.items().iter().map(move |item| (name, item)));
        items.filter_map(|(name, item)| Some((name, self.text_of(key, item)?))).collect()
    }

    /// Whether fields are to have the names of the Elastic Common Schema.
    pub fn is_ecs(&self) -> bool {
        self.choice("ecs_compatibility", &["disabled", "v1", "v8"]) != "disabled"
    }

    fn text_of<'a>(&self, key: &str, literal: &'a Literal) -> Option<&'a str> {
        self.check(key, literal.text().ok_or("expected a string"))
    }
}

pub(super) fn fill_literal(literal: &mut Literal, variables: &BTreeMap<String, String>) -> Result<(), String> {
    match literal {
        Literal::Quoted(text) => *text = fill(text, variables)?,
        Literal::List(items) => items.iter_mut().try_for_each(|item| fill_literal(item, variables))?,
        Literal::Hash(entries) => entries.iter_mut().try_for_each(|(_, value)| fill_literal(value, variables))?,
        Literal::Bare(_) | Literal::Plugin(_) => {}
    }
    Ok(())
}

/// Replaces each `${NAME}` and `${NAME:default}`.
fn fill(text: &str, variables: &BTreeMap<String, String>) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, open)) = rest.split_once("${") {
        filled.push_str(before);
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || "_.".contains(letter);
        let (name, after) = open.split_at(open.find(|letter| !is_name(letter)).unwrap_or(open.len()));
        let is_reference = name.starts_with(|first: char| !first.is_ascii_digit()) && after.starts_with([':', '}']);
        let Some((default, after)) = is_reference.then(|| after.split_once('}')).flatten() else {
            filled.push_str("${");
            rest = open;
            continue;
        };
        let value = variables.get(name).map(String::as_str).or(default.strip_prefix(':'));
        filled.push_str(value.ok_or_else(|| {
            format!("`${{{name}}}` has no value; set it in the log type's `variables`, or write `${{{name}:default}}`")
        })?);
        if filled.len() > text.len() + MAX_EXPANSION_BYTES {
            return Err(format!("its variables expand past the limit of {} KiB", MAX_EXPANSION_BYTES >> 10));
        }
        rest = after;
    }
    Ok(filled + rest)
}
