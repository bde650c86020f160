//! The routes below `/api/search`, `/api/stats` and `/api/dead-letters`.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::middleware::from_fn;
use schemars::JsonSchema;
use serde::Deserialize;

use super::admission::admit;
use super::operations::{
    self, AroundRequest, DeleteRequest, Deleted, Fields, FollowRequest, Letters, PageRequest, Reasons, Replayed,
    SearchReply, SearchRequest, StatsReply, StatsRequest,
};
use crate::openapi::Operation;
use crate::{ApiError, Node, TokenRole};

type Reply<T> = Result<Json<T>, ApiError>;

/// One log type, several with commas between them, or `*` for all that have events.
#[derive(Deserialize, JsonSchema)]
struct Types(String);

pub(super) fn operations() -> impl Iterator<Item = Operation> {
    let reads = [
        Operation::get("/search/{types}", search).about("search", "Gives a page of the events that match."),
        Operation::get("/search/{types}/follow", follow)
            .about("follow", "Gives the matches that have been indexed since the reply before, each once."),
        Operation::get("/search/{types}/around", around)
            .about("getEventsAround", "Gives an event and its neighbours, in the order of their file."),
        Operation::get("/search/{types}/fields", fields).about("listFields", "Lists the fields of log types."),
        Operation::get("/stats/{types}", stats).about("getStats", "Groups and measures the events that match."),
        Operation::get("/dead-letters/{logType}", letters).about("listDeadLetters", "Gives a page of dead letters."),
        Operation::get("/dead-letters/{logType}/reasons", reasons)
            .about("listDeadLetterReasons", "Counts dead letters, and lists their 100 commonest reasons."),
    ];
    let changes = [
        Operation::post("/search/{types}/delete", delete).about("deleteEvents", "Deletes the events that match."),
        Operation::post("/dead-letters/{logType}/replay", replay)
            .role(TokenRole::Operator)
            .about("replayDeadLetters", "Parses a page of dead letters again."),
    ];
    let reads = reads.map(|read| read.map_route(|route| route.route_layer(from_fn(admit))));
    reads
        .into_iter()
        .chain(changes)
        .map(|operation| operation.refuses(StatusCode::BAD_GATEWAY, "OpenSearch failed, or is out of reach."))
}

async fn search(
    node: State<Node>,
    Path(Types(types)): Path<Types>,
    request: Query<SearchRequest>,
) -> Reply<SearchReply> {
    operations::search(&node.0, &types, &request).await.map(Json)
}

async fn follow(
    node: State<Node>,
    Path(Types(types)): Path<Types>,
    request: Query<FollowRequest>,
) -> Reply<SearchReply> {
    operations::follow(&node.0, &types, &request).await.map(Json)
}

async fn around(
    node: State<Node>,
    Path(Types(types)): Path<Types>,
    request: Query<AroundRequest>,
) -> Reply<SearchReply> {
    operations::around(&node.0, &types, &request).await.map(Json)
}

async fn delete(node: State<Node>, Path(Types(types)): Path<Types>, request: Query<DeleteRequest>) -> Reply<Deleted> {
    operations::delete(&node.0, &types, &request).await.map(Json)
}

async fn stats(node: State<Node>, Path(Types(types)): Path<Types>, request: Query<StatsRequest>) -> Reply<StatsReply> {
    operations::stats(&node.0, &types, &request).await.map(Json)
}

async fn fields(node: State<Node>, Path(Types(types)): Path<Types>) -> Reply<Fields> {
    operations::fields(&node.0, &types).await.map(Json)
}

async fn letters(node: State<Node>, log_type: Path<String>, request: Query<PageRequest>) -> Reply<Letters> {
    operations::letters(&node.0, &log_type, &request).await.map(Json)
}

async fn reasons(node: State<Node>, log_type: Path<String>) -> Reply<Reasons> {
    operations::reasons(&node.0, &log_type).await.map(Json)
}

async fn replay(node: State<Node>, log_type: Path<String>, request: Query<PageRequest>) -> Reply<Replayed> {
    operations::replay(&node, &log_type, request.after.as_deref()).await.map(Json)
}
