//! One job's open runs, indexed by what each waits for, so that a round costs the same however many are queued.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use jiff::Timestamp;

use crate::workers::jobs::run::{Cause, Run, State};

/// A shard's index and the executor that it is meant for, or `None` for a whole run. If the oldest ready run with some
/// destination has to wait for an executor, so have the others with that destination.
pub(super) type Destination = Option<(u32, Option<String>)>;

#[derive(Default)]
pub(super) struct OpenRuns {
    runs: BTreeMap<u64, Run>,
    /// Waiting for their time.
    delayed: BTreeSet<(Timestamp, u64)>,
    /// Waiting for the misfire policy.
    pub(super) new_firings: BTreeSet<u64>,
    /// Waiting for the overlap policy.
    pub(super) unadmitted: BTreeSet<u64>,
    /// Waiting for an executor.
    pub(super) ready: BTreeSet<u64>,
    ready_by_destination: BTreeMap<Destination, BTreeSet<u64>>,
    /// Past the overlap policy, in whatever state.
    pub(super) admitted: BTreeSet<u64>,
    by_origin: BTreeSet<(u64, u64)>,
    pub(super) shards: usize,
}

impl OpenRuns {
    pub(super) fn insert(&mut self, run: Run, now: Timestamp) {
        self.by_origin.insert((run.origin, run.id));
        self.admitted.extend(run.admitted.then_some(run.id));
        self.shards += usize::from(run.shard.is_some());
        match run.not_before {
            _ if run.state != State::Queued || run.awaits_others() => false,
            Some(time) if time > now => self.delayed.insert((time, run.id)),
            _ if run.admitted => {
                self.ready_by_destination.entry(destination(&run)).or_default().insert(run.id);
                self.ready.insert(run.id)
            }
            // A firing with `not_before` is being retried on request, and cannot misfire.
            None if run.cause == Cause::Schedule => self.new_firings.insert(run.id),
            _ => self.unadmitted.insert(run.id),
        };
        self.runs.insert(run.id, run);
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Run> {
        let run = self.runs.remove(&id)?;
        for index in [&mut self.new_firings, &mut self.unadmitted, &mut self.admitted] {
            index.remove(&id);
        }
        if self.ready.remove(&id)
            && let Entry::Occupied(mut ids) = self.ready_by_destination.entry(destination(&run))
        {
            ids.get_mut().remove(&id);
            if ids.get().is_empty() {
                ids.remove();
            }
        }
        run.not_before.map(|time| self.delayed.remove(&(time, id)));
        self.by_origin.remove(&(run.origin, id));
        self.shards -= usize::from(run.shard.is_some());
        Some(run)
    }

    /// Moves on the delayed runs whose time has come.
    pub(super) fn release_due(&mut self, now: Timestamp) {
        while let Some(run) = self.next_delayed().filter(|(time, _)| *time <= now).and_then(|(_, id)| self.remove(id)) {
            self.insert(run, now);
        }
    }

    pub(super) fn next_delayed(&self) -> Option<(Timestamp, u64)> {
        self.delayed.first().copied()
    }

    /// The oldest ready run whose destination is not among `full`.
    pub(super) fn next_ready(&self, full: &BTreeSet<Destination>) -> Option<(u64, Destination)> {
        let open = self.ready_by_destination.iter().filter(|(destination, _)| !full.contains(destination));
        let (id, destination) = open.filter_map(|(destination, ids)| Some((*ids.first()?, destination))).min()?;
        Some((id, destination.clone()))
    }

    pub(super) fn get(&self, id: u64) -> Option<&Run> {
        self.runs.get(&id)
    }

    /// The open runs of one trigger or firing: its shards and retries.
    pub(super) fn of_origin(&self, origin: u64) -> impl Iterator<Item = &Run> {
        self.by_origin.range((origin, 0)..=(origin, u64::MAX)).map(|(_, id)| &self.runs[id])
    }

    /// Oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Run> {
        self.runs.values()
    }

    pub(super) fn len(&self) -> usize {
        self.runs.len()
    }
}

fn destination(run: &Run) -> Destination {
    run.shard.map(|shard| (shard.index, run.shard_of.clone()))
}

/// The lowest id after `id`, for a loop that changes the set as it goes.
pub(super) fn next_after(ids: &BTreeSet<u64>, id: u64) -> Option<u64> {
    ids.range(id + 1..).next().copied()
}
