//! Between JSON and typed values.

use std::borrow::Cow;

use super::{Reject, json};
use crate::workers::logs::event::{Event, NESTED, Scalar, Table};
use crate::workers::logs::log_type::{TIMESTAMP, is_inside};

/// Calls `each` with a JSON value as a typed one, unless it is null.
fn with_scalar(json: &str, each: impl FnOnce(Scalar)) {
    if let Some(text) = json::string(json) {
        return each(Scalar::Text(&text));
    }
    let fraction = || json.parse().ok().filter(|number: &f64| number.is_finite() && json.contains(['.', 'e', 'E']));
    each(match json {
        "null" => return,
        "true" | "false" => Scalar::Boolean(json == "true"),
        _ => {
            json.parse().ok().map(Scalar::Long).or_else(|| fraction().map(Scalar::Double)).unwrap_or(Scalar::Json(json))
        }
    });
}

/// Pushes a JSON value as the field at `path`. Each member of an object becomes a field of its own.
pub(super) fn push_json(table: &mut Table, path: &mut String, json: &str, is_date: &impl Fn(&str) -> bool) {
    let has_room = || path.matches(NESTED).count() < json::MAX_DEPTH;
    let Some(members) = json::members(json).filter(|members| has_room() && !members.is_empty()) else {
        return with_scalar(json, |value| {
            let field = table.field(path);
            match value {
                Scalar::Text(text)
                    if is_date(path)
                        && let Ok(time) = text.parse() =>
                {
                    table.push_time(field, time)
                }
                _ => table.push(field, value),
            }
        });
    };
    let length = path.len();
    for (key, value) in members {
        path.push(NESTED);
        path.push_str(&key);
        push_json(table, path, value, is_date);
        path.truncate(length);
    }
}

/// Pushes a field that has no simple type, such as a list, by way of the `"key":value,` that `write` makes of it.
pub(super) fn push_written(
    table: &mut Table,
    path: &str,
    key: &[u8],
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), Reject>,
) -> Result<(), Reject> {
    let mut member = Vec::new();
    write(&mut member)?;
    if let Some(value) = member.strip_prefix(key).and_then(|value| value.strip_suffix(b",")) {
        push_json(table, &mut path.to_owned(), &json::lossy(value), &|_| false);
    }
    Ok(())
}

/// Adds an event that arrived as JSON, as from a stream. `None` if it is not an object.
pub(crate) fn push_json_event(
    table: &mut Table,
    event: &Event,
    json: &[u8],
    is_date: &impl Fn(&str) -> bool,
) -> Option<()> {
    let (mut raw, mut path) = (Cow::Borrowed(""), String::new());
    for (key, value) in json::members(str::from_utf8(json).ok()?.trim_ascii())? {
        match &*key {
            "@raw" => raw = json::string(value).unwrap_or(value.into()),
            key if key == TIMESTAMP || key.is_empty() || key.split('.').next() == Some("_id") => {}
            key => {
                key.clone_into(&mut path);
                push_json(table, &mut path, value, is_date);
            }
        }
    }
    let raw = table.keep(&raw);
    table.end_row(event.id, event.timestamp, raw);
    Some(())
}

/// Calls `each` with the values at the dotted `path` within `json`, looking through arrays. An object is a value only
/// if `objects` is set.
pub(crate) fn json_values(json: &str, path: &str, objects: bool, each: &mut dyn FnMut(Scalar)) {
    walk(json, path, objects, json::MAX_DEPTH * 2, each);
}

fn walk(json: &str, path: &str, objects: bool, depth: usize, each: &mut dyn FnMut(Scalar)) {
    let Some(depth) = depth.checked_sub(1) else { return };
    if let Some(items) = json::items(json) {
        items.for_each(|item| walk(item, path, objects, depth, each));
    } else if let Some(members) = json::members(json) {
        for (key, value) in members {
            if key == path || is_inside(path, &key) {
                walk(value, path.get(key.len() + 1..).unwrap_or_default(), objects, depth, each);
            } else if objects && (path.is_empty() || is_inside(&key, path)) {
                walk(value, "", objects, depth, each);
            }
        }
    } else if path.is_empty() {
        with_scalar(json, |value| each(if let Scalar::Json(digits) = value { Scalar::Text(digits) } else { value }));
    }
}
