//! The `collect`, `etl` and `index` worker types, which differ only in their tables.

mod config;
mod flags;
mod paths;
mod route;
mod source;
mod topology;
mod until_idle;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use self::config::{Collect, Etl, Index, TaskConfig};
pub(super) use self::flags::Flags;
use self::route::Route;
pub(super) use self::topology::topology;
use super::backend::blocking;
use super::files::{Access, FileSettings, OpenFiles, sweep_daily};
use super::log_type::LogType;
use super::parse::LogTypes;
use super::parse::{Compiled, Plugins, TEXT};
use super::pipeline::{
    Checkpoint, IdleWatch, Pipeline, Scheduler, StandardInput, TaskLogTypes, describe_metrics, repartition,
};
use crate::{DefinitionId, Error, Failure, Node, Problem, Registry, Term, ValidationContext, Worker};

const GROUPS: [&str; 3] = [Collect::GROUP, Etl::GROUP, Index::GROUP];

pub(super) fn register(registry: &mut Registry, plugins: &Plugins) {
    registry.settings::<FileSettings>().flags::<Flags>();
    registry.worker(Stage::<Collect>::new(plugins)).worker(Stage::<Etl>::new(plugins));
    registry.worker(Stage::<Index>::new(plugins));
}

pub(super) fn start(node: &Node) -> Result<(), Error> {
    describe_metrics();
    node.provide(access(node));
    node.provide(OpenFiles::new(Access::of(node)));
    node.provide(Scheduler::default());
    let flags = node.flags::<Flags>()?;
    if let Some(task) = flags.stdin_task(node.settings()) {
        if node.is_supervised() {
            return Err(Error::usage("a supervised node has no standard input; use `hotseat run` for --tail -"));
        }
        node.provide(StandardInput::start(task, node.host().to_owned())?);
    }
    if flags.until_idle {
        node.provide(IdleWatch::default());
    }
    Ok(())
}

pub(super) async fn join(node: &Node) -> Result<(), Error> {
    let flags = node.flags::<Flags>()?;
    flags.supersede_earlier(node).await?;
    flags.suggest_search(node);
    node.spawn(sweep_daily(node.clone()));
    if let Some(watch) = node.state::<IdleWatch>() {
        node.spawn(until_idle::stop_when_idle(node.clone(), watch));
    }
    Ok(())
}

/// What the settings allow, and what the node's own command line names.
fn access(node: &Node) -> Access {
    let mut access = Access::new(node.settings().get().unwrap_or(&FileSettings::default()));
    for (_, table) in node.applied().iter().filter(|(id, _)| id.group().is_some_and(|group| GROUPS.contains(&group))) {
        access.own_inputs.extend(paths::globs(table));
        access.own_outputs.extend(table["to"]["file"].as_str().map(Into::into));
    }
    access
}

/// The worker type whose tasks have tables of type `T`.
struct Stage<T> {
    plugins: Plugins,
    table: PhantomData<fn(T)>,
}

impl<T: TaskConfig> Stage<T> {
    fn new(plugins: &Plugins) -> Self {
        Self { plugins: plugins.clone(), table: PhantomData }
    }

    async fn run_pipeline(&self, table: T, term: Term<Checkpoint>, idle: Option<&IdleWatch>) -> Result<(), Failure> {
        let (log_types, route) = (Arc::new(self.log_types(&table, &term).await?), table.route()?);
        let source = source::open(&route, log_types.clone(), T::GROUP, &term, idle.is_some()).await?;
        let Route { to, threads, add, .. } = route;
        Pipeline::new(term, T::GROUP, source, log_types, &add, to, threads).await?.run(idle).await
    }

    async fn log_types(&self, table: &T, term: &Term<Checkpoint>) -> Result<TaskLogTypes, Failure> {
        let mut defined = BTreeMap::new();
        for name in log_type_names(table) {
            let stored = term.definition::<LogTypes>(name)?;
            if stored.is_some() || name == table.log_type().unwrap_or(TEXT) {
                let (log_type, plugins) = (LogType::resolve(name, stored, Vec::new)?, self.plugins.clone());
                let compiled =
                    blocking(move || Compiled::new(&log_type, &plugins)).await.map_err(Failure::permanent)?;
                compiled.warnings().iter().for_each(|warning| tracing::warn!(log_type = name, "{warning}"));
                defined.insert(name.to_owned(), compiled);
            }
        }
        Ok(TaskLogTypes::new(table.log_type().map(str::to_owned), defined))
    }
}

/// The log type that a task names, or else all that it may recognise.
fn log_type_names(table: &impl TaskConfig) -> Vec<&str> {
    table.log_type().map_or_else(|| LogType::built_in_names().collect(), |name| vec![name])
}

impl<T: TaskConfig> Worker for Stage<T> {
    const GROUP: &'static str = T::GROUP;
    const PARTITIONS: bool = T::READS_STREAMS;
    type Config = T;
    type Checkpoint = Checkpoint;

    async fn run(&self, table: T, term: Term<Checkpoint>) -> Result<(), Failure> {
        let (task, idle) = (term.id(), term.node().state::<IdleWatch>());
        let ended = self.run_pipeline(table, term, idle.as_deref()).await;
        ended.inspect_err(|failure| idle.into_iter().for_each(|watch| watch.failed(&task, failure.to_string())))
    }

    fn check(&self, table: &T, context: &ValidationContext) -> Result<(), Problem> {
        let route = table.route()?;
        if let Some(name) = table.log_type() {
            let known = LogType::resolve(name, context.definition::<LogTypes>(name)?, || context.names::<LogTypes>());
            known.map_err(|problem| problem.within("logType"))?;
        }
        route.check(context)
    }

    fn repartition(&self, table: &T, old: Vec<Checkpoint>, count: u32) -> Result<Vec<Checkpoint>, Problem> {
        Ok(repartition(table.route()?.input_stream().unwrap_or_default(), &old, count))
    }

    fn uses(&self, table: &T) -> Vec<DefinitionId> {
        log_type_names(table).into_iter().map(DefinitionId::of::<LogTypes>).collect()
    }

    fn localize(table: &mut Value, directory: &Path) -> Result<(), Problem> {
        paths::localize(table, directory);
        Ok(())
    }
}
