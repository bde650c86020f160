//! Publishing with confirms, across reconnections.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Confirmation};
use tokio::time::timeout;

use super::broker::{APP_ID, Broker, BrokerError, Brokers, StreamConnection, with_timeout};
use super::subscription::{Entry, STAMP, find_end, peek};
use crate::workers::logs::backend::{Outage, set_stall_reason};
use crate::workers::logs::stream::{Message, StreamError};

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(30);
/// About the size of a full message of events.
const BATCH_BYTES: u64 = 1_100_000;
const BLOCKED: &str = "rabbitmq is short of memory or disk";

/// A writer's connection to one stream. It connects when it is first used, and rides out short outages.
pub(super) struct Publisher {
    brokers: Arc<Brokers>,
    stream: String,
    /// With the stream's size limit. Taken out while it is in use, so a failure or a dropped future leaves none in doubt.
    open: Option<(StreamConnection, u64)>,
}

enum Call<'a> {
    MaxBytes,
    FindEnd { wanted: u64 },
    Unread { offset: u64, count: u64 },
    Send { messages: &'a [Message], stamp: u64 },
}

impl Publisher {
    pub fn new(brokers: Arc<Brokers>, stream: &str) -> Self {
        Self { brokers, stream: stream.to_owned(), open: None }
    }

    /// The stream's size limit.
    pub async fn max_bytes(&mut self) -> Result<u64, StreamError> {
        self.call(Call::MaxBytes).await
    }

    /// Whether a reader at `offset` has nothing left to read. A yes takes a few seconds.
    pub async fn ends_at(&mut self, offset: u64) -> Result<bool, StreamError> {
        Ok([0, offset].contains(&self.call(Call::FindEnd { wanted: offset + 1 }).await?))
    }

    /// The bytes ahead of a reader that has committed no stamp: it is new, or it runs the previous release.
    pub async fn unread_from(&mut self, offset: u64, count: u64) -> Result<u64, StreamError> {
        self.call(Call::Unread { offset, count }).await
    }

    /// `stamp` is the stream's byte count before these messages.
    pub async fn send(&mut self, messages: &[Message], stamp: u64) -> Result<(), StreamError> {
        self.call(Call::Send { messages, stamp }).await.map(drop)
    }

    async fn call(&mut self, call: Call<'_>) -> Result<u64, StreamError> {
        let (brokers, mut outage) = (self.brokers.clone(), Outage::new("rabbitmq"));
        loop {
            self.open.take_if(|(connection, _)| !connection.is_connected());
            let broker = self.open.as_ref().map_or(brokers.preferred(), |(connection, _)| brokers.of(connection));
            match self.call_once(broker, &call).await {
                Ok(value) => return Ok(value),
                Err(error) => outage.wait(broker.failed(error)).await?,
            }
        }
    }

    async fn call_once(&mut self, broker: Broker<'_>, call: &Call<'_>) -> Result<u64, BrokerError> {
        let (connection, max_bytes) = match self.open.take() {
            Some(open) => open,
            None => {
                let connection = broker.open(&self.stream).await?;
                enable_confirms(&connection).await?;
                let max_bytes = broker.max_bytes_of(&connection).await?;
                (connection, max_bytes)
            }
        };
        let value = match *call {
            Call::MaxBytes => max_bytes,
            Call::FindEnd { wanted } => find_end(&connection, wanted).await?,
            Call::Unread { offset, count } => estimate_unread(&connection, offset, count).await?,
            Call::Send { messages, stamp } => send(&connection, messages, stamp).await.map(|()| 0)?,
        };
        self.open = Some((connection, max_bytes));
        Ok(value)
    }
}

/// Goes by the message at `offset`. `count` is the stream's byte count.
async fn estimate_unread(connection: &StreamConnection, offset: u64, count: u64) -> Result<u64, BrokerError> {
    // Finding the end of an empty stream takes seconds.
    if connection.confirm_exists().await? == 0 {
        return Ok(count);
    }
    let end = find_end(connection, 0).await?;
    let next = if offset < end { peek(connection, offset).await? } else { None };
    let Some(Entry { received, stamp, is_ours, .. }) = next else { return Ok(0) };
    let as_batches = end.saturating_sub(received.offset) * BATCH_BYTES;
    Ok(match stamp {
        Some(stamp) => count.saturating_sub(stamp) + stored_bytes(&received.message),
        // The previous release counted nothing.
        None if is_ours => as_batches,
        None => as_batches.min(count),
    })
}

pub(super) async fn enable_confirms(connection: &StreamConnection) -> Result<(), BrokerError> {
    with_timeout(connection.channel.confirm_select(ConfirmSelectOptions::default())).await
}

/// Waits without limit for a broker that is short of memory or disk, since sending again would only add to its load.
pub(super) async fn send(connection: &StreamConnection, messages: &[Message], stamp: u64) -> Result<(), BrokerError> {
    let mut sending = std::pin::pin!(send_and_confirm(connection, messages, stamp));
    loop {
        match timeout(CONFIRM_TIMEOUT, &mut sending).await {
            Ok(outcome) => return outcome,
            Err(_) if connection.is_blocked() => {
                tracing::warn!(stream = %connection.queue, "{BLOCKED}");
                set_stall_reason(BLOCKED);
            }
            Err(_) => return Err(BrokerError::Silent(CONFIRM_TIMEOUT)),
        }
    }
}

async fn send_and_confirm(
    connection: &StreamConnection,
    messages: &[Message],
    mut stamp: u64,
) -> Result<(), BrokerError> {
    // Without `mandatory`, the broker confirms a message for a deleted stream, and drops it.
    let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
    let mut confirms = Vec::with_capacity(messages.len());
    for message in messages {
        stamp += stored_bytes(message);
        let (exchange, queue, properties) = ("".into(), connection.queue.clone(), properties(message, stamp));
        confirms.push(connection.channel.basic_publish(exchange, queue, options, &message.body, properties).await?);
    }
    for confirm in confirms {
        if !matches!(confirm.await?, Confirmation::Ack(None)) {
            return Err(BrokerError::Refused);
        }
    }
    Ok(())
}

/// At least what a message takes of its stream's limit, with its properties, routing key and chunk header.
pub(super) fn stored_bytes(message: &Message) -> u64 {
    message.body.len() as u64 + 600
}

fn properties(message: &Message, stamp: u64) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert(STAMP.into(), AMQPValue::LongLongInt(stamp.cast_signed()));
    let properties = BasicProperties::default()
        .with_delivery_mode(2)
        .with_app_id(APP_ID.into())
        .with_headers(headers)
        .with_message_id(format!("{:016x}", fastrand::u64(..)).into())
        .with_timestamp(Timestamp::now().as_second().cast_unsigned());
    match &message.content_type {
        Some(content_type) => properties.with_content_type(content_type.as_str().into()),
        None => properties,
    }
}
