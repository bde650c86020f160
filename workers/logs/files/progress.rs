//! What a task's checkpoint says of its files.

use std::collections::BTreeSet;
use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use super::names::Naming;
use crate::workers::logs::event::Zone;
use crate::workers::logs::frame::Resume;
use crate::workers::logs::parse::TimeFindings;

/// How far a follower has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// A hash of the patterns that found these files.
    pub(super) patterns: u64,
    /// A rotation that no pattern names is read only if it was written after this time, in nanoseconds since 1970.
    pub(super) horizon: i64,
    pub(super) logs: Vec<LogState>,
    /// Whether the logs are too many to be listed here, and are in a table of their own.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub sharded: bool,
    /// The host whose history knows these logs.
    #[serde(default)]
    pub(super) host: String,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) namings: BTreeSet<Naming>,
    /// The named files that are empty, as logs of no length.
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "emptyFiles")]
    pub(super) empty: Vec<LogState>,
}

/// One log: a run of text that keeps its id as it is renamed, copied and compressed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LogState {
    /// With an offset, this makes an event's id.
    pub id: u64,
    pub path: String,
    /// The path by which a pattern named it, if that is not `path`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The log type that was recognised, if the task names none.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "logType")]
    pub log_type: Option<String>,
    #[serde(default, skip_serializing_if = "TimeFindings::is_empty")]
    pub times: TimeFindings,
    pub seen: Fingerprint,
    /// Every event before this offset has been delivered.
    pub done: u64,
    #[serde(default, skip_serializing_if = "Resume::is_default")]
    pub resume: Resume,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<ReadRange>,
    /// Its writer has moved on to another file, or soon will.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub rotated: bool,
    /// The file that `seen` names was truncated, so whatever it holds now is another log.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub truncated: bool,
    /// It only repeats the log with this id, and is not read.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "copyOf")]
    pub copy_of: Option<u64>,
    /// It is gone, but will be recognised if it comes back before this time, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forget: Option<i64>,
}

/// The decision to read up to an offset. It is committed first, so a replay makes the very same events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ReadRange {
    pub end: u64,
    /// The read time of its events.
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::required")]
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Zone::is_utc")]
    pub zone: Zone,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<Cut>,
}

/// What counts as complete at the end of a claim, though the text does not show it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Cut {
    /// A multi-line event.
    Event,
    /// That, and a line without its line break.
    All,
}
