//! Every decision of the admin, with no input or output and no clock of its own.

mod admission;
mod changes;
mod dispatch;
mod firing;
mod in_flight;
mod job_state;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

pub(super) use self::changes::Changes;
use self::{
    changes::Write,
    job_state::{Definition, JobState},
};
use super::{calls::ExecutorResponse, executors::Executors};
use crate::{
    Problem, check_name,
    store::Entries,
    workers::jobs::{
        ids::Ids,
        inbox::Message,
        job::Job,
        layout::{self, Cursor, to_json},
        run::{Cause, Run},
    },
};

/// Clear of the numbers that another admin may have given the same executors.
const FIRST_NUMBER: i32 = 1_000_001;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) heartbeat: Duration,
    pub(super) expiry: Duration,
    pub(super) history: usize,
}

pub(super) struct Scheduler {
    jobs: BTreeMap<String, JobState>,
    context: SchedulerContext,
    next_number: i32,
    problems: Vec<String>,
}

/// What all jobs share.
struct SchedulerContext {
    now: Timestamp,
    ids: Arc<Ids>,
    limits: Limits,
    executors: Executors,
    changes: Changes,
    /// The job of each open run.
    owners: HashMap<u64, String>,
    finished: usize,
}

impl Scheduler {
    pub(super) fn new(ids: Arc<Ids>, limits: Limits, now: Timestamp) -> Self {
        let (executors, changes) = (Executors::default(), Changes::default());
        let context = SchedulerContext { now, ids, limits, executors, changes, owners: HashMap::new(), finished: 0 };
        Self { jobs: BTreeMap::new(), context, next_number: FIRST_NUMBER, problems: Vec::new() }
    }

    /// Takes over a job's znodes from the last admin.
    pub(super) fn load<'a>(&mut self, name: &str, cursor: &[u8], runs: impl Iterator<Item = (&'a str, &'a [u8])>) {
        let cursor: Cursor = serde_json::from_slice(cursor).unwrap_or_default();
        self.next_number = self.next_number.max(cursor.number.saturating_add(1));
        let mut job_state = JobState::new(name, cursor);
        job_state.load(runs, &mut self.context);
        self.jobs.insert(name.to_owned(), job_state);
    }

    pub(super) fn define(&mut self, entries: &Entries, read: impl Fn(&str) -> Result<Option<Job>, Problem>) {
        for (name, job_state) in &mut self.jobs {
            if !entries.contains_key(name) {
                job_state.define(Definition::Missing, 0, self.context.now);
            }
        }
        for (name, entry) in entries.iter().filter(|(name, _)| check_name(name).is_ok()) {
            if self.jobs.get(name).is_none_or(|job_state| job_state.revision != entry.revision) {
                self.define_one(name, read(name), entry.revision, entry.written_at);
            }
        }
        let problem = |job_state: &JobState| {
            job_state.definition.problem().map(|problem| format!("{}: {problem}", job_state.name))
        };
        self.problems = self.jobs.values().filter_map(problem).collect();
    }

    fn define_one(&mut self, name: &str, job: Result<Option<Job>, Problem>, revision: u64, written_at: Timestamp) {
        let now = self.context.now;
        self.job_state(name).0.define(Definition::of(job, written_at), revision, now);
    }

    pub(super) fn register(&mut self, entries: &Entries) {
        self.context
            .executors
            .replace(entries.values().filter_map(|entry| Some((entry.json().ok()?, entry.written_at))));
    }

    pub(super) fn set_time(&mut self, now: Timestamp) {
        self.context.now = now;
    }

    /// Whether the next transaction can take another message, or more responses. Half of it is kept for the step, so that a
    /// flood of triggers stops neither schedules nor the trimming of the history.
    pub(super) fn has_room(&self) -> bool {
        self.context.changes.is_half_empty()
    }

    /// Whether the message is done with. If not, it wants another turn once there is room.
    pub(super) fn apply_message(&mut self, message: &Message) -> bool {
        match message {
            Message::Trigger(run) if check_name(&run.job).is_ok() => {
                self.context.changes.triggers += 1;
                self.add(Run::clone(run));
            }
            Message::Trigger(run) => tracing::warn!(job = run.job, "dropping a trigger that names no job"),
            Message::Callback { run, state, message } => {
                let job_state = self.context.owners.get(run).and_then(|job| self.jobs.get_mut(job));
                let children = job_state
                    .map(|job_state| job_state.record_result(*run, *state, message.clone(), &mut self.context));
                children.iter().flatten().for_each(|child| self.trigger_child(child));
            }
            Message::Kill { job, run } => {
                return self
                    .jobs
                    .get_mut(job)
                    .is_none_or(|job_state| job_state.kill_on_request(*run, &mut self.context));
            }
        }
        true
    }

    /// Removes an entry from the inbox, in the transaction that stores what came of it.
    pub(super) fn consume(&mut self, path: &str) {
        self.context.changes.write(path.to_owned(), Write::Delete);
    }

    pub(super) fn handle_response(&mut self, ExecutorResponse { job, event }: ExecutorResponse) {
        if let Some(job_state) = self.jobs.get_mut(&job) {
            job_state.handle_response(event, &mut self.context);
        }
    }

    /// Does what is due. Nothing is given up for lost unless `inbox_is_read`: its result may be waiting in the inbox.
    pub(super) fn step(&mut self, inbox_is_read: bool) {
        self.trim_history();
        let context = &mut self.context;
        let mut due: Vec<_> = self.jobs.values_mut().filter(|job_state| job_state.wake_at <= context.now).collect();
        due.sort_by_key(|job_state| job_state.wake_at);
        let mut removable = Vec::new();
        for job_state in due {
            if !context.changes.has_room() {
                break;
            }
            if job_state.cursor.number == 0 {
                job_state.cursor.number = self.next_number;
                self.next_number = self.next_number.saturating_add(1);
                job_state.save_cursor(context);
            }
            job_state.step(inbox_is_read, context);
            removable.extend(job_state.is_removable().then(|| job_state.name.clone()));
        }
        for job_state in removable.iter().filter_map(|name| self.jobs.remove(name)) {
            self.context.changes.write(layout::job(&job_state.name), Write::Delete);
        }
        self.trim_history();
    }

    pub(super) fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.context.changes)
    }

    /// How long until the next step is due.
    pub(super) fn idle_for(&self, now: Timestamp) -> Duration {
        if self.context.finished > self.context.limits.history {
            return Duration::ZERO;
        }
        let next = self.jobs.values().map(|job_state| job_state.wake_at).min().unwrap_or(Timestamp::MAX);
        next.duration_since(now).try_into().unwrap_or_default()
    }

    pub(super) fn open_runs(&self) -> usize {
        self.context.owners.len()
    }

    /// What is wrong with definitions that were written by hand.
    pub(super) fn problems(&self) -> &[String] {
        &self.problems
    }

    fn add(&mut self, run: Run) {
        let (job_state, context) = self.job_state(&run.job);
        job_state.add_within_limits(run, context);
    }

    fn trigger_child(&mut self, name: &str) {
        if check_name(name).is_ok() {
            let param =
                self.jobs.get(name).and_then(|job_state| job_state.definition.job()).map_or("", |job| &job.param);
            self.add(Run::new(self.context.next_id(), name, Cause::Parent, param, self.context.now));
        }
    }

    fn job_state(&mut self, name: &str) -> (&mut JobState, &mut SchedulerContext) {
        let job_state = self.jobs.entry(name.to_owned()).or_insert_with(|| JobState::unstored(name));
        (job_state, &mut self.context)
    }

    /// Removed jobs lose their runs first, and then whichever has the most, so that a busy job crowds out no other.
    fn trim_history(&mut self) {
        while self.context.finished > self.context.limits.history && self.context.changes.has_room() {
            let rank = |job_state: &JobState| {
                (job_state.definition.is_missing(), job_state.finished.len(), Reverse(job_state.finished[0].id))
            };
            let jobs = self.jobs.values_mut().filter(|job_state| !job_state.finished.is_empty());
            let Some(job_state) = jobs.max_by_key(|job_state| rank(job_state)) else { return };
            job_state.forget_oldest(&mut self.context);
        }
    }
}

impl SchedulerContext {
    fn next_id(&self) -> u64 {
        self.ids.next(self.now)
    }

    fn save(&mut self, run: &Run) {
        self.changes.write(layout::run(&run.job, run.id), Write::Set(to_json(run)));
    }
}
