//! What an operator can do to a task or a node. The API, the commands and the console all come here.

use serde::{Deserialize, Serialize};

use super::{TaskDetail, TaskState, TaskStatus};
use crate::{
    catalog::{CatalogError, DefinitionId},
    config::{Placement, did_you_mean},
    election::{Candidates, NODES, Peer, Request, TaskId, clear, owner_of, send_request, set_draining},
    runtime::Node,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Pause,
    Resume,
    Restart,
    Handover,
}

/// How far the draining of a node has come.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Drain {
    /// Tasks that it gives up, and that do not run elsewhere yet.
    pub(crate) leaving: usize,
    /// Tasks that it keeps, because no other node can run them.
    pub(crate) staying: Vec<String>,
}

impl Node {
    /// Removes a definition and its history. Removing a task stops its workers everywhere and clears its checkpoint.
    /// A definition that a task uses is not removed.
    pub async fn remove(&self, id: &DefinitionId) -> Result<(), CatalogError> {
        self.catalog().remove(id).await?;
        let Some(group) = id.group() else { return Ok(()) };
        Ok(clear(&*self.store().session().await?, &TaskId::new(group, id.name())).await?)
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
        let status = match action {
            Action::Pause => return self.catalog().set_paused(&task.definition(), true).await,
            Action::Resume => return self.catalog().set_paused(&task.definition(), false).await,
            Action::Restart | Action::Handover => self.existing_task(task).await?.status,
        };
        let idle = || CatalogError::Conflict(format!("{task} is {} and has no worker", status.state.as_str()));
        let first = status.workers.first().ok_or_else(idle)?;
        let request = match action {
            Action::Handover => Request::Handover { to: Some(successor(&status, to)?) },
            _ => Request::Restart,
        };
        match send_request(&*self.store().session().await?, task, &first.seat, request).await {
            Err(error) if error.refusal().is_some() => {
                Err(CatalogError::Conflict(format!("{task} has just changed hands; ask again")))
            }
            sent => Ok(sent?),
        }
    }

    /// Starts or ends the draining of the node called `name`. It also ends when that node restarts.
    pub(crate) async fn drain(&self, name: &str, draining: bool) -> Result<Drain, CatalogError> {
        self.store().sync().await?;
        let (mut names, mut owners) = (Vec::new(), Vec::new());
        for (owner, entry) in self.store().list(NODES).await? {
            let peer: Peer = entry.json().unwrap_or_default();
            if peer.process.node == name {
                if peer.draining != draining {
                    set_draining(self.store(), &owner, &entry, draining).await?;
                }
                owners.push(owner);
            }
            names.push(peer.process.node);
        }
        if owners.is_empty() {
            let advice = did_you_mean(name, &names.iter().map(String::as_str).collect::<Vec<_>>());
            return Err(CatalogError::NotFound(format!("no live node is called `{name}`; {advice}")));
        }
        if draining { self.drain_progress(&owners).await } else { Ok(Drain::default()) }
    }

    async fn drain_progress(&self, owners: &[String]) -> Result<Drain, CatalogError> {
        let nodes = self.store().list(NODES).await?.into_iter().map(|(owner, entry)| (owner, entry.into())).collect();
        let mut progress = Drain::default();
        for status in self.tasks().await? {
            let seated =
                owners.iter().find(|owner| status.workers.iter().any(|worker| owner_of(&worker.seat) == *owner));
            let is_between_nodes =
                status.state == TaskState::Waiting && (status.workers.is_empty() || status.last_error.is_none());
            let placement = Placement { run_on: status.run_on.clone(), ..Placement::default() };
            let is_relieved = |owner: &String| Candidates::new(&nodes, &status.group).can_hand_on(owner, &placement);
            match seated {
                Some(owner) if is_relieved(owner) => progress.leaving += 1,
                Some(_) => progress.staying.push(status.id().to_string()),
                None => progress.leaving += usize::from(is_between_nodes && owners.iter().any(is_relieved)),
            }
        }
        Ok(progress)
    }
}

/// The owner tag of the standby that a handover goes to.
fn successor(status: &TaskStatus, to: Option<&str>) -> Result<String, CatalogError> {
    let (task, leader) = (status.id(), status.workers.first().map_or("", |worker| owner_of(&worker.seat)));
    let mut standbys = status.workers.iter().filter(|worker| owner_of(&worker.seat) != leader);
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
