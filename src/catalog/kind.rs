use std::path::Path;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{DefinitionId, ValidationContext};
use crate::config::Problem;

/// A kind of definition other than a task, such as a log type.
///
/// Registering one gives it a table in definitions files, routes under `/api/DIRECTORY`, a history and an export.
pub trait Kind: Send + Sync + 'static {
    /// Its table in a definitions file, such as `logTypes`.
    const TABLE: &'static str;

    /// Its directory in the store and the API, such as `log-types`.
    const DIRECTORY: &'static str;

    /// One definition.
    type Definition: DeserializeOwned + JsonSchema;

    /// Makes the relative paths in a table absolute, or replaces them by the content of their files.
    /// `directory` holds that file. It is not called for what arrives through the API.
    fn localize(_table: &mut Value, _directory: &Path) -> Result<(), Problem> {
        Ok(())
    }

    /// Whether a definition of this name exists without being stored. A stored one that replaces it may be removed
    /// while tasks use it.
    fn is_built_in(_name: &str) -> bool {
        false
    }

    /// Refuses a definition that deserializes but cannot work, before it is stored.
    fn check(&self, _definition: &Self::Definition, _context: &ValidationContext<'_>) -> Result<(), Problem> {
        Ok(())
    }

    /// The other definitions that this one names. Removing one of them is refused.
    fn uses(_definition: &Self::Definition) -> Vec<DefinitionId> {
        Vec::new()
    }
}
