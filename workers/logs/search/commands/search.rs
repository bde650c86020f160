//! `hotseat search`.

use std::collections::HashSet;
use std::time::Duration;

use clap::Parser;

use super::output::{Format, Object, Printer, warn};
use super::{SearchClient, TimeRange};
use crate::cli::{Cli, Client, Connection, print};
use crate::nearest;
use crate::workers::logs::event::EventId;
use crate::workers::logs::log_type::{TIMESTAMP, is_inside};
use crate::workers::logs::search::export::OTHER;
use crate::workers::logs::search::find::MAX_EVENTS;
use crate::workers::logs::search::mapping::{ID, LOG_TYPE, RAW};
use crate::workers::logs::search::operations::{AroundRequest, FollowRequest, SearchReply, SearchRequest};
use crate::{Backoff, Error};

const DEFAULT_LIMIT: usize = 20;
const FOLLOW_EVERY: Duration = Duration::from_millis(250);

/// Search the events of some log types, newest first
#[derive(Parser)]
#[command(
    name = "search",
    after_help = "Examples:
  hotseat search nginx-access 'response:404 AND verb:GET'
  hotseat search nginx-access 'response:>=500 NOT request:/health*' --since 15m --count
  hotseat search '*' '\"connection reset\"' --follow
  hotseat search nginx-access response:404 --all --csv --fields @timestamp,clientip,request"
)]
pub(super) struct Search {
    /// A log type such as nginx-access, several with commas between them, or '*' for all
    #[arg(value_name = "TYPES")]
    log_types: String,
    /// Words, "phrases", wild*cards, field:value and field:[1 TO 9], with AND, OR, NOT and ( ) [default: every event]
    query: Option<String>,
    /// Print only how many events match
    #[arg(long, conflicts_with_all = ["follow", "around", "csv", "fields"])]
    count: bool,
    /// Print each event as a JSON object
    #[arg(long)]
    json: bool,
    /// Print the events as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print only these fields
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    fields: Vec<String>,
    /// How many events to print [default: 20; with --around, 10 on each side]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print every event that matches
    #[arg(long, conflicts_with_all = ["limit", "around", "follow"])]
    all: bool,
    /// Begin with the oldest event
    #[arg(long)]
    oldest_first: bool,
    /// Print the newest events, oldest first, and then each one that arrives
    #[arg(long, short, conflicts_with_all = ["until", "around"])]
    follow: bool,
    /// Print the event with this _id, and those around it in its file
    #[arg(long, value_name = "ID", conflicts_with_all = ["query", "since", "until"])]
    around: Option<EventId>,
    #[command(flatten)]
    range: TimeRange,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn search(search: Search, _: Cli) -> Result<(), Error> {
    let Search { log_types: types, query, mut fields, limit, oldest_first, range: TimeRange { since, until }, .. } =
        search;
    let answerer = if search.follow {
        SearchClient::Node(search.connection.client()?)
    } else {
        SearchClient::new(&search.connection).await?
    };
    let request =
        SearchRequest { q: query.unwrap_or_default(), since, until, oldest_first, ..SearchRequest::default() };
    if search.count {
        let reply = answerer.search(&types, &SearchRequest { limit: Some(0), ..request }).await?;
        reply.warnings.iter().for_each(|warning| warn(warning));
        return print(format_args!("{}\n", reply.count));
    }
    if !fields.is_empty() {
        warn_of_misspelt(&fields, &answerer.fields(&types).await?.fields.into_keys().collect::<Vec<_>>());
    } else if search.csv {
        let own = answerer.fields(&types).await?.fields.into_keys().filter(|name| name != TIMESTAMP && name != RAW);
        let (own, origin): (Vec<_>, Vec<_>) = own.partition(|name| !name.starts_with('@'));
        let first =
            [Some(TIMESTAMP), types.contains([',', '*']).then_some(LOG_TYPE)].into_iter().flatten().map(str::to_owned);
        fields = first.chain(own).chain(origin).chain([RAW, ID, OTHER].map(str::to_owned)).collect();
    }
    let mut printer = Printer::new(Format::of(search.json, search.csv), fields);
    if let Some(id) = search.around {
        let reply = answerer.around(&types, &AroundRequest { id, lines: limit }).await?;
        printer.warn(&reply.warnings);
        return printer.print(&reply.events).map(drop);
    }
    let limit = if search.all { usize::MAX } else { limit.unwrap_or(DEFAULT_LIMIT) };
    match &answerer {
        SearchClient::Node(client) if search.follow => follow(client, &types, request, limit, printer).await,
        _ => print_pages(&answerer, &types, request, limit, printer).await,
    }
}

/// A rare field may be missing from the `known` ones, so only a name that is close to one of them gets a warning.
fn warn_of_misspelt(fields: &[String], known: &[String]) {
    for name in fields.iter().filter(|name| ![ID, LOG_TYPE, OTHER].contains(&name.as_str())) {
        if !known.iter().any(|known| known == name || is_inside(known, name) || is_inside(name, known))
            && let Some(meant) = nearest(name, known.iter().map(String::as_str))
        {
            warn(&format!("`{name}` is not a known field; did you mean `{meant}`?"));
        }
    }
}

async fn print_pages(
    answerer: &SearchClient,
    types: &str,
    mut request: SearchRequest,
    limit: usize,
    mut printer: Printer,
) -> Result<(), Error> {
    let (mut printed, mut count) = (0, None);
    loop {
        request.limit = Some((limit - printed).min(MAX_EVENTS / 2));
        let reply = answerer.search(types, &request).await?;
        printer.warn(&reply.warnings);
        if !printer.print(&reply.events)? {
            return Ok(());
        }
        (printed, request.after) = (printed + reply.events.len(), reply.next);
        let count = *count.get_or_insert(reply.count);
        if printed >= limit || request.after.is_none() {
            if count == 0 {
                eprintln!("no event matches");
            } else if printed >= limit && count > printed as u64 {
                let end = if request.oldest_first { "oldest" } else { "newest" };
                eprintln!("the {end} {printed} of {count} events; --limit or --all shows more");
            }
            return Ok(());
        }
    }
}

/// The place to follow from is fixed before the newest events are fetched, so nothing falls between the two.
async fn follow(
    client: &Client,
    types: &str,
    search: SearchRequest,
    limit: usize,
    mut printer: Printer,
) -> Result<(), Error> {
    let mut request = FollowRequest { q: search.q.clone(), after: None };
    let ask = async |request: &FollowRequest| {
        client.get(&["search", types, "follow"]).query(request).send::<SearchReply>().await
    };
    request.after = ask(&request).await?.next;
    let newest = SearchRequest { limit: Some(limit.min(MAX_EVENTS)), oldest_first: false, ..search };
    let newest: SearchReply = client.get(&["search", types]).query(&newest).send().await?;
    let key = |event: &Object| [ID, LOG_TYPE].map(|key| event.get(key).cloned());
    let mut printed: HashSet<_> = newest.events.iter().map(key).collect();
    printer.warn(&newest.warnings);
    let (mut is_read, mut outage) = (printer.print(newest.events.iter().rev())?, None);
    while is_read {
        match ask(&request).await {
            Ok(reply) => {
                printer.warn(&reply.warnings);
                is_read = printer.print(reply.events.iter().filter(|event| !printed.remove(&key(event))))?;
                (request.after, outage) = (reply.next, None);
                if reply.events.is_empty() {
                    tokio::time::sleep(FOLLOW_EVERY).await;
                }
            }
            Err(error) if error.is_usage() => return Err(error),
            // The cursor outlasts a restart of the node.
            Err(error) => {
                let backoff = outage.get_or_insert_with(|| {
                    warn(&format!("{error}; trying again"));
                    Backoff::new(FOLLOW_EVERY, Duration::from_secs(5))
                });
                backoff.wait().await;
            }
        }
    }
    Ok(())
}
