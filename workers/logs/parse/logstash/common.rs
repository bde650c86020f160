//! What every filter does once its own work is done: the common options, and tags for a failure.

use super::builder::Builder;
use super::event::TAGS;
use super::options::Options;
use super::template::{FieldTemplate, Template};
use crate::workers::logs::log_type::{FieldType, TIMESTAMP};
use crate::workers::logs::parse::engine::{Action, Context, Outcome, TracedStep, step};
use crate::workers::logs::parse::record::Record;
use crate::workers::logs::parse::reject::Reject;

pub(super) const COMMON_OPTIONS: &str =
    "add_field remove_field add_tag remove_tag id enable_metric periodic_flush ecs_compatibility";

/// A trace ends after this many steps, and shows this much of each event.
const MAX_TRACED_STEPS: usize = 200;
const MAX_TRACED_BYTES: usize = 256 << 10;

/// What came of a filter's own work.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    /// The common options apply.
    Succeeded,
    /// It had nothing to do.
    Skipped,
    /// The event gets the filter's failure tags.
    Failed,
    Dropped,
}

pub(super) struct Common {
    label: String,
    add_field: Vec<(FieldTemplate, Template)>,
    remove_field: Vec<FieldTemplate>,
    add_tag: Vec<Template>,
    remove_tag: Vec<Template>,
    failure_tags: Vec<String>,
}

/// A filter that does `work`, and is tagged `failure_tags` when that fails, unless its options give other tags.
pub(super) fn filter(
    options: &Options,
    builder: &mut Builder,
    failure_tags: &[&str],
    work: impl Fn(&mut Context) -> Result<Status, Reject> + Send + Sync + 'static,
) -> Option<Action> {
    let common = Common::new(options, builder, failure_tags);
    Some(step(move |run| {
        let status = work(run)?;
        common.finish(run, status)
    }))
}

impl Common {
    pub fn new(options: &Options, builder: &mut Builder, failure_tags: &[&str]) -> Self {
        options.is_ecs();
        let mut add_field = Vec::new();
        for (field, value) in options.text_pairs("add_field") {
            let value = builder.template(options, "add_field", value);
            let field = builder.field_template(options, "add_field", field);
            if let FieldTemplate::Fixed(name) = field {
                builder.declare(name, Some(FieldType::Keyword));
            }
            add_field.push((field, value));
        }
        let remove_field = options.texts("remove_field").into_iter();
        let remove_field: Vec<_> =
            remove_field.map(|field| builder.field_template(options, "remove_field", field)).collect();
        // Other filters can fail, and then the field stays.
        for field in remove_field.iter().filter(|_| options.plugin == "mutate") {
            if let FieldTemplate::Fixed(name) = field {
                builder.forget(*name);
            }
        }
        Self {
            label: format!("{} at {}", options.plugin, options.place),
            add_field,
            remove_field,
            add_tag: builder.templates(options, "add_tag"),
            remove_tag: builder.templates(options, "remove_tag"),
            failure_tags: options.texts_or("tag_on_failure", failure_tags),
        }
    }

    /// Says whether the event goes on.
    #[inline]
    pub fn finish(&self, run: &mut Context, status: Status) -> Outcome {
        match status {
            Status::Succeeded => self.apply(run.record)?,
            Status::Failed => self.failure_tags.iter().for_each(|tag| run.record.tag(tag)),
            Status::Skipped | Status::Dropped => {}
        }
        run.record.check_room(0, 0)?;
        if run.trace.is_some() {
            trace(run, &self.label, status);
        }
        Ok(status != Status::Dropped)
    }

    fn apply(&self, record: &mut Record) -> Result<(), Reject> {
        for (field, value) in &self.add_field {
            let (field, value) = (field.resolve(record), value.value(record));
            record.append(field, value);
            record.check_room(0, 0)?;
        }
        for field in &self.remove_field {
            let field = field.resolve(record);
            record.delete(field);
            record.check_room(0, 0)?;
        }
        for tag in &self.add_tag {
            let tag = tag.value(record);
            record.append(TAGS, tag);
            record.check_room(0, 0)?;
        }
        for tag in &self.remove_tag {
            let (tag, Some(tags)) = (tag.render(record), record.read(TAGS)) else { break };
            let mut tags = record.items(tags);
            tags.retain(|held| record.text(*held) != tag);
            let tags = record.keep_array(&tags);
            record.write(TAGS, tags);
            record.check_room(0, 0)?;
        }
        Ok(())
    }
}

/// Adds the event, as it is now, to the trace.
#[cold]
fn trace(run: &mut Context, label: &str, status: Status) {
    let mut misses = run.misses.as_mut().map(|misses| std::mem::take(*misses)).unwrap_or_default();
    let Some(trace) = run.trace.as_mut().filter(|trace| trace.len() < MAX_TRACED_STEPS) else { return };
    let (record, failed) = (&mut *run.record, status == Status::Failed);
    let event = (status != Status::Dropped).then(|| {
        let mut room = MAX_TRACED_BYTES;
        let mut fits = |bytes: usize| room.checked_sub(bytes + 1).map(|left| room = left).is_some();
        let entries: Vec<_> = record.entries.iter().copied().filter(|(_, value)| fits(value.len())).collect();
        let object = record.keep_object(None, &entries);
        let mut event = record.to_json(object);
        if let (Some(time), Some(fields)) = (record.time, event.as_object_mut()) {
            fields.insert(TIMESTAMP.to_owned(), time.to_string().into());
        }
        event
    });
    misses.retain(|_| failed);
    misses.sort_by_key(|miss| std::cmp::Reverse(miss.reached));
    trace.push(TracedStep { step: label.to_owned(), failed, event, misses });
}
