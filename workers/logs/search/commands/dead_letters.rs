//! `hotseat dead-letters`.

use clap::{Args, Parser, Subcommand};

use super::SearchClient;
use super::output::indented;
use crate::Error;
use crate::cli::{Cli, Client, Connection, Table, print, printable};
use crate::workers::logs::search::operations::{Letter, PageRequest, Reasons, Replayed};

/// List or replay the text that did not become events
#[derive(Parser)]
#[command(
    name = "dead-letters",
    after_help = "Example:\n  hotseat dead-letters list shop\n  hotseat dead-letters replay shop"
)]
pub(super) struct DeadLetters {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Count a log type's dead letters by reason, and show the newest
    #[command(after_help = "Example:\n  hotseat dead-letters list shop --all --json")]
    List(List),
    /// Parse a log type's dead letters again, as it is now defined, and index those that pass
    #[command(after_help = "Example:\n  hotseat apply corrected.toml && hotseat dead-letters replay shop")]
    Replay {
        /// The log type
        log_type: String,
        /// Print the counts as a JSON object
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
struct List {
    /// The log type
    log_type: String,
    /// Print each letter as a JSON object
    #[arg(long)]
    json: bool,
    /// How many letters to print
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// Print every letter
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

pub(super) async fn dead_letters(DeadLetters { action, connection }: DeadLetters, _: Cli) -> Result<(), Error> {
    match action {
        Action::List(arguments) => list(&SearchClient::new(&connection).await?, arguments).await,
        Action::Replay { log_type, json } => replay(&connection.client()?, &log_type, json).await,
    }
}

async fn list(client: &SearchClient, List { log_type, json, limit, all }: List) -> Result<(), Error> {
    let Reasons { count, reasons } = client.reasons(&log_type).await?;
    if count == 0 {
        eprintln!("{log_type} has no dead letters");
        return Ok(());
    }
    if !json {
        let mut table = Table::new(["LETTERS", "REASON"]);
        reasons.into_iter().for_each(|reason| table.row([reason.count.to_string(), reason.reason]));
        print(table)?;
    }
    let (mut left, mut after) = (if all { usize::MAX } else { limit }, None);
    while left > 0 {
        let request = PageRequest { after, limit: Some(left) };
        let page = client.letters(&log_type, &request).await?;
        for letter in &page.letters {
            print(if json { serde_json::to_string(letter)? + "\n" } else { letter_text(letter) })?;
        }
        (left, after) = (left.saturating_sub(page.letters.len()), page.next);
        if after.is_none() {
            return Ok(());
        }
    }
    if count > limit as u64 {
        eprintln!("the newest {limit} of {count} dead letters; --limit or --all shows more");
    }
    Ok(())
}

fn letter_text(Letter { time, host, file, reason, raw, .. }: &Letter) -> String {
    format!("\n{}\n    {}\n", printable(&format!("{time:.0}  {host}:{file}  {reason}")), indented(raw))
}

async fn replay(client: &Client, log_type: &str, json: bool) -> Result<(), Error> {
    let (mut replayed, mut dropped, mut failed, mut request) = (0, 0, 0, PageRequest::default());
    loop {
        let page: Replayed = client.post(&["dead-letters", log_type, "replay"]).query(&request).send().await?;
        (replayed, dropped, failed) = (replayed + page.replayed, dropped + page.dropped, failed + page.failed);
        request.after = page.next;
        if request.after.is_none() {
            break;
        }
    }
    if json {
        print(format_args!("{}\n", serde_json::json!({"replayed": replayed, "dropped": dropped, "failed": failed})))?;
    } else {
        print(format_args!("{replayed} replayed, {dropped} dropped, {failed} still failing\n"))?;
    }
    if failed > 0 {
        return Err(Error::failed(format!("{failed} still fail; `hotseat dead-letters list {log_type}` says why")));
    }
    Ok(())
}
