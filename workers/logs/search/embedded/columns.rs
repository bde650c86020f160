//! The columns of a segment. A type belongs to the segment, not to the log type: a query casts what it finds.

use std::borrow::Cow;

use arrow_schema::{DataType, TimeUnit};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::workers::logs::event::{Row, Scalar, Table};
use crate::workers::logs::log_type::TIMESTAMP;
use crate::workers::logs::search::event_json::{dotted, insert, time_text};
use crate::workers::logs::search::mapping::{FILE, HOST, ID, RAW, TRUNCATED};

/// The columns that every segment begins with, by number.
pub(super) const TIME: usize = 0;
/// The part of the time below a microsecond.
pub(super) const NANOS: usize = 1;
pub(super) const TEXT: usize = 2;
pub(super) const SOURCE: usize = 3;
pub(super) const POSITION: usize = 4;
pub(super) const ORDINAL: usize = 5;
/// The number of the commit that brought the event, within its log type.
pub(super) const ARRIVAL: usize = 6;
pub(super) const FIXED: [(&str, ColumnType); 7] = [
    (TIMESTAMP, ColumnType::Date),
    ("@timestamp.nanos", ColumnType::Long),
    (RAW, ColumnType::Text),
    ("_id.source", ColumnType::Long),
    ("_id.position", ColumnType::Long),
    ("_id.ordinal", ColumnType::Long),
    ("_id.arrival", ColumnType::Long),
];

/// The name of the column that holds, as one JSON object, the values that have no column of their own.
pub(super) const OVERFLOW: &str = "@extra.*";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ColumnType {
    Text,
    Long,
    Double,
    /// Whole numbers and fractions, stored as doubles.
    Number,
    Boolean,
    Date,
    /// Arrays, or values of several types, stored as JSON text.
    Json,
}

impl ColumnType {
    pub fn arrow(self) -> DataType {
        match self {
            Self::Text | Self::Json => DataType::Utf8,
            Self::Long => DataType::Int64,
            Self::Double | Self::Number => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Date => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Column {
    /// The field's keys, joined by [`NESTED`]. It is empty for the [`OVERFLOW`] column.
    pub path: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// Whether every word of its values is also a word of the raw text, so that the word index can narrow a search.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_raw: bool,
}

impl Column {
    /// The field's dotted path.
    pub fn name(&self) -> Cow<'_, str> {
        dotted(&self.path)
    }
}

pub(super) fn date_text(microseconds: i64) -> String {
    Timestamp::from_microsecond(microseconds).map(time_text).unwrap_or_default()
}

pub(super) fn to_json(value: Scalar) -> Value {
    match value {
        Scalar::Text(text) => text.into(),
        Scalar::Long(number) => number.into(),
        Scalar::Double(number) => number.into(),
        Scalar::Boolean(truth) => truth.into(),
        Scalar::Date(time) => date_text(time).into(),
        // Only a number too large for us fails, and it is given as its text.
        Scalar::Json(json) => serde_json::from_str(json).unwrap_or_else(|_| json.into()),
    }
}

/// An event as a search gives it.
pub(super) fn event(table: &Table, row: &Row) -> Map<String, Value> {
    let (mut event, mut origin) = (Map::with_capacity(table.paths().len().min(32) + 3), Vec::new());
    for (field, value) in table.values(row) {
        match (&*table.paths()[field], to_json(value)) {
            ("", Value::Object(more)) => more.into_iter().for_each(|(key, value)| insert(&mut event, &key, value)),
            (key @ (HOST | FILE | TRUNCATED), value) => origin.push((key, value)),
            (path, value) => insert(&mut event, path, value),
        }
    }
    let own = [(TIMESTAMP, time_text(row.timestamp).into()), (RAW, table.raw(row).into())];
    let own = own.into_iter().chain(origin).chain([(ID, row.id.to_string().into())]);
    event.extend(own.map(|(key, value)| (key.to_owned(), value)));
    event
}
