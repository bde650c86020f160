//! Keeps track of which file holds which log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::empty::{empty_files, find_rotated};
use super::fingerprint::Fingerprint;
use super::identify::UnidentifiedFile;
use super::log::Log;
use super::log_file::{FileKey, LogFile};
use super::names::{Naming, uncompressed};
use super::patterns::{Listed, Listing, Relevance, neighbours};
use super::retry::RetryState;
use super::rotations::Rotations;
use super::{FileFollower, ScanReport};
use crate::workers::logs::frame::StartsEvent;

/// How far a file's time may lag behind the clock, or be rounded by a program that keeps it. In nanoseconds.
const CLOCK_SLACK: i64 = 1_000_000_000;

/// How many ways of naming rotations a checkpoint notes.
const MOST_NAMINGS: usize = 16;

/// A look that comes later than this after the last one may have missed something.
const UNWATCHED_AFTER: Duration = Duration::from_secs(10);

/// Where each named symbolic link leads.
type Links = HashMap<String, String>;

/// The positions of the logs that have no file, by the identity of the file that they had.
type Fileless = HashMap<u64, Vec<usize>>;

impl<B: StartsEvent + Clone> FileFollower<B> {
    pub(super) fn scan(&mut self, at: Timestamp, now: Instant, ending: bool, report: &mut ScanReport) {
        let (skip, namings) = (self.options.start_at_end && self.horizon.is_none(), self.namings.len());
        let (mut listing, links, possible) = self.list(at, now, report);
        self.follow_files(&listing, &links, now);
        self.note_emptied(&listing);

        let horizon = self.horizon.unwrap_or_default();
        let missing: HashSet<u64> = self.missing().map(|log| log.state.seen.identity).collect();
        // An archive has the present time until it is finished, when it takes its original's.
        let old = listing.iter().filter(|file| file.relevance == Relevance::Rotation && file.stat.modified <= horizon);
        let old: HashSet<String> = old.map(|file| file.path.to_string_lossy().into_owned()).collect();
        listing.retain(|Listed { path, relevance, stat, .. }| {
            let is_recent = || stat.modified > horizon && !old.contains(uncompressed(&path.to_string_lossy()));
            *relevance == Relevance::Named || is_recent() || missing.contains(&stat.key.identity)
        });
        if !self.patterns_changed {
            listing.extend(self.archives_of_deleted(possible).chain(neighbours_of(self.missing(), &links)));
        }
        let mut met: HashSet<FileKey> = self.logs.iter().filter_map(Log::key).collect();
        listing.retain(|file| file.stat.size > 0 && met.insert(file.stat.key));

        let listed: HashSet<FileKey> = listing.iter().map(|file| file.stat.key).collect();
        self.retries.retain(|key, _| listed.contains(key));
        let unidentified = self.open_all(listing, now, report);
        self.identify(unidentified, skip, ending, now, report);
        for index in 0..self.logs.len() {
            let Log { state, renamed, .. } = &mut self.logs[index];
            if let (Some(copied), Some(name)) = (renamed.take(), &state.name) {
                let naming = Naming::of(&state.path, links.get(name).unwrap_or(name), copied);
                self.learn(naming);
            }
        }
        // Other generations may be named in the same way.
        report.undecided |= self.namings.len() > namings;
    }

    /// The named files and then their rotations, and apart from them the files that only might be rotations.
    fn list(&mut self, at: Timestamp, now: Instant, report: &mut ScanReport) -> (Vec<Listed>, Links, Vec<Listed>) {
        let (patterns, horizon) = (&self.options.patterns, self.horizon.unwrap_or(i64::MAX));
        let listing = patterns.list(report);
        let mut rotations = Rotations::new(patterns, &listing, &self.namings, horizon).find(&listing);
        let Listing { mut named, links, .. } = listing;
        self.horizon.get_or_insert_with(|| first_horizon(&rotations, at));

        let is_recent =
            self.last_look.replace(now).is_some_and(|last| now.saturating_duration_since(last) < UNWATCHED_AFTER);
        let mut were_empty = std::mem::replace(&mut self.empty, empty_files(&named));
        were_empty.retain(|_| !self.patterns_changed);
        for index in find_rotated(&were_empty, &named, &mut rotations, is_recent, report) {
            let Listed { path, name: Some(name), .. } = &rotations[index] else { continue };
            self.learn(Naming::of(&path.to_string_lossy(), links.get(name).unwrap_or(name), false));
        }

        // A file whose name proves nothing is a rotation if it was followed before.
        let mut possible: Vec<_> = rotations.extract_if(.., |file| file.relevance == Relevance::Possible).collect();
        if !possible.is_empty() {
            let known: HashSet<u64> = self.logs.iter().map(|log| log.state.seen.identity).collect();
            let followed = possible.extract_if(.., |file| known.contains(&file.stat.key.identity));
            rotations.extend(followed.map(|file| Listed { relevance: Relevance::Rotation, ..file }));
        }
        named.append(&mut rotations);
        (named, links, possible)
    }

    /// Those of the `possible` rotations that may be archives of a log that was deleted while it was open.
    fn archives_of_deleted(&self, possible: Vec<Listed>) -> impl Iterator<Item = Listed> + use<B> {
        let deleted = self.logs.iter().filter(|log| !possible.is_empty() && log.is_deleted()).map(|log| &log.state);
        let deleted: HashMap<String, i64> = deleted.map(|state| (state.path.clone(), state.seen.modified)).collect();
        let is_archive = move |Listed { path, name, stat, .. }: &Listed| {
            let written = name.as_ref().and_then(|name| deleted.get(name));
            let path = path.to_string_lossy();
            written.is_some_and(|written| stat.modified >= written - CLOCK_SLACK) && uncompressed(&path) != path
        };
        possible.into_iter().filter(is_archive).map(|file| Listed { relevance: Relevance::Neighbour, ..file })
    }

    fn learn(&mut self, naming: Option<Naming>) {
        if self.namings.len() < MOST_NAMINGS {
            self.namings.extend(naming);
        }
    }

    fn missing(&self) -> impl Iterator<Item = &Log<B>> {
        self.logs.iter().filter(|log| log.is_missing())
    }

    /// Notes what has been written to each log's file, and what the file is called now.
    fn follow_files(&mut self, listing: &[Listed], links: &Links, now: Instant) {
        let mut names: HashMap<FileKey, Vec<&Listed>> = HashMap::with_capacity(listing.len());
        listing.iter().for_each(|file| names.entry(file.stat.key).or_default().push(file));
        // A file that has just left the listing may have been renamed in a way that is yet to be learnt.
        let has_left =
            |log: &&Log<B>| log.relevance.is_some() && log.key().is_some_and(|key| !names.contains_key(&key));
        let beside = neighbours_of(self.logs.iter().filter(has_left), links);
        beside.iter().for_each(|file| _ = names.entry(file.stat.key).or_insert(vec![file]));
        for log in &mut self.logs {
            let names = log.key().and_then(|key| names.get(&key)).map_or(&[][..], Vec::as_slice);
            let listed = names.iter().find(|file| file.path.to_string_lossy() == log.state.path).or(names.first());
            if let (Some(listed), Some(file)) = (listed, &mut log.file) {
                file.path.clone_from(&listed.path);
            }
            if listed.map(|listed| listed.stat) != log.file.as_ref().map(LogFile::stat) {
                log.refresh(now);
            }
            let listed = listed.filter(|_| log.file.is_some());
            log.relevance = listed.map(|file| file.relevance).filter(|&relevance| relevance != Relevance::Neighbour);
            if let Some(listed) = listed {
                log.rename(&listed.path.to_string_lossy());
            }
        }
        // A copy that has grown must be judged afresh.
        self.logs.retain(|log| log.state.copy_of.is_none() || log.backlog() == 0);
    }

    /// An empty file is never opened, but shows what became of the log that it held.
    fn note_emptied(&mut self, listing: &[Listed]) {
        let empty = listing.iter().filter(|file| file.stat.size == 0);
        let empty: HashSet<u64> = empty.map(|file| file.stat.key.identity).collect();
        for Log { state, .. } in self.logs.iter_mut().filter(|log| log.file.is_none()) {
            state.truncated |= empty.contains(&state.seen.identity);
        }
    }

    /// Opens the files. Those whose logs are only waiting to be reopened, as after a restart, are dealt with.
    fn open_all(&mut self, listing: Vec<Listed>, now: Instant, report: &mut ScanReport) -> Vec<UnidentifiedFile> {
        let (mut unidentified, mut fileless, mut missing) = (Vec::new(), Fileless::new(), None);
        for (index, log) in self.logs.iter().enumerate().filter(|(_, log)| log.file.is_none() && !listing.is_empty()) {
            fileless.entry(log.state.seen.identity).or_default().push(index);
        }
        // Named files come first, so once they are all found again, the neighbours need not be opened.
        for listed in listing {
            let wanted = listed.relevance != Relevance::Neighbour;
            let is_sought = |log: &Log<B>| log.is_missing() || log.is_deleted();
            if !wanted && !*missing.get_or_insert_with(|| self.logs.iter().any(is_sought)) {
                break;
            }
            if self.retries.get_mut(&listed.stat.key).is_some_and(|retry| retry.is_still_binary(listed.stat)) {
                report.skip_binary(&listed.path.to_string_lossy());
                continue;
            }
            let former = fileless.get(&listed.stat.key.identity).map_or(&[][..], Vec::as_slice);
            let opened = self.open(&listed, former, now);
            match opened.and_then(|file| file.map(|file| self.reopen(file, &listed, former, now)).transpose()) {
                Ok(Some(file)) => unidentified.extend(file),
                Ok(None) => report.undecided = true,
                Err(error) if wanted => report.cannot_read(&listed.path.to_string_lossy(), &error),
                Err(_) => {}
            }
        }
        unidentified
    }

    /// `None` if the file is in flux, and should be looked at again. `former` are the logs that it has held.
    fn open(&mut self, listed: &Listed, former: &[usize], now: Instant) -> io::Result<Option<LogFile>> {
        let retry = self.retries.entry(listed.stat.key).or_insert(RetryState::new(listed.stat, now));
        if retry.is_due(listed.stat, now) {
            let mut seen = former.iter().map(|&index| self.logs[index].state.seen);
            let known_length = |stat: &_| Some(seen.find(|seen| seen.is_current(stat))?.length);
            match LogFile::open(&self.options.files, &listed.path, known_length) {
                // Another file may have taken the name since it was listed.
                Ok(file) => return Ok(Some(file).filter(|file| file.stat().key == listed.stat.key)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                Err(error) => retry.fail(error, now),
            }
        }
        retry.failure(now).map_or(Ok(None), |error| Err(io::Error::other(error.to_string())))
    }

    /// Gives the file back to the log that it held before, if it still does. Otherwise it is yet to be identified.
    fn reopen(
        &mut self,
        mut file: LogFile,
        listed: &Listed,
        former: &[usize],
        now: Instant,
    ) -> io::Result<Option<UnidentifiedFile>> {
        let may_hold = |log: &Log<B>| log.file.is_none() && !log.state.truncated;
        let former: Vec<usize> = former.iter().copied().filter(|&index| may_hold(&self.logs[index])).collect();
        let mut seen = former.iter().map(|&index| self.logs[index].state.seen);
        let unchanged = seen.find(|seen| file.is_archive() && seen.is_current(&file.stat()));
        let seen = if unchanged.is_some() { unchanged } else { Fingerprint::take(&mut file)? };
        file.release();
        let Some(seen) = seen.filter(|seen| seen.length > 0) else { return Ok(None) };
        let (path, name) = (listed.path.to_string_lossy().into_owned(), listed.name.clone());
        let mut file = UnidentifiedFile { path, name, relevance: listed.relevance, file, seen };
        for index in former {
            let log = &mut self.logs[index];
            if !file.holds(&log.state.seen)? {
                log.state.truncated = true;
            } else if log.state.copy_of.is_some() && seen.length > log.state.seen.length {
                (log.state.truncated, log.state.forget) = (true, Some(0));
            } else {
                file.continue_log(log, now);
                return Ok(None);
            }
        }
        Ok(Some(file))
    }
}

/// The files that could hold one of `logs`: those beside it that were written no earlier.
fn neighbours_of<'a, B: 'a>(logs: impl Iterator<Item = &'a Log<B>>, links: &'a Links) -> Vec<Listed> {
    let mut directories = BTreeMap::new();
    for Log { state, .. } in logs {
        for path in [&state.path].into_iter().chain(links.get(&state.path)) {
            let earliest = directories.entry(Path::new(path).parent()).or_insert(i64::MAX);
            *earliest = state.seen.modified.saturating_sub(CLOCK_SLACK).min(*earliest);
        }
    }
    let search = |(directory, earliest): (Option<&Path>, i64)| {
        let files = directory.into_iter().flat_map(neighbours);
        files.filter(|file| file.stat.modified >= earliest).collect::<Vec<_>>()
    };
    directories.into_iter().flat_map(search).collect()
}

/// A time that parts the rotations made before the task began from those to come.
fn first_horizon(rotations: &[Listed], at: Timestamp) -> i64 {
    let now = at.as_millisecond().saturating_add(1).saturating_mul(1_000_000);
    rotations.iter().map(|file| file.stat.modified).max().unwrap_or(0).clamp(now - CLOCK_SLACK, now)
}
