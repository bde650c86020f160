//! Where a task reads and writes, and whether that can work.

use std::collections::BTreeMap;
use std::path::Component;

use regex::Regex;
use serde_json::Value;

use super::config::{Collect, Etl, Index, TaskConfig};
use super::topology::stream_of;
use crate::workers::logs::event::AddedFields;
use crate::workers::logs::files::Access;
use crate::workers::logs::files::Patterns;
use crate::workers::logs::pipeline::{Destination, MOST_PARTITIONS};
use crate::workers::logs::{network, search, stream};
use crate::{Problem, Settings, ValidationContext};

/// A task's table, in the terms that all three groups share.
pub(crate) struct Route {
    pub from: InputSpec,
    pub to: Destination,
    pub event_bytes: usize,
    pub threads: usize,
    pub add: AddedFields,
}

/// What a task reads.
pub(crate) enum InputSpec {
    Files {
        patterns: Patterns,
        start_at_end: bool,
        path_pattern: Option<Regex>,
    },
    Stdin,
    /// A stream of text to parse.
    Text(String),
    /// A stream of parsed events.
    Events(String),
}

impl Route {
    pub fn check(&self, context: &ValidationContext) -> Result<(), Problem> {
        for (key, name) in self.streams() {
            stream::check_name(name).map_err(|why| Problem::new(key, why))?;
        }
        self.check_output()?;
        match context.partitions() {
            2.. if self.input_stream().is_none() => {
                return Err(Problem::new(
                    "partitions",
                    "only a task that reads a stream can have several; use `threads`",
                ));
            }
            ..=MOST_PARTITIONS => {}
            _ => return Err(Problem::new("partitions", format!("a log task has at most {MOST_PARTITIONS}"))),
        }
        // Tasks that are already stored keep running.
        if context.is_changed() {
            self.check_payloads(context)?;
        }
        let Some(settings) = context.settings() else { return Ok(()) };
        if let Some(access) = context.state::<Access>().filter(|_| context.runs_here()) {
            self.check_access(&access)?;
        }
        if settings.is_embedded() { Ok(()) } else { self.check_placement(settings, context) }
    }

    pub fn input_stream(&self) -> Option<&str> {
        match &self.from {
            InputSpec::Text(name) | InputSpec::Events(name) => Some(name),
            InputSpec::Files { .. } | InputSpec::Stdin => None,
        }
    }

    /// Each stream, with the key that names it.
    fn streams(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let from = self.input_stream().map(|name| ("from.stream", name));
        let to = match &self.to {
            Destination::RawStream(name) | Destination::Stream(name) => Some(("to.stream", name.as_str())),
            Destination::File(_) | Destination::Index => None,
        };
        from.into_iter().chain(to)
    }

    fn check_output(&self) -> Result<(), Problem> {
        const CIRCLE: &str = "the task would read its own output";
        match (&self.from, &self.to) {
            (_, Destination::File(path))
                if path.is_relative() || path.components().any(|part| part == Component::ParentDir) =>
            {
                Err(Problem::new("to.file", "must be an absolute path without `..`"))
            }
            (InputSpec::Files { patterns, .. }, Destination::File(path)) if patterns.names(path) => {
                Err(Problem::new("to.file", format!("{CIRCLE}; write elsewhere, or add the file to `from.exclude`")))
            }
            (InputSpec::Text(from), Destination::Stream(to)) if from == to => {
                Err(Problem::new("to.stream", format!("{CIRCLE}; name another stream")))
            }
            _ => Ok(()),
        }
    }

    /// A collect task's stream holds unparsed events. So no etl task may write to it, and no index task read it.
    fn check_payloads(&self, context: &ValidationContext) -> Result<(), Problem> {
        let find = |group: &str, end: &str, stream: &str| {
            let mut tasks = context.tasks(group).into_iter();
            tasks.find(|(_, table)| stream_of(table, end) == Some(stream)).map(|(name, _)| format!("{group}/{name}"))
        };
        let unparsed = |stream: &str| {
            let input =
                (context.settings().and_then(network::syslog_stream) == Some(stream)).then(|| "inputs.syslog".into());
            input
                .or_else(|| find(Collect::GROUP, "to", stream))
                .map(|writer| format!("{writer} writes unparsed events to"))
        };
        let (key, stream, conflict, advice) = match (&self.from, &self.to) {
            (_, Destination::RawStream(stream)) => {
                let writer = find(Etl::GROUP, "to", stream).map(|task| format!("{task} writes parsed events to"));
                let reader =
                    || find(Index::GROUP, "from", stream).map(|task| format!("{task} reads parsed events from"));
                ("to.stream", stream, writer.or_else(reader), "a collect task's are unparsed, so name another stream")
            }
            (_, Destination::Stream(stream)) => {
                ("to.stream", stream, unparsed(stream), "an etl task's are parsed, so name another stream")
            }
            (InputSpec::Events(stream), _) => {
                ("from.stream", stream, unparsed(stream), "read it with an etl task that has `to.index = true`")
            }
            _ => return Ok(()),
        };
        conflict
            .map_or(Ok(()), |conflict| Err(Problem::new(key, format!("{conflict} the stream `{stream}`; {advice}"))))
    }

    fn check_access(&self, access: &Access) -> Result<(), Problem> {
        if let InputSpec::Files { patterns, .. } = &self.from {
            let checked = patterns.globs.iter().try_for_each(|glob| access.check_input(glob));
            checked.map_err(|denied| Problem::new("from.files", denied.to_string()))?;
        }
        match &self.to {
            Destination::File(path) => {
                access.check_output(path).map_err(|denied| Problem::new("to.file", denied.to_string()))
            }
            _ => Ok(()),
        }
    }

    /// A collector that was not told of the broker would fill a stream on its own disk, and seem to work.
    fn check_readers(&self, settings: &Settings) -> Result<(), Problem> {
        if settings.runs(Etl::GROUP) || !matches!(self.to, Destination::RawStream(_)) {
            return Ok(());
        }
        let name = settings.name();
        let message = format!(
            "node {name}'s streams are on its own disk, and it runs no etl task to read them; give it [rabbitmq] settings"
        );
        Err(Problem::new("to.stream", message))
    }

    /// A writer and a reader that are alone on different nodes would each use a stream of their own, and seem to work.
    fn check_same_node(&self, node: &str, settings: &Settings, context: &ValidationContext) -> Result<(), Problem> {
        let nodes_at = |end: &str, stream: &str| {
            let mut nodes = BTreeMap::new();
            for group in [Collect::GROUP, Etl::GROUP, Index::GROUP] {
                let tasks = context.tasks(group).into_iter().filter(|(_, table)| stream_of(table, end) == Some(stream));
                let node = |table: &Value| table["runOn"][0].as_str().map(str::to_owned);
                nodes.extend(tasks.filter_map(|(name, table)| Some((node(&table)?, format!("{group}/{name}")))));
            }
            nodes
        };
        for (key, stream) in self.streams() {
            let (own_end, other_end) = if key == "from.stream" { ("from", "to") } else { ("to", "from") };
            let (own, others) = (nodes_at(own_end, stream), nodes_at(other_end, stream));
            let stranded = others.iter().find(|(other, _)| !own.contains_key(*other));
            let Some((other, task)) = stranded.filter(|_| !others.contains_key(node)) else { continue };
            let message = format!(
                "{task} uses the stream `{stream}` on node {other}, and an embedded stream is out of other nodes' \
                 sight; name the same node in both tasks, or give the nodes [rabbitmq] settings"
            );
            // A node that runs neither task cannot know the settings of those that do.
            if [node, other].contains(&settings.name()) {
                return Err(Problem::new("runOn", message));
            }
            context.warn(message);
        }
        Ok(())
    }

    /// Under ZooKeeper, a task can move, and must then find its files, streams and index where it left them.
    fn check_placement(&self, settings: &Settings, context: &ValidationContext) -> Result<(), Problem> {
        if context.runs_here() && stream::is_embedded(settings) {
            self.check_readers(settings)?;
        }
        if let [node] = context.run_on() {
            let is_local = context.is_changed() && stream::is_embedded(settings);
            return if is_local { self.check_same_node(node, settings, context) } else { Ok(()) };
        }
        let embedded = if self.streams().next().is_some() && stream::is_embedded(settings) {
            Some(("streams are", "rabbitmq", " for all the tasks of a stream"))
        } else {
            (matches!(self.to, Destination::Index) && search::is_embedded(settings)).then_some((
                "index is",
                "opensearch",
                "",
            ))
        };
        if let Some((part, section, scope)) = embedded {
            let name = settings.name();
            let message = format!(
                "node {name}'s {part} on its own disk, out of other nodes' sight; \
                 give the nodes [{section}] settings, or name one node{scope}, as in runOn = [\"{name}\"]"
            );
            // A node that will not run the task cannot know the settings of those that will.
            if context.runs_here() || context.run_on().is_empty() {
                return Err(Problem::new("runOn", message));
            }
            context.warn(message);
        }
        let uses_files = matches!(self.from, InputSpec::Files { .. }) || matches!(self.to, Destination::File(_));
        if uses_files && context.run_on().is_empty() {
            context.warn("it has no `runOn`, so any node may run it, and they must all see the same files");
        }
        Ok(())
    }
}
