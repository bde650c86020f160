//! Mistakes in a configuration file, each with its line.

use std::fmt;

/// One thing wrong with a configuration file.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{place}: {message}")]
pub(crate) struct ConfigError {
    /// `file:line`
    pub place: String,
    pub message: String,
}

/// All that is wrong with a configuration file.
#[derive(Debug, thiserror::Error)]
pub(crate) struct ConfigErrors(pub Vec<ConfigError>);

impl fmt::Display for ConfigErrors {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [only] => only.fmt(formatter),
            several => {
                write!(formatter, "{} problems", several.len())?;
                several.iter().try_for_each(|error| write!(formatter, "\n  {error}"))
            }
        }
    }
}

impl From<ConfigError> for ConfigErrors {
    fn from(error: ConfigError) -> Self {
        Self(vec![error])
    }
}
