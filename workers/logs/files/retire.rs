//! Lets go of logs that are finished or gone, so that a checkpoint stays within its size.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::patterns::Relevance;
use super::progress::{ROOM, weight};
use super::{FileFollower, ScanReport};
use crate::workers::logs::frame::StartsEvent;

/// How long a file that was deleted or renamed out of sight stays open after its last line, for a late writer.
const LINGER: Duration = Duration::from_secs(60);

/// How long a rotation that no glob names is followed after its last line, at least. In nanoseconds.
const ROTATION_AGE: i64 = 3600 * 1_000_000_000;

/// How long a log is remembered if its file was deleted or truncated, and if it may only be out of reach.
const REMEMBER_DESTROYED: Duration = Duration::from_secs(3600);
const REMEMBER_ABSENT: Duration = Duration::from_secs(30 * 24 * 3600);

impl<B: StartsEvent + Clone> FileFollower<B> {
    pub(super) fn retire(&mut self, at: Timestamp, now: Instant, report: &mut ScanReport) {
        let horizon = self.advance_horizon(at, report);
        let unwanted = std::mem::take(&mut self.patterns_changed);
        for log in &mut self.logs {
            let finished = log.file.is_some()
                && log.backlog() == 0
                && match log.relevance {
                    Some(Relevance::Named) => false,
                    Some(_) => log.state.seen.modified <= horizon,
                    None => now.saturating_duration_since(log.grew) >= LINGER,
                };
            // A file that is yet to be identified may be the missing one.
            let gone = log.is_missing() && log.failure.is_none() && (unwanted || !report.undecided);
            if finished || gone {
                let destroyed = log.is_deleted() || log.state.truncated;
                let missed = log.give_up(at, if destroyed { REMEMBER_DESTROYED } else { REMEMBER_ABSENT });
                report.lost.extend((missed > 0 && !unwanted).then(|| (log.state.path.clone(), missed)));
            }
        }
        self.logs.retain(|log| log.state.forget.is_none_or(|time| time > at.as_second()));
        self.make_room();
    }

    /// Moves in steps, because each one is a commit, and not while a rotation may be waiting to be read.
    fn advance_horizon(&mut self, at: Timestamp, report: &ScanReport) -> i64 {
        let due = at.as_second().saturating_mul(1_000_000_000) - ROTATION_AGE;
        let horizon = self.horizon.get_or_insert(due);
        if due - *horizon > ROTATION_AGE && !report.undecided {
            *horizon = due;
        }
        *horizon
    }

    /// Notes how much more the checkpoint could take, with all that are gone forgotten.
    pub(super) fn measure_room(&mut self) {
        let followed = self.logs.iter().filter(|log| log.state.forget.is_none());
        self.room = ROOM.saturating_sub(followed.map(|log| weight(&log.state.path)).sum());
    }

    fn make_room(&mut self) {
        let mut excess = self.logs.iter().map(|log| weight(&log.state.path)).sum::<usize>().saturating_sub(ROOM);
        if excess == 0 {
            return;
        }
        self.logs.sort_by_key(|log| log.state.forget);
        self.logs.retain(|log| {
            let forgotten = excess > 0 && log.state.forget.is_some();
            if forgotten {
                excess = excess.saturating_sub(weight(&log.state.path));
            }
            !forgotten
        });
    }
}
