//! Tasks whose search back end is down.

use axum::http::StatusCode;
use tokio::net::TcpListener;

use super::*;

/// The settings for a server that gives this answer to everything.
async fn opensearch_answering(status: StatusCode) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = format!("opensearch.urls = ['http://{}']", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(move || async move { status })).into_future());
    settings
}

#[tokio::test]
async fn an_index_task_shows_its_lag_while_the_index_is_down() {
    let scratch = Scratch::new();
    scratch.write("app.log", lines(1..=3));
    run_until_idle(&scratch, &etl("app.log", "to.stream = 'parsed'")).await.ok();
    let index = node_with(&scratch, "a", "tasks.index.t = { logType = 'numbered', from.stream = 'parsed' }");
    let index = index.args(&["--groups", "index"]);
    let node = index.settings(&opensearch_answering(StatusCode::SERVICE_UNAVAILABLE).await).start().await;
    assert_eq!(node.task_where("index/t", "it has a lag", |task| task["lag"].is_number()).await["lag"], 1);
    assert_eq!(node.metric("hotseat_task_lag", &[r#"task="t""#]).await, 1.0);
}

#[tokio::test]
async fn a_task_that_waits_for_its_index_says_why() {
    let scratch = Scratch::new();
    scratch.write("app.log", lines(1..=3));
    let node = node_with(&scratch, "a", &etl("app.log", "to.index = true")).args(&["--groups", "etl"]);
    let node = node.settings(&opensearch_answering(StatusCode::SERVICE_UNAVAILABLE).await).start().await;
    let task = node.task_where("etl/t", "it says why", |task| task["notes"].to_string().contains("503")).await;
    assert_eq!((task["rate"].as_f64(), task["lag"].as_u64()), (Some(0.0), Some(21)));
}

#[tokio::test]
async fn what_retention_removed_is_counted_once_and_stays_on_show_however_often_the_task_fails() {
    let scratch = Scratch::new();
    scratch.write("app.log", format!("{}\n", "x".repeat(100_000)).repeat(30));
    let tasks = "[tasks]
        collect.t = { logType = 'json', from.files = ['app.log'], to.stream = 'raw' }
        etl.t = { logType = 'json', from.stream = 'raw', to.index = true }";
    let node = node_with(&scratch, "a", tasks);
    run(node.clone().args(&["--groups", "collect", "--until-idle"]).command(), "").await.ok();
    remove_oldest_message(&scratch);

    let node = node.args(&["--groups", "etl"]).settings(&opensearch_answering(StatusCode::UNAUTHORIZED).await);
    let node = node.start().await;
    let failures = async || node.metric("hotseat_terms_ended_total", &[r#"reason="failed""#]).await;
    eventually("it has failed three times", failures, |failures| *failures >= 3.0).await;
    assert_eq!(node.metric("hotseat_stream_gaps_total", &[r#"cause="expired""#]).await, 1.0);
    let shows_loss = |task: &serde_json::Value| task["notes"].to_string().contains("retention removed");
    node.task_where("etl/t", "the loss shows between attempts", |task| task["active"].is_null() && shows_loss(task))
        .await;
}

#[tokio::test]
async fn a_dead_letter_that_cannot_be_kept_does_not_repeat_the_lines_before_it_at_every_attempt() {
    let scratch = Scratch::new();
    let log_type = "logTypes.numbered.grok = ['^line %{INT:n:int} ']";
    let task = "tasks.etl.t = { logType = 'numbered', from.files = ['app.log'], to.file = 'out.ndjson' }";
    // One read takes two of these lines, so the dead letter comes with the third.
    scratch.write("app.log", lines(1..=3).replace('\n', &format!(" {}\n", "x".repeat(100_000))) + "nonsense\n");
    let node = node_with(&scratch, "a", &format!("{log_type}\n{task}")).args(&["--groups", "etl"]);
    let node = node.settings(&opensearch_answering(StatusCode::UNAUTHORIZED).await).start().await;
    let failures = async || node.metric("hotseat_terms_ended_total", &[r#"reason="failed""#]).await;
    eventually("it has failed twice", failures, |failures| *failures >= 2.0).await;
    assert_eq!(numbers(&output(&scratch)), [1, 2]);
}
