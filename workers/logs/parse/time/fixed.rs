//! Reads a time by position, where every part of its pattern has one width. That is several times as fast as
//! following the pattern's tokens, which remains the way to read any text that does not fit.

use std::ops::Range;

use super::names;
use super::pattern::{Token, Unit};
use super::scan::{Parts, Scanner};

/// Where the parts of a time lie in its text.
#[derive(Clone, Default)]
pub(super) struct FixedLayout {
    literals: Vec<(usize, u8)>,
    year: Option<usize>,
    month: Option<usize>,
    month_name: Option<usize>,
    day: usize,
    hour: usize,
    minute: usize,
    second: usize,
    fraction: Option<Range<usize>>,
    /// The length of all but the zone, which can only come last.
    length: usize,
    has_zone: bool,
}

impl FixedLayout {
    /// `None` unless the pattern has a month, a day, hours, minutes and seconds, each once and of one width.
    pub fn new(tokens: &[Token]) -> Option<Self> {
        let (tokens, has_zone) = match tokens {
            [before @ .., Token::Zone { .. }] => (before, true),
            _ => (tokens, false),
        };
        let mut layout = Self { has_zone, ..Self::default() };
        let [mut day, mut hour, mut minute, mut second] = [None; 4];
        for (index, token) in tokens.iter().enumerate() {
            let at = layout.length;
            let once = |place: &mut Option<usize>, width| place.replace(at).is_none().then_some(width);
            layout.length += match *token {
                Token::Literal(byte) if !byte.is_ascii_digit() => {
                    layout.literals.push((at, byte));
                    1
                }
                Token::MonthName { full: false } if ends_word(tokens.get(index + 1)) => {
                    once(&mut layout.month_name, 3)?
                }
                Token::Number { unit: Unit::Year, width: 4, .. } => once(&mut layout.year, 4)?,
                Token::Number { unit: Unit::Month, width: 2, .. } => once(&mut layout.month, 2)?,
                Token::Number { unit: Unit::Day, width: 2, .. } => once(&mut day, 2)?,
                Token::Number { unit: Unit::Hour { from_one: false, .. }, width: 2, .. } => once(&mut hour, 2)?,
                Token::Number { unit: Unit::Minute, width: 2, .. } => once(&mut minute, 2)?,
                Token::Number { unit: Unit::Second, width: 2, .. } => once(&mut second, 2)?,
                Token::Number { unit: Unit::Fraction, width: width @ ..=9, .. } => {
                    layout.fraction.replace(at..at + width).is_none().then_some(width)?
                }
                _ => return None,
            };
        }
        layout.month.xor(layout.month_name)?;
        Some(Self { day: day?, hour: hour?, minute: minute?, second: second?, ..layout })
    }

    #[inline(always)]
    pub fn read<'a>(&self, text: &'a str) -> Option<Parts<'a>> {
        let (text, rest) = text.as_bytes().split_at_checked(self.length)?;
        if !self.literals.iter().all(|&(at, byte)| text[at] == byte) {
            return None;
        }
        let digits = |at: usize, width: usize| {
            let add = |number, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + i32::from(digit - b'0'));
            text[at..at + width].iter().try_fold(0, add)
        };
        let mut parts = Parts {
            day: Some(digits(self.day, 2)?),
            hour: digits(self.hour, 2)?,
            minute: digits(self.minute, 2)?,
            second: digits(self.second, 2)?,
            ..Parts::default()
        };
        if let Some(at) = self.year {
            parts.year = Some(digits(at, 4)?);
        }
        parts.month = Some(match self.month_name {
            Some(at) => names::english_month(&text[at..at + 3])?,
            None => digits(self.month?, 2)?,
        });
        if let Some(at) = &self.fraction {
            parts.nanosecond = digits(at.start, at.len())? * 10_i32.pow(9 - at.len() as u32);
        }
        let mut rest = Scanner { rest };
        if self.has_zone {
            parts.zone = Some(rest.zone()?);
        }
        rest.rest.is_empty().then_some(parts)
    }
}

/// Whether a name that comes before this token cannot run on into it.
fn ends_word(token: Option<&Token>) -> bool {
    matches!(token, Some(Token::Literal(b' ' | b'/' | b'-' | b',') | Token::Number { .. }))
}
