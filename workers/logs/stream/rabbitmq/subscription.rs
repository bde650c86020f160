//! Consuming a stream from an offset.

use std::time::Duration;

use futures_util::StreamExt;
use jiff::Timestamp;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, Consumer, ErrorKind};
use tokio::time::timeout;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::broker::{APP_ID, BrokerError, StreamConnection, with_timeout};
use crate::workers::logs::stream::{Message, Received};

const OFFSET: &str = "x-stream-offset";

/// The header with the stream's byte count after a message. See [`super::quota`].
pub(super) const STAMP: &str = "hotseat-bytes";

/// How long a subscription must stay silent before it counts as having nothing to deliver.
const SILENCE: Duration = Duration::from_secs(4);

/// A delivered message.
pub(super) struct Entry {
    pub received: Received,
    /// AMQP gives a stream no identity, so a reader knows it by the last message that it read there.
    pub fingerprint: u32,
    pub is_ours: bool,
    pub stamp: Option<u64>,
}

pub(super) struct Subscription {
    channel: Channel,
    consumer: Consumer,
    prefetch: u16,
    unacknowledged: u16,
    last_tag: u64,
}

impl Subscription {
    /// Begins at `offset`, or at the oldest message if that one is gone. The broker sends up to `prefetch` ahead.
    pub async fn at(connection: &StreamConnection, offset: u64, prefetch: u16) -> Result<Self, BrokerError> {
        Self::open(connection, AMQPValue::LongLongInt(offset.cast_signed()), prefetch).await
    }

    async fn open(connection: &StreamConnection, start: AMQPValue, prefetch: u16) -> Result<Self, BrokerError> {
        let channel = connection.new_channel().await?;
        with_timeout(channel.basic_qos(prefetch, BasicQosOptions::default())).await?;
        let mut arguments = FieldTable::default();
        arguments.insert(OFFSET.into(), start);
        match with_timeout(channel.basic_consume(
            connection.queue.clone(),
            "".into(),
            BasicConsumeOptions::default(),
            arguments,
        ))
        .await
        {
            Ok(consumer) => Ok(Self { channel, consumer, prefetch, unacknowledged: 0, last_tag: 0 }),
            // The same code, with other words, means that this broker has no running replica of the stream just now.
            Err(error) if error.refusal(AMQPSoftError::PRECONDITIONFAILED).is_some_and(|why| why.contains(OFFSET)) => {
                Err(BrokerError::NotAStream)
            }
            Err(error) => Err(error),
        }
    }

    /// The next message, if one comes within `wait`.
    pub async fn next(&mut self, wait: Duration) -> Result<Option<Entry>, BrokerError> {
        let Ok(delivery) = timeout(wait, self.consumer.next()).await else {
            // The broker closes a channel that leaves a delivery unacknowledged for half an hour.
            return self.acknowledge().await.map(|()| None);
        };
        let delivery = delivery.ok_or(BrokerError::Cancelled)?.map_err(|error| match error.kind() {
            ErrorKind::ParsingError(_) => BrokerError::Unreadable,
            _ => error.into(),
        })?;
        (self.last_tag, self.unacknowledged) = (delivery.delivery_tag, self.unacknowledged + 1);
        let entry = entry(delivery).ok_or(BrokerError::NotAStream)?;
        if self.unacknowledged >= self.prefetch / 2 {
            self.acknowledge().await?;
        }
        Ok(Some(entry))
    }

    /// On a stream an acknowledgement removes nothing: it only asks for more.
    async fn acknowledge(&mut self) -> Result<(), BrokerError> {
        if std::mem::take(&mut self.unacknowledged) > 0 {
            with_timeout(self.channel.basic_ack(self.last_tag, BasicAckOptions { multiple: true })).await?;
        }
        Ok(())
    }
}

/// The offset of the first message that the broker stored at or after a time, in Unix seconds.
pub(super) async fn find_time(connection: &StreamConnection, time: i64) -> Result<Option<u64>, BrokerError> {
    let mut since = Subscription::open(connection, AMQPValue::Timestamp(time.cast_unsigned()), 1).await?;
    Ok(since.next(SILENCE).await?.map(|entry| entry.received.offset))
}

/// The message at `offset`, or the oldest if that one is gone.
pub(super) async fn peek(connection: &StreamConnection, offset: u64) -> Result<Option<Entry>, BrokerError> {
    Subscription::at(connection, offset, 1).await?.next(SILENCE).await
}

/// The offset of the oldest message.
pub(super) async fn find_start(connection: &StreamConnection) -> Result<Option<u64>, BrokerError> {
    let mut head = Subscription::open(connection, AMQPValue::LongString("first".into()), 1).await?;
    Ok(head.next(SILENCE).await?.map(|entry| entry.received.offset))
}

/// An offset that the stream reaches: within a chunk of its end, and exactly its end if that is short of `wanted`.
///
/// AMQP cannot ask for the end, and a subscription beyond it just stays silent, so this reads the last chunk.
pub(super) async fn find_end(connection: &StreamConnection, wanted: u64) -> Result<u64, BrokerError> {
    let mut tail = Subscription::open(connection, AMQPValue::LongString("last".into()), 2).await?;
    let mut end = 0;
    while end < wanted.max(1) {
        let Some(entry) = tail.next(SILENCE).await? else {
            // Silence proves something only if the broker is there, and had nothing in flight.
            connection.confirm_exists().await?;
            match tail.next(SILENCE / 8).await? {
                Some(entry) => end = entry.received.offset + 1,
                None => break,
            }
            continue;
        };
        end = entry.received.offset + 1;
    }
    Ok(end)
}

fn entry(delivery: lapin::message::Delivery) -> Option<Entry> {
    let properties = &delivery.properties;
    let header = |name| Some(properties.headers().as_ref()?.inner().get(name)?.as_long_long_int()?.cast_unsigned());
    let (offset, stamp) = (header(OFFSET)?, header(STAMP).filter(|stamp| *stamp < 1 << 62));
    let published = properties.timestamp().and_then(|seconds| Timestamp::from_second(seconds.cast_signed()).ok());
    let id = properties.message_id().as_ref().map_or("", ShortString::as_str);
    let fingerprint = xxh3_64_with_seed(&delivery.data, xxh3_64(id.as_bytes())) as u32;
    let is_ours = properties.app_id().as_ref().is_some_and(|app| app.as_str() == APP_ID);
    let message =
        Message { content_type: properties.content_type().as_ref().map(ToString::to_string), body: delivery.data };
    Some(Entry { received: Received { offset, published, message }, fingerprint, is_ours, stamp })
}
