//! What operators are shown: the members, the board and recent recoveries.

use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    healer::{Healer, TASK},
    history::{self, PastRecovery},
    member::{Member, MemberRole},
    membership::{LiveMember, MemberState, Membership, Skipped},
    records::Recovery,
    settings::HealSettings,
};
use crate::{ApiError, Node, Worker, openapi::DateTime};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Members")]
pub(super) struct Overview {
    /// The node that is the healer now.
    pub(super) healer: Option<String>,
    pub(super) members: Vec<MemberView>,
    pub(super) board: Vec<BoardView>,
    /// Newest first.
    pub(super) recoveries: Vec<PastRecovery>,
    pub(super) skipped: Vec<Skipped>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct MemberView {
    /// The identity, or the name of a node that has no manager.
    pub(super) id: String,
    #[serde(flatten)]
    pub(super) member: Member,
    pub(super) state: MemberState,
    /// This and the next are known while it is registered.
    pub(super) role: Option<MemberRole>,
    #[schemars(with = "Option<DateTime>")]
    pub(super) registered: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct BoardView {
    pub(super) id: String,
    #[serde(flatten)]
    pub(super) recovery: Recovery,
}

pub(super) async fn read(node: &Node) -> Result<Overview, ApiError> {
    let settings = HealSettings::of(node.settings());
    let membership = Membership::read(node.store(), settings).await?;
    let (recoveries, task) = tokio::try_join!(history::read(node.store()), node.task(Healer::GROUP, TASK))?;

    let managed = membership
        .members
        .values()
        .filter_map(|status| Some(MemberView::new(status.member()?, status.state(), status.live.as_ref())));
    let plain = membership.plain.iter().map(|live| MemberView::new(&live.member, MemberState::Alive, Some(live)));
    let mut members: Vec<_> = managed.chain(plain).collect();
    members.sort_by(|a, b| a.id.cmp(&b.id));
    let board = membership.members.iter().filter_map(|(key, status)| {
        let id = percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned();
        Some(BoardView { id, recovery: status.records.board()?.clone() })
    });
    Ok(Overview {
        healer: task.and_then(|task| task.active).map(|term| term.node),
        members,
        board: board.collect(),
        recoveries: recoveries.unwrap_or_default(),
        // A node that lists no managers is never the healer, so it cannot tell which the healer lacks.
        skipped: if settings.managers.is_empty() { membership.malformed.clone() } else { membership.skipped(settings) },
    })
}

impl MemberView {
    fn new(member: &Member, state: MemberState, live: Option<&LiveMember>) -> Self {
        Self {
            id: member.identity().map(|identity| identity.to_string()).or(member.node.clone()).unwrap_or_default(),
            member: member.clone(),
            state,
            role: live.map(|live| live.role),
            registered: live.map(|live| live.since),
        }
    }
}
