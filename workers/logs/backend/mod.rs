//! What the stream and search back ends share.

mod ca_certificates;
mod database;
mod outage;

pub(super) use self::ca_certificates::CaCertificates;
pub(super) use self::database::{Database, DatabaseError};
pub(super) use self::outage::{Outage, report_stalls, set_stall_reason};

/// Starts disk or CPU work off the async threads. It runs to its end even if the future is dropped, and its panic
/// becomes the caller's.
pub(super) fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = T> {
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
