//! The log pipeline: `collect`, `etl`, `index` and `mappings` tasks, log types, and the commands that go with them.

mod alerts;
mod backend;
mod cli;
mod console;
mod event;
mod files;
mod frame;
#[cfg(test)]
mod fuzz;
mod log_type;
mod network;
mod parse;
mod pipeline;
mod search;
mod stream;
mod tasks;

use clap::{ArgMatches, FromArgMatches};

use self::parse::{GeoipSettings, LogTypes, Plugins};
pub use self::parse::{LogstashEvent, LogstashFilter, MorphlineCommand, Record, Verdict};
use crate::{Bundle, Error, Extension, Finding, Node, Registry, Settings, async_trait};

/// Returns the log family, to add to an [`App`](crate::App).
pub fn logs() -> Logs {
    Logs { plugins: Plugins::default() }
}

/// The log family as an [`Extension`]. [`logs`] returns it.
pub struct Logs {
    plugins: Plugins,
}

impl Logs {
    /// Lets morphlines use `C` as the command `name`.
    #[must_use]
    pub fn morphline_command<C: MorphlineCommand>(mut self, name: &str) -> Self {
        self.plugins.commands.add::<C>(name);
        self
    }

    /// Lets Logstash pipelines use `F` as the filter `name`.
    #[must_use]
    pub fn logstash_filter<F: LogstashFilter>(mut self, name: &str) -> Self {
        self.plugins.filters.add::<F>(name);
        self
    }
}

#[async_trait]
impl Extension for Logs {
    fn register(&self, registry: &mut Registry) {
        registry.settings::<GeoipSettings>().directory("files").directory("streams").directory("alert-states");
        registry.kind(LogTypes(self.plugins.clone()));
        cli::register(registry, self.plugins.clone());
        stream::register(registry);
        network::register(registry);
        search::register(registry);
        tasks::register(registry, &self.plugins);
        console::register(registry);
        alerts::register(registry);
        registry.templates(include_str!("../../conf/templates/collect.toml"));
        registry.templates(include_str!("../../conf/templates/grok-morphline.toml"));
        registry.templates(include_str!("../../conf/templates/background-task.toml"));
        registry.templates(include_str!("../../conf/templates/flume-agent.toml"));
    }

    fn definitions(&self, flags: &ArgMatches, settings: &Settings) -> Result<Bundle, Error> {
        tasks::Flags::from_arg_matches(flags).map_err(Error::usage)?.definitions(settings)
    }

    async fn start(&self, node: &Node) -> Result<(), Error> {
        self.plugins.geoip.set_paths(GeoipSettings::paths(node.settings()));
        node.provide(self.plugins.clone());
        stream::start(node, tasks::topology(node))?;
        search::start(node).await?;
        tasks::start(node)
    }

    async fn join(&self, node: &Node) -> Result<(), Error> {
        stream::join(node, tasks::topology(node));
        search::join(node).await?;
        network::join(node)?;
        alerts::join(node);
        tasks::join(node).await
    }

    async fn stop(&self, node: &Node) {
        tokio::join!(network::stop(node), search::stop(node));
    }

    async fn diagnose(&self, settings: &Settings) -> Vec<Finding> {
        let (streams, index) = tokio::join!(stream::diagnose(settings), search::diagnose(settings));
        [files::diagnose(settings), GeoipSettings::diagnose(settings), network::diagnose(settings), streams, index]
            .concat()
    }
}
