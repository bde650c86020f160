//! The whole pipeline on real ZooKeeper, RabbitMQ and OpenSearch.

use std::path::PathBuf;
use std::process::Command;

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeleteOptions};
use lapin::{BasicProperties, Connection, ConnectionProperties};
use serde_json::json;
use tokio::net::TcpStream;

use super::*;
use crate::support::{Process, free_port, server, shared_zookeeper, unique};

const TASKS: &str = "[tasks]
    collect.t = { logType = 'numbered', from.files = ['app.log'], to.stream = 'raw' }
    etl.t = { logType = 'numbered', from.stream = 'raw', to.stream = 'parsed', threads = 2 }
    index.t = { logType = 'numbered', from.stream = 'parsed' }";

/// A server of the test's own, which it may kill.
struct Server {
    command: Command,
    process: Process,
    log: PathBuf,
    address: String,
}

impl Server {
    /// The first of its `ports` is the one that it serves.
    fn spawn(scratch: &Scratch, name: &str, ports: &[u16]) -> Self {
        let (mut command, log) = (server(name), scratch.join(&format!("{name}.output")));
        command.arg(scratch.join(name)).args(ports.iter().map(u16::to_string));
        Self { process: Process::spawn(&mut command, &log), command, log, address: format!("127.0.0.1:{}", ports[0]) }
    }

    async fn listening(&self) {
        until("the server listens", async || TcpStream::connect(&self.address).await.is_ok()).await;
    }

    async fn crash_and_restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command, &self.log);
        self.listening().await;
    }
}

/// Two nodes, and the log that they follow.
struct Cluster {
    nodes: [Node; 2],
    log: PathBuf,
    written: u64,
}

impl Cluster {
    /// Writes 25,000 lines, with a rotation in the middle.
    fn write(&mut self) {
        let rotated = self.log.with_extension(format!("log.{}", self.written));
        append(&self.log, lines(self.written + 1..=self.written + 20_000));
        if self.written.is_multiple_of(2 * 25_000) {
            fs::rename(&self.log, rotated).unwrap();
        } else {
            fs::copy(&self.log, rotated).unwrap();
            File::create(&self.log).unwrap();
        }
        append(&self.log, lines(self.written + 20_001..=self.written + 25_000));
        self.written += 25_000;
    }

    /// Writes, and returns the node on which `group` is passing the new lines on.
    async fn write_until_busy(&mut self, group: &str) -> &mut Node {
        let label = format!(r#"group="{group}""#);
        let passed_on = async |node: &Node| node.metric("hotseat_log_events_total", &[&label]).await;
        let before = [passed_on(&self.nodes[0]).await, passed_on(&self.nodes[1]).await];
        self.write();
        let busy = async || {
            let now = [passed_on(&self.nodes[0]).await, passed_on(&self.nodes[1]).await];
            (0..2).find(|&node| now[node] > before[node])
        };
        let busy = eventually(&format!("{group} is at work"), busy, Option::is_some).await;
        &mut self.nodes[busy.unwrap()]
    }
}

/// Every `n` in the index, as OpenSearch itself tells it.
async fn indexed_numbers(opensearch: &Server, last: u64) -> Vec<u64> {
    let (http, mut numbers) = (reqwest::Client::builder().no_proxy().build().unwrap(), Vec::new());
    for first in (1..=last).step_by(5000) {
        let query = json!({ "size": 10_000, "_source": ["n"], "query": { "range": { "n": { "gte": first, "lt": first + 5000 } } } });
        let url = format!("http://{}/*numbered*/_search?filter_path=hits.hits._source", opensearch.address);
        let reply: Value = http.post(url).json(&query).send().await.unwrap().json().await.unwrap();
        let hits = reply["hits"]["hits"].as_array().into_iter().flatten();
        numbers.extend(hits.map(|hit| hit["_source"]["n"].as_u64().unwrap()));
    }
    numbers
}

#[tokio::test]
#[ignore = "needs ZooKeeper, RabbitMQ and OpenSearch: run tests/run"]
async fn the_index_holds_each_of_200_000_lines_once_through_rotations_kills_and_restarts() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let mut rabbitmq = Server::spawn(&scratch, "rabbitmq", &[free_port(), free_port(), free_port()]);
    let mut opensearch = Server::spawn(&scratch, "opensearch", &[free_port(), free_port()]);
    tokio::join!(rabbitmq.listening(), opensearch.listening());
    let (broker, index) = (&rabbitmq.address, &opensearch.address);
    let settings = format!(
        "zookeeper = {{ connect = '{zookeeper}', sessionTimeout = '4s' }}
         rabbitmq.url = 'amqp://{broker}'
         opensearch.urls = ['http://{index}']"
    );
    let start = |name| node_with(&scratch, name, &format!("{NUMBERED}{TASKS}")).settings(&settings).start();
    let mut cluster = Cluster { nodes: [start("a").await, start("b").await], log: scratch.join("app.log"), written: 0 };
    caught_up(&cluster.nodes[0], "collect/t").await;

    for group in ["collect", "etl", "index"] {
        cluster.write_until_busy(group).await.restart().await;
    }
    cluster.write_until_busy("collect").await;
    rabbitmq.crash_and_restart().await;
    cluster.write_until_busy("index").await;
    opensearch.crash_and_restart().await;
    for group in ["index", "etl", "collect"] {
        cluster.write_until_busy(group).await.restart().await;
    }

    assert_eq!(cluster.written, 200_000);
    found(&cluster.nodes[0], &["numbered"], 200_000).await;
    for task in ["collect/t", "etl/t", "index/t"] {
        assert_eq!(caught_up(&cluster.nodes[0], task).await["deadLetters"], 0);
    }
    assert_each_once(indexed_numbers(&opensearch, 200_000).await, 200_000);
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn another_programs_lines_are_parsed_and_a_newer_format_stops_the_task() {
    let (scratch, stream, url) = (Scratch::new(), unique("plain"), std::env::var("TEST_RABBITMQ").unwrap());
    let task = format!("tasks.etl.t = {{ logType = 'numbered', from.stream = '{stream}', to.file = 'out.ndjson' }}\n");
    let mut node =
        node_with(&scratch, "a", &(task + NUMBERED)).settings(&format!("rabbitmq.url = '{url}'")).start().await;

    let connection = Connection::connect(&url, ConnectionProperties::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    channel.confirm_select(ConfirmSelectOptions::default()).await.unwrap();
    let publish = async |body: &str, properties: BasicProperties| {
        // The stream is made by the task, and until then the broker hands the message back.
        let is_stored = async || {
            let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
            let sent =
                channel.basic_publish("".into(), stream.as_str().into(), options, body.as_bytes(), properties.clone());
            sent.await.unwrap().await.unwrap().take_message().is_none()
        };
        until("the message is stored", is_stored).await;
    };
    for body in ["line 1", "line 2\r\n", "line 3\nline 4"] {
        publish(body, BasicProperties::default()).await;
    }
    output_reaches(&scratch, 4).await;
    node.stop().await;
    node.restart().await;
    publish("line 5", BasicProperties::default()).await;
    output_reaches(&scratch, 5).await;
    assert_eq!(numbers(&output(&scratch)), [1, 2, 3, 4, 5]);

    publish("?", BasicProperties::default().with_content_type("application/vnd.hotseat.raw.v2".into())).await;
    node.task_where("etl/t", "it says why", |task| task["lastError"].to_string().contains("newer hotseat")).await;
    node.process.kill();
    channel.queue_delete(stream.as_str().into(), QueueDeleteOptions::default()).await.unwrap();
}
