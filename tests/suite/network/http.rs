//! The routes below `/ingest`.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::support::{TOKEN, unique};

fn post(node: &Node, path: &str, body: impl Into<reqwest::Body>) -> RequestBuilder {
    node.request(Method::POST, &format!("/ingest/{path}")).bearer_auth(SENDER_TOKEN).body(body)
}

async fn reply(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn what_was_acknowledged_survives_a_kill_with_its_sender_and_without_its_secrets() {
    let scratch = Scratch::new();
    let builder = receiver(&scratch, &["json"]).settings(&format!("inputs.http.{HIDE_CARDS}"));
    let mut node = builder.clone().args(&["--groups", "collect"]).start().await;
    let lines = "{\"message\":\"paid by 4111111111111111\"}\r\n\r\n{\"message\":\"paid\"}";
    assert_eq!(reply(post(&node, "json", lines)).await, (200, r#"{"accepted":2}"#.to_owned()));
    assert_eq!(reply(post(&node, "json", gzip(lines.as_bytes())).header("Content-Encoding", "gzip")).await.0, 200);
    assert_eq!(reply(post(&node, "json", "").json(&json!([{"message": "paid"}, {"message": "paid"}]))).await.0, 200);
    let record = json!({"body": {"stringValue": "paid by 4111111111111111"}});
    let otlp = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]});
    assert_eq!(reply(post(&node, "json/v1/logs", "").json(&otlp)).await, (200, "{}".to_owned()));
    node.process.kill();
    assert!(is_stored(&scratch, "XXXX1111") && !is_stored(&scratch, "4111111111111111"));

    // The same line after a restart is a new event.
    let node = builder.start().await;
    assert_eq!(reply(post(&node, "json", r#"{"message":"paid"}"#)).await.0, 200);
    let events = found(&node, "json", "paid", 8).await;
    assert!(events.iter().all(|event| event["@host"] == "127.0.0.1" && event["@file"] == "json"), "{events:?}");
}

#[tokio::test]
async fn posted_lines_are_joined_as_their_log_type_says() {
    let scratch = Scratch::new();
    let node = receiver(&scratch, &["java"]).start().await;
    let trace =
        "2026-03-01 10:00:00.000 ERROR [main] shop.Pay - failed\njava.io.IOException: gone\n\tat shop.Pay.run\n";
    assert_eq!(reply(post(&node, "java", trace.repeat(2))).await.0, 200);
    assert_eq!(found(&node, "java", "exception:java.io.IOException", 2).await[0]["@raw"], trace.trim_end());
}

#[tokio::test]
async fn posted_lines_of_a_container_are_unwrapped() {
    let scratch = Scratch::new();
    let node = receiver(&scratch, &["container"]).start().await;
    let lines = "2026-03-01T10:00:00.1Z stderr P order \n2026-03-01T10:00:00.2Z stderr F paid\n";
    assert_eq!(reply(post(&node, "container", lines)).await.0, 200);
    assert_eq!(found(&node, "container", "stream:stderr", 1).await[0]["message"], "order paid");
}

#[tokio::test]
async fn a_document_that_is_sent_again_with_its_id_is_one_event_even_across_a_restart() {
    let scratch = Scratch::new();
    let mut node = receiver(&scratch, &["json"]).start().await;
    let items = |ids: std::ops::Range<u32>| -> String {
        ids.map(|id| format!("{{\"create\":{{\"_id\":\"{id}\"}}}}\n{{\"message\":\"paid\"}}\n")).collect()
    };
    assert_eq!(reply(post(&node, "json/_bulk", items(0..50) + &items(0..5))).await.0, 200);
    found(&node, "json", "paid", 50).await;
    node.restart().await;
    let (_, text) = reply(post(&node, "json/_bulk", items(0..100) + "{\"index\":{}}\n{\"message\":\"last\"}\n")).await;
    assert!(text.contains(r#""errors":false,"items":["#), "Fluent Bit looks for these very bytes: {text}");
    reply(post(&node, "json", r#"{"message":"last"}"#)).await;
    found(&node, "json", "last", 2).await;
    found(&node, "json", "paid", 100).await;
}

#[tokio::test]
async fn ingest_is_off_until_it_has_a_token_and_that_token_opens_nothing_else() {
    let scratch = Scratch::new();
    let (status, text) = reply(post(&Node::builder(&scratch, "off").start().await, "json", "a")).await;
    assert!(status == 404 && text.contains("inputs.http.token"), "{text}");

    let node = receiver(&scratch, &["json"]).start().await;
    let request = |method, path| node.request(method, path);
    assert_eq!(reply(request(Method::POST, "/ingest/json").basic_auth("x", Some(SENDER_TOKEN))).await.0, 200);
    assert_eq!(reply(request(Method::POST, "/ingest/json")).await.0, 401);
    assert_eq!(reply(request(Method::POST, "/ingest/json").bearer_auth(TOKEN)).await.0, 401);
    for (method, path, status) in [
        (Method::GET, "/api/search/json", 401),
        (Method::GET, "/api/streams", 401),
        (Method::GET, "/ingest/json/_search", 404),
        (Method::PUT, "/ingest/json/shop/_doc/1", 404),
    ] {
        assert_eq!(reply(request(method, path).bearer_auth(SENDER_TOKEN)).await.0, status, "{path}");
    }
}

#[tokio::test]
async fn the_calls_that_shippers_make_first_are_answered() {
    let scratch = Scratch::new();
    let node = receiver(&scratch, &[]).start().await;
    for (method, path, holds) in [
        (Method::HEAD, "/", ""),
        (Method::GET, "", r#""build_flavor":"default""#),
        (Method::GET, "/_license?human=false", r#""status":"active""#),
        (Method::GET, "/_xpack", r#""ilm":{"available":true"#),
        (Method::GET, "/_cluster/health", "green"),
        (Method::GET, "/_cluster/state/version", r#""version":8"#),
        (Method::GET, "/_ilm/policy/filebeat", ""),
        (Method::HEAD, "/_index_template/filebeat-8.19.0", ""),
        (Method::PUT, "/_data_stream/filebeat-8.19.0", r#""acknowledged":true"#),
        (Method::HEAD, "/ecs-logstash", ""),
    ] {
        let response =
            node.request(method, &format!("/ingest/json{path}")).bearer_auth(SENDER_TOKEN).send().await.unwrap();
        assert!(response.status() == 200 && response.headers()["x-elastic-product"] == "Elasticsearch", "{path}");
        assert!(response.text().await.unwrap().contains(holds), "{path}");
    }
    assert_eq!(node.get("/api/streams").await, json!([]));
}

#[tokio::test]
async fn the_mask_of_a_log_type_keeps_a_secret_out_of_the_stream_that_it_reads() {
    let scratch = Scratch::new();
    let definitions = r"logTypes.pay = { extends = 'text', mask = [{ pattern = 'key:\s+(\S)\S*', with = 'key: $1$1*' }] }
        tasks.etl.pay = { logType = 'pay', from.stream = 'pay', to.index = true }";
    let node = Node::builder(&scratch, "a").args(&["--apply", &scratch.write("pay.toml", definitions)]);
    let node = node.settings(&format!("inputs.http.token = '{SENDER_TOKEN}'")).start().await;
    until("the task is known", async || node.get("/api/streams").await[0]["name"] == "pay").await;
    assert_eq!(reply(post(&node, "pay", "paid with key:\n  swordfish\n")).await.0, 200);
    assert_eq!(found(&node, "pay", "paid", 1).await[0]["message"], "paid with key: ss*");
    assert!(is_stored(&scratch, "key: ss*") && !is_stored(&scratch, "swordfish"));
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_whole_with_the_cause() {
    let scratch = Scratch::new();
    let node = receiver(&scratch, &[]).start().await;
    node.put("tasks/index/t", json!({"logType": "json", "from": {"stream": "parsed"}, "paused": true})).await;
    until("the task is known", async || node.get("/api/streams").await[0]["name"] == "parsed").await;
    let packed = |body: Vec<u8>, encoding| post(&node, "s", body).header("Content-Encoding", encoding);
    for (request, status, cause) in [
        (post(&node, "s", vec![b'\n'; (32 << 20) + 1]), 413, "the body is larger than the limit of 32 MiB"),
        (packed(zstd::encode_all(&vec![b'\n'; 33 << 20][..], 1).unwrap(), "zstd"), 413, "decompressed body"),
        (post(&node, "s", format!("a\n{}", "x".repeat((8 << 20) + 1))), 413, "an event is larger"),
        (packed(gzip(b"a\nb\n")[..15].to_vec(), "gzip"), 400, "cannot decompress"),
        (packed(b"a".to_vec(), "br"), 415, "gzip"),
        (post(&node, "s/_bulk", "{\"index\":{}}\n{}\nnonsense\n"), 400, "item 2"),
        (post(&node, "s/v1/logs", "nonsense"), 400, "protobuf"),
        (post(&node, "a%20b", "a"), 400, "letters, digits"),
        (post(&node, "parsed", "a"), 400, "index/t uses the stream"),
    ] {
        let (got, text) = reply(request).await;
        assert!(got == status && text.contains(cause), "{cause}: {got} {text}");
    }
    assert_eq!(node.metric("hotseat_input_events_total", &[]).await, 0.0);
    assert_eq!(node.metric("hotseat_input_refused_requests_total", &[r#"status="413""#]).await, 3.0);

    for number in 1..16 {
        assert_eq!(reply(post(&node, &format!("s{number}"), "a")).await.0, 200);
    }
    assert!(reply(post(&node, "s16", "a")).await.1.contains("already writes 16 such streams"));
}

#[tokio::test]
async fn a_large_body_of_unknown_length_is_taken() {
    let scratch = Scratch::new();
    let node = receiver(&scratch, &[]).start().await;
    let mut socket = TcpStream::connect(node.url.trim_start_matches("http://")).await.unwrap();
    let chunk = format!("{:x}\r\n{}\n\r\n", 100_000, "x".repeat(99_999));
    let headers =
        format!("Host: a\r\nAuthorization: Bearer {SENDER_TOKEN}\r\nTransfer-Encoding: chunked\r\nConnection: close");
    let request = format!("POST /ingest/s HTTP/1.1\r\n{headers}\r\n\r\n{}0\r\n\r\n", chunk.repeat(5));
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    assert!(reply.ends_with(r#"{"accepted":5}"#), "{reply}");
}

async fn a_full_stream_answers_429_until_it_is_read(settings: &str) {
    let scratch = Scratch::new();
    let node = receiver(&scratch, &[]).settings("streams.maxMegabytes = 20").settings(settings).start().await;
    let task = |paused| json!({"logType": "drop", "from": {"stream": "s"}, "to": {"index": true}, "paused": paused});
    node.put("log-types/drop", json!({"grok": ["^"], "drop": "^"})).await;
    node.put("tasks/etl/t", task(true)).await;
    let (line, mut accepted) = ("x".repeat(1_000_000), 0.0);
    let refusal = loop {
        let response = post(&node, "s", line.clone()).send().await.unwrap();
        if response.status() != 200 {
            break response;
        }
        accepted += 1.0;
        assert!(accepted <= 21.0, "the stream never fills");
    };
    assert!(accepted >= 10.0 && refusal.status() == 429 && refusal.headers().contains_key("retry-after"));
    assert!(refusal.text().await.unwrap().contains("etl/t is paused"));

    node.put("tasks/etl/t", task(false)).await;
    until("it takes more", async || reply(post(&node, "s", "x")).await.0 == 200).await;
    let read = async || node.metric("hotseat_log_dropped_events_total", &[]).await;
    assert_eq!(eventually("all is read", read, |read| *read > accepted).await, accepted + 1.0);
}

#[tokio::test]
async fn a_full_embedded_stream_answers_429_until_it_is_read() {
    a_full_stream_answers_429_until_it_is_read("").await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn a_full_rabbitmq_stream_answers_429_until_it_is_read() {
    let url = std::env::var("TEST_RABBITMQ").unwrap();
    a_full_stream_answers_429_until_it_is_read(&format!(
        "rabbitmq = {{ url = '{url}', prefix = '{}.' }}",
        unique("suite")
    ))
    .await;
}
