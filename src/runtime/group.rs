//! A worker type on one node: its threads, their health, and what its tasks are doing here.

use std::{
    collections::{HashMap, HashSet},
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    task::Poll,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::{
    runtime::Handle,
    sync::{Notify, Semaphore, watch},
    task::JoinHandle,
    time::{MissedTickBehavior, interval},
};
use tracing::Instrument;

use super::WorkerType;
use crate::{
    config::Settings,
    election::{Report, TaskId},
    runtime::{Failure, TermHandle, Threads},
    store::Entry,
};

const TICK: Duration = Duration::from_millis(500);

/// A term's worker. It yields `None` if it was dropped because the term no longer stood.
pub(super) type Running = JoinHandle<Option<Result<(), Failure>>>;

pub(crate) struct Group {
    pub(crate) name: &'static str,
    pub(super) worker_type: WorkerType,
    /// Bounds how many definitions are checked at once.
    pub(super) checks: Semaphore,
    /// Bounds how many new contenders take their seats at once. The memory for that would otherwise be needed for all.
    pub(super) starts: Arc<Semaphore>,
    /// Whether no thread has been free for `worker.stuckAfter`.
    pub(super) stuck: watch::Sender<bool>,
    /// Seats held, over all tasks.
    pub(super) seats: AtomicUsize,
    /// Started with the first term, so that a group with no task costs nothing.
    threads: Mutex<Option<Threads>>,
    thread_count: usize,
    /// Counted in ticks rather than time, so that a pause of the whole process is not blamed on a worker.
    stuck_after_ticks: u64,
    terms: Mutex<HashMap<TaskId, (TermHandle, Arc<PollWatch>)>>,
    /// The tasks in which this node may have lost its seats. `None` means all of them.
    unseated: Mutex<Option<HashSet<TaskId>>>,
    has_unseated: Notify,
    /// Workers that are being polled. While there is none, the monitor need not look at each.
    polling: Arc<AtomicUsize>,
}

/// Shows whether one worker is holding on to its thread.
#[derive(Default)]
pub(super) struct PollWatch {
    /// Zero between polls; else one more than the ticks that have passed during this poll.
    ticks: AtomicU64,
    pub(super) blocked: Notify,
}

impl Group {
    pub(crate) fn new(kind: &WorkerType, settings: &Settings) -> Self {
        let worker = &settings.node.worker;
        Self {
            name: kind.group,
            worker_type: kind.clone(),
            checks: Semaphore::new(2),
            starts: Arc::new(Semaphore::new(256)),
            stuck: watch::Sender::new(false),
            seats: AtomicUsize::new(0),
            threads: Mutex::new(None),
            thread_count: worker.threads_per_group,
            stuck_after_ticks: worker.stuck_after.div_duration_f64(TICK).ceil() as u64,
            terms: Mutex::default(),
            unseated: Mutex::new(Some(HashSet::new())),
            has_unseated: Notify::new(),
            polling: Arc::default(),
        }
    }

    /// This node's active and standby workers.
    pub(crate) fn worker_counts(&self) -> (usize, usize) {
        let active = self.terms.lock().len();
        (active, self.seats.load(Ordering::Relaxed).saturating_sub(active))
    }

    pub(crate) fn is_stuck(&self) -> bool {
        *self.stuck.borrow()
    }

    /// The latest reports of the tasks that are active here.
    pub(crate) fn reports(&self) -> Vec<(TaskId, Report)> {
        let terms = self.terms.lock();
        terms.iter().filter_map(|(task, (term, _))| Some((task.clone(), term.0.report.lock().clone()?))).collect()
    }

    /// Has the standbys of `tasks` look at their seats again. A standby watches only the seat ahead, so this is how it
    /// learns that its own was deleted by hand.
    pub(crate) fn recheck_seats(&self, tasks: HashSet<TaskId>) {
        if !tasks.is_empty() {
            if let Some(unseated) = &mut *self.unseated.lock() {
                unseated.extend(tasks);
            }
            self.has_unseated.notify_one();
        }
    }

    pub(crate) fn recheck_all_seats(&self) {
        *self.unseated.lock() = None;
        self.has_unseated.notify_one();
    }

    /// Waits for tasks whose seats should be looked at again. `None` means all of them.
    pub(super) async fn take_unseated(&self) -> Option<HashSet<TaskId>> {
        self.has_unseated.notified().await;
        self.unseated.lock().replace(HashSet::new())
    }

    /// Sets the gauges that the active workers have made through their terms.
    pub(crate) fn set_term_gauges(&self) {
        for (task, (term, _)) in self.terms.lock().iter() {
            for (name, value) in term.0.gauges.lock().iter() {
                let value = f64::from_bits(value.load(Ordering::Relaxed));
                metrics::gauge!(*name, "group" => self.name, "task" => task.name().to_owned()).set(value);
            }
        }
    }

    /// Abandons whatever still runs.
    pub(crate) fn shut_down(&self) {
        self.threads.lock().take();
        self.terms.lock().clear();
    }

    pub(super) fn start(
        &self,
        term: &TermHandle,
        task: Arc<Entry>,
        checkpoint: Option<Box<RawValue>>,
    ) -> std::io::Result<(Running, Arc<PollWatch>)> {
        let threads = self.threads()?;
        let poll_watch = Arc::new(PollWatch::default());
        self.terms.lock().insert(term.0.task.clone(), (term.clone(), poll_watch.clone()));
        let span = tracing::info_span!("worker", task = %term.0.task);
        let mut work = self.worker_type.run(task, checkpoint, term.clone());
        let (term, polled, polling) = (term.clone(), poll_watch.clone(), self.polling.clone());
        let guarded = poll_fn(move |context| {
            // After a pause of the process, this thread may wake before the one that would stop it.
            if !term.is_held() {
                return Poll::Ready(None);
            }
            polled.ticks.store(1, Ordering::Relaxed);
            polling.fetch_add(1, Ordering::Relaxed);
            let poll = catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context)));
            polling.fetch_sub(1, Ordering::Relaxed);
            polled.ticks.store(0, Ordering::Relaxed);
            poll.unwrap_or_else(|panic| resume_unwind(panic)).map(Some)
        });
        Ok((threads.spawn(guarded.instrument(span)), poll_watch))
    }

    pub(super) fn finish(&self, task: &TaskId) {
        self.terms.lock().remove(task);
    }

    /// Notices a worker that blocks its thread, and a pool with no thread left. Runs on the coordination threads.
    pub(crate) async fn monitor(self: Arc<Self>) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut probe, mut unanswered) = (None::<JoinHandle<()>>, 0);
        loop {
            ticks.tick().await;
            if probe.as_ref().is_none_or(JoinHandle::is_finished) {
                probe = self.threads.lock().as_ref().map(|threads| threads.handle().spawn(async {}));
                unanswered = 0;
            } else {
                unanswered += 1;
            }
            self.set_stuck(unanswered >= self.stuck_after_ticks);
            if self.polling.load(Ordering::Relaxed) == 0 {
                continue;
            }
            for (_, poll_watch) in self.terms.lock().values() {
                let count = |ticks| (ticks > 0).then_some(ticks + 1);
                let ticks = poll_watch.ticks.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count);
                if ticks.is_ok_and(|ticks| ticks > self.stuck_after_ticks) {
                    poll_watch.blocked.notify_one();
                }
            }
        }
    }

    fn set_stuck(&self, stuck: bool) {
        if self.stuck.send_if_modified(|was| std::mem::replace(was, stuck) != stuck) {
            if stuck {
                tracing::error!(group = self.name, "every thread of the group is blocked; giving up its seats");
            } else {
                tracing::info!(group = self.name, "the group's threads run again; taking seats");
            }
        }
    }

    fn threads(&self) -> std::io::Result<Handle> {
        let mut threads = self.threads.lock();
        match &*threads {
            Some(started) => Ok(started.handle().clone()),
            None => Ok(threads.insert(Threads::new(self.name, self.thread_count)?).handle().clone()),
        }
    }
}
