//! What a node serves besides the console: probes and metrics to anyone, and the API to those with a token.

mod access;
mod api;
mod change_log;
pub(crate) mod metrics;
pub(crate) mod prefix;
mod scrape;

use axum::{
    Router,
    body::to_bytes,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};

pub(crate) use self::access::{Token, require_roles};
use crate::{
    config::TokenRole,
    extension::{ApiError, Gauges, Registry},
    runtime::Node,
};

const LARGEST_BODY: usize = 2 << 20;
const LARGEST_APPLY: usize = 16 << 20;

pub(crate) fn routes(node: &Node, registry: &Registry) -> Router<Node> {
    let gauges = registry.gauges.clone();
    metrics::declare(node);
    let mut api = registry.api.clone();
    api.add(TokenRole::Admin, api::routes(node));
    api.add(TokenRole::Operator, api::operator_routes());
    let api = require_roles(api)
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "this node has no such route"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(middleware::map_response(refuse_in_json))
        .layer(middleware::from_fn_with_state(node.clone(), access::require_token));
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(async move |State(node): State<Node>| scrape(&node, &gauges)))
        .nest("/api", api)
        .merge(registry.open.clone())
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
}

async fn readiness(State(node): State<Node>) -> (StatusCode, String) {
    match node.unready() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
    }
}

fn scrape(node: &Node, gauges: &[Gauges]) -> Response {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::render(node, gauges))
        .into_response()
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
