//! Jobs, through the binary. The admin's decisions are also tested alone, in `workers/jobs/admin/scheduler`.

mod cluster;
mod console;
mod definitions;
mod flows;
mod handlers;
mod outages;
mod protocol;
mod pyxxl;
mod queue;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Node, NodeBuilder, Process, Scratch, eventually, free_port};

const EXECUTOR_TOKEN: &str = "a-token-for-executors";

fn admin(scratch: &Scratch, name: &str) -> NodeBuilder {
    Node::builder(scratch, name).settings(&format!("executors.token = '{EXECUTOR_TOKEN}'"))
}

async fn trigger(node: &Node, job: &str) -> u64 {
    let (status, reply) = node.call(Method::POST, &format!("/api/jobs/{job}/trigger"), None).await;
    assert_eq!(status, 200, "{reply}");
    reply["run"].as_u64().unwrap()
}

/// Waits until a run is in `state`.
async fn run_in(node: &Node, id: u64, state: &str) -> Value {
    let look = async || node.get(&format!("/api/runs/{id}")).await;
    eventually(&format!("run {id} is {state}"), look, |run| run["state"] == state).await
}

/// Waits until a job's runs, oldest first, satisfy `holds`.
async fn runs_where(node: &Node, job: &str, what: &str, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    let look = async || {
        let runs = node.get(&format!("/api/runs?job={job}&limit=10000")).await;
        runs.as_array().into_iter().flatten().rev().cloned().collect::<Vec<_>>()
    };
    eventually(what, look, |runs| holds(runs)).await
}

async fn await_executors(node: &Node, count: usize) {
    let available = |all: &Value| all.as_array().into_iter().flatten().filter(|one| one["available"] == true).count();
    eventually("the executors are available", async || node.get("/api/executors").await, |all| available(all) == count)
        .await;
}

/// A call in XXL-JOB's protocol.
async fn xxl(node: &Node, path: &str, token: &str, body: Value) -> Value {
    let reply =
        node.request(Method::POST, path).header("XXL-JOB-ACCESS-TOKEN", token).json(&body).send().await.unwrap();
    assert_eq!(reply.status(), 200);
    reply.json().await.unwrap()
}

async fn register(node: &Node, app: &str, address: &str) -> Value {
    let registration = json!({ "registryGroup": "EXECUTOR", "registryKey": app, "registryValue": address });
    xxl(node, "/xxl-job-admin/api/registry", EXECUTOR_TOKEN, registration).await
}

/// `tests/programs/pyxxl_executor.py`.
struct Pyxxl {
    process: Process,
    directory: PathBuf,
}

impl Pyxxl {
    async fn start(scratch: &Scratch, node: &Node) -> Self {
        let port = free_port();
        Self::start_behind(scratch, node, port, &format!("127.0.0.1:{port}")).await
    }

    /// Listens on `port`, but registers `address`.
    async fn start_behind(scratch: &Scratch, node: &Node, port: u16, address: &str) -> Self {
        let (directory, address) = (scratch.join(&format!("pyxxl-{port}")), format!("http://{address}"));
        fs::create_dir(&directory).unwrap();
        let servers = std::env::var("TEST_SERVERS").expect("tests/run sets TEST_SERVERS");
        let mut command = Command::new(Path::new(&servers).join("pyxxl/bin/python"));
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/pyxxl_executor.py"));
        // It takes settings and proxies from the environment.
        command.args([&node.url, EXECUTOR_TOKEN, &port.to_string(), &address]).env_clear().current_dir(&directory);
        let process = Process::spawn(&mut command, &directory.join("output"));
        let is_there = |all: &Value| all.as_array().into_iter().flatten().any(|one| one["address"] == *address);
        eventually("pyxxl registers", async || node.get("/api/executors").await, is_there).await;
        Self { process, directory }
    }

    /// The id of each run that has begun.
    fn started(&self) -> Vec<u64> {
        let lines = fs::read_to_string(self.directory.join("started")).unwrap_or_default();
        lines.lines().map(|line| line.split(' ').next().unwrap().parse().unwrap()).collect()
    }

    fn release(&self) {
        fs::write(self.directory.join("release"), "").unwrap();
    }
}
