//! Converts values between types, as Ruby does.

use crate::workers::logs::parse::record::{Record, Value};
use crate::workers::logs::parse::typing::number_prefix;

impl Record {
    /// The whole number that a value begins with, or else zero.
    #[inline]
    pub(super) fn leading_integer(&mut self, mut value: Value) -> Value {
        let text = self.text(value);
        if matches!(text.as_bytes(), [b'0'] | [b'1'..=b'9', ..]) && text.bytes().all(|byte| byte.is_ascii_digit()) {
            value.is_json = true;
            return value;
        }
        let number = match text.parse::<f64>() {
            Ok(number) if value.is_json && text.contains(['e', 'E']) => &format!("{:.0}", number.trunc()),
            _ => number_prefix(text, false).unwrap_or("0"),
        };
        let (sign, digits) =
            (if number.starts_with('-') { "-" } else { "" }, number.trim_start_matches(['+', '-', '0']));
        let number = if digits.is_empty() { "0".to_owned() } else { format!("{sign}{digits}") };
        self.keep(&number, true)
    }

    /// The number that a value begins with, or else zero.
    pub(super) fn leading_float(&mut self, value: Value) -> Value {
        let number = number_prefix(self.text(value), true).map_or(Ok(0.0), str::parse);
        number.ok().and_then(|number| self.keep_float(number)).unwrap_or(value)
    }

    /// A value as a whole number, if all of it is one.
    pub(super) fn exact_integer(&mut self, value: Value) -> Option<Value> {
        let number = self.text(value).trim_ascii().parse().ok()?;
        Some(self.keep_integer(number))
    }

    /// A value as a number, if all of it is one.
    pub(super) fn exact_float(&mut self, value: Value) -> Option<Value> {
        let number = self.text(value).trim_ascii().parse().ok()?;
        self.keep_float(number)
    }

    pub(super) fn keep_boolean(&mut self, flag: bool) -> Value {
        self.keep(if flag { "true" } else { "false" }, true)
    }

    /// JSON has no infinity.
    fn keep_float(&mut self, number: f64) -> Option<Value> {
        number.is_finite().then(|| self.keep(zmij::Buffer::new().format_finite(number), true))
    }
}

/// A change of letter case.
#[derive(Clone, Copy)]
pub(super) enum Case {
    Upper,
    Lower,
    Capitalized,
}

impl Case {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "uppercase" => Some(Self::Upper),
            "lowercase" => Some(Self::Lower),
            "capitalize" => Some(Self::Capitalized),
            _ => None,
        }
    }

    pub fn apply(self, text: &str) -> String {
        let (first, rest) = text.split_at(text.ceil_char_boundary(1));
        match self {
            Self::Upper => text.to_uppercase(),
            Self::Lower => text.to_lowercase(),
            Self::Capitalized => first.to_uppercase() + &rest.to_lowercase(),
        }
    }
}
