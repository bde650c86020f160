//! Every match as a file, sent a page at a time.

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};

use super::scope::Scope;
use super::view::Parameters;
use crate::workers::logs::log_type::TIMESTAMP;
use crate::workers::logs::search::admission::admit_later_page;
use crate::workers::logs::search::export::{write_csv, write_csv_header};
use crate::workers::logs::search::operations::SearchReply;
use crate::{ApiError, Node};

pub(super) const PATH: &str = "/search/download";

const EVENTS_AT_ONCE: usize = 2_000;

/// A failure after the first page breaks the connection, so the browser does not take the file for complete.
pub(super) async fn download(
    State(node): State<Node>,
    Query(parameters): Query<Parameters>,
) -> Result<impl IntoResponse, ApiError> {
    let (scope, is_csv) = (Scope::new(&node, &parameters.view())?, parameters.text("format") == "csv");
    let chosen = if scope.view.columns.is_empty() { vec!["@raw".to_owned()] } else { scope.view.columns.clone() };
    let columns = [vec![TIMESTAMP.to_owned()], chosen].concat();
    let first = scope.search(EVENTS_AT_ONCE, None, "").await?;
    let later = stream::try_unfold((scope, first.next.clone()), async |(scope, after)| {
        let Some(after) = after else { return Ok::<_, ApiError>(None) };
        let page = admit_later_page(scope.search(EVENTS_AT_ONCE, None, &after)).await?;
        let next = page.next.clone();
        Ok(Some((page, (scope, next))))
    });
    let chunks = stream::iter([Ok(first)]).chain(later).enumerate().map(move |(number, page)| {
        let (SearchReply { events, .. }, mut out) = (page?, Vec::new());
        if is_csv && number == 0 {
            write_csv_header(&mut out, &columns)?;
        }
        for event in &events {
            if is_csv {
                write_csv(&mut out, &columns, event)?;
            } else {
                serde_json::to_writer(&mut out, event)?;
                out.push(b'\n');
            }
        }
        Ok::<_, axum::BoxError>(out)
    });
    let (media_type, name) =
        if is_csv { ("text/csv; charset=utf-8", "events.csv") } else { ("application/x-ndjson", "events.jsonl") };
    let headers = [
        (header::CONTENT_TYPE, media_type.to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename={name}")),
    ];
    Ok((headers, Body::from_stream(chunks)))
}
