//! The `grok` filter.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::{Action, Builder, Context, Name, Options, Reject, Status, Value, filter};
use crate::workers::logs::parse::engine::{Extractor, Outcome};
use crate::workers::logs::parse::grok::{Dictionary, Pattern};
use crate::workers::logs::parse::logstash::event::{TAGS, TIMESTAMP};
use crate::workers::logs::parse::regex::Mode;
use crate::workers::logs::parse::typing::Conversion;

struct Grok {
    /// Each field, and the patterns that are tried on it.
    matches: Vec<(Name, Vec<Matcher>)>,
    overwrite: Vec<Name>,
    break_on_match: bool,
}

struct Matcher {
    extractor: Extractor,
    /// By a name's number: the conversion of the field, if it is captured.
    conversions: Vec<Option<Conversion>>,
    /// In the order of the captures, since two captures of one field may differ.
    of_captures: Vec<Conversion>,
    /// No field is captured twice, and none is special.
    is_plain: bool,
}

pub(super) fn grok(options: &Options, builder: &mut Builder) -> Option<Action> {
    let (dictionary, missing) = dictionary(options, builder);
    let mut matches = Vec::<(Name, Vec<_>)>::new();
    let sources: Vec<_> =
        options.text_pairs("match").into_iter().map(|(field, text)| (builder.field(field), text)).collect();
    for (field, source) in sources {
        let pattern = Pattern::new(source, &dictionary, Mode::Search).map_err(|error| format!("{error}{missing}"));
        let matcher = options.check("match", pattern).map(|pattern| Matcher::new(pattern, source, options, builder));
        match matches.iter_mut().find(|(known, _)| *known == field) {
            Some((_, matchers)) => matchers.extend(matcher),
            None => matches.push((field, Vec::from_iter(matcher))),
        }
    }
    let target = builder.target(options, "target");
    let overwritten = |field| [builder.name(None, field), builder.name(target, field)];
    let overwrite = options.texts("overwrite").into_iter().flat_map(overwritten).collect();
    let grok = Grok { matches, overwrite, break_on_match: options.flag("break_on_match", true) };
    let timeout_tag = options.text_or("tag_on_timeout", "_groktimeout").to_owned();
    filter(options, builder, &["_grokparsefailure"], move |run| match grok.apply(run) {
        Ok(matched) => Ok(if matched { Status::Succeeded } else { Status::Failed }),
        Err(reject) if reject.is_undecided() => {
            run.record.tag(&timeout_tag);
            Ok(Status::Skipped)
        }
        Err(reject) => Err(reject),
    })
}

/// The patterns that a plugin's options give it, and a clause for an error if a directory of them is not there.
pub(in crate::workers::logs::parse::logstash) fn dictionary(
    options: &Options,
    builder: &mut Builder,
) -> (Arc<Dictionary>, String) {
    let (mut dictionary, mut missing) = (Arc::clone(&builder.dictionary), String::new());
    let glob = options.check("patterns_files_glob", glob::Pattern::new(options.text_or("patterns_files_glob", "*")));
    for directory in options.texts("patterns_dir") {
        // Logstash passes over a directory that is not there.
        let Some(found) = builder.locate(options, directory) else {
            builder.warn(options, format!("the `patterns_dir` {directory} does not exist"));
            missing = format!(" (the `patterns_dir` {directory} does not exist)");
            continue;
        };
        for (name, text) in options.check("patterns_dir", builder.sources.read_named(&found)).unwrap_or_default() {
            let file = Path::new(&name).file_name().unwrap_or_default().to_string_lossy();
            if name == found || glob.as_ref().is_some_and(|glob| glob.matches(&file)) {
                Arc::make_mut(&mut dictionary).load(&text);
            }
        }
    }
    for (name, pattern) in options.text_pairs("pattern_definitions") {
        Arc::make_mut(&mut dictionary).define(name, pattern);
    }
    if !options.flag("named_captures_only", true) {
        Arc::make_mut(&mut dictionary).captures_every_reference = true;
    }
    (dictionary, missing)
}

impl Matcher {
    fn new(pattern: Pattern, source: &str, options: &Options, builder: &mut Builder) -> Self {
        let (target, mut captures, mut conversions) = (builder.target(options, "target"), Vec::new(), Vec::new());
        for capture in pattern.captures() {
            let name = builder.output(target, capture.field, capture.conversion.field_type());
            captures.push((capture.group, name));
            conversions.resize(conversions.len().max(name.0 + 1), None);
            conversions[name.0] = Some(capture.conversion);
        }
        let has_own_patterns = !builder.log_type.patterns.is_empty() || options.has("patterns_dir");
        let is_written = |field: &str| {
            source.contains(field)
                || options.text_pairs("pattern_definitions").iter().any(|(_, text)| text.contains(field))
        };
        if options.is_ecs() && !has_own_patterns && !pattern.captures().all(|capture| is_written(capture.field)) {
            let advice = "put a copy of Logstash's `ecs-v1` directory in the log type's `patterns`";
            options.refuse("ecs_compatibility", format!("the built-in patterns have the legacy field names; {advice}"));
        }
        let mut seen = HashSet::from([TAGS, TIMESTAMP]);
        let is_plain = captures.iter().all(|(_, name)| seen.insert(*name));
        let keep_empty = options.flag("keep_empty_captures", false);
        let of_captures = pattern.captures().map(|capture| capture.conversion).collect();
        Self {
            extractor: Extractor { pattern, captures, keep_empty, every_match: false },
            conversions,
            of_captures,
            is_plain,
        }
    }

    fn conversion(&self, field: Name) -> Option<Conversion> {
        *self.conversions.get(field.0)?
    }
}

impl Grok {
    fn apply(&self, run: &mut Context) -> Outcome {
        let mut matched = false;
        for (field, matchers) in &self.matches {
            match run.record.read(*field) {
                Some(value) if run.record.is_array(value) => {
                    for item in run.record.items(value) {
                        matched |= self.try_patterns(matchers, item, run)?;
                    }
                }
                Some(value) => matched |= self.try_patterns(matchers, value, run)?,
                None => {}
            }
            if matched && self.break_on_match {
                break;
            }
        }
        Ok(matched)
    }

    fn try_patterns(&self, matchers: &[Matcher], value: Value, run: &mut Context) -> Outcome {
        let mut matched = false;
        for matcher in matchers {
            let start = run.record.entries.len();
            if matcher.extractor.extract(value, run)? {
                self.settle(matcher, start, run)?;
                matched = true;
                if self.break_on_match {
                    break;
                }
            }
        }
        Ok(matched)
    }

    /// Converts the captures, which are the entries from `start` on, and joins them to any values that their fields had.
    fn settle(&self, matcher: &Matcher, start: usize, run: &mut Context) -> Result<(), Reject> {
        let record = &mut *run.record;
        let (Extractor { captures, keep_empty, .. }, spans) = (&matcher.extractor, &run.scratch.spans);
        let took = |group| spans.get(group).is_some_and(|span| *keep_empty || !span.is_empty());
        let found = captures.iter().zip(&matcher.of_captures).filter(|((group, _), _)| took(*group));
        for (index, (_, conversion)) in (start..record.entries.len()).zip(found) {
            let value = record.entries[index].1;
            record.entries[index].1 = match conversion {
                Conversion::IntPrefix => record.leading_integer(value),
                Conversion::FloatPrefix => record.leading_float(value),
                _ => continue,
            };
        }
        if matcher.is_plain && record.entries[..start].iter().all(|(name, _)| matcher.conversion(*name).is_none()) {
            return Ok(());
        }
        for (name, value) in record.entries.split_off(start) {
            if self.overwrite.contains(&name) {
                record.write(name, value)
            } else {
                record.append(name, value)
            }
            record.check_room(0, 0)?;
        }
        Ok(())
    }
}
