//! What a family of workers adds itself with: the registry, and the parts of routes, pages and commands.

mod api_error;
pub mod cli;
pub mod console;
pub(crate) mod listener;
mod registry;
mod supervisor;

use async_trait::async_trait;
use clap::ArgMatches;

pub use self::{
    api_error::ApiError,
    listener::{Listener, Socket},
    registry::Registry,
    supervisor::{ChildStatus, Supervisor},
};
pub(crate) use self::{registry::Gauges, supervisor::Order};
use crate::{
    catalog::Bundle,
    config::{Error, Settings},
    runtime::Node,
    store::{Store, StoreError},
};

/// A family of worker types, with everything that belongs to them. The methods are listed in the order of their calls.
#[async_trait]
pub trait Extension: Send + Sync + 'static {
    /// Declares what the extension brings.
    fn register(&self, registry: &mut Registry);

    /// The definitions that the extension's own [flags](Registry::flags) stand for. They are treated like `--apply`.
    fn definitions(&self, _flags: &ArgMatches, _settings: &Settings) -> Result<Bundle, Error> {
        Ok(Bundle::default())
    }

    /// Opens local resources and [provides](Node::provide) them. The store may still be out of reach.
    async fn start(&self, _node: &Node) -> Result<(), Error> {
        Ok(())
    }

    /// Called once the store answers and `--apply` is stored, before any worker starts.
    async fn join(&self, _node: &Node) -> Result<(), Error> {
        Ok(())
    }

    /// Called in an orderly stop, after the workers have stopped and before the sessions end. It gets what is
    /// left of [`Settings::stop_grace`], and five seconds more.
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

/// One line of `hotseat doctor`.
#[derive(Clone, Debug)]
pub struct Finding {
    pub(crate) observation: String,
    pub(crate) remedy: Option<String>,
}

impl Finding {
    /// Something that is as it should be.
    pub fn ok(observation: impl Into<String>) -> Self {
        Self { observation: observation.into(), remedy: None }
    }

    /// Something that is wrong, and how to mend it.
    pub fn problem(observation: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { observation: observation.into(), remedy: Some(remedy.into()) }
    }
}
