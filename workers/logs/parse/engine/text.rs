//! Cuts and rewrites the text of values.

use std::ops::Range;

use jiff::Timestamp;

use super::chain::Scratch;
use crate::workers::logs::parse::json::lossy;
use crate::workers::logs::parse::record::{Record, Value};
use crate::workers::logs::parse::regex::{Regex, Replacement, Spans, Subject};
use crate::workers::logs::parse::reject::Reject;
use crate::workers::logs::parse::time::write_rfc3339;

/// A value that a configuration file gives.
#[derive(Clone)]
pub(crate) struct Constant {
    text: String,
    is_json: bool,
}

impl From<serde_json::Value> for Constant {
    fn from(value: serde_json::Value) -> Self {
        match value {
            serde_json::Value::String(text) => Self { text, is_json: false },
            other => Self { text: other.to_string(), is_json: true },
        }
    }
}

impl Constant {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(in crate::workers::logs::parse) fn keep(&self, record: &mut Record) -> Value {
        record.keep(&self.text, self.is_json)
    }
}

/// The bytes of `part` within `whole`, of which it is a slice.
pub(crate) fn span(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// A regular expression, in either dialect, that matches exactly this text.
pub(crate) fn literal_pattern(text: &str) -> String {
    text.chars().map(|character| format!(r"\x{{{:x}}}", u32::from(character))).collect()
}

/// Cuts `text` at a separator, into at most `limit` pieces.
pub(in crate::workers::logs::parse) fn cut(
    separator: &Regex,
    text: &str,
    limit: usize,
    spans: &mut Spans,
    mut piece: impl FnMut(Range<usize>) -> Result<(), Reject>,
) -> Result<(), Reject> {
    let (subject, mut start, mut pieces) = (Subject::new(text), 0, 1);
    let mut found = separator.find(subject, spans)?;
    while let Some(gap) = spans.get(0).filter(|_| found && pieces < limit) {
        // An empty separator cuts only between characters.
        if !gap.is_empty() || (start < gap.start && gap.end < text.len()) {
            piece(start..gap.start)?;
            (start, pieces) = (gap.end, pieces + 1);
        }
        found = separator.find_next(subject, spans)?;
    }
    piece(start..text.len())
}

/// A value with each match of `regex`, or only the first, replaced.
pub(in crate::workers::logs::parse) fn replace(
    regex: &Regex,
    replacement: &Replacement,
    first_only: bool,
    value: Value,
    record: &mut Record,
    scratch: &mut Scratch,
) -> Result<Value, Reject> {
    let (text, spans, out) = (record.text(value), &mut scratch.spans, &mut scratch.text);
    let (subject, mut copied) = (Subject::new(text), 0);
    if !regex.find(subject, spans)? {
        return Ok(value.part(0..text.len()));
    }
    out.clear();
    while let Some(whole) = spans.get(0) {
        out.push_str(&text[copied..whole.start]);
        for piece in replacement.pieces(text, spans) {
            out.push_str(piece);
            record.check_room(0, out.len())?;
        }
        copied = whole.end;
        if first_only || !regex.find_next(subject, spans)? {
            break;
        }
    }
    out.push_str(&text[copied..]);
    Ok(record.keep(out, false))
}

/// A time as Java's tools write it: in UTC, and with at least milliseconds.
pub(in crate::workers::logs::parse) fn keep_time(record: &mut Record, time: Timestamp, buffer: &mut Vec<u8>) -> Value {
    buffer.clear();
    write_rfc3339(buffer, time);
    if time.subsec_nanosecond() == 0 {
        buffer.pop();
        buffer.extend_from_slice(b".000Z");
    }
    record.keep(&lossy(buffer), false)
}
