//! What is elected in one group, and where each ought to run. Reconcilers and status share it.

use std::{collections::HashMap, sync::Arc};

use crate::{
    config::Placement,
    election::{Candidates, Part, TaskId},
    runtime::Node,
    store::{Entries, Mirror},
};

pub(super) struct TaskPlan {
    /// How many changes the two mirrors had seen when this was made.
    made_at: (u64, u64),
    pub(super) definitions: Entries,
    pub(super) candidates: Candidates,
    /// The owner tag of the node that ought to lead each task or partition.
    pub(super) preferred_nodes: HashMap<TaskId, Arc<str>>,
}

/// What is elected for a task: the task itself, or each of its parts.
pub(super) fn elected(task: &TaskId, placement: &Placement, candidates: &Candidates) -> Vec<TaskId> {
    if let Some(count) = placement.partitions {
        return (0..count).map(|index| task.with_part(Part::Partition(index))).collect();
    }
    let nodes = candidates.admitted(placement).filter(|_| placement.every_node);
    let mut parts: Vec<_> = nodes.map(|(_, peer)| task.with_part(Part::OnNode(&peer.process.node))).collect();
    parts.dedup();
    if parts.is_empty() { vec![task.clone()] } else { parts }
}

impl Node {
    /// The plan for `group`, which is worked out again only after a change. It has no tasks if the group is unknown.
    pub(super) fn plan(&self, group: &str) -> Arc<TaskPlan> {
        let mirror = self.catalog().mirror(&format!("tasks/{group}"));
        let made_at = (mirror.map_or(0, Mirror::changes), self.peers().changes());
        if let Some(plan) = self.plans().get(group).filter(|plan| plan.made_at == made_at) {
            return plan.clone();
        }
        let mut definitions = mirror.map(Mirror::entries).unwrap_or_default();
        for (name, _) in definitions.extract_if(.., |name, _| TaskId::new(group, name).part().is_some()) {
            tracing::warn!("ignoring the znode of {group}/{name}: such a name is reserved for a part of a task");
        }
        let candidates = Candidates::new(&self.peers().entries(), group);
        let placements: Vec<_> = (definitions.iter())
            .map(|(name, entry)| (TaskId::new(group, name), self.catalog().placement(group, &entry.data)))
            .filter(|(_, placement)| !placement.paused && !placement.every_node)
            .collect();
        let balanced: Vec<_> = (placements.iter())
            .flat_map(|(task, placement)| {
                elected(task, placement, &candidates).into_iter().map(move |id| (id, placement))
            })
            .collect();
        let preferred_nodes = candidates
            .preferred_nodes(&balanced.iter().map(|(id, placement)| (id.name(), *placement)).collect::<Vec<_>>());
        let preferred_nodes = balanced
            .into_iter()
            .zip(preferred_nodes)
            .filter_map(|((id, _), preferred)| Some((id, preferred?)))
            .collect();
        let plan = Arc::new(TaskPlan { made_at, definitions, candidates, preferred_nodes });
        self.plans().insert(group.to_owned(), plan.clone());
        plan
    }

    /// What is elected for a task, by this node's copy of its definition.
    pub(crate) fn elected_for(&self, task: &TaskId) -> Vec<TaskId> {
        let Some(entry) = self.catalog().copy_of(&task.definition()) else { return vec![task.clone()] };
        elected(task, &self.catalog().placement(task.group(), &entry.data), &self.plan(task.group()).candidates)
    }
}
