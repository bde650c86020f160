//! One job's runs: how they begin, end and leave the history.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::{
    SchedulerContext, changes::Write, dispatch::Dispatcher, executor_queue::ExecutorQueue, flows::FlowStep,
    open_runs::OpenRuns,
};
use crate::{
    Problem, Schedule, shorten,
    workers::jobs::{
        admin::calls::{Call, Event, ExecutorRequest},
        job::Job,
        run::{BYTES_KEPT, Cause, Dependency, Outcome, Run, State},
        znodes::{self, Cursor, to_json},
    },
};

#[derive(Clone)]
pub(super) enum Definition {
    Missing,
    Invalid(String),
    Valid { job: Arc<Job>, schedule: Option<Arc<Schedule>>, written_at: Timestamp },
}

impl Definition {
    pub(super) fn of(job: Result<Option<Job>, Problem>, written_at: Timestamp) -> Self {
        let valid = |job: Job| {
            let schedule = job.validate()?.filter(|_| !job.paused).map(Arc::new);
            Ok(Self::Valid { job: Arc::new(job), schedule, written_at })
        };
        job.and_then(|job| job.map_or(Ok(Self::Missing), valid))
            .unwrap_or_else(|problem| Self::Invalid(problem.to_string()))
    }

    pub(super) fn job(&self) -> Option<&Arc<Job>> {
        if let Self::Valid { job, .. } = self { Some(job) } else { None }
    }

    pub(super) fn problem(&self) -> Option<&str> {
        if let Self::Invalid(problem) = self { Some(problem) } else { None }
    }

    pub(super) fn is_missing(&self) -> bool {
        matches!(self, Self::Missing)
    }
}

pub(super) struct JobState {
    pub(super) name: String,
    pub(super) definition: Definition,
    pub(super) revision: u64,
    pub(super) cursor: Cursor,
    is_stored: bool,
    /// The jobs that follow a run of this one, each after all that it waits for.
    pub(super) flow: Vec<FlowStep>,
    pub(super) open: OpenRuns,
    /// Since when each of these runs has had nowhere to go.
    pub(super) blocked_since: HashMap<u64, Timestamp>,
    /// The history, in the order that it ended, less the runs in `retryable`.
    finished: VecDeque<FinishedRun>,
    pub(super) retryable: BTreeMap<u64, Run>,
    /// By executor.
    pub(super) queues: BTreeMap<String, ExecutorQueue>,
    pub(super) dispatcher: Dispatcher,
    /// Sends, probes and kills under way. Others wait for them, so that runs keep their order and no kill overtakes one.
    pub(super) calls: usize,
    pub(super) wake_at: Timestamp,
}

struct FinishedRun {
    id: u64,
    /// The key that goes when the run does.
    key: Option<String>,
}

impl FinishedRun {
    fn of(run: Run) -> Self {
        Self { id: run.id, key: run.key.filter(|_| run.id == run.origin && run.key_until.is_none()) }
    }
}

impl JobState {
    pub(super) fn new(name: &str, cursor: Cursor) -> Self {
        Self {
            name: name.to_owned(),
            definition: Definition::Missing,
            revision: 0,
            cursor,
            is_stored: true,
            flow: Vec::new(),
            open: OpenRuns::default(),
            blocked_since: HashMap::new(),
            retryable: BTreeMap::new(),
            finished: VecDeque::new(),
            queues: BTreeMap::new(),
            dispatcher: Dispatcher::default(),
            calls: 0,
            wake_at: Timestamp::MIN,
        }
    }

    pub(super) fn unstored(name: &str) -> Self {
        Self { is_stored: false, ..Self::new(name, Cursor::default()) }
    }

    pub(super) fn load<'a>(
        &mut self,
        znodes: impl Iterator<Item = (&'a str, &'a [u8])>,
        context: &mut SchedulerContext,
    ) {
        let (mut open, mut finished) = (Vec::new(), Vec::new());
        for (id, data) in znodes.filter_map(|(id, data)| Some((id.parse().ok()?, data))) {
            match serde_json::from_slice(data).ok().filter(|run: &Run| run.id == id && run.job == self.name) {
                Some(run) if run.state.is_open() => open.push(run),
                Some(run) if run.retryable => drop(self.retryable.insert(id, run)),
                Some(run) => finished.push((run.ended_at, FinishedRun::of(run))),
                None => {
                    tracing::warn!(job = self.name, id, "a znode among the runs is not a run");
                    finished.push((None, FinishedRun { id, key: None }));
                }
            }
        }
        finished.sort_by_key(|(ended_at, run)| (*ended_at, run.id));
        context.finished += finished.len() + self.retryable.len();
        self.finished = finished.into_iter().map(|(_, run)| run).collect();
        open.sort_by_key(|run| (run.sent_at, run.id));
        for run in open {
            if run.state.is_in_flight() {
                self.queue(run.executor.as_deref().unwrap_or_default(), context).inherit(&run);
            }
            self.keep(run, context);
        }
    }

    pub(super) fn define(&mut self, definition: Definition, revision: u64, now: Timestamp) {
        if self.revision != revision {
            (self.definition, self.revision) = (definition, revision);
            self.wake(now);
        }
    }

    pub(super) fn step(&mut self, inbox_is_read: bool, context: &mut SchedulerContext) {
        self.wake_at = Timestamp::MAX;
        self.open.release_due(context.now);
        self.fire(context);
        self.watch_queues(inbox_is_read, context);
        match self.definition.job().cloned() {
            Some(job) => {
                self.admit(&job, context);
                self.send_kills(context);
                self.dispatch(&job, context);
            }
            None => {
                self.send_kills(context);
                self.end_undefined_runs(context);
            }
        }
        self.wake(self.open.next_delayed().map_or(Timestamp::MAX, |(time, _)| time));
        self.publish_queue(context);
        if !context.has_room() {
            self.wake(context.now);
        }
    }

    /// Stores what other nodes could otherwise learn only by reading every run.
    fn publish_queue(&mut self, context: &mut SchedulerContext) {
        let next = self.open.admitted.first().or(self.open.unadmitted.first()).copied();
        let later = || self.open.next_delayed().map(|(_, id)| id).or(self.open.iter().next().map(|run| run.id));
        let current = self.queues.values().filter_map(ExecutorQueue::first).min().or(next).or_else(later);
        if (self.cursor.open, self.cursor.current) != (self.open.len(), current) {
            (self.cursor.open, self.cursor.current) = (self.open.len(), current);
            self.save_cursor(context);
        }
    }

    /// Keeps waits at their true length when the wall clock is set.
    pub(super) fn on_clock_step(&mut self, step: SignedDuration, context: &SchedulerContext) {
        self.queues.values_mut().for_each(|queue| queue.shift_timers(step));
        self.blocked_since.values_mut().for_each(|time| *time += step);
        self.dispatcher.resume();
        let made_in_the_future =
            self.open.iter().filter(|run| run.created_at > context.now && run.not_before.is_some());
        for id in made_in_the_future.map(|run| run.id).collect::<Vec<_>>() {
            let Some(run) = self.open.remove(id) else { continue };
            let (created_at, not_before) = (run.created_at + step, run.not_before.map(|time| time + step));
            self.open.insert(Run { created_at, not_before, ..run }, context.now);
        }
        self.wake_at = Timestamp::MIN;
    }

    pub(super) fn handle_response(&mut self, event: Event, context: &mut SchedulerContext) {
        self.wake(context.now);
        if matches!(event, Event::SendEnded | Event::Probed { .. } | Event::Killed { .. }) {
            self.calls = self.calls.saturating_sub(1);
        }
        match event {
            Event::Sent { address, delivery, answer } => self.on_sent(&address, delivery, answer, context),
            Event::SendEnded => {}
            Event::Confirmed { address, owner, is_alive } => self.on_confirmed(&address, &owner, is_alive, context),
            Event::Probed { found, silent, some_were_busy } => self.on_probed(found, &silent, some_were_busy, context),
            Event::Killed { address, runs, answer } => self.on_killed(&address, &runs, answer, context),
            Event::Checked { address, runs, is_idle } => self.on_checked(&address, &runs, is_idle.ok(), context),
        }
    }

    pub(super) fn call(&mut self, request: ExecutorRequest, context: &mut SchedulerContext) {
        self.calls += usize::from(!matches!(request, ExecutorRequest::Check { .. } | ExecutorRequest::Confirm { .. }));
        context.changes.calls.push(Call { job: self.name.clone(), number: self.cursor.number, request });
    }

    pub(super) fn wake(&mut self, time: Timestamp) {
        self.wake_at = self.wake_at.min(time);
    }

    /// Whether nothing is left of the job.
    pub(super) fn is_removable(&self) -> bool {
        self.definition.is_missing() && self.open.len() + self.history_len() == 0 && self.calls == 0
    }

    pub(super) fn save_cursor(&mut self, context: &mut SchedulerContext) {
        let write = if std::mem::replace(&mut self.is_stored, true) { Write::Set } else { Write::Create };
        context.changes.write(znodes::job(&self.name), write(to_json(&self.cursor)));
    }

    pub(super) fn is_full(&self, context: &SchedulerContext) -> bool {
        self.limit_reached(context).or(context.limit_reached()).is_some()
    }

    pub(super) fn limit_reached(&self, context: &SchedulerContext) -> Option<String> {
        let most = context.limits.open_runs_of_a_job;
        (self.open.len() >= most).then(|| format!("{} has {most} open runs, which is the limit", self.name))
    }

    /// For the runs that nobody was promised. Triggers are refused before they are acknowledged instead.
    pub(super) fn add_within_limits(&mut self, run: Run, context: &mut SchedulerContext) {
        let (id, limit) = (run.id, self.limit_reached(context).or(context.limit_reached()));
        self.add(run, context);
        if limit.is_some() {
            self.end(id, State::Skipped, limit, context);
        }
    }

    pub(super) fn add(&mut self, run: Run, context: &mut SchedulerContext) {
        if !self.is_stored {
            self.save_cursor(context);
        }
        context.changes.write(znodes::run(&self.name, run.id), Write::Create(to_json(&run)));
        self.keep(run, context);
        self.wake(context.now);
    }

    pub(super) fn keep(&mut self, run: Run, context: &mut SchedulerContext) {
        context.job_of_run.insert(run.id, self.name.clone());
        context.param_bytes += run.param.len();
        context.flow_steps += usize::from(run.is_later_in_a_flow());
        self.open.insert(run, context.now);
    }

    pub(super) fn edit(&mut self, id: u64, context: &mut SchedulerContext, edit: impl FnOnce(&mut Run)) {
        if let Some(mut run) = self.open.remove(id) {
            edit(&mut run);
            context.save(&run);
            self.open.insert(run, context.now);
        }
    }

    /// Ends a run. Its retry follows if it gets one; or else, if it was the last of its shards, whatever waits for it.
    pub(super) fn end(&mut self, id: u64, state: State, message: Option<String>, context: &mut SchedulerContext) {
        let Some(mut run) = self.open.remove(id) else { return };
        context.job_of_run.remove(&id);
        context.param_bytes -= run.param.len();
        context.flow_steps -= usize::from(run.is_later_in_a_flow());
        self.blocked_since.remove(&id);
        self.leave_queue(&run);
        let is_failure = state.is_failure() && run.killing.is_none();
        if let Some(job) = self.definition.job().filter(|job| is_failure && run.attempt <= job.retries) {
            let not_before = Some(context.now + job.delay_after(run.attempt));
            let retry = Run { attempt: run.attempt + 1, not_before, ..run.follower(context.id_after(id), context.now) };
            run.followers.push(retry.id);
            self.add(retry, context);
        } else if state != State::Succeeded {
            run.retryable = is_failure || run.flow.is_some() || run.shard.is_some();
            self.mark_shard_failed(run.origin, true, context);
            context.tell_next(&run, Outcome::Failed);
        } else if !run.shard_failed && self.open.of_origin(run.origin).next().is_none() {
            context.tell_next(&run, Outcome::Succeeded);
            self.trigger_children(&mut run, context);
        }
        (run.state, run.ended_at, run.killing) = (state, Some(context.now), None);
        run.message = message.map(|text| shorten(&text, BYTES_KEPT));
        if let Some((job, notification)) =
            self.definition.job().filter(|job| !job.notify.is_empty()).and_then(|job| Some((job, run.notification()?)))
        {
            context.changes.notify(notification.store_for(&job.notify));
        }
        context.changes.ended.push(run.clone());
        context.finished += 1;
        self.archive(run, context);
        self.dispatcher.on_ended(id);
        self.wake(context.now);
    }

    pub(super) fn mark_shard_failed(&mut self, origin: u64, has_failed: bool, context: &mut SchedulerContext) {
        let siblings = self.open.of_origin(origin).filter(|run| run.shard_failed != has_failed);
        for sibling in siblings.map(|run| run.id).collect::<Vec<_>>() {
            self.edit(sibling, context, |sibling| sibling.shard_failed = has_failed);
        }
    }

    fn trigger_children(&self, parent: &mut Run, context: &mut SchedulerContext) {
        for name in self.definition.job().iter().flat_map(|job| &job.on_success) {
            let after = vec![Dependency { job: self.name.clone(), run: parent.id, outcome: Outcome::Succeeded }];
            let child = Run { after, ..Run::new(context.next_id(), name, Cause::Parent, "", context.now) };
            parent.triggered.push(child.reference());
            context.new_runs.push(child);
        }
    }

    /// Stores a run that has ended, and adds it to the history.
    pub(super) fn archive(&mut self, mut run: Run, context: &mut SchedulerContext) {
        if run.retryable {
            context.save(&run);
            self.retryable.insert(run.id, run);
        } else {
            run.param = shorten(&run.param, BYTES_KEPT);
            context.save(&run);
            self.finished.push_back(FinishedRun::of(run));
        }
    }

    pub(super) fn history_len(&self) -> usize {
        self.finished.len() + self.retryable.len()
    }

    pub(super) fn oldest_in_history(&self) -> Option<u64> {
        self.finished.front().map(|run| run.id).or(self.retryable.keys().next().copied())
    }

    /// Runs that can still be retried get up to half of the job's history, so that a flood of successes spares them.
    pub(super) fn forget_oldest(&mut self, context: &mut SchedulerContext) {
        let oldest = if self.retryable.len() > self.finished.len() {
            self.retryable.pop_first().map(|(_, run)| FinishedRun::of(run))
        } else {
            self.finished.pop_front()
        };
        let Some(FinishedRun { id, key }) = oldest else { return };
        context.finished -= 1;
        context.changes.write(znodes::run(&self.name, id), Write::Delete);
        if let Some(key) = key {
            context.changes.write(znodes::key(&self.name, &key), Write::Delete);
        }
        if self.is_removable() {
            self.wake(context.now);
        }
    }
}
