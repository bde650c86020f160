//! Keeps track of which file holds which log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::Path;
use std::time::Instant;

use jiff::Timestamp;

use super::fingerprint::Fingerprint;
use super::identify::UnidentifiedFile;
use super::log::Log;
use super::log_file::{FileKey, LogFile};
use super::patterns::{Listed, Relevance, neighbours};
use super::retry::RetryState;
use super::{FileFollower, ScanReport};
use crate::workers::logs::frame::StartsEvent;

/// How far a file's time may lag behind the clock, or be rounded by a program that keeps it. In nanoseconds.
const CLOCK_SLACK: i64 = 1_000_000_000;

impl<B: StartsEvent + Clone> FileFollower<B> {
    pub(super) fn scan(&mut self, at: Timestamp, now: Instant, report: &mut ScanReport) {
        let mut listing = self.options.patterns.list(&mut report.unreadable, &mut report.remarks);
        let skip = self.options.start_at_end && self.horizon.is_none();
        let horizon = *self.horizon.get_or_insert_with(|| first_horizon(&listing, at));
        self.logs.iter_mut().for_each(|log| log.refresh(now));
        // A copy that has grown must be judged afresh.
        self.logs.retain(|log| log.state.copy_of.is_none() || log.backlog() == 0);
        self.follow_renames(&listing);
        self.note_emptied(&listing);

        let missing: HashSet<u64> = self.missing().map(|log| log.state.seen.identity).collect();
        // An archive has the present time until it is finished, when it takes its original's.
        let old = listing.iter().filter(|file| file.relevance == Relevance::Rotation && file.stat.modified <= horizon);
        let old_archives: HashSet<_> = old.map(|file| file.path.with_added_extension("gz")).collect();
        listing.retain(|Listed { path, relevance, stat }| {
            let is_recent = stat.modified > horizon && !old_archives.contains(path);
            *relevance == Relevance::Named || is_recent || missing.contains(&stat.key.identity)
        });
        if !self.patterns_changed {
            listing.extend(self.neighbours_of_missing());
        }
        let mut met: HashSet<FileKey> = self.logs.iter().filter_map(Log::key).collect();
        listing.retain(|file| file.stat.size > 0 && met.insert(file.stat.key));

        let listed: HashSet<FileKey> = listing.iter().map(|file| file.stat.key).collect();
        self.retries.retain(|key, _| listed.contains(key));
        let unidentified = self.open_all(listing, now, report);
        self.identify(unidentified, skip, now, report);
    }

    fn missing(&self) -> impl Iterator<Item = &Log<B>> {
        self.logs.iter().filter(|log| log.is_missing())
    }

    fn follow_renames(&mut self, listing: &[Listed]) {
        let mut names: HashMap<FileKey, Vec<&Listed>> = HashMap::new();
        listing.iter().for_each(|file| names.state(file.stat.key).or_default().push(file));
        for log in &mut self.logs {
            let names = log.key().and_then(|key| names.get(&key)).map_or(&[][..], Vec::as_slice);
            let file = names.iter().find(|file| file.path.to_string_lossy() == log.state.path).or(names.first());
            log.relevance = file.map(|file| file.relevance);
            if let Some(file) = file {
                log.rename(&file.path.to_string_lossy());
            }
        }
    }

    /// An empty file is never opened, but shows what became of the log that it held.
    fn note_emptied(&mut self, listing: &[Listed]) {
        let empty = listing.iter().filter(|file| file.stat.size == 0);
        let empty: HashSet<u64> = empty.map(|file| file.stat.key.identity).collect();
        for Log { state, .. } in self.logs.iter_mut().filter(|log| log.file.is_none()) {
            state.truncated |= empty.contains(&state.seen.identity);
        }
    }

    /// The files that could hold a missing log: those beside it that were written no earlier.
    fn neighbours_of_missing(&self) -> Vec<Listed> {
        let mut directories = BTreeMap::new();
        for Log { state, .. } in self.missing() {
            let earliest = directories.state(Path::new(&state.path).parent()).or_insert(i64::MAX);
            *earliest = state.seen.modified.saturating_sub(CLOCK_SLACK).min(*earliest);
        }
        let search = |(directory, earliest): (Option<&Path>, i64)| {
            let files = directory.into_iter().flat_map(neighbours);
            files.filter(|file| file.stat.modified >= earliest).collect::<Vec<_>>()
        };
        directories.into_iter().flat_map(search).collect()
    }

    /// Opens the files. Those whose logs are only waiting to be reopened, as after a restart, are dealt with.
    fn open_all(&mut self, listing: Vec<Listed>, now: Instant, report: &mut ScanReport) -> Vec<UnidentifiedFile> {
        let mut unidentified = Vec::new();
        // Named files come first, so once they are all found again, the neighbours need not be opened.
        for file in listing {
            let wanted = file.relevance != Relevance::Neighbour;
            if !wanted && self.missing().next().is_none() {
                break;
            }
            match self
                .open(&file, now)
                .and_then(|content| content.map(|found| self.reopen(found, &file, now)).transpose())
            {
                Ok(Some(stranger)) => unidentified.extend(stranger),
                Ok(None) => report.undecided = true,
                Err(error) if wanted => report.cannot_read(&file.path.to_string_lossy(), &error),
                Err(_) => {}
            }
        }
        unidentified
    }

    /// `None` if the file is in flux, and should be looked at again.
    fn open(&mut self, file: &Listed, now: Instant) -> io::Result<Option<LogFile>> {
        let retry = self.retries.state(file.stat.key).or_insert(RetryState::new(file.stat, now));
        if retry.is_due(file.stat, now) {
            let handle = match self.options.access.open_to_read(&file.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                opened => opened?,
            };
            let mut seen = self.logs.iter().map(|log| log.state.seen);
            match LogFile::new(handle, |stat| Some(seen.find(|seen| seen.is_current(stat))?.length)) {
                // Another file may have taken the name since it was listed.
                Ok(content) => return Ok(Some(content).filter(|content| content.stat().key == file.stat.key)),
                Err(error) => retry.fail(error, now),
            }
        }
        retry.failure(now).map_or(Ok(None), |error| Err(io::Error::other(error.to_string())))
    }

    /// Gives the file back to the log that it held before, if it still does. Otherwise it is a stranger.
    fn reopen(&mut self, mut content: LogFile, file: &Listed, now: Instant) -> io::Result<Option<UnidentifiedFile>> {
        let (path, stat) = (file.path.to_string_lossy().into_owned(), content.stat());
        let held_it =
            |log: &Log<B>| log.file.is_none() && !log.state.truncated && log.state.seen.identity == stat.key.identity;
        let former = self.logs.iter().position(held_it);
        let unchanged = former.map(|index| self.logs[index].state.seen);
        let unchanged = unchanged.filter(|seen| content.is_archive() && seen.is_current(&stat));
        let seen = if unchanged.is_some() { unchanged } else { Fingerprint::take(&mut content)? };
        let Some(seen) = seen.filter(|seen| seen.length > 0) else { return Ok(None) };
        let mut stranger = UnidentifiedFile { path, relevance: file.relevance, content, seen };
        let Some(index) = former else { return Ok(Some(stranger)) };

        let log = &mut self.logs[index];
        if !stranger.holds(&log.state.seen)? {
            log.state.truncated = true;
        } else if log.state.copy_of.is_some() && seen.length > log.state.seen.length {
            self.logs.remove(index);
        } else {
            stranger.continue_log(log, now);
            return Ok(None);
        }
        Ok(Some(stranger))
    }
}

/// A time that parts the rotations made before the task began from those to come.
fn first_horizon(listing: &[Listed], at: Timestamp) -> i64 {
    let now = at.as_millisecond().saturating_add(1).saturating_mul(1_000_000);
    let rotations = listing.iter().filter(|file| file.relevance == Relevance::Rotation);
    rotations.map(|file| file.stat.modified).max().unwrap_or(0).clamp(now - CLOCK_SLACK, now)
}
