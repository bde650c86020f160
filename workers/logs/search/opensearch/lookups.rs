//! What a writer asks the cluster, to recognise lines that are read again.

use std::collections::{HashMap, HashSet};

use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::document::{self, POSITION, SOURCE};
use super::find::{Answer, both};
use super::{Cluster, ServerError};
use crate::workers::logs::backend::Outage;
use crate::workers::logs::event::EventId;
use crate::workers::logs::search::find::MAX_EVENTS;

impl Cluster {
    /// The last position that each of these sources has in a log type's indices, among the documents that are `matching`.
    pub(super) async fn last_positions(
        &self,
        log_type: &str,
        sources: &[u64],
        matching: Json,
    ) -> Result<HashMap<u64, u64>, ServerError> {
        let mut positions = HashMap::new();
        for sources in sources.chunks(MAX_EVENTS) {
            let names = Vec::from_iter(sources.iter().map(|source| format!("{source:016x}")));
            let last = json!({"last": {"max": {"field": POSITION}}});
            let by_source = json!({"sources": {"terms": {"field": SOURCE, "size": names.len()}, "aggs": last}});
            let request =
                json!({"query": both(&matching, json!({"terms": {SOURCE: names}})), "size": 0, "aggs": by_source});
            let answer = self.search_for_writer::<Json>(&self.pattern(log_type), request).await?;
            // The server reckons in doubles, which may round a position down.
            let position = |bucket: &Json| {
                let source = u64::from_str_radix(bucket["key"].as_str()?, 16).ok()?;
                Some((source, bucket["last"]["value"].as_f64()?.next_up() as u64))
            };
            positions.extend(
                answer.aggregations["sources"]["buckets"].as_array().into_iter().flatten().filter_map(position),
            );
        }
        Ok(positions)
    }

    /// Those of the ids that are a log type's events, on whatever day.
    pub(super) async fn stored_ids(&self, log_type: &str, ids: &[EventId]) -> Result<HashSet<EventId>, ServerError> {
        let mut stored = HashSet::new();
        for ids in ids.chunks(MAX_EVENTS) {
            let request = json!({"query": {"ids": {"values": ids}}, "size": ids.len(), "_source": [POSITION]});
            let found = self.search_for_writer::<Json>(&self.pattern(log_type), request).await?.hits.hits;
            stored.extend(found.iter().map(|document| document::event_id(&document.id, 0)));
        }
        Ok(stored)
    }

    /// Rides out a short outage, and does not let an old index with a lost shard hold up today's writes.
    pub(super) async fn search_for_writer<T: DeserializeOwned>(
        &self,
        indices: &str,
        request: Json,
    ) -> Result<Answer<T>, ServerError> {
        let (path, mut outage) =
            (format!("{indices}/_search?allow_partial_search_results=true"), Outage::new("opensearch"));
        loop {
            let error = match self.client.send(Method::POST, &path, |builder| builder.json(&request)).await {
                Err(error) if error.is_outage() => error,
                outcome => return outcome,
            };
            outage.wait(error).await?;
        }
    }
}
