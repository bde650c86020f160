use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use clap::{ArgMatches, FromArgMatches};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{Cluster, WorkerType, departures::Departures, plan::TaskPlan};
use crate::{
    catalog::{Bundle, Catalog, DefinitionTypes},
    config::{Error, Secret, Settings, SharedState, host_name},
    election::{NODES, ProcessInfo},
    runtime::{Group, status::StatusPoller},
    store::{Mirror, Store},
};

/// Everything that is decided before a node starts.
pub(crate) struct Launch {
    pub(crate) settings: Arc<Settings>,
    pub(crate) flags: ArgMatches,
    pub(crate) definitions: Bundle,
    /// Where `definitions` come from. `None` if they are not to be stored.
    pub(crate) to_apply: Option<Source>,
    /// The program's own.
    pub(crate) version: &'static str,
    pub(crate) owner: String,
    pub(crate) supervised: bool,
    pub(crate) url: String,
    pub(crate) token: Secret,
    /// How long the node must have been up before it is handed work.
    pub(crate) settle_after: Duration,
    /// When the last node to use the data directory was last known to be running.
    pub(crate) last_alive: Option<Timestamp>,
}

/// What declares the definitions that a node starts with.
pub(crate) enum Source {
    /// `--apply`.
    File(PathBuf),
    /// Flags such as `--tail`, or the program's own code.
    Program,
}

/// A handle to the running hotseat process, for workers, routes and extensions. Clones are cheap, and refer to the same
/// node.
#[derive(Clone)]
pub struct Node(Arc<Shared>);

struct Shared {
    launch: Launch,
    process: ProcessInfo,
    store: Store,
    catalog: Catalog,
    peers: Mirror,
    departures: Mutex<Departures>,
    /// By group.
    plans: Mutex<HashMap<String, Arc<TaskPlan>>>,
    /// Every worker type of the program, whether this node runs it or not.
    worker_types: Vec<WorkerType>,
    groups: Vec<Arc<Group>>,
    status_poller: StatusPoller,
    state: SharedState,
    service: Handle,
    joined: AtomicBool,
    stopping: CancellationToken,
    stopped: CancellationToken,
    failure: Mutex<Option<Error>>,
}

impl Node {
    pub(crate) fn new(launch: Launch, store: Store, workers: &[WorkerType], types: DefinitionTypes) -> Self {
        let settings = &launch.settings;
        let groups = workers.iter().filter(|kind| settings.runs(kind.group) && kind.runs_on(settings));
        let groups: Vec<_> = groups.map(|kind| Arc::new(Group::new(kind, settings))).collect();
        let (state, peers) = (SharedState::default(), store.mirror(NODES));
        state.insert(Cluster(peers.clone()));
        let group_names = groups.iter().map(|group| group.name).collect();
        Self(Arc::new(Shared {
            process: ProcessInfo {
                node: settings.name().to_owned(),
                host: host_name(),
                pid: std::process::id(),
                address: launch.url.clone(),
            },
            catalog: Catalog::new(store.clone(), types, settings.clone(), state.clone(), group_names),
            peers,
            departures: Mutex::default(),
            plans: Mutex::default(),
            worker_types: workers.to_vec(),
            groups,
            status_poller: StatusPoller::default(),
            state,
            service: Handle::current(),
            joined: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            failure: Mutex::new(None),
            launch,
            store,
        }))
    }

    /// The node's name, which `runOn` refers to.
    pub fn name(&self) -> &str {
        self.settings().name()
    }

    /// The machine's name.
    pub fn host(&self) -> &str {
        &self.0.process.host
    }

    /// The base URL at which others reach the node's API, with no trailing slash.
    pub fn url(&self) -> &str {
        &self.0.process.address
    }

    /// The owner tag: a string that is unique to this start of this process. The names of the node's seats include it.
    pub fn owner(&self) -> &str {
        &self.0.launch.owner
    }

    /// Whether the node is the child of `hotseat supervise`.
    pub fn is_supervised(&self) -> bool {
        self.0.launch.supervised
    }

    /// The node's own settings.
    pub fn settings(&self) -> &Settings {
        &self.0.launch.settings
    }

    /// Whether this node runs `group`. Both its `groups` setting and [`Worker::runs_on`](crate::Worker::runs_on) must
    /// allow that.
    pub fn runs(&self, group: &str) -> bool {
        self.groups().iter().any(|own| own.name == group)
    }

    /// Parses the flags that were [registered](crate::Registry::flags) as `A`.
    pub fn flags<A: FromArgMatches>(&self) -> Result<A, Error> {
        A::from_arg_matches(&self.0.launch.flags).map_err(Error::usage)
    }

    /// The definitions from the node's command line. They are returned even after a restart that did not store them
    /// again.
    pub fn applied(&self) -> &Bundle {
        &self.0.launch.definitions
    }

    /// The node's connection to the store.
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// The cluster's definitions.
    pub fn catalog(&self) -> &Catalog {
        &self.0.catalog
    }

    /// Returns a live list of the cluster's nodes, with their versions and whether they are draining.
    pub fn cluster(&self) -> Cluster {
        Cluster(self.0.peers.clone())
    }

    /// Whether an operator is draining this node. Work that is not elected should then accept nothing new.
    pub fn is_draining(&self) -> bool {
        self.cluster().node(self.owner()).is_some_and(|own| own.draining)
    }

    /// Stores a value on this node, for [`Node::state`] to return. The node keeps one value of each type.
    pub fn provide<T: Send + Sync + 'static>(&self, value: T) {
        self.0.state.insert(value);
    }

    /// Returns the value of type `T` that an extension has [provided](Node::provide).
    pub fn state<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.0.state.get()
    }

    /// Runs `work` on the API's threads until the node has stopped. The work is not elected: every node runs its own.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.service.spawn(self.0.stopped.clone().run_until_cancelled_owned(work));
    }

    /// Begins a graceful stop, with exit status 0.
    pub fn stop(&self) {
        self.0.stopping.cancel();
    }

    /// Begins a graceful stop, after which the node exits with `error`.
    pub fn fail(&self, error: Error) {
        self.0.failure.lock().get_or_insert(error);
        self.stop();
    }

    /// Whether the node is stopping because of an [error](Node::fail), and not because it was asked to.
    pub fn has_failed(&self) -> bool {
        self.0.failure.lock().is_some()
    }

    /// Resolves when the node begins to stop.
    pub async fn stopping(&self) {
        self.0.stopping.cancelled().await;
    }

    /// Runs `work`. Returns `None`, and drops the work, if the node begins to stop first.
    pub async fn until_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.stopping.run_until_cancelled(work).await
    }

    /// Why the node cannot take work, if it cannot.
    pub(crate) fn unready(&self) -> Option<String> {
        if self.0.stopping.is_cancelled() {
            Some("stopping".to_owned())
        } else if !self.store().is_connected() {
            Some(format!("cannot reach {}", self.store().address()))
        } else if let Some(fault) = self.store().write_fault() {
            Some(fault)
        } else {
            (!self.0.joined.load(Ordering::Acquire)).then(|| "starting".to_owned())
        }
    }

    pub(crate) fn token(&self) -> &Secret {
        &self.0.launch.token
    }

    pub(crate) fn process(&self) -> &ProcessInfo {
        &self.0.process
    }

    pub(crate) fn peers(&self) -> &Mirror {
        &self.0.peers
    }

    pub(super) fn departures(&self) -> MutexGuard<'_, Departures> {
        self.0.departures.lock()
    }

    pub(super) fn plans(&self) -> MutexGuard<'_, HashMap<String, Arc<TaskPlan>>> {
        self.0.plans.lock()
    }

    pub(super) fn worker_type(&self, group: &str) -> Option<&WorkerType> {
        self.0.worker_types.iter().find(|worker_type| worker_type.group == group)
    }

    /// Runs a worker type's own code where it can neither block nor crash the node's threads.
    pub(super) async fn isolated<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let limit = self.settings().node.worker.stuck_after;
        match tokio::time::timeout(*limit, self.0.service.spawn_blocking(call)).await {
            Ok(returned) => returned.unwrap_or_else(|panic| Err(format!("its worker type failed: {panic}"))),
            Err(_) => Err(format!("its worker type did not answer within {limit}")),
        }
    }

    /// The groups that this node runs.
    pub(crate) fn groups(&self) -> &[Arc<Group>] {
        &self.0.groups
    }

    pub(crate) fn status_poller(&self) -> &StatusPoller {
        &self.0.status_poller
    }

    pub(crate) fn launch(&self) -> &Launch {
        &self.0.launch
    }

    pub(crate) fn mark_joined(&self) {
        self.0.joined.store(true, Ordering::Release);
    }

    pub(crate) fn take_failure(&self) -> Option<Error> {
        self.0.failure.lock().take()
    }

    /// Ends everything that was spawned, and lets go of whatever may hold a clone of the node.
    pub(crate) fn shut_down(&self) {
        self.0.stopped.cancel();
        self.groups().iter().for_each(|group| group.shut_down());
        self.0.state.clear();
    }
}
