//! One term, from the start of its worker until that worker is gone.

use std::{
    future::{pending, ready},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::{StreamExt, future::OptionFuture};
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    task::JoinError,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Group,
    desired_state::{DesiredState, NoSeatReason, Participation, Spec},
    group::{PollWatch, Running},
    term_end::TermEndReason,
};
use crate::{
    config::panic_message,
    election::{CheckpointRecord, Requests, SeatQueue, TaskId, owner_of},
    runtime::{Failure, TermHandle},
    store::{Backoff, Session, StoreError},
};

/// A term that has run this long is taken to have recovered from the failures before it.
pub(super) const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// A term runs at least this long before it is moved for balance, so that a failover is never followed by another.
const MIN_TERM_BEFORE_MOVE: Duration = Duration::from_secs(2);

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
    pub(super) async fn serve(&mut self, checkpoint: Option<Box<RawValue>>) -> (TermEndReason, Option<Running>) {
        let (running, poll_watch) = match self.group.start(&self.term, self.term.0.spec.task.clone(), checkpoint) {
            Ok(started) => started,
            Err(error) => {
                return (TermEndReason::Failed(Failure::retry(format!("cannot start threads: {error}"))), None);
            }
        };
        let state = self.term.0.clone();
        let reporter = tokio::spawn(publish_reports(self.term.clone(), self.shows_error));
        let mut worker = Some(running);
        let mut ending = self.until_ending(&mut worker, &poll_watch).await;
        state.stop.cancel();
        if ending.is_orderly() && worker.is_some() {
            ending = Box::pin(self.stop_gracefully(&mut worker, ending)).await;
        }
        state.over.store(true, Ordering::Release);
        reporter.abort();
        if let Some(running) = &mut worker {
            running.abort();
            if Box::pin(timeout(DROP_WITHIN, running)).await.is_ok() {
                worker = None;
            }
        }
        self.group.finish(&state.task);
        (ending, worker)
    }

    async fn until_ending(&mut self, worker: &mut Option<Running>, poll_watch: &PollWatch) -> TermEndReason {
        tokio::select! {
            biased;
            ending = lost(&self.term) => ending,
            request = self.requests.next() => request.map_or(TermEndReason::SeatLost, TermEndReason::Requested),
            () = poll_watch.blocked.notified() => TermEndReason::Blocked,
            () = self.term.0.finished.notified() => TermEndReason::Finished,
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
    async fn stop_gracefully(&mut self, worker: &mut Option<Running>, ending: TermEndReason) -> TermEndReason {
        let (task, grace) = (&self.term.0.task, self.term.node().settings().node.worker.stop_grace);
        let mut requested = Vec::new();
        let note = |request| {
            requested.push(request);
            ready(())
        };
        tokio::select! {
            biased;
            lost = lost(&self.term) => return lost,
            () = self.requests.by_ref().for_each(note) => return TermEndReason::SeatLost,
            finished = finish(worker) => if let Some(trouble) = finished {
                tracing::warn!(%task, "while stopping, the worker {trouble}");
            },
            () = sleep(*grace) => tracing::warn!(%task, "the worker did not stop within {grace}; dropping it"),
        }
        requested.into_iter().fold(ending, TermEndReason::followed_by)
    }
}

/// Waits for the worker to return. `None` if it returned `Ok`.
async fn finish(worker: &mut Option<Running>) -> Option<TermEndReason> {
    let returned = worker.as_mut()?.await;
    *worker = None;
    match returned {
        Ok(Some(result)) => result.err().map(TermEndReason::Failed),
        Ok(None) => Some(TermEndReason::Lapsed),
        Err(error) => Some(TermEndReason::Failed(panic_failure(error))),
    }
}

fn panic_failure(error: JoinError) -> Failure {
    Failure::retry(format!("panicked: {}", error.try_into_panic().as_deref().map_or("no message", panic_message)))
}

async fn lost(term: &TermHandle) -> TermEndReason {
    tokio::select! {
        biased;
        () = term.0.fence.broken() => TermEndReason::SeatLost,
        () = term.0.fence.lapsed() => TermEndReason::Lapsed,
    }
}

/// Waits for a desired state that the running term does not fit.
async fn superseded(mut desired: watch::Receiver<DesiredState>, spec: &Spec) -> TermEndReason {
    loop {
        match &*desired.borrow_and_update() {
            DesiredState { participation: Participation::ReleaseSeats(cause), .. } => {
                return TermEndReason::Released(*cause);
            }
            DesiredState { spec: newer, .. } if newer.partitions != spec.partitions => {
                return TermEndReason::Released(NoSeatReason::Repartitioned);
            }
            DesiredState { spec: newer, .. } if newer.fingerprint != spec.fingerprint => return TermEndReason::Edited,
            _ => {}
        }
        if desired.changed().await.is_err() {
            return pending().await;
        }
    }
}

/// Waits until another node ought to lead, for balance or because this one drains, and has a seat to do it from.
async fn moved(mut desired: watch::Receiver<DesiredState>, session: &Session, term: &TermHandle) -> TermEndReason {
    let (movable_at, mut backoff) = (Instant::now() + MIN_TERM_BEFORE_MOVE, LOOK_AGAIN);
    loop {
        let DesiredState { preferred, drain_targets, .. } = desired.borrow_and_update().clone();
        let (task, mut pause) = (&term.0.task, backoff.next_delay());
        if !drain_targets.is_empty() {
            if let Ok(Some(to)) = Box::pin(ready_drain_target(session, task, &drain_targets)).await {
                return TermEndReason::Drained { to };
            }
            pause = pause.min(DRAIN_LOOKS_EVERY);
        } else if preferred.is_some() && Instant::now() < movable_at {
            (pause, backoff) = (movable_at - Instant::now(), LOOK_AGAIN);
        } else if let Some(to) = &preferred
            && Box::pin(term.0.fence.inspect(|record| record.balance_blocker(to))).await.is_none()
            && Box::pin(SeatQueue::read(session, task)).await.is_ok_and(|queue| queue.has(to))
        {
            return TermEndReason::Balanced { to: to.clone() };
        }
        let look_again =
            OptionFuture::from((preferred.is_some() || !drain_targets.is_empty()).then(|| Box::pin(sleep(pause))));
        tokio::select! {
            Ok(()) = desired.changed() => backoff.reset(),
            Some(()) = look_again => {}
            else => return pending().await,
        }
    }
}

/// The first of `drain_targets` in the task's queue, other than one that has refused the task.
pub(super) async fn ready_drain_target(
    session: &Session,
    task: &TaskId,
    drain_targets: &[Arc<str>],
) -> Result<Option<Arc<str>>, StoreError> {
    let (queue, record) = tokio::try_join!(SeatQueue::read(session, task), CheckpointRecord::inspect(session, task))?;
    let mut owners = queue.seats().iter().map(|seat| owner_of(seat)).filter(|owner| !record.is_refused_by(owner));
    Ok(owners.find_map(|owner| drain_targets.iter().find(|target| ***target == *owner)).cloned())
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
