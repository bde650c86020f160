//! Long-lived background work with hot standbys, organised as task group → task → worker.
//!
//! Each task has one active [`Worker`], elected through ZooKeeper or an embedded store, and standbys that resume from
//! its checkpoint. One task never has two workers that can commit.
//!
//! ```no_run
#![doc = include_str!("../examples/ticker.rs")]
//! ```
//!
//! | to | start at |
//! |---|---|
//! | write a worker type | [`Worker`] and [`Term`] |
//! | test it, with failovers | [`testing`] |
//! | run a node inside your own service | [`App::start`] |
//! | add settings, definitions, commands, routes or pages | [`Extension`] |
//! | add the built-in log, job and heal families | [`workers`] |
//!
//! # Terms
//!
//! | word | meaning |
//! |---|---|
//! | node | One running process. |
//! | group | All tasks of one worker type. |
//! | task | A named, stored configuration of a worker type. |
//! | definition | A stored configuration: a task, or another [`Kind`]. Its keys and values are its *table*. |
//! | seat | A worker's place in its task's election. The worker with the lowest seat is active. |
//! | term | One uninterrupted run of the active worker. Its *epoch* is higher than that of any earlier term. |
//! | checkpoint | The state that a worker commits, and that its successor resumes from. |
//! | fence | The check that makes the store reject a commit from a term that has ended. |
//! | lease | The time for which a node is sure that its seats still exist. A worker runs only within it. |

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
pub use {axum, clap, jiff, metrics, schemars};

pub use crate::{
    app::{App, EmbeddedNode, TaskOptions},
    catalog::{Applied, Bundle, Catalog, CatalogError, Change, DefinitionId, Kind, ValidationContext, Version},
    config::{
        Error, Identity, Period, Problem, Reloading, Schedule, Secret, Section, Settings, TokenRole, check_name,
        nearest, read_text, shorten, with_causes,
    },
    election::{CommitError, Progress, Report},
    extension::{
        ApiError, ChildStatus, Extension, Finding, Listener, Registry, Socket, Supervisor, cli, console, openapi,
        throttle_wrong_tokens,
    },
    runtime::{
        ActiveTerm, Cluster, Failure, Node, NodeInfo, Notification, Partition, Role, TaskState, TaskStatus, Term,
        TermHandle, Worker, WorkerStatus,
    },
    store::Backoff,
};
