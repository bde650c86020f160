use std::{fmt, process::ExitCode};

use crate::config::with_causes;

/// An error that ends a command or a node, with its exit status. `?` converts any error into one with status 1.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    status: u8,
}

impl Error {
    /// Creates an error for bad usage, settings or definitions, with exit status 2.
    pub fn usage(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), status: 2 }
    }

    /// Creates an error for work that failed in whole or in part, with exit status 1. An empty message is not printed.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), status: 1 }
    }

    /// Whether the command itself was at fault, so that repeating it would not help.
    pub fn is_usage(&self) -> bool {
        self.status == 2
    }

    pub(crate) fn report(&self) -> ExitCode {
        if !self.message.is_empty() {
            eprintln!("error: {}", self.message);
        }
        ExitCode::from(self.status)
    }
}

impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        Self::failed(with_causes(&error))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}
