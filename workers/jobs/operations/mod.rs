//! What the API and the console can do with jobs. Any node can, since all of it goes through the store.

mod flows;
mod history;
mod logs;
mod status;

use std::{collections::BTreeSet, time::Duration};

use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use self::{
    flows::{FlowStep, Retried, flow, retry_job, retry_run},
    history::{RunFilter, run, runs, with_followers},
    logs::{LogPage, last_log_page, log, without_colours},
    status::{ExecutorStatus, JobStatus, executors, jobs, removed_with_open_runs, statuses},
};
use super::{
    admin::{self, Admin},
    inbox::{Inbox, InboxError, Message, fresh_ids},
    job::{Job, JobKind},
    protocol::ExecutorClient,
    run::{Cause, Run},
    typed::TypedJobs,
    validation::{check_label, check_param, require},
};
use crate::{ApiError, DefinitionId, Node, Period, Problem, Worker, openapi::DateTime};

const LONGEST_WAIT: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Trigger {
    /// In place of the job's own. Anything but a string is passed on as JSON text.
    pub(super) param: Option<Value>,
    /// Another trigger of the job with the same key makes no other run.
    pub(super) key: Option<String>,
    /// How long the key lasts. Without this, it lasts while its run is in the history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key_for: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) delay: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<DateTime>")]
    pub(super) at: Option<Timestamp>,
}

/// A run that has been stored.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Triggered {
    /// The run's id.
    pub run: u64,
    /// Whether an earlier trigger with the same key made it.
    pub repeated: bool,
}

/// Resolves once the trigger is stored.
pub(super) async fn trigger(node: &Node, name: &str, trigger: Trigger) -> Result<Triggered, ApiError> {
    let (Trigger { param, key, key_for, delay, at }, job) = (trigger, definition(node, name).await?);
    let param = match param {
        None => job.param.clone(),
        Some(Value::String(text)) => text,
        Some(json) => json.to_string(),
    };
    check_param(&param)?;
    TypedJobs::check(node, &job, &param)?;
    key.as_deref().map_or(Ok(()), |key| check_label("key", key))?;
    require(key_for.is_none() || key.is_some(), "keyFor", "applies only to a key")?;
    require(delay.is_none() || at.is_none(), "at", "give either `delay` or `at`")?;
    for (key, period) in [("delay", delay), ("keyFor", key_for)] {
        require(period.is_none_or(|period| *period <= LONGEST_WAIT), key, "must be at most 100 years")?;
    }
    require(at.is_none_or(|at| at <= Timestamp::now() + LONGEST_WAIT), "at", "must be at most 100 years ahead")?;
    require_an_admin(node).await?;

    let (ids, now) = (fresh_ids(node).await?, Timestamp::now());
    let (id, scheduled_for) = (ids.next(now), at.or(delay.map(|delay| now + *delay)));
    let run = Run {
        key,
        key_until: key_for.map(|lifetime| now + *lifetime),
        not_before: scheduled_for.filter(|time| *time > now),
        scheduled_for,
        ..Run::new(id, name, Cause::Trigger, &param, now)
    };
    match Inbox::post(node, Message::Trigger(Box::new(run))).await {
        Ok(()) => Ok(Triggered { run: id, repeated: false }),
        Err(InboxError::KeyTaken(first)) => Ok(Triggered { run: first, repeated: true }),
        Err(error) => Err(error.into()),
    }
}

/// Asks the admin to kill a run with its followers, or every open run of a job. The first run of a flow stands for all of
/// it. Resolves once the request is stored.
pub(super) async fn kill(node: &Node, job: &str, id: Option<u64>) -> Result<(), ApiError> {
    let Some(id) = id else {
        history::require_known(node, job).await?;
        return Ok(Inbox::post(node, Message::Kill { job: job.to_owned(), run: None }).await?);
    };
    let named = run(node, id, Some(job)).await?;
    let runs = match &named.flow {
        Some(first) if first.run == id => flow(node, &named).await?.into_iter().flat_map(|step| step.runs).collect(),
        _ => with_followers(node.store(), job, id).await?,
    };
    // An origin stands for whichever of its runs are open by the time that the admin reads this.
    let open = runs.iter().chain([&named]).filter(|run| run.state.is_open());
    let targets: BTreeSet<_> =
        open.map(|run| (if id == named.origin { run.origin } else { run.id }, &run.job)).collect();
    if targets.is_empty() {
        return Err(ApiError::new(StatusCode::CONFLICT, format!("run {id} has already ended: {}", named.state)));
    }
    for (run, job) in targets {
        Inbox::post(node, Message::Kill { job: job.clone(), run: Some(run) }).await?;
    }
    Ok(())
}

/// From the node's live copy, unless that has yet to see the job.
async fn definition(node: &Node, name: &str) -> Result<Job, ApiError> {
    if let Some(job) = node.catalog().get::<JobKind>(name)? {
        return Ok(job);
    }
    let stored = node.catalog().read(&DefinitionId::of::<JobKind>(name)).await?;
    Ok(serde_json::from_value(stored.definition).map_err(|error| Problem::new(format!("jobs.{name}"), error))?)
}

/// Refuses to store what nobody would ever read.
async fn require_an_admin(node: &Node) -> Result<(), ApiError> {
    if node.state::<ExecutorClient>().is_some() || node.task(Admin::GROUP, admin::TASK).await?.is_some() {
        return Ok(());
    }
    Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "jobs are off; start a node with executors.token set"))
}
