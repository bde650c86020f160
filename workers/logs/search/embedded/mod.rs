//! The search back end on the node's own disk: Parquet files with a word index beside each, under a SQLite catalogue.
//!
//! Events are committed in immutable *segments*, each of one log type and day. A commit records its segments and the
//! ids in them in one transaction, and so does a merge, so a kill at any point neither loses nor doubles an event.

mod allocator;
mod backup;
mod catalog;
mod checked;
mod columns;
mod delivered;
mod directory;
mod encode;
mod find;
#[cfg(test)]
mod fuzz;
mod letters;
mod maintenance;
mod maintenance_loop;
mod matching;
mod measures;
mod migration;
mod removal;
mod segment;
mod snapshot;
mod stats;
#[cfg(test)]
mod tests;
mod varint;
mod word_index;
mod writer;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use self::backup::Health;
pub(super) use self::backup::{copy_database, copy_file, copy_index};
use self::columns::Column;
use self::directory::IndexDirectory;
pub(super) use self::maintenance_loop::keep_maintaining;
use self::snapshot::Snapshot;
use super::aggregation::{Aggregation, Groups};
use super::dead_letters::{Page, Reason};
use super::find::{Bookmarks, Found, PageOptions, Target};
use super::{IndexWriter, Mapping, Search, SearchError};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::event::{AddedFields, DeadLetter, EventId};
use crate::workers::logs::log_type::EXTRA;

/// A writer commits once its events take this much memory.
const SEGMENT_BYTES: usize = 48 << 20;

/// Clones share one index.
#[derive(Clone)]
pub(super) struct Embedded(Arc<Shared>);

struct Shared {
    store: IndexDirectory,
    /// Bytes that writers have gathered.
    pending: AtomicUsize,
    /// What its writers show in `status`.
    notes: Mutex<Vec<String>>,
    /// Each of these takes memory, so only a few run at once.
    commits: Arc<Semaphore>,
    /// A quiet log's lines do not wait behind another's backlog.
    small_commits: Arc<Semaphore>,
    searches: Arc<Semaphore>,
    aggregations: Arc<Semaphore>,
    pending_maintenance: Arc<Semaphore>,
}

impl Embedded {
    /// Opens the index to write, after making or migrating it if need be. This blocks.
    pub fn open(directory: &Path) -> Result<Self, SearchError> {
        migration::open(directory).map(Self::new)
    }

    /// Opens an index only to read it. `None` if there is none.
    pub fn open_to_read(directory: &Path) -> Result<Option<Self>, SearchError> {
        match migration::is_current(directory)? {
            true => IndexDirectory::open(directory, false).map(Self::new).map(Some),
            false if directory.join(migration::FORMAT_FILE).exists() => {
                Err(SearchError::Unmigrated(directory.to_owned()))
            }
            false => Ok(None),
        }
    }

    fn new(store: IndexDirectory) -> Self {
        let [commits, small_commits, searches, aggregations, pending_maintenance] =
            [2, 2, 2, 1, 4].map(|permits| Arc::new(Semaphore::new(permits)));
        Self(Arc::new(Shared {
            store,
            pending: AtomicUsize::new(0),
            notes: Mutex::default(),
            commits,
            small_commits,
            searches,
            aggregations,
            pending_maintenance,
        }))
    }

    /// Runs `work` off the async threads, when it has its turn.
    async fn run<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&IndexDirectory) -> T + Send + 'static,
    ) -> T {
        let (turn, index) = (turns.clone().acquire_owned().await, self.clone());
        blocking(move || {
            let _turn = turn;
            work(&index.0.store)
        })
        .await
    }

    async fn search<T: Send + 'static>(
        &self,
        work: impl Fn(&Snapshot) -> Result<T, SearchError> + Send + 'static,
    ) -> Result<(T, Vec<String>), SearchError> {
        self.run(&self.0.searches, |store| store.read(work)).await
    }

    async fn look_up<T: Send + 'static>(
        &self,
        log_type: &str,
        work: impl Fn(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, SearchError> {
        let (log_type, index) = (log_type.to_owned(), self.clone());
        let found =
            blocking(move || index.0.store.read(|snapshot| snapshot.with_catalog(|catalog| work(catalog, &log_type))));
        Ok(found.await?.0)
    }

    /// The fields that the log types had when their node last ran.
    pub async fn stored_mappings(&self) -> Result<Vec<Mapping>, SearchError> {
        let all = |catalog: &Connection, _: &str| {
            let names: Vec<String> = catalog::list(catalog, "SELECT name FROM log_types", [])?;
            names.iter().filter_map(|name| catalog::mapping(catalog, name).transpose()).collect()
        };
        self.look_up("", all).await
    }

    pub async fn store_mappings(&self, mappings: Vec<Arc<Mapping>>) -> Result<(), SearchError> {
        let put = move |catalog: &Connection| {
            mappings.iter().try_for_each(|mapping| catalog::put_log_type(catalog, mapping, 0))
        };
        self.run(&self.0.pending_maintenance, |store| store.transact(put)).await
    }

    /// Does some background work, and says whether there may be more.
    pub async fn maintain(&self) -> Result<bool, SearchError> {
        self.run(&self.0.pending_maintenance, IndexDirectory::maintain).await
    }

    pub async fn empty_log(&self) -> Result<(), SearchError> {
        self.run(&self.0.pending_maintenance, IndexDirectory::empty_log).await
    }

    /// Deletes the oldest events until the index is within `bytes`, and says what went.
    pub async fn cap(&self, bytes: u64) -> Result<Vec<String>, SearchError> {
        self.run(&self.0.pending_maintenance, move |store| store.cap(bytes)).await
    }

    /// Its bytes on disk, and its number of segments.
    pub async fn size(&self) -> Result<(u64, u32), SearchError> {
        let measure = |catalog: &mut Connection| {
            Ok((removal::size(catalog)?, catalog.query_row("SELECT count(*) FROM segments", [], |row| row.get(0))?))
        };
        self.run(&self.0.pending_maintenance, move |store| store.with_catalog(measure)).await
    }

    pub fn set_notes(&self, notes: Vec<String>) {
        *self.0.notes.lock() = notes;
    }

    /// The files that have been set aside.
    pub async fn damage(&self) -> Result<Vec<String>, SearchError> {
        let describe = |store: &IndexDirectory| {
            let damaged = store.with_catalog(|catalog| catalog::segments(catalog, "damage IS NOT NULL", []))?;
            Ok(damaged
                .iter()
                .map(|info| store.describe_damage(info, info.damage.as_deref().unwrap_or_default()))
                .collect())
        };
        self.run(&self.0.pending_maintenance, describe).await
    }

    pub async fn check(&self, may_take: Duration) -> Result<Health, SearchError> {
        self.run(&self.0.pending_maintenance, move |store| store.check(may_take)).await
    }
}

#[async_trait]
impl Search for Embedded {
    fn writer(&self, mapping: Mapping) -> Box<dyn IndexWriter> {
        Box::new(writer::Writer::new(self.clone(), mapping))
    }

    async fn log_types(&self) -> Result<Vec<String>, SearchError> {
        self.look_up("", |catalog, _| catalog::list(catalog, "SELECT name FROM log_types ORDER BY name", [])).await
    }

    async fn fields(&self, log_type: &str) -> Result<BTreeSet<String>, SearchError> {
        let fields = self.look_up(log_type, |catalog, log_type| {
            let mut select = catalog.prepare("SELECT DISTINCT columns FROM segments WHERE log_type = ?")?;
            let mut fields = BTreeSet::new();
            for columns in select.query_map([log_type], |row| catalog::json::<Vec<Column>>(row, "columns"))? {
                for name in columns?.iter().map(Column::name).filter(|name| !name.is_empty()) {
                    fields.insert(
                        name.strip_prefix(EXTRA).and_then(|name| name.strip_prefix('.')).unwrap_or(&name).to_owned(),
                    );
                }
            }
            let mut select =
                catalog.prepare("SELECT DISTINCT added FROM letters WHERE log_type = ? AND segment IS NULL")?;
            for added in select.query_map([log_type], |row| catalog::json::<AddedFields>(row, "added"))? {
                fields.extend(added?.into_keys());
            }
            Ok(fields)
        });
        fields.await
    }

    async fn find(&self, targets: &[Target], wanted: &PageOptions) -> Result<Found, SearchError> {
        let (targets, wanted) = (targets.to_vec(), wanted.clone());
        let (found, warnings) = self.search(move |snapshot| find::find(snapshot, &targets, &wanted)).await?;
        Ok(Found { warnings, ..found })
    }

    async fn around(&self, target: &Target, id: EventId, lines: usize) -> Result<Found, SearchError> {
        let target = target.clone();
        let (hits, warnings) = self.search(move |snapshot| find::around(snapshot, &target, id, lines)).await?;
        Ok(Found { count: hits.len() as u64, hits, warnings, is_cut_short: false })
    }

    async fn follow(&self, target: &Target, bookmarks: &mut Bookmarks, limit: usize) -> Result<Found, SearchError> {
        let (own, before) = (target.clone(), bookmarks.clone());
        let ((hits, bookmark), warnings) =
            self.search(move |snapshot| find::follow(snapshot, &own, &before, limit)).await?;
        bookmarks.insert(target.name().to_owned(), bookmark);
        Ok(Found { count: hits.len() as u64, hits, warnings, is_cut_short: false })
    }

    async fn aggregate(&self, targets: &[Target], aggregation: &Aggregation) -> Result<Groups, SearchError> {
        let (targets, aggregation) = (targets.to_vec(), aggregation.clone());
        let work =
            move |store: &IndexDirectory| store.read(|snapshot| stats::aggregate(snapshot, &targets, &aggregation));
        let (mut groups, warnings) = self.run(&self.0.aggregations, work).await?;
        groups.damage = warnings.first().cloned();
        groups.warnings.extend(warnings);
        Ok(groups)
    }

    async fn delete(&self, targets: &[Target], forget: bool) -> Result<(u64, Vec<String>), SearchError> {
        let targets = targets.to_vec();
        self.run(&self.0.pending_maintenance, move |store| store.delete(&targets, forget)).await
    }

    async fn dead_letters(&self, log_type: &str, after: Option<&str>, limit: usize) -> Result<Page, SearchError> {
        let after = after.map(str::to_owned);
        self.look_up(log_type, move |catalog, log_type| letters::newest(catalog, log_type, after.as_deref(), limit))
            .await
    }

    async fn dead_letters_in_file_order(&self, log_type: &str, after: Option<&str>) -> Result<Page, SearchError> {
        let after = after.unwrap_or_default().to_owned();
        self.look_up(log_type, move |catalog, log_type| letters::in_file_order(catalog, log_type, &after)).await
    }

    async fn last_dead_letters(&self, log_type: &str, sources: &[u64]) -> Result<HashMap<u64, u64>, SearchError> {
        let sources = sources.to_vec();
        self.look_up(log_type, move |catalog, log_type| letters::last_positions(catalog, log_type, &sources)).await
    }

    async fn dead_letters_with(&self, log_type: &str, ids: Vec<EventId>) -> Result<Vec<DeadLetter>, SearchError> {
        self.look_up(log_type, move |catalog, log_type| letters::with_ids(catalog, log_type, &ids)).await
    }

    async fn reasons(&self, log_type: &str) -> Result<(Vec<Reason>, u64), SearchError> {
        self.look_up(log_type, letters::reasons).await
    }

    async fn remove_dead_letters(&self, log_type: &str, letters: &[DeadLetter]) -> Result<(), SearchError> {
        let (log_type, ids) = (log_type.to_owned(), Vec::from_iter(letters.iter().map(|letter| letter.id)));
        let remove = move |store: &IndexDirectory| {
            let turn = store.turn(&log_type);
            let _turn = turn.lock();
            store.note_removal(&log_type, None);
            store.transact(|catalog| ids.iter().try_for_each(|id| letters::remove(catalog, &log_type, *id).map(drop)))
        };
        self.run(&self.0.commits, remove).await
    }

    async fn expire(&self, log_type: &str, before: Timestamp) -> Result<(), SearchError> {
        let log_type = log_type.to_owned();
        self.run(&self.0.pending_maintenance, move |store| store.expire(&log_type, before.as_millisecond())).await
    }
}
