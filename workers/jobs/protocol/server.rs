//! Answering the protocol's calls. A refusal is HTTP 200 as well, with its code in the body.

use std::fmt;

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, Request},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Serialize, de::DeserializeOwned};

use super::{FAILURE, LARGEST_CALLBACK, Reply, SUCCESS, TOKEN_HEADER};
use crate::{Node, throttle_wrong_tokens, workers::jobs::settings::ExecutorSettings};

/// The body of a call that came with the executors' token. It is not read otherwise.
pub(crate) struct Authorized<T>(pub T);

pub(crate) struct Answer<T = ()>(pub T);

pub(crate) struct Refused(String);

impl Refused {
    pub(crate) fn because(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl<T: DeserializeOwned> FromRequest<Node> for Authorized<T> {
    type Rejection = Response;

    async fn from_request(request: Request, node: &Node) -> Result<Self, Response> {
        let refuse = |cause: String| Refused(cause).into_response();
        let Some(settings) = node.settings().get::<ExecutorSettings>() else {
            return Err((StatusCode::NOT_FOUND, "these routes are off; set executors.token\n").into_response());
        };
        let token = request.headers().get(TOKEN_HEADER).and_then(|token| token.to_str().ok());
        let is_right = token.is_some_and(|token| settings.token.matches(token));
        if let Some(token) = token {
            throttle_wrong_tokens(request.extensions(), token, is_right).await;
        }
        if !is_right {
            return Err(refuse("the access token is missing or wrong".to_owned()));
        }
        let body = Bytes::from_request(request, node).await.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                refuse(format!("the body is over the limit: {} MiB for a callback, else 2 MiB", LARGEST_CALLBACK >> 20))
            }
            _ => refuse(rejection.body_text()),
        })?;
        // `beat` needs no body, and some admins send none.
        let json = serde_json::from_slice(if body.is_empty() { b"null" } else { &body });
        json.map(Self).map_err(|error| refuse(format!("the body is not the JSON of XXL-JOB 2.3 to 3.5: {error}")))
    }
}

impl<T: Serialize> IntoResponse for Answer<T> {
    fn into_response(self) -> Response {
        Json(Reply { code: SUCCESS, msg: None, content: Some(&self.0), data: Some(&self.0) }).into_response()
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        Json(Reply::<()> { code: FAILURE, msg: Some(self.0), content: None, data: None }).into_response()
    }
}
