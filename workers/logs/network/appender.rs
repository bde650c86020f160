//! Gathers what many senders push into few, large writes to one stream.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, counter, describe_counter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::lines::{Encoder, Lines};
use super::masks::Masks;
use crate::workers::logs::backend::blocking;
use crate::workers::logs::parse::Mask;
use crate::workers::logs::stream::{self, Full, Message, StreamWriter};
use crate::{Backoff, Node};

const EVENTS: &str = "hotseat_input_events_total";

/// The memory that may wait for the stream. Something larger waits alone.
const QUEUE_BYTES: usize = 8 << 20;
const LEAST_COST: usize = 256;
const WRITE_BYTES: usize = 4 << 20;

/// When nobody waits for an acknowledgement, a small write is put off this long, to share its sync with more.
const LINGER: Duration = Duration::from_millis(25);
const SMALL_WRITE_BYTES: usize = 256 << 10;

const WARN_EVERY: Duration = Duration::from_secs(60);

/// Why events were not appended.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0}")]
    Full(Full),
    #[error("{0}")]
    Unavailable(String),
}

/// What becomes of queued events while the stream takes none.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WhenBlocked {
    /// Their senders are told, and will send them again.
    Refuse,
    /// They are kept, since their senders have forgotten them.
    Wait,
}

/// The way into one stream, for one input.
#[derive(Clone)]
pub(super) struct Appender {
    queue: mpsc::Sender<Submission>,
    room: Arc<Semaphore>,
    refusal: watch::Receiver<Option<Refusal>>,
}

/// Room in the queue.
pub(super) struct Reservation(OwnedSemaphorePermit);

impl Reservation {
    /// Gives back the room that `bytes` do not need.
    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.0.split(self.0.num_permits().saturating_sub(cost(bytes) as usize)));
    }
}

type Outcome = Result<(), Refusal>;

struct Submission {
    sender: IpAddr,
    lines: Lines,
    reservation: Reservation,
    done: Option<oneshot::Sender<Outcome>>,
}

fn cost(bytes: usize) -> u32 {
    bytes.clamp(LEAST_COST, QUEUE_BYTES) as u32
}

pub(super) fn stopping() -> Refusal {
    Refusal::Unavailable("the node is stopping".to_owned())
}

impl Appender {
    /// `input` labels the metrics.
    pub fn start(node: &Node, input: &'static str, stream: &str, mask: Mask, when_blocked: WhenBlocked) -> Self {
        describe_counter!(EVENTS, "Events that this node's network inputs appended to streams.");
        // Reservations fill up before this does.
        let (queue, submissions) = mpsc::channel(QUEUE_BYTES / LEAST_COST);
        let (writer, refusal) = (stream::of(node).writer(stream), watch::Sender::new(None));
        let appender = Self { queue, room: Arc::new(Semaphore::new(QUEUE_BYTES)), refusal: refusal.subscribe() };
        let events = counter!(EVENTS, "input" => input);
        let task =
            WriteLoop { node: node.clone(), input, when_blocked, submissions, writer, refusal, events, warned: None };
        node.spawn(task.run(Encoder::new(stream, Masks::new(node, stream, mask))));
        appender
    }

    /// Why the stream takes nothing just now, if it does not.
    pub fn refusal(&self) -> Option<Refusal> {
        self.refusal.borrow().clone()
    }

    pub async fn reserve(&self, bytes: usize) -> Reservation {
        Reservation(self.room.clone().acquire_many_owned(cost(bytes)).await.expect("the semaphore is never closed"))
    }

    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        self.room.clone().try_acquire_many_owned(cost(bytes)).ok().map(Reservation)
    }

    /// Queues events whose sender expects no acknowledgement.
    pub fn push(&self, reservation: Reservation, sender: IpAddr, lines: Lines) {
        // This fails only once the node has stopped.
        self.queue.try_send(Submission { sender, lines, reservation, done: None }).ok();
    }

    /// Returns once the events are durable. If the future is dropped while they are still queued, they are discarded.
    pub async fn append(&self, reservation: Reservation, sender: IpAddr, lines: Lines) -> Outcome {
        let (done, outcome) = oneshot::channel();
        self.queue.try_send(Submission { sender, lines, reservation, done: Some(done) }).ok();
        outcome.await.unwrap_or(Err(stopping()))
    }

    /// Waits until all that is queued has been dealt with.
    pub async fn flush(&self) {
        let unfinished = ReportLoss;
        self.append(self.reserve(0).await, IpAddr::from([0; 4]), Lines::default()).await.ok();
        std::mem::forget(unfinished);
    }
}

/// Is dropped when a node runs out of time to stop.
struct ReportLoss;

impl Drop for ReportLoss {
    fn drop(&mut self) {
        tracing::error!("the stream took nothing more in time, so messages that were not acknowledged are lost");
    }
}

struct WriteLoop {
    node: Node,
    input: &'static str,
    when_blocked: WhenBlocked,
    submissions: mpsc::Receiver<Submission>,
    writer: Box<dyn StreamWriter>,
    refusal: watch::Sender<Option<Refusal>>,
    events: Counter,
    warned: Option<Instant>,
}

impl WriteLoop {
    async fn run(mut self, mut encoder: Encoder) {
        while let Some(mut batch) = self.gather().await {
            self.wait_for_room(&mut batch).await;
            // A sender that has hung up will send its events again.
            batch.retain(|submission| !submission.done.as_ref().is_some_and(oneshot::Sender::is_closed));
            let count: usize = batch.iter().map(|submission| submission.lines.events.len()).sum();
            let (received, waiting): (Vec<_>, Vec<_>) =
                batch.into_iter().map(|one| ((one.sender, one.lines), (one.done, one.reservation))).unzip();
            let messages;
            (messages, encoder) = blocking(move || (encoder.encode(received), encoder)).await;
            let outcome = if messages.is_empty() { Ok(()) } else { self.publish(messages).await };
            self.events.increment(if outcome.is_ok() { count as u64 } else { 0 });
            for done in waiting.into_iter().filter_map(|(done, _)| done) {
                done.send(outcome.clone()).ok();
            }
        }
    }

    async fn gather(&mut self) -> Option<Vec<Submission>> {
        let first = self.submissions.recv().await?;
        let (mut bytes, mut may_linger, mut batch) = (first.lines.memory(), first.done.is_none(), vec![first]);
        while bytes < WRITE_BYTES {
            match self.submissions.try_recv() {
                Ok(next) => bytes += batch.push_mut(next).lines.memory(),
                Err(_) if std::mem::take(&mut may_linger) && bytes < SMALL_WRITE_BYTES => sleep(LINGER).await,
                Err(_) => break,
            }
        }
        Some(batch)
    }

    async fn wait_for_room(&mut self, batch: &mut Vec<Submission>) {
        let (node, mut backoff) = (self.node.clone(), backoff());
        loop {
            let refusal = match self.writer.make_room().await {
                Ok(None) => break,
                Ok(Some(full)) => Refusal::Full(full),
                Err(error) => Refusal::Unavailable(error.to_string()),
            };
            self.warn(&refusal);
            self.refusal.send_replace(Some(refusal.clone()));
            if self.when_blocked == WhenBlocked::Refuse {
                let queued = std::iter::from_fn(|| self.submissions.try_recv().ok());
                for done in batch.drain(..).chain(queued).filter_map(|submission| submission.done) {
                    done.send(Err(refusal.clone())).ok();
                }
            }
            // A node that stops would lose what it holds, so it overfills the stream if it can.
            if node.until_stopping(backoff.wait()).await.is_none() {
                break;
            }
        }
        self.refusal.send_replace(None);
    }

    async fn publish(&mut self, mut messages: Vec<Message>) -> Outcome {
        let mut backoff = backoff();
        loop {
            let will_retry = self.when_blocked == WhenBlocked::Wait;
            let attempt = if will_retry { messages.clone() } else { std::mem::take(&mut messages) };
            let on_full = |full: &Full| drop(self.refusal.send_replace(Some(Refusal::Full(full.clone()))));
            let published = self.writer.publish(attempt, &on_full).await;
            self.refusal.send_replace(None);
            let Err(error) = published else { return Ok(()) };
            let refusal = Refusal::Unavailable(error.to_string());
            self.warn(&refusal);
            if !will_retry {
                return Err(refusal);
            }
            backoff.wait().await;
        }
    }

    fn warn(&mut self, refusal: &Refusal) {
        if self.warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            tracing::warn!(input = self.input, "senders are held back: {refusal}");
            self.warned = Some(Instant::now());
        }
    }
}

fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(20), Duration::from_secs(1))
}
