//! The one place where requests wait out a short loss of the store.

use std::{future::pending, pin::pin, time::Duration};

use tokio::time::{sleep, sleep_until};

use super::{Backoff, Store, StoreError};

/// The least time that a request waits for the store.
const PATIENCE: Duration = Duration::from_secs(5);

/// Short, because each attempt waits for a connection anyway.
const PAUSES: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));

tokio::task_local! {
    static PATIENT: ();
}

/// Runs `work` with no limit on how long its requests wait for the store. A node's start-up runs this way.
pub(crate) async fn without_timeout<T>(work: impl Future<Output = T>) -> T {
    PATIENT.scope((), work).await
}

impl Store {
    /// Runs `request`, and repeats it after each [lost connection](StoreError::is_outage). The request must be safe to
    /// repeat.
    ///
    /// This gives up after five seconds, or when the node's lease lapses if that is later. So an outage that is too
    /// short to end a term does not fail the term's requests either. While a node is starting, this never gives up.
    pub async fn retry<T, F>(&self, mut request: impl FnMut() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let (mut pauses, mut request_deadline) = (PAUSES, pin!(self.request_deadline()));
        loop {
            match request().await {
                Err(error) if error.is_outage() => tokio::select! {
                    biased;
                    () = &mut request_deadline => return Err(error),
                    () = pauses.wait() => {}
                },
                result => return result,
            }
        }
    }

    /// Resolves when a request that begins now should stop waiting.
    pub(super) fn request_deadline(&self) -> impl Future<Output = ()> {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        // Boxed, since most requests never wait and thousands can be in flight.
        Box::pin(async move {
            if PATIENT.try_with(|()| ()).is_ok() {
                return pending().await;
            }
            sleep_until(deadline).await;
            if let Some(session) = self.main.current().filter(|session| session.lease().holds()) {
                session.lease().lapsed().await;
                // The lapse ends the caller's term, if it has one. That must come first, or the term counts as failed.
                sleep(Duration::from_millis(100)).await;
            }
        })
    }
}
