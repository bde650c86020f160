//! Search back ends: where events become searchable, and where dead letters are kept.

mod api;
mod commands;
#[cfg(test)]
mod contract;
mod dead_letters;
mod embedded;
mod find;
mod mapping;
mod mappings;
mod opensearch;
pub(super) mod operations;
mod query;
mod replay;
mod retention;
mod settings;
mod setup;
mod words;

use std::path::PathBuf;

use async_trait::async_trait;
use jiff::Timestamp;

use self::dead_letters::{Page, Reason};
use self::find::{Found, MAX_RESULT_BYTES, Wanted};
pub(crate) use self::mapping::Mapping;
use self::query::Query;
pub(super) use self::setup::{diagnose, is_embedded, join, of, register, start};
use super::backend::DatabaseError;
use super::event::{Batch, DeadLetter, EventId};

/// A node's search back end.
#[async_trait]
pub(crate) trait Search: Send + Sync {
    /// Whether the index sits on this node's disk, out of other nodes' sight.
    fn is_embedded(&self) -> bool;

    /// A writer for one term of one task. Several may write the same log type at once.
    fn writer(&self, mapping: Mapping) -> Box<dyn IndexWriter>;

    /// Counts the events that match, and returns as much of them as is `wanted`.
    async fn find(&self, log_type: &str, query: &Query, wanted: Wanted) -> Result<Found, SearchError>;

    /// Up to `limit` dead letters, newest first, from those that follow the cursor `after`.
    async fn dead_letters(&self, log_type: &str, after: Option<&str>, limit: usize) -> Result<Page, SearchError>;

    /// The dead letters of one source that follow the cursor `after`, in the order of their file; or, when that source
    /// has no more, the first of the next source.
    async fn dead_letters_in_file_order(&self, log_type: &str, after: Option<&str>) -> Result<Page, SearchError>;

    /// How many dead letters there are for each of the commonest reasons, and in all.
    async fn reasons(&self, log_type: &str) -> Result<(Vec<Reason>, u64), SearchError>;

    async fn remove_dead_letters(&self, log_type: &str, letters: &[DeadLetter]) -> Result<(), SearchError>;

    /// Deletes the events and dead letters of every log type from `before`, which is a midnight in UTC.
    async fn expire(&self, before: Timestamp) -> Result<(), SearchError>;
}

/// Writes events and dead letters, and keeps one of each id.
///
/// A short outage is ridden out. After an error or a dropped future, drop the writer and resume from the checkpoint.
#[async_trait]
pub(crate) trait IndexWriter: Send {
    /// Takes a batch, and waits while the back end is behind. Nothing is promised until the next [`flush`].
    ///
    /// Events that the index rejects become dead letters, which it also returns.
    ///
    /// [`flush`]: IndexWriter::flush
    async fn add(&mut self, batch: Batch) -> Result<Vec<DeadLetter>, SearchError>;

    /// Makes all that was added durable, after which the caller may commit its checkpoint. This is costly: call it
    /// when the source runs dry, and about once a second until then.
    async fn flush(&mut self) -> Result<(), SearchError>;
}

/// Why the search back end could not be written or read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SearchError {
    #[error("the embedded index: {0}")]
    Tantivy(#[from] tantivy::TantivyError),
    #[error("{path}: {source}")]
    Io { path: PathBuf, source: std::io::Error },
    #[error("the index in {path} has format {found}, which this hotseat cannot read: upgrade it")]
    Newer { path: PathBuf, found: String },
    #[error("the embedded index lost uncommitted events to a failed write; they will be read again")]
    RolledBack,
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error(transparent)]
    OpenSearch(#[from] opensearch::ServerError),
    #[error("the events come to more than {} MiB: ask for fewer", MAX_RESULT_BYTES >> 20)]
    TooMuch,
    #[error("a stored event or dead letter is damaged: {0}")]
    Damaged(String),
}
