//! The ids that have been delivered, by which a repeat is known.
//!
//! They are kept exactly, as gaps, at about two bytes each: a replayed dead letter lies between delivered neighbours,
//! so neither a high-water mark nor a plain range would do. They outlive `delete`, so that a repeat cannot bring erased
//! text back, and go only with retention. Ids that senders chose have no order, so only the newest of those are kept.
//!
//! The ids of each data file are kept once more, under `#SEGMENT` in place of a log type, so that the lines of a lost
//! file can be read again.

use std::collections::BTreeMap;

use hashbrown::HashSet;
use rusqlite::{Connection, params};

use super::varint;
use crate::workers::logs::event::{EventId, Table};

const IDS_IN_A_RANGE: usize = 4096;
/// A range that is smaller than this takes in the next ids, so that a quiet log does not add a row for each line.
const SMALL_RANGE_BYTES: usize = 400;

const SENDERS_IDS: i64 = 1_000_000;

/// A position and an ordinal.
type Place = (u64, u32);

/// Ids by source, with the time of the newest event among them.
#[derive(Default)]
pub(super) struct Ids(BTreeMap<u64, (Vec<Place>, i64)>);

/// SQLite has only signed numbers. This keeps the order.
fn sortable(position: u64) -> i64 {
    (position ^ (1 << 63)).cast_signed()
}

struct Range {
    row: i64,
    newest: i64,
    places: Vec<Place>,
}

impl Ids {
    pub fn new(ids: impl IntoIterator<Item = (EventId, i64)>) -> Self {
        let mut by_source = Self::default();
        for (id, time) in ids {
            let (places, newest) = by_source.0.entry(id.source).or_insert((Vec::new(), time));
            places.push((id.position, id.ordinal));
            *newest = time.max(*newest);
        }
        by_source.0.values_mut().for_each(|(places, _)| places.sort_unstable());
        by_source
    }

    pub fn of(tables: &[Table]) -> Self {
        Self::new(tables.iter().flat_map(|table| &table.rows).map(|row| (row.id, row.timestamp.as_millisecond())))
    }

    pub fn has_doubles(&self) -> bool {
        self.0.values().any(|(places, _)| places.windows(2).any(|pair| pair[0] == pair[1]))
    }

    /// Those of the ids that were delivered before.
    pub fn repeats(&self, connection: &Connection, log_type: &str) -> rusqlite::Result<HashSet<EventId>> {
        let mut repeats = HashSet::new();
        for (&source, (places, _)) in &self.0 {
            if is_from_sender(source) {
                let known =
                    "SELECT 1 FROM senders_ids WHERE log_type = ? AND source = ? AND position = ? AND ordinal = ?";
                repeats.extend(each_alone(connection, known, log_type, source, places)?);
                continue;
            }
            each_overlap(connection, log_type, source, places, |range| {
                let known = range.places.into_iter().filter(|place| places.binary_search(place).is_ok());
                repeats.extend(known.map(|(position, ordinal)| EventId { source, position, ordinal }));
            })?;
        }
        Ok(repeats)
    }

    pub fn record(&self, connection: &Connection, log_type: &str) -> rusqlite::Result<()> {
        let mut take_last = connection.prepare_cached(
            "DELETE FROM delivered WHERE length(ids) < ?3 AND rowid =
                (SELECT rowid FROM delivered WHERE log_type = ?1 AND source = ?2 ORDER BY last DESC LIMIT 1)
             RETURNING rowid, newest, ids",
        )?;
        for (&source, (places, newest)) in &self.0 {
            if is_from_sender(source) {
                each_alone(
                    connection,
                    "INSERT OR IGNORE INTO senders_ids VALUES (?, ?, ?, ?)",
                    log_type,
                    source,
                    places,
                )?;
                let oldest = "DELETE FROM senders_ids WHERE rowid <= (SELECT max(rowid) FROM senders_ids) - ?";
                connection.execute(oldest, [SENDERS_IDS])?;
                continue;
            }
            let (mut places, mut newest) = (places.clone(), *newest);
            for last in take_last.query_map(params![log_type, source.cast_signed(), SMALL_RANGE_BYTES as i64], range)? {
                let last = last?;
                newest = newest.max(last.newest);
                places.extend(last.places);
                places.sort();
            }
            insert(connection, log_type, source, &places, newest)?;
        }
        Ok(())
    }

    /// Notes that these are the ids in a segment's file. They go when the segment does.
    pub fn record_in_file(&self, connection: &Connection, segment: i64) -> rusqlite::Result<()> {
        let mut of_logs = self.0.iter().filter(|(source, _)| !is_from_sender(**source));
        of_logs.try_for_each(|(&source, (places, _))| insert(connection, &format!("#{segment}"), source, places, 0))
    }

    pub fn in_file(connection: &Connection, segment: i64) -> rusqlite::Result<Self> {
        let mut select = connection.prepare("SELECT rowid, newest, ids, source FROM delivered WHERE log_type = ?")?;
        let (mut rows, mut ids) = (select.query([format!("#{segment}")])?, Vec::new());
        while let Some(row) = rows.next()? {
            let source = row.get::<_, i64>(3)?.cast_unsigned();
            ids.extend(
                range(row)?.places.iter().map(|&(position, ordinal)| (EventId { source, position, ordinal }, 0)),
            );
        }
        Ok(Self::new(ids))
    }

    /// Lets the ids be delivered again.
    pub fn forget(&self, connection: &Connection, log_type: &str) -> rusqlite::Result<()> {
        for (&source, (places, _)) in &self.0 {
            if is_from_sender(source) {
                let forget =
                    "DELETE FROM senders_ids WHERE log_type = ? AND source = ? AND position = ? AND ordinal = ?";
                each_alone(connection, forget, log_type, source, places)?;
            }
            let mut ranges = Vec::new();
            each_overlap(connection, log_type, source, places, |range| ranges.push(range))?;
            for mut range in ranges {
                range.places.retain(|place| places.binary_search(place).is_err());
                connection.execute("DELETE FROM delivered WHERE rowid = ?", [range.row])?;
                insert(connection, log_type, source, &range.places, range.newest)?;
            }
        }
        Ok(())
    }
}

/// Forgets the ranges whose events are all older than `before`.
pub(super) fn expire(connection: &Connection, log_type: &str, before: i64) -> rusqlite::Result<()> {
    connection.execute("DELETE FROM delivered WHERE log_type = ? AND newest < ?", params![log_type, before]).map(drop)
}

fn is_from_sender(source: u64) -> bool {
    EventId { source, position: 0, ordinal: 0 }.is_from_sender()
}

/// Runs a statement for each id, and returns those for which it gave a row.
fn each_alone(
    connection: &Connection,
    statement: &str,
    log_type: &str,
    source: u64,
    places: &[Place],
) -> rusqlite::Result<Vec<EventId>> {
    let (mut statement, mut found) = (connection.prepare_cached(statement)?, Vec::new());
    for &(position, ordinal) in places {
        if statement.exists(params![log_type, source.cast_signed(), position.cast_signed(), ordinal])? {
            found.push(EventId { source, position, ordinal });
        }
    }
    Ok(found)
}

fn each_overlap(
    connection: &Connection,
    log_type: &str,
    source: u64,
    places: &[Place],
    mut each: impl FnMut(Range),
) -> rusqlite::Result<()> {
    let Some((first, last)) = places.first().zip(places.last()) else { return Ok(()) };
    let mut select = connection.prepare_cached(
        "SELECT rowid, newest, ids FROM delivered WHERE log_type = ? AND source = ? AND last >= ? AND first <= ?",
    )?;
    let mut ranges =
        select.query_map(params![log_type, source.cast_signed(), sortable(first.0), sortable(last.0)], range)?;
    ranges.try_for_each(|range| range.map(&mut each))
}

/// An id is its gap from the one before. If that is zero or it has an ordinal, it is a zero, the gap and the ordinal.
fn insert(connection: &Connection, log_type: &str, source: u64, places: &[Place], newest: i64) -> rusqlite::Result<()> {
    let mut insert = connection.prepare_cached("INSERT INTO delivered VALUES (?, ?, ?, ?, ?, ?)")?;
    for places in places.chunks(IDS_IN_A_RANGE) {
        let (mut bytes, mut last) = (Vec::with_capacity(2 * places.len()), 0);
        for &(position, ordinal) in places {
            match (position - std::mem::replace(&mut last, position), ordinal) {
                (gap @ 1.., 0) => varint::push(&mut bytes, gap),
                (gap, _) => [0, gap, ordinal.into()].into_iter().for_each(|number| varint::push(&mut bytes, number)),
            }
        }
        insert.execute(params![
            log_type,
            source.cast_signed(),
            sortable(places[0].0),
            sortable(last),
            newest,
            bytes
        ])?;
    }
    Ok(())
}

fn range(row: &rusqlite::Row) -> rusqlite::Result<Range> {
    let (mut bytes, mut position) = (row.get_ref(2)?.as_blob().unwrap_or_default(), 0u64);
    let places = std::iter::from_fn(|| {
        let (gap, ordinal) = match varint::take(&mut bytes)? {
            0 => (varint::take(&mut bytes)?, varint::take(&mut bytes)? as u32),
            gap => (gap, 0),
        };
        position = position.wrapping_add(gap);
        Some((position, ordinal))
    });
    Ok(Range { places: places.collect(), row: row.get(0)?, newest: row.get(1)? })
}
