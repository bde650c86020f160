//! Small parts that many pages share.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, Render, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::catalog::DefinitionId;

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The colour of a badge or a notice, by its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tone {
    /// Neutral.
    Plain,
    /// In progress.
    Busy,
    /// Healthy.
    Good,
    /// Needs attention.
    Warning,
    /// Failed.
    Bad,
}

impl Tone {
    pub(crate) fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Busy => "busy",
            Self::Good => "good",
            Self::Warning => "warning",
            Self::Bad => "bad",
        }
    }
}

/// Renders a coloured label for a state, of a word or two.
pub fn badge(tone: Tone, text: impl Display) -> Markup {
    html! { span class={ "badge " (tone.class()) } { (text.to_string()) } }
}

/// Renders a message across the width of the page.
pub fn notice(tone: Tone, content: impl Render) -> Markup {
    html! { div class={ "notice " (tone.class()) } role=(if tone == Tone::Bad { "alert" } else { "status" }) { (content) } }
}

/// Renders a placeholder for an empty list, with advice on what to do next.
pub fn empty(title: &str, advice: impl Render) -> Markup {
    html! { .empty { h2 { (title) } div { (advice) } } }
}

/// Renders a relative time, such as "3 min ago" or "in 2 h". Its tooltip shows the absolute time.
pub fn ago(time: Timestamp) -> Markup {
    let seconds = Timestamp::now().duration_since(time).as_secs();
    let distance = match seconds.unsigned_abs() {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3_600 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3_600),
        seconds => format!("{} days", seconds / 86_400),
    };
    html! {
        time datetime=(format!("{time:.0}")) title=(time.strftime("%F %T UTC").to_string()) {
            @match seconds { 0 => "now", 1.. => { (distance) " ago" }, _ => { "in " (distance) } }
        }
    }
}

/// Formats a number with its noun in the singular or plural, such as "1,024 events". The noun may be empty.
pub fn count(number: u64, noun: &str) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    let grouped = groups.join(",");
    match (noun, number) {
        ("", _) => grouped,
        (_, 1) => format!("{grouped} {noun}"),
        _ => format!("{grouped} {noun}s"),
    }
}

/// Escapes `path`, and adds a query string of the parameters that are not empty.
pub fn path_with(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    format!("{}{}{query}", utf8_percent_encode(path, ESCAPED_IN_PATHS), if query.is_empty() { "" } else { "?" })
}

pub(crate) fn path_to(prefix: &str, id: &DefinitionId) -> String {
    path_with(&format!("{prefix}/{id}"), &[])
}

/// A button that makes a change, by posting to a path.
#[must_use]
pub struct Button {
    label: String,
    path: String,
    question: Option<String>,
    primary: bool,
    for_operators: bool,
}

impl Button {
    /// Creates a button that posts without asking for confirmation.
    pub fn new(label: impl Into<String>, path: impl Into<String>) -> Self {
        Self { label: label.into(), path: path.into(), question: None, primary: false, for_operators: false }
    }

    /// Asks `question` before posting.
    pub fn confirm(self, question: impl Into<String>) -> Self {
        Self { question: Some(question.into()), ..self }
    }

    /// Styles the button as the page's main action.
    pub fn primary(self) -> Self {
        Self { primary: true, ..self }
    }

    /// Shows it to operators, and not only to admins. Register its route [for that role](super::Pages::routes_for).
    pub fn for_operators(self) -> Self {
        Self { for_operators: true, ..self }
    }
}

impl Render for Button {
    fn render(&self) -> Markup {
        html! {
            form.changes.for-operators[self.for_operators] method="post" action=(self.path) {
                button.primary[self.primary] data-confirm=[&self.question] { (self.label) }
            }
        }
    }
}

/// Renders the buttons that every stored definition has: one for its history, and one to remove it.
pub fn manage(id: &DefinitionId) -> Markup {
    let loss =
        if id.group().is_some() { "Its workers stop, and its checkpoint and history are" } else { "Its history is" };
    html! {
        a.button href=(path_to("/history", id)) { "History" }
        (Button::new("Remove", path_to("/remove", id)).confirm(format!("Remove {id}? {loss} deleted too.")))
    }
}

/// Lines that are each marked `-`, `+` or ` `.
pub(crate) fn diff(lines: &str) -> Markup {
    html! {
        pre.diff {
            @for line in lines.lines() {
                @match line.as_bytes().first() {
                    Some(b'+') => ins { (line) },
                    Some(b'-') => del { (line) },
                    _ => span { (line) },
                }
            }
        }
    }
}

/// Renders a message in which backticks mark code, as in doc comments and errors.
pub fn prose(text: &str) -> Markup {
    if text.matches('`').count() % 2 == 1 {
        return text.render();
    }
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// Three digits and a suffix at most: 0.4, 950, 12.3k.
pub(crate) fn compact(number: f64) -> String {
    let scales = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, suffix) = scales.into_iter().find(|(scale, _)| number >= scale * 0.9995).unwrap_or((1.0, ""));
    let scaled = number / scale;
    let digits = format!("{scaled:.*}", usize::from(scaled < 100.0));
    format!("{}{suffix}", digits.trim_end_matches(".0"))
}

/// A small chart of `values`, with the CSS class `class`. Its line passes over those that are missing.
pub fn sparkline(class: &str, values: &[Option<f64>]) -> Markup {
    let points = || values.iter().enumerate().filter_map(|(x, value)| Some((x, (*value)?)));
    let (lowest, highest) = points().fold((0.0, f64::MIN_POSITIVE), |(low, high), (_, y)| (y.min(low), y.max(high)));
    let line: String =
        points().map(|(x, y)| format!(" {x},{:.1}", 29.0 - (y - lowest) / (highest - lowest) * 27.0)).collect();
    html! {
        svg class={ "spark " (class) } viewBox={ "0 0 " (values.len().max(2) - 1) " 30" } preserveAspectRatio="none" aria-hidden="true" {
            @if let Some((first, _)) = points().next() {
                path.area d={ "M" (line) "V30H" (first) "Z" } {}
                path.line d={ "M" (line) "h0" } {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_for_reading() {
        assert_eq!([0.0, 0.42, 100.0, 999.9, 12_340.0, 5e9].map(compact), ["0", "0.4", "100", "1k", "12.3k", "5G"]);
        assert_eq!([count(1, "run"), count(1_234_567, "run"), count(100, "")], ["1 run", "1,234,567 runs", "100"]);
    }

    #[test]
    fn names_and_values_cannot_leave_their_part_of_an_address() {
        assert_eq!(path_with("/a/b?c#d", &[("q", "x&y=1"), ("none", "")]), "/a/b%3Fc%23d?q=x%26y%3D1");
    }
}
