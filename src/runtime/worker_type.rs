//! A worker type with its types erased.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::value::RawValue;

use crate::{
    catalog::{Bundle, DefinitionType, ValidationContext},
    config::{Settings, schema},
    runtime::{Failure, Term, TermHandle, Worker, worker::Severity},
    store::Entry,
};

/// What a node needs of a registered [`Worker`].
pub(crate) struct WorkerType {
    pub(crate) group: &'static str,
    pub(crate) definition_type: Arc<DefinitionType>,
    pub(crate) runs_on: Box<dyn Fn(&Settings) -> bool + Send + Sync>,
    pub(super) runner: Runner,
}

impl WorkerType {
    pub(crate) fn new<W: Worker>(worker: W) -> Self {
        let worker = Arc::new(worker);
        let (checker, user) = (worker.clone(), worker.clone());
        let check = move |config: &W::Config, context: &ValidationContext<'_>| checker.check(config, context);
        let definition_type =
            Arc::new(DefinitionType::of_group(W::GROUP, W::localize, check, move |config| user.uses(config)));
        let runner = runner(worker.clone(), definition_type.clone());
        Self { group: W::GROUP, definition_type, runner, runs_on: Box::new(move |settings| worker.runs_on(settings)) }
    }
}

/// Checks a stored task and runs one term of it, from a stored checkpoint.
pub(super) type Runner =
    Arc<dyn Fn(Arc<Entry>, Option<Box<RawValue>>, TermHandle) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

fn runner<W: Worker>(worker: Arc<W>, definition_type: Arc<DefinitionType>) -> Runner {
    Arc::new(move |task, checkpoint, handle| {
        let (worker, definition_type) = (worker.clone(), definition_type.clone());
        Box::pin(async move {
            let config = configure::<W>(&definition_type, &task, &handle)?;
            let term = Term::new(resume::<W>(checkpoint)?, handle);
            worker.run(config, term).await
        })
    })
}

fn configure<W: Worker>(
    definition_type: &DefinitionType,
    task: &Entry,
    term: &TermHandle,
) -> Result<W::Config, Failure> {
    let (id, nothing) = (definition_type.id(term.name()), Bundle::default());
    definition_type
        .read(&task.data)
        .and_then(|table| {
            definition_type.check(table, ValidationContext::new(&id, Some(term.node().catalog()), &nothing))
        })
        .and_then(|(config, _)| schema::parse(config))
        .map_err(|problem| Failure::new(Severity::Invalid, format!("invalid definition: {problem}")))
}

fn resume<W: Worker>(stored: Option<Box<RawValue>>) -> Result<W::Checkpoint, Failure> {
    let Some(stored) = stored else { return Ok(W::Checkpoint::default()) };
    serde_json::from_str(stored.get())
        .map_err(|error| Failure::new(Severity::Invalid, format!("cannot read the checkpoint: {error}")))
}
