use std::{borrow::Cow, fmt, ops::Deref, str::FromStr, time::Duration};

use jiff::{SignedDuration, Span, SpanRelativeTo};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

/// Far enough for any retention, and near enough that adding it to a clock cannot overflow.
const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);

/// A duration in settings or definitions, written like `"250ms"`, `"1m 30s"` or `"7d"`. It dereferences to
/// [`Duration`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "String")]
pub struct Period(Duration);

impl Period {
    /// Creates a period of whole seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl Deref for Period {
    type Target = Duration;

    fn deref(&self) -> &Duration {
        &self.0
    }
}

impl From<Duration> for Period {
    fn from(duration: Duration) -> Self {
        Self(duration)
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Elsewhere `M` is a month, and a job that ran every minute instead would do harm.
        if !text.trim().starts_with(['P', 'p'])
            && text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M")
        {
            return Err(format!("`{text}` is ambiguous: write `m` for minutes, or a number of days for months"));
        }
        Span::from_str(&text.trim().to_lowercase())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .ok()
            .and_then(|duration| Duration::try_from(duration).ok())
            .filter(|duration| *duration <= LONGEST)
            .map(Self)
            .ok_or_else(|| {
                format!(
                    "`{text}` is not a length of time of up to 100 years; write it like \"250ms\", \"10s\" or \"7d\""
                )
            })
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl de::Visitor<'_> for Text {
            type Value = Period;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a length of time with its unit, such as \"10s\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Period, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_string(Text)
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX))
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["10s"] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_read_and_written_back() {
        for (text, millis) in [("250ms", 250), ("10S", 10_000), (" 1m 30s", 90_000), ("2 days", 172_800_000)] {
            let period: Period = text.parse().unwrap();
            assert_eq!(period.as_millis(), millis);
            assert_eq!(period.to_string().parse(), Ok(period));
        }
    }

    #[test]
    fn a_bare_number_is_refused_with_an_example() {
        let error = serde_json::from_str::<Period>("5").unwrap_err().to_string();
        assert!(error.contains("with its unit, such as \"10s\""), "{error}");
    }

    #[test]
    fn a_capital_m_is_refused_since_it_could_be_minutes_or_months() {
        for text in ["1M", "6 M", "1h30M"] {
            assert!(text.parse::<Period>().unwrap_err().contains("ambiguous"));
        }
        assert_eq!(["5MIN", "300000MS", "PT5M"].map(str::parse), [const { Ok(Period::from_secs(300)) }; 3]);
    }

    #[test]
    fn a_bare_negative_or_endless_period_is_refused() {
        for text in ["10", "-1s", "1 month", "", "7000000d"] {
            assert!(text.parse::<Period>().unwrap_err().contains("write it like"));
        }
    }
}
