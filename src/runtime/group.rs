//! A worker type on one node: its threads, their health, and what its tasks are doing here.

use std::{
    collections::{HashMap, HashSet},
    future::poll_fn,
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
    sync::{Notify, watch},
    task::JoinHandle,
    time::{MissedTickBehavior, interval},
};
use tracing::Instrument;

use super::{WorkerType, worker_type::Runner};
use crate::{
    catalog::DefinitionType,
    config::Settings,
    election::{Report, TaskId},
    runtime::{Failure, TermHandle, Threads},
    store::Entry,
};

const HEARTBEAT: Duration = Duration::from_millis(500);

/// A term's worker. It yields `None` if it was dropped because the term no longer stood.
pub(super) type Running = JoinHandle<Option<Result<(), Failure>>>;

pub(crate) struct Group {
    pub(crate) name: &'static str,
    pub(super) definition_type: Arc<DefinitionType>,
    /// Whether no thread has been free for `worker.stuckAfter`.
    pub(super) stuck: watch::Sender<bool>,
    /// Seats held, over all tasks.
    pub(super) seats: AtomicUsize,
    runner: Runner,
    /// RunningNode with the first term, so that a group with no task costs nothing.
    threads: Mutex<Option<Threads>>,
    thread_count: usize,
    /// Counted in heartbeats rather than time, so that a pause of the whole process is not blamed on a worker.
    stuck_after_beats: u64,
    terms: Mutex<HashMap<TaskId, (TermHandle, Arc<PollWatch>)>>,
    /// The tasks in which the last survey found no seat of this node.
    pub(super) unseated: watch::Sender<HashSet<TaskId>>,
}

/// Shows whether one worker is holding on to its thread.
#[derive(Default)]
pub(super) struct PollWatch {
    /// Zero between polls; else one more than the heartbeats that have passed during this poll.
    beats: AtomicU64,
    pub(super) blocked: Notify,
}

impl Group {
    pub(crate) fn new(kind: &WorkerType, settings: &Settings) -> Self {
        let worker = &settings.node.worker;
        Self {
            name: kind.group,
            definition_type: kind.definition_type.clone(),
            stuck: watch::Sender::new(false),
            seats: AtomicUsize::new(0),
            runner: kind.runner.clone(),
            threads: Mutex::new(None),
            thread_count: worker.threads_per_group,
            stuck_after_beats: worker.stuck_after.div_duration_f64(HEARTBEAT).ceil() as u64,
            terms: Mutex::default(),
            unseated: watch::Sender::default(),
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
            self.unseated.send_replace(tasks);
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
        let pulse = Arc::new(PollWatch::default());
        self.terms.lock().insert(term.0.task.clone(), (term.clone(), pulse.clone()));
        let span = tracing::info_span!("worker", task = %term.0.task);
        let mut work = (self.runner)(task, checkpoint, term.clone());
        let (term, polled) = (term.clone(), pulse.clone());
        let guarded = poll_fn(move |context| {
            // After a pause of the process, this thread may wake before the one that would stop it.
            if !term.is_held() {
                return Poll::Ready(None);
            }
            polled.beats.store(1, Ordering::Relaxed);
            let poll = work.as_mut().poll(context);
            polled.beats.store(0, Ordering::Relaxed);
            poll.map(Some)
        });
        Ok((threads.spawn(guarded.instrument(span)), pulse))
    }

    pub(super) fn finish(&self, task: &TaskId) {
        self.terms.lock().remove(task);
    }

    /// Notices a worker that blocks its thread, and a pool with no thread left. Runs on the coordination threads.
    pub(crate) async fn monitor(self: Arc<Self>) {
        let mut beats = interval(HEARTBEAT);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut probe, mut unanswered) = (None::<JoinHandle<()>>, 0);
        loop {
            beats.tick().await;
            if probe.as_ref().is_none_or(JoinHandle::is_finished) {
                probe = self.threads.lock().as_ref().map(|threads| threads.handle().spawn(async {}));
                unanswered = 0;
            } else {
                unanswered += 1;
            }
            self.set_stuck(unanswered >= self.stuck_after_beats);
            for (_, pulse) in self.terms.lock().values() {
                let count = |beats| (beats > 0).then_some(beats + 1);
                let beats = pulse.beats.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count);
                if beats.is_ok_and(|beats| beats > self.stuck_after_beats) {
                    pulse.blocked.notify_one();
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
