//! What the cluster is doing, read from the store so that any node can answer.

mod poller;
mod read;
mod task;
mod trends;

use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::task::{ActiveTerm, Role, TaskState, TaskStatus, WorkerStatus};
pub(crate) use self::{
    poller::StatusPoller,
    task::TaskDetail,
    trends::{SAMPLES, Sample},
};
use crate::{
    catalog::DefinitionId,
    config::{Problem, check_name, check_stored_name},
    election::{NODES, PartitionRecords, Peer, TASKS, TaskId, tasks_under},
    runtime::Node,
    store::{PIPELINE, Session, StoreError},
};

impl TaskId {
    /// For names that come from a request.
    pub(crate) fn checked(group: &str, name: &str) -> Result<Self, Problem> {
        check_name(group)?;
        check_stored_name(name)?;
        Ok(Self::new(group, name))
    }

    pub(crate) fn definition(&self) -> DefinitionId {
        DefinitionId::task(self.group(), self.whole_name())
    }
}

/// A live node.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct NodeStatus {
    pub(crate) owner: String,
    #[serde(flatten)]
    pub(crate) peer: Peer,
}

impl Node {
    /// Reads the status of every task in the cluster, sorted by group and name. A split task is listed as its parts.
    pub async fn tasks(&self) -> Result<Vec<TaskStatus>, StoreError> {
        let session = self.store().session().await?;
        session.sync().await?;
        self.statuses(&session, tasks_under(&session, TASKS).await?.into_iter().collect()).await
    }

    /// Reads the status of one task or part, if it exists. For a split task, the figures are the sums over its parts.
    pub async fn task(&self, group: &str, name: &str) -> Result<Option<TaskStatus>, StoreError> {
        Ok(self.task_detail(&TaskId::new(group, name)).await?.map(|detail| detail.status))
    }

    /// Reads the last checkpoint of each of a task's partitions, with `Null` for one that has not committed yet.
    ///
    /// While the number of partitions is changing, these are the old partitions. The list is empty if the task does not
    /// exist.
    pub async fn checkpoints(&self, group: &str, name: &str) -> Result<Vec<serde_json::Value>, StoreError> {
        let (session, task) = (self.store().session().await?, TaskId::new(group, name));
        let (_, definition) =
            tokio::try_join!(biased; session.sync(), async { session.get(&task.definition_path()).await })?;
        let Some(definition) = definition else { return Ok(Vec::new()) };
        let checkpoints = PartitionRecords::read(&session, task, definition.created).await?.checkpoints().into_iter();
        Ok(checkpoints
            .map(|stored| stored.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default())
            .collect())
    }

    pub(crate) async fn task_detail(&self, task: &TaskId) -> Result<Option<TaskDetail>, StoreError> {
        let session = self.store().session().await?;
        // Requests are answered in order, so the reads need not wait for the sync's reply.
        Ok(tokio::try_join!(biased; session.sync(), TaskDetail::read(self, &session, task))?.1)
    }

    /// The given tasks, less those that no longer exist.
    pub(crate) async fn statuses(&self, session: &Session, tasks: Vec<TaskId>) -> Result<Vec<TaskStatus>, StoreError> {
        let read = async |task: TaskId| {
            Ok::<_, StoreError>(TaskDetail::read(self, session, &task).await?.map(TaskDetail::into_rows))
        };
        let reads = stream::iter(tasks).map(read).buffered(PIPELINE);
        Ok(reads.try_collect::<Vec<_>>().await?.into_iter().flatten().flatten().collect())
    }

    pub(crate) async fn nodes(&self) -> Result<Vec<NodeStatus>, StoreError> {
        self.store().sync().await?;
        let entries = self.store().list(NODES).await?.into_iter();
        let mut nodes: Vec<_> =
            entries.filter_map(|(owner, entry)| Some(NodeStatus { owner, peer: entry.json().ok()? })).collect();
        nodes.sort_by(|a, b| a.peer.process.node.cmp(&b.peer.process.node));
        Ok(nodes)
    }
}
