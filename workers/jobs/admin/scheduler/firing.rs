//! Turning a schedule into runs. The cursor moves in the transaction that stores them, so each firing is stored once.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    SchedulerContext,
    job_state::{Definition, JobState},
};
use crate::Schedule;
use crate::workers::jobs::{
    job::{Job, Misfire, Overlap},
    run::{Cause, Run, State},
};

/// A long gap in a quick schedule is not counted to its end.
const MOST_COUNTED: usize = 1_000;

/// A clock that is set back by more than this was wrong, so the times of day that it had passed have yet to come.
const LONGEST_REPEAT: Duration = Duration::from_hours(3);

impl JobState {
    pub(super) fn fire(&mut self, context: &mut SchedulerContext) {
        let (job, schedule, written_at) = match self.definition.clone() {
            Definition::Valid { job, schedule, written_at } => (job, schedule, written_at),
            Definition::Missing => return self.follow(None, context.now, context),
            // The cursor stays, so that what is missed meanwhile is recorded once the job is mended.
            Definition::Invalid(_) => return,
        };
        self.catch_late_runs(&job, context);
        self.follow(schedule.as_deref(), written_at, context);
        let Some(schedule) = schedule else { return };
        self.rewind(&job, &schedule, context);
        let missed_before = context.now - *job.misfire_after;
        while context.has_room()
            && let Some(due) = self.cursor.next.filter(|due| *due <= context.now)
        {
            let run = Run::new(context.next_id(), &self.name, Cause::Schedule, &job.param, context.now);
            let (id, run) = (run.id, Run { scheduled_for: Some(due), ..run });
            if due < missed_before {
                let firings = std::iter::successors(Some(due), |time| schedule.first_after(*time));
                let missed = firings.take_while(|time| *time <= missed_before).take(MOST_COUNTED).count();
                self.add(run, context);
                self.misfire(id, missed, &job, context);
            } else {
                self.add_within_limits(run, context);
            }
            let passed = due.max(missed_before);
            (self.cursor.passed, self.cursor.next) = (Some(passed), schedule.resume(due, passed));
            self.save_cursor(context);
        }
        self.wake(self.cursor.next.unwrap_or(Timestamp::MAX));
    }

    /// Takes the cursor back if it is in the future, because the clock has been set back since. A rate resumes at once,
    /// whereas a time of day that has just fired is not repeated.
    fn rewind(&mut self, job: &Job, schedule: &Schedule, context: &mut SchedulerContext) {
        // Admins' clocks differ a little, which must not repeat a firing.
        let horizon = context.now + if schedule.is_rate() { *job.misfire_after } else { LONGEST_REPEAT };
        let skips_a_firing = |next: Timestamp| schedule.first_after(horizon).is_some_and(|first| first < next);
        if self.cursor.passed.map_or_else(|| self.cursor.next.is_some_and(skips_a_firing), |passed| passed > horizon) {
            (self.cursor.passed, self.cursor.next) = (Some(context.now), schedule.first_after(context.now));
            self.save_cursor(context);
        }
    }

    /// A schedule begins when it was defined, even if no admin was there to see it.
    fn follow(&mut self, schedule: Option<&Schedule>, defined_at: Timestamp, context: &mut SchedulerContext) {
        let text = schedule.map(ToString::to_string);
        if self.cursor.schedule != text {
            let start = defined_at.min(context.now).max(self.cursor.passed.unwrap_or(Timestamp::MIN));
            if let Some(due) = self.cursor.next.filter(|due| *due <= start) {
                let id = context.next_id();
                self.add(
                    Run { scheduled_for: Some(due), ..Run::new(id, &self.name, Cause::Schedule, "", context.now) },
                    context,
                );
                let missed = "this firing was missed, with any others until the schedule was changed or stopped";
                self.end(id, State::Misfired, Some(missed.to_owned()), context);
                context.changes.misfires.push((self.name.clone(), 1));
            }
            (self.cursor.schedule, self.cursor.next) =
                (text, schedule.and_then(|schedule| schedule.first_after(start)));
            self.save_cursor(context);
        }
    }

    /// A firing is stored in one round and sent in the next. If the store stalls between them, it is a misfire too.
    fn catch_late_runs(&mut self, job: &Job, context: &mut SchedulerContext) {
        while let Some(id) = self.open.new_firings.first().copied().filter(|_| context.has_room()) {
            let has_others = !(self.open.admitted.is_empty() && self.open.unadmitted.is_empty());
            let is_held_back = matches!(job.overlap, Overlap::Wait | Overlap::Replace) && has_others;
            if is_held_back || self.open.get(id).is_none_or(|run| run.due() + *job.misfire_after >= context.now) {
                self.open.new_firings.remove(&id);
                self.open.unadmitted.insert(id);
            } else {
                self.misfire(id, 1, job, context);
            }
        }
    }

    fn misfire(&mut self, id: u64, firings: usize, job: &Job, context: &mut SchedulerContext) {
        let missed = match firings {
            1 => "this firing was missed".to_owned(),
            MOST_COUNTED.. => format!("this firing and at least {} after it were missed", firings - 1),
            _ => format!("this firing and {} after it were missed", firings - 1),
        };
        let sequel = match job.misfire {
            Misfire::Skip => "the job waits for its next time".to_owned(),
            Misfire::FireOnce => format!("run {} makes up for that", self.make_up(job, context)),
        };
        self.end(id, State::Misfired, Some(format!("{missed}; {sequel}")), context);
        context.changes.misfires.push((self.name.clone(), firings));
    }

    fn make_up(&mut self, job: &Job, context: &mut SchedulerContext) -> u64 {
        let is_make_up = |id: &&u64| self.open.get(**id).is_some_and(|run| run.cause == Cause::Misfire);
        if let Some(&waiting) = self.open.unadmitted.iter().rfind(is_make_up) {
            return waiting;
        }
        let id = context.next_id();
        self.add_within_limits(Run::new(id, &self.name, Cause::Misfire, &job.param, context.now), context);
        id
    }
}
