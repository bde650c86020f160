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

use super::APP_ID;
use super::broker::{BrokerError, StreamConnection, is_soft, with_timeout};
use crate::workers::logs::stream::{Message, Received};

const OFFSET: &str = "x-stream-offset";

/// How long a subscription must stay silent before it counts as having nothing to deliver.
const SILENCE: Duration = Duration::from_secs(4);

/// A delivered message.
pub(super) struct Entry {
    pub received: Received,
    /// AMQP gives a stream no identity, so a reader knows it by the last message that it read there.
    pub fingerprint: u32,
    pub is_ours: bool,
}

pub(super) struct Subscription {
    channel: Channel,
    consumer: Consumer,
    prefetch: u16,
    unacknowledged: u16,
}

impl Subscription {
    /// Begins at `offset`, or at the oldest message if that one is gone. The broker sends up to `prefetch` ahead.
    pub async fn at(link: &StreamConnection, offset: u64, prefetch: u16) -> Result<Self, BrokerError> {
        Self::open(link, AMQPValue::LongLongInt(offset.cast_signed()), prefetch).await
    }

    async fn open(link: &StreamConnection, start: AMQPValue, prefetch: u16) -> Result<Self, BrokerError> {
        let channel = link.new_channel().await?;
        with_timeout(channel.basic_qos(prefetch, BasicQosOptions::default())).await?;
        let mut arguments = FieldTable::default();
        arguments.insert(OFFSET.into(), start);
        match with_timeout(channel.basic_consume(
            link.queue.clone(),
            "".into(),
            BasicConsumeOptions::default(),
            arguments,
        ))
        .await
        {
            Ok(consumer) => Ok(Self { channel, consumer, prefetch, unacknowledged: 0 }),
            Err(BrokerError::Amqp(error)) if is_soft(&error, AMQPSoftError::PRECONDITIONFAILED) => {
                Err(BrokerError::NotAStream)
            }
            Err(error) => Err(error),
        }
    }

    /// The next message, if one comes within `wait`.
    pub async fn next(&mut self, wait: Duration) -> Result<Option<Entry>, BrokerError> {
        let Ok(delivery) = timeout(wait, self.consumer.next()).await else { return Ok(None) };
        let delivery = delivery.ok_or(BrokerError::Cancelled)?.map_err(|error| match error.kind() {
            ErrorKind::ParsingError(_) => BrokerError::Unreadable,
            _ => error.into(),
        })?;
        let tag = delivery.delivery_tag;
        let entry = entry(delivery).ok_or(BrokerError::NotAStream)?;
        // On a stream an acknowledgement removes nothing: it only asks for more.
        self.unacknowledged += 1;
        if self.unacknowledged >= self.prefetch / 2 {
            with_timeout(self.channel.basic_ack(tag, BasicAckOptions { multiple: true })).await?;
            self.unacknowledged = 0;
        }
        Ok(Some(entry))
    }
}

/// The offset of the oldest message.
pub(super) async fn find_start(link: &StreamConnection) -> Result<Option<u64>, BrokerError> {
    let mut head = Subscription::open(link, AMQPValue::LongString("first".into()), 1).await?;
    Ok(head.next(SILENCE).await?.map(|entry| entry.received.offset))
}

/// An offset that the stream reaches: within a chunk of its end, and exactly its end if that is short of `wanted`.
///
/// AMQP cannot ask for the end, and a subscription beyond it just stays silent, so this reads the last chunk.
pub(super) async fn find_end(link: &StreamConnection, wanted: u64) -> Result<u64, BrokerError> {
    let mut tail = Subscription::open(link, AMQPValue::LongString("last".into()), 2).await?;
    let mut end = 0;
    while end < wanted.max(1) {
        let Some(entry) = tail.next(SILENCE).await? else {
            // Silence proves something only if the broker is there, and had nothing in flight.
            link.confirm_exists().await?;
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
    let offset = properties.headers().as_ref()?.inner().get(OFFSET)?.as_long_long_int()?.cast_unsigned();
    let published = properties.timestamp().and_then(|seconds| Timestamp::from_second(seconds.cast_signed()).ok());
    let id = properties.message_id().as_ref().map_or("", ShortString::as_str);
    let fingerprint = xxh3_64_with_seed(&delivery.data, xxh3_64(id.as_bytes())) as u32;
    let is_ours = properties.app_id().as_ref().is_some_and(|app| app.as_str() == APP_ID);
    let message =
        Message { content_type: properties.content_type().as_ref().map(ToString::to_string), body: delivery.data };
    Some(Entry { received: Received { offset, published, message }, fingerprint, is_ours })
}
