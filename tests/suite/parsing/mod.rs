//! Grok, morphlines and `hotseat parse`.

mod built_in;
mod command;
mod grok;
mod layouts;
mod limits;
mod log_types;
mod logstash;
mod mask;
mod morphline_commands;
mod morphline_files;

use serde_json::Value;

use crate::support::{Ran, Scratch, run};

/// Runs `hotseat parse` on standard input.
async fn parse(arguments: &[&str], input: impl Into<Vec<u8>>) -> Ran {
    let mut command = crate::support::command();
    command.arg("parse").args(arguments);
    run(command, input).await
}

/// What a run printed, whether or not every line parsed.
fn events(ran: &Ran) -> Value {
    ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

/// The events of a run in which every line parsed.
async fn parsed(arguments: &[&str], input: impl Into<Vec<u8>>) -> Value {
    let ran = parse(arguments, input).await;
    assert_eq!(ran.status, 0, "{ran:#?}");
    events(&ran)
}

/// Writes a file that holds one morphline of these commands.
fn morphline(scratch: &Scratch, commands: &str) -> String {
    scratch.write("test.conf", format!("morphlines: [{{ id: test, commands: [{commands}] }}]"))
}
