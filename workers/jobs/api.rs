//! The routes below `/api`. The framework serves the definitions themselves, at `/api/jobs`.

use axum::{
    Json, Router,
    body::Bytes,
    extract::{
        Path, Query, RawQuery, State,
        rejection::{BytesRejection, QueryRejection},
    },
    http::StatusCode,
    routing::{get, post},
};
use serde::Deserialize;

use super::{
    operations::{self, FlowStep, LogPage, Retried, RunFilter, Trigger, Triggered},
    run::Run,
};
use crate::{ApiError, Node};

type Reply<T> = Result<Json<T>, ApiError>;
type Parameters<T> = Result<Query<T>, QueryRejection>;

pub(super) fn routes() -> Router<Node> {
    Router::new()
        .route("/job-status", get(async |State(node)| operations::jobs(&node).await.map(Json)))
        .route("/runs", get(list_runs))
        .route("/runs/{id}/flow", get(flow))
        .route("/runs/{id}", get(get_run))
        .route("/runs/{id}/log", get(log))
        .route("/executors", get(async |State(node)| operations::executors(&node).await.map(Json)))
}

pub(super) fn operator_routes() -> Router<Node> {
    Router::new()
        .route("/jobs/{name}/trigger", post(trigger))
        .route("/jobs/{name}/kill", post(kill_job))
        .route("/jobs/{name}/retry", post(retry_job))
        .route("/runs/{id}/retry", post(retry_run))
        .route("/runs/{id}/kill", post(kill_run))
}

/// Whatever the content type, and with no body at all, so that a plain `curl` works.
async fn trigger(
    State(node): State<Node>,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
    body: Result<Bytes, BytesRejection>,
) -> Reply<Triggered> {
    if query.is_some_and(|query| !query.is_empty()) {
        return Err(bad(r#"a trigger takes no query; send {"param": "…", "key": "…"} as its body"#.to_owned()));
    }
    let body = body.map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?;
    let trigger = match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii() {
        [] => Trigger::default(),
        json => serde_json::from_slice(json).map_err(|error| bad(format!("the body is not a trigger: {error}")))?,
    };
    operations::trigger(&node, &name, trigger).await.map(Json)
}

async fn kill_job(State(node): State<Node>, Path(name): Path<String>) -> Reply<()> {
    operations::kill(&node, &name, None).await.map(Json)
}

async fn retry_job(State(node): State<Node>, Path(name): Path<String>) -> Reply<Retried> {
    operations::retry_job(&node, &name).await.map(Json)
}

async fn list_runs(State(node): State<Node>, filter: Parameters<RunFilter>) -> Reply<Vec<Run>> {
    operations::runs(&node, &parameters(filter)?).await.map(Json)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RunOptions {
    job: Option<String>,
    from_line: Option<u64>,
}

async fn get_run(State(node): State<Node>, Path(id): Path<String>, options: Parameters<RunOptions>) -> Reply<Run> {
    find(&node, &id, &parameters(options)?).await.map(Json)
}

async fn log(State(node): State<Node>, Path(id): Path<String>, options: Parameters<RunOptions>) -> Reply<LogPage> {
    let options = parameters(options)?;
    operations::log(&node, &find(&node, &id, &options).await?, options.from_line.unwrap_or(1)).await.map(Json)
}

async fn kill_run(State(node): State<Node>, Path(id): Path<String>, options: Parameters<RunOptions>) -> Reply<()> {
    let run = find(&node, &id, &parameters(options)?).await?;
    operations::kill(&node, &run.job, Some(run.id)).await.map(Json)
}

async fn flow(
    State(node): State<Node>,
    Path(id): Path<String>,
    options: Parameters<RunOptions>,
) -> Reply<Vec<FlowStep>> {
    operations::flow(&node, &find(&node, &id, &parameters(options)?).await?).await.map(Json)
}

async fn retry_run(
    State(node): State<Node>,
    Path(id): Path<String>,
    options: Parameters<RunOptions>,
) -> Reply<Retried> {
    operations::retry_run(&node, &find(&node, &id, &parameters(options)?).await?).await.map(Json)
}

async fn find(node: &Node, id: &str, options: &RunOptions) -> Result<Run, ApiError> {
    let id = id.parse().map_err(|_| bad("a run's id is a number".to_owned()))?;
    operations::run(node, id, options.job.as_deref()).await
}

fn parameters<T>(parameters: Parameters<T>) -> Result<T, ApiError> {
    parameters.map(|Query(parameters)| parameters).map_err(|rejection| bad(rejection.body_text()))
}

fn bad(cause: String) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, cause)
}
