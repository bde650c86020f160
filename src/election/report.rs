use serde::{Deserialize, Serialize};

use crate::config::shorten;

const NOTES_KEPT: usize = 10;
const LONGEST_NOTE: usize = 500;

/// How a task is doing, for `status`, the console and the metrics. Start from the default and set what applies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// Items done in a second, lately.
    pub rate: Option<f64>,
    /// How much input is waiting, in the worker's own unit.
    pub lag: Option<u64>,
    /// Items that were set aside as unusable.
    pub dead_letters: Option<u64>,
    /// Trouble that does not stop the task, such as a file that cannot be read. The first ten are kept.
    pub notes: Vec<String>,
}

impl Report {
    pub(crate) fn bounded(self) -> Self {
        Self { notes: self.notes.iter().take(NOTES_KEPT).map(|note| shorten(note, LONGEST_NOTE)).collect(), ..self }
    }
}
