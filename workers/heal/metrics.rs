//! The family's metrics. The gauges describe the whole cluster, so only the active healer's node has them.

use ::metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use tokio::sync::watch;

use super::{
    actions::MemberAction,
    history::{PastRecovery, RecoveryOutcome},
    manager::{ManagerCommand, ManagerError},
    membership::{MemberState, Membership},
    settings::HealSettings,
};
use crate::Node;

const CALL_OUTCOMES: [&str; 4] = ["ok", "failed", "denied", "unreachable"];

/// What the healer last saw.
pub(super) struct MemberCounts {
    states: Vec<MemberState>,
    on_board: usize,
    skipped: usize,
}

type LatestCounts = watch::Sender<Option<MemberCounts>>;

impl MemberCounts {
    pub(super) fn of(membership: &Membership, skipped: usize) -> Self {
        let known = membership.members.values().filter(|status| status.member().is_some());
        let states =
            known.map(|status| status.state()).chain(membership.plain.iter().map(|_| MemberState::Alive)).collect();
        Self {
            states,
            on_board: membership.members.values().filter(|status| status.records.board.is_some()).count(),
            skipped,
        }
    }
}

/// Starts the counters at zero, so that their first rise shows in a rate.
pub(super) fn declare(node: &Node) {
    node.provide(LatestCounts::default());
    describe_counter!("hotseat_recoveries_total", "Recoveries that ended while this node was the healer, by outcome.");
    describe_histogram!("hotseat_recovery_duration_seconds", "The time from a member's going to its recovery.");
    describe_counter!("hotseat_manager_calls_total", "This node's calls to managers, by command and outcome.");
    describe_counter!("hotseat_member_actions_total", "Operators' actions on members that this node carried out.");
    if HealSettings::of(node.settings()).managers.is_empty() {
        return;
    }
    for outcome in RecoveryOutcome::ALL {
        counter!("hotseat_recoveries_total", "outcome" => outcome.as_str()).increment(0);
    }
    for (command, outcome) in
        ManagerCommand::ALL.into_iter().flat_map(|command| CALL_OUTCOMES.map(|outcome| (command, outcome)))
    {
        counter!("hotseat_manager_calls_total", "command" => command.as_str(), "outcome" => outcome).increment(0);
    }
}

pub(super) fn count_call(command: ManagerCommand, error: Option<&ManagerError>) {
    let outcome = match error {
        None => "ok",
        Some(ManagerError::Denied(_)) => "denied",
        Some(ManagerError::Unreachable(_)) => "unreachable",
        Some(_) => "failed",
    };
    counter!("hotseat_manager_calls_total", "command" => command.as_str(), "outcome" => outcome).increment(1);
}

pub(super) fn count_action(member: &str, action: MemberAction) {
    tracing::info!(member, action = action.as_str(), "carried out an operator's action");
    counter!("hotseat_member_actions_total", "action" => action.as_str()).increment(1);
}

pub(super) fn count_recovery(PastRecovery { id: member, outcome, since, ended, tries, error, .. }: &PastRecovery) {
    counter!("hotseat_recoveries_total", "outcome" => outcome.as_str()).increment(1);
    match outcome {
        RecoveryOutcome::Recovered => {
            histogram!("hotseat_recovery_duration_seconds").record(ended.duration_since(*since).as_secs_f64().max(0.0));
            tracing::info!(member, tries, "a member is back");
        }
        RecoveryOutcome::GivenUp => tracing::error!(member, tries, error, "gave up on a member"),
        RecoveryOutcome::CalledOff => tracing::info!(member, tries, "a recovery was called off"),
    }
}

pub(super) fn publish(node: &Node, counts: Option<MemberCounts>) {
    if let Some(latest) = node.state::<LatestCounts>() {
        latest.send_replace(counts);
    }
}

pub(super) fn gauges(node: &Node) {
    let Some(latest) = node.state::<LatestCounts>() else { return };
    let Some(counts) = &*latest.borrow() else { return };
    describe_gauge!("hotseat_members", "The cluster's members, by state.");
    describe_gauge!("hotseat_members_skipped", "Members that are malformed, or whose manager is not listed.");
    describe_gauge!("hotseat_board_entries", "Recoveries on the board, under way or given up.");
    describe_gauge!("hotseat_recoveries_given_up", "Members that the healer has given up on, and that are still gone.");
    let count = |state| counts.states.iter().filter(|seen| **seen == state).count() as f64;
    for state in MemberState::ALL {
        gauge!("hotseat_members", "state" => state.as_str()).set(count(state));
    }
    gauge!("hotseat_members_skipped").set(counts.skipped as f64);
    gauge!("hotseat_board_entries").set(counts.on_board as f64);
    gauge!("hotseat_recoveries_given_up").set(count(MemberState::GivenUp));
}
