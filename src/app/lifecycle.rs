//! A node's start and its orderly stop.

use std::{sync::Arc, time::Duration};

use axum::Router;
use futures_util::future::join_all;
use tokio::{
    task::JoinHandle,
    time::{Instant, timeout, timeout_at},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{catch_clash, startup_definitions};
use crate::{
    config::{Error, ZooKeeperSettings},
    election::{self, Heartbeat, Peer, ProcessInfo},
    extension::Registry,
    runtime::{Cluster, Launch, Node, Threads, reconcile, status::StatusPoller},
    server::{console, http, templates::BuiltInTemplates},
    store::{Backend, Store, without_timeout},
};

/// What each step of a stop may take, beyond the workers' own grace.
const STOP_STEP: Duration = Duration::from_secs(5);

/// A node and the threads that it runs on. Dropping it abandons its work, as a crash would.
pub(crate) struct RunningNode {
    pub(crate) node: Node,
    registry: Arc<Registry>,
    reconcilers: Vec<JoinHandle<()>>,
    heartbeat: Option<(Heartbeat, JoinHandle<()>)>,
    /// No worker runs here, so none can cost the node its sessions.
    coordination: Threads,
}

impl RunningNode {
    /// Builds the node. It does not need the store to answer.
    pub(crate) async fn new(registry: Arc<Registry>, launch: Launch, backend: Arc<dyn Backend>) -> Result<Self, Error> {
        if let Some(warning) = launch.settings.node.zookeeper.as_ref().and_then(ZooKeeperSettings::open_znodes_warning)
        {
            tracing::warn!("{warning}; {}", ZooKeeperSettings::CLOSE_ZNODES);
        }
        let coordination = Threads::new("coordination", 1)?;
        let store = Store::new(backend, coordination.handle().clone());
        let node = Node::new(launch, store, &registry.workers, registry.definition_types.clone());
        node.provide(Arc::unwrap_or_clone(BuiltInTemplates::of_registry(&registry)));
        node.provide(Arc::clone(&registry));
        let started = Self { node, registry, reconcilers: Vec::new(), heartbeat: None, coordination };
        for extension in &started.registry.extensions {
            extension.start(&started.node).await?;
        }
        let node = started.node.clone();
        started.node.spawn(async move { node.fail(Error::usage(node.store().unusable().await)) });
        if started.node.settings().is_embedded() {
            started.node.spawn(started.node.store().clone().recheck_write_faults());
        }
        Ok(started)
    }

    /// The API, the probes, the metrics and the console.
    pub(crate) fn routes(&self) -> Result<Router<Node>, Error> {
        let (node, registry) = (&self.node, &self.registry);
        catch_clash(|| http::routes(node, registry).merge(console::routes(node, &registry.pages))).map_err(Error::usage)
    }

    /// Waits for the store, however long it takes, and starts the workers.
    pub(crate) async fn join(&mut self) -> Result<(), Error> {
        without_timeout(self.start_workers()).await
    }

    async fn start_workers(&mut self) -> Result<(), Error> {
        let node = &self.node;
        let peer = self.peer().await?;
        node.catalog().loaded().await;
        startup_definitions::apply(node).await?;
        for extension in &self.registry.extensions {
            extension.join(node).await?;
        }
        let registration =
            election::register(node.store().clone(), node.owner().to_owned(), peer, node.launch().settle_after);
        self.coordination.handle().spawn(registration);
        node.spawn(node.clone().note_departures());
        node.spawn(node.clone().forget_absent_nodes());
        // A node on the embedded store has no peer that could take over.
        if let Some(detect_after) =
            node.settings().node.failover.detect_after.filter(|_| !node.settings().is_embedded())
        {
            let (heartbeat, groups) =
                (Heartbeat::new(node.store().clone(), node.owner().to_owned(), detect_after), node.groups().to_vec());
            let requeue = move || groups.iter().for_each(|group| group.recheck_all_seats());
            self.heartbeat = Some((heartbeat.clone(), self.coordination.handle().spawn(heartbeat.run(requeue))));
        }
        for group in node.groups() {
            self.coordination.handle().spawn(group.clone().monitor());
            self.reconcilers.push(tokio::spawn(reconcile(node.clone(), group.clone())));
        }
        node.spawn(StatusPoller::run(node.clone()));
        node.mark_joined();
        Ok(())
    }

    /// Lets the workers finish and commit, gives up the seats, and ends the sessions.
    pub(crate) async fn stop(mut self) -> Result<(), Error> {
        let node = &self.node;
        node.stop();
        let grace_ends = Instant::now() + node.settings().stop_grace();
        if timeout_at(grace_ends + STOP_STEP, join_all(&mut self.reconcilers)).await.is_err() {
            tracing::warn!("some workers did not leave in time; their seats go with the sessions");
        }
        let extensions = self.registry.extensions.iter().map(|extension| extension.stop(node));
        if timeout_at(grace_ends.max(Instant::now()) + STOP_STEP, join_all(extensions)).await.is_err() {
            tracing::warn!("an extension did not stop in time");
        }
        if let Some((heartbeat, beating)) = self.heartbeat.take() {
            beating.abort();
            let _ = beating.await;
            let _ = timeout(Duration::from_secs(1), heartbeat.leave()).await;
        }
        node.store().close().await;
        node.take_failure().map_or(Ok(()), Err)
    }

    /// This node's entry among the live ones, once its name is known to be free.
    async fn peer(&self) -> Result<Peer, Error> {
        let node = &self.node;
        let home = std::path::absolute(node.settings().data_dir())?;
        let peer = Peer {
            process: node.process().clone(),
            home: format!("{:016x}", xxh3_64(home.as_os_str().as_encoded_bytes())),
            version: self.registry.version.to_owned(),
            protocol: Cluster::PROTOCOL,
            keeps_tasks: !node.settings().node.balance.enabled,
            groups: node.groups().iter().map(|group| group.name.to_owned()).collect(),
            ..Peer::default()
        };
        match election::live_node_of_same_name(node.store(), node.peers().clone(), &peer).await {
            Some(ProcessInfo { node, host, pid, .. }) => Err(Error::usage(format!(
                "a live node is called `{node}` already (process {pid} on {host}); give this one another --name"
            ))),
            None => Ok(peer),
        }
    }
}

impl Drop for RunningNode {
    fn drop(&mut self) {
        self.reconcilers.iter().for_each(JoinHandle::abort);
        self.node.shut_down();
    }
}
