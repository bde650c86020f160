//! The alerts with their states: for the API, `hotseat alerts` and the console.

use std::collections::BTreeMap;

use clap::Parser;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::definition::Alerts;
use super::state::{AlertState, STATES};
use super::watcher::{TASK, Watcher};
use crate::cli::{Cli, Connection, Table, print, print_json};
use crate::{ApiError, Error, Node, TaskState, Worker};

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct AlertStatus {
    pub name: String,
    /// `ok`, `firing` or `unknown`.
    pub state: String,
    pub condition: String,
    #[serde(flatten)]
    pub stored: AlertState,
}

/// By name.
pub(super) async fn all(node: &Node) -> Result<Vec<AlertStatus>, ApiError> {
    let (stored, task) = tokio::try_join!(node.store().list(STATES), node.task(Watcher::GROUP, TASK))?;
    let mut stored: BTreeMap<_, AlertState> =
        stored.into_iter().filter_map(|(name, entry)| Some((name, entry.json().ok()?))).collect();
    let is_checked = task.is_some_and(|task| task.state == TaskState::Running);
    let status = |(name, alert): (String, Result<super::definition::Alert, _>)| {
        let mut stored = stored.remove(&name).unwrap_or_default();
        if !is_checked {
            stored.unknown = Some(format!("the task alerts/{TASK} is not running"));
        }
        let condition = alert.map(|alert| format!("{}: {}", alert.log_type, alert.condition())).unwrap_or_default();
        AlertStatus { name, state: stored.name().to_owned(), condition, stored }
    };
    Ok(node.catalog().all::<Alerts>().into_iter().map(status).collect())
}

/// List the log alerts, and which of them are firing
#[derive(Parser)]
#[command(name = "alerts", after_help = "Example:\n  hotseat alerts --json")]
pub(super) struct List {
    /// Print JSON, with each alert's history
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn list(List { json, connection }: List, _: Cli) -> Result<(), Error> {
    let alerts: Vec<AlertStatus> = connection.client()?.get(&["alert-status"]).send().await?;
    if json {
        return print_json(&alerts);
    } else if alerts.is_empty() {
        return print("There are no alerts. Define [alerts.NAME] in a file, and apply it.\n");
    }
    let mut table = Table::new(["ALERT", "STATE", "CONDITION", "NOTE"]);
    for alert in alerts {
        let note = alert.note();
        table.row([alert.name, alert.state, alert.condition, note]);
    }
    print(table)
}

impl AlertStatus {
    /// Why it is unknown, or the first groups that fire.
    pub(super) fn note(&self) -> String {
        let AlertState { firing, unknown, .. } = &self.stored;
        let first =
            firing.iter().take(3).map(|(group, since)| format!("{group} since {since:.0}").trim_start().to_owned());
        let more = (firing.len() > 3).then(|| format!("and {} more", firing.len() - 3));
        unknown.clone().unwrap_or_else(|| first.chain(more).collect::<Vec<_>>().join(", "))
    }
}
