//! The SQLite file that says what the index holds. A commit to it is the one step that makes anything happen.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::Type;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;

use super::columns::Column;
use super::delivered::Ids;
use crate::workers::logs::log_type::Schema;
use crate::workers::logs::search::Mapping;

pub(super) const FILE: &str = "catalog.sqlite";

const TABLES: &str = "
    CREATE TABLE log_types (name TEXT PRIMARY KEY, arrivals INTEGER NOT NULL, mapping TEXT NOT NULL);
    CREATE TABLE segments (
        id INTEGER PRIMARY KEY AUTOINCREMENT, log_type TEXT NOT NULL, day INTEGER, first_time INTEGER NOT NULL,
        last_time INTEGER NOT NULL, last_arrival INTEGER NOT NULL, rows INTEGER NOT NULL, weight INTEGER NOT NULL,
        length INTEGER NOT NULL, disk INTEGER NOT NULL, created INTEGER NOT NULL, file TEXT, damage TEXT,
        columns TEXT NOT NULL, checksums BLOB NOT NULL
    );
    CREATE INDEX segments_by_time ON segments (log_type, last_time);
    CREATE INDEX segments_by_day ON segments (log_type, day);
    CREATE INDEX segments_by_arrival ON segments (log_type, last_arrival);
    CREATE INDEX damaged_segments ON segments (damage) WHERE damage IS NOT NULL;
    CREATE TABLE log (segment INTEGER PRIMARY KEY, bytes BLOB NOT NULL);
    CREATE TABLE garbage (file TEXT PRIMARY KEY, is_being_written INTEGER NOT NULL);
    CREATE TABLE delivered (
        log_type TEXT NOT NULL, source INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
        newest INTEGER NOT NULL, ids BLOB NOT NULL
    );
    CREATE INDEX delivered_by_place ON delivered (log_type, source, last, first);
    CREATE TABLE senders_ids (
        log_type TEXT NOT NULL, source INTEGER NOT NULL, position INTEGER NOT NULL, ordinal INTEGER NOT NULL,
        UNIQUE (log_type, source, position, ordinal)
    );
    CREATE TABLE letters (
        number INTEGER PRIMARY KEY AUTOINCREMENT, log_type TEXT NOT NULL, id TEXT NOT NULL, cursor TEXT NOT NULL,
        segment INTEGER, arrival INTEGER NOT NULL, read_at INTEGER NOT NULL, cause TEXT NOT NULL, reason TEXT NOT NULL,
        host TEXT NOT NULL, file TEXT NOT NULL, zone TEXT NOT NULL, added TEXT NOT NULL, decoded INTEGER NOT NULL,
        truncated INTEGER NOT NULL, raw BLOB NOT NULL,
        UNIQUE (log_type, id)
    );
    CREATE INDEX letters_by_time ON letters (log_type, cursor);
    CREATE INDEX letters_by_place ON letters (log_type, substr(id, 1, 16), cursor);
    CREATE INDEX letters_by_segment ON letters (log_type, segment);
    CREATE TRIGGER letter_removed AFTER DELETE ON letters WHEN old.segment IS NOT NULL BEGIN
        DELETE FROM segments WHERE id = old.segment;
    END;
    CREATE TRIGGER segment_removed AFTER DELETE ON segments BEGIN
        DELETE FROM log WHERE segment = old.id;
        DELETE FROM delivered WHERE log_type = '#' || old.id;
        UPDATE letters SET segment = NULL WHERE log_type = old.log_type AND segment = old.id;
        INSERT OR REPLACE INTO garbage SELECT old.file, FALSE WHERE old.file IS NOT NULL;
    END;
    PRAGMA user_version = 1";

/// Where a segment's bytes are.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Location {
    /// A Parquet file and its word index. The path is below the index's directory, and has no extension.
    File(String),
    /// The write-ahead log, which is a table of the catalogue. Small commits go there, at the cost of one sync.
    Log,
    /// Nowhere: it stands for the dead letters with these numbers, which are in no segment yet.
    Letters(i64, i64),
}

/// Some events of one log type, which never change.
#[derive(Clone, Debug)]
pub(super) struct SegmentInfo {
    pub id: i64,
    pub log_type: String,
    /// Days since the epoch. A segment without one is a searchable copy of dead letters.
    pub day: Option<i64>,
    /// Milliseconds since the epoch.
    pub first_time: i64,
    pub last_time: i64,
    pub last_arrival: i64,
    pub rows: usize,
    /// About how much memory its events take when they are read.
    pub weight: usize,
    /// Bytes of Parquet.
    pub length: u64,
    /// The same, with the word index.
    pub disk: u64,
    /// Seconds since the epoch.
    pub created: i64,
    pub location: Location,
    pub damage: Option<String>,
    pub columns: Vec<Column>,
    pub checksums: Vec<u8>,
}

impl SegmentInfo {
    pub fn empty(log_type: &str, location: Location) -> Self {
        Self {
            id: 0,
            log_type: log_type.to_owned(),
            day: None,
            first_time: i64::MAX,
            last_time: i64::MIN,
            last_arrival: 0,
            rows: 0,
            weight: 0,
            length: 0,
            disk: 0,
            created: jiff::Timestamp::now().as_second(),
            location,
            damage: None,
            columns: Vec::new(),
            checksums: Vec::new(),
        }
    }

    /// Counts one more event.
    pub fn note(&mut self, time: i64, arrival: i64, weight: usize) {
        (self.first_time, self.last_time) = (self.first_time.min(time), self.last_time.max(time));
        (self.last_arrival, self.rows, self.weight) =
            (self.last_arrival.max(arrival), self.rows + 1, self.weight + weight);
    }
}

pub(super) fn open_to_write(directory: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(directory.join(FILE))?;
    connection.busy_timeout(Duration::from_secs(20))?;
    connection.set_prepared_statement_cache_capacity(64);
    // Freed pages are zeroed and given back, so that deleted text leaves the disk.
    connection.execute_batch(
        "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
         PRAGMA journal_size_limit = 4194304",
    )?;
    if connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? == 0 {
        connection.execute_batch(&format!("BEGIN; {TABLES}; COMMIT"))?;
    }
    Ok(connection)
}

/// A connection that sees the catalogue as it is at its first read, whatever is committed later.
pub(super) fn open_snapshot(directory: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(directory.join(FILE), flags)?;
    connection.execute_batch("BEGIN")?;
    Ok(connection)
}

pub(super) fn unreadable(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into())
}

pub(super) fn json<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<T> {
    serde_json::from_slice(row.get_ref(column)?.as_bytes().map_err(unreadable)?).map_err(unreadable)
}

/// The segments that meet an SQL condition.
pub(super) fn segments(
    connection: &Connection,
    condition: &str,
    parameters: impl rusqlite::Params,
) -> rusqlite::Result<Vec<SegmentInfo>> {
    let mut select = connection.prepare_cached(&format!("SELECT * FROM segments WHERE {condition}"))?;
    let segments = select.query_map(parameters, |row| {
        let size = |column| row.get::<_, i64>(column).map(i64::cast_unsigned);
        Ok(SegmentInfo {
            id: row.get("id")?,
            log_type: row.get("log_type")?,
            day: row.get("day")?,
            first_time: row.get("first_time")?,
            last_time: row.get("last_time")?,
            last_arrival: row.get("last_arrival")?,
            rows: size("rows")? as usize,
            weight: size("weight")? as usize,
            length: size("length")?,
            disk: size("disk")?,
            created: row.get("created")?,
            location: row.get::<_, Option<String>>("file")?.map_or(Location::Log, Location::File),
            damage: row.get("damage")?,
            columns: json(row, "columns")?,
            checksums: row.get("checksums")?,
        })
    })?;
    segments.collect()
}

/// A segment that is written, and waits for its commit.
pub(super) struct NewSegment {
    pub info: SegmentInfo,
    /// Its Parquet, if it goes into the log.
    pub bytes: Vec<u8>,
    /// Its ids, if it is a file of events.
    pub ids: Ids,
}

/// Returns the segment's id.
pub(super) fn insert(connection: &Connection, NewSegment { info, bytes, ids }: &NewSegment) -> rusqlite::Result<i64> {
    let file = if let Location::File(file) = &info.location { Some(file) } else { None };
    let columns = serde_json::to_string(&info.columns).map_err(unreadable)?;
    let [rows, weight, length, disk] =
        [info.rows as u64, info.weight as u64, info.length, info.disk].map(u64::cast_signed);
    let SegmentInfo { log_type, day, first_time, last_time, last_arrival, created, checksums, .. } = info;
    let id = connection
        .prepare_cached("INSERT INTO segments VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?)")?
        .insert(params![
            log_type,
            day,
            first_time,
            last_time,
            last_arrival,
            rows,
            weight,
            length,
            disk,
            created,
            file,
            columns,
            checksums
        ])?;
    match file {
        Some(file) => connection.prepare_cached("DELETE FROM garbage WHERE file = ?")?.execute([file])?,
        None => connection.prepare_cached("INSERT INTO log VALUES (?, ?)")?.execute(params![id, bytes])?,
    };
    ids.record_in_file(connection, id)?;
    Ok(id)
}

pub(super) fn remove(connection: &Connection, id: i64) -> rusqlite::Result<()> {
    connection.prepare_cached("DELETE FROM segments WHERE id = ?")?.execute([id]).map(drop)
}

/// The first column of every row of a query.
pub(super) fn list<T: rusqlite::types::FromSql>(
    connection: &Connection,
    query: &str,
    parameters: impl rusqlite::Params,
) -> rusqlite::Result<Vec<T>> {
    connection.prepare_cached(query)?.query_map(parameters, |row| row.get(0))?.collect()
}

/// How many commits have brought events or dead letters of a log type.
pub(super) fn arrivals(connection: &Connection, log_type: &str) -> rusqlite::Result<i64> {
    Ok(list(connection, "SELECT arrivals FROM log_types WHERE name = ?", [log_type])?.pop().unwrap_or(0))
}

/// The mapping is kept so that a stopped node's index can be searched without its definitions.
pub(super) fn put_log_type(connection: &Connection, mapping: &Mapping, arrivals: i64) -> rusqlite::Result<()> {
    let stored = serde_json::json!([mapping.fields, mapping.open, mapping.charset.name()]).to_string();
    let mut put = connection.prepare_cached(
        "INSERT INTO log_types VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET arrivals = max(arrivals, ?2), mapping = ?3",
    )?;
    put.execute(params![mapping.log_type, arrivals, stored]).map(drop)
}

pub(super) fn mapping(connection: &Connection, log_type: &str) -> rusqlite::Result<Option<Mapping>> {
    let mapping = connection.query_row("SELECT mapping FROM log_types WHERE name = ?", [log_type], |row| {
        let (fields, open, charset): (_, _, String) = json(row, "mapping")?;
        let charset = encoding_rs::Encoding::for_label(charset.as_bytes()).unwrap_or(encoding_rs::UTF_8);
        Ok(Mapping { charset, ..Mapping::new(log_type, &Schema { fields, open }) })
    });
    mapping.optional()
}
