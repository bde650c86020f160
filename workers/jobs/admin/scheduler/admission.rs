//! Which runs may go ahead: the overlap policy, and kills.

use std::time::Duration;

use super::{SchedulerContext, job_state::JobState, open_runs::next_after};
use crate::workers::jobs::{
    job::{Job, Overlap},
    run::State,
};

/// A trigger can reach the admin just before the definition of its job does.
const DEFINITION_WITHIN: Duration = Duration::from_secs(5);
const AWAIT_ROOM: Duration = Duration::from_millis(100);

impl JobState {
    pub(super) fn admit(&mut self, job: &Job, context: &mut SchedulerContext) {
        let Some(&newest) = self.open.unadmitted.last() else { return };
        if job.overlap == Overlap::Replace {
            let older = self.open.unadmitted.range(..newest).chain(self.open.new_firings.range(..newest));
            let others = self.open.admitted.iter().chain(older).copied().collect();
            self.kill(others, &format!("replaced by run {newest}"), context);
        }
        let mut last = 0;
        while let Some(id) = next_after(&self.open.unadmitted, last).filter(|_| context.has_room()) {
            last = id;
            match (self.open.admitted.first(), job.overlap) {
                _ if !context.changes.has_room_to_admit() => return self.wake(context.now),
                (None, _) | (_, Overlap::Queue) if self.must_wait_to_start_flow(id, context) => {
                    return self.wake(context.now + AWAIT_ROOM);
                }
                (None, _) | (_, Overlap::Queue) => {
                    self.edit(id, context, |run| run.admitted = true);
                    self.start_flow(id, context);
                }
                // Whoever asked for a retry wants it to run.
                (Some(_), Overlap::Skip) if self.open.get(id).is_some_and(|run| run.origin != id) => {}
                (Some(going), Overlap::Skip) => {
                    self.end(id, State::Skipped, Some(format!("run {going} was still going")), context)
                }
                (Some(_), Overlap::Wait | Overlap::Replace) => return,
            }
        }
    }

    /// A trigger's first run stands for its shards and retries too. Returns whether there was room for all of it.
    pub(super) fn kill_on_request(&mut self, run: Option<u64>, context: &mut SchedulerContext) -> bool {
        let named = match run {
            Some(id) => self.open.of_origin(id).map(|run| run.id).chain([id]).collect(),
            None => self.open.iter().map(|run| run.id).collect(),
        };
        self.kill(named, "killed on request", context)
    }

    /// Ends those that wait, and marks the rest for their executors to be told. Returns whether there was room for all.
    pub(super) fn kill(&mut self, ids: Vec<u64>, reason: &str, context: &mut SchedulerContext) -> bool {
        for id in ids {
            let Some(run) = self.open.get(id).filter(|run| run.killing.is_none()) else { continue };
            if !context.has_room() {
                return false;
            }
            if run.state == State::Queued {
                self.end(id, State::Killed, Some(reason.to_owned()), context);
            } else {
                self.edit(id, context, |run| run.killing = Some(reason.to_owned()));
                self.wake(context.now);
            }
        }
        true
    }

    /// Ends the waiting runs of a job that has no usable definition. An invalid one may yet be mended, so it costs only
    /// the runs that are due.
    pub(super) fn end_undefined_runs(&mut self, context: &mut SchedulerContext) {
        let (ids, state, cause): (Vec<_>, _, _) = match self.definition.problem() {
            Some(problem) => {
                let due = self.open.ready.iter().chain(&self.open.unadmitted).chain(&self.open.new_firings);
                (due.copied().collect(), State::Failed, format!("the job's definition is not valid: {problem}"))
            }
            None => {
                let waiting = self.open.iter().filter(|run| run.state == State::Queued);
                (waiting.map(|run| run.id).collect(), State::Skipped, "the job was removed".to_owned())
            }
        };
        self.block(&ids, &cause, Some((DEFINITION_WITHIN, state)), context);
    }

    /// Notes why runs cannot go on. Given a `limit`, it ends those for which that has lasted so long, in that state.
    pub(super) fn block(
        &mut self,
        ids: &[u64],
        cause: &str,
        limit: Option<(Duration, State)>,
        context: &mut SchedulerContext,
    ) {
        for &id in ids {
            let Some(run) = self.open.get(id).filter(|_| context.has_room()) else { return };
            let is_noted = run.message.as_deref() == Some(cause);
            if let Some((patience, state)) = limit {
                let deadline = *self.blocked_since.entry(id).or_insert(context.now) + patience;
                if deadline <= context.now {
                    context.changes.misfires.extend((state == State::Misfired).then(|| (self.name.clone(), 1)));
                    self.end(id, state, Some(cause.to_owned()), context);
                    continue;
                }
                self.wake(deadline);
            }
            if !is_noted {
                self.edit(id, context, |run| run.message = Some(cause.to_owned()));
            }
        }
    }
}
