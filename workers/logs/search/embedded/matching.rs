//! Finding the rows of a segment that match a query.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::net::IpAddr;
use std::ops::{Bound, RangeBounds};
use std::path::PathBuf;

use arrow_buffer::{BooleanBuffer, Buffer, bit_util};
use jiff::Timestamp;

use super::catalog::SegmentInfo;
use super::columns::date_text;
use super::segment::{SPARSE, Segment, holders};
use super::word_index::WordIndex;
use crate::workers::logs::event::Scalar;
use crate::workers::logs::log_type::{FieldType, TIMESTAMP};
use crate::workers::logs::search::SearchError;
use crate::workers::logs::search::mapping::RAW;
use crate::workers::logs::search::query::{Field, Number, Query, Value};
use crate::workers::logs::search::words::{fits_wildcard, has_phrase, readings, words};

/// How many of a value's words are looked up to narrow a search of its field.
const NARROWING_WORDS: usize = 4;

/// The text of a value, however it is stored.
pub(super) fn text(value: Scalar) -> Cow<str> {
    match value {
        Scalar::Text(text) | Scalar::Json(text) => text.into(),
        Scalar::Long(number) => number.to_string().into(),
        Scalar::Double(number) => Number::Double(number).to_string().into(),
        Scalar::Boolean(truth) => if truth { "true" } else { "false" }.into(),
        Scalar::Date(time) => date_text(time).into(),
    }
}

#[inline]
pub(super) fn number(value: Scalar) -> Option<Number> {
    match value {
        Scalar::Long(number) => Some(Number::Long(number)),
        Scalar::Double(number) => Some(Number::Double(number)),
        Scalar::Text(text) => Number::parse(text),
        _ => None,
    }
}

/// Milliseconds since the epoch.
#[inline]
pub(super) fn time(value: Scalar) -> Option<i64> {
    match value {
        Scalar::Date(time) => Some(time.div_euclid(1000)),
        Scalar::Text(text) => text.parse().ok().as_ref().map(|time: &Timestamp| milliseconds(*time)),
        _ => None,
    }
}

pub(super) fn milliseconds(time: Timestamp) -> i64 {
    time.as_second() * 1000 + i64::from(time.subsec_nanosecond().div_euclid(1_000_000))
}

/// The answer for every row of a segment, if the catalogue alone can tell that they all have the same one.
pub(super) fn decide(query: &Query, info: &SegmentInfo, knows_columns: bool) -> Option<bool> {
    let all = |parts: &[Query], decisive: bool| {
        let answers: Vec<_> = parts.iter().map(|part| decide(part, info, knows_columns)).collect();
        answers.contains(&Some(decisive)).then_some(decisive).or((!answers.contains(&None)).then_some(!decisive))
    };
    match query {
        Query::And(parts) => all(parts, false),
        Query::Or(parts) => all(parts, true),
        Query::Not(part) => decide(part, info, knows_columns).map(|answer| !answer),
        Query::Exists(field) if [TIMESTAMP, RAW].contains(&&*field.name) => Some(true),
        Query::Range(field, ..) | Query::Equals(field, _) if field.name == TIMESTAMP => {
            let (first, last) = query.time_span();
            let is_apart = info.last_time < first || last < info.first_time;
            (is_apart || (first <= info.first_time && info.last_time <= last)).then_some(!is_apart)
        }
        Query::Exists(field)
        | Query::Equals(field, _)
        | Query::Range(field, ..)
        | Query::Wildcard(field, _)
        | Query::Phrase(field, _) => {
            (knows_columns && holders(&info.columns, &field.name, true).is_empty()).then_some(false)
        }
    }
}

pub(super) struct Matcher<'a> {
    segment: &'a Segment,
    info: &'a SegmentInfo,
    words_file: Option<PathBuf>,
    words: OnceCell<Option<WordIndex>>,
    /// Whether the word index could not be read, so that the text was scanned in its place.
    pub words_failed: Cell<bool>,
}

impl<'a> Matcher<'a> {
    pub fn new(segment: &'a Segment, info: &'a SegmentInfo, words_file: Option<PathBuf>) -> Self {
        Self { segment, info, words_file, words: OnceCell::new(), words_failed: Cell::new(false) }
    }

    /// Those of `rows` that match.
    pub fn select(&self, query: &Query, rows: BooleanBuffer) -> Result<BooleanBuffer, SearchError> {
        let none = || BooleanBuffer::new_unset(self.segment.rows);
        match query {
            _ if rows.count_set_bits() == 0 => Ok(rows),
            _ if let Some(all) = decide(query, self.info, false) => Ok(if all { rows } else { none() }),
            Query::And(parts) => cheapest_first(parts).try_fold(rows, |rows, part| self.select(part, rows)),
            Query::Or(parts) => {
                cheapest_first(parts).try_fold(none(), |found, part| Ok(&self.select(part, &rows & &!&found)? | &found))
            }
            Query::Not(part) => Ok(&rows & &!&self.select(part, rows.clone())?),
            Query::Exists(field) => self.scan(field, true, rows, &[], |_| true),
            Query::Equals(field, Value::Keyword(wanted)) => {
                let as_number = Number::parse(wanted);
                self.scan(field, false, rows, &words(wanted), |value| match value {
                    Scalar::Long(_) | Scalar::Double(_) => number(value) == as_number,
                    _ => text(value) == **wanted,
                })
            }
            Query::Equals(field, value) => self.range(field, Bound::Included(value), Bound::Included(value), rows),
            Query::Range(field, lower, upper) => self.range(field, lower.as_ref(), upper.as_ref(), rows),
            Query::Phrase(field, phrase) if field.name == RAW => {
                let words = words(phrase);
                let rows = match self.rows_with_all(&words, &rows) {
                    Some(rows) if words.len() == 1 => return Ok(rows),
                    candidates => candidates.unwrap_or(rows),
                };
                self.scan(field, false, rows, &[], |raw| readings(&text(raw)).any(|raw| has_phrase(&raw, &words)))
            }
            Query::Phrase(field, phrase) => {
                let words = words(phrase);
                self.scan(field, false, rows, &words, |value| has_phrase(&text(value), &words))
            }
            Query::Wildcard(field, parts) if field.kind == FieldType::Text => {
                let fits = |text: &str| words(text).iter().any(|word| fits_wildcard(word, parts));
                if field.name != RAW {
                    return self.scan(field, false, rows, &[], |value| fits(&text(value)));
                }
                match self.rows_with(parts) {
                    Some(found) => Ok(&found & &rows),
                    None => self.scan(field, false, rows, &[], |raw| readings(&text(raw)).any(|raw| fits(&raw))),
                }
            }
            Query::Wildcard(field, parts) => {
                self.scan(field, false, rows, &[], |value| fits_wildcard(&text(value), parts))
            }
        }
    }

    /// The type of the bounds says how values are cast.
    fn range(
        &self,
        field: &Field,
        lower: Bound<&Value>,
        upper: Bound<&Value>,
        rows: BooleanBuffer,
    ) -> Result<BooleanBuffer, SearchError> {
        macro_rules! compare {
            ($variant:ident, $cast:expr) => {{
                let bounds = [lower, upper].map(|bound| match bound {
                    Bound::Included(Value::$variant(value)) => Bound::Included(value.clone()),
                    Bound::Excluded(Value::$variant(value)) => Bound::Excluded(value.clone()),
                    _ => Bound::Unbounded,
                });
                let bounds = (bounds[0].as_ref(), bounds[1].as_ref());
                self.scan(field, false, rows, &[], |value| $cast(value).is_some_and(|value| contains(bounds, &value)))
            }};
        }
        let address = |value: Scalar| match text(value).trim().parse().ok()? {
            IpAddr::V4(address) => Some(address.to_ipv6_mapped()),
            IpAddr::V6(address) => Some(address),
        };
        match Value::of_bounds(lower, upper) {
            Some(Value::Number(_)) => compare!(Number, number),
            Some(Value::Date(_)) => compare!(Date, time),
            Some(Value::Ip(_)) => compare!(Ip, address),
            Some(Value::Boolean(_)) => compare!(Boolean, |value| text(value).to_ascii_lowercase().parse::<bool>().ok()),
            Some(Value::Keyword(_)) | None => compare!(Keyword, |value| Some(text(value).into_owned())),
        }
    }

    /// Those of `rows` with a value that passes `test`, which only a value with all of `words` can.
    fn scan(
        &self,
        field: &Field,
        objects: bool,
        rows: BooleanBuffer,
        words: &[String],
        test: impl Fn(Scalar) -> bool,
    ) -> Result<BooleanBuffer, SearchError> {
        let mut found = vec![0; self.segment.rows.div_ceil(8)];
        for holder in holders(&self.segment.columns, &field.name, objects) {
            let mut longest = if holder.in_raw { words.to_vec() } else { Vec::new() };
            longest.sort_by_key(|word| std::cmp::Reverse(word.len()));
            longest.truncate(NARROWING_WORDS);
            let narrowed =
                self.rows_with_all(&longest, &rows).filter(|rows| rows.count_set_bits() * SPARSE < rows.len());
            self.segment.values(&holder, narrowed.as_ref().unwrap_or(&rows), objects, &test, |row, passes| {
                if passes {
                    bit_util::set_bit(&mut found, row);
                }
            })?;
        }
        Ok(BooleanBuffer::new(Buffer::from_vec(found), 0, self.segment.rows))
    }

    /// `None` if there are no words, or no word index to tell.
    fn rows_with_all(&self, words: &[String], rows: &BooleanBuffer) -> Option<BooleanBuffer> {
        words.first()?;
        words.iter().try_fold(rows.clone(), |rows, word| match rows.count_set_bits() {
            0 => Some(rows),
            _ => Some(&self.rows_with(std::slice::from_ref(word))? & &rows),
        })
    }

    fn rows_with(&self, parts: &[String]) -> Option<BooleanBuffer> {
        let path = self.words_file.as_ref()?;
        let index = self.words.get_or_init(|| WordIndex::open(path, self.segment.rows).ok());
        let rows = index.as_ref().and_then(|index| index.rows_with(parts).ok());
        self.words_failed.update(|failed| failed || rows.is_none());
        rows
    }
}

/// The word index answers at once, a field takes one column, and a phrase takes the raw text.
fn cheapest_first(parts: &[Query]) -> impl Iterator<Item = &Query> {
    fn cost(query: &Query) -> u8 {
        match query {
            Query::And(parts) | Query::Or(parts) => parts.iter().map(cost).max().unwrap_or(0),
            Query::Not(part) => cost(part),
            Query::Phrase(field, phrase) if field.name == RAW => {
                if words(phrase).len() == 1 {
                    0
                } else {
                    3
                }
            }
            Query::Wildcard(..) | Query::Phrase(..) => 2,
            _ => 1,
        }
    }
    let mut parts = Vec::from_iter(parts);
    parts.sort_by_cached_key(|part| cost(part));
    parts.into_iter()
}

#[inline]
fn contains<T: PartialOrd>(bounds: (Bound<&T>, Bound<&T>), value: &T) -> bool {
    RangeBounds::<T>::contains(&bounds, value)
}
