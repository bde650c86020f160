//! How any node hands work to the admin: through the store, so that it waits out a failover.
//!
//! ZooKeeper takes only a few hundred writes a second one at a time, so requests that arrive together share one.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{
    ids::Ids,
    layout::{self, FULL, FullQueues, INBOX, KEYS, KeyClaim, to_json},
    run::{Run, State},
    upgrade::{OlderNode, QUEUES_AND_FLOWS, require_protocol},
};
use crate::{
    ApiError, Node,
    store::{Op, Refusal, Store, StoreError},
};

const WAITING_REQUESTS: usize = 4_096;
const STORE_WITHIN: Duration = Duration::from_secs(15);
/// Of the largest size, so many still fit one transaction.
const MESSAGES_PER_ENTRY: usize = 64;
const MOST_ENTRIES: usize = 10_000;
const COUNT_EVERY: Duration = Duration::from_secs(1);
const MOST_KEYS: usize = 100_000;
/// Keys take longer to list than the inbox does.
const COUNT_KEYS_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Message {
    Trigger(Box<Run>),
    Callback {
        run: u64,
        state: State,
        message: Option<String>,
    },
    Kill {
        job: String,
        run: Option<u64>,
    },
    /// One run that ended badly, or all of a job's that had given up by the time `before`.
    Retry {
        job: String,
        run: Option<u64>,
        before: Timestamp,
    },
    /// A node has stopped in order, and has stored the result of every run that it started.
    Stopped {
        owner: String,
    },
}

impl Message {
    /// The oldest [protocol](crate::Cluster::PROTOCOL) whose admin handles it correctly.
    fn protocol(&self) -> u32 {
        match self {
            Self::Trigger(run) if run.not_before.or(run.key_until).is_some() => QUEUES_AND_FLOWS,
            Self::Trigger(_) | Self::Callback { .. } | Self::Kill { .. } => 0,
            Self::Retry { .. } | Self::Stopped { .. } => QUEUES_AND_FLOWS,
        }
    }

    /// Reads an inbox entry into the messages that this release knows, and those that a newer one wrote.
    pub(super) fn read_all(entry: &[u8]) -> serde_json::Result<(Vec<Self>, Vec<Box<RawValue>>)> {
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        for message in serde_json::from_slice::<Vec<&RawValue>>(entry)? {
            match serde_json::from_str(message.get()) {
                Ok(message) => known.push(message),
                Err(_) => unknown.push(message.to_owned()),
            }
        }
        Ok((known, unknown))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum InboxError {
    #[error("a run was already triggered with this key")]
    KeyTaken,
    #[error("too many requests are waiting for the store; try again later")]
    Busy,
    #[error("{MOST_ENTRIES} requests are waiting for an admin; see `hotseat status` for why jobs/admin is not running")]
    Full,
    #[error("the queue is full: {0}; try again once some have run")]
    QueueFull(String),
    #[error("{MOST_KEYS} keys are in use, which is the limit; give keys a shorter lifetime")]
    TooManyKeys,
    #[error(transparent)]
    OlderNode(#[from] OlderNode),
    #[error("the node is stopping; try another")]
    Stopping,
    #[error("the store did not answer, so the request may or may not be stored; a key makes a trigger safe to repeat")]
    InDoubt,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<InboxError> for ApiError {
    fn from(error: InboxError) -> Self {
        let status = match error {
            InboxError::QueueFull(_) | InboxError::TooManyKeys => StatusCode::TOO_MANY_REQUESTS,
            InboxError::OlderNode(_) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

pub(super) struct Inbox(mpsc::Sender<Request>);

struct Request {
    message: Message,
    stored: oneshot::Sender<Result<(), InboxError>>,
}

impl Inbox {
    pub(super) fn open(node: &Node) -> Self {
        let (inbox, requests) = mpsc::channel(WAITING_REQUESTS);
        let writer = Writer { node: node.clone(), entries: 0, full: FullQueues::default(), counted: None, keys: None };
        node.spawn(writer.serve(requests));
        Self(inbox)
    }

    /// Resolves once the message is stored.
    pub(super) async fn post(node: &Node, message: Message) -> Result<(), InboxError> {
        let inbox = node.state::<Self>().ok_or(InboxError::Stopping)?;
        require_protocol(&node.cluster(), message.protocol())?;
        let (stored, answer) = oneshot::channel();
        inbox.0.try_send(Request { message, stored }).map_err(|_| InboxError::Busy)?;
        timeout(STORE_WITHIN, answer).await.ok().and_then(Result::ok).ok_or(InboxError::InDoubt)?
    }
}

pub(super) async fn fresh_ids(node: &Node) -> Result<Arc<Ids>, InboxError> {
    let ids = node.state::<Ids>().ok_or(InboxError::Stopping)?;
    let renewed = timeout(STORE_WITHIN, ids.renew(node.store())).await;
    renewed.map_err(|_| StoreError::Unreachable("the store".to_owned()))??;
    Ok(ids)
}

/// The runs that were triggered, but that no admin has taken in yet.
pub(super) async fn waiting_runs(store: &Store) -> Result<Vec<Run>, StoreError> {
    let entries = store.list(INBOX).await?;
    let messages =
        entries.iter().filter_map(|(_, entry)| Message::read_all(&entry.data).ok()).flat_map(|(known, _)| known);
    Ok(messages.filter_map(|message| if let Message::Trigger(run) = message { Some(*run) } else { None }).collect())
}

struct Writer {
    node: Node,
    /// How many entries the inbox had when it was last counted.
    entries: usize,
    full: FullQueues,
    counted: Option<Instant>,
    /// How many keys there were, and when.
    keys: Option<(usize, Instant)>,
}

impl Writer {
    async fn serve(mut self, mut requests: mpsc::Receiver<Request>) {
        let (mut batch, mut repeats) = (Vec::new(), Vec::new());
        while requests.recv_many(&mut batch, MESSAGES_PER_ENTRY).await > 0 {
            let outcome = self.write(&mut batch, &mut repeats).await;
            for request in batch.drain(..) {
                let _ = request.stored.send(outcome.clone());
            }
            // Only now, since the trigger that took the key may be in this very batch.
            for request in repeats.drain(..) {
                let _ = request.stored.send(outcome.clone().and(Err(InboxError::KeyTaken)));
            }
        }
    }

    /// A trigger whose key is taken is moved to `repeats`.
    async fn write(&mut self, batch: &mut Vec<Request>, repeats: &mut Vec<Request>) -> Result<(), InboxError> {
        self.check_room(batch).await?;
        let name = fresh_ids(&self.node).await?.next(Timestamp::now());
        // Whoever gave up waiting during an outage would not expect a run long afterwards.
        batch.retain(|request| !request.stored.is_closed());
        // The versions of keys that were found expired, and are to be taken over.
        let mut expired = HashMap::new();
        while !batch.is_empty() {
            let messages: Vec<_> = batch.iter().map(|request| &request.message).collect();
            let claims =
                messages.iter().enumerate().filter_map(|(place, message)| Some((place, claim_key(message, &expired)?)));
            let (keyed, mut ops): (Vec<usize>, Vec<Op>) = claims.unzip();
            ops.push(Op::create(format!("{INBOX}/{name:016}"), to_json(&messages)));
            match self.node.store().transact(&ops).await {
                Ok(_) => break,
                Err(StoreError::Refused { index, path, refusal: Refusal::Exists | Refusal::Changed })
                    if index < keyed.len() =>
                {
                    let claim = self.node.store().get(&path).await?;
                    let claim = claim.filter(|entry| entry.json().is_ok_and(KeyClaim::has_expired));
                    // A second refusal at the same version means that an earlier trigger of this batch takes it over.
                    if claim.is_none_or(|entry| expired.insert(path, entry.version) == Some(entry.version)) {
                        repeats.push(batch.remove(keyed[index]));
                    }
                }
                Err(StoreError::Refused { path, refusal: Refusal::Missing, .. }) if expired.remove(&path).is_some() => {
                }
                Err(StoreError::Refused { refusal: Refusal::Missing, .. }) => {
                    tokio::try_join!(self.node.store().ensure(INBOX), self.node.store().ensure(KEYS))?;
                }
                Err(StoreError::OutcomeUnknown(_) | StoreError::SessionEnded) => return Err(InboxError::InDoubt),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Answers the triggers for which there is no room, and takes them out of `batch`.
    async fn check_room(&mut self, batch: &mut Vec<Request>) -> Result<(), InboxError> {
        let store = self.node.store();
        if self.counted.is_none_or(|counted| counted.elapsed() >= COUNT_EVERY) {
            let (entries, full) = tokio::try_join!(store.children(INBOX), store.get(FULL))?;
            (self.entries, self.full) = (entries.len(), full.and_then(|entry| entry.json().ok()).unwrap_or_default());
            self.counted = Some(Instant::now());
        }
        if self.entries >= MOST_ENTRIES {
            return Err(InboxError::Full);
        }
        for request in std::mem::take(batch) {
            match self.refusal(&request.message).await {
                Some(refusal) => drop(request.stored.send(Err(refusal))),
                None => batch.push(request),
            }
        }
        Ok(())
    }

    async fn refusal(&mut self, message: &Message) -> Option<InboxError> {
        let Message::Trigger(run) = message else { return None };
        if run.key_until.is_some() && self.keys.is_none_or(|(_, counted)| counted.elapsed() >= COUNT_KEYS_EVERY) {
            match self.node.store().children(KEYS).await {
                Ok(keys) => self.keys = Some((keys.len(), Instant::now())),
                Err(error) => return Some(error.into()),
            }
        }
        match self.full.all.as_ref().or(self.full.jobs.get(&run.job)) {
            Some(limit) => Some(InboxError::QueueFull(limit.clone())),
            None => {
                run.key_until.and(self.keys).filter(|(keys, _)| *keys >= MOST_KEYS).map(|_| InboxError::TooManyKeys)
            }
        }
    }
}

fn claim_key(message: &Message, expired: &HashMap<String, i32>) -> Option<Op> {
    let Message::Trigger(run) = message else { return None };
    let path = layout::key(&run.job, run.key.as_ref()?);
    let claim =
        to_json(&run.key_until.map_or(KeyClaim::WithRun(run.id), |until| KeyClaim::Until { run: run.id, until }));
    Some(match expired.get(&path) {
        Some(version) => Op::set(path, claim).at_version(*version),
        None => Op::create(path, claim),
    })
}
