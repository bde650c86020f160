use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::shorten;

const NOTES_KEPT: usize = 10;
const LONGEST_NOTE: usize = 500;

/// A worker's figures and notes, for `status`, the console and the metrics.
///
/// Start from [`Report::default`], set the fields that apply, and pass it to
/// [`TermHandle::report`](crate::TermHandle::report).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The recent rate, in items a second.
    pub rate: Option<f64>,
    /// How much input is waiting, in the worker's own unit.
    pub lag: Option<u64>,
    /// The number of items that were set aside as unusable.
    pub dead_letters: Option<u64>,
    /// The progress of a task that will finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// Problems that do not stop the task, such as a file that cannot be read. The first ten are kept.
    pub notes: Vec<String>,
}

/// How much of a task is done, in the worker's own unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The amount that is done.
    pub done: u64,
    /// The total amount.
    pub total: u64,
}

impl std::fmt::Display for Progress {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let share =
            |whole: u128| (u128::from(self.done) * whole).checked_div(self.total.into()).unwrap_or(whole).min(whole);
        let bar = "#".repeat(share(20) as usize);
        write!(formatter, "[{bar:.<20}] {}% ({} of {})", share(100), self.done, self.total)
    }
}

impl Report {
    /// What is still true when the worker that reported it has gone.
    pub(crate) fn after_term(self) -> Self {
        Self { dead_letters: self.dead_letters, progress: self.progress, ..Self::default() }
    }

    pub(crate) fn bounded(self) -> Self {
        Self { notes: self.notes.iter().take(NOTES_KEPT).map(|note| shorten(note, LONGEST_NOTE)).collect(), ..self }
    }
}
