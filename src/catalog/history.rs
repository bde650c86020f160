//! The earlier versions of a definition, kept in one znode that is written with each edit.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Applied, Bundle, Catalog, CatalogError, DefinitionId, definition_type::LARGEST_DEFINITION};
use crate::config::schema::DateTime;
use crate::store::{Entry, Op};

const VERSIONS_KEPT: usize = 10;

/// The history has no copy of the present version, so it names that version's author under this key: in its first item,
/// or in a bare object if it has none. The first release ignores both.
const PRESENT_AUTHOR: &str = "presentBy";

tokio::task_local! {
    static AUTHOR: String;
}

/// Runs `work`, and names `author` in the history of every definition that it stores.
pub(crate) async fn authored_by<T>(author: String, work: impl Future<Output = T>) -> T {
    AUTHOR.scope(author, work).await
}

/// One version of a definition.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Version {
    /// A number that increases with each write of the definition.
    pub revision: u64,
    /// When this version was stored.
    #[schemars(with = "DateTime")]
    pub written_at: Timestamp,
    /// Who stored it: a token's name, or `node NAME` for a node's own definitions. `None` if that is not known, as after
    /// an edit with `zkCli`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The definition's table, or the stored text if that is not JSON.
    pub definition: Value,
}

impl From<&Entry> for Version {
    fn from(entry: &Entry) -> Self {
        let definition = entry.json().unwrap_or_else(|_| String::from_utf8_lossy(&entry.data).into());
        Self { revision: entry.revision, written_at: entry.written_at, by: None, definition }
    }
}

impl Catalog {
    /// Who is making the present change.
    pub(super) fn author(&self) -> String {
        AUTHOR.try_with(String::clone).unwrap_or_else(|_| format!("node {}", self.0.settings.name()))
    }

    /// The present version of a definition and up to ten earlier ones, newest first. Pauses are not versions.
    pub(crate) async fn history(&self, id: &DefinitionId) -> Result<Vec<Version>, CatalogError> {
        let entry = self.entry(id).await?;
        Ok(all_versions(id, &entry, self.store().get(&path(id)).await?.as_ref()))
    }

    /// Stores an earlier version again, checked like any other edit. A paused task stays paused. It is a conflict if
    /// `replacing` is given and is no longer the present revision.
    pub(crate) async fn roll_back(
        &self,
        id: &DefinitionId,
        revision: u64,
        replacing: Option<u64>,
    ) -> Result<Applied, CatalogError> {
        let history = self.history(id).await?;
        let missing = || CatalogError::NotFound(format!("the history of {id} has no revision {revision}"));
        let version = history.iter().find(|version| version.revision == revision).ok_or_else(missing)?;
        let mut table = version.definition.clone();
        if let (Some(keys), Some(_)) = (table.as_object_mut(), id.group()) {
            keys.shift_remove("paused");
        }
        self.apply(
            Bundle::default().with(id.clone(), table).expecting(id.clone(), replacing.unwrap_or(history[0].revision)),
        )
        .await
    }
}

pub(super) fn path(id: &DefinitionId) -> String {
    format!("/hotseat/history/{id}")
}

/// Whether two tables of a task differ in nothing but the key `paused`.
pub(crate) fn same_but_for_pause(a: &Value, b: &Value) -> bool {
    let (Some(a), Some(b)) = (a.as_object(), b.as_object()) else { return a == b };
    let agrees = |key: &String| key.eq_ignore_ascii_case("paused") || a.get(key) == b.get(key);
    a.keys().chain(b.keys()).all(agrees)
}

/// Newest first. A pause rewrites the definition's znode, so it first copies the present version to the history.
/// That copy then stands for the znode, and keeps the revision and time of the last real edit.
pub(super) fn all_versions(id: &DefinitionId, present: &Entry, earlier: Option<&Entry>) -> Vec<Version> {
    let mut versions = stored_versions(earlier);
    // The author counts only if one transaction wrote both znodes.
    let by = earlier.filter(|earlier| earlier.revision == present.revision).and_then(present_author);
    let present = Version { by, ..Version::from(present) };
    let is_copy =
        |newest: &Version| id.group().is_some() && same_but_for_pause(&newest.definition, &present.definition);
    if !versions.first().is_some_and(is_copy) {
        versions.insert(0, present);
    }
    versions.truncate(VERSIONS_KEPT + 1);
    versions
}

fn stored_versions(history: Option<&Entry>) -> Vec<Version> {
    history.and_then(|entry| entry.json().ok()).unwrap_or_default()
}

fn present_author(history: &Entry) -> Option<String> {
    let stored: Value = history.json().ok()?;
    stored.get(0).unwrap_or(&stored)[PRESENT_AUTHOR].as_str().map(str::to_owned)
}

/// The step that adds `replaced` to the history stored in `earlier`, and names the `author` of the version that follows.
pub(super) fn record(id: &DefinitionId, replaced: Option<&Entry>, earlier: Option<&Entry>, author: &str) -> Op {
    let mut room = LARGEST_DEFINITION + 1_000;
    let fits = |version: &Value| room.checked_sub(version.to_string().len()).map(|left| room = left).is_some();
    let all = replaced.map_or_else(|| stored_versions(earlier), |replaced| all_versions(id, replaced, earlier));
    let mut kept: Value = all.into_iter().map(|version| json!(version)).take_while(fits).collect();
    match kept.get_mut(0) {
        Some(newest) => newest[PRESENT_AUTHOR] = author.into(),
        None => kept = json!({ PRESENT_AUTHOR: author }),
    }
    match earlier {
        Some(earlier) => Op::set(path(id), kept.to_string()).at_version(earlier.version),
        None => Op::create(path(id), kept.to_string()),
    }
}
