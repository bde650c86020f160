//! One session with the store, with its lease and a bound on its requests.

use serde::Deserialize;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use super::{
    Entry, LARGEST_TRANSACTION, Op, Outcome, Refusal, StoreError, Watch,
    backend::{Backend, BackendSession, Health},
    lease::{Lease, Renewals},
    newer_format,
};

/// The ZooKeeper client's own queue is unbounded, and renewals would wait behind it.
const REQUESTS_IN_FLIGHT: usize = 256;

pub(crate) const ROOT: &str = "/hotseat";
const FORMAT: i64 = 1;

pub(crate) struct Session {
    link: Box<dyn BackendSession>,
    lease: Lease,
    requested: Instant,
    in_flight: Semaphore,
}

impl Session {
    pub(super) async fn open(backend: &dyn Backend) -> Result<Self, StoreError> {
        let requested = Instant::now();
        let link = backend.connect().await?;
        let session =
            Self { link, lease: Lease::new(requested), requested, in_flight: Semaphore::new(REQUESTS_IN_FLIGHT) };
        session.lease.extend_to(session.renewals().expiry());
        session.check_format().await?;
        Ok(session)
    }

    pub(crate) fn lease(&self) -> &Lease {
        &self.lease
    }

    pub(crate) fn owns(&self, entry: &Entry) -> bool {
        entry.session == Some(self.link.id())
    }

    pub(super) fn link(&self) -> &dyn BackendSession {
        &*self.link
    }

    pub(crate) fn is_connected(&self) -> bool {
        *self.link.health().borrow() == Health::Connected
    }

    pub(crate) fn has_ended(&self) -> bool {
        *self.link.health().borrow() == Health::Ended
    }

    async fn ended(&self) {
        let _ = self.link.health().wait_for(|health| *health == Health::Ended).await;
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Option<Entry>, StoreError> {
        self.with_permit(self.link.get(path)).await
    }

    /// Empty if the znode does not exist.
    pub(crate) async fn children(&self, path: &str) -> Result<Vec<String>, StoreError> {
        Ok(self.with_permit(self.link.children(path)).await?.unwrap_or_default())
    }

    pub(crate) async fn watch(&self, path: &str) -> Result<Option<(Entry, Watch)>, StoreError> {
        self.with_permit(self.link.watch(path)).await
    }

    pub(super) async fn watch_children(&self, path: &str) -> Result<Option<(Vec<String>, Watch)>, StoreError> {
        self.with_permit(self.link.watch_children(path)).await
    }

    pub(crate) async fn transact(&self, ops: &[Op]) -> Result<Vec<Outcome>, StoreError> {
        match ops.iter().map(Op::size).sum() {
            0 => Ok(Vec::new()),
            size if size > LARGEST_TRANSACTION => Err(StoreError::TooLarge(size)),
            _ => self.with_permit(self.link.transact(ops)).await,
        }
    }

    /// Sends one small step ahead of the requests that wait for their turn.
    pub(crate) async fn transact_at_once(&self, op: Op) -> Result<(), StoreError> {
        self.link.transact(&[op]).await.map(drop)
    }

    pub(crate) async fn sync(&self) -> Result<(), StoreError> {
        self.with_permit(self.link.sync()).await
    }

    /// Creates `path` and its missing ancestors, with empty values.
    pub(crate) async fn ensure(&self, path: &str) -> Result<(), StoreError> {
        let ends = path.match_indices('/').skip(1).map(|(end, _)| end).chain([path.len()]);
        for directory in ends.map(|end| &path[..end]) {
            if self.get(directory).await?.is_none() {
                self.create_if_absent(directory, "").await?;
            }
        }
        Ok(())
    }

    /// Renews the lease until the session ends.
    pub(super) async fn keep_alive(&self) {
        tokio::select! {
            () = self.renew() => {}
            () = self.lease.announce_lapses() => {}
            () = self.ended() => {}
        }
    }

    async fn renew(&self) {
        let mut renewals = self.renewals();
        loop {
            sleep(renewals.interval()).await;
            let sent = Instant::now();
            // A transaction goes through the quorum, even a refused one. Reads and pings do not.
            match self.link.transact(&[Op::check(ROOT)]).await {
                Ok(_) | Err(StoreError::Refused { .. }) => {
                    renewals.record(sent, Instant::now());
                    self.lease.extend_to(renewals.expiry());
                }
                Err(error) => error.log("cannot renew", "the lease"),
            }
        }
    }

    fn renewals(&self) -> Renewals {
        Renewals::new(self.requested, self.link.timeout())
    }

    async fn with_permit<T>(&self, request: impl Future<Output = T>) -> T {
        let _turn = self.in_flight.acquire().await;
        request.await
    }

    async fn create_if_absent(&self, path: &str, data: &str) -> Result<(), StoreError> {
        match self.transact(&[Op::create(path, data)]).await {
            Err(error) if error.refusal() != Some(Refusal::Exists) => Err(error),
            _ => Ok(()),
        }
    }

    async fn check_format(&self) -> Result<(), StoreError> {
        match self.get(ROOT).await? {
            None => self.create_if_absent(ROOT, &format!(r#"{{"format":{FORMAT}}}"#)).await,
            Some(root) => format_of(&root).map(drop),
        }
    }
}

/// The root's value versions every znode that hotseat writes. A root that was made by hand is of the first format.
pub(crate) fn format_of(root: &Entry) -> Result<i64, StoreError> {
    #[derive(Deserialize)]
    struct Root {
        format: i64,
    }

    let format = root.json().map_or(1, |Root { format }| format);
    if format > FORMAT { Err(newer_format(format, FORMAT)) } else { Ok(format) }
}
