//! The `readJson` and `extractJsonPaths` commands.

use super::lines::Attachment;
use super::{Builder, Built, Params, span};
use crate::workers::logs::parse::engine::control_step;
use crate::workers::logs::parse::json;
use crate::workers::logs::parse::record::{Name, Record};
use crate::workers::logs::parse::reject::{Cause, Reject};

pub(super) fn read_json(params: Params, builder: &mut Builder) -> Built {
    let attachment = Attachment::new(params, builder)?;
    params.choice("outputClass", &["com.fasterxml.jackson.databind.JsonNode", "java.util.Map"])?;
    Ok(control_step(move |run, next| {
        attachment.read(run, next, |run, body, records| {
            let mut position = 0;
            loop {
                let text = run.record.text(body);
                let Some(document) = json::documents(&text[position..]).next() else { return Ok(()) };
                let document = document.map(|document| span(text, document));
                // After a fault, the next line is the best guess at where the next document begins.
                let line_end =
                    || text[position..].trim_start().split_inclusive('\n').next().map(|line| span(text, line).end);
                position = document.as_ref().map_or_else(|_| line_end().unwrap_or(text.len()), |document| document.end);
                records.send(run, |run| {
                    let mut value = body.part(document?);
                    value.is_json = true;
                    run.record.push(attachment.body, value);
                    Ok(())
                })?;
            }
        })
    }))
}

/// Paths that share their beginnings, so that each object is taken apart once.
#[derive(Default)]
struct Paths {
    /// The fields whose paths end here.
    fields: Vec<Name>,
    by_key: Vec<(String, Paths)>,
    /// What follows a `[]`.
    each_item: Option<Box<Paths>>,
}

pub(super) fn extract_paths(params: Params, builder: &mut Builder) -> Built {
    let attachment = Attachment::new(params, builder)?;
    let flatten = params.flag("flatten", true)?;
    let mut paths = Paths::default();
    for (field, path) in params.pairs("paths")? {
        let path =
            path.text().ok_or_else(|| path.error("extractJsonPaths: a path must be a string, such as /a/b[]/c"))?;
        paths.add(path, builder.output(&field));
    }
    Ok(control_step(move |run, next| {
        attachment.read(run, next, |run, body, records| {
            records.send(run, |run| {
                if !body.is_json {
                    return Err(Reject::new(Cause::CommandFailed, "it must follow readJson"));
                }
                let document = &mut run.scratch.text;
                run.record.text(body).clone_into(document);
                paths.extract(document, run.record, flatten)
            })
        })
    }))
}

impl Paths {
    fn add(&mut self, path: &str, field: Name) {
        let path = path.trim().replace("[]", "/[]");
        // A final `[]` stands for the array itself.
        let steps = path
            .trim_end_matches('/')
            .trim_end_matches("/[]")
            .split('/')
            .map(str::trim)
            .filter(|step| !step.is_empty());
        steps.take(json::MAX_DEPTH + 1).fold(self, Self::step).fields.push(field);
    }

    fn step(&mut self, step: &str) -> &mut Self {
        if step == "[]" {
            return self.each_item.get_or_insert_default();
        }
        let index = self.by_key.iter().position(|(key, _)| key == step).unwrap_or_else(|| {
            self.by_key.push((step.to_owned(), Self::default()));
            self.by_key.len() - 1
        });
        &mut self.by_key[index].1
    }

    fn extract(&self, json: &str, record: &mut Record, flatten: bool) -> Result<(), Reject> {
        self.fields.iter().try_for_each(|field| add(record, *field, json, flatten))?;
        if let Some(paths) = &self.each_item {
            json::items(json).into_iter().flatten().try_for_each(|item| paths.extract(item, record, flatten))?;
        }
        let members = if self.by_key.is_empty() { None } else { json::members(json) }.unwrap_or_default();
        for (wanted, paths) in &self.by_key {
            if let Some((_, value)) = members.iter().rfind(|(key, _)| key == wanted) {
                paths.extract(value, record, flatten)?;
            }
        }
        Ok(())
    }
}

fn add(record: &mut Record, field: Name, json: &str, flatten: bool) -> Result<(), Reject> {
    if flatten && let Some(mut items) = json::items(json) {
        items.try_for_each(|item| add(record, field, item, flatten))?;
    } else if flatten && let Some(members) = json::members(json) {
        members.iter().try_for_each(|(_, value)| add(record, field, value, flatten))?;
    } else if json != "null" {
        record.add_json(field, json);
    }
    record.check_room(0, 0)
}
