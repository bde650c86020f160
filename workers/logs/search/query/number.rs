//! Numbers that compare by value, whether or not they are whole.

use std::cmp::Ordering;
use std::fmt;

/// A finite number.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Long(i64),
    Double(f64),
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_ascii();
        let fraction = || text.parse().ok().filter(|number: &f64| number.is_finite()).map(Self::Double);
        text.parse().ok().map(Self::Long).or_else(fraction)
    }

    pub fn as_f64(self) -> f64 {
        match self {
            Self::Long(number) => number as f64,
            Self::Double(number) => number,
        }
    }

    /// The same value, as a whole number if it is one.
    pub fn simplest(self) -> Self {
        match self {
            Self::Double(number) if number.fract() == 0.0 && number.abs() < 1e16 => Self::Long(number as i64),
            _ => self,
        }
    }
}

impl PartialEq for Number {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Long(one), Self::Long(other)) => Some(one.cmp(other)),
            _ => self.as_f64().partial_cmp(&other.as_f64()),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::Value::from(*self).fmt(out)
    }
}

impl From<Number> for serde_json::Value {
    fn from(number: Number) -> Self {
        match number.simplest() {
            Number::Long(number) => number.into(),
            Number::Double(number) => number.into(),
        }
    }
}
