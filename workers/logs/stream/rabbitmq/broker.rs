//! Connecting to the broker, and making a stream on it.

use std::time::Duration;

use lapin::options::QueueDeclareOptions;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};
use tokio::time::timeout;

use crate::workers::logs::stream::StreamError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const HEARTBEAT_SECONDS: u16 = 15;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BrokerError {
    #[error(transparent)]
    Amqp(#[from] lapin::Error),
    #[error("no answer within {0:?}")]
    Silent(Duration),
    #[error("the broker did not accept a message")]
    Refused,
    #[error("the broker ended the subscription")]
    Cancelled,
    #[error("a queue of this name exists and is not a stream: delete it, or choose another name")]
    NotAStream,
    #[error("a message cannot be read: another producer gave it a property, such as its id, that is not UTF-8")]
    Unreadable,
}

/// How to reach RabbitMQ, and how to make streams there.
pub(crate) struct Broker {
    pub uri: AMQPUri,
    /// PEM certificates to trust besides the system's.
    pub ca_certificates: Option<String>,
    /// Goes before every stream's name.
    pub prefix: String,
    pub max_bytes: i64,
}

/// A connection that serves one stream, so that a blocked publisher holds up no reader. Dropping it closes it.
pub(super) struct StreamConnection {
    connection: Connection,
    pub channel: Channel,
    pub queue: ShortString,
}

impl Broker {
    /// Host and port, without the credentials.
    pub fn address(&self) -> String {
        format!("{}:{}", self.uri.authority.host, self.uri.authority.port)
    }

    pub fn error(&self, source: BrokerError) -> StreamError {
        StreamError::RabbitMq { address: self.address(), source }
    }

    pub async fn connect(&self) -> Result<Connection, BrokerError> {
        let mut uri = self.uri.clone();
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let properties = ConnectionProperties::default().with_connection_name(super::APP_ID.into());
        let tls = OwnedTLSConfig { identity: None, cert_chain: self.ca_certificates.clone() };
        with_timeout(Connection::connect_uri_with_config(uri, properties, tls, lapin::runtime::default_runtime()?))
            .await
    }

    /// Connects, and makes the stream if it is missing. One that exists keeps the retention that it was given.
    pub(super) async fn open(&self, stream: &str) -> Result<StreamConnection, BrokerError> {
        let connection = self.connect().await?;
        let channel = with_timeout(connection.create_channel()).await?;
        let mut link = StreamConnection { connection, channel, queue: format!("{}{stream}", self.prefix).into() };
        match link.confirm_exists().await {
            Err(BrokerError::Amqp(error)) if is_soft(&error, AMQPSoftError::NOTFOUND) => {}
            outcome => return outcome.map(|()| link),
        }
        // The refusal closed the channel.
        link.channel = link.new_channel().await?;
        let options = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
        with_timeout(link.channel.queue_declare(link.queue.clone(), options, self.stream_arguments())).await?;
        Ok(link)
    }

    fn stream_arguments(&self) -> FieldTable {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("stream".into()));
        arguments.insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(self.max_bytes));
        // Retention removes whole segments, and the default of 500 MB would overshoot a small limit.
        arguments.insert("x-stream-max-segment-size-bytes".into(), AMQPValue::LongLongInt(self.max_bytes / 10));
        arguments
    }
}

impl StreamConnection {
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    pub async fn new_channel(&self) -> Result<Channel, BrokerError> {
        with_timeout(self.connection.create_channel()).await
    }

    pub async fn confirm_exists(&self) -> Result<(), BrokerError> {
        let options = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        with_timeout(self.channel.queue_declare(self.queue.clone(), options, FieldTable::default())).await.map(drop)
    }
}

pub(super) async fn with_timeout<T>(call: impl Future<Output = lapin::Result<T>>) -> Result<T, BrokerError> {
    Ok(timeout(CONNECT_TIMEOUT, call).await.map_err(|_| BrokerError::Silent(CONNECT_TIMEOUT))??)
}

pub(super) fn is_soft(error: &lapin::Error, code: AMQPSoftError) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(error) if *error.kind() == AMQPErrorKind::Soft(code))
}
