//! Dead letters, which are rows of the catalogue, since a replay changes them one by one.

use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::catalog::{self, Location, SegmentInfo, unreadable};
use super::encode::Run;
use crate::workers::logs::event::{DeadLetter, EventId, Scalar, Table};
use crate::workers::logs::search::Mapping;
use crate::workers::logs::search::dead_letters::{MAX_REASONS, Page, Reason};
use crate::workers::logs::search::mapping::{ERROR, FILE, HOST, TRUNCATED};

/// How much of the letters that are in no segment is read at a time.
const LOOSE_BYTES: usize = 24 << 20;
/// What a letter takes beside its text.
pub(super) const LETTER_BYTES: usize = 400;

/// The bits of the column `decoded`, which says how a letter's text differs from its log's.
const DECODED: u8 = 1;
const MASKED: u8 = 2;

/// A letter replaces an earlier one with its id, so a replay brings its reason up to date. It keeps its date.
pub(super) fn put(connection: &Connection, log_type: &str, letter: &DeadLetter, arrival: i64) -> rusqlite::Result<()> {
    let (arrival, letter) = match remove(connection, log_type, letter.id)? {
        Some((arrival, read_at)) => (arrival, &DeadLetter { read_at, ..letter.clone() }),
        None => (arrival, letter),
    };
    let DeadLetter { id, read_at, raw, truncated, host, file, zone, added, .. } = letter;
    let decoded = (u8::from(letter.decoded) * DECODED) | (u8::from(letter.masked) * MASKED);
    let (id, cursor, read_at) = (id.to_string(), letter.cursor(), read_at.as_millisecond());
    let (cause, reason) = (letter.cause(), letter.short_reason());
    let [zone, added] = [serde_json::json!(zone), serde_json::json!(added)].map(|json| json.to_string());
    let mut put = connection
        .prepare_cached("INSERT INTO letters VALUES (NULL, ?, ?, ?, NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let values = params![
        log_type, id, cursor, arrival, read_at, cause, reason, host, file, zone, added, decoded, truncated, raw
    ];
    put.execute(values).map(drop)
}

/// Returns the letter's arrival and date, if there was one.
pub(super) fn remove(
    connection: &Connection,
    log_type: &str,
    id: EventId,
) -> rusqlite::Result<Option<(i64, Timestamp)>> {
    let mut remove =
        connection.prepare_cached("DELETE FROM letters WHERE log_type = ? AND id = ? RETURNING arrival, read_at")?;
    let read = |row: &Row| Ok((row.get(0)?, Timestamp::from_millisecond(row.get(1)?).map_err(unreadable)?));
    remove.query_row([log_type, &id.to_string()], read).optional()
}

pub(super) fn newest(
    connection: &Connection,
    log_type: &str,
    after: Option<&str>,
    limit: usize,
) -> rusqlite::Result<Page> {
    let mut select =
        connection.prepare_cached("SELECT * FROM letters WHERE log_type = ? AND cursor < ? ORDER BY cursor DESC")?;
    let mut page = Page::default();
    // Cursors are hexadecimal, so every one sorts below `g`.
    for letter in select.query_map([log_type, after.unwrap_or("g")], letter)?.take(Page::clamp(limit)) {
        if !page.push(letter?) {
            break;
        }
    }
    Ok(page)
}

pub(super) fn in_file_order(connection: &Connection, log_type: &str, after: &str) -> rusqlite::Result<Page> {
    let mut page = Page::default();
    for condition in [
        "substr(id, 1, 16) = ?2 AND cursor > ?3 ORDER BY",
        "substr(id, 1, 16) > ?2 AND ?3 NOTNULL ORDER BY substr(id, 1, 16),",
    ] {
        let mut select =
            connection.prepare_cached(&format!("SELECT * FROM letters WHERE log_type = ?1 AND {condition} cursor"))?;
        for letter in select.query_map([log_type, DeadLetter::source_in(after), after], letter)? {
            let letter = letter?;
            let is_other_source = page.letters.first().is_some_and(|first| first.id.source != letter.id.source);
            if is_other_source || !page.push(letter) || page.is_full() {
                break;
            }
        }
        if !page.letters.is_empty() {
            break;
        }
    }
    Ok(page)
}

pub(super) fn last_positions(
    connection: &Connection,
    log_type: &str,
    sources: &[u64],
) -> rusqlite::Result<HashMap<u64, u64>> {
    // A cursor holds the time, the source and the position, in sixteen digits each.
    let select = "SELECT max(substr(cursor, 33, 16)) FROM letters WHERE log_type = ? AND substr(id, 1, 16) = ?";
    let mut positions = HashMap::new();
    for &source in sources {
        let last: Vec<Option<String>> = catalog::list(connection, select, [log_type, &format!("{source:016x}")])?;
        for last in last.into_iter().flatten() {
            positions.insert(source, u64::from_str_radix(&last, 16).map_err(unreadable)?);
        }
    }
    Ok(positions)
}

pub(super) fn with_ids(connection: &Connection, log_type: &str, ids: &[EventId]) -> rusqlite::Result<Vec<DeadLetter>> {
    let mut select = connection.prepare_cached("SELECT * FROM letters WHERE log_type = ? AND id = ?")?;
    ids.iter().filter_map(|id| select.query_row([log_type, &id.to_string()], letter).optional().transpose()).collect()
}

pub(super) fn reasons(connection: &Connection, log_type: &str) -> rusqlite::Result<(Vec<Reason>, u64)> {
    let mut select = connection.prepare_cached(
        "SELECT cause, count(*), sum(count(*)) OVER () FROM letters WHERE log_type = ?
         GROUP BY cause ORDER BY count(*) DESC, cause",
    )?;
    let mut total = 0;
    let reasons = select.query_map([log_type], |row| {
        total = row.get::<_, i64>(2)?.cast_unsigned();
        Ok(Reason { reason: row.get(0)?, count: row.get::<_, i64>(1)?.cast_unsigned() })
    })?;
    Ok((reasons.take(MAX_REASONS).collect::<Result<_, _>>()?, total))
}

fn letter(row: &Row) -> rusqlite::Result<DeadLetter> {
    Ok(DeadLetter { zone: catalog::json(row, "zone")?, added: catalog::json(row, "added")?, ..plain_letter(row)? })
}

/// Reads the columns that the first format had too.
pub(super) fn plain_letter(row: &Row) -> rusqlite::Result<DeadLetter> {
    let flags: u8 = row.get("decoded")?;
    Ok(DeadLetter {
        id: row.get::<_, String>("id")?.parse().map_err(unreadable)?,
        read_at: Timestamp::from_millisecond(row.get("read_at")?).map_err(unreadable)?,
        raw: row.get("raw")?,
        decoded: flags & DECODED != 0,
        masked: flags & MASKED != 0,
        truncated: row.get("truncated")?,
        host: row.get("host")?,
        file: row.get("file")?,
        zone: Default::default(),
        added: Default::default(),
        reason: row.get("reason")?,
    })
}

/// The letters that have no searchable copy yet, as segments that are made when they are read.
pub(super) fn loose(connection: &Connection, log_type: &str) -> rusqlite::Result<Vec<SegmentInfo>> {
    let mut select = connection.prepare_cached(
        "SELECT number, read_at, arrival, length(raw) FROM letters WHERE log_type = ? AND segment IS NULL ORDER BY number",
    )?;
    let (mut rows, mut segments) = (select.query([log_type])?, Vec::<SegmentInfo>::new());
    while let Some(row) = rows.next()? {
        let (number, time, arrival, length): (i64, i64, i64, i64) = row.try_into()?;
        let segment = match segments.last_mut().filter(|last| last.weight < LOOSE_BYTES) {
            Some(last) => last,
            None => segments.push_mut(SegmentInfo::empty(log_type, Location::Letters(number, number))),
        };
        segment.note(time, arrival, LETTER_BYTES + length as usize);
        if let Location::Letters(_, last) = &mut segment.location {
            *last = number;
        }
    }
    Ok(segments)
}

/// Events with the arrival of each.
#[derive(Default)]
pub(super) struct Arrived {
    pub table: Table,
    pub arrivals: Vec<i64>,
}

impl Arrived {
    pub fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        self.arrivals.chunk_by(i64::eq).scan(0, |end, run| {
            *end += run.len();
            Some(Run { table: &self.table, rows: &self.table.rows[*end - run.len()..*end], arrival: run[0] })
        })
    }
}

/// The loose letters with these numbers, as the events that a search finds.
pub(super) fn as_events(
    connection: &Connection,
    mapping: &Mapping,
    first: i64,
    last: i64,
) -> rusqlite::Result<Arrived> {
    let mut select = connection.prepare_cached(
        "SELECT * FROM letters WHERE log_type = ? AND segment IS NULL AND number BETWEEN ? AND ? ORDER BY number",
    )?;
    let (mut rows, mut events) = (select.query(params![mapping.log_type, first, last])?, Arrived::default());
    while let Some(row) = rows.next()? {
        let (letter, table) = (letter(row)?, &mut events.table);
        let added = letter.added.iter().map(|(name, value)| (name.as_str(), value));
        for (name, text) in added.chain([(ERROR, &letter.reason), (HOST, &letter.host), (FILE, &letter.file)]) {
            let field = table.field(name);
            table.push(field, Scalar::Text(text));
        }
        if letter.truncated {
            let field = table.field(TRUNCATED);
            table.push(field, Scalar::Boolean(true));
        }
        let raw = table.keep(&letter.text(mapping.charset));
        table.end_row(letter.id, letter.read_at, raw);
        events.arrivals.push(row.get("arrival")?);
    }
    Ok(events)
}
