//! What the listing commands print.

use std::fmt::Display;

use jiff::Timestamp;

use crate::{
    cli::Table,
    shorten,
    workers::jobs::{
        operations::{ExecutorStatus, FlowStep, JobStatus},
        run::Run,
    },
};

const LONGEST_MESSAGE: usize = 160;

pub(super) fn jobs(jobs: &[JobStatus]) -> Table<7> {
    let mut table = Table::new(["JOB", "APP", "HANDLER", "SCHEDULE", "NEXT FIRING", "OPEN", "LAST RUN"]);
    for job in jobs {
        let last_run = job.current_run.as_ref().or(job.last_run.as_ref()).map(state_and_time);
        table.row([
            job.name.clone(),
            job.app.clone(),
            job.handler.clone(),
            or_dash(job.schedule.as_ref()),
            if job.paused { "paused".to_owned() } else { or_dash(job.next_firing.map(time)) },
            job.open_runs.to_string(),
            or_dash(job.error.clone().or(last_run)),
        ]);
    }
    table
}

pub(super) fn runs(runs: &[Run]) -> Table<8> {
    let mut table = Table::new(["RUN", "JOB", "STATE", "CAUSE", "DUE", "TOOK", "EXECUTOR", "MESSAGE"]);
    for run in runs {
        table.row([
            run.id.to_string(),
            run.job.clone(),
            run.state.to_string(),
            run.describe_cause(),
            time(run.due()),
            or_dash(run.took()),
            or_dash(run.executor.as_ref()),
            or_dash(run.note().map(|note| shorten(&note, LONGEST_MESSAGE))),
        ]);
    }
    table
}

pub(super) fn flow(steps: &[FlowStep]) -> Table<6> {
    let mut table = Table::new(["JOB", "RUN", "STATE", "CAUSE", "TOOK", "MESSAGE"]);
    for step in steps {
        let run = step.current();
        table.row([
            step.job.clone(),
            or_dash(run.map(|run| run.id)),
            run.map_or_else(|| "no longer kept".to_owned(), Run::describe_state),
            or_dash(run.map(Run::describe_cause)),
            or_dash(run.and_then(Run::took)),
            or_dash(run.and_then(Run::note).map(|note| shorten(&note, LONGEST_MESSAGE))),
        ]);
    }
    table
}

pub(super) fn executors(executors: &[ExecutorStatus]) -> Table<4> {
    let mut table = Table::new(["APP", "ADDRESS", "STATE", "LAST SEEN"]);
    for executor @ ExecutorStatus { app, address, last_seen, .. } in executors {
        table.row([app.clone(), address.clone(), executor.state().to_owned(), time(*last_seen)]);
    }
    table
}

fn state_and_time(run: &Run) -> String {
    match run.not_before.filter(|due| run.state.is_open() && *due > Timestamp::now()) {
        Some(due) => format!("{} until {}", run.describe_state(), time(due)),
        None => format!("{} at {}", run.describe_state(), time(run.changed_at())),
    }
}

fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
