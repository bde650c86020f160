//! The `prune` filter, which removes outermost fields by their names or their values.

use std::collections::HashSet;

use super::{Action, Builder, Context, Options, Status, filter};
use crate::workers::logs::parse::engine::Outcome;
use crate::workers::logs::parse::logstash::event::METADATA;
use crate::workers::logs::parse::logstash::template::{FieldTemplate, RegexTemplate, Template};
use crate::workers::logs::parse::regex::Subject;

/// The names of fields whose references were left unresolved.
const DEFAULT_BLACKLIST: &str = r"%\{[^}]+\}";

/// What stays is what matches if `keeps_matches`, and otherwise what does not.
struct Rule {
    /// The field whose values are tested. Without one, the names of all fields are.
    field: Option<FieldTemplate>,
    regex: RegexTemplate,
    keeps_matches: bool,
}

pub(super) fn prune(options: &Options, builder: &mut Builder) -> Option<Action> {
    let (interpolate, mut rules) = (options.flag("interpolate", false), Vec::new());
    let lists = [("whitelist", &[][..], true), ("blacklist", &[DEFAULT_BLACKLIST], false)];
    for (list, default, keeps_matches) in lists {
        let (names_key, values_key) = (format!("{list}_names"), format!("{list}_values"));
        let names: Vec<_> = options.texts_or(&names_key, default).iter().map(|name| format!("(?:{name})")).collect();
        let by_name = (!names.is_empty()).then(|| (&names_key, None, names.join("|")));
        let by_value = options.text_pairs(&values_key).into_iter();
        for (key, field, source) in
            by_value.map(|(field, source)| (&values_key, Some(field), source.to_owned())).chain(by_name)
        {
            let source = if interpolate { builder.template(options, key, &source) } else { Template::plain(&source) };
            let field = field.map(|field| match interpolate {
                true => builder.field_template(options, key, field),
                false => FieldTemplate::Fixed(builder.field(field)),
            });
            rules.extend(options.check(key, RegexTemplate::new(source)).map(|regex| Rule {
                field,
                regex,
                keeps_matches,
            }));
        }
    }
    filter(options, builder, &["_pruneerror"], move |run| {
        Ok(if apply(&rules, run)? { Status::Succeeded } else { Status::Failed })
    })
}

/// False if the event makes a pattern invalid. Nothing changes until every rule has seen the event as it came.
fn apply(rules: &[Rule], run: &mut Context) -> Outcome {
    let (record, spans) = (&mut *run.record, &mut run.scratch.spans);
    let (mut removed, mut rejected_items) = (HashSet::new(), Vec::<(_, _, Vec<bool>)>::new());
    for Rule { field, regex, keeps_matches } in rules {
        let mut slot = None;
        let Some(regex) = regex.resolve(record, &mut slot) else { return Ok(false) };
        let mut rejects = |text: &str| regex.find(Subject::new(text), spans).map(|found| found != *keeps_matches);
        let Some(field) = field.as_ref().map(|field| field.resolve(record)) else {
            for &(name, _) in &record.entries {
                let outermost = record.names.ancestors(name).last().unwrap_or(name);
                if outermost != METADATA && rejects(&record.names.texts[outermost.0])? {
                    removed.insert(outermost);
                }
            }
            continue;
        };
        let Some(value) = record.read(field) else { continue };
        let verdicts = record.items(value).into_iter().map(|item| rejects(record.text(item)));
        let verdicts: Vec<_> = verdicts.collect::<Result<_, _>>()?;
        match rejected_items.iter_mut().find(|(known, ..)| *known == field) {
            Some((_, _, earlier)) => earlier.iter_mut().zip(verdicts).for_each(|(old, new)| *old |= new),
            None => rejected_items.push((field, value, verdicts)),
        }
    }
    for (field, value, verdicts) in rejected_items.into_iter().filter(|(.., verdicts)| verdicts.contains(&true)) {
        let kept: Vec<_> = record
            .items(value)
            .into_iter()
            .zip(verdicts)
            .filter(|(_, rejected)| !rejected)
            .map(|(item, _)| item)
            .collect();
        if kept.is_empty() {
            record.delete(field);
        } else {
            let kept = record.keep_array(&kept);
            record.write(field, kept);
        }
    }
    let names = &record.names;
    record.entries.retain(|(name, _)| !removed.contains(&names.ancestors(*name).last().unwrap_or(*name)));
    Ok(true)
}
