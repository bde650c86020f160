//! What `stats` asks of a back end, and what it gets.

use std::cmp::Ordering;

use super::SearchError;
use super::query::{Field, Number};

/// The most groups that one answer holds.
pub(super) const MAX_GROUPS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Sum,
    Average,
    Least,
    Greatest,
    Distinct,
    /// The least value that this percentage of the values do not exceed.
    Percentile(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Measure {
    Count,
    Of(Function, Field),
}

/// Measures of the events that match, for each group of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Aggregation {
    /// An event with several values of a field is in the group of each, and one with none is in a group of its own.
    pub by: Vec<Field>,
    /// Also group by time, in buckets of this many milliseconds, aligned to the epoch.
    pub every: Option<i64>,
    pub measures: Vec<Measure>,
    /// Keep only this many groups: those with the greatest first measure.
    pub top: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Group {
    /// The start of its bucket, in milliseconds since the epoch.
    pub time: Option<i64>,
    /// Its value of each field, as text.
    pub keys: Vec<Option<String>>,
    /// Each measure, unless no event had a value for it. A time is in milliseconds since the epoch.
    pub values: Vec<Option<Number>>,
}

impl Group {
    /// By time, then from the greatest first measure down, then by key.
    fn order(&self, other: &Self) -> Ordering {
        let by_value = other.values.first().partial_cmp(&self.values.first()).unwrap_or(Ordering::Equal);
        self.time.cmp(&other.time).then(by_value).then_with(|| self.keys.cmp(&other.keys))
    }
}

/// The answer to an [`Aggregation`], gathered in bounded memory.
#[derive(Debug, Default)]
pub(crate) struct Groups {
    pub groups: Vec<Group>,
    /// How many there were before the top ones were chosen.
    pub total: u64,
    /// Where the answer is incomplete or inexact.
    pub warnings: Vec<String>,
    /// The first of those warnings that says that events were left out.
    pub damage: Option<String>,
}

impl Groups {
    pub(super) fn push(&mut self, group: Group, aggregation: &Aggregation) -> Result<(), SearchError> {
        self.groups.push(group);
        self.total += 1;
        match aggregation.top {
            Some(top) if self.groups.len() > 2 * top + 1000 => {
                self.groups.select_nth_unstable_by(top, Group::order);
                self.groups.truncate(top);
            }
            None if self.groups.len() > MAX_GROUPS => return Err(SearchError::TooManyGroups),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn sorted(mut self, aggregation: &Aggregation) -> Self {
        self.groups.sort_unstable_by(Group::order);
        self.groups.truncate(aggregation.top.unwrap_or(usize::MAX));
        self
    }

    pub(super) fn warn_of_text(&mut self, field: &Field, count: u64) {
        let warning = format!("left out values of `{}` that are not numbers: {count}", field.name);
        if count > 0 && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub(super) fn warn_of_rounding(&mut self, field: &Field) {
        let warning = format!("a sum of `{}` is too large to be exact, and is rounded", field.name);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// An estimate without the digits that its sketch cannot know.
pub(super) fn rounded(estimate: f64) -> f64 {
    format!("{estimate:.2e}").parse().unwrap_or(estimate)
}
