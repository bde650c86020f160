//! Streams hold their writers back, and can be listed and deleted.

use serde_json::json;

use super::*;
use crate::support::{hotseat, unique};

const PADDED: &str = "logTypes.padded.grok = ['^line %{INT:n:int} ']\n";
const COLLECT: &str = "tasks.collect.t = { logType = 'padded', from.files = ['app.log'], to.stream = 'raw' }\n";
const SMALL: &str = "streams.maxMegabytes = 20\n";

/// Lines of 50 kB, which fill a stream quickly.
fn write_padded(scratch: &Scratch, count: u64) {
    scratch.write("app.log", lines(1..=count).replace('\n', &format!(" {}\n", ".".repeat(50_000))));
}

fn reader(name: &str, rest: &str) -> String {
    format!("tasks.etl.{name} = {{ logType = 'padded', from.stream = 'raw', to.file = '{name}.ndjson' {rest} }}\n")
}

fn rabbitmq() -> String {
    format!("rabbitmq = {{ url = '{}', prefix = '{}.' }}\n", std::env::var("TEST_RABBITMQ").unwrap(), unique("suite"))
}

async fn until_idle(scratch: &Scratch, settings: &str, tasks: &str) -> Ran {
    let node = node_with(scratch, "a", &format!("{PADDED}{tasks}")).settings(SMALL).settings(settings);
    run(node.args(&["--until-idle"]).command(), "").await
}

async fn a_backlog_passes_whole(settings: &str) {
    let scratch = Scratch::new();
    write_padded(&scratch, 1000);
    // The reader is paused at first, so the stream is sure to fill.
    let paused = format!("{COLLECT}{}", reader("out", ", paused = true"));
    until_idle(&scratch, settings, &paused).await.refused(1, &["collect/t", "`raw` is full", "etl/out is paused"]);
    until_idle(&scratch, settings, &paused.replace("true", "false")).await.ok();
    assert_each_once(numbers(&output(&scratch)), 1000);
}

#[tokio::test]
async fn a_backlog_larger_than_an_embedded_stream_passes_whole() {
    a_backlog_passes_whole("").await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn a_backlog_larger_than_a_rabbitmq_stream_passes_whole() {
    a_backlog_passes_whole(&rabbitmq()).await;
}

#[tokio::test]
async fn a_waiting_writer_names_its_reader_and_goes_on_once_that_is_removed() {
    let scratch = Scratch::new();
    write_padded(&scratch, 480);
    until_idle(&scratch, "", COLLECT).await.refused(1, &["collect/t", "no task reads it"]);

    let tasks = format!("{PADDED}{COLLECT}{}{}", reader("out", ""), reader("idle", ", paused = true"));
    let node = node_with(&scratch, "a", &tasks).settings(SMALL).start().await;
    let names_it = |task: &Value| task["notes"].to_string().contains("its reader etl/idle is paused");
    assert!(node.task_where("collect/t", "it names the reader", names_it).await["lag"].as_u64() > Some(1_000_000));
    node.cli(&["task", "remove", "etl/idle"]).await.ok();
    output_reaches(&scratch, 480).await;
    assert_each_once(numbers(&output(&scratch)), 480);

    // What was removed before a reader was defined is no loss of that reader's.
    node.put("tasks/etl/late", json!({"logType": "padded", "from": {"stream": "raw"}, "to": {"stream": "late"}})).await;
    node.task_where("etl/late", "it reads", |task| {
        task["checkpoint"]["place"]["stream"]["next"]["offset"].as_u64() > Some(0)
    })
    .await;
    assert_eq!(node.metric("hotseat_stream_gaps_total", &[]).await, 0.0);
}

#[tokio::test]
async fn a_writer_whose_only_reader_is_removed_says_what_to_do() {
    let scratch = Scratch::new();
    write_padded(&scratch, 480);
    let tasks = format!("{PADDED}{COLLECT}{}", reader("out", ", paused = true"));
    let node = node_with(&scratch, "a", &tasks).settings(SMALL).start().await;
    node.cli(&["task", "remove", "etl/out"]).await.ok();
    let advice = "the stream `raw` is full, and no task reads it; add a task with `from.stream = \"raw\"`";
    eventually("status says so", async || node.cli(&["status"]).await.stdout, |status| status.contains(advice)).await;
}

#[tokio::test]
async fn a_loss_fails_the_run_that_finds_it_and_not_the_next() {
    let scratch = Scratch::new();
    write_padded(&scratch, 50);
    let tasks = format!("{COLLECT}{}", reader("out", ""));
    let collector =
        node_with(&scratch, "a", &format!("{PADDED}{tasks}")).args(&["--groups", "collect", "--until-idle"]);
    run(collector.command(), "").await.ok();
    remove_oldest_message(&scratch);
    until_idle(&scratch, "", &tasks).await.refused(1, &["etl/out: retention removed up to 1 messages"]);
    assert_eq!(numbers(&output(&scratch)).last(), Some(&50));
    until_idle(&scratch, "", &tasks).await.ok();
}

async fn streams_are_listed_and_deleted(settings: &str) {
    let scratch = Scratch::new();
    write_padded(&scratch, 1);
    let node = node_with(&scratch, "a", &format!("{PADDED}{COLLECT}{}", reader("out", ""))).settings(settings);
    let node = node.start().await;
    let listed =
        eventually("it is counted", async || node.get("/api/streams").await, |all| all[0]["messages"] == 1).await;
    assert_eq!((&listed[0]["writers"], &listed[0]["readers"]), (&json!(["collect/t"]), &json!(["etl/out"])));
    let table = node.cli(&["stream", "list"]).await.ok();
    assert!(table.lines().nth(1).is_some_and(|row| row.starts_with("raw") && row.ends_with("etl/out")), "{table}");

    node.cli(&["stream", "delete", "raw"]).await.refused(1, &["collect/t, etl/out", "--force"]);
    node.cli(&["stream", "delete", "other"]).await.refused(2, &["no stream `other`"]);
    for task in ["collect/t", "etl/out"] {
        node.cli(&["task", "remove", task]).await.ok();
    }
    until("its tasks have ended", async || node.metric("hotseat_workers", &[]).await == 0.0).await;
    assert_eq!(node.get("/api/streams").await[0]["name"], "raw");
    node.cli(&["stream", "delete", "raw"]).await.ok();
    assert_eq!(node.get("/api/streams").await, json!([]));
}

#[tokio::test]
async fn embedded_streams_are_listed_and_deleted() {
    streams_are_listed_and_deleted("").await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_streams_are_listed_and_deleted() {
    streams_are_listed_and_deleted(&rabbitmq()).await;
}

#[tokio::test]
async fn parsed_and_unparsed_events_are_kept_out_of_one_stream() {
    let scratch = Scratch::new();
    let node = node_with(&scratch, "a", &format!("{PADDED}{COLLECT}")).start().await;
    for (task, key) in [
        ("tasks.etl.e = { logType = 'json', from.stream = 'other', to.stream = 'raw' }", "to.stream"),
        ("tasks.index.e = { logType = 'json', from.stream = 'raw' }", "from.stream"),
    ] {
        let words = [key, "collect/t writes unparsed events to the stream `raw`"];
        node.cli(&["apply", &scratch.write("one.toml", task)]).await.refused(2, &words);
        let both = scratch.write("both.toml", format!("{PADDED}{COLLECT}{task}"));
        hotseat(&["check", &both]).await.refused(2, &[&words[..], &["tasks.collect.t.to.stream"]].concat());
    }
}

#[tokio::test]
async fn a_file_of_which_no_line_parses_gets_a_warning_with_the_cause() {
    let scratch = Scratch::new();
    scratch.write("good.log", "nonsense\nline 1\n");
    scratch.write("wrong.log", "other\nformat\n");
    let ran = run_until_idle(&scratch, &etl("*.log", "to.file = 'out.ndjson'")).await;
    let warnings: Vec<_> = ran.stderr.lines().filter(|line| line.contains("every line read from")).collect();
    assert!(matches!(warnings[..], [one] if one.contains("wrong.log") && one.contains("pattern")), "{ran:#?}");
}
