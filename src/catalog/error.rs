use std::path::Path;

use crate::{
    config::{Error, Problem},
    store::StoreError,
};

/// More would bury the first ones.
const PROBLEMS_SHOWN: usize = 50;

/// Why an operation on definitions or tasks failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CatalogError {
    /// Validation found these problems, so nothing was stored.
    #[error("{}", list(.0, ""))]
    Invalid(Vec<Problem>),
    /// The definition, task or node does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The request conflicts with the current state. For example, someone else has edited the definition meanwhile.
    #[error("{0}")]
    Conflict(String),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl CatalogError {
    /// This error as a command reports it, for definitions that came from `file`.
    pub(crate) fn in_file(self, file: &Path) -> Error {
        match self {
            Self::Invalid(problems) => Error::usage(list(&problems, &format!("{}: ", file.display()))),
            other => Error::failed(other),
        }
    }
}

impl From<Problem> for CatalogError {
    fn from(problem: Problem) -> Self {
        Self::Invalid(vec![problem])
    }
}

fn list(problems: &[Problem], prefix: &str) -> String {
    let mut lines: Vec<_> = problems.iter().take(PROBLEMS_SHOWN).map(|problem| format!("{prefix}{problem}")).collect();
    if problems.len() > PROBLEMS_SHOWN {
        lines.push(format!("and {} more", problems.len() - PROBLEMS_SHOWN));
    }
    lines.join("\n")
}
