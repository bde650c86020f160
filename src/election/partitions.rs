//! Changing a task's number of partitions. One transaction replaces every old checkpoint by the new ones, and is refused
//! if any has been written since it was read. So no term on the old partitions can commit after it.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde_json::value::RawValue;

use super::{
    CheckpointRecord, Part, TaskId,
    sweep::parts_under,
    task_id::{PART_CHECKPOINTS, parent},
};
use crate::store::{Entry, Op, Session, StoreError};

/// The records of a task and of its partitions, as they were read.
pub(crate) struct PartitionRecords {
    task: TaskId,
    /// The whole task's is always there.
    records: BTreeMap<TaskId, CheckpointRecord>,
}

impl PartitionRecords {
    /// `created` tells the task from an earlier one of the same name.
    pub(crate) async fn read(session: &Session, task: TaskId, created: u64) -> Result<Self, StoreError> {
        // The whole task's record comes first. Each change writes it, so its version covers the listing too.
        let whole = CheckpointRecord::read(session, &task).await?.for_incarnation(created);
        let parts = parts_under(session, PART_CHECKPOINTS, &task).await?.into_iter().map(|part| async move {
            let record = CheckpointRecord::read(session, &part).await?.for_incarnation(created);
            Ok::<_, StoreError>((part, record))
        });
        let records = try_join_all(parts).await?.into_iter().chain([(task.clone(), whole)]).collect();
        Ok(Self { task, records })
    }

    pub(crate) fn partitions(&self) -> Option<u32> {
        let first = self.records.get(&self.task.with_part(Part::Partition(0)));
        self.records[&self.task].partitions.or(first.and_then(|first| first.partitions))
    }

    /// Whether no term is open, so that every worker has made its last commit.
    pub(crate) async fn is_idle(&self, session: &Session) -> Result<bool, StoreError> {
        let seats = self.records.iter().filter_map(|(id, record)| Some(id.seat_path(&record.term.as_ref()?.seat)));
        let seats: Vec<_> = seats.collect();
        Ok(try_join_all(seats.iter().map(|seat| session.get(seat))).await?.iter().all(Option::is_none))
    }

    /// One for each present partition, in order. `None` where nothing has been committed.
    pub(crate) fn checkpoints(&self) -> Vec<Option<Box<RawValue>>> {
        self.ids(self.partitions()).iter().map(|id| self.records.get(id)?.checkpoint.clone()).collect()
    }

    /// Stores one checkpoint for each new partition, unless the task's `definition` has been edited again.
    pub(crate) async fn replace(
        mut self,
        session: &Session,
        definition: &Entry,
        partitions: Option<u32>,
        checkpoints: Vec<Option<Box<RawValue>>>,
    ) -> Result<(), StoreError> {
        let mut ops = vec![Op::check(self.task.definition_path()).at_version(definition.version)];
        let mut new = BTreeMap::from([(self.task.clone(), None)]);
        new.extend(self.ids(partitions).into_iter().zip(checkpoints));
        let ticks = self.records.values().filter_map(|record| record.tick.clone());
        let tick = ticks.min_by_key(|tick| tick.at);
        let directories = [self.task.record_path(), self.task.with_part(Part::Partition(0)).record_path()];
        for path in directories {
            session.ensure(parent(&path)).await?;
        }
        for (id, checkpoint) in new {
            let mut old = self.records.remove(&id).unwrap_or_default();
            old.end_term("its seat was lost", old.written_at.min(Timestamp::now()));
            let CheckpointRecord { version, epoch, mut history, .. } = old;
            // A full history for each of a thousand parts would not fit in the transaction.
            history.truncate(usize::from(partitions.is_none_or(|count| count <= 256)));
            let incarnation = Some(definition.created);
            let tick = tick.clone().filter(|_| partitions.is_none() || id.part().is_some());
            let record = CheckpointRecord {
                checkpoint,
                tick,
                partitions,
                incarnation,
                version,
                epoch,
                history,
                ..CheckpointRecord::default()
            };
            ops.push(record.write_step(&id));
        }
        let left_over = self.records.iter().filter_map(|(id, record)| Some((id.record_path(), record.version?)));
        ops.extend(left_over.map(|(path, version)| Op::delete(path).at_version(version)));
        session.transact(&ops).await.map(drop)
    }

    fn ids(&self, partitions: Option<u32>) -> Vec<TaskId> {
        match partitions {
            Some(count) => (0..count).map(|index| self.task.with_part(Part::Partition(index))).collect(),
            None => vec![self.task.clone()],
        }
    }
}
