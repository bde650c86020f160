//! Nodes that share a real ZooKeeper.

use serde_json::json;

use super::*;
use crate::support::shared_zookeeper;

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn when_the_active_node_stops_the_other_resumes_from_the_checkpoint() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let log = scratch.write("app.log", lines(1..=1000));
    let start = |name| node_with(&scratch, name, &etl("app.log", "to.file = 'out.ndjson'")).args(&["-z", &zookeeper]);
    let mut nodes = vec![start("a").start().await, start("b").start().await];
    output_reaches(&scratch, 1000).await;
    let is_seated = |task: &Value| task["workers"].as_array().is_some_and(|workers| workers.len() == 4);
    let task = nodes[0].task_where("etl/t", "four contend", |task| is_seated(task) && task["state"] == "running").await;
    assert_eq!(task["workers"].as_array().unwrap().iter().filter(|worker| worker["role"] == "active").count(), 1);

    let active = nodes.iter().position(|node| task["active"]["node"] == *node.name).unwrap();
    append(log.as_ref(), lines(1001..=2000));
    nodes.remove(active).stop().await;
    append(log.as_ref(), lines(2001..=3000));
    output_reaches(&scratch, 3000).await;
    let after = caught_up(&nodes[0], "etl/t").await;
    assert_eq!(after["active"]["node"], nodes[0].name);
    assert!(after["active"]["epoch"].as_u64() > task["active"]["epoch"].as_u64());
    assert!(numbers(&output(&scratch)).into_iter().eq(1..=3000));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_search_says_when_the_events_are_in_the_index_of_another_node() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    scratch.write("app.log", lines(1..=3));
    let tasks = etl("app.log", "to.index = true\nrunOn = ['a']");
    let start = |name| node_with(&scratch, name, &tasks).args(&["-z", &zookeeper]).start();
    let (a, b) = (start("a").await, start("b").await);
    found(&a, &["numbered"], 3).await;
    let warnings = async |node: &Node| node.get("/api/search/numbered").await["warnings"].to_string();
    eventually("b warns", async || warnings(&b).await, |text| text.contains("embedded index of node a")).await;
    assert!(!warnings(&a).await.contains("embedded index"));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn embedded_parts_need_one_named_node_and_files_without_one_get_a_warning() {
    let scratch = Scratch::new();
    let log = scratch.write("access.log", "");
    let node = Node::builder(&scratch, "a").settings(&format!("files.allow = [{:?}]", scratch.path()));
    let node = node.args(&["-z", &shared_zookeeper(), "--tail", &log, "--log-type", "json"]).start().await;
    assert_eq!(node.get("/api/tasks/etl/json-a").await["definition"]["runOn"], json!(["a"]));

    let apply = async |rest| node.cli(&["apply", &scratch.write("task.toml", etl("app.log", rest))]).await;
    apply("to.index = true").await.refused(2, &["runOn", "[opensearch]"]);
    apply("to.stream = 's'\nrunOn = ['a', 'b']").await.refused(2, &["runOn", "[rabbitmq]"]);
    apply("to.index = true\nrunOn = ['a']").await.ok();
    let pair = |reader: &str| {
        let read = format!("[tasks.index.t]\nlogType = 'numbered'\nfrom.stream = 's'\nrunOn = ['{reader}']");
        scratch.write("pair.toml", etl("app.log", &format!("to.stream = 's'\nrunOn = ['a']\n{read}")))
    };
    node.cli(&["apply", &pair("b")]).await.refused(2, &["runOn", "index/t uses the stream `s` on node b"]);
    node.cli(&["apply", &pair("a")]).await.ok();
    apply("to.file = 'out.ndjson'").await.refused(0, &["no `runOn`", "the same files"]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_collector_that_knows_no_broker_says_so_and_fills_no_stream_of_its_own() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let collector = Node::builder(&scratch, "web").settings(&format!("files.allow = [{:?}]", scratch.path()));
    let _collector = collector.args(&["-z", &zookeeper, "--groups", "collect"]).start().await;
    let task = "tasks.collect.t = { runOn = ['web'], logType = 'json', from.files = ['app.log'], to.stream = 'raw' }";
    let other = node_with(&scratch, "a", task).args(&["-z", &zookeeper]).start().await;
    other.task_where("collect/t", "it says why", |task| task["lastError"].to_string().contains("[rabbitmq]")).await;
}
