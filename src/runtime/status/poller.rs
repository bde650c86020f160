//! A recent picture of every task. Watching them all would wake every node at every commit, so it is read in rounds.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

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

    pub(crate) async fn keep(node: Node) {
        let mut hurried = false;
        loop {
            let began = Instant::now();
            if let Err(error) = node.status_poller().round(&node, hurried).await {
                error.log("cannot survey", "the tasks");
            }
            // At most half of the time goes to hurried rounds.
            sleep(began.elapsed().clamp(LEAST_PAUSE, REST)).await;
            hurried = node.status_poller().rest().await;
        }
    }

    async fn round(&self, node: &Node, mut hurried: bool) -> Result<(), StoreError> {
        let session = node.store().session().await?;
        let defined = tasks_under(&session, TASKS).await?;
        self.tasks.lock().retain(|task, _| defined.contains(task));
        clear_orphans(&session, &defined).await?;
        let defined: Vec<_> = defined.into_iter().collect();
        for (index, stride) in defined.chunks(TASKS_PER_STEP).enumerate() {
            hurried = hurried || (index > 0 && self.rest().await);
            let statuses = node.statuses(&session, stride.to_vec()).await?;
            for group in node.groups() {
                let unseated = statuses.iter().filter(|status| status.group == group.name && status.awaits(node));
                group.recheck_seats(unseated.map(TaskStatus::id).collect());
            }
            self.tasks.lock().extend(statuses.into_iter().map(|status| (status.id(), Arc::new(status))));
        }
        Ok(())
    }

    /// Whether the rest was cut short.
    async fn rest(&self) -> bool {
        timeout(REST, self.wanted.notified()).await.is_ok()
    }
}
