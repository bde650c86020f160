//! Log alerts: `[alerts.NAME]`, the task that checks them, and their pages.

mod console;
mod definition;
mod measure;
mod pipeline;
mod state;
mod status;
mod watcher;
mod wording;

use axum::Json;
use axum::extract::State;
use metrics::gauge;
use serde_json::json;

use self::definition::Alerts;
use self::watcher::{Gauges, TASK, Watcher};
use crate::openapi::Operation;
use crate::{Backoff, Node, Registry, Worker};

/// Of each alert, the groups with the greatest values get a series.
const GROUPS_WITH_A_GAUGE: usize = 20;

pub(super) fn register(registry: &mut Registry) {
    registry.kind(Alerts).worker(Watcher).command(status::list).gauges(set_gauges);
    let list = Operation::get("/alert-status", async |State(node): State<Node>| status::all(&node).await.map(Json));
    registry.operations("Alerts", [list.about("listAlertStatus", "Lists log alerts, with their states and history.")]);
    console::register(registry);
}

/// A cluster gets the task with its first alert.
pub(super) fn join(node: &Node) {
    node.provide(Gauges::default());
    let (own, mut alerts, mut backoff) = (node.clone(), node.catalog().follow::<Alerts>(), Backoff::default());
    node.spawn(async move {
        while own.runs(Watcher::GROUP) {
            if !alerts.entries().is_empty()
                && !own.catalog().tasks(Watcher::GROUP).contains_key(TASK)
                && let Err(error) = own.catalog().ensure_task(Watcher::GROUP, TASK, json!({})).await
            {
                tracing::warn!(%error, "cannot make the task that checks alerts");
                backoff.wait().await;
            } else {
                alerts.changed().await;
            }
        }
    });
}

fn set_gauges(node: &Node) {
    let Some(gauges) = node.state::<Gauges>() else { return };
    for (name, (values, state)) in &*gauges.0.lock() {
        gauge!("hotseat_alert_firing", "alert" => name.clone()).set(state.firing.len() as f64);
        gauge!("hotseat_alert_unknown", "alert" => name.clone()).set(u8::from(state.unknown.is_some()));
        let mut values: Vec<_> = values.iter().collect();
        values.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        for (group, value) in values.into_iter().take(GROUPS_WITH_A_GAUGE) {
            gauge!("hotseat_alert_value", "alert" => name.clone(), "group" => group.clone()).set(*value);
        }
    }
}
