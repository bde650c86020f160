//! What the API and the console can do with jobs. Any node can, since all of it goes through the store.

mod history;
mod status;

use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(super) use self::{
    history::{RunFilter, run, runs},
    status::{ExecutorStatus, JobStatus, executors, jobs, statuses},
};
use super::{
    admin::{self, Admin},
    inbox::{Inbox, InboxError, Message, fresh_ids},
    job::{Job, JobKind, check_label, check_param},
    layout,
    protocol::{ExecutorClient, LogRequest},
    run::{Cause, Run},
};
use crate::{ApiError, DefinitionId, Node, Problem, Worker};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Trigger {
    /// In place of the job's own.
    pub(super) param: Option<String>,
    /// While its run is in the history, another trigger of the job with the same key makes no other.
    pub(super) key: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Triggered {
    pub(super) run: u64,
    /// Whether `run` was made by an earlier trigger with the same key.
    pub(super) repeated: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LogPage {
    pub(super) text: String,
    pub(super) next_line: u64,
    /// Whether the run has ended and no lines remain.
    pub(super) ended: bool,
}

/// Resolves once the trigger is stored.
pub(super) async fn trigger(node: &Node, name: &str, Trigger { param, key }: Trigger) -> Result<Triggered, ApiError> {
    let job = definition(node, name).await?;
    let param = param.unwrap_or(job.param);
    check_param(&param)?;
    key.as_deref().map_or(Ok(()), |key| check_label("key", key))?;
    require_an_admin(node).await?;

    let (ids, now) = (fresh_ids(node).await?, Timestamp::now());
    let id = ids.next(now);
    let run = Run { key: key.clone(), ..Run::new(id, name, Cause::Trigger, &param, now) };
    match (Inbox::post(node, Message::Trigger(Box::new(run))).await, key) {
        (Ok(()), _) => Ok(Triggered { run: id, repeated: false }),
        (Err(InboxError::KeyTaken), Some(key)) => {
            node.store().sync().await?;
            let first = node.store().get(&layout::key(name, &key)).await?.and_then(|entry| entry.json().ok());
            let gone = || ApiError::new(StatusCode::CONFLICT, "the run of this key has just left the history");
            Ok(Triggered { run: first.ok_or_else(gone)?, repeated: true })
        }
        (Err(error), _) => Err(error.into()),
    }
}

/// Asks the admin to kill a run with its followers, or every open run of a job. Resolves once the request is stored.
pub(super) async fn kill(node: &Node, job: &str, id: Option<u64>) -> Result<(), ApiError> {
    let run = match id {
        None => history::require_known(node, job).await.map(|()| None)?,
        Some(id) => {
            let named @ Run { state, origin, .. } = run(node, id, Some(job)).await?;
            let ended = || ApiError::new(StatusCode::CONFLICT, format!("run {id} has already ended: {state}"));
            let open = history::first_open(node.store(), named).await?.ok_or_else(ended)?;
            Some(if id == origin { origin } else { open })
        }
    };
    Ok(Inbox::post(node, Message::Kill { job: job.to_owned(), run }).await?)
}

/// A run's log from its executor, beginning with `from_line`, which counts from 1.
pub(super) async fn log(node: &Node, run: &Run, from_line: u64) -> Result<LogPage, ApiError> {
    let (from_line, has_ended) = (from_line.clamp(1, u32::MAX.into()), !run.state.is_open());
    let (Some(address), Some(sent_at)) = (&run.executor, run.sent_at) else {
        return Ok(LogPage { text: String::new(), next_line: from_line, ended: has_ended });
    };
    let no_token = || ApiError::new(StatusCode::CONFLICT, "this node has no executors.token; ask one that has");
    let request = LogRequest { log_id: run.id, log_date_tim: sent_at.as_millisecond(), from_line_num: from_line };
    let reply = node.state::<ExecutorClient>().ok_or_else(no_token)?.log(address, &request).await;
    let reply = reply.map_err(|error| ApiError::new(StatusCode::BAD_GATEWAY, format!("{address} {error}")))?;

    // Executors disagree on what `toLineNum` is when there are no new lines.
    let text = reply.log_content.unwrap_or_default();
    let has_lines = !text.is_empty() && reply.to_line_num >= from_line;
    // They answer for a missing log with a notice, which has no line end. It may only mean that the run is queued.
    let has_lines = has_lines && (text.contains('\n') || reply.to_line_num > from_line);
    Ok(LogPage {
        next_line: if has_lines { reply.to_line_num.saturating_add(1) } else { from_line },
        ended: has_ended && !has_lines,
        text: if has_lines || has_ended { text } else { String::new() },
    })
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
