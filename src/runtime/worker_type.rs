//! A worker type with its types erased.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{
    catalog::{Bundle, Catalog, DefinitionType, ValidationContext},
    config::{Problem, Settings, Splits, schema},
    runtime::{
        Cluster, Failure, Term, TermHandle, Worker,
        worker::{Severity, checkpoint_json},
    },
    store::Entry,
};

/// A checkpoint as JSON. `None` before the first commit.
pub(super) type StoredCheckpoint = Option<Box<RawValue>>;

/// What a node needs of a registered [`Worker`].
#[derive(Clone)]
pub(crate) struct WorkerType {
    pub(crate) group: &'static str,
    pub(crate) definition_type: Arc<DefinitionType>,
    worker: Arc<dyn Erased>,
}

impl WorkerType {
    pub(crate) fn new<W: Worker>(worker: W) -> Self {
        let worker = Arc::new(worker);
        let (checker, user) = (worker.clone(), worker.clone());
        let check = move |config: &W::Config, context: &ValidationContext<'_>| {
            checker.check(config, context)?;
            check_split(&*checker, config, context)
        };
        let splits = Splits { partitions: W::PARTITIONS, every_node: W::EVERY_NODE };
        let definition_type =
            DefinitionType::of_group(W::GROUP, splits, W::localize, check, move |config| user.uses(config));
        Self { group: W::GROUP, definition_type: Arc::new(definition_type), worker }
    }

    pub(crate) fn runs_on(&self, settings: &Settings) -> bool {
        self.worker.accepts(settings)
    }

    /// Checks a stored task against this node, and returns its table without the framework's keys.
    pub(super) fn configure(&self, catalog: &Catalog, name: &str, task: &Entry) -> Result<Value, String> {
        let (id, nothing) = (self.definition_type.id(name), Bundle::default());
        let table = self.definition_type.read(&task.data);
        let checked = table
            .and_then(|table| self.definition_type.check(table, ValidationContext::new(&id, Some(catalog), &nothing)));
        checked.map(|(config, _)| config).map_err(invalid)
    }

    /// Checks a stored task and runs one term of it, from a stored checkpoint.
    pub(super) fn run(&self, task: Arc<Entry>, checkpoint: StoredCheckpoint, term: TermHandle) -> Work {
        let this = self.clone();
        Box::pin(async move {
            let config = this.configure(term.node().catalog(), term.name(), &task);
            let work = config.and_then(|config| this.worker.clone().start(config, checkpoint, term));
            work.map_err(|reason| Failure::new(Severity::Invalid, reason))?.await
        })
    }

    /// Maps the checkpoints of a task's old partitions to `count` new ones.
    pub(super) fn repartition(
        &self,
        config: Value,
        old: Vec<StoredCheckpoint>,
        count: u32,
    ) -> Result<Vec<StoredCheckpoint>, String> {
        if old.iter().all(Option::is_none) {
            return Ok(vec![None; count as usize]);
        }
        self.worker
            .map_checkpoints(config, old, count)
            .map_err(|cause| format!("cannot change its partitions: {cause}"))
    }

    /// A checkpoint that an operator wrote, as the worker type would have stored it.
    pub(super) fn parse_checkpoint(&self, checkpoint: &Value) -> Result<Box<RawValue>, Problem> {
        self.worker.parse_checkpoint(checkpoint)
    }
}

type Work = BoxFuture<'static, Result<(), Failure>>;

trait Erased: Send + Sync {
    fn accepts(&self, settings: &Settings) -> bool;
    fn start(self: Arc<Self>, config: Value, checkpoint: StoredCheckpoint, term: TermHandle) -> Result<Work, String>;
    fn map_checkpoints(
        &self,
        config: Value,
        old: Vec<StoredCheckpoint>,
        count: u32,
    ) -> Result<Vec<StoredCheckpoint>, String>;
    fn parse_checkpoint(&self, checkpoint: &Value) -> Result<Box<RawValue>, Problem>;
}

impl<W: Worker> Erased for W {
    fn accepts(&self, settings: &Settings) -> bool {
        self.runs_on(settings)
    }

    fn start(self: Arc<Self>, config: Value, checkpoint: StoredCheckpoint, term: TermHandle) -> Result<Work, String> {
        let (config, term) = (schema::parse(config).map_err(invalid)?, Term::new(resume::<W>(checkpoint)?, term));
        Ok(Box::pin(async move { self.run(config, term).await }))
    }

    fn map_checkpoints(
        &self,
        config: Value,
        old: Vec<StoredCheckpoint>,
        count: u32,
    ) -> Result<Vec<StoredCheckpoint>, String> {
        let (config, old) = (schema::parse(config).map_err(invalid)?, old.into_iter().map(resume::<W>));
        let new =
            self.repartition(&config, old.collect::<Result<_, _>>()?, count).map_err(|problem| problem.to_string())?;
        if new.len() != count as usize {
            return Err(format!("its worker type made {} checkpoints for {count} partitions", new.len()));
        }
        new.iter().map(|checkpoint| checkpoint_json(checkpoint).map(Some).map_err(|error| error.to_string())).collect()
    }

    fn parse_checkpoint(&self, given: &Value) -> Result<Box<RawValue>, Problem> {
        let checkpoint: W::Checkpoint = schema::parse(given)?;
        // A misspelt key would be skipped, and its field would silently start from the default.
        let parses = |value: &Value| W::Checkpoint::deserialize(value).is_ok();
        for key in given.as_object().into_iter().flat_map(|keys| keys.keys()) {
            if !schema::is_read(given, &schema::pointer_below("", key), parses)
                && serde_json::to_value(&checkpoint).is_ok_and(|kept| kept.get(key).is_none())
            {
                return Err(Problem::new(key, "unknown key"));
            }
        }
        checkpoint_json(&checkpoint).map_err(|error| Problem::new("", error))
    }
}

fn invalid(problem: Problem) -> String {
    format!("invalid definition: {problem}")
}

fn resume<W: Worker>(stored: StoredCheckpoint) -> Result<W::Checkpoint, String> {
    let Some(stored) = stored else { return Ok(W::Checkpoint::default()) };
    serde_json::from_str(stored.get()).map_err(|error| format!("cannot read the checkpoint: {error}"))
}

/// Refuses an edit that splits a task in a way that its worker type or the cluster could not carry out.
fn check_split<W: Worker>(worker: &W, config: &W::Config, context: &ValidationContext<'_>) -> Result<(), Problem> {
    let (now, before) = (&context.placement, context.previous_placement.as_ref());
    let is_unchanged =
        before.is_some_and(|before| (before.partitions, before.every_node) == (now.partitions, now.every_node));
    if !context.is_edit || is_unchanged {
        return Ok(());
    }
    let key = if now.every_node || before.is_some_and(|before| before.every_node) { "everyNode" } else { "partitions" };
    let nodes = context.state::<Cluster>().map(|cluster| cluster.nodes()).unwrap_or_default();
    if let Some(old) = nodes.iter().find(|node| node.protocol == 0).filter(|_| now.is_split()) {
        return Err(Problem::new(
            key,
            format!("node {} runs a release that lacks this key; upgrade it first", old.name),
        ));
    }
    match before {
        None => Ok(()),
        Some(_) if key == "everyNode" => Err(Problem::new(key, "cannot be changed; remove the task and make it again")),
        Some(before) => {
            let blank = (0..before.partitions.unwrap_or(1)).map(|_| W::Checkpoint::default()).collect();
            worker.repartition(config, blank, context.partitions()).map(drop).map_err(|problem| problem.within(key))
        }
    }
}
