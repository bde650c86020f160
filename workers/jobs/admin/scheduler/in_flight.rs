//! Runs that an executor has, or may have, and what settles them.

use std::time::Duration;

use jiff::Timestamp;

use super::{SchedulerContext, job_state::JobState};
use crate::{
    Backoff, Period,
    workers::jobs::{
        admin::calls::ExecutorRequest,
        protocol::CallError,
        run::{Run, State},
    },
};

/// How many runs of a job one executor is given at a time. pyxxl refuses to queue more than 30.
pub(super) const WINDOW: usize = 24;
/// How long an executor gets to report a run that it has killed or timed out.
const REPORT_WITHIN: Duration = Duration::from_secs(3);
/// XXL-JOB's executors repeat a failed callback every 30 s.
const CALLBACK_WITHIN: Duration = Duration::from_secs(90);
/// The admin learns of a run's turn a little late, so a timeout can seem to come early.
const TURN_SEEN_WITHIN: Duration = Duration::from_millis(250);
const AWAIT_INBOX: Duration = Duration::from_millis(100);

/// One job's runs on one executor, in the order that it runs them.
pub(super) struct ExecutorQueue {
    runs: Vec<SentRun>,
    /// When the executor was last known to be alive.
    heard_at: Timestamp,
    check_at: Timestamp,
    kill_at: Timestamp,
    kill_backoff: Backoff,
}

#[derive(Default)]
struct SentRun {
    id: u64,
    /// Whether the last admin had marked it, and was gone before it could record the answer.
    is_in_doubt: bool,
    /// When its turn came.
    started_at: Option<Timestamp>,
    /// Since when the executor has been known not to have it, so that only its callback can be outstanding.
    gone_at: Option<Timestamp>,
    killed_at: Option<Timestamp>,
}

impl ExecutorQueue {
    pub(super) fn enter(&mut self, id: u64) {
        self.runs.push(SentRun { id, ..SentRun::default() });
    }

    pub(super) fn inherit(&mut self, run: &Run) {
        self.runs.push(SentRun { id: run.id, is_in_doubt: run.state == State::Sending, ..SentRun::default() });
    }

    pub(super) fn has_room(&self) -> bool {
        self.runs.iter().filter(|sent| sent.gone_at.is_none()).count() < WINDOW
    }

    fn start_clocks(&mut self, now: Timestamp) {
        for sent in &mut self.runs {
            sent.started_at.get_or_insert(now);
            if sent.gone_at.is_none() {
                break;
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Deadline {
    Killed,
    TimedOut,
    ExecutorLost,
    Forgotten,
}

impl JobState {
    pub(super) fn queue(&mut self, address: &str, context: &SchedulerContext) -> &mut ExecutorQueue {
        self.queues.entry(address.to_owned()).or_insert_with(|| ExecutorQueue {
            runs: Vec::new(),
            // A new admin starts here too: executors could not register while the store was away.
            heard_at: context.now,
            check_at: context.now + context.limits.heartbeat,
            kill_at: context.now,
            kill_backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(30)),
        })
    }

    pub(super) fn leave_queue(&mut self, run: &Run) {
        let address = run.executor.as_deref().unwrap_or_default();
        let Some(queue) = self.queues.get_mut(address) else { return };
        queue.runs.retain(|sent| sent.id != run.id);
        if queue.runs.is_empty() {
            self.queues.remove(address);
        }
    }

    /// Applies an executor's callback, and gives the jobs that are to be triggered.
    pub(super) fn record_result(
        &mut self,
        id: u64,
        state: State,
        message: Option<String>,
        context: &mut SchedulerContext,
    ) -> Vec<String> {
        let Some(run) =
            self.open.get(&id).map(|open| &open.run).filter(|run| run.state.is_in_flight() && !state.is_open())
        else {
            return Vec::new();
        };
        let mut started_at = None;
        if let Some(queue) = self.queues.get_mut(run.executor.as_deref().unwrap_or_default()) {
            // An executor takes a job's runs in order, so it is done with those before this one. But one that was too
            // stalled to answer may have read its requests in any order.
            for sent in &mut queue.runs {
                if sent.id == id {
                    started_at = sent.started_at;
                    break;
                }
                if run.state != State::Unknown {
                    sent.gone_at.get_or_insert(context.now);
                }
            }
        }
        // Some executors report a timeout as a plain failure.
        let is_overdue = started_at
            .zip(self.timeout())
            .is_some_and(|(start, timeout)| start + *timeout <= context.now + TURN_SEEN_WITHIN);
        let (state, message) = match state {
            State::Succeeded => (state, message),
            _ if run.killing.is_some() => (State::Killed, run.killing.clone()),
            State::Failed if is_overdue => (State::TimedOut, message),
            _ => (state, message),
        };
        let is_last_shard = || !self.open.values().any(|other| other.run.origin == run.origin && other.run.id != id);
        let completes = state == State::Succeeded && (run.shard.is_none() || !run.shard_failed && is_last_shard());
        self.end(id, state, message, context);
        self.definition.job().filter(|_| completes).map(|job| job.on_success.clone()).unwrap_or_default()
    }

    pub(super) fn watch_queues(&mut self, inbox_is_read: bool, context: &mut SchedulerContext) {
        if !inbox_is_read && !self.queues.is_empty() {
            return self.wake(context.now + AWAIT_INBOX);
        }
        for address in self.queues.keys().cloned().collect::<Vec<_>>() {
            let queue = self.queue(&address, context);
            queue.heard_at = queue.heard_at.max(context.executors.last_seen(&address).unwrap_or(Timestamp::MIN));
            for id in queue.runs.iter().map(|sent| sent.id).collect::<Vec<_>>() {
                if !context.changes.has_room() {
                    return;
                }
                self.enforce_deadlines(id, &address, context);
            }
            self.check(&address, context);
        }
    }

    fn enforce_deadlines(&mut self, id: u64, address: &str, context: &mut SchedulerContext) {
        let timeout = self.timeout();
        let (Some(queue), Some(open)) = (self.queues.get_mut(address), self.open.get_mut(&id)) else { return };
        queue.start_clocks(context.now);
        let Some(sent) = queue.runs.iter_mut().find(|sent| sent.id == id) else { return };
        if std::mem::take(&mut sent.is_in_doubt) {
            open.run.state = State::Unknown;
            open.run.message = Some("the admin changed while this run was being sent".to_owned());
            context.save(&open.run);
        }
        let deadlines = [
            (sent.killed_at.map(|time| time + REPORT_WITHIN), Deadline::Killed),
            (sent.started_at.zip(timeout).map(|(time, timeout)| time + *timeout + REPORT_WITHIN), Deadline::TimedOut),
            (Some(queue.heard_at + context.limits.expiry), Deadline::ExecutorLost),
            (sent.gone_at.map(|time| time + CALLBACK_WITHIN), Deadline::Forgotten),
        ];
        let first = deadlines.into_iter().filter_map(|(time, kind)| Some((time?, kind))).min();
        let Some((deadline, kind)) = first.filter(|_| open.run.state != State::Sending) else { return };
        if deadline > context.now {
            return self.wake(deadline);
        }
        let (state, message) = match kind {
            Deadline::Killed => (State::Killed, open.run.killing.clone().unwrap_or_default()),
            Deadline::TimedOut => (State::TimedOut, format!("no result within {}", timeout.unwrap_or_default())),
            Deadline::ExecutorLost => (State::Lost, format!("{address} has gone without reporting a result")),
            Deadline::Forgotten => (State::Lost, format!("{address} does not have this run, and reported no result")),
        };
        self.end(id, state, Some(message), context);
        // A kill would take the job's other runs on that executor with it.
        if kind == Deadline::TimedOut && !self.queues.contains_key(address) {
            self.call(ExecutorRequest::Kill { address: address.to_owned() }, context);
        }
    }

    fn timeout(&self) -> Option<Period> {
        self.definition.job()?.timeout
    }

    /// Finds runs that never arrived, or that an executor forgot in a restart.
    fn check(&mut self, address: &str, context: &mut SchedulerContext) {
        let Some(queue) = self.queues.get_mut(address) else { return };
        let is_due = queue.check_at <= context.now;
        if is_due {
            queue.check_at = context.now + context.limits.heartbeat;
        }
        let is_sent = |id: &u64| self.open.get(id).is_some_and(|open| open.run.state != State::Sending);
        let (next, runs) = (queue.check_at, queue.runs.iter().map(|sent| sent.id).filter(is_sent).collect());
        self.wake(next);
        if is_due {
            self.call(ExecutorRequest::Check { address: address.to_owned(), runs }, context);
        }
    }

    pub(super) fn on_checked(
        &mut self,
        address: &str,
        runs: &[u64],
        is_idle: Option<bool>,
        context: &SchedulerContext,
    ) {
        let (Some(queue), Some(is_idle)) = (self.queues.get_mut(address), is_idle) else { return };
        if is_idle {
            for sent in queue.runs.iter_mut().filter(|sent| runs.contains(&sent.id)) {
                sent.gone_at.get_or_insert(context.now);
            }
        } else {
            // An executor that is shutting down deregisters first, and may then take long to finish.
            queue.heard_at = context.now;
        }
    }

    pub(super) fn send_kills(&mut self, context: &mut SchedulerContext) {
        if self.calls > 0 {
            return;
        }
        let needs_kill = |sent: &&SentRun| {
            sent.killed_at.is_none() && self.open.get(&sent.id).is_some_and(|open| open.run.killing.is_some())
        };
        let to_kill = self.queues.iter().filter_map(|(address, queue)| {
            let all: Vec<_> = queue.runs.iter().map(|sent| sent.id).collect();
            Some((address.clone(), queue.kill_at, queue.runs.iter().find(needs_kill)?.id, all))
        });
        for (address, kill_at, target, all) in to_kill.collect::<Vec<_>>() {
            let reason = format!("killed with run {target}: an executor kills all of a job's runs at once");
            if kill_at > context.now {
                self.wake(kill_at);
            } else if self.kill(all, &reason, context) {
                self.call(ExecutorRequest::Kill { address }, context);
            }
        }
    }

    pub(super) fn on_killed(&mut self, address: &str, answer: Result<(), CallError>, context: &SchedulerContext) {
        let Some(queue) = self.queues.get_mut(address) else { return };
        if let Err(error) = answer {
            tracing::warn!(job = self.name, address, %error, "a kill failed, and will be tried again");
            queue.kill_at = context.now + queue.kill_backoff.next_delay();
            return;
        }
        for sent in &mut queue.runs {
            sent.killed_at.get_or_insert(context.now);
        }
    }
}
