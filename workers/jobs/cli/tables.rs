//! What the listing commands print.

use std::fmt::Display;

use jiff::Timestamp;

use crate::{
    cli::Table,
    workers::{
        jobs::{
            operations::{ExecutorStatus, JobStatus},
            run::Run,
        },
        text::shorten,
    },
};

const LONGEST_MESSAGE: usize = 160;

pub(super) fn jobs(jobs: &[JobStatus]) -> Table<6> {
    let mut table = Table::new(["JOB", "APP", "HANDLER", "SCHEDULE", "NEXT FIRING", "LAST RUN"]);
    for job in jobs {
        let last_run = job.last_run.as_ref().map(|run| format!("{} at {}", run.state, time(run.changed_at())));
        table.row([
            job.name.clone(),
            job.app.clone(),
            job.handler.clone(),
            or_dash(job.schedule.as_ref()),
            if job.paused { "paused".to_owned() } else { or_dash(job.next_firing.map(time)) },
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

pub(super) fn executors(executors: &[ExecutorStatus]) -> Table<4> {
    let mut table = Table::new(["APP", "ADDRESS", "STATE", "LAST SEEN"]);
    for ExecutorStatus { app, address, last_seen, available } in executors {
        let state = if *available { "available" } else { "unavailable" };
        table.row([app.clone(), address.clone(), state.to_owned(), time(*last_seen)]);
    }
    table
}

fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
