//! Which runs may go ahead: the overlap policy, and kills.

use std::time::Duration;

use super::{SchedulerContext, job_state::JobState};
use crate::workers::jobs::{
    job::{Job, Overlap},
    run::{Cause, State},
};

/// A trigger can reach the admin just before the definition of its job does.
const DEFINITION_WITHIN: Duration = Duration::from_secs(5);

impl JobState {
    pub(super) fn admit(&mut self, job: &Job, context: &mut SchedulerContext) {
        let waiting = self.select(|open| !open.run.admitted && (open.run.cause != Cause::Schedule || open.is_on_time));
        let Some(&newest) = waiting.last() else { return };
        if job.overlap == Overlap::Replace {
            let others = self.select(|open| open.run.admitted || open.run.id < newest);
            self.kill(others, &format!("replaced by run {newest}"), context);
        }
        let mut going = self.open.values().find(|open| open.run.admitted).map(|open| open.run.id);
        for id in waiting {
            if !context.changes.has_room() {
                return;
            }
            match (going, job.overlap) {
                _ if !self.open.contains_key(&id) => {}
                (None, _) | (_, Overlap::Queue) => {
                    self.edit(id, context, |run| run.admitted = true);
                    going = Some(id);
                }
                (Some(last), Overlap::Skip) => {
                    self.end(id, State::Skipped, Some(format!("run {last} was still going")), context)
                }
                (Some(_), Overlap::Wait | Overlap::Replace) => return,
            }
        }
    }

    /// A trigger's first run stands for its shards and retries too. Says whether there was room for all of it.
    pub(super) fn kill_on_request(&mut self, run: Option<u64>, context: &mut SchedulerContext) -> bool {
        let named = self.select(|open| run.is_none_or(|id| open.run.id == id || open.run.origin == id));
        self.kill(named, "killed on request", context)
    }

    /// Ends those that wait, and marks the rest for their executors to be told. Says whether there was room for all.
    pub(super) fn kill(&mut self, ids: Vec<u64>, reason: &str, context: &mut SchedulerContext) -> bool {
        for id in ids {
            let Some(open) = self.open.get(&id).filter(|open| open.run.killing.is_none()) else { continue };
            if !context.changes.has_room() {
                return false;
            }
            if open.run.state == State::Queued {
                self.end(id, State::Killed, Some(reason.to_owned()), context);
            } else {
                self.edit(id, context, |run| run.killing = Some(reason.to_owned()));
                self.wake(context.now);
            }
        }
        true
    }

    /// Ends the waiting runs of a job that has no usable definition.
    pub(super) fn end_undefined_runs(&mut self, context: &mut SchedulerContext) {
        let (state, cause) = match self.definition.problem() {
            Some(problem) => (State::Failed, format!("the job's definition is not valid: {problem}")),
            None => (State::Skipped, "the job was removed".to_owned()),
        };
        let waiting = self.select(|open| open.run.state == State::Queued);
        self.block(&waiting, DEFINITION_WITHIN, state, &cause, context);
    }

    /// Notes why runs cannot go on, and ends those for which that has lasted `patience`.
    pub(super) fn block(
        &mut self,
        ids: &[u64],
        patience: Duration,
        state: State,
        cause: &str,
        context: &mut SchedulerContext,
    ) {
        for &id in ids {
            let Some(open) = self.open.get_mut(&id).filter(|_| context.changes.has_room()) else { return };
            let deadline = *open.blocked_since.get_or_insert(context.now) + patience;
            if deadline <= context.now {
                self.end(id, state, Some(cause.to_owned()), context);
            } else if open.run.message.as_deref() != Some(cause) {
                self.edit(id, context, |run| run.message = Some(cause.to_owned()));
            }
            self.wake(deadline);
        }
    }
}
