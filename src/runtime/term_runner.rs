//! One term, from the start of its worker until that worker is gone.

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::StreamExt;
use jiff::Timestamp;
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    task::JoinError,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Group,
    desired_state::{DesiredState, Participation, Spec},
    ending::Ending,
    group::{PollWatch, Running},
};
use crate::{
    election::{Queue, Record, Requests},
    runtime::{Failure, TermHandle},
    store::{Backoff, Session},
};

/// A term that has run this long is taken to have recovered from the failures before it.
pub(super) const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// A term runs at least this long before it is moved for balance, so that a failover is never followed by another.
const DWELL: Duration = Duration::from_secs(2);

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// How long an aborted worker gets to leave its thread before it counts as blocked.
const DROP_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct TermRunner<'a> {
    pub(super) term: TermHandle,
    pub(super) group: &'a Group,
    pub(super) session: &'a Session,
    pub(super) spec: Arc<Spec>,
    pub(super) orders: &'a mut watch::Receiver<DesiredState>,
    pub(super) requests: &'a mut Requests,
    pub(super) pinned_until: Option<Timestamp>,
    /// Whether an earlier term's error is still on show.
    pub(super) shows_error: bool,
}

impl TermRunner<'_> {
    /// Runs the worker. Also returns it if it could not be dropped, because it is blocking its thread.
    pub(super) async fn serve(mut self, checkpoint: Option<Box<RawValue>>) -> (Ending, Option<Running>) {
        let (running, pulse) = match self.group.start(&self.term, self.spec.task.clone(), checkpoint) {
            Ok(started) => started,
            Err(error) => return (Ending::Failed(Failure::retry(format!("cannot start threads: {error}"))), None),
        };
        let state = self.term.0.clone();
        let reporter = tokio::spawn(publish_reports(self.term.clone(), self.shows_error));
        let mut worker = Some(running);
        let mut ending = self.until_ending(&mut worker, &pulse).await;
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

    async fn until_ending(&mut self, worker: &mut Option<Running>, pulse: &PollWatch) -> Ending {
        let pinned_for = self.pinned_until.and_then(|until| Timestamp::now().duration_until(until).try_into().ok());
        let movable_at = Instant::now() + DWELL.max(pinned_for.unwrap_or_default());
        tokio::select! {
            biased;
            ending = lost(&self.term, self.session) => ending,
            request = self.requests.next() => request.map_or(Ending::SeatLost, Ending::Requested),
            () = pulse.blocked.notified() => Ending::Blocked,
            ending = overruled(self.orders.clone(), &self.spec) => ending,
            to = better_home(self.orders, self.session, &self.term, movable_at) => Ending::Balanced { to },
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
            lost = lost(&self.term, self.session) => return lost,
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
    let panic = error.try_into_panic().ok();
    let text = |panic: &'_ Box<dyn std::any::Any + Send>| {
        panic.downcast_ref::<String>().cloned().or_else(|| panic.downcast_ref::<&str>().map(|text| (*text).to_owned()))
    };
    Failure::retry(format!("panicked: {}", panic.as_ref().and_then(text).as_deref().unwrap_or("no message")))
}

async fn lost(term: &TermHandle, session: &Session) -> Ending {
    tokio::select! {
        biased;
        () = term.0.fence.broken() => Ending::SeatLost,
        () = session.lease().lapsed() => Ending::Lapsed,
    }
}

/// Waits for orders that the running term does not fit.
async fn overruled(mut orders: watch::Receiver<DesiredState>, spec: &Spec) -> Ending {
    loop {
        match &*orders.borrow_and_update() {
            DesiredState { participation: Participation::StandDown(cause), .. } => return Ending::StoodDown(*cause),
            DesiredState { spec: newer, .. } if newer.fingerprint != spec.fingerprint => return Ending::Edited,
            _ => {}
        }
        if orders.changed().await.is_err() {
            return pending().await;
        }
    }
}

/// Waits until another node ought to lead, and has a seat to do it from.
async fn better_home(
    orders: &mut watch::Receiver<DesiredState>,
    session: &Session,
    term: &TermHandle,
    movable_at: Instant,
) -> Arc<str> {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(20));
    loop {
        if orders.wait_for(|orders| orders.better.is_some()).await.is_err() {
            return pending().await;
        }
        sleep_until(movable_at).await;
        let queue = Box::pin(Queue::read(session, &term.0.task)).await.unwrap_or_default();
        if let Some(better) = orders.borrow().better.clone().filter(|better| queue.has(better)) {
            return better;
        }
        backoff.wait().await;
    }
}

/// Stores reports that no commit has carried, and takes an earlier term's error off show once this one has lasted.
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
                let edit = |record: &mut Record| {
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
