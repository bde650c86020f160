//! What a handler is given.

use std::{any::type_name, fmt, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::run_logs::Log;
use crate::{Node, workers::jobs::protocol::native::RunDetails};

/// A handler's error. `?` converts any error into it, and `.into()` converts a string.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// One value for every node of a program, as a test may run several.
pub(crate) struct SharedWithHandlers<T>(pub(crate) Arc<T>);

/// The context of one run, which its handler receives. Clones share the log and the cancellation.
#[derive(Clone)]
pub struct RunContext(Arc<Shared>);

struct Shared {
    node: Node,
    job: String,
    details: RunDetails,
    log: Mutex<Log>,
    cancel: CancellationToken,
}

impl RunContext {
    pub(super) fn new(node: &Node, job: &str, details: RunDetails, log: Log, cancel: CancellationToken) -> Self {
        Self(Arc::new(Shared { node: node.clone(), job: job.to_owned(), details, log: Mutex::new(log), cancel }))
    }

    /// The run's id. Each retry has a new one.
    pub fn id(&self) -> u64 {
        self.0.details.delivery.run
    }

    /// The job's name.
    pub fn job(&self) -> &str {
        &self.0.job
    }

    /// The trigger's parameter, or else the job's.
    pub fn param(&self) -> &str {
        &self.0.details.param
    }

    /// The attempt's number, from 1. It starts from 1 again after `hotseat job retry`.
    pub fn attempt(&self) -> u32 {
        self.0.details.attempt
    }

    /// The key that the run was enqueued with. Its retries have the same one.
    pub fn key(&self) -> Option<&str> {
        self.0.details.key.as_deref()
    }

    /// The time that the run was scheduled for or delayed until. In a flow, this is the first job's time.
    pub fn scheduled_for(&self) -> Option<Timestamp> {
        self.0.details.scheduled_for
    }

    /// This run's index, from 0, and the number of shards. It is `(0, 1)` unless the job is broadcast.
    pub fn shard(&self) -> (u32, u32) {
        self.0.details.shard
    }

    /// The node that runs the handler. Use it to enqueue further jobs.
    pub fn node(&self) -> &Node {
        &self.0.node
    }

    /// The value of type `T` that was given to [`Jobs::state`](crate::workers::jobs::Jobs::state) or [`Node::provide`].
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<Arc<T>, HandlerError> {
        let shared = self.node().state::<SharedWithHandlers<T>>().map(|shared| shared.0.clone());
        shared
            .or_else(|| self.node().state())
            .ok_or_else(|| format!("this node has no state of type {}", type_name::<T>()).into())
    }

    /// Adds a timestamped line to the run's log. A log keeps its first 16 MiB.
    pub fn log(&self, line: impl fmt::Display) {
        self.write(format!("{:.3} {line}\n", Timestamp::now()).as_bytes());
    }

    /// Resolves when the run is killed, times out, or is still going `worker.stopGrace` after its node began to stop.
    /// The handler is dropped two seconds later.
    pub async fn cancelled(&self) {
        self.0.cancel.cancelled().await;
    }

    /// Whether the run is [cancelled](Self::cancelled), for work that does not await.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancel.is_cancelled()
    }

    pub(super) fn write(&self, bytes: &[u8]) {
        self.0.log.lock().append(bytes);
    }

    pub(super) fn cancel(&self) {
        self.0.cancel.cancel();
    }
}
