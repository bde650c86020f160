//! `hotseat import`, which turns another program's configuration into definitions.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::report::warn;
use crate::Error;
use crate::cli::print;
use crate::workers::logs::parse::{Plugins, import_logstash};

/// Print the definitions that do what another program's configuration does
#[derive(Parser)]
#[command(name = "import", after_help = "Example:\n  hotseat import logstash shop.conf > shop.toml")]
pub(super) struct Arguments {
    #[command(subcommand)]
    program: Program,
}

#[derive(Subcommand)]
enum Program {
    /// A Logstash pipeline: its inputs, filters and outputs
    Logstash {
        /// The configuration file, or a directory of them
        file: PathBuf,
    },
}

pub(super) fn run(
    Arguments { program: Program::Logstash { file } }: Arguments,
    plugins: &Plugins,
) -> Result<(), Error> {
    // The definitions can then be saved anywhere.
    let file = std::path::absolute(&file).map_err(|error| Error::usage(format!("{}: {error}", file.display())))?;
    let (definitions, notes) = import_logstash(&file, &plugins.filters).map_err(Error::usage)?;
    print(definitions)?;
    warn(&notes);
    Ok(())
}
