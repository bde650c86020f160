//! Lets go of logs that are finished or gone, so that they leave room for new ones.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::log::Log;
use super::names::uncompressed;
use super::patterns::{Listed, Relevance};
use super::{FileFollower, ScanReport};
use crate::workers::logs::frame::StartsEvent;

/// How long a file that was deleted or renamed out of sight stays open after its last line, for a late writer.
const LINGER: Duration = Duration::from_secs(60);

/// How long a rotation that no glob names is followed after its last line, at least. In nanoseconds.
const ROTATION_AGE: i64 = 3600 * 1_000_000_000;

/// The same, for a task that is running out of room.
const CROWDED_ROTATION_AGE: i64 = 10 * 1_000_000_000;

/// How long a log is remembered if its file was deleted or truncated, and if it may only be out of reach.
const REMEMBER_DESTROYED: Duration = Duration::from_secs(3600);
const REMEMBER_ABSENT: Duration = Duration::from_secs(30 * 24 * 3600);

/// How many finished rotations are remembered, besides one for each file that is followed.
const REMEMBERED_ROTATIONS: usize = 2000;

impl<B: StartsEvent + Clone> FileFollower<B> {
    pub(super) fn retire(&mut self, at: Timestamp, now: Instant, report: &mut ScanReport) {
        let horizon = self.advance_horizon(at, report);
        let unwanted = std::mem::take(&mut self.patterns_changed);
        let crowded = self.options.files.is_crowded();
        for log in &mut self.logs {
            let is_quiet = now.saturating_duration_since(log.grew) >= LINGER;
            let finished = log.file.is_some()
                && log.backlog() == 0
                && match log.relevance {
                    Some(Relevance::Named) => false,
                    Some(_) => log.state.seen.modified <= horizon,
                    None => is_quiet,
                };
            // A file that is yet to be identified may be the missing one.
            let gone = log.is_missing() && log.failure.is_none() && (unwanted || !report.undecided);
            if finished || gone {
                let destroyed = log.is_deleted() || log.state.truncated;
                let went_unseen = gone && !unwanted && went_unseen(log);
                let missed = log.give_up(at, if destroyed { REMEMBER_DESTROYED } else { REMEMBER_ABSENT });
                if went_unseen || (missed > 0 && !unwanted) {
                    report.lost.push((log.state.path.clone(), missed));
                }
            } else if let Some(file) = log.file.as_mut().filter(|_| crowded && is_quiet && log.relevance.is_some()) {
                file.close();
            }
        }
        self.logs.retain(|log| log.state.forget.is_none_or(|time| time > at.as_second()));
        self.make_room();
    }

    /// Moves in steps, because each one is a commit, and not while a rotation may be waiting to be read.
    fn advance_horizon(&mut self, at: Timestamp, report: &ScanReport) -> i64 {
        let followed = self.logs.iter().filter(|log| log.state.forget.is_none()).count();
        let age = if followed > self.options.most_logs / 2 { CROWDED_ROTATION_AGE } else { ROTATION_AGE };
        let due = at.as_second().saturating_mul(1_000_000_000) - age;
        let horizon = self.horizon.get_or_insert(due);
        if due - *horizon > age && !report.undecided && (age == ROTATION_AGE || report.unreadable.is_empty()) {
            *horizon = due;
        }
        *horizon
    }

    /// Forgets the oldest of the logs that are gone, rotations first, while there are too many.
    fn make_room(&mut self) {
        let is_gone = |log: &&Log<B>| log.state.forget.is_some();
        let (gone, rotations) =
            (self.logs.iter().filter(is_gone), self.logs.iter().filter(is_gone).filter(|log| log.state.rotated));
        let kept = REMEMBERED_ROTATIONS + self.logs.len() - gone.count();
        let mut excess =
            rotations.count().saturating_sub(kept).max(self.logs.len().saturating_sub(self.options.most_logs));
        if excess == 0 {
            return;
        }
        self.logs.sort_by_key(|log| (!log.state.rotated, log.state.forget));
        self.logs.retain(|log| {
            let forgotten = excess > 0 && log.state.forget.is_some() && log.readable_claim().is_none();
            excess -= usize::from(forgotten);
            !forgotten
        });
    }
}

/// Whether a live log made way for another while it was not open, so that its last lines may never have been seen.
fn went_unseen<B>(Log { state, unwatched, .. }: &Log<B>) -> bool {
    let successor = || Listed::at(state.path.clone().into(), Relevance::Named);
    let was_live = !state.rotated && state.copy_of.is_none() && uncompressed(&state.path) == state.path;
    *unwatched
        && was_live
        && successor().is_some_and(|file| state.truncated || file.stat.key.identity != state.seen.identity)
}
