//! Changing a checkpoint, acting on many tasks, and pruning.

use serde_json::json;

use super::lab::{Lab, reasons};

#[tokio::test]
async fn a_checkpoint_is_checked_by_its_type_and_replaced_under_a_running_worker() {
    let lab = Lab::new();
    let node = lab.node("a").start().await;
    node.put("tasks/probe/t", lab.task(json!({}))).await;
    lab.next_commit_on("a").await;
    let checkpoint = async |flags: &[&str]| node.cli(&[&["task", "checkpoint", "probe/t"], flags].concat()).await;
    checkpoint(&["--set", "-1"]).await.refused(2, &["checkpoint: must be a whole number"]);
    checkpoint(&["--set", "{"]).await.refused(2, &["--set"]);

    checkpoint(&["--set", "5000"]).await.ok();
    let term = lab.event("it starts from there", |event| event.event == "began" && event.count == 5_000).await;
    assert!(checkpoint(&[]).await.ok().trim().parse::<u64>().unwrap() >= 5_000);
    checkpoint(&["--reset"]).await.ok();
    lab.event("it starts over", |event| event.event == "began" && event.count == 0 && event.epoch > term.epoch).await;
    assert_eq!(reasons(&node.get("/api/tasks/probe/t").await), ["its checkpoint was changed"; 2]);
}

#[tokio::test]
async fn tasks_are_paused_resumed_and_restarted_by_group_or_pattern() {
    let lab = Lab::new();
    let node = lab.node("a").start().await;
    for task in ["other/shop-eu", "probe/cart", "probe/shop-us"] {
        node.put(&format!("tasks/{task}"), json!({"act": "idle"})).await;
        node.task_where(task, "it runs", |task| task["state"] == "running").await;
    }
    assert_eq!(node.cli(&["task", "pause", "*/shop-*"]).await.ok(), "paused other/shop-eu\npaused probe/shop-us\n");
    assert_eq!(node.get("/api/tasks/other/shop-eu").await["state"], "paused");
    assert_eq!(node.cli(&["task", "restart", "probe"]).await.ok(), "restarting probe/cart\n");
    node.task_where("probe/cart", "it restarts", |task| reasons(task) == ["it was restarted"]).await;
    assert_eq!(node.cli(&["task", "resume", "*"]).await.ok().lines().count(), 3);
    node.task_where("probe/shop-us", "it runs", |task| task["state"] == "running").await;
    node.cli(&["task", "pause", "prob"]).await.refused(2, &["no task matches `prob/*`"]);
}

#[tokio::test]
async fn a_prune_shows_what_it_will_remove_and_needs_a_yes() {
    let lab = Lab::new();
    let node = lab.node("a").start().await;
    node.put("notes/old", json!({})).await;
    node.put("tasks/probe/old", json!({"act": "idle", "note": "old"})).await;
    let file = lab.scratch.write("new.toml", "[tasks.probe.new]\nact = 'idle'");
    let listing = "would remove tasks/probe/old\nwould remove notes/old\n";
    assert!(node.cli(&["apply", &file, "--prune", "--dry-run"]).await.ok().ends_with(listing));
    let unasked = node.cli(&["apply", &file, "--prune"]).await;
    unasked.refused(2, &["nothing was changed; add --yes"]);
    assert_eq!((&*unasked.stdout, node.get("/api/tasks").await.as_array().unwrap().len()), (listing, 1));

    node.cli(&["apply", &file, "--prune", "--yes"]).await.ok();
    assert_eq!(node.get("/api/export").await, json!({"tasks": {"probe": {"new": {"act": "idle"}}}}));
}
