//! Why an event becomes a dead letter.

use std::fmt;

use super::regex::MatchError;

/// Why an event is a dead letter.
#[derive(Debug, thiserror::Error)]
#[error("{cause}: {detail}")]
pub(crate) struct Reject {
    /// One of a few fixed phrases, fit for grouping and for a metric's label.
    pub cause: &'static str,
    /// Says nothing that is particular to the event, so that dead letters with one fault have one reason.
    pub detail: String,
    /// What in the event was at fault.
    pub(super) evidence: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) enum Cause {
    NoMatch,
    Budget,
    Engine,
    BadTimestamp,
    BadValue,
    BadJson,
    CommandFailed,
    TooLarge,
}

impl Cause {
    fn phrase(self) -> &'static str {
        match self {
            Self::NoMatch => "no match",
            Self::Budget => "match budget exceeded",
            Self::Engine => "matcher error",
            Self::BadTimestamp => "bad timestamp",
            Self::BadValue => "bad value",
            Self::BadJson => "bad json",
            Self::CommandFailed => "command failed",
            Self::TooLarge => "over a limit",
        }
    }
}

impl Reject {
    #[cold]
    pub(super) fn new(cause: Cause, detail: impl fmt::Display) -> Self {
        Self { cause: cause.phrase(), detail: detail.to_string(), evidence: None }
    }

    /// Whether a match ended without an answer. No other pattern may take the event, since this one might have.
    pub(super) fn is_undecided(&self) -> bool {
        [Cause::Budget, Cause::Engine].map(Cause::phrase).contains(&self.cause)
    }

    pub(super) fn found(self, evidence: impl fmt::Display) -> Self {
        Self { evidence: Some(evidence.to_string()), ..self }
    }

    /// The reason with its evidence, for a person who is looking at this one event.
    pub(crate) fn in_full(&self) -> String {
        self.evidence.as_ref().map_or_else(|| self.to_string(), |evidence| format!("{self} ({evidence})"))
    }

    /// The same reason, with the part of the log type that gave it.
    pub(super) fn at(self, place: impl fmt::Display) -> Self {
        Self { detail: format!("{place}: {}", self.detail), ..self }
    }
}

impl From<MatchError> for Reject {
    fn from(error: MatchError) -> Self {
        Self::new(if error == MatchError::Budget { Cause::Budget } else { Cause::Engine }, error)
    }
}

/// The start of a value, quoted for a message.
pub(super) fn excerpt(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(60)];
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}
