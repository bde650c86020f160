//! Removing what a dead process or a removed task left in the store.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{CHECKPOINTS, NODES, Queue, SEATS, TaskId, owner_of};
use crate::store::{Op, PIPELINE, Session, StoreError};

const TASKS_PER_TRANSACTION: usize = 100;

/// Deletes every seat of a process that is known to be dead, without waiting for its sessions to expire.
pub(crate) async fn remove_owner(session: &Session, owner: &str) -> Result<usize, StoreError> {
    let find = async |task: TaskId| {
        let queue = Queue::read(session, &task).await?;
        let own = queue.seats().iter().filter(|seat| owner_of(seat) == owner);
        Ok::<_, StoreError>(own.map(|seat| Op::delete(task.seat_path(seat))).collect::<Vec<_>>())
    };
    let seats = async {
        let found = stream::iter(tasks_under(session, SEATS).await?).map(&find).buffered(PIPELINE);
        let batches = found.chunks(TASKS_PER_TRANSACTION).map(|batch| async {
            delete_all(session, batch.into_iter().collect::<Result<Vec<_>, _>>()?.concat()).await
        });
        batches.buffer_unordered(8).try_fold(0, async |sum, deleted| Ok(sum + deleted)).await
    };
    let (seats, _) = tokio::try_join!(seats, delete_all(session, vec![Op::delete(format!("{NODES}/{owner}"))]))?;
    Ok(seats)
}

/// One znode that is already gone fails the whole transaction, so it is left out and the rest is sent again.
async fn delete_all(session: &Session, mut deletes: Vec<Op>) -> Result<usize, StoreError> {
    loop {
        match session.transact(&deletes).await {
            Err(StoreError::Refused { index, .. }) if index < deletes.len() => drop(deletes.remove(index)),
            deleted => return deleted.map(|outcomes| outcomes.len()),
        }
    }
}

/// Deletes a removed task's checkpoint and seat directory, unless a worker still has a seat: the last to leave does it.
pub(crate) async fn clear(session: &Session, task: &TaskId) -> Result<(), StoreError> {
    let mut ops = Vec::new();
    // Read before the definition is found missing, so that a new task's first term would fail the version check.
    for path in [task.seats_path(), task.record_path()] {
        ops.extend(session.get(&path).await?.map(|entry| Op::delete(path).at_version(entry.version)));
    }
    session.sync().await?;
    if session.get(&task.definition_path()).await?.is_some() {
        return Ok(());
    }
    match session.transact(&ops).await {
        Err(error) if error.refusal().is_none() => Err(error),
        _ => Ok(()),
    }
}

/// Clears the tasks that were removed while no node could see to it.
pub(crate) async fn clear_orphans(session: &Session, defined: &BTreeSet<TaskId>) -> Result<(), StoreError> {
    let mut traces = tasks_under(session, SEATS).await?;
    traces.append(&mut tasks_under(session, CHECKPOINTS).await?);
    for orphan in traces.difference(defined) {
        clear(session, orphan).await?;
    }
    Ok(())
}

/// Every `group/name` below `root`.
pub(crate) async fn tasks_under(session: &Session, root: &str) -> Result<BTreeSet<TaskId>, StoreError> {
    let list = async |group: String| {
        let names = session.children(&format!("{root}/{group}")).await?;
        Ok::<_, StoreError>(names.iter().map(|name| TaskId::new(&group, name)).collect::<Vec<_>>())
    };
    let groups = session.children(root).await?.into_iter().map(list);
    Ok(futures_util::future::try_join_all(groups).await?.into_iter().flatten().collect())
}
