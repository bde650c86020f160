//! What a reconciler tells a contender.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::{catalog::DefinitionId, config::Placement, store::Entry};

#[derive(Clone, PartialEq)]
pub(super) struct DesiredState {
    pub(super) participation: Participation,
    pub(super) spec: Arc<Spec>,
    /// The owner tag of another node that ought to lead.
    pub(super) preferred: Option<Arc<str>>,
    /// While this node drains, the nodes that may take the task. It leaves only once one of them stands by.
    pub(super) drain_targets: Vec<Arc<str>>,
    /// Rises each time that the node may have lost its seats without noticing.
    pub(super) seat_checks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Participation {
    Contend { seats: usize },
    ReleaseSeats(NoSeatReason),
}

/// Why a node holds no seat for a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NoSeatReason {
    Paused,
    RunsElsewhere,
    Draining,
    GroupStuck,
    Removed,
    Repartitioned,
    NodeStopping,
}

impl DesiredState {
    /// Whether the two ask the same of a node that is not in a term.
    pub(super) fn wants_same_seats(&self, other: &Self) -> bool {
        self.participation == other.participation
            && self.spec == other.spec
            && self.drain_targets == other.drain_targets
    }
}

impl Participation {
    /// Whether the contender has nothing more to wait for.
    pub(super) fn is_final(self) -> bool {
        matches!(
            self,
            Self::ReleaseSeats(NoSeatReason::Removed | NoSeatReason::Repartitioned | NoSeatReason::NodeStopping)
        )
    }
}

/// The definitions that a term runs on. All parts of a task share one.
pub(super) struct Spec {
    pub(super) task: Arc<Entry>,
    pub(super) used: Vec<(DefinitionId, Option<Arc<Entry>>)>,
    pub(super) partitions: Option<u32>,
    /// Differs exactly when a running worker has to start again.
    pub(super) fingerprint: String,
    /// Differs when a failed task deserves another try, as it also does when `runOn` changes.
    pub(super) halt_fingerprint: String,
    /// Set once this node has found the task valid.
    pub(super) accepted: OnceCell<()>,
}

impl Spec {
    /// `config` is a hash of the task's table without the framework's keys.
    pub(super) fn new(
        task: Arc<Entry>,
        config: u64,
        placement: &Placement,
        used: Vec<(DefinitionId, Option<Arc<Entry>>)>,
    ) -> Self {
        // Seats are counted between terms, so another number of workers needs a new term.
        let mut hasher = Xxh3::with_seed(config ^ placement.workers.unwrap_or_default() as u64);
        hasher.update(&task.created.to_le_bytes());
        for (_, entry) in &used {
            hasher.update(entry.as_ref().map_or(b"absent", |entry| &entry.data));
        }
        placement.partitions.inspect(|count| hasher.update(&count.to_le_bytes()));
        let fingerprint = format!("{:016x}", hasher.digest());
        hasher.update(placement.run_on.join(",").as_bytes());
        let halt_fingerprint = format!("{:016x}", hasher.digest());
        Self { task, used, partitions: placement.partitions, fingerprint, halt_fingerprint, accepted: OnceCell::new() }
    }
}

/// The reconciler makes a new one only after a change.
impl PartialEq for Spec {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// A hash of a task's table that any node can work out. A pause or a new `runOn` does not change it.
pub(super) fn table_hash(task: &Entry) -> u64 {
    let mut table: Value = task.json().unwrap_or_default();
    if let Some(keys) = table.as_object_mut() {
        keys.retain(|key, _| !matches!(key.as_str(), "paused" | "runOn"));
    }
    table.sort_all_objects();
    xxh3_64(table.to_string().as_bytes())
}
