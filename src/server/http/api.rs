//! The framework's own routes below `/api`.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{DefaultBodyLimit, Path, Query, State},
    http::{HeaderMap, StatusCode, header},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

use super::{LARGEST_APPLY, openapi::reference};
use crate::{
    catalog::{Applied, Bundle, DefinitionId, DefinitionType, Version},
    config::TokenRole,
    election::TaskId,
    extension::Registry,
    extension::{
        ApiError,
        openapi::{JsonBody, Operation},
    },
    runtime::{
        Node, TaskStatus,
        control::{Action, ControlOutcome, Drain},
        status::{NodeStatus, TaskDetail},
    },
};

type Reply<T> = Result<Json<T>, ApiError>;

/// The directory of the kind that a route serves.
#[derive(Clone)]
struct Directory(String);

pub(super) fn operations(node: &Node) -> Vec<Operation> {
    let kinds = node.catalog().definition_types().iter().filter(|kind| kind.group().is_none());
    let definitions = definition_operations().into_iter().chain(kinds.flat_map(|kind| kind_operations(kind))).collect();
    let tagged = [("Tasks", task_operations()), ("Definitions", definitions), ("Nodes", node_operations())];
    tagged.into_iter().flat_map(|(tag, all)| all.into_iter().map(move |one| one.tagged(tag, false))).collect()
}

fn task_operations() -> Vec<Operation> {
    let (task, checkpoint) = ("/tasks/{group}/{task}", "/tasks/{group}/{task}/checkpoint");
    vec![
        Operation::get("/tasks", list_tasks)
            .about("listTasks", "Lists every task. A split task is listed as its parts, such as `shop:3`."),
        Operation::get(task, get_task).about("getTask", "Gives a task, or one of its parts, with its past terms."),
        storing(Operation::put(task, put_task), "Task").about("putTask", "Stores a task's definition."),
        Operation::delete(task, delete_task).about("deleteTask", "Removes a task."),
        Operation::post("/tasks/{group}/{task}/{action}", control_task)
            .role(TokenRole::Operator)
            .about("controlTask", "Pauses, resumes, restarts or hands over a task."),
        Operation::post("/control/{action}", control_all)
            .role(TokenRole::Operator)
            .about("controlTasks", "Acts on every task that matches."),
        Operation::post("/rebalance", rebalance)
            .role(TokenRole::Operator)
            .about("rebalance", "Moves each task to the node where it belongs."),
        Operation::get(checkpoint, get_checkpoint).about("getCheckpoint", "Gives a task's checkpoint, or null."),
        Operation::put(checkpoint, put_checkpoint).about("putCheckpoint", "Replaces a task's checkpoint."),
        Operation::delete(checkpoint, reset_checkpoint).about("resetCheckpoint", "Makes a task start over."),
    ]
}

fn definition_operations() -> Vec<Operation> {
    let taking_a_file = |operation: Operation| {
        operation.with(body("Definitions")).map_route(|route| route.layer(DefaultBodyLimit::max(LARGEST_APPLY)))
    };
    vec![
        taking_a_file(Operation::post("/apply", apply)).about("apply", "Checks and stores a file of definitions."),
        taking_a_file(Operation::post("/others", others))
            .about("listOthers", "Lists what `apply --prune` would remove, given the same file."),
        Operation::get("/export", export).about("export", "Gives every definition, in the shape of a file."),
        Operation::get("/history/{*id}", history)
            .about("listVersions", "Lists a definition's versions, newest first. An id is like `tasks/etl/shop`."),
        Operation::post("/rollback", roll_back).about("rollBack", "Stores an earlier version of a definition again."),
    ]
}

fn kind_operations(DefinitionType { table, directory, .. }: &DefinitionType) -> [Operation; 4] {
    let (all, one) = (format!("/{directory}"), format!("/{directory}/{{name}}"));
    let plural: String = table.chars().take(1).flat_map(char::to_uppercase).chain(table.chars().skip(1)).collect();
    let singular = plural.strip_suffix('s').unwrap_or(&plural);
    let operations = [
        (Operation::get(&all, list_kind), format!("list{plural}"), "Gives every definition of"),
        (Operation::get(&one, get_kind), format!("get{singular}"), "Gives one definition of"),
        (storing(Operation::put(&one, put_kind), table), format!("put{singular}"), "Stores one definition of"),
        (Operation::delete(&one, delete_kind), format!("delete{singular}"), "Removes one definition of"),
    ];
    operations.map(|(operation, id, does)| {
        let operation = operation.about(&id, &format!("{does} `{table}`."));
        operation.map_route(|route| route.layer(Extension(Directory(directory.clone()))))
    })
}

fn node_operations() -> Vec<Operation> {
    vec![
        Operation::get("/nodes", list_nodes).about("listNodes", "Lists the live nodes."),
        Operation::post("/nodes/{name}/drain", drain)
            .role(TokenRole::Operator)
            .about("drainNode", "Starts to move a node's tasks to others."),
        Operation::delete("/nodes/{name}/drain", undrain)
            .role(TokenRole::Operator)
            .about("undrainNode", "Lets a drained node take tasks again."),
    ]
}

/// Describes an operation whose handler calls [`put`].
fn storing(operation: Operation, schema: &str) -> Operation {
    let description = "The revision that the edit was made from, or 0 if the definition must be new.";
    let header = json!({ "name": "If-Match", "in": "header", "description": description, "schema": { "type": "integer", "minimum": 0 } });
    let operation = operation.with(body(schema)).with(json!({ "parameters": [header] }));
    operation.refuses(StatusCode::CONFLICT, "Someone else has edited the definition since that revision.")
}

fn body(schema: &str) -> Value {
    json!({ "requestBody": { "content": { "application/json": { "schema": reference(schema) } } } })
}

async fn list_tasks(State(node): State<Node>) -> Reply<Vec<TaskStatus>> {
    Ok(Json(node.tasks().await?))
}

async fn get_task(State(node): State<Node>, Path((group, name)): Path<(String, String)>) -> Reply<TaskDetail> {
    let task = TaskId::checked(&group, &name)?;
    let mut detail = node.existing_task(&task).await?;
    // After a pause, the znode's own revision is not that of the last edit.
    let is_rewritten = node.catalog().copy_of(&task.definition()).is_none_or(|entry| entry.version > 0);
    if is_rewritten && let Ok(version) = node.catalog().read(&task.definition()).await {
        detail.version = version;
    }
    Ok(Json(detail))
}

async fn put_task(
    State(node): State<Node>,
    Path((group, name)): Path<(String, String)>,
    headers: HeaderMap,
    JsonBody(body): JsonBody<Value>,
) -> Reply<Applied> {
    put(&node, DefinitionId::task(&group, &name), &headers, body).await
}

async fn delete_task(State(node): State<Node>, Path((group, name)): Path<(String, String)>) -> Reply<()> {
    Ok(Json(node.remove(&DefinitionId::task(&group, &name)).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Target {
    /// For `handover`, the node that is to take over.
    to: Option<String>,
}

async fn control_task(
    State(node): State<Node>,
    Path((group, name, action)): Path<(String, String, Action)>,
    Query(target): Query<Target>,
) -> Reply<()> {
    Ok(Json(node.control(&TaskId::checked(&group, &name)?, action, target.to.as_deref()).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Selection {
    /// A pattern such as `etl/*`.
    tasks: String,
    /// For `handover`, the node that is to take over.
    to: Option<String>,
}

async fn control_all(
    State(node): State<Node>,
    Path(action): Path<Action>,
    Query(selection): Query<Selection>,
) -> Reply<ControlOutcome> {
    Ok(Json(node.control_all(&selection.tasks, action, selection.to.as_deref()).await?))
}

async fn rebalance(State(node): State<Node>) -> Reply<ControlOutcome> {
    Ok(Json(node.rebalance().await?))
}

/// Whatever JSON the task's worker commits.
#[derive(Serialize, JsonSchema)]
struct Checkpoint(#[schemars(with = "Value")] Option<Box<RawValue>>);

async fn get_checkpoint(State(node): State<Node>, Path((group, name)): Path<(String, String)>) -> Reply<Checkpoint> {
    Ok(Json(Checkpoint(node.checkpoint(&TaskId::checked(&group, &name)?).await?)))
}

async fn put_checkpoint(
    State(node): State<Node>,
    Path((group, name)): Path<(String, String)>,
    JsonBody(body): JsonBody<Value>,
) -> Reply<()> {
    Ok(Json(node.set_checkpoint(&TaskId::checked(&group, &name)?, Some(&body)).await?))
}

async fn reset_checkpoint(State(node): State<Node>, Path((group, name)): Path<(String, String)>) -> Reply<()> {
    Ok(Json(node.set_checkpoint(&TaskId::checked(&group, &name)?, None).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ApplyOptions {
    /// Only shows the changes.
    #[serde(default)]
    dry_run: bool,
}

async fn apply(
    State(node): State<Node>,
    Query(options): Query<ApplyOptions>,
    JsonBody(body): JsonBody<Value>,
) -> Reply<Applied> {
    let catalog = node.catalog();
    let bundle = catalog.definition_types().parse(body)?;
    Ok(Json(if options.dry_run { catalog.preview(bundle).await? } else { catalog.apply(bundle).await? }))
}

async fn others(State(node): State<Node>, JsonBody(body): JsonBody<Value>) -> Reply<Vec<DefinitionId>> {
    Ok(Json(node.catalog().others(&node.catalog().definition_types().parse(body)?).await?))
}

async fn export(State(node): State<Node>) -> Reply<Value> {
    Ok(Json(node.catalog().definition_types().render(&node.catalog().export().await?)))
}

async fn history(State(node): State<Node>, Path(id): Path<String>) -> Reply<Vec<Version>> {
    Ok(Json(node.catalog().history(&id.try_into()?).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    id: DefinitionId,
    revision: u64,
}

async fn roll_back(
    State(node): State<Node>,
    JsonBody(Rollback { id, revision }): JsonBody<Rollback>,
) -> Reply<Applied> {
    Ok(Json(node.catalog().roll_back(&id, revision, None).await?))
}

async fn list_nodes(State(node): State<Node>) -> Reply<Vec<NodeStatus>> {
    Ok(Json(node.nodes().await?))
}

async fn drain(State(node): State<Node>, Path(name): Path<String>) -> Reply<Drain> {
    let mut progress = node.drain(&name, true).await?;
    let registry = node.state::<Arc<Registry>>();
    for drained in node.cluster().nodes().iter().filter(|other| other.name == name) {
        for extension in registry.iter().flat_map(|registry| &registry.extensions) {
            progress.leaving += usize::from(extension.is_busy(&node, &drained.owner).await?);
        }
    }
    Ok(Json(progress))
}

async fn undrain(State(node): State<Node>, Path(name): Path<String>) -> Reply<Drain> {
    Ok(Json(node.drain(&name, false).await?))
}

async fn list_kind(State(node): State<Node>, Extension(kind): Extension<Directory>) -> Reply<Map<String, Value>> {
    node.store().sync().await?;
    let entries = node.store().list(&node.catalog().definition_types().find(&kind.0)?.path()).await?;
    Ok(Json(entries.into_iter().map(|(name, entry)| (name, Version::from(&entry).definition)).collect()))
}

async fn get_kind(
    State(node): State<Node>,
    Extension(Directory(directory)): Extension<Directory>,
    Path(name): Path<String>,
) -> Reply<Version> {
    Ok(Json(node.catalog().read(&DefinitionId { directory, name }).await?))
}

async fn put_kind(
    State(node): State<Node>,
    Extension(Directory(directory)): Extension<Directory>,
    Path(name): Path<String>,
    headers: HeaderMap,
    JsonBody(body): JsonBody<Value>,
) -> Reply<Applied> {
    put(&node, DefinitionId { directory, name }, &headers, body).await
}

async fn delete_kind(
    State(node): State<Node>,
    Extension(Directory(directory)): Extension<Directory>,
    Path(name): Path<String>,
) -> Reply<()> {
    Ok(Json(node.remove(&DefinitionId { directory, name }).await?))
}

/// `If-Match` holds the revision that the edit was made from.
async fn put(node: &Node, id: DefinitionId, headers: &HeaderMap, table: Value) -> Reply<Applied> {
    let mut bundle = Bundle::default().with(id.clone(), table);
    if let Some(expected) = headers.get(header::IF_MATCH) {
        let revision = expected.to_str().ok().and_then(|text| text.trim_matches('"').parse().ok());
        let not_a_revision = || ApiError::new(StatusCode::BAD_REQUEST, "If-Match must hold a revision, such as 42");
        bundle = bundle.expecting(id, revision.ok_or_else(not_a_revision)?);
    }
    Ok(Json(node.catalog().apply(bundle).await?))
}
