//! A compiled morphline or Logstash pipeline.

use encoding_rs::Encoding;

use super::chain::{Action, Context, Next, Step};
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::parse::boundary::Boundary;
use crate::workers::logs::parse::record::{MESSAGE, Name, Names};
use crate::workers::logs::parse::reject::{Cause, Reject};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Language {
    Morphline,
    Logstash,
}

/// What a program's first reader, or its input, says about the log as a whole.
#[derive(Default)]
pub(crate) struct InputOptions {
    pub charset: Option<&'static Encoding>,
    pub boundary: Option<Boundary>,
}

pub(crate) struct Program {
    pub language: Language,
    pub names: Names,
    /// The field that a log's text arrives in.
    pub input: Name,
    pub message: Name,
    pub input_options: InputOptions,
    pub steps: Vec<Step>,
    /// The fields that its steps are known to fill.
    pub outputs: Vec<(Name, FieldType)>,
    /// False if steps of its own emit the records.
    pub emits_at_end: bool,
    /// A step counts records, so one thread must see them all.
    pub is_sequential: bool,
    /// What will work otherwise than its author may expect.
    pub warnings: Vec<String>,
    labels: Vec<(Cause, String)>,
}

impl Program {
    pub fn new(language: Language, mut names: Names) -> Self {
        let message = names.intern(MESSAGE);
        Self {
            language,
            names,
            input: message,
            message,
            input_options: InputOptions::default(),
            steps: Vec::new(),
            outputs: Vec::new(),
            emits_at_end: true,
            is_sequential: false,
            warnings: Vec::new(),
            labels: Vec::new(),
        }
    }

    /// The number that the next step gets.
    pub fn next_number(&self) -> usize {
        self.labels.len()
    }

    /// Numbers a step, and keeps what a dead letter says if the step fails.
    pub(in crate::workers::logs::parse) fn label(
        &mut self,
        cause: Cause,
        label: String,
    ) -> impl FnOnce(Action) -> Step + use<> {
        let number = self.next_number();
        self.labels.push((cause, label));
        move |action| Step { number, action }
    }

    /// The dotted paths and the types of its outputs.
    pub fn output_types(&self) -> impl Iterator<Item = (&str, FieldType)> {
        self.outputs.iter().map(|(name, field_type)| (&*self.names.texts[name.0], *field_type))
    }

    pub fn run(&self, mut run: Context) -> Result<(), Reject> {
        let end = if self.emits_at_end { Next::EMIT } else { Next::ACCEPT };
        let outcome = end.after(&self.steps).run(&mut run);
        let label = run.failed_step.and_then(|step| self.labels.get(step));
        match (outcome, label) {
            (Ok(true), _) => Ok(()),
            // A filter that fails tags its event, so one that stops an event has dropped it.
            (Ok(false), _) if self.language == Language::Logstash => Ok(()),
            (Ok(false), Some((cause, label))) => Err(Reject::new(*cause, label)),
            (Ok(false), None) => Err(Reject::new(Cause::CommandFailed, "the morphline refused the record")),
            (Err(reject), Some((_, label))) => Err(reject.at(label)),
            (Err(reject), None) => Err(reject),
        }
    }
}
