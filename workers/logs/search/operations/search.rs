//! Finding, following and deleting events.

use std::collections::BTreeMap;
use std::ops::Not;

use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::index::Plan;
use super::stats::{Histogram, histogram};
use super::{Filter, Index, bad_request};
use crate::ApiError;
use crate::workers::logs::event::EventId;
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::search::SearchError;
use crate::workers::logs::search::find::{BadCursor, Bookmarks, Found, Hit, MAX_EVENTS, PageOptions};
use crate::workers::logs::search::mapping::LOG_TYPE;
use crate::workers::logs::search::opensearch::ServerError;
use crate::workers::logs::search::query::Query;

const DEFAULT_LIMIT: usize = 20;
const MAX_BUCKETS: u32 = 1000;
const DEFAULT_LINES: usize = 10;
const MOST_LINES: usize = 1000;
const FOLLOWED_AT_ONCE: usize = 2000;
const LARGEST_BOOKMARKS: usize = 4 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct SearchRequest {
    /// The query, such as `response:>=500`.
    pub q: String,
    /// A day, a time, or a period ago such as `15m`.
    pub since: Option<String>,
    pub until: Option<String>,
    /// 20 by default, and up to 10,000. A page of very large events holds fewer.
    pub limit: Option<usize>,
    /// Asks for a histogram of about this many buckets at most.
    pub buckets: Option<u32>,
    #[serde(skip_serializing_if = "Not::not")]
    pub oldest_first: bool,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SearchReply {
    /// How many events match. On a page after the first, how many it holds.
    pub count: u64,
    pub events: Vec<Map<String, Value>>,
    /// From `since` to `until`, or else from the oldest match to the newest. There is none if nothing matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub histogram: Option<Histogram>,
    /// Where the next page begins, if there may be one. Pass it as `after`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// What the answer lacks, and what may be wrong with the question.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The query as it was read for each log type.
    #[serde(skip)]
    pub queries: Vec<Query>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FollowRequest {
    /// The query, such as `response:>=500`.
    pub q: String,
    /// The `next` of the reply before. Without it, the reply has no events, and its `next` is the present.
    pub after: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AroundRequest {
    /// The event's `_id`.
    pub id: EventId,
    /// How many events on each side: 10 by default, and up to 1,000.
    pub lines: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct DeleteRequest {
    /// The query, such as `response:>=500`.
    pub q: String,
    pub since: Option<String>,
    pub until: Option<String>,
    /// Lets the same lines be indexed again.
    pub allow_reread: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Deleted {
    pub deleted: u64,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Fields {
    /// By dotted path, with the declared type if there is one.
    pub fields: BTreeMap<String, Option<FieldType>>,
}

impl Plan {
    fn reply(&self, Found { count, hits, warnings, .. }: Found) -> SearchReply {
        let event = |Hit { cursor, mut event }| {
            event.extend(self.is_mixed.then(|| (LOG_TYPE.to_owned(), Value::from(&*cursor.log_type))));
            event
        };
        let queries = self.targets.iter().map(|target| target.query.clone()).collect();
        SearchReply {
            count,
            events: hits.into_iter().map(event).collect(),
            warnings,
            queries,
            ..SearchReply::default()
        }
    }
}

/// Whether a smaller page might succeed.
fn is_too_large(outcome: &Result<Found, SearchError>) -> bool {
    matches!(outcome, Err(SearchError::TooMuch | SearchError::OpenSearch(ServerError::TooMuch)))
}

/// One page of events. It holds fewer than `limit` if they are very large; only a missing `next` means the end.
pub(crate) async fn search(
    index: impl Into<Index>,
    types: &str,
    request: &SearchRequest,
) -> Result<SearchReply, ApiError> {
    let (index, limit) = (index.into(), request.limit.unwrap_or(DEFAULT_LIMIT));
    if limit > MAX_EVENTS || request.buckets.is_some_and(|buckets| !(1..=MAX_BUCKETS).contains(&buckets)) {
        return Err(bad_request(format!("a search gives up to {MAX_EVENTS} events, and 1 to {MAX_BUCKETS} buckets")));
    }
    let filter = Filter { q: &request.q, since: request.since.as_deref(), until: request.until.as_deref() };
    let plan = index.plan(types, filter, &[]).await?;
    let after =
        request.after.as_deref().filter(|after| !after.is_empty()).map(str::parse).transpose().map_err(bad_request)?;
    let mut wanted = PageOptions { limit, oldest_first: request.oldest_first, after };
    let mut found = loop {
        match index.search.find(&plan.targets, &wanted).await {
            outcome if is_too_large(&outcome) && wanted.limit > 1 => wanted.limit = wanted.limit.div_ceil(4),
            outcome => break outcome?,
        }
    };
    let (shown, is_first) = (found.hits.len() as u64, wanted.after.is_none());
    let has_more = if is_first { found.count > shown } else { found.is_cut_short || found.hits.len() == wanted.limit };
    let next = found.hits.last().filter(|_| has_more).map(|last| last.cursor.to_string());
    found.count = if is_first { found.count } else { shown };
    let mut reply = SearchReply { next, ..plan.reply(found) };
    if is_first {
        reply.warnings.extend(index.absent_fields(&plan).await?);
        reply.warnings.extend(index.events_elsewhere(types).await);
    }
    if let Some(buckets) = request.buckets.filter(|_| reply.count > 0) {
        reply.histogram = histogram(&*index.search, &plan.targets, (plan.since, plan.until), buckets).await?;
    }
    Ok(reply)
}

/// The matches that have arrived since the reply before, each once. The reply always has a `next`.
pub(crate) async fn follow(
    index: impl Into<Index>,
    types: &str,
    request: &FollowRequest,
) -> Result<SearchReply, ApiError> {
    let index = index.into();
    let plan = index.plan(types, Filter { q: &request.q, ..Filter::default() }, &[]).await?;
    let mut bookmarks =
        request.after.as_deref().map_or(Some(Bookmarks::new()), decode).ok_or_else(|| bad_request(BadCursor))?;
    let mut all = Found::default();
    for target in &plan.targets {
        let mut limit = if request.after.is_some() { FOLLOWED_AT_ONCE.div_ceil(plan.targets.len()) } else { 0 };
        let found = loop {
            let mut moved = bookmarks.clone();
            match index.search.follow(target, &mut moved, limit).await {
                outcome if is_too_large(&outcome) && limit > 1 => limit = limit.div_ceil(4),
                outcome => break outcome.inspect(|_| bookmarks = moved)?,
            }
        };
        all.count += found.count;
        all.hits.extend(found.hits);
        all.warnings.extend(found.warnings);
    }
    let packed =
        serde_json::to_vec(&bookmarks).map_err(std::io::Error::from).and_then(|json| zstd::bulk::compress(&json, 3));
    let packed = packed.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(SearchReply { next: Some(BASE64_URL_SAFE_NO_PAD.encode(packed)), ..plan.reply(all) })
}

fn decode(cursor: &str) -> Option<Bookmarks> {
    let json = zstd::bulk::decompress(&BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?, LARGEST_BOOKMARKS).ok()?;
    serde_json::from_slice(&json).ok()
}

/// An event with those before and after it in its file, in the file's order.
pub(crate) async fn around(
    index: impl Into<Index>,
    types: &str,
    request: &AroundRequest,
) -> Result<SearchReply, ApiError> {
    let (index, id, lines) = (index.into(), request.id, request.lines.unwrap_or(DEFAULT_LINES));
    if lines > MOST_LINES {
        return Err(bad_request(format!("up to {MOST_LINES} events are shown on each side")));
    }
    let plan = index.plan(types, Filter::default(), &[]).await?;
    for target in &plan.targets {
        let found = index.search.around(target, id, lines).await?;
        if found.hits.iter().any(|hit| hit.cursor.id() == id) {
            return Ok(plan.reply(found));
        }
    }
    Err(ApiError::new(StatusCode::NOT_FOUND, format!("no event of {types} has the id {id}")))
}

/// The fields that the log types declare, and those that their events have.
pub(crate) async fn fields(index: impl Into<Index>, types: &str) -> Result<Fields, ApiError> {
    let (index, mut fields) = (index.into(), BTreeMap::new());
    for mapping in index.mappings(types).await? {
        fields.extend(mapping.fields.iter().map(|(name, kind)| (name.clone(), Some(*kind))));
        for name in index.search.fields(&mapping.log_type).await? {
            fields.entry(name).or_default();
        }
    }
    Ok(Fields { fields })
}

pub(crate) async fn delete(index: impl Into<Index>, types: &str, request: &DeleteRequest) -> Result<Deleted, ApiError> {
    if request.q.trim().is_empty() {
        return Err(bad_request("give a query; `*` is every event"));
    }
    let filter = Filter { q: &request.q, since: request.since.as_deref(), until: request.until.as_deref() };
    let index = index.into();
    let (deleted, mut warnings) =
        index.search.delete(&index.plan(types, filter, &[]).await?.targets, request.allow_reread).await?;
    warnings.extend(index.events_elsewhere(types).await);
    // The query is not logged, since it may hold the very text that is to go.
    tracing::info!(log_types = types, events = deleted, "deleted events by query");
    Ok(Deleted { deleted, warnings })
}
