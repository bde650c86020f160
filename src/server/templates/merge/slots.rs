//! The values that a body has written, and the markers that stand for them meanwhile.
//!
//! A marker is 18 digits: an unguessable prefix, and the value's index. So it is valid TOML as a value, as a key and in
//! every kind of string, and no format's escaping changes it.

use std::collections::HashMap;

use minijinja::value::ValueKind;
use serde_json::Value;

use super::LARGEST_RESULT;

const PREFIX_DIGITS: usize = 12;
/// Enough for every value that the fuel can pay for.
const INDEX_DIGITS: usize = 6;

pub(super) const MISSING: &str = "there is no value here; test an optional parameter with {% if … %} first";

/// The prefix of one merge's markers.
pub(super) struct Markers(String);

impl Markers {
    /// Two that differ in every digit.
    pub(super) fn pair() -> [Self; 2] {
        let seed = getrandom::u64().expect("the operating system supplies random bytes");
        [0, 1].map(|shift| {
            let mut random = fastrand::Rng::with_seed(seed);
            let digits = std::iter::once(8).chain((1..PREFIX_DIGITS).map(|_| random.u8(..10)));
            Self(digits.map(|digit| char::from(b'0' + (digit + shift) % 10)).collect())
        })
    }
}

pub(super) struct Slots {
    prefix: String,
    values: Vec<Value>,
    /// Equal values share a marker, so that two headers can name the same table.
    indices: HashMap<Value, usize>,
    bytes: usize,
}

/// Where a marker stands in a text.
pub(super) struct MarkerPosition<'a> {
    pub(super) index: usize,
    pub(super) value: &'a Value,
    pub(super) before: &'a str,
    pub(super) after: &'a str,
}

impl MarkerPosition<'_> {
    /// The value as part of a longer text.
    pub(super) fn text(&self) -> Result<String, String> {
        match self.value {
            Value::String(text) => Ok(text.clone()),
            Value::Array(_) => {
                Err("a list cannot be part of a text; write `| join(\" \")`, or loop over it".to_owned())
            }
            other => Ok(other.to_string()),
        }
    }

    /// Refuses a backslash just before, which would undo the escaping of the value's first character.
    pub(super) fn check_no_open_escape(&self) -> Result<(), String> {
        match self.before.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 {
            0 => Ok(()),
            _ => Err("a lone backslash cannot come just before a value; double it".to_owned()),
        }
    }
}

impl Slots {
    pub(super) fn new(Markers(prefix): Markers) -> Self {
        Self { prefix, values: Vec::new(), indices: HashMap::new(), bytes: 0 }
    }

    /// A marker that stands for itself, and so outlasts the filling in of the others. The first has index 0.
    pub(super) fn reserve(&mut self) -> String {
        self.marker_of(self.marker(self.values.len()).into())
    }

    /// Keeps a value that the body writes, and returns its marker.
    pub(super) fn insert(&mut self, value: &minijinja::Value) -> Result<String, String> {
        let value = match (value.kind(), value.try_iter()) {
            (ValueKind::Seq | ValueKind::Iterable, Ok(items)) => items.map(|item| self.scalar(&item)).collect(),
            _ => self.scalar(value),
        };
        Ok(self.marker_of(value?))
    }

    /// Counts toward the size of the result.
    pub(super) fn count_bytes(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        check_size(self.bytes)
    }

    /// The value, if `text` is one marker and nothing else.
    pub(super) fn whole(&self, text: &str) -> Option<&Value> {
        self.index_at(text).filter(|_| text.len() == PREFIX_DIGITS + INDEX_DIGITS).map(|index| &self.values[index])
    }

    pub(super) fn begins(&self, text: &str) -> bool {
        self.index_at(text).is_some()
    }

    pub(super) fn any_in(&self, text: &str) -> bool {
        text.contains(&self.prefix)
    }

    /// `text` with its values put in as they are.
    pub(super) fn plain(&self, text: &str) -> Result<String, String> {
        self.splice(text, |position| position.text())
    }

    /// `text` with what `write` returns in the place of each marker.
    pub(super) fn splice(
        &self,
        text: &str,
        mut write: impl FnMut(MarkerPosition<'_>) -> Result<String, String>,
    ) -> Result<String, String> {
        let (mut spliced, mut done) = (String::new(), 0);
        for (start, _) in text.match_indices(&self.prefix) {
            let Some(index) = self.index_at(&text[start..]).filter(|_| start >= done) else { continue };
            spliced += &text[done..start];
            done = start + PREFIX_DIGITS + INDEX_DIGITS;
            spliced += &write(MarkerPosition {
                index,
                value: &self.values[index],
                before: &text[..start],
                after: &text[done..],
            })?;
            check_size(spliced.len())?;
        }
        spliced += &text[done..];
        check_size(spliced.len()).map(|()| spliced)
    }

    fn scalar(&mut self, value: &minijinja::Value) -> Result<Value, String> {
        let scalar = match value.kind() {
            ValueKind::Undefined | ValueKind::None => return Err(MISSING.to_owned()),
            // What a macro or a block has captured holds markers already.
            ValueKind::String => self.plain(value.as_str().unwrap_or_default())?.into(),
            ValueKind::Bool => value.is_true().into(),
            ValueKind::Number => {
                value.to_string().parse().map(Value::Number).map_err(|_| "the number is not finite")?
            }
            _ => return Err("only text, a number, a boolean or a list of those can be written".to_owned()),
        };
        self.count_bytes(scalar.as_str().map_or(0, str::len) + 1)?;
        Ok(scalar)
    }

    fn marker_of(&mut self, value: Value) -> String {
        let index = *self.indices.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() - 1
        });
        self.marker(index)
    }

    fn marker(&self, index: usize) -> String {
        format!("{}{index:0INDEX_DIGITS$}", self.prefix)
    }

    fn index_at(&self, text: &str) -> Option<usize> {
        text.strip_prefix(&self.prefix)?.get(..INDEX_DIGITS)?.parse().ok().filter(|index| *index < self.values.len())
    }
}

pub(super) fn check_size(bytes: usize) -> Result<(), String> {
    if bytes > LARGEST_RESULT {
        return Err(format!("the result is larger than the limit of {} KiB", LARGEST_RESULT >> 10));
    }
    Ok(())
}
