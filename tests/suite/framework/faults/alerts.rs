//! A log alert that gets a new value to fire for before each fault.
//!
//! Each node indexes a copy of the log, so the alert's watcher finds the lines on whichever node it runs.

use std::{fs::File, io::Write, path::PathBuf};

use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use super::{NOTIFIER, insist};
use crate::support::{Node, Scratch, eventually, hotseat};

pub struct Alerts {
    directory: PathBuf,
    logs: Vec<File>,
    lines: usize,
}

impl Alerts {
    pub fn new(scratch: &Scratch) -> Self {
        std::fs::create_dir(scratch.join("logs")).unwrap();
        Self { directory: scratch.join("logs"), logs: Vec::new(), lines: 0 }
    }

    pub fn settings(&self) -> String {
        format!("files.allow = [{:?}]", self.directory)
    }

    pub async fn define(&mut self, nodes: &[Node]) {
        for node in nodes {
            let path = self.directory.join(format!("{}.log", node.name));
            self.logs.push(File::create(&path).unwrap());
            let task = json!({ "logType": "json", "from": { "files": [path] }, "to": { "index": true }, "runOn": [node.name] });
            insist(node, Method::PUT, &format!("/api/tasks/etl/{}", node.name), Some(task)).await;
        }
        let alert = json!({
            "logType": "json", "by": "fault", "above": 0, "over": "1d", "every": "500ms", "notify": [NOTIFIER],
        });
        insist(&nodes[0], Method::PUT, "/api/alerts/seen", Some(alert)).await;
    }

    /// An alert follows 1,000 values, so they repeat in a longer run.
    fn value(line: usize) -> String {
        format!("f{}", line % 1_000)
    }

    pub fn provoke(&mut self) {
        for (copy, log) in self.logs.iter_mut().enumerate() {
            let line = json!({ "time": Timestamp::now(), "copy": copy, "fault": Self::value(self.lines) });
            log.write_all(format!("{line}\n").as_bytes()).unwrap();
        }
        self.lines += 1;
    }

    /// Waits until each index has every line exactly once, and the alert fires for every value.
    pub async fn until_all_fire(&self, nodes: &[Node]) {
        for node in nodes {
            let count = async || hotseat(&["search", "json", "--count", "--node", &node.url]).await.stdout;
            eventually("each line is indexed once", count, |count| count.trim().parse() == Ok(self.lines)).await;
        }
        let firing = async || nodes[0].get("/api/alert-status").await[0]["firing"].as_object().map(|it| it.len());
        eventually("every value fires", firing, |firing| *firing == Some(self.lines.min(1_000))).await;
    }

    /// `told` is oldest first. A watcher whose own index lags can resolve a value, which must then fire again.
    pub fn violations(&self, told: &[Value]) -> Vec<String> {
        let story = |line| {
            let subject = format!("seen fault={}", Self::value(line));
            let own = told.iter().filter(|it| it["subject"] == *subject);
            let statuses: Vec<_> = own.map(|it| it["status"].as_str().unwrap()).collect();
            let in_turn = statuses.iter().zip(["firing", "resolved"].iter().cycle()).all(|(told, due)| told == due);
            (!in_turn || statuses.last() != Some(&"firing")).then(|| format!("{subject} was told as {statuses:?}"))
        };
        (0..self.lines).filter_map(story).collect()
    }
}
