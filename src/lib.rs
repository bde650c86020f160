//! Long-lived background work with hot standbys, organised as task group → task → worker.
//!
//! Each task has one active [`Worker`], elected through ZooKeeper or an embedded store, and standbys that resume from
//! its checkpoint. One task never has two workers that can commit.
//!
//! ```no_run
#![doc = include_str!("../examples/ticker.rs")]
//! ```
//!
//! [`App::start`] runs the same inside a service of your own.
//! An [`Extension`] brings more than a worker type: definitions, settings, commands, routes and pages. The built-in
//! [`workers`] are extensions, and [`testing`] runs a worker under the real runtime.

mod app;
mod catalog;
mod config;
mod election;
mod extension;
mod runtime;
mod server;
pub mod store;
pub mod testing;
#[path = "../workers/mod.rs"]
pub mod workers;

pub use async_trait::async_trait;
pub use {axum, clap, metrics, schemars};

pub use crate::{
    app::{App, EmbeddedNode, TaskOptions},
    catalog::{Applied, Bundle, Catalog, CatalogError, Change, DefinitionId, Kind, ValidationContext, Version},
    config::{
        Error, Identity, Period, Problem, Schedule, Secret, Section, Settings, check_name, read_text, with_causes,
    },
    election::{CommitError, Progress, Report},
    extension::{ApiError, ChildStatus, Extension, Finding, Listener, Registry, Socket, Supervisor, cli, console},
    runtime::{
        ActiveTerm, Cluster, Failure, Node, NodeInfo, Notification, Partition, Role, TaskState, TaskStatus, Term,
        TermHandle, Worker, WorkerStatus,
    },
    store::Backoff,
};
