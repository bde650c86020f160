//! Taking events out: by query, by age and by size.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::catalog::{self, SegmentInfo};
use super::columns::TIME;
use super::delivered::{self, Ids};
use super::directory::IndexDirectory;
use super::letters;
use super::snapshot::Snapshot;
use crate::workers::logs::search::SearchError;
use crate::workers::logs::search::find::Target;

impl IndexDirectory {
    /// Rewrites each segment that holds a match without it. With `forget`, the same lines may be delivered again.
    pub fn delete(&self, targets: &[Target], forget: bool) -> Result<(u64, Vec<String>), SearchError> {
        let (_alone, mut deleted) = (self.rewriting.lock(), 0);
        let ((), warnings) = self.read(|snapshot| {
            for target in targets {
                for info in snapshot.segments(target, 0)? {
                    deleted += self.delete_from(snapshot, &info, target, forget)?;
                }
            }
            Ok(())
        })?;
        self.collect_garbage(true)?;
        // SQLite's own log holds earlier copies of pages.
        let checkpoint =
            |catalog: &mut Connection| catalog.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
        let is_busy: bool = self.with_catalog(checkpoint)?;
        let busy = is_busy
            .then(|| "a long search kept a copy of the text on the disk; run the command again with --yes".to_owned());
        Ok((deleted, warnings.into_iter().chain(busy).collect()))
    }

    fn delete_from(
        &self,
        snapshot: &Snapshot,
        info: &SegmentInfo,
        target: &Target,
        forget: bool,
    ) -> Result<u64, SearchError> {
        let found = snapshot.visit(info, &target.mapping, |segment| {
            let rows = snapshot.matches(info, segment, target)?;
            let is_rewritten = info.day.is_some() && rows.count_set_bits() > 0;
            let kept = is_rewritten.then(|| segment.events(&!&rows)).transpose()?;
            Ok((segment.ids(&rows)?, segment.numbers(TIME, &rows)?, kept))
        })?;
        let Some((ids, times, kept)) = found.filter(|(ids, ..)| !ids.is_empty()) else { return Ok(0) };
        let runs: Vec<_> = kept.iter().flat_map(|kept| kept.runs()).collect();
        let new = (!runs.is_empty()).then(|| self.write_segment(target.name(), info.day, &runs, true)).transpose()?;
        let deleted = Ids::new(ids.iter().copied().zip(times.iter().map(|time| time.div_euclid(1000))));
        self.replace(new.as_ref(), |catalog| {
            if info.day.is_some() {
                catalog::remove(catalog, info.id)?;
                return if forget { deleted.forget(catalog, target.name()) } else { Ok(()) };
            }
            ids.iter().try_for_each(|id| letters::remove(catalog, target.name(), *id).map(drop))?;
            if forget { Ok(()) } else { deleted.record(catalog, target.name()) }
        })?;
        self.note_removal(target.name(), info.day);
        Ok(ids.len() as u64)
    }

    /// What is left may need a merge, or a new searchable copy.
    pub fn note_removal(&self, log_type: &str, day: Option<i64>) {
        let (mut pending_maintenance, now) = (self.pending_maintenance.lock(), std::time::Instant::now());
        match day {
            Some(day) => pending_maintenance.days.insert((log_type.to_owned(), day), now),
            None => pending_maintenance.letters.insert(log_type.to_owned(), now),
        };
    }

    /// Deletes the events and dead letters from before a midnight.
    pub fn expire(&self, log_type: &str, before: i64) -> Result<(), SearchError> {
        let _alone = self.rewriting.lock();
        let events = self.transact(|catalog| {
            let expired = "DELETE FROM segments WHERE log_type = ? AND last_time < ? AND day NOTNULL RETURNING rows";
            let rows: Vec<i64> = catalog::list(catalog, expired, params![log_type, before])?;
            delivered::expire(catalog, log_type, before)?;
            Ok(rows.iter().sum::<i64>() + expire_letters(catalog, log_type, before)? as i64)
        })?;
        if events > 0 {
            tracing::info!(log_type, events, "deleted events that are past their retention");
            self.note_removal(log_type, None);
        }
        self.collect_garbage(false)?;
        // A folder that is not empty stays.
        let days = std::fs::read_dir(self.directory.join("events").join(log_type)).into_iter().flatten().flatten();
        let first_kept = Timestamp::from_millisecond(before).unwrap_or_default().strftime("%F").to_string();
        let turn = self.turn(log_type);
        let _none_is_written = turn.lock();
        days.filter(|day| *day.file_name() < *first_kept.as_str())
            .for_each(|day| drop(std::fs::remove_dir(day.path())));
        Ok(())
    }

    /// Deletes the oldest events, of whatever log type, until the index is within `limit` bytes. Says what went.
    pub fn cap(&self, limit: u64) -> Result<Vec<String>, SearchError> {
        let _alone = self.rewriting.lock();
        let deleted = self.transact(|catalog| {
            let mut deleted = BTreeMap::<String, (usize, i64)>::new();
            while size(catalog)? > limit {
                let oldest = catalog::segments(catalog, "day NOTNULL ORDER BY last_time LIMIT 1", [])?.pop();
                let select = "SELECT log_type, min(read_at) FROM letters HAVING count(*) > 0";
                let letter: Option<(String, i64)> = rusqlite::OptionalExtension::optional(catalog.query_row(select, [], |row| row.try_into()))?;
                let (log_type, events, time) = match (oldest, letter) {
                    (Some(info), letter) if letter.as_ref().is_none_or(|(_, time)| info.last_time <= *time) => {
                        catalog::remove(catalog, info.id)?;
                        (info.log_type, info.rows, info.last_time)
                    }
                    (oldest, Some((log_type, _))) => {
                        let oldest_letters = "DELETE FROM letters WHERE number IN
                            (SELECT number FROM letters WHERE log_type = ?1 ORDER BY cursor LIMIT 10000) AND read_at <= ?2
                            RETURNING read_at";
                        let until = oldest.map_or(i64::MAX, |info| info.last_time);
                        let times: Vec<i64> = catalog::list(catalog, oldest_letters, params![log_type, until])?;
                        (log_type, times.len(), times.into_iter().max().unwrap_or_default())
                    }
                    _ => break,
                };
                let kept = "SELECT coalesce(min(first_time), ?2) FROM segments WHERE log_type = ?1 AND day NOTNULL";
                delivered::expire(catalog, &log_type, catalog.query_row(kept, params![log_type, time + 1], |row| row.get(0))?)?;
                let (total, newest) = deleted.entry(log_type).or_insert((0, time));
                (*total, *newest) = (*total + events, time.max(*newest));
            }
            Ok(deleted)
        })?;
        self.collect_garbage(false)?;
        let describe = |(log_type, (events, newest)): (String, (usize, i64))| {
            self.note_removal(&log_type, None);
            let newest = Timestamp::from_millisecond(newest).unwrap_or_default();
            format!("the index reached search.maxMegabytes: deleted {events} events of {log_type}, up to {newest:.0}")
        };
        Ok(deleted.into_iter().map(describe).collect())
    }
}

fn expire_letters(catalog: &Connection, log_type: &str, before: i64) -> rusqlite::Result<usize> {
    catalog.execute("DELETE FROM letters WHERE log_type = ? AND read_at < ?", params![log_type, before])
}

/// The bytes of the files and of the catalogue.
pub(super) fn size(catalog: &Connection) -> rusqlite::Result<u64> {
    let size = "SELECT (SELECT coalesce(sum(disk), 0) FROM segments) + (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    catalog.query_row(size, [], |row| row.get(0)).map(i64::cast_unsigned)
}
