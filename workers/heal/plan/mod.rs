//! What the healer does next about one member. It is decided from what was read, with no effects.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

use super::{
    absences::Absence,
    history::RecoveryOutcome,
    membership::{LiveMember, MemberStatus},
    records::{Intent, Recovered, Recovery, RosterEntry, Versioned},
    settings::HealSettings,
};

/// A member that is gone and that nobody will start is dropped from the roster after this long.
const FORGET_AFTER: Duration = Duration::from_hours(30 * 24);

/// Its record may be old although it has only just gone.
const LEAST_ABSENCE: Duration = Duration::from_hours(1);

/// The pause before the third try of a member that keeps dying. The second comes at once, and later ones double it.
const RELAPSE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Nothing,
    Wait(Timestamp),
    /// Stores the record, or forgets the member.
    Write(Option<RosterEntry>),
    /// The same, and adds the recovery to the history.
    End(Option<RosterEntry>, RecoveryOutcome, Recovery),
    /// Stores the record, and then calls the manager.
    Try(RosterEntry),
}

pub(super) struct Planner<'a> {
    pub(super) status: &'a MemberStatus,
    pub(super) absence: Option<Absence>,
    pub(super) settings: &'a HealSettings,
    /// Whether the settings list the member's manager.
    pub(super) listed: bool,
    /// Whether that manager is known to refuse the credentials.
    pub(super) denied: &'a dyn Fn() -> bool,
    pub(super) healer: &'a str,
    pub(super) now: Timestamp,
}

impl Planner<'_> {
    pub(super) fn next_step(&self) -> Step {
        match (&self.status.records.record, &self.status.live, self.absence) {
            (None, Some(live), _) if self.listed => {
                let recovery = self.board().cloned();
                Step::Write(Some(RosterEntry { member: live.member.clone(), recovery, ..RosterEntry::default() }))
            }
            (None, ..) => self.board().map_or(Step::Nothing, |stray| self.at(stray.deadline, || Step::Write(None))),
            (Some(stored), ..) if self.status.intent() != Intent::Run => self.not_meant_to_run(stored),
            (Some(stored), Some(live), _) => self.alive(&stored.value, live),
            (Some(stored), None, Some(absence)) if self.listed => self.missing(stored, absence),
            (Some(stored), None, _) => self.forget_when_due(stored),
        }
    }

    fn not_meant_to_run(&self, stored: &Versioned<RosterEntry>) -> Step {
        let record = &stored.value;
        let is_over = record.intent == Intent::Retired && self.status.live.is_none();
        let kept = (!is_over).then(|| RosterEntry { recovery: None, recovered: None, ..record.clone() });
        match self.board().or(record.recovery.as_ref()) {
            Some(recovery) if !recovery.given_up => Step::End(kept, RecoveryOutcome::CalledOff, recovery.clone()),
            Some(_) => Step::Write(kept),
            None if is_over => Step::Write(None),
            None if record.intent == Intent::Stopped => self.forget_when_due(stored),
            None => Step::Nothing,
        }
    }

    fn alive(&self, stored: &RosterEntry, live: &LiveMember) -> Step {
        let record = RosterEntry { member: live.member.clone(), intent: Intent::Run, ..stored.clone() };
        // The entry is the member's to remove, when it has finished starting.
        let starting = self.board().filter(|recovery| self.now < recovery.deadline && !recovery.given_up);
        match (starting, self.board().or(stored.recovery.as_ref())) {
            (Some(recovery), _) => match (RosterEntry { recovery: Some(recovery.clone()), ..record }) {
                record if record == *stored => Step::Wait(recovery.deadline),
                record => Step::Write(Some(record)),
            },
            (None, Some(recovery)) => {
                let recovered = (!recovery.given_up).then_some(Recovered { at: self.now, tries: recovery.tries });
                Step::End(
                    Some(RosterEntry { recovery: None, recovered, ..record }),
                    RecoveryOutcome::Recovered,
                    recovery.clone(),
                )
            }
            (None, None) if record == *stored => Step::Nothing,
            (None, None) => Step::Write(Some(record)),
        }
    }

    fn missing(&self, stored: &Versioned<RosterEntry>, absence: Absence) -> Step {
        let record = &stored.value;
        let so_far = match self.board() {
            Some(recovery) if recovery.given_up => return self.forget_when_due(stored),
            Some(recovery) if record.recovery.as_ref() != Some(recovery) => {
                return Step::Write(Some(RosterEntry { recovery: Some(recovery.clone()), ..record.clone() }));
            }
            Some(recovery) => recovery.clone(),
            // A member can clear its entry and then fail to start, which only the healer that called it would know.
            None if record.recovery.is_some() && !absence.witnessed => return Step::Write(Some(record.clone())),
            None => self.new_recovery(record, absence),
        };
        self.at(so_far.next_try.max(absence.act_at), || {
            if (self.denied)() {
                let error = "its manager refused the credentials for another member, so it was not called".to_owned();
                return give_up(record, Recovery { error: Some(error), ..so_far });
            }
            if so_far.tries >= self.settings.tries {
                let silent =
                    || format!("it was started, but did not stay registered for {}", self.settings.steady_after);
                return give_up(
                    record,
                    Recovery { error: Some(so_far.error.clone().unwrap_or_else(silent)), ..so_far },
                );
            }
            let (tries, deadline) = (so_far.tries + 1, self.now + *self.settings.start_within);
            let next_try = deadline + self.settings.pause_after(tries);
            let recovery = Recovery { by: self.healer.to_owned(), tries, deadline, next_try, ..so_far };
            Step::Try(RosterEntry { recovery: Some(recovery), ..record.clone() })
        })
    }

    /// A member that clears its own entry and dies again must not earn endless tries by that.
    fn new_recovery(&self, record: &RosterEntry, absence: Absence) -> Recovery {
        let open = record.recovery.as_ref().filter(|recovery| !recovery.given_up).map(|recovery| recovery.tries);
        let relapse = record.recovered.filter(|recovered| recovered.at > absence.since - *self.settings.steady_after);
        let tries = open.or(relapse.map(|recovered| recovered.tries)).unwrap_or(0);
        let pause = RELAPSE_PAUSE * ((1 << tries.min(8)) / 4);
        Recovery {
            since: absence.since,
            by: self.healer.to_owned(),
            tries,
            next_try: absence.since + pause,
            ..Recovery::default()
        }
    }

    fn forget_when_due(&self, stored: &Versioned<RosterEntry>) -> Step {
        let Some(absence) = self.absence else { return Step::Nothing };
        self.at((stored.written_at + FORGET_AFTER).max(absence.since + LEAST_ABSENCE), || Step::Write(None))
    }

    fn at(&self, time: Timestamp, step: impl FnOnce() -> Step) -> Step {
        if self.now < time { Step::Wait(time) } else { step() }
    }

    fn board(&self) -> Option<&Recovery> {
        self.status.records.board()
    }
}

pub(super) fn give_up(record: &RosterEntry, recovery: Recovery) -> Step {
    let recovery = Recovery { given_up: true, ..recovery };
    let record = RosterEntry { recovery: Some(recovery.clone()), recovered: None, ..record.clone() };
    Step::End(Some(record), RecoveryOutcome::GivenUp, recovery)
}
