//! Listing jobs and executors.

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history;
use crate::{
    ApiError, Node, Problem,
    store::{Store, StoreError},
    workers::jobs::{
        job::{Job, JobKind},
        layout::{self, Cursor, EXECUTORS, READS_AT_ONCE},
        registration::Registration,
        run::Run,
        settings::ExecutorSettings,
    },
};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobStatus {
    pub(crate) name: String,
    pub(crate) app: String,
    pub(crate) handler: String,
    pub(crate) description: Option<String>,
    pub(crate) schedule: Option<String>,
    pub(crate) paused: bool,
    pub(crate) next_firing: Option<Timestamp>,
    pub(crate) last_run: Option<Run>,
    /// What is wrong with a definition that was written to the store by hand.
    pub(crate) error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ExecutorStatus {
    pub(crate) app: String,
    pub(crate) address: String,
    pub(crate) last_seen: Timestamp,
    pub(crate) available: bool,
}

/// By name.
pub(crate) async fn jobs(node: &Node) -> Result<Vec<JobStatus>, ApiError> {
    statuses(node, node.catalog().all::<JobKind>().into_iter().collect()).await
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
    let path = layout::job(&name);
    let (last_run, cursor) = tokio::try_join!(history::latest(store, &name), store.get(&path))?;
    let (schedule, job) = match job.and_then(|job| Ok((job.validate()?, job))) {
        Ok(valid) => valid,
        Err(problem) => {
            return Ok(JobStatus { name, last_run, error: Some(problem.to_string()), ..Default::default() });
        }
    };
    let text = schedule.as_ref().map(ToString::to_string);
    let next_firing = match cursor.and_then(|entry| entry.json::<Cursor>().ok()) {
        _ if job.paused => None,
        Some(cursor) if cursor.schedule == text => cursor.next,
        _ => schedule.and_then(|schedule| schedule.first_after(Timestamp::now())),
    };
    let Job { app, handler, description, paused, .. } = job;
    Ok(JobStatus { name, app, handler, description, schedule: text, paused, next_firing, last_run, error: None })
}

/// By application and address.
pub(crate) async fn executors(node: &Node) -> Result<Vec<ExecutorStatus>, ApiError> {
    node.store().sync().await?;
    let expiry = node.settings().get().map(ExecutorSettings::expiry);
    let entries = node.store().list(EXECUTORS).await?;
    let mut registered: Vec<(Registration, _)> =
        entries.iter().filter_map(|(_, entry)| Some((entry.json().ok()?, entry.written_at))).collect();
    registered.sort();
    let status = |(Registration { app, address }, last_seen): (_, Timestamp)| {
        let available = expiry.is_none_or(|expiry| last_seen + expiry > Timestamp::now());
        ExecutorStatus { app, address, last_seen, available }
    };
    Ok(registered.into_iter().map(status).collect())
}
