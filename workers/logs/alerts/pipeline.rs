//! Finding out whether the index can be read, and whether events may be missing from it.
//!
//! The alerts of a log type share the answer, so an index that hangs costs one wait and not one for each alert.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::definition::Alert;
use crate::store::StoreError;
use crate::workers::logs::search::operations::{Feeder, StatsRequest, feeders, other_index, stats};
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
    let tasks = feeders(node, &alert.log_type);
    // A busy task always has some lag, so a delay matters only if it keeps new events from arriving.
    let obstacle = match other_index(node, &tasks).await {
        Ok(None) if !is_flowing => delay(node, &tasks).await,
        Ok(Some(other)) => {
            Ok(Some(format!("{other}; use OpenSearch, or give alerts/watch and that task the same runOn")))
        }
        found => found,
    };
    let obstacle = obstacle.unwrap_or_else(|error| Some(format!("the pipeline's state cannot be read: {error}")));
    obstacle.map_or(Health::Complete, Health::Incomplete)
}

async fn delay(node: &Node, tasks: &[Feeder]) -> Result<Option<String>, StoreError> {
    let read = async |Feeder { group, name, .. }: Feeder| {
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
