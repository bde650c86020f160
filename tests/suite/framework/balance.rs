//! Spreading tasks over nodes, and taking them off one.

use std::collections::BTreeMap;

use serde_json::json;
use zookeeper_client as zk;

use super::lab::Lab;
use crate::support::{Node, NodeBuilder, Tree, eventually, shared_zookeeper, until};

const TASKS: usize = 60;

fn node(lab: &Lab, name: &str, zookeeper: &str, settle_after: &str) -> NodeBuilder {
    let settings = format!("balance.after = '{settle_after}'\nzookeeper.sessionTimeout = '40s'");
    lab.node(name).args(&["-z", zookeeper]).settings(&settings)
}

async fn start_with_tasks(lab: &Lab, zookeeper: &str) -> Node {
    start_with(lab, zookeeper, json!({"act": "idle"})).await
}

async fn start_with(lab: &Lab, zookeeper: &str, table: serde_json::Value) -> Node {
    let tasks: serde_json::Map<_, _> = (0..TASKS).map(|n| (format!("t{n}"), lab.task(table.clone()))).collect();
    let tasks = lab.scratch.write("tasks.json", json!({"tasks": {"probe": tasks}}).to_string());
    let first = node(lab, "a", zookeeper, "0s").args(&["--apply", &tasks]).start().await;
    led(&first, &[("a", TASKS)]).await;
    first
}

fn shares(nodes: &[&'static str]) -> Vec<(&'static str, usize)> {
    nodes.iter().map(|node| (*node, TASKS / nodes.len())).collect()
}

/// Waits until each node leads just so many tasks.
async fn led(node: &Node, wanted: &[(&str, usize)]) {
    let leaders = async || {
        let mut counts = BTreeMap::new();
        for task in node.get("/api/tasks").await.as_array().into_iter().flatten() {
            *counts.entry(task["active"]["node"].as_str().unwrap_or("nobody").to_owned()).or_insert(0) += 1;
        }
        counts
    };
    eventually("the tasks settle", leaders, |counts| {
        counts.iter().map(|(node, count)| (&**node, *count)).eq(wanted.iter().copied())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_joining_node_gets_its_share_and_few_other_tasks_move() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let a = start_with_tasks(&lab, &zookeeper).await;
    let _b = node(&lab, "b", &zookeeper, "0s").start().await;
    let of_two = shares(&["a", "b"]);
    led(&a, &of_two).await;
    let terms = async |count| {
        eventually(
            "the terms are in the journal",
            async || lab.events(|event| event.event == "began"),
            |terms| terms.len() >= count,
        )
        .await
    };
    let before = terms(TASKS + of_two[1].1).await.len();

    let _c = node(&lab, "c", &zookeeper, "0s").start().await;
    let of_three = shares(&["a", "b", "c"]);
    led(&a, &of_three).await;
    let moves: Vec<_> = terms(before + of_three[2].1).await.into_iter().skip(before).map(|term| term.node).collect();
    let to_c = moves.iter().filter(|node| *node == "c").count();
    assert!(to_c == TASKS / 3 && moves.len() <= to_c + 6, "{moves:?}");
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn tasks_are_spread_again_after_an_outage_of_their_sink_and_a_deploy() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let a = start_with(&lab, &zookeeper, json!({"act": {"failWhile": lab.scratch.join("down")}})).await;
    let mut nodes =
        [a, node(&lab, "b", &zookeeper, "0s").start().await, node(&lab, "c", &zookeeper, "0s").start().await];
    led(&nodes[0], &shares(&["a", "b", "c"])).await;

    let down = lab.scratch.write("down", "");
    for node in &nodes {
        until("tasks fail until they yield", async || {
            node.metric("hotseat_terms_ended_total", &["failed"]).await > 90.0
        })
        .await;
    }
    std::fs::remove_file(down).unwrap();
    for node in &mut nodes {
        node.cli(&["node", "drain", &node.name]).await.ok();
        node.stop().await;
        node.restart().await;
    }
    led(&nodes[0], &shares(&["a", "b", "c"])).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn status_says_why_a_task_is_misplaced_and_a_rebalance_sends_it_home() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let a = start_with_tasks(&lab, &zookeeper).await;
    let _b = node(&lab, "b", &zookeeper, "0s").start().await;
    led(&a, &shares(&["a", "b"])).await;
    let home = a.get("/api/tasks/probe/t0").await["active"]["node"].as_str().unwrap().to_owned();
    a.task_where("probe/t0", "it has a standby", |task| task["workers"][3].is_object()).await;
    a.cli(&["task", "handover", "probe/t0"]).await.ok();
    a.task_where("probe/t0", "it has moved", |task| task["misplaced"].is_string() && task["workers"][3].is_object())
        .await;
    let status = a.cli(&["status"]).await.ok();
    assert!(status.contains(&format!("probe/t0: it belongs on node {home}, but it was handed over")), "{status}");

    assert_eq!(a.cli(&["node", "rebalance"]).await.ok(), "moving probe/t0\n");
    a.task_where("probe/t0", "it is home", |task| task["active"]["node"] == *home && task["misplaced"].is_null()).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_node_that_refuses_tasks_is_no_standby_and_is_handed_none_until_it_is_upgraded() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let a = start_with(&lab, &zookeeper, json!({"act": "idle", "invalidOn": "b"})).await;
    let mut b = node(&lab, "b", &zookeeper, "0s").start().await;
    let all_refused = async || a.cli(&["status"]).await.ok().matches("node b refuses it: invalid").count() == TASKS;
    until("b refuses them all", all_refused).await;
    assert_eq!(b.metric("hotseat_workers", &[]).await, 0.0);
    until("they lack a standby", async || a.metric("hotseat_tasks_without_standby", &[]).await == TASKS as f64).await;

    let drained = a.cli(&["node", "drain", "a"]).await;
    assert_eq!((drained.status, drained.stderr.matches(" stays").count()), (0, TASKS), "{drained:?}");
    a.cli(&["node", "undrain", "a"]).await.ok();
    assert_eq!(a.metric("hotseat_terms_ended_total", &[]).await, 0.0);

    lab.scratch.write("b/upgraded", "");
    b.stop().await;
    b.restart().await;
    led(&a, &shares(&["a", "b"])).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_drained_node_takes_back_a_task_that_the_others_come_to_refuse() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let node = |name| lab.node_on(name, &zookeeper, "40s");
    let (a, _b) = lab.pair(node("a"), node("b"), json!({"act": "idle"})).await;
    a.cli(&["node", "drain", "a"]).await.ok();
    a.put("tasks/probe/t", json!({"act": "idle", "invalidOn": "b"})).await;
    led(&a, &[("a", 1)]).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_node_that_keeps_crashing_is_handed_nothing() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let a = start_with_tasks(&lab, &zookeeper).await;
    let b = node(&lab, "b", &zookeeper, "3s").supervised().start().await;
    let standby = async || b.metric("hotseat_workers", &["standby"]).await == 2.0 * TASKS as f64;
    for _ in 0..4 {
        let child = b.process.child().unwrap();
        rustix::process::kill_process(child, rustix::process::Signal::KILL).unwrap();
        until("b is restarted", async || b.process.child().is_some_and(|new| new != child) && b.is_ready().await).await;
    }
    until("b stands by", standby).await;

    // By the time that a newer node has its share, b would have had its own but for its crashes.
    let _c = node(&lab, "c", &zookeeper, "4s").start().await;
    led(&a, &shares(&["a", "c"])).await;
    assert!(standby().await);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_task_that_one_node_finds_invalid_runs_on_another_and_stays_there() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let b = node(&lab, "b", &zookeeper, "0s").start().await;
    let tree = Tree::connect(&zookeeper).await;
    for task in 0..8 {
        tree.put(&format!("/hotseat/tasks/probe/t{task}"), r#"{"act": "idle", "invalidOn": "b"}"#).await;
        b.task_where(&format!("probe/t{task}"), "b refuses it", |task| task["state"] == "failed").await;
    }
    let a = node(&lab, "a", &zookeeper, "0s").start().await;
    led(&a, &[("a", 8)]).await;
    until("status says why", async || a.cli(&["status"]).await.ok().matches("but that node refuses it").count() == 4)
        .await;
    assert_eq!(b.metric("hotseat_terms_total", &[]).await, 0.0);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_drain_is_not_done_while_a_task_runs_nowhere() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let a = start_with_tasks(&lab, &zookeeper).await;
    let b = node(&lab, "b", &zookeeper, "1h").start().await;
    until("b stands by", async || b.metric("hotseat_workers", &["standby"]).await == 2.0 * TASKS as f64).await;
    b.process.signal(rustix::process::Signal::STOP);
    a.cli(&["node", "drain", "a", "--timeout", "2s"]).await.refused(1, &["still draining", "do not run elsewhere yet"]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn draining_moves_what_can_move_and_undraining_brings_it_back() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let a = start_with_tasks(&lab, &zookeeper).await;
    a.put("tasks/probe/local", json!({"act": "idle", "runOn": ["a"]})).await;
    let b = node(&lab, "b", &zookeeper, "1h").start().await;
    until("b stands by", async || b.metric("hotseat_workers", &["standby"]).await == 2.0 * TASKS as f64).await;

    let drained = b.cli(&["node", "drain", "a"]).await;
    assert!(drained.stderr.contains("probe/local stays"), "{drained:?}");
    assert_eq!(drained.ok(), "drained a\n");
    led(&b, &[("a", 1), ("b", TASKS)]).await;
    assert!(b.cli(&["node", "list"]).await.ok().contains("draining"));
    b.cli(&["node", "drain", "aa"]).await.refused(2, &["did you mean `a`?"]);

    b.cli(&["node", "undrain", "a"]).await.ok();
    until("a stands by", async || a.metric("hotseat_workers", &[]).await == 2.0 * (TASKS + 1) as f64).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn neither_a_drain_nor_a_rebalance_hands_a_task_to_a_node_of_the_first_release() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let (a, tree) = (start_with_tasks(&lab, &zookeeper).await, Tree::connect(&zookeeper).await);
    // Such a node stands by for every task, and learns whether it can run one only when it leads.
    let old = json!({"node": "old", "version": "0.1.0", "groups": ["probe"], "settled": true}).to_string();
    tree.put("/hotseat/nodes/0123456789ab", &old).await;
    let sequential = zk::CreateMode::EphemeralSequential.with_acls(zk::Acls::anyone_all());
    for task in 0..TASKS {
        tree.0.create(&format!("/hotseat/seats/probe/t{task}/0123456789ab-"), b"{}", &sequential).await.unwrap();
    }
    until("a sees it", async || a.cli(&["status"]).await.ok().contains("that node runs an older release")).await;
    assert_eq!(a.cli(&["node", "rebalance"]).await.stdout.matches("moving").count(), 0);
    let drained = a.cli(&["node", "drain", "a"]).await;
    assert_eq!((drained.status, drained.stderr.matches(" stays").count()), (0, TASKS), "{drained:?}");
    assert_eq!(a.metric("hotseat_terms_ended_total", &[]).await, 0.0);

    // The old node is next in each queue, and gives way to the successor that the record names.
    let b = node(&lab, "b", &zookeeper, "1h").start().await;
    let nodes = eventually("b is listed", async || b.get("/api/nodes").await, |nodes| nodes[1]["node"] == "b").await;
    let owner = &nodes[1]["owner"];
    let record = async || tree.get("/hotseat/checkpoints/probe/t0").await.unwrap();
    eventually("b is named", record, |record| record.contains(&format!(r#""successor":{owner}"#))).await;
}
