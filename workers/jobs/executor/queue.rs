//! Running handlers, and reporting their results.
//!
//! This cluster's admin sends only what may start at once. Runs that come in XXL-JOB's protocol take turns by job.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use backon::Retryable;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use tracing::Instrument;

use super::{Handler, RunContext, deliveries::Deliveries, run_logs::RunLogs};
use crate::{
    Backoff, Node, Period, shorten, with_causes,
    workers::jobs::{
        inbox::{Inbox, Message},
        protocol::{
            BlockStrategy, STOPPING,
            native::{Delivery, Receipt, RunDetails},
        },
        run::{BYTES_KEPT, State},
    },
};

const MOST_RUNS: usize = 10_000;
/// How long a cancelled handler may take to clean up.
const CLEAN_UP_WITHIN: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(super) enum QueueError {
    #[error("this run is already here")]
    Repeated,
    #[error("the job's last run is still going")]
    Busy,
    #[error("{MOST_RUNS} runs are already here, which is the limit")]
    Full,
    #[error("{STOPPING}")]
    Closed,
}

/// A run as it arrives.
pub(super) struct NewRun<'a> {
    pub(super) job: &'a str,
    pub(super) job_id: i32,
    pub(super) handler: Handler,
    pub(super) timeout: Option<Period>,
    pub(super) details: RunDetails,
    /// What to do about the job's earlier runs. With none, it starts beside them.
    pub(super) block_strategy: Option<BlockStrategy>,
}

pub(super) struct Queues {
    /// Locked before `jobs`.
    deliveries: Mutex<Deliveries>,
    logs: RunLogs,
    /// Each job's runs, until their results are stored.
    jobs: Mutex<HashMap<i32, Queue>>,
    threads: Handle,
    tasks: TaskTracker,
    stopped: CancellationToken,
}

#[derive(Default)]
struct Queue {
    runs: BTreeMap<u64, RunContext>,
    /// Cancelled when the newest run has ended, which is the next one's turn.
    last: Option<CancellationToken>,
}

impl Queues {
    pub(super) fn new(threads: Handle, logs: RunLogs) -> Self {
        let (tasks, stopped) = (TaskTracker::new(), CancellationToken::new());
        Self { deliveries: Mutex::default(), logs, jobs: Mutex::default(), threads, tasks, stopped }
    }

    /// Starts a run, unless this delivery of it has been answered before.
    pub(super) fn start_once(
        self: &Arc<Self>,
        node: &Node,
        delivery: Delivery,
        run: Result<NewRun<'_>, String>,
    ) -> Receipt {
        self.deliveries.lock().answer_once(delivery, || match run.map(|run| self.push(node, run)) {
            Ok(Ok(())) => Receipt::Started,
            Ok(Err(error)) => Receipt::Declined(error.to_string()),
            Err(cause) => Receipt::Refused(cause),
        })
    }

    pub(super) fn kill_delivery(&self, delivery: Delivery) {
        self.deliveries.lock().answer_once(delivery, || Receipt::Declined("it was killed".to_owned()));
        self.jobs.lock().values().filter_map(|queue| queue.runs.get(&delivery.run)).for_each(RunContext::cancel);
    }

    pub(super) fn is_open(&self, node: &Node) -> bool {
        !self.tasks.is_closed() && !node.is_draining()
    }

    /// Whether it has runs, or would take one.
    pub(super) fn is_busy(&self, node: &Node) -> bool {
        // No run is then between being accepted and being counted.
        let _jobs = self.jobs.lock();
        self.is_open(node) || !self.tasks.is_empty()
    }

    pub(super) fn push(self: &Arc<Self>, node: &Node, run: NewRun<'_>) -> Result<(), QueueError> {
        let NewRun { job, job_id, handler, timeout, details, block_strategy } = run;
        let (delivery, mut jobs) = (details.delivery, self.jobs.lock());
        if !self.is_open(node) {
            return Err(QueueError::Closed);
        }
        if self.tasks.len() >= MOST_RUNS {
            return Err(QueueError::Full);
        }
        let queue = jobs.entry(job_id).or_default();
        match block_strategy {
            _ if queue.runs.contains_key(&delivery.run) => return Err(QueueError::Repeated),
            Some(BlockStrategy::DiscardLater) if queue.is_busy() => return Err(QueueError::Busy),
            Some(BlockStrategy::CoverEarly) => queue.runs.values().for_each(RunContext::cancel),
            _ => {}
        }
        let log = self.logs.log(delivery.run, delivery.sent_at.as_millisecond());
        let (run, ended) =
            (RunContext::new(node, job, details, log, self.stopped.child_token()), CancellationToken::new());
        queue.runs.insert(run.id(), run.clone());
        let turn = queue.last.replace(ended.clone()).filter(|_| block_strategy.is_some());
        let queues = self.clone();
        node.spawn(self.tasks.track_future(async move {
            OptionFuture::from(turn.map(CancellationToken::cancelled_owned)).await;
            let (state, message) = queues.perform(handler, &run, timeout).await;
            let message = message.inspect(|message| run.log(message)).map(|message| shorten(&message, BYTES_KEPT));
            ended.cancel();
            report(run.node(), Message::Callback { run: run.id(), state, message }).await;
            queues.forget(job_id, run.id());
            queues.deliveries.lock().settle(delivery);
        }));
        Ok(())
    }

    pub(super) fn kill(&self, job: i32) {
        self.jobs.lock().get(&job).iter().flat_map(|queue| queue.runs.values()).for_each(RunContext::cancel);
    }

    /// A result that is not stored yet counts, or else the admin might take its run for lost.
    pub(super) fn has_job(&self, job: i32) -> bool {
        self.jobs.lock().contains_key(&job)
    }

    pub(super) fn has_run(&self, id: u64) -> bool {
        self.jobs.lock().values().any(|queue| queue.runs.contains_key(&id))
    }

    pub(super) fn cancel_all(&self) {
        self.stopped.cancel();
    }

    /// Refuses more runs, and waits until the results of those that are here are stored.
    pub(super) async fn drained(&self) {
        {
            // No run is then between being accepted and being counted.
            let _jobs = self.jobs.lock();
            self.tasks.close();
        }
        self.tasks.wait().await;
    }

    async fn perform(&self, handler: Handler, run: &RunContext, limit: Option<Period>) -> (State, Option<String>) {
        let interrupted = || {
            let cause = if self.stopped.is_cancelled() { "its node stopped" } else { "killed" };
            (State::Failed, Some(cause.to_owned()))
        };
        if run.is_cancelled() {
            return interrupted();
        }
        let (given, span) =
            (run.clone(), tracing::info_span!("job", job = run.job(), run = run.id(), attempt = run.attempt()));
        let mut work = self.threads.spawn(async move { handler(given).await }.instrument(span));
        let outcome = tokio::select! {
            biased;
            () = run.cancelled() => interrupted(),
            result = &mut work => return match result {
                Ok(Ok(())) => (State::Succeeded, None),
                Ok(Err(error)) => (State::Failed, Some(with_causes(&*error))),
                Err(panic) => (State::Failed, Some(format!("the handler failed: {panic}"))),
            },
            Some(()) = OptionFuture::from(limit.map(|limit| sleep(*limit))) => {
                (State::TimedOut, Some(format!("timed out after {}", limit.unwrap_or_default())))
            }
        };
        run.cancel();
        if timeout(CLEAN_UP_WITHIN, &mut work).await.is_err() {
            work.abort();
        }
        outcome
    }

    fn forget(&self, job: i32, id: u64) {
        let mut jobs = self.jobs.lock();
        if jobs.get_mut(&job).is_some_and(|queue| queue.runs.remove(&id).is_some() && queue.runs.is_empty()) {
            jobs.remove(&job);
        }
    }
}

impl Queue {
    fn is_busy(&self) -> bool {
        self.last.as_ref().is_some_and(|ended| !ended.is_cancelled())
    }
}

/// The admin ignores a repeat.
async fn report(node: &Node, result: Message) {
    let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
    let post = (|| Inbox::post(node, result.clone())).retry(backoff);
    // The backoff has no end, so neither has this before it succeeds.
    let _ = post.notify(|error, _| tracing::debug!(%error, "a run's result is not stored yet")).await;
}
