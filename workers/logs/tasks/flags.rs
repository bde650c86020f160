//! The flags that the pipeline adds to `hotseat run`.

use clap::Args;
use serde_json::json;

use super::config::{Etl, Table};
use super::paths;
use crate::workers::logs::files::Glob;
use crate::{Bundle, DefinitionId, Error, Node, Settings};

#[derive(Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Follow these files into the index, as one etl task. Quote a glob, so that it covers files that come later
    #[arg(long, value_name = "GLOB", num_args = 1.., requires = "log_type", help_heading = "Logs")]
    tail: Vec<String>,
    /// The log type of the --tail files, such as nginx-access
    #[arg(long, value_name = "NAME", requires = "tail", help_heading = "Logs")]
    log_type: Option<String>,
    /// Exit once every log task has read to the end and committed
    #[arg(long, help_heading = "Logs")]
    pub(super) until_idle: bool,
}

impl Flags {
    /// The task that `--tail` stands for.
    pub fn definitions(&self, settings: &Settings) -> Result<Bundle, Error> {
        let Some(log_type) = &self.log_type else { return Ok(Bundle::default()) };
        let mut table = json!({ "logType": log_type, "from": { "files": self.tail }, "to": { "index": true } });
        paths::localize(&mut table, &std::env::current_dir()?);
        let mut name = log_type.clone();
        if !settings.is_embedded() {
            table["runOn"] = json!([settings.name()]);
            name = format!("{name}-{}", settings.name());
        }
        if !settings.runs(Etl::GROUP) {
            return Err(Error::usage("--tail makes an etl task, which this node would not run; add etl to --groups"));
        }
        Ok(Bundle::default().with(DefinitionId::task(Etl::GROUP, &name), table))
    }

    /// The globs that `--tail` names.
    pub(super) fn globs(&self) -> Vec<Glob> {
        let mut table = json!({ "from": { "files": self.tail } });
        paths::localize(&mut table, &std::env::current_dir().unwrap_or_default());
        paths::globs(&table).collect()
    }

    /// Tells whoever gave `--tail` what to try next.
    pub(super) fn suggest_search(&self, node: &Node) {
        if let Some(log_type) = self.log_type.as_ref().filter(|_| !self.until_idle) {
            let directory = node.settings().data_dir().to_string_lossy().replace('\'', r"'\''");
            let node = format!("--data-dir '{directory}'");
            eprintln!("\nTo see the events, run this in another terminal:\n\n    hotseat search {log_type} {node}\n");
        }
    }
}
