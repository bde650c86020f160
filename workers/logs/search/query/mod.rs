//! The query language. A query is parsed and typed once, here, and each back end only translates the result.

mod number;
mod parser;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeSet;
use std::ops::Bound;

pub(super) use self::number::Number;
pub(crate) use self::parser::has_outer_or;
pub(super) use self::value::{Value, time_span};
use super::Mapping;
use super::mapping::{LOG_TYPE, RAW};
use crate::nearest;
use crate::workers::logs::log_type::{EXTRA, FieldType, TIMESTAMP};

const MAX_BYTES: usize = 8192;
const MAX_TERMS: usize = 256;
const MAX_DEPTH: usize = 10;

/// A condition on events. Where a field holds several values, one that matches is enough.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Query {
    /// With no parts, every event.
    And(Vec<Query>),
    /// With no parts, no event.
    Or(Vec<Query>),
    Not(Box<Query>),
    Exists(Field),
    Equals(Field, Value),
    /// The type of the bounds says how the field's values are compared.
    Range(Field, Bound<Value>, Bound<Value>),
    /// A value, or a word of a text, that is made of these parts in order, with anything between them.
    Wildcard(Field, Vec<String>),
    /// The words of this [phrase](super::words::phrase), next to each other and in order.
    Phrase(Field, String),
}

/// A field, whether an event holds it as a declared one or under `@extra`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Field {
    /// The dotted path.
    pub name: String,
    /// The type that it has now. One that is not declared is a keyword.
    pub kind: FieldType,
    pub is_declared: bool,
}

/// What a query may name in one log type.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub mapping: &'a Mapping,
    /// Fields that stored events have, whether or not they are declared now.
    pub stored: &'a BTreeSet<String>,
}

impl Field {
    pub fn time() -> Self {
        Self { name: TIMESTAMP.to_owned(), kind: FieldType::Date, is_declared: true }
    }

    fn raw() -> Self {
        Self { name: RAW.to_owned(), kind: FieldType::Text, is_declared: true }
    }

    pub fn undeclared(name: &str) -> Self {
        Self { name: name.to_owned(), kind: FieldType::Keyword, is_declared: false }
    }
}

impl Scope<'_> {
    pub fn field(&self, name: &str) -> Result<Field, QueryError> {
        let name = name.strip_prefix(EXTRA).and_then(|name| name.strip_prefix('.')).unwrap_or(name);
        match self.mapping.fields.get(name) {
            Some(&kind) => Ok(Field { name: name.to_owned(), kind, is_declared: true }),
            None if name == LOG_TYPE => Ok(Field { is_declared: true, ..Field::undeclared(name) }),
            None if self.mapping.open || self.stored.contains(name) => Ok(Field::undeclared(name)),
            None => {
                let known = BTreeSet::from_iter(self.mapping.fields.keys().chain(self.stored).map(String::as_str));
                let advice = match nearest(name, known.iter().copied()) {
                    Some(nearest) => format!("did you mean `{nearest}`?"),
                    None => format!(
                        "put text with a colon in double quotes, or name one of: {}",
                        Vec::from_iter(known).join(", ")
                    ),
                };
                Err(QueryError::UnknownField { name: name.to_owned(), advice })
            }
        }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum QueryError {
    #[error("the query is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("the query has more than {MAX_TERMS} terms")]
    TooManyTerms,
    #[error("the query nests parentheses and NOT more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("expected {expected} at character {at} of the query")]
    Expected { expected: &'static str, at: usize },
    #[error("unknown field `{name}`; {advice}")]
    UnknownField { name: String, advice: String },
    #[error("`{text}` is not {expected}, which `{field}` holds")]
    BadValue { field: String, text: String, expected: &'static str },
    #[error("`{field}` {problem}")]
    Unsupported { field: String, problem: &'static str },
    #[error("`{0}` has no letters or digits, and only those are searched in text")]
    NoWords(String),
}

impl Query {
    /// Parses a query once for each log type. A term that does not fit some of them matches nothing there, and only
    /// one that fits none is an error. An empty query matches every event.
    pub fn parse(text: &str, scopes: &[Scope]) -> Result<Vec<Self>, QueryError> {
        let parsed = scopes.iter().map(|scope| parser::parse(text, *scope));
        let (queries, mut misfits): (Vec<_>, Vec<_>) = parsed.collect::<Result<_, _>>()?;
        let mut everywhere = misfits.pop().unwrap_or_default();
        everywhere.retain(|at, _| misfits.iter().all(|others| others.contains_key(at)));
        everywhere.into_values().next().map_or(Ok(queries), Err)
    }

    pub fn everything() -> Self {
        Self::And(Vec::new())
    }

    /// The fields that it names.
    pub fn fields(&self) -> Vec<&Field> {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().flat_map(Self::fields).collect(),
            Self::Not(part) => part.fields(),
            Self::Exists(field)
            | Self::Equals(field, _)
            | Self::Range(field, ..)
            | Self::Wildcard(field, _)
            | Self::Phrase(field, _) => vec![field],
        }
    }

    /// The first and last millisecond in which an event can match.
    pub fn time_span(&self) -> (i64, i64) {
        let end = |bound: &Bound<Value>, inward: i64, open: i64| match bound {
            Bound::Included(Value::Date(time)) => *time,
            Bound::Excluded(Value::Date(time)) => time + inward,
            _ => open,
        };
        match self {
            Self::And(parts) => {
                parts.iter().map(Self::time_span).fold((i64::MIN, i64::MAX), |a, b| (a.0.max(b.0), a.1.min(b.1)))
            }
            Self::Equals(field, Value::Date(time)) if field.name == TIMESTAMP => (*time, *time),
            Self::Range(field, lower, upper) if field.name == TIMESTAMP => {
                (end(lower, 1, i64::MIN), end(upper, -1, i64::MAX))
            }
            _ => (i64::MIN, i64::MAX),
        }
    }

    /// Narrows the query to events from `since` and before `until`, in milliseconds since the epoch.
    pub fn between(self, since: Option<i64>, until: Option<i64>) -> Self {
        if since.is_none() && until.is_none() {
            return self;
        }
        let lower = since.map_or(Bound::Unbounded, |since| Bound::Included(Value::Date(since)));
        let upper = until.map_or(Bound::Unbounded, |until| Bound::Excluded(Value::Date(until)));
        Self::And(vec![self, Self::Range(Field::time(), lower, upper)])
    }
}
