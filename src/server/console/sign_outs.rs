//! The sessions that have been signed out. The store holds them, so that they stay ended on every node and after a
//! restart.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use backon::Retryable;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{sync::watch, time::timeout};

use crate::{
    runtime::Node,
    store::{Backoff, Entry, Mirror, Op, Store, StoreError},
};

/// Has a znode for each token's name.
const DIRECTORY: &str = "/hotseat/sign-outs";
const MOST_LISTED: usize = 200;
const STORE_PATIENCE: Duration = Duration::from_secs(30);
const OUTAGE_PATIENCE: Duration = Duration::from_secs(2);

/// It is no credential, since a cookie also needs a signature.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct SessionId {
    /// In seconds since 1970.
    pub(super) expires: i64,
    /// The owner tag of the process that began the session.
    pub(super) issuer: String,
    pub(super) nonce: String,
}

/// The ended sessions of one token.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ended {
    sessions: BTreeSet<SessionId>,
    /// Every session that expires at or before this time has ended too. It rises when the list overflows.
    up_to: i64,
}

impl Ended {
    fn read(entry: &Entry) -> Self {
        entry.json().unwrap_or_default()
    }

    fn contains(&self, session: &SessionId) -> bool {
        session.expires <= self.up_to || self.sessions.contains(session)
    }

    fn add(&mut self, other: Self) {
        let now = Timestamp::now().as_second();
        self.up_to = self.up_to.max(other.up_to);
        self.sessions.extend(other.sessions);
        self.sessions.retain(|session| session.expires > now);
        while self.sessions.len() > MOST_LISTED {
            self.up_to = self.sessions.pop_first().map_or(self.up_to, |oldest| oldest.expires.max(self.up_to));
        }
    }
}

pub(super) struct SignOuts {
    stored: Mirror,
    /// Those made on this node, by token. They count at once, even while the store is out of reach.
    own: Mutex<BTreeMap<String, Ended>>,
    /// Whether the store has all of `own`.
    is_saved: watch::Sender<bool>,
}

impl SignOuts {
    pub(super) fn start(node: &Node) {
        let stored = node.store().mirror(DIRECTORY);
        node.provide(Self { stored, own: Mutex::default(), is_saved: watch::Sender::new(true) });
        let (sign_outs, store) = (node.state::<Self>(), node.store().clone());
        node.spawn(async move {
            if let Some(sign_outs) = sign_outs {
                sign_outs.keep_saved(&store).await;
            }
        });
    }

    /// A node that has not yet read the store trusts only the sessions that it began itself.
    pub(super) async fn is_open(&self, node: &Node, token: &str, session: &SessionId) -> bool {
        if !self.stored.is_loaded() && node.store().is_connected() {
            let _ = timeout(STORE_PATIENCE, self.stored.clone().loaded()).await;
        }
        (self.stored.is_loaded() || session.issuer == node.owner())
            && !self.own.lock().get(token).is_some_and(|ended| ended.contains(session))
            && !self.stored.get(token).is_some_and(|entry| Ended::read(&entry).contains(session))
    }

    /// Ends a session, and says whether the store knows of it yet.
    pub(super) async fn end(&self, node: &Node, token: &str, session: SessionId) -> bool {
        {
            let mut own = self.own.lock();
            own.entry(token.to_owned()).or_default().add(Ended { sessions: [session].into(), up_to: 0 });
            self.is_saved.send_replace(false);
        }
        let patience = if node.store().is_connected() { STORE_PATIENCE } else { OUTAGE_PATIENCE };
        timeout(patience, self.is_saved.subscribe().wait_for(|is_saved| *is_saved)).await.is_ok()
    }

    async fn keep_saved(&self, store: &Store) {
        while self.is_saved.subscribe().wait_for(|is_saved| !is_saved).await.is_ok() {
            let saving = self.own.lock().clone();
            for (token, ended) in &saving {
                let save = (|| save(store, token, ended)).retry(Backoff::default());
                // The delays never run out, so it ends only in success.
                let _ = save.notify(|error, _| error.log("cannot store a sign-out of", token)).await;
            }
            let own = self.own.lock();
            self.is_saved.send_replace(*own == saving);
        }
    }
}

async fn save(store: &Store, token: &str, ended: &Ended) -> Result<(), StoreError> {
    let path = format!("{DIRECTORY}/{token}");
    store.ensure(&path).await?;
    let entry = store.get(&path).await?;
    let mut all = entry.as_ref().map(Ended::read).unwrap_or_default();
    all.add(ended.clone());
    let set = Op::set(path, json!(all).to_string()).at_version(entry.map_or(0, |entry| entry.version));
    store.transact(&[set]).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_stays_ended_when_the_list_overflows() {
        let soon = Timestamp::now().as_second() + 3_600;
        let session = |later| SessionId { expires: soon + later, issuer: String::new(), nonce: String::new() };
        let mut ended = Ended::default();
        (0..500).for_each(|later| ended.add(Ended { sessions: [session(later * 2)].into(), up_to: 0 }));
        assert_eq!(ended.sessions.len(), MOST_LISTED);
        assert!((0..500).all(|later| ended.contains(&session(later * 2))) && !ended.contains(&session(901)));
    }
}
