//! Log types: the one source of truth for how a log is parsed and how its fields are indexed.

mod fields;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use fields::{EXTRA, FieldType, Schema, TIMESTAMP, dotted, is_inside, segments};

use crate::{Period, Problem, nearest};

/// How one kind of log is cut into events, parsed and typed. Give one of `grok`, `morphline`, `logstash`, `json` and `logfmt`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LogType {
    /// A built-in log type that supplies whatever this one leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extends: Option<String>,
    /// Grok patterns, tried in order: the first match wins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("format" = "regex"))]
    pub grok: Vec<String>,
    /// A Kite morphline file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub morphline: Option<String>,
    /// Which morphline of the file to run. The default is the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub morphline_id: Option<String>,
    /// A Logstash configuration file, or a directory of them, whose `filter` blocks are run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logstash: Option<String>,
    /// The `id`, the `type` or the number of the Logstash input whose codec, type and tags apply. The default is the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logstash_input: Option<String>,
    /// Values for the `${variables}` of a morphline or a Logstash pipeline. They override the file's own.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// Keeps the log's text in `@raw`, with whatever a morphline or a Logstash pipeline hides or removes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_original: bool,
    /// Each event is a JSON object.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub json: bool,
    /// Each event is a row of `key=value` pairs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub logfmt: bool,
    /// Grok dictionary files or directories, laid over the built-in dictionary.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    /// Grok patterns by name, laid over the dictionaries.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pattern_definitions: BTreeMap<String, String>,
    /// A grok pattern for events to drop unparsed, such as banners.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "regex"))]
    pub drop: Option<String>,
    /// Where an event's time comes from. The default is the time it was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<TimestampRule>,
    /// How lines join into events. The default is one event a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multiline: Option<Multiline>,
    /// The log is a container's. Docker's or CRI's format is unwrapped first, and the rest applies to the text inside.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub container: bool,
    /// The log's character set, such as GBK. The default is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    /// Secrets to hide as the text is read, before it is parsed or written anywhere.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mask: Vec<MaskRule>,
    /// Leaves terminal colour codes in the text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_colors: bool,
    /// The program whose way of writing control characters is to be undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escapes: Option<Escapes>,
    /// Field names for the keys of a JSON or logfmt log.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rename: BTreeMap<String, String>,
    /// Fields whose values get their standard names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub translate: BTreeMap<String, Translation>,
    /// Types by field name. A capture that is not listed takes its `:int` or `:float` suffix, else `keyword`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, FieldType>,
    /// The text of the morphline or the pipeline, and of dictionaries, by the names used for them. `apply` fills this in.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
}

/// The field that becomes `@timestamp`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct TimestampRule {
    /// The field that holds the time.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field: String,
    /// Java date patterns, `ISO8601`, `UNIX`, `UNIX_MS`, `UNIX_US`, `UNIX_NS` or `AUTO`, tried in order.
    /// The default is `ISO8601`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub formats: Vec<String>,
    /// The zone of times that name none, such as `Asia/Shanghai` or `+08:00`. The default is the reading host's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// An event whose time cannot be read gets the time it was read, and is no dead letter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

/// A secret to hide.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MaskRule {
    /// A grok pattern.
    #[schemars(extend("format" = "regex"))]
    pub pattern: String,
    /// What takes the place of each match. `$1` and `${name}` stand for the pattern's groups.
    pub with: String,
}

/// A way of writing control characters.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Escapes {
    /// `#012` for a line break.
    Rsyslog,
    /// An array of bytes for a JSON string.
    Journal,
}

/// A table of standard names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Translation {
    /// A level in English capitals: `WRN` and `警告` become `WARNING`.
    Level,
    /// The severity in a syslog priority: 11 becomes `err`.
    SyslogSeverity,
    /// The facility in a syslog priority: 11 becomes `user`.
    SyslogFacility,
}

/// How lines join into events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Multiline {
    /// A grok pattern for the first line of an event. Other lines join the event before them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(extend("format" = "regex"))]
    pub start: String,
    /// A grok pattern for a first line that always keeps the next line with it, even if that matches `start`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "regex"))]
    pub header: Option<String>,
    /// A grok pattern for a line that joins the event before it, but begins one if there is none, as a traceback does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "regex"))]
    pub trace: Option<String>,
    /// How long a file may be quiet before its last event counts as complete. The default is 1s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

static BUILT_IN: LazyLock<BTreeMap<String, LogType>> = LazyLock::new(|| {
    let mut all: BTreeMap<String, LogType> =
        toml::from_str(include_str!("built_in.toml")).expect("the built-in log types are valid");
    let shared = all["text"].pattern_definitions.clone();
    // `java` finds zones as `text` does.
    for name in ["HALF_DAY", "ZONE", "OFFSET", "ZONE_NAME"] {
        all.entry("java".into()).or_default().pattern_definitions.insert(name.into(), shared[name].clone());
    }
    // `container` finds levels and traces as `text` does.
    all.entry("container".into()).or_default().pattern_definitions = shared;
    all
});

impl LogType {
    /// The built-in log type of this name.
    pub fn built_in(name: &str) -> Option<&'static Self> {
        BUILT_IN.get(name)
    }

    /// The names of the built-in log types, sorted.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.keys().map(String::as_str)
    }

    /// The log type of this name: the `stored` one, or else a built-in one.
    pub fn resolve(
        name: &str,
        stored: Option<Self>,
        stored_names: impl FnOnce() -> Vec<String>,
    ) -> Result<Self, Problem> {
        stored.or_else(|| Self::built_in(name).cloned()).ok_or_else(|| {
            let mut names = stored_names();
            names.extend(Self::built_in_names().map(str::to_owned));
            let advice = match nearest(name, names.iter().map(String::as_str)) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("there are: {}", names.join(", ")),
            };
            Problem::new("", format!("no log type `{name}`; {advice}"))
        })
    }

    /// This log type, filled in from the one that it extends.
    pub fn completed(&self) -> Result<Self, Problem> {
        let Some(name) = &self.extends else { return Ok(self.clone()) };
        let base = Self::resolve(name, None, Vec::new).map_err(|problem| problem.within("extends"))?;
        let mut table = json!(base);
        overlay(&mut table, json!(self));
        Self::deserialize(table).map_err(|error| Problem::new("extends", error))
    }
}

/// Tables are merged key by key, and anything else is replaced.
fn overlay(base: &mut Value, over: Value) {
    match over {
        Value::Object(table) if base.is_object() => {
            table.into_iter().for_each(|(key, value)| overlay(&mut base[key], value))
        }
        other => *base = other,
    }
}
