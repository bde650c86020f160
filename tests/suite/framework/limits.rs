//! The limits that bound what a node keeps and shows. Those that refuse a request are tested with the API.

use std::{io::ErrorKind, net::TcpStream};

use hotseat::{Error, Failure, Report, Term, Worker, testing::Harness};
use reqwest::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, json};

use super::lab::{Lab, reasons};
use crate::support::{Certificates, until};

struct Windbag;

#[derive(Deserialize, JsonSchema)]
struct Config {}

impl Worker for Windbag {
    const GROUP: &'static str = "windbag";
    type Config = Config;
    type Checkpoint = ();

    async fn run(&self, _: Config, term: Term<()>) -> Result<(), Failure> {
        let mut report = Report::default();
        report.notes = vec!["n".repeat(501); 11];
        term.report(report);
        Err(Failure::permanent("e".repeat(2_001)))
    }
}

#[tokio::test]
async fn a_long_error_and_many_notes_are_cut() -> Result<(), Error> {
    let harness = Harness::start(Windbag, json!({})).await?;
    let task = harness.status_where(|task| task.last_error.is_some()).await?;
    assert_eq!(task.last_error, Some("e".repeat(2_000) + "…"));
    assert_eq!(task.report.notes, vec!["n".repeat(500) + "…"; 10]);
    harness.stop().await
}

#[tokio::test]
async fn a_task_remembers_its_last_eight_terms() {
    let lab = Lab::new();
    let node = lab.node("a").start().await;
    for edit in 0..10 {
        let label = edit.to_string();
        node.put("tasks/probe/t", lab.task(json!({"act": "idle", "label": label}))).await;
        lab.event("the edit runs", |event| event.label == label).await;
    }
    assert_eq!(reasons(&node.get("/api/tasks/probe/t").await), ["its definition changed"; 8]);
}

#[tokio::test]
async fn beyond_a_hundred_tasks_the_number_of_series_stays_the_same() {
    let lab = Lab::new();
    let node = lab.node("a").start().await;
    let series_with = async |count: u32| {
        let tasks: Map<_, _> = (0..count).map(|number| (format!("t{number}"), json!({"act": "idle"}))).collect();
        assert_eq!(node.call(Method::POST, "/api/apply", Some(json!({"tasks": {"probe": tasks}}))).await.0, 200);
        until("all report", async || node.metric("hotseat_group_lag", &[]).await == f64::from(7 * count)).await;
        assert_eq!(node.metric("hotseat_task_lag", &[]).await, 700.0);
        node.metrics().await.lines().count()
    };
    assert_eq!(series_with(100).await, series_with(300).await);
}

#[tokio::test]
async fn silent_tls_handshakes_are_closed() {
    let lab = Lab::new();
    let Certificates { certificate, key, .. } = Certificates::new(&lab.scratch, "node");
    let node = lab.node("a").settings(&format!("api.tls = {{ certificate = '{certificate}', key = '{key}' }}")).spawn();
    until("it is ready", async || node.process.output().contains("is ready at https://")).await;
    let silent = [(); 20].map(|()| TcpStream::connect(node.url.trim_start_matches("http://")).unwrap());
    let is_open = |client: &TcpStream| {
        client.set_nonblocking(true).unwrap();
        client.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    until("all are closed", async || !silent.iter().any(is_open)).await;
}
