//! Building blocks for an extension's commands: a client for a node's API, and functions that print.

mod client;
mod output;

use std::{path::Path, sync::Arc};

pub use self::{
    client::{Call, Client, Connection},
    output::{Table, print, print_json, printable},
};
use crate::{catalog::Bundle, config::Error, extension::Registry};

/// The context that a [command](crate::Registry::command) runs in. It knows the program's worker types and kinds.
#[derive(Clone)]
pub struct Cli {
    pub(crate) registry: Arc<Registry>,
}

impl Cli {
    /// Reads a definitions file, and the files that it refers to. It does not validate the definitions.
    pub fn read_bundle(&self, path: &Path) -> Result<Bundle, Error> {
        self.registry.definition_types.read_file(path)
    }
}
