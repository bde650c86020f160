//! Streams in a SQLite file on the node's own disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row, Transaction, params};
use rustix::fs::{StatVfs, statvfs};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::database::Database;
use super::{
    Delivery, Full, Message, OnFull, Position, READ_BYTES, READ_MESSAGES, ReadingTask, Received, Size, StreamError,
    StreamReader, StreamWriter, Streams, Topology, check_sizes,
};
use crate::workers::logs::backend::blocking;

pub(super) const FORMAT: u32 = 1;
const TABLES: &str = "
    CREATE TABLE streams (name TEXT PRIMARY KEY, witness INTEGER NOT NULL, end INTEGER NOT NULL, bytes INTEGER NOT NULL);
    CREATE TABLE messages (
        stream TEXT NOT NULL, offset INTEGER NOT NULL, published INTEGER NOT NULL, content_type TEXT, body BLOB NOT NULL,
        PRIMARY KEY (stream, offset)
    )";

/// The most that is freed beyond what is needed, so that the readers need not be looked up for every publish.
const MOST_SPARE_BYTES: i64 = 16 << 20;

/// The disk needs room once less than a tenth of it, and less than this, is free.
const LOW_DISK_BYTES: u64 = 5_000_000_000;
const DISK_CHECK_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct EmbeddedStreams {
    database: Database,
    max_bytes: i64,
    topology: Arc<dyn Topology>,
    published: watch::Sender<()>,
}

impl EmbeddedStreams {
    /// A stream is full at `max_bytes`.
    pub fn open(path: &Path, max_bytes: i64, topology: Arc<dyn Topology>) -> Result<Self, StreamError> {
        let database = Database::open(path, FORMAT, TABLES)?;
        Ok(Self { database, max_bytes, topology, published: watch::Sender::new(()) })
    }

    /// Removes messages that every reader has committed, until at most `keep` bytes are left. Returns the bytes left,
    /// and the reader that is furthest behind.
    async fn trim(&self, stream: &str, keep: i64) -> Result<(i64, Option<ReadingTask>), StreamError> {
        let (readers, stream) = (self.topology.readers(stream).await?, stream.to_owned());
        Ok(self.database.transact(move |transaction| trim(transaction, &stream, readers, keep)).await?)
    }

    /// Gives the disk back all the space of messages that have been read.
    pub async fn release_read_messages(&self) -> Result<(), StreamError> {
        for stream in self.names().await? {
            self.trim(&stream, 0).await?;
        }
        Ok(self.database.shrink().await?)
    }

    /// Releases read messages whenever the disk of `directory` is nearly full.
    pub async fn watch_disk(self, directory: PathBuf) {
        loop {
            sleep(DISK_CHECK_EVERY).await;
            let directory = directory.clone();
            let is_low =
                |disk: StatVfs| disk.f_bavail < (disk.f_blocks / 10).min(LOW_DISK_BYTES / disk.f_frsize.max(1));
            if blocking(move || statvfs(directory).is_ok_and(is_low)).await
                && let Err(error) = self.release_read_messages().await
            {
                tracing::warn!(%error, "the disk is nearly full, and read messages could not be removed from the streams");
            }
        }
    }
}

#[async_trait]
impl Streams for EmbeddedStreams {
    fn is_embedded(&self) -> bool {
        true
    }

    fn writer(&self, stream: &str) -> Box<dyn StreamWriter> {
        Box::new(Writer { streams: self.clone(), stream: stream.to_owned(), bytes: i64::MAX })
    }

    fn reader(&self, stream: &str, position: Position) -> Box<dyn StreamReader> {
        let (database, published) = (self.database.clone(), self.published.subscribe());
        Box::new(Reader { database, published, stream: stream.to_owned(), position })
    }

    async fn names(&self) -> Result<Vec<String>, StreamError> {
        let names = |transaction: &Transaction| {
            transaction.prepare_cached("SELECT name FROM streams")?.query_map([], |row| row.get(0))?.collect()
        };
        Ok(self.database.transact(names).await?)
    }

    async fn size(&self, stream: &str) -> Result<Option<Size>, StreamError> {
        const SELECT: &str = "SELECT end - coalesce((SELECT min(offset) FROM messages WHERE stream = name), end), bytes
            FROM streams WHERE name = ?";
        let count = |row: &Row, column: usize| row.get(column).map(i64::cast_unsigned);
        let size = move |row: &Row| Ok(Size { messages: count(row, 0)?, bytes: Some(count(row, 1)?) });
        let stream = stream.to_owned();
        Ok(self.database.transact(move |transaction| transaction.query_row(SELECT, [stream], size).optional()).await?)
    }

    async fn delete(&self, stream: &str) -> Result<bool, StreamError> {
        let stream = stream.to_owned();
        let delete = move |transaction: &Transaction| {
            transaction.execute("DELETE FROM messages WHERE stream = ?", [&stream])?;
            transaction.execute("DELETE FROM streams WHERE name = ?", [&stream])
        };
        let existed = self.database.transact(delete).await? > 0;
        self.database.shrink().await?;
        Ok(existed)
    }
}

struct Writer {
    streams: EmbeddedStreams,
    stream: String,
    /// The stream's size when this writer last saw it.
    bytes: i64,
}

#[async_trait]
impl StreamWriter for Writer {
    async fn make_room(&mut self) -> Result<Option<Full>, StreamError> {
        let max_bytes = self.streams.max_bytes;
        if self.bytes < max_bytes {
            return Ok(None);
        }
        let slowest;
        (self.bytes, slowest) =
            self.streams.trim(&self.stream, max_bytes - MOST_SPARE_BYTES.min(max_bytes / 10)).await?;
        Ok((self.bytes >= max_bytes).then(|| Full::found(&self.stream, slowest)))
    }

    /// This never waits: what was taken in before the stream filled may exceed the limit.
    async fn publish(&mut self, messages: Vec<Message>, _: OnFull<'_>) -> Result<(), StreamError> {
        check_sizes(&messages)?;
        let stream = self.stream.clone();
        self.bytes = self.streams.database.transact(move |transaction| append(transaction, &stream, &messages)).await?;
        self.streams.published.send_replace(());
        Ok(())
    }
}

struct Reader {
    database: Database,
    published: watch::Receiver<()>,
    stream: String,
    position: Position,
}

#[async_trait]
impl StreamReader for Reader {
    async fn read(&mut self, wait: Duration) -> Result<Delivery, StreamError> {
        let deadline = Instant::now() + wait;
        loop {
            self.published.mark_unchanged();
            let (stream, position) = (self.stream.clone(), self.position);
            let delivery = self.database.transact(move |transaction| read(transaction, &stream, position)).await?;
            let moved = delivery.next != position;
            if moved || !matches!(timeout_at(deadline, self.published.changed()).await, Ok(Ok(()))) {
                self.position = delivery.next;
                return Ok(delivery);
            }
        }
    }
}

/// A stream's row in `streams`.
struct StreamRow {
    /// Drawn at random, so that a stream made again under the same name can be told from the first.
    fingerprint: u32,
    end: i64,
    bytes: i64,
}

impl StreamRow {
    fn load(transaction: &Transaction, stream: &str) -> rusqlite::Result<Self> {
        let mut select = transaction.prepare_cached("SELECT witness, end, bytes FROM streams WHERE name = ?")?;
        let row = select
            .query_row([stream], |row| Ok(Self { fingerprint: row.get(0)?, end: row.get(1)?, bytes: row.get(2)? }));
        Ok(row.optional()?.unwrap_or_else(|| Self { fingerprint: fastrand::u32(..), end: 0, bytes: 0 }))
    }

    /// Whether `position` is in this stream, and not in an earlier one of the same name.
    fn holds(&self, position: &Position) -> bool {
        position.fingerprint.is_none_or(|known| known == self.fingerprint)
            && position.offset <= self.end.cast_unsigned()
    }
}

/// Returns the stream's new size.
fn append(transaction: &Transaction, stream: &str, messages: &[Message]) -> rusqlite::Result<i64> {
    let (mut row, now) = (StreamRow::load(transaction, stream)?, Timestamp::now().as_millisecond());
    let mut insert = transaction.prepare_cached("INSERT INTO messages VALUES (?, ?, ?, ?, ?)")?;
    for message in messages {
        insert.execute(params![stream, row.end, now, message.content_type, message.body])?;
        row.end += 1;
        row.bytes += message.body.len() as i64;
    }
    let mut save = transaction.prepare_cached("REPLACE INTO streams VALUES (?, ?, ?, ?)")?;
    save.execute(params![stream, row.fingerprint, row.end, row.bytes]).map(|_| row.bytes)
}

fn trim(
    transaction: &Transaction,
    stream: &str,
    readers: Vec<ReadingTask>,
    keep: i64,
) -> rusqlite::Result<(i64, Option<ReadingTask>)> {
    let mut row = StreamRow::load(transaction, stream)?;
    // A reader whose position is in an earlier stream of this name will start this one from its beginning.
    let offset = |ReadingTask { position, .. }: &ReadingTask| if row.holds(position) { position.offset } else { 0 };
    let slowest = readers.into_iter().min_by_key(|reader| (offset(reader), !reader.paused));
    let read_up_to = slowest.as_ref().map_or(0, offset).cast_signed();
    let mut remove_oldest = transaction.prepare_cached(
        "DELETE FROM messages
         WHERE rowid = (SELECT rowid FROM messages WHERE stream = ? AND offset < ? ORDER BY offset LIMIT 1)
         RETURNING length(body)",
    )?;
    let before = row.bytes;
    while row.bytes > keep
        && let Some(freed) =
            remove_oldest.query_row(params![stream, read_up_to], |row| row.get::<_, i64>(0)).optional()?
    {
        row.bytes -= freed;
    }
    if row.bytes < before {
        transaction.execute("UPDATE streams SET bytes = ? WHERE name = ?", params![row.bytes, stream])?;
    }
    Ok((row.bytes, slowest))
}

fn read(transaction: &Transaction, stream: &str, position: Position) -> rusqlite::Result<Delivery> {
    let row = StreamRow::load(transaction, stream)?;
    if !row.holds(&position) {
        return Ok(Delivery::recreated(position));
    }
    let mut select = transaction.prepare_cached(
        "SELECT offset, published, content_type, body FROM messages WHERE stream = ? AND offset >= ? ORDER BY offset",
    )?;
    let (mut messages, mut bytes) = (Vec::new(), 0);
    for received in select.query_map(params![stream, position.offset.cast_signed()], received)?.take(READ_MESSAGES) {
        let received = received?;
        bytes += received.message.body.len();
        messages.push(received);
        if bytes >= READ_BYTES {
            break;
        }
    }
    Ok(Delivery::new(position, messages, row.fingerprint, row.end.cast_unsigned()))
}

fn received(row: &Row) -> rusqlite::Result<Received> {
    Ok(Received {
        offset: row.get::<_, i64>(0)?.cast_unsigned(),
        published: Timestamp::from_millisecond(row.get(1)?).ok(),
        message: Message { content_type: row.get(2)?, body: row.get(3)? },
    })
}
