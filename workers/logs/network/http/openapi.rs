//! The description of `/ingest`. It leaves out the calls that shippers make to Elasticsearch before they send.

use axum::http::{Method, StatusCode};
use serde_json::{Map, Value, json};

use crate::openapi::Operation;

const JSON: &str = "application/json";
const NDJSON: &str = "application/x-ndjson";
const PROTOBUF: &str = "application/x-protobuf";

pub(crate) fn operations() -> [Operation; 3] {
    let accepted = json!({ "properties": { "accepted": { "type": "integer" } }, "required": ["accepted"] });
    [
        ingest("", &["text/plain", NDJSON, JSON], json!({ JSON: { "schema": accepted } }))
            .about("ingestLines", "Appends lines of text, or JSON objects, to a stream. It takes `inputs.http.token`."),
        ingest("/_bulk", &[NDJSON], content(&[JSON]))
            .about("ingestBulk", "Appends a bulk request of Elasticsearch's API. It takes `inputs.http.token`."),
        ingest("/v1/logs", &[PROTOBUF, JSON], content(&[PROTOBUF, JSON]))
            .about("ingestOtlp", "Appends OpenTelemetry logs. It takes `inputs.http.token`."),
    ]
}

fn ingest(suffix: &str, media_types: &[&str], reply: Value) -> Operation {
    Operation::served_elsewhere(Method::POST, &format!("/ingest/{{stream}}{suffix}"))
        .with(json!({
            "security": [{ "token": [] }],
            "requestBody": { "required": true, "content": content(media_types) },
            "responses": { "200": { "description": "The events are in the stream.", "content": reply } },
        }))
        .refuses(StatusCode::BAD_REQUEST, "The stream's name or the body is not valid.")
        .refuses(StatusCode::UNAUTHORIZED, "The token is missing or wrong.")
        .refuses(StatusCode::NOT_FOUND, "The node has no `inputs.http.token`.")
        .refuses(StatusCode::REQUEST_TIMEOUT, "The body came too slowly.")
        .refuses(StatusCode::PAYLOAD_TOO_LARGE, "The body is too large.")
        .refuses(StatusCode::UNSUPPORTED_MEDIA_TYPE, "The encoding is not gzip, deflate or zstd.")
        .refuses(StatusCode::TOO_MANY_REQUESTS, "The stream is full, or the node is busy. Send it again.")
        .refuses(StatusCode::SERVICE_UNAVAILABLE, "The stream is out of reach, or the node is stopping. Send it again.")
}

fn content(media_types: &[&str]) -> Value {
    Map::from_iter(media_types.iter().map(|name| ((*name).to_owned(), json!({})))).into()
}
