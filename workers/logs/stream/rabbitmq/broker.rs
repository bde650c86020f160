//! Connecting to one of the brokers, and making a stream there.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lapin::options::{QueueDeclareOptions, QueueDeleteOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};
use tokio::time::timeout;

use crate::Reloading;
use crate::workers::logs::stream::StreamError;

/// The `app-id` of hotseat's own messages, and the name of its connections.
pub(super) const APP_ID: &str = "hotseat";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const HEARTBEAT_SECONDS: u16 = 15;
const MAX_LENGTH: &str = "x-max-length-bytes";
/// RabbitMQ refuses to make a stream with larger segments.
const LARGEST_SEGMENT: u64 = 3_000_000_000;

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

impl BrokerError {
    /// The broker's explanation, if it closed the channel with this code.
    pub(super) fn refusal(&self, code: AMQPSoftError) -> Option<&str> {
        let Self::Amqp(error) = self else { return None };
        let ErrorKind::ProtocolError(error) = error.kind() else { return None };
        (*error.kind() == AMQPErrorKind::Soft(code)).then(|| error.get_message().as_str())
    }
}

/// How to reach RabbitMQ, and how to make streams there.
pub(crate) struct Brokers {
    /// The members of one cluster. There is at least one.
    pub uris: Vec<AMQPUri>,
    /// Gives one of `uris` as it is now, since a URL or a password in a file may change. `None` keeps the first value.
    pub reread_uri: Box<dyn Fn(usize) -> Option<AMQPUri> + Send + Sync>,
    /// PEM certificates to trust besides the system's.
    pub ca_certificates: Option<Reloading<String>>,
    /// Goes before every stream's name.
    pub prefix: String,
    pub max_bytes: u64,
    /// Which of `uris` new connections go to.
    pub preferred: AtomicUsize,
}

/// One of the [`Brokers`].
#[derive(Clone, Copy)]
pub(crate) struct Broker<'a> {
    all: &'a Brokers,
    index: usize,
}

/// A connection that serves one stream, so that a blocked publisher holds up no reader. Dropping it closes it.
pub(super) struct StreamConnection {
    connection: Connection,
    pub channel: Channel,
    pub queue: ShortString,
    broker_index: usize,
}

impl Brokers {
    /// Every broker, the preferred one first.
    pub fn iter(&self) -> impl Iterator<Item = Broker<'_>> {
        let first = self.preferred().index;
        (0..self.uris.len()).map(move |step| Broker { all: self, index: (first + step) % self.uris.len() })
    }

    pub fn preferred(&self) -> Broker<'_> {
        Broker { all: self, index: self.preferred.load(Ordering::Relaxed) }
    }

    pub(super) fn of(&self, connection: &StreamConnection) -> Broker<'_> {
        Broker { all: self, index: connection.broker_index }
    }

    fn stream_arguments(&self) -> FieldTable {
        let bytes = |bytes: u64| AMQPValue::LongLongInt(bytes.cast_signed());
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("stream".into()));
        arguments.insert(MAX_LENGTH.into(), bytes(self.max_bytes));
        arguments.insert("x-stream-max-segment-size-bytes".into(), bytes(segment_bytes(self.max_bytes)));
        arguments
    }
}

/// Retention removes whole segments, and RabbitMQ's default of 500 MB would be too coarse for a small limit.
pub(super) fn segment_bytes(max_bytes: u64) -> u64 {
    (max_bytes / 10).min(LARGEST_SEGMENT)
}

impl Broker<'_> {
    fn uri(self) -> AMQPUri {
        (self.all.reread_uri)(self.index).unwrap_or_else(|| self.all.uris[self.index].clone())
    }

    /// Host and port, without the credentials.
    pub fn address(self) -> String {
        let authority = self.uri().authority;
        format!("{}:{}", authority.host, authority.port)
    }

    /// Names this broker in the error, and sends new connections to the next one.
    pub fn failed(self, source: BrokerError) -> StreamError {
        // When many tasks fail together, only the first moves the preference.
        let next = (self.index + 1) % self.all.uris.len();
        self.all.preferred.compare_exchange(self.index, next, Ordering::Relaxed, Ordering::Relaxed).ok();
        StreamError::RabbitMq { address: self.address(), source }
    }

    pub async fn connect(self) -> Result<Connection, BrokerError> {
        let mut uri = self.uri();
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let properties = ConnectionProperties::default().with_connection_name(APP_ID.into());
        let tls = OwnedTLSConfig { identity: None, cert_chain: self.all.ca_certificates.as_ref().map(Reloading::get) };
        let runtime = lapin::runtime::default_runtime()?;
        with_timeout(Connection::connect_uri_with_config(uri, properties, tls, runtime)).await
    }

    /// Connects, and gives the stream's count of messages if it exists.
    pub(super) async fn find(self, stream: &str) -> Result<(StreamConnection, Option<u32>), BrokerError> {
        let (connection, queue) = (self.connect().await?, format!("{}{stream}", self.all.prefix).into());
        let channel = with_timeout(connection.create_channel()).await?;
        let mut connection = StreamConnection { connection, channel, queue, broker_index: self.index };
        match connection.confirm_exists().await {
            Err(error) if error.refusal(AMQPSoftError::NOTFOUND).is_some() => {
                // The refusal closed the channel.
                connection.channel = connection.new_channel().await?;
                Ok((connection, None))
            }
            messages => Ok((connection, Some(messages?))),
        }
    }

    /// Connects, and makes the stream if it is missing. One that exists keeps the retention that it was given.
    pub(super) async fn open(self, stream: &str) -> Result<StreamConnection, BrokerError> {
        let (connection, messages) = self.find(stream).await?;
        if messages.is_none() {
            self.declare(&connection).await?;
        }
        Ok(connection)
    }

    /// The size limit that the stream was made with, which may be from other settings than this node's.
    ///
    /// AMQP cannot ask for it, but RabbitMQ quotes it when it refuses a declaration that differs.
    pub(super) async fn max_bytes_of(self, connection: &StreamConnection) -> Result<u64, BrokerError> {
        let Err(error) = self.declare(connection).await else { return Ok(self.all.max_bytes) };
        let refusal = error.refusal(AMQPSoftError::PRECONDITIONFAILED).or(error.refusal(AMQPSoftError::ACCESSREFUSED));
        let Some(refusal) = refusal else { return Err(error) };
        let quoted = refusal.rsplit_once("current is ").filter(|(before, _)| before.contains(MAX_LENGTH));
        Ok(quoted.and_then(|(_, current)| current.split('\'').nth(1)?.parse().ok()).unwrap_or(self.all.max_bytes))
    }

    async fn declare(self, connection: &StreamConnection) -> Result<(), BrokerError> {
        let options = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
        let (channel, queue) = (connection.new_channel().await?, connection.queue.clone());
        with_timeout(channel.queue_declare(queue, options, self.all.stream_arguments())).await.map(drop)
    }
}

impl StreamConnection {
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    pub fn is_connected(&self) -> bool {
        self.channel.status().connected()
    }

    pub async fn new_channel(&self) -> Result<Channel, BrokerError> {
        with_timeout(self.connection.create_channel()).await
    }

    /// Returns the stream's count of messages, which the broker refreshes every few seconds.
    pub async fn confirm_exists(&self) -> Result<u32, BrokerError> {
        let options = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        let queue = with_timeout(self.channel.queue_declare(self.queue.clone(), options, FieldTable::default()));
        Ok(queue.await?.message_count())
    }

    pub async fn delete(&self) -> Result<(), BrokerError> {
        let channel = self.new_channel().await?;
        with_timeout(channel.queue_delete(self.queue.clone(), QueueDeleteOptions::default())).await.map(drop)
    }
}

pub(super) async fn with_timeout<T>(call: impl Future<Output = lapin::Result<T>>) -> Result<T, BrokerError> {
    Ok(timeout(CONNECT_TIMEOUT, call).await.map_err(|_| BrokerError::Silent(CONNECT_TIMEOUT))??)
}
