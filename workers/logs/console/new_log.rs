//! The definitions that a new log needs.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::preview::Found;
use crate::console::Posted;
use crate::workers::logs::log_type::{LogType, Multiline};
use crate::workers::logs::parse::LogTypes;
use crate::workers::logs::search::{self, operations};
use crate::workers::logs::stream;
use crate::{Bundle, DefinitionId, Node, Problem, check_name};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewLog {
    /// The name of the node on the machine that writes the log.
    host: String,
    /// The directory that holds the files. The node's `files.allow` setting must cover it.
    #[schemars(example = &"/var/log/nginx")]
    path: String,
    /// A file's name, or a glob. Their rotations are followed too.
    file_pattern: String,
    /// How the lines are parsed. Leave it empty to have it recognised from the files.
    #[schemars(example = &"nginx-access")]
    pub(super) log_type: Option<String>,
    /// Whether an event is one line, or can be several, as a stack trace is.
    #[schemars(extend("default" = "as the log type says"))]
    lines: Option<Lines>,
    /// For multi-line events: a grok pattern for the line that begins one, if the log type has none that fits.
    #[schemars(example = &"^%{TIMESTAMP_ISO8601}")]
    first_line: Option<String>,
    /// Names the log's stream and its tasks. Give the same one for each host that writes this log.
    #[schemars(example = &"shop")]
    pub(super) stream: String,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
enum Lines {
    #[serde(rename = "single-line")]
    Single,
    #[serde(rename = "multi-line")]
    Multi,
}

impl NewLog {
    /// The form as it stands while it is being filled in, once it names some files.
    pub(super) fn draft(posted: &Posted) -> Option<Self> {
        let text = |name| posted.get(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        Some(Self {
            host: text("host")?,
            path: text("path")?,
            file_pattern: text("filePattern")?,
            log_type: text("logType"),
            lines: serde_json::from_value(json!(text("lines"))).ok().flatten(),
            first_line: posted.get("firstLine").filter(|text| !text.is_empty()).map(str::to_owned),
            stream: text("stream").unwrap_or_default(),
        })
    }

    /// The log's files. `None` if they are on another node.
    pub(super) async fn find(&self, node: &Node) -> Result<Option<Found>, Problem> {
        let glob = self.files()?;
        if self.host.trim() != node.name() {
            return Ok(None);
        }
        Found::at(node, self.path.trim(), &glob).await.map(Some)
    }

    /// The name of the log type that was chosen, or else recognised.
    pub(super) fn chosen<'a>(&'a self, found: Option<&Found>) -> Result<&'a str, Problem> {
        match &self.log_type {
            Some(name) => Ok(name.trim()),
            None => found.unwrap_or(&Found::default()).log_type(),
        }
    }

    /// None of them may replace one that is stored.
    pub(super) async fn definitions(&self, node: &Node, chosen: &str) -> Result<Bundle, Problem> {
        let (host, name) = (self.host.trim(), self.stream.trim());
        check_name(host).map_err(|problem| problem.within("host"))?;
        check_name(name).map_err(|problem| problem.within("stream"))?;
        let files = self.files()?;
        let variant = self.variant(node, chosen).await?;
        let log_type = if variant.is_some() { name } else { chosen };

        // A task must stay with the streams or the index that lie on one node's disk.
        let is_cluster = !node.settings().is_embedded();
        if !is_cluster && host != node.name() {
            return Err(Problem::new("host", format!("without ZooKeeper there is one node, `{}`", node.name())));
        }
        let with_streams = (is_cluster && stream::of(node).is_embedded()).then_some(host);
        let with_index = with_streams.or((is_cluster && search::is_embedded(node.settings())).then_some(node.name()));

        let (on_host, parsed) = (format!("{name}-{host}"), format!("{name}-parsed"));
        let shared = if with_streams.is_some() { &on_host } else { name };
        let task = |run_on: Option<&str>, mut table: Value| {
            table["logType"] = json!(log_type);
            if let Some(node) = run_on {
                table["runOn"] = json!([node]);
            }
            table
        };
        let collect =
            task(is_cluster.then_some(host), json!({ "from": { "files": [files] }, "to": { "stream": name } }));
        let etl = task(with_streams, json!({ "from": { "stream": name }, "to": { "stream": parsed } }));
        let index = task(with_index, json!({ "from": { "stream": parsed } }));
        let mut tasks = vec![(DefinitionId::task("collect", if is_cluster { &on_host } else { name }), collect)];
        for (group, table) in [("etl", etl), ("index", index)] {
            // Another host's form may have made it, and an operator may have tuned it since.
            let id = DefinitionId::task(group, shared);
            let reads_the_same = |stored: &Value| ["logType", "from"].iter().all(|key| stored[key] == table[key]);
            match node.catalog().read(&id).await.ok().map(|stored| stored.definition).filter(reads_the_same) {
                None => tasks.push((id, table)),
                Some(stored) if stored["to"]["stream"] != parsed => break,
                Some(_) => {}
            }
        }
        let all = variant.map(|variant| (DefinitionId::of::<LogTypes>(name), json!(variant))).into_iter().chain(tasks);
        Ok(all.fold(Bundle::default(), |bundle, (id, table)| bundle.with(id.clone(), table).expecting(id, 0)))
    }

    fn files(&self) -> Result<String, Problem> {
        let (directory, pattern) = (self.path.trim(), self.file_pattern.trim());
        if Path::new(directory).is_relative() {
            return Err(Problem::new("path", "give an absolute path, such as `/var/log/nginx`"));
        }
        if Path::new(pattern).is_absolute() {
            return Err(Problem::new("filePattern", "give a name within the directory, such as `*.log`"));
        }
        Ok(format!("{}/{pattern}", directory.trim_end_matches('/')))
    }

    /// Lines are joined by the log type. If the chosen one joins them otherwise, this log gets a copy of its own.
    pub(super) async fn variant(&self, node: &Node, name: &str) -> Result<Option<LogType>, Problem> {
        let chosen = operations::log_type(node, name).map_err(|error| Problem::new("logType", error))?;
        let joins = async |log_type: &LogType, field: &str| {
            let compiled = operations::compile(node, log_type.clone()).await;
            compiled.map(|compiled| compiled.boundary().is_some()).map_err(|error| Problem::new(field, error))
        };
        let multiline = match (self.lines, &self.first_line, joins(&chosen, "logType").await?) {
            (Some(Lines::Single), Some(_), _) => {
                return Err(Problem::new("firstLine", "this is for multi-line events only"));
            }
            (_, Some(start), _) => Some(Multiline { start: start.clone(), ..Multiline::default() }),
            (Some(Lines::Multi), None, false) => {
                return Err(Problem::new(
                    "firstLine",
                    format!("`{name}` does not say where an event begins; say it here"),
                ));
            }
            (Some(Lines::Single), None, true) => None,
            _ => return Ok(None),
        };
        let variant = LogType { extends: None, multiline, ..chosen.completed()? };
        if joins(&variant, "firstLine").await? != variant.multiline.is_some() {
            return Err(Problem::new("lines", format!("the morphline of `{name}` joins lines itself")));
        }
        if LogType::built_in(self.stream.trim()).is_some() {
            let message =
                "this log needs a log type of its own, named after the stream, and a built-in one has that name";
            return Err(Problem::new("stream", message));
        }
        Ok(Some(variant))
    }
}
