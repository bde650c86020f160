//! Who leads a task, and the fence that keeps everyone else from committing. Written once, above the store.

mod balance;
mod fence;
mod peers;
mod record;
mod report;
mod request;
mod seats;
mod sweep;

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

pub(crate) use self::{
    balance::Candidates,
    fence::Fence,
    peers::{NODES, Peer, live_node_of_same_name, register, set_draining},
    record::{Parking, PastTerm, Record},
    request::{Request, Requests, send_request, watch_seat},
    seats::{Queue, Seats, owner_of},
    sweep::{clear, clear_orphans, remove_owner, tasks_under},
};
pub use self::{fence::CommitError, report::Report};

pub(crate) const TASKS: &str = "/hotseat/tasks";
const SEATS: &str = "/hotseat/seats";
const CHECKPOINTS: &str = "/hotseat/checkpoints";

/// `group/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TaskId(Arc<str>);

impl TaskId {
    pub(crate) fn new(group: &str, name: &str) -> Self {
        Self(format!("{group}/{name}").into())
    }

    pub(crate) fn group(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub(crate) fn name(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }

    pub(crate) fn definition_path(&self) -> String {
        format!("{TASKS}/{self}")
    }

    pub(crate) fn seat_path(&self, seat: &str) -> String {
        format!("{SEATS}/{self}/{seat}")
    }

    fn seats_path(&self) -> String {
        format!("{SEATS}/{self}")
    }

    fn record_path(&self) -> String {
        format!("{CHECKPOINTS}/{self}")
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The process that a seat belongs to, as the seat's value names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ProcessInfo {
    pub(crate) node: String,
    pub(crate) host: String,
    pub(crate) pid: u32,
    pub(crate) address: String,
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the election's own types have only string keys")
}
