//! An operator's change to a checkpoint.

use std::time::Duration;

use backon::Retryable;
use jiff::Timestamp;
use serde_json::{Value, value::RawValue};

use crate::{
    catalog::CatalogError,
    config::Problem,
    election::{CheckpointRecord, Request, SeatQueue, TaskId, request_step},
    runtime::Node,
    store::{Backoff, StoreError},
};

/// A busy worker's commits may get in between the read and the write many times.
const ATTEMPTS: usize = 50;
const PAUSES: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(200));

impl Node {
    pub(crate) async fn checkpoint(&self, task: &TaskId) -> Result<Option<Box<RawValue>>, CatalogError> {
        Ok(self.existing_part(task).await?.checkpoint)
    }

    /// Replaces a checkpoint, or with `None` resets it. The same transaction ends the open term, whose worker can commit
    /// nothing more, and the task then starts again from the new checkpoint.
    pub(crate) async fn set_checkpoint(&self, task: &TaskId, checkpoint: Option<&Value>) -> Result<(), CatalogError> {
        let status = self.existing_part(task).await?.status;
        let parse = |checkpoint| {
            let unknown =
                || Problem::new("", format!("this node does not know the group {}; ask one that does", task.group()));
            let parsed = self.worker_type(task.group()).ok_or_else(unknown)?.parse_checkpoint(checkpoint);
            parsed.map_err(|problem| problem.within("checkpoint"))
        };
        let checkpoint = checkpoint.map(parse).transpose()?;
        let definition = self.catalog().entry(&task.definition()).await?;
        let partitions = self.catalog().placement(task.group(), &definition.data).partitions;
        let write = || async {
            let session = self.store().session().await?;
            let (queue, record) =
                tokio::try_join!(SeatQueue::read(&session, task), CheckpointRecord::read(&session, task))?;
            let mut record = record.for_incarnation(definition.created);
            if record.partitions != partitions {
                return Err(CatalogError::Conflict(format!(
                    "the partitions of {} are changing; let it start first",
                    task.whole()
                )));
            }
            if record.term.as_ref().is_some_and(|term| queue.seats().first() != Some(&term.seat)) {
                self.end_lost_term(&mut record);
            }
            record.end_term("its checkpoint was changed", Timestamp::now());
            (record.checkpoint, record.halted, record.error, record.report) = (checkpoint.clone(), None, None, None);
            let restart = match queue.seats().first() {
                Some(seat) => Some(request_step(&session, task, seat, Request::Restart).await?),
                None => None,
            };
            Ok(record.write(&session, task, restart).await?)
        };
        let lost_a_race = |error: &CatalogError| matches!(error, CatalogError::Store(StoreError::Refused { .. }));
        write.retry(PAUSES.take(ATTEMPTS)).when(lost_a_race).await?;
        self.withdraw_refusals(&status).await
    }
}
