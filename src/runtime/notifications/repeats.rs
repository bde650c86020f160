//! Repeating what is firing to Alertmanager. It keeps alerts only in memory, and resolves one that is not repeated.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::time::Instant;

use super::{Message, Notification, NotificationStatus};
use crate::store::{Op, Store, StoreError};

/// Has a directory for each Alertmanager, with the notifications that it was sent as firing, by id.
const FIRING: &str = "/hotseat/firing-notifications";
const MOST_FIRING: usize = 10_000;
/// If a resolution was dropped from a full queue, nothing else would end its alert.
const REPEAT_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);
const EXPIRED_AT_ONCE: usize = 100;
const ALERTS_PER_REQUEST: usize = 200;

pub(super) struct Repeats {
    directory: String,
    /// By kind and subject.
    firing: BTreeMap<(String, String), Notification>,
    every: Duration,
    due_at: Instant,
}

impl Repeats {
    pub(super) async fn load(store: &Store, notifier: &str, every: Duration) -> Result<Self, StoreError> {
        let directory = format!("{FIRING}/{notifier}");
        store.ensure(&directory).await?;
        store.sync().await?;
        let stored = store.list(&directory).await?.into_iter().filter_map(|(_, entry)| entry.json().ok());
        Ok(Self { directory, firing: stored.map(|it| (key(&it), it)).collect(), every, due_at: Instant::now() })
    }

    /// Takes note of a message that has been delivered. Returns the steps that store what is firing now.
    pub(super) fn record(&mut self, message: &Message) -> Vec<Op> {
        let path = |notification: &Notification| format!("{}/{}", self.directory, notification.id);
        let expired = self.firing.extract_if(.., |_, it| has_expired(it)).take(EXPIRED_AT_ONCE);
        let mut ops: Vec<_> = expired.map(|(_, it)| Op::delete(path(&it))).collect();
        if self.firing.is_empty() {
            self.due_at = Instant::now() + self.every;
        }
        for new in &message.notifications {
            ops.extend(self.firing.remove(&key(new)).map(|old| Op::delete(path(&old))));
            match new.status {
                NotificationStatus::Firing if self.firing.len() < MOST_FIRING => {
                    ops.push(Op::create(path(new), json!(new).to_string()));
                    self.firing.insert(key(new), new.clone());
                }
                NotificationStatus::Firing => {
                    tracing::warn!(
                        subject = new.subject,
                        "{MOST_FIRING} alerts are firing, so this one is not repeated"
                    );
                }
                NotificationStatus::Event | NotificationStatus::Resolved => {}
            }
        }
        ops
    }

    pub(super) fn due_at(&self) -> Option<Instant> {
        (!self.firing.is_empty()).then_some(self.due_at)
    }

    pub(super) fn messages(&self) -> Vec<Message> {
        let firing: Vec<_> = self.firing.values().filter(|it| !has_expired(it)).cloned().collect();
        firing.chunks(ALERTS_PER_REQUEST).map(|some| Message { notifications: some.to_vec() }).collect()
    }

    pub(super) fn on_repeated(&mut self) {
        self.due_at = Instant::now() + self.every;
    }
}

fn key(notification: &Notification) -> (String, String) {
    (notification.kind.clone(), notification.subject.clone())
}

fn has_expired(notification: &Notification) -> bool {
    Timestamp::now().duration_since(notification.time) > REPEAT_FOR
}
