//! What is written to a search back end: events, and dead letters for what could not become one.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AddedFields, Table, Zone};

/// Names an event within its log type. It is fixed where the event is first read, so a repeat has the same id.
///
/// The embedded index is fastest when many events share a `source` and their positions rise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct EventId {
    /// A hash of the identity of the file or stream.
    pub source: u64,
    /// Where in the source the raw text begins.
    pub position: u64,
    /// Counts from zero the events that were made of that one text.
    pub ordinal: u32,
}

impl EventId {
    /// From here up, a `source` is that of events which their senders name.
    pub const SENDER_SOURCES: u64 = 0xFFFF_FFFF << 32;

    /// Whether a sender chose it, so that its position is a hash rather than a place.
    pub fn is_from_sender(self) -> bool {
        self.source >= Self::SENDER_SOURCES
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}-{:x}-{:x}", self.source, self.position, self.ordinal)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not an event id")]
pub(crate) struct BadId(String);

impl FromStr for EventId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let mut parts = text.splitn(3, '-');
        let mut next = || u64::from_str_radix(parts.next()?, 16).ok();
        let mut parse = || Some(Self { source: next()?, position: next()?, ordinal: next()?.try_into().ok()? });
        parse().ok_or_else(|| BadId(text.to_owned()))
    }
}

impl From<EventId> for String {
    fn from(id: EventId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for EventId {
    type Error = BadId;

    fn try_from(text: String) -> Result<Self, BadId> {
        text.parse()
    }
}

/// Events of one log type, and the dead letters that were met among them.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    /// The events' JSON objects. Bytes that no event points at are ignored.
    pub json: Vec<u8>,
    pub events: Vec<Event>,
    /// Events that stayed typed, for a back end that takes them so.
    pub table: Table,
    pub dead_letters: Vec<DeadLetter>,
}

/// One event of a [`Batch`].
#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub id: EventId,
    /// The event's `@timestamp`. It picks the dated index, so a repeat must have the same one.
    pub timestamp: Timestamp,
    /// Where its object lies in [`Batch::json`]: on one line, with the log type's fields, `@timestamp`, `@raw`, and
    /// any of `@host`, `@file` and `@truncated`, but no `_id`.
    pub json: Range<usize>,
}

/// Text that did not become a searchable event, with all that is needed to try again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeadLetter {
    /// The id that the event would have had.
    pub id: EventId,
    /// When the text was first read. A replay parses it as of this time.
    pub read_at: Timestamp,
    pub raw: Vec<u8>,
    /// Whether `raw` is already UTF-8, rather than in the log type's charset.
    pub decoded: bool,
    /// Whether a mask has been applied, so that an offset in `raw` may not be one in its log.
    pub masked: bool,
    pub truncated: bool,
    pub host: String,
    /// The file or stream that it came from.
    pub file: String,
    /// The zone of the host that read it.
    pub zone: Zone,
    pub added: AddedFields,
    /// A fixed phrase, by which dead letters are grouped, then perhaps a colon and the details.
    pub reason: String,
}

const REJECTED: &str = "rejected by the index";

/// The keys of a stored event that its letter needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnKeys {
    #[serde(rename = "@timestamp")]
    timestamp: Option<Timestamp>,
    #[serde(rename = "@raw")]
    raw: Option<serde::de::IgnoredAny>,
    #[serde(rename = "@host")]
    host: String,
    #[serde(rename = "@file")]
    file: String,
}

impl DeadLetter {
    /// The letter for an event that the index would not take. It holds the event's JSON, since `@raw` may not be the
    /// log's text, and the zone in which that was parsed is not known here.
    pub fn rejected(event: &Event, json: &[u8], reason: &str) -> Self {
        let OwnKeys { host, file, .. } = serde_json::from_slice(json).unwrap_or_default();
        Self {
            id: event.id,
            read_at: event.timestamp,
            raw: json.to_vec(),
            decoded: true,
            masked: false,
            truncated: false,
            host,
            file,
            zone: Zone::default(),
            added: AddedFields::new(),
            reason: format!("{REJECTED}: {reason}"),
        }
    }

    /// Appends the event that a [rejected](Self::rejected) letter holds, and says whether this is such a letter.
    pub fn restore_event(&self, out: &mut Batch) -> bool {
        let is_rejected = self.decoded && self.reason.starts_with(REJECTED);
        let own = is_rejected.then(|| serde_json::from_slice(&self.raw).ok()).flatten();
        let Some(OwnKeys { timestamp: Some(timestamp), raw: Some(_), .. }) = own else { return false };
        out.events.push(Event { id: self.id, timestamp, json: out.json.len()..out.json.len() + self.raw.len() });
        out.json.extend_from_slice(&self.raw);
        true
    }
}
