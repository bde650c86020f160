//! Removes what a dead child left in ZooKeeper, so that its tasks need not wait out its sessions.

use std::{sync::Arc, time::Duration};

use backon::Retryable;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    election::remove_owner,
    extension::Registry,
    store::{Backoff, Store, StoreError},
};

/// Long enough for a create that the child sent just before it died to have landed.
const SECOND_LOOK: Duration = Duration::from_secs(1);

/// By then the child's sessions have expired anyway.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Sweeper {
    pub(super) registry: Arc<Registry>,
    pub(super) store: Store,
}

impl Sweeper {
    /// Returns after the first pass, or after `patience` if the store is out of reach. The rest goes on behind.
    pub(super) async fn sweep(&self, owner: String, patience: Duration) {
        let (sweeper, (first_pass, passed)) = (self.clone(), tokio::sync::oneshot::channel());
        tokio::spawn(timeout(GIVE_UP_AFTER, async move {
            sweeper.pass(&owner).await;
            let _ = first_pass.send(());
            sleep(SECOND_LOOK).await;
            sweeper.pass(&owner).await;
        }));
        let _ = timeout(patience, passed).await;
    }

    async fn pass(&self, owner: &str) {
        let (began, pass) = (Instant::now(), (|| self.try_pass(owner)).retry(Backoff::default()));
        if let Ok(seats @ 1..) = pass.notify(|error, _| error.log("cannot remove the znodes of", owner)).await {
            tracing::info!(seats, took = ?began.elapsed(), "removed the dead node's seats");
        }
    }

    async fn try_pass(&self, owner: &str) -> Result<usize, StoreError> {
        let seats = remove_owner(&*self.store.session().await?, owner).await?;
        try_join_all(self.registry.extensions.iter().map(|extension| extension.reap(&self.store, owner))).await?;
        Ok(seats)
    }
}
