use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    catalog::{DefinitionId, Version},
    config::schema::DateTime,
    election::{Part, PastTerm, Progress, Report, TaskId, owner_of},
    runtime::Node,
};

/// A task, or one part of a split task, as `hotseat status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaskStatus {
    /// The task's group, which names its worker type.
    pub group: String,
    /// The task's name within its group. A partition has a name like `shop:3`, and a part of an `everyNode` task one
    /// like `shop@app1`.
    pub name: String,
    /// What the task is doing.
    pub state: TaskState,
    /// The open term, if there is one.
    pub active: Option<ActiveTerm>,
    /// The task's workers on all nodes, in the order in which they would become active.
    pub workers: Vec<WorkerStatus>,
    /// The nodes that may run the task. An empty list means any node.
    pub run_on: Vec<String>,
    /// The task's last error. It is cleared once a later term commits or has run for 30 seconds.
    pub last_error: Option<String>,
    /// Why the task is not on the node that balancing would choose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub misplaced: Option<String>,
    /// The owner tags of the nodes that refuse it.
    #[serde(skip)]
    pub(crate) refusers: Vec<String>,
    /// The worker's last report. The rate and the lag are `None` unless a term is open.
    #[serde(flatten)]
    pub report: Report,
}

/// What a task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TaskState {
    /// A term is open.
    Running,
    /// No term is open: the task is between two terms, or no node can run it.
    Waiting,
    /// An operator has paused the task.
    Paused,
    /// Every node refuses the task, or its worker failed permanently. This lasts until the task is edited or restarted.
    Failed,
    /// The worker has finished. This lasts until the task is edited or restarted.
    Done,
}

/// A task's open term.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ActiveTerm {
    /// The node's name.
    pub node: String,
    /// The term's epoch, which is higher than that of any earlier term.
    pub epoch: u64,
    /// When the term began, by that node's clock.
    #[schemars(with = "DateTime")]
    pub since: Timestamp,
}

/// One of a task's workers, active or standby.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// The node's name.
    pub node: String,
    /// Whether the worker is active or a standby.
    pub role: Role,
    /// The name of the node's machine.
    pub host: String,
    /// The name of the worker's seat znode.
    pub seat: String,
}

/// Whether a worker is active or a standby.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The worker runs the open term.
    Active,
    /// The worker waits to take over.
    Standby,
}

/// Everything that the store has on a task.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct TaskDetail {
    #[serde(flatten)]
    pub(crate) status: TaskStatus,
    #[serde(flatten)]
    pub(crate) version: Version,
    #[schemars(with = "serde_json::Value")]
    pub(crate) checkpoint: Option<Box<RawValue>>,
    /// Newest first.
    pub(crate) terms: Vec<PastTerm>,
    /// If the task is split, its parts. `status` then sums them up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) parts: Vec<TaskStatus>,
}

impl TaskState {
    pub(crate) const ALL: [Self; 5] = [Self::Running, Self::Waiting, Self::Paused, Self::Failed, Self::Done];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
            Self::Failed => "failed",
            Self::Done => "done",
        }
    }
}

impl TaskDetail {
    /// What `status` lists for the task: its parts, or else itself.
    pub(crate) fn into_rows(self) -> Vec<TaskStatus> {
        if self.parts.is_empty() { vec![self.status] } else { self.parts }
    }
}

impl TaskStatus {
    /// The id of the task's definition. All parts of a split task share it.
    pub fn definition(&self) -> DefinitionId {
        self.id().definition()
    }

    pub(crate) fn id(&self) -> TaskId {
        TaskId::new(&self.group, &self.name)
    }

    pub(super) fn new(task: &TaskId, state: TaskState) -> Self {
        Self {
            group: task.group().to_owned(),
            name: task.name().to_owned(),
            state,
            active: None,
            workers: Vec::new(),
            run_on: Vec::new(),
            last_error: None,
            misplaced: None,
            refusers: Vec::new(),
            report: Report::default(),
        }
    }

    /// A split task is as badly off as its worst part. A sum is known only if it is known of every part at work.
    pub(super) fn summary(task: &TaskId, parts: &[Self]) -> Self {
        let worst_first = [TaskState::Failed, TaskState::Waiting, TaskState::Running, TaskState::Paused];
        let state = worst_first.into_iter().find(|state| parts.iter().any(|part| part.state == *state));
        let at_work = || parts.iter().filter(|part| part.state != TaskState::Done).map(|part| &part.report);
        let add = |sum: Progress, part: Progress| Progress {
            done: sum.done.saturating_add(part.done),
            total: sum.total.saturating_add(part.total),
        };
        let report = Report {
            rate: at_work().filter_map(|report| report.rate).reduce(|a, b| a + b),
            lag: at_work()
                .try_fold(0, |sum: u64, report| Some(sum.saturating_add(report.lag?)))
                .filter(|_| state.is_some()),
            dead_letters: parts.iter().filter_map(|part| part.report.dead_letters).reduce(u64::saturating_add),
            progress: parts.iter().try_fold(Progress::default(), |sum, part| Some(add(sum, part.report.progress?))),
            notes: Vec::new(),
        };
        let failing =
            parts.iter().filter(|part| part.last_error.is_some()).max_by_key(|part| part.state == TaskState::Failed);
        let last_error = failing.and_then(|part| Some(format!("{}: {}", part.name, part.last_error.as_ref()?)));
        Self { last_error, report, ..Self::new(task, state.unwrap_or(TaskState::Done)) }
    }

    pub(crate) fn is_on_every_node(&self) -> bool {
        matches!(self.id().part(), Some(Part::OnNode(_)))
    }

    /// Whether `node` is allowed a seat but has none.
    pub(super) fn awaits(&self, node: &Node) -> bool {
        let mut present =
            self.workers.iter().map(|worker| owner_of(&worker.seat)).chain(self.refusers.iter().map(String::as_str));
        self.state != TaskState::Paused
            && (self.run_on.is_empty() || self.run_on.iter().any(|name| name == node.name()))
            && !present.any(|owner| owner == node.owner())
    }

    /// Whether it runs with nobody to take over from its node, although another node would be allowed to.
    pub(crate) fn lacks_a_standby(&self) -> bool {
        self.active.is_some()
            && self.run_on.len() != 1
            && self.workers.windows(2).all(|pair| pair[0].node == pair[1].node)
    }
}
