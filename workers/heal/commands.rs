//! `hotseat members` and `hotseat member`.

use clap::{Args, Parser, Subcommand};
use jiff::Timestamp;

use super::{
    actions::MemberAction,
    history::PastRecovery,
    overview::{BoardView, MemberView, Overview},
    routes::Done,
};
use crate::{
    Error, Registry,
    cli::{Cli, Connection, Table, print, print_json, printable},
};

const RECOVERIES_SHOWN: usize = 10;

pub(super) fn register(registry: &mut Registry) {
    registry.command(members).command(member);
}

/// List the members, the recoveries under way, and recent ones with their outcomes
#[derive(Parser)]
#[command(name = "members", after_help = "Example:\n  hotseat members --node http://app1:7480")]
struct MembersCommand {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

async fn members(MembersCommand { json, connection }: MembersCommand, _: Cli) -> Result<(), Error> {
    let overview: Overview = connection.client()?.get(&["members"]).send().await?;
    if json {
        return print_json(&overview);
    }
    print(member_table(&overview.members))?;
    match &overview.healer {
        Some(node) => print(format_args!("\nThe healer is on node {}.\n", printable(node)))?,
        None => print("\nNo healer is active. It runs on a node whose settings list heal.managers.\n")?,
    }
    for skipped in &overview.skipped {
        print(printable(&format!("Skipping {}: {}", skipped.znode, skipped.reason)) + "\n")?;
    }
    if overview.board.is_empty() {
        print("The board is empty.\n")?;
    } else {
        print(format_args!("\n{}", board_table(&overview.board)))?;
    }
    if !overview.recoveries.is_empty() {
        print(format_args!("\n{}", recovery_table(&overview.recoveries)))?;
    }
    Ok(())
}

fn member_table(members: &[MemberView]) -> Table<6> {
    let mut table = Table::new(["MEMBER", "STATE", "ROLE", "IP", "NODE", "REGISTERED"]);
    for MemberView { id, member, state, role, registered } in members {
        table.row([
            id.clone(),
            state.as_str().to_owned(),
            or_dash(role.map(|role| role.as_str().to_owned())),
            member.ip.clone(),
            or_dash(member.node.clone()),
            or_dash(registered.map(time)),
        ]);
    }
    table
}

fn board_table(board: &[BoardView]) -> Table<6> {
    let mut table = Table::new(["ON THE BOARD", "SINCE", "BY", "TRIES", "NEXT TRY", "ERROR"]);
    for BoardView { id, recovery } in board {
        table.row([
            id.clone(),
            time(recovery.since),
            recovery.by.clone(),
            recovery.all_tries().to_string(),
            if recovery.given_up { "given up".to_owned() } else { time(recovery.next_try) },
            or_dash(recovery.error.clone()),
        ]);
    }
    table
}

fn recovery_table(recoveries: &[PastRecovery]) -> Table<7> {
    let mut table = Table::new(["RECOVERY OF", "OUTCOME", "ENDED", "TOOK", "BY", "TRIES", "LAST ERROR"]);
    for PastRecovery { id, outcome, since, ended, by, tries, error } in recoveries.iter().take(RECOVERIES_SHOWN) {
        table.row([
            id.clone(),
            outcome.as_str().to_owned(),
            time(*ended),
            format!("{:.1}s", ended.duration_since(*since).as_secs_f64()),
            by.clone(),
            tries.to_string(),
            or_dash(error.clone()),
        ]);
    }
    table
}

fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".to_owned())
}

/// Start, stop or reload a member through its manager, or have the healer leave it alone
#[derive(Parser)]
#[command(name = "member", after_help = "Example:\n  hotseat member reload http://app1:8080/shop")]
struct MemberCommand {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Verb {
    /// Start a member, even one that the healer has given up on
    #[command(after_help = "Example:\n  hotseat member start http://app1:8080/shop")]
    Start(MemberArg),
    /// Stop a member. It is left alone until it is started again
    #[command(after_help = "Example:\n  hotseat member stop http://app1:8080/shop")]
    Stop(MemberArg),
    /// Stop a member and start it again
    #[command(after_help = "Example:\n  hotseat member reload app2")]
    Reload(MemberArg),
    /// Have the healer leave a member alone, however often it stops and starts
    #[command(after_help = "Example:\n  hotseat member maintain /shop\n  hotseat member maintain /shop --end")]
    Maintain {
        #[command(flatten)]
        named: MemberArg,
        /// End the maintenance
        #[arg(long)]
        end: bool,
    },
    /// Forget a member, at once or when it next goes. This does not stop it
    #[command(after_help = "Example:\n  hotseat member retire http://app1:8080/shop")]
    Retire(MemberArg),
}

#[derive(Args)]
struct MemberArg {
    /// Its identity as `hotseat members` lists it, or a node's name, or a context path that only one member has
    member: String,
}

async fn member(MemberCommand { verb, connection }: MemberCommand, _: Cli) -> Result<(), Error> {
    let (MemberArg { member }, action) = match verb {
        Verb::Start(named) => (named, MemberAction::Start),
        Verb::Stop(named) => (named, MemberAction::Stop),
        Verb::Reload(named) => (named, MemberAction::Reload),
        Verb::Maintain { named, end } => (named, if end { MemberAction::Resume } else { MemberAction::Maintain }),
        Verb::Retire(named) => (named, MemberAction::Retire),
    };
    let Done { message } = connection.client()?.post(&["members", &member, action.as_str()]).send().await?;
    print(printable(&message) + "\n")
}
