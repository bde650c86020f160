//! The recoveries that have ended. Only the healer writes them, all in one znode.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    member::MemberId,
    records::{Recovery, to_json},
};
use crate::Notification;
use crate::openapi::DateTime;
use crate::store::{Op, Store, StoreError};

const PATH: &str = "/hotseat/recoveries";
const KEPT: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct PastRecovery {
    pub(super) id: String,
    pub(super) outcome: RecoveryOutcome,
    #[schemars(with = "DateTime")]
    pub(super) since: Timestamp,
    #[schemars(with = "DateTime")]
    pub(super) ended: Timestamp,
    pub(super) by: String,
    pub(super) tries: u32,
    /// The last failure, even if a later try succeeded.
    pub(super) error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum RecoveryOutcome {
    Recovered,
    GivenUp,
    /// An operator stopped or retired the member, or put it into maintenance.
    CalledOff,
}

impl RecoveryOutcome {
    pub(super) const ALL: [Self; 3] = [Self::Recovered, Self::GivenUp, Self::CalledOff];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Recovered => "recovered",
            Self::GivenUp => "given-up",
            Self::CalledOff => "called-off",
        }
    }
}

impl PastRecovery {
    pub(super) fn new(identity: &MemberId, outcome: RecoveryOutcome, recovery: Recovery) -> Self {
        let tries = recovery.all_tries();
        let Recovery { since, by, error, .. } = recovery;
        Self { id: identity.to_string(), outcome, since, ended: Timestamp::now(), by, tries, error }
    }

    /// Only giving up needs a person.
    pub(super) fn notification(&self) -> Option<Notification> {
        let summary = format!("the healer gave up on {} after {} tries", self.id, self.tries);
        let notification =
            Notification::event("healerGaveUp", &self.id, &summary).details(&self.error).link("/members");
        (self.outcome == RecoveryOutcome::GivenUp).then_some(notification)
    }

    /// The step that adds this to the history, and drops the oldest.
    pub(super) async fn append(&self, store: &Store) -> Result<Op, StoreError> {
        let earlier = read(store).await?;
        let value = to_json(&[self].into_iter().chain(earlier.iter().flatten()).take(KEPT).collect::<Vec<_>>());
        Ok(if earlier.is_some() { Op::set(PATH, value) } else { Op::create(PATH, value) })
    }
}

/// Newest first. `None` before the first.
pub(super) async fn read(store: &Store) -> Result<Option<Vec<PastRecovery>>, StoreError> {
    let unreadable = |error| {
        tracing::warn!(%error, "ignoring what {PATH} holds");
        Vec::new()
    };
    Ok(store.get(PATH).await?.map(|entry| entry.json().unwrap_or_else(unreadable)))
}
