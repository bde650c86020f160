//! Hides secrets in text, before hotseat writes it anywhere.

use std::borrow::Cow;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use xxhash_rust::xxh3::xxh3_64;

use super::clean::Cleaner;
use super::grok::{Dictionary, Pattern};
use super::json;
use super::regex::{Mode, Regex, Replacement, Spans, Subject};
use crate::Problem;
use crate::workers::logs::event::{DeadLetter, RawBatch, RawEvent, decode};
use crate::workers::logs::log_type::MaskRule;

/// Stands for text that might hold a secret, but could not be checked.
const HIDDEN: &str = "[hidden]";

/// No pattern can recognise part of a secret, so this much is hidden where an event is cut at the size limit.
const HIDDEN_AT_CUT: usize = 256;

/// Replacements can be longer than what they replace.
const MAX_MASKED_BYTES: usize = 14 << 20;

/// Compiled [`MaskRule`]s. Clones share the compiled code. With no rules, it changes nothing and costs nothing.
#[derive(Clone)]
pub(crate) struct Mask {
    rules: Arc<[(Regex, Replacement)]>,
    /// Marks the batches that it has masked.
    fingerprint: u64,
    cleaner: Cleaner,
    charset: &'static Encoding,
}

impl Mask {
    /// A mask for UTF-8 text that has no log type. A problem's key is like `mask[0].pattern`.
    pub fn new(rules: &[MaskRule]) -> Result<Self, Problem> {
        Self::for_log(rules, &Arc::new(Dictionary::logstash()), Cleaner::default(), UTF_8)
    }

    pub(super) fn for_log(
        rules: &[MaskRule],
        dictionary: &Arc<Dictionary>,
        cleaner: Cleaner,
        charset: &'static Encoding,
    ) -> Result<Self, Problem> {
        let compile = |(index, rule)| {
            compile(rule, dictionary, charset).map_err(|problem| problem.within(&format!("mask[{index}]")))
        };
        let compiled = rules.iter().enumerate().map(compile).collect::<Result<_, _>>()?;
        let sources = rules.iter().map(|rule| (dictionary.expand(&rule.pattern).ok(), &rule.with));
        let fingerprint = xxh3_64(serde_json::json!(sources.collect::<Vec<_>>()).to_string().as_bytes());
        Ok(Self { rules: compiled, fingerprint, cleaner, charset })
    }

    /// Masks each event, unless an earlier task did so by the same rules. Positions, and so ids, do not change.
    pub fn apply_to_batch(&self, batch: &mut RawBatch) {
        if self.rules.is_empty() || batch.origin.mask == Some(self.fingerprint) {
            return;
        }
        batch.replace_texts(|event| self.apply_to_event(event, self.charset));
        batch.origin.mask = Some(self.fingerprint);
    }

    pub fn apply_to_letter(&self, letter: &mut DeadLetter) {
        let event = RawEvent { text: &letter.raw, truncated: letter.truncated, ..RawEvent::default() };
        if let Cow::Owned(masked) = self.apply_to_event(event, if letter.decoded { UTF_8 } else { self.charset }) {
            letter.raw = masked;
        }
    }

    /// The event's bytes, in the same charset. They are the very same bytes if there is nothing to hide or clean.
    fn apply_to_event<'a>(&self, event: RawEvent<'a>, charset: &'static Encoding) -> Cow<'a, [u8]> {
        if self.rules.is_empty() {
            return event.text.into();
        }
        let text = decode(charset, event.text);
        match self.apply((*text).into(), event) {
            Cow::Borrowed(_) => event.text.into(),
            Cow::Owned(masked) if charset == UTF_8 => masked.into_bytes().into(),
            Cow::Owned(masked) => charset.encode(&masked.replace('\u{fffd}', "?")).0.into_owned().into(),
        }
    }

    /// Masks the decoded text of `event`.
    pub fn apply<'a>(&self, text: Cow<'a, str>, event: RawEvent) -> Cow<'a, str> {
        if self.rules.is_empty() {
            return text;
        }
        // A colour code or an escape beside a secret would keep a pattern from matching it.
        let text = self.cleaner.clean(text);
        let mut text =
            if text.trim_ascii_start().starts_with('{') { self.replace_in_json(text) } else { self.replace(text) };
        if event.continues {
            text = [HIDDEN, &text[text.ceil_char_boundary(HIDDEN_AT_CUT)..]].concat().into();
        }
        if !event.truncated || text.ends_with(HIDDEN) {
            return text;
        }
        [&text[..text.floor_char_boundary(text.len().saturating_sub(HIDDEN_AT_CUT))], HIDDEN].concat().into()
    }

    fn replace<'a>(&self, mut text: Cow<'a, str>) -> Cow<'a, str> {
        let (mut spans, mut out) = (Spans::default(), String::new());
        for (regex, replacement) in self.rules.iter() {
            match regex.replace(&text, replacement, MAX_MASKED_BYTES, &mut spans, &mut out) {
                Ok(0) => continue,
                Ok(_) => {}
                // The rule could not be run to the end, and the rest of the text might hold a match.
                Err(_) => out.push_str(HIDDEN),
            }
            text = std::mem::take(&mut out).into();
        }
        text
    }

    /// Also looks behind the escapes of strings, and quotes a number that is one no longer.
    fn replace_in_json<'a>(&self, text: Cow<'a, str>) -> Cow<'a, str> {
        let masked = self.replace((*text).into());
        let has_changed = matches!(masked, Cow::Owned(_));
        if !(has_changed || text.contains('\\')) || json::object(&text).is_err() {
            return if has_changed { masked.into_owned().into() } else { text };
        }
        let repaired = json::replace_scalars(&masked, |scalar| match json::string(scalar) {
            Some(Cow::Owned(unescaped)) => match self.replace((*unescaped).into()) {
                Cow::Owned(hidden) => serde_json::to_string(&hidden).ok(),
                Cow::Borrowed(_) => None,
            },
            Some(Cow::Borrowed(_)) => None,
            None if scalar.starts_with('"') || serde_json::from_str::<serde::de::IgnoredAny>(scalar).is_ok() => None,
            None => serde_json::to_string(scalar).ok(),
        });
        match repaired {
            Some(repaired) => repaired.into(),
            None if has_changed => masked.into_owned().into(),
            None => text,
        }
    }
}

fn compile(
    MaskRule { pattern, with }: &MaskRule,
    dictionary: &Arc<Dictionary>,
    charset: &'static Encoding,
) -> Result<(Regex, Replacement), Problem> {
    let regex = Pattern::new(pattern, dictionary, Mode::Mask).map_err(|error| Problem::new("pattern", error))?.regex;
    if regex.find(Subject::new(""), &mut Spans::default()) == Ok(true) {
        return Err(Problem::new("pattern", "it matches empty text, and so would match everywhere"));
    }
    if charset.encode(with).2 {
        return Err(Problem::new("with", format!("it cannot be written in {}", charset.name())));
    }
    let replacement = Replacement::new(with, &regex).map_err(|error| Problem::new("with", error))?;
    Ok((regex, replacement))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workers::logs::event::Origin;

    const CARD: (&str, &str) = (r"\b\d{12}(\d{4})\b", "XXXX$1");

    fn mask(rules: &[(&str, &str)]) -> Mask {
        let rule = |&(pattern, with): &(&str, &str)| MaskRule { pattern: pattern.into(), with: with.into() };
        Mask::new(&rules.iter().map(rule).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn a_secret_is_found_whatever_stands_beside_it() {
        let mask = mask(&[CARD, ("%{EMAILLOCALPART}@(?<domain>%{HOSTNAME})", "*@${domain}")]);
        for (text, expected) in [
            ("4111111111111111 bo@example.org 5500000000000004", "XXXX1111 *@example.org XXXX0004"),
            ("\x1b[36m4111111111111111\x1b[0m", "XXXX1111"),
            ("卡号4111111111111111已付", "卡号XXXX1111已付"),
            (r#"{"a":"paid\n4111111111111111","b":1}"#, r#"{"a":"paid\nXXXX1111","b":1}"#),
            (r#"{"a": 4111111111111111, "b": [true]}"#, r#"{"a": "XXXX1111", "b": [true]}"#),
            ("41111111111111110", "41111111111111110"),
        ] {
            assert_eq!(mask.apply(text.into(), RawEvent::default()), expected);
        }
    }

    #[test]
    fn what_cannot_be_checked_is_hidden() {
        let text = format!("/a END /{}! END 4111111111111111", "a".repeat(60));
        assert_eq!(mask(&[(r"(/([\w.-]+)*)+ END", "x")]).apply(text.into(), RawEvent::default()), "x[hidden]");
        let cut = mask(&[CARD]).apply(
            format!("{} 411111111111111", "é".repeat(500)).into(),
            RawEvent { truncated: true, ..RawEvent::default() },
        );
        assert_eq!(cut, "é".repeat(380) + HIDDEN);
        let rest = format!("1111 {}", "x".repeat(300));
        let rest = RawEvent { text: rest.as_bytes(), continues: true, ..RawEvent::default() };
        assert_eq!(*mask(&[CARD]).apply_to_event(rest, UTF_8), *format!("{HIDDEN}{}", "x".repeat(49)).as_bytes());
    }

    #[test]
    fn a_batch_is_masked_once_and_keeps_its_positions_and_other_bytes() {
        let mut batch = RawBatch::new(Origin::default());
        batch.push(7, b"pin 1234", false);
        batch.push(16, b"\xff", false);
        for mask in [mask(&[(r"\d", "00")]), mask(&[(r"\d", "00")]), mask(&[("pin", "-")])] {
            mask.apply_to_batch(&mut batch);
        }
        let events: Vec<_> = batch.events().map(|event| (event.position, event.text)).collect();
        assert_eq!(events, [(7, &b"- 00000000"[..]), (16, b"\xff")]);
    }
}
