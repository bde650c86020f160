//! What happened, from two sides: the workers' journal of acknowledged commits, and the store's ledger of accepted ones.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fmt,
    ops::Range,
};

use crate::framework::lab::Event;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Commit {
    epoch: u64,
    count: u64,
    partition: usize,
    partitions: usize,
}

impl Commit {
    fn new(epoch: u64, count: u64, partition: u64, partitions: u64) -> Self {
        Self { epoch, count, partition: partition as usize, partitions: partitions as usize }
    }

    fn of(event: &Event) -> Self {
        Self::new(event.epoch, event.count, event.partition.into(), event.partitions.into())
    }

    /// When the number of partitions changes, any new partition may take over the work of any old one.
    fn shares_work_with(self, other: Self) -> bool {
        self.partitions != other.partitions || self.partition == other.partition
    }
}

pub struct History {
    journal: Vec<Event>,
    /// In the order in which the store accepted them.
    ledgers: BTreeMap<String, Vec<Commit>>,
    /// The task that is removed and made again, and so may count from the start.
    recreated: &'static str,
    excuses: Vec<Excuse>,
}

/// A time in which a node was frozen or had its seats deleted, so that its workers may outlast their terms.
#[derive(Clone)]
pub struct Excuse {
    pub node: String,
    pub during: Range<f64>,
}

impl History {
    /// A ledger's entries are named `epoch-count-partition-partitions-sequence`.
    pub fn new(
        journal: Vec<Event>,
        ledgers: Vec<(String, Vec<String>)>,
        recreated: &'static str,
        excuses: Vec<Excuse>,
    ) -> Self {
        let commits = |names: Vec<String>| {
            let numbers = |name: &String| name.split('-').map(|number| number.parse().unwrap()).collect::<Vec<u64>>();
            let mut entries: Vec<_> = names.iter().map(numbers).collect();
            entries.sort_by_key(|entry| entry[4]);
            entries.iter().map(|entry| Commit::new(entry[0], entry[1], entry[2], entry[3])).collect()
        };
        Self {
            journal,
            ledgers: ledgers.into_iter().map(|(task, names)| (task, commits(names))).collect(),
            recreated,
            excuses,
        }
    }

    pub fn violations(&self) -> Vec<String> {
        let mut violations = Vec::new();
        for (task, ledger) in &self.ledgers {
            let mut found = stale_commits(ledger);
            found.extend(lost_or_doubled(ledger, task == self.recreated));
            let accepted: HashSet<_> = ledger.iter().copied().collect();
            let lost = self.of(task, "committed").map(Commit::of).filter(|commit| !accepted.contains(commit));
            found.extend(lost.map(|commit| format!("the acknowledged {commit:?} is not in the store")));
            let mut epochs = HashSet::new();
            let reused = self.of(task, "began").filter(|term| !epochs.insert(term.epoch));
            found.extend(reused.map(|term| format!("two terms had the epoch {}", term.epoch)));
            found.extend(self.overlaps(task));
            violations.extend(found.iter().map(|violation| format!("{task}: {violation}")));
        }
        violations
    }

    /// The subjects of the notifications that were stored with accepted commits.
    pub fn notified(&self) -> BTreeSet<String> {
        let tenths = self.ledgers.values().flatten().filter(|commit| commit.count.is_multiple_of(10));
        tenths.map(|it| format!("{}-{}-{}-{}", it.epoch, it.count, it.partition, it.partitions)).collect()
    }

    fn overlaps(&self, task: &str) -> impl Iterator<Item = String> {
        let terms: Vec<_> = self.of(task, "began").collect();
        self.of(task, "gone").filter_map(move |gone| {
            let is_early = |began: &&&Event| {
                began.epoch > gone.epoch && began.at < gone.at && Commit::of(began).shares_work_with(Commit::of(gone))
            };
            let early = terms.iter().find(is_early)?;
            let is_excused =
                self.excuses.iter().any(|excuse| excuse.node == gone.node && excuse.during.contains(&early.at));
            (!is_excused).then(|| format!("two workers ran at once: {early:?} before {gone:?}"))
        })
    }

    fn of(&self, task: &str, kind: &str) -> impl Iterator<Item = &Event> {
        self.journal.iter().filter(move |event| event.task == task && event.event == kind)
    }
}

fn stale_commits(ledger: &[Commit]) -> Vec<String> {
    let (mut newest, mut stale) = (HashMap::<_, Commit>::new(), Vec::new());
    for commit in ledger {
        match newest.values().find(|earlier| earlier.shares_work_with(*commit) && earlier.epoch > commit.epoch) {
            Some(earlier) => stale.push(format!("the stale commit {commit:?} was accepted after {earlier:?}")),
            None => drop(newest.insert((commit.partition, commit.partitions), *commit)),
        }
    }
    stale
}

/// Replays a ledger, in which each partition must count on by one.
///
/// Before a term's first commit, the partitions may have changed, which gives their sum to the first. Two changes can
/// restore the number, so the replay keeps every set of checkpoints that fits the commits so far.
fn lost_or_doubled(ledger: &[Commit], may_start_over: bool) -> Option<String> {
    let (mut possible, mut epochs) = (BTreeSet::from([vec![0]]), HashSet::new());
    for commit in ledger {
        let mut before = possible.clone();
        if epochs.insert(commit.epoch) {
            let sums = possible.iter().map(|counts| counts.iter().sum::<u64>()).chain(may_start_over.then_some(0));
            before.extend(sums.map(|sum| [vec![sum], vec![0; commit.partitions - 1]].concat()));
        }
        let fits =
            |counts: &Vec<u64>| counts.len() == commit.partitions && counts[commit.partition] + 1 == commit.count;
        let advance = |mut counts: Vec<u64>| {
            counts[commit.partition] += 1;
            counts
        };
        let after: BTreeSet<_> = before.into_iter().filter(fits).map(advance).collect();
        if after.is_empty() {
            return Some(format!("work was lost or doubled between the checkpoints {possible:?} and {commit:?}"));
        }
        possible = after;
    }
    None
}

impl fmt::Display for History {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |kind| self.journal.iter().filter(|event| event.event == kind).count();
        let accepted: usize = self.ledgers.values().map(Vec::len).sum();
        write!(formatter, "{} terms, {accepted} commits accepted, {} acknowledged", count("began"), count("committed"))
    }
}

#[test]
fn the_replay_allows_a_change_of_partitions_but_no_lost_or_repeated_count() {
    let is_sound = |commits: &[[u64; 4]]| {
        let ledger: Vec<_> = commits.iter().map(|it| Commit::new(it[0], it[1], it[2], it[3])).collect();
        lost_or_doubled(&ledger, false).is_none() && stale_commits(&ledger).is_empty()
    };
    let then = |more: &[[u64; 4]]| is_sound(&[&[[1, 1, 0, 2], [2, 1, 1, 2], [1, 2, 0, 2]], more].concat());
    assert!(then(&[[3, 2, 1, 2]]) && then(&[[3, 1, 2, 3], [4, 4, 0, 3]]) && then(&[[3, 4, 0, 1]]));
    assert!(!then(&[[3, 2, 0, 2]]) && !then(&[[3, 3, 0, 3]]) && !then(&[[3, 1, 1, 2], [1, 3, 0, 2]]));
    assert!(!then(&[[3, 1, 1, 3], [2, 2, 1, 2]]) && !then(&[[3, 3, 0, 2], [1, 4, 0, 2]]));
}
