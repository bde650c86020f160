//! Keeps the batches of a node's tasks large, however many of them write to its embedded index.
//!
//! A batch costs about as much to commit whether it is small or large, and small ones must be merged later. So tasks
//! that have a backlog take turns, and tasks that keep up read less often when many of them are busy.

use std::num::NonZero;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{POLL, ROUND};

/// A round that is stuck, as on a hung file system, loses its turn after this long.
const LONGEST_TURN: Duration = Duration::from_secs(3);
/// Each busy task adds this much to the pause between their rounds.
const PAUSE_PER_BUSY_TASK: Duration = Duration::from_millis(20);
/// It leaves time for a line to become searchable within a second.
const LONGEST_PAUSE: Duration = Duration::from_millis(700);

/// One for each node.
pub(crate) struct Scheduler {
    turns: Arc<Semaphore>,
    /// Each task whose last round moved events holds a clone.
    busy: Arc<()>,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::new(std::thread::available_parallelism().map_or(1, NonZero::get).max(2))
    }
}

impl Scheduler {
    fn new(turns: usize) -> Self {
        Self { turns: Arc::new(Semaphore::new(turns)), busy: Arc::default() }
    }
}

/// The right to work through a backlog for one round.
pub(super) struct Turn {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Turn {
    pub async fn run<T>(self, round: impl Future<Output = T>) -> T {
        release_if_stuck(round, || drop(self)).await
    }
}

/// Finishes `work`, but calls `release` once it has taken longer than a turn.
async fn release_if_stuck<T>(work: impl Future<Output = T>, release: impl FnOnce()) -> T {
    let mut work = pin!(work);
    if let Ok(outcome) = timeout(LONGEST_TURN, &mut work).await {
        return outcome;
    }
    release();
    work.await
}

/// One task's part in the [`Scheduler`].
pub(super) struct Schedule {
    scheduler: Arc<Scheduler>,
    /// Its place in the queue, which it keeps while it looks at its input.
    queued: Option<BoxFuture<'static, Turn>>,
    busy: Option<Arc<()>>,
}

impl Schedule {
    pub fn new(scheduler: Arc<Scheduler>) -> Self {
        Self { scheduler, queued: None, busy: None }
    }

    /// Waits for a turn, for the length of a round at most.
    pub async fn turn(&mut self) -> Option<Turn> {
        let turns = Arc::clone(&self.scheduler.turns);
        let queue = || turns.acquire_owned().map(|permit| Turn { _permit: permit.ok() }).boxed();
        let turn = timeout(ROUND, self.queued.get_or_insert_with(queue)).await.ok()?;
        self.queued = None;
        Some(turn)
    }

    /// A queued task is given a turn even while it looks at its input. So a look that is stuck costs it its place.
    pub async fn keep_place_during<T>(&mut self, look: impl Future<Output = T>) -> T {
        release_if_stuck(look, || self.leave_queue()).await
    }

    pub fn leave_queue(&mut self) {
        self.queued = None;
    }

    /// Notes how a round went, and says how long after its start the next is due if the task has caught up.
    pub fn pause_after(&mut self, moved: bool) -> Duration {
        self.busy = moved.then(|| Arc::clone(&self.scheduler.busy));
        let busy = if moved { Arc::strong_count(&self.scheduler.busy) - 1 } else { 0 };
        (PAUSE_PER_BUSY_TASK * busy as u32).clamp(POLL, LONGEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks<const N: usize>() -> [Schedule; N] {
        let scheduler = Arc::new(Scheduler::new(1));
        std::array::from_fn(|_| Schedule::new(scheduler.clone()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_keeps_its_place_in_the_queue_between_its_looks() {
        let [mut first, mut second, mut third] = tasks();
        let turn = first.turn().await.unwrap();
        assert!(second.turn().await.is_none() && third.turn().await.is_none());
        drop(turn);
        assert!(third.turn().await.is_none());
        assert!(second.turn().await.is_some());
        third.leave_queue();
        assert!(first.turn().await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_stuck_round_does_not_hold_up_the_other_tasks() {
        let [mut stuck, mut other] = tasks();
        let round = stuck.turn().await.unwrap().run(std::future::pending::<()>());
        let served = async { while other.turn().await.is_none() {} };
        tokio::select! {
            () = round => unreachable!("it never ends"),
            served = timeout(2 * LONGEST_TURN, served) => served.unwrap(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_queued_task_whose_look_is_stuck_does_not_hold_up_the_other_tasks() {
        let [mut stuck, mut other] = tasks();
        let turn = other.turn().await.unwrap();
        assert!(stuck.turn().await.is_none());
        drop(turn);
        let served = async { while other.turn().await.is_none() {} };
        tokio::select! {
            () = stuck.keep_place_during(std::future::pending()) => unreachable!("it never ends"),
            served = timeout(2 * LONGEST_TURN, served) => served.unwrap(),
        }
    }

    #[test]
    fn only_busy_tasks_among_many_read_less_often() {
        let mut tasks = tasks::<100>();
        let pauses = tasks.each_mut().map(|task| task.pause_after(true));
        assert_eq!((pauses[0], pauses[99]), (POLL, LONGEST_PAUSE));
        assert!(tasks.iter_mut().all(|task| task.pause_after(false) == POLL));
        assert_eq!(tasks[0].pause_after(true), POLL);
    }
}
