//! What a reconciler tells a contender.

use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use crate::{catalog::DefinitionId, store::Entry};

#[derive(Clone, PartialEq)]
pub(super) struct DesiredState {
    pub(super) participation: Participation,
    pub(super) spec: Arc<Spec>,
    /// The owner tag of another node that ought to lead.
    pub(super) better: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Participation {
    Contend { seats: usize },
    StandDown(Cause),
}

/// Why a node holds no seat for a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Paused,
    RunsElsewhere,
    Draining,
    GroupStuck,
    Removed,
    NodeStopping,
}

impl Participation {
    /// Whether the contender has nothing more to wait for.
    pub(super) fn is_final(self) -> bool {
        matches!(self, Self::StandDown(Cause::Removed | Cause::NodeStopping))
    }
}

/// The definitions that a term runs on.
#[derive(PartialEq, Eq)]
pub(super) struct Spec {
    pub(super) task: Arc<Entry>,
    pub(super) used: Vec<(DefinitionId, Option<Arc<Entry>>)>,
    /// Differs exactly when a running worker has to start again.
    pub(super) fingerprint: String,
    /// Differs when a parked task deserves another try, as it also does when `runOn` changes.
    pub(super) parking: String,
}

impl Spec {
    /// `config` is a hash of the task's table without the framework's keys.
    pub(super) fn new(
        task: Arc<Entry>,
        config: u64,
        run_on: &[String],
        used: Vec<(DefinitionId, Option<Arc<Entry>>)>,
    ) -> Self {
        let mut hasher = Xxh3::with_seed(config);
        hasher.update(&task.created.to_le_bytes());
        for (_, entry) in &used {
            hasher.update(entry.as_ref().map_or(b"absent", |entry| &entry.data));
        }
        let fingerprint = format!("{:016x}", hasher.digest());
        hasher.update(run_on.join(",").as_bytes());
        Self { task, used, fingerprint, parking: format!("{:016x}", hasher.digest()) }
    }
}
