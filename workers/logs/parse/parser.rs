//! One thread's parser: raw events in, JSON or typed values out.

use std::ops::Range;

use jiff::Timestamp;

use super::compiled::{Compiled, Format, Raw};
use super::engine::{Context, Language, Program, Scratch, SourceText, TracedStep};
use super::grok::{Layout, Miss, Pattern};
use super::json;
use super::keyed::Loader;
use super::record::{Names, Record};
use super::regex::Subject;
use super::reject::{Cause, Reject};
use super::render::Renderer;
use super::typing::write_time;
use crate::workers::logs::event::{Origin, Span, Table};

/// A program that makes more than this from one event is taken to have run away.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// What an event takes beside its fields: its id, its time and where it came from.
pub(super) const EVENT_OVERHEAD_BYTES: usize = 256;

/// What a raw event is.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum InputFormat {
    /// A log's text
    Text,
    /// A record as a JSON object, of which grok reads `message`
    Json,
}

/// One thread's parser. It keeps its buffers from one event to the next.
pub(crate) struct Parser {
    log_type: Compiled,
    record: Record,
    renderer: Renderer,
    scratch: Scratch,
    position: u64,
    origin: Origin,
    /// The fields of the events at hand.
    fields: Vec<u8>,
    /// The `@raw` of each, where that is not the text that they were made of.
    raws: String,
    events: Vec<Parsed>,
    /// When present, collects where each pattern of a morphline gave up.
    pub(super) misses: Option<Vec<Miss>>,
    /// When present, collects the event after each filter of a Logstash pipeline.
    pub(super) trace: Option<Vec<TracedStep>>,
}

/// Where one event lies in a parser's buffers.
struct Parsed {
    fields: Range<usize>,
    raw: Option<Range<usize>>,
    time: Option<Timestamp>,
}

/// Where typed events go.
struct TypedOutput<'a> {
    table: &'a mut Table,
    /// The text that is being parsed, as the table keeps it.
    text: Span,
    finish: &'a mut dyn FnMut(&mut Table, Timestamp, Span),
}

impl Parser {
    pub fn new(log_type: &Compiled) -> Self {
        let names =
            if let Format::Program(program) = log_type.format() { program.names.clone() } else { Names::default() };
        Self {
            log_type: log_type.clone(),
            record: Record::new(names),
            renderer: Renderer::default(),
            scratch: Scratch::default(),
            position: u64::MAX,
            origin: Origin::default(),
            fields: Vec::new(),
            raws: String::new(),
            events: Vec::new(),
            misses: None,
            trace: None,
        }
    }

    /// Says where the events that follow were read. A Logstash pipeline can ask.
    pub fn set_origin(&mut self, origin: &Origin) {
        self.origin.clone_from(origin);
    }

    /// Says where the next event lies in its log, in any unit. At zero it opens its file, and may be a header.
    pub fn set_position(&mut self, position: u64) {
        self.position = position;
    }

    /// Appends the events in `raw` to `out` and counts them; none means that it was dropped on purpose.
    ///
    /// Each is a JSON object that holds `@timestamp` and lacks its closing brace: `finish` is given its time and
    /// its `@raw`, and appends any `,"key":value` of its own and the brace.
    /// On an error `out` is unchanged and `finish` was not called.
    pub fn parse(
        &mut self,
        raw: &str,
        read_at: Timestamp,
        out: &mut Vec<u8>,
        mut finish: impl FnMut(&mut Vec<u8>, Timestamp, &str),
    ) -> Result<usize, Reject> {
        self.run(raw, InputFormat::Text, read_at, None)?;
        for event in &self.events {
            let time = event.time.unwrap_or(read_at);
            open_object(out, &self.fields[event.fields.clone()], Some(time));
            out.pop();
            finish(out, time, event.raw.clone().map_or(raw, |own| &self.raws[own]));
        }
        Ok(self.events.len())
    }

    /// Like [`parse`](Self::parse), but pushes each event's values to `table`, for `finish` to end its row.
    pub fn parse_typed(
        &mut self,
        raw: &str,
        read_at: Timestamp,
        table: &mut Table,
        mut finish: impl FnMut(&mut Table, Timestamp, Span),
    ) -> Result<usize, Reject> {
        let (before, text) = (table.rows.len(), table.keep(raw));
        let outcome = self.run(raw, InputFormat::Text, read_at, Some(TypedOutput { table, text, finish: &mut finish }));
        table.truncate(if outcome.is_ok() { table.rows.len() } else { before });
        outcome.map(|()| table.rows.len() - before)
    }

    /// Appends the events in `raw` as JSON lines, and counts them. Those that a morphline made before or after a record
    /// that failed are appended too.
    pub(crate) fn print(
        &mut self,
        raw: &str,
        input: InputFormat,
        truncated: bool,
        now: Timestamp,
        out: &mut Vec<u8>,
    ) -> Result<usize, Reject> {
        let outcome = self.run(raw, input, now, None);
        for event in &self.events {
            open_object(out, &self.fields[event.fields.clone()], event.time);
            if truncated {
                out.extend_from_slice(br#""@truncated":true"#);
            }
            json::close(out, b'}');
            out.push(b'\n');
        }
        outcome.map(|()| self.events.len())
    }

    fn run(
        &mut self,
        text: &str,
        input: InputFormat,
        now: Timestamp,
        mut typed: Option<TypedOutput>,
    ) -> Result<(), Reject> {
        let before = typed.as_ref().map(|typed| (typed.table.rows.len(), typed.table.bytes()));
        let Self { log_type, record, renderer, scratch, fields, raws, events, .. } = self;
        fields.clear();
        raws.clear();
        events.clear();
        if record.reset() {
            *renderer = Renderer::default();
        }
        if let Some(pattern) = log_type.drop_pattern()
            && pattern
                .regex
                .find(Subject::new(text), &mut scratch.spans)
                .map_err(|error| Reject::from(error).at("drop"))?
        {
            return Ok(());
        }
        let mut emit = |record: &Record| {
            record.check_written_size()?;
            let (start, raw_start) = (events.last().map_or(0, |event| event.fields.end), raws.len());
            fields.truncate(start);
            let each = EVENT_OVERHEAD_BYTES + if log_type.raw() == Raw::Original { text.len() } else { 0 };
            let (count, bytes) = match typed.as_ref().zip(before) {
                Some((typed, (rows, bytes))) => (typed.table.rows.len() - rows, typed.table.bytes() - bytes),
                None => (events.len(), start + raw_start),
            };
            if bytes + count * each > MAX_OUTPUT_BYTES {
                let limit = format!("one event may make {} MiB of records", MAX_OUTPUT_BYTES >> 20);
                return Err(Reject::new(Cause::TooLarge, limit));
            }
            if let Some(TypedOutput { table, text, finish }) = &mut typed {
                table.truncate(table.rows.len());
                let (time, mut raw) = (renderer.push(table, record, log_type, now)?.or(record.time), *text);
                if let Raw::FromRecord { message } = log_type.raw() {
                    record.write_raw(message, raws);
                    raw = table.keep(raws);
                    raws.clear();
                }
                finish(table, time.unwrap_or(now), raw);
                return Ok(());
            }
            let time = renderer.write(fields, record, log_type, now)?.or(record.time);
            let mut raw = None;
            if let Raw::FromRecord { message } = log_type.raw() {
                record.write_raw(message, raws);
                raw = Some(raw_start..raws.len());
            }
            events.push(Parsed { fields: start..fields.len(), raw, time });
            Ok(())
        };
        match log_type.format() {
            Format::Grok(patterns) => {
                let message = if input == InputFormat::Json { message(text)? } else { text.into() };
                let (_, layout) = first_match(patterns, &message, scratch)?;
                if let Some(TypedOutput { table, text: kept, finish }) = typed {
                    let time = layout.push(table, (text, kept), &scratch.spans, log_type.typing(), now)?;
                    finish(table, time.unwrap_or(now), kept);
                    return Ok(());
                }
                let time = layout.write(fields, &message, &scratch.spans, log_type.typing(), now)?;
                events.push(Parsed { fields: 0..fields.len(), raw: None, time });
                Ok(())
            }
            Format::Json => {
                Loader::new(record, log_type.typing(), now).json(text)?;
                emit(record)
            }
            Format::Logfmt => {
                Loader::new(record, log_type.typing(), now).logfmt(text)?;
                emit(record)
            }
            Format::Program(program) => {
                load_for(program, record, text, input)?;
                record.read_at = now;
                let (is_record, position) = (input == InputFormat::Json, self.position);
                let Origin { host, file, added, .. } = &self.origin;
                let misses = self.misses.as_mut();
                program.run(Context {
                    record,
                    scratch,
                    now,
                    zone: log_type.typing().zone(),
                    source: SourceText { text, is_record, position, host, file, added },
                    first_in_file: position == 0 || is_record,
                    trace: self.trace.as_mut(),
                    emit: &mut emit,
                    misses,
                    failed_step: None,
                    attempts: 0,
                })
            }
        }
    }
}

/// Appends an object's opening brace, its fields and its time, each followed by a comma.
fn open_object(out: &mut Vec<u8>, fields: &[u8], time: Option<Timestamp>) {
    out.push(b'{');
    out.extend_from_slice(fields);
    if let Some(time) = time {
        out.extend_from_slice(br#""@timestamp":"#);
        write_time(out, time);
        out.push(b',');
    }
}

/// A pattern that runs out of budget is passed over. It is the reason given if no later one matches.
pub(super) fn first_match<'a>(
    patterns: &'a [(Pattern, Layout)],
    text: &str,
    scratch: &mut Scratch,
) -> Result<&'a (Pattern, Layout), Reject> {
    let (subject, mut undecided) = (Subject::new(text), None);
    for (number, entry) in (1..).zip(patterns) {
        match entry.0.regex.find(subject, &mut scratch.spans) {
            Ok(true) => return Ok(entry),
            Ok(false) => {}
            Err(error) => _ = undecided.get_or_insert_with(|| Reject::from(error).at(format_args!("pattern {number}"))),
        }
    }
    Err(undecided.unwrap_or_else(|| match patterns.len() {
        1 => Reject::new(Cause::NoMatch, "the grok pattern does not fit"),
        count => Reject::new(Cause::NoMatch, format!("none of the {count} grok patterns fits")),
    }))
}

/// The `message` of a record that is given as JSON.
pub(super) fn message(text: &str) -> Result<std::borrow::Cow<'_, str>, Reject> {
    let members = json::members(json::object(text)?).unwrap_or_default();
    let value = members.into_iter().find(|(key, _)| key == "message").map(|(_, value)| value);
    let first = value.and_then(|value| json::items(value).map_or(Some(value), |mut items| items.next()));
    first.and_then(json::string).ok_or_else(|| Reject::new(Cause::BadJson, "the record has no `message` string"))
}

fn load_for(program: &Program, record: &mut Record, text: &str, input: InputFormat) -> Result<(), Reject> {
    // A Logstash pipeline opens a whole record itself, as its arrays and objects differ from a morphline's.
    if input == InputFormat::Text || program.language == Language::Logstash {
        record.add_text(program.input, text);
        return Ok(());
    }
    for (key, value) in json::members(json::object(text)?).unwrap_or_default() {
        let name = record.names.intern(&key);
        match json::items(value) {
            Some(items) => items.for_each(|item| record.add_json(name, item)),
            None => record.add_json(name, value),
        }
    }
    Ok(())
}
