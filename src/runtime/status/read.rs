//! Reads a task's status from its znodes.

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::{ActiveTerm, Role, TaskDetail, TaskState, TaskStatus, WorkerStatus};
use crate::{
    catalog::Version,
    config::Placement,
    election::{BalanceBlocker, CheckpointRecord, NodeRefusal, Part, ProcessInfo, SeatQueue, TaskId, owner_of},
    runtime::{Node, desired_state::table_hash, plan::elected},
    store::{Entry, PIPELINE, Session, StoreError},
};

/// What the store has on one elected task or part.
struct Znodes {
    record: CheckpointRecord,
    queue: SeatQueue,
}

impl Znodes {
    async fn read(session: &Session, task: &TaskId) -> Result<Self, StoreError> {
        // The record is read first: a term that it shows open is then either in the queue or over.
        let (record, queue) =
            tokio::try_join!(biased; CheckpointRecord::inspect(session, task), SeatQueue::read(session, task))?;
        Ok(Self { record, queue })
    }
}

struct StatusReader<'a> {
    node: &'a Node,
    session: &'a Session,
    definition: Entry,
    placement: Placement,
}

impl TaskDetail {
    /// `None` if there is no such task, or it has no such part.
    pub(super) async fn read(node: &Node, session: &Session, task: &TaskId) -> Result<Option<Self>, StoreError> {
        let path = task.definition_path();
        let (znodes, definition) = match tokio::try_join!(biased; Znodes::read(session, task), session.get(&path)) {
            Err(denied @ StoreError::Unusable(_)) => return Ok(Some(Self::unreadable(task, &denied))),
            read => read?,
        };
        let Some(definition) = definition else { return Ok(None) };
        let reader = StatusReader {
            placement: node.catalog().placement(task.group(), &definition.data),
            node,
            session,
            definition,
        };
        let exists = match task.part() {
            None if reader.placement.is_split() => return Box::pin(reader.split(task, znodes)).await.map(Some),
            None => true,
            Some(Part::Partition(index)) => reader.placement.partitions.is_some_and(|count| index < count),
            Some(Part::OnNode(name)) => reader.placement.every_node && reader.placement.admits(name),
        };
        if exists { reader.elected(task, znodes).await.map(Some) } else { Ok(None) }
    }

    fn unreadable(task: &TaskId, cause: &StoreError) -> Self {
        let last_error = Some(format!("cannot read its znodes: {cause}"));
        let status = TaskStatus { last_error, ..TaskStatus::new(task, TaskState::Failed) };
        let version =
            Version { revision: 0, written_at: Timestamp::UNIX_EPOCH, by: None, definition: serde_json::Value::Null };
        Self { status, version, checkpoint: None, terms: Vec::new(), parts: Vec::new() }
    }
}

impl StatusReader<'_> {
    async fn split(&self, task: &TaskId, znodes: Znodes) -> Result<TaskDetail, StoreError> {
        let parts = elected(task, &self.placement, &self.node.plan(task.group()).candidates);
        if parts == [task.clone()] {
            return self.elected(task, znodes).await;
        }
        let read = |part: TaskId| async move {
            self.elected(&part, Znodes::read(self.session, &part).await?).await.map(|detail| detail.status)
        };
        let parts: Vec<_> = stream::iter(parts).map(read).buffered(PIPELINE).try_collect().await?;
        let status = TaskStatus { run_on: self.placement.run_on.clone(), ..TaskStatus::summary(task, &parts) };
        Ok(TaskDetail { status, version: Version::from(&self.definition), checkpoint: None, terms: Vec::new(), parts })
    }

    async fn elected(&self, task: &TaskId, Znodes { record, queue }: Znodes) -> Result<TaskDetail, StoreError> {
        let mut record = record.for_incarnation(self.definition.created);
        if record.term.as_ref().is_some_and(|term| queue.seats().first() != Some(&term.seat)) {
            self.node.end_lost_term(&mut record);
        }
        let mut status = TaskStatus::new(task, TaskState::Waiting);
        status.active = (record.term.take().zip(record.epoch)).map(|(term, epoch)| ActiveTerm {
            node: term.node,
            epoch,
            since: term.since,
        });
        status.run_on = match task.part() {
            Some(Part::OnNode(name)) => vec![name.to_owned()],
            _ => self.placement.run_on.clone(),
        };
        for seat in queue.seats() {
            let role = if status.workers.is_empty() && status.active.is_some() { Role::Active } else { Role::Standby };
            if let Some(ProcessInfo { node, host, .. }) = self.process(task, seat).await? {
                status.workers.push(WorkerStatus { node, role, host, seat: seat.clone() });
            }
        }
        let mut refusals = Vec::new();
        for owner in queue.refusers() {
            refusals.extend(NodeRefusal::read(self.session, task, owner).await?);
        }
        let seated_refusers = record.halted.iter().flat_map(|halted| &halted.only_for).filter(|owner| queue.has(owner));
        status.refusers = queue.refusers().iter().chain(seated_refusers).cloned().collect();
        status.state = self.state(task, &status, &record);
        status.misplaced = self.misplacement(task, &status, &record, &queue);

        // The record cannot hold the error that keeps it from being written, and its figures are then old.
        let write_fault = self.node.store().write_fault();
        let report = record.report.unwrap_or_default();
        // What a failing task last said, such as that input was lost, stays on show between its attempts.
        let is_retrying = status.state == TaskState::Waiting && record.error.is_some();
        let notes = if status.state == TaskState::Failed || is_retrying { report.notes.clone() } else { Vec::new() };
        let is_current = status.active.is_some() && write_fault.is_none();
        status.report = if is_current { report } else { crate::election::Report { notes, ..report.after_term() } };
        let sole_cause =
            (status.state == TaskState::Failed && status.workers.is_empty()).then(|| refusals.pop()).flatten();
        refusals.retain(|refusal| sole_cause.as_ref().is_none_or(|cause| cause.reason != refusal.reason));
        status.last_error = write_fault.or(sole_cause.map(|refusal| refusal.reason)).or(record.error);
        let refusals =
            refusals.into_iter().map(|NodeRefusal { node, reason }| format!("node {node} refuses it: {reason}"));
        status.report.notes.extend(refusals);
        if status.state == TaskState::Waiting && status.workers.is_empty() {
            let note = match self.node.plan(task.group()).candidates.admitted(&self.placement).next() {
                Some(_) => "no live node has taken it yet",
                None => "no live node can take it; compare its group and runOn with `hotseat node list`",
            };
            status.report.notes.push(note.to_owned());
        } else if status.state == TaskState::Waiting && record.partitions != self.placement.partitions {
            status
                .report
                .notes
                .push("it starts once the task's checkpoints are mapped to its new partitions".to_owned());
        }
        let version = Version::from(&self.definition);
        Ok(TaskDetail { status, version, checkpoint: record.checkpoint, terms: record.history, parts: Vec::new() })
    }

    fn state(&self, task: &TaskId, status: &TaskStatus, record: &CheckpointRecord) -> TaskState {
        let is_drained = |name| self.node.cluster().nodes().iter().any(|node| node.name == name && node.draining);
        let is_refused_by_all = !status.refusers.is_empty()
            && status.workers.iter().all(|worker| status.refusers.iter().any(|owner| owner == owner_of(&worker.seat)));
        match &record.halted {
            _ if self.placement.paused || matches!(task.part(), Some(Part::OnNode(name)) if is_drained(name)) => {
                TaskState::Paused
            }
            Some(halted) if halted.done.is_some_and(|table| table == table_hash(&self.definition)) => TaskState::Done,
            _ if status.active.is_some() => TaskState::Running,
            _ if is_refused_by_all => TaskState::Failed,
            Some(halted) if halted.done.is_none() && halted.only_for.is_empty() => TaskState::Failed,
            _ => TaskState::Waiting,
        }
    }

    fn misplacement(
        &self,
        task: &TaskId,
        status: &TaskStatus,
        record: &CheckpointRecord,
        queue: &SeatQueue,
    ) -> Option<String> {
        let leader = owner_of(&status.active.as_ref().and(status.workers.first())?.seat);
        let plan = self.node.plan(task.group());
        let preferred = plan.preferred_nodes.get(task).filter(|preferred| ***preferred != *leader)?;
        let leader = plan.candidates.find(leader)?;
        let why = match record.balance_blocker(preferred).or(queue
            .refusers()
            .iter()
            .any(|owner| **owner == **preferred)
            .then_some(BalanceBlocker::Refused))
        {
            Some(BalanceBlocker::Refused) => "that node refuses it".to_owned(),
            Some(BalanceBlocker::HandedOver { until }) => format!("it was handed over, and stays until {until:.0}"),
            Some(BalanceBlocker::FailedThere { until }) => format!("it failed there, and stays away until {until:.0}"),
            None if leader.keeps_tasks => format!("balancing is off on node {}", leader.process.node),
            None if plan.candidates.find(preferred)?.protocol < leader.protocol => {
                "that node runs an older release".to_owned()
            }
            None if !queue.has(preferred) => "that node has no standby for it".to_owned(),
            None if !leader.settled => format!("node {} has only just started", leader.process.node),
            None => "it has not moved yet".to_owned(),
        };
        Some(format!("it belongs on node {}, but {why}", plan.candidates.find(preferred)?.process.node))
    }

    /// Every seat of a process has the same value as its entry among the nodes, which this node has a copy of.
    async fn process(&self, task: &TaskId, seat: &str) -> Result<Option<ProcessInfo>, StoreError> {
        Ok(match self.node.peers().get(owner_of(seat)) {
            Some(entry) => Some(entry.json().unwrap_or_default()),
            None => self.session.get(&task.seat_path(seat)).await?.map(|entry| entry.json().unwrap_or_default()),
        })
    }
}
