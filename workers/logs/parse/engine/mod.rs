//! Runs a record through a list of steps. Morphlines and Logstash pipelines compile to these, and share the work that
//! both of them do.

mod chain;
mod csv;
mod custom;
mod error;
mod extract;
mod program;
mod text;

pub(crate) use chain::TracedStep;
pub(super) use chain::{Action, Context, NO_STEP, Next, Outcome, Scratch, SourceText, Step, control_step, step};
pub(super) use csv::CsvDialect;
pub use custom::Verdict;
pub(super) use custom::{catch_panic, deserialize};
pub(super) use error::{ConfigError, ConfigErrors};
pub(super) use extract::Extractor;
pub(super) use program::{Language, Program};
pub(super) use text::{Constant, cut, keep_time, literal_pattern, replace, span};
