//! `hotseat search`, `stats`, `delete`, `dead-letters` and `backup`.

mod backup;
mod dead_letters;
mod delete;
mod output;
mod search;
mod stats;

use clap::Args;

use super::operations::{
    self, AroundRequest, Fields, Index, Letters, PageRequest, Reasons, SearchReply, SearchRequest, StatsReply,
    StatsRequest,
};
use crate::cli::{Client, Connection};
use crate::{ApiError, Error, Registry};

pub(super) fn register(registry: &mut Registry) {
    registry.command(search::search).command(stats::stats).command(delete::delete);
    registry.command(dead_letters::dead_letters).command(backup::backup);
}

#[derive(Args)]
struct TimeRange {
    /// Only events from this time on: 15m (ago), 2026-03-01 or 2026-03-01T10:00:00Z
    #[arg(long, value_name = "TIME", value_parser = pinned)]
    since: Option<String>,
    /// Only events before this time
    #[arg(long, value_name = "TIME", value_parser = pinned)]
    until: Option<String>,
}

/// What answers a question: a node, or the files of one that is stopped.
enum SearchClient {
    Node(Client),
    Files(Index),
}

fn refusal(error: ApiError) -> Error {
    if error.status().is_client_error() { Error::usage(error) } else { Error::failed(error) }
}

impl SearchClient {
    async fn new(connection: &Connection) -> Result<Self, Error> {
        if let Some(directory) = connection.stopped_data_dir()
            && let Some(index) = Index::stopped(&directory).await.map_err(refusal)?
        {
            eprintln!("its node is stopped, so the index in {} is read directly", directory.display());
            return Ok(Self::Files(index));
        }
        connection.client().map(Self::Node)
    }

    async fn search(&self, types: &str, request: &SearchRequest) -> Result<SearchReply, Error> {
        match self {
            Self::Node(client) => client.get(&["search", types]).query(request).send().await,
            Self::Files(index) => operations::search(index.clone(), types, request).await.map_err(refusal),
        }
    }

    async fn around(&self, types: &str, request: &AroundRequest) -> Result<SearchReply, Error> {
        match self {
            Self::Node(client) => client.get(&["search", types, "around"]).query(request).send().await,
            Self::Files(index) => operations::around(index.clone(), types, request).await.map_err(refusal),
        }
    }

    async fn fields(&self, types: &str) -> Result<Fields, Error> {
        match self {
            Self::Node(client) => client.get(&["search", types, "fields"]).send().await,
            Self::Files(index) => operations::fields(index.clone(), types).await.map_err(refusal),
        }
    }

    async fn reasons(&self, log_type: &str) -> Result<Reasons, Error> {
        match self {
            Self::Node(client) => client.get(&["dead-letters", log_type, "reasons"]).send().await,
            Self::Files(index) => operations::reasons(index.clone(), log_type).await.map_err(refusal),
        }
    }

    async fn letters(&self, log_type: &str, request: &PageRequest) -> Result<Letters, Error> {
        match self {
            Self::Node(client) => client.get(&["dead-letters", log_type]).query(request).send().await,
            Self::Files(index) => operations::letters(index.clone(), log_type, request).await.map_err(refusal),
        }
    }

    async fn stats(&self, types: &str, request: &StatsRequest) -> Result<StatsReply, Error> {
        match self {
            Self::Node(client) => client.get(&["stats", types]).query(request).send().await,
            Self::Files(index) => operations::stats(index.clone(), types, request).await.map_err(refusal),
        }
    }
}

/// Fixes a period ago as a time, so that every request of one command means the same events. The node refuses the rest.
fn pinned(text: &str) -> Result<String, std::convert::Infallible> {
    let minutes = jiff::tz::TimeZone::system().to_offset(jiff::Timestamp::now()).seconds() / 60;
    if minutes != 0 && text.parse::<jiff::civil::DateTime>().is_ok() && text.parse::<jiff::Timestamp>().is_err() {
        let (sign, hours, minutes) = (if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60);
        eprintln!("{text} is read as UTC; for local time, end it in {sign}{hours:02}:{minutes:02}");
    }
    let span = super::query::time_span(&format!("now-{}", text.trim_start_matches("now-")));
    let time = span.and_then(|(time, _)| jiff::Timestamp::from_millisecond(time).ok());
    Ok(time.map_or_else(|| text.to_owned(), |time| time.to_string()))
}
