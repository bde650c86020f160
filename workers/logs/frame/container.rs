//! Unwraps the lines that Docker's json-file driver and CRI runtimes write.
//!
//! A container's two output streams share one file. Each stream's fragments and multi-line events are joined apart.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::joiner::Joiner;
use super::{Frame, StartsEvent};
use crate::workers::logs::event::{Envelope, OutputStream};

/// What one line of a container's log holds.
struct ContainerLine<'a> {
    envelope: Envelope,
    text: Cow<'a, [u8]>,
    /// Whether the container's line goes on in the next line of the same stream.
    is_fragment: bool,
}

impl<'a> ContainerLine<'a> {
    /// `None` if `line` is in neither format.
    fn parse(line: &'a [u8]) -> Option<Self> {
        if line.starts_with(b"{") { Self::docker(line) } else { Self::cri(line) }
    }

    /// `{"log":"text\n","stream":"stdout","time":"2026-03-05T10:00:00.1Z"}`
    fn docker(line: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Docker {
            log: String,
            stream: OutputStream,
            time: Timestamp,
        }
        let Docker { mut log, stream, time } = serde_json::from_slice(line).ok()?;
        let is_fragment = !log.ends_with('\n');
        log.truncate(log.len() - usize::from(!is_fragment));
        Some(Self { envelope: Envelope { stream, time }, text: log.into_bytes().into(), is_fragment })
    }

    /// `2026-03-05T10:00:00.1Z stdout F text`, with `P` for a fragment.
    fn cri(line: &'a [u8]) -> Option<Self> {
        let mut words = line.splitn(4, |&byte| byte == b' ');
        let time = str::from_utf8(words.next()?).ok()?.parse().ok()?;
        let stream = OutputStream::named(words.next()?)?;
        let is_fragment = match words.next()? {
            [b'P'] | [b'P', b':', ..] => true,
            [b'F'] | [b'F', b':', ..] => false,
            _ => return None,
        };
        Some(Self { envelope: Envelope { stream, time }, text: words.next().unwrap_or_default().into(), is_fragment })
    }
}

/// The output stream that a line belongs to, if a container runtime has wrapped it.
pub(crate) fn wrapped_stream(line: &[u8]) -> Option<OutputStream> {
    ContainerLine::parse(line).map(|line| line.envelope.stream)
}

/// Where one output stream carries on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StreamPosition {
    /// Its lines before this offset have been emitted.
    offset: u64,
    mid_line: bool,
}

pub(super) struct Unwrapper<B> {
    streams: [Stream<B>; 2],
    limit: usize,
    /// A multi-line event is complete once a line of either stream is this far in time from its last line.
    timeout: SignedDuration,
}

struct Stream<B> {
    joiner: Joiner<B>,
    resume: StreamPosition,
    last_time: Option<Timestamp>,
    /// The first fragment of an unfinished line, and the text of all its fragments.
    unfinished: Option<(Frame<'static>, Vec<u8>)>,
}

impl<B: StartsEvent> Unwrapper<B> {
    pub fn new(joiners: [Joiner<B>; 2], limit: usize, timeout: SignedDuration) -> Self {
        let stream = |joiner| Stream { joiner, resume: StreamPosition::default(), last_time: None, unfinished: None };
        Self { streams: joiners.map(stream), limit, timeout }
    }

    pub fn resume(&mut self, positions: [StreamPosition; 2]) {
        self.streams.iter_mut().zip(positions).for_each(|(stream, position)| stream.resume = position);
    }

    pub fn add(&mut self, line: Frame, emit: &mut impl FnMut(Frame)) {
        let [stdout, stderr] = &mut self.streams;
        let Some(ContainerLine { envelope, text, is_fragment }) = ContainerLine::parse(line.raw) else {
            // A line that is not wrapped is kept as it is.
            if line.offset >= stdout.resume.offset {
                stdout.last_time = None;
                stdout.end_line(false, emit);
                stdout.joiner.add(line, emit);
            }
            return;
        };
        // A backlog is cut where the file fell quiet, as it would have been while it was written.
        for stream in [&mut *stdout, &mut *stderr] {
            if stream.last_time.is_some_and(|time| envelope.time.duration_since(time).abs() > self.timeout) {
                stream.joiner.flush(emit);
            }
        }
        let own = if envelope.stream == OutputStream::Stdout { stdout } else { stderr };
        if line.offset < own.resume.offset {
            return;
        }
        own.last_time = Some(envelope.time);
        if own.unfinished.as_ref().is_some_and(|(_, held)| held.len() + text.len() > self.limit) {
            own.end_line(true, emit);
        }
        let first = Frame { raw: &[], envelope: Some(envelope), continues: own.resume.mid_line, ..line };
        match &mut own.unfinished {
            Some((_, held)) => held.extend_from_slice(&text),
            unfinished => *unfinished = Some((first, text.into_owned())),
        }
        if !is_fragment || line.truncated {
            own.end_line(line.truncated, emit);
        }
    }

    /// Emits the multi-line events as they stand, and with `fragments`, the unfinished lines too.
    pub fn flush(&mut self, fragments: bool, emit: &mut impl FnMut(Frame)) {
        for stream in &mut self.streams {
            if fragments {
                stream.end_line(false, emit);
            }
            stream.joiner.flush(emit);
        }
    }

    /// The offset before which both streams' events have been emitted, and where each stream carries on.
    pub fn settled(&self, line_start: u64) -> (u64, [StreamPosition; 2]) {
        let starts = self.streams.each_ref().map(|stream| stream.pending_offset().unwrap_or(line_start));
        let settled = starts[0].min(starts[1]);
        let position = |index: usize| {
            let Stream { resume, joiner, .. } = &self.streams[index];
            let offset = Some(starts[index].max(resume.offset)).filter(|&offset| offset > settled).unwrap_or(0);
            StreamPosition { offset, mid_line: resume.mid_line && joiner.pending_offset().is_none() }
        };
        (settled, [0, 1].map(position))
    }

    pub fn holds_event(&self) -> bool {
        self.streams.iter().any(|stream| stream.joiner.pending_offset().is_some())
    }

    pub fn held_bytes(&self) -> usize {
        let unfinished = |stream: &Stream<B>| stream.unfinished.as_ref().map_or(0, |(_, held)| held.len() + 1);
        self.streams.iter().map(|stream| stream.joiner.held_bytes() + unfinished(stream)).sum()
    }
}

impl<B: StartsEvent> Stream<B> {
    fn end_line(&mut self, truncated: bool, emit: &mut impl FnMut(Frame)) {
        if let Some((first, text)) = self.unfinished.take() {
            self.resume.mid_line = truncated;
            self.joiner.add(Frame { raw: text.strip_suffix(b"\r").unwrap_or(&text), truncated, ..first }, emit);
        }
    }

    fn pending_offset(&self) -> Option<u64> {
        self.joiner.pending_offset().or(self.unfinished.as_ref().map(|(first, _)| first.offset))
    }
}
