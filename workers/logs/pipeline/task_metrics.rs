//! Counts what a task does, for its status and the metrics.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use metrics::{Counter, Gauge, Unit, counter, describe_counter, describe_gauge, gauge};
use tokio::time::Instant;

use super::ReadPlan;
use super::checkpoint::{Checkpoint, Loss, Place};
use super::parse_failures::ParseFailures;
use crate::Report;
use crate::workers::logs::stream::Full;

const EVENTS: &str = "hotseat_log_events_total";
const DEAD_LETTERS: &str = "hotseat_log_dead_letters_total";
const TRUNCATED: &str = "hotseat_log_truncated_events_total";
const DROPPED: &str = "hotseat_log_dropped_events_total";
const LOST: &str = "hotseat_log_lost_bytes_total";
const LOST_FILES: &str = "hotseat_log_lost_files_total";
const UNREADABLE: &str = "hotseat_log_unreadable_files";

const WAITING: &str = "it waits for its output";

/// The time over which the rate is averaged.
const RATE_WINDOW: Duration = Duration::from_secs(5);

/// A writer that outruns its reader waits briefly all the time, which is worth no warning.
const WARN_OF_WAIT_AFTER: Duration = Duration::from_secs(30);

const LOSS_SHOWN_FOR: SignedDuration = SignedDuration::from_hours(24);

pub(crate) fn describe_metrics() {
    describe_counter!(EVENTS, "Events that this node's log tasks passed on.");
    describe_counter!(DEAD_LETTERS, "Events that this node's log tasks kept as dead letters.");
    describe_counter!(TRUNCATED, "Events that had been cut at the size limit.");
    describe_counter!(DROPPED, "Events that their log type dropped on purpose.");
    describe_counter!(LOST, Unit::Bytes, "Bytes of log files that were gone before they could be read.");
    describe_counter!(LOST_FILES, "Log files that were gone before they could be read to their end.");
    describe_gauge!(UNREADABLE, "Files that this node's log tasks should read and cannot.");
}

/// What became of the events of one read.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub events: usize,
    pub dead_letters: usize,
    pub truncated: usize,
    pub dropped: usize,
}

pub(super) struct TaskMetrics {
    task: String,
    events: u64,
    dead_letters: u64,
    /// Recent values of `events`, oldest first.
    history: VecDeque<(Instant, u64)>,
    last_loss: Option<Loss>,
    new_loss: Option<String>,
    pub parse_failures: ParseFailures,
    logged: HashSet<String>,
    last_report: Report,
    counters: [Counter; 6],
    /// The group's gauge, and this task's share of it.
    unreadable: (Gauge, f64),
}

impl TaskMetrics {
    pub fn new(group: &'static str, task: String, checkpoint: &Checkpoint) -> Self {
        let labels = [("group", group)];
        Self {
            task,
            events: 0,
            dead_letters: checkpoint.dead_letters,
            history: VecDeque::new(),
            last_loss: checkpoint.last_loss.clone(),
            new_loss: None,
            parse_failures: ParseFailures::default(),
            logged: HashSet::new(),
            last_report: Report::default(),
            counters: [EVENTS, DEAD_LETTERS, TRUNCATED, DROPPED, LOST, LOST_FILES].map(|name| counter!(name, &labels)),
            unreadable: (gauge!(UNREADABLE, &labels), 0.0),
        }
    }

    /// As `GROUP/NAME`.
    pub fn task(&self) -> &str {
        &self.task
    }

    pub fn checkpoint(&self, place: Option<Place>) -> Checkpoint {
        Checkpoint::new(self.dead_letters, self.last_loss.clone(), place)
    }

    pub fn count(&mut self, Tally { events, dead_letters, truncated, dropped }: Tally) {
        self.events += events as u64;
        self.dead_letters += dead_letters as u64;
        for (counter, count) in self.counters.iter().zip([events, dead_letters, truncated, dropped]) {
            counter.increment(count as u64);
        }
    }

    /// The loss that the last report found, if it found one.
    pub fn take_new_loss(&mut self) -> Option<String> {
        self.new_loss.take()
    }

    /// Logs and counts what is new in `plan`, and sums the task up.
    pub fn report(&mut self, plan: &ReadPlan, wait: Option<(&Full, Duration)>) -> Report {
        let ([.., lost, lost_files], now) = (&self.counters, Timestamp::now());
        let mut loss = plan.gap.map(|gap| gap.to_string());
        for (file, bytes) in &plan.lost {
            let what = match bytes {
                0 => format!(
                    "lost whatever was last written to {file}: it was rotated out of sight, truncated or replaced"
                ),
                _ => format!("lost {bytes} bytes of {file}: it was truncated or removed before they were read"),
            };
            tracing::error!(file, bytes, "{what}, and no copy was found");
            lost.increment(*bytes);
            lost_files.increment(1);
            loss = Some(what);
        }
        let earlier = self.last_loss.take().filter(|loss| now.duration_since(loss.at) < LOSS_SHOWN_FOR);
        self.new_loss.clone_from(&loss);
        self.last_loss = loss.map(|what| Loss { at: now, what }).or(earlier);

        let waiting = wait.map(|(full, _)| format!("{WAITING}: {full}"));
        let long_wait = waiting.iter().filter(|_| wait.is_some_and(|(_, waited)| waited > WARN_OF_WAIT_AFTER));
        let unparsed = self.parse_failures.warnings();
        let others = unparsed.iter().chain(&plan.unreadable).chain(&plan.remarks);
        let troubles = long_wait.chain(others.clone());
        for trouble in troubles.clone().filter(|trouble| !self.logged.contains(*trouble)) {
            tracing::warn!("{trouble}");
        }
        self.logged = troubles.cloned().collect();
        self.count_unreadable(plan.unreadable.len());

        let loss = self.last_loss.iter().map(|Loss { at, what }| format!("at {at:.0}, {what}"));
        let notes = waiting.into_iter().chain(loss).chain(others.cloned()).collect();
        let mut report = Report::default();
        (report.rate, report.lag) = (Some(self.rate()), plan.lag.max(wait.map(|_| 1)));
        (report.dead_letters, report.notes) = (Some(self.dead_letters), notes);
        self.last_report.clone_from(&report);
        report
    }

    /// Sums the task up in the middle of a round, while its output does not take what it is given.
    pub fn stalled(&mut self, why: Option<String>) -> Report {
        let mut report = self.last_report.clone();
        (report.rate, report.lag) = (Some(self.rate()), report.lag.max(Some(1)));
        report.notes.retain(|note| !note.starts_with(WAITING));
        report.notes.insert(0, format!("{WAITING}: {}", why.as_deref().unwrap_or("no answer yet")));
        report
    }

    fn count_unreadable(&mut self, files: usize) {
        let (gauge, share) = &mut self.unreadable;
        gauge.increment(files as f64 - std::mem::replace(share, files as f64));
    }

    fn rate(&mut self) -> f64 {
        let now = Instant::now();
        while self.history.get(1).is_some_and(|(time, _)| now - *time >= RATE_WINDOW) {
            self.history.pop_front();
        }
        self.history.push_back((now, self.events));
        let (since, events) = self.history[0];
        let rate = (self.events - events) as f64 / (now - since).as_secs_f64().max(1.0);
        (rate * 10.0).round() / 10.0
    }
}

impl Drop for TaskMetrics {
    fn drop(&mut self) {
        self.count_unreadable(0);
    }
}
