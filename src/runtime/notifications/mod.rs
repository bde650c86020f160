//! Telling people that something has gone wrong.
//!
//! Whoever decides on a notification stores it in the same transaction as that decision. Each notifier has an elected
//! task, which gathers its notifications into messages and delivers each message at least once.

mod email;
mod message;
mod repeats;
mod schedule;
mod sender;
mod settings;
mod task_watch;
mod webhook;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) use self::{message::Message, sender::Sender, settings::Notifiers};
use super::{Node, Worker};
use crate::{
    catalog::{CatalogError, DefinitionId, ValidationContext},
    config::{Problem, Settings, check_name, random_hex, shorten},
    store::{Op, Store, StoreError},
};

/// Its children are named `NOTIFIER@ID`, so that storing one never depends on a znode for its notifier.
const QUEUE: &str = "/hotseat/notifications";
const MOST_QUEUED: usize = 10_000;
const TRIM_EVERY: Duration = Duration::from_secs(30);
const MOST_NOTIFIERS: usize = 8;

/// Whether this node leads a notifier, and so must notice a failure on any node.
pub(super) fn is_sent_from(node: &Node) -> bool {
    node.groups().iter().any(|group| group.name == Sender::GROUP && group.worker_counts().0 > 0)
}

/// A message for people, delivered by webhook or e-mail. Its text is cut to a few lines, and is never read as markup.
///
/// ```
/// # use hotseat::{Failure, Notification, Term};
/// # async fn example(mut term: Term<u64>, notify: Vec<String>) -> Result<(), Failure> {
/// let late = Notification::event("orderLate", "orders/17", "order 17 is an hour late").link("/orders/17");
/// term.commit_with(17, late.store_for(&notify)).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Notification {
    id: String,
    kind: String,
    subject: String,
    status: NotificationStatus,
    summary: String,
    details: Vec<String>,
    link: Option<String>,
    time: Timestamp,
    /// How many events of this kind and subject it stands for. The text is that of the first.
    count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum NotificationStatus {
    Event,
    Firing,
    Resolved,
}

/// Why a message was not delivered. It holds no secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DeliveryError {
    /// The receiver has read the request and turned it down, as it would again.
    #[error("{0}")]
    Refused(String),
    /// The receiver is unreachable, busy or broken.
    #[error("{0}")]
    Unavailable(String),
}

impl Notification {
    /// Creates a notification of a one-time event. Events with the same `kind` and `subject` that come close together
    /// are merged into one, with a count.
    pub fn event(kind: &str, subject: &str, summary: &str) -> Self {
        let (kind, subject, summary) = (one_line(kind, 64), one_line(subject, 400), one_line(summary, 400));
        let (id, time) = (format!("{:013}{}", Timestamp::now().as_millisecond(), random_hex(6)), Timestamp::now());
        Self {
            id,
            kind,
            subject,
            status: NotificationStatus::Event,
            summary,
            details: Vec::new(),
            link: None,
            time,
            count: 1,
        }
    }

    /// Creates a notification that a problem has begun.
    pub fn firing(kind: &str, subject: &str, summary: &str) -> Self {
        Self { status: NotificationStatus::Firing, ..Self::event(kind, subject, summary) }
    }

    /// Creates a notification that the problem with the same `kind` and `subject` has ended.
    pub fn resolved(kind: &str, subject: &str, summary: &str) -> Self {
        Self { status: NotificationStatus::Resolved, ..Self::event(kind, subject, summary) }
    }

    /// Adds detail lines, such as an error or lines of a log. The first five are kept.
    pub fn details(mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.details = lines.into_iter().take(5).map(|line| one_line(line.as_ref(), 300)).collect();
        self
    }

    /// Adds a link to a page of the console, given as an escaped path. A path of over 1,000 bytes is left out.
    pub fn link(self, path: impl Into<String>) -> Self {
        Self { link: Some(path.into()).filter(|path| path.len() <= 1_000), ..self }
    }

    /// Returns the steps that store the notification for each of `notifiers`. Pass them to
    /// [`Term::commit_with`](crate::Term::commit_with), in the commit that records the event.
    pub fn store_for(&self, notifiers: &[String]) -> Vec<Op> {
        let mut names: Vec<_> =
            notifiers.iter().filter(|name| check_name(name).is_ok()).map(|name| name.to_lowercase()).collect();
        names.sort();
        names.dedup();
        let store = |name: &String| Op::create(format!("{QUEUE}/{name}@{}", self.id), json!(self).to_string());
        names.iter().take(MOST_NOTIFIERS).map(store).collect()
    }

    /// Lists the notifiers whose `cluster` setting is on. They get what no definition routes, such as a failed task.
    pub fn cluster_notifiers(settings: &Settings) -> Vec<String> {
        let all = settings.get::<Notifiers>().into_iter().flat_map(|notifiers| &notifiers.0);
        all.filter(|(_, notifier)| notifier.cluster).map(|(name, _)| name.clone()).collect()
    }

    /// Validates the `notify` key of a definition: each name must be a notifier that some node has.
    pub fn check_notifiers(notifiers: &[String], context: &ValidationContext<'_>) -> Result<(), Problem> {
        if notifiers.len() > MOST_NOTIFIERS {
            return Err(Problem::new("notify", format!("must name at most {MOST_NOTIFIERS} notifiers")));
        }
        let Some((catalog, settings)) = context.catalog().zip(context.settings()) else { return Ok(()) };
        let is_known = |name: &&String| {
            Notifiers::find(settings, name).is_some()
                || catalog.copy_of(&DefinitionId::task(Sender::GROUP, &name.to_lowercase())).is_some()
        };
        notifiers.iter().find(|name| !is_known(name)).map_or(Ok(()), |name| {
            Err(Problem::new(
                "notify",
                format!("there is no notifier `{name}`; add [notifiers.{name}] to the nodes' settings"),
            ))
        })
    }
}

fn one_line(text: &str, bytes: usize) -> String {
    shorten(text.trim(), bytes).replace(char::is_control, " ")
}

/// Makes a task for each of this node's notifiers.
pub(crate) async fn join(node: &Node) -> Result<(), CatalogError> {
    node.store().ensure(QUEUE).await?;
    for name in node.settings().get::<Notifiers>().into_iter().flat_map(|notifiers| notifiers.0.keys()) {
        node.catalog().ensure_task(Sender::GROUP, &name.to_lowercase(), json!({})).await?;
    }
    // Every node does this, since the queue grows when no notifier's task is running.
    let store = node.store().clone();
    node.spawn(async move {
        loop {
            tokio::time::sleep(TRIM_EVERY).await;
            if let Err(error) = trim(&store).await {
                error.log("cannot trim", QUEUE);
            }
        }
    });
    Ok(())
}

async fn trim(store: &Store) -> Result<(), StoreError> {
    let names = store.children(QUEUE).await?;
    let notifier = |name: &str| name.split('@').next().unwrap_or_default().to_owned();
    for queued in names.chunk_by(|one, other| notifier(one) == notifier(other)) {
        for oldest in queued[..queued.len().saturating_sub(MOST_QUEUED)].chunks(1_000) {
            store
                .transact(&oldest.iter().map(|name| Op::delete(format!("{QUEUE}/{name}"))).collect::<Vec<_>>())
                .await?;
            let (notifier, dropped) = (notifier(&oldest[0]), oldest.len());
            tracing::warn!(
                notifier,
                dropped,
                "{MOST_QUEUED} notifications are undelivered, so the oldest were dropped"
            );
        }
    }
    Ok(())
}
