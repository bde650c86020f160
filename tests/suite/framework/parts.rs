//! Tasks that are split into partitions, or run on every node.

use std::process::Command;

use hotseat::{Error, Failure, Problem, Term, Worker, testing::Harness};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::lab::{Lab, is_led_by};
use crate::support::{Tree, ZooKeeper, eventually, example, run, shared_zookeeper, until};

/// Has each partition commit the numbers below `upTo` that are its own and that nobody has committed yet.
struct Numbers<const MAPS: bool>;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Config {
    up_to: u32,
}

impl<const MAPS: bool> Worker for Numbers<MAPS> {
    const GROUP: &'static str = "numbers";
    const PARTITIONS: bool = true;
    type Config = Config;
    type Checkpoint = Vec<u32>;

    async fn run(&self, config: Config, mut term: Term<Vec<u32>>) -> Result<(), Failure> {
        let partition = term.partition();
        for number in (0..config.up_to).filter(|number| number % partition.count == partition.index) {
            if !term.checkpoint().contains(&number) {
                term.commit([&term.checkpoint()[..], &[number]].concat()).await?;
            }
        }
        let all = term.checkpoint().clone();
        Ok(term.finish(all).await?)
    }

    fn repartition(&self, _: &Config, old: Vec<Vec<u32>>, count: u32) -> Result<Vec<Vec<u32>>, Problem> {
        // Marked, so that the test can tell a number that was carried over from one that was done again.
        let own = |index| old.concat().into_iter().filter(move |number| number % 1_000 % count == index);
        let mapped = (0..count).map(|index| own(index).filter(|n| *n < 1_000).flat_map(|n| [n, n + 1_000]).collect());
        if MAPS { Ok(mapped.collect()) } else { Err(Problem::new("", "it cannot")) }
    }
}

#[tokio::test]
async fn changing_the_partitions_carries_every_checkpoint_over() -> Result<(), Error> {
    let mut harness = Harness::start(Numbers::<true>, json!({"upTo": 10})).await?;
    harness.done().await?;
    for (partitions, before, up_to) in [(3, 10, 20), (8, 20, 30), (2, 30, 40), (1, 40, 50)] {
        harness.edit(json!({"upTo": up_to, "partitions": partitions})).await?;
        harness.done().await?;
        let checkpoints = harness.checkpoints_where(|_| true).await?;
        let mut all = checkpoints.concat();
        all.sort_unstable();
        assert_eq!((checkpoints.len(), all), (partitions, (0..up_to).chain(1_000..1_000 + before).collect()));
    }
    harness.edit(json!({"upTo": 50, "partitions": 2})).await?;
    harness.done().await?;
    assert!(harness.select_partition(1).checkpoint_where(|_| true).await?.iter().all(|number| number % 2 == 1));
    harness.stop().await
}

#[tokio::test]
async fn a_type_that_cannot_map_its_checkpoints_refuses_the_change() -> Result<(), Error> {
    let harness = Harness::start(Numbers::<false>, json!({"upTo": 4, "partitions": 2})).await?;
    for (partitions, cause) in [(3, "partitions: it cannot"), (0, "must be from 1 to 1024")] {
        let refusal = harness.edit(json!({"upTo": 4, "partitions": partitions})).await.unwrap_err().to_string();
        assert!(refusal.ends_with(cause), "{refusal}");
    }
    assert_eq!(harness.checkpoints_where(|all| all.concat().len() == 4).await?, [[0, 2], [1, 3]]);
    harness.stop().await
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn partitions_are_spread_and_no_commit_is_lost_when_their_number_changes_under_load() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let node = |name| lab.node(name).args(&["-z", &zookeeper]).settings("balance.after = '0s'").start();
    let (a, _b) = tokio::join!(node("a"), node("b"));
    let led_by = |task: &Value, node| {
        task["parts"]
            .as_array()
            .map(|parts| parts.iter().filter(|part| is_led_by(part, node) && part["misplaced"].is_null()).count())
    };
    for partitions in [4, 6, 2] {
        let label = partitions.to_string();
        a.put("tasks/probe/t", lab.task(json!({"partitions": partitions, "label": label}))).await;
        lab.event("the last new partition commits", |event| {
            event.label == label && event.event == "committed" && event.partition as usize == partitions - 1
        })
        .await;
        a.task_where("probe/t", "it is spread", |task| {
            ["a", "b"].map(|node| led_by(task, node)) == [Some(partitions / 2); 2]
        })
        .await;
    }
    assert!(a.cli(&["status"]).await.ok().contains("probe/t:1  running"));
    a.cli(&["task", "pause", "probe/t:1"]).await.refused(1, &["name probe/t"]);
    a.cli(&["task", "checkpoint", "probe/t"]).await.refused(1, &["such as probe/t:0"]);
    a.cli(&["task", "show", "probe/t:2"]).await.refused(2, &["there is no task"]);
    a.cli(&["task", "pause", "probe/t"]).await.ok();
    a.task_where("probe/t", "it has stopped", |task| [0, 1].iter().all(|part| task["parts"][part]["active"].is_null()))
        .await;
    let mut sum = 0;
    for part in ["probe/t:0", "probe/t:1"] {
        sum += a.cli(&["task", "checkpoint", part]).await.ok().trim().parse::<usize>().unwrap();
    }
    let commits = lab.events(|event| event.event == "committed");
    assert!(sum == commits.len() && commits.iter().any(|commit| commit.partition == 5), "{sum} of {}", commits.len());

    // As a node of the first release leaves the whole task's record.
    let tree = Tree::connect(&zookeeper).await;
    tree.put("/hotseat/checkpoints/probe/t", "{}").await;
    a.put("tasks/probe/t", lab.task(json!({"label": "whole", "paused": false}))).await;
    assert_eq!(lab.event("it runs as a whole", |event| event.label == "whole").await.count, sum as u64);

    a.cli(&["task", "remove", "probe/t"]).await.ok();
    for root in ["part-seats", "part-checkpoints", "checkpoints"] {
        until("nothing is left", async || tree.children(&format!("/hotseat/{root}/probe")).await.is_empty()).await;
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_task_is_not_split_unless_its_type_and_every_node_can() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let a = lab.node_on("a", &zookeeper, "40s").start().await;
    let refusal = async |task: &str| {
        let path = format!("/api/tasks/{task}");
        a.call(reqwest::Method::PUT, &path, Some(json!({"partitions": 2}))).await.1.to_string()
    };
    assert!(refusal("other/t").await.contains("partitions: unknown key"));
    Tree::connect(&zookeeper).await.put("/hotseat/nodes/0123456789ab", r#"{"node": "old", "version": "0.1.0"}"#).await;
    until("a sees it", async || a.get("/api/nodes").await[1].is_object()).await;
    assert!(refusal("probe/t").await.contains("node old runs a release that lacks this key"));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_task_on_every_node_has_a_checkpoint_for_each_and_stops_on_one_that_drains() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let a = lab.node_on("a", &zookeeper, "40s").start().await;
    a.put("tasks/probe/t", lab.task(json!({"everyNode": true}))).await;
    lab.next_commit_on("a").await;
    let mut b = lab.node_on("b", &zookeeper, "40s").start().await;
    let rows = async || {
        let tasks = a.get("/api/tasks").await;
        json!(tasks.as_array().unwrap().iter().map(|task| [&task["name"], &task["active"]["node"]]).collect::<Vec<_>>())
    };
    eventually("both run it", rows, |rows| *rows == json!([["t@a", "a"], ["t@b", "b"]])).await;
    lab.next_commit_on("b").await;

    let drained = a.cli(&["node", "drain", "b"]).await;
    assert!(drained.status == 0 && drained.stderr.is_empty(), "{drained:?}");
    assert_eq!(rows().await, json!([["t@a", "a"], ["t@b", null]]));
    b.stop().await;
    b.restart().await;
    lab.next_commit_on("b").await;
    let counts: Vec<_> =
        lab.events(|event| event.node == "b" && event.event == "committed").iter().map(|event| event.count).collect();
    assert!(counts.iter().copied().eq(1..=counts.len() as u64), "{counts:?}");
    let (status, _) = a.call(reqwest::Method::PUT, "/api/tasks/probe/t", Some(json!({}))).await;
    assert_eq!(status, 422);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn the_checkpoint_of_a_node_is_deleted_only_after_a_long_absence() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let node = |name| lab.node_on(name, &zookeeper, "40s").start();
    let (mut a, mut back, mut gone) = tokio::join!(node("a"), node("back"), node("gone"));
    a.put("tasks/probe/t", lab.task(json!({"everyNode": true}))).await;
    for node in [&mut back, &mut gone, &mut a] {
        lab.next_commit_on(&node.name).await;
        node.stop().await;
    }
    let tree = Tree::connect(&zookeeper).await;
    let is_noted = async || {
        tree.get("/hotseat/part-checkpoints/probe/t/@back").await.is_some_and(|record| record.contains("absentSince"))
    };
    a.restart().await;
    until("the absence is noted", is_noted).await;
    // No term opens while the task is paused, so the return must be noticed without one.
    a.cli(&["task", "pause", "probe/t"]).await.ok();
    back.restart().await;
    until("the return is noted", async || !is_noted().await).await;

    let _c = lab.node_on("c", &zookeeper, "40s").settings("worker.forgetNodeAfter = '1s'").start().await;
    for root in ["part-checkpoints", "part-seats"] {
        let parts = async || tree.children(&format!("/hotseat/{root}/probe/t")).await;
        eventually("one part is deleted", parts, |parts| !parts.contains(&"@gone".to_owned())).await;
    }
    let last = lab.events(|event| event.node == "back" && event.event == "stopped").pop().unwrap();
    assert_eq!(a.cli(&["task", "checkpoint", "probe/t@back"]).await.ok(), format!("{}\n", last.count));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn doctor_names_the_limit_on_connections_before_the_tasks_reach_it() {
    let lab = Lab::new();
    let server = ZooKeeper::start(&lab.scratch, "maxClientCnxns=8").await;
    let (tree, data) = (Tree::connect(&server.address).await, lab.scratch.join("a"));
    let doctor = async || {
        let mut command = Command::new(example("probe"));
        command.args(["doctor", "-z", &server.address, "--listen", "127.0.0.1:0", "--data-dir"]).arg(&data);
        run(command, "").await.stdout
    };
    tree.put("/hotseat/tasks/probe/t0", r#"{"partitions": 1024}"#).await;
    let report = doctor().await;
    assert!(report.contains("ok    the tasks need 2 connections from this host"), "{report}");
    for task in 1..16 {
        tree.put(&format!("/hotseat/tasks/probe/t{task}"), r#"{"partitions": 1024}"#).await;
    }
    let report = doctor().await;
    assert!(
        report.contains("FAIL  the tasks need 10 connections") && report.contains("maxClientCnxns is 8"),
        "{report}"
    );
}
