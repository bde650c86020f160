//! Writes times.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::TimeFormat;
use super::names::{DAYS, MONTHS};
use super::pattern::{Token, Unit};

/// Appends a time in UTC, with its fraction of a second in 0, 3, 6 or 9 digits.
pub(crate) fn write_rfc3339(out: &mut Vec<u8>, time: Timestamp) {
    let clock = Offset::UTC.to_datetime(time);
    let start = out.len();
    out.extend_from_slice(b"0000-00-00T00:00:00");
    let text = &mut out[start..start + 19];
    let (century, year) = ((clock.year() / 100) as i8, (clock.year() % 100) as i8);
    let pairs = [century, year, clock.month(), clock.day(), clock.hour(), clock.minute(), clock.second()];
    for (place, pair) in [0, 2, 5, 8, 11, 14, 17].into_iter().zip(pairs) {
        text[place] = b'0' + pair.unsigned_abs() / 10;
        text[place + 1] = b'0' + pair.unsigned_abs() % 10;
    }
    if clock.subsec_nanosecond() != 0 {
        out.push(b'.');
        pad(out, clock.subsec_nanosecond(), 9);
        while out.ends_with(b"000") {
            out.truncate(out.len() - 3);
        }
    }
    out.push(b'Z');
}

impl TimeFormat {
    pub fn write(&self, out: &mut Vec<u8>, time: Timestamp, zone: &TimeZone) {
        let tokens = match self {
            Self::Iso8601 | Self::Auto(_) => return write_rfc3339(out, time),
            Self::Unix(unit) => {
                let count = time.as_nanosecond().div_euclid((*unit).into());
                return out.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
            }
            Self::Pattern(pattern) => &pattern.tokens,
        };
        let clock = zone.to_datetime(time);
        for token in tokens {
            match *token {
                Token::Literal(byte) => out.push(byte),
                Token::Number { unit, width, .. } => number(out, clock, unit, width),
                Token::MonthName { full } => name(out, MONTHS[clock.month() as usize - 1][0], full),
                Token::DayName { full } => name(out, DAYS[clock.weekday().to_monday_zero_offset() as usize], full),
                Token::HalfDay => name(out, if clock.hour() < 12 { "AM" } else { "PM" }, true),
                Token::Zone { letter: b'V', .. } if let Some(region) = zone.iana_name() => name(out, region, true),
                Token::Zone { letter: b'z', .. } => name(out, zone.to_offset_info(time).abbreviation(), true),
                Token::Zone { letter, width } => offset(out, zone.to_offset(time), letter, width),
            }
        }
    }
}

fn number(out: &mut Vec<u8>, clock: DateTime, unit: Unit, width: usize) {
    let value = match unit {
        Unit::Year if width == 2 => i32::from(clock.year() % 100),
        Unit::Year => clock.year().into(),
        Unit::Month => clock.month().into(),
        Unit::Day => clock.day().into(),
        Unit::DayOfYear => clock.day_of_year().into(),
        Unit::Hour { half_day, from_one } => {
            let cycle = if half_day { 12 } else { 24 };
            let hour = i32::from(clock.hour()) % cycle;
            if hour == 0 && from_one { cycle } else { hour }
        }
        Unit::Minute => clock.minute().into(),
        Unit::Second => clock.second().into(),
        Unit::Millisecond => clock.millisecond().into(),
        Unit::Fraction => clock.subsec_nanosecond() / 10_i32.pow(9 - width.min(9) as u32),
    };
    pad(out, value, if unit == Unit::Fraction { width.min(9) } else { width });
}

fn name(out: &mut Vec<u8>, name: &str, full: bool) {
    out.extend_from_slice(if full { name.as_bytes() } else { &name.as_bytes()[..3] });
}

fn offset(out: &mut Vec<u8>, offset: Offset, letter: u8, width: usize) {
    if letter == b'X' && offset.is_zero() {
        return out.push(b'Z');
    }
    let minutes = offset.seconds().abs() / 60;
    out.push(if offset.is_negative() { b'-' } else { b'+' });
    pad(out, minutes / 60, 2);
    if letter != b'Z' && width > 2 {
        out.push(b':');
    }
    if letter == b'Z' || width > 1 {
        pad(out, minutes % 60, 2);
    }
}

fn pad(out: &mut Vec<u8>, value: i32, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    (digits.len()..width).for_each(|_| out.push(b'0'));
    digits.bytes().for_each(|digit| out.push(digit));
}
