//! Drains, stops, crashes, lost connections and upgrades: none may cost a run that has not started.

use std::collections::BTreeSet;

use rustix::process::Signal;
use zookeeper_client::{Acls, CreateMode};

use super::{
    cluster::{member, pair},
    *,
};
use crate::support::{Fault, Proxy, Tree, shared_zookeeper, until};

/// A node whose handler `note` adds the run's id to the file `started`, and then waits while the file `hold` exists.
fn noting(scratch: &Scratch, name: &str, zookeeper: &str) -> NodeBuilder {
    let script =
        format!("cd {:?}; echo $JOB_RUN_ID >>started; while test -e hold; do sleep 0.05; done", scratch.path());
    member(scratch, name, zookeeper).settings(&format!("executors.commands.note = {}", json!(["sh", "-c", script])))
}

fn started(scratch: &Scratch) -> Vec<u64> {
    fs::read_to_string(scratch.join("started")).unwrap_or_default().lines().map(|id| id.parse().unwrap()).collect()
}

/// Returns the runs.
async fn each_succeeds_once(node: &Node, scratch: &Scratch, acknowledged: &[u64]) -> Vec<Value> {
    let have_ended =
        |runs: &[Value]| runs.len() >= acknowledged.len() && runs.iter().all(|run| run["endedAt"].is_string());
    let runs = runs_where(node, "job", "all have ended", have_ended).await;
    assert!(runs.iter().all(|run| run["state"] == "succeeded"), "{runs:#?}");
    let (started, distinct) = (started(scratch), BTreeSet::from_iter(started(scratch)));
    assert!(started.len() == distinct.len() && acknowledged.iter().all(|id| distinct.contains(id)));
    runs
}

async fn trigger_many(node: &Node, count: usize) -> Vec<u64> {
    futures_util::future::join_all((0..count).map(|_| trigger(node, "job"))).await
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_node_that_drains_and_stops_takes_no_more_runs_and_finishes_those_it_has() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let (node, mut leaving) = pair(|name| noting(&scratch, name, &zookeeper)).await;
    await_executors(&node, 2).await;
    node.put("jobs/job", json!({ "app": "hotseat", "handler": "note", "routing": "roundRobin" })).await;
    let hold = scratch.write("hold", "");
    let mut runs = trigger_many(&node, 30).await;
    until("each node has begun one", async || started(&scratch).len() == 2).await;

    let impatient = node.cli(&["node", "drain", &leaving.name, "--timeout", "2s"]).await;
    assert!(impatient.stderr.contains("runs of jobs that have not ended"), "{}", impatient.stderr);
    until("it is listed as draining", async || node.cli(&["executors"]).await.ok().contains("draining")).await;
    runs.extend(trigger_many(&node, 30).await);
    leaving.process.signal(Signal::TERM);
    // Longer than the five seconds that a stop allows beside the grace.
    let signalled = std::time::Instant::now();
    until("much of its grace is over", async || signalled.elapsed().as_secs() >= 6).await;
    fs::remove_file(hold).unwrap();
    assert!(leaving.process.exit().await.success());
    let runs = each_succeeds_once(&node, &scratch, &runs).await;
    assert_eq!(runs.iter().filter(|run| run["executor"] == format!("{}/executor/", leaving.url)).count(), 1);
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_drain_ends_once_the_nodes_runs_have_ended() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let (node, leaving) = pair(|name| noting(&scratch, name, &zookeeper)).await;
    await_executors(&node, 2).await;
    node.put("jobs/job", json!({ "app": "hotseat", "handler": "note", "routing": "roundRobin" })).await;
    let hold = scratch.write("hold", "");
    let runs = trigger_many(&node, 30).await;
    until("each node has begun one", async || started(&scratch).len() == 2).await;

    let drain = async || node.call(reqwest::Method::POST, &format!("/api/nodes/{}/drain", leaving.name), None).await.1;
    until("only its runs are left", async || drain().await["leaving"] == 1).await;
    fs::remove_file(hold).unwrap();
    node.cli(&["node", "drain", &leaving.name]).await.ok();
    drop(leaving);
    each_succeeds_once(&node, &scratch, &runs).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn during_a_deploy_runs_go_only_to_the_nodes_that_have_their_handler() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let behind = member(&scratch, "a", &zookeeper).settings("executors.commands.other = ['true']");
    let (node, _deployed) = tokio::join!(behind.start(), noting(&scratch, "b", &zookeeper).start());
    node.put("jobs/job", json!({ "app": "hotseat", "handler": "note", "routing": "roundRobin" })).await;
    each_succeeds_once(&node, &scratch, &trigger_many(&node, 4).await).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_node_that_has_left_the_cluster_gets_no_run() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let (node, frozen) = pair(|name| noting(&scratch, name, &zookeeper)).await;
    await_executors(&node, 2).await;
    node.put("jobs/job", json!({ "app": "hotseat", "handler": "note", "routing": "roundRobin" })).await;
    frozen.process.signal(Signal::STOP);
    await_executors(&node, 1).await;
    each_succeeds_once(&node, &scratch, &trigger_many(&node, 4).await).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn dropped_connections_and_an_admins_crash_during_sends_lose_no_run_and_start_none_twice() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let (server, chroot) = zookeeper.split_once('/').unwrap();
    let (to_store, port) = (Proxy::start(server).await, free_port());
    let to_executor = Proxy::start(&format!("127.0.0.1:{port}")).await;
    let zookeeper_by_proxy = format!("{}/{chroot}", to_store.address);
    let (mut active, survivor) = pair(|name| member(&scratch, name, &zookeeper_by_proxy)).await;
    let executor = noting(&scratch, "executor", &zookeeper).port(port);
    let _executor = executor.settings(&format!("advertise = 'http://{}'", to_executor.address)).start().await;
    survivor.put("jobs/job", json!({ "app": "hotseat", "handler": "note", "concurrency": 5 })).await;
    to_executor.set(Fault::Delay(std::time::Duration::from_millis(40)));
    let runs = trigger_many(&survivor, 200).await;

    for round in 1..=6 {
        until("runs are flowing", async || started(&scratch).len() >= round * 20).await;
        if round % 2 == 0 { to_store.cut() } else { to_executor.cut() }
    }
    let task = survivor.task_where("jobs/admin", "it is running", |task| task["state"] == "running").await;
    assert!(task["lastError"].is_null(), "{task}");
    // Whatever it sends now arrives, but is never answered.
    to_executor.set(Fault::Deaf);
    runs_where(&survivor, "job", "some are on their way", |runs| {
        runs.iter().any(|run| run["state"] == "sending" || run["state"] == "unknown")
    })
    .await;
    active.process.kill();
    to_executor.set(Fault::None);
    each_succeeds_once(&survivor, &scratch, &runs).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_newer_nodes_message_is_kept_and_nothing_new_is_written_while_an_older_node_lives() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let node = noting(&scratch, "a", &zookeeper).start().await;
    node.put("jobs/job", json!({ "app": "hotseat", "handler": "note" })).await;
    let tree = Tree::connect(&zookeeper).await;
    let run = json!({
        "id": 7, "job": "job", "state": "queued", "cause": "trigger", "param": "", "origin": 7, "attempt": 1,
        "createdAt": "2020-01-01T00:00:00Z",
    });
    let entry = "/hotseat/dispatch/inbox/1";
    tree.put(entry, &json!([{ "snooze": { "run": 7 } }, { "trigger": run }]).to_string()).await;
    each_succeeds_once(&node, &scratch, &[7]).await;
    assert_eq!(tree.get(entry).await.unwrap(), r#"[{"snooze":{"run":7}}]"#);
    node.task_where("jobs/admin", "it says so", |task| task.to_string().contains("from a newer hotseat")).await;

    // What a node of the first release writes.
    let old = json!({ "node": "old", "host": "h", "pid": 1, "address": node.url, "version": "0.1.0" }).to_string();
    tree.0
        .create("/hotseat/nodes/old", old.as_bytes(), &CreateMode::Ephemeral.with_acls(Acls::anyone_all()))
        .await
        .unwrap();
    let flow = json!({ "app": "hotseat", "handler": "note", "concurrency": 2 });
    until("a new key is refused", async || {
        node.call(Method::PUT, "/api/jobs/other", Some(flow.clone())).await.0 == 422
    })
    .await;
    node.cli(&["job", "trigger", "job", "--delay", "1h"]).await.refused(1, &["node `old` runs an older hotseat"]);
    node.cli(&["job", "trigger", "job", "--wait"]).await.ok();
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_trigger_is_refused_while_the_admin_says_that_its_queue_is_full() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let node = noting(&scratch, "a", &zookeeper).start().await;
    node.put("jobs/job", json!({ "app": "hotseat", "handler": "note" })).await;
    node.cli(&["job", "trigger", "job", "--wait"]).await.ok();
    let full = json!({ "all": null, "jobs": { "job": "job has 60000 open runs" } }).to_string();
    Tree::connect(&zookeeper).await.put("/hotseat/dispatch/full", &full).await;
    let send = async || node.call(Method::POST, "/api/jobs/job/trigger", None).await;
    let (_, reply) = eventually("it is refused", send, |(status, _)| *status == 429).await;
    assert!(reply["error"].as_str().unwrap().contains("the queue is full: job has 60000"));
}
