//! One term, from the start of its worker until that worker is gone.

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::StreamExt;
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    task::JoinError,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Group,
    desired_state::{Cause, DesiredState, Participation, Spec},
    ending::Ending,
    group::{PollWatch, Running},
};
use crate::{
    config::panic_message,
    election::{CheckpointRecord, Queue, Requests, TaskId},
    runtime::{Failure, TermHandle},
    store::{Backoff, Session, StoreError},
};

/// A term that has run this long is taken to have recovered from the failures before it.
pub(super) const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// A term runs at least this long before it is moved for balance, so that a failover is never followed by another.
const DWELL: Duration = Duration::from_secs(2);

/// Nothing announces a newcomer to a task's queue, so a task that ought to move looks for it.
const LOOK_AGAIN: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(20));
pub(super) const DRAIN_LOOKS_EVERY: Duration = Duration::from_secs(2);

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// How long an aborted worker gets to leave its thread before it counts as blocked.
const DROP_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct TermRunner<'a> {
    pub(super) term: TermHandle,
    pub(super) group: &'a Group,
    pub(super) session: &'a Session,
    pub(super) desired: &'a watch::Receiver<DesiredState>,
    pub(super) requests: &'a mut Requests,
    /// Whether an earlier term's error is still shown.
    pub(super) shows_error: bool,
}

impl TermRunner<'_> {
    /// Runs the worker. Also returns it if it could not be dropped, because it is blocking its thread.
    pub(super) async fn serve(mut self, checkpoint: Option<Box<RawValue>>) -> (Ending, Option<Running>) {
        let (running, poll_watch) = match self.group.start(&self.term, self.term.0.spec.task.clone(), checkpoint) {
            Ok(started) => started,
            Err(error) => return (Ending::Failed(Failure::retry(format!("cannot start threads: {error}"))), None),
        };
        let state = self.term.0.clone();
        let reporter = tokio::spawn(publish_reports(self.term.clone(), self.shows_error));
        let mut worker = Some(running);
        let mut ending = self.until_ending(&mut worker, &poll_watch).await;
        state.stop.cancel();
        if ending.is_orderly() && worker.is_some() {
            ending = Box::pin(self.wind_down(&mut worker, ending)).await;
        }
        state.over.store(true, Ordering::Release);
        reporter.abort();
        if let Some(running) = &mut worker {
            running.abort();
            if timeout(DROP_WITHIN, running).await.is_ok() {
                worker = None;
            }
        }
        self.group.finish(&state.task);
        (ending, worker)
    }

    async fn until_ending(&mut self, worker: &mut Option<Running>, poll_watch: &PollWatch) -> Ending {
        tokio::select! {
            biased;
            ending = lost(&self.term) => ending,
            request = self.requests.next() => request.map_or(Ending::SeatLost, Ending::Requested),
            () = poll_watch.blocked.notified() => Ending::Blocked,
            () = self.term.0.finished.notified() => Ending::Finished,
            ending = superseded(self.desired.clone(), &self.term.0.spec) => ending,
            ending = moved(self.desired.clone(), self.session, &self.term) => ending,
            ending = async {
                match finish(worker).await {
                    Some(ending) => ending,
                    None => pending().await,
                }
            } => ending,
        }
    }

    /// Lets the worker finish and commit, unless it takes too long or the seat is lost meanwhile.
    async fn wind_down(&mut self, worker: &mut Option<Running>, ending: Ending) -> Ending {
        let (task, grace) = (&self.term.0.task, self.term.node().settings().node.worker.stop_grace);
        tokio::select! {
            biased;
            lost = lost(&self.term) => return lost,
            _ = self.requests.by_ref().count() => return Ending::SeatLost,
            finished = finish(worker) => if let Some(trouble) = finished {
                tracing::warn!(%task, "while stopping, the worker {trouble}");
            },
            () = sleep(*grace) => tracing::warn!(%task, "the worker did not stop within {grace}; dropping it"),
        }
        ending
    }
}

/// Waits for the worker to return. `None` if it returned `Ok`.
async fn finish(worker: &mut Option<Running>) -> Option<Ending> {
    let returned = worker.as_mut()?.await;
    *worker = None;
    match returned {
        Ok(Some(result)) => result.err().map(Ending::Failed),
        Ok(None) => Some(Ending::Lapsed),
        Err(error) => Some(Ending::Failed(panic_failure(error))),
    }
}

fn panic_failure(error: JoinError) -> Failure {
    Failure::retry(format!("panicked: {}", error.try_into_panic().as_deref().map_or("no message", panic_message)))
}

async fn lost(term: &TermHandle) -> Ending {
    tokio::select! {
        biased;
        () = term.0.fence.broken() => Ending::SeatLost,
        () = term.0.fence.lapsed() => Ending::Lapsed,
    }
}

/// Waits for a desired state that the running term does not fit.
async fn superseded(mut desired: watch::Receiver<DesiredState>, spec: &Spec) -> Ending {
    loop {
        match &*desired.borrow_and_update() {
            DesiredState { participation: Participation::StandDown(cause), .. } => return Ending::StoodDown(*cause),
            DesiredState { spec: newer, .. } if newer.partitions != spec.partitions => {
                return Ending::StoodDown(Cause::Repartitioned);
            }
            DesiredState { spec: newer, .. } if newer.fingerprint != spec.fingerprint => return Ending::Edited,
            _ => {}
        }
        if desired.changed().await.is_err() {
            return pending().await;
        }
    }
}

/// Waits until another node ought to lead, for balance or because this one drains, and has a seat to do it from.
async fn moved(mut desired: watch::Receiver<DesiredState>, session: &Session, term: &TermHandle) -> Ending {
    let (movable_at, mut backoff) = (Instant::now() + DWELL, LOOK_AGAIN);
    loop {
        let DesiredState { home, takers, .. } = desired.borrow_and_update().clone();
        let (task, mut pause) = (&term.0.task, backoff.next_delay());
        if !takers.is_empty() {
            if Box::pin(can_leave(session, task, &takers)).await.unwrap_or(false) {
                return Ending::StoodDown(Cause::Draining);
            }
            pause = pause.min(DRAIN_LOOKS_EVERY);
        } else if home.is_some() && Instant::now() < movable_at {
            (pause, backoff) = (movable_at - Instant::now(), LOOK_AGAIN);
        } else if let Some(to) = &home
            && Box::pin(term.0.fence.inspect(|record| record.obstacle(to))).await.is_none()
            && Box::pin(Queue::read(session, task)).await.is_ok_and(|queue| queue.has(to))
        {
            return Ending::Balanced { to: to.clone() };
        }
        tokio::select! {
            Ok(()) = desired.changed() => backoff.reset(),
            () = sleep(pause), if home.is_some() || !takers.is_empty() => {}
            else => return pending().await,
        }
    }
}

/// Whether one of `takers` stands by for the task. A node that has refused it does not.
pub(super) async fn can_leave(session: &Session, task: &TaskId, takers: &[Arc<str>]) -> Result<bool, StoreError> {
    let (queue, record) = tokio::try_join!(Queue::read(session, task), CheckpointRecord::inspect(session, task))?;
    Ok(takers.iter().any(|taker| queue.has(taker) && !record.is_refused_by(taker)))
}

/// Stores reports that no commit has carried, and clears an earlier term's error once this one has lasted.
async fn publish_reports(term: TermHandle, mut shows_error: bool) {
    let healthy_at = Instant::now() + HEALTHY_AFTER;
    loop {
        tokio::select! {
            () = term.0.reported.notified() => sleep(REPORT_EVERY).await,
            () = sleep_until(healthy_at), if shows_error => {}
        }
        let recovered = shows_error && Instant::now() >= healthy_at;
        if recovered || term.0.report_is_new.load(Ordering::Acquire) {
            shows_error &= !recovered;
            let state = term.0.clone();
            // Spawned, because this task is aborted when the term ends and a fenced write must run to its end.
            let _ = tokio::spawn(async move {
                let edit = |record: &mut CheckpointRecord| {
                    state.copy_report_to(&mut record.report);
                    record.error.take_if(|_| recovered);
                };
                if let Err(error) = state.fence.write(edit, Vec::new()).await {
                    tracing::debug!(task = %state.task, %error, "a report was not stored");
                }
            })
            .await;
        }
    }
}
