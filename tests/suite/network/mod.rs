//! Network inputs, through real node processes.

mod http;
mod senders;
mod syslog;

use serde_json::Value;

use crate::support::{Node, NodeBuilder, Scratch, eventually, free_port, until};

const SENDER_TOKEN: &str = "a-token-for-senders";
const HIDE_CARDS: &str = r"mask = [{ pattern = '\b\d{12}(\d{4})\b', with = 'XXXX$1' }]";

/// A node with `/ingest` on, and for each log type an etl task that indexes the stream of that name.
fn receiver(scratch: &Scratch, log_types: &[&str]) -> NodeBuilder {
    let task = |name| format!("tasks.etl.{name} = {{ logType = '{name}', from.stream = '{name}', to.index = true }}\n");
    let tasks = scratch.write("tasks.toml", log_types.iter().map(task).collect::<String>());
    Node::builder(scratch, "a").args(&["--apply", &tasks]).settings(&format!("inputs.http.token = '{SENDER_TOKEN}'"))
}

fn syslog_on(port: u16) -> String {
    format!("inputs.syslog.listen = '127.0.0.1:{port}'\ninputs.syslog.stream = 'syslog'")
}

/// Waits until a search finds at least `count` events, asserts that it finds no more, and returns the newest few.
async fn found(node: &Node, log_type: &str, query: &str, count: u64) -> Vec<Value> {
    let path = format!("/api/search/{log_type}?q={query}");
    let is_enough = |reply: &Value| reply["count"].as_u64() >= Some(count);
    let reply = eventually(&format!("`{query}` finds {count}"), async || node.get(&path).await, is_enough).await;
    assert_eq!(reply["count"], count, "{query}");
    reply["events"].as_array().unwrap().clone()
}

/// Whether the file of node a's streams holds `text` anywhere.
fn is_stored(scratch: &Scratch, text: &str) -> bool {
    let read = |file| std::fs::read(scratch.join(file)).unwrap_or_default();
    memchr::memmem::find(&["a/streams.sqlite", "a/streams.sqlite-wal"].map(read).concat(), text.as_bytes()).is_some()
}
