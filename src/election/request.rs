//! The active worker watches its own seat. That tells it of a seat deleted by hand, and is also how an operator reaches
//! it from any node: by writing a request into the seat.

use std::sync::Arc;

use backon::Retryable;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize};

use super::{ProcessInfo, TaskId, to_json};
use crate::store::{Backoff, Entry, Op, Session, StoreError, Watch};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "action")]
pub(crate) enum Request {
    Restart,
    /// To the process with this owner tag, or else to the next in the queue.
    Handover {
        to: Option<String>,
        /// It sends the task where balancing would, and so does not pin it there.
        #[serde(default)]
        rebalance: bool,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct SeatValue {
    #[serde(flatten)]
    process: ProcessInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Request>,
}

/// Requests as they arrive. It ends when the seat is lost.
pub(crate) type Requests = BoxStream<'static, Request>;

/// The step that writes a request into a seat.
pub(crate) async fn request_step(
    session: &Session,
    task: &TaskId,
    seat: &str,
    request: Request,
) -> Result<Op, StoreError> {
    let path = task.seat_path(seat);
    let process = session.get(&path).await?.and_then(|entry| entry.json().ok()).unwrap_or_default();
    Ok(Op::set(path, to_json(&SeatValue { process, request: Some(request) })))
}

/// Confirms that `session` owns the seat, and watches it. `None` if it does not.
pub(crate) async fn watch_seat(
    session: &Arc<Session>,
    task: &TaskId,
    seat: &str,
) -> Result<Option<Requests>, StoreError> {
    let path = task.seat_path(seat);
    let Some((entry, change)) = session.watch(&path).await?.filter(|(entry, _)| session.owns(entry)) else {
        return Ok(None);
    };
    let watcher = Box::new(SeatWatcher { session: session.clone(), path, waiting: Waiting::of(&entry), change });
    Ok(Some(stream::unfold(watcher, SeatWatcher::next_request).fuse().boxed()))
}

struct SeatWatcher {
    session: Arc<Session>,
    path: String,
    waiting: Option<Box<Waiting>>,
    change: Watch,
}

/// A request in a seat, and the seat without it.
struct Waiting {
    request: Request,
    process: ProcessInfo,
    version: i32,
}

impl Waiting {
    fn of(seat: &Entry) -> Option<Box<Self>> {
        let SeatValue { process, request } = seat.json().ok()?;
        Some(Box::new(Self { request: request?, process, version: seat.version }))
    }
}

impl SeatWatcher {
    async fn next_request(mut self: Box<Self>) -> Option<(Request, Box<Self>)> {
        loop {
            if let Some(request) = Box::pin(self.take_request()).await {
                return Some((request, self));
            }
            (&mut self.change).await;
            let (entry, change) = Box::pin(rewatch(&self.session, &self.path)).await?;
            (self.waiting, self.change) = (Waiting::of(&entry), change);
        }
    }

    /// Taking it out first means that it is acted on at most once, even if this watch is set anew.
    async fn take_request(&mut self) -> Option<Request> {
        let Waiting { request, process, version } = *self.waiting.take()?;
        match self.session.transact(&[Op::set(&self.path, to_json(&process)).at_version(version)]).await {
            Ok(_) | Err(StoreError::OutcomeUnknown(_)) => Some(request),
            Err(error) => {
                error.log("cannot take a request from", &self.path);
                None
            }
        }
    }
}

async fn rewatch(session: &Session, path: &str) -> Option<(Entry, Watch)> {
    let watch = (|| session.watch(path)).retry(Backoff::default());
    let watch = watch.when(|error| !matches!(error, StoreError::SessionEnded));
    let read = watch.notify(|error, _| error.log("cannot watch", path)).await;
    read.ok()?.filter(|(entry, _)| session.owns(entry))
}
