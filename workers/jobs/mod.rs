//! Triggered and scheduled jobs. An elected admin sends their runs to executors, in XXL-JOB's JSON protocol.
//!
//! A node is an executor too, of the commands in its settings and of the handlers added here. This program enqueues a
//! typed job, and runs it:
//!
//! ```no_run
#![doc = include_str!("../../examples/mailer.rs")]
//! ```

mod admin;
mod api;
mod cli;
mod console;
mod doctor;
mod executor;
mod graph;
mod ids;
mod inbox;
mod job;
mod job_metrics;
mod operations;
mod protocol;
mod registration;
mod run;
mod settings;
mod typed;
mod upgrade;
mod validation;
mod znodes;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;

use self::{
    admin::Admin,
    executor::{Executor, Handler, SharedWithHandlers},
    ids::Ids,
    inbox::Inbox,
    job::JobKind,
    job_metrics::JobMetrics,
    protocol::ExecutorClient,
    settings::{ExecutorSettings, JobSettings},
    typed::{TypedJob, TypedJobs, or_null},
};
pub use self::{
    executor::{HandlerError, RunContext},
    operations::Triggered,
    typed::{Enqueue, JobArgs, JobQueue, NodeJobs, days, hours, minutes},
};
use crate::{Error, Extension, Finding, Node, Registry, Settings};

/// The jobs family, as an [`Extension`].
#[must_use]
pub struct Jobs {
    handlers: Vec<(String, Handler)>,
    typed: Vec<TypedJob>,
    states: Vec<ProvideState>,
}

type ProvideState = Box<dyn Fn(&Node) + Send + Sync>;

/// Returns the jobs family, to add to an [`App`](crate::App). Its only handlers so far are the commands in a node's
/// settings.
pub fn jobs() -> Jobs {
    Jobs { handlers: Vec::new(), typed: Vec::new(), states: Vec::new() }
}

impl Jobs {
    /// Adds a handler, which jobs name in their `handler` key. Registering a name twice fails at start-up.
    ///
    /// Handlers run on threads of their own. An error or a panic fails the run.
    pub fn handler<F>(mut self, name: &str, handler: impl Fn(RunContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        self.handlers.push((name.to_owned(), Arc::new(move |run| handler(run).boxed())));
        self
    }

    /// Adds the handler for the job [`A::JOB`](JobArgs::JOB). The node creates that job when it starts, unless the job
    /// exists.
    ///
    /// The node then rejects any trigger whose parameter does not deserialize as an `A`.
    pub fn typed<A: JobArgs, F>(mut self, handler: impl Fn(RunContext, A) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        self.typed.push(TypedJob::of::<A>());
        self.handler(A::JOB, move |run| {
            let work = serde_json::from_str(or_null(run.param())).map(|args| handler(run, args));
            async move { work.map_err(|error| format!("the handler cannot read its parameter: {error}"))?.await }
        })
    }

    /// Adds a value that handlers share, such as a connection pool. They get it from [`RunContext::state`].
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        let value = Arc::new(value);
        self.states.push(Box::new(move |node| node.provide(SharedWithHandlers(value.clone()))));
        self
    }
}

#[async_trait]
impl Extension for Jobs {
    fn register(&self, registry: &mut Registry) {
        registry
            .settings::<ExecutorSettings>()
            .settings::<JobSettings>()
            .kind(JobKind)
            .worker(Admin)
            .directory("dispatch");
        registry.operations("Jobs", api::operations()).open_operations("XXL-JOB", api::protocol_operations());
        registry.open(admin::routes()).open(executor::routes());
        cli::register(registry);
        console::register(registry);
    }

    async fn start(&self, node: &Node) -> Result<(), Error> {
        node.provide(JobMetrics::new());
        node.provide(node.cluster());
        node.provide(TypedJobs::new(&self.typed));
        self.states.iter().for_each(|provide| provide(node));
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

    async fn is_busy(&self, node: &Node, owner: &str) -> Result<bool, crate::store::StoreError> {
        registration::is_busy(node.store(), owner).await
    }

    async fn join(&self, node: &Node) -> Result<(), Error> {
        admin::ensure_task(node).await?;
        if let Some(executor) = node.state::<Executor>() {
            executor.join(node).await;
        }
        for job in &self.typed {
            // During a rolling upgrade it may have to wait. Each enqueue creates a missing job, or reports the cause.
            if let Err(error) = job.deploy(node).await {
                tracing::warn!(%error, "cannot store a typed job's definition");
            }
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
