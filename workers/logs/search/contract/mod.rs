//! What every search back end promises.

mod queries;
mod stats;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::embedded::Embedded;
use super::opensearch::{Client, Cluster};
use super::operations::{Index, SearchReply, SearchRequest};
use super::*;
use crate::ApiError;
use crate::workers::logs::event::Event;
use crate::workers::logs::log_type::{FieldType, Schema};

/// A back end that no other test writes to.
pub(super) struct Bench {
    pub search: Arc<dyn Search>,
    pub directory: TempDir,
}

pub(super) fn real_url() -> String {
    std::env::var("TEST_OPENSEARCH").expect("TEST_OPENSEARCH")
}

pub(super) fn cluster(urls: &[&str]) -> Arc<Cluster> {
    let client = Client::new(urls.iter().map(|url| url.parse().unwrap()).collect(), || None, None).unwrap();
    let prefix = format!("contract{:x}", fastrand::u64(..));
    Arc::new(Cluster::new(client, prefix, json!({"auto_expand_replicas": "0-1"})))
}

pub(super) fn mapping(log_type: &str, fields: &[(&str, FieldType)]) -> Mapping {
    let fields = fields.iter().map(|&(name, kind)| (name.to_owned(), kind)).collect();
    Mapping::new(log_type, &Schema { fields, open: false })
}

/// A log type with the one field `n`.
pub(super) fn numbers() -> Mapping {
    mapping("numbers", &[("n", FieldType::Long)])
}

pub(super) fn id(position: u64) -> EventId {
    EventId { source: 7, position, ordinal: 0 }
}

/// Adds an event, with a time and raw text unless it has its own.
pub(super) fn push(batch: &mut Batch, id: EventId, event: Value) {
    let mut object = json!({"@timestamp": "2026-03-01T12:00:00Z", "@raw": format!("line {}", id.position)});
    object.as_object_mut().unwrap().extend(event.as_object().unwrap().clone());
    let (start, timestamp) = (batch.json.len(), object["@timestamp"].as_str().unwrap().parse().unwrap());
    batch.json.extend(object.to_string().bytes());
    batch.events.push(Event { id, timestamp, json: start..batch.json.len() });
}

/// The events, at positions from 0.
pub(super) fn batch(events: impl IntoIterator<Item = Value>) -> Batch {
    let mut batch = Batch::default();
    (0..).zip(events).for_each(|(position, event)| push(&mut batch, id(position), event));
    batch
}

pub(super) fn numbered(positions: impl IntoIterator<Item = u64>) -> Batch {
    let mut batch = Batch::default();
    positions.into_iter().for_each(|position| push(&mut batch, id(position), json!({"n": position})));
    batch
}

pub(super) fn letter(position: u64, raw: &[u8], reason: &str) -> DeadLetter {
    DeadLetter {
        id: id(position),
        read_at: "2026-03-01T12:00:00Z".parse().unwrap(),
        raw: raw.to_vec(),
        decoded: false,
        masked: position == 3,
        truncated: position == 1,
        host: "web1".into(),
        file: "/var/log/a.log".into(),
        zone: serde_json::from_value(json!("Asia/Shanghai")).unwrap(),
        added: [("env".to_owned(), "prod".to_owned())].into(),
        reason: reason.into(),
    }
}

pub(super) fn only_letters(dead_letters: &[DeadLetter]) -> Batch {
    Batch { dead_letters: dead_letters.to_vec(), ..Batch::default() }
}

/// The position in each event's id.
pub(super) fn positions(events: &[Map<String, Value>]) -> Vec<u64> {
    events.iter().map(|event| event["_id"].as_str().unwrap().parse::<EventId>().unwrap().position).collect()
}

/// Polls until `probe` gives something. OpenSearch shows a write only at its next refresh.
pub(super) async fn eventually<T>(what: &str, probe: impl AsyncFn() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(Instant::now() < deadline, "never happened: {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

impl Bench {
    pub fn embedded() -> Self {
        Self::embedded_in(tempfile::tempdir().unwrap())
    }

    pub fn embedded_in(directory: TempDir) -> Self {
        Self { search: Arc::new(Embedded::open(&directory.path().join("index")).unwrap()), directory }
    }

    pub fn on(cluster: Arc<Cluster>) -> Self {
        Self { search: Arc::new(cluster), directory: tempfile::tempdir().unwrap() }
    }

    pub fn opensearch() -> Self {
        Self::on(cluster(&[&real_url()]))
    }

    pub async fn write(&self, mapping: &Mapping, batch: Batch) -> Vec<EventId> {
        let mut writer = self.search.writer(mapping.clone());
        let rejected = writer.add(batch).await.unwrap();
        writer.flush().await.unwrap();
        rejected.iter().map(|letter| letter.id).collect()
    }

    pub fn index(&self, mappings: &[&Mapping]) -> Index {
        Index::with_mappings(self.search.clone(), mappings.iter().copied().cloned().collect())
    }

    pub async fn try_find(&self, mapping: &Mapping, query: &str) -> Result<SearchReply, ApiError> {
        let request = SearchRequest { q: query.into(), limit: Some(100), ..SearchRequest::default() };
        operations::search(self.index(&[mapping]), &mapping.log_type, &request).await
    }

    pub async fn find(&self, mapping: &Mapping, query: &str) -> Vec<Map<String, Value>> {
        self.try_find(mapping, query).await.unwrap_or_else(|error| panic!("{query}: {error}")).events
    }

    /// Waits for the log type to hold exactly `count` events, apart from its dead letters.
    pub async fn holds(&self, mapping: &Mapping, count: u64) {
        self.counts(mapping, "NOT @error:*", count).await;
    }

    pub async fn counts(&self, mapping: &Mapping, query: &str, count: u64) {
        let request = SearchRequest { q: query.into(), limit: Some(0), ..SearchRequest::default() };
        let search = async || operations::search(self.index(&[mapping]), &mapping.log_type, &request).await;
        let holds = async || search().await.ok().filter(|found| found.count == count);
        eventually(&format!("`{query}` counts {count}"), holds).await;
    }

    /// Waits for the log type to have exactly `count` dead letters, and returns them all.
    pub async fn letters(&self, mapping: &Mapping, count: u64) -> Vec<DeadLetter> {
        let has = async || self.search.reasons(&mapping.log_type).await.ok().filter(|(_, total)| *total == count);
        eventually(&format!("{count} dead letters"), has).await;
        let (mut letters, mut after) = (Vec::new(), None);
        loop {
            let page = self.search.dead_letters(&mapping.log_type, after.as_deref(), 2).await.unwrap();
            after = page.cursor();
            if after.is_none() {
                return letters;
            }
            letters.extend(page.letters);
        }
    }
}

/// Runs each promise against each back end.
macro_rules! contract {
    ($($promise:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $promise() {
                super::$promise(super::Bench::embedded()).await;
            })*
        }
        mod opensearch {
            $(#[tokio::test]
            #[ignore = "needs OpenSearch: run tests/run"]
            async fn $promise() {
                super::$promise(super::Bench::opensearch()).await;
            })*
        }
    };
}
use contract;
