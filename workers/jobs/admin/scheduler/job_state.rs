//! One job's runs: how they begin, end and leave the history.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;

use super::{SchedulerContext, changes::Write, dispatch::Dispatcher, in_flight::ExecutorQueue};
use crate::{
    Problem,
    workers::{
        jobs::{
            admin::calls::{Call, Event, ExecutorRequest},
            job::Job,
            layout::{self, Cursor, to_json},
            run::{BYTES_KEPT, Run, State},
            schedule::Schedule,
        },
        text::shorten,
    },
};

/// With the history, a listing of the job's znodes stays under ZooKeeper's 1 MB.
pub(super) const MOST_OPEN_OF_A_JOB: usize = 10_000;
pub(super) const MOST_OPEN: usize = 50_000;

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
    pub(super) open: BTreeMap<u64, OpenRun>,
    /// In the order that they ended.
    pub(super) finished: VecDeque<FinishedRun>,
    /// By executor.
    pub(super) queues: BTreeMap<String, ExecutorQueue>,
    pub(super) dispatcher: Dispatcher,
    /// Sends, probes and kills under way. Others wait for them, so that runs keep their order and no kill overtakes one.
    pub(super) calls: usize,
    pub(super) wake_at: Timestamp,
}

/// A run that has yet to end, with what only this admin knows of it.
pub(super) struct OpenRun {
    pub(super) run: Run,
    /// Whether a scheduled run was stored in time, and so is past the misfire policy.
    pub(super) is_on_time: bool,
    /// Since when it has had nowhere to go.
    pub(super) blocked_since: Option<Timestamp>,
    /// Whether an executor that it was meant for could not be reached.
    pub(super) was_undeliverable: bool,
}

pub(super) struct FinishedRun {
    pub(super) id: u64,
    key: Option<String>,
}

impl JobState {
    pub(super) fn new(name: &str, cursor: Cursor) -> Self {
        Self {
            name: name.to_owned(),
            definition: Definition::Missing,
            revision: 0,
            cursor,
            is_stored: true,
            open: BTreeMap::new(),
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
                Some(run) => finished.push((run.ended_at, FinishedRun { id, key: run.key })),
                None => {
                    tracing::warn!(job = self.name, id, "a znode among the runs is not a run");
                    finished.push((None, FinishedRun { id, key: None }));
                }
            }
        }
        finished.sort_by_key(|(ended_at, run)| (*ended_at, run.id));
        context.finished += finished.len();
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
        if !context.changes.has_room() {
            self.wake(context.now);
        }
    }

    pub(super) fn handle_response(&mut self, event: Event, context: &mut SchedulerContext) {
        self.wake(context.now);
        if matches!(event, Event::SendEnded | Event::Probed { .. } | Event::Killed { .. }) {
            self.calls = self.calls.saturating_sub(1);
        }
        match event {
            Event::Sent { run, answer } => self.on_sent(run, answer, context),
            Event::Withheld { run } => self.requeue(run, context),
            Event::SendEnded => {}
            Event::Probed { found, silent, some_were_busy } => self.on_probed(found, &silent, some_were_busy, context),
            Event::Killed { address, answer } => self.on_killed(&address, answer, context),
            Event::Checked { address, runs, is_idle } => self.on_checked(&address, &runs, is_idle.ok(), context),
        }
    }

    pub(super) fn call(&mut self, request: ExecutorRequest, context: &mut SchedulerContext) {
        self.calls += usize::from(!matches!(request, ExecutorRequest::Check { .. }));
        context.changes.calls.push(Call { job: self.name.clone(), number: self.cursor.number, request });
    }

    pub(super) fn wake(&mut self, time: Timestamp) {
        self.wake_at = self.wake_at.min(time);
    }

    /// Whether nothing is left of the job.
    pub(super) fn is_removable(&self) -> bool {
        self.definition.is_missing() && self.open.is_empty() && self.finished.is_empty() && self.calls == 0
    }

    pub(super) fn save_cursor(&mut self, context: &mut SchedulerContext) {
        let write = if std::mem::replace(&mut self.is_stored, true) { Write::Set } else { Write::Create };
        context.changes.write(layout::job(&self.name), write(to_json(&self.cursor)));
    }

    pub(super) fn is_full(&self, context: &SchedulerContext) -> bool {
        self.open.len() >= MOST_OPEN_OF_A_JOB || context.owners.len() >= MOST_OPEN
    }

    pub(super) fn add_within_limits(&mut self, run: Run, context: &mut SchedulerContext) {
        let (id, is_full) = (run.id, self.is_full(context));
        self.add(run, context);
        if is_full {
            let limit = format!("the limit is {MOST_OPEN_OF_A_JOB} open runs of a job, and {MOST_OPEN} of all jobs");
            self.end(id, State::Skipped, Some(limit), context);
        }
    }

    pub(super) fn add(&mut self, run: Run, context: &mut SchedulerContext) {
        if !self.is_stored {
            self.save_cursor(context);
        }
        context.changes.write(layout::run(&self.name, run.id), Write::Create(to_json(&run)));
        self.keep(run, context);
        self.wake(context.now);
    }

    fn keep(&mut self, run: Run, context: &mut SchedulerContext) {
        context.owners.insert(run.id, self.name.clone());
        self.open.insert(run.id, OpenRun { run, is_on_time: false, blocked_since: None, was_undeliverable: false });
    }

    pub(super) fn edit(&mut self, id: u64, context: &mut SchedulerContext, edit: impl FnOnce(&mut Run)) {
        if let Some(OpenRun { run, .. }) = self.open.get_mut(&id) {
            edit(run);
            context.save(run);
        }
    }

    /// The ids of the open runs that match, oldest first.
    pub(super) fn select(&self, matches: impl Fn(&OpenRun) -> bool) -> Vec<u64> {
        self.open.values().filter(|open| matches(open)).map(|open| open.run.id).collect()
    }

    /// Ends a run, and queues its retry if it gets one.
    pub(super) fn end(&mut self, id: u64, state: State, message: Option<String>, context: &mut SchedulerContext) {
        let Some(OpenRun { mut run, .. }) = self.open.remove(&id) else { return };
        context.owners.remove(&id);
        self.leave_queue(&run);
        let may_retry = |job: &&Arc<Job>| state.is_failure() && run.killing.is_none() && run.attempt <= job.retries;
        if let Some(job) = self.definition.job().filter(may_retry) {
            let not_before = Some(context.now + job.delay_after(run.attempt));
            let retry = Run { attempt: run.attempt + 1, not_before, ..run.follower(context.next_id(), context.now) };
            run.followers.push(retry.id);
            self.add(retry, context);
        } else if state != State::Succeeded && run.shard.is_some() {
            for sibling in self.select(|open| open.run.origin == run.origin && !open.run.shard_failed) {
                self.edit(sibling, context, |sibling| sibling.shard_failed = true);
            }
        }
        (run.state, run.ended_at, run.killing) = (state, Some(context.now), None);
        (run.message, run.param) = (message.map(|text| shorten(&text, BYTES_KEPT)), shorten(&run.param, BYTES_KEPT));
        context.save(&run);
        self.finished.push_back(FinishedRun { id, key: run.key.clone() });
        context.finished += 1;
        context.changes.ended.push(run);
        self.dispatcher.resume();
        self.wake(context.now);
    }

    pub(super) fn forget_oldest(&mut self, context: &mut SchedulerContext) {
        let Some(FinishedRun { id, key }) = self.finished.pop_front() else { return };
        context.finished -= 1;
        context.changes.write(layout::run(&self.name, id), Write::Delete);
        if let Some(key) = key {
            context.changes.write(layout::key(&self.name, &key), Write::Delete);
        }
        if self.is_removable() {
            self.wake(context.now);
        }
    }
}
