use std::fmt;

use crate::config::{shorten, with_causes};

const LONGEST_MESSAGE: usize = 2_000;

/// Why a worker gave up its term. `?` turns any error into one that is retried.
#[derive(Debug)]
pub struct Failure {
    message: String,
    pub(crate) severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    Passing,
    Permanent,
    /// This node refuses the definition, so the worker never ran.
    Invalid,
}

impl Failure {
    /// A new term follows after a backoff, and repeated failure yields the task to another node.
    pub fn retry(reason: impl fmt::Display) -> Self {
        Self::new(Severity::Passing, reason)
    }

    /// Parks the task, with this reason, until its definition changes or it is restarted.
    pub fn permanent(reason: impl fmt::Display) -> Self {
        Self::new(Severity::Permanent, reason)
    }

    pub(crate) fn new(severity: Severity, reason: impl fmt::Display) -> Self {
        Self { message: shorten(&reason.to_string(), LONGEST_MESSAGE), severity }
    }
}

impl<E: std::error::Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(with_causes(&error))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}
