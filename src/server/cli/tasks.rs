//! `hotseat status` and `hotseat task`.

use clap::{Args, Parser, Subcommand};
use serde_json::Value;

use crate::{
    config::Error,
    election::TaskId,
    extension::{
        Registry,
        cli::{Cli, Connection, Table, print, print_json, printable},
    },
    runtime::TaskStatus,
};

pub(super) fn register(registry: &mut Registry) {
    registry.command(status).command(task);
}

/// Show every task: who is active, who stands by, rate, lag and the last error
#[derive(Parser)]
#[command(name = "status", after_help = "Example:\n  hotseat status --node http://app1:7480")]
struct Status {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

async fn status(Status { json, connection }: Status, _: Cli) -> Result<(), Error> {
    let tasks: Vec<TaskStatus> = connection.client()?.get(&["tasks"]).send().await?;
    if json {
        return print_json(&tasks);
    }
    if tasks.is_empty() {
        return print("There are no tasks. Add some with `hotseat apply FILE`.\n");
    }
    let mut table = Table::new(["TASK", "STATE", "ACTIVE", "EPOCH", "STANDBYS", "RATE/S", "LAG", "DEAD LETTERS"]);
    let mut troubles = String::new();
    for task in &tasks {
        table.row(row(task));
        for trouble in task.last_error.iter().chain(&task.report.notes) {
            troubles += &format!("{}\n", printable(&format!("{}: {trouble}", task.id())));
        }
    }
    print(format_args!("{table}{}{troubles}", if troubles.is_empty() { "" } else { "\n" }))
}

fn row(task: &TaskStatus) -> [String; 8] {
    let or_dash = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
    let standbys = &task.workers[usize::from(task.active.is_some()).min(task.workers.len())..];
    let standbys: Vec<_> = standbys.iter().map(|worker| worker.node.as_str()).collect();
    [
        task.id().to_string(),
        task.state.as_str().to_owned(),
        or_dash(task.active.as_ref().map(|term| term.node.clone())),
        or_dash(task.active.as_ref().map(|term| term.epoch.to_string())),
        or_dash(Some(standbys.join(",")).filter(|names| !names.is_empty())),
        or_dash(task.report.rate.map(|rate| format!("{rate:.0}"))),
        or_dash(task.report.lag.map(|lag| lag.to_string())),
        or_dash(task.report.dead_letters.map(|count| count.to_string())),
    ]
}

/// Pause, resume, restart, hand over or remove a task
#[derive(Parser)]
#[command(name = "task", after_help = "Example:\n  hotseat task handover etl/shop --to app2")]
struct Task {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Verb {
    /// Print a task's definition, workers, checkpoint and recent terms
    #[command(after_help = "Example:\n  hotseat task show etl/shop")]
    Show(Named),
    /// Stop a task everywhere, and keep its checkpoint
    #[command(after_help = "Example:\n  hotseat task pause etl/shop")]
    Pause(Named),
    /// Let a paused task run again
    #[command(after_help = "Example:\n  hotseat task resume etl/shop")]
    Resume(Named),
    /// Begin a new term on the same node, even if the task has failed
    #[command(after_help = "Example:\n  hotseat task restart etl/shop")]
    Restart(Named),
    /// Move a task to a standby on another node. Balancing then leaves it alone for an hour
    #[command(after_help = "Example:\n  hotseat task handover etl/shop --to app2")]
    Handover {
        #[command(flatten)]
        named: Named,
        /// The node to take it [default: the next in line]
        #[arg(long, value_name = "NODE")]
        to: Option<String>,
    },
    /// Stop a task everywhere, and delete it with its checkpoint
    #[command(after_help = "Example:\n  hotseat task remove etl/shop")]
    Remove(Named),
}

#[derive(Args)]
struct Named {
    #[arg(value_name = "GROUP/TASK", value_parser = parse_task)]
    task: TaskId,
}

fn parse_task(text: &str) -> Result<TaskId, &'static str> {
    let parts = text.split_once('/').filter(|(group, name)| !group.is_empty() && !name.is_empty());
    parts.map(|(group, name)| TaskId::new(group, name)).ok_or("name a task like etl/shop")
}

async fn task(Task { verb, connection }: Task, _: Cli) -> Result<(), Error> {
    let client = connection.client()?;
    let (Named { task }, action, to, done) = match verb {
        Verb::Show(Named { task }) => {
            return print_json(&client.get(&["tasks", task.group(), task.name()]).send::<Value>().await?);
        }
        Verb::Remove(Named { task }) => {
            client.delete(&["tasks", task.group(), task.name()]).send::<()>().await?;
            return print(format_args!("removed {task}\n"));
        }
        Verb::Pause(named) => (named, "pause", None, "paused"),
        Verb::Resume(named) => (named, "resume", None, "resumed"),
        Verb::Restart(named) => (named, "restart", None, "restarting"),
        Verb::Handover { named, to } => (named, "handover", to, "handing over"),
    };
    client.post(&["tasks", task.group(), task.name(), action]).query(&[("to", to)]).send::<()>().await?;
    print(format_args!("{done} {task}\n"))
}
