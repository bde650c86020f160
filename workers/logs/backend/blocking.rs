//! Runs work on the threads that may block.

use std::sync::Arc;

use parking_lot::Mutex;

/// Starts disk or CPU work off the async threads. It runs to its end even if the future is dropped, and its panic
/// becomes the caller's.
pub(crate) fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = T> {
    let running = tokio::task::spawn_blocking(work);
    async {
        match running.await {
            Ok(value) => value,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and is about to drop the caller.
            Err(_) => std::future::pending().await,
        }
    }
}

/// Lends a value to such work.
pub(crate) struct Blocking<T>(Arc<Mutex<T>>);

impl<T: Send + 'static> Blocking<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    /// Starts `work` at once. It runs to its end even if the future is dropped.
    pub fn run<R, F>(&self, work: F) -> impl Future<Output = R> + use<T, R, F>
    where
        R: Send + 'static,
        F: FnOnce(&mut T) -> R + Send + 'static,
    {
        let value = Arc::clone(&self.0);
        blocking(move || work(&mut value.lock()))
    }
}
