//! Streams and search back ends, through the binary.

mod analysis;
mod commands;
mod opensearch;
mod rabbitmq;
mod settings;

use std::fs::File;
use std::io::Write;

use crate::support::{Node, NodeBuilder, Scratch, eventually, hotseat, unique};

/// A log type for lines such as `2026-03-01T10:00:00Z INFO took=5 paid`.
const SHOP: &str = r#"
[logTypes.shop]
grok = ['^%{TIMESTAMP_ISO8601:time} %{LOGLEVEL:level} took=%{INT:took} %{GREEDYDATA:text}']
timestamp = { field = "time" }
fields = { took = "long", text = "text" }
"#;

const FILE_TO_INDEX: &str = r#"
[tasks.etl.shop]
logType = "shop"
from.files = ["shop.log"]
to.index = true
"#;

/// A node that applies `SHOP` and `tasks` as it starts.
fn shop_node(scratch: &Scratch, name: &str, tasks: &str) -> NodeBuilder {
    Node::builder(scratch, name).args(&["--apply", &scratch.write("shop.toml", format!("{SHOP}{tasks}"))])
}

fn append(scratch: &Scratch, bytes: impl AsRef<[u8]>) {
    let mut log = File::options().create(true).append(true).open(scratch.join("shop.log")).unwrap();
    log.write_all(bytes.as_ref()).unwrap();
}

fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("2026-03-01T10:00:00Z INFO took={number} paid\n")).collect()
}

/// Waits for `hotseat search` to count exactly `count` events.
async fn counts(node: &Node, query: &str, count: u32) {
    let search = async || node.cli(&["search", "shop", query, "--count"]).await;
    eventually(&format!("`{query}` counts {count}"), search, |ran| ran.stdout == format!("{count}\n")).await;
}

/// Runs `hotseat doctor` with these settings.
async fn doctor(scratch: &Scratch, settings: &str) -> crate::support::Ran {
    let file = scratch.write("doctor.toml", format!("listen = '127.0.0.1:0'\n{settings}"));
    hotseat(&["doctor", "--config", &file]).await
}

fn opensearch_url() -> String {
    std::env::var("TEST_OPENSEARCH").expect("tests/run sets TEST_OPENSEARCH")
}

/// A prefix of a test's own on the shared OpenSearch.
fn unique_prefix() -> String {
    unique("suite").replace('-', "_")
}

fn opensearch_settings(url: &str, prefix: &str) -> String {
    format!("opensearch.urls = ['{url}']\nopensearch.prefix = '{prefix}'\n")
}
