//! Bounds the memory of all the searches that a node's clients ask for.
//!
//! A request reserves memory before it runs, and keeps as much as its answer takes until that is sent. Each class of
//! request has a budget of its own, so none can starve another. Alerts do not come this way, and are never refused.

use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Query, Request};
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::Deserialize;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::timeout;

use crate::ApiError;

/// Budgets are counted in chunks of this size. An answer that fits in one needs no reservation.
const CHUNK_BYTES: usize = 64 << 10;
/// What a running request reserves.
const RUNNING: usize = (32 << 20) / CHUNK_BYTES;
/// What each class has besides, for answers that are being sent.
const SENDING: usize = (24 << 20) / CHUNK_BYTES;

const WAIT: Duration = Duration::from_secs(15);
/// Refusing a later page would waste the pages before it.
const WAIT_OF_LATER_PAGE: Duration = Duration::from_mins(2);
/// A client that takes no chunk for this long is cut off.
const LONGEST_STALL: Duration = Duration::from_secs(10);
/// A search for more events than this is an export.
const LARGEST_SEARCH: usize = 1000;

/// One class of request.
pub(crate) struct Budget {
    name: &'static str,
    chunks: Semaphore,
}

static SEARCHES: Budget = Budget::new("searches", 4);
static STATS: Budget = Budget::new("stats queries", 2);
static FOLLOWERS: Budget = Budget::new("followers", 2);
static EXPORTS: Budget = Budget::new("exports", 2);

impl Budget {
    const fn new(name: &'static str, at_once: usize) -> Self {
        Self { name, chunks: Semaphore::const_new(at_once * RUNNING + SENDING) }
    }

    async fn reserve(&self, wait: Duration) -> Result<SemaphorePermit<'_>, ApiError> {
        timeout(wait, self.chunks.acquire_many(RUNNING as u32)).await.ok().and_then(Result::ok).ok_or_else(|| {
            let message =
                format!("the node has been busy with other {} for {} s; try again", self.name, wait.as_secs());
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })
    }

    async fn answer(&'static self, wait: Duration, work: impl Future<Output = Response>) -> Response {
        match self.reserve(wait).await {
            Ok(reserved) => hold_until_sent(work.await, reserved).await,
            Err(busy) => ([(header::RETRY_AFTER, "5")], busy).into_response(),
        }
    }
}

/// Middleware for the routes that read the index.
pub(crate) async fn admit(request: Request, next: Next) -> Response {
    let (budget, wait) = classify(request.uri());
    budget.answer(wait, next.run(request)).await
}

/// Runs the search for a page of an export that has begun.
pub(crate) async fn admit_later_page<T>(search: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    let _reserved = EXPORTS.reserve(WAIT_OF_LATER_PAGE).await?;
    search.await
}

fn classify(uri: &Uri) -> (&'static Budget, Duration) {
    #[derive(Default, Deserialize)]
    struct Paging {
        limit: Option<usize>,
        after: Option<String>,
    }
    let Paging { limit, after } = Query::try_from_uri(uri).map(|Query(paging)| paging).unwrap_or_default();
    match Vec::from_iter(uri.path().trim_start_matches("/api").split('/').skip(1))[..] {
        ["stats", ..] => (&STATS, WAIT),
        ["search", _, "follow"] => (&FOLLOWERS, WAIT),
        _ if limit > Some(LARGEST_SEARCH) => (&EXPORTS, if after.is_some() { WAIT_OF_LATER_PAGE } else { WAIT }),
        _ => (&SEARCHES, WAIT),
    }
}

/// A task owns the body and passes it on in chunks, so that the memory is freed even if the client stops reading.
async fn hold_until_sent(response: Response, mut reserved: SemaphorePermit<'static>) -> Response {
    if response.body().size_hint().exact().is_none_or(|length| length <= CHUNK_BYTES as u64) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let bytes = match axum::body::to_bytes(body, usize::MAX).await {
        Ok(bytes) => bytes,
        Err(error) => return ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error).into_response(),
    };
    drop(reserved.split(RUNNING.saturating_sub(bytes.len().div_ceil(CHUNK_BYTES))));
    // By the length, a client knows an answer that was cut off.
    head.headers.insert(header::CONTENT_LENGTH, HeaderValue::from(bytes.len()));
    let (sender, mut chunks) = mpsc::channel(1);
    tokio::spawn(async move {
        let _reserved = reserved;
        for chunk in bytes.chunks(CHUNK_BYTES) {
            if sender.send_timeout(io::Result::Ok(Bytes::copy_from_slice(chunk)), LONGEST_STALL).await.is_err() {
                return;
            }
        }
    });
    Response::from_parts(head, Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context))))
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    async fn body_of(megabytes: usize) -> Response {
        vec![0u8; megabytes << 20].into_response()
    }

    async fn length(response: Response) -> usize {
        axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap().len()
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_waits_for_room_and_is_then_refused_with_the_cause() {
        static ONE: Budget = Budget::new("exports", 1);
        let running = tokio::spawn(ONE.answer(WAIT, pending()));
        tokio::task::yield_now().await;
        let refusal = ONE.answer(WAIT, body_of(1)).await;
        assert_eq!(refusal.status(), StatusCode::SERVICE_UNAVAILABLE);
        let words = axum::body::to_bytes(refusal.into_body(), usize::MAX).await.unwrap();
        assert!(String::from_utf8_lossy(&words).contains("busy with other exports"));

        let waiting = tokio::spawn(ONE.answer(WAIT, body_of(1)));
        running.abort();
        assert_eq!(length(waiting.await.unwrap()).await, 1 << 20);
    }

    #[tokio::test(start_paused = true)]
    async fn clients_that_stop_reading_are_cut_off_and_the_next_is_served() {
        static ONE: Budget = Budget::new("exports", 1);
        let stalled = [ONE.answer(WAIT, body_of(20)).await, ONE.answer(Duration::ZERO, body_of(20)).await];
        assert!(ONE.reserve(Duration::ZERO).await.is_err());
        assert_eq!(length(ONE.answer(WAIT, body_of(1)).await).await, 1 << 20);
        for response in stalled {
            assert_eq!(response.headers()[header::CONTENT_LENGTH], (20 << 20).to_string());
            assert!(length(response).await < 20 << 20);
        }
    }

    #[test]
    fn each_class_of_request_has_its_own_budget() {
        for (uri, name, wait) in [
            ("/search/stats?limit=20", "searches", WAIT),
            ("/search/follow?limit=x", "searches", WAIT),
            ("/search?q=a", "searches", WAIT),
            ("/api/stats/a", "stats queries", WAIT),
            ("/search/a/follow?after=x", "followers", WAIT),
            ("/search/a?limit=5000", "exports", WAIT),
            ("/search/a?q=b&limit=5000&after=x", "exports", WAIT_OF_LATER_PAGE),
        ] {
            let (budget, waits) = classify(&uri.parse().unwrap());
            assert_eq!((budget.name, waits), (name, wait), "{uri}");
        }
    }
}
