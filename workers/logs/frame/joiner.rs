//! Joins lines into multi-line events.

use encoding_rs::{Encoding, UTF_8};

use super::{Frame, StartsEvent};
use crate::workers::logs::event::{Envelope, decode};

/// With no boundary, each line that is not blank is an event.
pub(super) struct Joiner<B> {
    boundary: Option<B>,
    charset: &'static Encoding,
    limit: usize,
    pending: Option<Pending>,
}

/// An event that may yet gain lines.
#[derive(Default)]
struct Pending {
    raw: Vec<u8>,
    /// The length of `raw` without the blank lines at its end.
    length: usize,
    /// The same text as UTF-8, if `raw` is not.
    decoded: Vec<u8>,
    offset: u64,
    line: u64,
    envelope: Option<Envelope>,
}

impl<B: StartsEvent> Joiner<B> {
    pub fn new(boundary: Option<B>, charset: &'static Encoding, limit: usize) -> Self {
        Self { boundary, charset, limit, pending: None }
    }

    pub fn add(&mut self, line: Frame, emit: &mut impl FnMut(Frame)) {
        let is_blank = !line.truncated && line.raw.iter().all(u8::is_ascii_whitespace);
        let Some(boundary) = &mut self.boundary else {
            return if !is_blank {
                emit(line)
            };
        };
        let text = (self.charset != UTF_8).then(|| decode(self.charset, line.raw));
        let decoded = text.as_deref().map(str::as_bytes);
        let readable = decoded.unwrap_or(line.raw);
        let mut is_first_line = false;
        if let Some(event) = &mut self.pending {
            is_first_line =
                boundary.starts_event(readable, if decoded.is_some() { &event.decoded } else { &event.raw });
            let fits = !line.truncated && event.raw.len() + line.raw.len() < self.limit;
            if !is_first_line && (fits || is_blank) {
                return event.append(line.raw, decoded, is_blank, self.limit);
            }
            event.emit(!is_first_line, emit);
            self.pending = None;
        }
        if is_blank {
            return;
        }
        if line.truncated || line.continues || !(is_first_line || boundary.is_first_line(readable)) {
            return emit(line);
        }
        let Frame { raw, offset, line, envelope, .. } = line;
        self.pending
            .insert(Pending { offset, line, envelope, ..Pending::default() })
            .append(raw, decoded, false, self.limit);
    }

    pub fn flush(&mut self, emit: &mut impl FnMut(Frame)) {
        if let Some(event) = self.pending.take() {
            event.emit(false, emit);
        }
    }

    /// Where the event that may yet gain lines begins.
    pub fn pending_offset(&self) -> Option<u64> {
        self.pending.as_ref().map(|event| event.offset)
    }

    pub fn held_bytes(&self) -> usize {
        self.pending.as_ref().map_or(0, |event| event.raw.len() + event.decoded.len())
    }
}

impl Pending {
    fn append(&mut self, raw: &[u8], decoded: Option<&[u8]>, is_blank: bool, limit: usize) {
        // Only blank lines get past the limit, and no text can join the event after them.
        if self.raw.len() <= limit {
            join_line(&mut self.raw, raw);
            decoded.into_iter().for_each(|text| join_line(&mut self.decoded, text));
        }
        if !is_blank {
            self.length = self.raw.len();
        }
    }

    fn emit(&self, truncated: bool, emit: &mut impl FnMut(Frame)) {
        let Self { offset, line, envelope, .. } = *self;
        emit(Frame { raw: &self.raw[..self.length], offset, line, truncated, continues: false, envelope });
    }
}

fn join_line(text: &mut Vec<u8>, line: &[u8]) {
    if !text.is_empty() {
        text.push(b'\n');
    }
    text.extend_from_slice(line);
}
