//! Remembers the files that could not be placed at the last look, so that costly attempts are spaced out.

use std::io;
use std::time::{Duration, Instant};

use super::log_file::{BROKEN_ARCHIVE, FileStat};

/// How long a broken archive must stay unchanged to count as damaged rather than half written.
const DAMAGED_AFTER: Duration = Duration::from_secs(3);

const RETRY_AFTER: Duration = Duration::from_secs(30);

/// A file that repeats another under an unrelated name may be that log on the move. It counts as a log of its own
/// once it has been quiet for the first of these times, or has been there for the second.
const TWIN_QUIET: Duration = Duration::from_secs(1);
const TWIN_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct RetryState {
    stat: FileStat,
    since: Instant,
    changed: Instant,
    /// Why the last attempt failed, and when to make another.
    failure: Option<(io::Error, Instant)>,
    /// Whether it was found not to be text. That holds until it shrinks.
    pub is_binary: bool,
}

impl RetryState {
    pub fn new(stat: FileStat, now: Instant) -> Self {
        Self { stat, since: now, changed: now, failure: None, is_binary: false }
    }

    /// How long ago it was first seen.
    pub fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.since)
    }

    pub fn is_still_binary(&mut self, stat: FileStat) -> bool {
        self.is_binary &= stat.size >= self.stat.size;
        self.stat = if self.is_binary { stat } else { self.stat };
        self.is_binary
    }

    /// Notes how the file looks now, and says whether to try it.
    pub fn is_due(&mut self, stat: FileStat, now: Instant) -> bool {
        if std::mem::replace(&mut self.stat, stat) != stat {
            self.changed = now;
            // A growing archive is tried again as soon as it stands still.
            if let Some((_, retry)) = self.failure.as_mut().filter(|(error, _)| error.kind() == BROKEN_ARCHIVE) {
                *retry = now;
            }
        }
        self.failure.take_if(|(_, retry)| now > *retry);
        self.failure.is_none()
    }

    pub fn fail(&mut self, error: io::Error, now: Instant) {
        self.failure = Some((error, now + RETRY_AFTER));
    }

    /// Why the file cannot be read, unless it may only be half written.
    pub fn failure(&self, now: Instant) -> Option<&io::Error> {
        let is_still = now.saturating_duration_since(self.changed) >= DAMAGED_AFTER;
        self.failure.as_ref().map(|(error, _)| error).filter(|error| is_still || error.kind() != BROKEN_ARCHIVE)
    }

    /// Whether it has waited long enough to count as a log of its own, although it repeats another.
    pub fn has_settled(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.changed) >= TWIN_QUIET || self.age(now) >= TWIN_PATIENCE
    }
}
