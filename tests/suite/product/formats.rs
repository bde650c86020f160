//! What an earlier release stored opens whole. `tests/fixtures/make` records a data directory for each format.

use std::{fs, process::Command};

use serde_json::json;

use super::project;
use crate::support::{Node, Scratch, eventually, run};

#[tokio::test]
async fn a_data_directory_of_the_first_format_opens_whole() {
    opens_whole("tests/fixtures/format-1.tar.gz").await;
}

#[tokio::test]
async fn a_data_directory_of_the_second_format_opens_whole() {
    opens_whole("tests/fixtures/format-2.tar.gz").await;
}

async fn opens_whole(archive: &str) {
    let scratch = Scratch::new();
    let mut unpack = Command::new("tar");
    unpack.arg("xf").arg(project(archive)).current_dir(scratch.path());
    run(unpack, "").await.ok();
    let settings = format!("files.allow = [{:?}, '/var/log']\nexecutors.token = 'for-executors'", scratch.path());
    let node = Node::builder(&scratch, "fixture").settings(&settings).start().await;

    for task in ["collect/access", "etl/access", "index/access"] {
        let task = node.task_where(task, "it resumes", |task| task["state"] == "running").await;
        assert!(task["checkpoint"].is_object() && task["terms"][0]["reason"] == "its node stopped", "{task}");
    }
    assert_eq!(node.get("/api/history/log-types/shop").await.as_array().unwrap().len(), 2);
    assert_eq!(node.cli(&["search", "nginx-access", "--count"]).await.ok(), "21\n");
    assert_eq!(node.cli(&["search", "nginx-access", "response:200 AND verb:GET", "--count"]).await.ok(), "14\n");
    assert_eq!(node.cli(&["search", "nginx-access", "NOT @error:*", "--count"]).await.ok(), "20\n");
    assert_eq!(node.cli(&["search", "nginx-access", "GET 200 \"HTTP/1.1\"", "--count"]).await.ok(), "14\n");
    assert!(node.cli(&["dead-letters", "list", "nginx-access"]).await.ok().contains("not an access line"));
    let runs = node.cli(&["job", "runs", "greet"]).await.ok();
    assert!(runs.contains("succeeded"), "{runs}");

    // A new reader finds every message of the old stream, and a new index task those of the parsed one.
    let copy = scratch.join("copy.ndjson");
    node.put("tasks/etl/copy", json!({"logType": "nginx-access", "from": {"stream": "raw"}, "to": {"file": copy}}))
        .await;
    node.put("tasks/index/again", json!({"logType": "nginx-access", "from": {"stream": "parsed"}})).await;
    let lines = async || fs::read_to_string(&copy).unwrap_or_default().lines().count();
    eventually("the raw stream is read", lines, |lines| *lines == 20).await;
    let again = node
        .task_where("index/again", "the parsed stream is read", |task| {
            task["checkpoint"].is_object() && task["lag"] == 0
        })
        .await;
    assert_eq!(again["deadLetters"], 0);
    assert_eq!(node.cli(&["search", "nginx-access", "--count"]).await.ok(), "21\n");
    let tasks = node.get("/api/tasks").await;
    assert!(tasks.as_array().unwrap().iter().all(|task| task["lastError"].is_null()), "{tasks}");
    assert!(!node.process.output().contains("rebuilt a word index"));
}
