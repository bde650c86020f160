//! The elected task that recovers members. Its seat is the lock, and its writes are fenced.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use url::Url;

use super::{
    absences::Absences,
    attempt::{Attempt, AttemptError},
    history::PastRecovery,
    manager::ManagerError,
    member::{HA, MemberId},
    membership::{MemberState, MemberStatus, Membership, Skipped},
    metrics::{self, MemberCounts},
    plan::{Planner, Step},
    records::{BOARD, MemberRecords, ROSTER, Recovery},
    settings::HealSettings,
};
use crate::{
    Backoff, CommitError, Error, Failure, Node, Notification, Report, Settings, Term, Worker,
    store::{Mirror, StoreError},
};

pub(super) const TASK: &str = "members";

const CALLS_AT_ONCE: usize = 8;

/// After a write the mirrors soon change and wake the healer. This is in case they do not.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// The longest that the healer waits to see its own write.
const MIRROR_LAG: Duration = Duration::from_secs(5);

pub(super) struct Healer;

/// Restarts dead members through the managers in each node's settings. Nodes make its one task themselves.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Config {}

impl Worker for Healer {
    const GROUP: &'static str = "heal";
    type Config = Config;
    type Checkpoint = ();

    async fn run(&self, _: Config, term: Term<()>) -> Result<(), Failure> {
        if term.name() != TASK {
            return Err(Failure::permanent(format!("a cluster has one healer, heal/{TASK}; remove this task")));
        }
        let node = term.node().clone();
        HealerLoop::new(term, &node, HealSettings::of(node.settings())).run().await
    }

    /// A node that may call no manager could recover nobody.
    fn runs_on(&self, settings: &Settings) -> bool {
        !HealSettings::of(settings).managers.is_empty()
    }
}

/// A cluster gets a healer with the first node that could be one.
pub(super) async fn ensure_task(node: &Node) -> Result<(), Error> {
    if node.runs(Healer::GROUP) {
        node.catalog().ensure_task(Healer::GROUP, TASK, json!({})).await?;
    }
    Ok(())
}

struct HealerLoop<'a> {
    term: Term<()>,
    node: &'a Node,
    settings: &'a HealSettings,
    ha: Mirror,
    roster: Mirror,
    board: Mirror,
    absences: Absences<'a>,
    attempts: JoinSet<(MemberId, Result<(), AttemptError>)>,
    /// The member that each busy manager is being called for. One at a time, so a wrong password is sent only once.
    calling: HashMap<Url, MemberId>,
    reported: Vec<Skipped>,
}

impl<'a> HealerLoop<'a> {
    fn new(term: Term<()>, node: &'a Node, settings: &'a HealSettings) -> Self {
        let store = node.store();
        Self {
            ha: store.mirror(HA),
            roster: store.mirror(ROSTER),
            board: store.mirror(BOARD),
            absences: Absences::new(settings, store.session_timeout().unwrap_or_default()),
            attempts: JoinSet::new(),
            calling: HashMap::new(),
            reported: Vec::new(),
            term,
            node,
            settings,
        }
    }

    async fn run(mut self) -> Result<(), Failure> {
        tokio::join!(self.ha.loaded(), self.roster.loaded(), self.board.loaded());
        while !self.term.is_stopping() {
            let due = self.round().await?;
            let pause =
                due.map_or(Duration::MAX, |due| due.duration_since(Timestamp::now()).try_into().unwrap_or_default());
            tokio::select! {
                Some(ended) = self.attempts.join_next() => self.record_attempt(ended?).await?,
                () = self.ha.changed() => {}
                () = self.roster.changed() => {}
                () = self.board.changed() => {}
                () = sleep(pause) => {}
                () = self.term.stopped() => {}
            }
        }
        while let Some(ended) = self.attempts.join_next().await {
            self.record_attempt(ended?).await?;
        }
        Ok(())
    }

    /// Takes each member's next step, and tells when another is due.
    async fn round(&mut self) -> Result<Option<Timestamp>, Failure> {
        let membership =
            Membership::new(&self.ha.entries(), &self.roster.entries(), &self.board.entries(), self.settings);
        // One reading for the whole round, or a try could fall due before its member is seen to be one of many that went.
        let now = Timestamp::now();
        self.absences.update(&membership, now);
        self.publish(&membership);
        let mut due = Vec::new();
        for status in membership.members.values() {
            let manager = status.manager(self.settings);
            let busy = manager.and_then(|manager| self.calling.get(&manager.url.parsed));
            let step = Planner {
                status,
                absence: self.absences.get(&status.records.key),
                settings: self.settings,
                listed: manager.is_some(),
                denied: &|| manager.is_some_and(|manager| membership.is_denied_by(manager)),
                healer: self.node.name(),
                now,
            }
            .next_step();
            match step {
                _ if busy.is_some_and(|called| called.key() == status.records.key) => {}
                Step::Nothing => {}
                Step::Wait(time) => due.push(time),
                Step::Try(_) if busy.is_some() || self.calling.len() >= CALLS_AT_ONCE => {}
                step => {
                    if self.is_current(status).await? {
                        self.apply_step(&status.records, step).await?;
                    }
                    due.push(Timestamp::now() + LOOK_AGAIN);
                }
            }
        }
        Ok(due.into_iter().min())
    }

    /// Each mirror lags by itself, so together they can show a state that the store was never in.
    async fn is_current(&self, status: &MemberStatus) -> Result<bool, StoreError> {
        let (store, seen) = (self.node.store(), &status.records);
        // In this order, because a member registers before it clears its entry.
        let records = MemberRecords::read(store, &seen.key, self.settings).await?;
        let is_registered = match status.identity() {
            Some(identity) => identity.is_registered(store, &self.ha).await?,
            None => false,
        };
        Ok(records.record == seen.record && records.board == seen.board && is_registered == status.live.is_some())
    }

    /// Returns false if the records had changed meanwhile, and so nothing was done.
    async fn apply_step(&mut self, records: &MemberRecords, step: Step) -> Result<bool, Failure> {
        let identity = records.record().and_then(|record| record.member.identity());
        let (record, ended, is_try) = match step {
            Step::Nothing | Step::Wait(_) => return Ok(true),
            Step::Write(record) => (record, None, false),
            Step::Try(record) => (Some(record), None, true),
            Step::End(record, outcome, recovery) => {
                (record, identity.as_ref().map(|identity| PastRecovery::new(identity, outcome, recovery)), false)
            }
        };
        let mut ops = records.rewrite(record.as_ref());
        if let Some(ended) = &ended {
            ops.push(ended.append(self.node.store()).await?);
            let notifiers = Notification::cluster_notifiers(self.node.settings());
            ops.extend(ended.notification().iter().flat_map(|notification| notification.store_for(&notifiers)));
        }
        match self.term.commit_with((), ops).await {
            Err(CommitError::Store(StoreError::Refused { .. })) => return Ok(false),
            committed => committed?,
        }
        ended.iter().for_each(metrics::count_recovery);
        if let Some(identity) = identity.filter(|_| is_try) {
            self.start_attempt(identity);
        }
        Ok(true)
    }

    fn start_attempt(&mut self, identity: MemberId) {
        let Some(manager) = self.settings.manager(&identity.catalina).cloned() else { return };
        let reload_at = self.absences.get(&identity.key()).map(|absence| absence.reload_at).unwrap_or_default();
        self.calling.insert(manager.url.parsed.clone(), identity.clone());
        let attempt = Attempt { term: self.term.handle(), ha: self.ha.clone(), identity, manager, reload_at };
        self.attempts.spawn(async move {
            let result = attempt.run().await;
            (attempt.identity, result)
        });
    }

    /// Puts what came of a try on the board. After an `OK` there is nothing to add: the member has until the deadline.
    async fn record_attempt(
        &mut self,
        (identity, result): (MemberId, Result<(), AttemptError>),
    ) -> Result<(), Failure> {
        self.calling.retain(|_, called| *called != identity);
        let Err(error) = result else { return Ok(()) };
        if matches!(error, AttemptError::Manager(_) | AttemptError::Store(_)) {
            tracing::warn!(member = %identity, error = %error, "a try at recovery failed");
        }
        let (key, mut backoff) = (identity.key(), Backoff::default());
        loop {
            let records = MemberRecords::read(self.node.store(), &key, self.settings).await?;
            if self
                .apply_step(&records, records.record().map_or(Step::Nothing, |record| error.next_step(record)))
                .await?
            {
                break;
            }
            backoff.wait().await;
        }
        if matches!(error, AttemptError::Manager(ManagerError::Denied(_))) {
            let _ = timeout(MIRROR_LAG, self.wait_for_denial(&key)).await;
        }
        Ok(())
    }

    /// The next round must know of a refusal, or it would send the same password for another member.
    async fn wait_for_denial(&mut self, key: &str) {
        while !self.board.get(key).is_some_and(|entry| entry.json().is_ok_and(|seen: Recovery| seen.denied)) {
            self.board.changed().await;
        }
    }

    fn publish(&mut self, membership: &Membership) {
        let skipped = membership.skipped(self.settings);
        for Skipped { znode, reason } in skipped.iter().filter(|skipped| !self.reported.contains(skipped)) {
            tracing::warn!(member = ?znode, reason, "skipping a member");
        }
        let given_up =
            membership.members.values().filter(|status| status.state() == MemberState::GivenUp).filter_map(|status| {
                Some(format!("gave up on {}: {}", status.identity()?, status.records.board()?.error.as_deref()?))
            });
        let mut report = Report::default();
        report.notes.extend(
            given_up.chain(skipped.iter().map(|Skipped { znode, reason }| format!("skipping {znode}: {reason}"))),
        );
        self.term.report(report);
        metrics::publish(self.node, Some(MemberCounts::of(membership, skipped.len())));
        self.reported = skipped;
    }
}

impl Drop for HealerLoop<'_> {
    fn drop(&mut self) {
        metrics::publish(self.node, None);
    }
}
