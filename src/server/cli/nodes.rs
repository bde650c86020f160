//! `hotseat node`.

use std::time::Duration;

use clap::{Parser, Subcommand};
use tokio::time::Instant;

use crate::{
    config::{Error, Period},
    extension::{
        Registry,
        cli::{Cli, Client, Connection, Table, print, print_json},
    },
    runtime::{
        control::{ControlOutcome, Drain},
        status::NodeStatus,
    },
    store::Backoff,
};

pub(super) fn register(registry: &mut Registry) {
    registry.command(node);
}

/// List the live nodes, drain one for an upgrade, or spread the tasks evenly
#[derive(Parser)]
#[command(name = "node", after_help = "Example:\n  hotseat node drain app1")]
struct Node {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Verb {
    /// List the live nodes
    #[command(after_help = "Example:\n  hotseat node list")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Move every task that another node can run off a node, until it restarts or is undrained
    #[command(after_help = "Example:\n  hotseat node drain app1 && systemctl restart hotseat")]
    Drain {
        name: String,
        /// How long to wait for its tasks to move and its runs of jobs to end
        #[arg(long, default_value = "2m")]
        timeout: Period,
    },
    /// Let a drained node take tasks again
    #[command(after_help = "Example:\n  hotseat node undrain app1")]
    Undrain { name: String },
    /// Move every task to the node that balancing would choose, even one that was handed over or failed there
    #[command(after_help = "Example:\n  hotseat node rebalance")]
    Rebalance,
}

async fn node(Node { verb, connection }: Node, _: Cli) -> Result<(), Error> {
    let client = connection.client()?;
    match verb {
        Verb::List { json } => list(&client, json).await,
        Verb::Drain { name, timeout } => drain(&client, &name, timeout).await,
        Verb::Rebalance => match client.post(&["rebalance"]).send::<ControlOutcome>().await? {
            moves if moves.done.is_empty() && moves.failed.is_empty() => print("every task is where it belongs\n"),
            moves => super::tasks::print_controlled(&moves, "moving"),
        },
        Verb::Undrain { name } => {
            client.delete(&["nodes", &name, "drain"]).send::<Drain>().await?;
            print(format_args!("{name} takes tasks again\n"))
        }
    }
}

async fn list(client: &Client, json: bool) -> Result<(), Error> {
    let nodes: Vec<NodeStatus> = client.get(&["nodes"]).send().await?;
    if json {
        return print_json(&nodes);
    }
    let mut table = Table::new(["NODE", "STATE", "HOST", "PID", "ADDRESS", "VERSION", "GROUPS"]);
    for NodeStatus { peer, .. } in nodes {
        let state = match (peer.draining, peer.settled) {
            (true, _) => "draining",
            (_, true) => "up",
            (_, false) => "settling",
        };
        let own = peer.process;
        table.row([
            own.node,
            state.to_owned(),
            own.host,
            own.pid.to_string(),
            own.address,
            peer.version,
            peer.groups.join(","),
        ]);
    }
    print(table)
}

async fn drain(client: &Client, name: &str, timeout: Period) -> Result<(), Error> {
    let deadline = Instant::now() + *timeout;
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
    loop {
        let Drain { leaving, staying } = client.post(&["nodes", name, "drain"]).send().await?;
        if leaving == 0 {
            staying
                .iter()
                .for_each(|task| eprintln!("warning: {task} stays, because no other node of this release can run it"));
            return print(format_args!("drained {name}\n"));
        }
        if Instant::now() >= deadline {
            return Err(Error::failed(format!(
                "{name} is still draining after {timeout}: it has tasks that do not run elsewhere yet, or runs of jobs that have not ended; see `status` and `job runs`, or undrain it"
            )));
        }
        backoff.wait().await;
    }
}
