//! Reading runs.

use std::{cmp::Reverse, collections::BTreeMap, pin::pin};

use axum::http::StatusCode;
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ApiError, Node, check_name,
    store::{Store, StoreError},
    workers::jobs::{
        inbox::waiting_runs,
        run::{Run, State},
        znodes::{self, READS_AT_ONCE, RUNS},
    },
};

const USUAL_LIMIT: usize = 1_000;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct RunFilter {
    pub(crate) job: Option<String>,
    pub(crate) state: Option<State>,
    /// Only runs that have yet to end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) open: bool,
    /// Only runs whose retries are spent, and that nobody has retried since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) given_up: bool,
    /// Only runs with a lower id: the last id of one page gives the next.
    pub(crate) before: Option<u64>,
    pub(crate) limit: Option<usize>,
}

/// Newest first.
pub(crate) async fn runs(node: &Node, filter: &RunFilter) -> Result<Vec<Run>, ApiError> {
    let (store, limit) = (node.store(), filter.limit.unwrap_or(USUAL_LIMIT));
    let is_on_page = |id: u64| filter.before.is_none_or(|before| id < before);
    let is_wanted = |run: &Run| {
        filter.state.is_none_or(|state| run.state == state)
            && filter.job.as_ref().is_none_or(|job| run.job == *job)
            && (!filter.open || run.state.is_open())
            && (!filter.given_up || run.has_given_up())
    };
    if let Some(job) = &filter.job {
        require_known(node, job).await?;
    }
    store.sync().await?;
    // A run moves from the inbox to the history, so reading them in that order misses none.
    let waiting = waiting_runs(store).await?.into_iter().filter(|run| is_on_page(run.id) && is_wanted(run));
    let mut found: BTreeMap<_, _> = waiting.map(|run| (run.id, run)).collect();

    let jobs = jobs_to_search(store, filter.job.as_deref()).await?;
    let listings = stream::iter(jobs).map(async |job| ids(store, &job).await.map(|ids| (job, ids)));
    let listings: Vec<_> = listings.buffered(READS_AT_ONCE).try_collect().await?;
    let paths = listings.iter().flat_map(|(job, ids)| ids.iter().map(move |id| (*id, znodes::run(job, *id))));
    let mut paths: Vec<_> = paths.filter(|(id, _)| is_on_page(*id)).collect();
    paths.sort_unstable_by_key(|(id, _)| Reverse(*id));

    let at_once = if filter.state.is_some() || filter.open || filter.given_up {
        READS_AT_ONCE
    } else {
        limit.clamp(1, READS_AT_ONCE)
    };
    let mut reads = pin!(stream::iter(paths).map(async |(_, path)| read(store, &path).await).buffered(at_once));
    let mut matches = 0;
    while matches < limit
        && let Some(run) = reads.try_next().await?
    {
        if let Some(run) = run.filter(is_wanted) {
            found.insert(run.id, run);
            matches += 1;
        }
    }
    Ok(found.into_values().rev().take(limit).collect())
}

/// Naming the job spares a search through all of them.
pub(crate) async fn run(node: &Node, id: u64, job: Option<&str>) -> Result<Run, ApiError> {
    let store = node.store();
    job.map_or(Ok(()), check_name)?;
    store.sync().await?;
    if let Some(run) = find(store, id, job).await? {
        return Ok(run);
    }
    let is_it = |run: &Run| run.id == id && job.is_none_or(|job| run.job == job);
    if let Some(run) = waiting_runs(store).await?.into_iter().find(is_it) {
        return Ok(run);
    }
    // The admin may have moved it between the two looks.
    let gone = || ApiError::new(StatusCode::NOT_FOUND, format!("there is no run {id}, or it has left the history"));
    find(store, id, job).await?.ok_or_else(gone)
}

/// A job that was removed is known for as long as it has runs.
pub(super) async fn require_known(node: &Node, job: &str) -> Result<(), ApiError> {
    check_name(job)?;
    if node.store().get(&znodes::job(job)).await?.is_none() {
        super::definition(node, job).await?;
    }
    Ok(())
}

pub(super) async fn latest(store: &Store, job: &str) -> Result<Option<Run>, StoreError> {
    match ids(store, job).await?.into_iter().max() {
        Some(id) => read(store, &znodes::run(job, id)).await,
        None => Ok(None),
    }
}

/// A run with the shards and retries that follow from it, oldest first.
pub(crate) async fn with_followers(store: &Store, job: &str, id: u64) -> Result<Vec<Run>, StoreError> {
    let (mut ahead, mut runs) = (vec![id], BTreeMap::new());
    while !ahead.is_empty() {
        let reads = stream::iter(ahead).map(async |id| read(store, &znodes::run(job, id)).await);
        let found: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
        let found = found.into_iter().flatten();
        ahead = found.clone().flat_map(|run| run.followers).filter(|id| !runs.contains_key(id)).collect();
        runs.extend(found.map(|run| (run.id, run)));
    }
    Ok(runs.into_values().collect())
}

async fn find(store: &Store, id: u64, job: Option<&str>) -> Result<Option<Run>, StoreError> {
    let reads =
        stream::iter(jobs_to_search(store, job).await?).map(async |job| read(store, &znodes::run(&job, id)).await);
    Ok(reads.buffered(READS_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().next())
}

async fn jobs_to_search(store: &Store, job: Option<&str>) -> Result<Vec<String>, StoreError> {
    match job {
        Some(job) => Ok(vec![job.to_owned()]),
        None => store.children(RUNS).await,
    }
}

async fn ids(store: &Store, job: &str) -> Result<Vec<u64>, StoreError> {
    Ok(store.children(&znodes::job(job)).await?.iter().filter_map(|name| name.parse().ok()).collect())
}

/// The admin reports a znode that is not a run.
pub(super) async fn read(store: &Store, path: &str) -> Result<Option<Run>, StoreError> {
    Ok(store.get(path).await?.and_then(|entry| entry.json().ok()))
}
