//! Java's date pattern language, as `SimpleDateFormat` and Joda-Time write it.

use super::TimeError;
use super::fixed::FixedLayout;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Year,
    Month,
    Day,
    DayOfYear,
    /// `H` counts 0 to 23, `k` 1 to 24, `K` 0 to 11 and `h` 1 to 12.
    Hour {
        half_day: bool,
        from_one: bool,
    },
    Minute,
    Second,
    Millisecond,
    Fraction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token {
    Literal(u8),
    /// `packed` means that another number follows at once, so only `width` tells where this one ends.
    Number {
        unit: Unit,
        width: usize,
        packed: bool,
    },
    MonthName {
        full: bool,
    },
    DayName {
        full: bool,
    },
    HalfDay,
    Zone {
        letter: u8,
        width: usize,
    },
}

/// A compiled pattern, such as `dd/MMM/yyyy:HH:mm:ss Z`.
#[derive(Clone)]
pub(crate) struct DatePattern {
    pub(super) tokens: Vec<Token>,
    pub(super) fixed: Option<Box<FixedLayout>>,
}

impl DatePattern {
    pub(super) fn new(pattern: &str) -> Result<Self, TimeError> {
        if pattern.contains("%Y") || pattern.contains("%H") {
            return Err(TimeError::Strftime(pattern.to_owned()));
        }
        let mut tokens = Vec::new();
        let mut quoted = false;
        for run in pattern.as_bytes().chunk_by(|a, b| a == b) {
            match run[0] {
                b'\'' => {
                    tokens.extend(run[..run.len() / 2].iter().copied().map(Token::Literal));
                    quoted ^= run.len() % 2 == 1;
                }
                letter if letter.is_ascii_alphabetic() && !quoted => {
                    let token = token(letter, run.len(), &tokens)
                        .ok_or_else(|| TimeError::Letter { letter: letter.into(), pattern: pattern.to_owned() })?;
                    if let (Some(Token::Number { packed, .. }), Token::Number { .. }) = (tokens.last_mut(), token) {
                        *packed = true;
                    }
                    tokens.push(token);
                }
                _ => tokens.extend(run.iter().copied().map(Token::Literal)),
            }
        }
        correct_day_letter(&mut tokens);
        if quoted {
            return Err(TimeError::Quote(pattern.to_owned()));
        }
        Ok(Self { fixed: FixedLayout::new(&tokens).map(Box::new), tokens })
    }

    pub(super) fn has_words(&self) -> bool {
        self.tokens
            .iter()
            .any(|token| matches!(token, Token::MonthName { .. } | Token::DayName { .. } | Token::HalfDay))
    }
}

/// Beside a month that has no other day, `DD` can only have been meant as `dd`.
fn correct_day_letter(tokens: &mut [Token]) {
    let is_month = |token: &Token| matches!(token, Token::MonthName { .. } | Token::Number { unit: Unit::Month, .. });
    let is_day = |token: &Token| matches!(token, Token::Number { unit: Unit::Day, .. });
    if tokens.iter().any(is_month) && !tokens.iter().any(is_day) {
        for token in tokens {
            if let Token::Number { unit: unit @ Unit::DayOfYear, .. } = token {
                *unit = Unit::Day;
            }
        }
    }
}

fn token(letter: u8, width: usize, before: &[Token]) -> Option<Token> {
    let unit = match letter {
        b'y' | b'Y' => Unit::Year,
        b'u' if width > 1 => Unit::Year,
        b'M' | b'L' if width > 2 => return Some(Token::MonthName { full: width > 3 }),
        b'M' | b'L' => Unit::Month,
        b'd' => Unit::Day,
        b'D' => Unit::DayOfYear,
        b'H' | b'k' | b'K' | b'h' => {
            Unit::Hour { half_day: matches!(letter, b'K' | b'h'), from_one: letter.is_ascii_lowercase() }
        }
        b'm' => Unit::Minute,
        b's' => Unit::Second,
        b'S' if width > 3 || matches!(before.last(), Some(Token::Literal(b'.' | b','))) => Unit::Fraction,
        b'S' => Unit::Millisecond,
        b'E' => return Some(Token::DayName { full: width > 3 }),
        b'a' => return Some(Token::HalfDay),
        b'z' | b'Z' | b'X' | b'x' | b'V' => return Some(Token::Zone { letter, width }),
        _ => return None,
    };
    Some(Token::Number { unit, width, packed: false })
}
