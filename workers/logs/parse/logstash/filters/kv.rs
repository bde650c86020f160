//! The `kv` filter, which reads pairs such as `user=ann took="12 ms"`.

use std::collections::HashSet;
use std::ops::Range;

use serde_json::{Map, Value as Json};

use super::{Action, Builder, Context, Options, Reject, Status, Value, filter};
use crate::workers::logs::parse::logstash::convert::Case;
use crate::workers::logs::parse::logstash::template::{Template, ruby_regex};
use crate::workers::logs::parse::record::check_size;
use crate::workers::logs::parse::regex::{Regex, Spans, Subject};

/// The marks that may enclose a value. The first two are quotes, and the others brackets.
const WRAPPERS: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('(', ')'), ('[', ']'), ('<', '>')];

const MAX_RECURSION: usize = 16;

struct Kv {
    /// Each matches a separator, or else a backslash and the character that it escapes.
    field_split: Regex,
    value_split: Regex,
    is_lenient: bool,
    wrappers: &'static [(char, char)],
    keys: Cleanup,
    values: Cleanup,
    prefix: Template,
    include_keys: Vec<Template>,
    exclude_keys: Vec<Template>,
    recursive: bool,
    allow_duplicates: bool,
    allow_empty: bool,
}

/// What is done to each key, or to each value.
struct Cleanup {
    /// Each matches a run of the characters.
    trim: Option<Regex>,
    remove: Option<Regex>,
    case: Option<Case>,
}

/// What the options come to for one event.
struct KeyRules {
    prefix: String,
    included: HashSet<String>,
    excluded: HashSet<String>,
}

pub(super) fn kv(options: &Options, builder: &mut Builder) -> Option<Action> {
    let (source, target) = (builder.field(options.text_or("source", "message")), builder.target(options, "target"));
    let separator = |key: &str, default| {
        let pattern_key = format!("{key}_pattern");
        let class = || format!("[{}]", options.text_or(key, default));
        let pattern = options.optional(&pattern_key).map_or_else(class, str::to_owned);
        let key = if options.has(&pattern_key) { &pattern_key } else { key };
        options.check(key, if pattern.is_empty() || pattern == "[]" { Err("it must not be empty") } else { Ok(()) })?;
        options.check(key, ruby_regex(&format!(r"(?:{pattern})|(\\.)")))
    };
    let (field_split, value_split) = (separator("field_split", " "), separator("value_split", "="));
    let kv = Kv {
        is_lenient: options.choice("whitespace", &["lenient", "strict"]) == "lenient",
        wrappers: &WRAPPERS[..if options.flag("include_brackets", true) { 5 } else { 2 }],
        keys: Cleanup::new(options, "key"),
        values: Cleanup::new(options, "value"),
        prefix: builder.template(options, "prefix", options.text_or("prefix", "")),
        include_keys: builder.templates(options, "include_keys"),
        exclude_keys: builder.templates(options, "exclude_keys"),
        recursive: options.flag("recursive", false),
        allow_duplicates: options.flag("allow_duplicate_values", true),
        allow_empty: options.flag("allow_empty_values", false),
        field_split: field_split?,
        value_split: value_split?,
    };
    let defaults: Vec<_> =
        options.pairs("default_keys").iter().map(|(key, value)| (key.to_string(), value.to_json())).collect();
    let timeout_tag = options.text_or("tag_on_timeout", "_kv_filter_timeout").to_owned();
    filter(options, builder, &["_kv_filter_error"], move |run| {
        let value = run.record.read(source).filter(|value| !value.is_json || run.record.is_array(*value));
        let texts = value.map(|value| run.record.items(value)).unwrap_or_default();
        let mut pairs = match kv.read_all(&texts, run) {
            Err(reject) if reject.is_undecided() => {
                run.record.tag(&timeout_tag);
                return Ok(Status::Skipped);
            }
            pairs => pairs?,
        };
        defaults.iter().for_each(|(key, value)| _ = pairs.entry(key).or_insert_with(|| value.clone()));
        if pairs.is_empty() {
            return Ok(Status::Skipped);
        }
        let object = run.record.keep_json(&pairs.into());
        match target {
            Some(target) => run.record.write(target, object),
            None => run.record.write_members(None, object),
        }
        Ok(Status::Succeeded)
    })
}

impl Kv {
    fn read_all(&self, texts: &[Value], run: &mut Context) -> Result<Map<String, Json>, Reject> {
        let mut keys =
            |templates: &[Template]| templates.iter().map(|key| key.render(run.record).into_owned()).collect();
        let (included, excluded) = (keys(&self.include_keys), keys(&self.exclude_keys));
        let rules = KeyRules { prefix: self.prefix.render(run.record).into_owned(), included, excluded };
        let texts: Vec<_> = texts.iter().map(|text| run.record.text(*text)).collect();
        self.read(&texts, &rules, 0, &mut (0, 0), &mut run.scratch.spans)
    }

    /// The pairs in some texts. A key that repeats gives an array. `made` counts values and bytes.
    fn read(
        &self,
        texts: &[&str],
        rules: &KeyRules,
        depth: usize,
        made: &mut (usize, usize),
        spans: &mut Spans,
    ) -> Result<Map<String, Json>, Reject> {
        let (mut pairs, mut seen) = (Map::new(), HashSet::new());
        for text in texts {
            for (key, value) in self.cut(text, spans)? {
                let key = self.keys.apply(key, spans)?;
                let is_wanted =
                    (rules.included.is_empty() || rules.included.contains(&key)) && !rules.excluded.contains(&key);
                if !is_wanted || key.is_empty() || (value.is_empty() && !self.allow_empty) {
                    continue;
                }
                let (key, value) = (format!("{}{key}", rules.prefix), self.values.apply(value, spans)?);
                *made = (made.0 + 1, made.1 + key.len() + value.len());
                check_size(made.0, made.1)?;
                if !self.allow_duplicates && !seen.insert((key.clone(), value.clone())) {
                    continue;
                }
                let inner = (self.recursive && depth < MAX_RECURSION)
                    .then(|| self.read(&[&value], rules, depth + 1, made, spans));
                let value = inner.transpose()?.filter(|inner| !inner.is_empty()).map_or(value.into(), Json::Object);
                match pairs.entry(key).or_insert(Json::Null) {
                    Json::Array(values) => values.push(value),
                    held @ Json::Null => *held = value,
                    held => *held = Json::Array(vec![held.take(), value]),
                }
            }
        }
        Ok(pairs)
    }

    /// The keys and values of a text, in one pass over its separators.
    fn cut<'a>(&self, text: &'a str, spans: &mut Spans) -> Result<Vec<(&'a str, &'a str)>, Reject> {
        let (between_fields, mut pairs, mut position) = (separators(&self.field_split, text, spans)?, Vec::new(), 0);
        let next_gap = |from: usize| between_fields.get(between_fields.partition_point(|gap| gap.start < from));
        // Where each wrapper next closes. It is remembered, so that unclosed ones do not each cost a search.
        let mut closes = [0; WRAPPERS.len()];
        for sign in separators(&self.value_split, text, spans)? {
            if sign.start < position {
                continue;
            }
            let (mut key_end, mut start) = (sign.start, sign.end);
            if self.is_lenient {
                key_end = position + text[position..key_end].trim_end_matches(' ').len();
                start = text.len() - text[start..].trim_start_matches(' ').len();
            }
            let gap_before = between_fields[..between_fields.partition_point(|gap| gap.end <= key_end)].last();
            let key = &text[gap_before.map_or(0, |gap| gap.end).max(position)..key_end];
            if key.is_empty() {
                position = sign.end;
                continue;
            }
            let wrapper = self.wrappers.iter().position(|(open, _)| text[start..].starts_with(*open));
            let close = wrapper.map(|index| {
                if closes[index] <= start {
                    closes[index] = unescaped(text, start + 1, WRAPPERS[index].1);
                }
                closes[index]
            });
            let ends_field = |close: &usize| {
                text.get(close + 1..).is_some_and(|after| after.is_empty() || after.starts_with('\n'))
                    || next_gap(close + 1).is_some_and(|gap| gap.start == close + 1)
            };
            let unwrapped_end = || next_gap(start).map_or(text.len(), |gap| gap.start);
            let (value, end) = match close.filter(ends_field) {
                Some(close) => (start + 1..close, close + 1),
                None => (start..unwrapped_end(), unwrapped_end()),
            };
            pairs.push((key, &text[value]));
            position = end;
        }
        Ok(pairs)
    }
}

/// The first `mark` from `start` on that no backslash escapes, or else the end of the text.
fn unescaped(text: &str, start: usize, mark: char) -> usize {
    let mut is_escaped = false;
    let is_mark = |letter: char| {
        let found = letter == mark && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        found
    };
    text[start..].find(is_mark).map_or(text.len(), |at| start + at)
}

/// The matches of a regex, apart from those of its last group, which are escapes.
fn separators(regex: &Regex, text: &str, spans: &mut Spans) -> Result<Vec<Range<usize>>, Reject> {
    let (subject, mut gaps) = (Subject::new(text), Vec::new());
    let mut found = regex.find(subject, spans)?;
    while found {
        gaps.extend(spans.get(0).filter(|_| spans.get(regex.group_count()).is_none()));
        check_size(0, size_of_val(&gaps[..]))?;
        found = regex.find_next(subject, spans)?;
    }
    Ok(gaps)
}

impl Cleanup {
    fn new(options: &Options, part: &str) -> Self {
        let class = |key: String| {
            let letters = options.optional(&key).filter(|letters| !letters.is_empty())?;
            options.check(&key, ruby_regex(&format!("[{letters}]+")))
        };
        let case = options.choice(&format!("transform_{part}"), &["", "lowercase", "uppercase", "capitalize"]);
        Self {
            trim: class(format!("trim_{part}")),
            remove: class(format!("remove_char_{part}")),
            case: Case::named(case),
        }
    }

    fn apply(&self, text: &str, spans: &mut Spans) -> Result<String, Reject> {
        let mut text = text.to_owned();
        for (regex, only_at_ends) in [(&self.trim, true), (&self.remove, false)] {
            let Some(regex) = regex else { continue };
            let (subject, mut kept, mut copied) = (Subject::new(&text), String::new(), 0);
            let mut found = regex.find(subject, spans)?;
            while let Some(run) = spans.get(0).filter(|_| found) {
                if !only_at_ends || run.start == 0 || run.end == text.len() {
                    kept.push_str(&text[copied..run.start]);
                    copied = run.end;
                }
                found = regex.find_next(subject, spans)?;
            }
            text = kept + &text[copied..];
        }
        Ok(self.case.map(|case| case.apply(&text)).unwrap_or(text))
    }
}
