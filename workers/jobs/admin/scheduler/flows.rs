//! Flows, and retries on request.
//!
//! All of a flow's runs are stored when its first is admitted, each with the runs that it waits for. What comes of a run
//! is written into those that wait for it, in the transaction that ends it. So a flow needs no state beside its runs.

use jiff::Timestamp;

use super::{SchedulerContext, job_state::JobState};
use crate::workers::jobs::run::{Cause, Dependency, Outcome, Run, RunRef, State};

/// A job that follows the first of a flow, with the jobs that it waits for.
pub(super) struct FlowStep {
    pub(super) job: String,
    pub(super) after: Vec<String>,
}

/// Tells the run `target` what has come of the run of `job` that it waits for.
pub(super) struct FlowUpdate {
    pub(super) target: RunRef,
    job: String,
    outcome: Outcome,
}

impl SchedulerContext {
    pub(super) fn tell_next(&mut self, run: &Run, outcome: Outcome) {
        let update = |target: &RunRef| FlowUpdate { target: target.clone(), job: run.job.clone(), outcome };
        self.flow_updates.extend(run.next.iter().map(update));
    }
}

impl JobState {
    /// A flow makes many runs of one, so only a few flows are under way while the queue is full.
    pub(super) fn must_wait_to_start_flow(&self, id: u64, context: &SchedulerContext) -> bool {
        let starts_a_flow = !self.flow.is_empty() && self.open.get(id).is_some_and(|run| run.flow.is_none());
        starts_a_flow && context.flow_steps >= context.limits.open_runs / 50 && context.limit_reached().is_some()
    }

    /// Makes the runs that follow `id`, unless it is part of a flow already.
    pub(super) fn start_flow(&mut self, id: u64, context: &mut SchedulerContext) {
        let Some(first) = self.open.get(id).filter(|run| run.flow.is_none() && !self.flow.is_empty()) else { return };
        let mut runs = vec![Run { flow: Some(first.reference()), ..first.clone() }];
        for FlowStep { job, after } in &self.flow {
            let mut run = Run::new(context.id_after(id), job, Cause::Parent, &first.param, context.now);
            (run.flow, run.scheduled_for) = (Some(first.reference()), first.scheduled_for);
            for earlier in runs.iter_mut().filter(|earlier| after.contains(&earlier.job)) {
                earlier.next.push(run.reference());
                run.after.push(Dependency { job: earlier.job.clone(), run: earlier.id, outcome: Outcome::Pending });
            }
            runs.push(run);
        }
        let first = runs.remove(0);
        self.edit(id, context, |run| *run = first);
        context.new_runs.extend(runs);
    }

    pub(super) fn apply_flow_update(&mut self, update: &FlowUpdate, context: &mut SchedulerContext) {
        let (id, now) = (update.target.run, context.now);
        let note = |run: &mut Run| {
            let earlier = run.after.iter_mut().filter(|earlier| earlier.job == update.job);
            earlier.for_each(|earlier| earlier.outcome = update.outcome);
        };
        if self.open.get(id).is_some_and(Run::awaits_others) {
            self.edit(id, context, |run| {
                note(run);
                run.not_before = (!run.awaits_others()).then_some(now);
            });
            self.wake(now);
            if update.outcome == Outcome::Failed {
                self.end(id, State::Skipped, self.open.get(id).and_then(why_not_run), context);
            }
        } else if let Some(run) = self.retryable.get_mut(&id).filter(|run| run.awaits_others()) {
            note(run);
            match why_not_run(run) {
                None if run.state == State::Skipped => return self.retry(id, context),
                Some(reason) if run.state == State::Skipped => run.message = Some(reason),
                _ => {}
            }
            context.save(run);
        }
    }

    /// Retries one run, or all that had given up by the time `before`. Returns whether there was room for all of it.
    pub(super) fn retry_on_request(
        &mut self,
        run: Option<u64>,
        before: Timestamp,
        context: &mut SchedulerContext,
    ) -> bool {
        let has_given_up = |run: &&Run| run.has_given_up() && run.changed_at() <= before;
        let ids = match run {
            Some(id) => vec![id],
            None => self.retryable.values().filter(has_given_up).map(|run| run.id).collect(),
        };
        for id in ids {
            if !context.has_room() {
                return false;
            }
            self.retry(id, context);
        }
        true
    }

    /// A run that was never sent is queued again under its own id, which the rest of its flow refers to.
    fn retry(&mut self, id: u64, context: &mut SchedulerContext) {
        if self.retryable.get(&id).is_none_or(|run| why_not_run(run).is_some()) {
            return;
        }
        let Some(mut last) = self.retryable.remove(&id) else { return };
        let shard_failed = last.shard.is_some() && self.retryable.values().any(|other| other.origin == last.origin);
        if !shard_failed {
            self.mark_shard_failed(last.origin, false, context);
            context.tell_next(&last, Outcome::Pending);
        }
        let (not_before, admitted) = ((!last.awaits_others()).then_some(context.now), last.shard.is_some());
        last.retryable = false;
        if last.sent_at.is_none() {
            (last.state, last.attempt, last.ended_at, last.message) = (State::Queued, 1, None, None);
            let run = Run { not_before, admitted, shard_failed, ..last };
            context.finished -= 1;
            context.save(&run);
            self.keep(run, context);
            return self.wake(context.now);
        }
        let retry =
            Run { attempt: 1, not_before, admitted, shard_failed, ..last.follower(context.id_after(id), context.now) };
        last.followers.push(retry.id);
        self.archive(last, context);
        self.add(retry, context);
    }
}

fn why_not_run(run: &Run) -> Option<String> {
    let failed = run.earlier_jobs(Outcome::Failed);
    (!failed.is_empty()).then(|| format!("not run, because {} did not succeed", failed.join(" and ")))
}
