//! The routes below `/api/search`, `/api/stats` and `/api/dead-letters`.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::middleware::from_fn;
use axum::routing::{get, post};
use axum::{Json, Router};

use super::admission::admit;
use super::operations::{
    self, AroundRequest, DeleteRequest, Deleted, Fields, FollowRequest, Letters, PageRequest, Reasons, Replayed,
    SearchReply, SearchRequest, StatsReply, StatsRequest, bad_request,
};
use crate::{ApiError, Node};

type Reply<T> = Result<Json<T>, ApiError>;
type Parameters<T> = Result<Query<T>, QueryRejection>;

pub(super) fn routes() -> Router<Node> {
    Router::new()
        .route("/search/{log_type}", get(search))
        .route("/search/{log_type}/follow", get(follow))
        .route("/search/{log_type}/around", get(around))
        .route("/search/{log_type}/fields", get(fields))
        .route("/stats/{log_type}", get(stats))
        .route("/dead-letters/{log_type}", get(letters))
        .route("/dead-letters/{log_type}/reasons", get(reasons))
        .route_layer(from_fn(admit))
        .route("/search/{log_type}/delete", post(delete))
}

pub(super) fn operator_routes() -> Router<Node> {
    Router::new().route("/dead-letters/{log_type}/replay", post(replay))
}

async fn search(node: State<Node>, log_type: Path<String>, request: Parameters<SearchRequest>) -> Reply<SearchReply> {
    operations::search(&node.0, &log_type, &request.map_err(bad_request)?.0).await.map(Json)
}

async fn follow(node: State<Node>, types: Path<String>, request: Parameters<FollowRequest>) -> Reply<SearchReply> {
    operations::follow(&node.0, &types, &request.map_err(bad_request)?.0).await.map(Json)
}

async fn around(node: State<Node>, types: Path<String>, request: Parameters<AroundRequest>) -> Reply<SearchReply> {
    operations::around(&node.0, &types, &request.map_err(bad_request)?.0).await.map(Json)
}

async fn delete(node: State<Node>, types: Path<String>, request: Parameters<DeleteRequest>) -> Reply<Deleted> {
    operations::delete(&node.0, &types, &request.map_err(bad_request)?.0).await.map(Json)
}

async fn stats(node: State<Node>, types: Path<String>, request: Parameters<StatsRequest>) -> Reply<StatsReply> {
    operations::stats(&node.0, &types, &request.map_err(bad_request)?.0).await.map(Json)
}

async fn fields(node: State<Node>, types: Path<String>) -> Reply<Fields> {
    operations::fields(&node.0, &types).await.map(Json)
}

async fn letters(node: State<Node>, log_type: Path<String>, request: Parameters<PageRequest>) -> Reply<Letters> {
    operations::letters(&node, &log_type, &request.map_err(bad_request)?.0).await.map(Json)
}

async fn reasons(node: State<Node>, log_type: Path<String>) -> Reply<Reasons> {
    operations::reasons(&node, &log_type).await.map(Json)
}

async fn replay(node: State<Node>, log_type: Path<String>, request: Parameters<PageRequest>) -> Reply<Replayed> {
    operations::replay(&node, &log_type, request.map_err(bad_request)?.after.as_deref()).await.map(Json)
}
