use std::fmt;

use serde::{Deserialize, Serialize};

use super::Kind;
use crate::config::Problem;

/// Names one definition, such as `log-types/shop` or `tasks/etl/shop`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct DefinitionId {
    pub(crate) directory: String,
    pub(crate) name: String,
}

impl DefinitionId {
    /// A definition of kind `K`.
    pub fn of<K: Kind>(name: &str) -> Self {
        Self { directory: K::DIRECTORY.to_owned(), name: name.to_owned() }
    }

    /// A task's definition.
    pub fn task(group: &str, name: &str) -> Self {
        Self { directory: format!("tasks/{group}"), name: name.to_owned() }
    }

    /// The name within its kind or group.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The group, if this names a task.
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
