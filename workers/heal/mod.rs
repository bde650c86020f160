//! Self-healing: a member that dies, be it a node or a Java application in Tomcat, is restarted through its manager.

mod absences;
mod actions;
mod attempt;
mod commands;
mod console;
mod endpoint;
mod healer;
mod history;
mod manager;
mod member;
mod membership;
mod metrics;
mod overview;
mod plan;
mod records;
mod registration;
mod routes;
mod settings;

use std::sync::OnceLock;

use async_trait::async_trait;
use futures_util::future::join_all;

use self::{endpoint::ManagerFlags, healer::Healer, registration::NodeMember, settings::HealSettings};
use crate::{
    Error, Extension, Finding, Node, Period, Registry, Settings, Supervisor,
    store::{Store, StoreError},
};

/// The heal family as an [`Extension`]: membership, the healer, and the manager endpoint of `hotseat supervise`.
pub struct Heal {
    /// Known in a supervisor, which puts its dead child on the board.
    start_within: OnceLock<Period>,
}

/// Returns the heal family, to add to an [`App`](crate::App).
pub fn heal() -> Heal {
    Heal { start_within: OnceLock::new() }
}

#[async_trait]
impl Extension for Heal {
    fn register(&self, registry: &mut Registry) {
        registry.worker(Healer).settings::<HealSettings>().flags::<ManagerFlags>();
        registry.directory("members").directory("recoveries");
        registry.operations("Healing", routes::operations()).gauges(metrics::gauges);
        commands::register(registry);
        console::register(registry);
    }

    async fn start(&self, node: &Node) -> Result<(), Error> {
        metrics::declare(node);
        node.provide(NodeMember::new(node)?);
        Ok(())
    }

    async fn join(&self, node: &Node) -> Result<(), Error> {
        registration::join(node).await?;
        healer::ensure_task(node).await
    }

    async fn stop(&self, node: &Node) {
        // Nobody asked for such a stop, so the healer must take it for a crash.
        if node.has_failed() {
            return;
        }
        if let Err(error) = registration::leave(node).await {
            tracing::warn!(%error, "cannot note that this stop is in order, so the healer may start the node again");
        }
    }

    async fn supervise(&self, supervisor: &Supervisor) -> Result<(), Error> {
        self.start_within.get_or_init(|| HealSettings::of(supervisor.settings()).start_within);
        endpoint::serve(supervisor).await
    }

    async fn reap(&self, store: &Store, owner: &str) -> Result<(), StoreError> {
        registration::reap(store, owner, self.start_within.get().copied().unwrap_or_default()).await
    }

    async fn diagnose(&self, settings: &Settings) -> Vec<Finding> {
        join_all(HealSettings::of(settings).managers.iter().map(manager::diagnose)).await
    }
}
