//! `failover.detectAfter`, one fault at a time. The sessions are so long that only an eviction can move a task in time.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::lab::{Lab, is_led_by, seats_of};
use crate::support::{Fault, Node, NodeBuilder, Proxy, Tree, ZooKeeper, shared_zookeeper, until};

/// Long enough that a busy machine evicts nobody by itself.
const DETECT: &str = "failover.detectAfter = '3s'";

fn node(lab: &Lab, name: &str, zookeeper: &str) -> NodeBuilder {
    lab.node_on(name, zookeeper, "40s").settings(DETECT)
}

/// Node `a` leads through a proxy, and `b` stands by on a sound link.
async fn pair_behind_proxy(lab: &Lab) -> (Node, Node, Proxy, Tree) {
    let zookeeper = shared_zookeeper();
    let (host, chroot) = zookeeper.split_once('/').unwrap();
    let proxy = Proxy::start(host).await;
    Tree::connect(host).await.put(&format!("/{chroot}/ledger"), "").await;
    let a = node(lab, "a", &format!("{}/{chroot}", proxy.address));
    let (a, b) = lab.pair(a, node(lab, "b", &zookeeper), json!({"ledger": "/ledger"})).await;
    (a, b, proxy, Tree::connect(&zookeeper).await)
}

async fn assert_evicted_and_back(lab: &Lab, a: &Node, b: &Node) {
    b.task_where("probe/t", "a queues again", |task| seats_of(task, "a") == 2 && is_led_by(task, "b")).await;
    assert_eq!(b.metric("hotseat_evictions_total", &[]).await, 1.0);
    assert_eq!(a.metric("hotseat_store_sessions_lost_total", &[]).await, 0.0);
    until("a is listed again", async || b.get("/api/nodes").await[1].is_object()).await;
    lab.assert_nothing_lost_or_doubled();
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_node_that_loses_either_direction_stops_before_its_successor_starts() {
    for fault in [Fault::Deaf, Fault::BlackHole] {
        let lab = Lab::new();
        let (a, b, proxy, _) = pair_behind_proxy(&lab).await;
        proxy.set(fault);
        let began = lab.event("b leads", |event| event.node == "b").await;
        let last_of_a = lab.events(|event| event.node == "a").pop().unwrap();
        assert!(last_of_a.event == "gone" && last_of_a.at < began.at, "{last_of_a:?}, {began:?}");
        proxy.set(Fault::None);
        assert_evicted_and_back(&lab, &a, &b).await;
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_node_that_thaws_in_mid_commit_is_refused_and_its_standbys_queue_again() {
    let lab = Lab::new();
    let (a, b, proxy, tree) = pair_behind_proxy(&lab).await;
    b.put("tasks/probe/theirs", json!({"act": "idle", "runOn": ["b"]})).await;
    b.task_where("probe/theirs", "b leads", |task| is_led_by(task, "b")).await;
    b.put("tasks/probe/theirs", json!({"act": "idle"})).await;
    b.task_where("probe/theirs", "a stands by", |task| seats_of(task, "a") == 2).await;
    // The commit that a sends next waits in the proxy until a has thawed.
    proxy.set(Fault::BlackHole);
    tokio::time::sleep(Duration::from_millis(300)).await;
    a.process.signal(Signal::STOP);
    let began = lab.event("b leads", |event| event.node == "b").await;
    a.process.signal(Signal::CONT);
    proxy.set(Fault::None);

    assert_evicted_and_back(&lab, &a, &b).await;
    b.task_where("probe/theirs", "a stands by again", |task| seats_of(task, "a") == 2).await;
    let late = format!("{}-{}-", lab.events(|event| event.node == "a")[0].epoch, began.count + 1);
    assert!(!tree.children("/ledger").await.iter().any(|entry| entry.starts_with(&late)));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_node_without_the_setting_is_never_evicted() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let (a, b) = lab.pair(lab.node_on("a", &zookeeper, "40s"), node(&lab, "b", &zookeeper), json!({})).await;
    let c = node(&lab, "c", &zookeeper).start().await;
    b.task_where("probe/t", "c stands by", |task| seats_of(task, "c") == 2).await;
    a.process.signal(Signal::STOP);
    c.process.signal(Signal::STOP);
    let task = b.task_where("probe/t", "c is evicted", |task| seats_of(task, "c") == 0).await;
    assert!(is_led_by(&task, "a"));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_stall_of_the_ensemble_and_a_change_of_its_leader_evict_nobody() {
    let lab = Lab::new();
    let mut servers = ZooKeeper::ensemble(&lab.scratch).await;
    let connect = servers.iter().map(|server| &*server.address).collect::<Vec<_>>().join(",");
    let (a, b) = lab.pair(node(&lab, "a", &connect), node(&lab, "b", &connect), json!({})).await;
    let lapses = async || a.metric("hotseat_terms_ended_total", &["lease_lapsed"]).await;

    // A leader that waits for its disk acknowledges nothing, as do servers that are frozen.
    servers.iter().for_each(|server| server.process.signal(Signal::STOP));
    until("a's worker stops", async || lapses().await > 0.0).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    servers.iter().for_each(|server| server.process.signal(Signal::CONT));
    lab.next_commit_on("a").await;

    for server in &mut servers {
        if server.ask("srvr").await.contains("Mode: leader") {
            server.process.kill();
            break;
        }
    }
    let count = lab.next_commit_on("a").await.count;
    lab.event("a commits for longer than the period", |event| event.count > count + 60).await;
    assert!(lab.events(|event| event.node == "b").is_empty());
    assert_eq!(a.metric("hotseat_evictions_total", &[]).await + b.metric("hotseat_evictions_total", &[]).await, 0.0);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn an_eviction_that_was_interrupted_is_finished_by_a_peer() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let (a, b) = lab.pair(lab.node_on("a", &zookeeper, "40s"), node(&lab, "b", &zookeeper), json!({})).await;
    let owner = b.get("/api/nodes").await[0]["owner"].as_str().unwrap().to_owned();
    a.process.signal(Signal::STOP);
    let mark = r#"{"detectAfter": "1s", "evicted": true}"#;
    Tree::connect(&zookeeper).await.put(&format!("/hotseat/heartbeats/{owner}"), mark).await;
    let waited = std::time::Instant::now();
    lab.event("b leads", |event| event.node == "b").await;
    assert!(waited.elapsed() < Duration::from_secs(30), "it took the session's expiry");
}
