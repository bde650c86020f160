//! The routes that use a template. Those that store one are every kind's.

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, Query, State, rejection::BytesRejection},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Plan, Values, find, library, merge::Merged, plan};
use crate::{catalog::history::to_toml, extension::ApiError, runtime::Node};

type Body = Result<Bytes, BytesRejection>;

pub(super) fn routes() -> Router<Node> {
    Router::new()
        .route("/template-library", get(async |State(node): State<Node>| Json(library(&node))))
        .route("/templates/{name}/render", post(render))
        .route("/templates/{name}/apply", post(apply))
}

async fn render(State(node): State<Node>, Path(name): Path<String>, body: Body) -> Result<Json<Value>, ApiError> {
    Ok(Json(match plan::merge(&find(&node, &name).await?, values(body)?).await? {
        Merged::Definitions(document) => json!({ "text": to_toml(&document), "definitions": document }),
        Merged::Properties(properties) => json!({ "text": properties.masked, "znode": properties.znode }),
    }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ApplyOptions {
    #[serde(default)]
    dry_run: bool,
    /// The fingerprint of the dry run that the caller has seen.
    seen: Option<String>,
}

async fn apply(
    State(node): State<Node>,
    Path(name): Path<String>,
    Query(options): Query<ApplyOptions>,
    body: Body,
) -> Result<Response, ApiError> {
    let plan = Plan::new(&node, &find(&node, &name).await?, values(body)?).await?;
    if options.dry_run {
        let mut preview = json!(plan.preview());
        preview["fingerprint"] = plan.fingerprint().into();
        return Ok(Json(preview).into_response());
    }
    if options.seen.is_some_and(|seen| seen != plan.fingerprint()) {
        return Err(ApiError::new(StatusCode::CONFLICT, "the result has changed since that dry run"));
    }
    Ok(Json(plan.carry_out(&node).await?).into_response())
}

/// Read as any JSON first, because serde would quote a value of the wrong type, and that may be a secret.
fn values(body: Body) -> Result<Values, ApiError> {
    let body = body.map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?;
    let bad = |cause: String| ApiError::new(StatusCode::BAD_REQUEST, cause);
    match serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)) {
        Ok(Value::Object(values)) => Ok(values),
        Ok(_) => Err(bad("the body must be an object of values by parameter".to_owned())),
        Err(error) => Err(bad(format!("the body is not JSON: {error}"))),
    }
}
