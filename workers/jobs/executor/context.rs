//! What a handler is given.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::run_logs::Log;
use crate::workers::jobs::protocol::RunRequest;

/// Why a handler failed. `?` makes one from any error, and `.into()` from a string.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// One run, as its handler sees it. Clones share the log and the cancellation.
#[derive(Clone)]
pub struct RunContext {
    id: u64,
    param: Arc<str>,
    shard: (u32, u32),
    log: Arc<Mutex<Log>>,
    cancel: CancellationToken,
}

impl RunContext {
    pub(super) fn new(request: &RunRequest, log: Log, cancel: CancellationToken) -> Self {
        Self {
            id: request.log_id,
            param: request.executor_params.as_deref().unwrap_or_default().into(),
            shard: (request.broadcast_index, request.broadcast_total.max(1)),
            log: Arc::new(Mutex::new(log)),
            cancel,
        }
    }

    /// The run's id. A retry has another.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The trigger's parameter, or else the job's.
    pub fn param(&self) -> &str {
        &self.param
    }

    /// This run's index, from 0, and the number of shards. It is `(0, 1)` unless the job is broadcast.
    pub fn shard(&self) -> (u32, u32) {
        self.shard
    }

    /// Adds a line to the run's log, after the time. A log keeps its first 16 MiB.
    pub fn log(&self, line: impl fmt::Display) {
        self.write(format!("{:.3} {line}\n", Timestamp::now()).as_bytes());
    }

    /// Resolves when the run is killed, times out, or its node stops. Two seconds later the handler is dropped.
    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
    }

    /// Whether the run is [cancelled](Self::cancelled), for work that does not await.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    pub(super) fn write(&self, bytes: &[u8]) {
        self.log.lock().append(bytes);
    }

    pub(super) fn cancel(&self) {
        self.cancel.cancel();
    }
}
