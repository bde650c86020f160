//! Every write of a term is one transaction that checks the seat and the checkpoint's version.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{CheckpointRecord, Report, TaskId, record::OpenTerm, task_id::parent, to_json};
use crate::store::{Backoff, Op, Outcome, Refusal, Session, StoreError};

/// The seat's check and the record's write come before a worker's own steps.
const OWN_STEPS: usize = 2;

/// Why a commit failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CommitError {
    /// The term has ended, and another may have begun. The commit may or may not have been stored before that.
    #[error("the term has ended")]
    Ended,
    /// The checkpoint cannot be written as JSON and read back, or is too large.
    #[error("cannot store the checkpoint: {0}")]
    Checkpoint(String),
    /// The store applied nothing. If it refused a step, `index` is that step's position in the caller's `ops`.
    #[error(transparent)]
    Store(StoreError),
}

pub(crate) struct Fence {
    session: Arc<Session>,
    task: TaskId,
    seat: String,
    epoch: u64,
    /// The gaps in the lease before the term began.
    gaps: u64,
    record: Mutex<CheckpointRecord>,
    broken: CancellationToken,
}

impl Fence {
    /// Begins a term. The transaction's id is its epoch, so epochs rise even if the task is removed and made again.
    pub(crate) async fn open(
        session: &Arc<Session>,
        task: &TaskId,
        seat: &str,
        node: &str,
        mut record: CheckpointRecord,
    ) -> Result<Self, StoreError> {
        let gaps = session.lease().gaps();
        record.term = Some(OpenTerm { seat: seat.to_owned(), node: node.to_owned(), since: Timestamp::now() });
        (record.epoch, record.successor, record.absent_since) = (None, None, None);
        record.report = record.report.map(Report::after_term);

        let mut ops = vec![Op::check(task.seat_path(seat))];
        // Only a set reports its transaction's id, so a new znode is created and then set.
        ops.extend(record.version.is_none().then(|| Op::create(task.record_path(), "")));
        ops.push(Op::set(task.record_path(), to_json(&record)).at_version(record.version.unwrap_or(0)));
        let outcomes = match session.transact(&ops).await {
            Err(StoreError::Refused { index: 1, refusal: Refusal::Missing, .. }) if record.version.is_none() => {
                session.ensure(parent(&task.record_path())).await?;
                session.transact(&ops).await?
            }
            outcomes => outcomes?,
        };
        let Some(&Outcome::Written { version, revision: epoch }) = outcomes.last() else {
            return Err(StoreError::Failed("a write was answered without its transaction id".to_owned()));
        };
        (record.epoch, record.version) = (Some(epoch), Some(version));
        let (session, task, seat) = (session.clone(), task.clone(), seat.to_owned());
        Ok(Self { session, task, seat, epoch, gaps, record: Mutex::new(record), broken: CancellationToken::new() })
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether the term may act: its lease holds, and no write has shown it to be over.
    pub(crate) fn holds(&self) -> bool {
        self.session.lease().has_held_since(self.gaps) && !self.broken.is_cancelled()
    }

    pub(crate) async fn lapsed(&self) {
        self.session.lease().lapsed_since(self.gaps).await;
    }

    /// Looks at the record as it was last written.
    pub(crate) async fn inspect<T>(&self, look: impl FnOnce(&CheckpointRecord) -> T) -> T {
        look(&*self.record.lock().await)
    }

    /// Resolves when a write finds that the term is over.
    pub(crate) async fn broken(&self) {
        self.broken.cancelled().await;
    }

    /// Edits the record and applies `more` with it. Run it to its end: dropped halfway, it loses track of the version.
    pub(crate) async fn write(
        &self,
        edit: impl FnOnce(&mut CheckpointRecord),
        more: Vec<Op>,
    ) -> Result<(), CommitError> {
        let mut record = self.record.lock().await;
        if record.term.is_none() || self.broken.is_cancelled() {
            return Err(CommitError::Ended);
        }
        let mut edited = record.clone();
        edit(&mut edited);
        let version = record.version.unwrap_or_default();
        self.transact(to_json(&edited), version, more).await?;
        *record = CheckpointRecord { version: Some(version.wrapping_add(1)), ..edited };
        Ok(())
    }

    async fn transact(&self, value: Vec<u8>, version: i32, more: Vec<Op>) -> Result<(), CommitError> {
        let set = Op::set(self.task.record_path(), value.clone()).at_version(version);
        let ops: Vec<_> = [Op::check(self.task.seat_path(&self.seat)), set].into_iter().chain(more).collect();
        let (mut backoff, mut in_doubt) = (Backoff::default(), false);
        loop {
            // Sending it again is safe: if it was applied, the version has moved and all of it is refused.
            let sent = match self.session.transact(&ops).await {
                Err(StoreError::Refused { index: ..OWN_STEPS, .. }) if in_doubt => {
                    self.read_back(&value, version).await
                }
                Err(StoreError::Refused { index: ..OWN_STEPS, .. }) => Ok(false),
                sent => sent.map(|_| true),
            };
            match sent {
                Ok(true) => return Ok(()),
                Ok(false) | Err(StoreError::SessionEnded) => break,
                Err(StoreError::OutcomeUnknown(_)) => in_doubt = true,
                Err(StoreError::Refused { index, path, refusal }) => {
                    return Err(CommitError::Store(StoreError::Refused { index: index - OWN_STEPS, path, refusal }));
                }
                Err(_) if in_doubt => break,
                Err(error) => return Err(CommitError::Store(error)),
            }
            backoff.wait().await;
        }
        self.broken.cancel();
        Err(CommitError::Ended)
    }

    /// Whether a write whose reply was lost had happened. The value holds the epoch, so no other term could write it.
    async fn read_back(&self, value: &[u8], version: i32) -> Result<bool, StoreError> {
        let stored = self.session.get(&self.task.record_path()).await?;
        Ok(stored.is_some_and(|entry| entry.version == version.wrapping_add(1) && entry.data == value))
    }
}
