//! The log pipeline, through real node processes.

mod alerts;
mod cluster;
mod definitions;
mod files;
mod kills;
mod logrotate;
mod logstash;
mod morphlines;
mod one_node;
mod outages;
mod partitions;
mod rabbitmq_cluster;
mod rabbitmq_opensearch;
mod sources;
mod streams;

use std::fs::{self, File};
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::Path;

use serde_json::Value;

use crate::support::{Node, NodeBuilder, Ran, Scratch, eventually, run, until};

/// Defines `numbered`, the log type of [`lines`].
const NUMBERED: &str = "[logTypes.numbered]\ngrok = ['^line %{INT:n:int}$']\n";

/// An etl task named `t` that parses numbered lines.
fn etl(files: &str, rest: &str) -> String {
    format!("{NUMBERED}[tasks.etl.t]\nlogType = 'numbered'\nfrom.files = ['{files}']\n{rest}\n")
}

/// A node that is started with these definitions, whose relative paths start in the scratch directory.
fn node_with(scratch: &Scratch, name: &str, definitions: &str) -> NodeBuilder {
    Node::builder(scratch, name).args(&["--apply", &scratch.write("definitions.toml", definitions)])
}

async fn run_until_idle(scratch: &Scratch, definitions: &str) -> Ran {
    run(node_with(scratch, "a", definitions).args(&["--until-idle"]).command(), "").await
}

fn lines(numbers: RangeInclusive<u64>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

fn append(path: &Path, text: impl AsRef<[u8]>) {
    File::options().append(true).create(true).open(path).unwrap().write_all(text.as_ref()).unwrap();
}

/// Does to node a's embedded stream what a broker's own retention policy would.
fn remove_oldest_message(scratch: &Scratch) {
    let streams = rusqlite::Connection::open(scratch.join("a/streams.sqlite")).unwrap();
    assert_eq!(streams.execute("DELETE FROM messages WHERE offset = 0", []).unwrap(), 1);
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

/// The events in `out.ndjson`, which must hold nothing else.
fn output(scratch: &Scratch) -> Vec<Value> {
    json_lines(&fs::read_to_string(scratch.join("out.ndjson")).unwrap())
}

/// Waits until `out.ndjson` has at least `count` lines.
async fn output_reaches(scratch: &Scratch, count: usize) {
    let written =
        async || memchr::memchr_iter(b'\n', &fs::read(scratch.join("out.ndjson")).unwrap_or_default()).count();
    eventually(&format!("{count} events are written"), written, |written| *written >= count).await;
}

fn numbers(events: &[Value]) -> Vec<u64> {
    events.iter().map(|event| event["n"].as_u64().unwrap()).collect()
}

#[track_caller]
fn assert_each_once(mut numbers: Vec<u64>, last: u64) {
    numbers.sort_unstable();
    let wrong = numbers.iter().zip(1..).find(|(number, expected)| *number != expected);
    assert_eq!((numbers.len() as u64, wrong), (last, None), "the count, and the first number out of place");
}

/// Waits until a search finds at least `count` events, and returns how many it does.
async fn found(node: &Node, search: &[&str], count: u64) -> u64 {
    let arguments = [&["search", "--count"], search].concat();
    let look = async || node.cli(&arguments).await.stdout.trim().parse().unwrap_or(0);
    eventually(&format!("{search:?} finds {count} events"), look, |found| *found >= count).await
}

/// Waits until `task` has delivered and committed all that it has seen.
async fn caught_up(node: &Node, task: &str) -> Value {
    node.task_where(task, "it has no lag", |task| task["lag"] == 0 && task["state"] == "running").await
}
