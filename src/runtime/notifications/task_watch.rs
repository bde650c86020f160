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
/// The names of so many still fit the checkpoint. Others are told of as these recover.
const MOST_TOLD: usize = 500;

pub(super) struct TaskWatch {
    patience: Duration,
    troubled_since: HashMap<String, Instant>,
}

impl TaskWatch {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, troubled_since: HashMap::new() }
    }

    /// Adds what has changed to `message`, as far as there is room. `told` holds the tasks that were told of as failed.
    pub(super) async fn look(
        &mut self,
        node: &Node,
        told: &mut BTreeSet<String>,
        message: &mut Message,
    ) -> Result<(), StoreError> {
        let (mut unseen, mut earlier) = (told.clone(), std::mem::take(&mut self.troubled_since));
        let statuses = node.status_poller().tasks();
        for status in &statuses {
            let task = status.id().to_string();
            let link = format!("/{}", status.definition());
            unseen.remove(&task);
            let Some(trouble) = trouble(status) else {
                // One that is between two terms has not recovered yet.
                let summary = format!("task {task} is {}", status.state.as_str());
                let has_recovered = status.state != TaskState::Waiting && told.contains(&task);
                if has_recovered && message.add(Notification::resolved(KIND, &task, &summary).link(link)) {
                    told.remove(&task);
                }
                continue;
            };
            let since = earlier.remove(&task).unwrap_or_else(Instant::now);
            self.troubled_since.insert(task.clone(), since);
            let is_due = status.state == TaskState::Failed || since.elapsed() >= self.patience;
            if is_due && !told.contains(&task) && told.len() < MOST_TOLD && is_still_in_trouble(node, status).await? {
                let firing = Notification::firing(KIND, &task, &format!("task {task} {trouble}"));
                told.extend(message.add(firing.details(&status.last_error).link(link)).then_some(task));
            }
        }
        // A node that has just started has yet to read some tasks.
        for task in unseen {
            let Some((group, name)) = task.split_once('/') else { continue };
            let id = TaskId::new(group, name);
            let has_other_parts = statuses.iter().any(|status| status.definition() == id.definition());
            if (has_other_parts || node.store().get(&id.definition_path()).await?.is_none())
                && message.add(Notification::resolved(KIND, &task, &format!("task {task} was removed")))
            {
                told.remove(&task);
            }
        }
        Ok(())
    }
}

/// The poller's picture can be older than the patience.
async fn is_still_in_trouble(node: &Node, status: &TaskStatus) -> Result<bool, StoreError> {
    let statuses = node.statuses(&*node.store().session().await?, vec![status.id()]).await?;
    Ok(statuses.iter().any(|status| trouble(status).is_some()))
}

fn trouble(status: &TaskStatus) -> Option<&'static str> {
    match status.state {
        TaskState::Paused => None,
        TaskState::Failed => Some("has failed"),
        _ if status.workers.is_empty() => Some("has no node"),
        _ => status.last_error.as_ref().map(|_| "keeps failing"),
    }
}
