//! A program made of the framework and its extensions, and the life of one node of it.

mod command_line;
mod lifecycle;
mod run;
mod startup_definitions;

use std::{process::ExitCode, sync::Arc};

pub(crate) use self::{command_line::run_command, lifecycle::RunningNode};
use crate::{
    config::Error,
    extension::{Extension, Registry},
    runtime::Worker,
    server::{cli, console, templates},
};

/// A program with hotseat's whole command line, and the worker types that were added to it.
#[must_use]
pub struct App {
    registry: Registry,
}

impl App {
    /// The framework alone.
    pub fn new() -> Self {
        let mut registry = Registry::new();
        cli::register(&mut registry);
        command_line::register(&mut registry);
        templates::register(&mut registry);
        console::register(&mut registry);
        Self { registry }
    }

    /// Adds a worker type.
    pub fn worker(mut self, worker: impl Worker) -> Self {
        self.registry.worker(worker);
        self
    }

    /// Adds an extension.
    pub fn with(mut self, extension: impl Extension) -> Self {
        extension.register(&mut self.registry);
        self.registry.extensions.push(Box::new(extension));
        self
    }

    /// Runs the command that the process's arguments name. It starts its own runtime, so call it from a plain `main`.
    pub fn main(self) -> ExitCode {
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

impl Default for App {
    fn default() -> Self {
        Self::new()
    }
}
