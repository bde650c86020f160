//! Running a query on the cluster.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};

use super::document::{self, FIRST_SEQ_NO, HIDDEN, LETTER_SUFFIX, POSITION, SOURCE, UNINDEXED};
use super::translate::{any_of, exists};
use super::{Cluster, ServerError};
use crate::workers::logs::event::EventId;
use crate::workers::logs::log_type::{EXTRA, TIMESTAMP};
use crate::workers::logs::search::SearchError;
use crate::workers::logs::search::find::{BadCursor, Bookmarks, Cursor, Found, Hit, MAX_EVENTS, PageOptions, Target};
use crate::workers::logs::search::mapping::{ERROR, FILE, HOST, ID};

/// How many of the newest events are looked at for the names of undeclared fields.
const FIELD_SAMPLE: usize = 200;
/// How many events one request deletes, so that it ends well within its time.
const DELETED_AT_ONCE: usize = 50_000;

/// The answer to a search, whose documents are of type `T`.
#[derive(Deserialize)]
pub(super) struct Answer<T> {
    pub hits: Hits<T>,
    #[serde(default)]
    pub aggregations: Json,
}

#[derive(Deserialize)]
pub(super) struct Hits<T> {
    #[serde(default)]
    pub total: Total,
    pub hits: Vec<Document<T>>,
}

#[derive(Default, Deserialize)]
pub(super) struct Total {
    pub value: u64,
}

#[derive(Deserialize)]
pub(super) struct Document<T> {
    #[serde(rename = "_id")]
    pub id: String,
    #[serde(rename = "_index")]
    index: String,
    #[serde(rename = "_source")]
    pub source: T,
    #[serde(default)]
    sort: Vec<Json>,
}

type Source = BTreeMap<String, Box<RawValue>>;

pub(super) fn both(one: &Json, other: Json) -> Json {
    json!({"bool": {"filter": [one, other]}})
}

/// A script's sort key comes back as a fraction.
fn whole_number(key: &Json) -> Option<i64> {
    key.as_i64().or_else(|| Some(key.as_f64()? as i64))
}

/// The documents that a shard numbered after `seen` and up to `end`, and their order. One that has been migrated
/// since keeps its first number.
fn arrivals(seen: i64, end: i64) -> (Json, Json) {
    let within = |key: &str| json!({"range": {key: {"gt": seen, "lte": end}}});
    let unchanged = json!({"bool": {"filter": within("_seq_no"), "must_not": exists(FIRST_SEQ_NO)}});
    let first = format!("doc['{FIRST_SEQ_NO}']");
    let number =
        format!("doc.containsKey('{FIRST_SEQ_NO}') && {first}.size() > 0 ? {first}.value : doc['_seq_no'].value");
    (any_of(vec![unchanged, within(FIRST_SEQ_NO)]), json!({"_script": {"type": "number", "script": number}}))
}

impl Cluster {
    /// Counts exactly unless told not to, and fails rather than answer from some shards only.
    pub(super) async fn search<T: DeserializeOwned>(
        &self,
        indices: &str,
        request: Json,
    ) -> Result<Answer<T>, ServerError> {
        self.search_with(indices, "", request).await
    }

    async fn search_with<T: DeserializeOwned>(
        &self,
        indices: &str,
        options: &str,
        mut request: Json,
    ) -> Result<Answer<T>, ServerError> {
        request["track_total_hits"] = request["track_total_hits"].as_bool().unwrap_or(true).into();
        let path = format!("{indices}/_search?allow_partial_search_results=false{options}");
        self.client.send(Method::POST, &path, |builder| builder.json(&request)).await
    }

    /// The time of its cursor is the first key that the search sorted by.
    fn hit(&self, Document { id, index, source, sort }: Document<Source>) -> Hit {
        let id = id.trim_end_matches(LETTER_SUFFIX);
        let [time, position] = [0, 1].map(|key| sort.get(key).and_then(whole_number).unwrap_or_default());
        let parsed = document::event_id(id, position.cast_unsigned());
        let mut event = document::event(source);
        event.insert(ID.into(), id.into());
        Hit { cursor: Cursor::new(time, parsed, self.log_type_of(&index).unwrap_or_default().into()), event }
    }

    /// The server cannot sort by id cheaply, so events that tie on time and position are all fetched, and ordered here.
    pub(super) async fn find(&self, targets: &[Target], wanted: &PageOptions) -> Result<Found, SearchError> {
        let (indices, query) = self.translate(targets).await?;
        let (direction, step) = if wanted.oldest_first { ("asc", -1) } else { ("desc", 1) };
        let sort = json!([{TIMESTAMP: direction}, {POSITION: direction}]);
        let mut request = json!({"query": query, "sort": sort, "track_total_hits": wanted.after.is_none()});
        if let Some(after) = &wanted.after {
            request["search_after"] = json!([after.time, after.position.cast_signed().saturating_add(step)]);
        }
        let key = |cursor: &Cursor| (cursor.time, cursor.position.cast_signed());
        let order = |a: &Cursor, b: &Cursor| {
            let order = (key(a), a).cmp(&(key(b), b));
            if wanted.oldest_first { order } else { order.reverse() }
        };
        let mut size = if wanted.limit == 0 { 0 } else { (wanted.limit + 2).min(MAX_EVENTS) };
        loop {
            request["size"] = size.into();
            let answer = self.search(&indices, request.clone()).await?.hits;
            let mut hits: Vec<_> = answer.hits.into_iter().map(|document| self.hit(document)).collect();
            let open_tie = hits.last().filter(|_| hits.len() == size).map(|last| key(&last.cursor));
            let follows = |hit: &Hit| wanted.after.as_ref().is_none_or(|after| order(&hit.cursor, after).is_gt());
            hits.retain(|hit| follows(hit) && Some(key(&hit.cursor)) != open_tie);
            if open_tie.is_none() || hits.len() >= wanted.limit || (size == MAX_EVENTS && !hits.is_empty()) {
                hits.sort_by(|a, b| order(&a.cursor, &b.cursor));
                let is_cut_short = open_tie.is_some() && hits.len() < wanted.limit;
                hits.truncate(wanted.limit);
                return Ok(Found { count: answer.total.value, hits, is_cut_short, warnings: Vec::new() });
            }
            if size == MAX_EVENTS {
                return Err(SearchError::Unsupported(format!(
                    "over {MAX_EVENTS} events have the same time and position"
                )));
            }
            size = (size * 2).min(MAX_EVENTS);
        }
    }

    pub(super) async fn around(&self, target: &Target, id: EventId, lines: usize) -> Result<Found, SearchError> {
        let (indices, query) = self.translate(std::slice::from_ref(target)).await?;
        let by_id = json!({"query": {"ids": {"values": [id.to_string(), format!("{id}{LETTER_SUFFIX}")]}}, "size": 1});
        let Some(own) = self.search::<Json>(&indices, by_id).await?.hits.hits.pop() else {
            return Ok(Found::default());
        };
        // Documents of an earlier release are known only by their file's name, which its rotations share.
        let origin = [HOST, FILE].map(|key| json!({"term": {key: own.source[key].as_str().unwrap_or_default()}}));
        let same_source = json!({"term": {SOURCE: format!("{:016x}", id.source)}});
        let query =
            both(&query, any_of(vec![same_source, json!({"bool": {"filter": origin, "must_not": exists(SOURCE)}})]));
        let size = if own.source[SOURCE].is_null() { 30 * (lines + 1) } else { 2 * (lines + 1) }.min(MAX_EVENTS);
        let mut hits = Vec::new();
        for (direction, from) in
            [("desc", id.position.cast_signed()), ("asc", id.position.cast_signed().saturating_sub(1))]
        {
            let request = json!({"query": query, "size": size, "sort": {POSITION: direction}, "search_after": [from]});
            hits.extend(self.search(&indices, request).await?.hits.hits.into_iter().map(|document| self.hit(document)));
        }
        hits.retain(|hit| hit.cursor.source == id.source);
        hits.sort_by_key(|hit| hit.cursor.id());
        let own = hits.partition_point(|hit| hit.cursor.id() < id);
        hits.truncate(own + lines + 1);
        hits.drain(..own.saturating_sub(lines));
        Ok(Found { count: hits.len() as u64, hits, ..Found::default() })
    }

    /// Each shard numbers its writes. Those up to its global checkpoint are on every copy, and show after a refresh.
    pub(super) async fn follow(
        &self,
        target: &Target,
        bookmarks: &mut Bookmarks,
        limit: usize,
    ) -> Result<Found, SearchError> {
        let (pattern, query) = self.translate(std::slice::from_ref(target)).await?;
        let path =
            format!("{pattern}/_stats/docs?level=shards&filter_path=indices.*.shards.*.seq_no.global_checkpoint");
        let (stats, mut hits) = (self.client.call(Method::GET, &path, None).await?, Vec::new());
        for (index, stats) in stats["indices"].as_object().into_iter().flatten() {
            for (shard, copies) in stats["shards"].as_object().into_iter().flatten() {
                let checkpoints = copies.as_array().into_iter().flatten();
                let Some(mut end) = checkpoints.filter_map(|copy| copy["seq_no"]["global_checkpoint"].as_i64()).max()
                else {
                    continue;
                };
                let name = format!("{index}/{shard}");
                let seen: i64 = bookmarks.get(&name).map_or(Ok(-1), |seen| seen.parse()).map_err(|_| BadCursor)?;
                let room = limit - hits.len();
                if limit > 0 && (end <= seen || room == 0) {
                    continue;
                }
                if limit > 0 {
                    self.client.call(Method::POST, &format!("{index}/_refresh"), None).await?;
                    let (arrived, order) = arrivals(seen, end);
                    let query = both(&query, arrived);
                    let request = json!({"query": query, "size": room, "sort": order, "track_total_hits": false});
                    let found =
                        self.search_with(index, &format!("&preference=_shards:{shard}"), request).await?.hits.hits;
                    hits.extend(found.into_iter().map(|document| self.hit(document)));
                    end = hits.get(limit - 1).map_or(end, |last: &Hit| last.cursor.time);
                }
                bookmarks.insert(name, end.to_string());
            }
        }
        Ok(Found { count: hits.len() as u64, hits, ..Found::default() })
    }

    pub(super) async fn fields(&self, log_type: &str) -> Result<BTreeSet<String>, ServerError> {
        fn leaves(path: String, value: &Json, names: &mut BTreeSet<String>) {
            match value.as_object() {
                Some(inner) => inner.iter().for_each(|(key, value)| leaves(format!("{path}.{key}"), value, names)),
                None => drop(names.insert(path)),
            }
        }
        let pattern = self.pattern(log_type);
        let mut types = self.stored_types(&pattern).await?.0;
        let is_hidden = |name: &str| {
            name.starts_with('_') || name.starts_with(EXTRA) || name == UNINDEXED || HIDDEN.contains(&name)
        };
        types.retain(|name, kinds| !is_hidden(name) && !kinds.contains("object"));
        let mut names: BTreeSet<_> = types.into_keys().collect();
        let newest =
            json!({"size": FIELD_SAMPLE, "sort": {TIMESTAMP: "desc"}, "_source": [EXTRA], "track_total_hits": false});
        for document in self.search::<Source>(&pattern, newest).await?.hits.hits {
            let event = document::event(document.source);
            let extra = event.get(EXTRA).and_then(Json::as_object).into_iter().flat_map(Map::iter);
            extra.for_each(|(key, value)| leaves(key.clone(), value, &mut names));
        }
        Ok(names)
    }

    pub(super) async fn delete(&self, targets: &[Target]) -> Result<u64, SearchError> {
        let mut deleted = 0;
        for target in targets {
            let (pattern, query) = self.translate(std::slice::from_ref(target)).await?;
            self.client.call(Method::POST, &format!("{pattern},{}/_refresh", self.letters_pattern()), None).await?;
            // A letter goes before the document by which it was found.
            let letters = json!({"query": both(&query, exists(ERROR)), "size": 1000, "_source": [POSITION]});
            loop {
                let found = self.search::<Source>(&pattern, letters.clone()).await?.hits.hits;
                let ids: Vec<_> = found.iter().map(|document| document.id.as_str()).collect();
                if ids.is_empty() {
                    break;
                }
                let own = Vec::from_iter(ids.iter().filter_map(|id| id.strip_suffix(LETTER_SUFFIX)));
                let parts = both(&json!({"term": {"logType": target.name()}}), json!({"terms": {"id": own}}));
                self.delete_all(&self.letters_pattern(), &parts).await?;
                deleted += self.delete_all(&pattern, &both(&query, json!({"ids": {"values": ids}}))).await?;
            }
            deleted += self.delete_all(&pattern, &query).await?;
        }
        Ok(deleted)
    }

    pub(super) async fn delete_all(&self, indices: &str, query: &Json) -> Result<u64, ServerError> {
        let path = format!("{indices}/_delete_by_query?conflicts=proceed&refresh=true&max_docs={DELETED_AT_ONCE}");
        let mut deleted = 0;
        loop {
            let reply = self.client.call(Method::POST, &path, Some(&json!({"query": query}))).await?;
            if let Some(failure) = reply["failures"].get(0) {
                return Err(ServerError::NotYet(format!("delete: {}", failure["cause"]["reason"])));
            }
            let count = reply["deleted"].as_u64().unwrap_or(0);
            deleted += count;
            if reply["version_conflicts"].as_u64() > Some(0) {
                // A migration has written some of the matches again meanwhile.
                self.client.call(Method::POST, &format!("{indices}/_refresh"), None).await?;
            } else if count < DELETED_AT_ONCE as u64 {
                return Ok(deleted);
            }
        }
    }
}
