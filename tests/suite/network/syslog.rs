//! Syslog, from plain sockets.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use super::*;
use crate::support::run;

const HEADER: &str = "<13>1 2026-03-01T10:00:00Z web1 shop - - -";

async fn connect(port: u16) -> TcpStream {
    TcpStream::connect(("127.0.0.1", port)).await.unwrap()
}

async fn send_datagram(port: u16, text: &str) {
    UdpSocket::bind("127.0.0.1:0").await.unwrap().send_to(text.as_bytes(), ("127.0.0.1", port)).await.unwrap();
}

#[tokio::test]
async fn messages_keep_their_lines_and_sender_and_not_their_secrets() {
    let (scratch, port) = (Scratch::new(), free_port());
    let node =
        receiver(&scratch, &["syslog"]).settings(&syslog_on(port)).settings(&format!("inputs.syslog.{HIDE_CARDS}"));
    let node = node.start().await;
    let message = format!("{HEADER} paid by 4111111111111111\n at checkout");
    send_datagram(port, &format!("{message}\n")).await;
    connect(port).await.write_all(format!("{} {message}", message.len()).as_bytes()).await.unwrap();
    for event in found(&node, "syslog", "paid", 2).await {
        assert!(event["message"] == "paid by XXXX1111\n at checkout" && event["@host"] == "127.0.0.1", "{event}");
    }
    assert!(!is_stored(&scratch, "4111111111111111"));
}

#[tokio::test]
async fn gzip_is_masked_like_plain_text_and_damage_closes_only_its_connection() {
    let (scratch, port) = (Scratch::new(), free_port());
    let node =
        receiver(&scratch, &["syslog"]).settings(&syslog_on(port)).settings(&format!("inputs.syslog.{HIDE_CARDS}"));
    let node = node.start().await;
    let gzip = |lines| {
        let (text, mut sent) = (format!("{HEADER} paid by 4111111111111111\n").repeat(lines), Vec::new());
        std::io::copy(&mut flate2::read::GzEncoder::new(text.as_bytes(), Default::default()), &mut sent).unwrap();
        sent
    };
    let mut damaged = connect(port).await;
    damaged.write_all(&[gzip(1), b"this is not gzip".to_vec()].concat()).await.unwrap();
    assert!(!matches!(damaged.read(&mut [0]).await, Ok(1..)));
    until("it is logged", async || node.process.output().contains("cannot decompress a syslog connection")).await;
    connect(port).await.write_all(&[gzip(2000), gzip(1)].concat()).await.unwrap();
    UdpSocket::bind("127.0.0.1:0").await.unwrap().send_to(&gzip(1), ("127.0.0.1", port)).await.unwrap();
    found(&node, "syslog", "XXXX1111", 2003).await;
}

#[tokio::test]
async fn an_orderly_stop_keeps_all_that_senders_had_written() {
    let (scratch, port) = (Scratch::new(), free_port());
    let mut node = receiver(&scratch, &["syslog"]).settings(&syslog_on(port)).start().await;
    let mut sender = connect(port).await;
    sender.write_all(format!("{HEADER} first\n").as_bytes()).await.unwrap();
    found(&node, "syslog", "first", 1).await;
    let send_until_closed = async move {
        sender.write_all(format!("{HEADER} paid\n").repeat(500).as_bytes()).await.unwrap();
        assert_eq!(sender.read(&mut [0]).await.unwrap(), 0);
        sender.write_all(format!("{HEADER} paid, with no line break").as_bytes()).await.unwrap();
    };
    tokio::join!(send_until_closed, node.stop());
    node.restart().await;
    found(&node, "syslog", "paid", 501).await;
}

#[tokio::test]
async fn a_connection_beyond_the_limit_waits_until_an_idle_one_is_closed() {
    let (scratch, port) = (Scratch::new(), free_port());
    let limits = "inputs.syslog.maxConnections = 1\ninputs.syslog.idleTimeout = '1s'";
    let node = receiver(&scratch, &["syslog"]).settings(&syslog_on(port)).settings(limits).start().await;
    let idle = connect(port).await;
    connect(port).await.write_all(format!("{HEADER} paid\n").as_bytes()).await.unwrap();
    found(&node, "syslog", "paid", 1).await;
    assert_eq!(idle.try_read(&mut [0]).unwrap(), 0, "it was closed first");
    assert!(node.process.output().contains("at the limit of 1 connections"));
}

#[tokio::test]
async fn a_full_stream_stops_reading_connections_and_counts_the_datagrams_that_it_drops() {
    let (scratch, port) = (Scratch::new(), free_port());
    let node = receiver(&scratch, &[]).settings(&syslog_on(port)).settings("streams.maxMegabytes = 20").start().await;
    let flood = format!("<13>{}\n", "x".repeat(50_000)).repeat(1200);
    let sending = tokio::spawn(async move { connect(port).await.write_all(flood.as_bytes()).await.unwrap() });
    until("the stream is full", async || node.process.output().contains("no task reads it")).await;
    let is_dropped = async || {
        send_datagram(port, "<13>datagram").await;
        node.metric("hotseat_input_dropped_datagrams_total", &[r#"cause="stream""#]).await > 0.0
    };
    until("a datagram is dropped", is_dropped).await;
    assert!(!sending.is_finished());

    node.put("log-types/drop", serde_json::json!({"grok": ["^"], "drop": "^<13>x"})).await;
    node.put(
        "tasks/etl/t",
        serde_json::json!({"logType": "drop", "from": {"stream": "syslog"}, "to": {"index": true}}),
    )
    .await;
    let read = async || node.metric("hotseat_log_dropped_events_total", &[]).await;
    assert_eq!(eventually("every line is read", read, |read| *read >= 1200.0).await, 1200.0);
}

#[tokio::test]
async fn bad_settings_stop_the_node_with_their_key() {
    let scratch = Scratch::new();
    let taken = std::net::UdpSocket::bind(("127.0.0.1", free_port())).unwrap();
    let tls = "inputs.syslog = { stream = 's', tls = { listen = '127.0.0.1:0', certificate = 'none', key = 'none' } }";
    for (settings, words) in [
        ("inputs.syslog.stream = 's'", ["inputs.syslog.listen", "`tls`"]),
        ("inputs.syslog = { listen = '127.0.0.1:0', stream = 'a b' }", ["inputs.syslog.stream", "letters"]),
        ("inputs.http = { token = 't', mask = [{ pattern = '(', with = '' }] }", ["inputs.http", "mask[0].pattern"]),
        (tls, ["inputs.syslog.tls.certificate", "none"]),
        (&syslog_on(taken.local_addr().unwrap().port()), ["inputs.syslog.listen", "by UDP"]),
    ] {
        run(Node::builder(&scratch, "a").settings(settings).command(), "").await.refused(2, &words);
    }
}
