//! Following a stream across reconnections, retention and deletion.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::broker::{Broker, BrokerError, Brokers, StreamConnection};
use super::subscription::{Entry, Subscription, find_end, find_start, find_time};
use crate::workers::logs::backend::Outage;
use crate::workers::logs::stream::{Delivery, Gap, Position, READ_BYTES, READ_MESSAGES, StreamError, StreamReader};

/// The broker counts what it sends ahead in messages, so few must do where they may be large.
const PREFETCH_BATCHES: u16 = 8;
const PREFETCH_LINES: u16 = 1000;
const LARGEST_LINE: usize = 32 << 10;

/// How long a batch waits for its next message.
const LINGER: Duration = Duration::from_millis(5);
/// How long without a message, in the stream's last chunk, counts as its end.
const QUIET: Duration = Duration::from_millis(500);
const LAG_INTERVAL: Duration = Duration::from_secs(5);
/// How far the broker's clock may be behind this node's.
const CLOCK_SKEW_SECONDS: i64 = 2;

/// Hands on what a [`ReadLoop`] reads. That is a task of its own, so that a dropped read interrupts nothing.
pub(super) struct Reader {
    deliveries: mpsc::Receiver<Result<Delivery, StreamError>>,
    position: Position,
    lag: u64,
    _read_loop: AbortOnDropHandle<()>,
}

impl Reader {
    pub fn start(brokers: Arc<Brokers>, stream: &str, position: Position) -> Self {
        let (sender, deliveries) = mpsc::channel(1);
        let outage = Outage::new("rabbitmq");
        let read_loop =
            ReadLoop { brokers, stream: stream.to_owned(), position, traffic: Traffic::Unknown, outage, sender };
        let _read_loop = AbortOnDropHandle::new(tokio::spawn(read_loop.run().in_current_span()));
        Self { deliveries, position, lag: 1, _read_loop }
    }
}

#[async_trait]
impl StreamReader for Reader {
    async fn read(&mut self, wait: Duration) -> Result<Delivery, StreamError> {
        let Ok(delivery) = timeout(wait, self.deliveries.recv()).await else {
            return Ok(Delivery::empty(self.position, self.lag));
        };
        let delivery = delivery.expect("the read loop runs for as long as its reader lives")?;
        self.position = delivery.next;
        // Only the read loop can tell a pause from the end, which it announces by a delivery without messages.
        self.lag = delivery.lag.max(u64::from(!delivery.messages.is_empty()));
        Ok(delivery)
    }
}

struct ReadLoop {
    brokers: Arc<Brokers>,
    stream: String,
    position: Position,
    traffic: Traffic,
    outage: Outage,
    sender: mpsc::Sender<Result<Delivery, StreamError>>,
}

impl ReadLoop {
    async fn run(mut self) {
        let brokers = self.brokers.clone();
        while !self.sender.is_closed() {
            let broker = brokers.preferred();
            let Err(error) = self.follow(broker).await else { continue };
            self.deliver(Delivery::empty(self.position, 1)).await;
            let is_lasting = matches!(error, BrokerError::NotAStream | BrokerError::Unreadable);
            let error = broker.failed(error);
            if let Err(error) = if is_lasting { Err(error) } else { self.outage.wait(error).await } {
                self.outage.end();
                self.sender.send(Err(error)).await.ok();
            }
        }
    }

    /// Connects and delivers, until it has to subscribe afresh.
    async fn follow(&mut self, broker: Broker<'_>) -> Result<(), BrokerError> {
        let connection = broker.open(&self.stream).await?;
        let end = find_end(&connection, self.position.offset).await?;
        if end >= self.position.offset {
            // One message early, to see that it is still the one that was read there.
            let mut subscription =
                Subscription::at(&connection, self.position.offset.saturating_sub(1), self.traffic.prefetch()).await?;
            if self.pass_on(&connection, &mut subscription, end).await? == Stop::Resubscribe {
                return Ok(());
            }
        }
        let restart = self.restart(&connection, end).await?;
        self.deliver(restart).await;
        Ok(())
    }

    /// Where to go on, now that the last message read is gone from its offset.
    ///
    /// Whatever the broker stored before that message was read, and still has, was read too. A stream that was made
    /// again has no such messages; one that lost its newest in a power cut has many, which must not be read twice.
    async fn restart(&self, connection: &StreamConnection, end: u64) -> Result<Delivery, BrokerError> {
        let mut delivery = Delivery::recreated(self.position);
        let Some(read_at) = self.position.read_at else { return Ok(delivery) };
        let offset = find_time(connection, read_at - CLOCK_SKEW_SECONDS).await?.unwrap_or(end);
        if offset < self.position.offset && find_start(connection).await?.is_some_and(|start| start < offset) {
            delivery.gap = Some(Gap::Truncated);
            delivery.next = Position { offset, stamp: self.position.stamp, ..delivery.next };
        }
        Ok(delivery)
    }

    async fn pass_on(
        &mut self,
        connection: &StreamConnection,
        subscription: &mut Subscription,
        mut end: u64,
    ) -> Result<Stop, BrokerError> {
        let mut end_found = Instant::now();
        loop {
            let Some(first) = subscription.next(QUIET).await? else {
                if self.position.offset >= end {
                    connection.confirm_exists().await?;
                    self.deliver(Delivery::empty(self.position, 0)).await;
                }
                continue;
            };
            if first.received.offset < self.position.offset {
                if self.position.fingerprint.is_some_and(|known| known != first.fingerprint) {
                    return Ok(Stop::Replaced);
                }
                continue;
            }
            let (entries, is_full) = self.gather(first, subscription).await?;
            if end_found.elapsed() > LAG_INTERVAL {
                (end, end_found) = (find_end(connection, 0).await?, Instant::now());
            }
            let traffic = self.traffic.after(&entries);
            let fingerprint = entries.last().map_or(0, |entry| entry.fingerprint);
            let stamp = entries.iter().map(|entry| entry.stamp).fold(self.position.stamp, Option::max);
            let messages = entries.into_iter().map(|entry| entry.received).collect();
            let mut delivery = Delivery::new(self.position, messages, fingerprint, end);
            delivery.next.stamp = stamp;
            // Messages can sit in the client's buffer until well after their broker has gone.
            if connection.is_connected() {
                delivery.next.read_at = Some(Timestamp::now().as_second());
            }
            // The stream may have grown since its end was found, and a reader that is told of no lag takes a rest.
            delivery.lag = delivery.lag.max(is_full.into());
            // The broker's own records take up offsets too, so a hole is a loss only if retention has come this far.
            if delivery.gap.is_some()
                && find_start(connection).await?.is_some_and(|start| start <= self.position.offset)
            {
                delivery.gap = None;
            }
            self.deliver(delivery).await;
            if std::mem::replace(&mut self.traffic, traffic).prefetch() != traffic.prefetch() {
                return Ok(Stop::Resubscribe);
            }
        }
    }

    /// `first` and what closely follows it, and whether that filled a read.
    ///
    /// It goes on while the reader has yet to take the last delivery. A pause may only be the round trip that asks a
    /// distant broker for more, and a reader that rests between deliveries would then get one prefetch at a time.
    async fn gather(&self, first: Entry, subscription: &mut Subscription) -> Result<(Vec<Entry>, bool), BrokerError> {
        let mut bytes = first.received.message.body.len();
        let mut entries = vec![first];
        let deadline = Instant::now() + QUIET;
        while bytes < READ_BYTES && entries.len() < READ_MESSAGES && Instant::now() < deadline {
            match subscription.next(LINGER).await? {
                Some(entry) => {
                    bytes += entry.received.message.body.len();
                    entries.push(entry);
                }
                None if self.sender.capacity() > 0 => return Ok((entries, false)),
                None => {}
            }
        }
        Ok((entries, true))
    }

    async fn deliver(&mut self, delivery: Delivery) {
        // Subscribing is not yet progress: a connection can break at the same message every time.
        if delivery.next != self.position || delivery.lag == 0 {
            self.outage.end();
        }
        self.position = delivery.next;
        // This fails only when the reader is gone, which ends the read loop too.
        self.sender.send(Ok(delivery)).await.ok();
    }
}

/// What a stream has been seen to carry.
#[derive(Clone, Copy)]
enum Traffic {
    Unknown,
    OnlyLines,
    Batches,
}

impl Traffic {
    fn after(self, entries: &[Entry]) -> Self {
        let is_batch = |entry: &Entry| entry.is_ours || entry.received.message.body.len() > LARGEST_LINE;
        if matches!(self, Self::Batches) || entries.iter().any(is_batch) { Self::Batches } else { Self::OnlyLines }
    }

    fn prefetch(self) -> u16 {
        if matches!(self, Self::OnlyLines) { PREFETCH_LINES } else { PREFETCH_BATCHES }
    }
}

#[derive(PartialEq)]
enum Stop {
    /// Another message is where the last one was read.
    Replaced,
    /// The prefetch count has changed, and a subscription keeps the one that it began with.
    Resubscribe,
}
