//! Where jobs keep their state in the store.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

/// A directory for each job, which holds its [`Cursor`] and has its runs for children. Only the admin writes here.
pub(super) const RUNS: &str = "/hotseat/dispatch/runs";
/// What any node has accepted and the admin has yet to read.
pub(super) const INBOX: &str = "/hotseat/dispatch/inbox";
/// The id of the run that each idempotency key made.
pub(super) const KEYS: &str = "/hotseat/dispatch/keys";
/// Registrations.
pub(super) const EXECUTORS: &str = "/hotseat/dispatch/executors";
/// Each typed job's definition, as the last node to start had it in its code.
pub(super) const DECLARED: &str = "/hotseat/dispatch/declared";
/// Its version hands out the numbers that keep nodes' run ids apart.
pub(super) const IDS: &str = "/hotseat/dispatch/ids";

/// The jobs whose queues are [full](FullQueues). Only the admin writes it.
pub(super) const FULL: &str = "/hotseat/dispatch/full";

/// How many reads a bulk operation keeps in flight.
pub(super) const READS_AT_ONCE: usize = 128;

/// How far a job's schedule and its queue have come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The `jobId` that executors know the job by.
    pub(super) number: i32,
    /// The schedule that `next` belongs to.
    pub(super) schedule: Option<String>,
    pub(super) next: Option<Timestamp>,
    /// Firings up to this time are accounted for, so an edited schedule does not repeat one.
    pub(super) passed: Option<Timestamp>,
    /// How many of its runs are open.
    #[serde(default)]
    pub(super) open: usize,
    /// The open run that says most about the job: one that is running, or else the next to run.
    #[serde(default)]
    pub(super) current: Option<u64>,
}

/// Where triggers are refused for now, each with the limit that was reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct FullQueues {
    pub(super) all: Option<String>,
    pub(super) jobs: BTreeMap<String, String>,
}

/// The value of an idempotency key's znode.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum KeyClaim {
    /// It lasts while this run is in the history.
    WithRun(u64),
    Until {
        run: u64,
        until: Timestamp,
    },
}

impl KeyClaim {
    pub(super) fn run(self) -> u64 {
        let (Self::WithRun(run) | Self::Until { run, .. }) = self;
        run
    }

    pub(super) fn has_expired(self) -> bool {
        matches!(self, Self::Until { until, .. } if until <= Timestamp::now())
    }
}

pub(super) fn job(name: &str) -> String {
    format!("{RUNS}/{name}")
}

pub(super) fn run(job: &str, id: u64) -> String {
    format!("{RUNS}/{job}/{id}")
}

pub(super) fn key(job: &str, key: &str) -> String {
    format!("{KEYS}/{}", digest(job, key))
}

pub(super) fn executor(app: &str, address: &str) -> String {
    format!("{EXECUTORS}/{}", digest(app, address))
}

/// A name of fixed length for text that could not be part of a path.
fn digest(scope: &str, text: &str) -> String {
    format!("{:032x}", xxh3_128(format!("{scope}\n{text}").as_bytes()))
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("what jobs store has only text for keys")
}
