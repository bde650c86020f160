//! What an operator can do to tasks. The API, the commands and the console all come here.

mod checkpoint;
mod drain;

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::drain::Drain;
use super::status::{TaskDetail, TaskState, TaskStatus};
use crate::{
    catalog::{CatalogError, DefinitionId},
    config::matches_glob,
    election::{
        CheckpointRecord, NodeRefusal, Request, TASKS, TaskId, clear_with_parts, owner_of, request_step, tasks_under,
    },
    runtime::Node,
    store::PIPELINE,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "TaskAction")]
pub(crate) enum Action {
    Pause,
    Resume,
    Restart,
    Handover,
}

/// What came of an action on several tasks.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ControlOutcome {
    pub(crate) done: Vec<String>,
    /// Why it failed, by task.
    pub(crate) failed: BTreeMap<String, String>,
}

impl Node {
    /// Removes a definition and its history. Fails if a task uses the definition.
    ///
    /// Removing a task stops its workers on every node, and deletes its checkpoint.
    pub async fn remove(&self, id: &DefinitionId) -> Result<(), CatalogError> {
        self.catalog().remove(id).await?;
        let Some(task) = id.group().map(|group| TaskId::new(group, id.name())) else { return Ok(()) };
        // The task is removed, whatever happens here. The status poller clears what is left.
        if let Err(error) = async { clear_with_parts(&*self.store().session().await?, &task).await }.await {
            error.log("cannot clear the znodes of", &task.to_string());
        }
        Ok(())
    }

    pub(crate) async fn existing_task(&self, task: &TaskId) -> Result<TaskDetail, CatalogError> {
        if let Ok(Some(detail)) = self.task_detail(task).await {
            return Ok(detail);
        }
        // Says what is wrong with the name, or with the store.
        self.catalog().entry(&task.definition()).await?;
        self.task_detail(task).await?.ok_or_else(|| CatalogError::NotFound(format!("there is no task {task}")))
    }

    /// Asks for `action`. `to` names the node that a handover should go to.
    pub(crate) async fn control(&self, task: &TaskId, action: Action, to: Option<&str>) -> Result<(), CatalogError> {
        match action {
            Action::Pause | Action::Resume if task.part().is_some() => Err(CatalogError::Conflict(format!(
                "only a whole task can be paused or resumed; name {}",
                task.whole()
            ))),
            Action::Pause | Action::Resume => {
                self.catalog().set_paused(&task.definition(), action == Action::Pause).await
            }
            Action::Restart => {
                let detail = self.existing_task(task).await?;
                // A part is paused by itself while its node drains.
                let is_paused = detail.status.state == TaskState::Paused;
                let rows = detail.into_rows().into_iter().filter(|row| is_paused || row.state != TaskState::Paused);
                let restarts: Vec<_> = rows.map(|status| async move { self.restart(&status).await }).collect();
                stream::iter(restarts).buffer_unordered(PIPELINE).collect::<Vec<_>>().await.into_iter().collect()
            }
            Action::Handover => {
                let status = self.existing_part(task).await?.status;
                first_seat(&status)?;
                self.request(&status, Request::Handover { to: Some(successor(&status, to)?), rebalance: false }).await
            }
        }
    }

    /// Asks for `action` on every task whose `group/name` fits `pattern`. A restart passes over paused tasks.
    pub(crate) async fn control_all(
        &self,
        pattern: &str,
        action: Action,
        to: Option<&str>,
    ) -> Result<ControlOutcome, CatalogError> {
        self.store().sync().await?;
        let mut tasks = tasks_under(&*self.store().session().await?, TASKS).await?;
        tasks.retain(|task| matches_glob(pattern, &task.to_string()));
        if tasks.is_empty() {
            return Err(CatalogError::NotFound(format!("no task matches `{pattern}`")));
        }
        let is_paused = |task: &TaskId| {
            let entry = self.catalog().copy_of(&task.definition());
            entry.is_some_and(|entry| self.catalog().placement(task.group(), &entry.data).paused)
        };
        tasks.retain(|task| matches!(action, Action::Pause | Action::Resume) || !is_paused(task));
        let control = |task: TaskId| async move { (task.to_string(), self.control(&task, action, to).await) };
        let mut outcome = ControlOutcome::default();
        for (task, result) in stream::iter(tasks).map(control).buffered(PIPELINE).collect::<Vec<_>>().await {
            match result {
                Ok(()) => outcome.done.push(task),
                Err(error) => drop(outcome.failed.insert(task, error.to_string())),
            }
        }
        Ok(outcome)
    }

    /// Sends every task to the node that balancing would choose, even one that was handed over or failed there.
    pub(crate) async fn rebalance(&self) -> Result<ControlOutcome, CatalogError> {
        let mut outcome = ControlOutcome::default();
        for status in self.tasks().await?.into_iter().filter(|status| status.misplaced.is_some()) {
            let Some(preferred) = self.plan(&status.group).preferred_nodes.get(&status.id()).map(ToString::to_string)
            else {
                continue;
            };
            let protocol = |owner: &str| self.cluster().node(owner).map(|node| node.protocol);
            let is_ready = status.workers.iter().any(|worker| owner_of(&worker.seat) == preferred)
                && !status.refusers.contains(&preferred)
                && protocol(&preferred) >= protocol(owner_of(first_seat(&status)?));
            let sent = match is_ready {
                true => self
                    .request(&status, Request::Handover { to: Some(preferred), rebalance: true })
                    .await
                    .map_err(|error| error.to_string()),
                false => Err(status.misplaced.clone().unwrap_or_default()),
            };
            match sent {
                Ok(()) => outcome.done.push(status.id().to_string()),
                Err(error) => drop(outcome.failed.insert(status.id().to_string(), error)),
            }
        }
        Ok(outcome)
    }

    /// A task that is not split, or one part of a task that is.
    pub(super) async fn existing_part(&self, task: &TaskId) -> Result<TaskDetail, CatalogError> {
        let detail = self.existing_task(task).await?;
        match detail.parts.first() {
            Some(part) => Err(CatalogError::Conflict(format!("{task} has parts; name one, such as {}", part.id()))),
            None => Ok(detail),
        }
    }

    /// Has every node that refuses the task look at it again.
    pub(super) async fn withdraw_refusals(&self, status: &TaskStatus) -> Result<(), CatalogError> {
        let (session, task) = (self.store().session().await?, status.id());
        for owner in &status.refusers {
            NodeRefusal::withdraw(&session, &task, owner).await?;
        }
        Ok(())
    }

    async fn restart(&self, status: &TaskStatus) -> Result<(), CatalogError> {
        self.withdraw_refusals(status).await?;
        if status.state == TaskState::Done && status.active.is_none() {
            // So that whoever waits for the task next does not find it done before it has run again.
            let (session, task) = (self.store().session().await?, status.id());
            let mut record = CheckpointRecord::read(&session, &task).await?;
            record.halted = None;
            let restart = match status.workers.first() {
                Some(first) => Some(request_step(&session, &task, &first.seat, Request::Restart).await?),
                None => None,
            };
            return match record.write(&session, &task, restart).await {
                Err(error) if error.refusal().is_some() => Err(changed_hands(&task)),
                written => Ok(written?),
            };
        }
        let has_nobody_to_ask =
            status.workers.is_empty() && matches!(status.state, TaskState::Failed | TaskState::Done);
        if has_nobody_to_ask { Ok(()) } else { self.request(status, Request::Restart).await }
    }

    async fn request(&self, status: &TaskStatus, request: Request) -> Result<(), CatalogError> {
        let (session, task) = (self.store().session().await?, status.id());
        match session.transact(&[request_step(&session, &task, first_seat(status)?, request).await?]).await {
            Err(error) if error.refusal().is_some() => Err(changed_hands(&task)),
            sent => Ok(sent.map(drop)?),
        }
    }
}

fn changed_hands(task: &TaskId) -> CatalogError {
    CatalogError::Conflict(format!("{task} has just changed hands; ask again"))
}

fn first_seat(status: &TaskStatus) -> Result<&str, CatalogError> {
    let idle = || CatalogError::Conflict(format!("{} is {} and has no worker", status.id(), status.state.as_str()));
    Ok(&status.workers.first().ok_or_else(idle)?.seat)
}

/// The owner tag of the standby that a handover goes to.
fn successor(status: &TaskStatus, to: Option<&str>) -> Result<String, CatalogError> {
    let (task, leader) = (status.id(), status.workers.first().map_or("", |worker| owner_of(&worker.seat)));
    let can_take = |owner: &str| owner != leader && !status.refusers.iter().any(|refuser| refuser == owner);
    let mut standbys = status.workers.iter().filter(|worker| can_take(owner_of(&worker.seat)));
    let standby = standbys.find(|worker| to.is_none_or(|to| worker.node == to)).ok_or_else(|| {
        CatalogError::Conflict(match to {
            Some(to) if status.workers.first().is_some_and(|first| first.node == to) => {
                format!("{task} is on node `{to}` already")
            }
            Some(to) => format!("{task} has no standby on node `{to}` to hand over to"),
            None => format!("{task} has no standby on another node to hand over to"),
        })
    })?;
    Ok(owner_of(&standby.seat).to_owned())
}
