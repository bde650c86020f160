//! Triggered and scheduled jobs. An elected admin sends their runs to executors, in XXL-JOB's JSON protocol.
//!
//! A node is an executor too, of the commands in its settings and of the handlers added here:
//!
//! ```no_run
#![doc = include_str!("../../examples/job_handler.rs")]
//! ```

mod admin;
mod api;
mod cli;
mod console;
mod doctor;
mod executor;
mod ids;
mod inbox;
mod job;
mod job_metrics;
mod layout;
mod operations;
mod protocol;
mod registration;
mod run;
mod schedule;
mod settings;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;

pub use self::executor::{HandlerError, RunContext};
use self::{
    admin::Admin,
    executor::{Executor, Handler},
    ids::Ids,
    inbox::Inbox,
    job::JobKind,
    protocol::ExecutorClient,
    settings::{ExecutorSettings, JobSettings},
};
use crate::{Error, Extension, Finding, Node, Registry, Settings};

/// The jobs family, as an [`Extension`].
#[must_use]
pub struct Jobs {
    handlers: Vec<(String, Handler)>,
}

/// The jobs family, with no handlers but the commands in a node's settings.
pub fn jobs() -> Jobs {
    Jobs { handlers: Vec::new() }
}

impl Jobs {
    /// Adds a handler, which jobs name in their `handler` key. Taking a name twice fails at start-up.
    ///
    /// Handlers run on threads of their own. An error or a panic fails the run.
    pub fn handler<F>(mut self, name: &str, handler: impl Fn(RunContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        self.handlers.push((name.to_owned(), Arc::new(move |run| handler(run).boxed())));
        self
    }
}

#[async_trait]
impl Extension for Jobs {
    fn register(&self, registry: &mut Registry) {
        registry.settings::<ExecutorSettings>().settings::<JobSettings>().kind(JobKind).worker(Admin);
        registry.api(api::routes()).open(admin::routes()).open(executor::routes());
        cli::register(registry);
        console::register(registry);
    }

    async fn start(&self, node: &Node) -> Result<(), Error> {
        job_metrics::declare();
        node.provide(Ids::default());
        node.provide(Inbox::open(node));
        match node.settings().get::<ExecutorSettings>() {
            Some(settings) => {
                node.provide(ExecutorClient::new(settings).map_err(Error::usage)?);
                Executor::start(node, settings, &self.handlers)
            }
            None if self.handlers.is_empty() => Ok(()),
            None => {
                tracing::warn!("this program's job handlers are off; set executors.token to turn them on");
                Ok(())
            }
        }
    }

    async fn join(&self, node: &Node) -> Result<(), Error> {
        admin::ensure_task(node).await?;
        if let Some(executor) = node.state::<Executor>() {
            executor.join(node);
        }
        Ok(())
    }

    async fn stop(&self, node: &Node) {
        if let Some(executor) = node.state::<Executor>() {
            executor.leave(node).await;
        }
    }

    async fn diagnose(&self, settings: &Settings) -> Vec<Finding> {
        doctor::diagnose(settings, !self.handlers.is_empty()).await
    }
}
