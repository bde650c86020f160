//! Brings a follower's plan into line with its host's [`History`], and records the plan there.

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_64;

use super::FileFollower;
use super::fingerprint::WINDOW;
use super::history::{Delivered, History, LogRecord, Reached, key, path_key};
use super::log::Log;
use super::names::{families, named_after};
use super::progress::{LogState, ReadRange};
use crate::workers::logs::frame::{Resume, StartsEvent};

/// A task, as the history knows it.
pub(crate) struct TaskIdentity {
    task: u64,
    destination: u64,
    /// Whether the destination would keep an event twice if it came again with another read time.
    needs_read_times: bool,
}

impl TaskIdentity {
    pub fn new(task: &str, destination: &str, needs_read_times: bool) -> Self {
        Self { task: xxh3_64(task.as_bytes()), destination: xxh3_64(destination.as_bytes()), needs_read_times }
    }

    /// How far a log has come towards this task's destination.
    pub(super) fn delivered_in(&self, record: &LogRecord) -> Option<Delivered> {
        record.delivered.get(&self.destination).copied()
    }

    pub(super) fn made(&self, delivered: &Delivered) -> bool {
        delivered.by == self.task
    }

    /// Where this task starts in a log that has been read before. It carries on where another task stopped. One that
    /// is reset, or made again under its old name, reads again.
    fn start_in(&self, record: &LogRecord) -> (u64, Resume) {
        match record.delivered.get(&self.destination) {
            Some(other) if other.by != self.task => (other.done, other.resume),
            Some(own) if self.needs_read_times => (record.untimed.min(own.done), Resume::default()),
            _ => (0, Resume::default()),
        }
    }
}

/// The parts of the history that a plan depends on.
#[derive(Default)]
pub(super) struct HistoryKeys {
    pub files: Vec<u64>,
    pub records: Vec<u64>,
    /// The keys of new files that may be copies or archives of a log that the history knows in another file.
    pub rotations: Vec<u64>,
}

/// What the history changes in a plan. It takes effect once the history has been written.
pub(super) struct Amendment {
    index: usize,
    /// `None` if the file turns out to have been truncated.
    state: Option<LogState>,
}

impl<B: StartsEvent + Clone> FileFollower<B> {
    /// The positions of the logs that the history has yet to hear of as they are.
    fn unshared(&self) -> Vec<usize> {
        let differs = |state: &LogState| self.seeding || self.saved.get(state.id) != Some(state);
        let logs = self.logs.iter().enumerate();
        logs.filter(|(_, log)| log.state.copy_of.is_none() && differs(&log.state)).map(|(index, _)| index).collect()
    }

    pub(super) fn wanted(&self) -> HistoryKeys {
        let mut wanted = HistoryKeys::default();
        for Log { state, file, .. } in self.unshared().into_iter().map(|index| &self.logs[index]) {
            let (key, saved) = (|number| key(self.options.log_type(state), number), self.saved.get(state.id));
            wanted.records.push(key(state.id));
            wanted.files.extend([state].into_iter().chain(saved).map(|state| key(state.seen.identity)));
            wanted.files.push(path_key(state.name.as_ref().unwrap_or(&state.path)));
            if saved.is_none() && (state.rotated || file.as_ref().is_some_and(|file| file.is_archive())) {
                wanted.rotations.push(key(state.seen.identity));
            }
        }
        wanted
    }

    /// Records the plan in `history`, which holds what is [`wanted`](Self::wanted), and says how the plan must change.
    pub(super) fn share(&mut self, history: &mut History) -> Vec<Amendment> {
        let (unshared, mut amendments) = (self.unshared(), Vec::new());
        let (known, new): (Vec<_>, Vec<_>) =
            unshared.into_iter().partition(|&index| self.saved.get(self.logs[index].state.id).is_some());
        let mut recalled = self.recall(&new, history);
        // Known logs come first, since they free the files that they have left.
        for index in known.into_iter().chain(new) {
            let state = self.record(index, recalled.remove(&index), history);
            if state.as_ref() != Some(&self.logs[index].state) {
                amendments.push(Amendment { index, state });
            }
        }
        amendments
    }

    /// Says whether the plan has changed so much that the files must be looked at again.
    pub(super) fn amend(&mut self, amendments: Vec<Amendment>) -> bool {
        let (mut new_ids, mut look_again) = (HashMap::new(), false);
        for Amendment { index, state } in amendments {
            let log = &mut self.logs[index];
            look_again |= state.as_ref().is_none_or(|state| state.claim.is_none());
            match (state, self.saved.get(log.state.id)) {
                (Some(state), _) => _ = new_ids.insert(log.state.id, log.replace_state(state)),
                (None, Some(saved)) => (log.state, log.file) = (LogState { truncated: true, ..saved.clone() }, None),
                (None, None) => {}
            }
        }
        for log in &mut self.logs {
            log.claim_is_new = false;
            log.state.copy_of = log.state.copy_of.map(|id| new_ids.get(&id).copied().unwrap_or(id));
        }
        self.seeding = false;
        look_again
    }

    /// The records of those `new` logs that have been read before.
    fn recall(&mut self, new: &[usize], history: &History) -> HashMap<usize, LogRecord> {
        let mut recalled = HashMap::new();
        if new.is_empty() {
            return recalled;
        }
        // A log that this task knows is one that it has already told from the new file.
        let mut taken: HashSet<u64> = self.logs.iter().map(|log| log.state.id).collect();
        let mut by_family: HashMap<String, Vec<(u64, &LogRecord)>> = HashMap::new();
        for (key, record) in history.records.rows() {
            family(&record.path).for_each(|name| by_family.entry(name).or_default().push((key, record)));
        }
        for by_identity in [true, false] {
            for &index in new {
                let Log { state, file: Some(file), .. } = &mut self.logs[index] else { continue };
                let key = |number| key(self.options.log_type(state), number);
                let candidates: Vec<&LogRecord> = if by_identity {
                    Vec::from_iter(
                        history.files.get(key(state.seen.identity)).and_then(|key| history.records.get(*key)),
                    )
                } else {
                    let family = family(&state.path).filter_map(|name| by_family.get(&name)).flatten();
                    let own_type = family.filter(|(other, record)| key(record.id) == *other).map(|(_, record)| *record);
                    own_type.filter(|record| !recalled.contains_key(&index) && may_be_copy_of(state, record)).collect()
                };
                let mut untaken = candidates.into_iter().filter(|record| !taken.contains(&record.id));
                // A file that cannot be read now fails when it is read, before it has given any event.
                let held = |record: &&LogRecord| {
                    state.seen.same_text(&record.seen) || record.seen.is_in(file).unwrap_or(false)
                };
                if let Some(record) = untaken.find(held) {
                    taken.insert(record.id);
                    recalled.insert(index, record.clone());
                }
            }
        }
        recalled
    }

    /// Records one log, and returns the state that it must take.
    fn record(&mut self, index: usize, recalled: Option<LogRecord>, history: &mut History) -> Option<LogState> {
        let (log, reader) = (&mut self.logs[index], &self.options.reader);
        let (mut state, mut reached, saved) = (log.state.clone(), log.reached(), self.saved.get(log.state.id));
        let log_type = self.options.log_type(&log.state);
        if let Some(record) = &recalled {
            state.id = record.id;
            let (done, resume) = reader.start_in(record);
            if done > state.done {
                (state.done, state.resume, reached) =
                    (done, resume, Reached { done, examined: done, holds_event: false });
                state.claim.take_if(|claim| claim.end <= done);
            }
        }
        let record_key = key(log_type, state.id);
        let mut record = history.records.get(record_key).cloned().unwrap_or_else(|| LogRecord {
            id: state.id,
            untimed: saved.map_or(0, |saved| saved.done),
            ..LogRecord::default()
        });

        // Another task has seen more of this file than this one had. If that is gone, what follows is another log.
        if let (Some(saved), Some(file)) = (saved, &mut log.file)
            && (record.seen.identity, record.seen.identity) == (saved.seen.identity, state.seen.identity)
            && record.seen.length > saved.seen.length
            && !record.seen.same_text(&state.seen)
            && !record.seen.is_in(file).unwrap_or(true)
        {
            return None;
        }
        if state.seen.length >= record.seen.length {
            let LogState { path, name, log_type, seen, rotated, forget, .. } = state.clone();
            record = LogRecord { path, name, log_type, seen, rotated, gone: forget.is_some(), ..record };
        }
        if let Some(claim) = &mut state.claim {
            let decided: ReadRange = record.decide(claim, reached);
            if log.claim_is_new {
                *claim = decided;
            }
        }

        // A destination has had all of a log only if no part was skipped, or sent elsewhere.
        let had = record.delivered.get(&reader.destination).map(|delivered| delivered.done);
        let was_whole =
            |saved: &LogState| saved.done <= had.unwrap_or(0) || (self.seeding && !self.options.start_at_end);
        if saved.map_or(state.done == 0, was_whole) && Some(state.done) > had {
            let horizon = self.horizon.unwrap_or_default();
            let delivered = Delivered { done: state.done, resume: state.resume, by: reader.task, horizon };
            record.delivered.insert(reader.destination, delivered);
        }
        history.put(record_key, &record);

        let file_key = key(log_type, state.seen.identity);
        let left =
            saved.map(|saved| key(log_type, saved.seen.identity)).filter(|&old| old != file_key || state.truncated);
        if let Some(left) = left.filter(|&left| history.files.get(left) == Some(&record_key)) {
            history.files.remove(left);
        }
        if log.file.is_some() && (saved.is_none() || history.files.get(file_key).is_none()) {
            history.files.put(file_key, &record_key);
        }
        let path_key = path_key(state.name.as_ref().unwrap_or(&state.path));
        if saved.is_none() || history.files.get(path_key).is_none() {
            history.files.put(path_key, &record_key);
        }
        Some(state)
    }
}

fn family(path: &str) -> impl Iterator<Item = String> {
    families(path).chain([path.to_owned()])
}

/// A few lines, such as a banner, do not prove that a file holds a log. Its time must then be the same too.
fn may_be_copy_of(LogState { path, seen, .. }: &LogState, record: &LogRecord) -> bool {
    let same_time = seen.modified / 1_000_000_000 == record.seen.modified / 1_000_000_000;
    let is_proof = record.seen.length > WINDOW || (seen.same_text(&record.seen) && same_time);
    is_proof && seen.begins_like(&record.seen) && named_after(path, &record.path)
}
