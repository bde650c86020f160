//! A worker that misbehaves harms only its own task, or at worst its own group.

use serde_json::json;

use super::lab::{Lab, is_led_by, reasons, seats_of};
use crate::support::{shared_zookeeper, until};

#[tokio::test]
async fn a_failure_or_a_panic_is_reported_and_retried_with_growing_delays() {
    let lab = Lab::new();
    let node = lab.node("a").start().await;
    for (act, error) in [("fail", "told to fail"), ("panic", "panicked: told to panic")] {
        node.put(&format!("tasks/probe/{act}"), lab.task(json!({"act": act}))).await;
        let task = node.task_where(&format!("probe/{act}"), "four failures", |task| reasons(task).len() >= 4).await;
        assert_eq!(task["lastError"], error);
        let starts = lab.events(|event| event.task == act && event.event == "began");
        assert!(starts[3].at - starts[2].at >= 0.6, "the third delay is at least three quarters of 800 ms");
    }
    node.put("tasks/probe/fail", lab.task(json!({}))).await;
    node.task_where("probe/fail", "it recovers", |task| task["state"] == "running" && task["lastError"].is_null())
        .await;
}

#[tokio::test]
async fn a_permanent_failure_parks_the_task_until_it_is_restarted_or_edited() {
    let lab = Lab::new();
    let mut node = lab.node("a").start().await;
    node.put("tasks/probe/t", lab.task(json!({"act": "park"}))).await;
    let task = node.task_where("probe/t", "it parks", |task| task["state"] == "failed").await;
    assert_eq!(task["lastError"], "told to park");

    node.restart().await;
    node.task_where("probe/t", "it has seats again", |task| seats_of(task, "a") == 2).await;
    node.cli(&["task", "restart", "probe/t"]).await.ok();
    node.task_where("probe/t", "it parks again", |task| task["state"] == "failed" && reasons(task).len() > 1).await;
    node.put("tasks/probe/t", lab.task(json!({"label": "mended"}))).await;
    lab.next_commit_on("a").await;
    assert_eq!(lab.events(|event| event.event == "began" && event.label.is_empty()).len(), 2);
}

#[tokio::test]
async fn a_worker_that_ignores_a_stop_is_dropped_after_the_grace_period() {
    let lab = Lab::new();
    let mut node = lab.node("a").settings("worker.stopGrace = '300ms'").start().await;
    node.put("tasks/probe/t", lab.task(json!({"act": "ignoreStop"}))).await;
    lab.event("it runs", |event| event.event == "began").await;
    node.stop().await;
    assert_eq!(lab.journal().last().unwrap().event, "gone");
    assert!(node.process.output().contains("did not stop within 300ms"));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_handover_that_comes_while_the_worker_is_stopping_is_carried_out() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let node = |name| lab.node_on(name, &zookeeper, "40s").settings("worker.stopGrace = '3s'");
    let table = |label| json!({"act": "ignoreStop", "onlyOn": "a", "label": label});
    let (a, _b) = lab.pair(node("a"), node("b"), table("first")).await;
    a.put("tasks/probe/t", lab.task(table("second"))).await;
    a.cli(&["task", "handover", "probe/t"]).await.ok();
    lab.next_commit_on("b").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn repeated_failure_yields_the_task_to_another_node() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let node = |name| lab.node_on(name, &zookeeper, "40s");
    let (_a, b) = lab.pair(node("a"), node("b"), json!({"act": "fail", "onlyOn": "a"})).await;
    lab.next_commit_on("b").await;
    assert!(lab.events(|event| event.node == "a" && event.event == "began").len() >= 3);
    b.task_where("probe/t", "a stands by", |task| seats_of(task, "a") == 2 && task["lastError"].is_null()).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn blocked_threads_cost_their_task_or_group_its_seats_and_nothing_else() {
    for (threads, cause) in [(1, "blocked its thread"), (2, "every thread of its group was blocked")] {
        let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
        let a = lab.node_on("a", &zookeeper, "40s").settings("worker.stuckAfter = '3s'\nworker.threadsPerGroup = 2");
        let (a, b) = lab.pair(a, lab.node_on("b", &zookeeper, "40s"), json!({})).await;
        a.put("tasks/other/t", lab.task(json!({"runOn": ["a"], "label": "bystander"}))).await;
        let act = json!({"block": {"threads": threads, "until": lab.scratch.join("release")}});
        a.put("tasks/probe/t", lab.task(json!({"act": act, "onlyOn": "a"}))).await;

        let task =
            b.task_where("probe/t", "b takes over", |task| is_led_by(task, "b") && seats_of(task, "a") == 0).await;
        assert!(reasons(&task)[0].contains(cause), "{task}");
        assert_eq!(a.metric("hotseat_group_stuck", &[]).await, f64::from(threads - 1));
        assert_eq!(lab.next_commit_on("a").await.label, "bystander");
        assert!(reasons(&b.get("/api/tasks/other/t").await).is_empty());

        lab.scratch.write("release", "");
        until("a queues again", async || seats_of(&b.get("/api/tasks/probe/t").await, "a") == 2).await;
    }
}
