//! The step from raw events to stored events.

use std::collections::HashSet;

use encoding_rs::{Encoding, UTF_8};

use super::parser::EVENT_OVERHEAD_BYTES;
use super::{Compiled, Mask, Parser, Reject, json, write_json_string};
use crate::workers::logs::event::{
    AddedFields, Batch, DeadLetter, Event, EventId, NESTED, Origin, OutputStream, RawBatch, RawEvent, STREAM_FIELD,
    Scalar, Span, Table, Zone,
};
use crate::workers::logs::log_type::EXTRA;

/// Parsing pauses once it has made this much, so that it can be written first. One line can make many events.
pub(crate) const MAX_PARSED_BYTES: usize = 16 << 20;

const MALFORMED_FILES_NAMED: usize = 20;

/// Makes stored events of raw ones: a log type's fields, and the keys that say where each came from.
pub(crate) struct EventParser {
    log_type: Compiled,
    parser: Parser,
    /// The zone that the parser is set to.
    zone: Zone,
    charset: &'static Encoding,
    /// Bytes of events and dead letters since the last pause.
    made: usize,
    /// Whether events go to [`Batch::table`] rather than become JSON.
    is_typed: bool,
    malformed_files: HashSet<String>,
}

impl EventParser {
    pub fn new(log_type: &Compiled) -> Self {
        let (parser, zone) = (Parser::new(log_type), Zone::default());
        Self {
            log_type: log_type.clone(),
            parser,
            zone,
            charset: log_type.charset(),
            made: 0,
            is_typed: false,
            malformed_files: HashSet::new(),
        }
    }

    /// The same, but its events stay typed.
    pub fn typed(self) -> Self {
        Self { is_typed: true, ..self }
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
        if letter.restore_event(out) {
            return;
        }
        let DeadLetter { id, read_at, host, file, zone, added, .. } = letter;
        let mut raw =
            RawBatch::new(Origin { source: id.source, read_at, host, file, zone, added, ..Origin::default() });
        raw.push(id.position, &letter.raw, letter.truncated);
        let before = out.dead_letters.len();
        self.made = 0;
        self.parse_as(if letter.decoded { UTF_8 } else { self.charset }, &raw, out, |_, _| {});
        for again in &mut out.dead_letters[before..] {
            (again.id, again.decoded, again.masked) = (id, letter.decoded, letter.masked);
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
        self.parser.set_origin(&raw.origin);
        let origin = OriginFields::new(raw, self.is_typed.then_some(&mut out.table));
        for event in raw.events() {
            if self.made > MAX_PARSED_BYTES {
                break;
            }
            let (text, is_malformed) = charset.decode_without_bom_handling(event.text);
            if is_malformed {
                self.warn_of_charset(charset, &raw.origin.file);
            }
            let text = self.log_type.clean(text);
            let before = out.json.len() + out.table.bytes();
            self.parser.set_position(event.position);
            let parsed = match self.is_typed {
                true => origin.parse_typed(&mut self.parser, &text, event, &mut out.table),
                false => origin.parse(&mut self.parser, &text, event, out),
            };
            self.made += out.json.len() + out.table.bytes() - before;
            match parsed {
                Ok(count) => dropped += usize::from(count == 0),
                Err(reject) => {
                    self.made += EVENT_OVERHEAD_BYTES + origin.json.len() + text.len();
                    out.dead_letters.push(raw.dead_letter(event, reject.to_string()));
                }
            }
            then(event, out);
        }
        dropped
    }

    #[cold]
    fn warn_of_charset(&mut self, charset: &'static Encoding, file: &str) {
        if self.malformed_files.len() < MALFORMED_FILES_NAMED && self.malformed_files.insert(file.to_owned()) {
            let charset = charset.name();
            tracing::warn!("{file} is not valid {charset}, so some characters become �; set `charset` in its log type");
        }
    }
}

/// What each event of a batch gets besides its own fields, made ready once.
struct OriginFields<'a> {
    origin: &'a Origin,
    /// `@host` and `@file`, each after a comma.
    json: Vec<u8>,
    /// The same two, as a table keeps them.
    kept: Vec<(u32, Span)>,
    added: Vec<Added<'a>>,
    /// For a container's events, the `stream` field with each of its values.
    streams: Vec<Added<'a>>,
}

/// A field that the task adds, unless the text gives one of that name.
struct Added<'a> {
    name: &'a str,
    value: &'a str,
    key: json::Key,
    /// The path that the text's own field would have if it were undeclared.
    extra: String,
    kept: Option<(u32, Span)>,
}

impl<'a> OriginFields<'a> {
    fn new(raw: &'a RawBatch, mut table: Option<&mut Table>) -> Self {
        let origin = &raw.origin;
        let mut keep = |name: &str, value: &str| table.as_mut().map(|table| (table.field(name), table.keep(value)));
        let added = origin.added.iter().map(|(name, value)| Added::new(name, value, keep(name, value))).collect();
        let is_container = raw.events().any(|event| event.envelope.is_some());
        let streams = [OutputStream::Stdout, OutputStream::Stderr].into_iter().filter(|_| is_container);
        let streams = streams.map(|stream| Added::new(STREAM_FIELD, stream.name(), keep(STREAM_FIELD, stream.name())));
        let mut fields = Self { origin, json: Vec::new(), kept: Vec::new(), added, streams: streams.collect() };
        for (name, value) in [("@host", &origin.host), ("@file", &origin.file)] {
            write_member(&mut fields.json, &json::key(name), value);
            fields.kept.extend(keep(name, value));
        }
        fields
    }

    fn added_to(&self, event: RawEvent) -> impl Iterator<Item = &Added<'a>> + use<'_, 'a> {
        let stream = event.envelope.and_then(|own| self.streams.iter().find(|added| added.value == own.stream.name()));
        self.added.iter().filter(move |added| stream.is_none() || added.name != STREAM_FIELD).chain(stream)
    }

    fn parse(&self, parser: &mut Parser, text: &str, event: RawEvent, out: &mut Batch) -> Result<usize, Reject> {
        let (mut id, mut start) =
            (EventId { source: self.origin.source, position: event.position, ordinal: 0 }, out.json.len());
        parser.parse(text, event.first_read_at(self.origin), &mut out.json, |json, timestamp, text| {
            let own = start..json.len();
            for added in self.added_to(event) {
                if !added.is_given(&json[own.clone()]) {
                    write_member(json, &added.key, added.value);
                }
            }
            write_member(json, br#""@raw":"#, text);
            json.extend_from_slice(&self.json);
            json.extend_from_slice(if event.truncated { br#","@truncated":true}"# } else { b"}" });
            out.events.push(Event { id, timestamp, json: start..json.len() });
            (id.ordinal, start) = (id.ordinal + 1, json.len());
        })
    }

    fn parse_typed(
        &self,
        parser: &mut Parser,
        text: &str,
        event: RawEvent,
        table: &mut Table,
    ) -> Result<usize, Reject> {
        let mut id = EventId { source: self.origin.source, position: event.position, ordinal: 0 };
        parser.parse_typed(text, event.first_read_at(self.origin), table, |table, timestamp, text| {
            for added in self.added_to(event) {
                if let Some((field, value)) = added.kept.filter(|_| !table.has(added.name) && !table.has(&added.extra))
                {
                    table.push_kept(field, value);
                }
            }
            self.kept.iter().for_each(|&(field, value)| table.push_kept(field, value));
            if event.truncated {
                let field = table.field("@truncated");
                table.push(field, Scalar::Boolean(true));
            }
            table.end_row(id, timestamp, text);
            id.ordinal += 1;
        })
    }
}

/// Gives the JSON events of `batch` those of the `added` fields that they lack.
pub(crate) fn add_to_parsed(added: &AddedFields, batch: &mut Batch) {
    if added.is_empty() {
        return;
    }
    let added: Vec<_> = added.iter().map(|(name, value)| Added::new(name, value, None)).collect();
    let before = std::mem::take(&mut batch.json);
    for event in &mut batch.events {
        let (start, object) = (batch.json.len(), before[event.json.clone()].trim_ascii_end());
        let unclosed = object.strip_suffix(b"}").unwrap_or(object);
        batch.json.extend_from_slice(unclosed);
        for added in added.iter().filter(|added| !added.is_given(unclosed)) {
            write_member(&mut batch.json, &added.key, added.value);
        }
        batch.json.push(b'}');
        event.json = start..batch.json.len();
    }
}

impl<'a> Added<'a> {
    fn new(name: &'a str, value: &'a str, kept: Option<(u32, Span)>) -> Self {
        Self { name, value, key: json::key(name), extra: format!("{EXTRA}{NESTED}{name}"), kept }
    }

    /// Whether an object, which lacks its closing brace, has this field.
    fn is_given(&self, object: &[u8]) -> bool {
        memchr::memmem::find(object, &self.key).is_some() && {
            let object = format!("{}}}", json::lossy(object));
            let own = json::members(&object).unwrap_or_default();
            let extra = own.iter().find(|(key, _)| key == EXTRA).and_then(|(_, extra)| json::members(extra));
            own.iter().chain(extra.iter().flatten()).any(|(key, _)| key == self.name)
        }
    }
}

fn write_member(out: &mut Vec<u8>, key: &[u8], text: &str) {
    out.push(b',');
    out.extend_from_slice(key);
    write_json_string(out, text);
}
