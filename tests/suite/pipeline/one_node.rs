//! One node, with everything embedded.

use std::collections::BTreeMap;

use serde_json::json;

use super::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conf/sample-access.log");
const TO_FILE: &str = "to.file = 'out.ndjson'";

#[tokio::test]
async fn tail_makes_the_sample_log_searchable_and_says_how() {
    let scratch = Scratch::new();
    let node = Node::builder(&scratch, "a").args(&["--tail", SAMPLE, "--log-type", "nginx-access"]).start().await;
    assert_eq!(found(&node, &["nginx-access"], 300).await, 300);
    assert_eq!(found(&node, &["nginx-access", "response:404"], 1).await, 28);
    assert!(node.process.output().contains("hotseat search nginx-access"));
}

#[tokio::test]
async fn a_later_tail_flag_takes_the_place_of_an_earlier_one() {
    let scratch = Scratch::new();
    let (log, other) = (scratch.write("app.log", "first\n"), scratch.write("other.log", "other\n"));
    let mut node = Node::builder(&scratch, "a").args(&["--tail", &log, &other]).start().await;
    found(&node, &["text"], 2).await;
    node.process.kill();

    append(Path::new(&log), "n=2 kind=later\n");
    let node = Node::builder(&scratch, "a").args(&["--tail", &log, "--log-type", "logfmt"]).start().await;
    found(&node, &["logfmt", "later"], 1).await;
    assert_eq!(node.call(reqwest::Method::GET, "/api/tasks/etl/tail", None).await.0, 404);
    assert_eq!(found(&node, &["*", "later"], 1).await, 1);
}

#[tokio::test]
async fn each_line_is_searchable_once_after_kills_and_identical_lines_are_separate_events() {
    let (scratch, burst) = (Scratch::new(), 10_000);
    let mut node = node_with(&scratch, "a", &etl("app.log", "to.index = true")).start().await;
    for round in 1..=4 {
        append(&scratch.join("app.log"), lines(1..=burst));
        // Each kill comes further into a round that has been written but not yet committed.
        let passed_on = async || node.metric("hotseat_log_events_total", &[]).await;
        eventually("events flow", passed_on, |events| *events > ((round - 1) * burst / 4) as f64).await;
        node.restart().await;
    }
    found(&node, &["numbered"], 4 * burst).await;
    caught_up(&node, "etl/t").await;
    assert_eq!(found(&node, &["numbered"], 0).await, 4 * burst);
    assert_eq!(found(&node, &["numbered", "n:77"], 0).await, 4);
}

#[tokio::test]
async fn after_kills_an_output_file_has_whole_lines_and_repeats_are_identical() {
    let (scratch, last) = (Scratch::new(), 60_000);
    scratch.write("app.log", lines(1..=last));
    let mut node = node_with(&scratch, "a", &etl("app.log", TO_FILE)).spawn();
    for written in [1, 30_000] {
        output_reaches(&scratch, written).await;
        node.process.kill();
        append(&scratch.join("out.ndjson"), r#"{"_id":"torn"#);
        node.respawn();
    }
    node.process.kill();
    run_until_idle(&scratch, &etl("app.log", TO_FILE)).await.ok();
    let mut by_id = BTreeMap::new();
    for event in output(&scratch) {
        assert_eq!(*by_id.entry(event["_id"].to_string()).or_insert(event.clone()), event);
    }
    assert_each_once(numbers(&by_id.into_values().collect::<Vec<_>>()), last);
}

#[tokio::test]
async fn until_idle_takes_an_unfinished_line_and_the_next_run_resumes() {
    let scratch = Scratch::new();
    let log = scratch.write("app.log", "\u{feff}line 1\r\n\r\nline 2");
    run_until_idle(&scratch, &etl("app.log", TO_FILE)).await.ok();
    append(log.as_ref(), "\nline 3\n");
    run_until_idle(&scratch, &etl("app.log", TO_FILE)).await.ok();
    let events = output(&scratch);
    assert_eq!(numbers(&events), [1, 2, 3]);
    let mut keys: Vec<_> = events[0].as_object().unwrap().keys().collect();
    keys.sort();
    assert_eq!(keys, ["@file", "@host", "@raw", "@timestamp", "_id", "n"]);
    assert_eq!((&events[0]["@raw"], &events[0]["@file"]), (&json!("line 1"), &json!(log)));
}

#[tokio::test]
async fn several_threads_keep_the_order() {
    let scratch = Scratch::new();
    scratch.write("app.log", lines(1..=120_000));
    run_until_idle(&scratch, &etl("app.log", &format!("{TO_FILE}\nthreads = 4"))).await.ok();
    assert!(numbers(&output(&scratch)).into_iter().eq(1..=120_000));
}

#[tokio::test]
async fn a_charset_a_stack_trace_and_a_cut_event_survive_the_streams() {
    let scratch = Scratch::new();
    let log = format!("E 支付失败\n at pay\nE {}\nE end\n", "x".repeat(100));
    scratch.write("app.log", encoding_rs::GBK.encode(&log).0);
    let definitions = "
        [logTypes.shop]
        grok = ['^E %{GREEDYDATA:text}']
        multiline = { start = '^E ' }
        charset = 'GBK'
        fields = { text = 'keyword' }
        [tasks]
        collect.shop = { logType = 'shop', from = { files = ['app.log'], maxEventBytes = 64 }, to.stream = 'raw' }
        etl.shop = { logType = 'shop', from.stream = 'raw', to.stream = 'parsed' }
        index.shop = { logType = 'shop', from.stream = 'parsed' }";
    run_until_idle(&scratch, definitions).await.ok();

    let reader = Node::builder(&scratch, "a").args(&["--groups", "mappings"]).start().await;
    let rest = json_lines(&reader.cli(&["search", "shop", "@error:*", "--json"]).await.ok());
    assert_eq!((rest.len(), &rest[0]["@raw"]), (1, &json!("x".repeat(38))));
    let events = json_lines(&reader.cli(&["search", "shop", "NOT @error:*", "--json"]).await.ok());
    let mut events: Vec<_> =
        events.iter().map(|event| (event["text"].to_string(), event["@truncated"] == true)).collect();
    events.sort();
    let expected = [(json!("end"), false), (json!("x".repeat(62)), true), (json!("支付失败\n at pay"), false)];
    assert_eq!(events, expected.map(|(text, cut)| (text.to_string(), cut)));
}

#[tokio::test]
async fn a_stack_trace_is_passed_on_after_its_timeout_and_is_whole_after_a_stop_before_it() {
    let scratch = Scratch::new();
    let definitions = |timeout| {
        let log_type = format!("[logTypes.j]\ngrok = ['^E']\nmultiline = {{ start = '^E', timeout = '{timeout}' }}");
        format!("{log_type}\n[tasks.etl.t]\nlogType = 'j'\nfrom.files = ['app.log']\n{TO_FILE}")
    };
    let log = scratch.write("app.log", "E first\nE second\n at a\n");
    let mut node = node_with(&scratch, "a", &definitions("1h")).start().await;
    output_reaches(&scratch, 1).await;
    node.stop().await;
    append(log.as_ref(), " at b\n");
    let _node = node_with(&scratch, "a", &definitions("1s")).start().await;
    output_reaches(&scratch, 2).await;
    assert_eq!(output(&scratch)[1]["@raw"], "E second\n at a\n at b");
}

#[tokio::test]
async fn a_line_that_does_not_parse_is_kept_and_counted_across_terms() {
    let scratch = Scratch::new();
    scratch.write("app.log", "line 1\nnonsense\nline 2\n");
    let mut node = node_with(&scratch, "a", &etl("app.log", TO_FILE)).start().await;
    let task = node.task_where("etl/t", "it is counted", |task| task["deadLetters"] == 1).await;
    assert!(task["rate"].is_number() && task["lag"] == 0);
    assert_eq!(node.metric("hotseat_log_dead_letters_total", &[r#"group="etl""#]).await, 1.0);
    assert_eq!(node.metric("hotseat_log_events_total", &[r#"group="etl""#]).await, 2.0);
    node.stop().await;
    append(&scratch.join("app.log"), "more nonsense\n");
    node.restart().await;
    node.task_where("etl/t", "the count goes on", |task| task["deadLetters"] == 2).await;
    assert!(node.cli(&["dead-letters", "list", "numbered"]).await.ok().contains("nonsense"));
}

#[tokio::test]
async fn an_index_task_on_an_unparsed_stream_makes_dead_letters_that_say_so() {
    let scratch = Scratch::new();
    scratch.write("app.log", lines(1..=2));
    let collect = "tasks.collect.t = { logType = 'numbered', from.files = ['app.log'], to.stream = 'raw' }";
    let node = node_with(&scratch, "a", &format!("{collect}\n{NUMBERED}")).start().await;
    caught_up(&node, "collect/t").await;
    node.cli(&["task", "remove", "collect/t"]).await.ok();
    let index = scratch.write("index.toml", "tasks.index.t = { logType = 'numbered', from.stream = 'raw' }");
    until("the stream is free to take", async || node.cli(&["apply", &index]).await.status == 0).await;
    node.task_where("index/t", "both are set aside", |task| task["deadLetters"] == 2).await;
    assert!(node.cli(&["dead-letters", "list", "numbered"]).await.ok().contains("not a parsed event"));
}

#[tokio::test]
async fn an_unreadable_file_shows_in_the_status_and_fails_until_idle() {
    let scratch = Scratch::new();
    scratch.write("app.log", lines(1..=1));
    scratch.write("app.log.1.zip", b"PK\x03\x04");
    let mut node = node_with(&scratch, "a", &etl("app.log*", TO_FILE)).start().await;
    node.task_where("etl/t", "the file is named", |task| task["notes"].to_string().contains("app.log.1.zip")).await;
    assert_eq!(node.metric("hotseat_log_unreadable_files", &[]).await, 1.0);
    node.stop().await;
    run_until_idle(&scratch, &etl("app.log*", TO_FILE)).await.refused(1, &["etl/t", "app.log.1.zip", "only gzip"]);
    assert_eq!(numbers(&output(&scratch)), [1]);
}

#[tokio::test]
async fn an_output_that_cannot_be_written_holds_the_task_back_until_it_can() {
    let scratch = Scratch::new();
    scratch.write("app.log", lines(1..=3));
    let node = node_with(&scratch, "a", &etl("app.log", "to.file = 'later/out.ndjson'")).start().await;
    node.task_where("etl/t", "it says why", |task| task["lastError"].to_string().contains("later/out.ndjson")).await;
    std::os::unix::fs::symlink(scratch.path(), scratch.join("later")).unwrap();
    output_reaches(&scratch, 3).await;
    assert_eq!(numbers(&output(&scratch)), [1, 2, 3]);
}

#[tokio::test]
async fn a_thousand_files_are_followed_and_resumed() {
    let scratch = Scratch::new();
    for first in [1, 1001] {
        (0..1000).for_each(|file| append(&scratch.join(&format!("{file}.log")), lines(first + file..=first + file)));
        run_until_idle(&scratch, &etl("*.log", TO_FILE)).await.ok();
    }
    assert_each_once(numbers(&output(&scratch)), 2000);
}
