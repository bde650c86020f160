//! The live nodes. Each keeps one ephemeral znode, named by its owner tag.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{ProcessInfo, to_json};
use crate::store::{Backoff, Entry, Mirror, Mode, Op, Store, StoreError};

pub(crate) const NODES: &str = "/hotseat/nodes";

/// ZooKeeper expires sessions only at its ticks, which are two seconds apart by default.
const EXPIRY_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Peer {
    #[serde(flatten)]
    pub(crate) process: ProcessInfo,
    /// Tells its data directory from others on the same host.
    pub(crate) home: String,
    pub(crate) version: String,
    /// See `Cluster::PROTOCOL`. The first release wrote none.
    pub(crate) protocol: u32,
    pub(crate) groups: Vec<String>,
    /// It has been up long enough to be handed work. It says so itself, so no clocks are compared.
    pub(crate) settled: bool,
    /// `balance.enabled` is off.
    #[serde(rename = "keepsTasks")]
    pub(crate) keeps_tasks: bool,
    /// It gives up every task that another node can run.
    pub(crate) draining: bool,
}

/// Waits for another node of the same name to go, as a dead one does within a session. Returns it if it stays.
///
/// One with the same data directory is dead for certain, since this node holds that directory's lock.
pub(crate) async fn live_node_of_same_name(store: &Store, mut nodes: Mirror, own: &Peer) -> Option<ProcessInfo> {
    nodes.loaded().await;
    let mut deadline = None;
    loop {
        let namesake = (nodes.entries().values().filter_map(|entry| entry.json::<Peer>().ok())).find(|peer| {
            peer.process.node == own.process.node && (&peer.process.host, &peer.home) != (&own.process.host, &own.home)
        })?;
        let deadline = *deadline.get_or_insert_with(|| {
            tracing::warn!(
                "the node at {} has this node's name; waiting to see whether it is alive",
                namesake.process.address
            );
            Instant::now() + store.session_timeout().unwrap_or_default() + EXPIRY_DELAY
        });
        if timeout_at(deadline, nodes.changed()).await.is_err() {
            return Some(namesake.process);
        }
    }
}

/// Keeps this node's znode in place, for ever.
pub(crate) async fn register(store: Store, owner: String, peer: Peer, settle_after: Duration) {
    let mut registration =
        PeerRegistration { store, path: format!("{NODES}/{owner}"), peer, settle_after, settles_at: Instant::now() };
    let mut backoff = Backoff::default();
    loop {
        match registration.step().await {
            Ok(()) => backoff.reset(),
            Err(error) => {
                error.log("cannot keep", &registration.path);
                backoff.wait().await;
            }
        }
    }
}

pub(crate) async fn set_draining(store: &Store, owner: &str, entry: &Entry, draining: bool) -> Result<(), StoreError> {
    let peer = Peer { draining, ..entry.json().unwrap_or_default() };
    store.transact(&[Op::set(format!("{NODES}/{owner}"), to_json(&peer)).at_version(entry.version)]).await.map(drop)
}

struct PeerRegistration {
    store: Store,
    path: String,
    peer: Peer,
    settle_after: Duration,
    settles_at: Instant,
}

impl PeerRegistration {
    async fn step(&mut self) -> Result<(), StoreError> {
        let op = match self.store.watch(&self.path).await? {
            None => {
                self.store.ensure(NODES).await?;
                self.peer.settled = false;
                self.settles_at = Instant::now() + self.settle_after;
                Op::create_as(Mode::Ephemeral, &self.path, to_json(&self.peer))
            }
            Some((entry, _)) if !self.store.owns(&entry) => Op::delete(&self.path),
            Some((entry, changed)) => {
                let stored: Peer = entry.json().unwrap_or_default();
                self.peer.draining = stored.draining;
                self.peer.settled = Instant::now() >= self.settles_at;
                if stored == self.peer {
                    tokio::select! {
                        () = changed => {}
                        () = sleep_until(self.settles_at), if !self.peer.settled => {}
                    }
                    return Ok(());
                }
                Op::set(&self.path, to_json(&self.peer)).at_version(entry.version)
            }
        };
        self.store.transact(&[op]).await.map(drop)
    }
}
