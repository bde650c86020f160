//! What is stored of each alert, and how a check changes it. It is written only when something is to be told.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::definition::Alert;
use crate::openapi::DateTime;

pub(super) const STATES: &str = "/hotseat/alert-states";

const HISTORY: usize = 50;
const MOST_FIRING: usize = 1_000;
/// Their notifications fit one transaction. The rest follow in the next check.
pub(super) const CHANGES_AT_ONCE: usize = 10;

/// The measure for each value of the alert's field. An alert with no field has one group, named by the empty string.
pub(super) type Values = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct AlertState {
    /// Since when, by group.
    #[schemars(with = "BTreeMap<String, DateTime>")]
    pub firing: BTreeMap<String, Timestamp>,
    /// Why the alert cannot be judged.
    pub unknown: Option<String>,
    /// Newest first.
    pub history: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AlertChange")]
pub(crate) struct Change {
    #[schemars(with = "DateTime")]
    pub time: Timestamp,
    pub to: Phase,
    pub group: String,
    pub value: Option<f64>,
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "AlertPhase")]
pub(crate) enum Phase {
    Firing,
    Resolved,
    Unknown,
    /// It can be judged again.
    Known,
}

/// An alert's znode.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct StoredAlert {
    #[serde(flatten)]
    pub state: AlertState,
    pub notified: Notified,
}

/// Who has been told of the state, and under which subjects. They must be told of its end, whatever becomes of the
/// definition.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Notified {
    pub notifiers: Vec<String>,
    pub by: Option<String>,
    /// What cannot be checked, while the alert is unknown: the alert itself, or all alerts of its log type.
    pub unknown_subject: String,
}

impl AlertState {
    pub(super) fn name(&self) -> &'static str {
        match (&self.unknown, self.firing.is_empty()) {
            (Some(_), _) => "unknown",
            (None, false) => "firing",
            (None, true) => "ok",
        }
    }

    /// What a check changes. While events may be missing, too many of them still fire the alert, but too few neither
    /// fire it nor resolve it.
    pub(super) fn changes(&self, alert: &Alert, values: &Values, is_complete: bool, now: Timestamp) -> Vec<Change> {
        let is_crossed = |group: &str| values.get(group).is_some_and(|value| alert.is_crossed_by(*value));
        let ended =
            self.firing.keys().filter(|group| is_complete && !is_crossed(group)).map(|group| (group, Phase::Resolved));
        let begun = values.iter().filter(|(group, value)| {
            is_crossed(group) && (is_complete || alert.is_above(**value)) && !self.firing.contains_key(*group)
        });
        let begun = begun.take(MOST_FIRING.saturating_sub(self.firing.len())).map(|(group, _)| (group, Phase::Firing));
        let change = |(group, to): (&String, _)| Change {
            time: now,
            to,
            group: group.clone(),
            value: values.get(group).copied(),
            cause: None,
        };
        ended.chain(begun).take(CHANGES_AT_ONCE).map(change).collect()
    }

    /// The next changes that end what is firing or unknown, for a reason other than a check.
    pub(super) fn endings(&self, reason: &str, now: Timestamp) -> Vec<Change> {
        let firing = self.firing.keys().map(|group| (group.clone(), Phase::Resolved));
        let all = firing.chain(self.unknown.as_ref().map(|_| (String::new(), Phase::Known)));
        let change = |(group, to)| Change { time: now, to, group, value: None, cause: Some(reason.to_owned()) };
        all.take(CHANGES_AT_ONCE).map(change).collect()
    }

    /// The first cause stands for as long as there is any, so that figures in it do not make a stream of changes.
    pub(super) fn change_of_doubt(&self, cause: Option<String>, now: Timestamp) -> Option<Change> {
        let to = if cause.is_some() { Phase::Unknown } else { Phase::Known };
        let is_new = self.unknown.is_some() != cause.is_some();
        is_new.then_some(Change { time: now, to, group: String::new(), value: None, cause })
    }

    pub(super) fn apply(&mut self, change: Change) {
        match change.to {
            Phase::Firing => _ = self.firing.insert(change.group.clone(), change.time),
            Phase::Resolved => _ = self.firing.remove(&change.group),
            Phase::Unknown => self.unknown.clone_from(&change.cause),
            Phase::Known => self.unknown = None,
        }
        self.history.insert(0, change);
        self.history.truncate(HISTORY);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #[test]
        fn each_group_fires_and_resolves_in_turn_and_missing_events_are_never_taken_for_silence_or_health(
            checks in prop::collection::vec((prop::collection::btree_map("[a-c]", 0.0..9.0, 0..4), any::<bool>()), 0..30),
        ) {
            let alert: Alert = serde_json::from_value(json!({ "logType": "a", "above": 6, "below": 3 })).unwrap();
            let (mut state, mut last) = (AlertState::default(), BTreeMap::new());
            for (values, is_complete) in checks {
                for change in state.changes(&alert, &values, is_complete, Timestamp::UNIX_EPOCH) {
                    state.apply(change.clone());
                    prop_assert!(is_complete || change.to == Phase::Firing && change.value > Some(6.0));
                    prop_assert_ne!(last.insert(change.group, change.to).unwrap_or(Phase::Resolved), change.to);
                }
                let crossed = values.iter().filter(|(_, value)| !(3.0..=6.0).contains(*value)).map(|(group, _)| group);
                prop_assert!(!is_complete || crossed.eq(state.firing.keys()));
            }
        }
    }
}
