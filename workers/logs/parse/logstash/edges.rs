//! The steps around a pipeline's filters: one supplies what Logstash's inputs add, and one readies the event to leave.

use std::collections::HashMap;

use super::builder::Builder;
use super::event::METADATA;
use crate::workers::logs::log_type::{FieldType, dotted};
use crate::workers::logs::parse::engine::{Action, SourceText, step};
use crate::workers::logs::parse::json;
use crate::workers::logs::parse::record::{Name, Record, Value};

type Supply = for<'a> fn(&SourceText<'a>) -> &'a str;

/// Fields that Logstash's inputs set. An event has them in `@host`, `@file` and `@raw`, so they are lent only to a
/// pipeline that reads them.
const SUPPLIED: [(&str, Supply); 8] = [
    ("host", |source| source.host),
    ("[host][name]", |source| source.host),
    ("[host][hostname]", |source| source.host),
    ("[@metadata][host]", |source| source.host),
    ("path", |source| source.file),
    ("[log][file][path]", |source| source.file),
    ("[@metadata][path]", |source| source.file),
    ("[event][original]", |source| source.text),
];

/// The step before the input, which also lends the fields that the task adds, and the step after them. `nested` events have objects, and others
/// have dotted names, by which their fields are typed.
pub(super) fn compile(builder: &mut Builder, nested: bool) -> (Action, Action) {
    let mut supplied = SUPPLIED.map(|(field, supply)| (builder.name(None, field), supply)).to_vec();
    supplied.retain(|(field, _)| builder.expected.contains(field));
    let lent = supplied.clone();
    let expected = builder.expected.iter().map(|field| (builder.program.names.texts[field.0].to_string(), *field));
    let expected: HashMap<_, _> = expected.collect();
    let first = step(move |run| {
        run.scratch.lent.clear();
        for (field, supply) in &supplied {
            let value = run.record.keep(supply(&run.source), false);
            run.record.write(*field, value);
            run.scratch.lent.push(value);
        }
        for (name, text) in run.source.added {
            expected.get(name).inspect(|field| run.record.write_text(**field, text));
        }
        Ok(true)
    });
    let typed = if nested { Vec::new() } else { typed_fields(builder) };
    let last = step(move |run| {
        let record = &mut *run.record;
        for ((field, _), held) in lent.iter().zip(&run.scratch.lent) {
            if record.values(*field).any(|value| value == *held) {
                record.clear(*field);
            }
        }
        record.delete(METADATA);
        if !nested {
            flatten(record, &typed);
        } else if record.entries.iter().any(|(name, _)| record.names.parent(*name).is_some()) {
            nest(record);
        }
        record.check_room(0, 0).map(|()| true)
    });
    (first, last)
}

/// Each field whose type follows from the filters, that type, and the field for a value that does not fit it.
fn typed_fields(builder: &mut Builder) -> Vec<(Name, FieldType, Name)> {
    let (declared, program) =
        (Vec::from_iter(builder.log_type.fields.keys().map(|name| dotted(name))), &mut builder.program);
    let mut typed = Vec::new();
    for &(name, field_type) in &program.outputs {
        let text = program.names.texts[name.0].to_string();
        if !matches!(field_type, FieldType::Keyword | FieldType::Text) && !declared.contains(&text) {
            typed.push((program.names.dotted(name), field_type, program.names.intern(&format!("{text}_text"))));
        }
    }
    typed
}

fn flatten(record: &mut Record, typed: &[(Name, FieldType, Name)]) {
    for index in 0..record.entries.len() {
        let (name, value) = record.entries[index];
        let name = record.names.dotted(name);
        let unfit = typed.iter().find(|(field, field_type, _)| *field == name && !fits(record, value, *field_type));
        record.entries[index].0 = unfit.map_or(name, |(.., other)| *other);
    }
}

/// A filter that fails leaves text where a number was expected, and that must not cost the event.
fn fits(record: &Record, value: Value, field_type: FieldType) -> bool {
    let is_valid = |text: &str| match field_type {
        _ if matches!(text, "" | "-") => true,
        FieldType::Long => text.parse::<i64>().is_ok(),
        FieldType::Double => text.parse().is_ok_and(f64::is_finite),
        FieldType::Boolean => text.parse::<bool>().is_ok(),
        FieldType::Ip => text.parse::<std::net::IpAddr>().is_ok(),
        _ => {
            text.len() <= 30
                && text.starts_with(|first: char| first.is_ascii_digit())
                && text.ends_with('Z')
                && text.parse::<jiff::Timestamp>().is_ok()
        }
    };
    let is_valid_json = |json: &str| json == "null" || is_valid(&json::string(json).unwrap_or(json.into()));
    match record.text(value) {
        text if !value.is_json => is_valid(text),
        json => json::items(json).map_or_else(|| is_valid_json(json), |mut items| items.all(is_valid_json)),
    }
}

/// Puts each object together, as one value.
fn nest(record: &mut Record) {
    let entries = std::mem::take(&mut record.entries);
    for (member, entries) in record.by_member(None, &entries) {
        let inside: Vec<_> = entries.iter().copied().filter(|(name, _)| *name != member).collect();
        let has_value = entries.iter().any(|(name, value)| *name == member && !record.is_vacant(*value));
        if inside.is_empty() || has_value {
            entries.into_iter().for_each(|(name, value)| record.push(record.names.dotted(name), value));
        } else {
            let object = record.keep_object(Some(member), &inside);
            record.push(member, object);
        }
    }
}
