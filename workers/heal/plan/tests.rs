use proptest::prelude::*;

use super::*;
use crate::workers::heal::member::{Member, MemberRole};

const INTENTS: [Intent; 4] = [Intent::Run, Intent::Stopped, Intent::Maintenance, Intent::Retired];

/// One member and a healer, on a clock of their own.
#[derive(Default)]
struct World {
    status: MemberStatus,
    absence: Option<Absence>,
    now: Timestamp,
    revision: u64,
    /// The seconds at which the manager was called.
    calls: Vec<i64>,
    endings: Vec<RecoveryOutcome>,
}

impl World {
    fn with_a_member() -> Self {
        let mut world = Self::default();
        world.register();
        world.run(100);
        world
    }

    fn register(&mut self) {
        self.revision += 1;
        let live =
            LiveMember { member: Member::default(), role: MemberRole::Admin, created: self.revision, since: self.now };
        (self.status.live, self.status.records.board, self.absence) = (Some(live), None, None);
    }

    fn die(&mut self) {
        self.status.live = None;
        self.absence.get_or_insert(Absence::witnessed(self.now));
    }

    fn intend(&mut self, intent: Intent) {
        self.store(self.status.records.record().map(|record| RosterEntry { intent, ..record.clone() }));
    }

    fn store(&mut self, record: Option<RosterEntry>) {
        self.revision += 1;
        let (version, revision, written_at) = (0, self.revision, self.now);
        let recovery = record.as_ref().and_then(|record| record.recovery.clone());
        self.status.records.board = recovery.map(|value| Versioned { value, version, revision, written_at });
        self.status.records.record = record.map(|value| Versioned { value, version, revision, written_at });
    }

    fn next_step(&self) -> Step {
        let (status, absence, settings) = (&self.status, self.absence, &HealSettings::default());
        Planner { status, absence, settings, listed: true, denied: &|| false, healer: "a", now: self.now }.next_step()
    }

    fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        for _ in 0..100 {
            match self.next_step() {
                Step::Wait(time) if time <= end => self.now = time,
                Step::Wait(_) | Step::Nothing => return self.now = end,
                Step::Write(record) => self.store(record),
                Step::End(record, outcome, _) => {
                    self.endings.push(outcome);
                    self.store(record);
                }
                Step::Try(record) => {
                    assert!(self.status.live.is_none() && self.status.intent() == Intent::Run);
                    assert!(self.status.records.board().is_none_or(|earlier| earlier.deadline <= self.now));
                    self.calls.push(self.now.as_second());
                    self.store(Some(record));
                }
            }
        }
        panic!("the healer never comes to rest");
    }
}

#[test]
fn tries_back_off_after_each_deadline_and_then_give_up() {
    let mut world = World::with_a_member();
    world.die();
    world.run(100_000);
    assert_eq!((world.calls, world.endings), (vec![100, 170, 250, 350, 490], vec![RecoveryOutcome::GivenUp]));
}

#[test]
fn a_member_that_keeps_dying_after_it_clears_the_board_is_given_up() {
    let mut world = World::with_a_member();
    for _ in 0..5 {
        world.die();
        world.run(10);
        world.register();
        world.run(1);
    }
    world.die();
    world.run(100_000);
    assert_eq!((world.calls.len(), world.endings.last()), (5, Some(&RecoveryOutcome::GivenUp)));
}

#[test]
fn a_new_healer_keeps_the_deadline_of_an_entry_that_a_failing_member_removed() {
    let mut world = World::with_a_member();
    world.die();
    world.run(10);
    (world.status.records.board, world.absence) = (None, Some(Absence::found(world.now, Duration::ZERO)));
    world.run(100);
    assert_eq!(world.calls, [100, 170]);
}

#[test]
fn a_member_that_stays_up_earns_its_tries_back() {
    let mut world = World::with_a_member();
    for _ in 0..20 {
        world.die();
        world.run(1);
        world.register();
        world.run(31);
    }
    assert_eq!((world.calls.len(), world.endings), (20, vec![RecoveryOutcome::Recovered; 20]));
}

#[test]
fn what_nobody_will_start_is_forgotten_in_time_but_maintenance_is_not() {
    for (intent, kept) in [(Intent::Run, false), (Intent::Stopped, false), (Intent::Maintenance, true)] {
        let mut world = World::with_a_member();
        world.intend(intent);
        world.die();
        world.run(FORGET_AFTER.as_secs() - 1);
        assert!(world.status.records.record.is_some());
        world.run(1_000);
        assert_eq!((world.status.records.record.is_some(), world.status.records.board.is_some()), (kept, false));
    }
}

proptest! {
    /// `World::run` asserts that no call comes early, or for a member that is alive or to be left alone.
    #[test]
    fn whatever_happens_the_calls_end_and_a_dead_member_is_not_overlooked(
        events in prop::collection::vec((0..8, 0..200_u64), 0..30),
    ) {
        let mut world = World::with_a_member();
        for (event, seconds) in events {
            match event {
                0 | 1 => world.register(),
                2 => world.intend(INTENTS[seconds as usize % INTENTS.len()]),
                3 => world.status.records.board = None,
                _ => world.die(),
            }
            world.run(seconds);
        }
        let before = world.calls.len();
        world.run(100_000);
        prop_assert!(world.calls.len() - before <= 5);
        let MemberStatus { records, live } = &world.status;
        let is_wanted = live.is_none() && records.record().is_some_and(|record| record.intent == Intent::Run);
        prop_assert_eq!(records.board().map(|recovery| recovery.given_up), is_wanted.then_some(true));
    }
}
