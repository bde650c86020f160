//! Undoes what terminals and log daemons do to text, so that patterns, masks and searches see its words.

use std::borrow::Cow;

use super::json;
use crate::workers::logs::log_type::{Escapes, LogType};

const ESCAPE: &str = "\x1b";

/// What to undo in an event's text before anything else reads it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cleaner {
    keep_colors: bool,
    escapes: Option<Escapes>,
}

impl Cleaner {
    pub(super) fn new(log_type: &LogType) -> Self {
        Self { keep_colors: log_type.keep_colors, escapes: log_type.escapes }
    }

    #[inline]
    pub fn clean(self, text: Cow<'_, str>) -> Cow<'_, str> {
        let text = match self.escapes {
            None => text,
            Some(Escapes::Rsyslog) => rewrite(text, "#0", rsyslog_escape),
            Some(Escapes::Journal) => rewrite(text, "[", journal_bytes),
        };
        if self.keep_colors { text } else { without_colors(text) }
    }
}

#[inline]
pub(super) fn without_colors(mut text: Cow<'_, str>) -> Cow<'_, str> {
    if memchr::memchr(ESCAPE.as_bytes()[0], text.as_bytes()).is_some() {
        text = rewrite(text, ESCAPE, |_, rest| Some((1 + terminal_sequence(&rest[1..])?, "".into())));
    }
    if text.starts_with('{') { rewrite(text, r"\u001", json_color) } else { text }
}

/// A number of bytes, and what takes their place.
type Edit = Option<(usize, Cow<'static, str>)>;

/// Offers `edit` the text before each `marker`, and the text from the marker on.
fn rewrite<'a>(text: Cow<'a, str>, marker: &str, edit: impl Fn(&str, &str) -> Edit) -> Cow<'a, str> {
    let (mut out, mut copied) = (String::new(), 0);
    // A substring searcher would take longer to build than a line takes to search.
    for at in memchr::memchr_iter(marker.as_bytes()[0], text.as_bytes()) {
        if at >= copied
            && text[at..].starts_with(marker)
            && let Some((length, replacement)) = edit(&text[..at], &text[at..])
        {
            out.extend([&text[copied..at], &replacement]);
            copied = at + length;
        }
    }
    if copied == 0 { text } else { (out + &text[copied..]).into() }
}

/// The length of the sequence that follows an escape character. One that is never closed is left as text.
fn terminal_sequence(text: &str) -> Option<usize> {
    const LONGEST_LINK: usize = 2048;
    match text.as_bytes() {
        [b'[', rest @ ..] => {
            let parameters = rest.iter().take_while(|byte| matches!(byte, b'0'..=b'?')).count();
            rest.get(parameters)?.is_ascii_alphabetic().then_some(parameters + 2)
        }
        [b'(', b'B', ..] => Some(2),
        // A window title or a hyperlink.
        [b']', rest @ ..] => {
            let end = rest.iter().take(LONGEST_LINK).position(u8::is_ascii_control)?;
            [&b"\x07"[..], b"\x1b\\"]
                .iter()
                .find(|close| rest[end..].starts_with(close))
                .map(|close| 1 + end + close.len())
        }
        _ => None,
    }
}

/// A colour code inside a JSON string.
fn json_color(before: &str, rest: &str) -> Edit {
    let sequence = rest[5..].strip_prefix(['b', 'B']).filter(|sequence| sequence.starts_with('['))?;
    let is_escaped = before.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
    (!is_escaped).then_some((6 + terminal_sequence(sequence)?, "".into()))
}

/// rsyslog writes a control character as `#` and three octal digits. It does not escape `#` itself.
fn rsyslog_escape(before: &str, rest: &str) -> Edit {
    let (escape, after) = rest.split_at_checked(4)?;
    // People write numbers in the same way, as in `order #01234` and `ticket #012 is closed`.
    let ends_word = after.is_empty() || (after.starts_with([' ', '.', ',', ':', ')']) && !after.starts_with("  "));
    let is_number =
        before.ends_with([' ', '(']) && (ends_word || after.starts_with(|next: char| next.is_ascii_digit()));
    let character = match escape {
        "#033" if terminal_sequence(after).is_some() => ESCAPE,
        _ if is_number => return None,
        "#011" => "\t",
        "#012" => "\n",
        "#015" if after.is_empty() || after.starts_with("#012") => "",
        "#015" => "\r",
        _ => return None,
    };
    Some((escape.len(), character.into()))
}

/// `journalctl` writes a value that holds a control character as an array of its bytes.
fn journal_bytes(before: &str, rest: &str) -> Edit {
    let key = before.trim_end().strip_suffix(':')?.trim_end().strip_suffix('"')?;
    let length = rest.find(|character| !matches!(character, '0'..='9' | ',' | ' ' | '['))? + 1;
    let bytes: Vec<u8> = serde_json::from_str(rest.get(..length).filter(|_| !key.ends_with('\\'))?).ok()?;
    Some((length, serde_json::to_string(&json::lossy(&bytes)).ok()?.into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn clean(escapes: Option<Escapes>, text: &str) -> String {
        Cleaner { keep_colors: false, escapes }.clean(text.into()).into_owned()
    }

    #[test]
    fn colour_codes_go_and_all_other_text_stays() {
        for (text, expected) in [
            ("\x1b[1;38;5;196mé\x1b[0m\x1b[K \x1b(B\x1b[m.", "é ."),
            ("\x1b]8;;http://a\x1b\\link\x1b]8;;\x07", "link"),
            ("\x1b]0;never closed \x1b[31", "\x1b]0;never closed \x1b[31"),
            (r#"{"m":"\u001b[31ma\u001B[0m \\u001b[0m \u001f"}"#, r#"{"m":"a \\u001b[0m \u001f"}"#),
        ] {
            assert_eq!(clean(None, text), expected);
        }
    }

    #[test]
    fn rsyslogs_escapes_are_told_from_numbers() {
        for (text, expected) in [
            ("a#015#012#011b#0123 #033[31mc#033[0m#015", "a\n\tb\n3 c"),
            ("trace: #012  File #012#0 main", "trace: \n  File \n#0 main"),
            ("order #01234, ticket #012 is #033, (#011)", "order #01234, ticket #012 is #033, (#011)"),
        ] {
            assert_eq!(clean(Some(Escapes::Rsyslog), text), expected);
        }
    }

    #[test]
    fn the_journals_arrays_of_bytes_become_strings() {
        let text = r#"{"MESSAGE" : [ 27, 91, 109, 195, 169, 10 ],"A":["1"],"B":"{\"c\":[1]}"}"#;
        assert_eq!(clean(Some(Escapes::Journal), text), r#"{"MESSAGE" : "é\n","A":["1"],"B":"{\"c\":[1]}"}"#);
    }

    proptest! {
        #[test]
        fn no_text_panics(text in r#"\{?(\x1b|#0|12|33|\\u001|b|\[|\]|m|é|":| |\x07){0,12}"#) {
            for escapes in [None, Some(Escapes::Rsyslog), Some(Escapes::Journal)] {
                clean(escapes, &text);
            }
        }
    }
}
