//! One node's workers for one task: they take seats, stand by, and lead when theirs is the lowest.

mod leading;
mod retries;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::future::OptionFuture;
use metrics::counter;
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    task::JoinHandle,
    time::sleep,
};

use self::retries::Retries;
use super::{
    Group,
    desired_state::{DesiredState, NoSeatReason, Participation, Spec},
    group::Running,
    term_runner::{DRAIN_LOOKS_EVERY, ready_drain_target},
};
use crate::{
    config::shorten,
    election::{self, NodeRefusal, Seats, TaskId},
    runtime::Node,
    store::{Backoff, Session, SessionSlot, StoreError, Watch},
};

/// A check may depend on more than the definitions, such as on a directory that exists, so a failed one is repeated.
const CHECK_AGAIN_AFTER: Duration = Duration::from_secs(30);

const LONGEST_REASON: usize = 2_000;

pub(super) struct Contender {
    node: Node,
    group: Arc<Group>,
    task: TaskId,
    desired: watch::Receiver<DesiredState>,
    seats: Seats,
    /// How many of `seats` the group has counted.
    counted: usize,
    /// With the number of paths it has room for.
    slot: Option<(SessionSlot, usize)>,
    /// Held until it first has to wait for something other than the store.
    starting: Option<OwnedSemaphorePermit>,
    retries: Retries,
    /// Why this node could not begin a term on these definitions. It stands until they change or the task is restarted.
    refused: Option<(Arc<Spec>, String)>,
    /// Whether the store may hold a refusal by this node.
    has_published_refusal: bool,
    /// A term whose end could not be stored.
    unrecorded: Option<Box<leading::Unrecorded>>,
    /// A worker that is blocking its thread. No second one may start here until it is gone.
    blocked: Option<Running>,
}

/// Where a node's first seat is in the queue.
enum Place {
    First {
        seat: String,
    },
    /// The change resolves when the seat just ahead goes.
    Behind(Watch),
}

/// What to do after looking at the lowest seat, or after a term on it.
enum Next {
    Stay,
    MoveToBack,
}

impl Contender {
    pub(super) fn new(
        node: Node,
        group: Arc<Group>,
        task: TaskId,
        seats: Seats,
        desired: watch::Receiver<DesiredState>,
    ) -> Self {
        Self {
            seats,
            node,
            group,
            task,
            desired,
            counted: 0,
            slot: None,
            starting: None,
            retries: Retries::default(),
            refused: None,
            has_published_refusal: false,
            unrecorded: None,
            blocked: None,
        }
    }

    pub(super) async fn run(&mut self, predecessor: Option<JoinHandle<()>>) {
        if let Some(predecessor) = predecessor {
            let _ = predecessor.await;
        }
        self.starting = Box::pin(self.group.starts.clone().acquire_owned()).await.ok();
        let mut backoff = Backoff::default();
        loop {
            let desired = self.desired.borrow_and_update().clone();
            let stepped = match desired.participation {
                Participation::Contend { seats } if self.blocked.is_none() => self.contend(&desired, seats).await,
                _ => Box::pin(self.release_seats(&desired)).await,
            };
            self.starting = None;
            match stepped {
                Ok(()) if desired.participation.is_final() => return,
                Ok(()) => backoff.reset(),
                Err(error) => {
                    error.log("the election is held up for", &self.task.to_string());
                    Box::pin(backoff.wait()).await;
                }
            }
        }
    }

    /// A node can stand by for a hundred thousand tasks, so whatever a standby does not wait in is boxed.
    async fn contend(&mut self, desired: &DesiredState, count: usize) -> Result<(), StoreError> {
        let Some(session) = Box::pin(self.prepare(desired, count)).await? else { return Ok(()) };
        let place = Box::pin(self.take_seats(&session, count)).await?;
        let next = match place {
            Some(Place::First { seat }) => Box::pin(self.lead(&session, desired, &seat)).await?,
            Some(Place::Behind(gone)) => self.stand_by(desired, gone).await,
            None => Next::Stay,
        };
        if matches!(next, Next::MoveToBack) {
            Box::pin(self.seats.release_all(&session)).await?;
        } else if session.has_ended() {
            self.seats.forget();
        }
        self.recount();
        Ok(())
    }

    /// Returns `None` if the seat ahead has gone meanwhile.
    async fn take_seats(&mut self, session: &Arc<Session>, count: usize) -> Result<Option<Place>, StoreError> {
        let queue = self.seats.take(session, count, self.node.process()).await;
        self.recount();
        let queue = queue?;
        Ok(match queue.ahead_of(self.node.owner()) {
            Some(ahead) => session.watch(&self.task.seat_path(ahead)).await?.map(|(_, gone)| Place::Behind(gone)),
            None => queue.seats().first().map(|seat| Place::First { seat: seat.clone() }),
        })
    }

    /// Returns the session to take seats in. If the node should hold none, it waits for a change and returns `None`.
    async fn prepare(&mut self, desired: &DesiredState, count: usize) -> Result<Option<Arc<Session>>, StoreError> {
        let (paths, seat_length) = Seats::room(&self.task, self.node.owner(), count);
        let (slot, reserved) = self.slot.get_or_insert_with(|| (self.node.store().reserve(paths, seat_length), paths));
        let checked = check(&self.node, &self.group, &self.task, &desired.spec);
        let (session, checked) = tokio::select! {
            ready = async { tokio::join!(slot.session(), checked) } => ready,
            () = changed(&mut self.desired, desired) => return Ok(None),
        };
        if *reserved < paths {
            self.leave(&session).await?;
            self.slot = None;
            return Ok(None);
        }
        self.refused.take_if(|(spec, _)| *spec != desired.spec);
        if let Some(reason) = checked.err().or(self.refused.as_ref().map(|(_, reason)| reason.clone())) {
            return self.refuse(&session, desired, reason).await.map(|()| None);
        }
        self.withdraw_refusal(&session).await?;
        if desired.drain_targets.is_empty()
            || ready_drain_target(&session, &self.task, &desired.drain_targets).await?.is_none()
        {
            return Ok(Some(session));
        }
        self.leave(&session).await?;
        self.starting = None;
        // The others may yet refuse the task. The status poller has this node look again while it has no seat.
        changed_or_recheck_requested(&mut self.desired, desired).await;
        Ok(None)
    }

    async fn refuse(
        &mut self,
        session: &Arc<Session>,
        desired: &DesiredState,
        reason: String,
    ) -> Result<(), StoreError> {
        if !std::mem::replace(&mut self.has_published_refusal, true) {
            tracing::warn!(task = %self.task, "this node cannot run the task: {reason}");
        }
        let refusal = NodeRefusal { node: self.node.name().to_owned(), reason: shorten(&reason, LONGEST_REASON) };
        let withdrawn = refusal.publish(session, &self.task, self.node.owner()).await?;
        self.seats.release_all(session).await?;
        self.recount();
        self.starting = None;
        self.node.status_poller().read_soon(&self.task);
        tokio::select! {
            () = withdrawn => self.refused = None,
            () = sleep(CHECK_AGAIN_AFTER), if self.refused.is_none() => {}
            () = changed(&mut self.desired, desired) => {}
        }
        Ok(())
    }

    async fn withdraw_refusal(&mut self, session: &Session) -> Result<(), StoreError> {
        if self.has_published_refusal {
            NodeRefusal::withdraw(session, &self.task, self.node.owner()).await?;
            self.has_published_refusal = false;
        }
        Ok(())
    }

    /// Removes all that this node has in the task's queue.
    async fn leave(&mut self, session: &Arc<Session>) -> Result<(), StoreError> {
        self.seats.release_all(session).await?;
        self.recount();
        self.withdraw_refusal(session).await
    }

    async fn release_seats(&mut self, desired: &DesiredState) -> Result<(), StoreError> {
        let stopping = desired.participation == Participation::ReleaseSeats(NoSeatReason::NodeStopping);
        let is_gone = self.seats.is_vacant() && !self.has_published_refusal;
        // A node that cannot reach the store must still be able to stop. Its seats go with its sessions.
        if let Some((slot, _)) = self.slot.as_ref().filter(|(slot, _)| !is_gone && (slot.is_connected() || !stopping)) {
            let session = tokio::select! {
                session = slot.session() => session,
                () = changed(&mut self.desired, desired) => return Ok(()),
            };
            self.leave(&session).await?;
        }
        (self.slot, self.starting) = (None, None);
        self.recount();
        if desired.participation == Participation::ReleaseSeats(NoSeatReason::Removed) {
            election::clear(&*self.node.store().session().await?, &self.task).await?;
        }
        match &mut self.blocked {
            _ if stopping => {}
            Some(blocked) => tokio::select! {
                _ = blocked => self.blocked = None,
                () = changed(&mut self.desired, desired) => {}
            },
            None if desired.participation.is_final() => {}
            None => changed(&mut self.desired, desired).await,
        }
        Ok(())
    }

    async fn stand_by(&mut self, desired: &DesiredState, gone: Watch) -> Next {
        self.starting = None;
        let look_again =
            OptionFuture::from((!desired.drain_targets.is_empty()).then(|| Box::pin(sleep(DRAIN_LOOKS_EVERY))));
        tokio::select! {
            () = gone => counter!("hotseat_standby_wakeups_total", "group" => self.group.name).increment(1),
            Some(()) = look_again => {}
            () = changed_or_recheck_requested(&mut self.desired, desired) => {}
        }
        Next::Stay
    }

    fn recount(&mut self) {
        self.group.seats.fetch_add(self.seats.held(), Ordering::Relaxed);
        self.group.seats.fetch_sub(std::mem::replace(&mut self.counted, self.seats.held()), Ordering::Relaxed);
    }
}

/// Why this node cannot run the task, if it cannot. A task that passes is checked once for all of its parts.
async fn check(node: &Node, group: &Arc<Group>, task: &TaskId, spec: &Spec) -> Result<(), String> {
    let check = || async {
        let _turn = group.checks.acquire().await;
        let (catalog, group, task, entry) = (node.catalog().clone(), group.clone(), task.clone(), spec.task.clone());
        node.isolated(move || group.worker_type.configure(&catalog, task.whole_name(), &entry).map(drop)).await
    };
    spec.accepted.get_or_try_init(check).await.copied()
}

/// Waits for a desired state that asks something other than `seen` does of a node that is not in a term.
async fn changed(desired: &mut watch::Receiver<DesiredState>, seen: &DesiredState) {
    if desired.wait_for(|desired| !desired.wants_same_seats(seen)).await.is_err() {
        std::future::pending::<()>().await;
    }
}

/// The same, or until the node's seats should be looked at again.
async fn changed_or_recheck_requested(desired: &mut watch::Receiver<DesiredState>, seen: &DesiredState) {
    if desired
        .wait_for(|desired| !desired.wants_same_seats(seen) || desired.seat_checks != seen.seat_checks)
        .await
        .is_err()
    {
        std::future::pending::<()>().await;
    }
}
