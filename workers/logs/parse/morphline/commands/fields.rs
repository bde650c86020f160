//! Commands that set, compare and remove whole fields.

use std::collections::{BTreeSet, HashSet};

use super::{Builder, Built, ConfigError, Params};
use crate::workers::logs::log_type::dotted;
use crate::workers::logs::parse::Reject;
use crate::workers::logs::parse::engine::{Action, step};
use crate::workers::logs::parse::morphline::expression::Expression;
use crate::workers::logs::parse::record::{Name, Record, Value};
use crate::workers::logs::parse::regex::{Dialect, Mode, Regex, Spans, Subject};

/// Calls `apply` for each `field: expression` pair, until one does not pass. `replace` empties the field first.
fn pairwise(pairs: Vec<(Expression, Name)>, replace: bool, apply: fn(&mut Record, Name, &[Value]) -> bool) -> Action {
    step(move |run| {
        for (expression, field) in &pairs {
            if replace {
                run.record.clear(*field);
            }
            expression.evaluate(run.record, &mut run.scratch.values, &mut run.scratch.text)?;
            if !apply(run.record, *field, &run.scratch.values) {
                return Ok(false);
            }
        }
        run.record.check_room(0, 0).map(|()| true)
    })
}

fn assignments(params: Params, builder: &mut Builder) -> Vec<(Expression, Name)> {
    params
        .setting
        .pairs()
        .iter()
        .map(|(field, value)| (Expression::new(value, builder), builder.output(field)))
        .collect()
}

fn comparisons(params: Params, builder: &mut Builder) -> Vec<(Expression, Name)> {
    params.setting.pairs().iter().map(|(field, value)| (Expression::new(value, builder), builder.name(field))).collect()
}

fn append(record: &mut Record, field: Name, values: &[Value]) -> bool {
    values.iter().for_each(|value| record.push(field, *value));
    true
}

/// The number 200 and the string "200" differ.
fn identity(record: &Record, value: Value) -> (&str, bool) {
    (record.text(value), value.is_json)
}

pub(super) fn set_values(params: Params, builder: &mut Builder) -> Built {
    Ok(pairwise(assignments(params, builder), true, append))
}

pub(super) fn add_values(params: Params, builder: &mut Builder) -> Built {
    Ok(pairwise(assignments(params, builder), false, append))
}

pub(super) fn add_values_if_absent(params: Params, builder: &mut Builder) -> Built {
    Ok(pairwise(assignments(params, builder), false, |record, field, values| {
        let mut held: HashSet<_> = record.values(field).map(|value| identity(record, value)).collect();
        let absent: Vec<_> = values.iter().copied().filter(|value| held.insert(identity(record, *value))).collect();
        append(record, field, &absent)
    }))
}

pub(super) fn equals(params: Params, builder: &mut Builder) -> Built {
    Ok(pairwise(comparisons(params, builder), false, |record, field, values| {
        record.values(field).map(|held| identity(record, held)).eq(values.iter().map(|value| identity(record, *value)))
    }))
}

pub(super) fn contains(params: Params, builder: &mut Builder) -> Built {
    Ok(pairwise(comparisons(params, builder), false, |record, field, values| {
        record.values(field).any(|held| values.iter().any(|value| identity(record, held) == identity(record, *value)))
    }))
}

pub(super) fn remove_fields(params: Params, _: &mut Builder) -> Built {
    let names = Selection::new(params, "blacklist", "whitelist")?;
    Ok(remove_or_replace(names, None, None))
}

/// `removeValues` is `replaceValues` with no replacement.
pub(super) fn replace_values(params: Params, _: &mut Builder) -> Built {
    let names = Selection::new(params, "nameBlacklist", "nameWhitelist")?;
    let values = Selection::new(params, "valueBlacklist", "valueWhitelist")?;
    let replacement = (params.owner == "replaceValues").then(|| params.text("replacement")).transpose()?;
    Ok(remove_or_replace(names, Some(values), replacement.map(str::to_owned)))
}

fn remove_or_replace(names: Selection, values: Option<Selection>, replacement: Option<String>) -> Action {
    step(move |run| {
        let (record, spans) = (&mut *run.record, &mut run.scratch.spans);
        let replacement = replacement.as_ref().map(|text| record.keep(text, false));
        let mut kept = Vec::with_capacity(record.entries.len());
        for &(name, value) in &record.entries {
            let selected = names.selects(&record.names.texts[name.0], spans)?
                && values.as_ref().map_or(Ok(true), |values| values.selects(record.text(value), spans))?;
            kept.extend(if selected { replacement } else { Some(value) }.map(|value| (name, value)));
        }
        record.entries = kept;
        Ok(true)
    })
}

/// Keeps the fields that the log type declares. With none declared there is no schema to hold to, and all stay.
pub(super) fn sanitize(params: Params, builder: &mut Builder) -> Built {
    let log_type = builder.log_type;
    if log_type.fields.is_empty() {
        return Ok(step(|_| Ok(true)));
    }
    let declared = log_type.fields.keys().chain(log_type.timestamp.as_ref().map(|rule| &rule.field));
    let known: BTreeSet<_> = declared.map(|name| dotted(name)).collect();
    let prefix = params.optional("renameToPrefix")?.filter(|prefix| !prefix.is_empty()).map(str::to_owned);
    Ok(step(move |run| {
        let Record { entries, names, .. } = &mut *run.record;
        entries.retain_mut(|(name, _)| match &prefix {
            _ if known.contains(&*names.texts[name.0]) => true,
            Some(prefix) => {
                *name = names.intern(&format!("{prefix}{}", names.texts[name.0]));
                true
            }
            None => false,
        });
        Ok(true)
    }))
}

/// Picks what its blacklist names, unless its whitelist names that too.
struct Selection {
    blacklist: Vec<Selector>,
    whitelist: Vec<Selector>,
}

impl Selection {
    fn new(params: Params, blacklist: &str, whitelist: &str) -> Result<Self, ConfigError> {
        let blacklist = if params.has(blacklist) { selectors(params, blacklist)? } else { vec![Selector::All] };
        Ok(Self { blacklist, whitelist: selectors(params, whitelist)? })
    }

    fn selects(&self, text: &str, spans: &mut Spans) -> Result<bool, Reject> {
        Ok(selects(&self.blacklist, text, spans)? && !selects(&self.whitelist, text, spans)?)
    }
}

enum Selector {
    All,
    Literal(String),
    Glob(glob::Pattern),
    Regex(Box<Regex>),
}

fn selectors(params: Params, key: &str) -> Result<Vec<Selector>, ConfigError> {
    let selector = |text: &str| match text.split_once(':') {
        None if text == "*" => Ok(Selector::All),
        Some(("literal", name)) => Ok(Selector::Literal(name.to_owned())),
        Some(("glob", glob)) => glob::Pattern::new(glob).map(Selector::Glob).map_err(|error| params.error(key, error)),
        Some(("regex", regex)) => Regex::new(regex, Dialect::Java, Mode::Whole)
            .map(|regex| Selector::Regex(Box::new(regex)))
            .map_err(|error| params.error(key, error)),
        _ => Err(params.error(key, format!("`{text}` must be `*`, or begin with `literal:`, `glob:` or `regex:`"))),
    };
    params.texts(key)?.into_iter().map(selector).collect()
}

fn selects(selectors: &[Selector], name: &str, spans: &mut Spans) -> Result<bool, Reject> {
    for selector in selectors {
        let selected = match selector {
            Selector::All => true,
            Selector::Literal(literal) => literal == name,
            Selector::Glob(glob) => glob.matches(name),
            Selector::Regex(regex) => regex.find(Subject::new(name), spans)?,
        };
        if selected {
            return Ok(true);
        }
    }
    Ok(false)
}
