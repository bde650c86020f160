//! A program made of the framework and its extensions, and the life of one node of it.

mod command_line;
mod embedded;
mod lifecycle;
mod run;
mod startup_definitions;
mod task_options;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    process::ExitCode,
    sync::Arc,
};

use serde::Serialize;

pub(crate) use self::{command_line::run_command, lifecycle::RunningNode};
pub use self::{embedded::EmbeddedNode, task_options::TaskOptions};
use crate::{
    catalog::DefinitionId,
    config::{Error, panic_message},
    extension::{Extension, Registry},
    runtime::Worker,
    server::{cli, console, notifiers::Notifications, templates},
};

/// The builder of a hotseat program. Add worker types and extensions to it. Then call [`App::main`] to run hotseat's
/// command line, or [`App::start`] to run a node inside your own service.
#[must_use]
pub struct App {
    registry: Registry,
}

impl App {
    /// Creates an app that has the framework's commands, API and console, but none of the worker families.
    pub fn new() -> Self {
        let mut registry = Registry::new();
        cli::register(&mut registry);
        command_line::register(&mut registry);
        templates::register(&mut registry);
        console::register(&mut registry);
        Self { registry }.with(Notifications)
    }

    /// Adds a worker type.
    pub fn worker(mut self, worker: impl Worker) -> Self {
        self.registry.worker(worker);
        self
    }

    /// Adds an extension.
    pub fn with(mut self, extension: impl Extension) -> Self {
        let clash = catch_clash(|| extension.register(&mut self.registry)).err();
        self.registry.mistakes.extend(clash);
        self.registry.extensions.push(Box::new(extension));
        self
    }

    /// Sets the program's version, which `--version`, `node list` and `hotseat_build_info` show.
    pub fn version(mut self, version: &'static str) -> Self {
        self.registry.version = version;
        self
    }

    /// Declares a task, which a node stores when it starts.
    ///
    /// Restarting a node with an unchanged declaration does not undo an edit that an operator or a newer program has
    /// made since.
    pub fn task<W: Worker<Config: Serialize>>(self, name: &str, config: W::Config) -> Self {
        self.task_with::<W>(name, config, TaskOptions::default())
    }

    /// Like [`App::task`], but also sets the framework's keys, such as the number of partitions.
    pub fn task_with<W: Worker<Config: Serialize>>(
        mut self,
        name: &str,
        config: W::Config,
        options: TaskOptions,
    ) -> Self {
        let id = DefinitionId::task(W::GROUP, name);
        match options.table(&config) {
            _ if self.registry.declared.get(&id).is_some() => {
                self.registry.mistakes.push(format!("{id} is declared twice"))
            }
            Ok(table) => self.registry.declared = std::mem::take(&mut self.registry.declared).with(id, table),
            Err(error) => {
                self.registry.mistakes.push(format!("the configuration of {id} is not a table of keys: {error}"))
            }
        }
        self
    }

    /// Parses the process's arguments, runs that command, and returns its exit status.
    ///
    /// This starts its own tokio runtime, so call it from a synchronous `main`. Inside a runtime, use [`App::start`].
    pub fn main(self) -> ExitCode {
        if tokio::runtime::Handle::try_current().is_ok() {
            return Error::usage("App::main starts its own runtime; inside one, call App::start").report();
        }
        match self.finish().and_then(command_line::dispatch) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => error.report(),
        }
    }

    pub(crate) fn finish(mut self) -> Result<Arc<Registry>, Error> {
        // Fails only if the program has chosen a provider itself.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        templates::check_built_in(&mut self.registry);
        match self.registry.mistakes.as_slice() {
            [] => Ok(Arc::new(self.registry)),
            mistakes => Err(Error::usage(mistakes.join("\n"))),
        }
    }
}

/// axum can report two routes of the same path only by a panic.
fn catch_clash<T>(register: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(register))
        .map_err(|panic| format!("an extension cannot be added: {}", panic_message(&*panic)))
}

impl Default for App {
    fn default() -> Self {
        Self::new()
    }
}
