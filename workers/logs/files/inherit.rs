//! Lets a new task take over the logs that another task was sending to the same destination.
//!
//! They may have been rotated since. Taken over, they are looked for like the logs of a task that was merely stopped.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use super::history::{History, key, path_key};
use super::log::Log;
use super::progress::LogState;
use super::rotations::Rotations;
use super::{FileFollower, ScanReport};
use crate::workers::logs::frame::StartsEvent;

impl<B: StartsEvent + Clone> FileFollower<B> {
    /// The [`path_key`]s of the files that the task names, and of those whose rotations it finds.
    pub(super) fn named_paths(&self) -> Vec<u64> {
        let (patterns, namings) = (&self.options.patterns, BTreeSet::new());
        let listing = patterns.list(&mut ScanReport::default());
        let rotated = Rotations::new(patterns, &listing, &namings, i64::MAX).find(&listing).into_iter();
        let named = listing.named.iter().map(|file| file.path.to_string_lossy().into_owned());
        named.chain(rotated.filter_map(|file| file.name)).map(|path| path_key(&path)).collect()
    }

    /// For a task with no checkpoint. `history` holds all of its records.
    pub(super) fn inherit(&mut self, history: &History) {
        let mut read_again_from = None;
        for (record_key, record) in history.records.rows().filter(|_| !self.options.start_at_end) {
            let Some(delivered) = self.options.reader.delivered_in(record) else { continue };
            let state = LogState {
                id: record.id,
                path: record.path.clone(),
                name: record.name.clone(),
                log_type: record.log_type.clone(),
                seen: record.seen,
                done: delivered.done,
                resume: delivered.resume,
                rotated: record.rotated,
                ..LogState::default()
            };
            let is_named = self.options.patterns.names(Path::new(state.name.as_ref().unwrap_or(&state.path)));
            if !is_named || key(self.options.log_type(&state), state.id) != record_key {
                continue;
            }
            if self.options.reader.made(&delivered) {
                // A log that has long been quiet must not bring in the rotations from before the task.
                let written = (record.seen.modified - 1).max(delivered.horizon);
                read_again_from = read_again_from.into_iter().chain([written]).min();
                continue;
            }
            self.horizon = self.horizon.max(Some(delivered.horizon));
            if !record.gone {
                self.saved.put(state.id, &state);
                self.logs.push(Log::new(state, None, Instant::now()));
            }
        }
        // A task that is reset, or made again under its name, reads again the rotations that it had read.
        self.horizon = self.horizon.into_iter().chain(read_again_from).min();
    }
}
