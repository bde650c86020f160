//! What a node serves besides the console: probes and metrics to anyone, and the API to those with a token.

mod access;
mod api;
mod change_log;
mod foreign_recorder;
pub(crate) mod metrics;
mod openapi;
pub(crate) mod prefix;

use axum::{
    Router,
    body::to_bytes,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
};

pub(crate) use self::access::{Token, require_roles};
use crate::{
    extension::{ApiError, Gauges, Registry, openapi::Operation},
    runtime::Node,
};

const LARGEST_BODY: usize = 2 << 20;
const LARGEST_APPLY: usize = 16 << 20;

pub(crate) fn routes(node: &Node, registry: &Registry) -> Router<Node> {
    metrics::declare(node);
    let operations =
        [own_operations(registry.gauges.clone()), api::operations(node), registry.operations.clone()].concat();
    let (mut api, mut open) = (registry.api.clone(), Router::new());
    for operation in &operations {
        match operation.handler.clone() {
            Some(handler) if operation.is_open => open = open.route(&operation.path, handler),
            Some(handler) => api.add(operation.role, Router::new().route(&operation.path, handler)),
            None => {}
        }
    }
    node.provide(openapi::Operations(operations));
    let api = require_roles(api)
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "this node has no such route"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(middleware::map_response(refuse_in_json))
        .layer(middleware::from_fn_with_state(node.clone(), access::require_token));
    open.nest("/api", api).merge(registry.open.clone()).layer(DefaultBodyLimit::max(LARGEST_BODY))
}

fn own_operations(gauges: Vec<Gauges>) -> Vec<Operation> {
    let scrape = async move |State(node): State<Node>| {
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::render(&node, &gauges))
    };
    let probes = [
        Operation::get("/healthz", async || "ok\n".to_owned()).about("getHealth", "Answers while the process serves."),
        Operation::get("/readyz", readiness)
            .about("getReadiness", "Tells whether the node has started, and can use the store.")
            .refuses(StatusCode::SERVICE_UNAVAILABLE, "It is not ready. The body says why."),
        Operation::get("/metrics", scrape).about("getMetrics", "Gives the node's metrics, for Prometheus."),
    ];
    let document = Operation::get("/openapi.json", openapi::document).about("getOpenApi", "Gives this document.");
    probes.into_iter().map(|probe| probe.tagged("Nodes", true)).chain([document.tagged("Nodes", false)]).collect()
}

async fn readiness(State(node): State<Node>) -> Result<String, (StatusCode, String)> {
    node.unready()
        .map_or_else(|| Ok("ready\n".to_owned()), |reason| Err((StatusCode::SERVICE_UNAVAILABLE, reason + "\n")))
}

/// axum words its own refusals, such as that of a bad query, as plain text.
async fn refuse_in_json(response: Response) -> Response {
    let is_text =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
    if !(is_text && response.status().is_client_error()) {
        return response;
    }
    let status = response.status();
    if status == StatusCode::PAYLOAD_TOO_LARGE {
        let limit = format!("{} MiB, or {} MiB for /api/apply", LARGEST_BODY >> 20, LARGEST_APPLY >> 20);
        return ApiError::new(status, format!("the body is larger than the limit of {limit}")).into_response();
    }
    let text = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    ApiError::new(status, String::from_utf8_lossy(&text)).into_response()
}
