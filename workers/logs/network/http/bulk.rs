//! Elasticsearch's bulk API, and the calls that its clients make before they send.

use std::num::NonZeroU64;

use axum::Json;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::body::{Decoded, MAX_EVENT_BYTES, bad_request, check_count, split_lines};
use crate::ApiError;
use crate::workers::logs::network::lines::{Line, Lines};

/// Early releases of Filebeat 8 refuse an older server, and releases 7 and 9 accept this one.
const VERSION: &str = "8.19.0";

const ONLY_APPENDS: &str = "hotseat only appends: use index or create";
const TOO_LARGE: &str = "the document is larger than the limit of 8 MiB";

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action<'a> {
    Index(#[serde(borrow)] Metadata<'a>),
    Create(Metadata<'a>),
    Update {},
    Delete {},
}

#[derive(Clone, Copy, Deserialize)]
struct Metadata<'a> {
    #[serde(borrow, rename = "_index")]
    index: Option<&'a RawValue>,
    #[serde(rename = "_id")]
    id: Option<&'a RawValue>,
}

impl Metadata<'_> {
    /// As in Elasticsearch, an id is unique within its index, and `7` is the same id as `"7"`.
    fn key(self, default_index: &str) -> Option<NonZeroU64> {
        let unquoted = |value| RawValue::get(value).trim_matches('"');
        let (id, index) =
            (self.id.map(unquoted).filter(|id| !id.is_empty())?, self.index.map_or(default_index, unquoted));
        // Without the top bit, an offset can be added to it like to any position.
        NonZeroU64::new(xxh3_64_with_seed(id.as_bytes(), xxh3_64(index.as_bytes())) >> 1)
    }
}

/// Documents are not looked into. One that is not JSON becomes a dead letter later, rather than being dropped.
pub(super) fn decode(text: Vec<u8>, stream: &str, default_index: &str) -> Result<Decoded, ApiError> {
    const HEAD: &str = r#"{"took":0,"errors":false,"items":["#;
    let (mut events, mut reply, mut has_errors) = (Vec::new(), HEAD.to_owned(), false);
    let (mut lines, mut items, mut last) = (split_lines(&text), 0, None);
    while let Some(line) = lines.next().map(|range| &text[range]) {
        items += 1;
        check_count(items)?;
        // Senders that give no ids repeat one action line.
        let action = match last {
            Some((same, action)) if same == line => action,
            _ => serde_json::from_slice(line).map_err(|_| {
                bad_request(format!(r#"item {items} does not begin with an action, such as {{"create":{{}}}}"#))
            })?,
        };
        last = Some((line, action));
        let mut document = || lines.next().ok_or_else(|| bad_request(format!("item {items} has no document")));
        let (name, outcome) = match action {
            Action::Index(metadata) => ("index", Ok((metadata, document()?))),
            Action::Create(metadata) => ("create", Ok((metadata, document()?))),
            Action::Update {} => ("update", document().map(|_| Err(ONLY_APPENDS))?),
            Action::Delete {} => ("delete", Err(ONLY_APPENDS)),
        };
        for part in [if items == 1 { r#"{""# } else { r#",{""# }, name, r#"":{"_index":""#, stream] {
            reply.push_str(part);
        }
        match outcome.and_then(|item| if item.1.len() > MAX_EVENT_BYTES { Err(TOO_LARGE) } else { Ok(item) }) {
            Ok((metadata, range)) => {
                events.push(Line { key: metadata.key(default_index), ..Line::new(range) });
                reply.push_str(r#"","status":201}}"#);
            }
            Err(reason) => {
                has_errors = true;
                let error = json!({ "type": "illegal_argument_exception", "reason": reason });
                reply.push_str(&format!(r#"","status":400,"error":{error}}}}}"#));
            }
        }
    }
    drop(lines);
    reply.push_str("]}");
    if has_errors {
        reply.replace_range(..HEAD.len(), &HEAD.replace("false", "true"));
    }
    let reply = ([(header::CONTENT_TYPE, "application/json")], reply).into_response();
    Ok(Decoded { lines: Lines { text, events, unjoined: false }, reply })
}

/// Says that the server is healthy, and that every template, policy, pipeline and index exists.
///
/// Any other call is refused, so that no client takes a document for stored or a search for empty.
pub(super) fn answer_setup_call(method: &Method, path: &[&str]) -> Result<Response, ApiError> {
    let is_resource = matches!(
        path,
        ["_ilm", "policy", _]
            | ["_ingest", "pipeline", _]
            | ["_index_template" | "_component_template" | "_template" | "_data_stream" | "_alias", _]
    ) || matches!(path, [index] if !index.starts_with('_'));
    let license = || json!({ "uid": "hotseat", "type": "basic", "mode": "basic", "status": "active" });
    let reply = match (matches!(*method, Method::GET | Method::HEAD), path) {
        (true, []) => json!({
            "name": "hotseat",
            "cluster_name": "hotseat",
            "cluster_uuid": "hotseat",
            "version": { "number": VERSION, "build_flavor": "default" },
            "tagline": "You Know, for Search",
        }),
        (true, ["_license"]) => json!({ "license": license() }),
        (true, ["_xpack"]) => {
            json!({ "license": license(), "features": { "ilm": { "available": true, "enabled": true } } })
        }
        (true, ["_cluster", "health"]) => json!({ "cluster_name": "hotseat", "status": "green" }),
        // Some releases of Vector take this for the server's major version.
        (true, ["_cluster", "state", "version"]) => json!({ "version": 8 }),
        (true, _) if is_resource => json!({}),
        (false, _) if is_resource && method == Method::PUT => json!({ "acknowledged": true }),
        _ => {
            let message = "hotseat takes events at /ingest/STREAM, /ingest/STREAM/_bulk and /ingest/STREAM/v1/logs";
            return Err(ApiError::new(StatusCode::NOT_FOUND, message));
        }
    };
    Ok(Json(reply).into_response())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn bulk(body: &str) -> Result<(Lines, Value), ApiError> {
        let Decoded { lines, reply } = decode(body.into(), "s", "main")?;
        let reply = futures_util::FutureExt::now_or_never(axum::body::to_bytes(reply.into_body(), usize::MAX));
        Ok((lines, serde_json::from_slice(&reply.unwrap().unwrap()).unwrap()))
    }

    #[test]
    fn an_id_is_unique_within_its_index() {
        let actions = [r#""_id":7"#, r#""_index":"main","_id":"7""#, r#""_index":"other","_id":"7""#, r#""_id":null"#];
        let body: String = actions.map(|keys| format!("{{\"index\":{{{keys}}}}}\n{{}}\n")).concat();
        let keys: Vec<_> = bulk(&body).unwrap().0.events.iter().map(|line| line.key).collect();
        assert!(keys[0] == keys[1] && keys[1] != keys[2] && keys[2].is_some() && keys[3].is_none(), "{keys:?}");
    }

    #[test]
    fn a_malformed_request_is_refused_whole_without_quoting_it() {
        for (body, why) in
            [("{\"index\":{}}\n{}\n{\"secret\":1}\n", "item 2 does not begin"), ("{\"create\":{}}\n", "no document")]
        {
            let error = bulk(body).unwrap_err().to_string();
            assert!(error.contains(why) && !error.contains("secret"), "{error}");
        }
    }

    proptest! {
        #[test]
        fn each_item_is_answered_in_order_and_only_what_is_kept_is_acknowledged(
            actions in prop::collection::vec(prop::sample::select(vec!["index", "create", "update", "delete"]), 0..8),
            line_break in "\r?\n{1,2}",
        ) {
            let document = |number: usize| format!("{{\"n\":{number}}}");
            let item = |(number, action): (usize, &&str)| match *action {
                "delete" => format!("{{\"delete\":{{\"_id\":1}}}}{line_break}"),
                _ => format!("{{\"{action}\":{{}}}}{line_break}{}{line_break}", document(number)),
            };
            let (lines, reply) = bulk(&actions.iter().enumerate().map(item).collect::<String>()).unwrap();
            let is_created = |number: &usize| reply["items"][number][actions[*number]]["status"] == 201;
            let created: Vec<_> = (0..actions.len()).filter(is_created).map(document).collect();
            let kept: Vec<_> = lines.events.iter().map(|line| str::from_utf8(&lines.text[line.range.clone()]).unwrap()).collect();
            prop_assert_eq!(created.len(), actions.iter().filter(|action| ["index", "create"].contains(action)).count());
            prop_assert_eq!(&reply["errors"], created.len() < actions.len());
            prop_assert_eq!(created, kept);
        }
    }
}
