//! Streams in a SQLite file on the node's own disk.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row, Transaction, params};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::{
    Delivery, Message, Position, READ_BYTES, READ_MESSAGES, Received, StreamError, StreamReader, StreamWriter, Streams,
    check_sizes,
};
use crate::workers::logs::backend::Database;

const FORMAT: u32 = 1;
const TABLES: &str = "
    CREATE TABLE streams (name TEXT PRIMARY KEY, witness INTEGER NOT NULL, end INTEGER NOT NULL, bytes INTEGER NOT NULL);
    CREATE TABLE messages (
        stream TEXT NOT NULL, offset INTEGER NOT NULL, published INTEGER NOT NULL, content_type TEXT, body BLOB NOT NULL,
        PRIMARY KEY (stream, offset)
    )";

#[derive(Clone)]
pub(super) struct EmbeddedStreams {
    database: Database,
    max_bytes: i64,
    published: watch::Sender<()>,
}

impl EmbeddedStreams {
    /// Each stream keeps its newest `max_bytes` of messages.
    pub fn open(path: &Path, max_bytes: i64) -> Result<Self, StreamError> {
        Ok(Self { database: Database::open(path, FORMAT, TABLES)?, max_bytes, published: watch::Sender::new(()) })
    }
}

impl Streams for EmbeddedStreams {
    fn is_embedded(&self) -> bool {
        true
    }

    fn writer(&self, stream: &str) -> Box<dyn StreamWriter> {
        Box::new(Writer { streams: self.clone(), stream: stream.to_owned() })
    }

    fn reader(&self, stream: &str, position: Position) -> Box<dyn StreamReader> {
        let (database, published) = (self.database.clone(), self.published.subscribe());
        Box::new(Reader { database, published, stream: stream.to_owned(), position })
    }
}

struct Writer {
    streams: EmbeddedStreams,
    stream: String,
}

#[async_trait]
impl StreamWriter for Writer {
    async fn publish(&mut self, messages: Vec<Message>) -> Result<(), StreamError> {
        check_sizes(&messages)?;
        let (stream, max_bytes) = (self.stream.clone(), self.streams.max_bytes);
        self.streams.database.transact(move |transaction| append(transaction, &stream, &messages, max_bytes)).await?;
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
                delivery.report_gap(&self.stream);
                return Ok(delivery);
            }
        }
    }
}

/// A stream's row in `streams`.
struct StreamRow {
    /// Drawn at random, so that a stream made again under the same name can be told from the first.
    witness: u32,
    end: i64,
    bytes: i64,
}

impl StreamRow {
    fn load(transaction: &Transaction, stream: &str) -> rusqlite::Result<Self> {
        let mut select = transaction.prepare_cached("SELECT witness, end, bytes FROM streams WHERE name = ?")?;
        let head =
            select.query_row([stream], |row| Ok(Self { witness: row.get(0)?, end: row.get(1)?, bytes: row.get(2)? }));
        Ok(head.optional()?.unwrap_or_else(|| Self { witness: fastrand::u32(..), end: 0, bytes: 0 }))
    }
}

fn append(transaction: &Transaction, stream: &str, messages: &[Message], max_bytes: i64) -> rusqlite::Result<()> {
    let mut head = StreamRow::load(transaction, stream)?;
    head.bytes += messages.iter().map(|message| message.body.len() as i64).sum::<i64>();

    // Room is made first, so that what is being published is always kept.
    let mut remove_oldest = transaction.prepare_cached(
        "DELETE FROM messages WHERE rowid = (SELECT rowid FROM messages WHERE stream = ? ORDER BY offset LIMIT 1)
         RETURNING length(body)",
    )?;
    while head.bytes > max_bytes
        && let Some(freed) = remove_oldest.query_row([stream], |row| row.get::<_, i64>(0)).optional()?
    {
        head.bytes -= freed;
    }

    let now = Timestamp::now().as_millisecond();
    let mut insert = transaction.prepare_cached("INSERT INTO messages VALUES (?, ?, ?, ?, ?)")?;
    for message in messages {
        insert.execute(params![stream, head.end, now, message.content_type, message.body])?;
        head.end += 1;
    }
    let mut save = transaction.prepare_cached("REPLACE INTO streams VALUES (?, ?, ?, ?)")?;
    save.execute(params![stream, head.witness, head.end, head.bytes]).map(drop)
}

fn read(transaction: &Transaction, stream: &str, position: Position) -> rusqlite::Result<Delivery> {
    let head = StreamRow::load(transaction, stream)?;
    let end = head.end.cast_unsigned();
    if position.witness.is_some_and(|witness| witness != head.witness) || position.offset > end {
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
    Ok(Delivery::new(position, messages, head.witness, end))
}

fn received(row: &Row) -> rusqlite::Result<Received> {
    Ok(Received {
        offset: row.get::<_, i64>(0)?.cast_unsigned(),
        published: Timestamp::from_millisecond(row.get(1)?).ok(),
        message: Message { content_type: row.get(2)?, body: row.get(3)? },
    })
}
