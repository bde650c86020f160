//! What can be asked about an index. The API, the commands and the console all come here.
//!
//! `types` is always one log type, several with commas between them, or `*` for all that have events.

mod feeders;
mod highlight;
mod index;
mod letters;
mod search;
mod stats;

use axum::http::StatusCode;

pub(crate) use self::feeders::{Feeder, feeders, other_index};
pub(crate) use self::highlight::highlighter;
pub(super) use self::index::MappingCache;
pub(crate) use self::index::{Filter, Index};
pub(crate) use self::letters::{Letter, Letters, PageRequest, Reasons, letters, reasons, replay};
pub(crate) use self::search::{
    AroundRequest, DeleteRequest, Deleted, Fields, FollowRequest, SearchReply, SearchRequest, around, delete, fields,
    follow, search,
};
pub(crate) use self::stats::{Histogram, StatsReply, StatsRequest, check_stats, stats, stats_with};
use super::SearchError;
pub(crate) use super::dead_letters::Reason;
use super::opensearch::ServerError;
pub(crate) use super::query::has_outer_or;
pub(crate) use super::replay::Replayed;
use crate::workers::logs::backend::blocking;
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::{Compiled, LogTypes, Plugins};
use crate::{ApiError, Node};

pub(crate) fn log_type(node: &Node, name: &str) -> Result<LogType, ApiError> {
    let catalog = node.catalog();
    let stored_names = || catalog.all::<LogTypes>().into_keys().collect();
    let is_loaded = catalog.follow::<LogTypes>().is_loaded();
    LogType::resolve(name, catalog.get::<LogTypes>(name)?, stored_names).map_err(|unknown| {
        if is_loaded {
            ApiError::new(StatusCode::NOT_FOUND, unknown)
        } else {
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "this node has not yet read the stored log types")
        }
    })
}

pub(crate) async fn log_types_with_events(node: &Node) -> Result<Vec<String>, ApiError> {
    Ok(super::of(node).log_types().await?)
}

pub(crate) async fn compile(node: &Node, log_type: LogType) -> Result<Compiled, ApiError> {
    let plugins = node.state::<Plugins>().unwrap_or_default();
    let compiled = blocking(move || Compiled::new(&log_type, &plugins)).await;
    compiled.map_err(|invalid| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, invalid))
}

pub(super) fn bad_request(message: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, message)
}

impl From<SearchError> for ApiError {
    fn from(error: SearchError) -> Self {
        let status = match error {
            SearchError::TooMuch
            | SearchError::TooManyGroups
            | SearchError::BadCursor(_)
            | SearchError::Unsupported(_)
            | SearchError::OpenSearch(ServerError::TooMuch) => StatusCode::BAD_REQUEST,
            SearchError::OpenSearch(_) => StatusCode::BAD_GATEWAY,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}
