//! Notices a file of which every line is a dead letter, as when its task has the wrong log type.

use std::collections::{BTreeMap, HashSet};

use xxhash_rust::xxh3::xxh3_64;

use crate::workers::logs::event::{DeadLetter, RawBatch};

/// A term that resumes in the middle of a file needs this many lines to judge it.
const LEAST_LINES: usize = 10;
const FILES_NAMED: usize = 3;
const FILES_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub(super) struct ParseFailures {
    /// The files that have not given an event yet.
    unproven: BTreeMap<String, Counts>,
    /// Hashes of the names of the others.
    proven: HashSet<u64>,
}

#[derive(Default)]
struct Counts {
    lines: usize,
    letters: usize,
    from_start: bool,
    first_reason: Option<String>,
}

impl ParseFailures {
    pub fn count_lines(&mut self, batches: &[RawBatch]) {
        for batch in batches.iter().filter(|batch| !self.proven.contains(&xxh3_64(batch.origin.file.as_bytes()))) {
            let counts = self.unproven.entry(batch.origin.file.clone()).or_default();
            counts.lines += batch.events().len();
            counts.from_start |= batch.events().next().is_some_and(|event| event.position == 0);
        }
    }

    pub fn count_letters(&mut self, letters: &[DeadLetter]) {
        for letter in letters.iter().filter(|letter| letter.id.ordinal == 0) {
            if let Some(counts) = self.unproven.get_mut(&letter.file) {
                counts.letters += 1;
                counts.first_reason.get_or_insert_with(|| letter.reason.clone());
            }
        }
    }

    /// Call it only when all the lines that were counted have been delivered.
    pub fn warnings(&mut self) -> Vec<String> {
        if self.proven.len() + self.unproven.len() > FILES_REMEMBERED {
            *self = Self::default();
        }
        let gave_events = self.unproven.extract_if(.., |_, counts| counts.letters < counts.lines);
        self.proven.extend(gave_events.map(|(file, _)| xxh3_64(file.as_bytes())));
        let warning = |(file, counts): (&String, &Counts)| {
            let reason = counts.first_reason.as_ref().filter(|_| counts.from_start || counts.lines >= LEAST_LINES)?;
            Some(format!(
                "every line read from {file} is a dead letter, so the log type does not fit it; \
                 mend that, then run `hotseat dead-letters replay`. The first failed with: {reason}"
            ))
        };
        self.unproven.iter().filter_map(warning).take(FILES_NAMED).collect()
    }
}
