//! The fields that a log type declares.

use std::collections::BTreeMap;

use encoding_rs::{Encoding, UTF_8};

use crate::workers::logs::log_type::{FieldType, Schema, TIMESTAMP};
use crate::workers::logs::parse::Compiled;

/// The key of an event's raw text, which a bare word searches.
pub(super) const RAW: &str = "@raw";
/// The key of a dead letter's reason, when a search finds it.
pub(super) const ERROR: &str = "@error";
/// The key that names an event's log type, in an answer about several.
pub(super) const LOG_TYPE: &str = "@logType";
pub(super) const HOST: &str = "@host";
pub(super) const FILE: &str = "@file";
pub(super) const TRUNCATED: &str = "@truncated";
pub(super) const ID: &str = "_id";

/// A log type as the index sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub(super) log_type: String,
    /// The log type's fields and hotseat's own, by dotted path.
    pub(super) fields: BTreeMap<String, FieldType>,
    /// Whether events may hold any other field, under `@extra`.
    pub(super) open: bool,
    /// How the bytes of its dead letters are read.
    pub(super) charset: &'static Encoding,
}

impl Mapping {
    pub fn of(name: &str, log_type: &Compiled) -> Self {
        Self { charset: log_type.charset(), ..Self::new(name, log_type.schema()) }
    }

    pub fn new(log_type: &str, schema: &Schema) -> Self {
        let own = [
            (TIMESTAMP, FieldType::Date),
            (RAW, FieldType::Text),
            (HOST, FieldType::Keyword),
            (FILE, FieldType::Keyword),
            (TRUNCATED, FieldType::Boolean),
        ];
        let mut fields = schema.fields.clone();
        fields.extend(own.map(|(name, kind)| (name.to_owned(), kind)));
        fields.entry(ERROR.to_owned()).or_insert(FieldType::Text);
        Self { log_type: log_type.to_owned(), fields, open: schema.open, charset: UTF_8 }
    }

    /// For the events of a log type whose definition is gone.
    pub(super) fn undefined(log_type: &str) -> Self {
        Self::new(log_type, &Schema { open: true, ..Schema::default() })
    }
}
