//! The one tantivy writer that every task of the node shares.

use std::path::PathBuf;
use std::sync::Arc;

use tantivy::indexer::{IndexWriterOptions, UserOperation};
use tantivy::schema::Document;
use tantivy::{Index, IndexWriter, TantivyDocument};
use tokio::sync::OwnedSemaphorePermit;

use super::ids::{self, Furthest};
use super::segments::BoundedMerges;
use crate::workers::logs::event::EventId;
use crate::workers::logs::search::SearchError;

/// Indexing takes about twice the CPU of parsing, so one thread would hold a task back.
const THREADS: usize = 2;
/// What each thread may fill before it writes a segment out.
const MEMORY_BUDGET: usize = 16 << 20;

/// A document in tantivy's queue. That queue is bounded only in documents, so each holds its batch's share of a
/// budget in bytes until it is indexed.
pub(super) struct Queued {
    pub id: EventId,
    pub document: TantivyDocument,
    pub _room: Arc<OwnedSemaphorePermit>,
}

impl Document for Queued {
    type Value<'a> = <TantivyDocument as Document>::Value<'a>;
    type FieldsValuesIter<'a> = <TantivyDocument as Document>::FieldsValuesIter<'a>;

    fn iter_fields_and_values(&self) -> Self::FieldsValuesIter<'_> {
        self.document.iter_fields_and_values()
    }
}

/// Counts the times that uncommitted documents were lost. A task whose documents went in under an earlier count
/// cannot trust a commit.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Rollbacks(u64);

pub(super) struct Ledger {
    index: Index,
    directory: PathBuf,
    /// Opened by the first write, and again after a failure.
    open: Option<Open>,
    rollbacks: Rollbacks,
}

struct Open {
    writer: IndexWriter<Queued>,
    furthest: Furthest,
    is_dirty: bool,
}

impl Ledger {
    pub fn new(index: Index, directory: PathBuf) -> Self {
        Self { index, directory, open: None, rollbacks: Rollbacks::default() }
    }

    /// Queues the documents whose ids are new.
    pub fn add(&mut self, log_type: &str, mut documents: Vec<Queued>) -> Result<Rollbacks, SearchError> {
        self.write(|open| {
            let doubtful = open.furthest.admit(log_type, documents.iter().map(|queued| queued.id));
            if !doubtful.is_empty() {
                open.commit()?;
                let mut seen = ids::stored(open.writer.index(), &doubtful)?;
                documents.retain(|queued| seen.insert(queued.id));
            }
            open.is_dirty |= !documents.is_empty();
            // A group at a time wakes the indexing thread less often.
            let mut operations = documents.into_iter().map(UserOperation::Add);
            while operations.len() > 0 {
                open.writer.run(operations.by_ref().take(256).collect::<Vec<_>>())?;
            }
            Ok(())
        })?;
        Ok(self.rollbacks)
    }

    /// Commits, and fails if anything that was added at the count `since` may have been lost.
    pub fn commit_since(&mut self, since: Rollbacks) -> Result<(), SearchError> {
        if since != self.rollbacks {
            return Err(SearchError::RolledBack);
        }
        self.commit()
    }

    pub fn commit(&mut self) -> Result<(), SearchError> {
        self.write(Open::commit)
    }

    pub fn delete(&mut self, query: Box<dyn tantivy::query::Query>) -> Result<(), SearchError> {
        self.write(|open| {
            open.writer.delete_query(query)?;
            open.is_dirty = true;
            open.commit()
        })
    }

    /// The writer is put back only after success, so an error or a panic leaves the index at its last commit.
    fn write(&mut self, work: impl FnOnce(&mut Open) -> tantivy::Result<()>) -> Result<(), SearchError> {
        let mut open = self.open.take().map_or_else(|| self.open_writer(), Ok)?;
        self.rollbacks.0 += 1;
        work(&mut open)?;
        self.rollbacks.0 -= 1;
        self.open = Some(open);
        Ok(())
    }

    fn open_writer(&self) -> tantivy::Result<Open> {
        let options = IndexWriterOptions::builder()
            .memory_budget_per_thread(MEMORY_BUDGET)
            .num_worker_threads(THREADS)
            .num_merge_threads(1)
            .build();
        let writer = self.index.writer_with_options(options)?;
        writer.set_merge_policy(Box::new(BoundedMerges { directory: self.directory.clone() }));
        // What a failed write left behind may be what fills the disk.
        writer.garbage_collect_files().wait()?;
        Ok(Open { writer, furthest: Furthest::load(&self.index)?, is_dirty: false })
    }
}

impl Open {
    fn commit(&mut self) -> tantivy::Result<()> {
        if std::mem::take(&mut self.is_dirty) {
            self.writer.commit()?;
            release_freed_memory();
        }
        Ok(())
    }
}

/// tantivy starts new threads at every commit, and glibc would keep what each has freed in an arena of its own.
fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is glibc's signature, and the call is sound from any thread with any argument.
        unsafe extern "C" {
            safe fn malloc_trim(keep: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
