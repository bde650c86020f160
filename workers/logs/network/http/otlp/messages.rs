//! The parts of OTLP's `ExportLogsServiceRequest` that become fields, read from protobuf or from its JSON form.
//!
//! JSON senders leave out empty lists, and write a 64-bit number either bare or quoted.

use std::fmt::Display;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Request {
    #[prost(message, repeated, tag = "1")]
    #[serde(alias = "resource_logs")]
    pub resource_logs: Vec<ResourceLogs>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ResourceLogs {
    #[prost(message, optional, tag = "1")]
    pub resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    #[serde(alias = "scope_logs")]
    pub scope_logs: Vec<ScopeLogs>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub attributes: Vec<KeyValue>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ScopeLogs {
    #[prost(message, optional, tag = "1")]
    pub scope: Option<Scope>,
    #[prost(message, repeated, tag = "2")]
    #[serde(alias = "log_records")]
    pub log_records: Vec<LogRecord>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Scope {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "3")]
    pub attributes: Vec<KeyValue>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LogRecord {
    #[prost(fixed64, optional, tag = "1")]
    #[serde(alias = "time_unix_nano", deserialize_with = "number")]
    pub time_unix_nano: Option<u64>,
    #[prost(fixed64, optional, tag = "11")]
    #[serde(alias = "observed_time_unix_nano", deserialize_with = "number")]
    pub observed_time_unix_nano: Option<u64>,
    #[prost(int32, tag = "2")]
    #[serde(alias = "severity_number", deserialize_with = "severity")]
    pub severity_number: i32,
    #[prost(string, optional, tag = "3")]
    #[serde(alias = "severity_text")]
    pub severity_text: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub body: Option<AnyValue>,
    #[prost(message, repeated, tag = "6")]
    pub attributes: Vec<KeyValue>,
    #[prost(bytes = "vec", tag = "9")]
    #[serde(alias = "trace_id", deserialize_with = "hex")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "10")]
    #[serde(alias = "span_id", deserialize_with = "hex")]
    pub span_id: Vec<u8>,
    #[prost(string, optional, tag = "12")]
    #[serde(alias = "event_name")]
    pub event_name: Option<String>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, optional, tag = "2")]
    pub value: Option<AnyValue>,
}

/// At most one of these is set.
#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AnyValue {
    /// Bytes, so that one line which is not UTF-8 does not cost the sender its whole batch.
    #[prost(bytes = "vec", optional, tag = "1")]
    #[serde(alias = "string_value", deserialize_with = "text")]
    pub string_value: Option<Vec<u8>>,
    #[prost(bool, optional, tag = "2")]
    #[serde(alias = "bool_value")]
    pub bool_value: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    #[serde(alias = "int_value", deserialize_with = "number")]
    pub int_value: Option<i64>,
    #[prost(double, optional, tag = "4")]
    #[serde(alias = "double_value", deserialize_with = "number")]
    pub double_value: Option<f64>,
    #[prost(message, optional, tag = "5")]
    #[serde(alias = "array_value")]
    pub array_value: Option<ArrayValue>,
    #[prost(message, optional, tag = "6")]
    #[serde(alias = "kvlist_value")]
    pub kvlist_value: Option<KeyValueList>,
    #[prost(bytes = "vec", optional, tag = "7")]
    #[serde(alias = "bytes_value", deserialize_with = "base64")]
    pub bytes_value: Option<Vec<u8>>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct ArrayValue {
    #[prost(message, repeated, tag = "1")]
    pub values: Vec<AnyValue>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct KeyValueList {
    #[prost(message, repeated, tag = "1")]
    pub values: Vec<KeyValue>,
}

/// Each covers four severity numbers, from 1.
pub(super) const LEVELS: [&str; 6] = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];

fn scalar<'de, D: Deserializer<'de>>(json: D) -> Result<Option<&'de str>, D::Error> {
    Ok(Option::<&RawValue>::deserialize(json)?.map(|value| value.get().trim_matches('"')))
}

fn number<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(json: D) -> Result<Option<T>, D::Error> {
    scalar(json)?.map(str::parse).transpose().map_err(D::Error::custom)
}

/// A number, or a name such as `SEVERITY_NUMBER_WARN2`.
fn severity<'de, D: Deserializer<'de>>(json: D) -> Result<i32, D::Error> {
    let text = scalar(json)?.unwrap_or_default();
    let named = |(level, first): (&&str, i32)| {
        let step = text.strip_prefix("SEVERITY_NUMBER_")?.strip_prefix(level)?;
        Some(first + i32::from(step.parse::<u8>().unwrap_or(1)) - 1)
    };
    Ok(text.parse().ok().or_else(|| LEVELS.iter().zip((1..).step_by(4)).find_map(named)).unwrap_or(0))
}

fn hex<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<u8>, D::Error> {
    let text = scalar(json)?.unwrap_or_default();
    let bytes = (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok());
    // A generic protobuf library writes base64 here.
    let bytes = bytes.collect::<Option<_>>().or_else(|| BASE64_STANDARD.decode(text).ok());
    bytes.ok_or_else(|| D::Error::custom("a trace or span id is not hexadecimal"))
}

fn text<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Vec<u8>>, D::Error> {
    Ok(Option::<String>::deserialize(json)?.map(String::into_bytes))
}

fn base64<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Vec<u8>>, D::Error> {
    text(json)?.map(|text| BASE64_STANDARD.decode(text)).transpose().map_err(D::Error::custom)
}
