//! Events as they are read, before they are parsed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use encoding_rs::Encoding;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{DeadLetter, EventId, Zone};

/// The time now, as precisely as checkpoints and messages keep it, so that a replay sees the same value.
pub(crate) fn read_time() -> Timestamp {
    in_milliseconds(Timestamp::now())
}

fn in_milliseconds(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

/// Fields that an event gets from where it was read, and not from its text.
pub(crate) type AddedFields = BTreeMap<String, String>;

/// Where and when a run of events was first read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Origin {
    /// The part of their ids that they share.
    pub source: u64,
    pub read_at: Timestamp,
    pub host: String,
    /// The file, or the stream for a line that another program published.
    pub file: String,
    #[serde(default, skip_serializing_if = "Zone::is_utc")]
    pub zone: Zone,
    #[serde(default, skip_serializing_if = "AddedFields::is_empty")]
    pub added: AddedFields,
    /// The fingerprint of the mask that the text has been through, so that no later task applies it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask: Option<u64>,
    /// Whether the events are single lines, cut with no log type at hand, which a multi-line one has yet to join.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unjoined: bool,
}

/// The field that names a container's output stream.
pub(crate) const STREAM_FIELD: &str = "stream";

/// What a container runtime wrote around an event's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub stream: OutputStream,
    pub time: Timestamp,
}

impl Envelope {
    pub fn read_at(self) -> Timestamp {
        in_milliseconds(self.time)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OutputStream {
    Stdout,
    Stderr,
}

impl OutputStream {
    pub fn named(name: &[u8]) -> Option<Self> {
        [Self::Stdout, Self::Stderr].into_iter().find(|stream| stream.name().as_bytes() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

/// One event's text, in its log's charset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RawEvent<'a> {
    pub position: u64,
    pub text: &'a [u8],
    /// Whether it was cut at the size limit. The rest follows as further events.
    pub truncated: bool,
    /// Whether it begins in the middle of a line that was cut. Only the task that first reads the text knows this.
    pub continues: bool,
    pub envelope: Option<Envelope>,
}

impl RawEvent<'_> {
    /// The time of an event whose text gives none. A container's runtime read the text before hotseat did.
    pub fn first_read_at(&self, origin: &Origin) -> Timestamp {
        self.envelope.map_or(origin.read_at, Envelope::read_at)
    }
}

/// Unparsed events of one origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RawBatch {
    pub origin: Origin,
    text: Vec<u8>,
    /// Each with its place in `text`, and no text of its own.
    events: Vec<(RawEvent<'static>, Range<usize>)>,
}

impl RawBatch {
    pub fn new(origin: Origin) -> Self {
        Self { origin, text: Vec::new(), events: Vec::new() }
    }

    /// Makes room for `bytes` more text.
    pub fn reserve(&mut self, bytes: usize) {
        self.text.reserve(bytes);
    }

    pub fn push(&mut self, position: u64, text: &[u8], truncated: bool) {
        self.push_event(RawEvent { position, text, truncated, ..RawEvent::default() });
    }

    pub fn push_event(&mut self, event: RawEvent) {
        self.events.push((RawEvent { text: &[], ..event }, self.text.len()..self.text.len() + event.text.len()));
        self.text.extend_from_slice(event.text);
    }

    /// Removes its first `count` events.
    pub fn skip(&mut self, count: usize) {
        self.events.drain(..count);
    }

    /// Gives each event another text. Its position stays.
    pub fn replace_texts(&mut self, replace: impl Fn(RawEvent<'_>) -> Cow<'_, [u8]>) {
        let mut text = Vec::with_capacity(self.text.len());
        let mut ranges = Vec::with_capacity(self.events.len());
        for event in self.events() {
            let start = text.len();
            text.extend_from_slice(&replace(event));
            ranges.push(start..text.len());
        }
        self.events.iter_mut().zip(ranges).for_each(|(event, range)| event.1 = range);
        self.text = text;
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn events(&self) -> impl ExactSizeIterator<Item = RawEvent<'_>> {
        self.events.iter().map(|(event, range)| RawEvent { text: &self.text[range.clone()], ..*event })
    }

    /// Keeps one of its events as a dead letter.
    pub fn dead_letter(&self, event: RawEvent, reason: String) -> DeadLetter {
        let Origin { source, host, file, zone, mut added, .. } = self.origin.clone();
        added.extend(event.envelope.map(|envelope| (STREAM_FIELD.into(), envelope.stream.name().into())));
        let read_at = event.first_read_at(&self.origin);
        let id = EventId { source, position: event.position, ordinal: 0 };
        DeadLetter {
            id,
            read_at,
            raw: event.text.to_vec(),
            decoded: false,
            masked: self.origin.mask.is_some(),
            truncated: event.truncated,
            host,
            file,
            zone,
            added,
            reason,
        }
    }
}

/// The text of an event, with U+FFFD for bytes that are not valid in its charset.
pub(crate) fn decode<'a>(charset: &'static Encoding, raw: &'a [u8]) -> Cow<'a, str> {
    charset.decode_without_bom_handling(raw).0
}
