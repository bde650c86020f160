//! How a change of an alert's state is told.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::definition::Alert;
use super::measure::LONGEST_GROUP;
use super::state::{Change, Phase};
use crate::console::path_with;
use crate::workers::logs::search::operations::{SearchRequest, search};
use crate::{Node, Notification};

const SAMPLES: usize = 3;
const SAMPLES_WITHIN: Duration = Duration::from_secs(5);

pub(super) async fn notification(node: &Node, name: &str, alert: &Alert, change: &Change) -> Notification {
    let subject = match (&alert.by, change.group.as_str()) {
        (Some(field), group) if !group.is_empty() => format!("{name} {field}={group}"),
        _ => name.to_owned(),
    };
    let value = change.value.map_or_else(|| "has no value".to_owned(), |value| format!("is {value}"));
    let (summary, link) =
        (format!("{subject}: {} {value}", alert.show), search_path(alert, &change.group, Some(change.time)));
    // One cause blinds every alert of a log type, so these are events that can be counted in one.
    let of_log_type = |kind, words: &str| {
        Notification::event(kind, &alert.log_type, &format!("alert {name} on {} {words}", alert.log_type))
            .link("/alerts")
    };
    match change.to {
        Phase::Firing => {
            let summary = format!("{summary}; it fires at {}", alert.condition());
            let lines = alert.description.iter().cloned().chain(samples(node, alert, &change.group).await);
            Notification::firing("logAlert", &subject, &summary).details(lines).link(link)
        }
        Phase::Resolved => Notification::resolved("logAlert", &subject, &summary).link(link),
        Phase::Unknown => of_log_type("logAlertUnknown", "cannot be checked").details(&change.cause),
        Phase::Known => of_log_type("logAlertKnown", "can be checked again"),
    }
}

/// The search for a group's events in the period that ends at `until`, or now.
pub(super) fn search_path(alert: &Alert, group: &str, until: Option<Timestamp>) -> String {
    let (since, until) = match until {
        Some(until) => (format!("{:.3}", until - *alert.over), format!("{until:.3}")),
        None => (alert.over.to_string(), String::new()),
    };
    path_with(
        "/search",
        &[("logType", &alert.log_type), ("q", &query(alert, group)), ("since", &since), ("until", &until)],
    )
}

fn query(alert: &Alert, group: &str) -> String {
    // A value that was cut short would match nothing.
    let Some(field) = alert.by.as_ref().filter(|_| !group.is_empty() && group.len() <= LONGEST_GROUP) else {
        return alert.query.clone();
    };
    let term = format!("{field}:\"{}\"", group.replace('\\', "\\\\").replace('"', "\\\""));
    if alert.query.trim().is_empty() { term } else { format!("({}) AND {term}", alert.query) }
}

/// The notification matters more than its samples, so it goes without them if they cannot be had.
async fn samples(node: &Node, alert: &Alert, group: &str) -> Vec<String> {
    let since = alert.request(alert.over).since;
    let request = SearchRequest { q: query(alert, group), since, limit: Some(SAMPLES), ..SearchRequest::default() };
    let found = tokio::time::timeout(SAMPLES_WITHIN, search(node, &alert.log_type, &request)).await;
    let events = found.ok().and_then(Result::ok).map(|reply| reply.events).unwrap_or_default();
    events.iter().filter_map(|event| event.get("@raw").and_then(Value::as_str)).map(str::to_owned).collect()
}
