//! `hotseat status` and `hotseat task`.

use std::{
    io::{IsTerminal, stderr},
    time::{Duration, Instant},
};

use clap::{Args, Parser, Subcommand};
use serde_json::Value;

use crate::{
    config::{Error, Period},
    election::TaskId,
    extension::{
        Registry,
        cli::{Cli, Client, Connection, Table, print, print_json, printable},
    },
    runtime::{TaskState, TaskStatus, control::ControlOutcome},
    store::Backoff,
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
    let mut remarks = String::new();
    for task in &tasks {
        table.row(row(task));
        let progress = task.report.progress.map(|progress| progress.to_string());
        for remark in progress.iter().chain(&task.last_error).chain(&task.report.notes).chain(&task.misplaced) {
            remarks += &format!("{}\n", printable(&format!("{}: {remark}", task.id())));
        }
    }
    print(format_args!("{table}{}{remarks}", if remarks.is_empty() { "" } else { "\n" }))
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

/// Pause, resume, restart, hand over, wait for or remove a task, or change its checkpoint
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
    #[command(
        after_help = "Example:\n  hotseat task pause etl/shop\n  hotseat task pause etl\n  hotseat task pause '*/shop-*'"
    )]
    Pause(Selected),
    /// Let a paused task run again
    #[command(after_help = "Example:\n  hotseat task resume etl/shop")]
    Resume(Selected),
    /// Begin a new term on the same node, even if the task has failed
    #[command(after_help = "Example:\n  hotseat task restart etl/shop")]
    Restart(Selected),
    /// Move a task to a standby on another node. Balancing then leaves it alone for an hour
    #[command(after_help = "Example:\n  hotseat task handover etl/shop --to app2")]
    Handover {
        #[command(flatten)]
        named: Named,
        /// The node to take it [default: the next in line]
        #[arg(long, value_name = "NODE")]
        to: Option<String>,
    },
    /// Print a task's checkpoint, or change it and start the task again from there
    #[command(after_help = "Example:\n  hotseat task checkpoint relay/orders --set '{\"lastId\": 4200}'")]
    Checkpoint {
        #[command(flatten)]
        named: Named,
        /// Replace it. The worker type checks the value
        #[arg(long, value_name = "JSON", value_parser = parse_json, allow_negative_numbers = true)]
        set: Option<Value>,
        /// Start from the beginning, as a new task would
        #[arg(long, conflicts_with = "set")]
        reset: bool,
    },
    /// Wait until a task is done, and show its progress. The exit status is 1 if it fails
    #[command(after_help = "Example:\n  hotseat task wait backfill/2025 --timeout 2h")]
    Wait {
        #[command(flatten)]
        named: Named,
        /// Give up after this long [default: never]
        #[arg(long)]
        timeout: Option<Period>,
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

#[derive(Args)]
struct Selected {
    /// A task, a whole group, or a pattern in which * stands for any characters
    #[arg(value_name = "GROUP[/TASK]")]
    tasks: String,
}

fn parse_json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}

fn parse_task(text: &str) -> Result<TaskId, &'static str> {
    let parts = text.split_once('/').filter(|(group, name)| !group.is_empty() && !name.is_empty());
    parts.map(|(group, name)| TaskId::new(group, name)).ok_or("name a task like etl/shop")
}

async fn task(Task { verb, connection }: Task, _: Cli) -> Result<(), Error> {
    let client = connection.client()?;
    match verb {
        Verb::Show(Named { task }) => {
            print_json(&client.get(&["tasks", task.group(), task.name()]).send::<Value>().await?)
        }
        Verb::Remove(Named { task }) => {
            client.delete(&["tasks", task.group(), task.name()]).send::<()>().await?;
            print(format_args!("removed {task}\n"))
        }
        Verb::Checkpoint { named: Named { task }, set, reset } => {
            let path = ["tasks", task.group(), task.name(), "checkpoint"];
            match set {
                Some(checkpoint) => client.put(&path).json(&checkpoint).send::<()>().await?,
                None if reset => client.delete(&path).send::<()>().await?,
                None => return print_json(&client.get(&path).send::<Value>().await?),
            }
            print(format_args!("{} the checkpoint of {task}\n", if reset { "reset" } else { "set" }))
        }
        Verb::Wait { named: Named { task }, timeout } => wait(&client, &task, timeout).await,
        Verb::Pause(Selected { tasks }) => control(&client, &tasks, "pause", None, "paused").await,
        Verb::Resume(Selected { tasks }) => control(&client, &tasks, "resume", None, "resumed").await,
        Verb::Restart(Selected { tasks }) => control(&client, &tasks, "restart", None, "restarting").await,
        Verb::Handover { named, to } => control(&client, &named.task.to_string(), "handover", to, "handing over").await,
    }
}

async fn control(client: &Client, tasks: &str, action: &str, to: Option<String>, done: &str) -> Result<(), Error> {
    if let Some(task) = parse_task(tasks).ok().filter(|_| !tasks.contains('*')) {
        client.post(&["tasks", task.group(), task.name(), action]).query(&[("to", to)]).send::<()>().await?;
        return print(format_args!("{done} {task}\n"));
    }
    let pattern = if tasks.contains('/') { tasks.to_owned() } else { format!("{tasks}/*") };
    print_controlled(
        &client.post(&["control", action]).query(&[("tasks", Some(pattern)), ("to", to)]).send().await?,
        done,
    )
}

pub(super) fn print_controlled(ControlOutcome { done, failed }: &ControlOutcome, verb: &str) -> Result<(), Error> {
    print(done.iter().map(|task| format!("{verb} {}\n", printable(task))).collect::<String>())?;
    let failures: Vec<_> = failed.iter().map(|(task, error)| printable(&format!("{task}: {error}"))).collect();
    if failures.is_empty() { Ok(()) } else { Err(Error::failed(failures.join("\n"))) }
}

async fn wait(client: &Client, task: &TaskId, timeout: Option<Period>) -> Result<(), Error> {
    let (began, mut has_answered) = (Instant::now(), false);
    let mut line;
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
    let outcome = loop {
        match client.get(&["tasks", task.group(), task.name()]).send::<TaskStatus>().await {
            Ok(status) => {
                has_answered = true;
                let progress = status.report.progress.map(|progress| format!(" {progress}")).unwrap_or_default();
                line = format!("{task} is {}{progress}", status.state.as_str());
                match status.state {
                    TaskState::Done => break Ok(()),
                    TaskState::Failed => {
                        break Err(format!("{task} failed: {}", printable(&status.last_error.unwrap_or_default())));
                    }
                    _ => {}
                }
            }
            // The task goes on while the node that is asked restarts, so the wait does too.
            Err(error) if has_answered && !error.is_usage() => line = format!("{task}: the node does not answer"),
            Err(error) => return Err(error),
        }
        if let Some(timeout) = timeout.filter(|timeout| began.elapsed() >= **timeout) {
            break Err(format!("gave up after {timeout}: {line}"));
        }
        if stderr().is_terminal() {
            eprint!("\r\x1b[K{line}");
        }
        backoff.wait().await;
    };
    if stderr().is_terminal() {
        eprint!("\r\x1b[K");
    }
    outcome.map_err(Error::failed).and_then(|()| print(line + "\n"))
}
