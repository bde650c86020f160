//! What a contender does with the lowest seat: it waits until a term may open, runs it, and records how it ended.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use metrics::counter;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Contender, Next, changed, retries::Retries};
use crate::{
    election::{
        CheckpointRecord, CommitError, Fence, Halt, Part, PartitionRecords, Request, Requests, SeatQueue, watch_seat,
    },
    runtime::{
        TermHandle,
        desired_state::{DesiredState, NoSeatReason, Spec, table_hash},
        term_end::TermEndReason,
        term_runner::{DRAIN_LOOKS_EVERY, HEALTHY_AFTER, TermRunner},
        worker::{Severity, TermState},
    },
    store::{Op, Refusal, Session, StoreError},
};

/// How long a node that is stopping waits for the store to record the end of a term.
const CLOSE_WITHIN: Duration = Duration::from_secs(3);

pub(super) struct Unrecorded {
    epoch: u64,
    reason: String,
    at: Timestamp,
}

/// What a term is opened with.
struct Opening {
    requests: Requests,
    record: Box<CheckpointRecord>,
}

impl Contender {
    /// Holds the lowest seat for one term, or until whatever keeps a term from opening has changed.
    pub(super) async fn lead(
        &mut self,
        session: &Arc<Session>,
        desired: &DesiredState,
        seat: &str,
    ) -> Result<Next, StoreError> {
        let Opening { mut requests, record } = match Box::pin(self.await_opening(session, desired, seat)).await? {
            Ok(opening) => opening,
            Err(next) => return Ok(next),
        };
        let (checkpoint, shows_error) = (record.checkpoint.clone(), record.error.is_some());
        // Boxed as one step, so that the record and the fence take no room here for the length of the term.
        let term = Box::pin(async {
            let fence = Fence::open(session, &self.task, seat, self.node.name(), *record).await?;
            let state = TermState::new(self.node.clone(), self.task.clone(), fence, desired.spec.clone());
            Ok::<_, StoreError>(TermHandle(Arc::new(state)))
        })
        .await?;
        (self.retries.ignores_halt, self.starting) = (false, None);
        tracing::info!(task = %self.task, epoch = term.epoch(), "term began");
        counter!("hotseat_terms_total", "group" => self.group.name).increment(1);

        let began = Instant::now();
        let (group, desired) = (&*self.group, &self.desired);
        let mut runner =
            TermRunner { term: term.clone(), group, session, desired, requests: &mut requests, shows_error };
        let ending;
        (ending, self.blocked) = runner.serve(checkpoint).await;
        if began.elapsed() >= HEALTHY_AFTER {
            self.retries = Retries::default();
        }
        Ok(Box::pin(self.conclude(session, &term, ending)).await)
    }

    /// Reads what a term needs. If none may open yet, it waits for a change and says what to do instead.
    async fn await_opening(
        &mut self,
        session: &Arc<Session>,
        desired: &DesiredState,
        seat: &str,
    ) -> Result<Result<Opening, Next>, StoreError> {
        let (requests, record) =
            tokio::try_join!(watch_seat(session, &self.task, seat), CheckpointRecord::read(session, &self.task))?;
        let Some(mut requests) = requests.filter(|_| self.desired.borrow().wants_same_seats(desired)) else {
            return Ok(Err(Next::Stay));
        };
        if self.is_meant_for_another(session, &record).await? {
            return Ok(Err(Next::MoveToBack));
        }
        let mut record = self.own_record(session, record, &desired.spec).await?;
        // A node of the first release drops the number from a whole task's record, so only the parts' records can tell.
        let may_have_parts = self.group.worker_type.definition_type.splits.partitions
            && self.task.part().is_none()
            && record.checkpoint.is_none();
        if may_have_parts {
            record.partitions =
                PartitionRecords::read(session, self.task.clone(), desired.spec.task.created).await?.partitions();
        }
        if record.partitions != desired.spec.partitions {
            // A term that looks open on this very seat would hold up the change for ever.
            if record.term.as_ref().is_some_and(|term| term.seat == seat) {
                return Ok(Err(Next::MoveToBack));
            }
            let is_missing = self.task.part().is_some() && record.partitions.is_none();
            if self.repartition(session, &desired.spec).await? && is_missing {
                // The others have their records, so this part's was deleted by hand. If it has been made since it was
                // read, the term does not open.
                record.partitions = desired.spec.partitions;
            } else {
                self.retries.pause_briefly();
            }
        }
        let is_halted =
            !self.retries.ignores_halt && record.halted.as_ref().is_some_and(|halted| binds(halted, &desired.spec));
        let is_due = Instant::now() >= self.retries.next_term_at && record.partitions == desired.spec.partitions;
        if !is_halted && is_due && session.lease().holds() {
            self.clear_stale_fields(&mut record, &desired.spec);
            return Ok(Ok(Opening { requests, record: record.into() }));
        }
        let Some(Request::Handover { to, rebalance }) = self.wait(session, &mut requests, desired, is_halted).await
        else {
            return Ok(Err(Next::Stay));
        };
        record.hand_over(to, rebalance);
        if let Err(error) = record.write(session, &self.task, Some(Op::check(self.task.seat_path(seat)))).await {
            error.log("cannot record the handover of", &self.task.to_string());
        }
        Ok(Err(Next::MoveToBack))
    }

    async fn is_meant_for_another(&self, session: &Session, record: &CheckpointRecord) -> Result<bool, StoreError> {
        match &record.successor {
            Some(successor) if successor != self.node.owner() => {
                Ok(SeatQueue::read(session, &self.task).await?.has(successor))
            }
            _ => Ok(false),
        }
    }

    /// Drops a checkpoint left by an earlier task of the same name, once sure that this node is not the one behind.
    async fn own_record(
        &self,
        session: &Session,
        record: CheckpointRecord,
        spec: &Spec,
    ) -> Result<CheckpointRecord, StoreError> {
        if record.incarnation.is_some_and(|incarnation| incarnation != spec.task.created) {
            let path = self.task.definition_path();
            session.sync().await?;
            if session.get(&path).await?.is_none_or(|entry| entry.created != spec.task.created) {
                return Err(StoreError::Refused { index: 0, path, refusal: Refusal::Changed });
            }
        }
        Ok(record.for_incarnation(spec.task.created))
    }

    /// Returns whether the stored checkpoints were already made for the wanted number of partitions. If not, the leader
    /// of the first partition replaces them once every old one has stopped.
    async fn repartition(&mut self, session: &Session, spec: &Arc<Spec>) -> Result<bool, StoreError> {
        let (task, wanted) = (self.task.whole(), spec.partitions);
        if matches!(self.task.part(), Some(Part::Partition(1..))) {
            return Ok(
                CheckpointRecord::read(session, &task).await?.for_incarnation(spec.task.created).partitions == wanted
            );
        }
        let layout = PartitionRecords::read(session, task.clone(), spec.task.created).await?;
        if layout.partitions() == wanted || !layout.is_idle(session).await? {
            return Ok(layout.partitions() == wanted);
        }
        let (catalog, group, entry, old) =
            (self.node.catalog().clone(), self.group.clone(), spec.task.clone(), layout.checkpoints());
        let mapped = self.node.isolated(move || {
            let config = group.worker_type.configure(&catalog, task.name(), &entry)?;
            group.worker_type.repartition(config, old, wanted.unwrap_or(1))
        });
        let refusal = match mapped.await {
            Ok(checkpoints) => match layout.replace(session, &spec.task, wanted, checkpoints).await {
                Err(error @ StoreError::TooLarge(_)) => format!("cannot change its partitions: {error}"),
                replaced => return replaced.map(|()| false),
            },
            Err(reason) => reason,
        };
        self.refused = Some((spec.clone(), refusal));
        Ok(false)
    }

    /// Waits until a term may open, or something changes. Returns an operator's request if one came.
    async fn wait(
        &mut self,
        session: &Session,
        requests: &mut Requests,
        desired: &DesiredState,
        is_halted: bool,
    ) -> Option<Request> {
        self.starting = None;
        let ready = async {
            sleep_until(self.retries.next_term_at).await;
            session.lease().held().await;
        };
        let request = tokio::select! {
            () = ready, if !is_halted => None,
            request = requests.next() => request,
            () = sleep(DRAIN_LOOKS_EVERY), if !desired.drain_targets.is_empty() => None,
            () = changed(&mut self.desired, desired) => None,
        };
        let is_restart = request == Some(Request::Restart);
        if is_restart || self.desired.borrow().spec.halt_fingerprint != desired.spec.halt_fingerprint {
            self.retries = Retries::default();
            self.retries.ignores_halt = is_restart;
        }
        request
    }

    /// Clears from the record what a new term on this node makes untrue.
    fn clear_stale_fields(&mut self, record: &mut CheckpointRecord, spec: &Spec) {
        match self.unrecorded.take().filter(|term| record.epoch == Some(term.epoch)) {
            Some(term) => record.end_term(&term.reason, term.at),
            None => self.node.end_lost_term(record),
        }
        if let Some(halted) = record.halted.take() {
            record.error = None;
            let still_refuse = !halted.only_for.is_empty()
                && halted.fingerprint == spec.halt_fingerprint
                && !self.retries.ignores_halt;
            record.halted = still_refuse.then_some(halted);
        }
        // A handover pins a task only to the node that it was handed to. The first release also pins after failures.
        let was_here = record.history.first().is_some_and(|term| term.node == self.node.name());
        let is_pinned_here = record.successor.as_ref().map_or(was_here, |successor| successor == self.node.owner());
        record.pinned_until.take_if(|_| !is_pinned_here && self.node.cluster().all_support(1));
    }

    /// Records why a term ended, and decides whether this node keeps its place.
    async fn conclude(&mut self, session: &Session, term: &TermHandle, ending: TermEndReason) -> Next {
        self.announce(term, &ending);
        let (at, spec) = (Timestamp::now(), &term.0.spec);
        let (mut error, mut halted, mut yields) = (None, None, false);
        match &ending {
            TermEndReason::Failed(failure) => {
                error = Some(failure.to_string());
                match failure.severity {
                    Severity::Transient => yields = self.retries.note_failure(),
                    Severity::Outage => self.retries.pause_briefly(),
                    Severity::Permanent => {
                        halted = Some(Halt { fingerprint: spec.halt_fingerprint.clone(), ..Halt::default() })
                    }
                    Severity::Invalid => self.refused = error.take().map(|reason| (spec.clone(), reason)),
                }
            }
            TermEndReason::Blocked | TermEndReason::Released(NoSeatReason::GroupStuck) => {
                (error, yields) = (Some(ending.to_string()), true)
            }
            TermEndReason::Requested(Request::Restart) | TermEndReason::Edited => self.retries = Retries::default(),
            _ => {}
        }
        let queue =
            if yields { SeatQueue::read(session, &self.task).await.unwrap_or_default() } else { SeatQueue::default() };
        let avoid_until = queue.has_other_than(self.node.owner()).then(|| self.retries.avoid_until());
        let close = |record: &mut CheckpointRecord| {
            record.end_term(&ending.to_string(), at);
            term.0.copy_report_to(&mut record.report);
            record.error = error.or(record.error.take().filter(|_| !matches!(ending, TermEndReason::Edited)));
            record.halted = halted.or(record.halted.take());
            match (&ending, avoid_until) {
                (TermEndReason::Requested(Request::Handover { to, rebalance }), _) => {
                    record.hand_over(to.clone(), *rebalance)
                }
                (TermEndReason::Requested(Request::Restart), _) => record.halted = None,
                (TermEndReason::Balanced { to }, _) => record.successor = Some(to.to_string()),
                (TermEndReason::Drained { to }, _) => {
                    (record.successor, record.pinned_until) = (Some(to.to_string()), None)
                }
                (_, Some(until)) => record.note_failure_on(self.node.owner(), until, &queue),
                _ => {}
            }
        };
        let written = tokio::select! {
            written = term.0.fence.write(close, Vec::new()) => written,
            () = self.node.stopping().then(|()| sleep(CLOSE_WITHIN)) => Err(CommitError::Ended),
        };
        if let Err(error) = written {
            tracing::debug!(task = %self.task, %error, "the end of the term was not recorded");
            self.unrecorded = Some(Box::new(Unrecorded { epoch: term.epoch(), reason: ending.to_string(), at }));
            self.retries.pause_briefly();
        }
        self.node.status_poller().read_soon(&self.task);
        let is_handed_on = matches!(
            ending,
            TermEndReason::Requested(Request::Handover { .. })
                | TermEndReason::Balanced { .. }
                | TermEndReason::Drained { .. }
        );
        if is_handed_on || avoid_until.is_some() { Next::MoveToBack } else { Next::Stay }
    }

    fn announce(&self, term: &TermHandle, ending: &TermEndReason) {
        counter!("hotseat_terms_ended_total", "group" => self.group.name, "reason" => ending.label()).increment(1);
        if ending.is_orderly() {
            tracing::info!(task = %self.task, epoch = term.epoch(), "term ended: {ending}");
        } else {
            tracing::warn!(task = %self.task, epoch = term.epoch(), "term ended: {ending}");
        }
    }
}

/// Whether a halt keeps this node from opening a term on `spec`.
fn binds(halted: &Halt, spec: &Spec) -> bool {
    match halted.done {
        Some(table) => halted.fingerprint == spec.fingerprint && table == table_hash(&spec.task),
        None => halted.fingerprint == spec.halt_fingerprint && halted.only_for.is_empty(),
    }
}
