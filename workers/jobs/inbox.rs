//! How any node hands work to the admin: through the store, so that it waits out a failover.
//!
//! ZooKeeper takes only a few hundred writes a second one at a time, so requests that arrive together share one.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::{
    sync::{mpsc, oneshot},
    time::{timeout, timeout_at},
};

use super::{
    ids::Ids,
    run::{Run, State},
    upgrade::{OlderNode, QUEUES_AND_FLOWS, require_protocol},
    znodes::{self, FULL, FullQueues, INBOX, KEYS, KeyClaim, to_json},
};
use crate::{
    ApiError, Node,
    store::{Entry, Op, Refusal, Store, StoreError},
};

const WAITING_REQUESTS: usize = 4_096;
const STORE_WITHIN: Duration = Duration::from_secs(15);
/// An entry takes no further message beyond this size.
const ENTRY_BYTES: usize = 128 << 10;
/// What claiming a key adds to a transaction.
const CLAIM_BYTES: usize = 350;
const MOST_ENTRIES: usize = 10_000;
/// The admin enforces the queue's limits, so these bound what piles up while it is away or behind.
const MOST_UNREAD_TRIGGERS: usize = 50_000;
const MOST_UNREAD_BYTES: usize = 32 << 20;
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
    #[error("run {0} was already triggered with this key")]
    KeyTaken(u64),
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
    json: Vec<u8>,
    /// The znode of a trigger's key, and the value for it.
    key: Option<(String, KeyClaim)>,
    stored: oneshot::Sender<Result<(), InboxError>>,
}

impl Request {
    fn size(&self) -> usize {
        self.json.len() + if self.key.is_some() { CLAIM_BYTES } else { 0 }
    }
}

impl Inbox {
    pub(super) fn open(node: &Node) -> Self {
        let (inbox, requests) = mpsc::channel(WAITING_REQUESTS);
        let writer = Writer {
            node: node.clone(),
            backlog: Backlog::default(),
            full: FullQueues::default(),
            counted: None,
            keys: None,
        };
        node.spawn(writer.serve(requests));
        Self(inbox)
    }

    /// Resolves once the message is stored.
    pub(super) async fn post(node: &Node, message: Message) -> Result<(), InboxError> {
        let inbox = node.state::<Self>().ok_or(InboxError::Stopping)?;
        require_protocol(&node.cluster(), message.protocol())?;
        let (stored, answer) = oneshot::channel();
        let request = Request { json: to_json(&message), key: claim_of(&message), message, stored };
        let deadline = tokio::time::Instant::now() + STORE_WITHIN;
        timeout_at(deadline, inbox.0.send(request)).await.or(Err(InboxError::Busy))?.or(Err(InboxError::Stopping))?;
        timeout_at(deadline, answer).await.ok().and_then(Result::ok).ok_or(InboxError::InDoubt)?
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

/// What waits in the inbox. An entry is named `ID-TRIGGERS-BYTES`, so a listing tells all of this.
#[derive(Default)]
struct Backlog {
    entries: usize,
    triggers: usize,
    bytes: usize,
}

impl Backlog {
    fn of(names: &[String]) -> Self {
        let sum = |place| {
            let numbers = names.iter().filter_map(|name| name.split('-').nth(place)?.parse().ok());
            numbers.fold(0, usize::saturating_add)
        };
        Self { entries: names.len(), triggers: sum(1), bytes: sum(2) }
    }

    fn limit_reached(&self) -> Option<String> {
        let is_full = self.triggers >= MOST_UNREAD_TRIGGERS || self.bytes >= MOST_UNREAD_BYTES;
        is_full.then(|| format!("{} triggers ({} MiB) are waiting for jobs/admin", self.triggers, self.bytes >> 20))
    }
}

struct Writer {
    node: Node,
    /// As it was last counted.
    backlog: Backlog,
    full: FullQueues,
    counted: Option<Instant>,
    /// How many keys there were, and when.
    keys: Option<(usize, Instant)>,
}

impl Writer {
    async fn serve(mut self, mut requests: mpsc::Receiver<Request>) {
        while let Some(first) = requests.recv().await {
            let (mut bytes, mut batch) = (first.size(), vec![first]);
            while bytes < ENTRY_BYTES
                && let Ok(request) = requests.try_recv()
            {
                bytes += request.size();
                batch.push(request);
            }
            let holders = self.write(&mut batch).await;
            for Request { key, stored, .. } in batch {
                let _ = stored.send(match (&holders, key) {
                    (Err(error), _) => Err(error.clone()),
                    (Ok(holders), Some((path, claim))) if holders[&path] != claim.run() => {
                        Err(InboxError::KeyTaken(holders[&path]))
                    }
                    (Ok(_), _) => Ok(()),
                });
            }
        }
    }

    /// Stores all of `batch` except the triggers whose keys are taken. Returns the run that holds each of its keys.
    async fn write(&mut self, batch: &mut Vec<Request>) -> Result<HashMap<String, u64>, InboxError> {
        self.check_room(batch).await?;
        let (store, id) = (self.node.store(), fresh_ids(&self.node).await?.next(Timestamp::now()));
        // Whoever gave up waiting during an outage would not expect a run long afterwards.
        batch.retain(|request| !request.stored.is_closed());
        // Most keys are new, so they are read only once a claim has been refused.
        let mut stored_keys = HashMap::new();
        loop {
            let (ops, holders) = transaction(id, batch, &stored_keys);
            match store.transact(&ops).await {
                Ok(_) => return Ok(holders),
                Err(StoreError::Refused { path, refusal: Refusal::Missing, .. })
                    if !stored_keys.contains_key(&path) =>
                {
                    tokio::try_join!(store.ensure(INBOX), store.ensure(KEYS))?;
                }
                Err(StoreError::Refused { path, .. }) if holders.contains_key(&path) => {
                    let entries = try_join_all(holders.keys().map(|path| store.get(path))).await?;
                    stored_keys = holders.into_keys().zip(entries).filter_map(|(key, it)| Some((key, it?))).collect();
                }
                Err(StoreError::OutcomeUnknown(_) | StoreError::SessionEnded) => return Err(InboxError::InDoubt),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Answers the triggers for which there is no room, and takes them out of `batch`.
    async fn check_room(&mut self, batch: &mut Vec<Request>) -> Result<(), InboxError> {
        let store = self.node.store();
        if self.counted.is_none_or(|counted| counted.elapsed() >= COUNT_EVERY) {
            let (entries, full) = tokio::try_join!(store.children(INBOX), store.get(FULL))?;
            self.backlog = Backlog::of(&entries);
            self.full = full.and_then(|entry| entry.json().ok()).unwrap_or_default();
            self.counted = Some(Instant::now());
        }
        if self.backlog.entries >= MOST_ENTRIES {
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
        match self.full.all.as_ref().or(self.full.jobs.get(&run.job)).cloned().or(self.backlog.limit_reached()) {
            Some(limit) => Some(InboxError::QueueFull(limit)),
            None => {
                run.key_until.and(self.keys).filter(|(keys, _)| *keys >= MOST_KEYS).map(|_| InboxError::TooManyKeys)
            }
        }
    }
}

fn claim_of(message: &Message) -> Option<(String, KeyClaim)> {
    let Message::Trigger(run) = message else { return None };
    let claim = run.key_until.map_or(KeyClaim::WithRun(run.id), |until| KeyClaim::Until { run: run.id, until });
    Some((znodes::key(&run.job, run.key.as_ref()?), claim))
}

/// The steps that claim the free keys and add the entry `id`, and the run that will then hold each key.
fn transaction(id: u64, batch: &[Request], stored_keys: &HashMap<String, Entry>) -> (Vec<Op>, HashMap<String, u64>) {
    let (mut ops, mut holders, mut messages, mut triggers) = (Vec::new(), HashMap::new(), Vec::new(), 0);
    for request in batch {
        if let Some((path, claim)) = &request.key {
            let stored = stored_keys.get(path);
            let live = stored.and_then(|entry| entry.json::<KeyClaim>().ok()).filter(|claim| !claim.has_expired());
            if *holders.entry(path.clone()).or_insert(live.unwrap_or(*claim).run()) != claim.run() {
                continue;
            }
            ops.push(match stored {
                Some(expired) => Op::set(path, to_json(claim)).at_version(expired.version),
                None => Op::create(path, to_json(claim)),
            });
        }
        triggers += usize::from(matches!(request.message, Message::Trigger(_)));
        messages.push(request.json.as_slice());
    }
    if !messages.is_empty() {
        let list = [b"[", messages.join(&b',').as_slice(), b"]"].concat();
        ops.push(Op::create(format!("{INBOX}/{id:016}-{triggers}-{}", list.len()), list));
    }
    (ops, holders)
}
