//! Joins the live members, the roster and the board into one status for each member.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    member::{HA, Malformed, Member, MemberId, MemberRole},
    records::{BOARD, Intent, MemberRecords, ROSTER, Versioned},
    settings::{HealSettings, ManagerSettings},
};
use crate::{
    shorten,
    store::{Entries, Entry, Store, StoreError},
};

#[derive(Default)]
pub(super) struct Membership {
    /// By encoded identity.
    pub(super) members: BTreeMap<String, MemberStatus>,
    /// Nodes without a manager.
    pub(super) plain: Vec<LiveMember>,
    pub(super) malformed: Vec<Skipped>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct MemberStatus {
    pub(super) records: MemberRecords,
    pub(super) live: Option<LiveMember>,
}

/// A znode under `/ha`.
#[derive(Clone, Debug)]
pub(super) struct LiveMember {
    pub(super) member: Member,
    pub(super) role: MemberRole,
    pub(super) created: u64,
    pub(super) since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Skipped {
    pub(super) znode: String,
    pub(super) reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum MemberState {
    Alive,
    /// Gone, and not yet on the board.
    Missing,
    Recovering,
    GivenUp,
    Stopped,
    Maintenance,
    Retired,
}

impl Membership {
    pub(super) async fn read(store: &Store, settings: &HealSettings) -> Result<Self, StoreError> {
        let list = async |path| {
            let entries = store.list(path).await?.into_iter().map(|(name, entry)| (name, Arc::new(entry)));
            Ok::<Entries, StoreError>(entries.collect())
        };
        store.sync().await?;
        let (ha, roster, board) = tokio::try_join!(list(HA), list(ROSTER), list(BOARD))?;
        Ok(Self::new(&ha, &roster, &board, settings))
    }

    pub(super) fn new(ha: &Entries, roster: &Entries, board: &Entries, settings: &HealSettings) -> Self {
        let mut membership = Self::default();
        for (name, entry) in ha {
            match Member::read(entry) {
                Ok(member) => membership.register(name, entry, member),
                Err(cause) => membership.skip(HA, name, &cause),
            }
        }
        for (key, entry) in roster {
            match Versioned::record(key, entry) {
                Ok(record) => membership.status(key).records.record = Some(record),
                Err(cause) => {
                    membership.skip(ROSTER, key, &cause);
                    if let Some(status) = membership.members.get_mut(key) {
                        status.records.unreadable = Some(entry.version);
                    }
                }
            }
        }
        for (key, entry) in board {
            membership.status(key).records.board = Some(Versioned::recovery(entry, settings));
        }
        membership
    }

    /// What a healer with these settings leaves alone, and why.
    pub(super) fn skipped(&self, settings: &HealSettings) -> Vec<Skipped> {
        let identities = self.members.values().filter_map(MemberStatus::identity);
        let unlisted = identities.filter(|identity| settings.manager(&identity.catalina).is_none()).map(|identity| {
            Skipped { znode: identity.to_string(), reason: "its manager is not listed in heal.managers".to_owned() }
        });
        self.malformed.iter().cloned().chain(unlisted).collect()
    }

    /// Whether `manager` has refused the credentials in a recovery that nobody has seen to yet.
    pub(super) fn is_denied_by(&self, manager: &ManagerSettings) -> bool {
        let denied = self.members.values().filter(|status| status.records.board().is_some_and(|board| board.denied));
        denied.filter_map(MemberStatus::identity).any(|identity| manager.is_at(&identity.catalina))
    }

    fn register(&mut self, name: &str, entry: &Entry, member: Member) {
        let identity = member.identity();
        let live = LiveMember { member, role: MemberRole::of(name), created: entry.created, since: entry.written_at };
        let Some(identity) = identity else { return self.plain.push(live) };
        // The later of two is a duplicate that is about to exit, or a restart that waits for the earlier to expire.
        let known = &mut self.status(&identity.key()).live;
        if known.as_ref().is_none_or(|known| live.created < known.created) {
            *known = Some(live);
        }
    }

    fn status(&mut self, key: &str) -> &mut MemberStatus {
        let records = || MemberRecords { key: key.to_owned(), ..MemberRecords::default() };
        self.members.entry(key.to_owned()).or_insert_with(|| MemberStatus { records: records(), live: None })
    }

    fn skip(&mut self, directory: &str, name: &str, cause: &Malformed) {
        self.malformed
            .push(Skipped { znode: format!("{directory}/{name}"), reason: shorten(&cause.to_string(), 1_000) });
    }
}

impl MemberStatus {
    /// `None` for a board entry of nobody known.
    pub(super) fn member(&self) -> Option<&Member> {
        self.live.as_ref().map(|live| &live.member).or(self.records.record().map(|record| &record.member))
    }

    pub(super) fn identity(&self) -> Option<MemberId> {
        self.member()?.identity()
    }

    /// Its manager, if `settings` list it.
    pub(super) fn manager<'a>(&self, settings: &'a HealSettings) -> Option<&'a ManagerSettings> {
        settings.manager(self.member()?.catalina.as_deref()?)
    }

    /// The recorded intent, unless the member has ended a stop or a retirement by registering since.
    pub(super) fn intent(&self) -> Intent {
        let Some(record) = &self.records.record else { return Intent::Run };
        let has_returned = self.live.as_ref().is_some_and(|live| live.created > record.revision);
        match record.value.intent {
            Intent::Stopped | Intent::Retired if has_returned => Intent::Run,
            intent => intent,
        }
    }

    pub(super) fn state(&self) -> MemberState {
        match (self.intent(), &self.live, self.records.board()) {
            (Intent::Stopped, ..) => MemberState::Stopped,
            (Intent::Maintenance, ..) => MemberState::Maintenance,
            (Intent::Retired, ..) => MemberState::Retired,
            (Intent::Run, Some(_), _) => MemberState::Alive,
            (Intent::Run, None, None) => MemberState::Missing,
            (Intent::Run, None, Some(recovery)) if recovery.given_up => MemberState::GivenUp,
            (Intent::Run, None, Some(_)) => MemberState::Recovering,
        }
    }
}

impl MemberState {
    pub(super) const ALL: [Self; 7] =
        [Self::Alive, Self::Missing, Self::Recovering, Self::GivenUp, Self::Stopped, Self::Maintenance, Self::Retired];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Alive => "alive",
            Self::Missing => "missing",
            Self::Recovering => "recovering",
            Self::GivenUp => "given-up",
            Self::Stopped => "stopped",
            Self::Maintenance => "maintenance",
            Self::Retired => "retired",
        }
    }
}
