//! Where a task ought to run. Rendezvous hashing gives every node the same answer, and moves about 1/N of the tasks
//! when an Nth node comes or goes.

use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Peer;
use crate::{config::Placement, store::Entries};

/// The live nodes that run one group, by owner tag.
pub(crate) struct Candidates(Vec<(Arc<str>, Peer)>);

impl Candidates {
    pub(crate) fn new(nodes: &Entries, group: &str) -> Self {
        let peers = nodes.iter().filter_map(|(owner, entry)| Some((owner.as_str().into(), entry.json::<Peer>().ok()?)));
        Self(peers.filter(|(_, peer)| peer.groups.iter().any(|name| name == group)).collect())
    }

    /// The settled node that should lead the task, if that is not `owner`.
    ///
    /// A node that is not settled itself keeps what it has: otherwise, of several that start together, the first to
    /// settle would be handed everything.
    pub(crate) fn better_than(&self, owner: &str, task: &str, placement: &Placement) -> Option<Arc<str>> {
        self.find(owner).filter(|own| own.settled)?;
        let task = xxh3_64(task.as_bytes());
        let settled = self.willing(placement).filter(|(_, peer)| peer.settled);
        let (best, _) = settled.max_by_key(|(_, peer)| xxh3_64_with_seed(peer.process.node.as_bytes(), task))?;
        (**best != *owner).then(|| best.clone())
    }

    /// Whether `owner` is draining and another node can take the task.
    pub(crate) fn can_hand_on(&self, owner: &str, placement: &Placement) -> bool {
        self.find(owner).is_some_and(|own| own.draining) && self.willing(placement).next().is_some()
    }

    fn find(&self, owner: &str) -> Option<&Peer> {
        self.0.iter().find(|(tag, _)| **tag == *owner).map(|(_, peer)| peer)
    }

    fn willing(&self, placement: &Placement) -> impl Iterator<Item = &(Arc<str>, Peer)> {
        self.0.iter().filter(|(_, peer)| !peer.draining && placement.admits(&peer.process.node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::election::ProcessInfo;

    fn settled(names: &[&str]) -> Candidates {
        let peer = |name: &str| {
            let process = ProcessInfo { node: name.to_owned(), ..ProcessInfo::default() };
            (name.into(), Peer { process, settled: true, ..Peer::default() })
        };
        Candidates(names.iter().copied().map(peer).collect())
    }

    fn homes(candidates: &Candidates, placement: &Placement) -> Vec<Arc<str>> {
        let home = |task| candidates.better_than("a", &format!("task-{task}"), placement).unwrap_or("a".into());
        (0..4_000).map(home).collect()
    }

    #[test]
    fn a_fourth_node_takes_a_quarter_of_the_tasks_and_nothing_else_moves() {
        let before = homes(&settled(&["a", "b", "c"]), &Placement::default());
        let after = homes(&settled(&["a", "b", "c", "d"]), &Placement::default());
        let moved: Vec<_> = before.iter().zip(&after).filter(|(before, after)| before != after).collect();
        assert!((900..1_100).contains(&moved.len()), "{} moved", moved.len());
        assert!(moved.iter().all(|(_, after)| &***after == "d"));
    }

    #[test]
    fn no_task_goes_to_a_node_that_is_new_draining_or_ruled_out() {
        let mut candidates = settled(&["a", "new", "draining", "elsewhere"]);
        candidates.0[1].1.settled = false;
        candidates.0[2].1.draining = true;
        let placement = Placement { run_on: ["a", "new", "draining"].map(String::from).into(), ..Placement::default() };
        assert!(homes(&candidates, &placement).iter().all(|home| &**home == "a"));
    }
}
