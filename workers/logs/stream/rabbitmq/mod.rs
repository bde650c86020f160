//! RabbitMQ streams, over plain AMQP.

mod broker;
mod publisher;
mod quota;
mod reader;
mod subscription;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use lapin::protocol::AMQPSoftError;

pub(crate) use self::broker::BrokerError;
use self::broker::StreamConnection;
pub(super) use self::broker::{Broker, Brokers};
use self::publisher::Publisher;
pub(super) use self::quota::ByteCounts;
use self::quota::Quota;
use self::subscription::Subscription;
use super::{Message, Position, Size, StreamError, StreamReader, StreamWriter, Streams, Topology};

pub(super) struct RabbitMqStreams {
    pub brokers: Arc<Brokers>,
    pub topology: Arc<dyn Topology>,
    pub counts: Arc<dyn ByteCounts>,
}

impl RabbitMqStreams {
    /// Looks a stream up on the first broker that answers.
    async fn find(&self, stream: &str) -> Result<(StreamConnection, Option<u32>), StreamError> {
        let mut failure = None;
        for broker in self.brokers.iter() {
            match broker.find(stream).await {
                Ok(found) => return Ok(found),
                Err(error) => failure = Some(broker.failed(error)),
            }
        }
        Err(failure.expect("there is at least one broker"))
    }
}

#[async_trait]
impl Streams for RabbitMqStreams {
    fn is_embedded(&self) -> bool {
        false
    }

    fn writer(&self, stream: &str) -> Box<dyn StreamWriter> {
        let quota = Quota::new(stream, self.topology.clone(), self.counts.clone());
        Box::new(writer::Writer::new(Publisher::new(self.brokers.clone(), stream), quota))
    }

    fn reader(&self, stream: &str, position: Position) -> Box<dyn StreamReader> {
        Box::new(reader::Reader::start(self.brokers.clone(), stream, position))
    }

    /// AMQP cannot list queues.
    async fn names(&self) -> Result<Vec<String>, StreamError> {
        Ok(self.counts.streams().await?)
    }

    async fn size(&self, stream: &str) -> Result<Option<Size>, StreamError> {
        Ok(self.find(stream).await?.1.map(|messages| Size { messages: messages.into(), bytes: None }))
    }

    async fn delete(&self, stream: &str) -> Result<bool, StreamError> {
        let (connection, messages) = self.find(stream).await?;
        if messages.is_some() {
            // Subscribing first keeps another program's classic queue from being deleted.
            let deleted = async { check_readable(&connection).await.map(|()| connection.delete())?.await };
            deleted.await.map_err(|error| self.brokers.of(&connection).failed(error))?;
        }
        self.counts.remove(stream).await?;
        Ok(messages.is_some())
    }
}

/// Does all that tasks do, on a stream that it makes and deletes. Writers read too, to see what lies ahead of readers.
pub(super) async fn try_out(broker: Broker<'_>) -> Result<(), BrokerError> {
    let connection = broker.open(&format!("hotseat-doctor-{:08x}", fastrand::u32(..))).await?;
    let tried = async {
        publisher::enable_confirms(&connection).await?;
        publisher::send(&connection, &[Message { content_type: None, body: b"a test by hotseat doctor".into() }], 0)
            .await?;
        check_readable(&connection).await
    };
    tried.await.and(connection.delete().await)
}

/// Checks that the queue is a stream, and that the user may read it.
async fn check_readable(connection: &StreamConnection) -> Result<(), BrokerError> {
    match Subscription::at(connection, 0, 1).await {
        // This broker has no running replica, which it finds out only after those two checks.
        Err(error) if error.refusal(AMQPSoftError::PRECONDITIONFAILED).is_some() => Ok(()),
        outcome => outcome.map(drop),
    }
}
