//! The routes that use a template. Those that store one are every kind's.

use axum::{
    Json,
    extract::{Path, Query, State},
    http::StatusCode,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{PreparedResult, Values, find, library, merge::Merged, plan};
use crate::{
    catalog::{Applied, render::to_toml},
    extension::{
        ApiError,
        openapi::{JsonBody, Operation},
    },
    runtime::Node,
};

pub(super) fn operations() -> [Operation; 3] {
    [
        Operation::get("/template-library", async |State(node): State<Node>| Json(library(&node)))
            .about("listTemplateLibrary", "Lists every template, stored or built in, with its parameters."),
        Operation::post("/templates/{name}/render", render)
            .about("renderTemplate", "Merges values into a template, and stores nothing."),
        Operation::post("/templates/{name}/apply", apply)
            .about("applyTemplate", "Merges values into a template, and stores or publishes the result.")
            .refuses(StatusCode::CONFLICT, "The result is no longer the one that `seen` stands for."),
    ]
}

/// The values, by parameter.
// Read as any JSON, because serde would quote a value of the wrong type, and that may be a secret.
#[derive(Deserialize, JsonSchema)]
struct Given(#[schemars(with = "Values")] Value);

impl Given {
    fn values(self) -> Result<Values, ApiError> {
        let Value::Object(values) = self.0 else {
            return Err(ApiError::new(StatusCode::BAD_REQUEST, "the body must be an object of values by parameter"));
        };
        Ok(values)
    }
}

/// A template's result. Its `text` has secrets masked.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Rendered {
    Definitions { text: String, definitions: Value },
    Properties { text: String, znode: String },
}

async fn render(
    State(node): State<Node>,
    Path(name): Path<String>,
    JsonBody(given): JsonBody<Given>,
) -> Result<Json<Rendered>, ApiError> {
    Ok(Json(match plan::merge(&find(&node, &name).await?, given.values()?).await? {
        Merged::Definitions(definitions) => Rendered::Definitions { text: to_toml(&definitions), definitions },
        Merged::Properties(properties) => Rendered::Properties { text: properties.masked, znode: properties.znode },
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ApplyOptions {
    /// Only shows the changes.
    #[serde(default)]
    dry_run: bool,
    /// The fingerprint of the dry run that the caller has seen.
    seen: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct AppliedTemplate {
    #[serde(flatten)]
    applied: Applied,
    /// After a dry run, what to pass as `seen`.
    #[serde(skip_serializing_if = "Option::is_none")]
    fingerprint: Option<String>,
}

async fn apply(
    State(node): State<Node>,
    Path(name): Path<String>,
    Query(options): Query<ApplyOptions>,
    JsonBody(given): JsonBody<Given>,
) -> Result<Json<AppliedTemplate>, ApiError> {
    let plan = PreparedResult::new(&node, &find(&node, &name).await?, given.values()?).await?;
    if options.dry_run {
        return Ok(Json(AppliedTemplate { applied: plan.preview().clone(), fingerprint: Some(plan.fingerprint()) }));
    }
    if options.seen.is_some_and(|seen| seen != plan.fingerprint()) {
        return Err(ApiError::new(StatusCode::CONFLICT, "the result has changed since that dry run"));
    }
    Ok(Json(AppliedTemplate { applied: plan.carry_out(&node).await?, fingerprint: None }))
}
