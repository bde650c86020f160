//! Cuts a log's bytes into events: single lines, or runs of lines.
//!
//! The events depend only on the bytes, never on how they were split into chunks, and a new framer that starts at
//! [`Framer::settled`] finds the same ones. That is what lets an offset serve as an event's id.

mod lines;
#[cfg(test)]
mod tests;

use encoding_rs::{Encoding, UTF_8};

use self::lines::Lines;
use super::event::decode;
use super::parse::Boundary;

/// The size at which an event is cut, unless a task says otherwise.
pub(crate) const DEFAULT_EVENT_BYTES: usize = 1 << 20;

/// One event, in the log's own charset. Its lines are joined by `\n`, and it ends in no line break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    pub raw: &'a [u8],
    /// Where it begins in the log.
    pub offset: u64,
    /// The number of its first line, counting from one where the framer started.
    pub line: u64,
    /// Whether its end was cut off at the size limit.
    pub truncated: bool,
}

/// Tells the first line of an event from a continuation.
pub(crate) trait StartsEvent {
    /// Both `line` and the `pending` event's lines are UTF-8.
    fn starts_event(&mut self, line: &[u8], pending: &[u8]) -> bool;
}

impl StartsEvent for Boundary {
    fn starts_event(&mut self, line: &[u8], pending: &[u8]) -> bool {
        Boundary::starts_event(self, line, pending)
    }
}

/// Turns chunks of a log into [`Frame`]s, in memory bounded by the size limit.
///
/// Blank lines are events of no kind, but stay inside a multi-line one. The charset must be ASCII-compatible.
pub(crate) struct Framer<B = Boundary> {
    lines: Lines,
    joiner: Option<Joiner<B>>,
}

impl<B: StartsEvent> Framer<B> {
    /// A framer for the bytes from `offset` on, which cuts events at `limit` bytes. With no `boundary`, each line is one.
    pub fn new(offset: u64, limit: usize, charset: &'static Encoding, boundary: Option<B>) -> Self {
        let joiner = boundary.map(|boundary| Joiner { boundary, charset, limit, pending: None });
        Self { lines: Lines::new(offset, limit), joiner }
    }

    /// Takes the next bytes, and emits the events that they complete.
    pub fn push(&mut self, chunk: &[u8], mut emit: impl FnMut(Frame)) {
        self.lines.push(chunk, |line| route(&mut self.joiner, line, &mut emit));
    }

    /// Emits the pending multi-line event as it stands. An unfinished line keeps waiting.
    pub fn flush(&mut self, mut emit: impl FnMut(Frame)) {
        if let Some(joiner) = &mut self.joiner {
            joiner.flush(&mut emit);
        }
    }

    /// Emits all that is held back: an unfinished line counts as a line.
    pub fn finish(&mut self, mut emit: impl FnMut(Frame)) {
        self.lines.finish(|line| route(&mut self.joiner, line, &mut emit));
        self.flush(emit);
    }

    /// The offset after the last byte pushed.
    pub fn position(&self) -> u64 {
        self.lines.position()
    }

    /// The offset before which every event has been emitted.
    pub fn settled(&self) -> u64 {
        self.pending().map_or(self.lines.line_start(), |event| event.offset)
    }

    /// Whether [`flush`](Self::flush) would emit an event.
    pub fn holds_event(&self) -> bool {
        self.pending().is_some()
    }

    /// How many bytes of text are held back.
    pub fn held_bytes(&self) -> usize {
        self.lines.held_bytes() + self.pending().map_or(0, |event| event.raw.len() + event.decoded.len())
    }

    fn pending(&self) -> Option<&Pending> {
        self.joiner.as_ref()?.pending.as_ref()
    }
}

fn route<B: StartsEvent>(joiner: &mut Option<Joiner<B>>, line: Frame, emit: &mut impl FnMut(Frame)) {
    match joiner {
        Some(joiner) => joiner.add(line, emit),
        None if is_blank(line) => {}
        None => emit(line),
    }
}

fn is_blank(line: Frame) -> bool {
    !line.truncated && line.raw.iter().all(u8::is_ascii_whitespace)
}

/// Joins lines into events.
struct Joiner<B> {
    boundary: B,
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
    truncated: bool,
}

impl<B: StartsEvent> Joiner<B> {
    fn add(&mut self, line: Frame, emit: &mut impl FnMut(Frame)) {
        let text = (self.charset != UTF_8).then(|| decode(self.charset, line.raw));
        let decoded = text.as_deref().map(str::as_bytes);
        if let Some(event) = &mut self.pending {
            let so_far = if decoded.is_some() { &event.decoded } else { &event.raw };
            if !self.boundary.starts_event(decoded.unwrap_or(line.raw), so_far) {
                return event.append(line, decoded, self.limit);
            }
        }
        self.flush(emit);
        if !is_blank(line) {
            let mut event = Pending { offset: line.offset, line: line.line, ..Pending::default() };
            event.append(line, decoded, self.limit);
            self.pending = Some(event);
        }
    }

    fn flush(&mut self, emit: &mut impl FnMut(Frame)) {
        if let Some(Pending { raw, length, offset, line, truncated, .. }) = self.pending.take() {
            emit(Frame { raw: &raw[..length], offset, line, truncated });
        }
    }
}

impl Pending {
    fn append(&mut self, line: Frame, decoded: Option<&[u8]>, limit: usize) {
        if self.truncated {
            return;
        }
        if self.raw.len() <= limit {
            join_line(&mut self.raw, line.raw);
            if let Some(text) = decoded {
                join_line(&mut self.decoded, text);
            }
        }
        if !is_blank(line) {
            self.truncated = line.truncated || self.raw.len() > limit;
            self.length = lines::cut(&self.raw, limit).len();
        }
    }
}

fn join_line(text: &mut Vec<u8>, line: &[u8]) {
    if !text.is_empty() {
        text.push(b'\n');
    }
    text.extend_from_slice(line);
}
