//! Runs a worker under the real runtime, on two nodes and an embedded store, with no server and no port.
//!
//! ```
//! # use hotseat::{Failure, Term, Worker};
//! # #[derive(serde::Deserialize, schemars::JsonSchema)]
//! # struct Config {}
//! /// Counts its own terms.
//! struct Terms;
//!
//! impl Worker for Terms {
//!     const GROUP: &'static str = "terms";
//!     type Config = Config;
//!     type Checkpoint = u64;
//!
//!     async fn run(&self, _: Config, mut term: Term<u64>) -> Result<(), Failure> {
//!         Ok(term.commit(term.checkpoint() + 1).await?)
//!     }
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), hotseat::Error> {
//! let mut harness = hotseat::testing::Harness::start(Terms, serde_json::json!({})).await?;
//! harness.checkpoint_where(|terms| *terms == 1).await?;
//! harness.fail_over().await?;
//! harness.checkpoint_where(|terms| *terms == 2).await?;
//! harness.stop().await
//! # }
//! ```

use std::{marker::PhantomData, sync::Arc, time::Duration};

use serde_json::Value;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::{
    app::{App, RunningNode, run_command},
    catalog::Bundle,
    config::{Error, Layer, Secret, new_owner_tag, random_hex},
    election::{Part, TaskId},
    extension::Registry,
    runtime::{Launch, Node, Source, TaskState, TaskStatus, Worker, control::Action, status::TaskDetail},
    store::{Backend, Embedded},
};

/// How long any wait lasts before it fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// A test cluster of two nodes, which runs one task of `W` called `test`. Every wait times out after a minute.
pub struct Harness<W> {
    nodes: Vec<RunningNode>,
    registry: Arc<Registry>,
    settings: Value,
    backend: Arc<dyn Backend>,
    directory: TempDir,
    task: TaskId,
    started: usize,
    worker: PhantomData<fn() -> W>,
}

impl<W: Worker> Harness<W> {
    /// Starts the nodes and stores `table` as the task. Both nodes share `worker`.
    pub async fn start(worker: W, table: Value) -> Result<Self, Error> {
        Self::start_app(App::new().worker(worker), serde_json::json!({}), table).await
    }

    /// Like [`Harness::start`], for a `W` that is registered in `app`. `settings` has the shape of a settings file.
    pub async fn start_app(app: App, settings: Value, table: Value) -> Result<Self, Error> {
        let directory = tempfile::tempdir()?;
        let mut harness = Self {
            nodes: Vec::new(),
            registry: app.finish()?,
            settings,
            backend: Arc::new(Embedded::open(&directory.path().join("store.sqlite"))?),
            directory,
            task: TaskId::new(W::GROUP, "test"),
            started: 0,
            worker: PhantomData,
        };
        harness.add_node().await?;
        harness.add_node().await?;
        harness.edit(table).await?;
        Ok(harness)
    }

    /// Returns one of the nodes, through which a test can reach the store and the definitions.
    pub fn node(&self) -> &Node {
        &self.nodes[0].node
    }

    /// Replaces the task's table, which restarts it.
    pub async fn edit(&self, table: Value) -> Result<(), Error> {
        self.node().catalog().apply(Bundle::default().with(self.task.definition(), table)).await?;
        Ok(())
    }

    /// Points the waits, [`Harness::fail_over`] and [`Harness::hand_over`] at one partition. `None` selects the whole
    /// task again.
    ///
    /// A partitioned task as a whole has a status, but no checkpoint or active node.
    pub fn select_partition(&mut self, index: impl Into<Option<u32>>) -> &mut Self {
        let whole = self.task.whole();
        self.task = index.into().map_or(whole.clone(), |index| whole.with_part(Part::Partition(index)));
        self
    }

    /// Waits until the task, with all of its partitions, has [finished](crate::Term::finish).
    pub async fn done(&self) -> Result<TaskStatus, Error> {
        self.status_where(|task| task.state == TaskState::Done).await
    }

    /// Waits until every partition has committed, and their checkpoints together satisfy `holds`.
    pub async fn checkpoints_where(
        &self,
        holds: impl Fn(&[W::Checkpoint]) -> bool,
    ) -> Result<Vec<W::Checkpoint>, Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let mut stored = Vec::new();
            for part in self.node().existing_task(&self.task.whole()).await?.into_rows() {
                stored.push(self.node().task_detail(&part.id()).await?.and_then(|detail| detail.checkpoint));
            }
            let parsed = stored.iter().map(|stored| serde_json::from_str(stored.as_ref()?.get()).ok());
            match parsed.collect::<Option<Vec<_>>>().filter(|checkpoints| holds(checkpoints)) {
                Some(checkpoints) => return Ok(checkpoints),
                None if Instant::now() < deadline => sleep(Duration::from_millis(5)).await,
                None => return Err(Error::failed(format!("gave up waiting for the checkpoints; they are {stored:?}"))),
            }
        }
    }

    /// Waits until the task's status satisfies `holds`.
    pub async fn status_where(&self, holds: impl Fn(&TaskStatus) -> bool) -> Result<TaskStatus, Error> {
        self.wait_for("the status", |detail| holds(&detail.status).then(|| detail.status.clone())).await
    }

    /// Waits until a committed checkpoint satisfies `holds`. This polls, so it may miss one that is soon replaced.
    pub async fn checkpoint_where(&self, holds: impl Fn(&W::Checkpoint) -> bool) -> Result<W::Checkpoint, Error> {
        let committed = |detail: &TaskDetail| serde_json::from_str(detail.checkpoint.as_ref()?.get()).ok();
        self.wait_for("the checkpoint", |detail| committed(detail).filter(&holds)).await
    }

    /// Crashes the active node, so that its worker is dropped with no chance to commit.
    ///
    /// Returns once the other node has begun a term, and a new node has replaced the crashed one.
    pub async fn fail_over(&mut self) -> Result<(), Error> {
        let (node, epoch) = self.term_with_standby().await?;
        for crashed in self.nodes.extract_if(.., |started| started.node.name() == node).collect::<Vec<_>>() {
            crashed.node.store().close().await;
        }
        self.term_after(epoch).await?;
        self.add_node().await
    }

    /// Stops the active worker gracefully, and returns once the other node has begun a term.
    pub async fn hand_over(&self) -> Result<(), Error> {
        let (_, epoch) = self.term_with_standby().await?;
        self.node().control(&self.task, Action::Handover, None).await?;
        self.term_after(epoch).await
    }

    /// Stops both nodes gracefully.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.nodes.iter().for_each(|started| started.node.stop());
        futures_util::future::try_join_all(self.nodes.drain(..).map(RunningNode::stop)).await.map(drop)
    }

    async fn add_node(&mut self) -> Result<(), Error> {
        self.started += 1;
        let name = format!("node-{}", self.started);
        let data_dir = self.directory.path().join(&name);
        std::fs::create_dir(&data_dir)?;
        let layers = vec![
            Layer::single("the harness", "balance.enabled", false),
            Layer::whole("the harness's settings", self.settings.clone()),
            Layer::single("the harness", "name", name),
            Layer::single("the harness", "dataDir", data_dir.to_string_lossy()),
        ];
        let settings = self.registry.load_settings(layers, Vec::new(), Vec::new())?;
        let launch = Launch {
            settle_after: *settings.node.balance.after,
            flags: run_command(&self.registry).try_get_matches_from(["run"])?,
            definitions: self.registry.declared.clone(),
            version: self.registry.version,
            last_alive: None,
            to_apply: Some(Source::Program),
            owner: new_owner_tag(),
            supervised: false,
            url: String::new(),
            token: Secret::new(random_hex(16)),
            settings: Arc::new(settings),
        };
        let mut started = RunningNode::new(self.registry.clone(), launch, self.backend.clone()).await?;
        started.join().await?;
        self.nodes.push(started);
        Ok(())
    }

    async fn term_with_standby(&self) -> Result<(String, u64), Error> {
        self.wait_for("an active worker with a standby", |TaskDetail { status, .. }| {
            let term = status.active.as_ref()?;
            status.workers.iter().any(|worker| worker.node != term.node).then(|| (term.node.clone(), term.epoch))
        })
        .await
    }

    async fn term_after(&self, epoch: u64) -> Result<(), Error> {
        self.wait_for("a new term", |detail| {
            let newest =
                detail.status.active.as_ref().map(|term| term.epoch).or(detail.terms.first().map(|term| term.epoch));
            (newest > Some(epoch)).then_some(())
        })
        .await
    }

    async fn wait_for<T>(&self, what: &str, found: impl Fn(&TaskDetail) -> Option<T>) -> Result<T, Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let detail = self.node().existing_task(&self.task).await?;
            if let Some(found) = found(&detail) {
                return Ok(found);
            }
            if Instant::now() >= deadline {
                let TaskDetail { status, checkpoint, .. } = detail;
                return Err(Error::failed(format!(
                    "gave up waiting for {what}; the task is {}, its last error is {}, and its checkpoint is {}",
                    status.state.as_str(),
                    serde_json::json!(status.last_error),
                    serde_json::json!(checkpoint),
                )));
            }
            sleep(Duration::from_millis(5)).await;
        }
    }
}
