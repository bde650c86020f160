//! Proposes a grok pattern and a time format for some lines of a log.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::clean::without_colors;
use super::compiled::Compiled;
use super::parser::{InputFormat, Parser};
use super::plugins::Plugins;
use super::recognize::{TEXT, compile};
use super::regex::{Regex, Spans, Subject};
use super::time::TimeFormat;
use crate::workers::logs::log_type::{FieldType, LogType, Multiline, TimestampRule};

const MAX_LINES: usize = 100;
const MAX_PIECES: usize = 80;

/// What a piece of a line may be, in the order in which they are tried.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Time,
    Level,
    Key,
    /// A value that a dictionary pattern describes, and the field that it fills unless it follows a key.
    Value(&'static str, &'static str),
    Word,
    Spaces,
}

#[rustfmt::skip]
const KINDS: [(Kind, &str); 12] = [
    (Kind::Time, r"%{STAMP}|%{CLOCK}|1\d{9}(?:\d{3})?(?:\.\d+)?\b"),
    (Kind::Level, r"%{LOGLEVEL}\b"),
    (Kind::Key, r"[A-Za-z_][\w.-]*="),
    (Kind::Value("IP", "ip"), r"%{IP}(?!\w)"),
    (Kind::Value("UUID", "id"), r"%{UUID}\b"),
    (Kind::Value("INT", "number"), r"-?\d{1,18}(?:(?![\w.])|(?=(?:ms|s)\b))"),
    (Kind::Value("NUMBER", "number"), r"-?\d{1,18}(?:\.\d+)?(?:(?![\w.])|(?=(?:ms|s)\b))"),
    (Kind::Value("JAVACLASS", "logger"), r"(?:[a-zA-Z_]\w*\.)+[a-zA-Z_]\w*(?=[ :\]])"),
    (Kind::Value("URIPATHPARAM", "path"), r"%{URIPATHPARAM}(?!\S)"),
    (Kind::Word, r"[A-Za-z]+\b(?![.-]\w)"),
    (Kind::Value("USERNAME", "field"), r"\w[\w.-]*+(?<![.-])"),
    (Kind::Spaces, r"[ \t]+"),
];

const TIME_PATTERNS: [&str; 4] = ["%{TIMESTAMP_ISO8601}", "%{HTTPDATE}", "%{SYSLOGTIMESTAMP}", "%{NUMBER}"];

const TIME_FORMATS: [&str; 17] = [
    "ISO8601",
    "UNIX",
    "UNIX_MS",
    "dd/MMM/yyyy:HH:mm:ss Z",
    "MMM d HH:mm:ss",
    "EEE MMM d HH:mm:ss yyyy",
    "yyyy/MM/dd HH:mm:ss",
    "yyyy/MM/dd HH:mm:ss.SSS",
    "dd/MM/yyyy HH:mm:ss",
    "MM/dd/yyyy HH:mm:ss",
    "M/d/yyyy h:mm:ss a",
    "yy/MM/dd HH:mm:ss",
    "dd.MM.yyyy HH:mm:ss",
    "dd-MMM-yyyy HH:mm:ss",
    "dd MMM yyyy HH:mm:ss.SSS",
    "HH:mm:ss",
    "HH:mm:ss.SSS",
];

struct Patterns {
    kinds: [(Kind, Regex); KINDS.len()],
    times: [(&'static str, Regex); TIME_PATTERNS.len()],
    is_continuation: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| Patterns {
    kinds: KINDS.map(|(kind, source)| (kind, compile(TEXT, &format!(r"\A(?:{source})")))),
    times: TIME_PATTERNS.map(|source| (source, compile(TEXT, &format!(r"\A{source}\z")))),
    is_continuation: compile(TEXT, r"\A%{CONTINUATION}"),
});

/// A log type that captures what the lines have in common, and the rest as `message`. `None` if that is nothing.
pub(crate) fn propose(sample: &str) -> Option<LogType> {
    let sample = without_colors(sample.into());
    let lines: Vec<_> = sample.lines().filter(|line| !line.trim().is_empty()).take(MAX_LINES).collect();
    let first_lines: Vec<_> =
        lines.iter().copied().filter(|line| length(&PATTERNS.is_continuation, line).is_none()).collect();
    let is_multiline = first_lines.len() < lines.len();
    let mut draft = Draft { rests: first_lines.clone(), pattern: r"\A".to_owned(), ..Draft::default() };
    let mut drafts = Vec::new();
    for _ in 0..MAX_PIECES {
        match draft.add_piece() {
            Some(true) => drafts.push(draft.clone()),
            Some(false) => {}
            None => break,
        }
    }
    // Pieces that fit one by one may not fit together, as when one needs a word boundary.
    let fits = |log_type: &LogType| {
        Compiled::new(log_type, &Plugins::default()).is_ok_and(|compiled| {
            let (mut parser, now) = (Parser::new(&compiled), Timestamp::now());
            first_lines.iter().all(|line| parser.print(line, InputFormat::Text, false, now, &mut Vec::new()).is_ok())
        })
    };
    drafts.into_iter().rev().map(|draft| draft.finish(is_multiline)).find(fits)
}

fn length(regex: &Regex, text: &str) -> Option<usize> {
    let mut spans = Spans::default();
    regex.find(Subject::new(text), &mut spans).ok()?.then(|| Some(spans.get(0)?.end))?
}

/// A pattern for the beginning of every line.
#[derive(Clone, Default)]
struct Draft<'a> {
    /// What the pattern leaves of each line.
    rests: Vec<&'a str>,
    pattern: String,
    fields: Vec<String>,
    /// The key that the pattern ends with.
    key: Option<&'a str>,
    time_format: Option<&'static str>,
    /// The pattern as far as its time, which marks the first line of an event.
    start: Option<String>,
}

impl<'a> Draft<'a> {
    /// Adds what all lines go on with, and says whether the pattern is worth keeping up to here.
    fn add_piece(&mut self) -> Option<bool> {
        let first = self.rests.first()?.chars().next()?;
        let key = self.key.take();
        if let Some(close) = [('"', '"'), ('[', ']')].iter().find(|pair| pair.0 == first).map(|pair| pair.1)
            && self.peek(1).is_none_or(|(kind, _)| !matches!(kind, Kind::Time | Kind::Level))
            && self.take(|rest| Some(rest.strip_prefix(first)?.find(close)? + 2)).is_some()
        {
            let name = self.name(key.unwrap_or("field"));
            self.pattern += &format!("{}%{{DATA:{name}}}{}", escape(first), escape(close));
            return Some(true);
        }
        let Some((kind, regex)) = self.peek(0) else {
            if let Some(key) = key {
                self.take(|rest| Some(rest.find(char::is_whitespace).unwrap_or(rest.len())).filter(|end| *end > 0))?;
                return Some(self.capture("NOTSPACE", key));
            }
            self.take(|rest| (rest.starts_with(first) && !first.is_alphanumeric()).then_some(first.len_utf8()))?;
            self.pattern += &escape(first);
            return Some(false);
        };
        let texts = self.take(|rest| length(regex, rest))?;
        let is_constant = texts.iter().all(|text| *text == texts[0]);
        Some(match kind {
            Kind::Time => self.add_time(&texts, key),
            Kind::Level => self.capture("LOGLEVEL", key.unwrap_or("level")),
            Kind::Key if is_constant => {
                self.pattern.extend(texts[0].chars().map(escape));
                self.key = texts[0].strip_suffix('=');
                false
            }
            Kind::Key => return None,
            Kind::Value(pattern, name) => self.capture(pattern, key.unwrap_or(name)),
            Kind::Word if let Some(key) = key => self.capture("WORD", key),
            // The unit of a number.
            Kind::Word if is_constant && [":int}", ":float}"].iter().any(|end| self.pattern.ends_with(end)) => {
                self.pattern += texts[0];
                true
            }
            // After a level, plain words are the message.
            Kind::Word if self.fields.iter().any(|field| field == "level") => return None,
            Kind::Word if is_constant => {
                self.pattern += texts[0];
                false
            }
            Kind::Word => {
                self.capture("WORD", "field");
                false
            }
            Kind::Spaces => {
                self.pattern += if is_constant && texts[0] == " " { " " } else { r"\s+" };
                false
            }
        })
    }

    /// The kind of piece that every line has, after `skip` bytes.
    fn peek(&self, skip: usize) -> Option<&'static (Kind, Regex)> {
        let fits =
            |regex| self.rests.iter().all(|rest| rest.get(skip..).and_then(|rest| length(regex, rest)).is_some());
        PATTERNS.kinds.iter().find(|(_, regex)| fits(regex))
    }

    /// Takes a piece from every line, or else from none.
    fn take(&mut self, length: impl Fn(&str) -> Option<usize>) -> Option<Vec<&'a str>> {
        let split = self.rests.iter().map(|rest| Some(rest.split_at(length(rest)?)));
        let texts;
        (texts, self.rests) = split.collect::<Option<(Vec<_>, Vec<_>)>>()?;
        Some(texts)
    }

    /// A field name that is not in use yet.
    fn name(&mut self, wanted: &str) -> String {
        let wanted = wanted.trim_start_matches('_').replace('.', "_");
        let numbered = (2..).map(|number| format!("{wanted}{number}"));
        let mut names = std::iter::once(wanted.clone()).chain(numbered);
        let name = names.find(|name| !name.is_empty() && !self.fields.contains(name)).unwrap_or_default();
        self.fields.push(name.clone());
        name
    }

    fn capture(&mut self, pattern: &str, name: &str) -> bool {
        let suffix = match pattern {
            "INT" => ":int",
            "NUMBER" => ":float",
            _ => "",
        };
        let name = self.name(name);
        self.pattern += &format!("%{{{pattern}:{name}{suffix}}}");
        true
    }

    fn add_time(&mut self, texts: &[&str], key: Option<&str>) -> bool {
        let name = self.name(if self.start.is_none() { "timestamp" } else { key.unwrap_or("time") });
        let known = PATTERNS.times.iter().find(|(_, regex)| texts.iter().all(|text| length(regex, text).is_some()));
        self.pattern += &match known {
            Some((reference, _)) => reference.replace('}', &format!(":{name}}}")),
            None => {
                let mut shapes: Vec<_> = texts.iter().map(|text| shape(text)).collect();
                shapes.sort_by(|one, other| (other.len(), other).cmp(&(one.len(), one)));
                shapes.dedup();
                format!("(?<{name}>{})", shapes.join("|"))
            }
        };
        if self.start.is_none() {
            (self.start, self.time_format) = (Some(self.pattern.clone()), Some(time_format(texts)));
        }
        true
    }

    fn finish(mut self, is_multiline: bool) -> LogType {
        // The marks between the last piece and the message.
        while let Some(mark) = self.rests[0].chars().next().filter(|mark| "])|:,-".contains(*mark) || *mark == ' ')
            && self.take(|rest| rest.starts_with(mark).then_some(1)).is_some()
        {
            self.pattern += &escape(mark);
        }
        let mut log_type = LogType::default();
        if is_multiline || self.rests.iter().any(|rest| !rest.is_empty()) {
            let name = self.name("message");
            self.pattern += &format!(r"\s*%{{GREEDYDATA:{name}}}");
            log_type.fields.insert(name, FieldType::Text);
        }
        let start = self.start.unwrap_or_else(|| r"^\S".to_owned());
        LogType {
            grok: vec![self.pattern.replace(r" \s*", r"\s*")],
            timestamp: self.time_format.map(|format| TimestampRule {
                field: "timestamp".to_owned(),
                formats: vec![format.to_owned()],
                ..TimestampRule::default()
            }),
            multiline: is_multiline.then(|| Multiline { start, ..Multiline::default() }),
            ..log_type
        }
    }
}

/// The first format that reads every time, preferably as `AUTO` does.
fn time_format(texts: &[&str]) -> &'static str {
    let now = Timestamp::now();
    let read = |format: &TimeFormat| {
        texts.iter().map(|text| format.read(text, &TimeZone::UTC, now)).collect::<Option<Vec<_>>>()
    };
    let readings = TIME_FORMATS.into_iter().filter_map(|name| Some((name, read(&TimeFormat::new(name).ok()?)?)));
    let usual = read(&TimeFormat::Auto(None));
    readings.min_by_key(|(_, times)| Some(times) != usual.as_ref()).map_or("AUTO", |(name, _)| name)
}

/// A pattern for text with the same digits, letters and marks in the same order.
fn shape(text: &str) -> String {
    let mut pieces: Vec<_> = (text.chars())
        .map(|character| match character {
            '0'..='9' => r"\d+".to_owned(),
            'a'..='z' | 'A'..='Z' => "[A-Za-z]+".to_owned(),
            ' ' => " +".to_owned(),
            '+' => "[+-]".to_owned(),
            other => escape(other),
        })
        .collect();
    pieces.dedup();
    pieces.concat()
}

fn escape(character: char) -> String {
    if r"\.+*?()|[]{}^$%".contains(character) { format!(r"\{character}") } else { character.to_string() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_proposal_captures_what_the_lines_share() {
        let sample = "25.03.2026 10:00:00 [pool-1] WARN  user=bo took=12ms - low stock\n  at a\n\
                      25.03.2026 10:00:01 [main] ERROR user=al took=3ms - failed 7 times\n";
        let time = r"\A(?<timestamp>\d+\.\d+\.\d+ +\d+:\d+:\d+)";
        let rest = r" \[%{DATA:field}\] %{LOGLEVEL:level}\s+user=%{WORD:user} took=%{INT:took:int}ms -\s*%{GREEDYDATA:message}";
        let expected = json!({
            "grok": [format!("{time}{rest}")],
            "timestamp": {"field": "timestamp", "formats": ["dd.MM.yyyy HH:mm:ss"]},
            "multiline": {"start": time},
            "fields": {"message": "text"},
        });
        assert_eq!(json!(propose(sample)), expected);
        assert_eq!(propose("plain words\nand others"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(60))]

        #[test]
        fn a_proposal_parses_the_lines_that_it_was_made_from(
            start in r#"(\[|2026-03-05 10:00:00|Mar  5 10:00:00|INFO|k=|_id=|1\.5|7|::1|a\.B|/p|"q"|é|%\{|\]| |-){1,7}"#,
            ends in prop::collection::vec("( |[a-c0-9.=]){0,5}", 1..3),
        ) {
            let lines: Vec<_> = ends.iter().map(|end| format!("{}{end}", start.trim_start())).collect();
            if let Some(log_type) = propose(&lines.join("\n")) {
                let compiled = Compiled::new(&log_type, &Plugins::default()).unwrap();
                for line in lines.iter().filter(|line| length(&PATTERNS.is_continuation, line).is_none()) {
                    prop_assert_eq!(compiled.explain(line).error, None, "{:?}", log_type);
                }
            }
        }
    }
}
