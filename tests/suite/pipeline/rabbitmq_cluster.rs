//! The pipeline on three RabbitMQ brokers.

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Connection, ConnectionProperties};
use tokio::net::TcpStream;

use super::*;
use crate::support::{Process, free_port, server};

const TASKS: &str = "[tasks]
    collect.t = { logType = 'numbered', from.files = ['app.log'], to.stream = 'raw' }
    etl.t = { logType = 'numbered', from.stream = 'raw', to.index = true }";

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn a_rabbitmq_cluster_that_loses_the_member_in_use_loses_and_doubles_nothing() {
    let (scratch, port_mapper, ports) = (Scratch::new(), free_port(), [(); 3].map(|()| free_port()));
    let start = async |index: usize| {
        let (name, port) = (format!("mq{index}"), ports[index]);
        // A member that starts later joins those that are up.
        let peers =
            (0..=index).map(|peer| format!("cluster_formation.classic_config.nodes.{peer} = mq{peer}@localhost\n"));
        scratch.write(&format!("{name}/extra.conf"), peers.collect::<String>());
        let mut command = server("rabbitmq");
        command.arg(scratch.join(&name)).args([port, port_mapper, free_port()].map(|port| port.to_string())).arg(&name);
        let broker = Process::spawn(&mut command, &scratch.join(&format!("{name}.output")));
        until("the broker listens", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        broker
    };
    // The first runs the port mapper, so it is not the one to lose.
    let _first = start(0).await;
    let mut second = start(1).await;
    let log = scratch.join("app.log");
    let urls = [1, 2, 0].map(|index| format!("amqp://127.0.0.1:{}", ports[index]));
    let _third = start(2).await;

    append(&log, lines(1..=1000));
    let node = node_with(&scratch, "a", &format!("{NUMBERED}{TASKS}")).settings(&format!("rabbitmq.urls = {urls:?}"));
    let node = node.start().await;
    found(&node, &["numbered"], 1000).await;
    append(&log, lines(1001..=2000));
    second.kill();
    append(&log, lines(2001..=3000));
    found(&node, &["numbered", "n:3000"], 1).await;
    assert_eq!(found(&node, &["numbered"], 3000).await, 3000);
    assert!(node.metric("hotseat_backend_retries_total", &[]).await > 0.0);
    assert_eq!(node.metric("hotseat_stream_gaps_total", &[]).await, 0.0);

    // This node begins at a member that has no replica of its stream, which is no reason to give the stream up.
    publish_to_one_replica(&urls[2], "lone", "line 3001").await;
    let task = "tasks.etl.t = { logType = 'numbered', from.stream = 'lone', to.index = true }";
    let node = node_with(&scratch, "b", &format!("{task}\n{NUMBERED}"));
    let node = node.settings(&format!("rabbitmq.urls = {:?}", &urls[1..])).start().await;
    found(&node, &["numbered", "n:3001"], 1).await;
    let output = node.process.output();
    assert!(output.contains("running replica") && !output.contains("not a stream"), "{output}");
}

async fn publish_to_one_replica(url: &str, stream: &str, line: &str) {
    let connection = Connection::connect(url, ConnectionProperties::default()).await.unwrap();
    let (channel, mut arguments) = (connection.create_channel().await.unwrap(), FieldTable::default());
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("stream".into()));
    arguments.insert("x-initial-cluster-size".into(), AMQPValue::LongInt(1));
    let options = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
    channel.queue_declare(stream.into(), options, arguments).await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    let sent = channel.basic_publish("".into(), stream.into(), Default::default(), line.as_bytes(), Default::default());
    sent.await.unwrap().await.unwrap();
}
