//! Dead letters in an index of their own.
//!
//! A letter may be for an event that was too large for the server, so a long one is kept as several documents.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bulk::Bulk;
use super::document::LETTER_SUFFIX;
use super::indices::day_of;
use super::writer::Writer;
use super::{Cluster, ServerError};
use crate::workers::logs::event::{AddedFields, Batch, DeadLetter, EventId, Zone};
use crate::workers::logs::search::dead_letters::{MAX_REASONS, PAGE_LETTERS, Page, Reason};
use crate::workers::logs::search::{IndexWriter, Mapping, SearchError};

/// Small enough that a full page of first parts stays under the limit on an answer.
const PART_BYTES: usize = 32 << 10;

/// One document. Every part of a letter is the same but for `part` and `raw`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    log_type: String,
    id: EventId,
    part: usize,
    parts: usize,
    cursor: String,
    read_at: Timestamp,
    cause: String,
    reason: String,
    host: String,
    file: String,
    decoded: bool,
    truncated: bool,
    #[serde(default)]
    masked: bool,
    #[serde(default)]
    zone: Zone,
    #[serde(default)]
    added: AddedFields,
    /// Whether its log type's index has a copy for searches to find. An earlier release made none.
    #[serde(default)]
    searchable: bool,
    /// In Base64.
    raw: String,
}

fn parts(letter: &DeadLetter) -> usize {
    letter.raw.len().div_ceil(PART_BYTES).max(1)
}

fn document_id(log_type: &str, id: EventId, part: usize) -> String {
    format!("{log_type}:{id}:{part}")
}

fn mappings() -> Value {
    let of = |kind: &str| json!({"type": kind});
    let properties = json!({
        "logType": of("keyword"), "id": of("keyword"), "part": of("integer"), "parts": of("integer"),
        "cursor": of("keyword"), "readAt": of("date"), "cause": of("keyword"), "reason": of("keyword"),
        "host": of("keyword"), "file": of("keyword"), "decoded": of("boolean"), "truncated": of("boolean"),
        "raw": of("binary"), "zone": of("keyword"), "added": {"type": "object", "enabled": false},
        "searchable": of("boolean"), "masked": of("boolean"),
    });
    json!({"dynamic": "strict", "properties": properties})
}

fn damaged(error: impl ToString) -> SearchError {
    SearchError::Damaged(error.to_string())
}

impl Cluster {
    pub(super) fn letters_index(&self) -> String {
        format!("{}@dead-letters", self.prefix)
    }

    /// Unlike the index's name, a pattern finds nothing, rather than failing, before the first letter.
    pub(super) fn letters_pattern(&self) -> String {
        format!("{}*", self.letters_index())
    }

    pub(super) async fn put_letters_template(&self) -> Result<(), ServerError> {
        let index = self.letters_index();
        self.put_any_template(&index, &index, mappings()).await
    }

    /// A letter replaces an earlier one with its id, so a replay brings its reason up to date.
    pub(super) async fn put_letters(&self, log_type: &str, letters: &[DeadLetter]) -> Result<(), ServerError> {
        let mut bulk = Bulk::default();
        for letter in letters {
            // The first part goes last, since it is what makes the letter show.
            for part in (0..parts(letter)).rev() {
                let raw = letter.raw.chunks(PART_BYTES).nth(part).unwrap_or_default();
                let document = Part {
                    log_type: log_type.to_owned(),
                    id: letter.id,
                    part,
                    parts: parts(letter),
                    cursor: letter.cursor(),
                    read_at: letter.read_at,
                    cause: letter.cause().to_owned(),
                    reason: letter.short_reason().to_owned(),
                    host: letter.host.clone(),
                    file: letter.file.clone(),
                    decoded: letter.decoded,
                    truncated: letter.truncated,
                    masked: letter.masked,
                    zone: letter.zone.clone(),
                    added: letter.added.clone(),
                    searchable: true,
                    raw: BASE64_STANDARD.encode(raw),
                };
                bulk.lines
                    .extend(format!("{}\n{}", self.action("index", log_type, letter, part), json!(document)).bytes());
                bulk.end_item();
            }
        }
        if bulk.send(&self.client, false).await?.is_empty() {
            return Ok(());
        }
        // An earlier release made the index with fewer fields.
        self.client.call(Method::PUT, &format!("{}/_mapping", self.letters_index()), Some(&mappings())).await?;
        self.send_all(&bulk, false).await
    }

    pub(super) async fn remove_letters(&self, log_type: &str, letters: &[DeadLetter]) -> Result<(), ServerError> {
        let (mut bulk, indices) = (Bulk::default(), self.indices(&self.pattern(log_type)).await?);
        // The searchable copies go first, since nothing would lead to one whose letter had gone.
        for letter in letters {
            let (index, id) = (self.index(log_type, day_of(letter.read_at)), format!("{}{LETTER_SUFFIX}", letter.id));
            if indices.contains(&index) {
                bulk.lines.extend(json!({"delete": {"_index": index, "_id": id}}).to_string().bytes());
                bulk.end_item();
            }
        }
        self.send_all(&std::mem::take(&mut bulk), true).await?;
        for (letter, part) in letters.iter().flat_map(|letter| (0..parts(letter)).map(move |part| (letter, part))) {
            bulk.lines.extend(self.action("delete", log_type, letter, part).to_string().bytes());
            bulk.end_item();
        }
        self.send_all(&bulk, true).await?;
        // A letter may have replaced a longer one, whose further parts are still there.
        let ids = Vec::from_iter(letters.iter().map(|letter| letter.id));
        let rest = json!({"bool": {"filter": [{"term": {"logType": log_type}}, {"terms": {"id": ids}}]}});
        self.delete_all(&self.letters_pattern(), &rest).await.map(drop)
    }

    fn action(&self, verb: &str, log_type: &str, letter: &DeadLetter, part: usize) -> Value {
        json!({verb: {"_index": self.letters_index(), "_id": document_id(log_type, letter.id, part)}})
    }

    /// There is nowhere else to put a letter, so one that is rejected stops the task.
    async fn send_all(&self, bulk: &Bulk, refresh: bool) -> Result<(), ServerError> {
        let rejected = bulk.send(&self.client, refresh).await?;
        rejected.first().map_or(Ok(()), |(_, why)| Err(ServerError::NotYet(format!("keep a dead letter: {why}"))))
    }

    pub(super) async fn letters(&self, log_type: &str, after: Option<&str>, limit: usize) -> Result<Page, SearchError> {
        let mut request =
            json!({"query": first_parts(log_type), "size": Page::clamp(limit), "sort": {"cursor": "desc"}});
        if let Some(after) = after {
            request["search_after"] = json!([after]);
        }
        self.page(request).await
    }

    pub(super) async fn letters_in_file_order(&self, log_type: &str, after: Option<&str>) -> Result<Page, SearchError> {
        let among = |condition: Value| json!({"bool": {"filter": [first_parts(log_type), condition]}});
        let of_source = |source: &str, after: &str| {
            let query = among(json!({"prefix": {"id": format!("{source}-")}}));
            json!({"query": query, "size": PAGE_LETTERS, "sort": {"cursor": "asc"}, "search_after": [after]})
        };
        let source = after.map_or("", DeadLetter::source_in);
        let page = self.page(of_source(source, after.unwrap_or_default())).await?;
        if !page.letters.is_empty() {
            return Ok(page);
        }
        // A full stop sorts just above the dash that follows the source in an id.
        let later = among(json!({"range": {"id": {"gt": format!("{source}.")}}}));
        let request = json!({"query": later, "size": 1, "sort": {"id": "asc"}});
        match self.search::<Part>(&self.letters_pattern(), request).await?.hits.hits.first() {
            Some(next) => self.page(of_source(DeadLetter::source_in(&next.source.cursor), "")).await,
            None => Ok(page),
        }
    }

    pub(super) async fn letters_with(&self, log_type: &str, ids: &[EventId]) -> Result<Vec<DeadLetter>, SearchError> {
        let mut letters = Vec::new();
        for ids in ids.chunks(PAGE_LETTERS) {
            let query = json!({"bool": {"filter": [first_parts(log_type), {"terms": {"id": ids}}]}});
            let request = json!({"query": query, "size": ids.len()});
            for first in self.search_for_writer(&self.letters_pattern(), request).await?.hits.hits {
                letters.push(self.assemble(first.source).await?);
            }
        }
        Ok(letters)
    }

    async fn page(&self, request: Value) -> Result<Page, SearchError> {
        let mut page = Page::default();
        for first in self.search(&self.letters_pattern(), request).await?.hits.hits {
            if !page.push(self.assemble(first.source).await?) {
                break;
            }
        }
        Ok(page)
    }

    async fn assemble(&self, first: Part) -> Result<DeadLetter, SearchError> {
        let Part { log_type, id, parts, read_at, reason, host, file, decoded, truncated, raw, .. } = first;
        let mut raw = BASE64_STANDARD.decode(raw).map_err(damaged)?;
        let ids: Vec<_> = (1..parts).map(|part| document_id(&log_type, id, part)).collect();
        for ids in ids.chunks(PAGE_LETTERS) {
            let path = format!("{}/_mget?_source=raw", self.letters_index());
            let reply = self.client.call(Method::POST, &path, Some(&json!({"ids": ids}))).await?;
            for number in 0..ids.len() {
                let part = reply["docs"][number]["_source"]["raw"].as_str();
                let part = part.ok_or_else(|| damaged(format!("a part of {id} is missing")))?;
                BASE64_STANDARD.decode_vec(part, &mut raw).map_err(damaged)?;
            }
        }
        Ok(DeadLetter {
            id,
            read_at,
            raw,
            decoded,
            truncated,
            host,
            file,
            masked: first.masked,
            zone: first.zone,
            added: first.added,
            reason,
        })
    }

    pub(super) async fn reasons(&self, log_type: &str) -> Result<(Vec<Reason>, u64), ServerError> {
        let by_reason = json!({"reasons": {"terms": {"field": "cause", "size": MAX_REASONS}}});
        let request = json!({"query": first_parts(log_type), "size": 0, "aggs": by_reason});
        let answer = self.search::<Part>(&self.letters_pattern(), request).await?;
        let reason = |bucket: &Value| {
            Some(Reason { reason: bucket["key"].as_str()?.into(), count: bucket["doc_count"].as_u64()? })
        };
        let buckets = answer.aggregations["reasons"]["buckets"].as_array().into_iter().flatten();
        Ok((buckets.filter_map(reason).collect(), answer.hits.total.value))
    }

    pub(super) async fn log_types_with_letters(&self) -> Result<Vec<String>, ServerError> {
        self.log_types_where(json!({"match_all": {}})).await
    }

    /// The log types with letters that an earlier release stored.
    pub async fn log_types_with_old_letters(&self) -> Result<Vec<String>, ServerError> {
        self.log_types_where(old_among(json!({"term": {"part": 0}}))).await
    }

    async fn log_types_where(&self, query: Value) -> Result<Vec<String>, ServerError> {
        let names = json!({"terms": {"field": "logType", "size": 10_000}});
        let request = json!({"query": query, "size": 0, "aggs": {"names": names}});
        let answer = self.search::<Part>(&self.letters_pattern(), request).await?;
        let buckets = answer.aggregations["names"]["buckets"].as_array().into_iter().flatten();
        Ok(buckets.filter_map(|bucket| Some(bucket["key"].as_str()?.to_owned())).collect())
    }

    /// Writes anew the letters that an earlier release stored, which gives each a copy that searches find.
    pub async fn make_letters_searchable(self: &Arc<Self>, mapping: &Mapping) -> Result<(), SearchError> {
        let query = old_among(first_parts(&mapping.log_type));
        let mut request = json!({"query": query, "size": PAGE_LETTERS, "sort": {"cursor": "asc"}});
        let mut writer = Writer::new(self.clone(), mapping.clone());
        loop {
            let page = self.page(request.clone()).await?;
            let Some(cursor) = page.cursor() else { return Ok(()) };
            request["search_after"] = json!([cursor]);
            writer.add(Batch { dead_letters: page.letters, ..Batch::default() }).await?;
        }
    }

    pub(super) async fn expire_letters(&self, log_type: &str, before: Timestamp) -> Result<(), ServerError> {
        let expired =
            json!({"bool": {"filter": [{"term": {"logType": log_type}}, {"range": {"readAt": {"lt": before}}}]}});
        self.delete_all(&self.letters_pattern(), &expired).await.map(drop)
    }
}

fn old_among(letters: Value) -> Value {
    json!({"bool": {"filter": letters, "must_not": {"term": {"searchable": true}}}})
}

fn first_parts(log_type: &str) -> Value {
    json!({"bool": {"filter": [{"term": {"logType": log_type}}, {"term": {"part": 0}}]}})
}
