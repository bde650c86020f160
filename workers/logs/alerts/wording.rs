//! How a change of an alert's state is told.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::definition::Alert;
use super::measure::LONGEST_GROUP;
use super::state::{Change, Notified, Phase};
use crate::console::path_with;
use crate::workers::logs::search::operations::{SearchRequest, search};
use crate::{Node, Notification};

const CROSSED: &str = "logAlert";
const UNKNOWN: &str = "logAlertUnknown";
const SAMPLES: usize = 3;
const SAMPLES_WITHIN: Duration = Duration::from_secs(5);

/// `alert` is absent if its definition is invalid, or is no longer the one that the change is about.
pub(super) async fn notification(
    node: &Node,
    name: &str,
    alert: Option<&Alert>,
    notified: &Notified,
    change: &Change,
) -> Notification {
    let subject = match (change.to, &notified.by, change.group.as_str()) {
        (Phase::Unknown | Phase::Known, ..) => notified.unknown_subject.clone(),
        (_, Some(field), group) if !group.is_empty() => format!("{name} {field}={group}"),
        _ => name.to_owned(),
    };
    let reason = |usual: &str| format!("{subject}: {}", change.cause.as_deref().unwrap_or(usual));
    match (change.to, alert) {
        (Phase::Unknown, _) => Notification::firing(UNKNOWN, &subject, &format!("{subject} cannot be checked"))
            .details(&change.cause)
            .link("/alerts"),
        (Phase::Known, _) => Notification::resolved(UNKNOWN, &subject, &reason("checks work again")).link("/alerts"),
        (Phase::Firing, Some(alert)) => {
            let summary = format!("{subject}: {}; it fires at {}", measure(alert, change), alert.condition());
            let lines = alert.description.iter().cloned().chain(samples(node, alert, &change.group).await);
            let link = search_path(alert, &change.group, Some(change.time));
            Notification::firing(CROSSED, &subject, &summary).details(lines).link(link)
        }
        (_, Some(alert)) => Notification::resolved(CROSSED, &subject, &reason(&measure(alert, change)))
            .link(search_path(alert, &change.group, Some(change.time))),
        (_, None) => Notification::resolved(CROSSED, &subject, &reason("it has ended")).link("/alerts"),
    }
}

fn measure(alert: &Alert, change: &Change) -> String {
    match change.value {
        Some(value) if value.fract() == 0.0 => format!("{} is {value}", alert.show),
        // An average would have sixteen digits.
        Some(value) => format!("{} is {}", alert.show, value as f32),
        None if alert.below.and(alert.value_of_nothing()).is_some() => {
            format!("it has been silent for {}, and is no longer expected", alert.forget_after)
        }
        None => format!("no events in the last {}", alert.over),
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
