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
#[derive(Debug, Default, thiserror::Error)]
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

impl ConfigErrors {
    /// Adds an error, unless it is there already. What is compiled twice is wrong only once.
    pub fn report(&mut self, error: ConfigError) {
        if !self.0.contains(&error) {
            self.0.push(error);
        }
    }

    /// `value`, if nothing is wrong.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}
