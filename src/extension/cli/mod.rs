//! What an extension's own commands are built from.

mod client;
mod output;

use std::{path::Path, sync::Arc};

pub use self::{
    client::{Call, Client, Connection},
    output::{Table, print, print_json, printable},
};
use crate::{catalog::Bundle, config::Error, extension::Registry};

/// What a command can ask of the program that it is part of.
#[derive(Clone)]
pub struct Cli {
    pub(crate) registry: Arc<Registry>,
}

impl Cli {
    /// Reads a definitions file, and the files that it names. The definitions are not checked yet.
    pub fn read_bundle(&self, path: &Path) -> Result<Bundle, Error> {
        self.registry.definition_types.read_file(path)
    }
}
