//! What the admin knows of the runs that it has sent to one executor.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::{
    Backoff,
    workers::jobs::run::{Run, State},
};

/// One job's runs on one executor, in the order that they were sent.
pub(super) struct ExecutorQueue {
    pub(super) runs: Vec<SentRun>,
    /// When the executor was last known to be alive.
    pub(super) heard_at: Timestamp,
    pub(super) check_at: Timestamp,
    /// The pace of checks while something waits for their answer.
    pub(super) urgent_checks: Option<Backoff>,
    pub(super) kill_at: Timestamp,
    pub(super) kill_backoff: Backoff,
}

#[derive(Default)]
pub(super) struct SentRun {
    pub(super) id: u64,
    pub(super) is_on_node: bool,
    /// Whether it was sent, but the executor has not said that it has it.
    pub(super) is_unconfirmed: bool,
    /// When its turn came.
    pub(super) started_at: Option<Timestamp>,
    /// Since when the executor has been known not to have it, so that only its callback can be outstanding.
    pub(super) gone_at: Option<Timestamp>,
    pub(super) killed_at: Option<Timestamp>,
}

impl ExecutorQueue {
    pub(super) fn new(now: Timestamp, heartbeat: Duration) -> Self {
        let kill_backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        // A new admin starts here too: executors could not register while the store was away.
        let heard_at = now;
        Self { runs: Vec::new(), heard_at, check_at: now + heartbeat, urgent_checks: None, kill_at: now, kill_backoff }
    }

    pub(super) fn enter(&mut self, id: u64, is_on_node: bool) {
        self.runs.push(SentRun { id, is_on_node, ..SentRun::default() });
    }

    pub(super) fn inherit(&mut self, run: &Run) {
        let (is_on_node, is_unconfirmed) = (run.owner.is_some(), run.state != State::Running);
        self.runs.push(SentRun { id: run.id, is_on_node, is_unconfirmed, ..SentRun::default() });
    }

    pub(super) fn set_confirmed(&mut self, id: u64, is_confirmed: bool) {
        let Some(sent) = self.runs.iter_mut().rev().find(|sent| sent.id == id) else { return };
        sent.is_unconfirmed = !is_confirmed;
        // On a node, a run's time counts from when it is known to have started, not from when it was sent.
        sent.started_at.take_if(|_| sent.is_on_node);
    }

    /// An unconfirmed run on another kind of executor takes no slot: settling it is slow, and that executor will hold the
    /// next run back by itself if need be.
    pub(super) fn slots_taken(&self) -> usize {
        self.runs.iter().filter(|sent| sent.gone_at.is_none() && (sent.is_on_node || !sent.is_unconfirmed)).count()
    }

    pub(super) fn first(&self) -> Option<u64> {
        self.runs.first().map(|sent| sent.id)
    }

    pub(super) fn shift_timers(&mut self, step: SignedDuration) {
        let of_runs =
            self.runs.iter_mut().flat_map(|sent| [&mut sent.started_at, &mut sent.gone_at, &mut sent.killed_at]);
        of_runs
            .flatten()
            .chain([&mut self.heard_at, &mut self.check_at, &mut self.kill_at])
            .for_each(|time| *time += step);
    }

    pub(super) fn start_clocks(&mut self, now: Timestamp) {
        let mut is_its_turn = true;
        for sent in &mut self.runs {
            if if sent.is_on_node { !sent.is_unconfirmed } else { is_its_turn } {
                sent.started_at.get_or_insert(now);
            }
            is_its_turn &= sent.gone_at.is_some();
        }
    }
}
