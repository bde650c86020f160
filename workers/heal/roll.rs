//! Who is registered, who ought to be, and who is on the board, put side by side.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    case::{BOARD, Case, Intent, ROSTER, Stored},
    member::{HA, Identity, Malformed, Member, Role},
    settings::{HealSettings, ManagerSettings},
};
use crate::{
    store::{Entries, Entry, Store, StoreError},
    workers::text::shorten,
};

#[derive(Default)]
pub(super) struct Roll {
    /// By encoded identity.
    pub(super) members: BTreeMap<String, Standing>,
    /// Nodes without a manager.
    pub(super) plain: Vec<Presence>,
    pub(super) malformed: Vec<Skipped>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Standing {
    pub(super) case: Case,
    pub(super) presence: Option<Presence>,
}

/// A znode under `/ha`.
#[derive(Clone, Debug)]
pub(super) struct Presence {
    pub(super) member: Member,
    pub(super) role: Role,
    pub(super) created: u64,
    pub(super) since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Skipped {
    pub(super) znode: String,
    pub(super) reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum State {
    Alive,
    /// Gone, and not yet on the board.
    Missing,
    Recovering,
    GivenUp,
    Stopped,
    Maintenance,
    Retired,
}

impl Roll {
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
        let mut roll = Self::default();
        for (name, entry) in ha {
            match Member::read(entry) {
                Ok(member) => roll.register(name, entry, member),
                Err(cause) => roll.skip(HA, name, &cause),
            }
        }
        for (key, entry) in roster {
            match Stored::record(key, entry) {
                Ok(record) => roll.standing(key).case.record = Some(record),
                Err(cause) => {
                    roll.skip(ROSTER, key, &cause);
                    if let Some(standing) = roll.members.get_mut(key) {
                        standing.case.unreadable = Some(entry.version);
                    }
                }
            }
        }
        for (key, entry) in board {
            roll.standing(key).case.board = Some(Stored::recovery(entry, settings));
        }
        roll
    }

    /// What a healer with these settings leaves alone, and why.
    pub(super) fn skipped(&self, settings: &HealSettings) -> Vec<Skipped> {
        let identities = self.members.values().filter_map(Standing::identity);
        let unlisted = identities.filter(|identity| settings.manager(&identity.catalina).is_none()).map(|identity| {
            Skipped { znode: identity.to_string(), reason: "its manager is not listed in heal.managers".to_owned() }
        });
        self.malformed.iter().cloned().chain(unlisted).collect()
    }

    /// Whether `manager` has refused the credentials in a recovery that nobody has seen to yet.
    pub(super) fn is_denied_by(&self, manager: &ManagerSettings) -> bool {
        let denied = self.members.values().filter(|standing| standing.case.board().is_some_and(|board| board.denied));
        denied.filter_map(Standing::identity).any(|identity| manager.is_at(&identity.catalina))
    }

    fn register(&mut self, name: &str, entry: &Entry, member: Member) {
        let identity = member.identity();
        let presence = Presence { member, role: Role::of(name), created: entry.created, since: entry.written_at };
        let Some(identity) = identity else { return self.plain.push(presence) };
        // The later of two is a duplicate that is about to exit, or a restart that waits for the earlier to expire.
        let known = &mut self.standing(&identity.key()).presence;
        if known.as_ref().is_none_or(|known| presence.created < known.created) {
            *known = Some(presence);
        }
    }

    fn standing(&mut self, key: &str) -> &mut Standing {
        let case = || Case { key: key.to_owned(), ..Case::default() };
        self.members.entry(key.to_owned()).or_insert_with(|| Standing { case: case(), presence: None })
    }

    fn skip(&mut self, directory: &str, name: &str, cause: &Malformed) {
        self.malformed
            .push(Skipped { znode: format!("{directory}/{name}"), reason: shorten(&cause.to_string(), 1_000) });
    }
}

impl Standing {
    /// `None` for a board entry of nobody known.
    pub(super) fn member(&self) -> Option<&Member> {
        self.presence.as_ref().map(|presence| &presence.member).or(self.case.record().map(|record| &record.member))
    }

    pub(super) fn identity(&self) -> Option<Identity> {
        self.member()?.identity()
    }

    /// Its manager, if `settings` list it.
    pub(super) fn manager<'a>(&self, settings: &'a HealSettings) -> Option<&'a ManagerSettings> {
        settings.manager(self.member()?.catalina.as_deref()?)
    }

    /// The recorded intent, unless the member has ended a stop or a retirement by registering since.
    pub(super) fn intent(&self) -> Intent {
        let Some(record) = &self.case.record else { return Intent::Run };
        let has_returned = self.presence.as_ref().is_some_and(|presence| presence.created > record.revision);
        match record.value.intent {
            Intent::Stopped | Intent::Retired if has_returned => Intent::Run,
            intent => intent,
        }
    }

    pub(super) fn state(&self) -> State {
        match (self.intent(), &self.presence, self.case.board()) {
            (Intent::Stopped, ..) => State::Stopped,
            (Intent::Maintenance, ..) => State::Maintenance,
            (Intent::Retired, ..) => State::Retired,
            (Intent::Run, Some(_), _) => State::Alive,
            (Intent::Run, None, None) => State::Missing,
            (Intent::Run, None, Some(recovery)) if recovery.given_up => State::GivenUp,
            (Intent::Run, None, Some(_)) => State::Recovering,
        }
    }
}

impl State {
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
