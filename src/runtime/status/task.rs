use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    catalog::Version,
    config::Placement,
    election::{PastTerm, ProcessInfo, Queue, Record, Report, TaskId, owner_of},
    runtime::Node,
    store::{Session, StoreError},
};

/// A task as `hotseat status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaskStatus {
    /// Its worker type.
    pub group: String,
    /// Its name within the group.
    pub name: String,
    /// What it is doing.
    pub state: TaskState,
    /// The open term, if there is one.
    pub active: Option<ActiveTerm>,
    /// Its workers on every node, in the order in which they would lead.
    pub workers: Vec<WorkerStatus>,
    /// The nodes that it is confined to. Empty means any.
    pub run_on: Vec<String>,
    /// Why it last failed, until a later term commits or has run for 30 seconds.
    pub last_error: Option<String>,
    /// What its worker last reported.
    #[serde(flatten)]
    pub report: Report,
}

/// What a task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TaskState {
    /// A term is open.
    Running,
    /// No term is open: it is between two, or no node can run it.
    Waiting,
    /// An operator paused it.
    Paused,
    /// It is parked until its definition changes or it is restarted.
    Failed,
}

/// A task's open term.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ActiveTerm {
    /// The node's name.
    pub node: String,
    /// Higher than that of any earlier term.
    pub epoch: u64,
    /// When it began, by that node's clock.
    pub since: Timestamp,
}

/// One contender for a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// The node's name.
    pub node: String,
    /// Whether it is the one at work.
    pub role: Role,
    /// The node's machine.
    pub host: String,
    /// The name of its znode.
    pub seat: String,
}

/// Whether a worker is the one at work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// It holds the open term.
    Active,
    /// It waits for its turn.
    Standby,
}

/// Everything that the store has on a task.
#[derive(Debug, Serialize)]
pub(crate) struct TaskDetail {
    #[serde(flatten)]
    pub(crate) status: TaskStatus,
    #[serde(flatten)]
    pub(crate) version: Version,
    pub(crate) checkpoint: Option<Box<RawValue>>,
    /// Newest first.
    pub(crate) terms: Vec<PastTerm>,
}

impl TaskState {
    pub(crate) const ALL: [Self; 4] = [Self::Running, Self::Waiting, Self::Paused, Self::Failed];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
            Self::Failed => "failed",
        }
    }
}

impl TaskStatus {
    pub(crate) fn id(&self) -> TaskId {
        TaskId::new(&self.group, &self.name)
    }

    /// Whether `node` is allowed a seat but has none.
    pub(super) fn awaits(&self, node: &Node) -> bool {
        let placement = Placement { run_on: self.run_on.clone(), ..Placement::default() };
        self.state != TaskState::Paused
            && placement.admits(node.name())
            && self.workers.iter().all(|worker| owner_of(&worker.seat) != node.owner())
    }

    /// Whether it runs with nobody to take over from its node, although another node would be allowed to.
    pub(crate) fn lacks_a_standby(&self) -> bool {
        self.active.is_some()
            && self.run_on.len() != 1
            && self.workers.windows(2).all(|pair| pair[0].node == pair[1].node)
    }
}

impl TaskDetail {
    pub(super) async fn read(node: &Node, session: &Session, task: &TaskId) -> Result<Option<Self>, StoreError> {
        let path = task.definition_path();
        // The record is read first: a term that it shows open is then either in the queue or over.
        let read =
            tokio::try_join!(biased; Record::inspect(session, task), Queue::read(session, task), session.get(&path));
        let (record, queue, definition) = match read {
            Err(denied @ StoreError::Unusable(_)) => return Ok(Some(Self::unreadable(task, &denied))),
            read => read?,
        };
        let Some(definition) = definition else { return Ok(None) };
        let (record, placement) = (record.for_incarnation(definition.created), Placement::of(&definition.data));

        let open = record.term.filter(|term| queue.seats().first() == Some(&term.seat));
        let active =
            open.zip(record.epoch).map(|(term, epoch)| ActiveTerm { node: term.node, epoch, since: term.since });
        let mut workers = Vec::new();
        for seat in queue.seats() {
            let role = if workers.is_empty() && active.is_some() { Role::Active } else { Role::Standby };
            if let Some(ProcessInfo { node, host, .. }) = process(node, session, task, seat).await? {
                workers.push(WorkerStatus { node, role, host, seat: seat.clone() });
            }
        }
        let state = match (placement.paused, &active, &record.parked) {
            (true, ..) => TaskState::Paused,
            (_, Some(_), _) => TaskState::Running,
            (_, _, Some(_)) => TaskState::Failed,
            _ => TaskState::Waiting,
        };
        // The record cannot hold the error that keeps it from being written, and its figures are old.
        let write_fault = node.store().write_fault();
        let report = record.report.filter(|_| write_fault.is_none()).unwrap_or_default();
        let mut report = Report { rate: report.rate.filter(|_| active.is_some()), ..report };
        if state == TaskState::Waiting && workers.is_empty() {
            report.notes.insert(
                0,
                "no live node has taken it; compare its group and runOn with `hotseat node list`".to_owned(),
            );
        }
        let (group, name) = (task.group().to_owned(), task.name().to_owned());
        let status = TaskStatus {
            group,
            name,
            state,
            active,
            workers,
            run_on: placement.run_on,
            last_error: write_fault.or(record.error),
            report,
        };
        let version = Version::from(&definition);
        Ok(Some(Self { status, version, checkpoint: record.checkpoint, terms: record.history }))
    }

    fn unreadable(task: &TaskId, cause: &StoreError) -> Self {
        let status = TaskStatus {
            group: task.group().to_owned(),
            name: task.name().to_owned(),
            state: TaskState::Failed,
            active: None,
            workers: Vec::new(),
            run_on: Vec::new(),
            last_error: Some(format!("cannot read its znodes: {cause}")),
            report: Report::default(),
        };
        let version = Version { revision: 0, written_at: Timestamp::UNIX_EPOCH, definition: serde_json::Value::Null };
        Self { status, version, checkpoint: None, terms: Vec::new() }
    }
}

/// Every seat of a process has the same value as its entry among the nodes, which this node has a copy of.
async fn process(node: &Node, session: &Session, task: &TaskId, seat: &str) -> Result<Option<ProcessInfo>, StoreError> {
    Ok(match node.peers().get(owner_of(seat)) {
        Some(entry) => Some(entry.json().unwrap_or_default()),
        None => session.get(&task.seat_path(seat)).await?.map(|entry| entry.json().unwrap_or_default()),
    })
}
