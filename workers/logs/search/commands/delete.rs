//! `hotseat delete`.

use std::io::{self, IsTerminal};

use clap::Parser;

use super::TimeRange;
use super::output::warn;
use crate::Error;
use crate::cli::{Cli, Connection, print};
use crate::workers::logs::search::operations::{DeleteRequest, Deleted, SearchReply, SearchRequest};

/// Delete the events and dead letters that match a query, for good
#[derive(Parser)]
#[command(name = "delete", after_help = "Example:\n  hotseat delete shop 'user:\"ann@example.org\"'")]
pub(super) struct Delete {
    /// A log type, several with commas between them, or '*' for all
    #[arg(value_name = "TYPES")]
    log_types: String,
    /// Which events to delete, as for `search`; '*' is every event
    query: String,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Let the same lines be indexed again if they are read again
    #[arg(long)]
    allow_reread: bool,
    #[command(flatten)]
    range: TimeRange,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn delete(delete: Delete, _: Cli) -> Result<(), Error> {
    let Delete { log_types, query: q, yes, allow_reread, range: TimeRange { since, until }, connection } = delete;
    if q.trim().is_empty() {
        return Err(Error::usage("give a query; '*' is every event"));
    }
    let client = connection.client()?;
    let count = SearchRequest {
        q: q.clone(),
        since: since.clone(),
        until: until.clone(),
        limit: Some(0),
        ..SearchRequest::default()
    };
    let SearchReply { count, warnings, .. } = client.get(&["search", &log_types]).query(&count).send().await?;
    warnings.iter().for_each(|warning| warn(warning));
    eprintln!("events that match: {count}");
    if count > 0 && !yes && !is_confirmed()? {
        let advice = if io::stdin().is_terminal() { "" } else { "; give --yes to delete without being asked" };
        return Err(Error::failed(format!("nothing was deleted{advice}")));
    }
    // With no match there is nothing to confirm, so whatever has arrived meanwhile must stay.
    if count == 0 && !yes {
        return Ok(());
    }
    let request = DeleteRequest { q, since, until, allow_reread };
    let reply: Deleted = client.post(&["search", &log_types, "delete"]).query(&request).send().await?;
    reply.warnings.iter().filter(|warning| !warnings.contains(warning)).for_each(|warning| warn(warning));
    print(format_args!("deleted {}\n", reply.deleted))
}

fn is_confirmed() -> io::Result<bool> {
    eprint!("delete them for good? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}
