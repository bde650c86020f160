//! The elected task that keeps OpenSearch's templates and indices in step with the log types, and migrates old indices.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use super::opensearch::{Cluster, ServerError};
use super::operations::{compile, log_type};
use super::{Mapping, SearchError, retention};
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::LogTypes;
use crate::{ApiError, Failure, Report, Term, TermHandle, Worker};

/// How soon a log type that the server refused is tried again.
const RETRY_INTERVAL: Duration = Duration::from_mins(1);
/// How soon a migration looks again after it found work, since older nodes may still be writing.
const MIGRATION_INTERVAL: Duration = Duration::from_secs(5);
const LOG_PROGRESS_EVERY: Duration = Duration::from_secs(30);

pub(super) struct MappingsWorker;

/// Keeps OpenSearch's index templates in step with the log types, and applies retention. It has no keys of its own.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoKeys {}

impl Worker for MappingsWorker {
    const GROUP: &'static str = "mappings";
    type Config = NoKeys;
    type Checkpoint = ();

    async fn run(&self, _: NoKeys, term: Term<()>) -> Result<(), Failure> {
        let Some(cluster) = term.node().state::<Arc<Cluster>>() else {
            return Err(Failure::retry("this node has no [opensearch] settings; add them, or remove this task"));
        };
        let status = Status { term: term.handle(), notes: Mutex::default() };
        let work = async {
            tokio::select! {
                outcome = watch(&cluster, &status) => outcome,
                outcome = keep_migrating(&cluster, &status) => outcome,
            }
        };
        let outcome = term.until_stopped(work).await.unwrap_or(Ok(()));
        cluster.reopened().await;
        outcome
    }

    fn runs_on(&self, settings: &crate::Settings) -> bool {
        !super::setup::is_embedded(settings)
    }
}

/// The task's notes in `status`.
struct Status {
    term: TermHandle,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    log_types: Vec<String>,
    migration: Vec<String>,
    retention: Option<String>,
}

impl Status {
    fn change(&self, change: impl FnOnce(&mut Notes)) {
        let (mut notes, mut report) = (self.notes.lock(), Report::default());
        change(&mut notes);
        report.notes.extend(notes.retention.iter().chain(&notes.migration).chain(&notes.log_types).cloned());
        self.term.report(report);
    }
}

/// Runs on every node of the `mappings` group, leader or not. A migration can die with an index closed, and the next
/// leader may be an older node.
pub(super) async fn keep_reopening(cluster: Arc<Cluster>) {
    loop {
        sleep(RETRY_INTERVAL).await;
        if let Err(error) = cluster.reopen_abandoned().await {
            tracing::warn!(%error, "cannot look for indices that a migration left closed");
        }
    }
}

async fn keep_migrating(cluster: &Arc<Cluster>, status: &Status) -> Result<(), Failure> {
    loop {
        let (troubles, pause) = match cluster.unmigrated().await {
            Ok(indices) if indices.is_empty() => (Vec::new(), RETRY_INTERVAL),
            Ok(indices) => match migrate(cluster, status, &indices).await {
                troubles if troubles.is_empty() => (troubles, MIGRATION_INTERVAL),
                troubles => (troubles, RETRY_INTERVAL),
            },
            Err(error) => (vec![format!("cannot look for indices to migrate: {error}")], RETRY_INTERVAL),
        };
        troubles.iter().for_each(|trouble| tracing::warn!("{trouble}"));
        status.change(|notes| notes.migration = troubles.into_iter().take(10).collect());
        sleep(pause).await;
    }
}

/// Returns why some indices could not be migrated. They do not hold up the others.
async fn migrate(cluster: &Arc<Cluster>, status: &Status, indices: &[(String, u64)]) -> Vec<String> {
    let (mut total, mut done, mut logged) = (indices.iter().map(|(_, events)| events).sum::<u64>(), 0, None::<Instant>);
    let mut progress = |events: u64| {
        done += events;
        total = total.max(done);
        let note = format!("migrating an earlier release's events: {done} of {total} ({}%)", done * 100 / total.max(1));
        if logged.is_none_or(|time| time.elapsed() >= LOG_PROGRESS_EVERY) {
            tracing::info!("{note}");
            logged = Some(Instant::now());
        }
        status.change(|notes| notes.migration = vec![note]);
    };
    progress(0);
    let mut troubles = Vec::new();
    for (index, _) in indices {
        let migrated = async {
            cluster.upgrade_index(index).await?;
            cluster.rewrite_documents(index, &mut progress).await
        };
        match migrated.await {
            Ok(()) => tracing::info!(index, "migrated an index"),
            Err(error) => troubles.push(format!("cannot migrate {index}: {error}")),
        }
    }
    troubles
}

async fn watch(cluster: &Arc<Cluster>, status: &Status) -> Result<(), Failure> {
    let term = &status.term;
    let mut changes = term.node().catalog().follow::<LogTypes>();
    changes.loaded().await;
    loop {
        // Forgetting what was done, each round, also mends a template that someone has deleted.
        let (mut prepared, began) = (HashMap::new(), Instant::now());
        prepare_all(cluster, status, &mut prepared).await?;
        let failure = retention::apply_or_log(term.node()).await;
        status.change(|notes| notes.retention = failure);
        while began.elapsed() < retention::INTERVAL {
            timeout(RETRY_INTERVAL, changes.changed()).await.ok();
            prepare_all(cluster, status, &mut prepared).await?;
        }
    }
}

/// A log type that is broken or refused is noted in the task's status, and does not hold up the others.
async fn prepare_all(
    cluster: &Arc<Cluster>,
    status: &Status,
    prepared: &mut HashMap<String, LogType>,
) -> Result<(), Failure> {
    let node = status.term.node();
    let mut names = BTreeSet::from_iter(LogType::built_in_names().map(str::to_owned));
    names.extend(node.catalog().all::<LogTypes>().into_keys());
    let mut troubles = Vec::new();
    // Older nodes go on writing dead letters until the last of them is replaced.
    match cluster.log_types_with_old_letters().await {
        Ok(outdated) => prepared.retain(|name, _| !outdated.contains(name)),
        Err(error) => troubles.push(format!("cannot look for dead letters to migrate: {error}")),
    }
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
            Err(error) => troubles.push(format!("{name}: {error}")),
        }
    }
    status.change(|notes| notes.log_types = troubles);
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
