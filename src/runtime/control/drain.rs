//! Taking the work off a node.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::runtime::status::{TaskState, WorkerStatus};
use crate::{
    catalog::CatalogError,
    config::{Placement, did_you_mean},
    election::{Candidates, NODES, Peer, owner_of, set_draining},
    runtime::Node,
};

/// How far the draining of a node has come.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Drain {
    /// Tasks that it gives up, and that do not run elsewhere yet. Job runs that it has yet to finish count as one.
    pub(crate) leaving: usize,
    /// Tasks that it keeps, because no other node can run them or the others run an older release.
    pub(crate) staying: Vec<String>,
}

impl Node {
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
        let (mut progress, mut groups) = (Drain::default(), HashMap::new());
        for status in self.tasks().await? {
            let candidates =
                groups.entry(status.group.clone()).or_insert_with(|| Candidates::new(&nodes, &status.group));
            let placement = Placement { run_on: status.run_on.clone(), ..Placement::default() };
            let mut drain_targets = owners.iter().flat_map(|owner| candidates.drain_targets(owner, &placement));
            let has_target = drain_targets.any(|target| !status.refusers.iter().any(|refuser| **refuser == *target));
            let is_own = |worker: &WorkerStatus| owners.iter().any(|owner| owner == owner_of(&worker.seat));
            let is_seated = status.workers.iter().any(is_own);
            let is_between_nodes =
                status.state == TaskState::Waiting && (status.workers.is_empty() || status.last_error.is_none());
            if is_seated && !has_target && !status.is_on_every_node() {
                progress.staying.extend(is_own(&status.workers[0]).then(|| status.id().to_string()));
            } else if is_seated || (is_between_nodes && has_target) {
                progress.leaving += 1;
            }
        }
        Ok(progress)
    }
}
