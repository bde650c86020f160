//! Executors' registrations. Whichever node is called writes them, and the admin removes those that have expired.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    job::check_label,
    layout::{self, EXECUTORS, to_json},
    protocol::{AddressError, ExecutorClient},
};
use crate::{
    Problem,
    store::{Mirror, Op, Refusal, Store, StoreError},
};

const MOST_EXECUTORS: usize = 10_000;
const EXPIRIES_LISTED: u32 = 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Registration {
    pub(super) app: String,
    pub(super) address: String,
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

    fn path(&self) -> String {
        layout::executor(&self.app, &self.address)
    }
}

/// Removes the registrations of executors that have long been silent. Until then they are listed as unavailable.
pub(super) async fn sweep(store: Store, registrations: Mirror, expiry: Duration) {
    loop {
        tokio::time::sleep(expiry).await;
        for (name, entry) in registrations.entries() {
            if entry.written_at + expiry * EXPIRIES_LISTED < Timestamp::now()
                && let Err(error) =
                    store.transact(&[Op::delete(format!("{EXECUTORS}/{name}")).at_version(entry.version)]).await
            {
                tracing::debug!(%error, "an old registration stays for now");
            }
        }
    }
}

/// Whether the step was applied, or else met the refusal that was expected.
async fn apply(store: &Store, op: Op, expected: Refusal) -> Result<bool, StoreError> {
    match store.transact(&[op]).await {
        Err(error) if error.refusal() == Some(expected) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}
