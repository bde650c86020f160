//! etl and index tasks that read a stream in partitions.

use serde_json::json;

use super::*;
use crate::support::{shared_zookeeper, unique};

const PADDED: &str = "logTypes.padded.grok = ['^line %{INT:n:int} ']\n";

/// Long enough that a few hundred fill many messages.
fn padded(numbers: RangeInclusive<u64>) -> String {
    lines(numbers).replace('\n', &format!(" {}\n", ".".repeat(20_000)))
}

#[tokio::test]
async fn every_line_is_indexed_once_through_kills_and_changes_of_the_partitions() {
    let scratch = Scratch::new();
    let tasks = |etl, index| {
        format!(
            "{PADDED}tasks.collect.t = {{ logType = 'padded', from.files = ['app.log'], to.stream = 'raw' }}\n\
             tasks.etl.t = {{ logType = 'padded', from.stream = 'raw', to.stream = 'parsed', partitions = {etl} }}\n\
             tasks.index.t = {{ logType = 'padded', from.stream = 'parsed', partitions = {index} }}"
        )
    };
    for (round, (etl, index)) in (0..).zip([(1, 2), (3, 1), (2, 3)]) {
        append(&scratch.join("app.log"), padded(300 * round + 1..=300 * round + 300));
        let mut node = node_with(&scratch, "a", &tasks(etl, index)).start().await;
        found(&node, &["padded"], 300 * round + 1).await;
        node.process.kill();
    }
    run_until_idle(&scratch, &tasks(4, 2)).await.ok();
    let node = node_with(&scratch, "a", &tasks(4, 2)).start().await;
    assert_eq!(found(&node, &["padded"], 900).await, 900);
    assert_eq!(node.get("/api/tasks/etl/t").await["parts"].as_array().unwrap().len(), 4);

    for (table, cause) in [
        ("from.files = ['app.log'], partitions = 2", "reads a stream"),
        ("from.stream = 'raw', partitions = 65", "at most 64"),
    ] {
        let file = scratch.write("bad.toml", format!("tasks.etl.u = {{ logType = 'json', to.index = true, {table} }}"));
        node.cli(&["apply", &file]).await.refused(2, &["partitions", cause]);
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper and RabbitMQ: run tests/run"]
async fn two_nodes_share_the_parsing_of_a_rabbitmq_stream_and_a_change_repeats_nothing() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let broker = format!(
        "rabbitmq = {{ url = '{}', prefix = '{}.' }}",
        std::env::var("TEST_RABBITMQ").unwrap(),
        unique("suite")
    );
    let settings = format!("{broker}\nbalance.after = '0s'\nfiles.allow = [{:?}]", scratch.path());
    let collect =
        format!("{PADDED}tasks.collect.t = {{ logType = 'padded', from.files = ['app.log'], to.stream = 'raw' }}");
    let start = |name| node_with(&scratch, name, &collect).settings(&settings).args(&["-z", &zookeeper]).start();
    let nodes = [start("a").await, start("b").await];
    let partition = async |count: u32| {
        let to = json!({"file": scratch.join("out.ndjson")});
        nodes[0]
            .put("tasks/etl/t", json!({"logType": "padded", "from": {"stream": "raw"}, "to": to, "partitions": count}))
            .await;
    };
    partition(2).await;
    let is_spread = |task: &Value| {
        let [first, second] = [0, 1].map(|part| &task["parts"][part]["active"]["node"]);
        first.is_string() && second.is_string() && first != second
    };
    nodes[0].task_where("etl/t", "each node has a partition", is_spread).await;
    append(&scratch.join("app.log"), padded(1..=500));
    output_reaches(&scratch, 500).await;
    for node in &nodes {
        until("it has parsed its share", async || node.metric("hotseat_log_events_total", &["etl"]).await > 100.0)
            .await;
    }

    append(&scratch.join("app.log"), padded(501..=1000));
    output_reaches(&scratch, 501).await;
    partition(3).await;
    output_reaches(&scratch, 1000).await;
    nodes[0]
        .task_where("etl/t", "all three have caught up", |task| task["lag"] == 0 && task["parts"][2].is_object())
        .await;
    assert_each_once(numbers(&output(&scratch)), 1000);
}
