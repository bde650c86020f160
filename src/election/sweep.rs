//! Removing what a dead process or a removed task left in the store.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::{
    NODES, Part, SeatQueue, TaskId, heartbeat, owner_of, refusal,
    task_id::{CHECKPOINTS, PART_CHECKPOINTS, PART_SEATS, SEATS},
};
use crate::store::{Op, PIPELINE, Session, StoreError};

const TASKS_PER_TRANSACTION: usize = 100;

/// Deletes every znode of a process that is known to be dead, without waiting for its sessions to expire.
pub(crate) async fn remove_owner(session: &Session, owner: &str) -> Result<usize, StoreError> {
    let seats = remove_seats(session, owner, None).await?;
    delete_all(session, None, vec![Op::delete(heartbeat::path(owner))]).await?;
    Ok(seats)
}

/// Deletes a process's seats and its entry among the nodes, for as long as the check `only_if` passes.
pub(super) async fn remove_seats(session: &Session, owner: &str, only_if: Option<&Op>) -> Result<usize, StoreError> {
    let find = |task: TaskId| async move {
        let queue = SeatQueue::read(session, &task).await?;
        let seats = queue.seats().iter().filter(|seat| owner_of(seat) == owner).map(|seat| task.seat_path(seat));
        let refusal = queue.refusers().iter().filter(|refuser| *refuser == owner).map(|_| refusal::path(&task, owner));
        Ok::<_, StoreError>(seats.chain(refusal).map(Op::delete).collect::<Vec<_>>())
    };
    let seats = async {
        let (tasks, split) = tokio::try_join!(tasks_under(session, SEATS), tasks_under(session, PART_SEATS))?;
        let parts = try_join_all(split.iter().map(|task| parts_under(session, PART_SEATS, task))).await?;
        let found = stream::iter(tasks.into_iter().chain(parts.concat())).map(find).buffered(PIPELINE);
        let batches = found.chunks(TASKS_PER_TRANSACTION).map(|batch| async {
            delete_all(session, only_if, batch.into_iter().collect::<Result<Vec<_>, _>>()?.concat()).await
        });
        batches.buffer_unordered(8).try_fold(0, async |sum, deleted| Ok(sum + deleted)).await
    };
    let node = delete_all(session, only_if, vec![Op::delete(format!("{NODES}/{owner}"))]);
    Ok(tokio::try_join!(seats, node)?.0)
}

/// One znode that is already gone fails the whole transaction, so it is left out and the rest is sent again.
async fn delete_all(session: &Session, only_if: Option<&Op>, deletes: Vec<Op>) -> Result<usize, StoreError> {
    let checks = usize::from(only_if.is_some());
    let mut ops: Vec<_> = only_if.cloned().into_iter().chain(deletes).collect();
    loop {
        match session.transact(&ops).await {
            Err(StoreError::Refused { index, .. }) if (checks..ops.len()).contains(&index) => drop(ops.remove(index)),
            deleted => return deleted.map(|outcomes| outcomes.len() - checks),
        }
    }
}

/// Deletes a removed task's checkpoint and seat directory, unless a worker still has a seat: the last to leave does it.
pub(crate) async fn clear(session: &Session, task: &TaskId) -> Result<(), StoreError> {
    delete_if_undefined(session, task, [task.seats_path(), task.record_path()]).await
}

/// The same for a task and all of its parts.
pub(crate) async fn clear_with_parts(session: &Session, task: &TaskId) -> Result<(), StoreError> {
    let roots = [PART_SEATS, PART_CHECKPOINTS];
    let parts = try_join_all(roots.map(|root| parts_under(session, root, task))).await?;
    let parts: BTreeSet<_> = parts.into_iter().flatten().collect();
    try_join_all(parts.iter().chain([task]).map(|task| clear(session, task))).await?;
    delete_if_undefined(session, task, roots.map(|root| format!("{root}/{task}"))).await
}

async fn delete_if_undefined(session: &Session, task: &TaskId, paths: [String; 2]) -> Result<(), StoreError> {
    let mut ops = Vec::new();
    // Read before the definition is found missing, so that a new task's first term would fail the version check.
    for path in paths {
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
    let mut traces = BTreeSet::new();
    for root in [SEATS, CHECKPOINTS, PART_SEATS, PART_CHECKPOINTS] {
        traces.append(&mut tasks_under(session, root).await?);
    }
    for orphan in traces.difference(defined) {
        clear_with_parts(session, orphan).await?;
    }
    Ok(())
}

/// Every part of a task on every node that has znodes, whether its node is live or not.
pub(crate) async fn node_parts(session: &Session) -> Result<BTreeSet<TaskId>, StoreError> {
    let mut parts = BTreeSet::new();
    for root in [PART_SEATS, PART_CHECKPOINTS] {
        for task in tasks_under(session, root).await? {
            let all = parts_under(session, root, &task).await?.into_iter();
            parts.extend(all.filter(|part| matches!(part.part(), Some(Part::OnNode(_)))));
        }
    }
    Ok(parts)
}

/// Deletes a part's seat directory, and its record if that has a `version`. A seat or a newer record refuses both.
pub(crate) async fn delete_part(session: &Session, part: &TaskId, version: Option<i32>) -> Result<(), StoreError> {
    let seats = session.get(&part.seats_path()).await?.map(|_| Op::delete(part.seats_path()));
    let record = version.map(|version| Op::delete(part.record_path()).at_version(version));
    session.transact(&seats.into_iter().chain(record).collect::<Vec<_>>()).await.map(drop)
}

/// Every `group/name` below `root`.
pub(crate) async fn tasks_under(session: &Session, root: &str) -> Result<BTreeSet<TaskId>, StoreError> {
    let list = async |group: String| {
        let names = session.children(&format!("{root}/{group}")).await?;
        Ok::<_, StoreError>(names.iter().map(|name| TaskId::new(&group, name)).collect::<Vec<_>>())
    };
    let groups = session.children(root).await?.into_iter().map(list);
    Ok(try_join_all(groups).await?.into_iter().flatten().collect())
}

pub(super) async fn parts_under(session: &Session, root: &str, task: &TaskId) -> Result<Vec<TaskId>, StoreError> {
    let names = session.children(&format!("{root}/{task}")).await?;
    let parts = names.iter().map(|part| TaskId::new(task.group(), &format!("{}{part}", task.name())));
    Ok(parts.filter(|part| part.whole() == *task).collect())
}
