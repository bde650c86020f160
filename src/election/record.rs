//! A task's checkpoint znode: what one term leaves to the next, and what any node needs to report on the task.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{SeatQueue, TaskId, owner_of, to_json};
use crate::{
    config::schema::DateTime,
    election::Report,
    store::{Entry, Op, Session, StoreError},
};

const TERMS_KEPT: usize = 8;

/// How long balancing leaves a task alone after a handover.
const PINNED_FOR: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CheckpointRecord {
    /// The newest term's. The write that opens a term cannot know its own id, so it leaves this out, and then the
    /// znode's revision is the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) epoch: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) checkpoint: Option<Box<RawValue>>,
    /// When the definition was created. A task that is removed and made again must not inherit the checkpoint.
    pub(crate) incarnation: Option<u64>,
    /// The number of partitions that the checkpoint was made for. In the record of a whole task, it says that the
    /// checkpoints are in the records of that many parts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) partitions: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tick: Option<Box<Tick>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) term: Option<OpenTerm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) report: Option<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    #[serde(rename = "parked", skip_serializing_if = "Option::is_none")]
    pub(crate) halted: Option<Halt>,
    /// The owner tag of the process that the last term was handed to. Others in its way move to the back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) successor: Option<String>,
    /// Balancing must not undo a handover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pinned_until: Option<Timestamp>,
    /// The processes where the task has lately failed, by owner tag, and until when balancing avoids each.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) avoid: BTreeMap<String, Timestamp>,
    /// In the record of a task's part on one node: when another node first found that node gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) absent_since: Option<Timestamp>,
    /// Newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) history: Vec<PastTerm>,
    /// The znode's version, if it exists.
    #[serde(skip)]
    pub(crate) version: Option<i32>,
    /// When it was last written, if it was read from the store.
    #[serde(skip)]
    pub(crate) written_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenTerm {
    pub(crate) seat: String,
    pub(crate) node: String,
    pub(crate) since: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PastTerm {
    pub(crate) epoch: u64,
    pub(crate) node: String,
    #[schemars(with = "DateTime")]
    pub(crate) since: Timestamp,
    #[schemars(with = "DateTime")]
    pub(crate) until: Timestamp,
    pub(crate) reason: String,
}

/// How far a task that wakes on a schedule has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tick {
    pub(crate) schedule: String,
    /// The last tick that is done, or else when the task began to follow this schedule.
    pub(crate) at: Timestamp,
}

/// Why no term opens until the definitions change: a permanent failure, or the end of the work.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Halt {
    pub(crate) fingerprint: String,
    /// For a task that is done, a hash of the table that it finished with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) done: Option<u64>,
    /// Nodes of the first release keep their seats when they refuse a task, and list their owner tags here. Such a
    /// halt holds for them alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) only_for: Vec<String>,
}

/// Why balancing does not move a task to some node.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BalanceBlocker {
    Refused,
    HandedOver { until: Timestamp },
    FailedThere { until: Timestamp },
}

impl CheckpointRecord {
    pub(crate) async fn read(session: &Session, task: &TaskId) -> Result<Self, StoreError> {
        let entry = session.get(&task.record_path()).await?;
        Self::from_entry(task, entry.as_ref()).map_err(StoreError::Failed)
    }

    /// Like [`CheckpointRecord::read`], for display: a value that does not parse becomes the task's error.
    pub(crate) async fn inspect(session: &Session, task: &TaskId) -> Result<Self, StoreError> {
        let entry = session.get(&task.record_path()).await?;
        Ok(Self::from_entry(task, entry.as_ref()).unwrap_or_else(|error| {
            let halted = Halt::default();
            Self { error: Some(error), halted: Some(halted), ..Self::default() }
        }))
    }

    fn from_entry(task: &TaskId, entry: Option<&Entry>) -> Result<Self, String> {
        let Some(entry) = entry else { return Ok(Self::default()) };
        let unreadable = |error| format!("cannot read {}: {error}; mend or delete it", task.record_path());
        let record: Self = entry.json().map_err(unreadable)?;
        // A term always leaves a version above 0. So this znode was copied, and its ids are another ensemble's.
        let is_copy = entry.version == 0 && (record.epoch.is_some() || record.term.is_some());
        Ok(Self {
            incarnation: record.incarnation.filter(|_| !is_copy),
            epoch: record.epoch.or(Some(entry.revision)),
            version: Some(entry.version),
            written_at: entry.written_at,
            ..record
        })
    }

    /// This record, or an empty one if it was left by an earlier task of the same name.
    pub(crate) fn for_incarnation(self, created: u64) -> Self {
        let is_inherited = self.incarnation.is_some_and(|incarnation| incarnation < created);
        let record = if is_inherited { Self { version: self.version, ..Self::default() } } else { self };
        Self { incarnation: Some(created), ..record }
    }

    pub(crate) fn is_refused_by(&self, owner: &str) -> bool {
        self.halted.iter().flat_map(|halted| &halted.only_for).any(|refuser| refuser == owner)
    }

    pub(crate) fn balance_blocker(&self, owner: &str) -> Option<BalanceBlocker> {
        let future = |until: Option<Timestamp>| until.filter(|until| Timestamp::now() < *until);
        (self.is_refused_by(owner).then_some(BalanceBlocker::Refused))
            .or(future(self.pinned_until).map(|until| BalanceBlocker::HandedOver { until }))
            .or(future(self.avoid.get(owner).copied()).map(|until| BalanceBlocker::FailedThere { until }))
    }

    /// Names the next to lead. An operator's choice is pinned, and a rebalance sweeps every obstacle away.
    pub(crate) fn hand_over(&mut self, to: Option<String>, is_rebalance: bool) {
        self.successor = to;
        self.pinned_until = Timestamp::now().checked_add(PINNED_FOR).ok().filter(|_| !is_rebalance);
        self.avoid.retain(|_, _| !is_rebalance);
    }

    /// Keeps balancing away from `owner`, unless the task has failed on every node and so none is to blame.
    pub(crate) fn note_failure_on(&mut self, owner: &str, until: Timestamp, queue: &SeatQueue) {
        self.avoid.retain(|other, until| queue.has(other) && Timestamp::now() < *until);
        self.avoid.insert(owner.to_owned(), until);
        if queue.seats().iter().all(|seat| self.avoid.contains_key(owner_of(seat))) {
            self.avoid.clear();
        }
    }

    /// The step that stores this record, unless someone has written it since it was read.
    pub(crate) fn write_step(&self, task: &TaskId) -> Op {
        match self.version {
            Some(version) => Op::set(task.record_path(), to_json(self)).at_version(version),
            None => Op::create(task.record_path(), to_json(self)),
        }
    }

    /// Stores the record from outside any term, together with `more`. An open term can commit nothing after this.
    pub(crate) async fn write(&self, session: &Session, task: &TaskId, more: Option<Op>) -> Result<(), StoreError> {
        if self.version.is_none() {
            session.ensure(super::task_id::parent(&task.record_path())).await?;
        }
        session.transact(&[self.write_step(task)].into_iter().chain(more).collect::<Vec<_>>()).await.map(drop)
    }

    /// Moves the open term, if there is one, into the history.
    pub(crate) fn end_term(&mut self, reason: &str, until: Timestamp) {
        if let Some(OpenTerm { node, since, .. }) = self.term.take() {
            let (epoch, reason) = (self.epoch.unwrap_or_default(), crate::config::shorten(reason, 200));
            self.history.insert(0, PastTerm { epoch, node, since, until: until.max(since), reason });
            self.history.truncate(TERMS_KEPT);
        }
    }
}
