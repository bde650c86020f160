//! Reading an alert's measure from the index.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::definition::Alert;
use super::state::Values;
use crate::shorten;
use crate::workers::logs::search::operations::{StatsReply, StatsRequest, stats_with};
use crate::{ApiError, Node, Period, Problem};

const MOST_GROUPS: usize = 1_000;
pub(super) const LONGEST_GROUP: usize = 200;
/// The pause between the searches that look further back than the alert's own period.
const LOOK_BACK_EVERY: Duration = Duration::from_mins(10);

/// Reads one alert's measure, and remembers what it need not read each time.
#[derive(Default)]
pub(super) struct Measurer {
    /// The groups that have had events lately. A silent one has no row, so only this shows that it is missing.
    expected: Vec<String>,
    looked_back_at: Option<Instant>,
    /// What the index last said of the query, such as that no event has one of its fields.
    pub warnings: Vec<String>,
}

impl Measurer {
    /// Returns the values, and why events were left out of them if any were.
    pub(super) async fn read(&mut self, node: &Node, alert: &Alert) -> Result<(Values, Option<String>), ApiError> {
        let pause = LOOK_BACK_EVERY.min(*alert.forget_after / 2);
        let looks_back = self.looked_back_at.is_none_or(|time| time.elapsed() >= pause);
        let reply = query(node, alert, alert.over, looks_back).await?;
        let mut values = values_of(&reply);
        match alert.value_of_nothing() {
            Some(nothing) if alert.by.is_none() => _ = values.entry(String::new()).or_insert(nothing),
            Some(nothing) if alert.below.is_some() => {
                if looks_back {
                    let earlier = query(node, alert, alert.forget_after, false).await?;
                    self.expected = values_of(&earlier).into_keys().collect();
                }
                for group in self.expected.drain(..) {
                    values.entry(group).or_insert(nothing);
                }
                // Events that lack the field, such as dead letters, are no group that could fall silent.
                values.retain(|group, value| !group.is_empty() || alert.is_above(*value));
                self.expected = values.keys().cloned().collect();
            }
            _ => {}
        }
        if looks_back {
            (self.looked_back_at, self.warnings) = (Some(Instant::now()), reply.warnings);
        }
        Ok((values, reply.damage))
    }
}

async fn query(node: &Node, alert: &Alert, period: Period, checks_fields: bool) -> Result<StatsReply, ApiError> {
    let request = StatsRequest { top: alert.by.as_ref().map(|_| MOST_GROUPS), ..alert.request(period) };
    let reply = stats_with(node, &alert.log_type, &request, checks_fields).await?;
    if alert.below.is_some() && reply.groups > MOST_GROUPS as u64 {
        let limit = format!("its field has {} values, and `below` can watch {MOST_GROUPS}", reply.groups);
        return Err(Problem::new("by", limit).into());
    }
    Ok(reply)
}

fn values_of(reply: &StatsReply) -> Values {
    let value = |row: &serde_json::Map<String, Value>| {
        let group = match reply.keys.first().and_then(|key| row.get(key)) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => shorten(text, LONGEST_GROUP).replace(char::is_control, " "),
            Some(other) => other.to_string(),
        };
        Some((group, row.get(reply.measures.first()?)?.as_f64()?))
    };
    // The greatest comes last, so it stands for groups whose names are cut to the same text.
    reply.rows.iter().rev().filter_map(value).collect()
}
