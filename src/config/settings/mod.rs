//! A node's settings: defaults, then a file, then `HOTSEAT_*` variables, then flags.

mod api;
mod layer;
mod node;
#[cfg(test)]
mod tests;
mod zookeeper;

use std::{any::Any, collections::HashMap, net::SocketAddr, path::Path};

use config::{Config, FileFormat};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::api::TokenRole;
pub(crate) use self::{
    api::ApiSettings,
    layer::Layer,
    node::{LogFormat, NodeSettings, check_worker_count, default_data_dir, host_name},
    zookeeper::{Credentials, ZooKeeperSettings, ZooKeeperTls},
};
use crate::config::{Error, Problem, schema};

/// A table that an extension adds to the settings file, with [`Registry::settings`](crate::Registry::settings).
pub trait Section: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// The table's name.
    const KEY: &'static str;

    /// Validates the table. Return a problem for values that deserialize but cannot work.
    fn check(&self) -> Result<(), Problem> {
        Ok(())
    }
}

type Parsed = Box<dyn Any + Send + Sync>;

/// A [`Section`] with its type erased.
pub(crate) struct SectionType {
    pub(crate) key: &'static str,
    schema: fn() -> Value,
    parse: fn(config::Value) -> Result<Parsed, Problem>,
}

impl SectionType {
    pub(crate) fn of<S: Section>() -> Self {
        let parse = |value| {
            let section: S = schema::parse(value)?;
            section.check()?;
            Ok(Box::new(section) as Parsed)
        };
        Self { key: S::KEY, schema: schema::of::<S>, parse }
    }
}

/// A node's validated settings.
pub struct Settings {
    pub(crate) node: NodeSettings,
    sections: HashMap<&'static str, Parsed>,
}

impl Settings {
    /// Returns a registered section, or `None` if no file, variable or flag sets any of its keys.
    pub fn get<S: Section>(&self) -> Option<&S> {
        self.sections.get(S::KEY)?.downcast_ref()
    }

    /// The node's name, which `runOn` refers to.
    pub fn name(&self) -> &str {
        &self.node.name
    }

    /// The node's data directory.
    pub fn data_dir(&self) -> &Path {
        &self.node.data_dir
    }

    /// The address of the node's API.
    pub fn listen(&self) -> SocketAddr {
        self.node.listen
    }

    /// The host at which others reach this node. It comes from `advertise`, or else `listen`, or else the machine's
    /// name.
    pub fn advertised_host(&self) -> String {
        match (self.node.advertise.as_ref().and_then(url::Url::host_str), self.node.listen) {
            (Some(host), _) => host.to_owned(),
            (None, listen) if listen.ip().is_unspecified() => host_name(),
            (None, SocketAddr::V6(listen)) => format!("[{}]", listen.ip()),
            (None, listen) => listen.ip().to_string(),
        }
    }

    /// The setting `worker.stopGrace`: how long work may continue once the node has begun to stop.
    pub fn stop_grace(&self) -> std::time::Duration {
        *self.node.worker.stop_grace
    }

    /// Whether the store is a file in the data directory rather than ZooKeeper.
    pub fn is_embedded(&self) -> bool {
        self.node.zookeeper.is_none()
    }

    /// Whether `secret` also opens the API, and so should not be handed to other programs.
    pub fn is_api_token(&self, secret: &super::Secret) -> bool {
        let api = &self.node.api;
        api.token.iter().chain(api.other_tokens().map(|(.., token)| token)).any(|token| token.matches(secret.expose()))
    }

    /// Whether the `groups` setting allows `group`.
    pub fn runs(&self, group: &str) -> bool {
        self.node.groups.as_ref().is_none_or(|groups| groups.iter().any(|name| name == group))
    }

    pub(crate) fn load(
        sections: &[SectionType],
        file: Vec<Layer>,
        environment: impl IntoIterator<Item = (String, String)>,
        flags: Vec<Layer>,
    ) -> Result<Self, Error> {
        let mut schema = schema::of::<NodeSettings>();
        for section in sections {
            schema["properties"][section.key] = (section.schema)();
        }
        let environment = Layer::from_environment(environment, &schema, &file)?;
        let mut layers: Vec<_> = [file, environment, flags].into_iter().flatten().collect();

        let mut merged = Config::builder();
        for layer in &mut layers {
            layer.conform(&schema).map_err(|problem| Error::usage(format!("{}: {problem}", layer.origin)))?;
            merged = merged.add_source(config::File::from_str(&layer.values.to_string(), FileFormat::Json));
        }
        let merged = merged.build().map_err(Error::usage)?;
        Self::parse(sections, merged).map_err(|problem| {
            let culprit = layers.iter().filter(|layer| layer.depth_of(&problem.key) > 0);
            let culprit = culprit.max_by_key(|layer| layer.depth_of(&problem.key));
            Error::usage(format!("{}: {}", culprit.map_or("settings", |layer| &layer.origin), without_value(problem)))
        })
    }

    fn parse(types: &[SectionType], merged: Config) -> Result<Self, Problem> {
        let mut sections = HashMap::new();
        for section in types {
            if let Ok(table) = merged.get::<config::Value>(section.key) {
                sections.insert(section.key, (section.parse)(table).map_err(|problem| problem.within(section.key))?);
            }
        }
        let node: NodeSettings = schema::parse(merged)?;
        node.check()?;
        Ok(Self { node, sections })
    }
}

/// serde quotes a value of the wrong type, and a secret written under the wrong key is still a secret.
fn without_value(problem: Problem) -> Problem {
    let expected = problem.message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected "));
    match expected {
        Some((_, expected)) if expected.starts_with("struct ") => Problem::new(problem.key, "expected a table of keys"),
        Some((_, expected)) => Problem::new(problem.key, format!("expected {expected}")),
        None => problem,
    }
}
