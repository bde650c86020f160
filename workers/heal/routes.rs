//! The family's routes below `/api`.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use serde::{Deserialize, Serialize};

use super::{
    actions::{self, MemberAction},
    overview::{self, Overview},
};
use crate::{ApiError, Node};

#[derive(Serialize, Deserialize)]
pub(super) struct Done {
    pub(super) message: String,
}

pub(super) fn routes() -> Router<Node> {
    Router::new().route("/members", get(list)).route("/members/{member}/{action}", post(act))
}

async fn list(State(node): State<Node>) -> Result<Json<Overview>, ApiError> {
    Ok(Json(overview::read(&node).await?))
}

async fn act(
    State(node): State<Node>,
    Path((member, action)): Path<(String, MemberAction)>,
) -> Result<Json<Done>, ApiError> {
    Ok(Json(Done { message: actions::act(&node, &member, action).await? }))
}
