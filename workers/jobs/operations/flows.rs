//! Reading a run of a flow, and retrying runs.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use axum::http::StatusCode;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::history::{self, RunFilter};
use crate::{
    ApiError, Node,
    workers::jobs::{
        inbox::{Inbox, Message},
        run::{Outcome, Run, RunRef, State},
        znodes,
    },
};

/// One job's part in a run of a flow.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FlowStep {
    pub(crate) job: String,
    /// Its shards and retries, oldest first. There are none once they have left the history.
    pub(crate) runs: Vec<Run>,
}

impl FlowStep {
    /// The run that says most: one that is open, or else a last attempt that did not succeed, or else any last attempt.
    pub(crate) fn current(&self) -> Option<&Run> {
        // An attempt that found no executor was never split, and its retry's first shard stands for it.
        let last: BTreeMap<_, _> =
            self.runs.iter().map(|run| (run.shard.map_or(0, |shard| shard.index), run)).collect();
        last.into_values().max_by_key(|run| (run.state.is_open(), run.state != State::Succeeded))
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Retried {
    /// How many runs are to be retried.
    pub(crate) runs: usize,
}

/// The whole flow that `run` is part of, each job before those that wait for it. Any other run is a flow of one job.
pub(crate) async fn flow(node: &Node, run: &Run) -> Result<Vec<FlowStep>, ApiError> {
    let own = RunRef { job: run.job.clone(), run: run.origin };
    // Links lead both ways, so a run that has left the history hides no other.
    let (mut ahead, mut steps) = (VecDeque::from_iter(run.flow.iter().cloned().chain([own])), BTreeMap::new());
    while let Some(RunRef { job, run: id }) = ahead.pop_front() {
        if steps.values().any(|step: &FlowStep| step.job == job) {
            continue;
        }
        let mut runs = history::with_followers(node.store(), &job, id).await?;
        if runs.is_empty() && job == run.job {
            runs.push(run.clone());
        }
        if let Some(run) = runs.iter().find(|run| run.flow.is_some()) {
            ahead.extend(run.next.iter().cloned());
            let earlier = run.after.iter().filter(|_| run.is_later_in_a_flow());
            ahead.extend(earlier.map(|earlier| RunRef { job: earlier.job.clone(), run: earlier.run }));
        }
        steps.insert(id, FlowStep { job, runs });
    }
    Ok(steps.into_values().collect())
}

/// Retries whatever has ended badly among the shards and attempts of `run`, and in the rest of its flow.
pub(crate) async fn retry_run(node: &Node, run: &Run) -> Result<Retried, ApiError> {
    let steps = flow(node, run).await?;
    let refuse = |cause: String| Err(ApiError::new(StatusCode::CONFLICT, cause));
    if let Some(FlowStep { job, .. }) = steps
        .iter()
        .skip_while(|step| step.runs.is_empty())
        .find(|step| step.runs.is_empty() && !has_succeeded(&steps, &step.job))
    {
        return refuse(format!("this flow's run of {job} has left the history; trigger the flow again"));
    }
    let is_due = |run: &&Run| run.retryable && run.earlier_jobs(Outcome::Failed).is_empty();
    let runs: Vec<_> = steps.iter().flat_map(|step| &step.runs).filter(is_due).collect();
    if runs.is_empty() {
        return refuse(format!("there is nothing to retry: run {} has not given up, or has been retried", run.id));
    }
    let message = |run: &Run| Message::Retry { job: run.job.clone(), run: Some(run.id), before: Timestamp::now() };
    try_join_all(runs.iter().map(|run| Inbox::post(node, message(run)))).await?;
    await_admin(node, &runs).await?;
    Ok(Retried { runs: runs.len() })
}

/// Waits a moment for the admin to act, so that whoever looks next sees the retry and not the failure.
async fn await_admin(node: &Node, runs: &[&Run]) -> Result<(), ApiError> {
    let changes = runs.iter().map(async |run| {
        let stored = node.store().watch(&znodes::run(&run.job, run.id)).await?;
        if let Some((_, change)) = stored.filter(|(entry, _)| entry.json::<Run>().is_ok_and(|stored| stored == **run)) {
            let _ = tokio::time::timeout(Duration::from_secs(2), change).await;
        }
        Ok::<_, ApiError>(())
    });
    try_join_all(changes).await.map(drop)
}

fn has_succeeded(steps: &[FlowStep], job: &str) -> bool {
    steps.iter().flat_map(|step| &step.runs).any(|run| run.earlier_jobs(Outcome::Succeeded).contains(&job))
}

/// Retries every run of a job that has given up.
pub(crate) async fn retry_job(node: &Node, job: &str) -> Result<Retried, ApiError> {
    super::definition(node, job).await?;
    let filter =
        RunFilter { job: Some(job.to_owned()), given_up: true, limit: Some(usize::MAX), ..RunFilter::default() };
    let runs = history::runs(node, &filter).await?;
    // By the admin's own clock, and so as not to take in a retry that fails again.
    if let Some(before) = runs.iter().map(Run::changed_at).max() {
        Inbox::post(node, Message::Retry { job: job.to_owned(), run: None, before }).await?;
    }
    Ok(Retried { runs: runs.len() })
}
