//! Stops a node once its log tasks have nothing left to do.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::GROUPS;
use super::topology::may_run_on;
use crate::workers::logs::pipeline::IdleWatch;
use crate::{Error, Node, TaskState, TaskStatus};

const CHECK_EVERY: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A task that failed under the node's last run is tried again at the start, and gets this long to show it.
const SECOND_CHANCE: Duration = Duration::from_secs(3);

pub(super) async fn stop_when_idle(node: Node, watch: Arc<IdleWatch>) {
    let (began, mut pause) = (Instant::now(), CHECK_EVERY);
    let troubles = loop {
        sleep(pause).await;
        let looked = Instant::now();
        match outcome(&node, &watch, began.elapsed() >= SECOND_CHANCE).await {
            Ok(Some(troubles)) => break troubles,
            Ok(None) => {}
            Err(error) => tracing::debug!(%error, "cannot tell yet whether the log tasks are idle"),
        }
        // Looking at very many tasks is spaced out.
        pause = (20 * looked.elapsed()).clamp(CHECK_EVERY, LONGEST_PAUSE);
    };
    if troubles.is_empty() {
        tracing::info!("every log task has read to the end");
        node.stop();
    } else {
        node.fail(Error::failed(troubles.join("\n")));
    }
}

/// `None` while there may be more to do; else what could not be done.
async fn outcome(node: &Node, watch: &IdleWatch, failure_is_final: bool) -> Result<Option<Vec<String>>, Error> {
    let (mut own, mut failures, mut halted) = (Vec::new(), Vec::new(), Vec::new());
    for task in node.tasks().await? {
        let name = format!("{}/{}", task.group, task.name);
        if !is_awaited(node, &task).await? {
            if task.state != TaskState::Running {
                halted.push(name);
            }
            continue;
        }
        let is_elsewhere = task.active.is_some_and(|term| term.node != node.name());
        if task.state == TaskState::Failed && failure_is_final {
            failures.push(format!("{name}: {}", task.last_error.unwrap_or_default()));
            halted.push(name);
        } else if !(is_elsewhere && task.report.lag == Some(0)) {
            own.push(name);
        }
    }
    Ok(watch.outcome(&own, &halted).map(|troubles| [failures, troubles].concat()))
}

/// Whether this is a log task that the node could be running now.
async fn is_awaited(node: &Node, task: &TaskStatus) -> Result<bool, Error> {
    if !GROUPS.contains(&task.group.as_str()) || !node.settings().runs(&task.group) || task.state == TaskState::Paused {
        return Ok(false);
    }
    if task.workers.iter().any(|worker| worker.node == node.name()) {
        return Ok(true);
    }
    Ok(may_run_on(&node.catalog().read(&task.definition()).await?.definition, node))
}
