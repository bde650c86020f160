//! Three nodes and a three-server ensemble under a seeded mix of faults, while they run whole and partitioned tasks, job
//! flows, a log alert and a notifier. `FAULTS` and `FAULT_SEED` set the length and the seed.

mod alerts;
mod cluster;
mod flows;
mod history;
mod unfenced;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::{Value, json};

use self::{
    alerts::Alerts,
    cluster::{Cluster, Fault},
    flows::Flows,
};
use super::lab::Lab;
use crate::support::{self, Hook, Node, eventually};

const NOTIFIER: &str = "ops";

/// Faults overlap within a round. Between rounds everything is mended, and every task must commit again.
const FAULTS_PER_ROUND: usize = 5;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn no_mix_of_faults_lets_a_stale_commit_in_or_loses_an_acknowledged_one() {
    survive("").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn no_mix_of_faults_breaks_a_guarantee_when_nodes_evict_each_other() {
    // On a busy machine, 600ms ends terms so often that the jobs never finish.
    survive("failover.detectAfter = '1500ms'").await;
}

async fn survive(settings: &str) {
    let (faults, seed) = (setting("FAULTS", Fault::ALL.len() as u64) as usize, setting("FAULT_SEED", 1));
    let began = Instant::now();
    let mut random = fastrand::Rng::with_seed(seed);
    let (lab, hook) = (Lab::new(), Hook::start().await);
    let (mut flows, mut alerts) = (Flows::new(&lab.scratch), Alerts::new(&lab.scratch));
    let settings = [settings, &hook.settings(NOTIFIER), &flows.settings(), &alerts.settings()].join("\n");
    let mut cluster = Cluster::start(lab, true, &settings).await;
    flows.define(&cluster.nodes).await;
    alerts.define(&cluster.nodes).await;
    let mut deck = Vec::new();
    for number in 1..=faults {
        // Dealt from a shuffled deck, so that a short run meets every kind.
        if deck.is_empty() {
            deck = Fault::ALL.to_vec();
            random.shuffle(&mut deck);
        }
        let (fault, target) = (deck.pop().unwrap(), random.usize(..3));
        println!("fault {number}, after {:.0?}: {fault:?} on {target}", began.elapsed());
        alerts.provoke();
        flows.trigger(&cluster.nodes[number % 3]).await;
        cluster.inject(fault, target).await;
        // How long a fault lasts is part of the fault: from a blip to more than a session.
        tokio::time::sleep(Duration::from_millis(random.choice([20, 100, 300, 800, 1_500, 3_500]).unwrap())).await;
        if number % FAULTS_PER_ROUND == 0 || number == faults {
            cluster.mend().await;
            flows.repeat_triggers(&cluster.nodes).await;
        }
    }

    let runs = flows.finished(&cluster.nodes[0]).await;
    alerts.until_all_fire(&cluster.nodes).await;
    cluster.pause().await;
    let (history, told) = (cluster.history().await, delivered(&cluster, &hook).await);
    println!("seed {seed}: {faults} faults, {history}, {} runs of jobs, {} notifications", runs.len(), told.len());
    let of_kind = |kind: &str| told.iter().filter(|it| it["kind"] == kind).cloned().collect::<Vec<_>>();
    let violations = [
        history.violations(),
        told_once_each(&of_kind("counted"), history.notified()),
        flows.violations(&runs, &of_kind("jobGaveUp")),
        alerts.violations(&of_kind("logAlert")),
    ];
    assert_eq!(violations.concat(), Vec::<String>::new());
}

/// Repeats a request until it is acknowledged, and returns the reply.
async fn insist(node: &Node, method: Method, path: &str, body: Option<Value>) -> Value {
    let call = async || node.call(method.clone(), path, body.clone()).await;
    eventually(&format!("{path} is acknowledged"), call, |(status, _)| *status == 200).await.1
}

/// Waits until every stored notification has been delivered. Returns them without their repeats, oldest first.
async fn delivered(cluster: &Cluster, hook: &Hook) -> Vec<Value> {
    let (node, tree, path) = (&cluster.nodes[0], cluster.tree().await, format!("/api/tasks/notifiers/{NOTIFIER}"));
    // After so long a storm, the notifier would wait minutes before its last message.
    insist(node, Method::POST, &format!("{path}/restart"), None).await;
    let waiting = async || {
        tree.0.sync("/").await.unwrap();
        (tree.children("/hotseat/notifications").await.len(), node.get(&path).await["checkpoint"].take())
    };
    let is_empty = |(queued, outbox): &(usize, Value)| {
        *queued == 0 && ["sending", "pending"].iter().all(|message| outbox[message]["notifications"] == json!([]))
    };
    eventually("every notification is delivered", waiting, is_empty).await;
    let mut told = hook.accepted();
    told.sort_by_cached_key(|it| it["id"].to_string());
    told.dedup_by(|a, b| a["id"] == b["id"] && a["count"] == b["count"]);
    told
}

/// Each of `subjects` must have been told under one id, and nothing else.
fn told_once_each(told: &[Value], mut subjects: BTreeSet<String>) -> Vec<String> {
    let extra = told.iter().filter(|it| !subjects.remove(it["subject"].as_str().unwrap()) || it["count"] != 1);
    let mut violations: Vec<_> = extra.map(|it| format!("told twice, or without its commit: {it}")).collect();
    violations.extend(subjects.iter().map(|subject| format!("the notification of commit {subject} was lost")));
    violations
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn the_same_check_fails_when_the_fence_is_switched_off() {
    let mut cluster = Cluster::start(Lab::new(), false, "").await;
    let mut targets = (0..3).cycle();
    let violations = async || {
        cluster.inject(Fault::DeleteSeatsOfASlowNode, targets.next().unwrap()).await;
        cluster.mend().await;
        cluster.history().await.violations()
    };
    let is_stale = |violation: &String| violation.contains("stale commit");
    support::eventually("a stale commit is caught", violations, |violations| violations.iter().any(is_stale)).await;
}
