//! The middle of a pipeline: from what was read to what is to be written.

use std::collections::HashMap;
use std::sync::Arc;

use super::task_metrics::Tally;
use super::{Input, TaskLogTypes};
use crate::workers::logs::event::{AddedFields, Batch, RawBatch};
use crate::workers::logs::parse::{EventParser, add_to_parsed};
use crate::workers::logs::stream::Message;
use crate::workers::logs::stream::wire;

/// About how many times larger text is once parsed.
const GROWTH: usize = 4;

/// The form in which events leave a task.
#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    /// Unparsed, in stream messages.
    RawMessages,
    /// Parsed, in stream messages.
    Messages,
    /// Parsed, as lines of a file.
    Lines,
    /// Parsed, as JSON for OpenSearch.
    Documents,
    /// Parsed, as typed values for the embedded index.
    Table,
}

/// What is to be written for one [`Input`].
#[derive(Default)]
pub(super) struct Output {
    pub log_type: String,
    pub messages: Vec<Message>,
    pub lines: Vec<u8>,
    /// For the search back end: dead letters, and the events if they go there.
    pub batch: Batch,
    pub tally: Tally,
    /// Text that is to be converted once this is written, because it made too much to hold at once.
    pub rest: Vec<RawBatch>,
}

/// One thread's share of the work.
pub(super) struct Converter {
    log_types: Arc<TaskLogTypes>,
    add: AddedFields,
    form: Form,
    by_log_type: HashMap<String, LogTypeConverter>,
}

impl Converter {
    /// Each event gets those fields of `add` that it lacks.
    pub fn new(log_types: Arc<TaskLogTypes>, add: AddedFields, form: Form) -> Self {
        Self { log_types, add, form, by_log_type: HashMap::new() }
    }

    pub fn convert(&mut self, mut input: Input) -> Output {
        let origins = input.raw.iter_mut().map(|batch| &mut batch.origin.added);
        for added in origins.chain(input.parsed.dead_letters.iter_mut().map(|letter| &mut letter.added)) {
            self.add.iter().for_each(|(name, value)| _ = added.entry(name.clone()).or_insert_with(|| value.clone()));
        }
        add_to_parsed(&self.add, &mut input.parsed);
        let log_type = input.log_type.take().unwrap_or_else(|| self.log_types.default_name().to_owned());
        let converter = self
            .by_log_type
            .entry(log_type.clone())
            .or_insert_with(|| LogTypeConverter::new(EventParser::new(self.log_types.get(&log_type)), self.form));
        Output { log_type, ..converter.convert(input) }
    }
}

/// Converts the events of one log type.
pub(super) struct LogTypeConverter {
    parser: EventParser,
    form: Form,
    scratch: Batch,
}

impl LogTypeConverter {
    pub fn new(parser: EventParser, form: Form) -> Self {
        let parser = if matches!(form, Form::Table) { parser.typed() } else { parser };
        Self { parser, form, scratch: Batch::default() }
    }

    pub fn convert(&mut self, Input { mut raw, parsed, .. }: Input) -> Output {
        let mut output = Output { batch: parsed, ..Output::default() };
        raw.iter_mut().for_each(|batch| self.parser.mask().apply_to_batch(batch));
        output.batch.dead_letters.iter_mut().for_each(|letter| self.parser.mask().apply_to_letter(letter));
        let room = GROWTH * raw.iter().map(RawBatch::text_bytes).sum::<usize>();
        let truncated =
            |raw: &[RawBatch]| raw.iter().flat_map(RawBatch::events).filter(|event| event.truncated).count();
        output.tally.truncated = truncated(&raw);
        match self.form {
            Form::RawMessages => {
                output.tally.events = raw.iter().map(|batch| batch.events().len()).sum();
                output.messages = raw.iter().flat_map(wire::encode_raw).collect();
                raw.clear();
            }
            Form::Documents => {
                output.batch.json.reserve(room);
                output.tally.dropped = self.parser.parse(&mut raw, &mut output.batch, |_, _, _| {});
                output.tally.events = output.batch.events.len();
            }
            Form::Table => {
                output.batch.table.reserve(raw.iter().map(|batch| batch.events().len()).sum(), room / GROWTH);
                output.tally.dropped = self.parser.parse(&mut raw, &mut output.batch, |_, _, _| {});
                output.tally.events = output.batch.events.len() + output.batch.table.rows.len();
            }
            Form::Lines => {
                output.lines.reserve(room);
                self.write_lines(&mut raw, usize::MAX, &mut output);
            }
            Form::Messages => {
                output.lines.reserve(room);
                self.write_lines(&mut raw, wire::MAX_EVENT_BYTES, &mut output);
                output.messages = wire::encode_lines(&std::mem::take(&mut output.lines));
            }
        }
        output.tally.dead_letters = output.batch.dead_letters.len();
        output.tally.truncated -= truncated(&raw);
        Output { rest: raw, ..output }
    }

    /// Each event is copied as soon as it is parsed, while it is still in the processor's cache.
    fn write_lines(&mut self, raw: &mut Vec<RawBatch>, largest: usize, output: &mut Output) {
        output.tally.dropped += self.parser.parse(raw, &mut self.scratch, |raw, text, parsed| {
            if parsed.events.iter().any(|event| event.json.len() > largest) {
                parsed.dead_letters.push(raw.dead_letter(text, "too large for a stream message once parsed".into()));
            } else {
                parsed.events.iter().for_each(|event| wire::write_line(parsed, event, &mut output.lines));
                output.tally.events += parsed.events.len();
            }
            parsed.events.clear();
            parsed.json.clear();
        });
        output.batch.dead_letters.append(&mut self.scratch.dead_letters);
    }
}
