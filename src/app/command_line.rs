//! The program's commands, and the choice between them.

use std::{path::Path, sync::Arc};

use clap::{Command, CommandFactory, Parser};

use super::run;
use crate::{
    config::Error,
    extension::{
        Registry,
        cli::{Cli, print},
    },
    server::{cli::NodeFlags, supervisor},
};

/// Print a shell completion script
#[derive(Parser)]
#[command(name = "completions", after_help = "Example:\n  hotseat completions bash > /etc/bash_completion.d/hotseat")]
struct Completions {
    shell: clap_complete::Shell,
}

pub(super) fn register(registry: &mut Registry) {
    registry.command(async |Completions { shell }, cli: Cli| {
        let mut script = Vec::new();
        let mut command = command(&cli.registry);
        let name = command.get_name().to_owned();
        clap_complete::generate(shell, &mut command, name, &mut script);
        print(String::from_utf8_lossy(&script))
    });
}

pub(super) fn dispatch(registry: Arc<Registry>) -> Result<(), Error> {
    let matches = command(&registry).get_matches();
    let Some((name, flags)) = matches.subcommand() else { return Ok(()) };
    let mut builder = match name {
        "run" => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.worker_threads(2).thread_name("service").enable_all().build()?;
    let outcome = runtime.block_on(async {
        match registry.commands.iter().find(|(command, _)| command.get_name() == name) {
            Some((_, handler)) => handler(flags, Cli { registry: registry.clone() }).await,
            None if name == "run" => run::run(registry.clone(), flags).await,
            None => supervisor::supervise(registry.clone(), flags).await,
        }
    });
    runtime.shutdown_background();
    outcome
}

/// `run`, with every extension's flags.
pub(crate) fn run_command(registry: &Registry) -> Command {
    let flags = registry.flags.iter().fold(NodeFlags::command(), |command, add| add(command));
    flags.name("run").about("Run a node").long_about(None).after_help(
        "Examples:\n  hotseat run --apply tasks.toml\n  hotseat run -z zk1:2181,zk2:2181/logs --name web30 --groups collect",
    )
}

fn command(registry: &Registry) -> Command {
    let supervise = run_command(registry)
        .name("supervise")
        .about("Run a node as a child process, and hand its tasks on at once if it dies")
        .after_help("Example:\n  hotseat supervise --config /etc/hotseat/hotseat.toml");
    let program = std::env::args_os().next().and_then(|path| Some(Path::new(&path).file_name()?.to_str()?.to_owned()));
    Command::new(program.unwrap_or_else(|| "hotseat".to_owned()))
        .version(registry.version)
        .about("Long-lived background work with hot standbys")
        .after_help(
            "Exit status: 0 success; 1 the work failed, in whole or in part; 2 bad usage, settings or definitions.",
        )
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([run_command(registry), supervise])
        .subcommands(registry.commands.iter().map(|(command, _)| command.clone()))
}
