use std::{fmt, process::ExitCode};

use crate::config::with_causes;

/// Why a command or a node ends, and with which exit status. `?` turns any error into status 1.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    status: u8,
}

impl Error {
    /// Bad usage, settings or definitions: exit status 2.
    pub fn usage(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), status: 2 }
    }

    /// The work failed, in whole or in part: exit status 1. An empty message prints nothing.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), status: 1 }
    }

    pub(crate) fn is_usage(&self) -> bool {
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
