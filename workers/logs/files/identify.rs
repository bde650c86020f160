//! Decides what an unknown file is: a known log in a new place, a copy of one, or a new log.

use std::collections::HashSet;
use std::io;
use std::time::Instant;

use super::fingerprint::{Fingerprint, WINDOW};
use super::log::Log;
use super::log_file::{FileStat, LogFile};
use super::names::{named_after, originals};
use super::patterns::Relevance;
use super::progress::{LogState, weight};
use super::{FileFollower, ScanReport};
use crate::workers::logs::frame::StartsEvent;

/// An open file that is not yet known to hold any log.
pub(super) struct UnidentifiedFile {
    pub path: String,
    pub relevance: Relevance,
    pub content: LogFile,
    pub seen: Fingerprint,
}

enum Identification {
    /// It holds the log at this index, whose own file is gone.
    Continues(usize),
    /// It repeats the log with this id.
    Copies(u64),
    /// The next look will tell.
    Undecided,
    New,
}

impl UnidentifiedFile {
    /// Whether it begins with all that was `seen` of a log.
    pub fn holds(&mut self, seen: &Fingerprint) -> io::Result<bool> {
        let longer = self.seen.length > seen.length && self.seen.begins_like(seen);
        Ok(self.seen.same_text(seen) || (longer && seen.is_in(&mut self.file)?))
    }

    pub fn continue_log<B: StartsEvent + Clone>(self, log: &mut Log<B>, now: Instant) {
        log.move_to(self.file, self.seen, now);
        log.relevance = Some(self.relevance).filter(|&relevance| relevance != Relevance::Neighbour);
        log.rename(&self.path);
    }

    /// Whether holding the text of `state` is enough to be that log. A few lines, such as a banner, prove little.
    fn may_continue(&self, state: &LogState) -> bool {
        let same = self.seen.same_text(&state.seen);
        let moved = same && (self.file.is_archive() || self.seen.modified == state.seen.modified);
        let replaced = !same && self.path == state.path;
        let expected = state.forget.is_none() || state.truncated;
        let succeeds = expected && (replaced || named_after(&self.path, &state.path));
        self.seen.identity != state.seen.identity && (state.seen.length > WINDOW || moved || succeeds)
    }

    /// Whether it was copied from a log that then grew a little more before it was truncated or deleted.
    fn is_early_copy_of(&self, state: &LogState) -> bool {
        let FileStat { born, modified, .. } = self.file.stat();
        let copied = born.unwrap_or(modified).min(modified);
        let in_time = if state.truncated { copied <= state.seen.modified } else { modified < state.seen.modified };
        in_time
            && self.seen.length < state.seen.length
            && self.seen.identity != state.seen.identity
            && self.seen.begins_like(&state.seen)
            && named_after(&self.path, &state.path)
    }

    /// Whether the files' times allow that this one was made from `original`.
    fn could_come_from(&self, original: &LogFile) -> bool {
        let (ours, theirs) = (self.file.stat(), original.stat());
        let rewritten = self.seen.length == original.length() && theirs.modified > ours.modified;
        ours.born >= theirs.born && !rewritten
    }
}

impl<B: StartsEvent + Clone> FileFollower<B> {
    /// Finds a place for each stranger. With `skip`, new logs are read from their end.
    pub(super) fn identify(
        &mut self,
        mut unidentified: Vec<UnidentifiedFile>,
        skip: bool,
        now: Instant,
        report: &mut ScanReport,
    ) {
        // An original has a shorter name than its copies, and must be known before them.
        unidentified.sort_by_key(|stranger| stranger.path.len());
        // Missing logs choose first, before a guess could take the file that surely holds one.
        let unidentified = self.place_each(unidentified, now, report, |_, stranger, _| Ok(Some(stranger)));
        if unidentified.is_empty() {
            return;
        }
        self.place_each(unidentified, now, report, |follower, stranger, copy_of| {
            follower.adopt(stranger, copy_of, skip, now).map(|()| None)
        });
        self.mark_rotations();
    }

    /// Settles the unidentified that continue a log, and hands the copies and new logs to `otherwise`, which may give
    /// them back.
    fn place_each(
        &mut self,
        unidentified: Vec<UnidentifiedFile>,
        now: Instant,
        report: &mut ScanReport,
        otherwise: impl Fn(&mut Self, UnidentifiedFile, Option<u64>) -> io::Result<Option<UnidentifiedFile>>,
    ) -> Vec<UnidentifiedFile> {
        let (known, mut left) = (self.logs.len(), Vec::new());
        if !unidentified.is_empty() {
            self.measure_room();
        }
        for mut stranger in unidentified {
            let (path, key) = (stranger.path.clone(), stranger.file.stat().key);
            let placed = self.judge(&mut stranger, known, now).and_then(|identification| {
                match identification {
                    Identification::Continues(index) => {
                        stranger.continue_log(&mut self.logs[index], now);
                        self.measure_room();
                    }
                    Identification::Undecided => report.undecided = true,
                    Identification::Copies(id) => left.extend(otherwise(self, stranger, Some(id))?),
                    Identification::New => left.extend(otherwise(self, stranger, None)?),
                }
                Ok(())
            });
            if let (Err(error), Some(retry)) = (placed, self.retries.get_mut(&key)) {
                report.cannot_read(&path, &error);
                retry.fail(error, now);
            }
        }
        self.fall_back_on_copies(now, report);
        left
    }

    /// Only the first `known` logs were there before this look.
    fn judge(&mut self, stranger: &mut UnidentifiedFile, known: usize, now: Instant) -> io::Result<Identification> {
        // Comparing it with every open file is costly, and could only tell which kind of log there is no room for.
        if weight(&stranger.path) > self.room {
            return Ok(self.continued_by(stranger)?.map_or(Identification::New, Identification::Continues));
        }
        let mut twin = false;
        for (index, log) in self.logs.iter_mut().enumerate() {
            let open = log.file.is_some() && log.state.copy_of.is_none();
            if !open || !stranger.seen.begins_like(&log.state.seen) {
                continue;
            }
            let named = named_after(&stranger.path, &log.state.path);
            if !named && index >= known {
                continue;
            }
            match repeats(stranger, log, now)? {
                None => return Ok(Identification::Undecided),
                Some(true) if named && log.file.as_ref().is_some_and(|file| stranger.could_come_from(file)) => {
                    return Ok(Identification::Copies(log.state.id));
                }
                Some(repeats) => twin |= repeats && index < known,
            }
        }
        if let Some(index) = self.continued_by(stranger)? {
            return Ok(Identification::Continues(index));
        }
        let absent = self.logs.iter().filter(|log| log.file.is_none() && log.state.copy_of.is_none());
        if let Some(log) =
            absent.filter(|log| stranger.is_early_copy_of(&log.state)).max_by_key(|log| log.state.seen.modified)
        {
            return Ok(Identification::Copies(log.state.id));
        }
        let settled = self.retries.get(&stranger.file.stat().key).is_none_or(|retry| retry.has_settled(now));
        Ok(if twin && !settled { Identification::Undecided } else { Identification::New })
    }

    /// The longest log without a file of its own that the stranger holds.
    fn continued_by(&self, stranger: &mut UnidentifiedFile) -> io::Result<Option<usize>> {
        let fileless = self.logs.iter().enumerate().filter(|(_, log)| log.file.is_none() || log.is_deleted());
        let mut entries: Vec<_> = fileless.map(|(index, log)| (index, &log.state)).collect();
        entries.retain(|(_, state)| {
            stranger.may_continue(state) && (state.copy_of.is_none() || stranger.seen.same_text(&state.seen))
        });
        entries.sort_by_key(|(_, state)| (state.seen.length, state.copy_of.is_none(), state.forget.is_none()));
        for (index, state) in entries.into_iter().rev() {
            if stranger.holds(&state.seen)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn adopt(&mut self, stranger: UnidentifiedFile, copy_of: Option<u64>, skip: bool, now: Instant) -> io::Result<()> {
        let UnidentifiedFile { path, relevance, content, seen } = stranger;
        if relevance == Relevance::Neighbour {
            return Ok(());
        }
        let full = || io::Error::other("the task's checkpoint is full; exclude old files, or split the task");
        self.room = self.room.checked_sub(weight(&path)).ok_or_else(full)?;
        let (id, done) = (getrandom::u64().map_err(io::Error::other)?, copy_of.map_or(0, |_| seen.length));
        let rotated = relevance == Relevance::Rotation;
        let state = LogState { id, path, seen, done, claim: None, rotated, truncated: false, copy_of, forget: None };
        let mut log = Log::new(state, Some(content), now);
        log.relevance = Some(relevance);
        if skip && copy_of.is_none() {
            log.skip_to_end()?;
        }
        self.logs.push(log);
        Ok(())
    }

    /// A log is a rotation if it is named like one of a file that is also followed.
    fn mark_rotations(&mut self) {
        let paths: HashSet<String> = self.logs.iter().map(|log| log.state.path.clone()).collect();
        for Log { state, .. } in &mut self.logs {
            state.rotated |= originals(&state.path).any(|original| paths.contains(&*original));
        }
    }

    /// Moves each log that has lost its file into its longest copy, if that holds anything unread.
    fn fall_back_on_copies(&mut self, now: Instant, report: &mut ScanReport) {
        while let Some((id, index)) = self.logs.iter().find_map(|log| Some((log.state.id, self.useful_copy(log)?))) {
            let Log { state: copy, content, relevance, .. } = self.logs.remove(index);
            let log = self.logs.iter_mut().find(|log| log.state.id == id);
            let (Some(log), Some(content)) = (log, content) else { continue };
            if log.is_missing() && log.state.seen.length > copy.seen.length {
                report.lost.push((log.state.path.clone(), log.state.seen.length - copy.seen.length));
            }
            let relevance = relevance.unwrap_or(Relevance::Neighbour);
            UnidentifiedFile { path: copy.path, relevance, content, seen: copy.seen }.continue_log(log, now);
        }
    }

    fn useful_copy(&self, log: &Log<B>) -> Option<usize> {
        if log.file.is_some() {
            return None;
        }
        let copies = self.logs.iter().enumerate().filter(|(_, copy)| {
            let length = copy.state.seen.length;
            copy.state.copy_of == Some(log.state.id)
                && copy.file.is_some()
                && (length > log.position() || length == log.state.seen.length)
        });
        copies.max_by_key(|(_, copy)| copy.state.seen.length).map(|(index, _)| index)
    }
}

/// Whether the stranger repeats the beginning of `log`; `None` if the log's file was truncated meanwhile.
fn repeats<B: StartsEvent + Clone>(
    stranger: &UnidentifiedFile,
    log: &mut Log<B>,
    now: Instant,
) -> io::Result<Option<bool>> {
    log.refresh(now);
    let Some(content) = &mut log.file else { return Ok(None) };
    let shorter = stranger.seen.length < log.state.seen.length;
    let repeats = stranger.seen.same_text(&log.state.seen) || (shorter && stranger.seen.is_in(content)?);
    Ok(log.verify().then_some(repeats))
}
