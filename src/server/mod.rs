//! The ways in: the HTTP API, the console, the command line, templates and the supervisor.

pub(crate) mod cli;
pub(crate) mod console;
pub(crate) mod http;
pub(crate) mod notifiers;
pub(crate) mod supervisor;
pub(crate) mod templates;
