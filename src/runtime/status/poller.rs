//! A recent picture of every task. Watching them all would wake every node at every commit, so it is read in rounds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{TASKS, TaskStatus};
use crate::{
    election::{TaskId, clear_orphans, tasks_under},
    runtime::Node,
    store::StoreError,
};

/// With nobody looking, a round reads this many tasks and then rests, which keeps a large idle node idle.
const TASKS_PER_STEP: usize = 200;
const REST: Duration = Duration::from_secs(4);

/// The least time between rounds, even while somebody is looking.
const LEAST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct StatusPoller {
    tasks: Mutex<BTreeMap<TaskId, Arc<TaskStatus>>>,
    wanted: Notify,
}

impl StatusPoller {
    /// Every task as it was last read, by group and name.
    pub(crate) fn tasks(&self) -> Vec<Arc<TaskStatus>> {
        self.tasks.lock().values().cloned().collect()
    }

    /// Has the round under way, or the next, finish without resting.
    pub(crate) fn hurry(&self) {
        self.wanted.notify_one();
    }

    pub(crate) async fn run(node: Node) {
        let mut hurried = false;
        loop {
            let began = Instant::now();
            if let Err(error) = node.status_poller().round(&node, hurried).await {
                error.log("cannot read the status of", "the tasks");
            }
            // At most half of the time goes to hurried rounds.
            sleep(began.elapsed().clamp(LEAST_PAUSE, REST)).await;
            hurried = node.status_poller().rest().await;
        }
    }

    async fn round(&self, node: &Node, mut hurried: bool) -> Result<(), StoreError> {
        let session = node.store().session().await?;
        let defined = tasks_under(&session, TASKS).await?;
        clear_orphans(&session, &defined).await?;
        let defined: Vec<_> = defined.iter().flat_map(|task| node.elected_for(task)).collect();
        let mut gone: BTreeSet<_> = self.tasks.lock().keys().cloned().collect();
        defined.iter().for_each(|task| _ = gone.remove(task));
        // The parts of a group that this node does not know are found only as they are read.
        let is_unknown = |task: &TaskId| node.worker_type(task.group()).is_none() && task.part().is_some();
        self.tasks.lock().retain(|task, _| !gone.contains(task) || is_unknown(task));
        for (index, step) in defined.chunks(TASKS_PER_STEP).enumerate() {
            hurried = hurried || (index > 0 && self.rest().await);
            let statuses = node.statuses(&session, step.to_vec()).await?;
            for group in node.groups() {
                let unseated = statuses.iter().filter(|status| status.group == group.name && status.awaits(node));
                group.recheck_seats(unseated.map(TaskStatus::id).collect());
            }
            statuses.iter().for_each(|status| _ = gone.remove(&status.id()));
            self.tasks.lock().extend(statuses.into_iter().map(|status| (status.id(), Arc::new(status))));
        }
        self.tasks.lock().retain(|task, _| !gone.contains(task));
        Ok(())
    }

    /// Whether the rest was cut short.
    async fn rest(&self) -> bool {
        timeout(REST, self.wanted.notified()).await.is_ok()
    }
}
