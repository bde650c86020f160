//! What a node can be asked about its index. The API, and so the commands, and the console all come here.

use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs::{Encoding, UTF_8};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use super::dead_letters::Reason;
pub(crate) use super::find::Histogram;
use super::find::{self, MAX_BUCKETS, MAX_EVENTS, Wanted};
use super::opensearch::ServerError;
use super::query::{Query, time_span};
pub(crate) use super::replay::Replayed;
use super::replay::{self, Framing};
use super::{DeadLetter, EventId, Mapping, SearchError, of};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::EventParser;
use crate::workers::logs::parse::LogTypes;
use crate::workers::logs::parse::{Compiled, Plugins};
use crate::{ApiError, Node};

const DEFAULT_LIMIT: usize = 20;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SearchRequest {
    pub q: String,
    /// A day, a time, or a period ago such as `15m`.
    pub since: Option<String>,
    pub until: Option<String>,
    pub limit: Option<usize>,
    /// Asks for a histogram of about this many buckets at most.
    pub buckets: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SearchReply {
    pub count: u64,
    /// Newest first.
    pub events: Vec<Map<String, Value>>,
    /// From `since` to `until`, or else from the oldest match to the newest. There is none if nothing matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub histogram: Option<Histogram>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PageRequest {
    /// The `next` of the page before.
    pub after: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Letters {
    /// Newest first.
    pub letters: Vec<Letter>,
    pub next: Option<String>,
}

/// A dead letter as users see it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Letter {
    pub id: EventId,
    pub time: Timestamp,
    pub reason: String,
    pub host: String,
    pub file: String,
    pub truncated: bool,
    /// Its text, as the log type's charset reads it.
    pub raw: String,
    /// The exact bytes, if they are not `raw` in UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raw_base64: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reasons {
    pub count: u64,
    /// Commonest first.
    pub reasons: Vec<Reason>,
}

pub(crate) async fn search(node: &Node, name: &str, request: &SearchRequest) -> Result<SearchReply, ApiError> {
    let newest = request.limit.unwrap_or(DEFAULT_LIMIT);
    if newest > MAX_EVENTS || request.buckets.is_some_and(|buckets| !(1..=MAX_BUCKETS).contains(&buckets)) {
        return Err(bad_request(format!("a search gives up to {MAX_EVENTS} events, and 1 to {MAX_BUCKETS} buckets")));
    }
    let (since, until) = (moment(request.since.as_deref())?, moment(request.until.as_deref())?);
    let mapping = Mapping::new(name, compile(node, log_type(node, name)?).await?.schema());
    let query = Query::parse(&request.q, &mapping).map_err(bad_request)?.between(since, until);

    let search = of(node);
    let found = search.find(name, &query, Wanted { newest, bucket_width: None }).await?;
    let mut reply = SearchReply { count: found.count, events: found.events, histogram: None };
    if let Some((buckets, (first, last))) = request.buckets.zip(found.span) {
        let span = (since.unwrap_or(first), until.map_or(last, |until| until - 1));
        reply.histogram = Some(find::histogram(&*search, name, query, span, buckets).await?);
    }
    Ok(reply)
}

pub(crate) async fn letters(node: &Node, name: &str, request: &PageRequest) -> Result<Letters, ApiError> {
    // A log type that no longer compiles must not hide its letters.
    let charset = compile(node, log_type(node, name)?).await.map_or(UTF_8, |compiled| compiled.charset());
    let page = of(node).dead_letters(name, request.after.as_deref(), request.limit.unwrap_or(DEFAULT_LIMIT)).await?;
    Ok(Letters {
        next: page.cursor(),
        letters: page.letters.into_iter().map(|letter| Letter::new(letter, charset)).collect(),
    })
}

pub(crate) async fn reasons(node: &Node, name: &str) -> Result<Reasons, ApiError> {
    log_type(node, name)?;
    let (reasons, count) = of(node).reasons(name).await?;
    Ok(Reasons { count, reasons })
}

/// Replays one page of dead letters. Call it again with the reply's `next`, until there is none.
pub(crate) async fn replay(node: &Node, name: &str, after: Option<&str>) -> Result<Replayed, ApiError> {
    let compiled = compile(node, log_type(node, name)?).await?;
    let (mapping, mut parser) = (Mapping::new(name, compiled.schema()), EventParser::new(&compiled));
    let framing = Framing { charset: compiled.charset(), boundary: compiled.boundary() };
    Ok(replay::replay(&*of(node), &mapping, after, framing, move |letter, batch| parser.reparse(letter, batch)).await?)
}

pub(crate) fn log_type(node: &Node, name: &str) -> Result<LogType, ApiError> {
    let catalog = node.catalog();
    let stored_names = || catalog.all::<LogTypes>().into_keys().collect();
    LogType::resolve(name, catalog.get::<LogTypes>(name)?, stored_names)
        .map_err(|unknown| ApiError::new(StatusCode::NOT_FOUND, unknown))
}

pub(crate) async fn compile(node: &Node, log_type: LogType) -> Result<Compiled, ApiError> {
    let plugins = node.state::<Plugins>().unwrap_or_default();
    let compiled = blocking(move || Compiled::new(&log_type, &plugins)).await;
    compiled.map_err(|invalid| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, invalid))
}

fn moment(text: Option<&str>) -> Result<Option<i64>, ApiError> {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else { return Ok(None) };
    let span = time_span(text).or_else(|| time_span(&format!("now-{text}")));
    let advice =
        || bad_request(format!("`{text}` is not a time; write it like 15m, 2026-03-01 or 2026-03-01T10:00:00Z"));
    span.map(|(first, _)| Some(first)).ok_or_else(advice)
}

pub(super) fn bad_request(message: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, message)
}

impl Letter {
    fn new(letter: DeadLetter, charset: &'static Encoding) -> Self {
        let DeadLetter { id, read_at, raw: bytes, decoded, truncated, host, file, reason, .. } = letter;
        let raw = if decoded { UTF_8 } else { charset }.decode_without_bom_handling(&bytes).0.into_owned();
        let raw_base64 = (raw.as_bytes() != bytes).then(|| BASE64_STANDARD.encode(&bytes));
        Self { id, time: read_at, reason, host, file, truncated, raw, raw_base64 }
    }
}

impl From<SearchError> for ApiError {
    fn from(error: SearchError) -> Self {
        let status = match error {
            SearchError::TooMuch | SearchError::OpenSearch(ServerError::TooMuch) => StatusCode::BAD_REQUEST,
            SearchError::OpenSearch(_) => StatusCode::BAD_GATEWAY,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}
