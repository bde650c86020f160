//! The framework's own routes below `/api`.

use axum::{
    Extension, Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, Query, State},
    http::{HeaderMap, StatusCode, header},
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::LARGEST_APPLY;
use crate::{
    catalog::{Applied, Bundle, DefinitionId, Version},
    election::TaskId,
    extension::ApiError,
    runtime::{
        Node, TaskStatus,
        status::{Action, Controlled, Drain, NodeStatus, TaskDetail},
    },
};

type Reply<T> = Result<Json<T>, ApiError>;

/// The directory of the kind that a route serves.
#[derive(Clone)]
struct Directory(String);

pub(super) fn routes(node: &Node) -> Router<Node> {
    let mut routes = Router::new()
        .route("/tasks", get(list_tasks))
        .route("/tasks/{group}/{task}", get(get_task).put(put_task).delete(delete_task))
        .route("/tasks/{group}/{task}/checkpoint", get(get_checkpoint).put(put_checkpoint).delete(reset_checkpoint))
        .route("/apply", post(apply).layer(DefaultBodyLimit::max(LARGEST_APPLY)))
        .route("/others", post(others).layer(DefaultBodyLimit::max(LARGEST_APPLY)))
        .route("/export", get(export))
        .route("/history/{*id}", get(history))
        .route("/rollback", post(roll_back))
        .route("/nodes", get(list_nodes));
    for definition_type in
        node.catalog().definition_types().iter().filter(|definition_type| definition_type.group().is_none())
    {
        let kind = Router::new().route(&format!("/{}", definition_type.directory), get(list_kind)).route(
            &format!("/{}/{{name}}", definition_type.directory),
            get(get_kind).put(put_kind).delete(delete_kind),
        );
        routes = routes.merge(kind.layer(Extension(Directory(definition_type.directory.clone()))));
    }
    routes
}

pub(super) fn operator_routes() -> Router<Node> {
    Router::new()
        .route("/control/{action}", post(control_all))
        .route("/rebalance", post(rebalance))
        .route("/tasks/{group}/{task}/{action}", post(control_task))
        .route("/nodes/{name}/drain", post(drain).delete(undrain))
}

async fn list_tasks(State(node): State<Node>) -> Reply<Vec<TaskStatus>> {
    Ok(Json(node.tasks().await?))
}

async fn get_task(State(node): State<Node>, Path((group, name)): Path<(String, String)>) -> Reply<TaskDetail> {
    let task = task_id(&group, &name)?;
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
    body: Bytes,
) -> Reply<Applied> {
    put(&node, DefinitionId::task(&group, &name), &headers, &body).await
}

async fn delete_task(State(node): State<Node>, Path((group, name)): Path<(String, String)>) -> Reply<()> {
    Ok(Json(node.remove(&DefinitionId::task(&group, &name)).await?))
}

#[derive(Deserialize)]
struct Target {
    to: Option<String>,
}

async fn control_task(
    State(node): State<Node>,
    Path((group, name, action)): Path<(String, String, Action)>,
    Query(target): Query<Target>,
) -> Reply<()> {
    Ok(Json(node.control(&task_id(&group, &name)?, action, target.to.as_deref()).await?))
}

#[derive(Deserialize)]
struct Selection {
    tasks: String,
    to: Option<String>,
}

async fn control_all(
    State(node): State<Node>,
    Path(action): Path<Action>,
    Query(selection): Query<Selection>,
) -> Reply<Controlled> {
    Ok(Json(node.control_all(&selection.tasks, action, selection.to.as_deref()).await?))
}

async fn rebalance(State(node): State<Node>) -> Reply<Controlled> {
    Ok(Json(node.rebalance().await?))
}

async fn get_checkpoint(
    State(node): State<Node>,
    Path((group, name)): Path<(String, String)>,
) -> Reply<Option<Box<RawValue>>> {
    Ok(Json(node.checkpoint(&task_id(&group, &name)?).await?))
}

async fn put_checkpoint(
    State(node): State<Node>,
    Path((group, name)): Path<(String, String)>,
    body: Bytes,
) -> Reply<()> {
    Ok(Json(node.set_checkpoint(&task_id(&group, &name)?, Some(&parse(&body)?)).await?))
}

async fn reset_checkpoint(State(node): State<Node>, Path((group, name)): Path<(String, String)>) -> Reply<()> {
    Ok(Json(node.set_checkpoint(&task_id(&group, &name)?, None).await?))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ApplyOptions {
    #[serde(default)]
    dry_run: bool,
}

async fn apply(State(node): State<Node>, Query(options): Query<ApplyOptions>, body: Bytes) -> Reply<Applied> {
    let catalog = node.catalog();
    let bundle = catalog.definition_types().parse(parse(&body)?)?;
    Ok(Json(if options.dry_run { catalog.preview(bundle).await? } else { catalog.apply(bundle).await? }))
}

/// What `apply --prune` would remove.
async fn others(State(node): State<Node>, body: Bytes) -> Reply<Vec<DefinitionId>> {
    Ok(Json(node.catalog().others(&node.catalog().definition_types().parse(parse(&body)?)?).await?))
}

async fn export(State(node): State<Node>) -> Reply<Value> {
    Ok(Json(node.catalog().definition_types().render(&node.catalog().export().await?)))
}

async fn history(State(node): State<Node>, Path(id): Path<String>) -> Reply<Vec<Version>> {
    Ok(Json(node.catalog().history(&id.try_into()?).await?))
}

#[derive(Deserialize)]
struct Rollback {
    id: DefinitionId,
    revision: u64,
}

async fn roll_back(State(node): State<Node>, body: Bytes) -> Reply<Applied> {
    let Rollback { id, revision } = parse(&body)?;
    Ok(Json(node.catalog().roll_back(&id, revision, None).await?))
}

async fn list_nodes(State(node): State<Node>) -> Reply<Vec<NodeStatus>> {
    Ok(Json(node.nodes().await?))
}

async fn drain(State(node): State<Node>, Path(name): Path<String>) -> Reply<Drain> {
    Ok(Json(node.drain(&name, true).await?))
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
    body: Bytes,
) -> Reply<Applied> {
    put(&node, DefinitionId { directory, name }, &headers, &body).await
}

async fn delete_kind(
    State(node): State<Node>,
    Extension(Directory(directory)): Extension<Directory>,
    Path(name): Path<String>,
) -> Reply<()> {
    Ok(Json(node.remove(&DefinitionId { directory, name }).await?))
}

/// `If-Match` holds the revision that the edit was made from.
async fn put(node: &Node, id: DefinitionId, headers: &HeaderMap, body: &[u8]) -> Reply<Applied> {
    let mut bundle = Bundle::default().with(id.clone(), parse(body)?);
    if let Some(expected) = headers.get(header::IF_MATCH) {
        let revision = expected.to_str().ok().and_then(|text| text.trim_matches('"').parse().ok());
        let not_a_revision = || ApiError::new(StatusCode::BAD_REQUEST, "If-Match must hold a revision, such as 42");
        bundle = bundle.expecting(id, revision.ok_or_else(not_a_revision)?);
    }
    Ok(Json(node.catalog().apply(bundle).await?))
}

/// Whatever the content type, so that a plain `curl -d` works.
fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
        .map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not the JSON expected: {error}")))
}

fn task_id(group: &str, name: &str) -> Result<TaskId, ApiError> {
    crate::config::check_name(group)?;
    crate::config::check_stored_name(name)?;
    Ok(TaskId::new(group, name))
}
