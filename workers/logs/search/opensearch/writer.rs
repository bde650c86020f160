//! Writing one task's events to the cluster.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::sync::Arc;

use async_trait::async_trait;
use reqwest::StatusCode;

use super::bulk::{Bulk, Rejection};
use super::indices::{POSITION, day_of};
use super::{Cluster, ServerError};
use crate::workers::logs::backend::Outage;
use crate::workers::logs::event::{Batch, DeadLetter, Event};
use crate::workers::logs::search::{IndexWriter, Mapping, SearchError};

pub(super) struct Writer {
    cluster: Arc<Cluster>,
    mapping: Mapping,
    has_templates: bool,
}

impl Writer {
    pub fn new(cluster: Arc<Cluster>, mapping: Mapping) -> Self {
        Self { cluster, mapping, has_templates: false }
    }

    /// The `mappings` task has usually done this. But an index made without its template would stay wrong for good,
    /// so a writer does not count on winning that race.
    async fn ensure_templates(&mut self, indices: &BTreeSet<String>) -> Result<(), ServerError> {
        let mut outage = Outage::new("opensearch");
        loop {
            match self.try_templates(indices).await {
                Err(error) if error.is_outage() => outage.wait(error).await?,
                outcome => return outcome,
            }
        }
    }

    /// Someone may have deleted a template, so it is checked again whenever a write is about to make an index.
    async fn try_templates(&mut self, indices: &BTreeSet<String>) -> Result<(), ServerError> {
        for index in indices {
            self.has_templates = self.has_templates && !self.cluster.indices(&format!("{index}*")).await?.is_empty();
        }
        if !self.has_templates {
            self.cluster.put_templates(&self.mapping).await?;
            self.has_templates = true;
        }
        Ok(())
    }

    /// Returns the events that were rejected.
    async fn create<'a>(&self, json: &[u8], events: &[&'a Event]) -> Result<Vec<(&'a Event, Rejection)>, ServerError> {
        let (mut bulk, mut indices) = (Bulk::default(), HashMap::new());
        bulk.lines.reserve(json.len() + events.len() * 128);
        for event in events {
            let day = day_of(event.timestamp);
            let index = indices.entry(day).or_insert_with(|| self.cluster.index(&self.mapping.log_type, day));
            let (id, position) = (event.id, event.id.position.cast_signed());
            write!(
                bulk.lines,
                "{{\"create\":{{\"_index\":\"{index}\",\"_id\":\"{id}\"}}}}\n{{\"{POSITION}\":{position},"
            )
            .expect("a Vec takes every write");
            // A line break in an object from another producer would begin a new action.
            let (object, start) = (json[event.json.clone()].trim_ascii(), bulk.lines.len());
            bulk.lines.extend_from_slice(object.strip_prefix(b"{").unwrap_or(object));
            while let Some(at) = memchr::memchr(b'\n', &bulk.lines[start..]) {
                bulk.lines[start + at] = b' ';
            }
            bulk.end_item();
        }
        let rejected = bulk.send(&self.cluster.client, false).await?;
        Ok(rejected.into_iter().map(|(number, why)| (events[number], why)).collect())
    }

    /// Gives a second try to events with a field that their index lacked, as it may only just have been added.
    async fn create_or_reject<'a>(&self, batch: &'a Batch) -> Result<Vec<(&'a Event, Rejection)>, ServerError> {
        let mut rejected = self.create(&batch.json, &Vec::from_iter(&batch.events)).await?;
        let unmapped = rejected.extract_if(.., |(_, why)| why.kind == "strict_dynamic_mapping_exception");
        let unmapped: Vec<_> = unmapped.map(|(event, _)| event).collect();
        for day in unmapped.iter().map(|event| day_of(event.timestamp)).collect::<BTreeSet<_>>() {
            match self.cluster.put_fields(&self.mapping, &self.cluster.index(&self.mapping.log_type, day)).await {
                Err(error) if error.status() == Some(StatusCode::BAD_REQUEST) => {
                    tracing::warn!(%error, "the log type no longer fits its index");
                }
                outcome => outcome?,
            }
        }
        rejected.extend(self.create(&batch.json, &unmapped).await?);
        Ok(rejected)
    }
}

#[async_trait]
impl IndexWriter for Writer {
    async fn add(&mut self, mut batch: Batch) -> Result<Vec<DeadLetter>, SearchError> {
        let mut letters = std::mem::take(&mut batch.dead_letters);
        if batch.events.is_empty() && letters.is_empty() {
            return Ok(Vec::new());
        }
        let days = BTreeSet::from_iter(batch.events.iter().map(|event| day_of(event.timestamp)));
        let indices = days.into_iter().map(|day| self.cluster.index(&self.mapping.log_type, day));
        self.ensure_templates(&indices.collect()).await?;
        let letter = |(event, why): (&Event, Rejection)| {
            DeadLetter::rejected(event, &batch.json[event.json.clone()], &why.to_string())
        };
        let rejected = Vec::from_iter(self.create_or_reject(&batch).await?.into_iter().map(letter));
        letters.extend_from_slice(&rejected);
        if !letters.is_empty() {
            self.ensure_templates(&[self.cluster.letters_index()].into()).await?;
        }
        self.cluster.put_letters(&self.mapping.log_type, &letters).await?;
        Ok(rejected)
    }

    /// The server syncs its log before it answers a bulk request, so nothing is left to do.
    async fn flush(&mut self) -> Result<(), SearchError> {
        Ok(())
    }
}
