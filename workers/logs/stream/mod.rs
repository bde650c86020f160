//! Streams: named, append-only logs of opaque messages, read by offset.

#[cfg(test)]
mod contract;
mod embedded;
mod rabbitmq;
mod setup;
pub(super) mod wire;

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use metrics::{counter, describe_counter};
use serde::{Deserialize, Serialize};

pub(super) use self::setup::{diagnose, is_embedded, of, register, start};
use super::backend::DatabaseError;

/// The largest message that a stream takes. It is RabbitMQ's default limit.
pub(crate) const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A read stops adding messages once it holds this many bytes, or [`READ_MESSAGES`].
const READ_BYTES: usize = 1 << 20;
const READ_MESSAGES: usize = 8192;

const GAPS: &str = "hotseat_stream_gaps_total";
const LOST: &str = "hotseat_stream_lost_messages_total";

/// Where a node keeps its streams. A stream is made when it is first published to or read.
pub(crate) trait Streams: Send + Sync {
    /// Whether the streams sit on this node's disk, out of other nodes' sight.
    fn is_embedded(&self) -> bool;

    fn writer(&self, stream: &str) -> Box<dyn StreamWriter>;

    /// Reads on from `position`. The default position is the oldest message that the stream still holds.
    fn reader(&self, stream: &str, position: Position) -> Box<dyn StreamReader>;
}

/// One producer's way into one stream.
#[async_trait]
pub(crate) trait StreamWriter: Send {
    /// Appends `messages` in order, and returns once all are durable. A short outage is ridden out, which can append
    /// some of them twice; after an error, any of them may have been appended.
    async fn publish(&mut self, messages: Vec<Message>) -> Result<(), StreamError>;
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
    /// What was lost just before `messages`. The reader has already logged and counted it.
    pub gap: Option<Gap>,
    /// About how many messages are still unread. Zero, with no messages, means that the end was reached.
    pub lag: u64,
}

/// A place in a stream, to be kept in a checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The offset of the next message.
    pub offset: u64,
    /// How often this reader has found the stream deleted and made again, which starts its offsets afresh.
    pub generation: u32,
    /// What the back end recognises the stream by. `None` until a message has been read.
    witness: Option<u32>,
}

/// Messages that a reader will never see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Gap {
    #[error("retention removed up to {0} messages from the stream before they were read")]
    Expired(u64),
    #[error("the stream was deleted and made again; what was unread is lost, and the new one is read from its start")]
    Recreated,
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
    fn new(position: Position, messages: Vec<Received>, witness: u32, end: u64) -> Self {
        let Some(last) = messages.last() else { return Self::empty(position, 0) };
        let next = Position { offset: last.offset + 1, witness: Some(witness), ..position };
        let missing = (next.offset - position.offset).saturating_sub(messages.len() as u64);
        let gap = (missing > 0).then_some(Gap::Expired(missing));
        Self { messages, next, gap, lag: end.saturating_sub(next.offset) }
    }

    fn report_gap(&self, stream: &str) {
        let Some(gap) = self.gap else { return };
        tracing::error!(stream, "{gap}");
        let (cause, lost) = match gap {
            Gap::Expired(lost) => ("expired", lost),
            Gap::Recreated => ("recreated", 0),
        };
        counter!(GAPS, "cause" => cause).increment(1);
        counter!(LOST).increment(lost);
    }
}

/// No label names a stream, since a counter's series would outlive it. The log and the task's status do.
fn declare_metrics() {
    describe_counter!(GAPS, "Times that a reader found a stream's messages gone.");
    describe_counter!(LOST, "Messages that retention removed unread.");
    // From zero, so that the first loss shows in a rate.
    for cause in ["expired", "recreated"] {
        counter!(GAPS, "cause" => cause).absolute(0);
    }
    counter!(LOST).absolute(0);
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
