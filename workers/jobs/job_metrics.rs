//! Metrics. The active admin does the counting, so sum them over the nodes.

use clap::ValueEnum;
use jiff::Timestamp;
use metrics::{Unit, counter, describe_counter, describe_histogram, histogram};

use super::run::{Run, State};

const TRIGGERS: &str = "hotseat_job_triggers_total";
const RUNS: &str = "hotseat_job_runs_total";
const FAILURES: &str = "hotseat_job_failures_total";
const MISFIRES: &str = "hotseat_job_misfires_total";
const DELAY: &str = "hotseat_job_dispatch_delay_seconds";

/// Starts the counters at zero, so that their first rise shows in a rate.
pub(super) fn declare() {
    describe_counter!(TRIGGERS, "Triggers that the admin has taken in.");
    describe_counter!(RUNS, "Runs that ended, by outcome.");
    describe_counter!(FAILURES, "Runs that failed, timed out or were lost.");
    describe_counter!(MISFIRES, "Scheduled firings that were missed.");
    describe_histogram!(DELAY, Unit::Seconds, "From when a run was due until an executor accepted it.");
    for name in [TRIGGERS, FAILURES, MISFIRES] {
        counter!(name).absolute(0);
    }
    for state in State::value_variants().iter().filter(|state| !state.is_open()) {
        counter!(RUNS, "outcome" => state.to_string()).absolute(0);
    }
}

pub(super) fn triggered(triggers: u64) {
    counter!(TRIGGERS).increment(triggers);
}

pub(super) fn accepted(due: Timestamp) {
    histogram!(DELAY).record(Timestamp::now().duration_since(due).as_secs_f64().max(0.0));
}

pub(super) fn ended(run: &Run) {
    counter!(RUNS, "outcome" => run.state.to_string()).increment(1);
    if run.state.is_failure() {
        counter!(FAILURES).increment(1);
        tracing::warn!(job = run.job, run = run.id, outcome = %run.state, cause = run.message, "a run failed");
    }
}

pub(super) fn misfired(job: &str, firings: usize) {
    counter!(MISFIRES).increment(firings as u64);
    tracing::warn!(job, firings, "scheduled firings were missed");
}
