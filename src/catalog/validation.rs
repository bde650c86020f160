use std::{borrow::Cow, cell::RefCell, collections::BTreeMap, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Bundle, Catalog, DefinitionId, Kind};
use crate::config::{Placement, Problem, Settings, schema};

/// What a definition is checked against: before it is stored and, for a task, again before each term.
pub struct ValidationContext<'a> {
    pub(super) name: &'a str,
    pub(super) group: Option<&'a str>,
    pub(super) catalog: Option<&'a Catalog>,
    pub(super) beside: &'a Bundle,
    pub(super) previous: Option<&'a Value>,
    /// Whether the definition is about to be stored, and not merely about to run.
    pub(crate) is_edit: bool,
    pub(crate) placement: Placement,
    pub(crate) previous_placement: Option<Placement>,
    pub(super) warnings: RefCell<Vec<String>>,
}

impl<'a> ValidationContext<'a> {
    pub(crate) fn new(id: &'a DefinitionId, catalog: Option<&'a Catalog>, beside: &'a Bundle) -> Self {
        Self {
            name: id.name(),
            group: id.group(),
            catalog,
            beside,
            previous: None,
            is_edit: false,
            placement: Placement::default(),
            previous_placement: None,
            warnings: RefCell::default(),
        }
    }

    /// The name of the definition being checked.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The settings of the node that checks, or `None` under `hotseat check`.
    pub fn settings(&self) -> Option<&Settings> {
        self.catalog.map(|catalog| &*catalog.0.settings)
    }

    /// A value that an extension has [provided](crate::Node::provide) on the node that checks.
    pub fn state<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.catalog?.0.state.get()
    }

    /// The stored definitions, or `None` under `hotseat check`.
    pub fn catalog(&self) -> Option<&Catalog> {
        self.catalog
    }

    /// The nodes that the task is confined to. Empty means any.
    pub fn run_on(&self) -> &[String] {
        &self.placement.run_on
    }

    /// How many partitions the task has. It is 1 for a task without the key.
    pub fn partitions(&self) -> u32 {
        self.placement.partitions.unwrap_or(1)
    }

    /// Whether the task sets `everyNode`.
    pub fn every_node(&self) -> bool {
        self.placement.every_node
    }

    /// Whether the checking node may itself run the task, so that its own settings bear on it.
    pub fn runs_here(&self) -> bool {
        self.catalog.zip(self.group).is_some_and(|(Catalog(own), group)| {
            own.groups.contains(&group) && self.placement.admits(own.settings.name())
        })
    }

    /// Another definition: from the same file if it is there, else from the store.
    pub fn definition<K: Kind>(&self, name: &str) -> Result<Option<K::Definition>, Problem> {
        let id = DefinitionId::of::<K>(name);
        match (self.beside.get(&id), self.catalog) {
            (Some(table), _) => schema::parse(table).map(Some).map_err(|problem| problem.of_other(&id)),
            (None, Some(catalog)) => catalog.get::<K>(name),
            (None, None) => Ok(None),
        }
    }

    /// The names of every definition of a kind, in the same file or the store.
    pub fn names<K: Kind>(&self) -> Vec<String> {
        let beside = self.beside.iter().filter(|(id, _)| id.directory == K::DIRECTORY).map(|(id, _)| id.name.clone());
        let stored = self.catalog.into_iter().flat_map(|catalog| catalog.all::<K>().into_keys());
        beside.chain(stored).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// The tables of a group's tasks, by name, as they will be once the same file is stored.
    pub fn tasks(&self, group: &str) -> BTreeMap<String, Cow<'a, Value>> {
        let stored = self.catalog.into_iter().flat_map(|catalog| catalog.tasks(group));
        let beside = self.beside.iter().filter(|(id, _)| id.group() == Some(group));
        let stored = stored.map(|(name, version)| (name, Cow::Owned(version.definition)));
        stored.chain(beside.map(|(id, table)| (id.name.clone(), Cow::Borrowed(table)))).collect()
    }

    /// Whether the task is new or edited, rather than applied unchanged or checked again before a term.
    pub fn is_changed(&self) -> bool {
        let table = self.group.and_then(|group| self.beside.get(&DefinitionId::task(group, self.name)));
        table.is_some() && table != self.previous
    }

    /// The stored definition that this one replaces, if there is one and it reads as a `T`.
    pub fn previous<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(self.previous?).ok()
    }

    /// Tells whoever applies the definition of something that is allowed but likely a mistake.
    pub fn warn(&self, warning: impl Into<String>) {
        self.warnings.borrow_mut().push(warning.into());
    }
}

impl Problem {
    /// This problem with `other`, as it affects a definition that uses it.
    pub(crate) fn of_other(self, other: &DefinitionId) -> Self {
        Self::new("", format!("{other} is not valid: {self}"))
    }
}
