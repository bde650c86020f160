//! Decides what an unknown file is: a known log in a new place, a copy of one, or a new log.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Instant;

use super::candidates::Candidates;
use super::fingerprint::{Fingerprint, WINDOW};
use super::log::Log;
use super::log_file::{FileStat, LogFile};
use super::names::{named_after, originals};
use super::patterns::Relevance;
use super::progress::LogState;
use super::{FileFollower, ScanReport};
use crate::workers::logs::frame::StartsEvent;

/// An open file that is not yet known to hold any log.
pub(super) struct UnidentifiedFile {
    pub path: String,
    /// For a rotation, the named path that it is one of.
    pub name: Option<String>,
    pub relevance: Relevance,
    pub file: LogFile,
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
        log.rename(&self.path);
        log.move_to(self.file, self.seen, now);
        log.relevance = Some(self.relevance).filter(|&relevance| relevance != Relevance::Neighbour);
    }

    /// Whether holding the text of `state` is enough to be that log. A few lines, such as a banner, prove little.
    fn may_continue(&self, state: &LogState) -> bool {
        let same = self.seen.same_text(&state.seen);
        let moved = same && (self.file.is_archive() || self.seen.modified == state.seen.modified);
        let replaced = !same && self.path == state.path;
        let expected = state.forget.is_none() || state.truncated;
        let succeeds = expected && (replaced || self.is_named_after(state));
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
            && self.is_named_after(state)
    }

    /// The second test covers a log that is followed by a link, whose name need not be like its target's.
    fn is_named_after(&self, state: &LogState) -> bool {
        named_after(&self.path, &state.path) || self.name.as_ref() == Some(&state.path)
    }

    /// Whether the files' times allow that this one was made from `original`.
    fn could_come_from(&self, original: &LogFile) -> bool {
        let (ours, theirs) = (self.file.stat(), original.stat());
        let rewritten = self.seen.length == original.length() && theirs.modified > ours.modified;
        ours.born >= theirs.born && !rewritten
    }
}

impl<B: StartsEvent + Clone> FileFollower<B> {
    /// Finds a place for each file. With `skip`, new logs are read from their end.
    pub(super) fn identify(
        &mut self,
        mut files: Vec<UnidentifiedFile>,
        skip: bool,
        ending: bool,
        now: Instant,
        report: &mut ScanReport,
    ) {
        // An original has a shorter name than its copies, and must be known before them.
        files.sort_by_key(|unknown| unknown.path.len());
        // Missing logs choose first, before a guess could take the file that surely holds one.
        let files = self.place_each(files, now, report, |_, unknown, _, _| Ok(Some(unknown)));
        if files.is_empty() {
            return;
        }
        let followed = self.logs.iter().filter(|log| log.state.forget.is_none()).count();
        let mut room = self.options.most_logs.saturating_sub(followed);
        let choices = self.choices();
        self.place_each(files, now, report, |follower, mut unknown, copy_of, report| {
            if unknown.relevance == Relevance::Neighbour {
                return Ok(None);
            }
            let mut log_type = None;
            if follower.options.log_type.is_none() && copy_of.is_none() && room > 0 {
                let Some(chosen) = follower.choose(&mut unknown, &choices, (now, skip || ending), report)? else {
                    return Ok(None);
                };
                log_type = Some(chosen);
            }
            let most = follower.options.most_logs;
            let full = || format!("the task follows {most} files already; exclude old ones, or split the task");
            room = room.checked_sub(1).ok_or_else(|| io::Error::other(full()))?;
            follower.adopt(unknown, copy_of, log_type, skip, now).map(|()| None)
        });
        self.mark_rotations();
    }

    /// Settles the files that continue a log, and hands the copies and new logs to `otherwise`, which may give
    /// them back.
    fn place_each(
        &mut self,
        files: Vec<UnidentifiedFile>,
        now: Instant,
        report: &mut ScanReport,
        mut otherwise: impl FnMut(
            &mut Self,
            UnidentifiedFile,
            Option<u64>,
            &mut ScanReport,
        ) -> io::Result<Option<UnidentifiedFile>>,
    ) -> Vec<UnidentifiedFile> {
        let (known, mut left) = (self.logs.len(), Vec::new());
        let (mut candidates, mut indexed) = (Candidates::default(), 0);
        for mut unknown in files {
            (indexed..self.logs.len()).for_each(|index| candidates.add(index, &self.logs[index].state));
            indexed = self.logs.len();
            let (path, key) = (unknown.path.clone(), unknown.file.stat().key);
            let related = candidates.related(&unknown);
            let placed = self.judge(&mut unknown, related, known, now).and_then(|identification| {
                match identification {
                    Identification::Continues(index) => {
                        unknown.continue_log(&mut self.logs[index], now);
                        candidates.add(index, &self.logs[index].state);
                    }
                    Identification::Undecided => report.undecided = true,
                    Identification::Copies(id) => left.extend(otherwise(self, unknown, Some(id), report)?),
                    Identification::New => left.extend(otherwise(self, unknown, None, report)?),
                }
                Ok(())
            });
            match (placed, self.retries.get_mut(&key)) {
                // It was closed for want of descriptors, and has been renamed since.
                (Err(error), _) if error.kind() == io::ErrorKind::NotFound => report.undecided = true,
                (Err(error), Some(retry)) => {
                    report.cannot_read(&path, &error);
                    retry.fail(error, now);
                }
                _ => {}
            }
        }
        self.fall_back_on_copies(now, report);
        left
    }

    /// Compares the file with the `related` logs. Only the first `known` logs were there before this look.
    fn judge(
        &mut self,
        unknown: &mut UnidentifiedFile,
        mut related: Vec<usize>,
        known: usize,
        now: Instant,
    ) -> io::Result<Identification> {
        related.retain(|&index| unknown.seen.begins_like(&self.logs[index].state.seen));
        let settled = self.retries.get(&unknown.file.stat().key).is_none_or(|retry| retry.has_settled(now));
        let mut twin = false;
        for &index in &related {
            let log = &mut self.logs[index];
            let named = unknown.is_named_after(&log.state);
            // Under an unrelated name, a file can only be a twin, and is read only if it may be an unfinished one.
            let may_repeat = || unknown.seen.same_text(&log.state.seen) || unknown.seen.length < log.state.seen.length;
            let may_be_twin = index < known && !settled && !twin && may_repeat();
            // A neighbour cannot be kept as a copy, so it must take over from a deleted file at once.
            let is_fileless = log.file.is_none() || (unknown.relevance == Relevance::Neighbour && log.is_deleted());
            if is_fileless || log.state.copy_of.is_some() || !(named || may_be_twin) {
                continue;
            }
            match repeats(unknown, log, now)? {
                None => return Ok(Identification::Undecided),
                Some(true) if named && log.file.as_ref().is_some_and(|file| unknown.could_come_from(file)) => {
                    return Ok(Identification::Copies(log.state.id));
                }
                Some(repeats) => twin |= repeats && index < known,
            }
        }
        if let Some(index) = self.continued_by(unknown, &related)? {
            return Ok(Identification::Continues(index));
        }
        let logs = related.iter().map(|&index| &self.logs[index]);
        let absent = logs.filter(|log| log.file.is_none() && log.state.copy_of.is_none());
        if let Some(log) =
            absent.filter(|log| unknown.is_early_copy_of(&log.state)).max_by_key(|log| log.state.seen.modified)
        {
            return Ok(Identification::Copies(log.state.id));
        }
        Ok(if twin && !settled { Identification::Undecided } else { Identification::New })
    }

    /// The longest of the `related` logs that the file holds, and that has no file of its own.
    fn continued_by(&self, unknown: &mut UnidentifiedFile, related: &[usize]) -> io::Result<Option<usize>> {
        let logs = related.iter().map(|&index| (index, &self.logs[index]));
        let fileless = logs.filter(|(_, log)| log.file.is_none() || log.is_deleted());
        let mut states: Vec<_> = fileless.map(|(index, log)| (index, &log.state)).collect();
        states.retain(|(_, state)| {
            unknown.may_continue(state) && (state.copy_of.is_none() || unknown.seen.same_text(&state.seen))
        });
        states.sort_by_key(|(_, state)| (state.seen.length, state.copy_of.is_none(), state.forget.is_none()));
        for (index, state) in states.into_iter().rev() {
            if unknown.holds(&state.seen)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn adopt(
        &mut self,
        unknown: UnidentifiedFile,
        copy_of: Option<u64>,
        log_type: Option<String>,
        skip: bool,
        now: Instant,
    ) -> io::Result<()> {
        let UnidentifiedFile { path, name, relevance, file, seen } = unknown;
        let (id, done) = (getrandom::u64().map_err(io::Error::other)?, copy_of.map_or(0, |_| seen.length));
        let rotated = relevance == Relevance::Rotation;
        let state = LogState { id, path, name, log_type, seen, done, rotated, copy_of, ..LogState::default() };
        let mut log = Log::new(state, Some(file), now);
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
        for Log { state, .. } in self.logs.iter_mut().filter(|log| !log.state.rotated) {
            state.rotated = originals(&state.path).any(|original| paths.contains(&*original));
        }
    }

    /// Moves each log that has lost its file into its longest copy, if that holds anything unread.
    fn fall_back_on_copies(&mut self, now: Instant, report: &mut ScanReport) {
        let mut copies: HashMap<u64, Vec<usize>> = HashMap::new();
        for (index, log) in self.logs.iter().enumerate().filter(|(_, log)| log.file.is_some()) {
            log.state.copy_of.into_iter().for_each(|id| copies.entry(id).or_default().push(index));
        }
        let mut used = HashSet::new();
        for index in 0..self.logs.len() {
            let (log, length) = (&self.logs[index], |copy: usize| self.logs[copy].state.seen.length);
            let copies = copies.get(&log.state.id).filter(|_| log.file.is_none()).into_iter().flatten().copied();
            let useful = copies.filter(|&copy| length(copy) > log.position() || length(copy) == log.state.seen.length);
            let Some(copy) = useful.max_by_key(|&copy| length(copy)) else { continue };
            let Log { state, file, relevance, .. } = &mut self.logs[copy];
            let (Some(file), relevance) = (file.take(), relevance.unwrap_or(Relevance::Neighbour)) else { continue };
            let copy = UnidentifiedFile { path: state.path.clone(), name: None, relevance, file, seen: state.seen };
            used.insert(state.id);
            let log = &mut self.logs[index];
            if log.is_missing() && log.state.seen.length > copy.seen.length {
                report.lost.push((log.state.path.clone(), log.state.seen.length - copy.seen.length));
            }
            copy.continue_log(log, now);
        }
        self.logs.retain(|log| !used.contains(&log.state.id));
    }
}

/// Whether the file repeats the beginning of `log`; `None` if the log's file was truncated meanwhile.
fn repeats<B: StartsEvent + Clone>(
    unknown: &UnidentifiedFile,
    log: &mut Log<B>,
    now: Instant,
) -> io::Result<Option<bool>> {
    log.refresh(now);
    let Some(file) = &mut log.file else { return Ok(None) };
    let shorter = unknown.seen.length < log.state.seen.length;
    let repeats = unknown.seen.same_text(&log.state.seen) || (shorter && unknown.seen.is_in(file)?);
    Ok(log.verify().then_some(repeats))
}
