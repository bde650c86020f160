//! The flags that describe a node, shared by `run`, `supervise` and `doctor`.

use std::path::PathBuf;

use clap::{ArgMatches, Args, Parser};

use crate::{
    catalog::Bundle,
    config::{Error, Layer, Settings},
    extension::Registry,
};

#[derive(Args)]
pub(crate) struct SettingsFlags {
    /// A settings file: TOML, JSON or .properties
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The ZooKeeper ensemble, as host:port,host:port/chroot. Without it the store is embedded
    #[arg(short, long, value_name = "HOSTS")]
    zookeeper: Option<String>,
    /// This node's name [default: the machine's]
    #[arg(long, value_name = "NODE")]
    name: Option<String>,
    /// Where this node keeps its data [default: ~/.local/state/hotseat]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The address of the API, the metrics and the console [default: 127.0.0.1:7480]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// The URL at which other machines reach this node
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
    /// Run only these groups [default: all]
    #[arg(long, value_name = "A,B")]
    groups: Option<String>,
}

#[derive(Parser)]
pub(crate) struct NodeFlags {
    #[command(flatten)]
    pub(crate) settings: SettingsFlags,
    /// Store the definitions in this file, once, at the start
    #[arg(long, value_name = "FILE")]
    pub(crate) apply: Option<PathBuf>,
    /// Set by the supervisor: the child's owner tag
    #[arg(long, hide = true)]
    pub(crate) supervised_as: Option<String>,
    /// Set by the supervisor once a child has stored the definitions
    #[arg(long, hide = true)]
    pub(crate) already_applied: bool,
}

impl SettingsFlags {
    pub(crate) fn load(&self, registry: &Registry) -> Result<Settings, Error> {
        let flags = [
            ("--zookeeper", "zookeeper.connect", &self.zookeeper),
            ("--name", "name", &self.name),
            ("--data-dir", "dataDir", &self.data_dir),
            ("--listen", "listen", &self.listen),
            ("--advertise", "advertise", &self.advertise),
            ("--groups", "groups", &self.groups),
        ];
        let flags = flags.into_iter().filter_map(|(flag, key, value)| Some(Layer::single(flag, key, value.clone()?)));
        let file = self.config.as_deref().map(Layer::from_file).transpose()?.unwrap_or_default();
        let text = |string: std::ffi::OsString| string.to_string_lossy().into_owned();
        let environment = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        registry.load_settings(file, environment.collect(), flags.collect())
    }
}

impl NodeFlags {
    /// What the program, `--apply` and the extensions' flags define.
    pub(crate) fn definitions(
        &self,
        registry: &Registry,
        flags: &ArgMatches,
        settings: &Settings,
    ) -> Result<Bundle, Error> {
        let file = self.apply.as_deref().map(|file| registry.definition_types.read_file(file));
        let mut bundle = registry.declared.clone();
        bundle.merge(file.transpose()?.unwrap_or_default());
        for extension in &registry.extensions {
            bundle.merge(extension.definitions(flags, settings)?);
        }
        Ok(bundle)
    }
}
