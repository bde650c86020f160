//! Runs that an executor has, or may have, and what settles them.
//!
//! A node of this cluster starts each run as it arrives, and can be asked about each. Any other executor takes a job's
//! runs one after another, and can only say whether it has any. It has several only after a send that it did not
//! answer, or from an admin of the first release.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{SchedulerContext, dispatch::delivery_of, executor_queue::ExecutorQueue, job_state::JobState};
use crate::{
    Backoff, Period,
    workers::jobs::{
        admin::calls::ExecutorRequest,
        protocol::{CallError, Target, native::Delivery},
        run::{Run, State},
    },
};

/// How long an executor gets to report a run that it has killed or timed out.
const REPORT_WITHIN: Duration = Duration::from_secs(3);
/// XXL-JOB's executors repeat a failed callback every 30 s.
const CALLBACK_WITHIN: Duration = Duration::from_secs(90);
/// How long the last results of a node that has gone may take to show in the inbox.
const LAST_RESULTS_WITHIN: Duration = Duration::from_secs(2);
/// The admin learns of a run's turn a little late, so a timeout can seem to come early.
const TURN_SEEN_WITHIN: Duration = Duration::from_millis(250);
const AWAIT_INBOX: Duration = Duration::from_millis(100);
const URGENT_CHECKS: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
/// So many of the largest runs still fit one request.
const REPEATED_AT_ONCE: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Deadline {
    NodeDied,
    Killed,
    TimedOut,
    ExecutorLost,
    Forgotten,
}

impl JobState {
    pub(super) fn queue(&mut self, address: &str, context: &SchedulerContext) -> &mut ExecutorQueue {
        self.queues
            .entry(address.to_owned())
            .or_insert_with(|| ExecutorQueue::new(context.now, context.limits.heartbeat))
    }

    pub(super) fn leave_queue(&mut self, run: &Run) {
        let address = run.executor.as_deref().unwrap_or_default();
        let Some(queue) = self.queues.get_mut(address) else { return };
        queue.runs.retain(|sent| sent.id != run.id);
        if queue.runs.is_empty() {
            self.queues.remove(address);
        }
    }

    /// Applies an executor's callback.
    pub(super) fn record_result(
        &mut self,
        id: u64,
        state: State,
        message: Option<String>,
        context: &mut SchedulerContext,
    ) {
        let Some(run) = self.open.get(id).filter(|run| run.state.is_in_flight() && !state.is_open()) else { return };
        // The callback has overtaken the answer to the send.
        context.changes.accepted.extend((run.state == State::Sending).then(|| run.due()));
        let mut started_at = None;
        let queue = self.queues.get_mut(run.executor.as_deref().unwrap_or_default());
        if let Some(queue) = queue.filter(|_| run.owner.is_none()) {
            // The executor takes a job's runs in order, so it is done with those before this one. But one that was too
            // stalled to answer may have read its requests in any order.
            for sent in &mut queue.runs {
                if sent.id == id {
                    started_at = sent.started_at;
                    break;
                }
                if run.state != State::Unknown && !sent.is_on_node {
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
        self.end(id, state, message, context);
    }

    pub(super) fn watch_queues(&mut self, inbox_is_read: bool, context: &mut SchedulerContext) {
        if !inbox_is_read && !self.queues.is_empty() {
            return self.wake(context.now + AWAIT_INBOX);
        }
        for address in self.queues.keys().cloned().collect::<Vec<_>>() {
            let queue = self.queue(&address, context);
            let registered_at = context.executors.last_seen(&address).unwrap_or(Timestamp::MIN);
            queue.heard_at = queue.heard_at.max(registered_at.min(context.now));
            queue.start_clocks(context.now);
            // From the back, since a run that ends leaves the queue.
            for place in (0..queue.runs.len()).rev() {
                if !context.has_room() {
                    return;
                }
                self.enforce_deadlines(&address, place, context);
            }
            self.check(&address, context);
        }
    }

    fn enforce_deadlines(&mut self, address: &str, place: usize, context: &mut SchedulerContext) {
        let (timeout, Some(queue)) = (self.timeout(), self.queues.get(address)) else { return };
        let sent = &queue.runs[place];
        let Some(run) = self.open.get(sent.id) else { return };
        if run.state == State::Sending {
            if sent.is_unconfirmed {
                let message = Some("the admin changed while this run was being sent".to_owned());
                self.edit(run.id, context, |run| (run.state, run.message) = (State::Unknown, message));
                self.wake(context.now);
            }
            return;
        }
        let is_in_cluster = run.owner.as_ref().is_some_and(|owner| context.executors.is_in_cluster(owner));
        let heard_at = if is_in_cluster { context.now } else { queue.heard_at };
        let deadlines = match sent.gone_at {
            Some(time) if sent.is_on_node => [(Some(time + LAST_RESULTS_WITHIN), Deadline::NodeDied); 4],
            gone_at => [
                (sent.killed_at.map(|time| time + REPORT_WITHIN), Deadline::Killed),
                (
                    sent.started_at.zip(timeout).map(|(time, timeout)| time + *timeout + REPORT_WITHIN),
                    Deadline::TimedOut,
                ),
                (Some(heard_at + context.limits.expiry), Deadline::ExecutorLost),
                (gone_at.map(|time| time + CALLBACK_WITHIN), Deadline::Forgotten),
            ],
        };
        let Some((time, kind)) = deadlines.into_iter().filter_map(|(time, kind)| Some((time?, kind))).min() else {
            return;
        };
        if time > context.now {
            return self.wake(time);
        }
        let (state, message) = match kind {
            Deadline::NodeDied if run.state == State::Unknown => {
                (State::Lost, format!("the node at {address} died; this run may or may not have started"))
            }
            Deadline::NodeDied => (State::Lost, format!("the node at {address} died, and this run died with it")),
            Deadline::Killed => (State::Killed, run.killing.clone().unwrap_or_default()),
            Deadline::TimedOut => (State::TimedOut, format!("no result within {}", timeout.unwrap_or_default())),
            Deadline::ExecutorLost => (State::Lost, format!("{address} has gone without reporting a result")),
            Deadline::Forgotten => (State::Lost, format!("{address} does not have this run, and reported no result")),
        };
        let (target, runs) = (self.target(run), Vec::from_iter(sent.is_on_node.then(|| delivery_of(run))));
        self.end(run.id, state, Some(message), context);
        // In XXL-JOB's protocol, a kill would take the job's other runs on that executor with it.
        if kind == Deadline::TimedOut && !(runs.is_empty() && self.queues.contains_key(address)) {
            self.call(ExecutorRequest::Kill { target, runs }, context);
        }
    }

    fn timeout(&self) -> Option<Period> {
        self.definition.job()?.timeout
    }

    fn target(&self, run: &Run) -> Target {
        let app = run.app.clone().or_else(|| Some(self.definition.job()?.app.clone())).unwrap_or_default();
        Target { address: run.executor.clone().unwrap_or_default(), app }
    }

    /// Finds runs that never arrived, or that an executor lost in a restart.
    fn check(&mut self, address: &str, context: &mut SchedulerContext) {
        let Some(queue) = self.queues.get(address) else { return };
        let runs = queue.runs.iter().filter(|sent| sent.gone_at.is_none()).filter_map(|sent| self.open.get(sent.id));
        let runs: Vec<_> = runs.filter(|run| run.state != State::Sending).collect();
        let Some(target) = runs.first().map(|run| self.target(run)) else { return };
        let is_urgent = runs.iter().any(|run| match run.owner.as_deref() {
            Some(owner) => {
                let is_there = context.executors.owner(&target.app, address) == Some(owner);
                run.state == State::Unknown || !is_there || !context.executors.is_in_cluster(owner)
            }
            // A callback that was lost must not hold the next run back for long.
            None => run.state == State::Running && !self.open.ready.is_empty(),
        });
        let requests = if queue.check_at <= context.now { self.checks(&target, &runs, context) } else { Vec::new() };

        let queue = self.queue(address, context);
        let is_due = queue.check_at <= context.now;
        if is_due {
            queue.check_at = context.now + context.limits.heartbeat;
        }
        if !is_urgent {
            queue.urgent_checks = None;
        } else if is_due || queue.urgent_checks.is_none() {
            let delay = queue.urgent_checks.get_or_insert(URGENT_CHECKS).next_delay();
            queue.check_at = queue.check_at.min(context.now + delay);
        }
        let check_at = queue.check_at;
        self.wake(check_at);
        requests.into_iter().for_each(|request| self.call(request, context));
    }

    fn checks(&self, target: &Target, runs: &[&Run], context: &SchedulerContext) -> Vec<ExecutorRequest> {
        let check = |owner: Option<&str>| {
            let own = runs.iter().filter(|run| run.owner.as_deref() == owner);
            let Some(owner) = owner else {
                // One that was not answered may still be on its way.
                let has_arrived = |run: &&&Run| {
                    run.state == State::Running || run.changed_at() + context.limits.heartbeat <= context.now
                };
                return ExecutorRequest::Check {
                    target: target.clone(),
                    runs: own.filter(has_arrived).map(|run| run.id).collect(),
                };
            };
            let unknown = own.filter(|run| run.state == State::Unknown && run.killing.is_none()).map(|run| run.id);
            let runs = self.start_request(owner, &unknown.take(REPEATED_AT_ONCE).collect::<Vec<_>>());
            ExecutorRequest::Confirm { target: target.clone(), runs }
        };
        runs.iter().map(|run| run.owner.as_deref()).collect::<BTreeSet<_>>().into_iter().map(check).collect()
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

    pub(super) fn on_confirmed(
        &mut self,
        address: &str,
        owner: &str,
        is_alive: Result<bool, CallError>,
        context: &SchedulerContext,
    ) {
        let Some(queue) = self.queues.get_mut(address) else { return };
        match is_alive {
            Ok(true) => queue.heard_at = context.now,
            // A node that has lost the store, or that this one cannot reach, may still be working.
            Err(error) if !error.is_closed_port() || context.executors.is_in_cluster(owner) => {}
            Ok(false) | Err(_) => {
                let is_its_own = |id| self.open.get(id).is_some_and(|run| run.owner.as_deref() == Some(owner));
                for sent in queue.runs.iter_mut().filter(|sent| is_its_own(sent.id)) {
                    sent.gone_at.get_or_insert(context.now);
                }
            }
        }
    }

    pub(super) fn send_kills(&mut self, context: &mut SchedulerContext) {
        if self.calls > 0 {
            return;
        }
        for address in self.queues.keys().cloned().collect::<Vec<_>>() {
            let queue = &self.queues[&address];
            let unkilled =
                queue.runs.iter().filter(|sent| sent.killed_at.is_none()).filter_map(|sent| self.open.get(sent.id));
            let marked: Vec<_> = unkilled.filter(|run| run.killing.is_some()).collect();
            let Some(&first) = marked.first() else { continue };
            let target = self.target(first);
            if queue.kill_at > context.now {
                self.wake(queue.kill_at);
            } else if first.owner.is_some() {
                let runs = marked.into_iter().filter(|run| run.owner.is_some()).map(delivery_of).collect();
                self.call(ExecutorRequest::Kill { target, runs }, context);
            } else {
                let reason = format!("killed with run {}: this executor kills all of a job's runs at once", first.id);
                if self.kill(queue.runs.iter().map(|sent| sent.id).collect(), &reason, context) {
                    self.call(ExecutorRequest::Kill { target, runs: Vec::new() }, context);
                }
            }
        }
    }

    pub(super) fn on_killed(
        &mut self,
        address: &str,
        runs: &[Delivery],
        answer: Result<(), CallError>,
        context: &SchedulerContext,
    ) {
        let Some(queue) = self.queues.get_mut(address) else { return };
        if let Err(error) = answer {
            tracing::warn!(job = self.name, address, %error, "a kill failed, and will be tried again");
            queue.kill_at = context.now + queue.kill_backoff.next_delay();
            return;
        }
        for sent in queue.runs.iter_mut().filter(|sent| runs.is_empty() || runs.iter().any(|it| it.run == sent.id)) {
            sent.killed_at.get_or_insert(context.now);
        }
    }
}
