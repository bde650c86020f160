//! The `AUTO` format, which reads a time in any of the spellings that logs use.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::names::{self, DAYS};
use super::numeric::NumericDate;
use super::scan::{Parts, Scanner, Zone};
use crate::workers::logs::event::DateOrder;
use crate::workers::logs::parse::json::without_exponent;

/// A number further ahead than this is taken for an id or an amount, and not for a count since 1970.
const EPOCH_LEEWAY: SignedDuration = SignedDuration::from_hours(366 * 24);

/// A date alone is not read, since a field that holds one is seldom the event's time.
pub(super) fn read(text: &str, order: Option<DateOrder>, home: &TimeZone, now: Timestamp) -> Option<Timestamp> {
    if let Some(time) = epoch(text).or_else(|| epoch(&without_exponent(text)?)) {
        return (time.duration_since(now) <= EPOCH_LEEWAY).then_some(time);
    }
    let (mut scanner, mut parts) = (Scanner::new(text), Parts::default());
    scanner.skip_weekday();
    let numeric = scanner.date(&mut parts)?;
    let has_date = parts.month.is_some() || numeric.is_some();
    scanner.take(3, |byte| b"T ,:_-".contains(byte));
    scanner.clock(&mut parts, has_date)?;
    scanner.suffix(&mut parts)?;
    match numeric {
        Some(date) => date.resolve(order, parts, home, now),
        None => parts.resolve(home, now),
    }
}

/// Seconds, milliseconds, microseconds or nanoseconds, told apart by their number of digits.
fn epoch(text: &str) -> Option<Timestamp> {
    let unit = match text.bytes().take_while(u8::is_ascii_digit).count() {
        10 => 1_000_000_000,
        13 => 1_000_000,
        16 => 1_000,
        19 => 1,
        _ => return None,
    };
    Scanner::new(text).unix(unit).filter(|_| !text.starts_with('0'))
}

impl<'a> Scanner<'a> {
    fn digits(&self) -> usize {
        self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    fn letters(&mut self) -> &'a [u8] {
        self.take(usize::MAX, |byte| byte.is_ascii_alphabetic() || !byte.is_ascii())
    }

    fn eat_any(&mut self, words: &[&str]) -> bool {
        let rest = words.iter().find_map(|word| self.rest.strip_prefix(word.as_bytes()));
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn skip_weekday(&mut self) {
        let start = self.rest;
        let word = self.letters();
        if word.len() >= 3 && DAYS.iter().any(|day| day.as_bytes().starts_with(word)) {
            self.take(usize::MAX, |byte| b", ".contains(byte));
        } else {
            self.rest = start;
        }
    }

    /// Reads the date into `parts`, if there is one, unless the order of its numbers is yet to be decided.
    fn date(&mut self, parts: &mut Parts) -> Option<Option<NumericDate>> {
        let digits = self.digits();
        match (digits, self.rest.get(digits).copied()) {
            (1 | 2, Some(b':')) => {}
            (4, Some(b' ')) | (6 | 8 | 14, _) => {
                parts.year = match digits {
                    4 => None,
                    6 => Some(2000 + self.number(2, 2)?),
                    _ => self.number(4, 4),
                };
                (parts.month, parts.day) = (self.number(2, 2), self.number(2, 2));
            }
            (4, _) => {
                parts.year = self.number(4, 4);
                self.eat_any(&["-", "/", ".", "年"]).then_some(())?;
                parts.month = Some(self.month_name().or_else(|| self.number(1, 2))?);
                self.eat(b"-/.");
                parts.day = Some(self.number(1, 2)?);
                self.eat_any(&["日"]);
            }
            _ if let Some(month) = self.month_name() => {
                self.take(usize::MAX, |byte| *byte == b' ');
                (parts.month, parts.day) = (Some(month), Some(self.number(1, 2)?));
                parts.year = self.year(false);
            }
            (1 | 2, Some(separator @ (b'-' | b'/' | b'.' | b' '))) => return self.day_or_month_first(separator, parts),
            _ => return None,
        }
        Some(None)
    }

    fn day_or_month_first(&mut self, separator: u8, parts: &mut Parts) -> Option<Option<NumericDate>> {
        let start = self.rest;
        let first = self.number(1, 2)?;
        self.eat(&[separator]);
        if let Some(month) = self.month_name() {
            (parts.month, parts.day, parts.year) = (Some(month), Some(first), self.year(true));
            return Some(None);
        }
        self.rest = start;
        self.numeric_date().map(Some)
    }

    /// A name such as `Mar`, `févr.` or `3月`.
    fn month_name(&mut self) -> Option<i32> {
        let start = self.rest;
        let month = match self.number(1, 2) {
            Some(number) => self.eat_any(&["月", "월"]).then_some(number),
            None => names::month(self.letters()),
        };
        if month.is_some() {
            _ = self.eat(b".")
        } else {
            self.rest = start
        }
        month
    }

    /// The year after a day and a month, unless the time follows at once.
    fn year(&mut self, may_be_short: bool) -> Option<i32> {
        let start = self.rest;
        self.take(2, |byte| b"-/, ".contains(byte));
        match self.digits() {
            4 => self.number(4, 4),
            2 if may_be_short && self.rest.get(2) == Some(&b' ') => Some(2000 + self.number(2, 2)?),
            _ => {
                self.rest = start;
                None
            }
        }
    }

    /// Without a date, only `H:mm:ss` is sure to be a time.
    fn clock(&mut self, parts: &mut Parts, has_date: bool) -> Option<()> {
        if has_date && self.digits() == 6 {
            (parts.hour, parts.minute, parts.second) = (self.number(2, 2)?, self.number(2, 2)?, self.number(2, 2)?);
        } else {
            parts.hour = self.number(1, 2)?;
            let separator = self.take(1, |byte| b":.-".contains(byte));
            parts.minute = self.number(1, 2)?;
            if self.eat(separator) {
                parts.second = self.number(1, 2)?;
            } else if !has_date {
                return None;
            }
        }
        if self.eat(b".,") {
            parts.nanosecond = self.fraction(usize::MAX)?;
        } else if self.eat(b":") {
            let is_count = self.digits() <= 3;
            parts.nanosecond = if is_count { self.number(1, 3)? * 1_000_000 } else { self.fraction(usize::MAX)? };
        }
        Some(())
    }

    /// Reads the half of the day, the zone and a last year, to the end of the text.
    fn suffix(&mut self, parts: &mut Parts<'a>) -> Option<()> {
        self.eat_any(&[" ", "\u{202f}"]);
        let start = self.rest;
        parts.afternoon = self.half_day();
        // `America/Lima` does not begin with the morning.
        if self.rest.first().is_some_and(u8::is_ascii_alphabetic) {
            (self.rest, parts.afternoon) = (start, None);
        }
        loop {
            self.take(usize::MAX, |byte| b" \t[]()".contains(byte));
            match self.rest {
                // Go may add a reading of its monotonic clock.
                [] | [b'm', b'=', ..] => return Some(()),
                _ if parts.year.is_none() && self.digits() == 4 => parts.year = self.number(4, 4),
                // An offset is exact, whatever name stands beside it: `+0100 CET`, `GMT +0100`, `+01:00[Europe/Paris]`.
                _ => match (parts.zone, self.zone()?) {
                    (Some(Zone::Offset(offset)), _) if offset != Offset::UTC => {}
                    (Some(_), Zone::Name(_)) => {}
                    (_, zone) => parts.zone = Some(zone),
                },
            }
        }
    }
}
