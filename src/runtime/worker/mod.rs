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

/// A type of long-lived work. Every task of its group has one active worker, and hot standbys.
///
/// A worker holds no state of its own: its configuration and checkpoint come from the store, so any node can resume it.
pub trait Worker: Send + Sync + 'static {
    /// The group's name, as in `[tasks.GROUP.NAME]`.
    const GROUP: &'static str;

    /// Whether a task may set `partitions`. The worker must then do only the share of [`TermHandle::partition`].
    const PARTITIONS: bool = false;

    /// Whether a task may set `everyNode`, and so run on all nodes at once with a checkpoint for each.
    const EVERY_NODE: bool = false;

    /// A task's table, without the framework's keys such as `runOn`. It is checked before it is stored, and the console builds
    /// its form from the schema.
    type Config: DeserializeOwned + JsonSchema + Send;

    /// What survives a failover, as up to 512 KiB of JSON. A new task starts from the default.
    type Checkpoint: Serialize + DeserializeOwned + Default + Send + Sync;

    /// Does the work for one term, on the group's own threads.
    ///
    /// An orderly stop is announced through the [`Term`], and leaves `worker.stopGrace` to finish and commit. A lost
    /// seat or a lapsed lease drops the future at once. An error or a panic starts a new term after a backoff, and
    /// returning `Ok` unasked leaves the task idle until its next term. To end the task for good, call [`Term::finish`].
    ///
    /// Only commits are strictly exclusive. After a pause of the process or a seat deleted by hand, other effects can
    /// overlap the successor's, so make them idempotent or tag them with the [epoch](TermHandle::epoch).
    fn run(
        &self,
        config: Self::Config,
        term: Term<Self::Checkpoint>,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Refuses a configuration that deserializes but cannot work. It is called before the task is stored, before
    /// a node stands by for it, and before each term. A node that refuses a task takes no seat in it.
    fn check(&self, _config: &Self::Config, _context: &ValidationContext<'_>) -> Result<(), Problem> {
        Ok(())
    }

    /// Maps the checkpoints of a task's old partitions to those of `count` new ones, after every old one has stopped.
    ///
    /// It is also called with default checkpoints before an edit is stored, so an error refuses the edit. The default
    /// refuses every change.
    fn repartition(
        &self,
        _config: &Self::Config,
        _old: Vec<Self::Checkpoint>,
        _count: u32,
    ) -> Result<Vec<Self::Checkpoint>, Problem> {
        Err(Problem::new("", "this worker type cannot change their number; remove the task and make it again"))
    }

    /// The other definitions that a task depends on. Editing one restarts the task, and removing one is refused.
    fn uses(&self, _config: &Self::Config) -> Vec<DefinitionId> {
        Vec::new()
    }

    /// Whether a node with these settings can do this work. One that cannot takes no seat in the group.
    fn runs_on(&self, _settings: &Settings) -> bool {
        true
    }

    /// Makes the relative paths in a task's table absolute. `directory` holds the definitions file.
    fn localize(_table: &mut Value, _directory: &Path) -> Result<(), Problem> {
        Ok(())
    }
}
