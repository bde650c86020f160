//! Reads and writes times, by Java date patterns that are compiled once.

mod auto;
mod fixed;
mod names;
mod numeric;
mod pattern;
mod scan;
#[cfg(test)]
mod tests;
mod write;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::json::without_exponent;
use crate::workers::logs::event::DateOrder;
pub(super) use names::{AMBIGUOUS_ABBREVIATIONS, LANGUAGES, guessed_offset};
pub(super) use numeric::{NumericDate, OrderFinding};
pub(super) use pattern::DatePattern;
use scan::Scanner;
pub(super) use write::write_rfc3339;

/// Why a format or a zone is refused.
#[derive(Debug, thiserror::Error)]
pub(super) enum TimeError {
    #[error("`{letter}` in `{pattern}` is not a supported date pattern letter; put literal text in single quotes")]
    Letter { letter: char, pattern: String },
    #[error("`{0}` has a quote that is never closed")]
    Quote(String),
    #[error("`{0}` is a strftime format; write a Java date pattern, such as yyyy-MM-dd HH:mm:ss")]
    Strftime(String),
    #[error("unknown time zone `{name}`; write a name such as {example}, or an offset such as +08:00")]
    Zone { name: String, example: String },
}

#[derive(Clone)]
pub(super) enum TimeFormat {
    Iso8601,
    /// Any of the usual spellings, with the order of the log's dates if that is known.
    Auto(Option<DateOrder>),
    /// A count since 1970, of units that are this many nanoseconds long.
    Unix(i64),
    Pattern(DatePattern),
}

impl TimeFormat {
    pub fn new(text: &str) -> Result<Self, TimeError> {
        Ok(match text.to_ascii_uppercase().as_str() {
            "ISO8601" => Self::Iso8601,
            "UNIX" | "UNIXTIMEINSECONDS" => Self::Unix(1_000_000_000),
            "UNIX_MS" | "UNIXTIMEINMILLIS" => Self::Unix(1_000_000),
            "UNIX_US" => Self::Unix(1_000),
            "UNIX_NS" => Self::Unix(1),
            "AUTO" => Self::Auto(None),
            _ => Self::Pattern(DatePattern::new(text)?),
        })
    }

    /// Reads the whole of `text`. `home` is the zone of a time that names none.
    pub fn read(&self, text: &str, home: &TimeZone, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Iso8601 => Scanner::new(text).iso8601()?.resolve(home, now),
            Self::Auto(order) => auto::read(text, *order, home, now),
            Self::Unix(unit) => {
                Scanner::new(text).unix(*unit).or_else(|| Scanner::new(&without_exponent(text)?).unix(*unit))
            }
            Self::Pattern(pattern) => match pattern.fixed.as_ref().and_then(|layout| layout.read(text)) {
                Some(parts) => parts.resolve(home, now),
                None => Scanner::new(text).pattern(pattern)?.resolve(home, now),
            },
        }
    }

    /// Whether it spells out a month, a day or a half of the day, and so depends on a language.
    pub fn has_words(&self) -> bool {
        matches!(self, Self::Pattern(pattern) if pattern.has_words())
    }
}

/// Reads a time in the first of some formats that fits the whole of it.
#[derive(Clone)]
pub(super) struct TimeReader {
    pub formats: Vec<TimeFormat>,
    /// The zone of times that name none.
    pub zone: TimeZone,
}

impl TimeReader {
    /// `now` supplies the year, or the date, of a time that lacks it.
    #[inline]
    pub fn read(&self, text: &str, now: Timestamp) -> Option<Timestamp> {
        self.read_in(text, &self.zone, now)
    }

    #[inline]
    pub fn read_in(&self, text: &str, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
        let text = text.trim_ascii();
        self.formats.iter().find_map(|format| format.read(text, zone, now))
    }
}

/// The time in a container's line, given when its runtime `took` that line. A container has a zone of its own: UTC
/// unless it was given the host's, or another.
pub(super) fn nearest_to_runtime(
    read: &dyn Fn(&TimeZone) -> Option<Timestamp>,
    host: &TimeZone,
    took: Timestamp,
) -> Option<Timestamp> {
    const QUARTER: i64 = 15 * 60;
    let in_utc = read(&TimeZone::UTC)?;
    let ahead = in_utc.duration_since(took).as_secs();
    // A time with no date that is hours ahead has been taken for yesterday's.
    let ahead = if ahead < -14 * 3600 - 1 { ahead + 24 * 3600 } else { ahead };
    let quarters = (ahead + QUARTER / 2).div_euclid(QUARTER);
    if in_utc.duration_since(took).as_secs().abs() < QUARTER / 2 {
        return Some(in_utc);
    }
    // Output that waited in a buffer is late too, so only an exact fit shows another zone.
    let fits = quarters.abs() <= 14 * 4 && (ahead - quarters * QUARTER).abs() <= 1;
    let own = fits.then(|| Offset::from_seconds((quarters * QUARTER) as i32).ok()).flatten().map(TimeZone::fixed);
    let others = own.iter().chain([host]).filter_map(read);
    std::iter::once(in_utc).chain(others).min_by_key(|time| time.duration_since(took).abs())
}

/// The zone with this IANA name, abbreviation or offset.
pub(super) fn known_zone(name: &str) -> Option<TimeZone> {
    // The database has fixed zones such as `Etc/GMT+8`, whose signs are reversed, so offsets go first.
    let fixed = Scanner::new(name).whole_offset().map(TimeZone::fixed);
    fixed.or_else(|| TimeZone::get(name).ok()).or_else(|| names::region(name))
}

/// The same, or else an error that suggests a zone.
pub(super) fn zone(name: &str) -> Result<TimeZone, TimeError> {
    known_zone(name).ok_or_else(|| {
        let known: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let example = crate::nearest(name, known.iter().map(String::as_str)).unwrap_or("Asia/Shanghai");
        TimeError::Zone { name: name.to_owned(), example: example.to_owned() }
    })
}
