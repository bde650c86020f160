//! The index's directory: opening it, and committing events to it.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use rusqlite::Connection;

use super::catalog::{self, Location, NewSegment, SegmentInfo};
use super::checked::{self, ChecksumWriter};
use super::delivered::Ids;
use super::encode::{self, Run};
use super::letters;
use super::matching::milliseconds;
use super::word_index::WordIndexBuilder;
use crate::workers::logs::event::{DeadLetter, Row, Table};
use crate::workers::logs::search::{Mapping, SearchError};

pub(super) const DAY: i64 = 86_400_000;
/// A segment that weighs less goes into the write-ahead log.
pub(super) const LOG_WEIGHT: usize = 1 << 20;

/// The extensions of a segment's files.
pub(super) const DATA: &str = "parquet";
pub(super) const WORDS: &str = "words";
pub(super) const UNFINISHED: &str = "new";
pub(super) const SET_ASIDE: &str = "damaged";

/// What is left for [maintenance](super::maintenance) to look at.
#[derive(Default)]
pub(super) struct PendingMaintenance {
    /// The days of log types that may have segments to merge, with the time of their last commit.
    pub days: HashMap<(String, i64), Instant>,
    /// The log types whose dead letters have changed, with when one was last removed.
    pub letters: HashMap<String, Instant>,
    /// The segments whose word index could not be read.
    pub word_indexes: Vec<i64>,
}

pub(super) struct IndexDirectory {
    pub directory: PathBuf,
    /// Absent if the index is only read.
    connection: Option<Mutex<Connection>>,
    /// One commit of a log type is prepared at a time, so that none misses another's ids.
    turns: Mutex<HashMap<String, Arc<Mutex<()>>>>,
    /// Held by whatever replaces or removes segments.
    pub rewriting: Mutex<()>,
    /// Shared by searches. Files are deleted only while none runs.
    pub readers: RwLock<()>,
    /// Damage that was found since the index was opened, by segment.
    pub damage: Mutex<HashMap<i64, String>>,
    pub pending_maintenance: Mutex<PendingMaintenance>,
}

impl IndexDirectory {
    pub fn open(directory: &Path, writable: bool) -> Result<Self, SearchError> {
        let connection = writable.then(|| catalog::open_to_write(directory).map(Mutex::new)).transpose();
        let (turns, rewriting, readers, damage, pending_maintenance) = Default::default();
        let connection = connection.map_err(|source| catalog_error(directory, source))?;
        Ok(Self { directory: directory.to_owned(), connection, turns, rewriting, readers, damage, pending_maintenance })
    }

    pub fn is_writable(&self) -> bool {
        self.connection.is_some()
    }

    /// Uses the connection that writes.
    pub fn with_catalog<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, SearchError> {
        let connection = self.connection.as_ref().ok_or(SearchError::Stopped)?;
        work(&mut connection.lock()).map_err(|source| catalog_error(&self.directory, source))
    }

    /// Runs `work` in one transaction, which is on disk when this returns.
    pub fn transact<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, SearchError> {
        self.with_catalog(|connection| {
            let transaction = connection.transaction()?;
            let value = work(&transaction)?;
            transaction.commit().map(|()| value)
        })
    }

    pub fn path(&self, file: &str, extension: &str) -> PathBuf {
        self.directory.join(format!("{file}.{extension}"))
    }

    pub fn turn(&self, log_type: &str) -> Arc<Mutex<()>> {
        self.turns.lock().entry(log_type.to_owned()).or_default().clone()
    }

    /// Makes durable and searchable those of the events and letters whose ids are new.
    pub fn commit(
        &self,
        mapping: &Mapping,
        mut tables: Vec<Table>,
        mut dead: Vec<DeadLetter>,
    ) -> Result<(), SearchError> {
        let log_type = &mapping.log_type;
        let turn = self.turn(log_type);
        let _turn = turn.lock();
        let (mut ids, letter_ids) = (Ids::of(&tables), Ids::new(dead.iter().map(|letter| (letter.id, 0))));
        let (mut repeats, old_letters, arrival) = self.with_catalog(|catalog| {
            let arrival = catalog::arrivals(catalog, log_type)? + 1;
            Ok((ids.repeats(catalog, log_type)?, letter_ids.repeats(catalog, log_type)?, arrival))
        })?;
        dead.retain(|letter| !old_letters.contains(&letter.id));
        if !repeats.is_empty() || ids.has_doubles() {
            tables.iter_mut().for_each(|table| table.rows.retain(|row| repeats.insert(row.id)));
            ids = Ids::of(&tables);
        }

        let day_of = |row: &Row| milliseconds(row.timestamp).div_euclid(DAY);
        let mut days = BTreeMap::<_, Vec<_>>::new();
        for table in &mut tables {
            if !table.rows.is_sorted_by_key(day_of) {
                table.rows.sort_by_key(day_of);
            }
            let table = &*table;
            for rows in table.rows.chunk_by(|a, b| day_of(a) == day_of(b)) {
                days.entry(day_of(&rows[0])).or_default().push(Run { table, rows, arrival });
            }
        }
        if days.is_empty() && dead.is_empty() {
            return Ok(());
        }
        let mut segments = Vec::new();
        let written = days.iter().try_for_each(|(&day, runs)| {
            self.write_segment(log_type, Some(day), runs, false).map(|segment| segments.push(segment))
        });
        let committed = written.and_then(|()| {
            self.transact(|catalog| {
                segments.iter().try_for_each(|segment| catalog::insert(catalog, segment).map(drop))?;
                dead.iter().try_for_each(|letter| letters::put(catalog, log_type, letter, arrival))?;
                ids.record(catalog, log_type)?;
                catalog::put_log_type(catalog, mapping, arrival)
            })
        });
        committed.inspect_err(|_| segments.iter().for_each(|segment| self.abandon(&segment.info)))?;

        let mut pending_maintenance = self.pending_maintenance.lock();
        pending_maintenance.days.extend(days.keys().map(|&day| ((log_type.clone(), day), Instant::now())));
        if !dead.is_empty() {
            // It marks a change, but a steady trickle of letters must not put off their copy for ever.
            *pending_maintenance.letters.entry(log_type.clone()).or_insert_with(Instant::now) +=
                Duration::from_nanos(1);
        }
        Ok(())
    }

    /// Writes a segment that is not committed yet: as files if it is large, or if `as_file`.
    pub fn write_segment(
        &self,
        log_type: &str,
        day: Option<i64>,
        runs: &[Run],
        as_file: bool,
    ) -> Result<NewSegment, SearchError> {
        let mut info = SegmentInfo { day, ..SegmentInfo::empty(log_type, Location::Log) };
        for (run, row) in runs.iter().flat_map(|run| run.rows.iter().map(move |row| (run, row))) {
            info.note(milliseconds(row.timestamp), run.arrival, run.table.row_bytes(row));
        }
        let mut bytes = Vec::new();
        if !as_file && info.weight < LOG_WEIGHT {
            info.columns = encode::write(runs, false, &mut bytes)?;
            (info.length, info.checksums) = (bytes.len() as u64, checked::checksums(&bytes));
            return Ok(NewSegment { info, bytes, ids: Ids::default() });
        }
        let folder = match day {
            Some(day) => format!(
                "events/{log_type}/{}",
                Timestamp::from_millisecond(day * DAY).unwrap_or(Timestamp::MIN).strftime("%F")
            ),
            None => format!("letters/{log_type}"),
        };
        let file = format!("{folder}/{}", uuid::Uuid::new_v4().simple());
        // Only files that the catalogue lists as garbage are ever deleted, so it is told first.
        self.transact(|catalog| catalog.execute("INSERT INTO garbage VALUES (?, TRUE)", [&file]))?;
        info.location = Location::File(file.clone());
        match self.write_files(&file, runs, &mut info) {
            Ok(()) => {
                let events = runs.iter().filter(|_| day.is_some()).flat_map(|run| run.rows);
                Ok(NewSegment { info, bytes, ids: Ids::new(events.map(|row| (row.id, 0))) })
            }
            Err(error) => {
                // What was written may be what fills the disk.
                self.unlink(&file).ok();
                self.abandon(&info);
                Err(error)
            }
        }
    }

    fn write_files(&self, file: &str, runs: &[Run], info: &mut SegmentInfo) -> Result<(), SearchError> {
        let (path, unfinished) = (self.path(file, DATA), self.path(file, UNFINISHED));
        let failed = |source| SearchError::Io { path: path.clone(), source };
        let folder = path.parent().unwrap_or(&self.directory);
        let is_new_folder = !folder.exists();
        fs::create_dir_all(folder).map_err(failed)?;
        let mut out = ChecksumWriter::new(File::create(&unfinished).map_err(failed)?);
        let (words, columns) = std::thread::scope(|scope| {
            let words = scope.spawn(|| {
                let mut words = WordIndexBuilder::default();
                runs.iter().for_each(|run| run.rows.iter().for_each(|row| words.add(run.table.raw(row))));
                self.write_words(file, words)
            });
            let columns = encode::write(runs, true, &mut out);
            (words.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), columns)
        });
        info.columns = columns.map_err(|error| failed(io::Error::other(error)))?;
        (info.length, info.checksums) = out.finish().map_err(failed)?;
        info.disk = info.length + words?;
        fs::rename(unfinished, &path).map_err(failed)?;
        let folders = folder.ancestors().take_while(|folder| folder.starts_with(&self.directory));
        folders
            .take(if is_new_folder { usize::MAX } else { 1 })
            .try_for_each(|folder| File::open(folder)?.sync_all())
            .map_err(failed)
    }

    /// Returns the file's length. It is not synced: if a crash spoils it, that shows, and it is made again.
    pub fn write_words(&self, file: &str, words: WordIndexBuilder) -> Result<u64, SearchError> {
        let (path, mut bytes) = (self.path(file, WORDS), Vec::new());
        let written = words.write(&mut bytes).and_then(|()| File::create(&path)?.write_all(&bytes));
        written.map(|()| bytes.len() as u64).map_err(|source| SearchError::Io { path, source })
    }

    /// Gives up a segment whose commit failed. If even that cannot be noted, the next start deletes its files.
    pub fn abandon(&self, info: &SegmentInfo) {
        if let Location::File(file) = &info.location {
            let abandon = "UPDATE garbage SET is_being_written = FALSE WHERE file = ?";
            if let Err(error) = self.transact(|catalog| catalog.execute(abandon, [file])) {
                tracing::debug!(%error, file, "cannot give up a file yet");
            }
        }
    }

    pub fn unlink(&self, file: &str) -> Result<(), SearchError> {
        for path in [DATA, WORDS, UNFINISHED, SET_ASIDE].map(|extension| self.path(file, extension)) {
            match fs::remove_file(&path) {
                Err(source) if source.kind() != io::ErrorKind::NotFound => {
                    return Err(SearchError::Io { path, source });
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub(super) fn catalog_error(directory: &Path, source: rusqlite::Error) -> SearchError {
    SearchError::Catalog { path: directory.join(catalog::FILE), source }
}
