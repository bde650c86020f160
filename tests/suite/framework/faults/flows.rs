//! A flow of jobs that is triggered once before each fault.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
};

use reqwest::Method;
use serde_json::{Value, json};

use super::{NOTIFIER, cluster::attempt, insist};
use crate::support::{Node, Scratch, eventually};

/// Each job, and those that it waits for.
const JOBS: [(&str, &[&str]); 5] =
    [("first", &[]), ("left", &["first"]), ("right", &["first"]), ("join", &["left", "right"]), (DOOMED, &["join"])];

/// It fails and has no retries, so each run of the flow ends in a notification.
const DOOMED: &str = "doomed";

const TRIGGER: &str = "/api/jobs/first/trigger";

pub struct Flows {
    script: String,
    /// Gets a line when a run begins, and another when it ends.
    trail: String,
    triggered: usize,
    unacknowledged: BTreeSet<usize>,
}

impl Flows {
    pub fn new(scratch: &Scratch) -> Self {
        let trail = scratch.write("trail", "");
        let note = |event| format!("echo {event} $JOB_NAME $1 $JOB_RUN_ID >>{trail}");
        let script = format!("{}; sleep 0.2; {}; test $JOB_NAME != {DOOMED}", note("began"), note("ended"));
        Self { script: scratch.write("step", script), trail, triggered: 0, unacknowledged: BTreeSet::new() }
    }

    pub fn settings(&self) -> String {
        let command = json!(["sh", self.script]);
        format!("executors.token = 'a-token'\nexecutors.heartbeat = '2s'\nexecutors.commands.step = {command}")
    }

    pub async fn define(&self, nodes: &[Node]) {
        for (name, after) in JOBS {
            let job = json!({
                "app": "hotseat", "handler": "step", "after": after, "routing": "roundRobin", "concurrency": 4,
                "retries": if name == DOOMED { 0 } else { 10 }, "retryDelay": "1s", "notify": [NOTIFIER],
            });
            insist(&nodes[0], Method::PUT, &format!("/api/jobs/{name}"), Some(job)).await;
        }
    }

    pub async fn trigger(&mut self, node: &Node) {
        if !attempt(node, Method::POST, TRIGGER, Some(trigger(self.triggered))).await {
            self.unacknowledged.insert(self.triggered);
        }
        self.triggered += 1;
    }

    /// Sends the triggers that got no answer again, with their keys.
    pub async fn repeat_triggers(&mut self, nodes: &[Node]) {
        for flow in std::mem::take(&mut self.unacknowledged) {
            insist(&nodes[flow % nodes.len()], Method::POST, TRIGGER, Some(trigger(flow))).await;
        }
    }

    /// Waits until every run of the flow has ended, and returns the runs of all its jobs.
    pub async fn finished(&self, node: &Node) -> Vec<Value> {
        // A busy machine builds up a backlog, so the wait is for progress.
        let look = async || {
            // Listing the open runs reads the whole history, which would add to that load.
            let jobs = node.get("/api/job-status").await;
            let open = jobs.as_array().map(|jobs| jobs.iter().filter(|job| job["openRuns"] != 0).count());
            (fs::metadata(&self.trail).unwrap().len(), open)
        };
        let (mut written, mut open) = look().await;
        while open != Some(0) {
            let has_moved = move |(length, open): &(u64, Option<usize>)| *length > written || *open == Some(0);
            (written, open) = eventually("the open runs go on", look, has_moved).await;
        }
        let ended = async || {
            let runs = node.get(&format!("/api/runs?job={DOOMED}&limit=10000")).await;
            runs.as_array().into_iter().flatten().filter(|run| run["endedAt"].is_string()).count()
        };
        eventually("every run of the flow has ended", ended, |ended| *ended >= self.triggered).await;
        insist(node, Method::GET, "/api/runs?limit=10000", None).await.as_array().unwrap().clone()
    }

    /// `told` holds the notifications of runs that gave up.
    pub fn violations(&self, runs: &[Value], told: &[Value]) -> Vec<String> {
        let trail = fs::read_to_string(&self.trail).unwrap();
        let (mut violations, mut started, mut ended) = (Vec::new(), HashSet::new(), HashSet::new());
        for line in trail.lines() {
            let [event, job, flow, run] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let (_, after) = JOBS.iter().find(|(name, _)| *name == job).unwrap();
            if event == "ended" {
                ended.insert((job, flow));
            } else if !started.insert(run) {
                violations.push(format!("a run started twice: {line}"));
            } else if !after.iter().all(|earlier| ended.contains(&(*earlier, flow))) {
                violations.push(format!("a run started before the jobs that it waits for had ended: {line}"));
            }
        }
        for flow in (0..self.triggered).map(|flow| flow.to_string()) {
            let of_flow: Vec<_> = runs.iter().filter(|run| run["param"] == *flow).collect();
            for (job, _) in JOBS {
                let own: Vec<_> = of_flow.iter().filter(|run| run["job"] == job).collect();
                let count = |key: &str, value: Value| own.iter().filter(|run| run[key] == value).count();
                let has_succeeded = count("state", json!("succeeded")) == 1 && ended.contains(&(job, &flow));
                if count("attempt", json!(1)) != 1 || has_succeeded == (job == DOOMED) {
                    violations.push(format!("{job} did not run once in flow {flow}: {}", json!(own)));
                }
            }
        }
        let gave_up: u64 = told.iter().map(|it| it["count"].as_u64().unwrap()).sum();
        if gave_up != self.triggered as u64 {
            violations.push(format!("{} runs gave up, but {gave_up} were told of", self.triggered));
        }
        violations
    }
}

fn trigger(flow: usize) -> Value {
    json!({ "param": flow.to_string(), "key": flow.to_string() })
}
