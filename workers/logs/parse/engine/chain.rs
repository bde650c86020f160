//! How steps run. A step may call the rest of its program, as in Kite, and so can do that twice or not at all.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

use crate::workers::logs::event::AddedFields;
use crate::workers::logs::parse::Miss;
use crate::workers::logs::parse::record::{MAX_SAVED_VALUES, Name, Record, Value};
use crate::workers::logs::parse::regex::Spans;
use crate::workers::logs::parse::reject::{Cause, Reject};

const MAX_ATTEMPTS: usize = 1_000_000;

/// Whether the record passed. `if`, `not` and `tryRules` can recover from a record that did not, but not from an error.
pub(crate) type Outcome = Result<bool, Reject>;

type Simple = dyn Fn(&mut Context) -> Outcome + Send + Sync;
type Control = dyn Fn(&mut Context, Next) -> Outcome + Send + Sync;

pub(crate) enum Action {
    /// The record goes on if it passes.
    Simple(Box<Simple>),
    /// It calls the rest of the program itself, which takes a frame of the stack.
    Control(Box<Control>),
}

/// A compiled command or filter.
pub(crate) struct Step {
    /// Its index among the program's labels.
    pub number: usize,
    pub action: Action,
}

/// Buffers that a step may use until it calls the next.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(in crate::workers::logs::parse) spans: Spans,
    pub text: String,
    pub bytes: Vec<u8>,
    pub(in crate::workers::logs::parse) values: Vec<Value>,
    /// The values that a pipeline was lent for this event, such as its host.
    pub(in crate::workers::logs::parse) lent: Vec<Value>,
    /// How many records have passed each step that counts them. These last from one event to the next.
    pub counts: HashMap<usize, u64>,
}

/// The text that a program was given, and where it was read.
#[derive(Clone, Copy)]
pub(crate) struct SourceText<'a> {
    pub text: &'a str,
    /// The text is a whole record, as JSON.
    pub is_record: bool,
    /// Tells it from the same text elsewhere in its log.
    pub position: u64,
    pub host: &'a str,
    pub file: &'a str,
    pub added: &'a AddedFields,
}

/// An event as one step left it.
#[derive(Debug, Serialize)]
pub(crate) struct TracedStep {
    /// Such as `grok at shop.conf:3`.
    pub step: String,
    pub failed: bool,
    /// None if the step dropped it.
    pub event: Option<serde_json::Value>,
    /// Where each of its patterns gave up, if it failed.
    pub misses: Vec<Miss>,
}

/// One event's passage through a program.
pub(crate) struct Context<'a> {
    pub record: &'a mut Record,
    pub scratch: &'a mut Scratch,
    pub now: Timestamp,
    /// The zone of times that name none.
    pub zone: &'a TimeZone,
    pub source: SourceText<'a>,
    pub first_in_file: bool,
    pub emit: &'a mut dyn FnMut(&Record) -> Result<(), Reject>,
    /// When present, collects where each grok pattern gave up.
    pub misses: Option<&'a mut Vec<Miss>>,
    /// When present, collects the event after each of a Logstash pipeline's filters.
    pub trace: Option<&'a mut Vec<TracedStep>>,
    pub failed_step: Option<usize>,
    /// How many rules have been tried, and records read.
    pub attempts: usize,
}

impl Context<'_> {
    /// Counts a rule or a record. Each `tryRules` multiplies the ways in which the ones after it can fail.
    pub fn attempt(&mut self) -> Result<(), Reject> {
        self.attempts += 1;
        if self.attempts > MAX_ATTEMPTS {
            return Err(Reject::new(Cause::TooLarge, format!("one event may try {MAX_ATTEMPTS} rules and records")));
        }
        Ok(())
    }

    /// Bits that look random, but are the same whenever this record comes to this step, as it does again in a replay.
    pub fn repeatable_random(&self, step: usize, seed: u64) -> u128 {
        let mut hash = Xxh3::with_seed(seed);
        [step as u64, self.source.position, self.attempts as u64]
            .iter()
            .for_each(|part| hash.update(&part.to_le_bytes()));
        hash.update(self.source.text.as_bytes());
        hash.digest128()
    }

    /// Whether this record is among a share of all records, from 0 to 1.
    pub fn is_sampled(&self, share: f64, step: usize, seed: u64) -> bool {
        share >= 1.0 || (self.repeatable_random(step, seed) as f64) < share * u128::MAX as f64
    }

    /// Does some work on a copy of the record.
    pub fn on_copy(&mut self, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let Some(saved) = self.record.save() else { return too_many_copies() };
        let outcome = work(self);
        self.record.restore(saved);
        outcome
    }

    /// Visits the values that a field has now, until one does not pass. The visitor may append to any field.
    pub(in crate::workers::logs::parse) fn each_value(
        &mut self,
        field: Name,
        mut visit: impl FnMut(&mut Self, Value) -> Outcome,
    ) -> Outcome {
        for index in 0..self.record.entries.len() {
            let (name, value) = self.record.entries[index];
            if name == field && !(visit(self, value)? && self.record.check_room(0, 0).map(|()| true)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Replaces each value of a field, until one has no replacement.
    pub(in crate::workers::logs::parse) fn map_values(
        &mut self,
        field: Name,
        mut replace: impl FnMut(&mut Self, Value) -> Result<Option<Value>, Reject>,
    ) -> Outcome {
        for index in 0..self.record.entries.len() {
            let (name, value) = self.record.entries[index];
            if name == field {
                let Some(replacement) = replace(self, value)? else { return Ok(false) };
                self.record.entries[index].1 = replacement;
                self.record.check_room(0, 0)?;
            }
        }
        Ok(true)
    }
}

/// Out of line, because every copy adds a frame of `on_copy` to the stack.
#[cold]
fn too_many_copies() -> Outcome {
    Err(Reject::new(Cause::TooLarge, format!("a record's copies may hold {MAX_SAVED_VALUES} values")))
}

/// The rest of a program.
#[derive(Clone, Copy)]
pub(crate) struct Next<'a> {
    steps: &'a [Step],
    then: Then<'a>,
}

#[derive(Clone, Copy)]
enum Then<'a> {
    Continue(&'a Next<'a>),
    Accept,
    Emit,
}

impl Next<'_> {
    pub const ACCEPT: Self = Self { steps: &[], then: Then::Accept };
    pub const EMIT: Self = Self { steps: &[], then: Then::Emit };

    /// `steps`, and then this.
    pub fn after<'a>(&'a self, steps: &'a [Step]) -> Next<'a> {
        Next { steps, then: Then::Continue(self) }
    }

    pub fn run(mut self, run: &mut Context) -> Outcome {
        loop {
            run.failed_step = None;
            let [step, rest @ ..] = self.steps else {
                match self.then {
                    Then::Continue(next) => self = *next,
                    Then::Accept => return Ok(true),
                    Then::Emit => return emit(run),
                }
                continue;
            };
            self.steps = rest;
            let outcome = match &step.action {
                Action::Simple(action) => action(run),
                Action::Control(action) => action(run, self),
            };
            if !matches!(outcome, Ok(true)) {
                run.failed_step.get_or_insert(step.number);
            } else if matches!(step.action, Action::Simple(_)) {
                continue;
            }
            return outcome;
        }
    }
}

fn emit(run: &mut Context) -> Outcome {
    // A value that does not fit its type is no step's fault.
    (run.emit)(run.record).map(|()| true).inspect_err(|_| run.failed_step = Some(NO_STEP))
}

/// The number of no step.
pub(crate) const NO_STEP: usize = usize::MAX;

/// A step that calls the rest of the program as it sees fit.
pub(crate) fn control_step(action: impl Fn(&mut Context, Next) -> Outcome + Send + Sync + 'static) -> Action {
    Action::Control(Box::new(action))
}

/// A step that looks at the record or changes it, and hands it on if it passes.
pub(crate) fn step(action: impl Fn(&mut Context) -> Outcome + Send + Sync + 'static) -> Action {
    Action::Simple(Box::new(action))
}
