//! A task's checkpoint znode: what one term leaves to the next, and what any node needs to report on the task.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Queue, TaskId, owner_of, to_json};
use crate::{
    election::Report,
    store::{Entry, Op, Session, StoreError},
};

const TERMS_KEPT: usize = 8;

/// How long balancing leaves a task alone after a handover or a yield.
const PINNED_FOR: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    /// The newest term's. The write that opens a term cannot know its own id, so it leaves this out, and then the
    /// znode's revision is the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) epoch: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) checkpoint: Option<Box<RawValue>>,
    /// When the definition was created. A task that is removed and made again must not inherit the checkpoint.
    pub(crate) incarnation: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) term: Option<OpenTerm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) report: Option<Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parked: Option<Parking>,
    /// The owner tag of the process that the last term was handed to. Others in its way move to the back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) successor: Option<String>,
    /// Balancing must not undo a handover, or return a task to the node where it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pinned_until: Option<Timestamp>,
    /// Newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) history: Vec<PastTerm>,
    /// The znode's version, if it exists.
    #[serde(skip)]
    pub(super) version: Option<i32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenTerm {
    pub(crate) seat: String,
    pub(crate) node: String,
    pub(crate) since: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PastTerm {
    pub(crate) epoch: u64,
    pub(crate) node: String,
    pub(crate) since: Timestamp,
    pub(crate) until: Timestamp,
    pub(crate) reason: String,
}

/// A permanent failure, which holds until the definitions change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Parking {
    pub(crate) fingerprint: String,
    /// The processes that found the task invalid, if that is the failure. Another, with other settings or a newer
    /// binary, looks again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) only_for: Vec<String>,
}

impl Parking {
    pub(crate) fn binds(&self, owner: &str) -> bool {
        self.only_for.is_empty() || self.only_for.iter().any(|only| only == owner)
    }

    /// Whether someone in the queue may yet run the task.
    pub(crate) fn spares_any(&self, queue: &Queue) -> bool {
        queue.seats().iter().any(|seat| !self.binds(owner_of(seat)))
    }
}

impl Record {
    pub(crate) async fn read(session: &Session, task: &TaskId) -> Result<Self, StoreError> {
        let entry = session.get(&task.record_path()).await?;
        Self::from_entry(task, entry.as_ref()).map_err(StoreError::Failed)
    }

    /// Like [`Record::read`], for display: a value that does not parse becomes the task's error.
    pub(crate) async fn inspect(session: &Session, task: &TaskId) -> Result<Self, StoreError> {
        let entry = session.get(&task.record_path()).await?;
        Ok(Self::from_entry(task, entry.as_ref()).unwrap_or_else(|error| {
            let parked = Parking { fingerprint: String::new(), only_for: Vec::new() };
            Self { error: Some(error), parked: Some(parked), ..Self::default() }
        }))
    }

    fn from_entry(task: &TaskId, entry: Option<&Entry>) -> Result<Self, String> {
        let Some(entry) = entry else { return Ok(Self::default()) };
        let unreadable = |error| format!("cannot read {}: {error}; mend or delete it", task.record_path());
        let record: Self = entry.json().map_err(unreadable)?;
        Ok(Self { epoch: record.epoch.or(Some(entry.revision)), version: Some(entry.version), ..record })
    }

    /// This record, or an empty one if it was left by an earlier task of the same name.
    pub(crate) fn for_incarnation(self, created: u64) -> Self {
        let is_inherited = self.incarnation.is_some_and(|incarnation| incarnation < created);
        let record = if is_inherited { Self { version: self.version, ..Self::default() } } else { self };
        Self { incarnation: Some(created), ..record }
    }

    /// Keeps balancing from moving the task for a while.
    pub(crate) fn pin(&mut self) {
        self.pinned_until = Timestamp::now().checked_add(PINNED_FOR).ok();
    }

    /// Stores a handover that came between terms, if `seat` still exists and nobody has written the record since.
    pub(crate) async fn hand_over(
        mut self,
        session: &Session,
        task: &TaskId,
        seat: &str,
        to: Option<String>,
    ) -> Result<(), StoreError> {
        let Some(version) = self.version else { return Ok(()) };
        self.successor = to;
        self.pin();
        let set = Op::set(task.record_path(), to_json(&self)).at_version(version);
        session.transact(&[Op::check(task.seat_path(seat)), set]).await.map(drop)
    }

    /// Moves the open term, if there is one, into the history.
    pub(crate) fn end_term(&mut self, reason: &str) {
        if let Some(OpenTerm { node, since, .. }) = self.term.take() {
            let (epoch, reason) = (self.epoch.unwrap_or_default(), crate::config::shorten(reason, 200));
            self.history.insert(0, PastTerm { epoch, node, since, until: Timestamp::now(), reason });
            self.history.truncate(TERMS_KEPT);
        }
    }
}
