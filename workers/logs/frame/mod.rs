//! Cuts a log's bytes into events: single lines, or runs of lines.
//!
//! The events depend only on the bytes, never on how they were split into chunks, and a new framer that starts at
//! [`Framer::settled`] finds the same ones. That is what lets an offset serve as an event's id.

mod container;
mod framing;
mod joiner;
mod lines;
#[cfg(test)]
mod tests;

use std::time::Duration;

use encoding_rs::Encoding;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

pub(crate) use self::container::wrapped_stream;
use self::container::{StreamPosition, Unwrapper};
pub(crate) use self::framing::Framing;
use self::joiner::Joiner;
use self::lines::LineSplitter;
pub(crate) use self::lines::utf16_order;
use super::event::{Envelope, RawEvent};
use super::parse::Boundary;

/// The size at which an event is cut, unless a task says otherwise.
pub(crate) const DEFAULT_EVENT_BYTES: usize = 1 << 20;

/// One event, in the log type's charset. Its lines are joined by `\n`, and it ends in no line break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    pub raw: &'a [u8],
    /// Where it begins in the log.
    pub offset: u64,
    /// The number of its first line, counting from one where the framer started.
    pub line: u64,
    /// Whether it was cut at the size limit. The rest follows as further events.
    pub truncated: bool,
    /// Whether it begins in the middle of a line that was cut.
    pub continues: bool,
    pub envelope: Option<Envelope>,
}

impl<'a> Frame<'a> {
    /// The event of a log whose first byte has the position `first`.
    pub fn event(self, first: u64) -> RawEvent<'a> {
        let Self { raw: text, offset, truncated, continues, envelope, .. } = self;
        RawEvent { position: first.wrapping_add(offset), text, truncated, continues, envelope }
    }
}

/// Tells the first line of an event from a continuation. Every text that it is given is UTF-8.
pub(crate) trait StartsEvent {
    /// Whether `line` ends the `pending` event and begins another.
    fn starts_event(&mut self, line: &[u8], pending: &[u8]) -> bool;

    /// Whether `line`, with no event before it, may gather the lines after it. If not, it stands alone.
    fn is_first_line(&mut self, line: &[u8]) -> bool {
        self.starts_event(line, b"")
    }
}

impl StartsEvent for Boundary {
    fn starts_event(&mut self, line: &[u8], pending: &[u8]) -> bool {
        Boundary::starts_event(self, line, pending)
    }

    fn is_first_line(&mut self, line: &[u8]) -> bool {
        Boundary::is_first_line(self, line)
    }
}

/// What a new framer must know, besides the offset, to carry on where another stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Resume {
    mid_line: bool,
    streams: [StreamPosition; 2],
}

impl Resume {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// Turns chunks of a log into [`Frame`]s, in memory bounded by the size limit.
///
/// Blank lines are events of no kind, but stay inside a multi-line one. The charset must be ASCII-compatible. A log
/// that begins with a UTF-16 byte-order mark is converted to it.
pub(crate) struct Framer<B = Boundary> {
    lines: LineSplitter,
    events: Events<B>,
}

/// How lines become events.
enum Events<B> {
    Plain(Box<Joiner<B>>),
    Container(Box<Unwrapper<B>>),
}

impl<B: StartsEvent> Framer<B> {
    /// A framer for the bytes from `offset` on, which cuts events at `limit` bytes. With no `boundary`, each line is one.
    pub fn new(offset: u64, limit: usize, charset: &'static Encoding, boundary: Option<B>) -> Self {
        let events = Events::Plain(Joiner::new(boundary, charset, limit).into());
        Self { lines: LineSplitter::new(offset, limit, charset), events }
    }

    /// The same for a container's log. A multi-line event ends when the log's own times are `timeout` past it.
    pub fn container(
        offset: u64,
        limit: usize,
        charset: &'static Encoding,
        boundary: Option<B>,
        timeout: Duration,
    ) -> Self
    where
        B: Clone,
    {
        let joiners = [boundary.clone(), boundary].map(|boundary| Joiner::new(boundary, charset, limit));
        let unwrapper = Unwrapper::new(joiners, limit, timeout.try_into().unwrap_or(SignedDuration::MAX));
        // A runtime's own line must stay whole, or it could not be unwrapped.
        let lines = LineSplitter::new(offset, limit.max(DEFAULT_EVENT_BYTES), charset);
        Self { lines, events: Events::Container(unwrapper.into()) }
    }

    /// Carries on from what another framer [settled](Self::settled), in a log with this [byte order](utf16_order).
    pub fn resuming(mut self, resume: Resume, utf16: Option<&'static Encoding>) -> Self {
        (self.lines.mid_line, self.lines.utf16) = (resume.mid_line, utf16);
        if let Events::Container(unwrapper) = &mut self.events {
            unwrapper.resume(resume.streams);
        }
        self
    }

    /// Takes the next bytes, and emits the events that they complete.
    pub fn push(&mut self, chunk: &[u8], mut emit: impl FnMut(Frame)) {
        self.lines.push(chunk, |line| self.events.add(line, &mut emit));
    }

    /// Emits the pending multi-line event as it stands. An unfinished line keeps waiting.
    pub fn flush(&mut self, mut emit: impl FnMut(Frame)) {
        self.events.flush(false, &mut emit);
    }

    /// Emits all that is held back: an unfinished line counts as a line.
    pub fn finish(&mut self, mut emit: impl FnMut(Frame)) {
        self.lines.finish(|line| self.events.add(line, &mut emit));
        self.events.flush(true, &mut emit);
    }

    /// The offset after the last byte pushed.
    pub fn position(&self) -> u64 {
        self.lines.position()
    }

    /// The offset before which every event has been emitted, and how to carry on from there.
    pub fn settled(&self) -> (u64, Resume) {
        let line_start = self.lines.line_start();
        let (offset, streams) = match &self.events {
            Events::Plain(joiner) => (joiner.pending_offset().unwrap_or(line_start), Default::default()),
            Events::Container(unwrapper) => unwrapper.settled(line_start),
        };
        (offset, Resume { mid_line: self.lines.mid_line && offset == line_start, streams })
    }

    /// Whether [`flush`](Self::flush) would emit an event.
    pub fn holds_event(&self) -> bool {
        match &self.events {
            Events::Plain(joiner) => joiner.pending_offset().is_some(),
            Events::Container(unwrapper) => unwrapper.holds_event(),
        }
    }

    /// How many bytes of text are held back.
    pub fn held_bytes(&self) -> usize {
        self.lines.held_bytes()
            + match &self.events {
                Events::Plain(joiner) => joiner.held_bytes(),
                Events::Container(unwrapper) => unwrapper.held_bytes(),
            }
    }
}

impl<B: StartsEvent> Events<B> {
    fn add(&mut self, line: Frame, emit: &mut impl FnMut(Frame)) {
        match self {
            Self::Plain(joiner) => joiner.add(line, emit),
            Self::Container(unwrapper) => unwrapper.add(line, emit),
        }
    }

    fn flush(&mut self, fragments: bool, emit: &mut impl FnMut(Frame)) {
        match self {
            Self::Plain(joiner) => joiner.flush(emit),
            Self::Container(unwrapper) => unwrapper.flush(fragments, emit),
        }
    }
}
