//! Validated, versioned definitions: tasks, and whatever kinds extensions add.

mod bundle;
mod definition_type;
mod definition_types;
mod error;
pub(crate) mod history;
mod id;
mod kind;
pub(crate) mod render;
mod validation;
mod write;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub use self::{
    bundle::Bundle,
    error::CatalogError,
    history::Version,
    id::DefinitionId,
    kind::Kind,
    validation::ValidationContext,
    write::{Applied, Change},
};
pub(crate) use self::{definition_type::DefinitionType, definition_types::DefinitionTypes};
use crate::{
    config::{Placement, Problem, Settings, SharedState, Splits, check_name, check_stored_name, nearest},
    store::{Entry, Mirror, Store},
};

/// Has an empty znode for each task that an extension made for itself.
const OWN_TASKS: &str = "/hotseat/own-tasks";

fn own_task_name(id: &DefinitionId) -> String {
    id.to_string().replace('/', ":")
}

/// Reads and writes the cluster's definitions. Get it from [`Node::catalog`](crate::Node::catalog).
#[derive(Clone)]
pub struct Catalog(Arc<Shared>);

struct Shared {
    store: Store,
    types: DefinitionTypes,
    /// By directory.
    mirrors: HashMap<String, Mirror>,
    settings: Arc<Settings>,
    state: SharedState,
    /// The groups that this node runs.
    groups: Vec<&'static str>,
}

impl Catalog {
    pub(crate) fn new(
        store: Store,
        types: DefinitionTypes,
        settings: Arc<Settings>,
        state: SharedState,
        groups: Vec<&'static str>,
    ) -> Self {
        let mirrors = types
            .iter()
            .map(|definition_type| (definition_type.directory.clone(), store.mirror(&definition_type.path())))
            .collect();
        Self(Arc::new(Shared { store, types, mirrors, settings, state, groups }))
    }

    /// Returns one definition from this node's [`Mirror`] of the store. Fails if the stored value does not deserialize.
    pub fn get<K: Kind>(&self, name: &str) -> Result<Option<K::Definition>, Problem> {
        let id = DefinitionId::of::<K>(name);
        self.copy_of(&id).map(|entry| self.parse::<K>(&entry)).transpose().map_err(|problem| problem.of_other(&id))
    }

    /// Returns every definition of kind `K` by name, from this node's mirror.
    pub fn all<K: Kind>(&self) -> BTreeMap<String, Result<K::Definition, Problem>> {
        let entries = self.mirror(K::DIRECTORY).map(Mirror::entries).unwrap_or_default();
        entries.into_iter().map(|(name, entry)| (name, self.parse::<K>(&entry))).collect()
    }

    /// Returns the tasks of a group by name, from this node's mirror. A task that is not a JSON object is left out.
    pub fn tasks(&self, group: &str) -> BTreeMap<String, Version> {
        let directory = format!("tasks/{group}");
        let (Some(mirror), Ok(definition_type)) = (self.mirror(&directory), self.definition_types().find(&directory))
        else {
            return BTreeMap::new();
        };
        let read = |(name, entry): (String, Arc<Entry>)| {
            let definition = definition_type.read(&entry.data).or_else(|_| entry.json()).ok()?;
            Some((name, Version { revision: entry.revision, written_at: entry.written_at, by: None, definition }))
        };
        mirror.entries().into_iter().filter_map(read).collect()
    }

    /// Returns the mirror of kind `K`, on which you can wait for [changes](Mirror::changed).
    pub fn follow<K: Kind>(&self) -> Mirror {
        let unregistered = || self.store().mirror(&format!("/hotseat/{}", K::DIRECTORY));
        self.mirror(K::DIRECTORY).cloned().unwrap_or_else(unregistered)
    }

    /// Reads the current version of a definition from the store, bypassing the mirror.
    pub async fn read(&self, id: &DefinitionId) -> Result<Version, CatalogError> {
        let entry = self.entry(id).await?;
        let edit = history::all_versions(id, &entry, self.store().get(&history::path(id)).await?.as_ref()).remove(0);
        Ok(Version { definition: Version::from(&entry).definition, ..edit })
    }

    /// Every stored definition of the kinds and groups that this node knows.
    pub(crate) async fn export(&self) -> Result<Bundle, CatalogError> {
        self.store().sync().await?;
        let mut bundle = Bundle::default();
        for definition_type in self.definition_types().iter() {
            for (name, entry) in self.store().list(&definition_type.path()).await? {
                bundle = bundle.with(definition_type.id(&name), Version::from(&entry).definition);
            }
        }
        Ok(bundle)
    }

    pub(crate) async fn entry(&self, id: &DefinitionId) -> Result<Entry, CatalogError> {
        // A task of a group that only other nodes know can still be shown, paused and removed.
        match id.group() {
            Some(group) => check_name(group)?,
            None => drop(self.definition_types().find(&id.directory)?),
        }
        check_stored_name(&id.name)?;
        self.store().sync().await?;
        self.store().get(&id.path()).await?.ok_or_else(|| {
            let known = self.mirror(&id.directory).map(Mirror::entries).unwrap_or_default();
            let near = nearest(&id.name, known.keys().map(String::as_str));
            let advice = near.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            CatalogError::NotFound(format!("there is no {id}{advice}"))
        })
    }

    pub(crate) fn parse<K: Kind>(&self, entry: &Entry) -> Result<K::Definition, Problem> {
        self.definition_types().find(K::DIRECTORY).map_err(|error| Problem::new("", error))?.parse(&entry.data)
    }

    pub(crate) fn copy_of(&self, id: &DefinitionId) -> Option<Arc<Entry>> {
        self.mirror(&id.directory)?.get(&id.name)
    }

    /// The framework's keys in a stored task. Of a group that this node does not know, it believes whatever they say.
    pub(crate) fn placement(&self, group: &str, stored: &[u8]) -> Placement {
        let known = self.definition_types().iter().find(|definition_type| definition_type.group() == Some(group));
        Placement::of(stored, known.map_or(Splits::ANY, |definition_type| definition_type.splits))
    }

    /// The stored definitions that `bundle` does not have, tasks first. Tasks that extensions made are left out.
    pub(crate) async fn others(&self, bundle: &Bundle) -> Result<Vec<DefinitionId>, CatalogError> {
        let (stored, own) = (self.export().await?, self.store().children(OWN_TASKS).await?);
        let is_other = |id: &&DefinitionId| bundle.get(id).is_none() && !own.contains(&own_task_name(id));
        let mut others: Vec<_> = stored.iter().map(|(id, _)| id).filter(is_other).cloned().collect();
        others.sort_by_key(|id| id.group().is_none());
        Ok(others)
    }

    pub(crate) fn mirror(&self, directory: &str) -> Option<&Mirror> {
        self.0.mirrors.get(directory)
    }

    /// Waits until this node has read every definition once.
    pub(crate) async fn loaded(&self) {
        for mirror in self.0.mirrors.values() {
            mirror.clone().loaded().await;
        }
    }

    pub(crate) fn definition_types(&self) -> &DefinitionTypes {
        &self.0.types
    }

    fn store(&self) -> &Store {
        &self.0.store
    }
}
