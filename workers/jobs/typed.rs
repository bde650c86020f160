//! Jobs whose argument is a Rust type, and enqueueing them from a program.

use std::{collections::HashMap, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    job::{Job, JobKind},
    operations::{self, Trigger, Triggered},
    settings::{ExecutorSettings, own_app},
    znodes::{DECLARED, to_json},
};
use crate::{ApiError, Bundle, CatalogError, DefinitionId, Node, Problem, store::Op};

/// The argument of a job. It is stored as the run's parameter: JSON of up to 8 KiB.
///
/// A run may wait across a deploy, so keep the type able to read what its earlier versions wrote.
pub trait JobArgs: Serialize + DeserializeOwned + Send + 'static {
    /// The name of the job, and of its handler.
    const JOB: &'static str;

    /// The keys of `[jobs.NAME]` that the job is created with, such as `json!({ "concurrency": 50, "retries": 5 })`.
    /// A deploy that changes some of them stores those keys, and keeps what operators have edited in the others.
    fn definition() -> Value {
        json!({})
    }
}

/// Adds [`jobs`](NodeJobs::jobs) to a [`Node`].
pub trait NodeJobs {
    /// Returns the cluster's job queue.
    fn jobs(&self) -> JobQueue;
}

impl NodeJobs for Node {
    fn jobs(&self) -> JobQueue {
        JobQueue(self.clone())
    }
}

/// Enqueues jobs through a node. The node need not have their handlers.
#[derive(Clone)]
pub struct JobQueue(Node);

impl JobQueue {
    /// Prepares a run of the job [`A::JOB`](JobArgs::JOB). Nothing is stored until you await the result.
    pub fn enqueue<A: JobArgs>(&self, args: &A) -> Enqueue {
        let job = TypedJob::of::<A>();
        // What cannot be read back, such as a NaN, is refused now and does not fail later.
        let param = serde_json::to_string(args).and_then(|param| (job.check)(&param).map(|()| param));
        Enqueue { node: self.0.clone(), job, param, trigger: Trigger::default() }
    }
}

/// A run that is about to be enqueued. Await it to store the run.
///
/// The error's [status](ApiError::status) is 429 if the queue is full, and 503 if the store did not answer. After a 503
/// the run may have been stored, so use [`unique`](Self::unique) to make a retry safe.
#[must_use = "nothing is enqueued until this is awaited"]
pub struct Enqueue {
    node: Node,
    job: TypedJob,
    param: serde_json::Result<String>,
    trigger: Trigger,
}

impl Enqueue {
    /// Delays the run until at least `delay` from now.
    pub fn after(mut self, delay: Duration) -> Self {
        (self.trigger.delay, self.trigger.at) = (Some(delay.into()), None);
        self
    }

    /// Delays the run until at least `time`.
    pub fn at(mut self, time: Timestamp) -> Self {
        (self.trigger.delay, self.trigger.at) = (None, Some(time));
        self
    }

    /// Deduplicates by `key`. For `lifetime`, enqueueing the job with the same key returns this run and creates no
    /// other.
    pub fn unique(mut self, key: impl Into<String>, lifetime: Duration) -> Self {
        (self.trigger.key, self.trigger.key_for) = (Some(key.into()), Some(lifetime.into()));
        self
    }

    async fn store(self) -> Result<Triggered, ApiError> {
        let param = self.param.map_err(|error| self.job.refusal(&error))?;
        self.job.ensure(&self.node).await?;
        operations::trigger(&self.node, self.job.name, Trigger { param: Some(param.into()), ..self.trigger }).await
    }
}

impl IntoFuture for Enqueue {
    type Output = Result<Triggered, ApiError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.store().boxed()
    }
}

/// A number of minutes, for [`Enqueue::after`] and [`Enqueue::unique`].
pub const fn minutes(count: u64) -> Duration {
    Duration::from_secs(count.saturating_mul(60))
}

/// A number of hours.
pub const fn hours(count: u64) -> Duration {
    minutes(count.saturating_mul(60))
}

/// A number of days, each of 24 hours.
pub const fn days(count: u64) -> Duration {
    hours(count.saturating_mul(24))
}

/// A [`JobArgs`], with its type erased.
#[derive(Clone, Copy)]
pub(super) struct TypedJob {
    name: &'static str,
    definition: fn() -> Value,
    check: fn(&str) -> serde_json::Result<()>,
}

impl TypedJob {
    pub(super) fn of<A: JobArgs>() -> Self {
        Self { name: A::JOB, definition: A::definition, check: |param| serde_json::from_str::<A>(param).map(drop) }
    }

    /// Creates the job's definition unless it exists.
    pub(super) async fn ensure(self, node: &Node) -> Result<(), CatalogError> {
        if node.catalog().follow::<JobKind>().get(self.name).is_some() {
            return Ok(());
        }
        self.store(node, self.first_definition(node), 0).await.map(drop)
    }

    /// Creates the job, or stores the keys of its definition that differ from those of the last node to start.
    pub(super) async fn deploy(self, node: &Node) -> Result<(), CatalogError> {
        self.ensure(node).await?;
        let (path, declared) = (format!("{DECLARED}/{}", self.name), (self.definition)());
        node.store().ensure(&path).await?;
        let earlier: Option<Value> = node.store().get(&path).await?.and_then(|entry| entry.json().ok());
        match earlier {
            Some(earlier) if earlier == declared => return Ok(()),
            Some(earlier) => loop {
                let stored = node.catalog().read(&DefinitionId::of::<JobKind>(self.name)).await?;
                if self.store(node, with_changes(stored.definition, &earlier, &declared), stored.revision).await? {
                    break;
                }
            },
            None => {}
        }
        Ok(node.store().transact(&[Op::set(path, to_json(&declared))]).await.map(drop)?)
    }

    fn first_definition(self, node: &Node) -> Value {
        let mut table = (self.definition)();
        if let Some(keys) = table.as_object_mut() {
            keys.entry("app").or_insert(app_of(node).into());
            keys.entry("handler").or_insert(self.name.into());
        }
        table
    }

    /// Returns whether the stored definition still had `revision`.
    async fn store(self, node: &Node, table: Value, revision: u64) -> Result<bool, CatalogError> {
        let id = DefinitionId::of::<JobKind>(self.name);
        match node.catalog().apply(Bundle::default().with(id.clone(), table).expecting(id, revision)).await {
            Err(CatalogError::Conflict(_)) => Ok(false),
            applied => applied.map(|_| true),
        }
    }

    fn refusal(self, error: &serde_json::Error) -> Problem {
        Problem::new("param", format!("is not what the handler `{}` takes: {error}", self.name))
    }
}

/// Applies to `stored` what has changed from `earlier` to `declared`. Code may spell a key in any of the ways that a file may.
fn with_changes(mut stored: Value, earlier: &Value, declared: &Value) -> Value {
    let (Some(keys), Some(old), Some(new)) = (stored.as_object_mut(), earlier.as_object(), declared.as_object()) else {
        return declared.clone();
    };
    let plain = |key: &str| key.replace(['_', '-'], "").to_lowercase();
    for changed in old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)) {
        keys.retain(|key, _| plain(key) != plain(changed));
        keys.extend(new.get(changed).map(|value| (changed.clone(), value.clone())));
    }
    stored
}

/// The typed handlers of this program, by their names in lower case.
pub(super) struct TypedJobs(HashMap<String, TypedJob>);

impl TypedJobs {
    pub(super) fn new(jobs: &[TypedJob]) -> Self {
        Self(jobs.iter().map(|job| (job.name.to_lowercase(), *job)).collect())
    }

    /// Refuses a parameter that the job's handler could not read, if that handler is one of this node's.
    pub(super) fn check(node: &Node, job: &Job, param: &str) -> Result<(), Problem> {
        let typed = node.state::<Self>().and_then(|typed| typed.0.get(&job.handler.to_lowercase()).copied());
        let Some(typed) = typed.filter(|_| job.app == app_of(node)) else { return Ok(()) };
        (typed.check)(or_null(param)).map_err(|error| typed.refusal(&error))
    }
}

/// A unit struct is written as `null`, so its job can be triggered or scheduled with no parameter.
pub(super) fn or_null(param: &str) -> &str {
    if param.is_empty() { "null" } else { param }
}

fn app_of(node: &Node) -> String {
    node.settings().get::<ExecutorSettings>().map_or_else(own_app, |settings| settings.app.clone())
}
