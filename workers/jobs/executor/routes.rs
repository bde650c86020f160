//! What an admin calls.

use std::sync::Arc;

use axum::{Router, extract::State, routing::post};
use serde::de::IgnoredAny;

use super::Executor;
use crate::{
    Node,
    workers::{
        jobs::protocol::{Answer, Authorized, BEAN, JobRequest, LogReply, LogRequest, Refused, RunRequest},
        text::{nearest, shorten},
    },
};

pub(crate) fn routes() -> Router<Node> {
    Router::new()
        .route("/executor/beat", post(beat))
        .route("/executor/idleBeat", post(idle_beat))
        .route("/executor/run", post(run))
        .route("/executor/kill", post(kill))
        .route("/executor/log", post(log))
}

async fn beat(State(node): State<Node>, _: Authorized<IgnoredAny>) -> Result<Answer, Refused> {
    executor(&node).map(|_| Answer(()))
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
    let Some(handler) = executor.handlers.get(&name.to_lowercase()) else {
        let near = nearest(name, executor.handlers.keys().map(String::as_str));
        let advice = near.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
        return Err(Refused::because(format!("node {} has no handler `{}`{advice}", node.name(), shorten(name, 255))));
    };
    let log = executor.logs.log(request.log_id, request.log_date_time);
    executor.queues.push(&node, &request, handler.clone(), log).map(Answer).map_err(Refused::because)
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

fn executor(node: &Node) -> Result<Arc<Executor>, Refused> {
    node.state().ok_or_else(|| Refused::because("this node has no job handlers; list some in executors.commands"))
}
