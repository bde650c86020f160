//! Storing and removing definitions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use backon::Retryable;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Bundle, Catalog, CatalogError, DefinitionId, OWN_TASKS, Version, history, own_task_name, render};
use crate::{
    config::check_name,
    store::{Backoff, Entry, LARGEST_TRANSACTION, Op, PIPELINE, StoreError},
};

/// Another node applying the same file is the usual reason to need a second.
const ATTEMPTS: usize = 8;

/// The result of applying a bundle, or of a dry run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Applied {
    /// The definitions that were new or different.
    pub changes: Vec<Change>,
    /// The number of definitions that were already stored, unchanged.
    pub unchanged: usize,
    /// Warnings about what is allowed but probably a mistake.
    pub warnings: Vec<String>,
}

/// A definition that was new or different.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Change {
    /// The definition's id.
    pub id: DefinitionId,
    /// Whether the definition was new.
    pub created: bool,
    /// A diff of the definition as TOML. Each line begins with `-`, `+` or a space.
    pub diff: String,
}

/// A definition and its history, as the store has them.
struct Stored {
    entry: Option<Entry>,
    history: Option<Entry>,
}

impl Catalog {
    /// Validates every definition, and stores them only if all are valid. A paused task stays paused unless its table
    /// sets `paused`.
    ///
    /// If the reply to a write is lost, this reads the store to learn whether the write happened. It returns
    /// [`StoreError::OutcomeUnknown`] only if that read fails too.
    ///
    /// Up to [`LARGEST_TRANSACTION`] bytes are stored atomically. A larger bundle takes several transactions, with
    /// tasks last. If that is interrupted, apply the bundle again to complete it.
    pub async fn apply(&self, bundle: Bundle) -> Result<Applied, CatalogError> {
        // An attempt whose reply was lost may have stored its changes, which the next then finds unchanged.
        let (unconfirmed, partly) = (Mutex::new(None), AtomicBool::new(false));
        let stored = until_stored(|| async {
            let (applied, steps) = self.plan(bundle.clone()).await?;
            match self.write(&applied, steps, &partly).await {
                Ok(()) => Ok(unconfirmed.lock().take().unwrap_or(applied)),
                Err(error) => {
                    if error.is_outage() {
                        unconfirmed.lock().get_or_insert(applied);
                    }
                    Err(error.into())
                }
            }
        })
        .await;
        let incomplete = |error| format!("only some of the definitions were stored; apply them again: {error}");
        stored.map_err(|error| if partly.into_inner() { CatalogError::Conflict(incomplete(error)) } else { error })
    }

    /// Checks a bundle and tells what [`Catalog::apply`] would change.
    pub(crate) async fn preview(&self, bundle: Bundle) -> Result<Applied, CatalogError> {
        Ok(self.plan(bundle).await?.0)
    }

    /// Creates a task unless it exists. Use this for a task that your extension needs: `apply --prune` keeps such
    /// tasks.
    pub async fn ensure_task(&self, group: &str, name: &str, table: Value) -> Result<(), CatalogError> {
        let id = DefinitionId::task(group, name);
        self.store().ensure(&format!("{OWN_TASKS}/{}", own_task_name(&id))).await?;
        match self.apply(Bundle::default().with(id.clone(), table).expecting(id, 0)).await {
            Ok(_) | Err(CatalogError::Conflict(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Removes a definition and its history. A definition that another uses is not removed.
    pub(crate) async fn remove(&self, id: &DefinitionId) -> Result<(), CatalogError> {
        self.read(id).await?;
        if let Some(user) = self.first_user(id) {
            return Err(CatalogError::Conflict(format!("{id} is used by {user}; change or remove that first")));
        }
        let delete = || async {
            let mut deletes = Vec::new();
            for path in [id.path(), history::path(id)] {
                deletes.extend(self.store().get(&path).await?.map(|entry| Op::delete(path).at_version(entry.version)));
            }
            self.store().transact(&deletes).await.map_err(CatalogError::from)
        };
        until_stored(delete).await?;
        self.catch_up(id, |seen| seen.is_none()).await;
        Ok(())
    }

    /// Sets a task's `paused` key. It checks nothing else, so that even an invalid task can be paused.
    pub(crate) async fn set_paused(&self, id: &DefinitionId, paused: bool) -> Result<(), CatalogError> {
        until_stored(|| async {
            let entry = self.entry(id).await?;
            let mut table = Version::from(&entry).definition;
            let not_a_table = || CatalogError::Conflict(format!("{id} is not a JSON table; replace or remove it"));
            let keys = table.as_object_mut().ok_or_else(not_a_table)?;
            keys.retain(|key, _| !key.eq_ignore_ascii_case("paused"));
            if paused {
                keys.insert("paused".to_owned(), true.into());
            }
            if table != Version::from(&entry).definition {
                self.store().ensure(&format!("/hotseat/history/{}", id.directory)).await?;
                let earlier = self.store().get(&history::path(id)).await?;
                let history = history::record(id, Some(&entry), earlier.as_ref(), &self.author());
                let set = Op::set(id.path(), table.to_string()).at_version(entry.version);
                self.store().transact(&[set, history]).await?;
            }
            Ok(())
        })
        .await
    }

    /// The outcome, and for each changed definition the steps that store it.
    async fn plan(&self, mut bundle: Bundle) -> Result<(Applied, Vec<Vec<Op>>), CatalogError> {
        self.definition_types().conform(&mut bundle)?;
        let stored = self.read_stored(&bundle).await?;
        let previous: BTreeMap<_, _> = stored
            .iter()
            .filter_map(|(id, stored)| Some((id.clone(), Version::from(stored.entry.as_ref()?).definition)))
            .collect();
        for (id, table) in bundle.iter_mut().filter(|(id, _)| id.group().is_some()) {
            carry_pause(table, previous.get(id));
        }

        // Checking may compile patterns, which must not hold up the API's threads.
        let catalog = self.clone();
        let (warnings, bundle, previous) = tokio::task::spawn_blocking(move || {
            (catalog.definition_types().check(&bundle, Some(&catalog), &previous), bundle, previous)
        })
        .await
        .map_err(|panic| crate::config::Problem::new("", format!("the check itself failed: {panic}")))?;

        let mut applied = Applied { warnings: warnings?, ..Applied::default() };
        let mut changed: Vec<_> = bundle.iter().filter(|(id, table)| previous.get(id) != Some(table)).collect();
        changed.sort_by_key(|(id, _)| id.group().is_some());
        applied.unchanged = bundle.iter().count() - changed.len();
        let (mut steps, author) = (Vec::new(), self.author());
        for (id, table) in changed {
            let (entry, earlier) =
                stored.get(id).map_or((None, None), |stored| (stored.entry.as_ref(), stored.history.as_ref()));
            check_expected(id, bundle.expected(id), entry, earlier)?;
            let diff = render::diff(previous.get(id), table);
            applied.changes.push(Change { id: id.clone(), created: entry.is_none(), diff });
            let write = match entry {
                None => Op::create(id.path(), table.to_string()),
                Some(entry) => Op::set(id.path(), table.to_string()).at_version(entry.version),
            };
            steps.push(vec![write, history::record(id, entry, earlier, &author)]);
        }
        Ok((applied, steps))
    }

    async fn read_stored(&self, bundle: &Bundle) -> Result<BTreeMap<DefinitionId, Stored>, StoreError> {
        self.store().sync().await?;
        self.loaded().await;
        let read = async |id: DefinitionId| {
            let (path, history_path) = (id.path(), history::path(&id));
            let (entry, history) = tokio::try_join!(self.store().get(&path), self.store().get(&history_path))?;
            Ok::<_, StoreError>((id, Stored { entry, history }))
        };
        let validly_named = bundle.iter().map(|(id, _)| id.clone()).filter(|id| check_name(id.name()).is_ok());
        let reads = stream::iter(validly_named.collect::<Vec<_>>()).map(read).buffered(PIPELINE);
        reads.try_collect().await
    }

    /// Sets `partly` once the first of several transactions is stored.
    async fn write(&self, applied: &Applied, steps: Vec<Vec<Op>>, partly: &AtomicBool) -> Result<(), StoreError> {
        for directory in applied.changes.iter().map(|change| &change.id.directory).collect::<BTreeSet<_>>() {
            self.store().ensure(&format!("/hotseat/history/{directory}")).await?;
            self.store().ensure(&format!("/hotseat/{directory}")).await?;
        }
        let (mut transaction, mut size) = (Vec::new(), 0);
        for ops in steps {
            let more: usize = ops.iter().map(Op::size).sum();
            if size + more > LARGEST_TRANSACTION {
                self.store().transact(&std::mem::take(&mut transaction)).await?;
                partly.store(true, Ordering::Relaxed);
                size = 0;
            }
            size += more;
            transaction.extend(ops);
        }
        self.store().transact(&transaction).await?;
        // It is stored, whatever becomes of these reads.
        for Change { id, .. } in applied.changes.iter().filter(|change| change.id.group().is_none()) {
            let Ok(entry) = self.store().get(&id.path()).await else { break };
            let revision = entry.map(|entry| entry.revision);
            self.catch_up(id, |seen| seen >= revision).await;
        }
        Ok(())
    }

    /// Waits a moment for this node's copy to show a write, so that the writer's next request sees it.
    async fn catch_up(&self, id: &DefinitionId, shows: impl Fn(Option<u64>) -> bool) {
        let Some(mut mirror) = self.mirror(&id.directory).cloned() else { return };
        let caught_up = async {
            while !shows(mirror.get(&id.name).map(|entry| entry.revision)) {
                mirror.changed().await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(2), caught_up).await;
    }

    fn first_user(&self, id: &DefinitionId) -> Option<DefinitionId> {
        let is_built_in = self.definition_types().find(&id.directory).is_ok_and(|kind| (kind.is_built_in)(id.name()));
        if id.group().is_some() || is_built_in {
            return None;
        }
        self.definition_types().iter().find_map(|definition_type| {
            let uses_it =
                |entry: &Entry| definition_type.config_and_uses(&entry.data).is_some_and(|(_, uses)| uses.contains(id));
            let entries = self.mirror(&definition_type.directory)?.entries();
            let users = entries.iter().filter(|(_, entry)| uses_it(entry));
            users.map(|(name, _)| definition_type.id(name)).find(|user| user != id)
        })
    }
}

/// Repeats a change that reads the store and then writes what is still to do, if its write loses a race or its reply.
/// The next read shows whether an unanswered write happened. If that fails too, the error says that nobody knows.
async fn until_stored<T, F>(change: impl FnMut() -> F) -> Result<T, CatalogError>
where
    F: Future<Output = Result<T, CatalogError>>,
{
    let mut unanswered = false;
    let should_retry = |error: &CatalogError| {
        let CatalogError::Store(error) = error else { return false };
        unanswered |= error.may_have_written();
        error.may_have_written() || error.refusal().is_some()
    };
    match change.retry(Backoff::default().take(ATTEMPTS)).when(should_retry).await {
        Err(CatalogError::Store(error)) if unanswered && !matches!(error, StoreError::OutcomeUnknown(_)) => {
            Err(StoreError::OutcomeUnknown(error.to_string()).into())
        }
        result => result,
    }
}

fn check_expected(
    id: &DefinitionId,
    expected: Option<u64>,
    entry: Option<&Entry>,
    earlier: Option<&Entry>,
) -> Result<(), CatalogError> {
    // Every revision from the last edit on has the same table, but for a pause.
    let revisions =
        entry.map(|entry| history::all_versions(id, entry, earlier)[0].revision.min(entry.revision)..=entry.revision);
    let conflict = match (expected, revisions) {
        (None, _) | (Some(0), None) => return Ok(()),
        (Some(expected), Some(revisions)) if revisions.contains(&expected) => return Ok(()),
        (Some(0), Some(_)) => format!("{id} already exists"),
        (Some(_), Some(now)) => format!("{id} was changed by someone else, and is now at revision {}", now.start()),
        (Some(_), None) => format!("{id} was removed by someone else"),
    };
    Err(CatalogError::Conflict(conflict))
}

/// Applying a file again must not undo an operator's pause.
fn carry_pause(table: &mut Value, previous: Option<&Value>) {
    let Some(keys) = table.as_object_mut() else { return };
    match keys.get("paused") {
        None if previous.is_some_and(|previous| previous["paused"] == true) => {
            keys.insert("paused".into(), true.into())
        }
        Some(Value::Bool(false)) => keys.shift_remove("paused"),
        _ => None,
    };
}
