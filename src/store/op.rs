//! What goes into the store and what comes back.

use jiff::Timestamp;
use serde::de::DeserializeOwned;

/// The size limit of one transaction, in bytes.
///
/// ZooKeeper drops the connection on a request near 1 MiB, which would look like an outage and be retried for ever.
pub const LARGEST_TRANSACTION: usize = 900_000;

/// A znode's value and metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The value.
    pub data: Vec<u8>,
    /// The znode's version: 0 when it is created, and one more after each write.
    pub version: i32,
    /// The id of the transaction that created the znode. Transaction ids only increase.
    pub created: u64,
    /// The id of the transaction that last wrote the znode.
    pub revision: u64,
    /// When the znode was last written, by the store's clock.
    pub written_at: Timestamp,
    pub(crate) session: Option<i64>,
}

impl Entry {
    /// Deserializes the value from JSON.
    pub fn json<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.data)
    }
}

/// One step of a transaction.
#[derive(Clone, Debug)]
#[must_use]
pub struct Op {
    pub(super) path: String,
    pub(super) action: Action,
    pub(super) version: Option<i32>,
    /// Who else may read the znode that this creates, each as ZooKeeper's `scheme:id`.
    pub(super) readers: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Check,
    Create { data: Vec<u8>, mode: Mode },
    Set { data: Vec<u8> },
    Delete,
}

/// How a znode is named, and how long it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Stays until it is deleted.
    Persistent,
    /// Persistent, with a rising ten-digit number appended to its name.
    Sequential,
    /// Is deleted when the session that created it ends.
    Ephemeral,
    /// Ephemeral, with a rising ten-digit number appended to its name.
    EphemeralSequential,
}

impl Op {
    /// Requires that `path` exists.
    pub fn check(path: impl Into<String>) -> Self {
        Self::new(path, Action::Check)
    }

    /// Creates a persistent znode. Its parent must exist.
    pub fn create(path: impl Into<String>, data: impl Into<Vec<u8>>) -> Self {
        Self::create_as(Mode::Persistent, path, data)
    }

    /// Creates a znode of the given mode.
    pub fn create_as(mode: Mode, path: impl Into<String>, data: impl Into<Vec<u8>>) -> Self {
        Self::new(path, Action::Create { data: data.into(), mode })
    }

    /// Replaces the value of an existing znode.
    pub fn set(path: impl Into<String>, data: impl Into<Vec<u8>>) -> Self {
        Self::new(path, Action::Set { data: data.into() })
    }

    /// Deletes a znode that has no children.
    pub fn delete(path: impl Into<String>) -> Self {
        Self::new(path, Action::Delete)
    }

    /// Makes a check, set or delete require that the znode is still at `version`.
    pub fn at_version(self, version: i32) -> Self {
        Self { version: Some(version), ..self }
    }

    pub(crate) fn readable_by(self, readers: Vec<String>) -> Self {
        Self { readers, ..self }
    }

    /// The number of bytes that this step counts toward [`LARGEST_TRANSACTION`].
    pub fn size(&self) -> usize {
        // Covers the step's header, its ACL and a chroot.
        const OVERHEAD: usize = 200;
        let data = match &self.action {
            Action::Create { data, .. } | Action::Set { data } => data.len(),
            Action::Check | Action::Delete => 0,
        };
        OVERHEAD + self.path.len() + data
    }

    fn new(path: impl Into<String>, action: Action) -> Self {
        Self { path: path.into(), action, version: None, readers: Vec::new() }
    }
}

/// What one step of a successful transaction did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// A check or a delete succeeded.
    Done,
    /// A znode was created at this path. A sequential znode's path ends in its number.
    Created(String),
    /// A znode's value was set.
    #[non_exhaustive]
    Written {
        /// The znode's new [`Entry::version`].
        version: i32,
        /// The znode's new [`Entry::revision`].
        revision: u64,
    },
}

/// Why a step made its transaction fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The znode, or for a create its parent, does not exist.
    #[error("does not exist")]
    Missing,
    /// The znode to create is already there.
    #[error("already exists")]
    Exists,
    /// The znode is at another version.
    #[error("was changed meanwhile")]
    Changed,
    /// The znode to delete has children.
    #[error("has children")]
    NotEmpty,
}

/// Why a request to the store failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// One step's condition did not hold, so no step was applied.
    #[error("{path} {refusal}")]
    Refused {
        /// The step's position in the transaction.
        index: usize,
        /// The step's path.
        path: String,
        /// The condition.
        refusal: Refusal,
    },
    /// The request was not sent. It is safe to retry.
    #[error("cannot reach {0}")]
    Unreachable(String),
    /// The request was sent but not answered, so a write may or may not have happened.
    #[error("the store did not answer, so a change may or may not have been stored: {0}")]
    OutcomeUnknown(String),
    /// The session ended, and a write may or may not have happened before it did. A new session replaces it.
    #[error("the session with the store ended")]
    SessionEnded,
    /// The transaction is larger than [`LARGEST_TRANSACTION`].
    #[error("a write of {0} bytes is larger than the limit of {LARGEST_TRANSACTION}")]
    TooLarge(usize),
    /// The store cannot be used as it is configured. Retrying does not help.
    #[error("{0}")]
    Unusable(String),
    /// The store rejected the request, and applied none of it.
    #[error("the store failed: {0}")]
    Failed(String),
}

impl StoreError {
    /// The condition that did not hold, if that is why the request failed.
    pub fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Refused { refusal, .. } => Some(*refusal),
            _ => None,
        }
    }

    /// Whether the store was unreachable.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::OutcomeUnknown(_) | Self::SessionEnded)
    }

    /// Whether a write that failed with this error may have been applied anyway.
    pub fn may_have_written(&self) -> bool {
        matches!(self, Self::OutcomeUnknown(_) | Self::SessionEnded)
    }

    /// Whether reading again and retrying can help: the store was unreachable, or someone else wrote first.
    pub fn is_transient(&self) -> bool {
        self.is_outage() || self.refusal().is_some()
    }

    /// Logs an error that will be retried. An outage is logged once for the session, so not again for each request.
    pub(crate) fn log(&self, doing: &str, subject: &str) {
        if self.is_transient() {
            tracing::debug!(error = %self, "{doing} {subject}");
        } else {
            tracing::warn!(error = %self, "{doing} {subject}");
        }
    }

    pub(super) fn refused(ops: &[Op], index: usize, refusal: Refusal) -> Self {
        Self::Refused { index, path: ops.get(index).map(|op| op.path.clone()).unwrap_or_default(), refusal }
    }
}
