//! How one node goes on after a task's terms have failed on it.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::store::Backoff;

/// After this many failures in a row, another node gets a turn.
const YIELD_AFTER: u32 = 3;

const RESTART: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));

/// How long balancing avoids a node that has yielded. It doubles only if the task fails again after coming back, so
/// one outage of a sink does not keep the cluster uneven for long.
const AVOID: Backoff = Backoff::new(Duration::from_secs(20), Duration::from_mins(15));

pub(super) struct Retries {
    failures: u32,
    yields: u32,
    avoided_until: Timestamp,
    pub(super) next_term_at: Instant,
    /// Set by a restart, which also runs a halted task.
    pub(super) ignores_halt: bool,
}

impl Default for Retries {
    fn default() -> Self {
        let (avoided_until, next_term_at) = (Timestamp::UNIX_EPOCH, Instant::now());
        Self { failures: 0, yields: 0, avoided_until, next_term_at, ignores_halt: false }
    }
}

impl Retries {
    /// Returns whether another node should get a turn.
    pub(super) fn note_failure(&mut self) -> bool {
        self.next_term_at = Instant::now() + delay(RESTART, self.failures);
        self.failures += 1;
        self.failures >= YIELD_AFTER
    }

    /// Keeps the next term from following in a tight loop, without counting a failure.
    pub(super) fn pause_briefly(&mut self) {
        self.next_term_at = self.next_term_at.max(Instant::now() + Duration::from_millis(200));
    }

    /// Until when balancing should avoid this node, now that it yields.
    pub(super) fn avoid_until(&mut self) -> Timestamp {
        if self.avoided_until <= Timestamp::now() {
            self.avoided_until = Timestamp::now() + delay(AVOID, self.yields);
            self.yields += 1;
        }
        self.avoided_until
    }
}

/// The delay that follows `earlier` others. Both backoffs reach their longest within ten.
fn delay(mut backoff: Backoff, earlier: u32) -> Duration {
    backoff.nth(earlier.min(10) as usize).unwrap_or_default()
}
