//! The values in a query, and the conditions that a field's type allows on them.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::Bound;

use ipnet::IpNet;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::{Field, Number, Query, QueryError};
use crate::Period;
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::search::words::{phrase, words};

/// Stands for a wildcard while text is cut into words. It is a letter that has no case.
const STAR: &str = "\u{1C2}";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Keyword(String),
    Number(Number),
    Boolean(bool),
    /// IPv4 addresses are mapped into IPv6.
    Ip(Ipv6Addr),
    /// Milliseconds since the epoch.
    Date(i64),
}

impl Value {
    /// One end of a range, which tells the type of both.
    pub fn of_bounds<'a>(lower: Bound<&'a Self>, upper: Bound<&'a Self>) -> Option<&'a Self> {
        [lower, upper].into_iter().find_map(|bound| match bound {
            Bound::Included(value) | Bound::Excluded(value) => Some(value),
            Bound::Unbounded => None,
        })
    }
}

impl Field {
    pub fn equals(&self, text: &str) -> Result<Query, QueryError> {
        let between = |(least, greatest): (Value, Value)| match least == greatest {
            true => Query::Equals(self.clone(), least),
            false => Query::Range(self.clone(), Bound::Included(least), Bound::Included(greatest)),
        };
        match self.kind {
            FieldType::Text => match phrase(text) {
                phrase if phrase.is_empty() => Err(QueryError::NoWords(text.to_owned())),
                phrase => Ok(Query::Phrase(self.clone(), phrase)),
            },
            FieldType::Keyword
                if text.contains('/')
                    && let Some(addresses) = span(FieldType::Ip, text) =>
            {
                Ok(Query::Or(vec![Query::Equals(self.clone(), Value::Keyword(text.to_owned())), between(addresses)]))
            }
            kind => self.span(kind, text).map(between),
        }
    }

    /// `parts` are what lies around the wildcards. In text, each word is fitted by itself.
    pub(super) fn fits(&self, parts: &[String]) -> Result<Query, QueryError> {
        match self.kind {
            FieldType::Text => {}
            FieldType::Date | FieldType::Boolean => {
                return Err(self.unsupported("is a date or a boolean, so it has no wildcards"));
            }
            _ => return Ok(Query::Wildcard(self.clone(), parts.to_vec())),
        }
        let words = words(&parts.join(STAR));
        let mut conditions = Vec::new();
        for run in words.chunk_by(|a, b| !a.contains(STAR) && !b.contains(STAR)) {
            match Vec::from_iter(run[0].split(STAR).map(str::to_owned)) {
                parts if parts.len() == 1 => conditions.push(Query::Phrase(self.clone(), run.join(" "))),
                parts if parts.iter().all(String::is_empty) => {}
                parts => conditions.push(Query::Wildcard(self.clone(), parts)),
            }
        }
        match conditions.len() {
            0 => Err(QueryError::NoWords(parts.join("*"))),
            1 => Ok(conditions.remove(0)),
            _ => Ok(Query::And(conditions)),
        }
    }

    pub(super) fn within(&self, lower: Bound<String>, upper: Bound<String>) -> Result<Query, QueryError> {
        let ends = [&lower, &upper].map(|bound| match bound {
            Bound::Included(text) | Bound::Excluded(text) => Some(text.as_str()),
            Bound::Unbounded => None,
        });
        let all_are = |kind: &FieldType| ends.iter().flatten().all(|text| span(*kind, text).is_some());
        let kind = match self.kind {
            FieldType::Text | FieldType::Boolean => {
                return Err(self.unsupported("is text or a boolean, so it has no ranges"));
            }
            // Numbers and addresses compare as what they are, whether or not they are declared.
            FieldType::Keyword => {
                [FieldType::Double, FieldType::Ip].into_iter().find(all_are).unwrap_or(FieldType::Keyword)
            }
            FieldType::Long => FieldType::Double,
            kind => kind,
        };
        let lower = match lower {
            Bound::Included(text) => Bound::Included(self.span(kind, &text)?.0),
            Bound::Excluded(text) => Bound::Excluded(self.span(kind, &text)?.1),
            Bound::Unbounded => Bound::Unbounded,
        };
        let upper = match upper {
            Bound::Included(text) => Bound::Included(self.span(kind, &text)?.1),
            Bound::Excluded(text) => Bound::Excluded(self.span(kind, &text)?.0),
            Bound::Unbounded => Bound::Unbounded,
        };
        Ok(match (lower, upper) {
            (Bound::Unbounded, Bound::Unbounded) => Query::Exists(self.clone()),
            (lower, upper) => Query::Range(self.clone(), lower, upper),
        })
    }

    fn span(&self, kind: FieldType, text: &str) -> Result<(Value, Value), QueryError> {
        let expected = match kind {
            FieldType::Long => "a whole number",
            FieldType::Double => "a number",
            FieldType::Boolean => "true or false",
            FieldType::Ip => "an IP address or network",
            FieldType::Date => "a date or time",
            FieldType::Keyword | FieldType::Text => "text",
        };
        span(kind, text).ok_or_else(|| QueryError::BadValue {
            field: self.name.clone(),
            text: text.to_owned(),
            expected,
        })
    }

    fn unsupported(&self, problem: &'static str) -> QueryError {
        QueryError::Unsupported { field: self.name.clone(), problem }
    }
}

/// The least and the greatest value that `text` stands for. They differ for a day and for a network.
fn span(kind: FieldType, text: &str) -> Option<(Value, Value)> {
    let address = |address| match address {
        IpAddr::V4(address) => Value::Ip(address.to_ipv6_mapped()),
        IpAddr::V6(address) => Value::Ip(address),
    };
    let value = match kind {
        FieldType::Keyword | FieldType::Text => Value::Keyword(text.to_owned()),
        FieldType::Long => Value::Number(Number::Long(text.parse().ok()?)),
        FieldType::Double => Value::Number(Number::parse(text)?),
        FieldType::Boolean => Value::Boolean(text.to_lowercase().parse().ok()?),
        FieldType::Ip if let Ok(net) = text.parse::<IpNet>() => {
            return Some((address(net.network()), address(net.broadcast())));
        }
        FieldType::Ip => address(text.parse().ok()?),
        FieldType::Date => return time_span(text).map(|(first, last)| (Value::Date(first), Value::Date(last))),
    };
    Some((value.clone(), value))
}

/// The first and last millisecond of a day, a time, `now` or `now-15m`. A time that names no offset is in UTC.
pub(crate) fn time_span(text: &str) -> Option<(i64, i64)> {
    let in_utc = |time: DateTime| Some(TimeZone::UTC.to_timestamp(time).ok()?.as_millisecond());
    let instant = if text == "now" {
        Timestamp::now().as_millisecond()
    } else if let Some(ago) = text.strip_prefix("now-") {
        Timestamp::now().checked_sub(*ago.parse::<Period>().ok()?).ok()?.as_millisecond()
    } else if let Ok(time) = text.parse::<Timestamp>() {
        time.as_millisecond()
    } else if text.contains(['T', 't', ' ']) {
        in_utc(text.parse().ok()?)?
    } else {
        let midnight = in_utc(text.parse::<Date>().ok()?.into())?;
        return Some((midnight, midnight + SignedDuration::from_hours(24).as_millis() as i64 - 1));
    };
    Some((instant, instant))
}
