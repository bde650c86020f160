//! Where each task ought to run. Every node works out the same answer from the same definitions and the same nodes.
//!
//! Rendezvous hashing gives each task a node, and moves about 1/N of the tasks when an Nth node comes or goes. Then as
//! few tasks as possible go to a node that they rank lower, until the loads are even.

use std::{cmp::Reverse, collections::HashMap, ops::Range, sync::Arc};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Peer;
use crate::{config::Placement, store::Entries};

/// The live nodes that run one group, with their owner tags, sorted by name.
pub(crate) struct Candidates {
    nodes: Vec<(Arc<str>, Peer)>,
    /// The first release knows only the hashing. It would move back whatever was moved to even the loads.
    has_first_release: bool,
}

impl Candidates {
    pub(crate) fn new(nodes: &Entries, group: &str) -> Self {
        let peers = nodes.iter().filter_map(|(owner, entry)| Some((owner.as_str().into(), entry.json::<Peer>().ok()?)));
        let mut nodes: Vec<_> = peers.filter(|(_, peer)| peer.groups.iter().any(|name| name == group)).collect();
        nodes.sort_by(|(_, a), (_, b)| a.process.node.cmp(&b.process.node));
        Self { has_first_release: nodes.iter().any(|(_, peer)| peer.protocol == 0), nodes }
    }

    pub(crate) fn find(&self, owner: &str) -> Option<&Peer> {
        self.nodes.iter().find(|(tag, _)| **tag == *owner).map(|(_, peer)| peer)
    }

    /// The nodes that `runOn` allows.
    pub(crate) fn admitted(&self, placement: &Placement) -> impl Iterator<Item = &(Arc<str>, Peer)> {
        self.nodes.iter().filter(|(_, peer)| placement.admits(&peer.process.node))
    }

    /// If `owner` is draining, the owner tags of the nodes that may take the task from it. A node of an older release
    /// may not: the first release takes seats even in tasks that it cannot run.
    pub(crate) fn drain_targets(&self, owner: &str, placement: &Placement) -> Vec<Arc<str>> {
        let Some(own) = self.find(owner).filter(|own| own.draining) else { return Vec::new() };
        let drain_targets =
            self.admitted(placement).filter(|(_, peer)| !peer.draining && peer.protocol >= own.protocol);
        drain_targets.map(|(tag, _)| tag.clone()).collect()
    }

    /// For each task, the owner tag of the node that ought to lead it, if any is settled and may. No node gets two
    /// more tasks than another that one of its tasks could run on.
    pub(crate) fn preferred_nodes(&self, tasks: &[(&str, &Placement)]) -> Vec<Option<Arc<str>>> {
        let open: Vec<_> = self.nodes.iter().filter(|(_, peer)| peer.settled && !peer.draining).collect();
        let hashes: Vec<_> = tasks.iter().map(|(name, _)| xxh3_64(name.as_bytes())).collect();
        let score = |task: usize, node: usize| {
            let name = &open[node].1.process.node;
            tasks[task].1.admits(name).then(|| xxh3_64_with_seed(name.as_bytes(), hashes[task]))
        };
        let best = |task| (0..open.len()).filter_map(|node| Some((score(task, node)?, node))).max();
        let mut preferred_nodes: Vec<_> = (0..tasks.len()).map(|task| best(task).map(|(_, node)| node)).collect();
        if !self.has_first_release {
            // The partitions of a task come one after another. They are spread first, so that its work is shared.
            let (mut task_of, mut first) = (Vec::new(), 0);
            for parts in tasks.chunk_by(|a, b| a.0.split(':').next() == b.0.split(':').next()) {
                let range = first..first + parts.len();
                if parts.len() > 1 {
                    even_out(
                        &mut preferred_nodes[range.clone()],
                        open.len(),
                        |part, node| score(first + part, node),
                        |_| 0..0,
                    );
                }
                task_of.extend(std::iter::repeat_n(range, parts.len()));
                first += parts.len();
            }
            even_out(&mut preferred_nodes, open.len(), score, |part| task_of[part].clone());
        }
        preferred_nodes.into_iter().map(|preferred| preferred.map(|node| open[node].0.clone())).collect()
    }
}

/// Moves tasks from the fullest nodes to the emptiest. `score` is `None` where a task may not run. A task moves
/// only to a node that has fewer of its `siblings`, which include itself, unless it has none.
fn even_out(
    preferred_nodes: &mut [Option<usize>],
    nodes: usize,
    score: impl Fn(usize, usize) -> Option<u64>,
    siblings: impl Fn(usize) -> Range<usize>,
) {
    let mut held = vec![Vec::new(); nodes];
    for (task, preferred) in preferred_nodes.iter().enumerate() {
        preferred.inspect(|node| held[*node].push(task));
    }
    let mut loads: Vec<_> = held.iter().map(Vec::len).collect();
    // For each pair of nodes, the tasks that could go from one to the other. The last loses the least score by it.
    let mut movable = vec![HashMap::<usize, Vec<usize>>::new(); nodes];
    let mut by_load: Vec<_> = (0..nodes).collect();
    loop {
        by_load.sort_by_key(|node| (loads[*node], *node));
        let emptier = |from: usize| {
            let loads = &loads;
            by_load.iter().take_while(move |to| loads[**to] + 2 <= loads[from]).map(move |to| (from, *to))
        };
        let step = by_load.iter().rev().flat_map(|from| emptier(*from)).find_map(|(from, to)| {
            let tasks = movable[from].entry(to).or_insert_with(|| {
                let loss = |task| Some(i128::from(score(task, from)?) - i128::from(score(task, to)?));
                let mut tasks: Vec<_> = held[from].iter().copied().filter(|task| loss(*task).is_some()).collect();
                tasks.sort_by_cached_key(|task| Reverse(loss(*task)));
                tasks
            });
            let on = |node, task| {
                preferred_nodes[siblings(task)].iter().filter(|preferred| **preferred == Some(node)).count()
            };
            let may_move = |task: &usize| {
                preferred_nodes[*task] == Some(from) && (siblings(*task).is_empty() || on(to, *task) < on(from, *task))
            };
            std::iter::from_fn(|| tasks.pop()).find(may_move).map(|task| (task, from, to))
        });
        let Some((task, from, to)) = step else { return };
        (preferred_nodes[task], loads[from], loads[to]) = (Some(to), loads[from] - 1, loads[to] + 1);
        held[to].push(task);
        movable[to].clear();
        movable.iter_mut().for_each(|targets| drop(targets.remove(&from)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::election::ProcessInfo;

    fn settled(names: &[&str]) -> Candidates {
        let peer = |name: &str| {
            let process = ProcessInfo { node: name.to_owned(), ..ProcessInfo::default() };
            (name.into(), Peer { process, settled: true, ..Peer::default() })
        };
        Candidates { nodes: names.iter().copied().map(peer).collect(), has_first_release: false }
    }

    fn preferred_nodes(candidates: &Candidates, placements: &[Placement]) -> Vec<Arc<str>> {
        let names: Vec<_> = (0..placements.len()).map(|task| format!("task-{task}")).collect();
        let tasks: Vec<_> = names.iter().map(String::as_str).zip(placements).collect();
        candidates.preferred_nodes(&tasks).into_iter().flatten().collect()
    }

    fn on(nodes: &[&str]) -> Placement {
        Placement { run_on: nodes.iter().map(ToString::to_string).collect(), ..Placement::default() }
    }

    #[test]
    fn a_fourth_node_takes_a_quarter_of_the_tasks_and_little_else_moves() {
        let tasks = vec![on(&[]); 4_000];
        let (before, after) = (
            preferred_nodes(&settled(&["a", "b", "c"]), &tasks),
            preferred_nodes(&settled(&["a", "b", "c", "d"]), &tasks),
        );
        let moved = before.iter().zip(&after).filter(|(before, after)| before != after).count();
        assert!((1_000..1_060).contains(&moved), "{moved} moved");
        assert_eq!(after.iter().filter(|preferred| &***preferred == "d").count(), 1_000);
    }

    #[test]
    fn no_task_goes_to_a_node_that_is_new_draining_or_ruled_out() {
        let mut candidates = settled(&["a", "new", "draining", "elsewhere"]);
        candidates.nodes[1].1.settled = false;
        candidates.nodes[2].1.draining = true;
        assert_eq!(preferred_nodes(&candidates, &vec![on(&["a", "new", "draining"]); 100]), vec![Arc::from("a"); 100]);
    }

    /// Spells the hash out, because nodes of different releases must agree on it.
    #[test]
    fn beside_the_first_release_the_hash_alone_decides() {
        let candidates = Candidates { has_first_release: true, ..settled(&["a", "b", "c"]) };
        for (task, preferred) in preferred_nodes(&candidates, &vec![on(&[]); 32]).iter().enumerate() {
            let score = |node: &&str| xxh3_64_with_seed(node.as_bytes(), xxh3_64(format!("task-{task}").as_bytes()));
            assert_eq!(Some(&**preferred), ["a", "b", "c"].into_iter().max_by_key(score));
        }
    }

    #[test]
    fn the_partitions_of_each_task_are_even_as_well_as_the_totals() {
        let names: Vec<_> = (0..40).flat_map(|task| (0..task % 7).map(move |part| format!("t{task}:{part}"))).collect();
        let anywhere = on(&[]);
        let preferred_nodes = settled(&["a", "b", "c"])
            .preferred_nodes(&names.iter().map(|name| (&**name, &anywhere)).collect::<Vec<_>>());
        for prefix in (0..40).map(|task| format!("t{task}:")).chain([String::new()]) {
            let own = || names.iter().zip(&preferred_nodes).filter(|(name, _)| name.starts_with(&prefix));
            let loads =
                ["a", "b", "c"].map(|node| own().filter(|(_, preferred)| preferred.as_deref() == Some(node)).count());
            assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "{prefix}: {loads:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn no_task_could_run_on_a_node_with_two_fewer(
            allowed in prop::collection::vec(prop::sample::subsequence(vec!["a", "b", "c", "d"], 0..=3), 0..60),
        ) {
            let (nodes, tasks) = (["a", "b", "c", "d"], allowed.iter().map(|nodes| on(nodes)).collect::<Vec<_>>());
            let preferred_nodes = preferred_nodes(&settled(&nodes), &tasks);
            let load = |node: &str| preferred_nodes.iter().filter(|preferred| &***preferred == node).count();
            prop_assert_eq!(preferred_nodes.len(), tasks.len());
            for (task, preferred) in tasks.iter().zip(&preferred_nodes) {
                prop_assert!(task.admits(preferred));
                prop_assert!(nodes.iter().all(|node| !task.admits(node) || load(preferred) <= load(node) + 1));
            }
        }
    }
}
