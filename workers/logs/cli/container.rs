//! Gives printed events the fields that a task would take from a container's envelope and path.

use std::collections::HashMap;

use serde::de::IgnoredAny;

use crate::workers::logs::event::{AddedFields, Envelope, STREAM_FIELD};
use crate::workers::logs::log_type::TIMESTAMP;

/// Adds the fields that each JSON line of `json` from `start` on lacks.
pub(super) fn add_fields(json: &mut Vec<u8>, start: usize, envelope: Option<Envelope>, from_path: &AddedFields) {
    let wrapped = envelope
        .map(|Envelope { stream, time }| [(STREAM_FIELD, stream.name().to_owned()), (TIMESTAMP, format!("{time:.3}"))]);
    let wrapped = wrapped.iter().flatten().map(|(name, value)| (*name, value));
    let fields = wrapped.chain(from_path.iter().map(|(name, value)| (name.as_str(), value)));
    for line in json.split_off(start).split_inclusive(|&byte| byte == b'\n') {
        let own: HashMap<String, IgnoredAny> = serde_json::from_slice(line).unwrap_or_default();
        json.extend_from_slice(line.strip_suffix(b"}\n").unwrap_or(line));
        for (name, value) in fields.clone().filter(|(name, _)| !own.contains_key(*name)) {
            let comma = if json.ends_with(b"{") { "" } else { "," };
            json.extend(format!("{comma}{}:{}", serde_json::json!(name), serde_json::json!(value)).bytes());
        }
        json.extend_from_slice(b"}\n");
    }
}
