//! The elected task of one notifier.
//!
//! It moves notifications from the queue into its checkpoint, in one transaction, and takes a message out of the
//! checkpoint only once that has been delivered. So a successor sends the same message again, with the same id.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::try_join_all;
use metrics::{Counter, counter, describe_counter};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    DeliveryError, Message, Notifiers, QUEUE, repeats::Repeats, schedule::SendSchedule, settings::Notifier,
    task_watch::TaskWatch,
};
use crate::{
    catalog::ValidationContext,
    config::{Problem, Settings},
    election::Report,
    runtime::{Failure, Term, Worker},
    store::{Backoff, Op, PIPELINE},
};

const CHECK_TASKS_EVERY: Duration = Duration::from_secs(2);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(1));
/// The term then ends, so that another node can try.
const MOST_FAILURES: usize = 8;
/// After this many, a refusal may be of the message's text, and must not hold up later messages for ever.
const FAILURES_BEFORE_REDUCING: usize = 2;
/// How long a delivery may go on once the term is stopping. The successor repeats one that is cut short.
const FINISH_WITHIN: Duration = Duration::from_secs(2);

const DELIVERIES: &str = "hotseat_notification_deliveries_total";

pub(crate) struct Sender;

/// Delivers one notifier's messages. Nodes make a task for each notifier in their settings.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Outbox {
    /// It may have been sent, so it takes no more.
    sending: Message,
    pending: Message,
    failed_tasks: BTreeSet<String>,
}

impl Worker for Sender {
    const GROUP: &'static str = "notifiers";
    type Config = Config;
    type Checkpoint = Outbox;

    async fn run(&self, _: Config, term: Term<Outbox>) -> Result<(), Failure> {
        let node = term.node().clone();
        let notifier =
            Notifiers::find(node.settings(), term.name()).ok_or_else(|| Failure::retry(missing(term.name())))?;
        let repeats = match notifier.repeats_every() {
            Some(every) => Some(Repeats::load(node.store(), term.name(), every).await?),
            None => None,
        };
        let (schedule, retry_at) = (SendSchedule::new(*notifier.gap), Instant::now());
        SenderLoop { term, notifier, schedule, repeats, errors: Vec::new(), retries: RETRIES, retry_at }.run().await
    }

    fn check(&self, _: &Config, context: &ValidationContext<'_>) -> Result<(), Problem> {
        let lacks_it = context.settings().is_some_and(|settings| Notifiers::find(settings, context.name()).is_none());
        if lacks_it && context.runs_here() { Err(Problem::new("", missing(context.name()))) } else { Ok(()) }
    }

    fn runs_on(&self, settings: &Settings) -> bool {
        settings.get::<Notifiers>().is_some()
    }
}

struct SenderLoop<'a> {
    term: Term<Outbox>,
    notifier: &'a Notifier,
    schedule: SendSchedule,
    repeats: Option<Repeats>,
    /// Of the attempts since the last one that succeeded.
    errors: Vec<String>,
    retries: Backoff,
    retry_at: Instant,
}

impl SenderLoop<'_> {
    async fn run(mut self) -> Result<(), Failure> {
        let (node, prefix) = (self.term.node().clone(), format!("{}@", self.term.name()));
        describe_counter!(DELIVERIES, "Attempts to deliver a notifier's message, by outcome.");
        for outcome in ["sent", "failed"] {
            self.deliveries(outcome).increment(0);
        }
        let mut tasks = TaskWatch::new(*self.notifier.tasks_after);
        let (mut queued, mut arrival) = node.store().watch_children(QUEUE).await?;
        while !self.term.is_stopping() {
            let mut outbox = self.term.checkpoint().clone();
            queued.retain(|name| name.starts_with(&prefix));
            let taken = take(&self.term, &mut queued, &mut outbox.pending).await?;
            if self.notifier.cluster {
                tasks.collect_changes(&node, &mut outbox.failed_tasks, &mut outbox.pending).await?;
            }
            if outbox.sending.is_empty() && self.schedule.is_due(&outbox.pending) {
                outbox.sending = std::mem::take(&mut outbox.pending);
            }
            let has_taken = !taken.is_empty();
            if has_taken || outbox != *self.term.checkpoint() {
                self.term.commit_with(outbox, taken).await?;
            }
            if self.next_attempt().is_some_and(|time| time <= Instant::now()) {
                self.attempt().await?;
            }
            self.report(queued.len());
            if has_taken && !queued.is_empty() {
                continue;
            }
            let times = self.next_attempt().into_iter().chain(self.schedule.due_at);
            tokio::select! {
                () = self.term.stopped() => {}
                () = sleep_until(times.fold(Instant::now() + CHECK_TASKS_EVERY, Instant::min)) => {}
                () = &mut arrival => {
                    // A storm is listed in large steps.
                    sleep(Duration::from_millis(50)).await;
                    (queued, arrival) = node.store().watch_children(QUEUE).await?;
                }
            }
        }
        Ok(())
    }

    fn next_attempt(&self) -> Option<Instant> {
        if self.term.checkpoint().sending.is_empty() {
            self.repeats.as_ref()?.due_at().map(|time| time.max(self.retry_at))
        } else {
            Some(self.retry_at)
        }
    }

    /// Sends the message in the checkpoint, or else the repeats.
    async fn attempt(&mut self) -> Result<(), Failure> {
        let mut outbox = self.term.checkpoint().clone();
        let message = std::mem::take(&mut outbox.sending);
        let delivered = tokio::select! {
            delivered = async { if message.is_empty() { self.repeat().await } else { self.send(&message).await } } => delivered,
            () = async { self.term.stopped().await; sleep(FINISH_WITHIN).await } => return Ok(()),
        };
        self.deliveries(if delivered.is_ok() { "sent" } else { "failed" }).increment(1);
        if let Err(error) = delivered {
            tracing::warn!(notifier = self.term.name(), %error, "cannot deliver a notification");
            self.errors.push(format!("cannot deliver: {error}"));
            self.retry_at = Instant::now() + self.retries.next_delay();
            return self.errors.get(MOST_FAILURES - 1).map_or(Ok(()), |last| Err(Failure::retry(last)));
        }
        (self.errors, self.retries) = (Vec::new(), RETRIES);
        if message.is_empty() {
            self.repeats.iter_mut().for_each(Repeats::on_repeated);
            return Ok(());
        }
        self.schedule.on_sent();
        let firing = self.repeats.as_mut().map(|repeats| repeats.record(&message));
        Ok(self.term.commit_with(outbox, firing.unwrap_or_default()).await?)
    }

    /// A receiver that refuses the message and then takes a reduced one has objected to its text.
    async fn send(&self, message: &Message) -> Result<(), DeliveryError> {
        let console = self.term.node().url();
        let cause = match self.notifier.deliver(message, console).await {
            Err(DeliveryError::Refused(cause)) if self.errors.len() >= FAILURES_BEFORE_REDUCING => cause,
            delivered => return delivered,
        };
        match self.notifier.deliver(&message.without_details(), console).await {
            Err(DeliveryError::Refused(_)) => {
                self.notifier.deliver(&message.refusal_notice(self.term.node().name()), console).await?;
            }
            delivered => delivered?,
        }
        let (notifier, text) = (self.term.name(), message.text(usize::MAX));
        tracing::error!(notifier, cause, text, "a message was refused, and was delivered in a reduced form");
        Ok(())
    }

    async fn repeat(&self) -> Result<(), DeliveryError> {
        for message in self.repeats.as_ref().map(Repeats::messages).unwrap_or_default() {
            self.send(&message).await?;
        }
        Ok(())
    }

    fn deliveries(&self, outcome: &'static str) -> Counter {
        counter!(DELIVERIES, "notifier" => self.term.name().to_owned(), "outcome" => outcome)
    }

    fn report(&self, queued: usize) {
        let Outbox { sending, pending, .. } = self.term.checkpoint();
        let lag = Some((sending.notifications.len() + pending.notifications.len() + queued) as u64);
        self.term.report(Report { lag, notes: Vec::from_iter(self.errors.last().cloned()), ..Report::default() });
    }
}

fn missing(name: &str) -> String {
    format!("this node's settings have no [notifiers.{name}]")
}

/// Moves the oldest of `queued` into `message` while they fit, and returns the steps that remove them from the store.
async fn take(term: &Term<Outbox>, queued: &mut Vec<String>, message: &mut Message) -> Result<Vec<Op>, Failure> {
    let (store, mut deletes, mut done) = (term.node().store(), Vec::new(), 0);
    let paths: Vec<_> = queued.iter().take(PIPELINE).map(|name| format!("{QUEUE}/{name}")).collect();
    if !paths.is_empty() {
        // The listing and the last commit may have gone through other sessions.
        store.sync().await?;
    }
    for (path, entry) in paths.iter().zip(try_join_all(paths.iter().map(|path| store.get(path))).await?) {
        match entry.as_ref().map(|entry| entry.json()) {
            Some(Ok(notification)) => {
                let fits = message.add(notification);
                if !fits {
                    break;
                }
            }
            Some(Err(error)) => tracing::warn!(path, %error, "dropping a znode that is not a notification"),
            None => {}
        }
        deletes.extend(entry.map(|_| Op::delete(path)));
        done += 1;
    }
    queued.drain(..done);
    Ok(deletes)
}
