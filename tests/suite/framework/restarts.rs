//! Stopping a node and starting it again.

use rustix::process::Signal;
use serde_json::json;

use super::lab::Lab;
use crate::support::{Node, Tree, shared_zookeeper, until};

async fn text(node: &Node, note: &str) -> serde_json::Value {
    node.get(&format!("/api/notes/{note}")).await["definition"]["text"].clone()
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_restart_stores_only_what_has_changed_in_its_file() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let write = |third| {
        lab.scratch.write(
            "notes.toml",
            format!("notes.edited.text = '1'\nnotes.gone.text = '1'\nnotes.third.text = '{third}'"),
        )
    };
    let node = |name| lab.node_on(name, &zookeeper, "40s").args(&["--apply", &write(1)]);
    let mut a = node("a").start().await;
    a.put("notes/edited", json!({"text": "2"})).await;
    // It has never applied the file, but the history shows that the file is out of date.
    node("b").start().await.stop().await;
    assert_eq!(text(&a, "edited").await, "2");

    assert_eq!(a.call(reqwest::Method::DELETE, "/api/notes/gone", None).await.0, 200);
    for third in [2, 1] {
        write(third);
        a.restart().await;
        let texts = [text(&a, "edited").await, text(&a, "gone").await, text(&a, "third").await];
        assert_eq!(json!(texts), json!(["2", null, third.to_string()]));
    }
    until("it says so", async || a.process.output().contains("notes/edited has since been changed")).await;
}

#[tokio::test]
async fn a_second_signal_ends_a_node_whose_worker_does_not_stop() {
    for supervised in [false, true] {
        let lab = Lab::new();
        let node = lab.node("a").settings("worker.stopGrace = '1h'");
        let mut node = if supervised { node.supervised() } else { node }.start().await;
        node.put("tasks/probe/t", lab.task(json!({"act": "ignoreStop"}))).await;
        lab.event("it runs", |event| event.event == "began").await;
        until("it exits", async || {
            node.process.signal(Signal::TERM);
            node.process.has_exited()
        })
        .await;
        assert_eq!(node.process.exit().await.code(), Some(1));
        assert!(node.process.output().contains("a second time"));
    }
}

#[tokio::test]
async fn a_pause_leaves_the_history_as_it_was_and_is_no_conflict_for_an_editor() {
    let lab = Lab::new();
    let node = lab.node("a").start().await;
    for label in ["first", "second"] {
        node.put("tasks/probe/t", json!({"act": "idle", "label": label})).await;
    }
    let history = node.get("/api/history/tasks/probe/t").await;
    for action in ["pause", "resume", "pause"] {
        node.cli(&["task", action, "probe/t"]).await.ok();
        assert_eq!(node.get("/api/history/tasks/probe/t").await, history);
    }
    let save = async |label: &str| {
        let request = node.request(reqwest::Method::PUT, "/api/tasks/probe/t").bearer_auth(crate::support::TOKEN);
        let request = request.header("If-Match", history[0]["revision"].to_string());
        request.json(&json!({"act": "idle", "label": label})).send().await.unwrap().status()
    };
    assert_eq!([save("third").await, save("fourth").await], [200, 409]);
    let edited = node.get("/api/history/tasks/probe/t").await;
    assert_eq!(edited.as_array().unwrap()[1..], history.as_array().unwrap()[..]);
    assert_eq!(edited[0]["definition"]["paused"], true);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_task_without_a_term_has_no_lag_and_a_lost_term_ends_when_its_node_was_lost() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let (mut a, b) =
        (lab.node_on("a", &zookeeper, "3s").start().await, lab.node_on("b", &zookeeper, "40s").start().await);
    b.put("tasks/probe/t", json!({"act": "idle", "label": "gauge", "runOn": ["a"]})).await;
    let has_lag = async || b.task_where("probe/t", "it reports", |task| task["lag"] == 7).await;
    has_lag().await;
    assert_eq!(a.metric("probe_idling", &[r#"task="t""#]).await, 1.0);
    b.cli(&["task", "pause", "probe/t"]).await.ok();
    let paused = b.task_where("probe/t", "it has stopped", |task| task["active"].is_null()).await;
    assert!(paused["lag"].is_null() && !a.metrics().await.contains("probe_idling"), "{paused}");
    b.cli(&["task", "resume", "probe/t"]).await.ok();
    let epoch = has_lag().await["active"]["epoch"].clone();

    a.process.kill();
    let lost =
        b.task_where("probe/t", "its node is lost", |task| task["terms"][0]["reason"] == "its node was lost").await;
    assert!(lost["lag"].is_null() && lost["terms"][0]["epoch"] == epoch, "{lost}");
    let found_lost = jiff::Timestamp::now();
    a.restart().await;
    let term = &has_lag().await["terms"][0];
    assert!(term["epoch"] == epoch && term["until"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() < found_lost);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_task_keeps_its_checkpoint_when_its_znodes_are_copied_one_by_one() {
    let (lab, old, new) = (Lab::new(), shared_zookeeper(), shared_zookeeper());
    let mut a = lab.node_on("a", &old, "40s").start().await;
    a.put("tasks/probe/t", lab.task(json!({}))).await;
    lab.next_commit_on("a").await;
    a.stop().await;
    let (host, chroot) = new.split_once('/').unwrap();
    let (from, to) = (Tree::connect(&old).await, Tree::connect(host).await);
    for path in ["/hotseat/checkpoints/probe/t", "/hotseat/tasks/probe/t"] {
        to.put(&format!("/{chroot}{path}"), &from.get(path).await.unwrap()).await;
    }
    let _b = lab.node_on("b", &new, "40s").start().await;
    lab.next_commit_on("b").await;
    lab.assert_nothing_lost_or_doubled();
}
