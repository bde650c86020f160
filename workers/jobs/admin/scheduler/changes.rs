//! What one round decided: writes for one transaction, and what follows once they are stored.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    store::Op,
    workers::jobs::{admin::calls::Call, run::Run},
};

/// No decision is begun beyond this. With the largest single one, a broadcast, it still fits a transaction.
const ROOM: usize = 256 << 10;
/// What a step costs beside its path and value.
const OVERHEAD: usize = 200;

#[derive(Default)]
pub(crate) struct Changes {
    pub(super) writes: BTreeMap<String, Write>,
    notifications: Vec<Op>,
    size: usize,
    pub(in super::super) calls: Vec<Call>,
    /// The job of each trigger that was taken in.
    pub(crate) triggers: Vec<String>,
    /// When each run that an executor has accepted was due.
    pub(crate) accepted: Vec<Timestamp>,
    pub(crate) ended: Vec<Run>,
    pub(crate) misfires: Vec<(String, usize)>,
}

pub(super) enum Write {
    Create(Vec<u8>),
    Set(Vec<u8>),
    Delete,
}

impl Changes {
    pub(super) fn has_room(&self) -> bool {
        self.size < ROOM
    }

    /// The last quarter is kept for sending runs, so that executors work while a long queue is being admitted.
    pub(super) fn has_room_to_admit(&self) -> bool {
        self.size < ROOM / 4 * 3
    }

    pub(super) fn is_half_empty(&self) -> bool {
        self.size < ROOM / 2
    }

    /// Merges with any earlier write to the same path.
    pub(super) fn write(&mut self, path: String, write: Write) {
        let earlier = self.writes.remove(&path);
        self.size -= earlier.as_ref().map_or(0, |earlier| earlier.size(&path));
        let write = match (earlier, write) {
            (Some(Write::Create(_)), Write::Delete) => return,
            (Some(Write::Create(_)), Write::Set(data)) => Write::Create(data),
            (Some(Write::Delete), Write::Create(data)) => Write::Set(data),
            (_, write) => write,
        };
        self.size += write.size(&path);
        self.writes.insert(path, write);
    }

    pub(super) fn notify(&mut self, ops: Vec<Op>) {
        self.size += ops.iter().map(Op::size).sum::<usize>();
        self.notifications.extend(ops);
    }

    pub(crate) fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    /// Parents are created before their children, and deleted after them.
    pub(crate) fn ops(&self) -> Vec<Op> {
        let puts = self.writes.iter().filter_map(|(path, write)| match write {
            Write::Create(data) => Some(Op::create(path, data.clone())),
            Write::Set(data) => Some(Op::set(path, data.clone())),
            Write::Delete => None,
        });
        let deletes = self.writes.iter().rev().filter(|(_, write)| matches!(write, Write::Delete));
        puts.chain(deletes.map(|(path, _)| Op::delete(path))).chain(self.notifications.iter().cloned()).collect()
    }

    /// Leaves out the write to `path` if it is a delete, and says whether it was.
    pub(crate) fn skip_delete(&mut self, path: &str) -> bool {
        matches!(self.writes.get(path), Some(Write::Delete)) && self.writes.remove(path).is_some()
    }
}

impl Write {
    fn size(&self, path: &str) -> usize {
        match self {
            Self::Create(data) | Self::Set(data) => OVERHEAD + path.len() + data.len(),
            Self::Delete => OVERHEAD + path.len(),
        }
    }
}
