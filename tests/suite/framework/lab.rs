//! Nodes of the `probe` program, and the journal that its workers keep.

use std::{
    fs::File,
    io::{Seek, SeekFrom, read_to_string},
};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Node, NodeBuilder, Scratch, eventually, example};

#[derive(Clone, Debug, Deserialize)]
pub struct Event {
    pub task: String,
    pub partition: u32,
    pub partitions: u32,
    pub node: String,
    pub epoch: u64,
    pub label: String,
    pub event: String,
    pub count: u64,
    pub at: f64,
}

pub struct Lab {
    pub scratch: Scratch,
}

impl Lab {
    pub fn new() -> Self {
        Self { scratch: Scratch::new() }
    }

    /// A node on the embedded store.
    pub fn node(&self, name: &str) -> NodeBuilder {
        Node::builder(&self.scratch, name).program(example("probe"))
    }

    /// A node that never gives up a task for balance.
    pub fn node_on(&self, name: &str, zookeeper: &str, session_timeout: &str) -> NodeBuilder {
        let settings = format!("balance.enabled = false\nzookeeper.sessionTimeout = '{session_timeout}'");
        self.node(name).args(&["-z", zookeeper]).settings(&settings)
    }

    /// `table`, writing to the journal.
    pub fn task(&self, mut table: Value) -> Value {
        table["journal"] = json!(self.scratch.join("journal"));
        table
    }

    /// Has `first` lead `probe/t`, then starts `second` and waits until it stands by.
    pub async fn pair(&self, first: NodeBuilder, second: NodeBuilder, table: Value) -> (Node, Node) {
        let first = first.start().await;
        first.put("tasks/probe/t", self.task(table)).await;
        self.event("the first node leads", |event| event.event == "began").await;
        let second = second.start().await;
        second.task_where("probe/t", "two nodes have seats", |task| seats_of(task, &second.name) > 0).await;
        (first, second)
    }

    pub fn journal(&self) -> Vec<Event> {
        self.journal_from(&mut 0)
    }

    /// The events after `offset`, which is moved past them.
    pub fn journal_from(&self, offset: &mut u64) -> Vec<Event> {
        let Ok(mut file) = File::open(self.scratch.join("journal")) else { return Vec::new() };
        file.seek(SeekFrom::Start(*offset)).unwrap();
        let text = read_to_string(file).unwrap();
        let whole_lines = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
        *offset += whole_lines.len() as u64;
        whole_lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn events(&self, holds: impl Fn(&Event) -> bool) -> Vec<Event> {
        self.journal().into_iter().filter(holds).collect()
    }

    /// Waits for the first event that satisfies `holds`.
    pub async fn event(&self, what: &str, holds: impl Fn(&Event) -> bool) -> Event {
        eventually(what, async || self.journal().into_iter().find(&holds), Option::is_some).await.unwrap()
    }

    /// Waits for `node` to commit, later than anything now in the journal.
    pub async fn next_commit_on(&self, node: &str) -> Event {
        let after = self.journal().iter().map(|event| event.at).fold(0.0, f64::max);
        let is_it = |event: &Event| event.event == "committed" && event.node == node && event.at > after;
        self.event(&format!("{node} commits"), is_it).await
    }

    /// Asserts that no count was acknowledged twice, and that no term began from less than had been acknowledged.
    pub fn assert_nothing_lost_or_doubled(&self) {
        let commits = self.events(|event| event.event == "committed");
        let mut counts: Vec<_> = commits.iter().map(|commit| (&commit.task, commit.count)).collect();
        counts.sort();
        assert!(!counts.is_empty() && counts.windows(2).all(|pair| pair[0] != pair[1]), "{counts:?}");
        for term in self.events(|event| event.event == "began") {
            let earlier = commits.iter().filter(|commit| commit.task == term.task && commit.epoch < term.epoch);
            assert!(earlier.map(|commit| commit.count).max() <= Some(term.count), "{term:?} lost a commit");
        }
    }
}

pub fn seats_of(task: &Value, node: &str) -> usize {
    task["workers"].as_array().into_iter().flatten().filter(|worker| worker["node"] == node).count()
}

pub fn is_led_by(task: &Value, node: &str) -> bool {
    task["active"]["node"] == node
}

/// Why the task's past terms ended, newest first.
pub fn reasons(task: &Value) -> Vec<&str> {
    task["terms"].as_array().into_iter().flatten().filter_map(|term| term["reason"].as_str()).collect()
}
