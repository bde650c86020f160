//! One task's way into the embedded index: it gathers events, and commits them when asked or when they are many.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;

use super::allocator::release_freed_memory;
use super::directory::LOG_WEIGHT;
use super::{Embedded, SEGMENT_BYTES};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::event::{Batch, DeadLetter, NESTED, Table};
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::parse::push_json_event;
use crate::workers::logs::search::{IndexWriter, Mapping, SearchError};

/// How much may wait for a commit, over all tasks.
const PENDING_BYTES: usize = 2 * SEGMENT_BYTES;

pub(super) struct Writer {
    index: Embedded,
    mapping: Arc<Mapping>,
    tables: Vec<Table>,
    letters: Vec<DeadLetter>,
    bytes: usize,
}

impl Writer {
    pub fn new(index: Embedded, mapping: Mapping) -> Self {
        Self { index, mapping: Arc::new(mapping), tables: Vec::new(), letters: Vec::new(), bytes: 0 }
    }

    fn release(&mut self) {
        self.index.0.pending.fetch_sub(std::mem::take(&mut self.bytes), Ordering::Relaxed);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.release();
    }
}

/// Types the events that came as JSON. What is not an object becomes a dead letter.
fn typed(batch: &Batch, mapping: &Mapping) -> (Table, Vec<DeadLetter>) {
    let dates: Vec<_> =
        mapping.fields.iter().filter(|(_, kind)| **kind == FieldType::Date).map(|(name, _)| name).collect();
    let dot = |c| if c == NESTED { '.' } else { c };
    let is_date =
        |path: &str| dates.iter().any(|name| name.len() == path.len() && name.chars().eq(path.chars().map(dot)));
    let (mut table, mut rejected) = (Table::default(), Vec::new());
    table.reserve(batch.events.len(), batch.json.len() * 3 / 4);
    for event in &batch.events {
        let json = &batch.json[event.json.clone()];
        if push_json_event(&mut table, event, json, &is_date).is_none() {
            rejected.push(DeadLetter::rejected(event, json, "it is not a JSON object"));
        }
    }
    (table, rejected)
}

#[async_trait]
impl IndexWriter for Writer {
    fn takes_tables(&self) -> bool {
        true
    }

    async fn add(&mut self, mut batch: Batch) -> Result<Vec<DeadLetter>, SearchError> {
        let (mut tables, mut letters) =
            (vec![std::mem::take(&mut batch.table)], std::mem::take(&mut batch.dead_letters));
        let mut rejected = Vec::new();
        if !batch.events.is_empty() {
            let (mapping, table);
            mapping = self.mapping.clone();
            (table, rejected) = blocking(move || typed(&batch, &mapping)).await;
            tables.push(table);
            letters.extend_from_slice(&rejected);
        }
        tables.retain(|table| !table.rows.is_empty());
        let bytes = tables
            .iter()
            .map(Table::bytes)
            .chain(letters.iter().map(|letter| super::letters::LETTER_BYTES + letter.raw.len()))
            .sum();
        self.tables.append(&mut tables);
        self.letters.append(&mut letters);
        self.bytes += bytes;
        let pending = self.index.0.pending.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if self.bytes >= SEGMENT_BYTES || pending >= PENDING_BYTES {
            self.flush().await?;
        }
        Ok(rejected)
    }

    fn notes(&self) -> Vec<String> {
        self.index.0.notes.lock().clone()
    }

    async fn flush(&mut self) -> Result<(), SearchError> {
        if self.tables.is_empty() && self.letters.is_empty() {
            return Ok(());
        }
        let (mapping, tables, letters) =
            (self.mapping.clone(), std::mem::take(&mut self.tables), std::mem::take(&mut self.letters));
        let is_large = self.bytes >= SEGMENT_BYTES / 4;
        let turns = if self.bytes < LOG_WEIGHT { &self.index.0.small_commits } else { &self.index.0.commits };
        let committed = self
            .index
            .run(turns, move |store| {
                let committed = store.commit(&mapping, tables, letters);
                if is_large {
                    release_freed_memory();
                }
                committed
            })
            .await;
        self.release();
        committed
    }
}
