//! `hotseat search` and `hotseat dead-letters` behave the same on every back end.

use serde_json::{Value, json};

use super::*;

const LOG: &[u8] = b"2026-03-01T10:00:00Z INFO took=5 paid by card
2026-03-01T10:00:30Z WARN took=900 slow \x07 card
2026-03-02T09:00:00Z INFO took=7 paid in cash
2026-03-02T09:00:01Z INFO user=ann left
\xff not a line of this log
";

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn dead_letters(node: &Node, count: usize) -> Vec<Value> {
    let list = async || json_lines(&node.cli(&["dead-letters", "list", "shop", "--json"]).await.stdout);
    eventually(&format!("there are {count} dead letters"), list, |letters| letters.len() == count).await
}

async fn search_answers(node: &Node) {
    counts(node, "", 5).await;
    counts(node, "NOT @error:*", 3).await;
    counts(node, "level:INFO AND took:>5", 1).await;
    assert_eq!(node.cli(&["search", "shop", "level:*", "--since", "2026-03-02", "--count"]).await.ok(), "1\n");
    assert_eq!(node.cli(&["search", "shop", "paid", "--until", "2026-03-02"]).await.ok().lines().count(), 1);

    let slow = node.cli(&["search", "shop", "slow"]).await.ok();
    assert!(slow.ends_with("WARN took=900 slow \\u{7} card\n"), "{slow}");
    let newest = json_lines(&node.cli(&["search", "shop", "level:*", "--json", "--limit", "2"]).await.ok());
    assert_eq!((newest.len(), &newest[0]["took"], &newest[1]["took"]), (2, &json!(7), &json!(900)));
    assert!(newest[0]["@file"].as_str().unwrap().ends_with("shop.log") && newest[0]["_id"].is_string());

    let histogram =
        &node.get("/api/search/shop?q=level:*&limit=0&buckets=1&since=2026-03-01&until=2026-03-03").await["histogram"];
    let total: u64 =
        histogram["buckets"].as_array().unwrap().iter().map(|bucket| bucket["count"].as_u64().unwrap()).sum();
    assert_eq!((total, &histogram["intervalSeconds"]), (3, &json!(2 * 86_400)));
}

async fn search_refuses(node: &Node) {
    node.cli(&["search", "shopp"]).await.refused(2, &["did you mean `shop`"]);
    node.cli(&["search", "shop", "levl:INFO"]).await.refused(2, &["did you mean `level`"]);
    node.cli(&["search", "shop", "--since", "soon"]).await.refused(2, &["`soon` is not a time"]);
    assert!(node.get("/api/search/shop?limit=10001").await.to_string().contains("up to 10000"));
    assert!(node.get("/api/search/shop?buckets=1001").await.to_string().contains("1 to 1000 buckets"));
    node.cli(&["dead-letters", "list", "shopp"]).await.refused(2, &["did you mean `shop`"]);
}

async fn dead_letters_replay_once(node: &Node, scratch: &Scratch) {
    let letters = dead_letters(node, 2).await;
    assert_eq!(letters[0]["rawBase64"], "/yBub3QgYSBsaW5lIG9mIHRoaXMgbG9n");
    assert_eq!(letters[1]["raw"], "2026-03-02T09:00:01Z INFO user=ann left");
    let listed = node.cli(&["dead-letters", "list", "shop"]).await.ok();
    assert!(listed.starts_with("LETTERS  REASON\n2 ") && listed.contains("user=ann left"), "{listed}");

    let corrected = SHOP.replace("took=%{INT:took}", "(?:took=%{INT:took}|user=%{WORD:user})");
    node.cli(&["apply", &scratch.write("corrected.toml", corrected)]).await.ok();
    for replayed in [1, 0] {
        let replay = node.cli(&["dead-letters", "replay", "shop", "--json"]).await;
        replay.refused(1, &["1 still fail"]);
        assert_eq!(json_lines(&replay.stdout), [json!({"replayed": replayed, "dropped": 0, "failed": 1})]);
    }
    counts(node, "user:ann", 1).await;
    counts(node, "NOT @error:*", 4).await;
    counts(node, "", 5).await;
    dead_letters(node, 1).await;
}

async fn commands_keep_their_contract(settings: &str) {
    let scratch = Scratch::new();
    append(&scratch, LOG);
    let node = shop_node(&scratch, "a", FILE_TO_INDEX).settings(settings).start().await;
    search_answers(&node).await;
    search_refuses(&node).await;
    dead_letters_replay_once(&node, &scratch).await;
}

#[tokio::test]
async fn search_and_dead_letters_work_on_the_embedded_index() {
    commands_keep_their_contract("").await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn search_and_dead_letters_work_on_opensearch() {
    commands_keep_their_contract(&opensearch_settings(&opensearch_url(), &unique_prefix())).await;
}

#[tokio::test]
async fn a_dead_letter_is_shown_in_its_log_types_charset() {
    let scratch = Scratch::new();
    append(&scratch, b"\xd6\xa7\xb8\xb6\n");
    let node = shop_node(&scratch, "a", &format!("charset = 'GBK'{FILE_TO_INDEX}")).start().await;
    let letter = &dead_letters(&node, 1).await[0];
    assert_eq!((&letter["raw"], &letter["rawBase64"]), (&json!("支付"), &json!("1qe4tg==")));
}

async fn retention_deletes_old_days_once_it_is_set(settings: &str) {
    let scratch = Scratch::new();
    append(&scratch, format!("2001-01-01T00:00:00Z INFO took=1 old\n{} INFO took=2 new\n", jiff::Timestamp::now()));
    let builder = shop_node(&scratch, "a", FILE_TO_INDEX).settings(settings);
    let mut node = builder.clone().start().await;
    counts(&node, "", 2).await;
    node.stop().await;

    let node = builder.settings("search.retention = '7d'").start().await;
    counts(&node, "old", 0).await;
    counts(&node, "new", 1).await;
}

#[tokio::test]
async fn retention_applies_to_the_embedded_index() {
    retention_deletes_old_days_once_it_is_set("").await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn retention_applies_to_opensearch() {
    retention_deletes_old_days_once_it_is_set(&opensearch_settings(&opensearch_url(), &unique_prefix())).await;
}
