//! OpenTelemetry logs over HTTP. Each record becomes one JSON object.

mod messages;

use std::fmt::Write;

use axum::http::header;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use prost::Message;
use serde_json::{Map, Value};

use self::messages::{AnyValue, KeyValue, LEVELS, LogRecord, Request, Scope};
use super::body::{Decoded, MAX_BODY_BYTES, add_event, bad_request, too_large};
use crate::ApiError;
use crate::workers::logs::network::lines::Lines;

/// An empty record or attribute is two bytes as sent, and a hundred times that once decoded.
const MOST_PARTS: usize = 1_000_000;
const DEEPEST: usize = 100;

pub(super) fn decode(body: &[u8], is_json: bool) -> Result<Decoded, ApiError> {
    let parts = if is_json { memchr::memchr_iter(b'{', body).count() } else { count_parts(body, 0) };
    if parts > MOST_PARTS {
        let message = format!("the request has more than the limit of {MOST_PARTS} records, keys and values");
        return Err(ApiError::new(axum::http::StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    let (request, reply): (Request, _) = if is_json {
        let request =
            serde_json::from_slice(body).map_err(|error| bad_request(format!("not OTLP logs in JSON: {error}")))?;
        (request, ([(header::CONTENT_TYPE, "application/json")], "{}"))
    } else {
        let request =
            Request::decode(body).map_err(|error| bad_request(format!("not OTLP logs in protobuf: {error}")))?;
        (request, ([(header::CONTENT_TYPE, "application/x-protobuf")], ""))
    };
    let (mut lines, mut repeated) = (Lines::default(), 0);
    for logs in &request.resource_logs {
        let resource = logs.resource.as_ref().map_or(&[][..], |resource| &resource.attributes);
        for scope in &logs.scope_logs {
            for record in &scope.log_records {
                let start = lines.text.len();
                serde_json::to_writer(&mut lines.text, &event(record, scope.scope.as_ref(), resource))
                    .map_err(bad_request)?;
                add_event(&mut lines.events, start..lines.text.len())?;
                // Each event repeats its resource's attributes.
                repeated += logs.resource.as_ref().map_or(0, Message::encoded_len)
                    + scope.scope.as_ref().map_or(0, Message::encoded_len);
                if lines.text.len().max(repeated) > 2 * MAX_BODY_BYTES {
                    return Err(too_large("the request, as JSON events,", 2 * MAX_BODY_BYTES));
                }
            }
        }
    }
    Ok(Decoded { lines, reply: reply.into_response() })
}

/// At least the number of nested messages, found without a schema and without allocating.
fn count_parts(mut rest: &[u8], depth: usize) -> usize {
    let mut parts = 0;
    let mut step = || {
        let length = match prost::encoding::decode_varint(&mut rest).ok()? & 7 {
            0 => return prost::encoding::decode_varint(&mut rest).ok().map(drop),
            1 => 8,
            2 => {
                let length = prost::decode_length_delimiter(&mut rest).ok()?;
                parts += 1 + if depth <= DEEPEST { count_parts(rest.get(..length)?, depth + 1) } else { 0 };
                length
            }
            3 | 4 => 0,
            5 => 4,
            _ => return None,
        };
        rest.split_off(..length).map(drop)
    };
    while step().is_some() {}
    parts
}

fn event(record: &LogRecord, scope: Option<&Scope>, resource: &[KeyValue]) -> Map<String, Value> {
    let time = [record.time_unix_nano, record.observed_time_unix_nano].into_iter().flatten().find(|time| *time > 0);
    let time = time.and_then(|time| Timestamp::from_nanosecond(time.into()).ok());
    let level = usize::try_from(record.severity_number).ok().and_then(|number| LEVELS.get(number.checked_sub(1)? / 4));
    let text = |text: Option<&str>| Value::from(text.filter(|text| !text.is_empty()));
    let body = record.body.as_ref().map_or(Value::Null, value);
    let own = [
        ("@timestamp", time.map(|time| time.to_string()).into()),
        ("level", text(record.severity_text.as_deref().filter(|text| !text.is_empty()).or(level.copied()))),
        ("severity_number", level.map(|_| record.severity_number).into()),
        (if body.is_string() { "message" } else { "body" }, body),
        ("trace_id", id(&record.trace_id)),
        ("span_id", id(&record.span_id)),
        ("event_name", text(record.event_name.as_deref())),
        ("scope", text(scope.map(|scope| &*scope.name))),
    ];
    let mut event: Map<_, _> =
        own.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect();
    let scope = scope.map_or(&[][..], |scope| &scope.attributes);
    for (owner, attributes) in
        [("attributes", &record.attributes[..]), ("scope_attributes", scope), ("resource", resource)]
    {
        for (key, value) in attributes.iter().map(pair) {
            event.insert(if event.contains_key(&key) { format!("{owner}.{key}") } else { key }, value);
        }
    }
    event
}

/// An id of zeros means none.
fn id(bytes: &[u8]) -> Value {
    let mut hex = String::new();
    bytes.iter().for_each(|byte| write!(hex, "{byte:02x}").expect("a string takes any text"));
    bytes.iter().any(|byte| *byte != 0).then_some(hex).into()
}

fn pair(attribute: &KeyValue) -> (String, Value) {
    (attribute.key.clone(), attribute.value.as_ref().map_or(Value::Null, value))
}

fn value(any: &AnyValue) -> Value {
    match any {
        AnyValue { string_value: Some(text), .. } => String::from_utf8_lossy(text).into(),
        AnyValue { bool_value: Some(flag), .. } => (*flag).into(),
        AnyValue { int_value: Some(number), .. } => (*number).into(),
        AnyValue { double_value: Some(number), .. } => (*number).into(),
        AnyValue { array_value: Some(array), .. } => array.values.iter().map(value).collect(),
        AnyValue { kvlist_value: Some(list), .. } => list.values.iter().map(pair).collect(),
        AnyValue { bytes_value: Some(bytes), .. } => BASE64_STANDARD.encode(bytes).into(),
        _ => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_gives_the_same_fields_in_json_and_in_protobuf() {
        let attribute = |key: &str, value: Value| json!({ "key": key, "value": value });
        let record = json!({
            "timeUnixNano": "0", "observedTimeUnixNano": 1_772_359_200_500_000_000_u64, "severityNumber": "SEVERITY_NUMBER_WARN2",
            "traceId": "5B8EFFF798038103D269B633813FC60C", "spanId": "0000000000000000", "flags": 1,
            "body": { "stringValue": "paid" },
            "attributes": [
                attribute("took", json!({ "intValue": "5" })), attribute("level", json!({ "doubleValue": 0.5 })),
                attribute("tags", json!({ "arrayValue": {} })), attribute("host", json!({ "bytesValue": "AQI=" })),
                attribute("user", json!({ "kvlistValue": { "values": [attribute("new", json!({ "boolValue": false }))] } })),
            ],
        });
        let resource = json!({ "attributes": [attribute("host", json!({ "stringValue": "web1" }))] });
        let logs =
            json!({ "resource": resource, "scopeLogs": [{ "scope": { "name": "shop" }, "logRecords": [record] }] });
        let as_json = json!({ "resourceLogs": [logs] }).to_string();
        let as_protobuf = serde_json::from_str::<Request>(&as_json).unwrap().encode_to_vec();
        let expected = json!({
            "@timestamp": "2026-03-01T10:00:00.5Z", "level": "WARN", "severity_number": 14, "message": "paid",
            "trace_id": "5b8efff798038103d269b633813fc60c", "scope": "shop", "took": 5, "attributes.level": 0.5,
            "tags": [], "host": "AQI=", "user": { "new": false }, "resource.host": "web1",
        });
        for (body, is_json) in [(as_json.as_bytes(), true), (&as_protobuf, false)] {
            assert_eq!(serde_json::from_slice::<Value>(&decode(body, is_json).unwrap().lines.text).unwrap(), expected);
        }
    }

    #[test]
    fn a_request_that_would_swell_in_memory_is_refused_before_it_is_decoded() {
        assert_eq!(decode(&[0x0A, 0].repeat(MOST_PARTS + 1), false).err().unwrap().status(), 413);
    }

    proptest! {
        #[test]
        fn any_bytes_are_refused_or_give_no_more_events_than_were_counted(
            body in prop::collection::vec(prop::sample::select(vec![0_u8, 2, 4, 6, 0x0A, 0x12, 0x1B, 0x1C, 0x32, 0xFF]), 0..12),
        ) {
            match decode(&body, false) {
                Ok(decoded) => prop_assert!(decoded.lines.events.len() <= count_parts(&body, 0)),
                Err(error) => prop_assert_eq!(error.status(), 400),
            }
        }
    }
}
