//! Who leads a task, and the fence that keeps everyone else from committing. Written once, above the store.

mod balance;
mod fence;
mod heartbeat;
mod partitions;
mod peers;
mod record;
mod refusal;
mod report;
mod request;
mod seats;
mod sweep;
mod task_id;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    balance::Candidates,
    fence::Fence,
    heartbeat::Heartbeat,
    partitions::PartitionRecords,
    peers::{NODES, Peer, live_node_of_same_name, register, set_draining},
    record::{BalanceBlocker, CheckpointRecord, Halt, PastTerm, Tick},
    refusal::NodeRefusal,
    request::{Request, Requests, request_step, watch_seat},
    seats::{SeatQueue, Seats, owner_of},
    sweep::{clear, clear_orphans, clear_with_parts, delete_part, node_parts, remove_owner, tasks_under},
    task_id::{Part, TASKS, TaskId},
};
pub use self::{
    fence::CommitError,
    report::{Progress, Report},
};

/// The process that a seat belongs to, as the seat's value names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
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
