//! Finding out whether the index can be read, and whether events may be missing from it.
//!
//! The alerts of a log type share the answer, so an index that hangs costs one wait and not one for each alert.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::timeout;

use super::definition::Alert;
use crate::store::StoreError;
use crate::workers::logs::search;
use crate::workers::logs::search::operations::{StatsRequest, stats};
use crate::{Node, TaskState};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// A failure that takes this long is taken for one of the whole index, and not of one log type.
const SLOW_FAILURE: Duration = Duration::from_secs(3);
const KNOWN_FOR: Duration = Duration::from_secs(10);
/// A pipeline whose newest event is this old may still be keeping up.
const USUAL_DELAY: Duration = Duration::from_secs(10);
const TASKS_AT_ONCE: usize = 32;

#[derive(Clone)]
pub(super) enum Health {
    Complete,
    /// The index can be read, but may lack events.
    Incomplete(String),
    Unreadable(String),
}

#[derive(Default)]
pub(super) struct Pipelines {
    /// By log type, and by how new an event must be to show that the pipeline keeps up.
    known: HashMap<(String, Duration), (Instant, Health)>,
    outage: Option<Health>,
}

impl Pipelines {
    /// A failure stands until the next round of checks, however long this one takes.
    pub(super) fn begin_round(&mut self) {
        self.outage = None;
        self.known.retain(|_, (time, health)| time.elapsed() < KNOWN_FOR && !matches!(health, Health::Unreadable(_)));
    }

    /// Has the next alert with this log type look again.
    pub(super) fn forget(&mut self, alert: &Alert) {
        self.known.retain(|(log_type, _), _| *log_type != alert.log_type);
    }

    /// An answer from before `since` is not used.
    pub(super) async fn health(&mut self, node: &Node, alert: &Alert, since: Option<Instant>) -> Health {
        let recent = (*alert.over / 10).max(USUAL_DELAY.min(*alert.over / 2));
        let is_current = |(time, health): &&(Instant, Health)| {
            matches!(health, Health::Unreadable(_))
                || time.elapsed() < KNOWN_FOR.min(recent / 3) && since.is_none_or(|since| *time >= since)
        };
        let key = (alert.log_type.clone(), recent);
        if let Some(health) = self.outage.as_ref().or(self.known.get(&key).filter(is_current).map(|known| &known.1)) {
            return health.clone();
        }
        let began = Instant::now();
        let health = examine(node, alert, recent).await;
        if matches!(health, Health::Unreadable(_)) && began.elapsed() >= SLOW_FAILURE {
            self.outage = Some(health.clone());
        }
        self.known.insert(key, (Instant::now(), health.clone()));
        health
    }
}

async fn examine(node: &Node, alert: &Alert, recent: Duration) -> Health {
    let StatsRequest { since, until, .. } = alert.request(recent.into());
    let request = StatsRequest { since, until, ..StatsRequest::default() };
    let is_flowing = match timeout(ANSWER_WITHIN, stats(node, &alert.log_type, &request)).await {
        Ok(Ok(reply)) => reply.rows.iter().any(|row| row["count"] != 0),
        Ok(Err(error)) => return Health::Unreadable(format!("the index cannot be read: {error}")),
        Err(_) => return Health::Unreadable(format!("the index gave no answer within {} s", ANSWER_WITHIN.as_secs())),
    };
    let tasks = tasks_of(node, alert);
    // A busy task always has some lag, so a delay matters only if it keeps new events from arriving.
    let obstacle = match other_index(node, &tasks).await {
        Ok(None) if !is_flowing => delay(node, &tasks).await,
        found => found,
    };
    let obstacle = obstacle.unwrap_or_else(|error| Some(format!("the pipeline's state cannot be read: {error}")));
    obstacle.map_or(Health::Complete, Health::Incomplete)
}

/// A task that may bring an alert's events.
#[derive(Clone)]
struct Task {
    group: &'static str,
    name: String,
    table: Value,
}

fn tasks_of(node: &Node, alert: &Alert) -> Vec<Task> {
    let of_group = |group: &'static str| {
        node.catalog().tasks(group).into_iter().map(move |(name, version)| Task {
            group,
            name,
            table: version.definition,
        })
    };
    let is_watched = |Task { table, .. }: &Task| {
        // A task without a log type recognises each file's, which may be any.
        let has_type = |name: &str| name == "*" || table["logType"].is_null() || table["logType"] == name;
        table["to"]["file"].is_null() && alert.log_types().any(has_type)
    };
    ["collect", "etl", "index"].into_iter().flat_map(of_group).filter(is_watched).collect()
}

async fn delay(node: &Node, tasks: &[Task]) -> Result<Option<String>, StoreError> {
    let read = async |Task { group, name, .. }: Task| {
        let trouble = node.task(group, &name).await?.and_then(|status| match status.state {
            TaskState::Done => None,
            TaskState::Running => (status.report.lag != Some(0)).then_some("is behind"),
            _ => Some("is not running"),
        });
        Ok::<_, StoreError>(trouble.map(|trouble| format!("the pipeline lags: {group}/{name} {trouble}")))
    };
    let delays: Vec<_> = stream::iter(tasks.to_vec()).map(read).buffered(TASKS_AT_ONCE).try_collect().await?;
    Ok(delays.into_iter().flatten().next())
}

/// Finds a task, or a partition of one, that writes to another node's embedded index.
async fn other_index(node: &Node, tasks: &[Task]) -> Result<Option<String>, StoreError> {
    if node.cluster().nodes().len() < 2 || !search::of(node).is_embedded() {
        return Ok(None);
    }
    for Task { group, name, table } in tasks.iter().filter(|it| it.group == "index" || it.table["to"]["index"] == true)
    {
        let partitions = (0..table["partitions"].as_u64().unwrap_or(0)).map(|number| format!("{name}:{number}"));
        for part in [name.clone()].into_iter().chain(partitions).collect::<Vec<_>>() {
            let term = node.task(group, &part).await?.and_then(|status| status.active);
            if let Some(other) = term.map(|term| term.node).filter(|other| other != node.name()) {
                return Ok(Some(format!(
                    "{group}/{part} writes to the embedded index of node {other}, which this node cannot see; \
                     use OpenSearch, or give alerts/watch and that task the same runOn"
                )));
            }
        }
    }
    Ok(None)
}
