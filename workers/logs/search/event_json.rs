//! How both back ends spell an event as JSON.

use std::borrow::Cow;

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::workers::logs::event::NESTED;

pub(super) fn dotted(path: &str) -> Cow<'_, str> {
    if path.contains(NESTED) { path.replace(NESTED, ".").into() } else { path.into() }
}

/// A time as events spell it: with its fraction of a second in 0, 3, 6 or 9 digits.
pub(super) fn time_text(time: Timestamp) -> String {
    let units = [1_000_000_000, 1_000_000, 1000, 1];
    let digits = 3 * units.iter().position(|unit| time.subsec_nanosecond() % unit == 0).unwrap_or(3);
    format!("{time:.digits$}")
}

/// As deep as the JSON parser lets an event be.
const DEEPEST_PATH: usize = 64;

/// Puts a value at a path of [`NESTED`] keys, beside whatever is there.
pub(super) fn insert(object: &mut Map<String, Value>, path: &str, value: Value) {
    // A key may hold NULs of its own, which must not nest without end.
    if path.matches(NESTED).nth(DEEPEST_PATH).is_none()
        && let Some((key, rest)) = path.split_once(NESTED)
        && let Value::Object(inner) = object.entry(key).or_insert_with(|| Map::new().into())
    {
        return insert(inner, rest, value);
    }
    let key = dotted(path);
    match (object.get_mut(&*key), value) {
        (None, value) => drop(object.insert(key.into_owned(), value)),
        (Some(Value::Object(inner)), Value::Object(more)) => {
            more.into_iter().for_each(|(key, value)| insert(inner, &key, value));
        }
        (Some(Value::Array(items)), value) => items.push(value),
        (Some(first), value) => *first = Value::Array(vec![first.take(), value]),
    }
}
