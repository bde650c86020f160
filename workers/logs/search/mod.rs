//! Search back ends: where events become searchable, and where dead letters are kept.

pub(super) mod admission;
mod aggregation;
mod api;
mod commands;
#[cfg(test)]
mod contract;
mod dead_letters;
mod embedded;
mod event_json;
pub(super) mod export;
mod find;
mod mapping;
mod mappings_task;
mod opensearch;
pub(super) mod operations;
mod query;
mod reframe;
mod replay;
mod reread;
mod retention;
mod settings;
mod setup;
mod words;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use async_trait::async_trait;
use jiff::Timestamp;

use self::aggregation::{Aggregation, Groups, MAX_GROUPS};
use self::dead_letters::{Page, Reason};
use self::find::{BadCursor, Bookmarks, Found, MAX_RESULT_BYTES, PageOptions, Target};
pub(crate) use self::mapping::Mapping;
pub(crate) use self::replay::neighbours;
pub(super) use self::reread::TaskWriter;
pub(super) use self::setup::{diagnose, is_embedded, join, of, register, start, stop};
use super::event::{Batch, DeadLetter, EventId};

/// A node's search back end.
#[async_trait]
pub(crate) trait Search: Send + Sync {
    /// A writer for one term of one task. Several may write the same log type at once.
    fn writer(&self, mapping: Mapping) -> Box<dyn IndexWriter>;

    /// The log types that have had events or dead letters.
    async fn log_types(&self) -> Result<Vec<String>, SearchError>;

    /// The dotted paths of fields that a log type's events have, declared or not.
    async fn fields(&self, log_type: &str) -> Result<BTreeSet<String>, SearchError>;

    /// Counts the events that match, and returns those that are `wanted`. A dead letter is found like an event.
    async fn find(&self, targets: &[Target], wanted: &PageOptions) -> Result<Found, SearchError>;

    /// The matches from the source of `id` that lie nearest to it, in order: up to `lines` on each side, and itself.
    async fn around(&self, target: &Target, id: EventId, lines: usize) -> Result<Found, SearchError>;

    /// Up to `limit` of the matches that arrived after the `bookmarks`, which it moves past them, so that each is given
    /// once however late its time. With a limit of zero it moves them to the present.
    async fn follow(&self, target: &Target, bookmarks: &mut Bookmarks, limit: usize) -> Result<Found, SearchError>;

    async fn aggregate(&self, targets: &[Target], aggregation: &Aggregation) -> Result<Groups, SearchError>;

    /// Deletes the matches, and returns their number with any warnings. With `forget`, they may be delivered again.
    async fn delete(&self, targets: &[Target], forget: bool) -> Result<(u64, Vec<String>), SearchError>;

    /// Up to `limit` dead letters, newest first, from those that follow the cursor `after`.
    async fn dead_letters(&self, log_type: &str, after: Option<&str>, limit: usize) -> Result<Page, SearchError>;

    /// The dead letters of one source that follow the cursor `after`, in the order of their file; or, when that source
    /// has no more, the first of the next source.
    async fn dead_letters_in_file_order(&self, log_type: &str, after: Option<&str>) -> Result<Page, SearchError>;

    /// The position of the last dead letter of each of these sources that has one.
    async fn last_dead_letters(&self, log_type: &str, sources: &[u64]) -> Result<HashMap<u64, u64>, SearchError>;

    /// The dead letters that have one of these ids.
    async fn dead_letters_with(&self, log_type: &str, ids: Vec<EventId>) -> Result<Vec<DeadLetter>, SearchError>;

    /// How many dead letters there are for each of the commonest reasons, and in all.
    async fn reasons(&self, log_type: &str) -> Result<(Vec<Reason>, u64), SearchError>;

    async fn remove_dead_letters(&self, log_type: &str, letters: &[DeadLetter]) -> Result<(), SearchError>;

    /// Deletes a log type's events and dead letters from `before`, which is a midnight in UTC.
    async fn expire(&self, log_type: &str, before: Timestamp) -> Result<(), SearchError>;
}

/// Writes events and dead letters, and keeps one of each id.
///
/// A short outage is ridden out. After an error or a dropped future, drop the writer and resume from the checkpoint.
#[async_trait]
pub(crate) trait IndexWriter: Send {
    /// Whether it takes events as typed values, in [`Batch::table`]. Every writer takes them as JSON.
    fn takes_tables(&self) -> bool {
        false
    }

    /// What an operator should know about the index, such as a damaged file.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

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
    #[error("cannot migrate the embedded index: {0}")]
    Tantivy(#[from] tantivy::TantivyError),
    #[error("{path}: {source}")]
    Io { path: PathBuf, source: std::io::Error },
    #[error("the index in {path} has format {found}, which this hotseat cannot read: upgrade it")]
    Newer { path: PathBuf, found: String },
    #[error("the index in {0} has an earlier format; start its node once to migrate it")]
    Unmigrated(PathBuf),
    #[error("this needs a running node")]
    Stopped,
    #[error("{path}: {source}")]
    Catalog { path: PathBuf, source: rusqlite::Error },
    #[error("the embedded index: {0}")]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error(transparent)]
    BadCursor(#[from] BadCursor),
    #[error(
        "there are too many groups; ask for the top few of up to about a million, or for up to {MAX_GROUPS} in all, with a narrower query, a longer --every or fewer fields"
    )]
    TooManyGroups,
    #[error("OpenSearch cannot answer this as the embedded index would: {0}")]
    Unsupported(String),
    #[error(transparent)]
    OpenSearch(#[from] opensearch::ServerError),
    #[error("the events come to more than {} MiB: ask for fewer", MAX_RESULT_BYTES >> 20)]
    TooMuch,
    #[error("a stored event or dead letter is damaged: {0}")]
    Damaged(String),
}
