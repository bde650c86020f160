//! Streams: named, append-only logs of opaque messages, read by offset.

mod api;
#[cfg(test)]
mod contract;
mod database;
mod embedded;
mod rabbitmq;
mod setup;
mod topology;
pub(super) mod wire;

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use metrics::{counter, describe_counter};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::database::DatabaseError;
pub(super) use self::setup::{diagnose, is_embedded, join, of, register, start, topology};
pub(super) use self::topology::{Full, ReadingTask, StreamTasks, Topology};
use crate::store::StoreError;

/// The largest message that a stream takes. It is RabbitMQ's default limit.
pub(crate) const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A read stops adding messages once it holds this many bytes, or [`READ_MESSAGES`].
const READ_BYTES: usize = 1 << 20;
const READ_MESSAGES: usize = 8192;

const FULL: &str = "hotseat_stream_full_total";
const GAPS: &str = "hotseat_stream_gaps_total";
const LOST: &str = "hotseat_stream_lost_messages_total";

/// Where a node keeps its streams. A stream is made when it is first published to or read.
#[async_trait]
pub(crate) trait Streams: Send + Sync {
    /// Whether the streams sit on this node's disk, out of other nodes' sight.
    fn is_embedded(&self) -> bool;

    fn writer(&self, stream: &str) -> Box<dyn StreamWriter>;

    /// Reads on from `position`. The default position is the oldest message that the stream still holds.
    fn reader(&self, stream: &str, position: Position) -> Box<dyn StreamReader>;

    /// The streams that hotseat is known to have written to.
    async fn names(&self) -> Result<Vec<String>, StreamError>;

    /// `None` if the stream does not exist.
    async fn size(&self, stream: &str) -> Result<Option<Size>, StreamError>;

    /// Deletes a stream with all its messages, and says whether it existed.
    async fn delete(&self, stream: &str) -> Result<bool, StreamError>;
}

/// How much a stream holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Size {
    pub messages: u64,
    /// RabbitMQ does not tell.
    pub bytes: Option<u64>,
}

pub(crate) type OnFull<'a> = &'a (dyn Fn(&Full) + Sync);

/// One producer's way into one stream.
#[async_trait]
pub(crate) trait StreamWriter: Send {
    /// Makes room if it can, or else says why the caller must publish no more for now. Call it before taking more
    /// input. It costs nothing while the stream is far from full.
    async fn make_room(&mut self) -> Result<Option<Full>, StreamError>;

    /// Appends `messages` in order, and returns once all are durable. A short outage is ridden out, which can append
    /// some of them twice; after an error, any of them may have been appended.
    ///
    /// It never costs a reader an unread message. Where that means waiting, it calls `on_full` from time to time.
    async fn publish(&mut self, messages: Vec<Message>, on_full: OnFull<'_>) -> Result<(), StreamError>;
}

/// One consumer's place in one stream.
#[async_trait]
pub(crate) trait StreamReader: Send {
    /// Returns the next messages, or none if none came within `wait`. It stops adding messages at about 1 MiB.
    /// Dropping the future loses nothing.
    async fn read(&mut self, wait: Duration) -> Result<Delivery, StreamError>;
}

/// What is published.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    /// Tells hotseat's batches from other producers' plain lines, which usually have none.
    pub content_type: Option<String>,
    pub body: Vec<u8>,
}

/// A message as it is read back.
#[derive(Debug)]
pub(crate) struct Received {
    /// Rises from message to message, though not always by one.
    pub offset: u64,
    /// When it was published: the same at every reading. On RabbitMQ, other producers may leave it out.
    pub published: Option<Timestamp>,
    pub message: Message,
}

/// The outcome of one read.
#[derive(Debug)]
pub(crate) struct Delivery {
    pub messages: Vec<Received>,
    /// The checkpoint to commit once `messages` are dealt with. Its generation is theirs.
    pub next: Position,
    /// What was lost just before `messages`.
    pub gap: Option<Gap>,
    /// About how many messages are still unread. Zero, with no messages, means that the end was reached.
    pub lag: u64,
}

/// A place in a stream, to be kept in a checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The offset of the next message.
    pub offset: u64,
    /// How often this reader has found that the stream now has other messages at offsets that it has read.
    pub generation: u32,
    /// What the back end recognises the stream by. `None` until a message has been read.
    #[serde(rename = "witness")]
    fingerprint: Option<u32>,
    /// On RabbitMQ, the highest byte count that a writer had stamped on the messages read so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stamp: Option<u64>,
    /// On RabbitMQ, when the last message was read, in Unix seconds.
    #[serde(default, rename = "readAt", skip_serializing_if = "Option::is_none")]
    read_at: Option<i64>,
}

/// Messages that a reader will never see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Gap {
    #[error("retention removed up to {0} messages from the stream before they were read")]
    Expired(u64),
    #[error("the stream was deleted and made again; what was unread is lost, and the new one is read from its start")]
    Recreated,
    #[error("the broker lost the stream's newest messages, as in a power cut; any that were unread are gone")]
    Truncated,
}

impl Gap {
    /// Logs and counts the loss.
    pub fn report(self, stream: &str) {
        tracing::error!(stream, "{self}");
        let (cause, lost) = match self {
            Self::Expired(lost) => ("expired", lost),
            Self::Recreated => ("recreated", 0),
            Self::Truncated => ("truncated", 0),
        };
        counter!(GAPS, "cause" => cause).increment(1);
        counter!(LOST).increment(lost);
    }
}

impl Delivery {
    fn empty(next: Position, lag: u64) -> Self {
        Self { messages: Vec::new(), next, gap: None, lag }
    }

    /// Tells a reader at `position` that it must begin again on a new stream of the same name.
    fn recreated(position: Position) -> Self {
        let next = Position { generation: position.generation.wrapping_add(1), ..Position::default() };
        Self { gap: Some(Gap::Recreated), ..Self::empty(next, 1) }
    }

    /// The `messages` that followed `position`, in a stream that reaches `end`.
    fn new(position: Position, messages: Vec<Received>, fingerprint: u32, end: u64) -> Self {
        let Some(last) = messages.last() else { return Self::empty(position, 0) };
        let next = Position { offset: last.offset + 1, fingerprint: Some(fingerprint), ..position };
        let missing = (next.offset - position.offset).saturating_sub(messages.len() as u64);
        let gap = (missing > 0).then_some(Gap::Expired(missing));
        Self { messages, next, gap, lag: end.saturating_sub(next.offset) }
    }
}

/// No label names a stream, since a counter's series would outlive it. The log and the task's status do.
fn declare_metrics() {
    describe_counter!(FULL, "Times that a writer found its stream full, and waited.");
    describe_counter!(GAPS, "Times that a reader found a stream's messages gone.");
    describe_counter!(LOST, "Messages that retention removed unread.");
    // From zero, so that the first loss shows in a rate.
    for cause in ["expired", "recreated", "truncated"] {
        counter!(GAPS, "cause" => cause).absolute(0);
    }
    counter!(LOST).absolute(0);
    counter!(FULL).absolute(0);
}

/// Why a stream could not be written or read. Trying again may help with all but `TooLarge`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StreamError {
    #[error("a message of {0} bytes is over the limit of {MAX_MESSAGE_BYTES}")]
    TooLarge(usize),
    #[error(transparent)]
    Embedded(#[from] DatabaseError),
    #[error("rabbitmq at {address}: {source}")]
    RabbitMq { address: String, source: rabbitmq::BrokerError },
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn check_sizes(messages: &[Message]) -> Result<(), StreamError> {
    let too_large = messages.iter().map(|message| message.body.len()).find(|&size| size > MAX_MESSAGE_BYTES);
    too_large.map_or(Ok(()), |size| Err(StreamError::TooLarge(size)))
}

/// Checks a stream's name where a definition gives it.
pub(crate) fn check_name(name: &str) -> Result<(), &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    if name.is_empty() || name.len() > 200 || !name.chars().all(allowed) {
        return Err("a stream's name is 1 to 200 letters, digits and the signs - _ . :");
    }
    if name.starts_with("amq.") {
        return Err("RabbitMQ keeps names that begin with `amq.` for itself");
    }
    Ok(())
}
