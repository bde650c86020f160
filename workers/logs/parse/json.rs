//! Writes JSON text, and takes it apart without copying.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub(crate) use super::json_text::write_string;
pub(super) use super::json_text::{Key, key, write_part};
use super::reject::{Cause, Reject};

/// Search back ends and JSON libraries refuse documents that are much deeper.
pub(super) const MAX_DEPTH: usize = 64;

/// `String::from_utf8_lossy`, which is several times slower than this on valid text.
pub(super) fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// Appends valid JSON on one line.
pub(super) fn write_raw(out: &mut Vec<u8>, json: &str) {
    out.extend(json.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
}

/// Ends a list or an object whose items were each followed by a comma.
pub(super) fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// The values in `text`, each checked to be JSON that every reader accepts.
pub(super) fn documents(text: &str) -> impl Iterator<Item = Result<&str, Reject>> {
    serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().map(|document| {
        let json = document.map_err(invalid)?.get();
        // Skipping over a value checks neither its depth nor its surrogates. Few values can be at fault in either.
        let brackets = memchr::memchr2_iter(b'{', b'[', json.as_bytes()).count();
        let mut escapes = memchr::memchr_iter(b'\\', json.as_bytes());
        if brackets > MAX_DEPTH || escapes.any(|at| json[at + 1..].starts_with('u')) {
            match serde_json::from_str(json) {
                Ok(value) if depth(&value) <= MAX_DEPTH => {}
                Err(error) if !error.to_string().starts_with("recursion") => return Err(invalid(error)),
                _ => return Err(Reject::new(Cause::TooLarge, format!("JSON is nested more than {MAX_DEPTH} deep"))),
            }
        }
        Ok(json)
    })
}

fn invalid(error: serde_json::Error) -> Reject {
    Reject::new(Cause::BadJson, if error.is_eof() { "it is cut short" } else { "it is not valid" }).found(error)
}

fn depth(value: &serde_json::Value) -> usize {
    match value {
        serde_json::Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        serde_json::Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The one object that `text` holds.
pub(super) fn object(text: &str) -> Result<&str, Reject> {
    let mut documents = documents(text);
    match (documents.next().transpose()?, documents.next().transpose()?) {
        (Some(json), None) if json.starts_with('{') => Ok(json),
        _ => Err(Reject::new(Cause::BadJson, "expected one object")),
    }
}

/// The text of `json`, if it is a string.
pub(super) fn string(json: &str) -> Option<Cow<'_, str>> {
    let inside = json.strip_prefix('"')?.strip_suffix('"')?;
    if inside.contains('\\') { serde_json::from_str(json).ok().map(Cow::Owned) } else { Some(Cow::Borrowed(inside)) }
}

/// The length of the quoted string that `text` begins with, if it is closed.
pub(super) fn string_length(text: &str) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.as_bytes().get(at..)?)?;
        if text.as_bytes()[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// Offers `replace` each string, number and word of text that is nearly JSON, and whether it is a key. `None` if it
/// replaced nothing.
pub(super) fn replace_scalars(text: &str, replace: impl Fn(&str, bool) -> Option<String>) -> Option<String> {
    let is_structure = |character: char| character.is_ascii_whitespace() || "{}[],:".contains(character);
    let (mut out, mut copied, mut at) = (String::new(), 0, 0);
    while let Some(gap) = text[at..].find(|character| !is_structure(character)) {
        let rest = &text[at + gap..];
        let length = if rest.starts_with('"') { string_length(rest) } else { rest.find(is_structure) };
        let scalar = &rest[..length.unwrap_or(rest.len())];
        at += gap + scalar.len();
        if let Some(replacement) = replace(scalar, text[at..].trim_ascii_start().starts_with(':')) {
            out.extend([&text[copied..at - scalar.len()], &replacement]);
            copied = at;
        }
    }
    (copied > 0).then(|| out + &text[copied..])
}

/// Whether it is one of the numbers that JSON lacks, but Python and others write.
pub(super) fn is_nan(scalar: &str) -> bool {
    matches!(scalar.trim_start_matches('-'), "NaN" | "Infinity")
}

/// The text with null for each such number, if it has any.
pub(super) fn without_nan(text: &str) -> Option<String> {
    replace_scalars(text, |scalar, _| is_nan(scalar).then(|| "null".to_owned()))
}

/// The digits of a number that has an exponent, as JSON libraries write large ones: `1.5E7` is `15000000`.
#[cold]
pub(super) fn without_exponent(number: &str) -> Option<String> {
    number.contains(['e', 'E']).then(|| number.parse::<f64>().ok())?.map(|number| number.to_string())
}

/// The items of `json`, if it is an array.
pub(super) fn items(json: &str) -> Option<impl Iterator<Item = &str>> {
    let items: Vec<&RawValue> = json.starts_with('[').then(|| serde_json::from_str(json).ok())??;
    Some(items.into_iter().map(RawValue::get))
}

/// The keys and values of `json`, if it is an object.
pub(super) fn members(json: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    json.starts_with('{').then(|| serde_json::from_str(json).ok())?.map(|Members(members)| members)
}

struct Members<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            self.0.extend(string(key.get()).map(|key| (key, value.get())));
        }
        Ok(self)
    }
}
