//! When each member went, which tells a death from an outage that took many at once.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use super::{
    membership::{MemberState, Membership},
    settings::HealSettings,
};

/// How long the healer waits to see who else goes.
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(250);

/// Sessions that were cut together expire some ticks apart.
const MASS_ABSENCE_WINDOW: Duration = Duration::from_secs(5);

/// What an application that still runs gets to replace its session in, before it is reloaded.
const RECONNECT_WITHIN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Absence {
    pub(super) since: Timestamp,
    /// No try comes before this.
    pub(super) act_at: Timestamp,
    /// No reload comes before this. Starting what is stopped does no harm, so it need not wait as long.
    pub(super) reload_at: Timestamp,
    /// Whether this healer saw it go, rather than found it gone.
    pub(super) witnessed: bool,
    /// No supervisor or operator has put it on the board.
    unexplained: bool,
}

impl Absence {
    pub(super) fn witnessed(since: Timestamp) -> Self {
        Self {
            since,
            act_at: since + WAIT_FOR_OTHERS,
            reload_at: since + RECONNECT_WITHIN,
            witnessed: true,
            unexplained: true,
        }
    }

    /// The term may itself follow an outage, so the member gets longer to reconnect.
    pub(super) fn found(since: Timestamp, session_timeout: Duration) -> Self {
        Self { reload_at: since + session_timeout.max(RECONNECT_WITHIN), witnessed: false, ..Self::witnessed(since) }
    }
}

pub(super) struct Absences<'a> {
    by_key: HashMap<String, Absence>,
    settings: &'a HealSettings,
    session_timeout: Duration,
    has_looked: bool,
}

impl<'a> Absences<'a> {
    pub(super) fn new(settings: &'a HealSettings, session_timeout: Duration) -> Self {
        Self { by_key: HashMap::new(), settings, session_timeout, has_looked: false }
    }

    pub(super) fn get(&self, key: &str) -> Option<Absence> {
        self.by_key.get(key).copied()
    }

    pub(super) fn update(&mut self, membership: &Membership, now: Timestamp) {
        let new = if self.has_looked { Absence::witnessed(now) } else { Absence::found(now, self.session_timeout) };
        self.has_looked = true;
        let absent = membership.members.iter().filter(|(_, status)| status.live.is_none());
        let absences = absent.map(|(key, status)| {
            let mut absence = self.get(key).unwrap_or(new);
            // The board is followed apart from `/ha`, so a supervisor's entry may be seen a moment late.
            absence.unexplained &= now >= absence.since + WAIT_FOR_OTHERS || status.state() == MemberState::Missing;
            // An unlisted member stays missing for weeks, and would look like a mass absence at the start of every term.
            absence.unexplained &= absence.witnessed || status.manager(self.settings).is_some();
            (key.clone(), absence)
        });
        self.by_key = absences.collect();
        self.delay_mass_absences(now);
    }

    fn delay_mass_absences(&mut self, now: Timestamp) {
        let mut unexplained: Vec<_> = self.by_key.values_mut().filter(|absence| absence.unexplained).collect();
        unexplained.sort_by_key(|absence| absence.since);
        for later in 1..unexplained.len() {
            let (first, second) = (unexplained[later - 1].since, unexplained[later].since);
            if second <= first + MASS_ABSENCE_WINDOW {
                // Until then the second may yet be explained.
                let certain = second + WAIT_FOR_OTHERS;
                for absence in &mut unexplained[later - 1..=later] {
                    let held = if now < certain { certain } else { absence.since + *self.settings.return_within };
                    absence.act_at = absence.act_at.max(held);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::{
        super::records::{Recovery, RosterEntry, Versioned},
        *,
    };

    fn stored<T>(value: T) -> Versioned<T> {
        Versioned { value, version: 0, revision: 0, written_at: Timestamp::UNIX_EPOCH }
    }

    /// When the member `a` is first acted on, after looks at the given milliseconds. Each names those that are gone,
    /// and those of them that are on the board. The manager of `u` is not listed.
    fn first_acted_on(looks: &[(i64, &str, &str)]) -> i64 {
        let listed = ["a", "b"].map(|host| json!({"url": format!("http://{host}"), "user": "ops", "password": "x"}));
        let settings = from_value(json!({"managers": listed})).unwrap();
        let mut absences = Absences::new(&settings, Duration::ZERO);
        for (time, gone, on_board) in looks {
            let mut membership = Membership::default();
            for host in gone.chars() {
                let record = json!({"ip": "", "catalina": format!("http://{host}"), "webApp": ""});
                let records = &mut membership.members.entry(host.into()).or_default().records;
                records.record = Some(stored(from_value::<RosterEntry>(record).unwrap()));
                records.board = on_board.contains(host).then(|| stored(Recovery::default()));
            }
            absences.update(&membership, Timestamp::from_millisecond(*time).unwrap());
        }
        absences.by_key["a"].act_at.as_millisecond()
    }

    #[test]
    fn a_crash_that_a_supervisor_reports_a_moment_later_is_no_mass_absence() {
        let after = |last| first_acted_on(&[(0, "", ""), (0, "a", ""), (2_000, "ab", "a"), last, (2_250, "ab", "ab")]);
        assert_eq!((after((2_001, "ab", "ab")), after((2_250, "ab", "a"))), (2_250, 30_000));
    }

    #[test]
    fn an_unlisted_member_that_went_long_ago_is_no_mass_absence() {
        assert_eq!(["au", "ab"].map(|gone| first_acted_on(&[(0, gone, ""), (250, gone, "")])), [250, 30_000]);
    }

    /// The seconds at which members that went at `seconds` are first acted on.
    fn acted_on(seconds: &[i64]) -> Vec<i64> {
        let settings = HealSettings::default();
        let mut absences = Absences::new(&settings, Duration::ZERO);
        for second in seconds {
            let absence = Absence::witnessed(Timestamp::from_second(*second).unwrap());
            absences.by_key.insert(second.to_string(), absence);
        }
        absences.delay_mass_absences(Timestamp::MAX);
        seconds.iter().map(|second| absences.by_key[&second.to_string()].act_at.as_second()).collect()
    }

    #[test]
    fn only_members_that_go_together_are_waited_for() {
        assert_eq!(acted_on(&[100]), [100]);
        assert_eq!(acted_on(&[100, 106]), [100, 106]);
        assert_eq!(acted_on(&[100, 104, 108, 120]), [130, 134, 138, 120]);
    }
}
