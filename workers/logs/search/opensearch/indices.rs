//! The names, templates and mappings of the indices, and their retention.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::document::{FIRST_SEQ_NO, POSITION, SOURCE, WORDS};
use super::{Cluster, ServerError};
use crate::workers::logs::log_type::{EXTRA, FieldType};
use crate::workers::logs::search::find::Target;
use crate::workers::logs::search::{Mapping, words};

/// Nodes of the first release refuse a template with a higher number, and must keep writing during an upgrade.
const FORMAT: u64 = 1;
const DAY: &str = "%Y.%m.%d";
/// Above Elasticsearch's built-in templates, which claim names such as `logs-*-*`.
const PRIORITY: u32 = 500;
/// Room for the deepest JSON that a log type accepts. Elasticsearch's default is 20.
const DEEPEST_EXTRA: u32 = 100;

pub(super) fn day_of(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}

pub(super) fn analysis() -> Value {
    json!({
        "tokenizer": {"words": {"type": "pattern", "pattern": words::pattern(), "group": 0}},
        "filter": {"words": {"type": "truncate", "length": words::LONGEST}},
        "analyzer": {"words": {"tokenizer": "words", "filter": ["lowercase", "words"]}},
    })
}

fn property(kind: FieldType) -> Value {
    match kind {
        FieldType::Text => json!({"type": "text", "analyzer": "words", "norms": false}),
        kind => json!({"type": kind}),
    }
}

/// What an index of the first release gains only by its [migration](super::migration).
pub(super) fn later_properties() -> Map<String, Value> {
    let keys = [(SOURCE, FieldType::Keyword), (WORDS, FieldType::Text), (FIRST_SEQ_NO, FieldType::Long)];
    keys.into_iter().map(|(name, kind)| (name.to_owned(), property(kind))).collect()
}

impl Cluster {
    /// Index names have no capitals, so `Shop` becomes `~shop`.
    fn stem(&self, log_type: &str) -> String {
        let mut stem = format!("{}-", self.prefix);
        for c in log_type.chars() {
            stem.extend(c.is_uppercase().then_some('~').into_iter().chain(c.to_lowercase()));
        }
        stem
    }

    /// A log type's name holds no `@`, so the pattern of `shop` cannot match an index of `shop-eu`.
    pub(super) fn pattern(&self, log_type: &str) -> String {
        format!("{}@*", self.stem(log_type))
    }

    pub(super) fn all_patterns(&self) -> String {
        format!("{}-*@*", self.prefix)
    }

    /// Covers at least the indices of the `targets`. The line of a request has room for only so many names.
    pub(super) fn patterns_of(&self, targets: &[Target]) -> String {
        match targets.len() {
            1..=20 => Vec::from_iter(targets.iter().map(|target| self.pattern(target.name()))).join(","),
            _ => self.all_patterns(),
        }
    }

    /// The log type whose events an index holds.
    pub(super) fn log_type_of(&self, index: &str) -> Option<String> {
        let (stem, _) = index.strip_prefix(&self.prefix)?.strip_prefix('-')?.rsplit_once('@')?;
        let mut parts = stem.split('~');
        let first = parts.next()?.to_owned();
        Some(parts.fold(first, |mut name, part| {
            let mut letters = part.chars();
            name.extend(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters));
            name
        }))
    }

    pub(super) fn index(&self, log_type: &str, day: Date) -> String {
        format!("{}@{}", self.stem(log_type), day.strftime(DAY))
    }

    /// Makes the strict template of a log type's future indices, or brings it up to date.
    pub(super) async fn put_template(&self, mapping: &Mapping) -> Result<(), ServerError> {
        let (name, pattern) = (self.stem(&mapping.log_type), self.pattern(&mapping.log_type));
        let mut mappings = self.mappings(mapping).await?;
        later_properties().into_iter().for_each(|(name, property)| mappings["properties"][name] = property);
        self.put_any_template(&name, &pattern, mappings).await
    }

    pub(super) async fn put_any_template(&self, name: &str, pattern: &str, mappings: Value) -> Result<(), ServerError> {
        let mut settings = self.index_settings.clone();
        settings["analysis"] = analysis();
        let body = json!({"settings": settings, "mappings": mappings});
        // The server rewrites what it is given, so a digest tells whether a template needs writing.
        let digest = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(body.to_string().as_bytes()));

        let path = format!("_index_template/{name}");
        let stored = match self.client.call(Method::GET, &path, None).await {
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Value::Null,
            stored => stored?,
        };
        let stored = &stored["index_templates"][0]["index_template"]["_meta"];
        if stored["format"].as_u64() > Some(FORMAT) {
            return Err(ServerError::Newer(name.to_owned()));
        }
        if stored["digest"] != digest {
            let meta = json!({"format": FORMAT, "digest": digest});
            let template = json!({"index_patterns": [pattern], "priority": PRIORITY, "_meta": meta, "template": body});
            self.client.call(Method::PUT, &path, Some(&template)).await?;
        }
        Ok(())
    }

    /// Adds the mapping's new fields, and `further` ones, to existing `indices`, which a template does not reach.
    pub(super) async fn put_fields(
        &self,
        mapping: &Mapping,
        indices: &str,
        further: Map<String, Value>,
    ) -> Result<(), ServerError> {
        let path = format!("{indices}/_mapping?allow_no_indices=true&ignore_unavailable=true&expand_wildcards=open");
        let mut mappings = self.mappings(mapping).await?;
        further.into_iter().for_each(|(name, property)| mappings["properties"][name] = property);
        match self.client.call(Method::PUT, &path, Some(&mappings)).await {
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(()),
            // One field that an index holds with another type must not keep the others out.
            Err(conflict) if conflict.status() == Some(StatusCode::BAD_REQUEST) => {
                let (types, mut refusal) = (self.stored_types(indices).await?, None);
                for (name, property) in mappings["properties"].as_object().into_iter().flatten() {
                    match self.client.call(Method::PUT, &path, Some(&json!({"properties": {name: property}}))).await {
                        Err(error) if error.status() != Some(StatusCode::BAD_REQUEST) => return Err(error),
                        // A field that was retyped keeps its old type in the old indices, and a search casts it.
                        Err(_) if mapping.fields.get(name).is_some_and(|kind| !types.agree_with(name, *kind)) => {}
                        outcome => refusal = refusal.or(outcome.err()),
                    }
                }
                refusal.map_or(Ok(()), Err)
            }
            outcome => outcome.map(drop),
        }
    }

    async fn mappings(&self, mapping: &Mapping) -> Result<Value, ServerError> {
        let mut properties: Map<_, _> =
            mapping.fields.iter().map(|(name, &kind)| (name.clone(), property(kind))).collect();
        properties.insert(POSITION.into(), json!({"type": "long", "index": false}));
        if mapping.open {
            let property = if self.product().await?.is_opensearch {
                json!({"type": "flat_object"})
            } else {
                json!({"type": "flattened", "depth_limit": DEEPEST_EXTRA})
            };
            properties.insert(EXTRA.into(), property);
        }
        Ok(json!({"dynamic": "strict", "properties": properties}))
    }

    /// The names of the indices that match `pattern`. Unlike `_cat/indices`, this needs no right to monitor the cluster.
    pub(super) async fn indices(&self, pattern: &str) -> Result<Vec<String>, ServerError> {
        let listed = self.client.call(Method::GET, &format!("{pattern}/_alias"), None).await?;
        Ok(listed.as_object().into_iter().flat_map(Map::keys).cloned().collect())
    }

    /// Deletes a log type's indices of the days before `first_kept`.
    pub(super) async fn delete_indices(&self, log_type: &str, first_kept: Date) -> Result<(), ServerError> {
        for index in self.indices(&self.pattern(log_type)).await? {
            let day = index.rsplit_once('@').and_then(|(_, day)| Date::strptime(DAY, day).ok());
            if day.is_some_and(|day| day < first_kept) {
                self.client.call(Method::DELETE, &format!("{index}?ignore_unavailable=true"), None).await?;
                tracing::info!(index, "deleted an index that is past its retention");
            }
        }
        Ok(())
    }
}
