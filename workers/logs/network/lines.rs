//! What a sender sent, and how it becomes stream messages with ids.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU64;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::masks::Masks;
use crate::workers::logs::event::{EventId, Origin, RawBatch, RawEvent, Zone, read_time};
use crate::workers::logs::stream::{Message, wire};

/// About the memory that an event takes besides its text, on its way to the stream.
pub(super) const EVENT_OVERHEAD_BYTES: usize = 128;

/// Past this, every sender starts a new source.
const SENDERS_REMEMBERED: usize = 100_000;

/// The events of one read or request, as parts of the bytes that were received.
#[derive(Debug, Default)]
pub(super) struct Lines {
    pub text: Vec<u8>,
    pub events: Vec<Line>,
    /// Whether they are mere lines, which a multi-line log type should join.
    pub unjoined: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Line {
    pub range: Range<usize>,
    /// A hash of the id that its sender gave it.
    pub key: Option<NonZeroU64>,
    /// Whether the next event holds more of the same message.
    pub truncated: bool,
    /// Whether the last event held more of the same message.
    pub continues: bool,
}

impl Line {
    pub fn new(range: Range<usize>) -> Self {
        Self { range, ..Self::default() }
    }
}

impl Lines {
    pub fn memory(&self) -> usize {
        self.text.capacity() + self.events.len() * EVENT_OVERHEAD_BYTES
    }
}

/// The part of `text[range]` before any line break or padding at its end. `None` if it is blank.
pub(super) fn trim(text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    let length = text[range.clone()].iter().rposition(|byte| !matches!(byte, b'\r' | b'\n' | 0))? + 1;
    let range = range.start..range.start + length;
    (!text[range.clone()].trim_ascii_start().is_empty()).then_some(range)
}

/// Gives the events of one stream their ids, and packs them.
pub(super) struct Encoder {
    stream: String,
    masks: Masks,
    zone: Zone,
    /// Each sender is like a log file: it has a random source, and its events have rising byte positions.
    senders: HashMap<IpAddr, (u64, u64)>,
}

impl Encoder {
    pub fn new(stream: &str, masks: Masks) -> Self {
        Self { stream: stream.to_owned(), masks, zone: Zone::of_host(), senders: HashMap::new() }
    }

    /// Each sender's events keep their order, and share as few messages as they can. Lines are joined only within a
    /// message, so a request of lines that are still to be joined begins one of its own.
    pub fn encode(&mut self, mut received: Vec<(IpAddr, Lines)>) -> Vec<Message> {
        if self.senders.len() > SENDERS_REMEMBERED {
            self.senders.clear();
        }
        received.sort_by_key(|(sender, _)| *sender);
        let mut messages = Vec::new();
        for group in received.chunk_by(|(one, a), (other, b)| one == other && !a.unjoined && !b.unjoined) {
            let sender = group[0].0;
            let origin = Origin {
                read_at: read_time(),
                host: sender.to_string(),
                file: self.stream.clone(),
                zone: self.zone.clone(),
                ..Origin::default()
            };
            // Position zero would mean the first line of a file, which may be a header.
            let (source, next) =
                self.senders.entry(sender).or_insert_with(|| (fastrand::u64(..EventId::SENDER_SOURCES), 1));
            let keyed_source = EventId::SENDER_SOURCES | xxh3_64(self.stream.as_bytes()) >> 32;
            let [mut whole, mut unjoined, mut keyed] = [(*source, false), (*source, true), (keyed_source, false)]
                .map(|(source, unjoined)| RawBatch::new(Origin { source, unjoined, ..origin.clone() }));
            let likeliest = if group[0].1.unjoined { &mut unjoined } else { &mut whole };
            likeliest.reserve(group.iter().map(|(_, lines)| lines.text.len()).sum());
            for (_, lines) in group {
                for &Line { ref range, key, truncated, continues } in &lines.events {
                    let (text, position) = (&lines.text[range.clone()], key.map_or(*next, NonZeroU64::get));
                    let batch = if key.is_some() {
                        &mut keyed
                    } else if lines.unjoined {
                        &mut unjoined
                    } else {
                        &mut whole
                    };
                    batch.push_event(RawEvent { position, text, truncated, continues, ..RawEvent::default() });
                    *next += text.len() as u64 + 1;
                }
            }
            for batch in [whole, unjoined, keyed].into_iter().filter(|batch| !batch.is_empty()) {
                messages.extend(wire::encode_raw(&self.masks.apply(batch)));
            }
        }
        messages
    }
}
