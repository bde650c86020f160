//! Which tasks read and write each stream.

use std::collections::BTreeMap;
use std::fmt;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Position;
use crate::store::StoreError;

/// What streams need to know of the task definitions and checkpoints.
#[async_trait]
pub(crate) trait Topology: Send + Sync {
    /// Each stream that a task names, with its tasks.
    fn streams(&self) -> BTreeMap<String, StreamTasks>;

    /// The tasks that read `stream`, running or not, with what they have committed.
    async fn readers(&self, stream: &str) -> Result<Vec<ReadingTask>, StoreError>;
}

/// The tasks of one stream, as `GROUP/NAME`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct StreamTasks {
    pub writers: Vec<String>,
    pub readers: Vec<String>,
}

impl StreamTasks {
    /// A task that writes parsed events to the stream, or expects them there.
    pub fn of_parsed_events(&self) -> Option<&String> {
        let writer = self.writers.iter().find(|task| task.starts_with("etl/"));
        writer.or(self.readers.iter().find(|task| task.starts_with("index/")))
    }
}

/// A task that reads a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ReadingTask {
    /// As `GROUP/NAME`.
    pub task: String,
    pub paused: bool,
    pub position: Position,
}

/// Why a writer has to wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Full {
    pub stream: String,
    /// `None` if no task reads the stream.
    pub slowest: Option<ReadingTask>,
}

impl Full {
    /// Counts the wait too.
    pub(super) fn found(stream: &str, slowest: Option<ReadingTask>) -> Self {
        metrics::counter!(super::FULL).increment(1);
        Self { stream: stream.to_owned(), slowest }
    }
}

impl fmt::Display for Full {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the stream `{}` is full", self.stream)?;
        match &self.slowest {
            None => write!(
                out,
                ", and no task reads it; add a task with `from.stream = \"{}\"`, or remove this one",
                self.stream
            ),
            Some(ReadingTask { task, paused: false, .. }) => write!(out, " until {task} reads more of it"),
            Some(ReadingTask { task, .. }) => {
                write!(out, ", and its reader {task} is paused; resume or remove that task")
            }
        }
    }
}
