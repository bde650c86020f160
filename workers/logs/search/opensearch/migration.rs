//! Brings the indices of the first release up to date, in place.
//!
//! That release cut Korean and Thai only at spaces, and did not decode escapes. So such an index gets the current
//! analyzer, for which it must be closed for a moment, and then each of its documents is written again.
//!
//! The indices themselves hold all of the state, so the work can be interrupted anywhere, and it also covers what older
//! nodes write during a rolling upgrade:
//!
//! - an index has [`SOURCE`] in its mapping only once it has the current analyzer;
//! - a document has that key only if it was written after that;
//! - an index has the alias `PREFIX@migrating` from before it is closed until its documents are written.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::bulk::Bulk;
use super::document::{self, FIRST_SEQ_NO, SOURCE};
use super::find::Total;
use super::indices::{analysis, later_properties};
use super::translate::exists;
use super::{Cluster, ServerError};
use crate::Backoff;
use crate::workers::logs::log_type::TIMESTAMP;
use crate::workers::logs::search::find::Target;

const DOCUMENTS_AT_ONCE: usize = 1000;
const SCROLL_LASTS: &str = "5m";
/// How often a search looks again at an index that is closed for its migration, before it fails.
const LOOKS_AT_CLOSED_INDEX: usize = 12;

const WARNING: &str = "events that an earlier release wrote are still being migrated, and this answer may miss some; \
                       `hotseat status` shows the progress under mappings/indices";

#[derive(Deserialize)]
struct ScrollPage {
    #[serde(rename = "_scroll_id")]
    scroll_id: Option<String>,
    hits: ScrollHits,
}

#[derive(Deserialize)]
struct ScrollHits {
    #[serde(default)]
    total: Total,
    hits: Vec<OldDocument>,
}

#[derive(Deserialize)]
struct OldDocument {
    _id: String,
    _seq_no: i64,
    _primary_term: i64,
    _source: Box<RawValue>,
}

fn is_old() -> Value {
    json!({"bool": {"must_not": exists(SOURCE)}})
}

impl Cluster {
    fn migration_alias(&self) -> String {
        format!("{}@migrating", self.prefix)
    }

    /// Those of the `indices` in these `states` that have the alias.
    async fn marked(&self, indices: &str, states: &str) -> Result<Vec<String>, ServerError> {
        let path =
            format!("{indices}/_alias?expand_wildcards={states}&filter_path=*.aliases.{}", self.migration_alias());
        let listed = self.client.call(Method::GET, &path, None).await?;
        Ok(listed.as_object().into_iter().flat_map(|listed| listed.keys().cloned()).collect())
    }

    /// The indices that need work, newest first, each with the number of its old documents.
    pub async fn unmigrated(&self) -> Result<Vec<(String, u64)>, ServerError> {
        let (all, mut indices) = (self.all_patterns(), BTreeMap::new());
        let by_index = json!({"indices": {"terms": {"field": "_index", "size": 10_000}}});
        let answer = self.search::<Value>(&all, json!({"query": is_old(), "size": 0, "aggs": by_index})).await?;
        for bucket in answer.aggregations["indices"]["buckets"].as_array().into_iter().flatten() {
            indices.extend(bucket["key"].as_str().map(str::to_owned).zip(bucket["doc_count"].as_u64()));
        }
        for index in self.marked(&all, "open,closed").await? {
            indices.entry(index).or_default();
        }
        let mut indices = Vec::from_iter(indices);
        indices.sort_by(|(a, _), (b, _)| b.rsplit('@').next().cmp(&a.rsplit('@').next()));
        Ok(indices)
    }

    /// Gives an index the current analyzer and keys, unless it has them.
    pub async fn upgrade_index(self: &Arc<Self>, index: &str) -> Result<(), ServerError> {
        let mapped = self.client.call(Method::GET, &format!("{index}/_mapping"), None).await?;
        if mapped[index]["mappings"]["properties"][SOURCE].is_object() {
            return Ok(());
        }
        self.client.call(Method::PUT, &format!("{index}/_alias/{}", self.migration_alias()), None).await?;
        // A task of its own opens the index again even if the term ends meanwhile.
        let (cluster, name, closing) = (self.clone(), index.to_owned(), self.closing.clone().lock_owned().await);
        let reopened = tokio::spawn(async move {
            let _closing = closing;
            cluster.replace_analyzer(&name).await
        });
        reopened.await.map_err(|error| ServerError::NotYet(error.to_string()))??;
        let properties = json!({"properties": later_properties()});
        self.client.call(Method::PUT, &format!("{index}/_mapping"), Some(&properties)).await.map(drop)
    }

    async fn replace_analyzer(&self, index: &str) -> Result<(), ServerError> {
        let replaced = async {
            self.client.call(Method::POST, &format!("{index}/_close"), None).await?;
            self.client.call(Method::PUT, &format!("{index}/_settings"), Some(&json!({"analysis": analysis()}))).await
        };
        let replaced = replaced.await;
        self.client.call(Method::POST, &format!("{index}/_open"), None).await?;
        replaced.map(drop)
    }

    /// Opens the indices that a migration closed. If that migration is still alive, it fails and tries again.
    pub async fn reopen_abandoned(&self) -> Result<(), ServerError> {
        let _closing = self.closing.lock().await;
        for index in self.marked(&self.all_patterns(), "closed").await? {
            self.client.call(Method::POST, &format!("{index}/_open"), None).await?;
        }
        Ok(())
    }

    /// Waits until this node holds no index closed.
    pub async fn reopened(&self) {
        drop(self.closing.lock().await);
    }

    /// Writes the old documents of an [upgraded](Self::upgrade_index) index again, and tells `progress` how many.
    pub async fn rewrite_documents(&self, index: &str, mut progress: impl FnMut(u64)) -> Result<(), ServerError> {
        let (refresh, mut size) = (format!("{index}/_refresh"), DOCUMENTS_AT_ONCE);
        loop {
            self.client.call(Method::POST, &refresh, None).await?;
            match self.rewrite_in_pages(index, size, &mut progress).await {
                Err(ServerError::TooMuch) if size > 1 => size /= 10,
                outcome => break outcome?,
            }
        }
        self.client.call(Method::POST, &refresh, None).await?;
        if !self.marked(index, "open").await?.is_empty() {
            self.client.call(Method::DELETE, &format!("{index}/_alias/{}", self.migration_alias()), None).await?;
        }
        Ok(())
    }

    async fn rewrite_in_pages(
        &self,
        index: &str,
        size: usize,
        progress: &mut impl FnMut(u64),
    ) -> Result<(), ServerError> {
        let mut path = format!("{index}/_search?scroll={SCROLL_LASTS}&allow_partial_search_results=false");
        let mut request = json!({"query": is_old(), "size": size, "sort": "_doc", "seq_no_primary_term": true});
        let (mut refusal, mut seen) = (None, 0);
        loop {
            let ScrollPage { scroll_id, hits } =
                self.client.send(Method::POST, &path, |builder| builder.json(&request)).await?;
            let mut bulk = Bulk::default();
            hits.hits.iter().for_each(|document| rewrite(&mut bulk, index, document));
            let rejected = bulk.send(&self.client, false).await?;
            progress((hits.hits.len() - rejected.len()) as u64);
            refusal = refusal.or(rejected.into_iter().next().map(|(_, why)| why));
            seen += hits.hits.len() as u64;
            if hits.hits.is_empty() || seen >= hits.total.value {
                // A scroll that cannot be freed expires.
                let freed = json!({"scroll_id": scroll_id});
                self.client.call(Method::DELETE, "_search/scroll", Some(&freed)).await.ok();
                return refusal.map_or(Ok(()), |why| Err(ServerError::NotYet(format!("write an event again: {why}"))));
            }
            (path, request) = ("_search/scroll".into(), json!({"scroll": SCROLL_LASTS, "scroll_id": scroll_id}));
        }
    }

    /// Says if a search may meet events that are not migrated. It waits while one of their indices is closed, since
    /// the server would pass over that index in silence.
    pub(super) async fn migration_warning(&self, targets: &[Target]) -> Result<Option<String>, ServerError> {
        let (indices, spans) = (self.patterns_of(targets), targets.iter().map(|target| target.query.time_span()));
        let Some((first, last)) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else { return Ok(None) };
        let mut span = json!({"format": "epoch_millis"});
        for (key, time) in [("gte", first), ("lte", last)] {
            if jiff::Timestamp::from_millisecond(time).is_ok() {
                span[key] = time.into();
            }
        }
        let query = json!({"bool": {"filter": [is_old(), {"range": {TIMESTAMP: span}}]}});
        let any_old = json!({"query": query, "size": 0, "terminate_after": 1});
        let pauses = Backoff::new(Duration::from_millis(100), Duration::from_secs(2)).take(LOOKS_AT_CLOSED_INDEX);
        let look = || self.is_migrating(&indices, &any_old);
        // An index that has just been opened has no shards yet.
        let is_closed = |error: &ServerError| {
            matches!(error, ServerError::NotYet(_)) || error.status() == Some(StatusCode::SERVICE_UNAVAILABLE)
        };
        Ok(look.retry(pauses).when(is_closed).await?.then(|| WARNING.to_owned()))
    }

    /// Fails while one of the `indices` is closed for its migration.
    async fn is_migrating(&self, indices: &str, any_old: &Value) -> Result<bool, ServerError> {
        // In this order, an index that is closed at the first look still has its alias at the second.
        let has_old = self.search::<Value>(indices, any_old.clone()).await?.hits.total.value > 0;
        if self.marked(indices, "open,closed").await?.is_empty() {
            return Ok(has_old);
        }
        if let Some(index) = self.marked(indices, "closed").await?.pop() {
            return Err(ServerError::NotYet(format!("{index} is closed for its migration")));
        }
        self.search::<Value>(indices, any_old.clone()).await.map(|_| true)
    }
}

/// The write is refused if the document has changed or gone since it was read, so a `delete` is never undone.
fn rewrite(bulk: &mut Bulk, index: &str, OldDocument { _id, _seq_no, _primary_term, _source }: &OldDocument) {
    let action = json!({"_index": index, "_id": _id, "if_seq_no": _seq_no, "if_primary_term": _primary_term});
    write!(bulk.lines, "{}\n{{\"{FIRST_SEQ_NO}\":{_seq_no},", json!({"index": action}))
        .expect("a Vec takes every write");
    let json = _source.get().as_bytes();
    document::write_later_keys(&mut bulk.lines, document::event_id(_id, 0).source, json);
    document::write_members(&mut bulk.lines, json);
    bulk.end_item();
}
