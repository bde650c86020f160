//! One try at bringing a member back: the calls to its manager.

use jiff::Timestamp;

use super::{
    manager::{Application, Manager, ManagerCommand, ManagerError},
    member::MemberId,
    plan::{Step, give_up},
    records::{Intent, MemberRecords, Recovery, RosterEntry},
    settings::{HealSettings, ManagerSettings},
};
use crate::{
    TermHandle,
    store::{Mirror, StoreError},
};

pub(super) struct Attempt {
    pub(super) term: TermHandle,
    pub(super) ha: Mirror,
    pub(super) identity: MemberId,
    pub(super) manager: ManagerSettings,
    pub(super) reload_at: Timestamp,
}

/// Why a try did not end in the manager's `OK`.
#[derive(Debug, thiserror::Error)]
pub(super) enum AttemptError {
    #[error("the member is back")]
    Back,
    #[error("the member is no longer this healer's to recover")]
    NotWanted,
    #[error("the application still runs, and has until {0} to register again")]
    TooEarly(Timestamp),
    #[error(transparent)]
    Manager(#[from] ManagerError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl AttemptError {
    /// What this changes on the board.
    pub(super) fn next_step(&self, record: &RosterEntry) -> Step {
        let Some(recovery) = record.recovery.clone() else { return Step::Nothing };
        let store = |recovery| Step::Write(Some(RosterEntry { recovery, ..record.clone() }));
        let error = Some(self.to_string());
        match *self {
            Self::NotWanted => Step::Nothing,
            // It came back by itself, perhaps before there was an entry for it to remove.
            Self::Back if recovery.tries <= 1 && recovery.error.is_none() => store(None),
            Self::Back => store(Some(Recovery { deadline: Timestamp::now(), ..recovery })),
            Self::TooEarly(time) => store(Some(Recovery {
                tries: recovery.tries.saturating_sub(1),
                deadline: time,
                next_try: time,
                ..recovery
            })),
            Self::Manager(ManagerError::Denied(_)) => give_up(record, Recovery { error, denied: true, ..recovery }),
            Self::Manager(_) | Self::Store(_) => store(Some(Recovery { error, ..recovery })),
        }
    }
}

impl Attempt {
    pub(super) async fn run(&self) -> Result<(), AttemptError> {
        let manager = Manager::new(&self.manager)?;
        self.confirm().await?;
        let application = manager.find(self.identity.path()).await?;
        let send = |command| self.send(&manager, command, &application);
        if !application.is_running() {
            return send(ManagerCommand::Start).await;
        }
        if Timestamp::now() < self.reload_at {
            return Err(AttemptError::TooEarly(self.reload_at));
        }
        match send(ManagerCommand::Reload).await {
            Err(AttemptError::Manager(ManagerError::Failed(_))) => {
                send(ManagerCommand::Stop).await?;
                send(ManagerCommand::Start).await
            }
            reloaded => reloaded,
        }
    }

    async fn send(
        &self,
        manager: &Manager<'_>,
        command: ManagerCommand,
        application: &Application,
    ) -> Result<(), AttemptError> {
        self.confirm().await?;
        tracing::info!(member = %self.identity, "asking the manager to {}", command.as_str());
        Ok(manager.send(command, application).await?)
    }

    /// Asks the store itself, since a mirror may be behind.
    async fn confirm(&self) -> Result<(), AttemptError> {
        let node = self.term.node();
        let records =
            MemberRecords::read(node.store(), &self.identity.key(), HealSettings::of(node.settings())).await?;
        if self.identity.is_registered(node.store(), &self.ha).await? {
            return Err(AttemptError::Back);
        }
        let is_wanted = records.record().is_some_and(|record| record.intent == Intent::Run);
        if is_wanted && self.term.is_held() { Ok(()) } else { Err(AttemptError::NotWanted) }
    }
}
