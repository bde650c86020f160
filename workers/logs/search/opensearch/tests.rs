//! Faults of the server, and of the way to it. Those that it cannot be made to show are injected by a front.

use std::sync::Mutex;

use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use reqwest::Method;
use serde_json::json;
use tokio::net::TcpListener;

use super::*;
use crate::workers::logs::event::Batch;
use crate::workers::logs::frame::{DEFAULT_EVENT_BYTES, Framing};
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::parse::{Compiled, EventParser, Plugins};
use crate::workers::logs::search::contract::{
    Bench, batch, cluster, eventually, id, mapping, numbered, numbers, push, real_url,
};
use crate::workers::logs::search::replay::replay;

/// What the front does with a bulk request.
enum Fault {
    None,
    Refuse(StatusCode),
    /// Keeps the second of three items from the server, and answers for it with this status and error.
    SecondItem(u16, &'static str, Option<&'static str>),
    DropTheAnswer,
}

/// A front to the real server. `fault` is given the number and size of each bulk request, whose items are counted.
async fn front(fault: fn(usize, usize) -> Fault) -> (Arc<Cluster>, Arc<Mutex<Vec<usize>>>) {
    let item_counts = Arc::new(Mutex::new(Vec::new()));
    let seen = item_counts.clone();
    let handle = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
        let fault = if uri.path() == "/_bulk" {
            let mut seen = seen.lock().unwrap();
            seen.push(memchr::memchr_iter(b'\n', &body).count() / 2);
            fault(seen.len(), body.len())
        } else {
            Fault::None
        };
        let request = reqwest::Client::new().request(method, format!("{}{uri}", real_url()));
        let request =
            request.header("content-type", headers.get("content-type").map_or(&b"*/*"[..], |it| it.as_bytes()));
        inject(fault, request, body).await
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let router = axum::Router::new().fallback(handle).layer(DefaultBodyLimit::disable());
    tokio::spawn(axum::serve(listener, router).into_future());
    (cluster(&[&url]), item_counts)
}

async fn inject(fault: Fault, request: reqwest::RequestBuilder, body: Bytes) -> Response {
    match fault {
        Fault::None => {
            let reply = request.body(body).send().await.unwrap();
            (reply.status(), reply.bytes().await.unwrap()).into_response()
        }
        Fault::Refuse(status) => status.into_response(),
        Fault::SecondItem(status, kind, reason) => {
            let lines: Vec<_> = body.split_inclusive(|&byte| byte == b'\n').collect();
            let reply = request.body([&lines[..2], &lines[4..]].concat().concat()).send().await.unwrap();
            let mut reply: Value = reply.json().await.unwrap();
            let outcome = json!({"create": {"status": status, "error": {"type": kind, "reason": reason}}});
            reply["items"].as_array_mut().unwrap().insert(1, outcome);
            axum::Json(reply).into_response()
        }
        Fault::DropTheAnswer => {
            request.body(body).send().await.unwrap();
            Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>("cut")])).into_response()
        }
    }
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn only_the_item_that_was_pushed_back_is_sent_again() {
    let (cluster, sent) =
        front(|number, _| if number == 1 { Fault::SecondItem(429, "busy", Some("injected")) } else { Fault::None })
            .await;
    let bench = Bench::on(cluster);
    assert_eq!(bench.write(&numbers(), numbered(0..3)).await, []);
    assert_eq!(*sent.lock().unwrap(), [3, 1]);
    bench.holds(&numbers(), 3).await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_lost_answer_costs_one_resend_and_no_double() {
    let (cluster, sent) = front(|number, _| if number == 1 { Fault::DropTheAnswer } else { Fault::None }).await;
    let bench = Bench::on(cluster);
    assert_eq!(bench.write(&numbers(), numbered(0..3)).await, []);
    assert_eq!(*sent.lock().unwrap(), [3, 3]);
    bench.holds(&numbers(), 3).await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_request_too_large_is_split_and_an_event_too_large_is_kept_whole_as_a_dead_letter() {
    let (cluster, _) =
        front(|_, bytes| if bytes > 1 << 20 { Fault::Refuse(StatusCode::PAYLOAD_TOO_LARGE) } else { Fault::None })
            .await;
    let bench = Bench::on(cluster);
    let events = (0..11).map(|n| json!({"@raw": "-".repeat(if n == 4 { 2 << 20 } else { 300 << 10 })}));
    assert_eq!(bench.write(&numbers(), batch(events)).await, [id(4)]);
    bench.holds(&numbers(), 10).await;
    let kept: Value = serde_json::from_slice(&bench.letters(&numbers(), 1).await[0].raw).unwrap();
    assert_eq!(kept["@raw"].as_str().unwrap().len(), 2 << 20);
    bench.counts(&numbers(), "@error:* @truncated:true", 1).await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_request_too_large_for_the_heap_is_split() {
    let (cluster, _) =
        front(|_, bytes| if bytes > 2000 { Fault::Refuse(StatusCode::TOO_MANY_REQUESTS) } else { Fault::None }).await;
    let bench = Bench::on(cluster);
    assert_eq!(bench.write(&numbers(), numbered(0..40)).await, []);
    bench.holds(&numbers(), 40).await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn an_error_never_seen_before_makes_a_dead_letter_with_its_reason() {
    let (cluster, _) =
        front(|number, _| if number == 1 { Fault::SecondItem(400, "novel", Some("injected")) } else { Fault::None })
            .await;
    let bench = Bench::on(cluster);
    assert_eq!(bench.write(&numbers(), numbered(0..3)).await, [id(1)]);
    assert_eq!(bench.letters(&numbers(), 1).await[0].reason, "rejected by the index: novel: injected");
    bench.holds(&numbers(), 2).await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn an_error_with_a_null_reason_makes_a_dead_letter_too() {
    let (cluster, _) =
        front(|number, _| if number == 1 { Fault::SecondItem(400, "mute", None) } else { Fault::None }).await;
    assert_eq!(Bench::on(cluster).write(&numbers(), numbered(0..3)).await, [id(1)]);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_request_holds_at_most_10_000_items_and_5_mib() {
    let (cluster, sent) = front(|_, _| Fault::None).await;
    let bench = Bench::on(cluster);
    bench.write(&numbers(), numbered(0..10_001)).await;
    bench.write(&mapping("large", &[]), batch(vec![json!({"@raw": "-".repeat(2 << 20)}); 3])).await;
    assert_eq!(*sent.lock().unwrap(), [10_000, 1, 2, 1]);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_blocked_or_closed_index_holds_events_back_and_drops_none() {
    let (cluster, sent) = front(|_, _| Fault::None).await;
    let bench = Bench::on(cluster.clone());
    bench.write(&numbers(), numbered([0])).await;
    let index = cluster.index("numbers", jiff::civil::date(2026, 3, 1));
    let block = |name: &str, on: bool| (Method::PUT, "_settings", Some(json!({format!("index.blocks.{name}"): on})));
    let hindrances = [
        (block("read_only_allow_delete", true), block("read_only_allow_delete", false)),
        (block("write", true), block("write", false)),
        ((Method::POST, "_close", None), (Method::POST, "_open", None)),
    ];
    let apply = async |(method, action, body): (Method, &str, Option<Value>)| {
        cluster.client.call(method, &format!("{index}/{action}"), body.as_ref()).await.unwrap();
    };
    for (position, (hinder, release)) in (1..).zip(hindrances) {
        apply(hinder).await;
        sent.lock().unwrap().clear();
        let release = async {
            eventually("a second attempt", async || (sent.lock().unwrap().len() > 1).then_some(())).await;
            apply(release).await;
        };
        let numbers = numbers();
        assert_eq!(tokio::join!(bench.write(&numbers, numbered([position])), release).0, []);
    }
    bench.holds(&numbers(), 4).await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn an_event_with_an_enormous_number_does_not_spoil_a_search() {
    let (bench, open) = (Bench::opensearch(), Mapping { open: true, ..numbers() });
    let mut events = batch([json!({"n": 1, "@extra": {"a": "NUMBER"}})]);
    events.json = String::from_utf8(events.json).unwrap().replace("\"NUMBER\"", &"9".repeat(400)).into();
    events.events[0].json.end = events.json.len();
    assert_eq!(bench.write(&open, events).await, []);
    bench.holds(&open, 1).await;
    assert_eq!(bench.find(&open, "").await[0]["n"], 1);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_url_that_is_down_is_passed_over() {
    let down = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", down.local_addr().unwrap());
    tokio::spawn(async move { while down.accept().await.is_ok() {} });
    let bench = Bench::on(cluster(&[&url, &real_url()]));
    bench.write(&numbers(), numbered(0..3)).await;
    bench.holds(&numbers(), 3).await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn preparing_makes_a_strict_template_and_widens_existing_indices() {
    let cluster = cluster(&[&real_url()]);
    cluster.prepare(&numbers()).await.unwrap();
    let index = cluster.index("numbers", jiff::civil::date(2026, 3, 1));
    cluster.client.call(Method::PUT, &index, None).await.unwrap();

    cluster.prepare(&mapping("numbers", &[("n", FieldType::Long), ("at", FieldType::Ip)])).await.unwrap();
    let mapped = cluster.client.call(Method::GET, &format!("{index}/_mapping"), None).await.unwrap();
    let mapped = &mapped[&index]["mappings"];
    assert_eq!((&mapped["dynamic"], &mapped["properties"]["at"]["type"]), (&json!("strict"), &json!("ip")));
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_name_reused_with_another_type_keeps_no_other_field_out() {
    let bench = Bench::opensearch();
    bench.write(&numbers(), numbered([0])).await;
    let remade = mapping("numbers", &[("n", FieldType::Ip), ("took", FieldType::Long)]);
    assert_eq!(bench.write(&remade, batch([json!({}), json!({"took": 5})])).await, []);
    bench.holds(&remade, 2).await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_template_of_a_newer_format_is_refused() {
    let cluster = cluster(&[&real_url()]);
    let newer = json!({"index_patterns": [cluster.pattern("numbers")], "_meta": {"format": 2}});
    let path = format!("_index_template/{}-numbers", cluster.prefix);
    cluster.client.call(Method::PUT, &path, Some(&newer)).await.unwrap();
    assert!(matches!(cluster.prepare(&numbers()).await, Err(ServerError::Newer(_))));
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_deleted_template_is_made_again_before_the_next_index() {
    let cluster = cluster(&[&real_url()]);
    let mut writer = cluster.writer(numbers());
    writer.add(numbered([0])).await.unwrap();
    cluster.client.call(Method::DELETE, &format!("_index_template/{}-numbers", cluster.prefix), None).await.unwrap();
    writer.add(batch([json!({"@timestamp": "2026-03-02T00:00:00Z"})])).await.unwrap();
    let index = cluster.index("numbers", jiff::civil::date(2026, 3, 2));
    let mapped = cluster.client.call(Method::GET, &format!("{index}/_mapping"), None).await.unwrap();
    assert_eq!(mapped[&index]["mappings"]["dynamic"], "strict");
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_trial_write_finds_a_user_who_may_not_write_and_leaves_nothing_behind() {
    let (cluster, _) =
        front(|number, _| if number == 1 { Fault::Refuse(StatusCode::FORBIDDEN) } else { Fault::None }).await;
    assert_eq!(cluster.try_writing().await.unwrap_err().0, "write a document");
    cluster.try_writing().await.unwrap();
    assert!(cluster.indices(&format!("{}*", cluster.prefix)).await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_rejected_event_is_replayed_as_itself_under_its_own_id() {
    let (cluster, _) =
        front(|number, _| if number == 1 { Fault::SecondItem(400, "novel", None) } else { Fault::None }).await;
    let (bench, mut siblings) = (Bench::on(cluster), Batch::default());
    for ordinal in 0..3 {
        push(
            &mut siblings,
            EventId { ordinal, ..id(0) },
            json!({"n": ordinal, "@raw": "not the log's text", "@host": "web1"}),
        );
    }
    bench.write(&numbers(), siblings).await;
    assert_eq!(bench.letters(&numbers(), 1).await[0].host, "web1");
    let compiled = Compiled::new(&toml::from_str("grok = ['.']").unwrap(), &Plugins::default()).unwrap();
    let (mut parser, framing) = (EventParser::new(&compiled), Framing::of(&compiled, DEFAULT_EVENT_BYTES));
    let reparse = move |letter: &DeadLetter, batch: &mut Batch| parser.reparse(letter, batch);
    assert_eq!(replay(&*bench.search, &numbers(), None, framing, reparse).await.unwrap().replayed, 1);
    bench.counts(&numbers(), "n:1", 1).await;
    bench.counts(&numbers(), "", 3).await;
}
