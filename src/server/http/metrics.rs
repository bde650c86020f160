//! The Prometheus exposition. Counters live in the global recorder; gauges are made anew for each scrape, so that the
//! series of a removed task go with it.

use std::{cmp::Reverse, collections::BTreeMap, sync::OnceLock, time::Duration};

use metrics::{counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use super::foreign_recorder::MetricsSnapshot;
use crate::{
    extension::{Gauges, WRONG_TOKENS},
    runtime::{Group, Node, TaskState},
};

/// In each group, only this many of the tasks that are furthest behind get series of their own.
const TASKS_WITH_SERIES: usize = 100;

const FEED_EVERY: Duration = Duration::from_secs(2);

const SECONDS: [f64; 13] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0];

/// Absent if the program has installed a recorder of its own.
static RECORDER: OnceLock<PrometheusHandle> = OnceLock::new();

/// Call before anything is counted.
pub(crate) fn install() {
    let recorder = PrometheusBuilder::new().set_buckets(&SECONDS).and_then(PrometheusBuilder::install_recorder);
    let Ok(handle) = recorder else { return };
    let handle = RECORDER.get_or_init(|| handle);
    // Without it, histograms would grow for as long as nobody scrapes.
    tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            handle.run_upkeep();
        }
    });
}

/// Starts the counters at zero, so that their first rise shows in a rate.
pub(super) fn declare(node: &Node) {
    describe_counter!("hotseat_terms_total", "Terms that began on this node.");
    describe_counter!("hotseat_terms_ended_total", "Terms that ended on this node, by reason.");
    describe_counter!("hotseat_commits_total", "Checkpoints that workers on this node committed.");
    describe_counter!("hotseat_standby_wakeups_total", "Times that a standby was woken by the seat ahead of it.");
    describe_counter!("hotseat_store_sessions_lost_total", "Sessions with the store that expired.");
    describe_counter!(
        "hotseat_evictions_total",
        "Nodes whose seats this node removed because their heartbeat stopped."
    );
    describe_counter!(WRONG_TOKENS, "Requests that came with a wrong token or password.");
    counter!(WRONG_TOKENS).absolute(0);
    counter!("hotseat_store_sessions_lost_total").absolute(0);
    counter!("hotseat_evictions_total").absolute(0);
    for group in node.groups() {
        for name in ["hotseat_terms_total", "hotseat_commits_total", "hotseat_standby_wakeups_total"] {
            counter!(name, "group" => group.name).absolute(0);
        }
        for reason in crate::runtime::TERM_END_LABELS {
            counter!("hotseat_terms_ended_total", "group" => group.name, "reason" => reason).absolute(0);
        }
    }
}

pub(super) fn render(node: &Node, gauges: &[Gauges]) -> String {
    let scrape = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&scrape, || {
        process();
        set_gauges(node, gauges);
    });
    RECORDER.get().map(PrometheusHandle::render).unwrap_or_default() + &scrape.handle().render()
}

/// If the program has a recorder of its own, gives it the gauges too, every few seconds.
pub(crate) fn feed_foreign_recorder(node: &Node, gauges: &[Gauges]) {
    if RECORDER.get().is_some() {
        return;
    }
    let (measured, gauges, mut previous) = (node.clone(), gauges.to_vec(), MetricsSnapshot::default());
    node.spawn(async move {
        while measured.until_stopping(tokio::time::sleep(FEED_EVERY)).await.is_some() {
            let scrape = MetricsSnapshot::default();
            metrics::with_local_recorder(&scrape, || set_gauges(&measured, &gauges));
            scrape.forward(&previous);
            previous = scrape;
        }
        MetricsSnapshot::default().forward(&previous);
    });
}

fn set_gauges(node: &Node, gauges: &[Gauges]) {
    describe_gauge!("hotseat_build_info", "Always 1, with the program's version as a label.");
    gauge!("hotseat_build_info", "version" => node.launch().version).set(1);
    store(node);
    // What the node last read of the cluster may be hours old while it is cut off.
    if node.store().is_connected() {
        cluster(node);
    }
    node.groups().iter().for_each(|group| workers(group));
    gauges.iter().for_each(|set| set(node));
}

fn process() {
    let process = metrics_process::collector::collect();
    let whole = |value: Option<u64>| value.map(|value| value as f64);
    for (name, help, value) in [
        ("process_resident_memory_bytes", "Resident memory.", whole(process.resident_memory_bytes)),
        ("process_virtual_memory_bytes", "Virtual memory.", whole(process.virtual_memory_bytes)),
        ("process_open_fds", "Open file descriptors.", whole(process.open_fds)),
        ("process_max_fds", "The limit on open file descriptors.", whole(process.max_fds)),
        ("process_threads", "Threads.", whole(process.threads)),
        ("process_start_time_seconds", "When the process started, in Unix time.", whole(process.start_time_seconds)),
    ] {
        if let Some(value) = value {
            describe_gauge!(name, help);
            gauge!(name).set(value);
        }
    }
    describe_counter!("process_cpu_seconds_total", "User and system CPU time, in whole seconds.");
    counter!("process_cpu_seconds_total").absolute(process.cpu_seconds_total.unwrap_or_default() as u64);
}

fn store(node: &Node) {
    describe_gauge!("hotseat_store_sessions", "This node's sessions with the store, by state.");
    let (sessions, healthy) = node.store().session_counts();
    gauge!("hotseat_store_sessions", "state" => "connected").set(healthy as f64);
    gauge!("hotseat_store_sessions", "state" => "disconnected").set((sessions - healthy) as f64);
}

fn cluster(node: &Node) {
    describe_gauge!("hotseat_tasks", "The whole cluster's tasks by state, as this node last read them.");
    describe_gauge!(
        "hotseat_tasks_without_standby",
        "Running tasks with no standby on another node, less those that runOn confines to one."
    );
    let tasks = node.status_poller().tasks();
    let mut groups: BTreeMap<&str, Vec<_>> = node.groups().iter().map(|group| (group.name, Vec::new())).collect();
    tasks.iter().for_each(|(_, task)| groups.entry(&task.group).or_default().push(task));
    for (group, tasks) in groups {
        for state in TaskState::ALL {
            let count = tasks.iter().filter(|task| task.state == state).count();
            gauge!("hotseat_tasks", "group" => group.to_owned(), "state" => state.as_str()).set(count as f64);
        }
        let exposed = tasks.iter().filter(|task| task.lacks_a_standby()).count();
        gauge!("hotseat_tasks_without_standby", "group" => group.to_owned()).set(exposed as f64);
    }
}

fn workers(group: &Group) {
    describe_gauge!("hotseat_workers", "This node's workers, by role.");
    describe_gauge!("hotseat_group_stuck", "1 while every thread of the group is blocked.");
    describe_gauge!("hotseat_group_lag", "The input that waits for this node's active tasks, in the group's own unit.");
    describe_gauge!("hotseat_task_lag", "The input that waits for a task, in its group's own unit.");
    describe_gauge!("hotseat_task_rate", "Items that a task does in a second.");
    describe_gauge!("hotseat_task_dead_letters", "Items that a task has set aside as unusable.");
    let (active, standby) = group.worker_counts();
    gauge!("hotseat_workers", "group" => group.name, "role" => "active").set(active as f64);
    gauge!("hotseat_workers", "group" => group.name, "role" => "standby").set(standby as f64);
    gauge!("hotseat_group_stuck", "group" => group.name).set(u8::from(group.is_stuck()));

    group.set_term_gauges();
    let mut reports = group.reports();
    let lag: f64 = reports.iter().filter_map(|(_, report)| report.lag).map(|lag| lag as f64).fold(0.0, |a, b| a + b);
    gauge!("hotseat_group_lag", "group" => group.name).set(lag);
    reports.sort_by_cached_key(|(task, report)| (Reverse(report.lag), task.clone()));
    for (task, report) in reports.into_iter().take(TASKS_WITH_SERIES) {
        for (name, value) in [
            ("hotseat_task_lag", report.lag.map(|lag| lag as f64)),
            ("hotseat_task_rate", report.rate),
            ("hotseat_task_dead_letters", report.dead_letters.map(|count| count as f64)),
        ] {
            if let Some(value) = value {
                gauge!(name, "group" => group.name, "task" => task.name().to_owned()).set(value);
            }
        }
    }
}
