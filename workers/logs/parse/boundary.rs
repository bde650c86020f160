//! Finds where multi-line events begin.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::clean::without_colors;
use super::grok::Pattern;
use super::json::lossy;
use super::regex::{MatchError, Regex, Spans, Subject};
use crate::Period;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);

/// Finds where multi-line events begin.
#[derive(Clone)]
pub(crate) struct Boundary {
    rule: Rule,
    timeout: Duration,
    spans: Spans,
    keep_colors: bool,
}

#[derive(Clone)]
enum Rule {
    Start { start: Arc<Pattern>, header: Option<Arc<Pattern>>, trace: Option<Arc<Pattern>> },
    Continuation(Continuation),
    Joins(Arc<Joins>),
}

/// Whether an event's lines so far go on with another line.
type Joins = dyn Fn(&str, &str) -> bool + Send + Sync;

/// The rule of Kite's `readMultiLine`: a line that matches belongs with its neighbour.
#[derive(Clone)]
pub(super) struct Continuation {
    pub regex: Arc<Regex>,
    pub negate: bool,
    /// The neighbour is the next line, not the previous one.
    pub with_next: bool,
}

impl Continuation {
    pub fn joins(&self, previous: &str, line: &str, spans: &mut Spans) -> Result<bool, MatchError> {
        Ok(self.regex.find(Subject::new(if self.with_next { previous } else { line }), spans)? != self.negate)
    }
}

impl Boundary {
    pub(super) fn starting(
        start: Pattern,
        header: Option<Pattern>,
        trace: Option<Pattern>,
        timeout: Option<Period>,
    ) -> Self {
        let rule = Rule::Start { start: Arc::new(start), header: header.map(Arc::new), trace: trace.map(Arc::new) };
        Self {
            rule,
            timeout: timeout.map_or(DEFAULT_TIMEOUT, |timeout| *timeout),
            spans: Spans::default(),
            keep_colors: false,
        }
    }

    pub(super) fn continuing(continuation: Continuation) -> Self {
        Self {
            rule: Rule::Continuation(continuation),
            timeout: DEFAULT_TIMEOUT,
            spans: Spans::default(),
            keep_colors: false,
        }
    }

    pub(super) fn joining(joins: impl Fn(&str, &str) -> bool + Send + Sync + 'static) -> Self {
        Self {
            rule: Rule::Joins(Arc::new(joins)),
            timeout: DEFAULT_TIMEOUT,
            spans: Spans::default(),
            keep_colors: false,
        }
    }

    /// Colour codes are left out of the lines that it is shown, unless they are to be kept.
    pub(super) fn keeping_colors(self, keep_colors: bool) -> Self {
        Self { keep_colors, ..self }
    }

    /// Whether `line` begins a new event, given the lines of the `pending` one. Neither ends in a line break.
    ///
    /// A line that exhausts the match budget begins one, so that it cannot spoil the event before it.
    pub fn starts_event(&mut self, line: &[u8], pending: &[u8]) -> bool {
        let last_break = || memchr::memrchr(b'\n', pending);
        let plain = |text| plain(text, self.keep_colors);
        match &self.rule {
            Rule::Start { start, header, .. } => {
                let mut matches =
                    |pattern: &Pattern, text| pattern.regex.find(Subject::new(&plain(text)), &mut self.spans);
                matches(start, line) != Ok(false)
                    && !header
                        .as_ref()
                        .is_some_and(|header| last_break().is_none() && matches(header, pending) == Ok(true))
            }
            Rule::Continuation(rule) => {
                let previous = &pending[last_break().map_or(0, |at| at + 1)..];
                rule.joins(&plain(previous), &plain(line), &mut self.spans) != Ok(true)
            }
            Rule::Joins(joins) => !joins(&lossy(pending), &lossy(line)),
        }
    }

    /// Whether `line`, with no event before it, may gather the lines after it. If not, it stands alone.
    pub fn is_first_line(&mut self, line: &[u8]) -> bool {
        match &self.rule {
            Rule::Start { trace: Some(trace), .. }
                if trace.regex.find(Subject::new(&plain(line, self.keep_colors)), &mut self.spans) == Ok(true) =>
            {
                true
            }
            Rule::Start { .. } | Rule::Continuation(Continuation { with_next: false, .. }) => {
                self.starts_event(line, b"")
            }
            Rule::Continuation(_) | Rule::Joins(_) => true,
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}

fn plain(line: &[u8], keep_colors: bool) -> Cow<'_, str> {
    if keep_colors { lossy(line) } else { without_colors(lossy(line)) }
}
