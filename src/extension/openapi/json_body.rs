use axum::{
    body::Bytes,
    extract::{FromRequest, OptionalFromRequest, Request},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::de::DeserializeOwned;

use crate::extension::ApiError;

/// A JSON body, whatever its content type, so that a plain `curl -d` works. As an `Option`, it may be left out.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Response;

    async fn from_request(request: Request, _: &S) -> Result<Self, Response> {
        let body = Bytes::from_request(request, &()).await.map_err(IntoResponse::into_response)?;
        parse(without_mark(&body)).map_err(IntoResponse::into_response)
    }
}

impl<T: DeserializeOwned, S: Send + Sync> OptionalFromRequest<S> for JsonBody<T> {
    type Rejection = Response;

    async fn from_request(request: Request, _: &S) -> Result<Option<Self>, Response> {
        let body = Bytes::from_request(request, &()).await.map_err(IntoResponse::into_response)?;
        let json = Some(without_mark(&body)).filter(|json| !json.trim_ascii().is_empty());
        json.map(parse).transpose().map_err(IntoResponse::into_response)
    }
}

fn without_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<JsonBody<T>, ApiError> {
    let bad = |error| ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not the JSON expected: {error}"));
    serde_json::from_slice(json).map(JsonBody).map_err(bad)
}
