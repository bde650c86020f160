//! Listing jobs and executors.

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::history;
use crate::{
    ApiError, Node, Problem,
    openapi::DateTime,
    store::{Store, StoreError},
    workers::jobs::{
        job::{Job, JobKind},
        registration::{Availability, Registration},
        run::Run,
        settings::ExecutorSettings,
        znodes::{self, Cursor, EXECUTORS, READS_AT_ONCE, RUNS},
    },
};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobStatus {
    pub(crate) name: String,
    pub(crate) app: String,
    pub(crate) handler: String,
    pub(crate) description: Option<String>,
    pub(crate) schedule: Option<String>,
    pub(crate) paused: bool,
    #[schemars(with = "Option<DateTime>")]
    pub(crate) next_firing: Option<Timestamp>,
    pub(crate) last_run: Option<Run>,
    /// How many runs have yet to end.
    #[serde(default)]
    pub(crate) open_runs: usize,
    /// The open run that says most about the job: one that is running, or else the next to run.
    #[serde(default)]
    pub(crate) current_run: Option<Run>,
    /// What is wrong with a definition that was written to the store by hand.
    pub(crate) error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ExecutorStatus {
    pub(crate) app: String,
    pub(crate) address: String,
    #[schemars(with = "DateTime")]
    pub(crate) last_seen: Timestamp,
    pub(crate) available: bool,
    #[serde(default)]
    pub(crate) draining: bool,
}

impl ExecutorStatus {
    pub(crate) fn state(&self) -> &'static str {
        match (self.available, self.draining) {
            (true, _) => "available",
            (false, true) => "draining",
            (false, false) => "unavailable",
        }
    }
}

/// By name.
pub(crate) async fn jobs(node: &Node) -> Result<Vec<JobStatus>, ApiError> {
    statuses(node, node.catalog().all::<JobKind>().into_iter().collect()).await
}

/// The jobs that have no definition any more, each with how many of its runs have yet to end.
pub(crate) async fn removed_with_open_runs(node: &Node) -> Result<Vec<(String, usize)>, ApiError> {
    let (defined, mut removed) = (node.catalog().follow::<JobKind>(), Vec::new());
    for name in node.store().children(RUNS).await?.into_iter().filter(|name| defined.get(name).is_none()) {
        let cursor = node.store().get(&znodes::job(&name)).await?.and_then(|entry| entry.json::<Cursor>().ok());
        removed.extend(cursor.filter(|cursor| cursor.open > 0).map(|cursor| (name, cursor.open)));
    }
    Ok(removed)
}

pub(crate) async fn statuses(
    node: &Node,
    jobs: Vec<(String, Result<Job, Problem>)>,
) -> Result<Vec<JobStatus>, ApiError> {
    node.store().sync().await?;
    let statuses = stream::iter(jobs).map(|(name, job)| status(node.store(), name, job));
    Ok(statuses.buffered(READS_AT_ONCE).try_collect().await?)
}

async fn status(store: &Store, name: String, job: Result<Job, Problem>) -> Result<JobStatus, StoreError> {
    let path = znodes::job(&name);
    let (last_run, cursor) = tokio::try_join!(history::latest(store, &name), store.get(&path))?;
    let cursor = cursor.and_then(|entry| entry.json::<Cursor>().ok());
    let current_run = match cursor.as_ref().and_then(|cursor| cursor.current) {
        Some(id) => history::read(store, &znodes::run(&name, id)).await?.filter(|run| run.state.is_open()),
        None => None,
    };
    let runs = JobStatus {
        name,
        last_run,
        current_run,
        open_runs: cursor.as_ref().map_or(0, |cursor| cursor.open),
        ..Default::default()
    };
    let (schedule, job) = match job.and_then(|job| Ok((job.validate()?, job))) {
        Ok(valid) => valid,
        Err(problem) => {
            return Ok(JobStatus { error: Some(problem.to_string()), ..runs });
        }
    };
    let text = schedule.as_ref().map(ToString::to_string);
    let next_firing = match cursor {
        _ if job.paused => None,
        Some(cursor) if cursor.schedule == text => cursor.next,
        _ => schedule.and_then(|schedule| schedule.first_after(Timestamp::now())),
    };
    let Job { app, handler, description, paused, .. } = job;
    Ok(JobStatus { app, handler, description, schedule: text, paused, next_firing, ..runs })
}

/// By application and address.
pub(crate) async fn executors(node: &Node) -> Result<Vec<ExecutorStatus>, ApiError> {
    node.store().sync().await?;
    let expiry = node.settings().get().map(ExecutorSettings::expiry);
    let entries = node.store().list(EXECUTORS).await?;
    let mut registered: Vec<(Registration, _)> =
        entries.iter().filter_map(|(_, entry)| Some((entry.json().ok()?, entry.written_at))).collect();
    registered.sort();
    let nodes = node.cluster().nodes();
    let status = |(registration, last_seen): (Registration, Timestamp)| {
        let expires_at = expiry.map_or(Timestamp::MAX, |expiry| last_seen + expiry);
        let availability = registration.availability(&nodes, expires_at, Timestamp::now());
        let (available, draining) = (availability == Availability::Available, availability == Availability::Draining);
        ExecutorStatus { app: registration.app, address: registration.address, last_seen, available, draining }
    };
    Ok(registered.into_iter().map(status).collect())
}
