//! Every decision of the admin, with no input or output and no clock of its own.

mod admission;
mod changes;
mod dispatch;
mod executor_queue;
mod firing;
mod flows;
mod in_flight;
mod job_state;
mod open_runs;
mod routing;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};

pub(super) use self::changes::Changes;
use self::{
    changes::Write,
    flows::{FlowStep, FlowUpdate},
    job_state::{Definition, JobState},
};
use super::{calls::ExecutorResponse, executors::Executors};
use crate::{
    NodeInfo, Problem, check_name,
    store::Entries,
    workers::jobs::{
        graph::MOST_JOBS_IN_A_FLOW,
        ids::Ids,
        inbox::Message,
        job::{Job, graph_of},
        registration::Registration,
        run::Run,
        znodes::{self, Cursor, FULL, FullQueues, to_json},
    },
};

/// Clear of the numbers that another admin may have given the same executors.
const FIRST_NUMBER: i32 = 1_000_001;

/// Each open run is a znode, which ZooKeeper keeps in memory and a new admin must read.
pub(super) const MOST_OPEN_OF_A_JOB: usize = 60_000;
pub(super) const MOST_OPEN: usize = 100_000;
const MOST_PARAM_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) heartbeat: Duration,
    pub(super) expiry: Duration,
    pub(super) history: usize,
    pub(super) open_runs_of_a_job: usize,
    pub(super) open_runs: usize,
}

pub(super) struct Scheduler {
    jobs: BTreeMap<String, JobState>,
    context: SchedulerContext,
    next_number: i32,
    problems: Vec<String>,
    /// What the store says, once this admin has written it.
    full: Option<FullQueues>,
}

/// What all jobs share.
struct SchedulerContext {
    now: Timestamp,
    ids: Arc<Ids>,
    limits: Limits,
    executors: Executors,
    changes: Changes,
    /// The job of each open run.
    job_of_run: HashMap<u64, String>,
    /// Of the open runs.
    param_bytes: usize,
    /// How many open runs belong to the later jobs of flows.
    flow_steps: usize,
    finished: usize,
    /// What one job has decided for others. The scheduler passes it on within the same transaction.
    new_runs: Vec<Run>,
    flow_updates: VecDeque<FlowUpdate>,
}

impl Scheduler {
    pub(super) fn new(ids: Arc<Ids>, limits: Limits, now: Timestamp) -> Self {
        let context = SchedulerContext {
            now,
            ids,
            limits,
            executors: Executors::default(),
            changes: Changes::default(),
            job_of_run: HashMap::new(),
            param_bytes: 0,
            flow_steps: 0,
            finished: 0,
            new_runs: Vec::new(),
            flow_updates: VecDeque::new(),
        };
        Self { jobs: BTreeMap::new(), context, next_number: FIRST_NUMBER, problems: Vec::new(), full: None }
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
        self.plan_flows();
    }

    fn plan_flows(&mut self) {
        let graph = graph_of(self.jobs.iter().filter_map(|(name, job)| Some((name, &**job.definition.job()?))));
        for (name, job_state) in &mut self.jobs {
            let step =
                |job: &str| FlowStep { job: job.to_owned(), after: graph.after(job).map(str::to_owned).collect() };
            job_state.flow = graph.flow(name).into_iter().map(step).collect();
            if job_state.flow.len() >= MOST_JOBS_IN_A_FLOW {
                job_state.flow.truncate(MOST_JOBS_IN_A_FLOW - 1);
                self.problems.push(format!("{name}: only the first {MOST_JOBS_IN_A_FLOW} jobs of its flow are run"));
            }
        }
    }

    fn define_one(&mut self, name: &str, job: Result<Option<Job>, Problem>, revision: u64, written_at: Timestamp) {
        let now = self.context.now;
        self.job_state(name).0.define(Definition::of(job, written_at), revision, now);
    }

    pub(super) fn register(&mut self, entries: &Entries, nodes: Vec<NodeInfo>) {
        let registrations = entries.values().filter_map(|entry| Some((entry.json().ok()?, entry.written_at)));
        self.set_executors(registrations, nodes);
    }

    fn set_executors(&mut self, registrations: impl Iterator<Item = (Registration, Timestamp)>, nodes: Vec<NodeInfo>) {
        self.context.executors.replace(registrations, nodes);
        self.jobs.values_mut().filter(|job| job.open.len() > 0).for_each(|job| job.wake(self.context.now));
    }

    /// The wall clock, which now shows `now`, has been set by `step`.
    pub(super) fn on_clock_step(&mut self, now: Timestamp, step: SignedDuration) {
        self.context.now = now;
        self.jobs.values_mut().for_each(|job| job.on_clock_step(step, &self.context));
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
        loop {
            let is_done = self.apply_part_of(message);
            if !self.pass_on() || is_done || !self.context.has_room() {
                return is_done;
            }
        }
    }

    /// Stops when the transaction is full, or at a decision that affects other jobs. Returns whether all is done.
    fn apply_part_of(&mut self, message: &Message) -> bool {
        let (jobs, context, mut is_done) = (&mut self.jobs, &mut self.context, true);
        match message {
            Message::Trigger(run) if check_name(&run.job).is_ok() => {
                let (job, context) = self.job_state(&run.job);
                context.changes.triggers.push(run.job.clone());
                job.add(Run::clone(run), context);
            }
            Message::Trigger(run) => tracing::warn!(job = run.job, "dropping a trigger that names no job"),
            Message::Callback { run, state, message } => {
                if let Some(job) = context.job_of_run.get(run).and_then(|job| jobs.get_mut(job)) {
                    job.record_result(*run, *state, message.clone(), context);
                }
            }
            Message::Kill { job, run } => {
                is_done = jobs.get_mut(job).is_none_or(|job| job.kill_on_request(*run, context))
            }
            Message::Stopped { owner } => is_done = jobs.values_mut().all(|job| job.on_node_stopped(owner, context)),
            Message::Retry { job, run, before } => {
                is_done = jobs.get_mut(job).is_none_or(|job| job.retry_on_request(*run, *before, context));
            }
        }
        is_done
    }

    /// Removes an entry from the inbox, in the transaction that stores what came of it. What a newer release wrote
    /// stays there, for an admin that can read it.
    pub(super) fn consume(&mut self, path: &str, remainder: Option<Vec<u8>>) {
        self.context.changes.write(path.to_owned(), remainder.map_or(Write::Delete, Write::Set));
    }

    pub(super) fn handle_response(&mut self, ExecutorResponse { job, event }: ExecutorResponse) {
        if let Some(job) = self.jobs.get_mut(&job) {
            job.handle_response(event, &mut self.context);
        }
        self.pass_on();
    }

    /// Does what is due. Nothing is given up for lost unless `inbox_is_read`: its result may be waiting in the inbox.
    pub(super) fn step(&mut self, inbox_is_read: bool) {
        self.trim_history();
        let mut due: Vec<_> = self.jobs.values().filter(|job| job.wake_at <= self.context.now).collect();
        due.sort_by_key(|job| job.wake_at);
        let mut due: VecDeque<_> = due.into_iter().map(|job| job.name.clone()).collect();
        while let Some(name) = due.pop_front() {
            let context = &mut self.context;
            let Some(job) = self.jobs.get_mut(&name).filter(|_| context.has_room()) else { break };
            if job.cursor.number == 0 {
                job.cursor.number = self.next_number;
                self.next_number = self.next_number.saturating_add(1);
                job.save_cursor(context);
            }
            job.step(inbox_is_read, context);
            if job.is_removable() {
                self.jobs.remove(&name);
                context.changes.write(znodes::job(&name), Write::Delete);
            }
            // A decision that affects other jobs has cut its step short.
            if self.pass_on() && self.jobs.contains_key(&name) {
                due.push_back(name);
            }
        }
        self.trim_history();
        self.publish_full_queues();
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
        self.context.job_of_run.len()
    }

    /// What is wrong with definitions that were written by hand.
    pub(super) fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Applies what jobs have decided for one another, and returns whether there was anything.
    fn pass_on(&mut self) -> bool {
        let has_any = !(self.context.new_runs.is_empty() && self.context.flow_updates.is_empty());
        for mut run in std::mem::take(&mut self.context.new_runs).into_iter().filter(|run| check_name(&run.job).is_ok())
        {
            let (job, context) = self.job_state(&run.job);
            if let Some(definition) = job.definition.job().filter(|_| run.param.is_empty()) {
                run.param.clone_from(&definition.param);
            }
            // A flow that has begun is not cut short by the limits.
            if run.flow.is_some() { job.add(run, context) } else { job.add_within_limits(run, context) }
        }
        while let Some(update) = self.context.flow_updates.pop_front() {
            if let Some(job) = self.jobs.get_mut(&update.target.job) {
                job.apply_flow_update(&update, &mut self.context);
            }
        }
        has_any
    }

    fn publish_full_queues(&mut self) {
        let limit = |job: &JobState| job.limit_reached(&self.context).map(|limit| (job.name.clone(), limit));
        let full =
            FullQueues { all: self.context.limit_reached(), jobs: self.jobs.values().filter_map(limit).collect() };
        if self.full.as_ref() != Some(&full) {
            self.context.changes.write(FULL.to_owned(), Write::Set(to_json(&full)));
            self.full = Some(full);
        }
    }

    fn job_state(&mut self, name: &str) -> (&mut JobState, &mut SchedulerContext) {
        let job_state = self.jobs.entry(name.to_owned()).or_insert_with(|| JobState::unstored(name));
        (job_state, &mut self.context)
    }

    /// Removed jobs lose their runs first, and then whichever has the most, so that a busy job crowds out no other.
    fn trim_history(&mut self) {
        while self.context.finished > self.context.limits.history && self.context.changes.has_room() {
            let rank =
                |job: &JobState| (job.definition.is_missing(), job.history_len(), Reverse(job.oldest_in_history()));
            let jobs = self.jobs.values_mut().filter(|job| job.history_len() > 0);
            let Some(job_state) = jobs.max_by_key(|job_state| rank(job_state)) else { return };
            job_state.forget_oldest(&mut self.context);
        }
    }
}

impl SchedulerContext {
    /// Whether another decision fits the transaction. One that affects other jobs may be as large as a whole flow, so it
    /// is the last before the scheduler has passed it on and its size is known.
    fn has_room(&self) -> bool {
        self.changes.has_room() && self.new_runs.is_empty() && self.flow_updates.is_empty()
    }

    fn limit_reached(&self) -> Option<String> {
        if self.job_of_run.len() >= self.limits.open_runs {
            return Some(format!("{} runs are open, which is the limit", self.limits.open_runs));
        }
        let limit = || format!("the open runs have {} MiB of parameters, which is the limit", MOST_PARAM_BYTES >> 20);
        (self.param_bytes >= MOST_PARAM_BYTES).then(limit)
    }

    fn next_id(&self) -> u64 {
        self.ids.next(self.now)
    }

    /// For a run that follows `earlier`. Readers order the runs of a flow, and a run's attempts, by their ids.
    fn id_after(&self, earlier: u64) -> u64 {
        self.ids.next_after(earlier, self.now)
    }

    fn save(&mut self, run: &Run) {
        self.changes.write(znodes::run(&run.job, run.id), Write::Set(to_json(run)));
    }
}
