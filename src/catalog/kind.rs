use std::path::Path;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{DefinitionId, ValidationContext};
use crate::config::Problem;

/// A kind of definition other than a task, such as log types or jobs.
///
/// A [registered](crate::Registry::kind) kind gets a table in definitions files and routes under `/api/DIRECTORY`. Its
/// definitions have a history, and are exported.
pub trait Kind: Send + Sync + 'static {
    /// The name of the kind's table in a definitions file, such as `logTypes`.
    const TABLE: &'static str;

    /// The name of the kind's directory in the store and the API, such as `log-types`.
    const DIRECTORY: &'static str;

    /// The type that each definition is deserialized into.
    type Definition: DeserializeOwned + JsonSchema;

    /// Makes the relative paths in a table absolute, or replaces them by the contents of their files.
    ///
    /// `directory` is that of the definitions file. This is not called for a definition that arrives through the API.
    fn localize(_table: &mut Value, _directory: &Path) -> Result<(), Problem> {
        Ok(())
    }

    /// Whether a definition of this name is built in, and so exists without being stored.
    ///
    /// A stored definition that overrides a built-in one may be removed even while tasks use it.
    fn is_built_in(_name: &str) -> bool {
        false
    }

    /// Validates a definition before it is stored. Return a problem if the definition deserializes but cannot work.
    fn check(&self, _definition: &Self::Definition, _context: &ValidationContext<'_>) -> Result<(), Problem> {
        Ok(())
    }

    /// Lists the other definitions that this one refers to. They cannot be removed while it exists.
    fn uses(_definition: &Self::Definition) -> Vec<DefinitionId> {
        Vec::new()
    }
}
