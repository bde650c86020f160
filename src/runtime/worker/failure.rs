use std::{error::Error, fmt};

use crate::{
    catalog::CatalogError,
    config::{shorten, with_causes},
    election::CommitError,
    store::StoreError,
};

const LONGEST_MESSAGE: usize = 2_000;

/// The error that ends a worker's term. `?` converts any type that implements [`Error`] into a
/// [retried](Failure::retry) failure. For a boxed error, write `.map_err(Failure::retry)?`.
#[derive(Debug)]
pub struct Failure {
    message: String,
    pub(crate) severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    Transient,
    /// The store was out of reach, which says nothing against the worker or its node.
    Outage,
    Permanent,
    /// This node refuses the definition, so the worker never ran.
    Invalid,
}

impl Failure {
    /// Creates a failure that is retried: a new term begins after a backoff. After repeated failures, the task moves to
    /// another node.
    pub fn retry(reason: impl fmt::Display) -> Self {
        Self::new(Severity::Transient, reason)
    }

    /// Creates a failure that is not retried. The task stays `failed`, with this reason, until it is edited or
    /// restarted.
    pub fn permanent(reason: impl fmt::Display) -> Self {
        Self::new(Severity::Permanent, reason)
    }

    pub(crate) fn new(severity: Severity, reason: impl fmt::Display) -> Self {
        Self { message: shorten(&reason.to_string(), LONGEST_MESSAGE), severity }
    }
}

impl<E: Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let mut causes = std::iter::successors(Some(&error as &(dyn Error + 'static)), |&error| error.source());
        Self::new(if causes.any(is_outage) { Severity::Outage } else { Severity::Transient }, with_causes(&error))
    }
}

fn is_outage(error: &(dyn Error + 'static)) -> bool {
    match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
        (Some(CatalogError::Store(error)), ..) | (_, Some(CommitError::Store(error)), _) | (.., Some(error)) => {
            StoreError::is_outage(error)
        }
        _ => false,
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}
