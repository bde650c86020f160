//! Tells from a log's first lines which built-in log type reads it.

use std::sync::{Arc, LazyLock};

use encoding_rs::{Encoding, UTF_8};

use super::clean::without_colors;
use super::grok::{Dictionary, Pattern};
use super::regex::{Mode, Regex, Spans, Subject};
use crate::workers::logs::log_type::LogType;

/// How much of a log [`recognize`] looks at.
pub(crate) const SAMPLE_BYTES: usize = 64 << 10;

/// The log type that reads any log.
pub(crate) const TEXT: &str = "text";

const MAX_LINES: usize = 200;

/// A banner of this many lines may come before the first event of a multi-line log.
const MAX_BANNER_LINES: usize = 40;

/// For each log type, a grok pattern for the first line of its events, which may use its `patternDefinitions`. The
/// first log type that fits wins, so the more particular ones come first.
const SIGNATURES: [(&str, &str); 14] = [
    ("container", r#"\A(?:\{"log":".*","stream":"std(?:out|err)",|\d{4}-\d\d-\d\dT\S+ std(?:out|err) [FP](?![^ :]))"#),
    ("journal", r#"\A\{.*"__REALTIME_TIMESTAMP" ?:"#),
    ("json", r#"\A\s*\{\s*".*(?:\}\s*\z|.{1000})"#),
    ("nginx-access", r#"\A(?:[^\s\[]+ ){3,12}\[%{STAMP}\] "%{QUOTED}" (?:-|\d{3}) (?:-|\d+)(?![^ ])"#),
    ("nginx-error", r"\A%{STAMP} \[[a-z]+\] \d+#\d+: "),
    ("apache-error", r"\A(?:\[%{STAMP}\] \[[\w-]*:?[a-z]+\d?\] |AH\d{5}: )"),
    ("haproxy", r"\A(?:%{SYSLOG}|%{CLIENT}\S+ \S+/\S+ -?\d+/)"),
    ("mysql-slow", r"\A(?:# (?:Time|User@Host|Query_time): |%{BANNER})"),
    ("postgresql", r"\A%{STAMP}[ :][^\n]{0,200}?\[\d+[\]-][^\n]{0,200}?[ :]%{LEVEL}:  "),
    ("python", r"\A(?:%{BASIC}|%{STAMPED})"),
    (
        "java",
        r"\A(?:%{WORDY_STAMP} \S+\.|(?=%{FIRST})[^\n]{0,80}?\b%{LEVEL}(?:[^\n]{0,80}? --- |[^\n]{0,160}?\b[a-z]\w*(?:\.\w+)*\.[A-Z]\w|[^\n]{0,100}?\.java:\d+ - | +\[[^\n]*\] - )|%{STAMP} %{THREAD} %{LEVEL} +\S+ --? |%{STAMP} %{LEVEL} +\[[\w$.]+\] \()",
    ),
    ("go", r"\A(?:(?>%{STAMP})(?!%{HALF_DAY}|%{ZONE}) |%{KLOG}|%{ZAP}(?:\S+\t)?\S+\.go:\d+\t|%{PANIC})"),
    (
        "syslog",
        r"\A(?:<\d{1,3}>(?:1 |%{STAMP} |\d+: |date=)|(?!\d+-\d+-\d+ )%{STAMP}(?!%{HALF_DAY}|%{ZONE} |%{LAST_YEAR} ) (?!%{LOGLEVEL}\b)[\w.-]+ (?:[^\s\[:]+(?:\[\d+\])?:|last message |-- MARK))",
    ),
    ("logfmt", r#"\A(?!.*msg=audit\()(?:[\w.@/-]+=(?:"(?:[^"\\]++|\\.)*+"|[^\s"]*+)(?: +|\z)){2,}\z"#),
];

/// What a log's first lines show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Recognition {
    /// It has no text yet.
    Undecided,
    Binary,
    /// A built-in log type.
    LogType(&'static str),
}

struct Patterns {
    signatures: Vec<Signature>,
    starts_event: Regex,
    has_time: Regex,
}

struct Signature {
    log_type: &'static str,
    first_line: Regex,
    is_multiline: bool,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| Patterns {
    signatures: Vec::from(SIGNATURES.map(|(log_type, source)| Signature {
        log_type,
        first_line: compile(log_type, source),
        is_multiline: LogType::built_in(log_type).is_some_and(|built_in| built_in.multiline.is_some()),
    })),
    starts_event: compile(TEXT, r"\A(?!%{CONTINUATION})"),
    has_time: compile(TEXT, r"\A(?:%{PREFIX}%{STAMP}|\[?%{CLOCK})"),
});

/// Compiles a grok pattern that may use the `patternDefinitions` of a built-in log type, and else those of `text`.
pub(super) fn compile(log_type: &str, source: &str) -> Regex {
    let mut dictionary = Dictionary::logstash();
    let definitions =
        [TEXT, log_type].into_iter().filter_map(LogType::built_in).flat_map(|built_in| &built_in.pattern_definitions);
    definitions.for_each(|(name, pattern)| dictionary.define(name, pattern));
    Pattern::new(source, &Arc::new(dictionary), Mode::Search).expect("the pattern is valid").regex
}

/// Recognises a log from its first bytes, after any decompression. The first call compiles patterns, and so may block.
pub(crate) fn recognize(start: &[u8]) -> Recognition {
    // A file that was truncated under its writer begins with zeros.
    let start = &start[start.iter().take_while(|byte| **byte == 0).count()..];
    let sample = &start[..start.len().min(SAMPLE_BYTES)];
    let is_tar = matches!(sample.get(257..265), Some([b'u', b's', b't', b'a', b'r', 0, ..] | b"ustar  \0"));
    if is_tar || (Encoding::for_bom(sample).is_none() && is_binary(sample)) {
        return Recognition::Binary;
    }
    let text = without_colors(UTF_8.decode(sample).0);
    let whole = text.rsplit_once('\n').filter(|_| sample.len() == SAMPLE_BYTES).map_or(&*text, |(whole, _)| whole);
    let lines: Vec<_> =
        whole.lines().filter(|line| !line.trim().is_empty()).take(MAX_LINES).map(Subject::new).collect();
    if lines.is_empty() {
        return Recognition::Undecided;
    }
    let matching = |regex: &Regex| -> Vec<bool> {
        let mut spans = Spans::default();
        lines.iter().map(|line| regex.find(*line, &mut spans) == Ok(true)).collect()
    };
    let (starts, timed) = (matching(&PATTERNS.starts_event), matching(&PATTERNS.has_time));
    let fits = |signature: &&Signature| match matching(&signature.first_line) {
        own if signature.is_multiline => fits_multiline(&own, &starts, &timed),
        own => is_most(count(&own), lines.len()),
    };
    Recognition::LogType(PATTERNS.signatures.iter().find(fits).map_or(TEXT, |signature| signature.log_type))
}

/// A multi-line log type would join any lines that are not its own. So most lines with a time must be its own, and
/// unless the log begins with them, so must a fair share of those that are not indented.
fn fits_multiline(own: &[bool], starts: &[bool], timed: &[bool]) -> bool {
    let Some(first) = own.iter().take(MAX_BANNER_LINES).position(|own| *own) else { return false };
    let others = |lines: &[bool], from| lines.iter().zip(own).skip(from).filter(|(line, own)| **line && !**own).count();
    let own = count(own);
    is_most(own, own + others(timed, 0)) && (others(starts, first) <= 4 * own || (first == 0 && own >= 3))
}

fn is_most(part: usize, whole: usize) -> bool {
    part * 5 >= whole * 4
}

fn count(lines: &[bool]) -> usize {
    lines.iter().filter(|line| **line).count()
}

/// Text in any charset has few control characters, apart from colour codes and separators. A crash may leave one run
/// of zeros in it.
fn is_binary(sample: &[u8]) -> bool {
    let is_control = |byte: &u8| matches!(byte, 0 | 2..=6 | 0x0e..=0x1a | 0x7f);
    let runs = sample.split(|byte| !is_control(byte)).filter(|run| !run.is_empty());
    let (runs, bytes) = runs.fold((0, 0), |(runs, bytes), run| (runs + 1, bytes + run.len()));
    runs > memchr::memchr_iter(b'\n', sample).count().max(1) && bytes * 100 > sample.len()
}
