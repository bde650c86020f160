use std::fmt;

use serde::{Deserialize, Serialize};

/// A validation error in a setting or a definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// The dotted path of the key at fault, or empty for the whole table.
    pub key: String,
    /// The cause, and the fix if there is one.
    pub message: String,
}

impl Problem {
    /// Creates a problem with `key`, which is a dotted path within the table that is being validated.
    pub fn new(key: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { key: key.into(), message: message.to_string() }
    }

    /// Prefixes the key with `parent`. For example, `port` within `server` becomes `server.port`.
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
