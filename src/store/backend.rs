//! What a store must offer. Sessions, leases and elections are written once, above these traits.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;

use super::{Entry, Op, Outcome, StoreError, Watch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Connected,
    /// The session may still be alive.
    Disconnected,
    Ended,
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Names the store in messages.
    fn address(&self) -> String;

    /// The bytes that the server puts before every path.
    fn chroot_len(&self) -> usize;

    /// Why the last write failed, if the store itself was at fault and no write has succeeded since.
    fn write_fault(&self) -> Option<String> {
        None
    }

    async fn connect(&self) -> Result<Box<dyn BackendSession>, StoreError>;
}

/// One session. Reads give `None`, and set no watch, where the znode does not exist.
#[async_trait]
pub(crate) trait BackendSession: Send + Sync {
    fn id(&self) -> i64;

    /// How long the store keeps the session without hearing from it.
    fn timeout(&self) -> Duration;

    fn health(&self) -> watch::Receiver<Health>;

    async fn get(&self, path: &str) -> Result<Option<Entry>, StoreError>;

    async fn children(&self, path: &str) -> Result<Option<Vec<String>>, StoreError>;

    async fn watch(&self, path: &str) -> Result<Option<(Entry, Watch)>, StoreError>;

    async fn watch_children(&self, path: &str) -> Result<Option<(Vec<String>, Watch)>, StoreError>;

    /// Applies every step or none.
    async fn transact(&self, ops: &[Op]) -> Result<Vec<Outcome>, StoreError>;

    /// Makes later reads see every write that any session had completed before.
    async fn sync(&self) -> Result<(), StoreError>;

    /// Ends the session, which removes its ephemeral znodes.
    async fn close(&self);
}
