//! The two calls that an admin makes to nodes of its own cluster, beside XXL-JOB's.
//!
//! A node remembers each delivery of a run, and answers a repeat as it answered the first. So an admin that does not know
//! whether a run arrived sends it again, and the run still starts only once.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Period;

/// One sending of one run. A run that a node declines may come back as another delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Delivery {
    pub(crate) run: u64,
    pub(crate) sent_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StartRuns {
    /// The process that is meant. Another at the same address cannot know what that one started.
    pub(crate) owner: String,
    pub(crate) job: String,
    pub(crate) job_id: i32,
    pub(crate) handler: String,
    pub(crate) timeout: Option<Period>,
    /// With none, the call only asks whether the process is alive.
    pub(crate) runs: Vec<RunDetails>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunDetails {
    pub(crate) delivery: Delivery,
    pub(crate) param: String,
    pub(crate) shard: (u32, u32),
    pub(crate) attempt: u32,
    pub(crate) key: Option<String>,
    pub(crate) scheduled_for: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum StartAnswer {
    /// For each run, in order.
    Receipts(Vec<Receipt>),
    /// The process that was meant has ended, and another has its address.
    OtherProcess,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Receipt {
    Started,
    /// It has not started and never will, so it may go elsewhere.
    Declined(String),
    /// It cannot run here.
    Refused(String),
}

/// A run that has not arrived yet is declined when it does.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct KillRuns {
    pub(crate) runs: Vec<Delivery>,
}
