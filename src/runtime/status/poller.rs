//! A recent picture of every task. Watching them all would wake every node at every commit, so it is read in steps.
//!
//! Each step reads the tasks that are in trouble or whose terms have changed on this node, and the next few of the rest.
//! It reads fewer of the rest once a whole round has passed with no change to the nodes or the definitions,
//! unless this node has to notify of failures.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    TASKS, TaskState, TaskStatus,
    trends::{Sample, Trends},
};
use crate::{
    election::{TaskId, clear_orphans, tasks_under},
    runtime::{Node, notifications},
    store::{Session, StoreError},
};

const TASKS_PER_STEP: usize = 200;
const TASKS_PER_QUIET_STEP: usize = 10;

/// The pause after each step, unless somebody is looking.
const REST: Duration = Duration::from_secs(4);

/// The least time between rounds, even while somebody is looking.
const LEAST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct StatusPoller {
    tasks: Mutex<BTreeMap<TaskId, Arc<TaskStatus>>>,
    /// The distinct values of `tasks`, by a hash of their JSON.
    distinct: Mutex<HashMap<u128, Arc<TaskStatus>>>,
    /// Tasks to read ahead of their turn.
    urgent: Mutex<BTreeSet<TaskId>>,
    wanted: Notify,
    trends: Mutex<Trends>,
}

impl StatusPoller {
    /// Every task as it was last read, by group and name. Tasks that are alike share one status, so a status has no
    /// name, epoch, start time, hosts or seats.
    pub(crate) fn tasks(&self) -> Vec<(TaskId, Arc<TaskStatus>)> {
        self.tasks.lock().iter().map(|(id, status)| (id.clone(), status.clone())).collect()
    }

    /// A task's rate and lag over the last minutes, oldest first.
    pub(crate) fn trend(&self, task: &TaskId) -> Vec<Sample> {
        let present = Sample::of(self.tasks.lock().get(task).map(|status| &status.report));
        self.trends.lock().samples(task, present)
    }

    /// Has the round under way, or the next, finish without resting.
    pub(crate) fn hurry(&self) {
        self.wanted.notify_one();
    }

    /// Has `task` read at the next step. Beyond a step's worth of such tasks, it waits for its turn.
    pub(crate) fn read_soon(&self, task: &TaskId) {
        let mut urgent = self.urgent.lock();
        if urgent.len() < TASKS_PER_STEP {
            urgent.insert(task.clone());
        }
    }

    pub(crate) async fn run(node: Node) {
        let (mut hurried, mut quiet_at) = (false, None);
        loop {
            let (began, changes) = (Instant::now(), changes(&node));
            match node.status_poller().round(&node, hurried, quiet_at).await {
                Ok(is_unchanged) => quiet_at = is_unchanged.then_some(changes),
                Err(error) => error.log("cannot read the status of", "the tasks"),
            }
            // At most half of the time goes to hurried rounds.
            sleep(began.elapsed().clamp(LEAST_PAUSE, REST)).await;
            hurried = node.status_poller().rest().await;
        }
    }

    /// Reads every task, slowly for as long as [`changes`] is `quiet_at`. Returns whether all were as before.
    async fn round(&self, node: &Node, mut hurried: bool, quiet_at: Option<u64>) -> Result<bool, StoreError> {
        let session = node.store().session().await?;
        let defined = tasks_under(&session, TASKS).await?;
        if let Err(error) = clear_orphans(&session, &defined).await {
            error.log("cannot clear the znodes of", "removed tasks");
        }
        let elected: Vec<_> = defined.iter().flat_map(|task| node.elected_for(task)).collect();
        let expected: BTreeSet<_> = elected.iter().collect();
        // The parts of a group that this node does not know are found only as they are read.
        let is_unknown = |task: &TaskId| node.worker_type(task.group()).is_none() && defined.contains(&task.whole());
        self.tasks.lock().retain(|task, _| expected.contains(task) || is_unknown(task));
        drop(expected);

        let (mut left, mut is_unchanged) = (&elected[..], true);
        while !left.is_empty() {
            // A quiet round can take hours, so a change starts a new one.
            if left.len() < elected.len() && quiet_at.is_some_and(|at| at != changes(node)) {
                return Ok(false);
            }
            let is_quiet = !hurried
                && is_unchanged
                && elected.len() > TASKS_PER_STEP
                && quiet_at == Some(changes(node))
                && !notifications::is_sent_from(node);
            let step;
            (step, left) = left.split_at(left.len().min(if is_quiet { TASKS_PER_QUIET_STEP } else { TASKS_PER_STEP }));
            let mut tasks = std::mem::take(&mut *self.urgent.lock());
            tasks.extend(step.iter().cloned());
            is_unchanged &= self.read(node, &session, tasks).await?;
            hurried = hurried || (!left.is_empty() && self.rest().await);
        }
        Ok(is_unchanged)
    }

    /// Returns whether each task had the same state and number of workers as before.
    async fn read(&self, node: &Node, session: &Session, tasks: BTreeSet<TaskId>) -> Result<bool, StoreError> {
        let statuses = node.statuses(session, tasks.iter().cloned().collect()).await?;
        for group in node.groups() {
            let unseated = statuses.iter().filter(|status| status.group == group.name && status.awaits(node));
            group.recheck_seats(unseated.map(TaskStatus::id).collect());
        }
        let mut known = self.tasks.lock();
        let before: BTreeMap<_, _> = tasks.iter().filter_map(|task| known.remove_entry(task)).collect();
        for task in tasks.iter().filter(|task| task.part().is_none() && node.worker_type(task.group()).is_none()) {
            // The names of its parts go on with `:` or `@`, which sort before `A`.
            let parts = task.clone()..TaskId::new(task.group(), &format!("{}A", task.name()));
            known.extract_if(parts, |id, _| id.whole() == *task).for_each(drop);
        }
        let mut is_unchanged = true;
        for status in statuses {
            let id = status.id();
            is_unchanged &= before
                .get(&id)
                .is_some_and(|old| (old.state, old.workers.len()) == (status.state, status.workers.len()));
            if matches!(status.state, TaskState::Waiting | TaskState::Failed) {
                self.read_soon(&id);
            }
            let id = tasks.get(&id).cloned().unwrap_or(id);
            let old = Sample::of(before.get(&id).map(|old| &old.report));
            self.trends.lock().note(&id, old, Sample::of(Some(&status.report)));
            known.insert(id, self.share(status));
        }
        Ok(is_unchanged)
    }

    fn share(&self, mut status: TaskStatus) -> Arc<TaskStatus> {
        (status.name, status.refusers) = Default::default();
        status.workers.iter_mut().for_each(|worker| (worker.host, worker.seat) = Default::default());
        status.active.iter_mut().for_each(|term| (term.epoch, term.since) = (0, Timestamp::UNIX_EPOCH));
        let hash = xxh3_128(&serde_json::to_vec(&status).expect("a status has only string keys"));
        self.distinct.lock().entry(hash).or_insert_with(|| Arc::new(status)).clone()
    }

    /// Whether the rest was cut short.
    async fn rest(&self) -> bool {
        self.trends.lock().prune();
        self.distinct.lock().retain(|_, status| Arc::strong_count(status) > 1);
        timeout(REST, self.wanted.notified()).await.is_ok()
    }
}

/// Rises with each change to the nodes or the definitions.
fn changes(node: &Node) -> u64 {
    let catalog = node.catalog();
    let mirrors =
        catalog.definition_types().iter().filter_map(|definition_type| catalog.mirror(&definition_type.directory));
    mirrors.chain([node.peers()]).map(|mirror| mirror.changes()).sum()
}
