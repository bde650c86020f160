//! What a search asks of a back end, and what it gets.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Mapping;
use super::query::Query;
use crate::workers::logs::event::EventId;

pub(super) const MAX_EVENTS: usize = 10_000;
pub(super) const MAX_RESULT_BYTES: usize = 32 << 20;

/// A log type to look in, and the query as its fields type it.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub mapping: Arc<Mapping>,
    pub query: Query,
}

impl Target {
    pub(super) fn name(&self) -> &str {
        &self.mapping.log_type
    }

    pub(super) fn and(&self, condition: Query) -> Self {
        Self { mapping: self.mapping.clone(), query: Query::And(vec![self.query.clone(), condition]) }
    }
}

/// What to return of the events that match.
#[derive(Clone, Debug, Default)]
pub(crate) struct PageOptions {
    pub limit: usize,
    pub oldest_first: bool,
    /// Only events that follow this one in the order. Such a page is not counted.
    pub after: Option<Cursor>,
}

impl PageOptions {
    /// Only the oldest or the newest event, without the cost of a count.
    pub(super) fn first(oldest_first: bool) -> Self {
        let beyond = if oldest_first { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX }.as_millisecond();
        Self { limit: 1, oldest_first, after: Some(Cursor { time: beyond, ..Cursor::default() }) }
    }
}

/// An event's place among all others. Of two in the same millisecond, the later in its file is the newer.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cursor {
    /// Milliseconds since the epoch.
    pub time: i64,
    pub position: u64,
    pub source: u64,
    pub ordinal: u32,
    pub log_type: Arc<str>,
}

impl Cursor {
    pub(super) fn new(time: i64, EventId { source, position, ordinal }: EventId, log_type: Arc<str>) -> Self {
        Self { time, position, source, ordinal, log_type }
    }

    pub(super) fn id(&self) -> EventId {
        EventId { source: self.source, position: self.position, ordinal: self.ordinal }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}_{}_{}", self.time, self.id(), self.log_type)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("that is not a cursor; pass on the `next` of the reply before")]
pub(crate) struct BadCursor;

impl FromStr for Cursor {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Self, BadCursor> {
        let mut parts = text.splitn(3, '_');
        let mut parse =
            || Some(Self::new(parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.into()));
        parse().ok_or(BadCursor)
    }
}

/// An event that was found, with its `_id`.
#[derive(Debug)]
pub(crate) struct Hit {
    pub cursor: Cursor,
    pub event: Map<String, Value>,
}

#[derive(Debug, Default)]
pub(crate) struct Found {
    pub count: u64,
    pub hits: Vec<Hit>,
    /// Whether more follow, although there are fewer than were wanted.
    pub is_cut_short: bool,
    /// What the answer lacks, such as the events of a damaged file.
    pub warnings: Vec<String>,
}

/// How far a follower has come in each part of an index that numbers its events as they arrive.
pub(crate) type Bookmarks = BTreeMap<String, String>;
