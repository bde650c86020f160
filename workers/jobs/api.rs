//! The routes below `/api`. The framework serves the definitions themselves, at `/api/jobs`.

use axum::{
    Json,
    extract::{Path, Query, RawQuery, State},
    http::{Method, StatusCode},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    operations::{self, FlowStep, LogPage, Retried, RunFilter, Trigger, Triggered},
    protocol::TOKEN_HEADER,
    run::Run,
};
use crate::{
    ApiError, Node, TokenRole,
    openapi::{JsonBody, Operation},
};

type Reply<T> = Result<Json<T>, ApiError>;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/job-status", async |State(node): State<Node>| operations::jobs(&node).await.map(Json))
            .about("listJobStatus", "Lists jobs, with the next firing, the open runs and the last run."),
        Operation::post("/jobs/{name}/trigger", trigger)
            .role(TokenRole::Operator)
            .about("triggerJob", "Stores a run of a job."),
        Operation::post("/jobs/{name}/kill", kill_job)
            .role(TokenRole::Operator)
            .about("killJob", "Kills all of a job's open runs."),
        Operation::post("/jobs/{name}/retry", retry_job)
            .role(TokenRole::Operator)
            .about("retryJob", "Retries a job's runs that have given up."),
        Operation::get("/runs", list_runs).about("listRuns", "Lists runs, newest first."),
        Operation::get("/runs/{id}", get_run).about("getRun", "Gives one run."),
        Operation::get("/runs/{id}/flow", flow).about("getFlow", "Lists each job of a run's flow, with its runs."),
        Operation::get("/runs/{id}/log", log)
            .about("getRunLog", "Reads a page of a run's log from its executor.")
            .refuses(StatusCode::CONFLICT, "The node has no `executors.token`.")
            .refuses(StatusCode::BAD_GATEWAY, "The executor did not give the log."),
        Operation::post("/runs/{id}/retry", retry_run)
            .role(TokenRole::Operator)
            .about("retryRun", "Retries a run that has given up."),
        Operation::post("/runs/{id}/kill", kill_run).role(TokenRole::Operator).about("killRun", "Kills a run."),
        Operation::get("/executors", async |State(node): State<Node>| operations::executors(&node).await.map(Json))
            .about("listExecutors", "Lists the executors that have registered."),
    ]
}

/// The routes that admins and executors call. Their bodies are XXL-JOB's to define, and differ between its versions.
pub(super) fn protocol_operations() -> impl Iterator<Item = Operation> {
    let calls = [
        ("/xxl-job-admin/api/registry", "Registers an executor, or renews its registration."),
        ("/xxl-job-admin/api/registryRemove", "Ends an executor's registration."),
        ("/xxl-job-admin/api/callback", "Takes the results of runs."),
        ("/executor/beat", "Succeeds if this executor takes runs."),
        ("/executor/idleBeat", "Succeeds if a job is not running here."),
        ("/executor/run", "Starts a run."),
        ("/executor/trigger", "The same as `/executor/run`."),
        ("/executor/kill", "Kills a job's runs."),
        ("/executor/log", "Reads a run's log."),
        ("/executor/startRuns", "Starts several runs. Only hotseat's own admin calls it."),
        ("/executor/killRuns", "Kills several runs. Only hotseat's own admin calls it."),
    ];
    let token = json!({ "name": TOKEN_HEADER, "in": "header", "required": true, "schema": { "type": "string" } });
    let properties = json!({ "code": { "type": "integer" }, "msg": { "type": ["string", "null"] } });
    let reply = json!({ "application/json": { "schema": { "type": "object", "properties": properties, "required": ["code"] } } });
    let shared = json!({
        "parameters": [token],
        "requestBody": { "content": { "application/json": { "schema": {} } } },
        "responses": {
            "200": { "description": "`code` is 200 for success. Otherwise `msg` gives the cause.", "content": reply },
            "404": { "description": "The node has no `executors.token`." },
        },
    });
    calls.into_iter().map(move |(path, does)| {
        let id = format!("xxl-job-{}", path.rsplit('/').next().unwrap_or_default());
        Operation::served_elsewhere(Method::POST, path).about(&id, does).with(shared.clone())
    })
}

async fn trigger(
    State(node): State<Node>,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
    body: Option<JsonBody<Trigger>>,
) -> Reply<Triggered> {
    if query.is_some_and(|query| !query.is_empty()) {
        return Err(bad(r#"a trigger takes no query; send {"param": "…", "key": "…"} as its body"#));
    }
    operations::trigger(&node, &name, body.map(|body| body.0).unwrap_or_default()).await.map(Json)
}

async fn kill_job(State(node): State<Node>, Path(name): Path<String>) -> Reply<()> {
    operations::kill(&node, &name, None).await.map(Json)
}

async fn retry_job(State(node): State<Node>, Path(name): Path<String>) -> Reply<Retried> {
    operations::retry_job(&node, &name).await.map(Json)
}

async fn list_runs(State(node): State<Node>, filter: Query<RunFilter>) -> Reply<Vec<Run>> {
    operations::runs(&node, &filter).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
struct RunId(#[schemars(with = "u64")] String);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RunOptions {
    /// The run's job, which saves looking through them all.
    job: Option<String>,
    /// For a log, the first line to give. Lines count from 1.
    from_line: Option<u64>,
}

async fn get_run(State(node): State<Node>, id: Path<RunId>, options: Query<RunOptions>) -> Reply<Run> {
    find(&node, &id, &options).await.map(Json)
}

async fn log(State(node): State<Node>, id: Path<RunId>, options: Query<RunOptions>) -> Reply<LogPage> {
    operations::log(&node, &find(&node, &id, &options).await?, options.from_line.unwrap_or(1)).await.map(Json)
}

async fn kill_run(State(node): State<Node>, id: Path<RunId>, options: Query<RunOptions>) -> Reply<()> {
    let run = find(&node, &id, &options).await?;
    operations::kill(&node, &run.job, Some(run.id)).await.map(Json)
}

async fn flow(State(node): State<Node>, id: Path<RunId>, options: Query<RunOptions>) -> Reply<Vec<FlowStep>> {
    operations::flow(&node, &find(&node, &id, &options).await?).await.map(Json)
}

async fn retry_run(State(node): State<Node>, id: Path<RunId>, options: Query<RunOptions>) -> Reply<Retried> {
    operations::retry_run(&node, &find(&node, &id, &options).await?).await.map(Json)
}

async fn find(node: &Node, RunId(id): &RunId, options: &RunOptions) -> Result<Run, ApiError> {
    operations::run(node, id.parse().map_err(|_| bad("a run's id is a number"))?, options.job.as_deref()).await
}

fn bad(cause: &str) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, cause)
}
