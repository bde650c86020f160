//! What an admin calls.

use std::sync::Arc;

use axum::{Router, extract::State, routing::post};
use jiff::Timestamp;
use serde::de::IgnoredAny;

use super::{Executor, Handler, queue::NewRun};
use crate::{
    Node, Period, nearest, shorten,
    workers::jobs::protocol::{
        Answer, Authorized, BEAN, BlockStrategy, JobRequest, LogReply, LogRequest, Refused, RunRequest, STOPPING,
        native::{Delivery, KillRuns, RunDetails, StartAnswer, StartRuns},
    },
};

pub(crate) fn routes() -> Router<Node> {
    Router::new()
        .route("/executor/beat", post(beat))
        .route("/executor/idleBeat", post(idle_beat))
        .route("/executor/run", post(run))
        .route("/executor/trigger", post(run))
        .route("/executor/kill", post(kill))
        .route("/executor/startRuns", post(start_runs))
        .route("/executor/killRuns", post(kill_runs))
        .route("/executor/log", post(log))
}

async fn beat(State(node): State<Node>, _: Authorized<IgnoredAny>) -> Result<Answer, Refused> {
    if executor(&node)?.queues.is_open(&node) { Ok(Answer(())) } else { Err(Refused::because(STOPPING)) }
}

async fn idle_beat(State(node): State<Node>, Authorized(job): Authorized<JobRequest>) -> Result<Answer, Refused> {
    let is_busy = node.state::<Executor>().is_some_and(|executor| executor.queues.has_job(job.job_id));
    if is_busy { Err(Refused::because("the job is running")) } else { Ok(Answer(())) }
}

async fn run(State(node): State<Node>, Authorized(request): Authorized<RunRequest>) -> Result<Answer, Refused> {
    if request.glue_type.as_deref().is_some_and(|glue| glue != BEAN) {
        return Err(Refused::because("source code (GLUE) is not run here; name a handler, with glueType BEAN"));
    }
    let (executor, name) = (executor(&node)?, request.executor_handler.as_deref().unwrap_or_default());
    let sent_at = Timestamp::from_millisecond(request.log_date_time).unwrap_or_default();
    let run = NewRun {
        job: name,
        job_id: request.job_id,
        handler: handler(&node, &executor, name).map_err(Refused::because)?,
        timeout: Some(Period::from_secs(request.executor_timeout.into())).filter(|limit| !limit.is_zero()),
        block_strategy: request.executor_block_strategy.or(Some(BlockStrategy::SerialExecution)),
        details: RunDetails {
            delivery: Delivery { run: request.log_id, sent_at },
            param: request.executor_params.unwrap_or_default(),
            shard: (request.broadcast_index, request.broadcast_total.max(1)),
            attempt: 1,
            key: None,
            scheduled_for: None,
        },
    };
    executor.queues.push(&node, run).map(Answer).map_err(Refused::because)
}

async fn start_runs(
    State(node): State<Node>,
    Authorized(request): Authorized<StartRuns>,
) -> Result<Answer<StartAnswer>, Refused> {
    let StartRuns { owner, job, job_id, handler: name, timeout, runs } = request;
    if owner != node.owner() {
        return Ok(Answer(StartAnswer::OtherProcess));
    }
    let executor = executor(&node)?;
    let start = |details: RunDetails| {
        let delivery = details.delivery;
        let run = |handler| NewRun { job: &job, job_id, handler, timeout, details, block_strategy: None };
        executor.queues.start_once(&node, delivery, handler(&node, &executor, &name).map(run))
    };
    Ok(Answer(StartAnswer::Receipts(runs.into_iter().map(start).collect())))
}

async fn kill_runs(State(node): State<Node>, Authorized(request): Authorized<KillRuns>) -> Result<Answer, Refused> {
    let executor = executor(&node)?;
    request.runs.into_iter().for_each(|delivery| executor.queues.kill_delivery(delivery));
    Ok(Answer(()))
}

async fn kill(State(node): State<Node>, Authorized(job): Authorized<JobRequest>) -> Result<Answer, Refused> {
    executor(&node)?.queues.kill(job.job_id);
    Ok(Answer(()))
}

async fn log(State(node): State<Node>, Authorized(lines): Authorized<LogRequest>) -> Result<Answer<LogReply>, Refused> {
    let executor = executor(&node)?;
    let (logs, has_ended) = (executor.logs.clone(), !executor.queues.has_run(lines.log_id));
    let page = tokio::task::spawn_blocking(move || logs.read(&lines, has_ended)).await.map_err(Refused::because)?;
    page.map(Answer).map_err(|error| Refused::because(format!("cannot read the log: {error}")))
}

fn handler(node: &Node, executor: &Executor, name: &str) -> Result<Handler, String> {
    executor.handlers.get(&name.to_lowercase()).cloned().ok_or_else(|| {
        let near = nearest(name, executor.handlers.keys().map(String::as_str));
        let advice = near.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
        format!("node {} has no handler `{}`{advice}", node.name(), shorten(name, 255))
    })
}

fn executor(node: &Node) -> Result<Arc<Executor>, Refused> {
    node.state().ok_or_else(|| Refused::because("this node has no job handlers; list some in executors.commands"))
}
