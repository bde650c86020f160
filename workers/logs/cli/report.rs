//! What `hotseat parse` says on standard error.

use std::io::{self, Write};

use super::input::{Chunk, EventSpan, is_stdin};
use crate::Error;
use crate::workers::logs::frame::DEFAULT_EVENT_BYTES;
use crate::workers::logs::parse::Miss;
use crate::workers::logs::parse::Reject;
use crate::workers::logs::parse::TracedStep;

/// How many characters of a line are shown before the caret, and after it.
const BEFORE: usize = 70;
const AFTER: usize = 40;

/// Raw events by what became of them, and files that could not be read to their end.
#[derive(Default)]
pub(super) struct Counts {
    pub parsed: usize,
    pub dropped: usize,
    pub failed: usize,
    pub unreadable: usize,
}

impl Counts {
    pub fn add(&mut self, more: Self) {
        self.parsed += more.parsed;
        self.dropped += more.dropped;
        self.failed += more.failed;
        self.unreadable += more.unreadable;
    }

    /// Sums up, unless every event was parsed. `explained` is the most failures that were explained.
    pub fn summarize(&self, explained: Option<usize>) -> Result<(), Error> {
        let Self { parsed, dropped, failed, unreadable } = *self;
        let advice = match explained {
            None if failed > 0 => "; --explain shows where a pattern stops matching".to_owned(),
            Some(most) if failed > most => format!("; the first {most} are explained"),
            _ => String::new(),
        };
        if dropped + failed > 0 {
            // `eprintln!` would panic on a closed pipe.
            let _ = writeln!(io::stderr(), "{parsed} parsed, {dropped} dropped, {failed} failed{advice}");
        }
        if failed + unreadable > 0 { Err(Error::failed("")) } else { Ok(()) }
    }
}

pub(super) fn rejection(chunk: &Chunk, event: &EventSpan, reject: &Reject) -> String {
    let file = if is_stdin(&chunk.file) { String::new() } else { format!("{}: ", chunk.file.display()) };
    let cut = if event.truncated {
        format!("; it was cut at the limit of {} MiB", DEFAULT_EVENT_BYTES >> 20)
    } else {
        String::new()
    };
    format!("{file}line {}: {}{cut}\n", event.line, reject.in_full())
}

/// An event as each filter left it.
pub(super) fn trace(event: &EventSpan, steps: &[TracedStep]) -> String {
    let mut text = format!("line {}:\n", event.line);
    for TracedStep { step, failed, event, misses } in steps {
        let event = event.as_ref().map_or("dropped".to_owned(), |event| printable(&event.to_string()));
        text += &format!("  {step}{}: {event}\n", if *failed { " failed" } else { "" });
        text.extend(misses.iter().map(miss));
    }
    text
}

/// The line in which a pattern gave up, with a caret under the place.
pub(super) fn miss(miss: &Miss) -> String {
    let (before, after) = miss.text.split_at(miss.reached);
    let (before, after) = (before.rsplit('\n').next().unwrap_or(before), after.lines().next().unwrap_or(after));
    let start = before.char_indices().nth_back(BEFORE).map_or(0, |(at, _)| at);
    let end = after.char_indices().nth(AFTER).map_or(after.len(), |(at, _)| at);
    let before = printable(&format!("{}{}", if start > 0 { "…" } else { "" }, &before[start..]));
    let after = printable(&format!("{}{}", &after[..end], if end < after.len() { "…" } else { "" }));
    let expected = match miss.piece.as_str() {
        "" => "the end of the text".to_owned(),
        " " => "a space".to_owned(),
        piece => format!("`{piece}`"),
    };
    let within = if miss.within.is_empty() { String::new() } else { format!(", in {}", miss.within.join(" > ")) };
    let indent = " ".repeat(before.chars().map(columns).sum());
    format!("  pattern: {}\n  {before}{after}\n  {indent}^ expected {expected}{within}\n", miss.pattern)
}

/// A log's control characters must not reach the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|character| if character.is_control() { '·' } else { character }).collect()
}

/// East Asian scripts and emoji take two columns, and combining marks none.
fn columns(character: char) -> usize {
    match u32::from(character) {
        0x300..=0x36f => 0,
        0x2e80..=0xa4cf
        | 0xac00..=0xd7a3
        | 0xf900..=0xfaff
        | 0xff01..=0xff60
        | 0x1f300..=0x1faff
        | 0x20000..=0x3fffd => 2,
        _ => 1,
    }
}

pub(super) fn warn(warnings: &[String]) {
    // `eprintln!` would panic on a closed pipe.
    warnings.iter().for_each(|warning| _ = writeln!(io::stderr(), "warning: {warning}"));
}
