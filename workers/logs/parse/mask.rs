//! Hides secrets in text, before hotseat writes it anywhere.

use std::borrow::Cow;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use serde::de::IgnoredAny;
use serde_json::{from_str, to_string};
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
    rules: Arc<[Rule]>,
    /// Marks the batches that it has masked.
    fingerprint: u64,
    cleaner: Cleaner,
    charset: &'static Encoding,
}

struct Rule {
    regex: Regex,
    replacement: Replacement,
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
            (letter.raw, letter.masked) = (masked, true);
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
        let mut text = self.cleaner.clean(text);
        let is_json = text.trim_ascii_start().starts_with('{');
        for rule in self.rules.iter() {
            let masked = if is_json { rule.replace_in_json(&text) } else { rule.replace(&text) };
            text = masked.map_or(text, Cow::Owned);
        }
        if event.continues {
            text = [HIDDEN, &text[text.ceil_char_boundary(HIDDEN_AT_CUT)..]].concat().into();
        }
        if !event.truncated || text.ends_with(HIDDEN) {
            return text;
        }
        [&text[..text.floor_char_boundary(text.len().saturating_sub(HIDDEN_AT_CUT))], HIDDEN].concat().into()
    }
}

impl Rule {
    /// `None` if nothing matches.
    fn replace(&self, text: &str) -> Option<String> {
        let mut out = String::new();
        match self.regex.replace(text, &self.replacement, MAX_MASKED_BYTES, &mut Spans::default(), &mut out) {
            Ok(count) => (count > 0).then_some(out),
            // The rule could not be run to the end, and the rest of the text might hold a match.
            Err(_) => Some(out + HIDDEN),
        }
    }

    /// Keeps JSON valid where it can, and looks behind the escapes of its strings.
    fn replace_in_json(&self, text: &str) -> Option<String> {
        let Some(masked) = self.replace(text) else { return self.replace_in_escaped_strings(text) };
        if json::object(json::without_nan(text).as_deref().unwrap_or(text)).is_err() {
            return self.replace_in_escaped_strings(&masked).or(Some(masked));
        }
        // A rule such as `password=\S+` must stop at the end of its string, unless it needs the text around that.
        let without_matches = replace_strings(text, |value, _| self.replace(value).map(|_| String::new()));
        if without_matches.is_some_and(|rest| self.replace(&rest).is_none()) {
            return replace_strings(text, |value, _| self.replace(value));
        }
        let is_valid =
            |scalar: &str| scalar.starts_with('"') || json::is_nan(scalar) || from_str::<IgnoredAny>(scalar).is_ok();
        let quoted =
            json::replace_scalars(&masked, |scalar, _| if is_valid(scalar) { None } else { to_string(scalar).ok() });
        let masked = quoted.unwrap_or(masked);
        self.replace_in_escaped_strings(&masked).or(Some(masked))
    }

    fn replace_in_escaped_strings(&self, text: &str) -> Option<String> {
        text.contains('\\')
            .then(|| replace_strings(text, |value, is_escaped| is_escaped.then(|| self.replace(value))?))?
    }
}

/// Offers `replace` the text of each string that is not a key, and whether it is written with escapes.
fn replace_strings(text: &str, replace: impl Fn(&str, bool) -> Option<String>) -> Option<String> {
    json::replace_scalars(text, |scalar, is_key| {
        let value = json::string(scalar).filter(|_| !is_key)?;
        to_string(&replace(&value, matches!(value, Cow::Owned(_)))?).ok()
    })
}

fn compile(
    MaskRule { pattern, with }: &MaskRule,
    dictionary: &Arc<Dictionary>,
    charset: &'static Encoding,
) -> Result<Rule, Problem> {
    let regex = Pattern::new(pattern, dictionary, Mode::Mask).map_err(|error| Problem::new("pattern", error))?.regex;
    if regex.find(Subject::new(""), &mut Spans::default()) == Ok(true) {
        return Err(Problem::new("pattern", "it matches empty text, and so would match everywhere"));
    }
    if charset.encode(with).2 {
        return Err(Problem::new("with", format!("it cannot be written in {}", charset.name())));
    }
    let replacement = Replacement::new(with, &regex).map_err(|error| Problem::new("with", error))?;
    Ok(Rule { regex, replacement })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workers::logs::event::Origin;
    use crate::workers::logs::log_type::LogType;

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
            (r#"{"a":"paid\n4111111111111111","b":NaN}"#, r#"{"a":"paid\nXXXX1111","b":NaN}"#),
            (r#"{"a":"{\"m\":\"\\n4111111111111111\"}"}"#, r#"{"a":"{\"m\":\"\\nXXXX1111\"}"}"#),
            (r#"{"a":"\u0034111111111111111", cut"#, r#"{"a":"XXXX1111", cut"#),
            (
                r#"m="\n4111111111111111\x224111111111111111" /%204111111111111111"#,
                r#"m="\nXXXX1111\x22XXXX1111" /%20XXXX1111"#,
            ),
            ("41111111111111110", "41111111111111110"),
        ] {
            assert_eq!(mask.apply(text.into(), RawEvent::default()), expected);
        }
    }

    #[test]
    fn a_colour_code_that_is_kept_does_not_shield_a_secret() {
        let cleaner = Cleaner::new(&LogType { keep_colors: true, ..LogType::default() });
        let masked = Mask { cleaner, ..mask(&[CARD]) }.apply("\x1b[1;36m4111111111111111".into(), RawEvent::default());
        assert_eq!(masked, "\x1b[1;36mXXXX1111");
    }

    #[test]
    fn in_json_a_rule_stops_at_the_end_of_a_string_unless_it_names_the_key() {
        let text = r#"{"m":"in password=abc","pin":"12","to":"b o"}"#;
        for (rule, expected) in [
            ((r"(?<=password=)\S+", "*"), r#"{"m":"in password=*","pin":"12","to":"b o"}"#),
            ((r#"("pin":)"[^"]*""#, "$1*"), r#"{"m":"in password=abc","pin":"*","to":"b o"}"#),
            ((r#"(pin|password)([":=]*)\w*"#, "$1$2"), r#"{"m":"in password=","pin":"","to":"b o"}"#),
        ] {
            assert_eq!(mask(&[rule]).apply(text.into(), RawEvent::default()), expected);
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
