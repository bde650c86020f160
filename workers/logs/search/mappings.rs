//! The elected task that keeps OpenSearch's templates and indices in step with the log types.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::opensearch::{Cluster, ServerError};
use super::operations::{compile, log_type};
use super::{Mapping, SearchError, retention};
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::LogTypes;
use crate::{ApiError, Failure, Report, Term, TermHandle, Worker};

/// How soon a log type that the server refused is tried again.
const RETRY_INTERVAL: Duration = Duration::from_mins(1);

pub(super) struct Mappings;

/// Keeps OpenSearch's index templates in step with the log types, and applies retention. It has no keys of its own.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoKeys {}

impl Worker for Mappings {
    const GROUP: &'static str = "mappings";
    type Config = NoKeys;
    type Checkpoint = ();

    async fn run(&self, _: NoKeys, term: Term<()>) -> Result<(), Failure> {
        let Some(cluster) = term.node().state::<Arc<Cluster>>() else {
            return Err(Failure::retry("this node has no [opensearch] settings; add them, or remove this task"));
        };
        term.until_stopped(watch(&cluster, &term)).await.unwrap_or(Ok(()))
    }

    fn runs_on(&self, settings: &crate::Settings) -> bool {
        !super::setup::is_embedded(settings)
    }
}

async fn watch(cluster: &Arc<Cluster>, term: &TermHandle) -> Result<(), Failure> {
    let mut changes = term.node().catalog().follow::<LogTypes>();
    changes.loaded().await;
    loop {
        // Forgetting what was done, each round, also mends a template that someone has deleted.
        let (mut prepared, began) = (HashMap::new(), Instant::now());
        prepare_all(cluster, term, &mut prepared).await?;
        retention::apply(term.node()).await?;
        while began.elapsed() < retention::INTERVAL {
            timeout(RETRY_INTERVAL, changes.changed()).await.ok();
            prepare_all(cluster, term, &mut prepared).await?;
        }
    }
}

/// A log type that is broken or refused is noted in the task's status, and does not hold up the others.
async fn prepare_all(
    cluster: &Arc<Cluster>,
    term: &TermHandle,
    prepared: &mut HashMap<String, LogType>,
) -> Result<(), Failure> {
    let node = term.node();
    let mut names = BTreeSet::from_iter(LogType::built_in_names().map(str::to_owned));
    names.extend(node.catalog().all::<LogTypes>().into_keys());
    let mut report = Report::default();
    for name in names {
        let prepare = async {
            let definition = log_type(node, &name)?;
            if prepared.get(&name) != Some(&definition) {
                let mapping = Mapping::of(&name, &compile(node, definition.clone()).await?);
                cluster.prepare(&mapping).await?;
                cluster.make_letters_searchable(&mapping).await?;
                prepared.insert(name.clone(), definition);
            }
            Ok(())
        };
        match prepare.await {
            Ok(()) => {}
            Err(PrepareError::Server(error)) if error.is_outage() => return Err(error.into()),
            Err(error) => report.notes.push(format!("{name}: {error}")),
        }
    }
    term.report(report);
    Ok(())
}

#[derive(Debug, thiserror::Error)]
enum PrepareError {
    #[error(transparent)]
    LogType(#[from] ApiError),
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error(transparent)]
    Letters(#[from] SearchError),
}
