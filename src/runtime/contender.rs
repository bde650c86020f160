//! One node's workers for one task: they take seats, stand by, and lead when theirs is the lowest.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt};
use metrics::counter;
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Group,
    desired_state::{Cause, DesiredState, Participation, Spec},
    ending::Ending,
    group::Running,
    term_runner::{HEALTHY_AFTER, TermRunner},
};
use crate::{
    election::{self, CommitError, Fence, Parking, Queue, Record, Request, Requests, Seats, TaskId, watch_seat},
    runtime::{
        Node, TermHandle,
        worker::{Severity, TermState},
    },
    store::{Backoff, Session, SessionSlot, StoreError},
};

/// After this many failures in a row, another node gets a turn.
const YIELD_AFTER: u32 = 3;

/// How long a node that is stopping waits for the store to record the end of a term.
const LAST_WORD_WITHIN: Duration = Duration::from_secs(3);

const SEATS_PER_RESERVED_PATH: usize = 3;

const RESTART: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));

pub(super) struct Contender {
    node: Node,
    group: Arc<Group>,
    task: TaskId,
    orders: watch::Receiver<DesiredState>,
    seats: Seats,
    /// What the group's census has been told of `seats`.
    counted: usize,
    /// With the number of paths it has room for.
    slot: Option<(SessionSlot, usize)>,
    failures: u32,
    restart: Backoff,
    next_term_at: Instant,
    /// Set by a restart, which also runs a parked task.
    unpark: bool,
    /// A worker that is blocking its thread. No second one may start here until it is gone.
    blocked: Option<Running>,
}

/// What to do after looking at the lowest seat, or after a term on it.
enum Next {
    Stay,
    MoveToBack,
}

impl Contender {
    pub(super) fn new(node: Node, group: Arc<Group>, task: TaskId, orders: watch::Receiver<DesiredState>) -> Self {
        Self {
            seats: Seats::new(task.clone(), node.owner().into()),
            node,
            group,
            task,
            orders,
            counted: 0,
            slot: None,
            failures: 0,
            restart: RESTART,
            next_term_at: Instant::now(),
            unpark: false,
            blocked: None,
        }
    }

    pub(super) async fn run(mut self, predecessor: Option<JoinHandle<()>>) {
        if let Some(predecessor) = predecessor {
            let _ = predecessor.await;
        }
        let mut backoff = Backoff::default();
        loop {
            let participation = self.orders.borrow_and_update().participation;
            let stepped = match participation {
                Participation::Contend { seats } if self.blocked.is_none() => self.contend(participation, seats).await,
                _ => Box::pin(self.stand_down(participation)).await,
            };
            match stepped {
                Ok(()) if participation.is_final() => return,
                Ok(()) => backoff.reset(),
                Err(error) => {
                    error.log("the election is held up for", &self.task.to_string());
                    backoff.wait().await;
                }
            }
        }
    }

    async fn contend(&mut self, participation: Participation, count: usize) -> Result<(), StoreError> {
        // One path is watched. More are reserved for many seats, because closing a session lists them all at once.
        let paths = count.div_ceil(SEATS_PER_RESERVED_PATH);
        let seat_length = self.task.seat_path(self.node.owner()).len() + "-0000000000".len();
        let (slot, reserved) = self.slot.get_or_insert_with(|| (self.node.store().reserve(paths, seat_length), paths));
        let session = tokio::select! {
            session = slot.session() => session,
            () = until_other_than(&mut self.orders, participation) => return Ok(()),
        };
        if *reserved < paths {
            Box::pin(self.seats.vacate(&session)).await?;
            self.slot = None;
            return Ok(());
        }
        let queue = Box::pin(self.seats.take(&session, count, self.node.process())).await;
        self.recount();
        let queue = queue?;
        let next = match (queue.ahead_of(self.node.owner()), queue.seats().first()) {
            (Some(ahead), _) => self.stand_by(&session, participation, ahead).await?,
            (None, Some(seat)) => self.lead(&session, participation, seat).await?,
            (None, None) => Next::Stay,
        };
        if matches!(next, Next::MoveToBack) {
            Box::pin(self.seats.vacate(&session)).await?;
        } else if session.has_ended() {
            self.seats.forget();
        }
        self.recount();
        Ok(())
    }

    async fn stand_down(&mut self, participation: Participation) -> Result<(), StoreError> {
        let stopping = participation == Participation::StandDown(Cause::NodeStopping);
        // A node that cannot reach the store must still be able to stop. Its seats go with its sessions.
        let can_give_up = stopping && !self.slot.as_ref().is_some_and(|(slot, _)| slot.is_connected());
        if let (Some((slot, _)), false) = (&self.slot, self.seats.is_vacant() || can_give_up) {
            tokio::select! {
                session = slot.session() => self.seats.vacate(&session).await?,
                () = until_other_than(&mut self.orders, participation) => return Ok(()),
            }
        }
        self.slot = None;
        self.recount();
        if participation == Participation::StandDown(Cause::Removed) {
            election::clear(&*self.node.store().session().await?, &self.task).await?;
        }
        match &mut self.blocked {
            _ if stopping => {}
            Some(blocked) => tokio::select! {
                _ = blocked => self.blocked = None,
                () = until_other_than(&mut self.orders, participation) => {}
            },
            None if participation.is_final() => {}
            None => until_other_than(&mut self.orders, participation).await,
        }
        Ok(())
    }

    async fn stand_by(
        &mut self,
        session: &Session,
        participation: Participation,
        ahead: &str,
    ) -> Result<Next, StoreError> {
        if let Some((_, gone)) = Box::pin(session.watch(&self.task.seat_path(ahead))).await? {
            let mut unseated = self.group.unseated.subscribe();
            let doubted =
                async { while unseated.changed().await.is_ok() && !unseated.borrow().contains(&self.task) {} };
            tokio::select! {
                () = doubted => {}
                () = gone => counter!("hotseat_standby_wakeups_total", "group" => self.group.name).increment(1),
                () = until_other_than(&mut self.orders, participation) => {}
            }
        }
        Ok(Next::Stay)
    }

    /// Holds the lowest seat for one term, or until whatever keeps a term from opening has changed.
    async fn lead(
        &mut self,
        session: &Arc<Session>,
        participation: Participation,
        seat: &str,
    ) -> Result<Next, StoreError> {
        let look = async { tokio::try_join!(watch_seat(session, &self.task, seat), Record::read(session, &self.task)) };
        let (Some(mut requests), record) = Box::pin(look).await? else { return Ok(Next::Stay) };
        let DesiredState { participation: now, spec, .. } = self.orders.borrow_and_update().clone();
        if now != participation {
            return Ok(Next::Stay);
        }
        if Box::pin(self.is_meant_for_another(session, &record)).await? {
            return Ok(Next::MoveToBack);
        }
        let record = Box::new(Box::pin(self.own_record(session, record, &spec)).await?);
        let parked = record.parked.as_ref().filter(|parked| parked.fingerprint == spec.parking);
        let parked = parked.filter(|parked| parked.binds(self.node.owner()) && !self.unpark);
        if let Some(parked) = parked.filter(|parked| !parked.only_for.is_empty()) {
            if parked.spares_any(&Box::pin(Queue::read(session, &self.task)).await?) {
                return Ok(Next::MoveToBack);
            }
            // Nothing announces a newcomer to the queue, so it is looked at again.
            self.next_term_at = Instant::now() + self.restart.next_delay();
        }
        if parked.is_some() || Instant::now() < self.next_term_at || !session.lease().holds() {
            let for_good = parked.is_some_and(|parked| parked.only_for.is_empty());
            let Some(Request::Handover { to }) =
                Box::pin(self.wait_to_open(session, &mut requests, &spec, for_good)).await
            else {
                return Ok(Next::Stay);
            };
            if let Err(error) = Box::pin(record.hand_over(session, &self.task, seat, to)).await {
                error.log("cannot record the handover of", &self.task.to_string());
            }
            return Ok(Next::MoveToBack);
        }
        self.serve(session, seat, requests, spec, record).await
    }

    async fn is_meant_for_another(&self, session: &Session, record: &Record) -> Result<bool, StoreError> {
        match &record.successor {
            Some(successor) if successor != self.node.owner() => {
                Ok(Queue::read(session, &self.task).await?.has(successor))
            }
            _ => Ok(false),
        }
    }

    /// Drops a checkpoint left by an earlier task of the same name, once sure that this node is not the one behind.
    async fn own_record(&self, session: &Session, record: Record, spec: &Spec) -> Result<Record, StoreError> {
        if record.incarnation.is_some_and(|incarnation| incarnation != spec.task.created) {
            let path = self.task.definition_path();
            session.sync().await?;
            if session.get(&path).await?.is_none_or(|entry| entry.created != spec.task.created) {
                return Err(StoreError::Refused { index: 0, path, refusal: crate::store::Refusal::Changed });
            }
        }
        Ok(record.for_incarnation(spec.task.created))
    }

    async fn wait_to_open(
        &mut self,
        session: &Session,
        requests: &mut Requests,
        spec: &Spec,
        parked: bool,
    ) -> Option<Request> {
        let ready = async {
            sleep_until(self.next_term_at).await;
            session.lease().held().await;
        };
        let request = tokio::select! {
            () = ready, if !parked => None,
            request = requests.next() => request,
            Ok(()) = self.orders.changed() => None,
        };
        if request == Some(Request::Restart) || self.orders.borrow().spec.parking != spec.parking {
            self.start_afresh(request.is_some());
        }
        request
    }

    async fn serve(
        &mut self,
        session: &Arc<Session>,
        seat: &str,
        mut requests: Requests,
        spec: Arc<Spec>,
        record: Box<Record>,
    ) -> Result<Next, StoreError> {
        let (checkpoint, pinned_until) = (record.checkpoint.clone(), record.pinned_until);
        let shows_error = record.error.is_some();
        let parked = record.parked.as_ref().filter(|parked| parked.fingerprint == spec.parking && !self.unpark);
        let refused_by = parked.map(|parked| parked.only_for.clone()).unwrap_or_default();
        let fence = Box::pin(Fence::open(session, &self.task, seat, self.node.settings().name(), *record)).await?;
        self.unpark = false;
        tracing::info!(task = %self.task, epoch = fence.epoch(), "term began");
        counter!("hotseat_terms_total", "group" => self.group.name).increment(1);

        let began = Instant::now();
        let term = TermHandle(Arc::new(TermState::new(self.node.clone(), self.task.clone(), fence, spec.used.clone())));
        let term_runner = TermRunner {
            term: term.clone(),
            group: &self.group,
            session,
            spec: spec.clone(),
            orders: &mut self.orders,
            requests: &mut requests,
            pinned_until,
            shows_error,
        };
        let (ending, blocked) = Box::pin(term_runner.serve(checkpoint)).await;
        self.blocked = blocked;
        if began.elapsed() >= HEALTHY_AFTER {
            self.start_afresh(false);
        }
        Ok(Box::pin(self.conclude(session, &term, &spec, ending, refused_by)).await)
    }

    /// Records why a term ended, and decides whether this node keeps its place.
    async fn conclude(
        &mut self,
        session: &Session,
        term: &TermHandle,
        spec: &Spec,
        ending: Ending,
        mut refused_by: Vec<String>,
    ) -> Next {
        self.announce(term, &ending);
        let (mut error, mut parked, mut successor, mut pin) = (None, None, None, false);
        match &ending {
            Ending::Failed(failure) if failure.severity == Severity::Passing => {
                error = Some(failure.to_string());
                self.failures += 1;
                self.next_term_at = Instant::now() + self.restart.next_delay();
                pin = self.failures >= YIELD_AFTER
                    && Queue::read(session, &self.task)
                        .await
                        .is_ok_and(|queue| queue.has_other_than(self.node.owner()));
            }
            Ending::Failed(failure) => {
                error = Some(failure.to_string());
                let mut parking = Parking { fingerprint: spec.parking.clone(), only_for: Vec::new() };
                if failure.severity == Severity::Invalid {
                    let queue = Queue::read(session, &self.task).await.unwrap_or_default();
                    refused_by.retain(|owner| queue.has(owner));
                    parking.only_for = [refused_by, vec![self.node.owner().to_owned()]].concat();
                    pin = parking.spares_any(&queue);
                }
                parked = Some(parking);
            }
            Ending::Blocked | Ending::StoodDown(Cause::GroupStuck) => (error, pin) = (Some(ending.to_string()), true),
            Ending::Requested(Request::Handover { to }) => (successor, pin) = (to.clone(), true),
            Ending::Balanced { to } => successor = Some(to.to_string()),
            Ending::Requested(Request::Restart) | Ending::Edited => self.start_afresh(false),
            Ending::Lapsed | Ending::SeatLost | Ending::StoodDown(_) => {}
        }
        let next = if pin || successor.is_some() { Next::MoveToBack } else { Next::Stay };
        let close = |record: &mut Record| {
            record.end_term(&ending.to_string());
            term.0.copy_report_to(&mut record.report);
            record.error = error.or(record.error.take().filter(|_| !matches!(ending, Ending::Edited)));
            (record.parked, record.successor) = (parked, successor);
            if pin {
                record.pin();
            }
        };
        let written = tokio::select! {
            written = term.0.fence.write(close, Vec::new()) => written,
            () = self.node.stopping().then(|()| sleep(LAST_WORD_WITHIN)) => Err(CommitError::Ended),
        };
        if let Err(error) = written {
            tracing::debug!(task = %self.task, %error, "the end of the term was not recorded");
            // Whatever went unrecorded, the next term must not follow in a tight loop.
            self.next_term_at = self.next_term_at.max(Instant::now() + Duration::from_millis(200));
        }
        next
    }

    fn announce(&self, term: &TermHandle, ending: &Ending) {
        counter!("hotseat_terms_ended_total", "group" => self.group.name, "reason" => ending.label()).increment(1);
        if ending.is_orderly() {
            tracing::info!(task = %self.task, epoch = term.epoch(), "term ended: {ending}");
        } else {
            tracing::warn!(task = %self.task, epoch = term.epoch(), "term ended: {ending}");
        }
    }

    fn start_afresh(&mut self, unpark: bool) {
        (self.failures, self.restart, self.next_term_at, self.unpark) = (0, RESTART, Instant::now(), unpark);
    }

    fn recount(&mut self) {
        self.group.seats.fetch_add(self.seats.held(), Ordering::Relaxed);
        self.group.seats.fetch_sub(std::mem::replace(&mut self.counted, self.seats.held()), Ordering::Relaxed);
    }
}

async fn until_other_than(orders: &mut watch::Receiver<DesiredState>, participation: Participation) {
    if orders.wait_for(|orders| orders.participation != participation).await.is_err() {
        std::future::pending::<()>().await;
    }
}
