//! Keeps one contender for each task or part in a group, and tells it what the definitions and the cluster call for.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{join_all, select_all},
};
use tokio::{sync::watch, task::JoinHandle, time::sleep};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Group,
    contender::Contender,
    desired_state::{DesiredState, NoSeatReason, Participation, Spec},
    plan::{TaskPlan, elected},
};
use crate::{
    catalog::DefinitionId,
    config::Placement,
    election::{Part, Seats, TaskId},
    runtime::{Cluster, Node},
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
    let mut reconciler = Reconciler {
        node: node.clone(),
        owner: node.owner().into(),
        group,
        tasks: HashMap::new(),
        contenders: HashMap::new(),
        leaving: HashMap::new(),
    };
    reconciler.pass();
    loop {
        tokio::select! {
            _ = select_all(mirrors.iter_mut().map(|mirror| mirror.changed().boxed())) => {
                sleep(GATHER).await;
                reconciler.pass();
            }
            _ = stuck.changed() => reconciler.pass(),
            tasks = reconciler.group.take_unseated() => reconciler.recheck_seats(tasks),
            () = node.stopping() => return reconciler.stop().await,
        }
    }
}

struct Reconciler {
    node: Node,
    owner: Arc<str>,
    group: Arc<Group>,
    /// By name.
    tasks: HashMap<String, ParsedTask>,
    contenders: HashMap<TaskId, Tracked>,
    /// Contenders that have been dismissed. A new one of the same name must wait for its predecessor.
    leaving: HashMap<TaskId, JoinHandle<()>>,
}

struct Tracked {
    desired: watch::Sender<DesiredState>,
    contender: JoinHandle<()>,
}

/// What is needed of a task's definition, worked out once for each revision.
struct ParsedTask {
    placement: Placement,
    config: u64,
    uses: Vec<DefinitionId>,
    spec: Arc<Spec>,
}

impl Reconciler {
    fn pass(&mut self) {
        let plan = self.node.plan(self.group.name);
        self.leaving.retain(|_, contender| !contender.is_finished());
        let (mut tasks, mut contenders) = (std::mem::take(&mut self.tasks), std::mem::take(&mut self.contenders));
        for (name, entry) in &plan.definitions {
            let (task, parsed) = (TaskId::new(self.group.name, name), self.parse(tasks.remove(name), entry));
            let own_parts = match parsed.placement.every_node {
                true => vec![task.with_part(Part::OnNode(self.node.name()))],
                false => elected(&task, &parsed.placement, &plan.candidates),
            };
            for id in own_parts {
                let desired = self.desired_state(&id, &parsed, &plan);
                // The old id is kept, because the contender shares it.
                let (id, tracked) = match contenders.remove_entry(&id) {
                    Some((id, tracked)) => (id, tracked.update(desired)),
                    None => (id.clone(), self.launch(&id, desired)),
                };
                self.contenders.insert(id, tracked);
            }
            self.tasks.insert(name.clone(), parsed);
        }
        for (id, tracked) in contenders {
            let cause = if self.tasks.contains_key(id.whole_name()) {
                NoSeatReason::Repartitioned
            } else {
                NoSeatReason::Removed
            };
            self.leaving.insert(id, tracked.stop(cause));
        }
    }

    fn launch(&mut self, id: &TaskId, desired: DesiredState) -> Tracked {
        let (desired, receiver) = watch::channel(desired);
        let seats = Seats::new(id.clone(), self.owner.clone());
        let mut contender = Contender::new(self.node.clone(), self.group.clone(), id.clone(), seats, receiver);
        let predecessor = self.leaving.remove(id);
        // `run` borrows the contender. An `async fn` that took it would hold two copies of it.
        Tracked {
            desired,
            contender: self.node.store().threads().spawn(async move { contender.run(predecessor).await }),
        }
    }

    /// `None` means every task.
    fn recheck_seats(&self, tasks: Option<HashSet<TaskId>>) {
        let recheck = |tracked: &Tracked| tracked.desired.send_modify(|desired| desired.seat_checks += 1);
        match tasks {
            Some(tasks) => tasks.iter().filter_map(|task| self.contenders.get(task)).for_each(recheck),
            None => self.contenders.values().for_each(recheck),
        }
    }

    /// Keeps whatever of `earlier` is still true.
    fn parse(&self, earlier: Option<ParsedTask>, entry: &Arc<Entry>) -> ParsedTask {
        let used = |uses: &[DefinitionId]| {
            uses.iter().map(|id| (id.clone(), self.node.catalog().copy_of(id))).collect::<Vec<_>>()
        };
        let (placement, config, uses) = match earlier.filter(|earlier| earlier.spec.task.revision == entry.revision) {
            Some(earlier) if earlier.spec.used == used(&earlier.uses) => return earlier,
            Some(earlier) => (earlier.placement, earlier.config, earlier.uses),
            None => {
                let definition_type = &self.group.worker_type.definition_type;
                let placement = Placement::of(&entry.data, definition_type.splits);
                match definition_type.config_and_uses(&entry.data) {
                    Some((mut config, uses)) => {
                        config.sort_all_objects();
                        (placement, xxh3_64(config.to_string().as_bytes()), uses)
                    }
                    None => (placement, xxh3_64(&entry.data), Vec::new()),
                }
            }
        };
        ParsedTask {
            spec: Arc::new(Spec::new(entry.clone(), config, &placement, used(&uses))),
            placement,
            config,
            uses,
        }
    }

    fn desired_state(
        &self,
        id: &TaskId,
        ParsedTask { placement, spec, .. }: &ParsedTask,
        plan: &TaskPlan,
    ) -> DesiredState {
        let (settings, owner) = (&self.node.settings().node, self.node.owner());
        let own = plan.candidates.find(owner);
        let participation = if placement.paused {
            Participation::ReleaseSeats(NoSeatReason::Paused)
        } else if !placement.admits(&settings.name) {
            Participation::ReleaseSeats(NoSeatReason::RunsElsewhere)
        } else if self.group.is_stuck() {
            Participation::ReleaseSeats(NoSeatReason::GroupStuck)
        } else if placement.every_node && own.is_some_and(|own| own.draining) {
            Participation::ReleaseSeats(NoSeatReason::Draining)
        } else {
            Participation::Contend { seats: placement.workers.unwrap_or(settings.worker.minimum_num_per_task) }
        };
        // A node that is not settled keeps what it has. Otherwise, of several that start together, the first to settle
        // would be handed everything.
        let balances = settings.balance.enabled && own.is_some_and(|own| own.settled);
        let preferred = plan.preferred_nodes.get(id).filter(|preferred| balances && ***preferred != *owner);
        // During an upgrade, a task that has reached the new release stays on it.
        let preferred = preferred
            .filter(|preferred| plan.candidates.find(preferred).is_some_and(|peer| peer.protocol >= Cluster::PROTOCOL))
            .cloned();
        let drain_targets = plan.candidates.drain_targets(owner, placement);
        DesiredState { participation, spec: spec.clone(), preferred, drain_targets, seat_checks: 0 }
    }

    async fn stop(self) {
        let dismissed: Vec<_> =
            self.contenders.into_values().map(|tracked| tracked.stop(NoSeatReason::NodeStopping)).collect();
        join_all(dismissed.into_iter().chain(self.leaving.into_values())).await;
    }
}

impl Tracked {
    fn update(self, desired: DesiredState) -> Self {
        self.desired.send_if_modified(|current| {
            let desired = DesiredState { seat_checks: current.seat_checks, ..desired };
            std::mem::replace(current, desired) != *current
        });
        self
    }

    fn stop(self, cause: NoSeatReason) -> JoinHandle<()> {
        self.desired.send_modify(|desired| desired.participation = Participation::ReleaseSeats(cause));
        self.contender
    }
}
