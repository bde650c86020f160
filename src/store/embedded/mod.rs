//! The store in a SQLite file, with ZooKeeper's meaning, so that one machine runs the real election.

mod tree;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::{mpsc, oneshot, watch};

use self::tree::{Tree, Watched};
use super::{
    Entry, Op, Outcome, StoreError, Watch,
    backend::{Backend, BackendSession, Health},
};

/// Requests that share one commit, and so one sync of the disk.
const BATCH: usize = 512;

/// Runs inside a batch, and returns what answers the caller once the batch's fate is known.
type Request = Box<dyn FnOnce(&mut Tree) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), StoreError>)>;

pub(crate) struct Embedded {
    file: PathBuf,
    requests: mpsc::Sender<Request>,
    last_session: AtomicI64,
    write_fault: Arc<Mutex<Option<StoreError>>>,
}

impl Embedded {
    /// The caller must hold the data directory's lock: opening discards every ephemeral znode.
    pub(crate) fn open(file: &Path) -> Result<Self, StoreError> {
        let unusable = |cause: String| StoreError::Unusable(format!("cannot open {}: {cause}", file.display()));
        let tree = Tree::open(file).map_err(|error| unusable(error.to_string()))?;
        let (requests, inbox) = mpsc::channel(BATCH);
        let thread = std::thread::Builder::new().name("store".to_owned());
        let write_fault = tree.write_fault.clone();
        thread.spawn(move || serve(tree, inbox)).map_err(|error| unusable(error.to_string()))?;
        Ok(Self { file: file.to_owned(), requests, last_session: AtomicI64::new(0), write_fault })
    }

    /// The format of the store in `file`, which is left as it is. An error if this release cannot read that format.
    pub(crate) fn check_format(file: &Path) -> Result<i64, StoreError> {
        tree::check_format(&Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(tree::failed)?)
    }
}

fn serve(mut tree: Tree, mut inbox: mpsc::Receiver<Request>) {
    let mut batch = Vec::new();
    while inbox.blocking_recv_many(&mut batch, BATCH) > 0 {
        let replies: Vec<Reply> = batch.drain(..).map(|request| request(&mut tree)).collect();
        let committed = tree.commit();
        for reply in replies {
            reply(committed.clone());
        }
    }
}

#[async_trait]
impl Backend for Embedded {
    fn address(&self) -> String {
        format!("the embedded store in {}", self.file.display())
    }

    fn chroot_len(&self) -> usize {
        0
    }

    fn write_fault(&self) -> Option<String> {
        self.write_fault.lock().as_ref().map(|error| format!("cannot write {}: {error}", self.file.display()))
    }

    async fn connect(&self) -> Result<Box<dyn BackendSession>, StoreError> {
        Ok(Box::new(Session {
            id: self.last_session.fetch_add(1, Ordering::Relaxed) + 1,
            requests: self.requests.clone(),
            health: watch::Sender::new(Health::Connected),
        }))
    }
}

struct Session {
    id: i64,
    requests: mpsc::Sender<Request>,
    health: watch::Sender<Health>,
}

impl Session {
    async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Tree) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (answer, answered) = oneshot::channel();
        let health = self.health.subscribe();
        let request: Request = Box::new(move |tree| {
            let ended = *health.borrow() == Health::Ended;
            let result = if ended { Err(StoreError::SessionEnded) } else { request(tree) };
            Box::new(move |committed| drop(answer.send(committed.and(result))))
        });
        self.requests.send(request).await.map_err(|_| StoreError::SessionEnded)?;
        answered.await.map_err(|_| StoreError::SessionEnded)?
    }

    async fn read_and_watch<T: Send + 'static>(
        &self,
        path: &str,
        watched: Watched,
        read: fn(&Tree, &str) -> Result<Option<T>, StoreError>,
    ) -> Result<Option<(T, Watch)>, StoreError> {
        let (path, session) = (path.to_owned(), self.id);
        self.ask(move |tree| {
            Ok(read(tree, &path)?.map(|value| (value, tree.watch(path, watched, session).map(drop).boxed())))
        })
        .await
    }
}

#[async_trait]
impl BackendSession for Session {
    fn id(&self) -> i64 {
        self.id
    }

    /// Nothing but its own process ends an embedded session, so a slow disk must not cost it the lease.
    fn timeout(&self) -> Duration {
        Duration::from_hours(24)
    }

    fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    async fn get(&self, path: &str) -> Result<Option<Entry>, StoreError> {
        let path = path.to_owned();
        self.ask(move |tree| tree.get(&path)).await
    }

    async fn children(&self, path: &str) -> Result<Option<Vec<String>>, StoreError> {
        let path = path.to_owned();
        self.ask(move |tree| tree.children(&path)).await
    }

    async fn watch(&self, path: &str) -> Result<Option<(Entry, Watch)>, StoreError> {
        self.read_and_watch(path, Watched::Value, Tree::get).await
    }

    async fn watch_children(&self, path: &str) -> Result<Option<(Vec<String>, Watch)>, StoreError> {
        self.read_and_watch(path, Watched::Children, Tree::children).await
    }

    async fn transact(&self, ops: &[Op]) -> Result<Vec<Outcome>, StoreError> {
        let (ops, session) = (ops.to_vec(), self.id);
        self.ask(move |tree| tree.transact(&ops, session)).await
    }

    async fn sync(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn close(&self) {
        let (session, health) = (self.id, self.health.clone());
        let closed = self.ask(move |tree| {
            health.send_replace(Health::Ended);
            tree.end_session(session)
        });
        if let Err(error) = closed.await {
            tracing::debug!(%error, "ephemeral znodes stay until the store is next opened");
        }
    }
}
