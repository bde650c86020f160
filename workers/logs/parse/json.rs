//! Writes JSON text, and takes it apart without copying.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::bytes::any_byte;
use super::reject::{Cause, Reject};

/// Search back ends and JSON libraries refuse documents that are much deeper.
pub(super) const MAX_DEPTH: usize = 64;

/// `String::from_utf8_lossy`, which is several times slower than this on valid text.
pub(super) fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

#[inline]
pub(crate) fn write_string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    if any_byte(text.as_bytes(), is_special) {
        write_escaped(out, text.as_bytes());
    } else {
        out.extend_from_slice(text.as_bytes());
    }
    out.push(b'"');
}

fn is_special(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

fn write_escaped(out: &mut Vec<u8>, mut rest: &[u8]) {
    while let Some(special) = find_special(rest) {
        out.extend_from_slice(&rest[..special]);
        match rest[special] {
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            byte => out.extend_from_slice(&[
                b'\\',
                b'u',
                b'0',
                b'0',
                b'0' + byte / 16,
                b"0123456789abcdef"[byte as usize % 16],
            ]),
        }
        rest = &rest[special + 1..];
    }
    out.extend_from_slice(rest);
}

/// The first byte that needs an escape, looked for eight at a time.
fn find_special(text: &[u8]) -> Option<usize> {
    fn in_word(word: &[u8; 8]) -> Option<usize> {
        let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
        let word = u64::from_le_bytes(*word);
        // A subtraction borrows into a byte's top bit if the byte was below what is subtracted.
        let below = |word: u64, limit: u8| word.wrapping_sub(each(limit));
        let found =
            (below(word, 0x20) | below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1)) & !word & each(0x80);
        (found != 0).then(|| found.trailing_zeros() as usize / 8)
    }
    let Some(last) = text.last_chunk() else {
        return text.iter().position(|byte| is_special(*byte));
    };
    let mut words = text.as_chunks().0.iter().enumerate();
    words.find_map(|(index, word)| Some(index * 8 + in_word(word)?)).or_else(|| Some(text.len() - 8 + in_word(last)?))
}

/// `"name":`
pub(super) fn key(name: &str) -> Box<[u8]> {
    let mut key = Vec::new();
    write_string(&mut key, name);
    key.push(b':');
    key.into()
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
        if brackets > MAX_DEPTH || memchr::memmem::find(json.as_bytes(), br"\u").is_some() {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_become_a_valid_string(bytes in prop::collection::vec(prop_oneof![any::<u8>(), 0x1f..0x24_u8], 0..40)) {
            let mut out = Vec::new();
            write_string(&mut out, &lossy(&bytes));
            prop_assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), String::from_utf8_lossy(&bytes));
        }
    }
}
