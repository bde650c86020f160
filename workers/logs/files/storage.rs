//! Where followers keep what does not fit in a checkpoint.
//!
//! | znodes | hold |
//! |---|---|
//! | `/hotseat/files/tasks/GROUP/TASK/SHARD` | the logs of a task that has more than a few |
//! | `/hotseat/files/hosts/HOST/{logs,files}/SHARD` | a host's [`History`] |

use backon::Retryable;

use super::history::History;
use super::progress::{LogState, Progress};
use super::sharded_map::{ShardedMap, transactions};
use super::{FileFollower, Options};
use crate::store::{Op, Refusal, Store, StoreError};
use crate::workers::logs::backend::Blocking;
use crate::{Backoff, Node};

pub(super) const TASKS: &str = "/hotseat/files/tasks";
pub(super) const HOSTS: &str = "/hotseat/files/hosts";

/// The most logs that a checkpoint holds itself. It is written whole each time.
const INLINE_LOGS: usize = 10;

/// The name under which a node's host keeps its history.
pub(super) fn host_name(node: &Node) -> String {
    // An embedded store has one host, though a container gives it a new name at each start.
    let name = if node.settings().is_embedded() { "local" } else { node.host() };
    format!("host-{}", name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-"))
}

/// A follower, with its progress and its host's history in the store.
pub(crate) struct StoredFollower {
    follower: Blocking<FileFollower>,
    store: Store,
    host: String,
    directory: String,
    is_sharded: bool,
}

impl StoredFollower {
    /// Carries on from the checkpoint of `task`, which is given as `GROUP/NAME`.
    pub async fn load(
        node: &Node,
        task: &str,
        options: Options,
        progress: Option<Progress>,
    ) -> Result<Self, StoreError> {
        let (store, host, directory) = (node.store().clone(), host_name(node), format!("{TASKS}/{task}"));
        let is_sharded = progress.as_ref().is_some_and(|progress| progress.sharded);
        let mut saved = ShardedMap::<LogState>::new(directory.clone());
        if is_sharded {
            // The last term may have written through another server.
            store.sync().await?;
            saved.load_all(&store).await?;
        }
        let seeding = progress.as_ref().is_some_and(|progress| progress.host != host);
        let is_new = progress.is_none();
        let follower = Blocking::new(FileFollower::new(options, progress, saved, seeding));
        let stored = Self { follower, store, host, directory, is_sharded };
        if is_new {
            stored.inherit().await?;
        }
        Ok(stored)
    }

    /// The whole history is loaded only if it knows one of the task's paths.
    async fn inherit(&self) -> Result<(), StoreError> {
        let (paths, mut history) = (self.run(|follower| follower.named_paths()).await, self.history());
        history.files.load(&self.store, paths.clone()).await?;
        if paths.iter().any(|path| history.files.get(*path).is_some()) {
            history.records.load_all(&self.store).await?;
            self.run(move |follower| follower.inherit(&history)).await;
        }
        Ok(())
    }

    fn history(&self) -> History {
        History::new(&format!("{HOSTS}/{}", self.host))
    }

    /// Lends the follower to a thread that may block.
    pub fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut FileFollower) -> R + Send + 'static,
    ) -> impl Future<Output = R> {
        self.follower.run(work)
    }

    /// Agrees on the plan with the host's other tasks. Says whether the files must be looked at again.
    pub async fn share(&self) -> Result<bool, StoreError> {
        (|| self.try_to_share()).retry(Backoff::default()).when(StoreError::is_transient).await
    }

    /// The history is not fenced: what it records stays true when a term ends. Its versions order the writers.
    async fn try_to_share(&self) -> Result<bool, StoreError> {
        let mut wanted = self.run(|follower| follower.wanted()).await;
        if wanted.records.is_empty() {
            return Ok(false);
        }
        let (store, mut history) = (&self.store, self.history());
        history.files.load(store, wanted.files.clone()).await?;
        wanted.records.extend(wanted.files.iter().filter_map(|file| history.files.get(*file)));
        history.records.load(store, wanted.records).await?;
        if wanted.rotations.iter().any(|file| history.files.get(*file).is_none()) {
            history.records.load_all(store).await?;
        }
        let directories = [history.records.directory().to_owned(), history.files.directory().to_owned()];
        let (amendments, writes) =
            self.run(move |follower| (follower.share(&mut history), history.take_writes())).await;
        for transaction in transactions(writes) {
            let mut outcome = store.transact(&transaction).await;
            if outcome.as_ref().is_err_and(|error| error.refusal() == Some(Refusal::Missing)) {
                tokio::try_join!(store.ensure(&directories[0]), store.ensure(&directories[1]))?;
                outcome = store.transact(&transaction).await;
            }
            outcome?;
        }
        Ok(self.run(|follower| follower.amend(amendments)).await)
    }

    /// The checkpoint, and the writes that must be committed with it or before it.
    pub async fn progress(&mut self) -> Result<(Option<Progress>, Vec<Op>), StoreError> {
        let was_sharded = self.is_sharded;
        let saved = self.run(move |follower| {
            let sharded = was_sharded || follower.logs.len() + follower.empty.len() > INLINE_LOGS;
            (follower.progress(sharded), if sharded { follower.saved.take_writes() } else { Vec::new() })
        });
        let (mut progress, mut writes) = saved.await;
        progress.iter_mut().for_each(|progress| progress.host.clone_from(&self.host));
        self.is_sharded = progress.as_ref().is_some_and(|progress| progress.sharded);
        if self.is_sharded && !was_sharded {
            // An earlier task of this name may have left shards. The write to the directory warns off the sweep.
            self.store.ensure(&self.directory).await?;
            let left = self.store.children(&self.directory).await?;
            let deletes = left.iter().map(|shard| Op::delete(format!("{}/{shard}", self.directory)));
            writes.splice(..0, [Op::set(&self.directory, "")].into_iter().chain(deletes));
        }
        Ok((progress, writes))
    }
}
