//! The tables of `collect`, `etl` and `index` tasks.

use std::num::NonZeroU8;
use std::path::PathBuf;

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::route::{InputSpec, Route};
use crate::Problem;
use crate::workers::logs::event::AddedFields;
use crate::workers::logs::files::{Exclude, Glob, Patterns};
use crate::workers::logs::frame::DEFAULT_EVENT_BYTES;
use crate::workers::logs::pipeline::Destination;

const EVENT_BYTES: std::ops::RangeInclusive<usize> = 64..=8 << 20;
const MOST_THREADS: u8 = 64;
const MOST_ADDED_BYTES: usize = 4096;

/// The table of one group's tasks.
pub(crate) trait TaskConfig: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const GROUP: &'static str;
    const READS_STREAMS: bool = true;

    /// `None` if each file's is to be recognised.
    fn log_type(&self) -> Option<&str>;

    fn route(&self) -> Result<Route, Problem>;
}

/// Reads log files on the hosts that write them, and publishes their events to a stream, unparsed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Collect {
    /// The log type, which says how lines join into events.
    log_type: String,
    from: Input,
    to: Stream,
    /// Fields for every event, such as `{ env = "prod" }`.
    #[serde(default)]
    add: AddedFields,
}

/// Parses events from files or a stream, and writes them to the index, a stream or a file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Etl {
    /// The log type that parses the events. Without one, each file's is recognised.
    log_type: Option<String>,
    from: Input,
    to: Output,
    /// Fields for every event, such as `{ env = "prod" }`.
    #[serde(default)]
    add: AddedFields,
    /// How many threads parse. The default is 1; the order of events is kept with any number.
    threads: Option<NonZeroU8>,
}

/// Writes the events that an etl task has put in a stream to the index.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Index {
    /// The log type that parsed the events.
    log_type: String,
    from: Stream,
    /// Fields for every event, such as `{ env = "prod" }`.
    #[serde(default)]
    add: AddedFields,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Stream {
    /// The stream's name.
    stream: String,
}

/// What to read.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Input {
    /// Paths or globs, such as `/var/log/shop/*.log`. Their rotations are followed too.
    #[serde(default)]
    files: Vec<String>,
    /// Globs for files to leave out. One without a `/` is matched against the file's name.
    #[serde(default)]
    exclude: Vec<String>,
    /// Where a new task starts in the files that are already there. The default is `beginning`.
    start: Option<Start>,
    /// An event is cut at this size, and flagged. The default is 1048576.
    max_event_bytes: Option<usize>,
    /// A regular expression for a file's path, whose named groups become fields.
    path_pattern: Option<String>,
    /// For an etl task, the standard input of a node that was started with `--tail -`.
    #[serde(default)]
    stdin: bool,
    /// For an etl task, a stream to read instead of files.
    stream: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Start {
    Beginning,
    End,
}

/// Where to write: one of these.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Output {
    /// The search index.
    #[serde(default)]
    index: bool,
    /// A stream, for an index task to read.
    stream: Option<String>,
    /// A file, to which each event is appended as a line of JSON.
    file: Option<PathBuf>,
}

impl TaskConfig for Collect {
    const GROUP: &'static str = "collect";
    const READS_STREAMS: bool = false;

    fn log_type(&self) -> Option<&str> {
        Some(&self.log_type)
    }

    fn route(&self) -> Result<Route, Problem> {
        if self.from.stream.is_some() || self.from.files.is_empty() {
            return Err(Problem::new("from", "a collect task reads files: give `from.files`, and no `from.stream`"));
        }
        self.from.route(Destination::RawStream(self.to.stream.clone()), 1, &self.add)
    }
}

impl TaskConfig for Etl {
    const GROUP: &'static str = "etl";

    fn log_type(&self) -> Option<&str> {
        self.log_type.as_deref()
    }

    fn route(&self) -> Result<Route, Problem> {
        let to = match &self.to {
            Output { index: true, stream: None, file: None } => Destination::Index,
            Output { index: false, stream: Some(name), file: None } => Destination::Stream(name.clone()),
            Output { index: false, stream: None, file: Some(path) } => Destination::File(path.clone()),
            _ => return Err(Problem::new("to", "give exactly one of `to.index = true`, `to.stream` and `to.file`")),
        };
        if self.log_type.is_none() && (self.from.stream.is_some() || self.to.stream.is_some()) {
            return Err(Problem::new("logType", "a task that reads or writes a stream must name its log type"));
        }
        match self.threads.map_or(1, NonZeroU8::get) {
            threads @ ..=MOST_THREADS => self.from.route(to, threads.into(), &self.add),
            _ => Err(Problem::new("threads", format!("must be from 1 to {MOST_THREADS}"))),
        }
    }
}

impl TaskConfig for Index {
    const GROUP: &'static str = "index";

    fn log_type(&self) -> Option<&str> {
        Some(&self.log_type)
    }

    fn route(&self) -> Result<Route, Problem> {
        let from = InputSpec::Events(self.from.stream.clone());
        Ok(Route {
            from,
            to: Destination::Index,
            event_bytes: DEFAULT_EVENT_BYTES,
            threads: 1,
            add: checked(&self.add)?,
        })
    }
}

impl Input {
    fn route(&self, to: Destination, threads: usize, add: &AddedFields) -> Result<Route, Problem> {
        let event_bytes = self.max_event_bytes.unwrap_or(DEFAULT_EVENT_BYTES);
        if !EVENT_BYTES.contains(&event_bytes) {
            let (least, most) = EVENT_BYTES.into_inner();
            return Err(Problem::new("from.maxEventBytes", format!("must be from {least} to {most}")));
        }
        let has_file_keys = !self.exclude.is_empty() || self.start.is_some() || self.path_pattern.is_some();
        let from = match (!self.files.is_empty(), &self.stream, self.stdin) {
            (true, None, false) => InputSpec::Files {
                patterns: self.patterns()?,
                start_at_end: self.start == Some(Start::End),
                path_pattern: self.path_pattern.as_deref().map(path_pattern).transpose()?,
            },
            (false, Some(_), false) | (false, None, true) if has_file_keys => {
                return Err(Problem::new("from", "`exclude`, `start` and `pathPattern` go with `files` only"));
            }
            (false, Some(name), false) => InputSpec::Text(name.clone()),
            (false, None, true) => InputSpec::Stdin,
            _ => return Err(Problem::new("from", "give exactly one of `from.files`, `from.stream` and `from.stdin`")),
        };
        Ok(Route { from, to, event_bytes, threads, add: checked(add)? })
    }

    fn patterns(&self) -> Result<Patterns, Problem> {
        let globs = self.files.iter().map(|text| Glob::new(text)).collect::<Result<_, _>>();
        let excludes = self.exclude.iter().map(|text| Exclude::new(text)).collect::<Result<_, _>>();
        Ok(Patterns {
            globs: globs.map_err(|error| Problem::new("from.files", error.to_string()))?,
            excludes: excludes.map_err(|error| Problem::new("from.exclude", error.to_string()))?,
        })
    }
}

fn path_pattern(source: &str) -> Result<Regex, Problem> {
    let problem = |message: String| Problem::new("from.pathPattern", message);
    let pattern = Regex::new(source).map_err(|error| problem(error.to_string()))?;
    if pattern.capture_names().flatten().next().is_none() {
        return Err(problem("it names no field; write a group such as (?<app>[^/]+)".into()));
    }
    pattern.capture_names().flatten().try_for_each(check_field_name).map_err(problem)?;
    Ok(pattern)
}

fn checked(add: &AddedFields) -> Result<AddedFields, Problem> {
    add.keys().try_for_each(|name| check_field_name(name)).map_err(|message| Problem::new("add", message))?;
    if add.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MOST_ADDED_BYTES {
        return Err(Problem::new("add", format!("its names and values may come to {MOST_ADDED_BYTES} bytes")));
    }
    Ok(add.clone())
}

/// Names that begin with `@` or `_` are hotseat's own.
fn check_field_name(name: &str) -> Result<(), String> {
    if name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-')) {
        return Ok(());
    }
    Err(format!("`{name}` cannot name a field; begin with a letter, and use only letters, digits, `_` and `-`"))
}
