//! The elected task that fires schedules, sends runs to executors and keeps their history.
//!
//! It works in rounds. The [scheduler](Scheduler) decides, one fenced transaction stores what it decided, and only then are
//! executors called. So a run that may have been sent is always marked in the store, and no later admin starts it twice.

mod calls;
mod executors;
mod inbox_reader;
mod routes;
mod scheduler;
mod sweep;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

pub(super) use self::routes::routes;
use self::{
    calls::ExecutorResponse,
    inbox_reader::{InboxPosition, InboxReader},
    scheduler::{Changes, Limits, MOST_OPEN, MOST_OPEN_OF_A_JOB, Scheduler},
};
use super::{
    inbox::fresh_ids,
    job::JobKind,
    job_metrics::JobMetrics,
    protocol::ExecutorClient,
    settings::{ExecutorSettings, JobSettings},
    znodes::{self, EXECUTORS, FULL, INBOX, RUNS},
};
use crate::{
    Cluster, CommitError, Error, Failure, Node, Report, Settings, Term, Worker, check_name,
    store::{Mirror, Store, StoreError},
};

pub(super) const TASK: &str = "admin";

/// So that a wall clock that was set, or a machine that slept, is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Definitions and registrations are read whole, so a burst of changes is taken at this pace.
const REREAD_EVERY: Duration = Duration::from_millis(50);
/// The wall clock has been set if it gains or loses this much against the monotonic one in a round.
const CLOCK_STEP: SignedDuration = SignedDuration::from_secs(1);
const JOBS_LOADED_AT_ONCE: usize = 32;

pub(super) struct Admin;

/// Fires schedules and sends runs to executors. Nodes make its one task themselves.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Config {}

impl Worker for Admin {
    const GROUP: &'static str = "jobs";
    type Config = Config;
    type Checkpoint = InboxPosition;

    async fn run(&self, _: Config, term: Term<InboxPosition>) -> Result<(), Failure> {
        if term.name() != TASK {
            return Err(Failure::permanent(format!("a cluster has one admin, jobs/{TASK}; remove this task")));
        }
        let node = term.node().clone();
        let (Some(settings), Some(client)) =
            (node.settings().get::<ExecutorSettings>(), node.state::<ExecutorClient>())
        else {
            return Err(Failure::retry("this node has no executors.token"));
        };
        let mut sweeper = JoinSet::new();
        let admin = AdminLoop::begin(term, &node, settings, client).await?;
        sweeper.spawn(sweep::keys(node.store().clone()));
        sweeper.spawn(sweep::registrations(node.store().clone(), admin.registrations.clone(), settings.expiry()));
        admin.run(&node).await
    }

    fn runs_on(&self, settings: &Settings) -> bool {
        settings.get::<ExecutorSettings>().is_some()
    }
}

/// A cluster gets an admin with the first node that could be one.
pub(super) async fn ensure_task(node: &Node) -> Result<(), Error> {
    if node.runs(Admin::GROUP) {
        node.catalog().ensure_task(Admin::GROUP, TASK, json!({})).await?;
        node.spawn(declare_job_metrics(node.clone()));
    }
    Ok(())
}

/// A standby's series must be at zero before it takes over, or a rate would miss what the failover cost.
async fn declare_job_metrics(node: Node) {
    let mut definitions = node.catalog().follow::<JobKind>();
    while let Some(metrics) = node.state::<JobMetrics>() {
        metrics.declare_jobs(definitions.entries().keys());
        definitions.changed().await;
    }
}

struct AdminLoop {
    term: Term<InboxPosition>,
    client: Arc<ExecutorClient>,
    scheduler: Scheduler,
    inbox: InboxReader,
    metrics: Arc<JobMetrics>,
    definitions: Mirror,
    registrations: Mirror,
    cluster: Cluster,
    reread_at: Instant,
    /// The two clocks, as they were last read.
    clocks: (Timestamp, Instant),
    calls: JoinSet<Vec<ExecutorResponse>>,
    responses: VecDeque<ExecutorResponse>,
}

impl AdminLoop {
    async fn begin(
        term: Term<InboxPosition>,
        node: &Node,
        settings: &ExecutorSettings,
        client: Arc<ExecutorClient>,
    ) -> Result<Self, Failure> {
        let history = JobSettings::of(node.settings()).history;
        let limits = Limits {
            heartbeat: *settings.heartbeat,
            expiry: settings.expiry(),
            history,
            open_runs_of_a_job: MOST_OPEN_OF_A_JOB,
            open_runs: MOST_OPEN,
        };
        let mut scheduler = Scheduler::new(fresh_ids(node).await?, limits, Timestamp::now());
        let (mut definitions, mut registrations) = (node.catalog().follow::<JobKind>(), node.store().mirror(EXECUTORS));
        load(node.store(), &mut scheduler).await?;
        tokio::join!(definitions.loaded(), registrations.loaded());
        let inbox = InboxReader::new(term.checkpoint().clone());
        let (reread_at, calls, responses) = (Instant::now(), JoinSet::new(), VecDeque::new());
        let (cluster, clocks) = (node.cluster(), (Timestamp::now(), Instant::now()));
        Ok(Self {
            metrics: node.state().unwrap_or_default(),
            cluster,
            clocks,
            term,
            client,
            scheduler,
            inbox,
            definitions,
            registrations,
            reread_at,
            calls,
            responses,
        })
    }

    async fn run(mut self, node: &Node) -> Result<(), Failure> {
        self.read_definitions(node);
        self.read_executors();
        while !self.term.is_stopping() {
            self.inbox.read(node.store()).await?;
            fresh_ids(node).await?;
            // Whoever edits a job and then triggers it expects the edit to apply, so this cannot wait for the pace.
            if !self.inbox.is_drained() && self.definitions.changed().now_or_never().is_some() {
                self.read_definitions(node);
            }
            // Nor may a run go to a node that has just been drained, or that lacks a handler which another has just brought.
            if !self.inbox.is_drained()
                && self.registrations.changed().now_or_never().or(self.cluster.changed().now_or_never()).is_some()
            {
                self.read_executors();
            }
            self.handle_responses()?;
            self.inbox.feed(&mut self.scheduler);
            self.scheduler.step(self.inbox.is_drained());
            self.apply_changes().await?;
            self.wait_for_work(node).await?;
        }
        // Learning how the last calls went spares the successor runs of unknown outcome.
        while let Some(responses) = self.calls.join_next().await {
            self.responses.extend(responses?);
        }
        while !self.responses.is_empty() {
            self.handle_responses()?;
            self.apply_changes().await?;
        }
        Ok(())
    }

    fn read_definitions(&mut self, node: &Node) {
        let read = |name: &str| node.catalog().get::<JobKind>(name);
        let entries = self.definitions.entries();
        self.scheduler.define(&entries, read);
        self.metrics.declare_jobs(entries.keys());
    }

    fn read_executors(&mut self) {
        self.scheduler.register(&self.registrations.entries(), self.cluster.nodes());
    }

    fn read_clock(&mut self) {
        let (now, instant) = (Timestamp::now(), Instant::now());
        let step = now.duration_since(self.clocks.0 + (instant - self.clocks.1));
        if step.abs() > CLOCK_STEP {
            tracing::warn!("the clock was set by {step:#}");
            self.scheduler.on_clock_step(now, step);
        }
        self.clocks = (now, instant);
        self.scheduler.set_time(now);
    }

    fn handle_responses(&mut self) -> Result<(), Failure> {
        while let Some(responses) = self.calls.try_join_next() {
            self.responses.extend(responses?);
        }
        self.read_clock();
        while self.scheduler.has_room()
            && let Some(responses) = self.responses.pop_front()
        {
            self.scheduler.handle_response(responses);
        }
        Ok(())
    }

    async fn apply_changes(&mut self) -> Result<(), Failure> {
        let mut changes = self.scheduler.take_changes();
        let mut report = Report::default();
        (report.lag, report.notes) = (Some(self.scheduler.open_runs() as u64), self.scheduler.problems().to_vec());
        if self.inbox.unknown > 0 {
            let count = self.inbox.unknown;
            report.notes.push(format!("{count} requests from a newer hotseat wait in the inbox; upgrade this node"));
        }
        self.term.report(report);
        self.commit(&mut changes).await?;
        for call in changes.calls {
            self.calls.spawn(call.make(self.client.clone(), self.term.handle()));
        }
        changes.triggers.iter().for_each(|job| self.metrics.triggered(job));
        changes.accepted.into_iter().for_each(JobMetrics::accepted);
        changes.ended.iter().for_each(|run| self.metrics.ended(run));
        changes.misfires.iter().for_each(|(job, firings)| self.metrics.misfired(job, *firings));
        Ok(())
    }

    async fn commit(&mut self, changes: &mut Changes) -> Result<(), CommitError> {
        while changes.has_writes() {
            match self.term.commit_with(self.inbox.progress(), changes.ops()).await {
                // What was deleted by hand need not be deleted again. But an inbox entry that is gone was taken in.
                Err(CommitError::Store(StoreError::Refused { path, .. }))
                    if !path.starts_with(INBOX) && changes.skip_delete(&path) => {}
                committed => return committed,
            }
        }
        Ok(())
    }

    async fn wait_for_work(&mut self, node: &Node) -> Result<(), Failure> {
        let is_behind = !self.responses.is_empty() || !self.inbox.is_drained();
        let pause =
            if is_behind { Duration::ZERO } else { self.scheduler.idle_for(Timestamp::now()).min(LONGEST_SLEEP) };
        let reread_at = self.reread_at;
        let paced = async |mirror: &mut Mirror| {
            if reread_at > Instant::now() {
                sleep_until(reread_at).await;
            }
            mirror.changed().await;
        };
        tokio::select! {
            () = self.term.stopped() => {}
            () = paced(&mut self.definitions) => {
                self.read_definitions(node);
                self.reread_at = Instant::now() + REREAD_EVERY;
            }
            () = paced(&mut self.registrations) => {
                self.read_executors();
                self.reread_at = Instant::now() + REREAD_EVERY;
            }
            () = self.cluster.changed() => self.read_executors(),
            Some(responses) = self.calls.join_next() => self.responses.extend(responses?),
            () = self.inbox.arrival() => {}
            // A timer of no length still waits for the runtime's next tick.
            () = async { if !pause.is_zero() { sleep(pause).await } } => {}
        }
        Ok(())
    }
}

async fn load(store: &Store, scheduler: &mut Scheduler) -> Result<(), StoreError> {
    tokio::try_join!(store.ensure(RUNS), store.ensure(FULL))?;
    store.sync().await?;
    let jobs = store.list(RUNS).await?.into_iter().filter(|(name, _)| check_name(name).is_ok());
    let read = |(name, cursor): (String, _)| async move {
        store.list(&znodes::job(&name)).await.map(|runs| (name, cursor, runs))
    };
    let mut jobs = stream::iter(jobs.map(read).collect::<Vec<_>>()).buffer_unordered(JOBS_LOADED_AT_ONCE);
    while let Some((name, cursor, runs)) = jobs.try_next().await? {
        scheduler.load(&name, &cursor.data, runs.iter().map(|(id, entry)| (id.as_str(), entry.data.as_slice())));
    }
    Ok(())
}
