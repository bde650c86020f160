//! The tables of `collect`, `etl` and `index` tasks.

use std::num::NonZeroU8;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::route::{InputSpec, Route};
use crate::Problem;
use crate::workers::logs::files::{Exclude, Glob, Patterns};
use crate::workers::logs::frame::DEFAULT_EVENT_BYTES;
use crate::workers::logs::pipeline::Destination;

const EVENT_BYTES: std::ops::RangeInclusive<usize> = 64..=8 << 20;
const MOST_THREADS: u8 = 64;

/// The table of one group's tasks.
pub(crate) trait Table: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const GROUP: &'static str;
    const READS_STREAMS: bool = true;

    fn log_type(&self) -> &str;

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
}

/// Parses events from files or a stream, and writes them to the index, a stream or a file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Etl {
    /// The log type that parses the events.
    log_type: String,
    from: Input,
    to: Output,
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

impl Table for Collect {
    const GROUP: &'static str = "collect";
    const READS_STREAMS: bool = false;

    fn log_type(&self) -> &str {
        &self.log_type
    }

    fn route(&self) -> Result<Route, Problem> {
        if self.from.stream.is_some() || self.from.files.is_empty() {
            return Err(Problem::new("from", "a collect task reads files: give `from.files`, and no `from.stream`"));
        }
        self.from.route(Destination::RawStream(self.to.stream.clone()), 1)
    }
}

impl Table for Etl {
    const GROUP: &'static str = "etl";

    fn log_type(&self) -> &str {
        &self.log_type
    }

    fn route(&self) -> Result<Route, Problem> {
        let to = match &self.to {
            Output { index: true, stream: None, file: None } => Destination::Index,
            Output { index: false, stream: Some(name), file: None } => Destination::Stream(name.clone()),
            Output { index: false, stream: None, file: Some(path) } => Destination::File(path.clone()),
            _ => return Err(Problem::new("to", "give exactly one of `to.index = true`, `to.stream` and `to.file`")),
        };
        match self.threads.map_or(1, NonZeroU8::get) {
            threads @ ..=MOST_THREADS => self.from.route(to, threads.into()),
            _ => Err(Problem::new("threads", format!("must be from 1 to {MOST_THREADS}"))),
        }
    }
}

impl Table for Index {
    const GROUP: &'static str = "index";

    fn log_type(&self) -> &str {
        &self.log_type
    }

    fn route(&self) -> Result<Route, Problem> {
        let from = InputSpec::Events(self.from.stream.clone());
        Ok(Route { from, to: Destination::Index, event_bytes: DEFAULT_EVENT_BYTES, threads: 1 })
    }
}

impl Input {
    fn route(&self, to: Destination, threads: usize) -> Result<Route, Problem> {
        let event_bytes = self.max_event_bytes.unwrap_or(DEFAULT_EVENT_BYTES);
        if !EVENT_BYTES.contains(&event_bytes) {
            let (least, most) = EVENT_BYTES.into_inner();
            return Err(Problem::new("from.maxEventBytes", format!("must be from {least} to {most}")));
        }
        let from = match (&self.stream, self.files.is_empty()) {
            (None, false) => {
                InputSpec::Files { patterns: self.patterns()?, start_at_end: self.start == Some(Start::End) }
            }
            (Some(name), true) if self.exclude.is_empty() && self.start.is_none() => InputSpec::Text(name.clone()),
            (Some(_), true) => return Err(Problem::new("from", "`exclude` and `start` go with `files`, not `stream`")),
            _ => return Err(Problem::new("from", "give exactly one of `from.files` and `from.stream`")),
        };
        Ok(Route { from, to, event_bytes, threads })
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
