//! The step from raw events to stored events.

use encoding_rs::{Encoding, UTF_8};

use super::parser::EVENT_OVERHEAD_BYTES;
use super::{Compiled, Mask, Parser, write_json_string};
use crate::workers::logs::event::{Batch, DeadLetter, Event, EventId, Origin, RawBatch, RawEvent, Zone, decode};

/// Parsing pauses once it has made this much, so that it can be written first. One line can make many events.
pub(crate) const MAX_PARSED_BYTES: usize = 16 << 20;

/// Makes stored events of raw ones: a log type's fields, and the keys that say where each came from.
pub(crate) struct EventParser {
    log_type: Compiled,
    parser: Parser,
    /// The zone that the parser is set to.
    zone: Zone,
    charset: &'static Encoding,
    /// Bytes of events and dead letters since the last pause.
    made: usize,
}

impl EventParser {
    pub fn new(log_type: &Compiled) -> Self {
        let (parser, zone) = (Parser::new(log_type), Zone::default());
        Self { log_type: log_type.clone(), parser, zone, charset: log_type.charset(), made: 0 }
    }

    pub fn mask(&self) -> &Mask {
        self.log_type.mask()
    }

    /// Appends the events of `raw` to `out`, and a dead letter for each that does not parse. `then` is called after
    /// each raw event, and may take what it gave.
    ///
    /// What is left after [`MAX_PARSED_BYTES`] stays in `raw`. Returns how many the log type dropped on purpose.
    pub fn parse(
        &mut self,
        raw: &mut Vec<RawBatch>,
        out: &mut Batch,
        mut then: impl FnMut(&RawBatch, RawEvent, &mut Batch),
    ) -> usize {
        let mut dropped = 0;
        self.made = 0;
        raw.retain_mut(|batch| {
            let mut parsed = 0;
            dropped += self.parse_as(self.charset, batch, out, |event, out| {
                parsed += 1;
                then(batch, event, out);
            });
            batch.skip(parsed);
            !batch.is_empty()
        });
        dropped
    }

    /// Tries a dead letter again. It is appended as its events, or as itself with its new reason.
    pub fn reparse(&mut self, letter: &DeadLetter, out: &mut Batch) {
        // The mask may be newer than the letter.
        let mut letter = letter.clone();
        self.mask().apply_to_letter(&mut letter);
        let DeadLetter { id, read_at, host, file, zone, added, .. } = letter;
        let mut raw = RawBatch::new(Origin { source: id.source, read_at, host, file, zone, added, mask: None });
        raw.push(id.position, &letter.raw, letter.truncated);
        let before = out.dead_letters.len();
        self.made = 0;
        self.parse_as(if letter.decoded { UTF_8 } else { self.charset }, &raw, out, |_, _| {});
        for again in &mut out.dead_letters[before..] {
            (again.id, again.decoded) = (id, letter.decoded);
        }
    }

    fn parse_as(
        &mut self,
        charset: &'static Encoding,
        raw: &RawBatch,
        out: &mut Batch,
        mut then: impl FnMut(RawEvent, &mut Batch),
    ) -> usize {
        let mut dropped = 0;
        if self.zone != raw.origin.zone {
            self.zone = raw.origin.zone.clone();
            self.parser = Parser::new(&self.log_type.read_in(&self.zone));
        }
        let (Origin { source, read_at, .. }, origin_keys) = (raw.origin.clone(), origin_keys(&raw.origin));
        self.parser.set_origin(&raw.origin);
        for event in raw.events() {
            if self.made > MAX_PARSED_BYTES {
                break;
            }
            let text = self.log_type.clean(decode(charset, event.text));
            let (mut id, mut start) = (EventId { source, position: event.position, ordinal: 0 }, out.json.len());
            self.parser.set_position(event.position);
            let parsed = self.parser.parse(&text, read_at, &mut out.json, |json, timestamp, text| {
                json.extend_from_slice(br#","@raw":"#);
                write_json_string(json, text);
                json.extend_from_slice(&origin_keys);
                json.extend_from_slice(if event.truncated { br#","@truncated":true}"# } else { b"}" });
                out.events.push(Event { id, timestamp, json: start..json.len() });
                self.made += json.len() - start;
                (id.ordinal, start) = (id.ordinal + 1, json.len());
            });
            match parsed {
                Ok(count) => dropped += usize::from(count == 0),
                Err(reject) => {
                    self.made += EVENT_OVERHEAD_BYTES + origin_keys.len() + text.len();
                    out.dead_letters.push(raw.dead_letter(event, reject.to_string()));
                }
            }
            then(event, out);
        }
        dropped
    }
}

fn origin_keys(origin: &Origin) -> Vec<u8> {
    let mut keys = br#","@host":"#.to_vec();
    write_json_string(&mut keys, &origin.host);
    keys.extend_from_slice(br#","@file":"#);
    write_json_string(&mut keys, &origin.file);
    keys
}
