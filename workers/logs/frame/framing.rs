//! A log type's way of cutting text into events.

use std::time::Duration;

use encoding_rs::Encoding;

use super::{Frame, Framer, StartsEvent};
use crate::workers::logs::event::{Origin, RawBatch};
use crate::workers::logs::parse::{Boundary, Compiled, TimeSurvey};

/// How a log's text is cut into events.
#[derive(Clone)]
pub(crate) struct Framing<B = Boundary> {
    pub charset: &'static Encoding,
    pub boundary: Option<B>,
    /// How long a file must be quiet for its last multi-line event to count as complete.
    pub timeout: Duration,
    pub event_bytes: usize,
    pub is_container: bool,
    pub time_survey: Option<TimeSurvey>,
}

impl Framing {
    pub fn of(log_type: &Compiled, event_bytes: usize) -> Self {
        let boundary = log_type.boundary();
        let timeout = boundary.as_ref().map(Boundary::timeout).unwrap_or_default();
        let (is_container, time_survey) = (log_type.is_container(), log_type.time_survey());
        Self { charset: log_type.charset(), boundary, timeout, event_bytes, is_container, time_survey }
    }
}

impl<B: StartsEvent + Clone> Framing<B> {
    pub fn framer(&self, offset: u64) -> Framer<B> {
        if self.is_container {
            return Framer::container(offset, self.event_bytes, self.charset, self.boundary.clone(), self.timeout);
        }
        Framer::new(offset, self.event_bytes, self.charset, self.boundary.clone())
    }

    /// Whether an event can be other than one whole line.
    pub fn joins_lines(&self) -> bool {
        self.boundary.is_some() || self.is_container
    }

    /// Joins the lines that a network input took, as a file's would be. An event has the position of its first line.
    pub fn join_lines(&self, lines: RawBatch) -> RawBatch {
        if !lines.origin.unjoined || !self.joins_lines() {
            return lines;
        }
        let (mut text, mut starts) = (Vec::with_capacity(lines.text_bytes()), Vec::new());
        for line in lines.events() {
            starts.push((text.len() as u64, line.position));
            text.extend_from_slice(line.text);
            text.push(b'\n');
        }
        let mut joined = RawBatch::new(Origin { unjoined: false, ..lines.origin });
        let mut keep = |frame: Frame| {
            let (start, position) = starts[starts.partition_point(|(start, _)| *start <= frame.offset) - 1];
            joined.push_event(frame.event(position.wrapping_sub(start)));
        };
        let mut framer = self.framer(0);
        framer.push(&text, &mut keep);
        framer.finish(keep);
        joined
    }
}
