//! How commands run. As in Kite, each calls the rest of the morphline, so that it can do so twice or not at all.

use jiff::Timestamp;

use crate::workers::logs::parse::Miss;
use crate::workers::logs::parse::record::{MAX_SAVED_VALUES, Name, Record, Value};
use crate::workers::logs::parse::regex::Spans;
use crate::workers::logs::parse::reject::{Cause, Reject};

const MAX_ATTEMPTS: usize = 1_000_000;

/// Whether the record passed. `if`, `not` and `tryRules` can recover from a record that did not, but not from an error.
pub(crate) type Outcome = Result<bool, Reject>;

pub(crate) type Action = Box<dyn Fn(&mut Context, Next) -> Outcome + Send + Sync>;

/// A compiled command.
pub(crate) struct Step {
    /// Its index among the morphline's labels.
    pub number: usize,
    pub action: Action,
}

/// Buffers that a command may use until it calls the next.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(in crate::workers::logs::parse) spans: Spans,
    pub text: String,
    pub bytes: Vec<u8>,
    pub(in crate::workers::logs::parse) values: Vec<Value>,
}

/// One event's passage through a morphline.
pub(crate) struct Context<'a> {
    pub record: &'a mut Record,
    pub scratch: &'a mut Scratch,
    pub now: Timestamp,
    pub first_in_file: bool,
    pub emit: &'a mut dyn FnMut(&Record) -> Result<(), Reject>,
    /// When present, collects where each grok pattern gave up.
    pub misses: Option<&'a mut Vec<Miss>>,
    /// The command that failed.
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

/// The rest of a morphline.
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

    pub fn run(self, run: &mut Context) -> Outcome {
        run.failed_step = None;
        match (self.steps, self.then) {
            ([step, steps @ ..], _) => {
                let outcome = (step.action)(run, Self { steps, ..self });
                if !matches!(outcome, Ok(true)) {
                    run.failed_step.get_or_insert(step.number);
                }
                outcome
            }
            ([], Then::Continue(next)) => next.run(run),
            ([], Then::Accept) => Ok(true),
            // A value that does not fit its type is no command's fault.
            ([], Then::Emit) => (run.emit)(run.record).map(|()| true).inspect_err(|_| run.failed_step = Some(NO_STEP)),
        }
    }
}

/// The number of no command.
pub(crate) const NO_STEP: usize = usize::MAX;

/// A command that calls the rest of the morphline as it sees fit.
pub(crate) fn control_step(action: impl Fn(&mut Context, Next) -> Outcome + Send + Sync + 'static) -> Action {
    Box::new(action)
}

/// A command that looks at the record or changes it, and hands it on if it passes.
pub(crate) fn step(action: impl Fn(&mut Context) -> Outcome + Send + Sync + 'static) -> Action {
    control_step(move |run, next| Ok(action(run)? && next.run(run)?))
}
