//! What a host has read of its logs, whichever task read them.
//!
//! A task's own progress goes when the task does. The history stays, and every task that reads a file as the same log
//! type goes by it. So all of them give a line the same id and the same read time, and the index keeps it once.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fingerprint::Fingerprint;
use super::progress::{Cut, ReadRange};
use super::sharded_map::ShardedMap;
use crate::store::Op;
use crate::workers::logs::event::Zone;
use crate::workers::logs::frame::Resume;

/// How many of the latest reads are kept as they were. Earlier ones are merged by day, which picks a dated index.
const EXACT_READS: usize = 3;
const MOST_READS: usize = 32;

/// How many records one shard holds before those of finished rotations give way.
const SHARD_RECORDS: usize = 32;

/// As much of one host's history as has been loaded.
pub(super) struct History {
    /// By the [`key`] of the log's id.
    pub records: ShardedMap<LogRecord>,
    /// The key of the record of the log that a file holds, by the [`key`] of the file's identity. Also that of a log
    /// that has been read under a path, by its [`path_key`].
    pub files: ShardedMap<u64>,
}

/// Keeps apart what is read as different log types.
pub(super) fn key(log_type: &str, number: u64) -> u64 {
    xxh3_64_with_seed(log_type.as_bytes(), number)
}

pub(super) fn path_key(path: &str) -> u64 {
    key(path, 0)
}

impl History {
    pub fn new(directory: &str) -> Self {
        Self {
            records: ShardedMap::new(format!("{directory}/logs")),
            files: ShardedMap::new(format!("{directory}/files")),
        }
    }

    pub fn put(&mut self, key: u64, record: &LogRecord) {
        self.records.put(key, record);
        if self.records.neighbours(key).count() > SHARD_RECORDS {
            let finished =
                self.records.neighbours(key).filter(|(other, record)| (record.rotated || record.gone) && *other != key);
            if let Some((oldest, _)) = finished.min_by_key(|(_, record)| record.seen.modified) {
                self.records.remove(oldest);
            }
        }
    }

    /// Records come first, so that no file points at one that is yet to be written.
    pub fn take_writes(&mut self) -> Vec<Op> {
        [self.records.take_writes(), self.files.take_writes()].concat()
    }
}

/// What has been read of one log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LogRecord {
    pub id: u64,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_type: Option<String>,
    /// Covers all of `reads`.
    pub seen: Fingerprint,
    pub rotated: bool,
    /// Whether it is no longer followed.
    pub gone: bool,
    /// The read time of the text before this offset is no longer known.
    pub untimed: u64,
    pub reads: Vec<Read>,
    /// By the hash of a destination.
    pub delivered: BTreeMap<u64, Delivered>,
}

/// A [`ReadRange`], spelt briefly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Read(
    u64,
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::required")] Timestamp,
    Zone,
    Option<Cut>,
);

/// A destination has had every event before `done`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Delivered {
    pub done: u64,
    #[serde(default, skip_serializing_if = "Resume::is_default")]
    pub resume: Resume,
    /// The hash of the name of the task that got that far.
    pub by: u64,
    /// That task had seen every rotation that was written before this time.
    #[serde(default)]
    pub horizon: i64,
}

/// How far a task has come in a log.
#[derive(Clone, Copy)]
pub(super) struct Reached {
    pub done: u64,
    /// The text up to here has been framed, though the last event may be incomplete.
    pub examined: u64,
    pub holds_event: bool,
}

impl LogRecord {
    pub fn directory(&self) -> Option<&Path> {
        Path::new(&self.path).parent()
    }

    /// What a task reads next that would like to read `proposed`: what was decided before, if anything was.
    pub fn decide(&mut self, proposed: &ReadRange, Reached { done, examined, holds_event }: Reached) -> ReadRange {
        let cuts_held_text =
            |cut: Option<Cut>| cut.is_some_and(|cut| holds_event || (cut == Cut::All && done < examined));
        let is_next = |Read(end, _, _, cut): &&Read| *end > examined || (*end == examined && cuts_held_text(*cut));
        let Some(Read(end, at, zone, cut)) = self.reads.iter().find(is_next).cloned() else {
            self.add(proposed.clone());
            return proposed.clone();
        };
        if end <= proposed.end {
            return ReadRange { end, at, zone, cut };
        }
        // The other task saw more of the file than this one has.
        ReadRange { end: proposed.end, at, zone, cut: proposed.cut }
    }

    fn add(&mut self, ReadRange { end, at, zone, cut }: ReadRange) {
        self.reads.push(Read(end, at, zone, cut));
        if let Some(older) = self.reads.len().checked_sub(EXACT_READS + 2)
            && let [Read(end, at, zone, cut), Read(next_end, next_at, next_zone, next_cut), ..] =
                &mut self.reads[older..]
            && (day(*at), zone) == (day(*next_at), next_zone)
        {
            (*end, *cut) = (*next_end, *next_cut);
            self.reads.remove(older + 1);
        }
        if self.reads.len() > MOST_READS {
            self.untimed = self.reads.remove(0).0;
        }
    }
}

fn day(time: Timestamp) -> i64 {
    time.as_second().div_euclid(24 * 3600)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_later_reader_gets_the_day_on_which_each_part_was_first_read() {
        let mut record = LogRecord::default();
        let time = |hour: u64| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour.cast_signed());
        let mut read = |from: u64, end, at| {
            let reached = Reached { done: from, examined: from, holds_event: false };
            record.decide(&ReadRange { end, at, zone: Zone::default(), cut: None }, reached)
        };
        (0..240).for_each(|hour| assert_eq!(read(hour, hour + 1, time(hour)).at, time(hour)));
        (0..240).for_each(|hour| assert_eq!(day(read(hour, 240, time(999)).at), day(time(hour))));
        assert_eq!(record.reads.len(), 10 + EXACT_READS);
    }
}
