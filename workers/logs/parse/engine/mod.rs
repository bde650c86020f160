//! Runs a record through a list of steps.

mod chain;
mod custom;
mod error;

pub(super) use chain::{Action, Context, NO_STEP, Next, Outcome, Scratch, Step, control_step, step};
pub(crate) use custom::Commands;
pub use custom::{MorphlineCommand, Verdict};
pub(super) use error::{ConfigError, ConfigErrors};
