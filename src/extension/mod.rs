//! What a family of workers adds itself with: the registry, and the parts of routes, pages and commands.

mod api_error;
pub mod cli;
pub mod console;
mod listener;
pub mod openapi;
mod registry;
mod routes_by_role;
mod supervisor;
mod throttle;

use async_trait::async_trait;
use clap::ArgMatches;

pub use self::{
    api_error::ApiError,
    listener::{Listener, Socket},
    registry::Registry,
    supervisor::{ChildStatus, Supervisor},
    throttle::throttle_wrong_tokens,
};
pub(crate) use self::{registry::Gauges, routes_by_role::RoutesByRole, supervisor::Order, throttle::WRONG_TOKENS};
use crate::{
    catalog::Bundle,
    config::{Error, Settings},
    runtime::Node,
    store::{Store, StoreError},
};

/// A plug-in for an [`App`](crate::App): worker types, with their settings, definitions, commands, routes and pages.
///
/// The methods are listed in the order in which they are called.
#[async_trait]
pub trait Extension: Send + Sync + 'static {
    /// Registers what the extension adds.
    fn register(&self, registry: &mut Registry);

    /// Returns the definitions that the extension's [flags](Registry::flags) stand for. They are stored as `--apply`
    /// stores its file.
    fn definitions(&self, _flags: &ArgMatches, _settings: &Settings) -> Result<Bundle, Error> {
        Ok(Bundle::default())
    }

    /// Opens local resources and [provides](Node::provide) them. The store may still be unreachable.
    async fn start(&self, _node: &Node) -> Result<(), Error> {
        Ok(())
    }

    /// Called once the store is reachable and the `--apply` file is stored, before any worker starts.
    async fn join(&self, _node: &Node) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the process with this [owner tag](Node::owner) is still doing work that is not elected. A drain of its
    /// node waits for that. Any node may be asked, so the answer must come from the store.
    async fn is_busy(&self, _node: &Node, _owner: &str) -> Result<bool, StoreError> {
        Ok(false)
    }

    /// Called in a graceful stop, after the workers have stopped and before the sessions end. It may take the rest of
    /// [`Settings::stop_grace`], plus five seconds.
    async fn stop(&self, _node: &Node) {}

    /// Called in the parent process under `hotseat supervise`, before the first child starts.
    async fn supervise(&self, _supervisor: &Supervisor) -> Result<(), Error> {
        Ok(())
    }

    /// Called in the parent process when its child has died, to remove the ephemeral znodes that the child made under
    /// its [owner tag](Node::owner). It is called again a moment later, in case one was still being created.
    async fn reap(&self, _store: &Store, _owner: &str) -> Result<(), StoreError> {
        Ok(())
    }

    /// Checks the servers and paths that the extension's settings name, for `hotseat doctor`.
    async fn diagnose(&self, _settings: &Settings) -> Vec<Finding> {
        Vec::new()
    }
}

/// The result of one check of `hotseat doctor`.
#[derive(Clone, Debug)]
pub struct Finding {
    pub(crate) observation: String,
    pub(crate) remedy: Option<String>,
    /// Whether it makes the command fail.
    pub(crate) is_fault: bool,
}

impl Finding {
    /// Reports a check that passed.
    pub fn ok(observation: impl Into<String>) -> Self {
        Self { observation: observation.into(), remedy: None, is_fault: false }
    }

    /// Reports a check that failed, and how to fix the cause.
    pub fn problem(observation: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { observation: observation.into(), remedy: Some(remedy.into()), is_fault: true }
    }

    /// Something that is a risk but may be intended, and how to avoid it. The command still succeeds.
    pub fn warning(observation: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { is_fault: false, ..Self::problem(observation, remedy) }
    }
}
