//! Spreads a node's watches and ephemeral znodes over as many sessions as they need.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use metrics::counter;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    StoreError,
    backend::{Backend, Health},
    session::Session,
};
use crate::store::Backoff;

/// Above 128 KiB of watched paths the ZooKeeper client never reconnects.
pub(crate) const PATH_BYTES_PER_SESSION: usize = 112 << 10;

const CLOSE_WITHIN: Duration = Duration::from_secs(3);

pub(super) struct Pool {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) threads: Handle,
    /// Why no session can be had, when retrying will not help.
    pub(super) unusable: watch::Sender<Option<StoreError>>,
    sessions: Mutex<Vec<Arc<PooledSession>>>,
    /// What bounds the lease of every session, if anything does.
    lease_limit: Mutex<Option<Instant>>,
    closing: CancellationToken,
    maintainers: TaskTracker,
}

/// A succession of sessions: when one ends, the next is opened.
#[derive(Default)]
struct PooledSession {
    current: watch::Sender<Option<Arc<Session>>>,
    reserved: AtomicUsize,
}

/// Room for some paths in one pooled session, given back on drop.
pub(crate) struct SessionSlot {
    pooled: Arc<PooledSession>,
    bytes: usize,
}

impl Pool {
    pub(super) fn new(backend: Arc<dyn Backend>, threads: Handle) -> Arc<Self> {
        Arc::new(Self {
            backend,
            threads,
            unusable: watch::Sender::default(),
            sessions: Mutex::default(),
            lease_limit: Mutex::default(),
            closing: CancellationToken::new(),
            maintainers: TaskTracker::new(),
        })
    }

    /// Finds room for `count` paths of `length` bytes.
    pub(super) fn reserve(self: &Arc<Self>, count: usize, length: usize) -> SessionSlot {
        let bytes = count * (self.backend.chroot_len() + length);
        let mut sessions = self.sessions.lock();
        let with_room =
            sessions.iter().find(|pooled| pooled.reserved.load(Ordering::Relaxed) + bytes <= PATH_BYTES_PER_SESSION);
        let pooled = with_room.cloned().unwrap_or_else(|| {
            let pooled = Arc::new(PooledSession::default());
            self.maintainers.spawn_on(self.clone().maintain(pooled.clone()), &self.threads);
            sessions.push(pooled.clone());
            pooled
        });
        pooled.reserved.fetch_add(bytes, Ordering::Relaxed);
        SessionSlot { pooled, bytes }
    }

    /// How many sessions there should be, and how many of them are connected and hold their lease.
    pub(super) fn session_counts(&self) -> (usize, usize) {
        let sessions = self.sessions.lock();
        let is_healthy = |session: &Arc<Session>| session.lease().holds() && session.is_connected();
        (
            sessions.len(),
            sessions.iter().filter(|pooled| pooled.current.borrow().as_ref().is_some_and(is_healthy)).count(),
        )
    }

    pub(super) fn limit_leases(&self, until: Instant) {
        let mut limit = self.lease_limit.lock();
        *limit = Some(until);
        for pooled in self.sessions.lock().iter() {
            pooled.current.borrow().iter().for_each(|session| session.lease().limit_to(until));
        }
    }

    fn publish(&self, pooled: &PooledSession, session: &Arc<Session>) {
        let limit = self.lease_limit.lock();
        limit.iter().for_each(|until| session.lease().limit_to(*until));
        pooled.current.send_replace(Some(session.clone()));
    }

    pub(super) async fn close(&self) {
        self.closing.cancel();
        self.maintainers.close();
        self.maintainers.wait().await;
    }

    async fn maintain(self: Arc<Self>, pooled: Arc<PooledSession>) {
        while let Some(session) = self.closing.run_until_cancelled(self.open()).await {
            self.publish(&pooled, &session);
            let kept = futures_util::future::join(session.keep_alive(), self.log_outages(&session));
            self.closing.run_until_cancelled(kept).await;
            session.lease().revoke();
            pooled.current.send_replace(None);
            if self.closing.is_cancelled() {
                let _ = timeout(CLOSE_WITHIN, session.link().close()).await;
                return;
            }
            counter!("hotseat_store_sessions_lost_total").increment(1);
            tracing::warn!("the session with {} expired; opening another", self.backend.address());
        }
    }

    async fn open(&self) -> Arc<Session> {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
        loop {
            match Session::open(&*self.backend).await {
                Ok(session) => return Arc::new(session),
                Err(error @ StoreError::Unusable(_)) => drop(self.unusable.send_replace(Some(error))),
                Err(error) => match self.session_counts() {
                    (_, 0) => tracing::warn!("{error}; trying again"),
                    (wanted, open) => tracing::warn!(
                        "{error}; trying again. This node has {open} of the {wanted} sessions that it needs, so \
                         ZooKeeper's maxClientCnxns may be too low"
                    ),
                },
            }
            backoff.wait().await;
        }
    }

    async fn log_outages(&self, session: &Session) {
        let mut health = session.link().health();
        let mut was = Health::Connected;
        while let Ok(now) = health.wait_for(|now| *now != was).await.map(|now| *now) {
            match now {
                Health::Connected => tracing::info!("reconnected to {}", self.backend.address()),
                Health::Disconnected => tracing::warn!("lost the connection to {}", self.backend.address()),
                Health::Ended => return,
            }
            was = now;
        }
    }
}

impl SessionSlot {
    /// Waits until the slot's session is connected.
    pub(crate) async fn session(&self) -> Arc<Session> {
        let mut current = self.pooled.current.subscribe();
        loop {
            let session = current.borrow_and_update().clone();
            if let Some(session) = session {
                let mut health = session.link().health();
                let settled = health.wait_for(|health| *health != Health::Disconnected).await;
                if settled.is_ok_and(|health| *health == Health::Connected) {
                    return session;
                }
            }
            let _ = current.changed().await;
        }
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.current().is_some_and(|session| session.is_connected())
    }

    pub(super) fn current(&self) -> Option<Arc<Session>> {
        self.pooled.current.borrow().clone()
    }
}

impl Drop for SessionSlot {
    fn drop(&mut self) {
        self.pooled.reserved.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
