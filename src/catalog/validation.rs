use std::{borrow::Cow, cell::RefCell, collections::BTreeMap, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Bundle, Catalog, DefinitionId, Kind};
use crate::config::{Placement, Problem, Settings, schema};

/// What [`Worker::check`](crate::Worker::check) and [`Kind::check`] can consult: other definitions, and the settings of
/// the validating node.
///
/// A definition is validated before it is stored. A task is validated again before each term.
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

    /// The name of the definition that is being validated.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The settings of the validating node, or `None` under `hotseat check`.
    pub fn settings(&self) -> Option<&Settings> {
        self.catalog.map(|catalog| &*catalog.0.settings)
    }

    /// Returns a value that an extension has [provided](crate::Node::provide) on the validating node.
    pub fn state<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.catalog?.0.state.get()
    }

    /// The stored definitions, or `None` under `hotseat check`.
    pub fn catalog(&self) -> Option<&Catalog> {
        self.catalog
    }

    /// The task's `runOn`: the nodes that may run it. An empty list means any node.
    pub fn run_on(&self) -> &[String] {
        &self.placement.run_on
    }

    /// The task's number of partitions, which is 1 if it does not set `partitions`.
    pub fn partitions(&self) -> u32 {
        self.placement.partitions.unwrap_or(1)
    }

    /// Whether the task sets `everyNode`.
    pub fn every_node(&self) -> bool {
        self.placement.every_node
    }

    /// Whether the validating node may run the task itself. If not, that node's settings say nothing about the task.
    pub fn runs_here(&self) -> bool {
        self.catalog.zip(self.group).is_some_and(|(Catalog(own), group)| {
            own.groups.contains(&group) && self.placement.admits(own.settings.name())
        })
    }

    /// Looks up another definition: first in the file that is being applied, and then in the store.
    pub fn definition<K: Kind>(&self, name: &str) -> Result<Option<K::Definition>, Problem> {
        let id = DefinitionId::of::<K>(name);
        match (self.beside.get(&id), self.catalog) {
            (Some(table), _) => schema::parse(table).map(Some).map_err(|problem| problem.of_other(&id)),
            (None, Some(catalog)) => catalog.get::<K>(name),
            (None, None) => Ok(None),
        }
    }

    /// Lists the names of all definitions of kind `K`, from both the file that is being applied and the store.
    pub fn names<K: Kind>(&self) -> Vec<String> {
        let beside = self.beside.iter().filter(|(id, _)| id.directory == K::DIRECTORY).map(|(id, _)| id.name.clone());
        let stored = self.catalog.into_iter().flat_map(|catalog| catalog.all::<K>().into_keys());
        beside.chain(stored).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// Returns the tables of a group's tasks by name, as they will be once the file is applied.
    pub fn tasks(&self, group: &str) -> BTreeMap<String, Cow<'a, Value>> {
        let stored = self.catalog.into_iter().flat_map(|catalog| catalog.tasks(group));
        let beside = self.beside.iter().filter(|(id, _)| id.group() == Some(group));
        let stored = stored.map(|(name, version)| (name, Cow::Owned(version.definition)));
        stored.chain(beside.map(|(id, table)| (id.name.clone(), Cow::Borrowed(table)))).collect()
    }

    /// Whether the task is new or edited. False if it is applied unchanged, or validated again before a term.
    pub fn is_changed(&self) -> bool {
        let table = self.group.and_then(|group| self.beside.get(&DefinitionId::task(group, self.name)));
        table.is_some() && table != self.previous
    }

    /// Returns the stored definition that this one replaces, if there is one and it deserializes as a `T`.
    pub fn previous<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(self.previous?).ok()
    }

    /// Shows a warning to whoever applies the definition. Use it for what is allowed but probably a mistake.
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
