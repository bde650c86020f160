//! Logstash filters that a user's crate writes in Rust.

use std::collections::BTreeMap;
use std::error::Error;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::builder::Builder;
use super::common::{COMMON_OPTIONS, Status, filter};
use super::event::reference;
use super::options::Options;
use crate::workers::logs::parse::engine::{Action, Verdict, catch_panic, deserialize};
use crate::workers::logs::parse::record::Record;

/// A Logstash filter of your own, in place of `ruby` or of a plugin that hotseat lacks.
///
/// The filter's options are deserialized into the type, so a mistake in them is reported with its file and line.
/// hotseat handles `add_field` and the other common options, and `tag_on_failure`. One value serves every thread, and an
/// event can pass through it again after a failover.
pub trait LogstashFilter: DeserializeOwned + Send + Sync + 'static {
    /// Inspects or changes an event. [`Verdict::Fail`], an error or a panic tags the event `_NAME_failure`, and
    /// the text of an error is kept in the field `_NAME_error`.
    fn filter(&self, event: &mut LogstashEvent<'_>) -> Result<Verdict, Box<dyn Error>>;
}

/// What a [`LogstashFilter`] works on. A field is named as in Logstash: `name`, or `[outer][inner]`.
pub struct LogstashEvent<'a>(&'a mut Record);

impl LogstashEvent<'_> {
    /// A field's value, unless it is absent. `@timestamp` is a string in RFC 3339.
    pub fn get(&mut self, field: &str) -> Option<Value> {
        let field = reference(&mut self.0.names, None, field);
        self.0.read_even_null(field).map(|value| self.0.to_json(value))
    }

    /// Sets a field, in place of whatever was in it.
    pub fn set(&mut self, field: &str, value: impl Into<Value>) {
        let (field, value) = (reference(&mut self.0.names, None, field), self.0.keep_json(&value.into()));
        self.0.write(field, value);
    }

    /// Removes a field, and any fields inside it.
    pub fn remove(&mut self, field: &str) {
        let field = reference(&mut self.0.names, None, field);
        self.0.delete(field);
    }

    /// Adds a tag, unless the event has it.
    pub fn tag(&mut self, tag: &str) {
        self.0.tag(tag);
    }
}

pub(super) type Build = fn(&Options, &mut Builder) -> Option<Action>;

/// The filters that a user's crate has added. They win over built-in ones of the same name.
#[derive(Clone, Default)]
pub(crate) struct CustomFilters(BTreeMap<String, Build>);

impl CustomFilters {
    /// # Panics
    /// If the name has been added already.
    pub fn add<F: LogstashFilter>(&mut self, name: &str) {
        let earlier = self.0.insert(name.to_owned(), build::<F>);
        assert!(earlier.is_none(), "the Logstash filter `{name}` is registered twice");
    }

    pub(super) fn get(&self, name: &str) -> Option<Build> {
        self.0.get(name).copied()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

fn build<F: LogstashFilter>(options: &Options, builder: &mut Builder) -> Option<Action> {
    let is_common = |name: &str| name == "tag_on_failure" || COMMON_OPTIONS.split(' ').any(|common| common == name);
    let own = options.attributes.iter().filter(|option| !is_common(&option.name));
    let custom = deserialize::<F>(own.map(|option| (option.name.as_str(), option.value.to_json())).collect());
    let refusal = |error| options.errors.borrow_mut().push(options.place.error(format!("{}: {error}", options.plugin)));
    let (custom, name) = (custom.map_err(refusal).ok()?, options.plugin.clone());
    filter(options, builder, &[&format!("_{name}_failure")], move |run| {
        Ok(match catch_panic(|| custom.filter(&mut LogstashEvent(run.record))) {
            Ok(Verdict::Pass) => Status::Succeeded,
            Ok(Verdict::Fail) => Status::Failed,
            Ok(Verdict::Drop) => Status::Dropped,
            Err(error) => {
                let reason = reference(&mut run.record.names, None, &format!("_{name}_error"));
                run.record.write_text(reason, &error.to_string());
                Status::Failed
            }
        })
    })
}
