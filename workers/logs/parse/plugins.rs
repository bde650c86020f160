//! What a program and its node add to the parsers.

use std::path::PathBuf;

use serde::Deserialize;

use super::logstash::{CustomFilters, GeoipDatabases};
use super::morphline::CustomCommands;
use crate::{Finding, Problem, Section, Settings};

#[derive(Clone, Default)]
pub(crate) struct Plugins {
    pub commands: CustomCommands,
    pub filters: CustomFilters,
    pub geoip: GeoipDatabases,
}

/// The `[geoip]` settings.
#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GeoipSettings {
    /// MaxMind files for Logstash's `geoip` filter, such as GeoLite2-City.mmdb and GeoLite2-ASN.mmdb.
    pub databases: Vec<PathBuf>,
}

impl Section for GeoipSettings {
    const KEY: &'static str = "geoip";

    fn check(&self) -> Result<(), Problem> {
        match self.databases.iter().find(|path| path.is_relative()) {
            Some(path) => Err(Problem::new("databases", format!("`{}` must be an absolute path", path.display()))),
            None => Ok(()),
        }
    }
}

impl GeoipSettings {
    pub fn paths(settings: &Settings) -> &[PathBuf] {
        settings.get::<Self>().map_or(&[], |geoip| &geoip.databases)
    }

    /// Checks that each database can be read.
    pub fn diagnose(settings: &Settings) -> Vec<Finding> {
        let diagnose = |path: &PathBuf| match GeoipDatabases::kind_of(path) {
            Ok(kind) => Finding::ok(format!("geoip may use {}, a {kind} database", path.display())),
            Err(error) => Finding::problem(error, "put a MaxMind .mmdb file there, or take it out of geoip.databases"),
        };
        Self::paths(settings).iter().map(diagnose).collect()
    }
}
