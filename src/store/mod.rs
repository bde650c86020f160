//! The tree of znodes through which nodes coordinate: ZooKeeper, or a SQLite file that behaves the same way.

mod backend;
mod backoff;
#[cfg(test)]
mod contract;
mod embedded;
mod lease;
mod mirror;
mod op;
mod pool;
mod retry;
mod session;
mod zookeeper;

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use tokio::runtime::Handle;

use self::pool::Pool;
pub(crate) use self::{
    backend::{Backend, BackendSession},
    embedded::Embedded,
    pool::{PATH_BYTES_PER_SESSION, SessionSlot},
    retry::without_timeout,
    session::{ROOT, Session, format_of},
    zookeeper::ZooKeeper,
};
pub use self::{
    backoff::Backoff,
    mirror::{Entries, Mirror},
    op::{Entry, LARGEST_TRANSACTION, Mode, Op, Outcome, Refusal, StoreError},
};
use crate::config::{Error, Settings};

/// The embedded store, in a data directory.
pub(crate) const EMBEDDED_FILE: &str = "store.sqlite";

/// How many requests a bulk operation keeps in flight.
pub(crate) const PIPELINE: usize = 128;

/// A one-shot watch. It resolves when what was read may have changed. Read again to get the new value and a new watch.
pub type Watch = BoxFuture<'static, ()>;

/// The store that the settings name. It need not answer yet.
pub(crate) fn open_backend(settings: &Settings) -> Result<Arc<dyn Backend>, Error> {
    Ok(match &settings.node.zookeeper {
        Some(zookeeper) => Arc::new(ZooKeeper::new(zookeeper).map_err(Error::usage)?),
        None => Arc::new(Embedded::open(&settings.data_dir().join(EMBEDDED_FILE)).map_err(Error::usage)?),
    })
}

/// A node's connection to the store. Expired sessions are replaced automatically, and clones share the sessions.
///
/// Reads and [`Store::ensure`] are retried during a short outage, as [`Store::retry`] describes.
///
/// Writes through this type are not fenced. If a worker's write must not happen after its term has ended, use
/// [`Term::commit_with`](crate::Term::commit_with).
#[derive(Clone)]
pub struct Store {
    pool: Arc<Pool>,
    /// Plain reads and writes share one session, so they see each other in order.
    main: Arc<SessionSlot>,
}

impl Store {
    /// Connects in the background, on `threads`.
    pub(crate) fn new(backend: Arc<dyn Backend>, threads: Handle) -> Self {
        let pool = Pool::new(backend, threads);
        Self { main: Arc::new(pool.reserve(0, 0)), pool }
    }

    /// Reads a znode. Returns `None` if it does not exist.
    pub async fn get(&self, path: &str) -> Result<Option<Entry>, StoreError> {
        self.retry(|| async { self.session().await?.get(path).await }).await
    }

    /// Lists the names of a znode's children, sorted. The list is empty if the znode does not exist.
    pub async fn children(&self, path: &str) -> Result<Vec<String>, StoreError> {
        let mut names = self.retry(|| async { self.session().await?.children(path).await }).await?;
        names.sort_unstable();
        Ok(names)
    }

    /// Reads a znode's children with their values, sorted by name.
    pub async fn list(&self, path: &str) -> Result<Vec<(String, Entry)>, StoreError> {
        let read = |name: String| async move {
            Ok::<_, StoreError>(self.get(&format!("{path}/{name}")).await?.map(|entry| (name, entry)))
        };
        let reads = stream::iter(self.children(path).await?).map(read).buffered(PIPELINE);
        Ok(reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// Applies all of `ops` atomically, or none.
    ///
    /// This waits for a connection, but sends the transaction only once. If the reply is lost, the error is
    /// [`StoreError::OutcomeUnknown`]. Wrap a write that is safe to repeat in [`Store::retry`].
    pub async fn transact(&self, ops: &[Op]) -> Result<Vec<Outcome>, StoreError> {
        self.session().await?.transact(ops).await
    }

    /// Creates `path` and its missing ancestors, with empty values.
    pub async fn ensure(&self, path: &str) -> Result<(), StoreError> {
        self.retry(|| async { self.session().await?.ensure(path).await }).await
    }

    /// Makes later reads see every write that any node has completed so far. Without it, a ZooKeeper follower may lag.
    pub async fn sync(&self) -> Result<(), StoreError> {
        self.retry(|| async { self.session().await?.sync().await }).await
    }

    /// Reads a znode, and watches for its next write or its deletion. Returns `None` if it does not exist.
    pub async fn watch(&self, path: &str) -> Result<Option<(Entry, Watch)>, StoreError> {
        let slot = self.reserve(1, path.len());
        let read = self.retry(|| async { self.connected(&slot).await?.watch(path).await }).await?;
        Ok(read.map(|(entry, change)| (entry, change.map(|()| drop(slot)).boxed())))
    }

    /// Lists the names of a znode's children, sorted, and watches for one to be added or removed. Creates the znode if
    /// it is missing.
    pub async fn watch_children(&self, path: &str) -> Result<(Vec<String>, Watch), StoreError> {
        let slot = self.reserve(1, path.len());
        loop {
            let read = self.retry(|| async { self.connected(&slot).await?.watch_children(path).await });
            if let Some((mut names, change)) = read.await? {
                names.sort_unstable();
                return Ok((names, change.map(|()| drop(slot)).boxed()));
            }
            self.ensure(path).await?;
        }
    }

    /// Starts a [`Mirror`] of a znode's children. Creates the znode if it is missing.
    pub fn mirror(&self, path: &str) -> Mirror {
        Mirror::start(self, path)
    }

    /// Whether `entry` is an ephemeral znode that this node created through [`Store::transact`], in its current
    /// session.
    pub fn owns(&self, entry: &Entry) -> bool {
        self.main.current().is_some_and(|session| session.owns(entry))
    }

    /// How long the store keeps this node's ephemeral znodes after it last heard from the node. `None` while there is
    /// no session.
    pub fn session_timeout(&self) -> Option<Duration> {
        self.main.current().map(|session| session.link().timeout())
    }

    /// Whether every session is connected and certain to be alive.
    pub fn is_connected(&self) -> bool {
        let (sessions, healthy) = self.session_counts();
        sessions == healthy
    }

    /// How many sessions there should be, and how many of them are connected and hold their lease.
    pub(crate) fn session_counts(&self) -> (usize, usize) {
        self.pool.session_counts()
    }

    pub(crate) fn address(&self) -> String {
        self.pool.backend.address()
    }

    /// Lets no lease of this node hold beyond `until`, until this is called again.
    pub(crate) fn limit_leases(&self, until: tokio::time::Instant) {
        self.pool.limit_leases(until);
    }

    /// Why the store takes no writes, such as a full disk under an embedded one.
    pub(crate) fn write_fault(&self) -> Option<String> {
        self.pool.backend.write_fault()
    }

    /// Tries a write every second while there is a fault, so that its end is noticed even if nothing else writes.
    pub(crate) async fn recheck_write_faults(self) {
        const PROBE: &str = "/hotseat/write-probe";
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.write_fault().is_some()
                && let Err(error) = self.transact(&[Op::create(PROBE, [0; 64 << 10]), Op::delete(PROBE)]).await
            {
                tracing::debug!(%error, "the store still takes no writes");
            }
        }
    }

    /// Differs between two stores, and between a store and its successor at the same address.
    pub(crate) async fn identity(&self) -> Result<String, StoreError> {
        Ok(self.get(ROOT).await?.map(|root| format!("{} {}", root.created, root.written_at)).unwrap_or_default())
    }

    /// The coordination threads, which no worker runs on.
    pub(crate) fn threads(&self) -> &Handle {
        &self.pool.threads
    }

    /// Finds a session with room to watch `count` paths of `length` bytes.
    pub(crate) fn reserve(&self, count: usize, length: usize) -> SessionSlot {
        self.pool.reserve(count, length)
    }

    /// Resolves if the store turns out to be one that this node can never use.
    pub(crate) async fn unusable(&self) -> StoreError {
        let mut unusable = self.pool.unusable.subscribe();
        let reason = unusable.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        reason.unwrap_or(StoreError::SessionEnded)
    }

    /// Revokes every lease and then ends every session, for good.
    pub(crate) async fn close(&self) {
        self.pool.close().await;
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>, StoreError> {
        self.connected(&self.main).await
    }

    async fn connected(&self, slot: &SessionSlot) -> Result<Arc<Session>, StoreError> {
        tokio::select! {
            biased;
            session = slot.session() => Ok(session),
            () = self.request_deadline() => Err(StoreError::Unreachable(self.address())),
        }
    }
}

fn newer_format(found: i64, known: i64) -> StoreError {
    StoreError::Unusable(format!(
        "the store has format {found}, but this hotseat reads only up to {known}; upgrade hotseat"
    ))
}
