//! Noticing tasks that have failed or have no node.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use super::{Message, Notification};
use crate::{
    election::TaskId,
    runtime::{Node, TaskState, TaskStatus},
    store::StoreError,
};

const KIND: &str = "taskFailed";
/// The names of so many still fit the checkpoint. Others are reported as these recover.
const MOST_NOTIFIED: usize = 500;

/// A failure counts only once it has lasted for `patience`. So does a recovery, since a task that keeps failing looks
/// healthy for a while in each attempt.
pub(super) struct TaskWatch {
    patience: Duration,
    /// Of the tasks that are failing or have been reported: whether each is failing, and since when that has held.
    since: HashMap<String, (bool, Instant)>,
}

impl TaskWatch {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, since: HashMap::new() }
    }

    /// Adds what has changed to `message`, as far as there is room. `notified` holds the tasks reported as failed.
    pub(super) async fn collect_changes(
        &mut self,
        node: &Node,
        notified: &mut BTreeSet<String>,
        message: &mut Message,
    ) -> Result<(), StoreError> {
        let (mut unseen, earlier) = (notified.clone(), std::mem::take(&mut self.since));
        let statuses = node.status_poller().tasks();
        let has_notified = !notified.is_empty();
        for (id, status) in statuses.iter().filter(|(_, status)| has_notified || failure_kind(status).is_some()) {
            let (task, failure) = (id.to_string(), failure_kind(status));
            let was_notified = unseen.remove(&task);
            if failure.is_none() && !was_notified {
                continue;
            }
            let unchanged = earlier.get(&task).copied().filter(|(was_failing, _)| *was_failing == failure.is_some());
            let since = unchanged.unwrap_or_else(|| (failure.is_some(), Instant::now()));
            self.since.insert(task.clone(), since);
            let is_final = matches!(status.state, TaskState::Failed | TaskState::Paused | TaskState::Done);
            if failure.is_some() == was_notified || !is_final && since.1.elapsed() < self.patience {
                continue;
            }
            let link = format!("/{}", id.definition());
            match failure {
                Some(failure) if notified.len() < MOST_NOTIFIED && is_still_failing(node, id).await? => {
                    let firing = Notification::firing(KIND, &task, &format!("task {task} {failure}"));
                    notified.extend(message.add(firing.details(&status.last_error).link(link)).then_some(task));
                }
                // One that is between two terms has not recovered yet.
                None if status.state != TaskState::Waiting => {
                    let summary = format!("task {task} is {}", status.state.as_str());
                    if message.add(Notification::resolved(KIND, &task, &summary).link(link)) {
                        notified.remove(&task);
                    }
                }
                _ => {}
            }
        }
        // A node that has just started has yet to read some tasks.
        for task in unseen {
            let Some((group, name)) = task.split_once('/') else { continue };
            let id = TaskId::new(group, name);
            let is_no_longer_a_part =
                node.catalog().copy_of(&id.definition()).is_some() && !node.elected_for(&id.whole()).contains(&id);
            if (is_no_longer_a_part || node.store().get(&id.definition_path()).await?.is_none())
                && message.add(Notification::resolved(KIND, &task, &format!("task {task} was removed")))
            {
                notified.remove(&task);
            }
        }
        Ok(())
    }
}

/// The poller's picture can be older than the patience.
async fn is_still_failing(node: &Node, task: &TaskId) -> Result<bool, StoreError> {
    let statuses = node.statuses(&*node.store().session().await?, vec![task.clone()]).await?;
    Ok(statuses.iter().any(|status| failure_kind(status).is_some()))
}

fn failure_kind(status: &TaskStatus) -> Option<&'static str> {
    match status.state {
        TaskState::Paused | TaskState::Done => None,
        TaskState::Failed => Some("has failed"),
        _ if status.workers.is_empty() => Some("has no node"),
        _ => status.last_error.as_ref().map(|_| "keeps failing"),
    }
}
