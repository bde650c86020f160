//! The search back end on the node's own disk: events in tantivy, dead letters in SQLite.

mod document;
mod find;
mod ids;
mod layout;
mod ledger;
mod letters;
mod segments;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tantivy::directory::MmapDirectory;
use tantivy::{Directory, Index, TantivyError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use self::document::Builder;
use self::ledger::{Ledger, Queued, Rollbacks};
use self::letters::Letters;
use super::dead_letters::{Page, Reason};
use super::find::{Found, Wanted};
use super::query::Query;
use super::{Batch, DeadLetter, IndexWriter, Mapping, Search, SearchError};
use crate::workers::logs::backend::blocking;

const FORMAT: &str = "1";
const FORMAT_FILE: &str = "hotseat-format";

/// How much JSON may wait to be indexed, over all tasks.
const QUEUE_BYTES: usize = 4 << 20;
const STALL: Duration = Duration::from_secs(2);
/// Each search maps a segment, so only a few run at once.
const SEARCHES: usize = 2;

#[derive(Clone)]
pub(super) struct Embedded {
    index: Index,
    ledger: Arc<Mutex<Ledger>>,
    letters: Letters,
    queue: Arc<Semaphore>,
    searches: Arc<Semaphore>,
}

impl Embedded {
    pub fn open(path: &Path) -> Result<Self, SearchError> {
        let io = |source| SearchError::Io { path: path.to_owned(), source };
        std::fs::create_dir_all(path).map_err(io)?;
        let directory = MmapDirectory::open(path).map_err(TantivyError::from)?;
        match std::fs::read_to_string(path.join(FORMAT_FILE)) {
            Ok(found) if found.trim() == FORMAT => {}
            Ok(found) => return Err(SearchError::Newer { path: path.to_owned(), found: found.trim().to_owned() }),
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(io(error)),
            Err(_) => directory.atomic_write(Path::new(FORMAT_FILE), FORMAT.as_bytes()).map_err(io)?,
        }
        let mut index = Index::open_or_create(directory, layout::schema())?;
        index.settings_mut().docstore_compress_dedicated_thread = false;
        index.tokenizers().register(layout::TOKENIZER, layout::WordTokenizer::default());
        Ok(Self {
            ledger: Arc::new(Mutex::new(Ledger::new(index.clone(), path.to_owned()))),
            index,
            letters: Letters::open(&path.join("dead-letters.sqlite"))?,
            queue: Arc::new(Semaphore::new(QUEUE_BYTES)),
            searches: Arc::new(Semaphore::new(SEARCHES)),
        })
    }

    async fn with_ledger<T: Send + 'static>(&self, work: impl FnOnce(&mut Ledger) -> T + Send + 'static) -> T {
        let ledger = self.ledger.clone();
        blocking(move || work(&mut ledger.lock())).await
    }
}

#[async_trait]
impl Search for Embedded {
    fn is_embedded(&self) -> bool {
        true
    }

    fn writer(&self, mapping: Mapping) -> Box<dyn IndexWriter> {
        Box::new(Writer { embedded: self.clone(), mapping: Arc::new(mapping), unflushed_since: None })
    }

    async fn find(&self, log_type: &str, query: &Query, wanted: Wanted) -> Result<Found, SearchError> {
        let turn = self.searches.clone().acquire_owned().await;
        let (index, log_type, query) = (self.index.clone(), log_type.to_owned(), query.clone());
        blocking(move || {
            let _turn = turn;
            find::find(&index, &log_type, &query, wanted)
        })
        .await
    }

    async fn dead_letters(&self, log_type: &str, after: Option<&str>, limit: usize) -> Result<Page, SearchError> {
        Ok(self.letters.page(log_type, after, limit).await?)
    }

    async fn dead_letters_in_file_order(&self, log_type: &str, after: Option<&str>) -> Result<Page, SearchError> {
        Ok(self.letters.in_file_order(log_type, after).await?)
    }

    async fn reasons(&self, log_type: &str) -> Result<(Vec<Reason>, u64), SearchError> {
        Ok(self.letters.reasons(log_type).await?)
    }

    async fn remove_dead_letters(&self, log_type: &str, letters: &[DeadLetter]) -> Result<(), SearchError> {
        Ok(self.letters.remove(log_type, letters).await?)
    }

    async fn expire(&self, before: jiff::Timestamp) -> Result<(), SearchError> {
        let expired = find::translate(&Query::And(Vec::new()).between(None, Some(before.as_millisecond())));
        self.with_ledger(move |ledger| ledger.delete(expired)).await?;
        Ok(self.letters.expire(before.as_millisecond()).await?)
    }
}

struct Writer {
    embedded: Embedded,
    mapping: Arc<Mapping>,
    unflushed_since: Option<Rollbacks>,
}

impl Writer {
    /// Waits until tantivy's queue has room for `bytes` more.
    async fn room(&self, bytes: usize) -> Result<OwnedSemaphorePermit, SearchError> {
        loop {
            let room = self.embedded.queue.clone().acquire_many_owned(bytes.min(QUEUE_BYTES) as u32);
            match timeout(STALL, room).await {
                Ok(room) => return Ok(room.expect("the semaphore is never closed")),
                // An indexing thread that has died frees nothing, and only a commit finds that out.
                Err(_) => self.embedded.with_ledger(Ledger::commit).await?,
            }
        }
    }

    /// The documents of a batch's events, and letters for the events that do not fit the mapping.
    async fn build(&self, batch: Batch, room: OwnedSemaphorePermit) -> (Vec<Queued>, Vec<DeadLetter>) {
        let (room, mapping) = (Arc::new(room), self.mapping.clone());
        blocking(move || {
            let (mut builder, mut documents, mut rejected) = (Builder::new(&mapping), Vec::new(), Vec::new());
            for event in &batch.events {
                let json = &batch.json[event.json.clone()];
                match builder.build(event, json) {
                    Ok(document) => documents.push(Queued { id: event.id, document, _room: room.clone() }),
                    Err(reason) => rejected.push(DeadLetter::rejected(event, json, &reason)),
                }
            }
            (documents, rejected)
        })
        .await
    }
}

#[async_trait]
impl IndexWriter for Writer {
    async fn add(&mut self, mut batch: Batch) -> Result<Vec<DeadLetter>, SearchError> {
        let mut letters = std::mem::take(&mut batch.dead_letters);
        let mut rejected = Vec::new();
        if !batch.events.is_empty() {
            let room = self.room(batch.json.len()).await?;
            let documents;
            (documents, rejected) = self.build(batch, room).await;
            let mapping = self.mapping.clone();
            let rollbacks = self.embedded.with_ledger(move |ledger| ledger.add(&mapping.log_type, documents)).await?;
            self.unflushed_since.get_or_insert(rollbacks);
            letters.extend_from_slice(&rejected);
        }
        if !letters.is_empty() {
            self.embedded.letters.put(&self.mapping.log_type, letters).await?;
        }
        Ok(rejected)
    }

    async fn flush(&mut self) -> Result<(), SearchError> {
        if let Some(since) = self.unflushed_since {
            self.embedded.with_ledger(move |ledger| ledger.commit_since(since)).await?;
            self.unflushed_since = None;
        }
        Ok(())
    }
}
