use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::{extension::ApiError, runtime::Node};

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    ReadOnly,
    Full,
}

impl Access {
    pub(crate) fn of(node: &Node, token: &str) -> Option<Self> {
        if node.token().matches(token) {
            return Some(Self::Full);
        }
        node.settings().node.api.read_only_token.as_ref()?.matches(token).then_some(Self::ReadOnly)
    }
}

pub(super) async fn require_token(State(node): State<Node>, request: Request, next: Next) -> Response {
    let offered = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    match token.and_then(|token| Access::of(&node, token)) {
        Some(Access::ReadOnly) if !request.method().is_safe() => {
            ApiError::new(StatusCode::FORBIDDEN, "this token is read-only").into_response()
        }
        Some(_) => next.run(request).await,
        None => {
            let error = ApiError::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong");
            ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
        }
    }
}
