//! A node that finds a task invalid takes no seat. It leaves an ephemeral znode with its reason among the seats.

use serde::{Deserialize, Serialize};

use super::{TaskId, to_json};
use crate::store::{Mode, Op, Refusal, Session, StoreError, Watch};

/// No seat's name ends so, and every release ignores what is not a seat.
const SUFFIX: &str = ".refused";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct NodeRefusal {
    pub(crate) node: String,
    pub(crate) reason: String,
}

pub(super) fn owner_of(name: &str) -> Option<&str> {
    name.strip_suffix(SUFFIX)
}

pub(super) fn path(task: &TaskId, owner: &str) -> String {
    task.seat_path(&format!("{owner}{SUFFIX}"))
}

impl NodeRefusal {
    pub(crate) async fn read(session: &Session, task: &TaskId, owner: &str) -> Result<Option<Self>, StoreError> {
        Ok(session.get(&path(task, owner)).await?.map(|entry| entry.json().unwrap_or_default()))
    }

    /// Stores the refusal unless it is there. Returns a watch that fires when it is withdrawn.
    pub(crate) async fn publish(&self, session: &Session, task: &TaskId, owner: &str) -> Result<Watch, StoreError> {
        let (path, value) = (path(task, owner), to_json(self));
        let create = Op::create_as(Mode::Ephemeral, &path, value.clone());
        loop {
            let ops = match session.watch(&path).await? {
                Some((entry, change)) if session.owns(&entry) && entry.data == value => return Ok(change),
                Some(_) => vec![Op::delete(&path), create.clone()],
                None => session.ensure(&task.seats_path()).await.map(|()| vec![create.clone()])?,
            };
            session.transact(&ops).await?;
        }
    }

    /// Removes a node's refusal. If that is another node, it then looks at the task again.
    pub(crate) async fn withdraw(session: &Session, task: &TaskId, owner: &str) -> Result<(), StoreError> {
        match session.transact(&[Op::delete(path(task, owner))]).await {
            Err(error) if error.refusal() != Some(Refusal::Missing) => Err(error),
            _ => Ok(()),
        }
    }
}
