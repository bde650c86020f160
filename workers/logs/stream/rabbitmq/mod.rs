//! RabbitMQ streams, over plain AMQP.

mod broker;
mod reader;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{BasicProperties, Confirmation};
use tokio::time::timeout;

pub(super) use self::broker::Broker;
pub(crate) use self::broker::BrokerError;
use self::broker::{StreamConnection, with_timeout};
use super::{Message, Position, StreamError, StreamReader, StreamWriter, Streams, check_sizes};
use crate::workers::logs::backend::{Outage, set_stall_reason};

/// The `app-id` of hotseat's own messages.
const APP_ID: &str = "hotseat";
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(30);
const BLOCKED: &str = "rabbitmq is short of memory or disk";

pub(super) struct RabbitMqStreams(Arc<Broker>);

impl RabbitMqStreams {
    /// Connects when it is first used.
    pub fn new(broker: Broker) -> Self {
        Self(Arc::new(broker))
    }
}

impl Streams for RabbitMqStreams {
    fn is_embedded(&self) -> bool {
        false
    }

    fn writer(&self, stream: &str) -> Box<dyn StreamWriter> {
        Box::new(Writer { broker: self.0.clone(), stream: stream.to_owned(), link: None })
    }

    fn reader(&self, stream: &str, position: Position) -> Box<dyn StreamReader> {
        Box::new(reader::Reader::start(self.0.clone(), stream, position))
    }
}

struct Writer {
    broker: Arc<Broker>,
    stream: String,
    /// Taken out while it is in use, so a failure or a dropped future leaves none in doubt.
    link: Option<StreamConnection>,
}

impl Writer {
    async fn publish_once(&mut self, messages: &[Message]) -> Result<(), BrokerError> {
        let link = match self.link.take().filter(|link| link.channel.status().connected()) {
            Some(link) => link,
            None => {
                let link = self.broker.open(&self.stream).await?;
                with_timeout(link.channel.confirm_select(ConfirmSelectOptions::default())).await?;
                link
            }
        };
        unless_stalled(&link, send(&link, messages)).await?;
        self.link = Some(link);
        Ok(())
    }
}

#[async_trait]
impl StreamWriter for Writer {
    async fn publish(&mut self, messages: Vec<Message>) -> Result<(), StreamError> {
        check_sizes(&messages)?;
        let mut outage = Outage::new("rabbitmq");
        while let Err(error) = self.publish_once(&messages).await {
            outage.wait(self.broker.error(error)).await?;
        }
        Ok(())
    }
}

async fn send(link: &StreamConnection, messages: &[Message]) -> Result<(), BrokerError> {
    // Without `mandatory`, the broker confirms a message for a deleted stream, and drops it.
    let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
    let mut confirms = Vec::with_capacity(messages.len());
    for message in messages {
        let (exchange, queue) = ("".into(), link.queue.clone());
        confirms.push(link.channel.basic_publish(exchange, queue, options, &message.body, properties(message)).await?);
    }
    for confirm in confirms {
        if !matches!(confirm.await?, Confirmation::Ack(None)) {
            return Err(BrokerError::Refused);
        }
    }
    Ok(())
}

fn properties(message: &Message) -> BasicProperties {
    let properties = BasicProperties::default()
        .with_delivery_mode(2)
        .with_app_id(APP_ID.into())
        .with_message_id(format!("{:016x}", fastrand::u64(..)).into())
        .with_timestamp(Timestamp::now().as_second().cast_unsigned());
    match &message.content_type {
        Some(content_type) => properties.with_content_type(content_type.as_str().into()),
        None => properties,
    }
}

/// Waits without limit for a broker that is short of memory or disk, since sending again would only add to its load.
async fn unless_stalled(
    link: &StreamConnection,
    work: impl Future<Output = Result<(), BrokerError>>,
) -> Result<(), BrokerError> {
    let mut work = std::pin::pin!(work);
    loop {
        match timeout(CONFIRM_TIMEOUT, &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) if link.is_blocked() => {
                tracing::warn!(stream = %link.queue, "{BLOCKED}");
                set_stall_reason(BLOCKED);
            }
            Err(_) => return Err(BrokerError::Silent(CONFIRM_TIMEOUT)),
        }
    }
}
