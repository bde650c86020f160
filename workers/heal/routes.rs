//! The family's routes below `/api`.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    actions::{self, MemberAction},
    overview::{self, Overview},
};
use crate::{ApiError, Node, TokenRole, openapi::Operation};

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Done {
    pub(super) message: String,
}

pub(super) fn operations() -> [Operation; 2] {
    [
        Operation::get("/members", list).about("listMembers", "Lists the members, the board and recent recoveries."),
        Operation::post("/members/{member}/{action}", act)
            .role(TokenRole::Operator)
            .about("controlMember", "Acts on a member. `resume` ends its maintenance.")
            .refuses(StatusCode::BAD_GATEWAY, "The member's manager failed, or is out of reach."),
    ]
}

async fn list(State(node): State<Node>) -> Result<Json<Overview>, ApiError> {
    Ok(Json(overview::read(&node).await?))
}

async fn act(
    State(node): State<Node>,
    Path((member, action)): Path<(String, MemberAction)>,
) -> Result<Json<Done>, ApiError> {
    Ok(Json(Done { message: actions::act(node, member, action).await? }))
}
