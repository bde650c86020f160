//! Turning an event's JSON into a tantivy document, or refusing it as a strict mapping in OpenSearch would.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use tantivy::TantivyDocument;

use super::ids;
use super::layout::{EXACT, JSON, Key, ORDINAL, POSITION, RUN, SOURCE, TIME, WORDS, write_words};
use crate::workers::logs::event::Event;
use crate::workers::logs::log_type::{EXTRA, FieldType, TIMESTAMP};
use crate::workers::logs::search::Mapping;

/// Lucene's limit, kept here too so that both back ends take the same events.
const LONGEST_KEYWORD: usize = 32_766;

/// Builds the documents of one log type, reusing its buffers.
pub(super) struct Builder<'a> {
    mapping: &'a Mapping,
    document: TantivyDocument,
    /// The dotted path of the value in hand.
    path: String,
    key: Key,
    text: String,
    refusal: Option<String>,
}

impl<'a> Builder<'a> {
    pub fn new(mapping: &'a Mapping) -> Self {
        let (document, path, key, text) = Default::default();
        Self { mapping, document, path, key, text, refusal: None }
    }

    /// The document, or the reason for a dead letter.
    pub fn build(&mut self, event: &Event, json: &[u8]) -> Result<TantivyDocument, String> {
        self.document = TantivyDocument::with_capacity(json.len() * 5 / 2);
        self.path.clear();
        let mut parser = serde_json::Deserializer::from_slice(json);
        if parser.deserialize_map(&mut *self).and_then(|()| parser.end()).is_err() {
            return Err(self
                .refusal
                .take()
                .unwrap_or_else(|| "it is not a JSON object, nests too deep, or holds too large a number".into()));
        }
        let mut document = std::mem::take(&mut self.document);
        document.add_bytes(EXACT, &self.key.log_type(&self.mapping.log_type).0);
        document.add_bytes(RUN, &ids::run(&self.mapping.log_type, event.id));
        document.add_bytes(JSON, json);
        document.add_i64(TIME, event.timestamp.as_millisecond());
        document.add_u64(SOURCE, event.id.source);
        document.add_u64(POSITION, event.id.position);
        document.add_u64(ORDINAL, event.id.ordinal.into());
        Ok(document)
    }

    /// The type of the field in hand, if it is one that holds values.
    fn kind(&self) -> Option<FieldType> {
        let is_extra = || self.mapping.open && self.path.starts_with(EXTRA);
        self.mapping.fields.get(&self.path).copied().or_else(|| is_extra().then_some(FieldType::Keyword))
    }

    fn refuse<E: de::Error>(&mut self, problem: fmt::Arguments) -> E {
        self.refusal = Some(format!("field `{}` {problem}", self.path));
        E::custom("refused")
    }

    /// Indexes a scalar by its text. As in OpenSearch, `"12"` fits a long and `12` a keyword.
    fn add<E: de::Error>(&mut self, value: &str) -> Result<(), E> {
        if self.path == TIMESTAMP {
            return Ok(());
        }
        let Some(kind) = self.kind() else { return Err(self.refuse(format_args!("is not in the log type"))) };
        let key = self.key.field(&self.path, kind);
        let key = match kind {
            FieldType::Keyword if value.len() > LONGEST_KEYWORD => {
                return Err(self.refuse(format_args!("is over {LONGEST_KEYWORD} bytes long: declare it as text")));
            }
            FieldType::Keyword => Some(key.bytes(value.as_bytes())),
            FieldType::Text => {
                write_words(&mut self.text, &self.path, value);
                self.document.add_text(WORDS, &self.text);
                // The bare key says that the field exists.
                Some(key)
            }
            FieldType::Long => value.parse().ok().map(|value| key.long(value)),
            FieldType::Double => value.parse().ok().map(|value| key.double(value)),
            FieldType::Boolean => value.parse().ok().map(|value| key.boolean(value)),
            FieldType::Date => value.parse::<Timestamp>().ok().map(|value| key.long(value.as_millisecond())),
            FieldType::Ip => value.parse().ok().map(|value| match value {
                IpAddr::V4(value) => key.ip(value.to_ipv6_mapped()),
                IpAddr::V6(value) => key.ip(value),
            }),
        };
        let Some(key) = key else { return Err(self.refuse(format_args!("holds a value that is not of type {kind}"))) };
        self.document.add_bytes(EXACT, &key.0);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a field's value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let parent = self.path.len();
        while map.next_key_seed(Descend(&mut self.path))?.is_some() {
            map.next_value_seed(&mut *self)?;
            self.path.truncate(parent);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut values: A) -> Result<(), A::Error> {
        while values.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.add(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.add(itoa::Buffer::new().format(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.add(itoa::Buffer::new().format(value))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.add(zmij::Buffer::new().format(value))
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.add(if value { "true" } else { "false" })
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }
}

/// Appends an object's key to a dotted path.
struct Descend<'a>(&'a mut String);

impl<'de> DeserializeSeed<'de> for Descend<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Descend<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a field's name")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<(), E> {
        if !self.0.is_empty() {
            self.0.push('.');
        }
        self.0.push_str(key);
        Ok(())
    }
}
