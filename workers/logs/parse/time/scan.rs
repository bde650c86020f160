//! Takes the text of a time apart, and works out which instant it means.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, ToSpan};

use super::names;
use super::pattern::{DatePattern, Token, Unit};

/// How far ahead of the reader's clock a time with no year, or no date, may be.
const YEAR_LEEWAY: SignedDuration = SignedDuration::from_hours(7 * 24);
const DATE_LEEWAY: SignedDuration = SignedDuration::from_hours(1);

/// How far ahead of the reader's clock the second reading of a repeated hour may be.
const FOLD_LEEWAY: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Parts<'a> {
    pub year: Option<i32>,
    pub month: Option<i32>,
    pub day: Option<i32>,
    pub day_of_year: Option<i32>,
    pub hour: i32,
    pub minute: i32,
    pub second: i32,
    pub nanosecond: i32,
    pub afternoon: Option<bool>,
    pub zone: Option<Zone<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Zone<'a> {
    Offset(Offset),
    Name(&'a str),
}

pub(super) struct Scanner<'a> {
    pub rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.as_bytes() }
    }

    #[inline(always)]
    pub fn pattern(mut self, pattern: &DatePattern) -> Option<Parts<'a>> {
        let mut parts = Parts::default();
        for token in &pattern.tokens {
            match *token {
                Token::Literal(byte) => self.rest = self.rest.split_first().filter(|(first, _)| **first == byte)?.1,
                Token::Number { unit, width, packed } => self.field(unit, width, packed, &mut parts)?,
                Token::MonthName { .. } => parts.month = Some(names::month(self.word(pattern)?)?),
                Token::DayName { .. } => _ = self.word(pattern)?,
                Token::HalfDay => parts.afternoon = Some(self.half_day()?),
                Token::Zone { .. } => parts.zone = Some(self.zone()?),
            }
        }
        self.rest.is_empty().then_some(parts)
    }

    /// A date, with an optional time and zone. A space may stand for the `T`.
    #[inline(always)]
    pub fn iso8601(mut self) -> Option<Parts<'a>> {
        let mut parts = Parts { year: Some(self.number(4, 4)?), ..Parts::default() };
        let least = if self.eat(b"-") { 1 } else { 2 };
        parts.month = Some(self.number(least, 2)?);
        self.eat(b"-");
        parts.day = Some(self.number(least, 2)?);
        if self.eat(b"Tt ") {
            parts.hour = self.number(1, 2)?;
            self.eat(b":");
            parts.minute = self.number(2, 2)?;
            if self.eat(b":") || self.rest.first().is_some_and(u8::is_ascii_digit) {
                parts.second = self.number(1, 2)?;
            }
            if self.eat(b".,:") {
                parts.nanosecond = self.fraction(usize::MAX)?;
            }
        }
        if !self.rest.is_empty() {
            parts.zone = Some(self.zone()?);
        }
        // Java's `ZonedDateTime` names the zone after the offset.
        (self.rest.is_empty() || (self.rest.starts_with(b"[") && self.rest.ends_with(b"]"))).then_some(parts)
    }

    pub fn unix(mut self, unit: i64) -> Option<Timestamp> {
        let sign = if self.eat(b"-") { -1 } else { 1 };
        let whole: i64 = str::from_utf8(self.take(usize::MAX, u8::is_ascii_digit)).ok()?.parse().ok()?;
        let billionths = if self.eat(b".") { self.fraction(usize::MAX)? } else { 0 };
        let nanoseconds =
            i128::from(whole) * i128::from(unit) + i128::from(i64::from(billionths) * unit / 1_000_000_000);
        Timestamp::from_nanosecond(sign * nanoseconds).ok().filter(|time| self.rest.is_empty() && is_writable(time))
    }

    pub fn whole_offset(mut self) -> Option<Offset> {
        match self.zone()? {
            Zone::Offset(offset) if self.rest.is_empty() => Some(offset),
            _ => None,
        }
    }

    #[inline(always)]
    fn field(&mut self, unit: Unit, width: usize, packed: bool, parts: &mut Parts) -> Option<()> {
        if !self.rest.first()?.is_ascii_digit() {
            self.rest = self.rest.trim_ascii_start();
        }
        let most = |usual| if packed { width } else { width.max(usual) };
        match unit {
            Unit::Year => {
                let before = self.rest.len();
                let year = self.number(if width > 2 { 4 } else { 2 }, most(4))?;
                parts.year = Some(if before - self.rest.len() == 2 { 2000 + year } else { year });
            }
            Unit::Month => parts.month = Some(self.number(1, most(2))?),
            Unit::Day => parts.day = Some(self.number(1, most(2))?),
            Unit::DayOfYear => parts.day_of_year = Some(self.number(1, most(3))?),
            Unit::Hour { half_day, from_one } => {
                let hour = self.number(1, most(2))?;
                parts.hour = if hour == 24 && from_one && !half_day { 0 } else { hour };
            }
            Unit::Minute => parts.minute = self.number(1, most(2))?,
            Unit::Second => parts.second = self.number(1, most(2))?,
            Unit::Millisecond if !packed && self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count() <= 3 => {
                parts.nanosecond = self.number(1, 3)? * 1_000_000;
            }
            Unit::Millisecond | Unit::Fraction => parts.nanosecond = self.fraction(most(usize::MAX))?,
        }
        Some(())
    }

    #[inline(always)]
    pub fn zone(&mut self) -> Option<Zone<'a>> {
        if let [b'+' | b'-', ..] = self.rest {
            return self.offset().map(Zone::Offset);
        }
        // A copy is lent, so that this scanner can stay in registers.
        let mut copy = Self { rest: self.rest.trim_ascii_start() };
        let zone = copy.named_zone();
        self.rest = copy.rest;
        zone
    }

    fn named_zone(&mut self) -> Option<Zone<'a>> {
        let start = self.rest;
        let name = self.take(usize::MAX, u8::is_ascii_alphabetic);
        if self.rest.starts_with(b"/") {
            self.rest = start;
            let name = self.take(usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte));
            return str::from_utf8(name).ok().map(Zone::Name);
        }
        if !name.is_empty() && !["Z", "UT", "UTC", "GMT"].iter().any(|utc| name.eq_ignore_ascii_case(utc.as_bytes())) {
            return str::from_utf8(name).ok().map(Zone::Name);
        }
        match self.rest {
            [b'+' | b'-', ..] => self.offset().map(Zone::Offset),
            _ => (!name.is_empty()).then_some(Zone::Offset(Offset::UTC)),
        }
    }

    /// A sign, hours, and perhaps minutes.
    #[inline(always)]
    fn offset(&mut self) -> Option<Offset> {
        let sign = if self.take(1, |_| true) == b"-" { -1 } else { 1 };
        let hours = self.number(1, 2).filter(|hours| *hours <= 18)?;
        let has_minutes = self.eat(b":") || self.rest.first().is_some_and(u8::is_ascii_digit);
        let minutes = if has_minutes { self.number(2, 2).filter(|minutes| *minutes < 60)? } else { 0 };
        Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok()
    }

    /// Whether the word for a half of the day means the afternoon.
    #[inline(always)]
    pub fn half_day(&mut self) -> Option<bool> {
        let (length, afternoon) = names::half_day(self.rest)?;
        self.rest = &self.rest[length..];
        Some(afternoon)
    }

    /// A name, and the dot that abbreviates it unless dots are the pattern's own.
    #[inline(always)]
    fn word(&mut self, pattern: &DatePattern) -> Option<&'a [u8]> {
        let word = self.take(usize::MAX, |byte| byte.is_ascii_alphabetic() || !byte.is_ascii());
        let follows_name =
            |pair: &[Token]| matches!(pair, [Token::MonthName { .. } | Token::DayName { .. }, Token::Literal(b'.')]);
        if self.rest.starts_with(b".") && !pattern.tokens.windows(2).any(follows_name) {
            self.eat(b".");
        }
        (!word.is_empty()).then_some(word)
    }

    #[inline(always)]
    pub fn number(&mut self, least: usize, most: usize) -> Option<i32> {
        let (mut number, mut digits) = (0, 0);
        if let [tens @ b'0'..=b'9', ones @ b'0'..=b'9', rest @ ..] = self.rest
            && most >= 2
        {
            (number, digits, self.rest) = (i32::from((tens - b'0') * 10 + (ones - b'0')), 2, rest);
        }
        while digits < most.min(9)
            && let [digit @ b'0'..=b'9', rest @ ..] = self.rest
        {
            (number, digits, self.rest) = (number * 10 + i32::from(digit - b'0'), digits + 1, rest);
        }
        (digits >= least).then_some(number)
    }

    /// The digits after a decimal point, as billionths.
    #[inline(always)]
    pub fn fraction(&mut self, most: usize) -> Option<i32> {
        let digits = self.take(most, u8::is_ascii_digit);
        let billionths = Self { rest: digits }.number(1, 9)?;
        Some(billionths * 10_i32.pow(9 - digits.len().min(9) as u32))
    }

    #[inline(always)]
    pub fn eat(&mut self, any_of: &[u8]) -> bool {
        !self.take(1, |byte| any_of.iter().any(|wanted| wanted == byte)).is_empty()
    }

    #[inline(always)]
    pub fn take(&mut self, most: usize, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let length = self.rest.iter().take(most).take_while(|byte| wanted(byte)).count();
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }
}

impl Parts<'_> {
    /// A time with no year, or no date, is the latest that is not well ahead of `now`.
    #[inline(always)]
    pub fn resolve(&self, home: &TimeZone, now: Timestamp) -> Option<Timestamp> {
        match self.year {
            Some(year) => self.instant(self.date(year)?, self.time()?, home, now).filter(is_writable),
            None => self.resolve_without_year(home, now),
        }
    }

    fn resolve_without_year(self, home: &TimeZone, now: Timestamp) -> Option<Timestamp> {
        let time = self.time()?;
        let on = |date: Date| self.instant(date, time, home, now);
        let today = Offset::UTC.to_datetime(now).date();
        if self.month.or(self.day).or(self.day_of_year).is_none() {
            let days = (-1..=2).filter_map(|back| today.checked_sub(back.days()).ok());
            return days.filter_map(on).find(|instant| instant.duration_since(now) <= DATE_LEEWAY);
        }
        // Only January of next year can be near, and the 29th of February can be eight years back.
        let latest =
            i32::from(today.year()) + i32::from(today.month() == 12 && self.month.is_none_or(|month| month == 1));
        let dates = (0..10).filter_map(|back| self.date(latest - back));
        dates.filter_map(on).find(|instant| instant.duration_since(now) <= YEAR_LEEWAY)
    }

    #[inline(always)]
    fn time(&self) -> Option<Time> {
        let hour = match self.afternoon {
            Some(afternoon) if self.hour <= 12 => self.hour % 12 + 12 * i32::from(afternoon),
            _ => self.hour,
        };
        let second = if self.second == 60 { 59 } else { self.second };
        Time::new(hour.try_into().ok()?, self.minute.try_into().ok()?, second.try_into().ok()?, self.nanosecond).ok()
    }

    #[inline(always)]
    fn date(&self, year: i32) -> Option<Date> {
        let year = year.try_into().ok()?;
        match (self.month, self.day_of_year) {
            (None, Some(day)) => Date::new(year, 1, 1).ok()?.with().day_of_year(day.try_into().ok()?).build().ok(),
            (month, _) => {
                Date::new(year, month.unwrap_or(1).try_into().ok()?, self.day.unwrap_or(1).try_into().ok()?).ok()
            }
        }
    }

    #[inline(always)]
    fn instant(&self, date: Date, time: Time, home: &TimeZone, now: Timestamp) -> Option<Timestamp> {
        let clock = date.to_datetime(time);
        match self.zone {
            Some(Zone::Offset(offset)) => offset.to_timestamp(clock).ok(),
            Some(Zone::Name(name)) if name.contains('/') => in_zone(&TimeZone::get(name).ok()?, clock, now),
            Some(Zone::Name(name)) => names::abbreviation(name, home)?.to_timestamp(clock).ok(),
            None => in_zone(home, clock, now),
        }
    }
}

/// A time that the clock shows twice, or never, is read as Java reads it: by the offset of standard time. But a line
/// that is read before the clock has gone back was written in the first of the two hours.
fn in_zone(zone: &TimeZone, clock: DateTime, now: Timestamp) -> Option<Timestamp> {
    let time = zone.to_ambiguous_timestamp(clock);
    let later = time.later().ok()?;
    match time.offset() {
        AmbiguousOffset::Fold { .. } if later.duration_since(now) > FOLD_LEEWAY => time.earlier().ok(),
        _ => Some(later),
    }
}

/// RFC 3339 has no year before 0000.
fn is_writable(time: &Timestamp) -> bool {
    time.as_second() > -62_167_219_200
}
