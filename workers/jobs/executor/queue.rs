//! Running each job's runs one after another, and reporting their results.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Handler, RunContext, run_logs::Log};
use crate::{
    Backoff, Node, Period, with_causes,
    workers::{
        jobs::{
            inbox::{Inbox, Message},
            protocol::{BlockStrategy, RunRequest, STOPPING},
            run::{BYTES_KEPT, State},
        },
        text::shorten,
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

pub(super) struct Queues {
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
    pub(super) fn new(threads: Handle) -> Self {
        Self { jobs: Mutex::default(), threads, tasks: TaskTracker::new(), stopped: CancellationToken::new() }
    }

    pub(super) fn push(
        self: &Arc<Self>,
        node: &Node,
        request: &RunRequest,
        handler: Handler,
        log: Log,
    ) -> Result<(), QueueError> {
        let mut jobs = self.jobs.lock();
        if self.tasks.is_closed() {
            return Err(QueueError::Closed);
        }
        if self.tasks.len() >= MOST_RUNS {
            return Err(QueueError::Full);
        }
        let queue = jobs.entry(request.job_id).or_default();
        match request.executor_block_strategy {
            _ if queue.runs.contains_key(&request.log_id) => return Err(QueueError::Repeated),
            Some(BlockStrategy::DiscardLater) if queue.is_busy() => return Err(QueueError::Busy),
            Some(BlockStrategy::CoverEarly) => queue.runs.values().for_each(RunContext::cancel),
            _ => {}
        }
        let (run, ended) = (RunContext::new(request, log, self.stopped.child_token()), CancellationToken::new());
        queue.runs.insert(run.id(), run.clone());
        let turn = queue.last.replace(ended.clone());
        let limit = Some(Period::from_secs(request.executor_timeout.into())).filter(|limit| !limit.is_zero());
        let (queues, own, job) = (self.clone(), node.clone(), request.job_id);
        node.spawn(self.tasks.track_future(async move {
            OptionFuture::from(turn.map(CancellationToken::cancelled_owned)).await;
            let (state, message) = queues.perform(handler, &run, limit).await;
            let message = message.inspect(|message| run.log(message)).map(|message| shorten(&message, BYTES_KEPT));
            ended.cancel();
            report(&own, Message::Callback { run: run.id(), state, message }).await;
            queues.forget(job, run.id());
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
        let given = run.clone();
        let mut work = self.threads.spawn(async move { handler(given).await });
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
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
    while let Err(error) = Inbox::post(node, result.clone()).await {
        tracing::debug!(%error, "a run's result is not stored yet");
        backoff.wait().await;
    }
}
