//! What operators do to a member. The store is told first, so that the healer does not work against them.

use axum::http::StatusCode;
use backon::Retryable;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    manager::{Manager, ManagerCommand, ManagerError},
    member::MemberId,
    membership::{MemberStatus, Membership},
    metrics,
    records::{BOARD, Intent, MemberRecords, ROSTER, Recovery, RosterEntry},
    settings::HealSettings,
};
use crate::{ApiError, Backoff, Node, nearest, store::StoreError};

/// How often a write is tried that the healer or the member keeps getting in before.
const ATTEMPTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum MemberAction {
    Start,
    Stop,
    Reload,
    Maintain,
    /// Ends maintenance.
    Resume,
    Retire,
}

impl MemberAction {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Reload => "reload",
            Self::Maintain => "maintain",
            Self::Resume => "resume",
            Self::Retire => "retire",
        }
    }

    fn command(self) -> Option<ManagerCommand> {
        match self {
            Self::Start => Some(ManagerCommand::Start),
            Self::Stop => Some(ManagerCommand::Stop),
            Self::Reload => Some(ManagerCommand::Reload),
            Self::Maintain | Self::Resume | Self::Retire => None,
        }
    }

    fn confirmation(self, member: &MemberId) -> String {
        match self {
            Self::Start => format!("started {member}"),
            Self::Stop => format!("stopped {member}"),
            Self::Reload => format!("reloaded {member}"),
            Self::Maintain => format!("{member} is in maintenance, and is left alone"),
            Self::Resume => format!("{member} is out of maintenance"),
            Self::Retire => format!("retired {member}"),
        }
    }

    /// The member's record once this is under way. `None` forgets it.
    fn record(self, before: RosterEntry, is_alive: bool, settings: &HealSettings) -> Option<RosterEntry> {
        let intent = match (self, before.intent) {
            (Self::Retire, _) if !is_alive => return None,
            (Self::Retire, _) => Intent::Retired,
            (Self::Resume, Intent::Maintenance) => Intent::Run,
            (Self::Resume, _) => return Some(before),
            (Self::Maintain, _) | (_, Intent::Maintenance) => Intent::Maintenance,
            // Even a retired member stays on the roster then, or nobody could start it again.
            (Self::Stop, _) => Intent::Stopped,
            (Self::Start | Self::Reload, _) => Intent::Run,
        };
        let recovery = match self {
            Self::Start if is_alive => None,
            Self::Start | Self::Reload if intent == Intent::Run => {
                Some(Recovery::begun_by("an operator", settings.start_within).continuing(before.recovery))
            }
            // The healer calls it off, and notes that it did.
            _ => before.recovery,
        };
        Some(RosterEntry { intent, recovery, recovered: None, ..before })
    }
}

/// Acts on the member whose identity, node name or context path is `name`, and says what was done.
///
/// The action goes on if the caller stops waiting, since half of it would leave a wrong intent on record.
pub(super) async fn act(node: Node, name: String, action: MemberAction) -> Result<String, ApiError> {
    let acting = tokio::spawn(async move { carry_out(&node, &name, action).await });
    acting.await.map_err(|panic| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, panic))?
}

async fn carry_out(node: &Node, name: &str, action: MemberAction) -> Result<String, ApiError> {
    let settings = HealSettings::of(node.settings());
    let membership = Membership::read(node.store(), settings).await?;
    let (identity, status) = find(&membership, name)?;
    let call = action.command().map(|command| Ok::<_, ApiError>((manager(node, &identity)?, command))).transpose()?;

    let (is_alive, member) = (status.live.is_some(), status.member().cloned().unwrap_or_default());
    let is_this_node = member.url.as_deref() == Some(node.url()) && member.node.as_deref() == Some(node.name());
    let known = |records: &MemberRecords| RosterEntry {
        member: member.clone(),
        intent: status.intent(),
        recovery: records.board().cloned(),
        recovered: None,
    };
    tokio::try_join!(node.store().ensure(ROSTER), node.store().ensure(BOARD))?;
    let ordered = |records: &MemberRecords| action.record(known(records), is_alive, settings);
    update(node, &identity, ordered).await?;

    if let Some((manager, command)) = call {
        let called = tokio::select! {
            called = send(&manager, command, identity.path()) => called,
            // The supervisor answers only when this node has gone.
            () = node.stopping(), if is_this_node => Ok(()),
        };
        if let Err(error) = called {
            // What another operator has ordered meanwhile stands.
            let intent = ordered(&status.records).map(|record| record.intent);
            let undo = |records: &MemberRecords| match current(records) {
                Some(now) if Some(now.intent) == intent => Some(after_failure(known(records), &status.records, &error)),
                overtaken => overtaken,
            };
            update(node, &identity, undo).await?;
            return Err(ApiError::new(
                StatusCode::BAD_GATEWAY,
                format!("cannot {} {identity}: {error}", action.as_str()),
            ));
        }
        // A start that was under way may have finished first, and a member's registering ends a stop.
        if action == MemberAction::Stop && !is_this_node {
            update(node, &identity, |records| action.record(current(records)?, is_alive, settings)).await?;
        }
    }
    metrics::count_action(&identity.to_string(), action);
    Ok(action.confirmation(&identity))
}

async fn send(manager: &Manager<'_>, command: ManagerCommand, path: &str) -> Result<(), ManagerError> {
    let application = manager.find(path).await?;
    match manager.send(command, &application).await {
        // Tomcat does not reload what is stopped.
        Err(ManagerError::Failed(_)) if command == ManagerCommand::Reload => {
            manager.send(ManagerCommand::Stop, &application).await?;
            manager.send(ManagerCommand::Start, &application).await
        }
        sent => sent,
    }
}

/// The record that, if written, leaves both of the member's znodes as they are.
fn current(records: &MemberRecords) -> Option<RosterEntry> {
    Some(RosterEntry { recovery: records.board().cloned(), ..records.record()?.clone() })
}

/// Puts the record back as it was `before`, but for the news that a refused password must not be sent again.
fn after_failure(record: RosterEntry, before: &MemberRecords, error: &ManagerError) -> RosterEntry {
    let recovery = before.board().cloned().map(|recovery| {
        let denied = matches!(error, ManagerError::Denied(_));
        Recovery { error: Some(error.to_string()), denied, given_up: recovery.given_up || denied, ..recovery }
    });
    RosterEntry { recovery, ..record }
}

fn manager<'a>(node: &'a Node, identity: &MemberId) -> Result<Manager<'a>, ApiError> {
    let settings = HealSettings::of(node.settings()).manager(&identity.catalina).ok_or_else(|| {
        let message = format!(
            "node {} does not list {} in heal.managers, so it will not call it",
            node.name(),
            identity.catalina
        );
        ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    })?;
    Manager::new(settings).map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}

async fn update(
    node: &Node,
    identity: &MemberId,
    edit: impl Fn(&MemberRecords) -> Option<RosterEntry>,
) -> Result<(), StoreError> {
    let write = || async {
        let records = MemberRecords::read(node.store(), &identity.key(), HealSettings::of(node.settings())).await?;
        node.store().transact(&records.rewrite(edit(&records).as_ref())).await.map(drop)
    };
    write.retry(Backoff::default().take(ATTEMPTS)).when(StoreError::is_transient).await
}

fn find<'a>(membership: &'a Membership, name: &str) -> Result<(MemberId, &'a MemberStatus), ApiError> {
    let known: Vec<_> = membership.members.values().filter_map(|status| Some((status.identity()?, status))).collect();
    let is_named = |(identity, status): &&(MemberId, &MemberStatus)| {
        identity.to_string() == name.trim_end_matches('/')
            || identity.path() == name
            || status.member().is_some_and(|member| member.node.as_deref() == Some(name))
    };
    let refuse = |status, message: String| Err(ApiError::new(status, message));
    match known.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        [first, second, ..] => refuse(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("`{name}` names several members, such as {} and {}; give the whole identity", first.0, second.0),
        ),
        [] if membership.plain.iter().any(|live| live.member.node.as_deref() == Some(name)) => refuse(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("node {name} has no manager; run it under `hotseat supervise --manager-listen ADDRESS`"),
        ),
        [] => {
            let identities: Vec<_> = known.iter().map(|(identity, _)| identity.to_string()).collect();
            let advice = nearest(name, identities.iter().map(String::as_str));
            let advice =
                advice.map_or("`hotseat members` lists them".to_owned(), |near| format!("did you mean {near}?"));
            refuse(StatusCode::NOT_FOUND, format!("there is no member `{name}`; {advice}"))
        }
    }
}
