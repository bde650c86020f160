use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use metrics::{Gauge, counter};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    catalog::{DefinitionId, Kind},
    config::{Problem, Schedule},
    election::{CheckpointRecord, CommitError, Fence, Halt, Part, Report, TaskId, Tick},
    runtime::{
        Node, Partition,
        desired_state::{Spec, table_hash},
    },
    store::Op,
};

const LARGEST_CHECKPOINT: usize = 512 << 10;

/// One uninterrupted run of a task's active worker. Use it to read and commit the checkpoint. It dereferences to
/// [`TermHandle`].
pub struct Term<C> {
    checkpoint: C,
    /// The tick that the worker has been given and has not yet finished.
    open_tick: Option<Tick>,
    handle: TermHandle,
}

/// A cloneable handle to a [`Term`], for spawned tasks and other threads. It cannot commit.
#[derive(Clone)]
pub struct TermHandle(pub(crate) Arc<TermState>);

/// What a term's worker and the runtime share.
pub(crate) struct TermState {
    pub(crate) node: Node,
    pub(crate) task: TaskId,
    pub(crate) fence: Fence,
    /// The definitions as they were when the term began.
    pub(in crate::runtime) spec: Arc<Spec>,
    pub(crate) stop: CancellationToken,
    /// Set when the worker is dropped, for whatever it left running.
    pub(crate) over: AtomicBool,
    pub(crate) report: Mutex<Option<Report>>,
    /// Whether the store has yet to see `report`.
    pub(crate) report_is_new: AtomicBool,
    pub(crate) reported: Notify,
    /// Signalled once the task is stored as done.
    pub(crate) finished: Notify,
    pub(crate) gauges: Mutex<Vec<(&'static str, Arc<AtomicU64>)>>,
}

impl<C> Term<C> {
    pub(crate) fn new(checkpoint: C, handle: TermHandle) -> Self {
        Self { checkpoint, open_tick: None, handle }
    }

    /// The last committed checkpoint, from this term or an earlier one.
    pub fn checkpoint(&self) -> &C {
        &self.checkpoint
    }

    /// Returns a handle for spawned tasks and other threads.
    pub fn handle(&self) -> TermHandle {
        self.handle.clone()
    }
}

impl<C: Serialize + DeserializeOwned> Term<C> {
    /// Stores a checkpoint durably. If the connection is lost, this waits for it to return. It fails once another term
    /// has begun.
    ///
    /// If this future is dropped, the commit may still happen.
    pub async fn commit(&mut self, checkpoint: C) -> Result<(), CommitError> {
        self.commit_with(checkpoint, Vec::new()).await
    }

    /// Stores a checkpoint and applies `ops` in one fenced transaction. Either all of it happens, exactly once, or
    /// none.
    pub async fn commit_with(&mut self, checkpoint: C, ops: Vec<Op>) -> Result<(), CommitError> {
        self.write(&checkpoint, |_| {}, ops).await?;
        self.checkpoint = checkpoint;
        Ok(())
    }

    /// Stores a last checkpoint, and marks the task as `done` in the same transaction. No further term begins on any
    /// node until the task is edited or restarted.
    pub async fn finish(self, checkpoint: C) -> Result<(), CommitError> {
        let spec = &self.handle.0.spec;
        let done =
            Halt { fingerprint: spec.fingerprint.clone(), done: Some(table_hash(&spec.task)), ..Halt::default() };
        let state = self.handle.0.clone();
        self.write(&checkpoint, |record| record.halted = Some(done), Vec::new()).await?;
        state.finished.notify_one();
        Ok(())
    }

    /// Waits for the next tick of `schedule`, and returns the time at which it was due. Returns `None` if the worker
    /// should stop.
    ///
    /// [`Term::commit_tick`] marks the tick as done, and so does the next call of this method. After a failover before
    /// that, the successor gets the same tick again.
    ///
    /// Ticks that fell due while no term was open are returned at once, in order. A new task, or a changed schedule,
    /// starts from the current time.
    pub async fn next_tick(&mut self, schedule: &Schedule) -> Result<Option<Timestamp>, CommitError> {
        let (term, text) = (self.handle(), schedule.to_string());
        let is_current = |tick: &Tick| tick.schedule == text;
        let stored = term.0.fence.inspect(|record| record.tick.as_deref().cloned()).await.filter(is_current);
        let last = match (self.open_tick.clone().filter(is_current), stored) {
            (None, Some(stored)) => stored.at,
            (finished, _) => {
                let tick = finished.unwrap_or_else(|| Tick { schedule: text.clone(), at: Timestamp::now() });
                let at = tick.at;
                term.write(|record| record.tick = Some(tick.into()), Vec::new()).await.map(|()| at)?
            }
        };
        self.open_tick = None;
        let due = term.until_stopped(wait_until(schedule.first_after(last))).await;
        self.open_tick = due.map(|at| Tick { schedule: text, at });
        Ok(due)
    }

    /// Stores a checkpoint, and marks the tick from [`Term::next_tick`] as done in the same transaction. So the
    /// checkpoint is updated exactly once for each tick.
    pub async fn commit_tick(&mut self, checkpoint: C) -> Result<(), CommitError> {
        let tick = self.open_tick.clone().map(Box::new);
        self.write(&checkpoint, |record| record.tick = tick.or(record.tick.take()), Vec::new()).await?;
        (self.checkpoint, self.open_tick) = (checkpoint, None);
        Ok(())
    }

    /// The future borrows nothing, so that it can be sent even if a `C` cannot be shared.
    fn write<E: FnOnce(&mut CheckpointRecord) + Send + 'static>(
        &self,
        checkpoint: &C,
        also: E,
        ops: Vec<Op>,
    ) -> impl Future<Output = Result<(), CommitError>> + use<C, E> {
        let (json, term) = (checkpoint_json(checkpoint), self.handle());
        async move {
            let json = json?;
            let edit = |record: &mut CheckpointRecord| {
                (record.checkpoint, record.error) = (Some(json), None);
                also(record);
            };
            term.write(edit, ops).await?;
            counter!("hotseat_commits_total", "group" => term.0.task.group().to_owned()).increment(1);
            Ok(())
        }
    }
}

/// Goes by the wall clock, which may be set meanwhile. It waits for ever if there is no such time.
async fn wait_until(time: Option<Timestamp>) -> Timestamp {
    let Some(time) = time else { return std::future::pending().await };
    while let Ok(left) = Duration::try_from(Timestamp::now().duration_until(time)) {
        tokio::time::sleep(left.clamp(Duration::from_millis(1), Duration::from_secs(10))).await;
    }
    time
}

pub(crate) fn checkpoint_json<C: Serialize + DeserializeOwned>(checkpoint: &C) -> Result<Box<RawValue>, CommitError> {
    let json =
        serde_json::value::to_raw_value(checkpoint).map_err(|error| CommitError::Checkpoint(error.to_string()))?;
    let size = json.get().len();
    if size > LARGEST_CHECKPOINT {
        return Err(CommitError::Checkpoint(format!("{size} bytes is over the limit of {LARGEST_CHECKPOINT}")));
    }
    // JSON has no NaN or infinity, for one: they are written as `null`, and the next term could not start.
    match serde_json::from_str::<C>(json.get()) {
        Ok(_) => Ok(json),
        Err(error) => Err(CommitError::Checkpoint(format!("its JSON could not be read back: {error}"))),
    }
}

impl<C> Deref for Term<C> {
    type Target = TermHandle;

    fn deref(&self) -> &TermHandle {
        &self.handle
    }
}

impl TermHandle {
    /// The task's name within its group. It is the same for all of the task's partitions.
    pub fn name(&self) -> &str {
        self.0.task.whole_name()
    }

    /// The share of the task that this term works on.
    pub fn partition(&self) -> Partition {
        match (self.0.task.part(), self.0.spec.partitions) {
            (Some(Part::Partition(index)), Some(count)) => Partition { index, count },
            _ => Partition { index: 0, count: 1 },
        }
    }

    /// Returns a gauge with the labels `group` and `task`. The series is removed when the term ends, so a node that has
    /// lost the task does not keep reporting it.
    pub fn gauge(&self, name: &'static str) -> Gauge {
        let mut gauges = self.0.gauges.lock();
        let known = gauges.iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone());
        Gauge::from_arc(known.unwrap_or_else(|| gauges.push_mut((name, Arc::default())).1.clone()))
    }

    /// The task or part as `status` names it, such as `etl/shop` or `etl/shop:3`.
    pub fn id(&self) -> String {
        self.0.task.to_string()
    }

    /// The term's epoch. It is higher than that of any earlier term of the task, so other systems can use it as a
    /// fencing token.
    pub fn epoch(&self) -> u64 {
        self.0.fence.epoch()
    }

    /// The node that this term runs on.
    pub fn node(&self) -> &Node {
        &self.0.node
    }

    /// Runs `work`. Returns `None`, and drops the work, if the worker is asked to stop first.
    pub async fn until_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.stop.run_until_cancelled(work).await
    }

    /// Resolves when the worker is asked to stop. It can still commit then.
    pub async fn stopped(&self) {
        self.0.stop.cancelled().await;
    }

    /// Whether the worker has been asked to stop.
    pub fn is_stopping(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    /// Whether this term is still the active one.
    ///
    /// The future of [`Worker::run`](crate::Worker::run) is never polled once this is false. Spawned tasks and other
    /// threads keep running, so they should check it before each side effect.
    pub fn is_held(&self) -> bool {
        self.0.fence.holds() && !self.0.over.load(Ordering::Acquire)
    }

    /// Looks up another definition. One that the worker [uses](crate::Worker::uses) is returned as it was when the term
    /// began.
    pub fn definition<K: Kind>(&self, name: &str) -> Result<Option<K::Definition>, Problem> {
        let (id, catalog) = (DefinitionId::of::<K>(name), self.node().catalog());
        let Some((_, entry)) = self.0.spec.used.iter().find(|(used, _)| *used == id) else {
            return catalog.get::<K>(name);
        };
        entry.as_ref().map(|entry| catalog.parse::<K>(entry)).transpose().map_err(|problem| problem.of_other(&id))
    }

    /// Publishes the task's rate, lag, progress and notes. Other nodes see them with the next commit, or within two
    /// seconds.
    pub fn report(&self, report: Report) {
        let report = Some(report.bounded());
        let mut current = self.0.report.lock();
        if *current != report {
            *current = report;
            self.0.report_is_new.store(true, Ordering::Release);
            self.0.reported.notify_one();
        }
    }

    async fn write(
        &self,
        edit: impl FnOnce(&mut CheckpointRecord) + Send + 'static,
        ops: Vec<Op>,
    ) -> Result<(), CommitError> {
        if !self.is_held() {
            return Err(CommitError::Ended);
        }
        // On the coordination threads it runs to its end, whatever becomes of the worker.
        let state = self.0.clone();
        let write = self.node().store().threads().spawn(async move {
            let edit = |record: &mut CheckpointRecord| {
                edit(record);
                state.copy_report_to(&mut record.report);
            };
            state.fence.write(edit, ops).await
        });
        write.await.unwrap_or(Err(CommitError::Ended))
    }
}

impl TermState {
    pub(in crate::runtime) fn new(node: Node, task: TaskId, fence: Fence, spec: Arc<Spec>) -> Self {
        Self {
            node,
            task,
            fence,
            spec,
            stop: CancellationToken::new(),
            over: AtomicBool::new(false),
            report: Mutex::new(None),
            report_is_new: AtomicBool::new(false),
            reported: Notify::new(),
            finished: Notify::new(),
            gauges: Mutex::default(),
        }
    }

    pub(crate) fn copy_report_to(&self, stored: &mut Option<Report>) {
        if self.report_is_new.swap(false, Ordering::AcqRel) {
            stored.clone_from(&self.report.lock());
        }
    }
}
