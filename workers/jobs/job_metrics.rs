//! Metrics. The active admin does the counting, so sum them over the nodes.
//!
//! The label is `job_name`, because Prometheus keeps `job` for itself.

use std::collections::HashSet;

use clap::ValueEnum;
use jiff::Timestamp;
use metrics::{Unit, counter, describe_counter, describe_histogram, histogram};
use parking_lot::Mutex;

use super::run::{Run, State};

const TRIGGERS: &str = "hotseat_job_triggers_total";
const RUNS: &str = "hotseat_job_runs_total";
const FAILURES: &str = "hotseat_job_failures_total";
const GIVEN_UP: &str = "hotseat_job_given_up_total";
const MISFIRES: &str = "hotseat_job_misfires_total";
const DELAY: &str = "hotseat_job_dispatch_delay_seconds";

const MOST_LABELS: usize = 200;
/// The label of every further job. No job can have this name.
const OTHER: &str = "(other)";

/// Holds the jobs that have a label of their own. A series lasts as long as the process, and so does this.
#[derive(Default)]
pub(super) struct JobMetrics(Mutex<HashSet<String>>);

impl JobMetrics {
    pub(super) fn new() -> Self {
        describe_counter!(TRIGGERS, "Triggers that the admin has taken in.");
        describe_counter!(RUNS, "Runs that ended, by outcome. Each attempt is a run.");
        describe_counter!(FAILURES, "Attempts that failed, timed out or were lost.");
        describe_counter!(GIVEN_UP, "Failed attempts that no retry follows.");
        describe_counter!(MISFIRES, "Scheduled firings that were missed.");
        describe_histogram!(DELAY, Unit::Seconds, "From when a run was due until an executor accepted it.");
        start_at_zero(OTHER);
        Self::default()
    }

    pub(super) fn declare_jobs<'a>(&self, jobs: impl Iterator<Item = &'a String>) {
        let mut labelled = self.0.lock();
        for job in jobs {
            if labelled.len() < MOST_LABELS && labelled.insert(job.clone()) {
                start_at_zero(job);
            }
        }
    }

    pub(super) fn triggered(&self, job: &str) {
        counter!(TRIGGERS, "job_name" => self.label(job)).increment(1);
    }

    pub(super) fn accepted(due: Timestamp) {
        histogram!(DELAY).record(Timestamp::now().duration_since(due).as_secs_f64().max(0.0));
    }

    pub(super) fn ended(&self, run: &Run) {
        let job = self.label(&run.job);
        counter!(RUNS, "job_name" => job.clone(), "outcome" => run.state.to_string()).increment(1);
        if run.state.is_failure() {
            counter!(FAILURES, "job_name" => job.clone()).increment(1);
            counter!(GIVEN_UP, "job_name" => job).increment(run.has_given_up().into());
            tracing::warn!(job = run.job, run = run.id, outcome = %run.state, cause = run.message, "a run failed");
        }
    }

    pub(super) fn misfired(&self, job: &str, firings: usize) {
        counter!(MISFIRES, "job_name" => self.label(job)).increment(firings as u64);
        tracing::warn!(job, firings, "scheduled firings were missed");
    }

    fn label(&self, job: &str) -> String {
        if self.0.lock().contains(job) { job } else { OTHER }.to_owned()
    }
}

/// So that a counter's first rise shows in a rate.
fn start_at_zero(job: &str) {
    for name in [TRIGGERS, FAILURES, GIVEN_UP, MISFIRES] {
        counter!(name, "job_name" => job.to_owned()).absolute(0);
    }
    for state in State::value_variants().iter().filter(|state| !state.is_open()) {
        counter!(RUNS, "job_name" => job.to_owned(), "outcome" => state.to_string()).absolute(0);
    }
}
