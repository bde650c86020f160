//! Logstash pipelines: the `filter` blocks of a configuration file, compiled to the engine's steps.

mod arrays;
mod builder;
mod common;
mod condition;
mod convert;
mod custom;
mod edges;
mod event;
mod files;
mod filters;
mod flow;
mod geoip_databases;
mod import;
mod input;
mod options;
mod pipeline;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use custom::CustomFilters;
pub use custom::{LogstashEvent, LogstashFilter};
pub(crate) use geoip_databases::GeoipDatabases;
pub(crate) use import::import;
pub(super) use pipeline::{Setup, compile};
pub(super) use syntax::is_pipeline;
