//! A view of the index at one moment, and what becomes of damage that a reader meets.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_buffer::BooleanBuffer;
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, params};

use super::catalog::{self, Location, SegmentInfo};
use super::checked::{self, CheckedReader, Content};
use super::directory::{DATA, IndexDirectory, SET_ASIDE, WORDS, catalog_error};
use super::matching::{Matcher, decide};
use super::segment::Segment;
use super::{encode, letters};
use crate::workers::logs::search::find::Target;
use crate::workers::logs::search::{Mapping, SearchError};

pub(super) struct Snapshot<'a> {
    pub store: &'a IndexDirectory,
    connection: Mutex<Connection>,
    warnings: Mutex<BTreeSet<String>>,
    has_met_damage: AtomicBool,
}

impl IndexDirectory {
    /// Runs `work` on a snapshot, and returns its result with what that lacks. If it meets damage it runs again, so
    /// that no answer holds part of a damaged segment.
    pub fn read<T>(
        &self,
        mut work: impl FnMut(&Snapshot) -> Result<T, SearchError>,
    ) -> Result<(T, Vec<String>), SearchError> {
        let _files_stay = self.readers.read();
        loop {
            let connection =
                catalog::open_snapshot(&self.directory).map_err(|error| catalog_error(&self.directory, error))?;
            let (warnings, has_met_damage) = Default::default();
            let snapshot = Snapshot { store: self, connection: Mutex::new(connection), warnings, has_met_damage };
            let outcome = work(&snapshot)?;
            if !snapshot.has_met_damage.into_inner() {
                return Ok((outcome, snapshot.warnings.into_inner().into_iter().collect()));
            }
        }
    }

    /// Says which events a damaged segment keeps from view.
    pub fn describe_damage(&self, info: &SegmentInfo, why: &str) -> String {
        let place = match &info.location {
            Location::File(file) => self.path(file, DATA),
            _ => self.directory.join(catalog::FILE),
        };
        let [first, last] =
            [info.first_time, info.last_time].map(|time| Timestamp::from_millisecond(time).unwrap_or_default());
        let SegmentInfo { rows, log_type, .. } = info;
        format!(
            "{} is damaged ({why}): {rows} events of {log_type} from {first:.0} to {last:.0} are left out",
            place.display()
        )
    }

    /// A damaged file gets another extension, which also keeps it from readers of `*.parquet`.
    fn set_aside(&self, info: &SegmentInfo, why: &str) -> Result<(), SearchError> {
        tracing::error!("{}", self.describe_damage(info, why));
        if info.day.is_none() {
            self.pending_maintenance.lock().letters.insert(info.log_type.clone(), std::time::Instant::now());
            return self.transact(|catalog| catalog::remove(catalog, info.id));
        }
        if let Location::File(file) = &info.location {
            let (path, aside) = (self.path(file, DATA), self.path(file, SET_ASIDE));
            let folder = aside.parent().unwrap_or(&self.directory);
            let moved = fs::rename(path, &aside).or_else(|_| {
                fs::create_dir_all(folder)?;
                File::options().create(true).append(true).open(&aside).map(drop)
            });
            moved.map_err(|source| SearchError::Io { path: aside.clone(), source })?;
        }
        self.transact(|catalog| {
            catalog.execute("UPDATE segments SET damage = ? WHERE id = ?", params![why, info.id]).map(drop)
        })
    }
}

impl Snapshot<'_> {
    pub fn with_catalog<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, SearchError> {
        work(&self.connection.lock()).map_err(|error| catalog_error(&self.store.directory, error))
    }

    /// The sound segments that may hold a match which arrived after the commit `since`.
    pub fn segments(&self, target: &Target, since: i64) -> Result<Vec<SegmentInfo>, SearchError> {
        let ((first, last), name) = (target.query.time_span(), target.name());
        let mut segments = self.with_catalog(|catalog| {
            let stored = match since {
                0 => catalog::segments(
                    catalog,
                    "log_type = ? AND last_time >= ? AND first_time <= ?",
                    params![name, first, last],
                ),
                _ => catalog::segments(catalog, "log_type = ? AND last_arrival > ?", params![name, since]),
            };
            Ok([stored?, letters::loose(catalog, name)?].concat())
        })?;
        let damage = self.store.damage.lock();
        segments.retain(|info| {
            let knows_columns = !matches!(info.location, Location::Letters(..));
            if info.last_arrival <= since || decide(&target.query, info, knows_columns) == Some(false) {
                return false;
            }
            let damage = info.damage.as_ref().or_else(|| damage.get(&info.id));
            self.warnings.lock().extend(damage.map(|why| self.store.describe_damage(info, why)));
            damage.is_none()
        });
        Ok(segments)
    }

    /// The bytes of a stored segment.
    pub fn reader(&self, info: &SegmentInfo) -> Result<CheckedReader, SearchError> {
        let content = if let Location::File(file) = &info.location {
            let path = self.store.path(file, DATA);
            Content::File(File::open(&path).map_err(|source| match source.kind() {
                io::ErrorKind::NotFound => SearchError::Damaged("it is missing".into()),
                _ => SearchError::Io { path, source },
            })?)
        } else {
            let select = "SELECT bytes FROM log WHERE segment = ?";
            let bytes: Vec<Vec<u8>> = self.with_catalog(|catalog| catalog::list(catalog, select, [info.id]))?;
            Content::Memory(bytes.into_iter().next().unwrap_or_default().into())
        };
        Ok(CheckedReader::new(content, info.length, info.checksums.clone()))
    }

    fn open(&self, info: &SegmentInfo, mapping: &Mapping) -> Result<Segment, SearchError> {
        let Location::Letters(first, last) = info.location else {
            return Segment::open(self.reader(info)?, info.columns.clone());
        };
        let (events, mut bytes) =
            (self.with_catalog(|catalog| letters::as_events(catalog, mapping, first, last))?, Vec::new());
        let columns = encode::write(&Vec::from_iter(events.runs()), false, &mut bytes)?;
        let (length, checksums) = (bytes.len() as u64, checked::checksums(&bytes));
        Segment::open(CheckedReader::new(Content::Memory(bytes.into()), length, checksums), columns)
    }

    /// Runs `work` on a segment. `None` if that proves to be damaged.
    pub fn visit<T>(
        &self,
        info: &SegmentInfo,
        mapping: &Mapping,
        work: impl FnOnce(&Segment) -> Result<T, SearchError>,
    ) -> Result<Option<T>, SearchError> {
        match self.open(info, mapping).and_then(|segment| work(&segment)) {
            Err(SearchError::Damaged(why)) if !matches!(info.location, Location::Letters(..)) => {
                let is_new = self.store.damage.lock().insert(info.id, why.clone()).is_none();
                self.has_met_damage.store(true, Ordering::Relaxed);
                if is_new
                    && self.store.is_writable()
                    && let Err(error) = self.store.set_aside(info, &why)
                {
                    tracing::error!(%error, "cannot set a damaged file aside");
                }
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// The rows of a segment that match.
    pub fn matches(
        &self,
        info: &SegmentInfo,
        segment: &Segment,
        target: &Target,
    ) -> Result<BooleanBuffer, SearchError> {
        let words = if let Location::File(file) = &info.location { Some(self.store.path(file, WORDS)) } else { None };
        let matcher = Matcher::new(segment, info, words);
        let rows = matcher.select(&target.query, segment.all_rows());
        if matcher.words_failed.get() {
            let mut pending_maintenance = self.store.pending_maintenance.lock();
            pending_maintenance.word_indexes.retain(|id| *id != info.id);
            pending_maintenance.word_indexes.push(info.id);
        }
        rows
    }
}
