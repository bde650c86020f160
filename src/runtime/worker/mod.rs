//! What a worker type implements, and what it is given.

mod failure;
mod partition;
mod term;

use std::path::Path;

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub use self::{
    failure::Failure,
    partition::Partition,
    term::{Term, TermHandle},
};
pub(crate) use self::{
    failure::Severity,
    term::{TermState, checkpoint_json},
};
use crate::{
    catalog::{DefinitionId, ValidationContext},
    config::{Problem, Settings},
};

/// A type of long-lived work. Each task of this type has one active worker, and hot standbys.
///
/// Keep a task's state in its checkpoint, and not in `self`. The config and the checkpoint come from the store, so any
/// node can resume the task. All tasks on a node share `self`, so it suits things like a connection pool.
pub trait Worker: Send + Sync + 'static {
    /// The group's name, as in `[tasks.GROUP.NAME]`.
    const GROUP: &'static str;

    /// Whether a task may set `partitions`. If so, `run` must do only the work that belongs to
    /// [`TermHandle::partition`].
    const PARTITIONS: bool = false;

    /// Whether a task may set `everyNode`, and so run on all nodes at once with a checkpoint for each.
    const EVERY_NODE: bool = false;

    /// A task's configuration: its table, without the framework's keys such as `runOn`.
    ///
    /// It is validated before it is stored, and the console builds the task's form from its schema.
    type Config: DeserializeOwned + JsonSchema + Send;

    /// The state that survives a failover, stored as up to 512 KiB of JSON. A new task starts from the default.
    type Checkpoint: Serialize + DeserializeOwned + Default + Send + Sync;

    /// Does the work for one term, on the group's own threads.
    ///
    /// For a graceful stop, [`TermHandle::stopped`] resolves, and the worker has `worker.stopGrace` to finish and
    /// commit. If the seat is lost or the lease lapses, the future is dropped at once.
    ///
    /// After an error or a panic, a new term begins with a backoff. Returning `Ok` without being asked to stop leaves
    /// the task idle until its next term. To mark the task as done, call [`Term::finish`].
    ///
    /// Only commits are strictly exclusive. If the process was paused or a seat was deleted by hand, this worker's
    /// other effects can overlap its successor's. Make them idempotent, or tag them with the
    /// [epoch](TermHandle::epoch).
    fn run(
        &self,
        config: Self::Config,
        term: Term<Self::Checkpoint>,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Validates a task's config. Return a problem if it deserializes but cannot work.
    ///
    /// This is called before the task is stored, before a node becomes its standby, and before each term. A node on
    /// which it fails does not run the task.
    fn check(&self, _config: &Self::Config, _context: &ValidationContext<'_>) -> Result<(), Problem> {
        Ok(())
    }

    /// Maps the checkpoints of a task's old partitions to those of `count` new ones. All old partitions have stopped by
    /// then.
    ///
    /// This is also called with default checkpoints before an edit is stored, and an error there rejects the edit. By
    /// default, the number of partitions cannot change.
    fn repartition(
        &self,
        _config: &Self::Config,
        _old: Vec<Self::Checkpoint>,
        _count: u32,
    ) -> Result<Vec<Self::Checkpoint>, Problem> {
        Err(Problem::new("", "this worker type cannot change their number; remove the task and make it again"))
    }

    /// Lists the other definitions that a task depends on. Editing one of them restarts the task, and they cannot be
    /// removed while it exists.
    fn uses(&self, _config: &Self::Config) -> Vec<DefinitionId> {
        Vec::new()
    }

    /// Whether a node with these settings can run this worker type. A node that cannot runs no task of the group.
    fn runs_on(&self, _settings: &Settings) -> bool {
        true
    }

    /// Makes the relative paths in a task's table absolute. `directory` is that of the definitions file.
    fn localize(_table: &mut Value, _directory: &Path) -> Result<(), Problem> {
        Ok(())
    }
}
