//! Named patterns, and the expansion of `%{NAME:field}` references to them.

use std::borrow::Cow;
use std::collections::HashMap;

use super::{Dialect, GrokError};
use crate::nearest;

pub(super) const MAX_DEPTH: usize = 64;
pub(super) const MAX_EXPANSION: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct Dictionary {
    pub(super) dialect: Dialect,
    /// A reference that names no field is captured under the name of its pattern.
    pub captures_every_reference: bool,
    patterns: HashMap<Cow<'static, str>, Cow<'static, str>>,
}

/// `%{name:field=definition}`. The `grok` crate's reader refuses field names that Logstash allows.
pub(super) struct Reference<'a> {
    pub text: &'a str,
    pub name: &'a str,
    field: Option<&'a str>,
    definition: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// The reference that `source` begins with, if any.
    pub fn at(source: &'a str) -> Result<Option<Self>, GrokError> {
        let Some(rest) = source.strip_prefix("%{") else { return Ok(None) };
        let mut depth = 1;
        let end = rest.find(|character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            depth == 0
        });
        let malformed = |text: &str| GrokError::Malformed(text[..text.floor_char_boundary(60)].to_owned());
        let inside = &rest[..end.ok_or_else(|| malformed(source))?];
        if !inside.is_empty() && inside.bytes().all(|byte| byte.is_ascii_digit() || byte == b',') {
            // A repeated percent sign.
            return Ok(None);
        }
        let text = &source[..inside.len() + 3];
        let (head, definition) = split(inside, '=');
        // Logstash lets `%{DATA:}` and `%{INT:n }` pass, and published patterns have both.
        let (name, field) = split(head.trim_end().trim_end_matches(':'), ':');
        let made_of = |word: &str, marks: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || marks.contains(c))
        };
        if !made_of(name, "_-") || field.is_some_and(|field| !made_of(field, "_-.:@[]?")) {
            return Err(malformed(text));
        }
        Ok(Some(Self { text, name, field, definition }))
    }
}

fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl Dictionary {
    /// Logstash's own patterns, in Ruby's dialect.
    pub fn logstash() -> Self {
        let patterns = grok::patterns().iter().map(|&(name, pattern)| (name.into(), pattern.into())).collect();
        Self { dialect: Dialect::Ruby, captures_every_reference: false, patterns }
    }

    /// No patterns, in Java's dialect.
    pub fn kite() -> Self {
        Self { dialect: Dialect::Java, captures_every_reference: false, patterns: HashMap::new() }
    }

    /// Adds the `NAME pattern` lines of a dictionary file. Later definitions win.
    pub fn load(&mut self, text: &str) {
        for line in text.lines() {
            // A trailing space is part of the pattern to Logstash, but not to Kite.
            let line = if self.dialect == Dialect::Ruby { line.trim_start() } else { line.trim() };
            if let Some((name, pattern)) = line.split_once([' ', '\t']).filter(|_| !line.starts_with('#')) {
                self.define(name, pattern.trim_start());
            }
        }
    }

    pub fn define(&mut self, name: &str, pattern: &str) {
        self.patterns.insert(name.to_owned().into(), pattern.to_owned().into());
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.patterns.get(name).map(AsRef::as_ref)
    }

    /// The regular expression that a pattern stands for. Each field becomes a group named after it.
    pub(in crate::workers::logs::parse) fn expand(&self, source: &str) -> Result<String, GrokError> {
        let mut expansion =
            Expansion { dictionary: self, inline: HashMap::new(), within: Vec::new(), read: 0, out: String::new() };
        expansion.append(source)?;
        Ok(expansion.out)
    }

    fn unknown(&self, name: &str) -> GrokError {
        let advice = match nearest(name, self.patterns.keys().map(AsRef::as_ref)) {
            Some(known) => format!("did you mean %{{{known}}}?"),
            None if self.dialect == Dialect::Java => {
                "a morphline has no built-in patterns, so add it to `dictionaryFiles`".into()
            }
            None => "define it in a dictionary".into(),
        };
        GrokError::Unknown { name: name.to_owned(), advice }
    }
}

struct Expansion<'a> {
    dictionary: &'a Dictionary,
    inline: HashMap<&'a str, &'a str>,
    within: Vec<&'a str>,
    /// Bytes read, which bound the work even where patterns expand to nothing.
    read: usize,
    out: String,
}

impl<'a> Expansion<'a> {
    fn append(&mut self, mut source: &'a str) -> Result<(), GrokError> {
        self.read += source.len();
        if self.read > MAX_EXPANSION {
            return Err(GrokError::TooLarge);
        }
        while !source.is_empty() {
            let length = if let Some(reference) = Reference::at(source)? {
                self.reference(&reference)?;
                reference.text.len()
            } else {
                let length = source.ceil_char_boundary(if source.starts_with('\\') { 2 } else { 1 });
                self.out.push_str(&source[..length]);
                length
            };
            source = &source[length..];
        }
        Ok(())
    }

    fn reference(&mut self, reference: &Reference<'a>) -> Result<(), GrokError> {
        let name = reference.name;
        self.inline.extend(reference.definition.map(|definition| (name, definition)));
        let definition = self.inline.get(name).copied().or_else(|| self.dictionary.get(name));
        let definition = definition.ok_or_else(|| self.dictionary.unknown(name))?;
        if let Some(start) = self.within.iter().position(|outer| *outer == name) {
            return Err(GrokError::Recursive(format!("{} -> {name}", self.within[start..].join(" -> "))));
        }
        if self.within.len() == MAX_DEPTH {
            return Err(GrokError::TooDeep);
        }
        let field = reference.field.or(self.dictionary.captures_every_reference.then_some(name));
        let (open, close) = match (field, self.dictionary.dialect) {
            // Two of Logstash's own patterns have a stray `?` in a field's name.
            (Some(field), _) => (format!("(?<{}>", field.replace('?', "")), ")"),
            (None, Dialect::Ruby) => ("(?:".to_owned(), ")"),
            // Kite pastes the text without a group, and its users' patterns have grown around that.
            (None, Dialect::Java) => (String::new(), ""),
        };
        self.out.push_str(&open);
        self.within.push(name);
        self.append(definition)?;
        self.within.pop();
        self.out.push_str(close);
        Ok(())
    }
}
