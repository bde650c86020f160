//! What a node does in the background: merging small segments, and mending and clearing up after the rest.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::params;

use super::allocator::release_freed_memory;
use super::catalog::{self, Location, NewSegment, SegmentInfo};
use super::columns::TEXT;
use super::delivered::Ids;
use super::directory::{DATA, IndexDirectory, SET_ASIDE};
use super::letters::{self, Arrived};
use super::segment::holders;
use super::word_index::WordIndexBuilder;
use super::{columns, matching};
use crate::workers::logs::search::{Mapping, SearchError};

/// A segment that weighs this much is not merged again.
const SETTLED_WEIGHT: usize = 12 << 20;
const LARGEST_MERGE: usize = 48 << 20;
/// Segments are merged this many at a time, with others of like size, so each event is rewritten only a few times.
const SEGMENTS_IN_A_MERGE: usize = 8;
/// How long events stay in the write-ahead log, where other programs do not see them.
const LOG_SECONDS: i64 = 60;
/// A day that has had no commit for this long gets its last merge.
const QUIET_DAY: Duration = Duration::from_mins(10);
/// Dead letters get a searchable copy once there are this many without, and a replay has not changed them for a while.
const LOOSE_LETTERS: usize = 1000;
const QUIET_LETTERS: Duration = Duration::from_secs(5);

/// How much of a day's small segments to merge.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    /// Only where enough of like size have gathered, or the log is due.
    Usual,
    /// All that is in the write-ahead log too.
    EmptyLog,
    All,
}

/// The segments to merge next, and whether they must become a file.
fn next_merge(mut small: Vec<SegmentInfo>, effort: Effort) -> Option<(Vec<SegmentInfo>, bool)> {
    let tier = |info: &SegmentInfo| (info.weight >> 12).max(1).ilog(SEGMENTS_IN_A_MERGE);
    let is_logged = |info: &SegmentInfo| info.location == Location::Log;
    let is_due =
        |info: &SegmentInfo| effort != Effort::Usual || Timestamp::now().as_second() - info.created >= LOG_SECONDS;
    let empties_log = small.iter().any(|info| is_logged(info) && is_due(info));
    if empties_log {
        small.retain(is_logged);
    } else if effort != Effort::All || small.len() < 2 {
        small.sort_by_key(|info| (is_logged(info), tier(info), info.first_time));
        let mut alike = small.chunk_by(|a, b| (is_logged(a), tier(a)) == (is_logged(b), tier(b)));
        small = alike.find(|alike| alike.len() >= SEGMENTS_IN_A_MERGE)?.to_vec();
    }
    let mut weight = 0;
    small.retain(|info| {
        weight += info.weight;
        weight <= LARGEST_MERGE
    });
    let as_file = empties_log || !small.iter().all(is_logged);
    Some((small, as_file))
}

impl IndexDirectory {
    /// Finds what an earlier run left to do.
    pub fn recover(&self) -> Result<(), SearchError> {
        let (days, log_types) = self.transact(|catalog| {
            catalog.execute("UPDATE garbage SET is_being_written = FALSE", [])?;
            let mut days = catalog.prepare(
                "SELECT log_type, day FROM segments WHERE weight < ? AND day NOTNULL
                 GROUP BY log_type, day HAVING count(*) > 1 OR count(file) = 0",
            )?;
            let days = days.query_map([SETTLED_WEIGHT as i64], |row| row.try_into())?.collect::<Result<Vec<_>, _>>()?;
            Ok((days, catalog::list::<String>(catalog, "SELECT name FROM log_types", [])?))
        })?;
        let mut pending_maintenance = self.pending_maintenance.lock();
        pending_maintenance.days.extend(days.into_iter().map(|day| (day, Instant::now())));
        pending_maintenance.letters.extend(log_types.into_iter().map(|name| (name, Instant::now())));
        drop(pending_maintenance);
        self.review_damage()?;
        self.collect_garbage(true)
    }

    /// Does a little of what is due, and says whether there may be more.
    pub fn maintain(&self) -> Result<bool, SearchError> {
        let _alone = self.rewriting.lock();
        self.review_damage()?;
        let has_worked = self.rebuild_a_word_index()? || self.merge_days(Effort::Usual)? || self.copy_letters()?;
        self.collect_garbage(false)?;
        Ok(has_worked)
    }

    /// Moves what is in the write-ahead log to files.
    pub fn empty_log(&self) -> Result<(), SearchError> {
        let _alone = self.rewriting.lock();
        while self.merge_days(Effort::EmptyLog)? {}
        self.collect_garbage(false)?;
        self.with_catalog(|catalog| catalog.execute_batch("PRAGMA wal_checkpoint(PASSIVE)"))
    }

    /// Merges for about a second at most, and says whether there was anything to merge.
    fn merge_days(&self, effort: Effort) -> Result<bool, SearchError> {
        let (days, began, mut has_merged) = (self.pending_maintenance.lock().days.clone(), Instant::now(), false);
        for (place, written) in days {
            let effort = if effort == Effort::Usual && written.elapsed() >= QUIET_DAY { Effort::All } else { effort };
            if self.merge_day(&place.0, place.1, effort)? {
                has_merged = true;
            } else if effort == Effort::All {
                self.pending_maintenance.lock().days.retain(|other, last| *other != place || *last != written);
            }
            if has_merged && began.elapsed() >= Duration::from_secs(1) {
                break;
            }
        }
        Ok(has_merged)
    }

    pub fn merge_day(&self, log_type: &str, day: i64, effort: Effort) -> Result<bool, SearchError> {
        let condition = "log_type = ? AND day = ? AND weight < ? AND damage IS NULL ORDER BY first_time";
        let mut small = self.with_catalog(|catalog| {
            catalog::segments(catalog, condition, params![log_type, day, SETTLED_WEIGHT as i64])
        })?;
        small.retain(|info| !self.damage.lock().contains_key(&info.id));
        let Some((old, as_file)) = next_merge(small, effort) else { return Ok(false) };
        let merged = self.merge(log_type, day, &old, as_file);
        if old.iter().map(|info| info.weight).sum::<usize>() >= SETTLED_WEIGHT / 4 {
            release_freed_memory();
        }
        merged.map(|()| true)
    }

    fn merge(&self, log_type: &str, day: i64, old: &[SegmentInfo], as_file: bool) -> Result<(), SearchError> {
        let Some(events) = self.read_whole(old)? else { return Ok(()) };
        let runs: Vec<_> = events.iter().flat_map(Arrived::runs).collect();
        let mut new = self.write_segment(log_type, Some(day), &runs, as_file)?;
        new.info.created = old.iter().map(|info| info.created).min().unwrap_or_default();
        self.replace(Some(&new), |catalog| old.iter().try_for_each(|info| catalog::remove(catalog, info.id)))
    }

    /// The events of segments, unless one of them proves to be damaged.
    fn read_whole(&self, segments: &[SegmentInfo]) -> Result<Option<Vec<Arrived>>, SearchError> {
        let read = self.read(|snapshot| {
            if segments.iter().any(|info| self.damage.lock().contains_key(&info.id)) {
                return Ok(None);
            }
            let whole = |info: &SegmentInfo| {
                snapshot.visit(info, &Mapping::undefined(&info.log_type), |segment| segment.events(&segment.all_rows()))
            };
            segments.iter().map(whole).collect()
        });
        Ok(read?.0)
    }

    /// Commits a new segment together with the removal of what it replaces.
    pub fn replace(
        &self,
        new: Option<&NewSegment>,
        remove: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<()>,
    ) -> Result<(), SearchError> {
        let replaced = self
            .transact(|catalog| new.map(|new| catalog::insert(catalog, new)).transpose().and_then(|_| remove(catalog)));
        replaced.inspect_err(|_| new.into_iter().for_each(|new| self.abandon(&new.info)))
    }

    /// Makes a segment of some dead letters, so that a search need not read them one by one.
    fn copy_letters(&self) -> Result<bool, SearchError> {
        let pending_maintenance = self.pending_maintenance.lock().letters.clone();
        for (log_type, changed) in pending_maintenance {
            let loose = self.transact(|catalog| {
                // Small copies are merged by dropping them, after which their letters are copied together.
                let small = "SELECT id FROM segments WHERE log_type = ? AND day IS NULL AND weight < ?";
                let small: Vec<i64> = catalog::list(catalog, small, params![log_type, SETTLED_WEIGHT as i64 / 4])?;
                if small.len() >= SEGMENTS_IN_A_MERGE {
                    small.into_iter().try_for_each(|id| catalog::remove(catalog, id))?;
                }
                letters::loose(catalog, &log_type)
            })?;
            let is_quiet = changed.elapsed() >= QUIET_LETTERS;
            let is_due = |info: &&SegmentInfo| is_quiet && (info.rows >= LOOSE_LETTERS || loose.len() > 1);
            let Some(&Location::Letters(first, last)) = loose.first().filter(is_due).map(|info| &info.location) else {
                self.pending_maintenance
                    .lock()
                    .letters
                    .retain(|name, last| !is_quiet || *name != log_type || *last != changed);
                continue;
            };
            let turn = self.turn(&log_type);
            let _letters_stay = turn.lock();
            let events = self.with_catalog(|catalog| {
                let mapping = catalog::mapping(catalog, &log_type)?.unwrap_or_else(|| Mapping::undefined(&log_type));
                letters::as_events(catalog, &mapping, first, last)
            })?;
            if !events.arrivals.is_empty() {
                let new = self.write_segment(&log_type, None, &Vec::from_iter(events.runs()), true)?;
                self.replace(Some(&new), |catalog| {
                    let update = "UPDATE letters SET segment = (SELECT max(id) FROM segments)
                                  WHERE log_type = ? AND segment IS NULL AND number BETWEEN ? AND ?";
                    catalog.execute(update, params![log_type, first, last]).map(drop)
                })?;
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn rebuild_a_word_index(&self) -> Result<bool, SearchError> {
        let Some(id) = self.pending_maintenance.lock().word_indexes.pop() else { return Ok(false) };
        for info in self.with_catalog(|catalog| catalog::segments(catalog, "id = ? AND damage IS NULL", [id]))? {
            let Location::File(file) = &info.location else { continue };
            let (words, _) = self.read(|snapshot| {
                if self.damage.lock().contains_key(&id) {
                    return Ok(None);
                }
                snapshot.visit(&info, &Mapping::undefined(&info.log_type), |segment| {
                    let mut words = WordIndexBuilder::default();
                    for raw in holders(&[], columns::FIXED[TEXT].0, false) {
                        segment.values(
                            &raw,
                            &segment.all_rows(),
                            false,
                            |raw| words.add(&matching::text(raw)),
                            |_, ()| {},
                        )?;
                    }
                    Ok(words)
                })
            })?;
            if let Some(words) = words {
                self.write_words(file, words)?;
                tracing::warn!(file, "rebuilt a word index that could not be read");
            }
        }
        Ok(true)
    }

    /// An operator settles a damaged file by putting a sound copy back, or by deleting the one that was set aside.
    fn review_damage(&self) -> Result<(), SearchError> {
        for info in self.with_catalog(|catalog| catalog::segments(catalog, "damage IS NOT NULL", []))? {
            let Location::File(file) = &info.location else { continue };
            let is_absent = |extension| self.path(file, extension).try_exists().is_ok_and(|exists| !exists);
            if is_absent(DATA) && is_absent(SET_ASIDE) {
                tracing::warn!(file, events = info.rows, "forgot a damaged file that has been deleted");
                self.transact(|catalog| {
                    Ids::in_file(catalog, info.id)?.forget(catalog, &info.log_type)?;
                    catalog::remove(catalog, info.id)
                })?;
            } else if !is_absent(DATA) && self.read(|snapshot| Ok(snapshot.reader(&info)?.verify().is_ok()))?.0 {
                tracing::info!(file, "a damaged file has been restored");
                self.transact(|catalog| catalog.execute("UPDATE segments SET damage = NULL WHERE id = ?", [info.id]))?;
                self.damage.lock().remove(&info.id);
            }
        }
        Ok(())
    }

    /// Deletes the files that no segment has. Unless it is to `wait`, it leaves them for later while a search runs.
    pub fn collect_garbage(&self, wait: bool) -> Result<(), SearchError> {
        let select = "SELECT file FROM garbage WHERE NOT is_being_written";
        let files: Vec<String> = self.with_catalog(|catalog| catalog::list(catalog, select, []))?;
        // A search that begins from now on does not see these files, so it is enough that the earlier ones end.
        // New searches queue behind each attempt, so the attempts are short at first.
        let (began, patience) = (Instant::now(), if wait { Duration::from_mins(10) } else { Duration::ZERO });
        let mut attempt = Duration::from_millis(50);
        let mut none_runs = || loop {
            match self.readers.try_write_for(attempt) {
                None if began.elapsed() < patience => std::thread::sleep(attempt.max(Duration::from_millis(200))),
                lock => return lock.is_some(),
            }
            attempt = (attempt * 2).min(Duration::from_secs(5));
        };
        if files.is_empty() || !none_runs() {
            return Ok(());
        }
        files.iter().try_for_each(|file| self.unlink(file))?;
        self.transact(|catalog| {
            files.iter().try_for_each(|file| catalog.execute("DELETE FROM garbage WHERE file = ?", [file]).map(drop))
        })
    }
}
