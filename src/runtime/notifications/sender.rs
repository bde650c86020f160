//! The elected task of one notifier.
//!
//! It moves notifications from the queue into its checkpoint, in one transaction, and takes a message out of the
//! checkpoint only once that has been delivered. So a successor sends the same message again, with the same id.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Message, Notifiers, QUEUE, task_watch::TaskWatch};
use crate::{
    catalog::ValidationContext,
    config::{Problem, Settings},
    election::Report,
    runtime::{Failure, Term, Worker},
    store::{Backoff, Op, PIPELINE},
};

/// How long the first notification after a quiet time waits for others that have the same cause.
const GATHER: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_mins(5);
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// The term then ends, so that another node can try.
const MOST_FAILURES: usize = 8;

pub(crate) struct Sender;

/// Delivers one notifier's messages. Nodes make a task for each notifier in their settings.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Outbox {
    /// It may have been sent, so it takes no more.
    sending: Message,
    gathering: Message,
    failed_tasks: BTreeSet<String>,
}

impl Worker for Sender {
    const GROUP: &'static str = "notifiers";
    type Config = Config;
    type Checkpoint = Outbox;

    async fn run(&self, _: Config, mut term: Term<Outbox>) -> Result<(), Failure> {
        let node = term.node().clone();
        let notifier =
            Notifiers::find(node.settings(), term.name()).ok_or_else(|| Failure::retry(missing(term.name())))?;
        let (mut tasks, mut pace) = (TaskWatch::new(*notifier.tasks_after), Pace::new(*notifier.gap));
        let (mut failures, mut report, prefix) = (0, Report::default(), format!("{}@", term.name()));
        let (mut queued, mut arrival) = node.store().watch_children(QUEUE).await?;
        while !term.is_stopping() {
            let mut outbox = term.checkpoint().clone();
            queued.retain(|name| name.starts_with(&prefix));
            let taken = take(&term, &mut queued, &mut outbox.gathering).await?;
            if notifier.cluster {
                tasks.look(&node, &mut outbox.failed_tasks, &mut outbox.gathering).await?;
            }
            if outbox.sending.is_empty() && pace.is_due(&outbox.gathering) {
                outbox.sending = std::mem::take(&mut outbox.gathering);
            }
            let has_taken = !taken.is_empty();
            if has_taken || outbox != *term.checkpoint() {
                term.commit_with(outbox.clone(), taken).await?;
            }
            if !outbox.sending.is_empty() && pace.retry_at <= Instant::now() {
                let Some(delivered) = term.until_stopped(notifier.deliver(&outbox.sending, node.url())).await else {
                    break;
                };
                report.notes = Vec::from_iter(delivered.as_ref().err().map(|cause| format!("cannot deliver: {cause}")));
                match delivered {
                    Ok(()) => {
                        (failures, outbox.sending) = (0, Message::default());
                        pace.on_sent();
                        term.commit(outbox.clone()).await?;
                    }
                    Err(_) if failures + 1 == MOST_FAILURES => return Err(Failure::retry(&report.notes[0])),
                    Err(cause) => {
                        tracing::warn!(notifier = term.name(), cause, "cannot deliver a notification");
                        failures += 1;
                        pace.retry_at = Instant::now() + pace.retries.next_delay();
                    }
                }
            }
            report.lag =
                Some((outbox.sending.notifications.len() + outbox.gathering.notifications.len() + queued.len()) as u64);
            term.report(report.clone());
            if has_taken && !queued.is_empty() {
                continue;
            }
            tokio::select! {
                () = term.stopped() => {}
                () = sleep_until(pace.next_look(&outbox)) => {}
                () = &mut arrival => {
                    // A storm is listed in large steps.
                    sleep(Duration::from_millis(50)).await;
                    (queued, arrival) = node.store().watch_children(QUEUE).await?;
                }
            }
        }
        Ok(())
    }

    fn check(&self, _: &Config, context: &ValidationContext<'_>) -> Result<(), Problem> {
        let lacks_it = context.settings().is_some_and(|settings| Notifiers::find(settings, context.name()).is_none());
        if lacks_it && context.runs_here() { Err(Problem::new("", missing(context.name()))) } else { Ok(()) }
    }

    fn runs_on(&self, settings: &Settings) -> bool {
        settings.get::<Notifiers>().is_some()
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

/// When to send. The gap between messages doubles for as long as each is followed by more, so a storm makes only a few.
struct Pace {
    least_gap: Duration,
    gap: Duration,
    sent_at: Option<Instant>,
    /// When the message that is being gathered is due.
    due_at: Option<Instant>,
    retry_at: Instant,
    retries: Backoff,
}

impl Pace {
    fn new(gap: Duration) -> Self {
        let retries = Backoff::new(Duration::from_secs(1), Duration::from_mins(1));
        Self { least_gap: gap, gap, sent_at: None, due_at: None, retry_at: Instant::now(), retries }
    }

    fn is_due(&mut self, gathering: &Message) -> bool {
        let now = Instant::now();
        if self.due_at.is_none() && !gathering.is_empty() {
            let gap_ends = self.sent_at.map(|time| time + self.gap).filter(|time| *time > now);
            self.due_at = Some(gap_ends.unwrap_or(now + GATHER.min(self.least_gap)));
            self.gap = if gap_ends.is_some() { LONGEST_GAP.min(self.gap * 2) } else { self.least_gap };
        }
        // Waiting longer would not make a full message say more.
        let cannot_grow = gathering.is_full() && self.sent_at.is_none_or(|time| time + self.least_gap <= now);
        self.due_at.take_if(|time| *time <= now || cannot_grow).is_some()
    }

    fn on_sent(&mut self) {
        self.sent_at = Some(Instant::now());
        self.retries.reset();
    }

    fn next_look(&self, outbox: &Outbox) -> Instant {
        let next = if outbox.sending.is_empty() { self.due_at } else { Some(self.retry_at) };
        next.into_iter().fold(Instant::now() + LOOK_EVERY, Instant::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Notification;

    #[tokio::test(start_paused = true)]
    async fn an_hours_storm_makes_a_few_messages_and_the_next_after_a_quiet_time_is_prompt() {
        let (mut pace, message) = (Pace::new(Duration::from_secs(10)), Message::of(Notification::event("", "", "")));
        let mut sent = 0;
        for _ in 0..3_600 {
            if pace.is_due(&message) {
                pace.on_sent();
                sent += 1;
            }
            sleep(Duration::from_secs(1)).await;
        }
        assert!((12..20).contains(&sent), "{sent}");
        sleep(LONGEST_GAP).await;
        assert!(pace.is_due(&message));
        pace.on_sent();
        sleep(LONGEST_GAP).await;
        assert!(!pace.is_due(&message));
        sleep(GATHER).await;
        assert!(pace.is_due(&message));
    }
}
