//! Follows log files through rotation, so that every line is read with one id, however often the task restarts.
//!
//! A [`FileFollower`] works in rounds. [`plan`](FileFollower::plan) looks at the files and decides all that a replay could
//! decide differently: which file holds which log, how far to read, the read time, and where a quiet event ends.
//! [`share`](StoredFollower::share) agrees on that with the host's other tasks. The caller then commits
//! [`progress`](StoredFollower::progress), and only then [`read`](FileFollower::read)s.

mod access;
mod candidates;
mod compression;
mod empty;
mod fingerprint;
mod glob;
mod history;
mod identify;
mod inherit;
mod log;
mod log_file;
mod names;
mod open_files;
mod patterns;
mod progress;
mod recognize;
mod retire;
mod retry;
mod rotations;
mod scan;
mod sharded_map;
mod share;
mod storage;
mod sweep;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use regex::Regex;

use self::log::Log;
use self::progress::LogState;
use self::sharded_map::ShardedMap;
pub(super) use self::{
    access::{Access, FileSettings, diagnose},
    compression::Compression,
    glob::{Exclude, Glob},
    open_files::OpenFiles,
    patterns::Patterns,
    progress::Progress,
    sharded_map::transactions,
    share::TaskIdentity,
    storage::StoredFollower,
    sweep::sweep_daily,
};
use super::event::{Origin, RawBatch, Zone, path_fields, read_time};
use super::frame::{Framing, StartsEvent};
use super::parse::{Boundary, TEXT};

/// How many files one task follows, counting the rotations that are not finished.
pub(crate) const MOST_LOGS: usize = 100_000;

/// How much text one read takes. Parsed, it is about the size of a good bulk request.
pub(crate) const READ_BYTES: usize = 256 << 10;

/// How much text of incomplete events stays in memory, over all files.
const HELD_BYTES: usize = 16 << 20;

/// Gives the framing of the log type with this name.
type FramingOf<B> = Box<dyn Fn(&str) -> Framing<B> + Send>;

/// What to follow, and how.
pub(crate) struct Options<B = Boundary> {
    pub patterns: Patterns,
    pub files: OpenFiles,
    /// Without one, each file's is recognised.
    pub log_type: Option<String>,
    pub framing_of: FramingOf<B>,
    /// Its named groups become fields.
    pub path_pattern: Option<Regex>,
    /// Whether a task with no checkpoint skips what its files already hold.
    pub start_at_end: bool,
    pub host: String,
    pub reader: TaskIdentity,
    pub most_logs: usize,
}

impl<B> Options<B> {
    fn log_type<'a>(&'a self, log: &'a LogState) -> &'a str {
        self.log_type.as_ref().or(log.log_type.as_ref()).map_or(TEXT, String::as_str)
    }

    fn format<'a>(&self, log: &LogState, known: &'a mut HashMap<String, Framing<B>>) -> &'a Framing<B> {
        let name = self.log_type(log);
        known.entry(name.to_owned()).or_insert_with(|| (self.framing_of)(name))
    }
}

/// What a look at the files found, besides text to read.
#[derive(Debug, Default)]
pub(crate) struct ScanReport {
    /// Files that should be read and cannot be, with the reason.
    pub unreadable: Vec<String>,
    pub remarks: Vec<String>,
    /// The globs that match no file.
    pub unmatched: Vec<String>,
    /// Files that went before they were read to their end, with the number of bytes that were missed, or 0 if that is
    /// not known.
    pub lost: Vec<(String, u64)>,
    /// Whether a file waits to be identified.
    pub undecided: bool,
}

impl ScanReport {
    fn cannot_read(&mut self, path: &str, why: &io::Error) {
        self.unreadable.push(format!("cannot read {path}: {why}"));
    }

    fn skip_binary(&mut self, path: &str) {
        self.remarks.push(format!("skipped {path}: it is not text"));
    }
}

/// Reads the files of one task.
pub(crate) struct FileFollower<B = Boundary> {
    options: Options<B>,
    logs: Vec<Log<B>>,
    /// `None` until the task's very first look at its files.
    horizon: Option<i64>,
    /// Whether the checkpoint was made with other patterns, and is yet to be squared with these.
    patterns_changed: bool,
    retries: HashMap<log_file::FileKey, retry::RetryState>,
    namings: BTreeSet<names::Naming>,
    /// The named files that were empty at the last look.
    empty: Vec<LogState>,
    last_look: Option<Instant>,
    /// The logs as they were last committed.
    saved: ShardedMap<LogState>,
    /// Whether the checkpoint was made on another host, or by a release that kept no history.
    seeding: bool,
    formats: HashMap<String, Framing<B>>,
}

impl<B: StartsEvent + Clone> FileFollower<B> {
    /// Carries on from `progress`, and from the logs that it has `saved` outside the checkpoint.
    fn new(options: Options<B>, progress: Option<Progress>, mut saved: ShardedMap<LogState>, seeding: bool) -> Self {
        let horizon = progress.as_ref().map(|progress| progress.horizon);
        let patterns_changed = progress.as_ref().is_some_and(|progress| progress.patterns != options.patterns.hash());
        let (inline, namings, empty) =
            progress.map(|progress| (progress.logs, progress.namings, progress.empty)).unwrap_or_default();
        inline.iter().chain(&empty).for_each(|state| saved.put(state.id, state));
        let (empty, logs) =
            saved.rows().map(|(_, state)| state.clone()).partition::<Vec<_>, _>(|state| state.seen.length == 0);
        let logs = logs.into_iter().map(|state| Log::new(state, None, Instant::now())).collect();
        let (retries, formats) = (HashMap::new(), HashMap::new());
        Self {
            options,
            logs,
            horizon,
            patterns_changed,
            retries,
            namings,
            empty,
            last_look: None,
            saved,
            seeding,
            formats,
        }
    }

    /// Looks at the files and decides what to read. When `ending`, what is unfinished counts as finished.
    pub fn plan(&mut self, now: Instant, ending: bool) -> ScanReport {
        let (at, mut report) = (read_time(), ScanReport::default());
        self.scan(at, now, ending, &mut report);
        if self.options.log_type.is_none() {
            self.choose_for_known_logs();
        }
        self.retire(at, now, &mut report);
        let (mut room, zone) = (HELD_BYTES, Zone::of_host());
        for log in &mut self.logs {
            log.fit_in(&mut room);
            if log.backlog() > 0 {
                log.claim(self.options.format(&log.state, &mut self.formats), (at, &zone), now, ending);
            }
            let path = &log.state.path;
            if let Some(error) = log.failure.take() {
                report.cannot_read(path, &error);
            }
            if log.state.forget.is_none() {
                report.remarks.extend(log.state.times.warnings().map(|warning| format!("{path}: {warning}")));
            }
            if log.awaits_line_break() && now.saturating_duration_since(log.grew) > Duration::from_secs(2) {
                report.remarks.push(format!("the last line of {path} waits for its line break"));
            }
        }
        // Rotated files come before their successors, and no file waits for ever behind a busier one.
        self.logs.sort_by_key(|Log { state, .. }| {
            (!state.rotated, state.claim.as_ref().filter(|_| !state.rotated).map(|claim| claim.at), state.seen.modified)
        });
        report
    }

    /// The checkpoint, once all that was read is delivered. If it is `sharded`, the logs are only in `saved`.
    fn progress(&mut self, sharded: bool) -> Option<Progress> {
        let states = self.logs.iter().map(|log| &log.state).chain(&self.empty);
        states.clone().for_each(|state| self.saved.put(state.id, state));
        if self.saved.rows().count() > self.logs.len() + self.empty.len() {
            let kept: HashSet<u64> = states.map(|state| state.id).collect();
            self.saved.retain(|id, _| kept.contains(&id));
        }
        let inline = self.saved.rows().take_while(|_| !sharded).map(|(_, state)| state.clone());
        let (empty, logs) = inline.partition(|state| state.seen.length == 0);
        let (patterns, namings) = (self.options.patterns.hash(), self.namings.clone());
        Some(Progress { patterns, horizon: self.horizon?, logs, sharded, host: String::new(), namings, empty })
    }

    /// Whether the plan has anything left to read.
    pub fn has_work(&self) -> bool {
        self.logs.iter().any(|log| log.readable_claim().is_some())
    }

    /// How many bytes are known to be undelivered.
    pub fn backlog(&self) -> u64 {
        self.logs.iter().map(Log::backlog).sum()
    }

    /// The next of the planned events, and their log type. There may be none although work is left, inside a very
    /// long event.
    pub fn read(&mut self) -> (Option<String>, Vec<RawBatch>) {
        let (mut log_type, mut batches, mut room) = (None, Vec::new(), READ_BYTES);
        // It is not kept, since a node may have hundreds of tasks that wait.
        let mut buffer = Vec::new();
        for log in &mut self.logs {
            let Some(claim) = log.readable_claim() else { continue };
            let own_type = self.options.log_type(&log.state);
            if log_type.get_or_insert_with(|| own_type.to_owned()) != own_type {
                continue;
            }
            let (format, LogState { id, path, name, .. }) =
                (self.options.format(&log.state, &mut self.formats), &log.state);
            let mut batch = RawBatch::new(Origin {
                source: *id,
                read_at: claim.at,
                host: self.options.host.clone(),
                file: path.clone(),
                zone: claim.zone.clone(),
                added: path_fields(
                    name.as_ref().unwrap_or(path),
                    self.options.path_pattern.as_ref(),
                    format.is_container,
                ),
                ..Origin::default()
            });
            buffer.resize(claim.end.saturating_sub(log.position()).min(room as u64) as usize, 0);
            batch.reserve(buffer.len());
            room -= log.read(&claim, format, &mut buffer, |frame| {
                batch.push_event(frame.event(0));
            });
            batches.extend((!batch.is_empty()).then_some(batch));
            // A file that failed must be found again before its successor is read.
            if room == 0 || log.state.claim.is_some() {
                break;
            }
        }
        (log_type, batches)
    }
}
