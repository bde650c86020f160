//! Executors' registrations. Whichever node is called writes them, and the admin removes those that have expired.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    protocol::{AddressError, ExecutorClient},
    validation::check_label,
    znodes::{self, EXECUTORS, to_json},
};
use crate::{
    NodeInfo, Problem,
    store::{Op, Refusal, Store, StoreError},
};

const MOST_EXECUTORS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Registration {
    pub(super) app: String,
    pub(super) address: String,
    /// The [process](crate::Node::owner), if the executor is a node of this cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) owner: Option<String>,
    /// A node's handlers, in lower case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) handlers: Vec<String>,
    /// Whether the node has runs, or would take one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_busy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Availability {
    Available,
    Draining,
    Unavailable,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RegistrationError {
    #[error(transparent)]
    Invalid(#[from] Problem),
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("{MOST_EXECUTORS} executors are registered, which is the limit")]
    Full,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Registration {
    /// Makes or renews it. The time of the write is when the executor was last seen.
    pub(super) async fn renew(&self, store: &Store, client: &ExecutorClient) -> Result<(), RegistrationError> {
        check_label("registryKey", &self.app)?;
        check_label("registryValue", &self.address)?;
        client.check_address(&self.address).await?;
        if apply(store, Op::set(self.path(), to_json(self)), Refusal::Missing).await? {
            return Ok(());
        }
        store.ensure(EXECUTORS).await?;
        if store.children(EXECUTORS).await?.len() >= MOST_EXECUTORS {
            return Err(RegistrationError::Full);
        }
        if apply(store, Op::create(self.path(), to_json(self)), Refusal::Exists).await? {
            tracing::info!(app = self.app, address = self.address, "an executor registered");
        }
        Ok(())
    }

    pub(super) async fn remove(&self, store: &Store) -> Result<(), StoreError> {
        apply(store, Op::delete(self.path()), Refusal::Missing).await.map(drop)
    }

    /// A node is available for as long as it is in the cluster, and any other executor until `expires_at`.
    pub(super) fn availability(&self, nodes: &[NodeInfo], expires_at: Timestamp, now: Timestamp) -> Availability {
        // A node of the first release registers without its owner tag.
        let node = nodes.iter().find(|node| match &self.owner {
            Some(owner) => node.owner == *owner,
            None => self.address.strip_prefix(&node.url) == Some("/executor/"),
        });
        match (node, &self.owner) {
            (Some(node), _) if node.draining => Availability::Draining,
            (Some(_), Some(_)) => Availability::Available,
            (_, None) if expires_at > now => Availability::Available,
            _ => Availability::Unavailable,
        }
    }

    fn path(&self) -> String {
        znodes::executor(&self.app, &self.address)
    }
}

/// Whether that process is an executor that has runs, or has yet to learn that it is draining.
pub(super) async fn is_busy(store: &Store, owner: &str) -> Result<bool, StoreError> {
    let registrations = store.list(EXECUTORS).await?;
    let mut registrations = registrations.iter().filter_map(|(_, entry)| entry.json::<Registration>().ok());
    Ok(registrations.any(|registration| registration.is_busy && registration.owner.as_deref() == Some(owner)))
}

/// Whether the step was applied, or else met the refusal that was expected.
async fn apply(store: &Store, op: Op, expected: Refusal) -> Result<bool, StoreError> {
    match store.transact(&[op]).await {
        Err(error) if error.refusal() == Some(expected) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}
