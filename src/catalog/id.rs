use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Kind;
use crate::config::Problem;

/// The id of a definition, such as `log-types/shop` or `tasks/etl/shop`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct DefinitionId {
    pub(crate) directory: String,
    pub(crate) name: String,
}

impl DefinitionId {
    /// Returns the id of the definition of kind `K` that is called `name`.
    pub fn of<K: Kind>(name: &str) -> Self {
        Self { directory: K::DIRECTORY.to_owned(), name: name.to_owned() }
    }

    /// Returns the id of a task's definition.
    pub fn task(group: &str, name: &str) -> Self {
        Self { directory: format!("tasks/{group}"), name: name.to_owned() }
    }

    /// The last part of the id, such as `shop`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The task's group, or `None` if the definition is not a task.
    pub fn group(&self) -> Option<&str> {
        self.directory.strip_prefix("tasks/")
    }

    pub(crate) fn path(&self) -> String {
        format!("/hotseat/{self}")
    }
}

impl fmt::Display for DefinitionId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.directory, self.name)
    }
}

impl From<DefinitionId> for String {
    fn from(id: DefinitionId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for DefinitionId {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        let advice = || Problem::new("", "name a definition like log-types/shop or tasks/etl/shop");
        let (directory, name) = text.rsplit_once('/').ok_or_else(advice)?;
        Ok(Self { directory: directory.to_owned(), name: name.to_owned() })
    }
}
