use std::collections::BTreeMap;

use serde_json::Value;

use super::DefinitionId;

/// A set of definitions that are validated and stored together, such as those of one file.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    tables: BTreeMap<DefinitionId, Value>,
    expected: BTreeMap<DefinitionId, u64>,
}

impl Bundle {
    /// Adds a definition, given as its table of keys. It replaces any definition with the same id.
    #[must_use]
    pub fn with(mut self, id: DefinitionId, table: Value) -> Self {
        self.tables.insert(id, table);
        self
    }

    /// Makes [`Catalog::apply`](crate::Catalog::apply) fail unless `id` is still at `revision`. Revision 0 means that
    /// the definition must not exist yet.
    #[must_use]
    pub fn expecting(mut self, id: DefinitionId, revision: u64) -> Self {
        self.expected.insert(id, revision);
        self
    }

    /// Returns the table of the definition `id`.
    pub fn get(&self, id: &DefinitionId) -> Option<&Value> {
        self.tables.get(id)
    }

    /// Iterates over the definitions, sorted by id.
    pub fn iter(&self) -> impl Iterator<Item = (&DefinitionId, &Value)> {
        self.tables.iter()
    }

    /// Whether the bundle has no definitions.
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.tables.extend(other.tables);
        self.expected.extend(other.expected);
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&DefinitionId, &mut Value)> {
        self.tables.iter_mut()
    }

    pub(super) fn expected(&self, id: &DefinitionId) -> Option<u64> {
        self.expected.get(id).copied()
    }
}
