//! Keeps one contender for each task of a group, and tells it what the definitions and the cluster call for.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{join_all, select_all},
};
use tokio::{sync::watch, task::JoinHandle, time::sleep};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Group,
    contender::Contender,
    desired_state::{Cause, DesiredState, Participation, Spec},
};
use crate::{
    catalog::DefinitionId,
    config::Placement,
    election::{Candidates, TaskId},
    runtime::Node,
    store::{Entry, Mirror},
};

/// Long enough for the definitions of one transaction to arrive together.
const GATHER: Duration = Duration::from_millis(20);

/// Runs until the node stops and every contender has left.
pub(crate) async fn reconcile(node: Node, group: Arc<Group>) {
    let catalog = node.catalog();
    let kinds = catalog
        .definition_types()
        .iter()
        .filter(|definition_type| definition_type.group().is_none_or(|name| name == group.name));
    let mut mirrors: Vec<Mirror> =
        kinds.filter_map(|definition_type| catalog.mirror(&definition_type.directory)).cloned().collect();
    mirrors.push(node.peers().clone());
    let mut stuck = group.stuck.subscribe();
    let mut reconciler = Reconciler { node: node.clone(), group, tasks: HashMap::new(), leaving: HashMap::new() };
    loop {
        reconciler.pass();
        tokio::select! {
            _ = select_all(mirrors.iter_mut().map(|mirror| mirror.changed().boxed())) => sleep(GATHER).await,
            _ = stuck.changed() => {}
            () = node.stopping() => return reconciler.stop().await,
        }
    }
}

struct Reconciler {
    node: Node,
    group: Arc<Group>,
    tasks: HashMap<String, Tracked>,
    /// The contenders of removed tasks. One for a task of the same name must wait for its predecessor.
    leaving: HashMap<String, JoinHandle<()>>,
}

struct Tracked {
    digest: Digest,
    orders: watch::Sender<DesiredState>,
    contender: JoinHandle<()>,
}

/// What is needed of a task's definition, worked out once for each revision.
struct Digest {
    entry: Arc<Entry>,
    placement: Placement,
    config: u64,
    uses: Vec<DefinitionId>,
}

impl Reconciler {
    fn pass(&mut self) {
        let defined =
            self.node.catalog().mirror(&self.group.definition_type.directory).map(Mirror::entries).unwrap_or_default();
        let candidates = Candidates::new(&self.node.peers().entries(), self.group.name);
        self.leaving.retain(|_, contender| !contender.is_finished());
        for (name, removed) in self.tasks.extract_if(|name, _| !defined.contains_key(name)) {
            self.leaving.insert(name, removed.dismiss(Cause::Removed));
        }
        for (name, entry) in defined {
            let tracked = match self.tasks.remove(&name) {
                Some(tracked) => self.update(&name, tracked, entry, &candidates),
                None => self.launch(&name, entry, &candidates),
            };
            self.tasks.insert(name, tracked);
        }
    }

    fn launch(&mut self, name: &str, entry: Arc<Entry>, candidates: &Candidates) -> Tracked {
        let digest = self.digest(entry);
        let (orders, receiver) = watch::channel(self.orders(name, &digest, None, candidates));
        let task = TaskId::new(self.group.name, name);
        let contender = Contender::new(self.node.clone(), self.group.clone(), task, receiver);
        let contender = self.node.store().threads().spawn(contender.run(self.leaving.remove(name)));
        Tracked { digest, orders, contender }
    }

    fn update(&self, name: &str, mut tracked: Tracked, entry: Arc<Entry>, candidates: &Candidates) -> Tracked {
        if tracked.digest.entry.revision != entry.revision {
            tracked.digest = self.digest(entry);
        }
        tracked.orders.send_if_modified(|current| {
            let orders = self.orders(name, &tracked.digest, Some(&current.spec), candidates);
            std::mem::replace(current, orders) != *current
        });
        tracked
    }

    fn digest(&self, entry: Arc<Entry>) -> Digest {
        let (config, uses) = match self.group.definition_type.config_and_uses(&entry.data) {
            Some((mut config, uses)) => {
                config.sort_all_objects();
                (xxh3_64(config.to_string().as_bytes()), uses)
            }
            None => (xxh3_64(&entry.data), Vec::new()),
        };
        let placement = Placement::of(&entry.data);
        // Seats are counted between terms, so another number of workers needs a new term.
        Digest { config: config ^ placement.workers.unwrap_or_default() as u64, placement, entry, uses }
    }

    fn orders(
        &self,
        name: &str,
        digest: &Digest,
        current: Option<&Arc<Spec>>,
        candidates: &Candidates,
    ) -> DesiredState {
        let used: Vec<_> = digest.uses.iter().map(|id| (id.clone(), self.node.catalog().copy_of(id))).collect();
        let spec = match current {
            Some(spec) if spec.task == digest.entry && spec.used == used => spec.clone(),
            _ => Arc::new(Spec::new(digest.entry.clone(), digest.config, &digest.placement.run_on, used)),
        };
        let better = candidates.better_than(self.node.owner(), name, &digest.placement);
        let better = better.filter(|_| self.node.settings().node.balance.enabled);
        DesiredState { participation: self.participation(&digest.placement, candidates), spec, better }
    }

    fn participation(&self, placement: &Placement, candidates: &Candidates) -> Participation {
        let settings = self.node.settings();
        Participation::StandDown(if placement.paused {
            Cause::Paused
        } else if !placement.admits(settings.name()) {
            Cause::RunsElsewhere
        } else if self.group.is_stuck() {
            Cause::GroupStuck
        } else if candidates.can_hand_on(self.node.owner(), placement) {
            Cause::Draining
        } else {
            return Participation::Contend {
                seats: placement.workers.unwrap_or(settings.node.worker.minimum_num_per_task),
            };
        })
    }

    async fn stop(self) {
        let dismissed: Vec<_> = self.tasks.into_values().map(|tracked| tracked.dismiss(Cause::NodeStopping)).collect();
        join_all(dismissed.into_iter().chain(self.leaving.into_values())).await;
    }
}

impl Tracked {
    fn dismiss(self, cause: Cause) -> JoinHandle<()> {
        self.orders.send_modify(|orders| orders.participation = Participation::StandDown(cause));
        self.contender
    }
}
