use std::fmt;

use serde::{Deserialize, Serialize};

/// What is wrong with a setting or a definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// The dotted path of the key at fault, or empty for the whole table.
    pub key: String,
    /// The cause, and the fix if there is one.
    pub message: String,
}

impl Problem {
    /// A problem with `key`, a dotted path within the table being checked.
    pub fn new(key: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { key: key.into(), message: message.to_string() }
    }

    /// The same problem, seen from the table that holds this one under `parent`.
    #[must_use]
    pub fn within(self, parent: &str) -> Self {
        let separator = if self.key.is_empty() || self.key.starts_with('[') { "" } else { "." };
        Self { key: format!("{parent}{separator}{}", self.key), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.as_str() {
            "" => write!(formatter, "{}", self.message),
            key => write!(formatter, "{key}: {}", self.message),
        }
    }
}

impl std::error::Error for Problem {}
