//! How long an HTTP connection has kept the listener waiting. Time that a handler takes does not count.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

/// Longer than common clients keep an unused connection, so that they close it first.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// For a request's whole head, and for each [`PROGRESS_BYTES`] of its body or of the response.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(60);
pub(super) const PROGRESS_BYTES: usize = 4096;
/// Spares a client that has only just connected, or is only a round trip away.
const EVICTABLE_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// Between two requests.
    Idle,
    /// The TLS handshake or a request's head is due.
    Head,
    /// From the end of a request's head to the end of its response.
    Request,
}

/// What a connection can be waiting for, besides a request.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    /// For the client to send more of the body.
    Body,
    /// For the client to read more of the response.
    Write,
    /// For the delay that follows wrong tokens.
    Throttle,
}

pub(crate) struct Activity {
    state: Mutex<State>,
    eviction: Notify,
}

struct State {
    phase: Phase,
    /// By [`Wait`].
    waits: [bool; 3],
    /// The time spent waiting, and the bytes moved, since the phase began or the client last made progress.
    waited: Duration,
    bytes: usize,
    updated_at: Instant,
}

impl State {
    fn is_waiting(&self) -> bool {
        self.phase != Phase::Request || self.waits.contains(&true)
    }

    fn restart(&mut self) {
        (self.waited, self.bytes) = (Duration::ZERO, 0);
    }
}

impl Activity {
    pub(super) fn new() -> Self {
        let state = State {
            phase: Phase::Head,
            waits: [false; 3],
            waited: Duration::ZERO,
            bytes: 0,
            updated_at: Instant::now(),
        };
        Self { state: Mutex::new(state), eviction: Notify::new() }
    }

    pub(super) fn enter(&self, phase: Phase) {
        self.update(|state| {
            state.phase = phase;
            state.restart();
        });
    }

    pub(super) fn note_read(&self) {
        if self.state.lock().phase == Phase::Idle {
            self.enter(Phase::Head);
        }
    }

    pub(crate) fn set(&self, wait: Wait, is_waiting: bool) {
        self.update(|state| state.waits[wait as usize] = is_waiting);
    }

    /// Ends a wait, because `bytes` have moved.
    pub(super) fn note_moved(&self, wait: Wait, bytes: usize) {
        self.update(|state| {
            state.waits[wait as usize] = false;
            state.bytes += bytes;
            if state.bytes >= PROGRESS_BYTES {
                state.restart();
            }
        });
    }

    /// How long it has waited, if that is long enough to give its place to a new connection.
    pub(super) fn evictable_wait(&self) -> Option<Duration> {
        self.update(|state| Some(state.waited).filter(|waited| state.is_waiting() && *waited >= EVICTABLE_AFTER))
    }

    /// Asks the connection to close. It stays if it has stopped waiting meanwhile.
    pub(super) fn evict(&self) {
        self.eviction.notify_one();
    }

    /// Resolves, with the reason, when the connection is to be closed.
    pub(super) async fn expired(&self) -> &'static str {
        loop {
            let left = self.update(|state| {
                let is_idle = state.phase == Phase::Idle && !state.waits.contains(&true);
                if is_idle { IDLE_LIMIT } else { STALL_LIMIT }.saturating_sub(state.waited)
            });
            if left.is_zero() {
                return "it was idle or slow for too long";
            }
            // No change of state wakes this, so it sleeps no longer than the shortest limit.
            let is_evicted = timeout(left.clamp(EVICTABLE_AFTER, STALL_LIMIT), self.eviction.notified()).await.is_ok();
            if is_evicted && self.evictable_wait().is_some() {
                return "a new connection took its place";
            }
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        if state.is_waiting() {
            state.waited += now - state.updated_at;
        }
        state.updated_at = now;
        change(state)
    }
}
