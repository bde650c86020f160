//! Reading an alert's measure from the index, and finding out whether events may be missing from it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::definition::Alert;
use super::state::Values;
use crate::workers::logs::search;
use crate::workers::logs::search::operations::{StatsRequest, stats};
use crate::workers::text::shorten;
use crate::{ApiError, Node, Period, TaskState, TaskStatus};

const MOST_GROUPS: usize = 1_000;
pub(super) const LONGEST_GROUP: usize = 200;
const RELIST_GROUPS_EVERY: Duration = Duration::from_mins(10);
/// Many alerts watch one log type, and share what is known of its pipeline for this long.
const PIPELINE_KNOWN_FOR: Duration = Duration::from_secs(2);

/// The groups that have had events lately. A silent one has no row, so only this shows that it is missing.
#[derive(Default)]
pub(super) struct ExpectedGroups {
    groups: Vec<String>,
    listed_at: Option<Instant>,
}

pub(super) async fn values(node: &Node, alert: &Alert, expected: &mut ExpectedGroups) -> Result<Values, ApiError> {
    let mut values = read(node, alert, alert.over).await?;
    let Some(nothing) = alert.value_of_nothing() else { return Ok(values) };
    if alert.by.is_none() {
        values.entry(String::new()).or_insert(nothing);
    } else if alert.below.is_some() {
        let pause = RELIST_GROUPS_EVERY.min(*alert.forget_after / 2);
        if expected.listed_at.is_none_or(|time| time.elapsed() >= pause) {
            expected.groups = read(node, alert, alert.forget_after).await?.into_keys().collect();
            expected.listed_at = Some(Instant::now());
        }
        for group in std::mem::take(&mut expected.groups) {
            values.entry(group).or_insert(nothing);
        }
        expected.groups = values.keys().cloned().collect();
    }
    Ok(values)
}

async fn read(node: &Node, alert: &Alert, period: Period) -> Result<Values, ApiError> {
    let request = StatsRequest { top: alert.by.as_ref().map(|_| MOST_GROUPS), ..alert.request(period) };
    let reply = stats(node, &alert.log_type, &request).await?;
    if alert.below.is_some() && reply.groups > MOST_GROUPS as u64 {
        let limit = format!("its field has {} values, and `below` can watch {MOST_GROUPS}", reply.groups);
        return Err(crate::Problem::new("by", limit).into());
    }
    let value = |row: &serde_json::Map<String, Value>| {
        let group = match reply.keys.first().and_then(|key| row.get(key)) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => shorten(text, LONGEST_GROUP).replace(char::is_control, " "),
            Some(other) => other.to_string(),
        };
        Some((group, row.get(reply.measures.first()?)?.as_f64()?))
    };
    Ok(reply.rows.iter().filter_map(value).collect())
}

/// What is wrong with the tasks that bring each log type's events, if anything.
#[derive(Default)]
pub(super) struct Pipelines(HashMap<String, (Instant, Option<Obstacle>)>);

#[derive(Clone)]
enum Obstacle {
    /// No check on this node can see the events.
    Elsewhere(String),
    /// It matters only if it keeps new events from arriving: a busy task always has some lag.
    Delay(String),
}

impl Pipelines {
    /// Why the index may lack events that the alert should count.
    pub(super) async fn doubt(&mut self, node: &Node, alert: &Alert) -> Result<Option<String>, ApiError> {
        self.0.retain(|_, (time, _)| time.elapsed() < PIPELINE_KNOWN_FOR);
        if !self.0.contains_key(&alert.log_type) {
            self.0.insert(alert.log_type.clone(), (Instant::now(), obstacle(node, alert).await?));
        }
        match self.0[&alert.log_type].1.clone() {
            None => Ok(None),
            Some(Obstacle::Elsewhere(cause)) => Ok(Some(cause)),
            Some(Obstacle::Delay(cause)) => {
                let lately =
                    StatsRequest { since: alert.request((*alert.over / 2).into()).since, ..StatsRequest::default() };
                let rows = stats(node, &alert.log_type, &lately).await?.rows;
                Ok(rows.iter().all(|row| row["count"] == 0).then_some(cause))
            }
        }
    }
}

async fn obstacle(node: &Node, alert: &Alert) -> Result<Option<Obstacle>, ApiError> {
    let (mut delay, has_own_index) = (None, search::of(node).is_embedded());
    for group in ["collect", "etl", "index"] {
        for (name, version) in node.catalog().tasks(group) {
            let table = &version.definition;
            let is_watched = alert.log_types().any(|name| name == "*" || table["logType"] == name);
            if !is_watched || !table["to"]["file"].is_null() {
                continue;
            }
            let Some(TaskStatus { state, active, report, .. }) = node.task(group, &name).await? else { continue };
            let indexes_here = has_own_index && (group == "index" || table["to"]["index"] == true);
            match (state, active.filter(|term| indexes_here && term.node != node.name())) {
                (_, Some(term)) => {
                    let cause = format!(
                        "{group}/{name} writes to the embedded index of node {}, which this node cannot see",
                        term.node
                    );
                    return Ok(Some(Obstacle::Elsewhere(cause)));
                }
                (TaskState::Running, _) if report.lag == Some(0) => {}
                (TaskState::Running, _) => {
                    delay = delay.or(Some(format!("the pipeline lags: {group}/{name} is behind")))
                }
                _ => delay = Some(format!("the pipeline lags: {group}/{name} is not running")),
            }
        }
    }
    Ok(delay.map(Obstacle::Delay))
}
