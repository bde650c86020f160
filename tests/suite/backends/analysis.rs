//! Investigating and keeping logs through the binary: `stats`, exports, `--follow`, `delete` and `backup`.

use serde_json::{Value, json};

use super::*;
use crate::support::{Process, command, until};

const LOG: &str = "2026-03-01T10:00:00Z INFO took=5 paid by card
2026-03-01T10:00:30Z WARN took=900 =cmd() \"slow\", card
panic: index out of range
2026-03-01T10:07:00Z INFO took=7 paid in cash
";

async fn events(node: &Node, arguments: &[&str]) -> Vec<Value> {
    let printed = node.cli(&[arguments, &["--json"]].concat()).await.ok();
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn stats_and_exports(node: &Node) {
    let by_level = ["stats", "shop", "level:*", "--by", "level", "--show", "count,max(took)"];
    let rows =
        [json!({"level": "INFO", "count": 2, "max(took)": 7}), json!({"level": "WARN", "count": 1, "max(took)": 900})];
    assert_eq!(events(node, &by_level).await, rows);
    assert_eq!(
        node.cli(&by_level).await.ok(),
        "level  count  max(took)\nINFO       2          7\nWARN       1        900\n"
    );
    let over_time = node.cli(&["stats", "*", "took:*", "--every", "5m", "--csv"]).await.ok();
    assert_eq!(over_time, "@timestamp,count\n2026-03-01T10:00:00Z,2\n2026-03-01T10:05:00Z,1\n");
    node.cli(&["stats", "shop", "--by", "levl"]).await.refused(2, &["did you mean `level`"]);
    node.cli(&["search", "shop", "--fields", "levl"]).await.refused(0, &["did you mean `level`"]);
    node.cli(&["stats", "shop", "--show", "median(took)"]).await.refused(2, &["p99(F)"]);

    let export =
        node.cli(&["search", "shop", "card", "--all", "--oldest-first", "--csv", "--fields", "took,text"]).await;
    assert_eq!(export.ok(), "took,text\n5,paid by card\n900,\"'=cmd() \"\"slow\"\", card\"\n");
    let panic = events(node, &["search", "*", "panic"]).await.remove(0);
    assert!(panic["@error"].as_str().unwrap().starts_with("no match") && panic["@logType"] == "shop");
    let around = ["search", "shop", "--around", panic["_id"].as_str().unwrap(), "--limit", "1", "--fields", "took"];
    assert_eq!(node.cli(&around).await.ok(), "900\n\n7\n");
}

async fn following(node: &Node, scratch: &Scratch) {
    let mut follow = command();
    follow.args(["search", "shop", "paid", "--follow", "--fields", "took", "--node", &node.url]);
    let follower = Process::spawn(&mut follow, &scratch.join("followed"));
    until("the newest are printed", async || follower.output() == "5\n7\n").await;
    append(scratch, "2001-01-01T00:00:00Z INFO took=8 paid late\n2026-03-01T11:00:00Z INFO took=9 left\n");
    until("the late one is printed", async || follower.output() == "5\n7\n8\n").await;
    append(scratch, "2026-03-01T11:00:00Z INFO took=10 paid\n");
    until("the next is printed", async || follower.output() == "5\n7\n8\n10\n").await;
}

/// The manual's recipe for reading a log again.
async fn rereading(node: &Node, scratch: &Scratch) {
    node.cli(&["delete", "shop", "cash"]).await.refused(1, &["events that match: 1", "--yes"]);
    counts(node, "", 7).await;
    node.cli(&["task", "remove", "etl/shop"]).await.ok();
    let deleted = node.cli(&["delete", "shop", "@file:*/shop.log", "--allow-reread", "--yes"]).await;
    assert_eq!(deleted.ok(), "deleted 7\n");
    let changed = SHOP.replace("%{GREEDYDATA:text}']", "%{NOTSPACE:verb}%{GREEDYDATA:text}', '^panic: (?<text>.*)']");
    node.cli(&["apply", &scratch.write("changed.toml", changed + FILE_TO_INDEX)]).await.ok();
    counts(node, "verb:paid", 4).await;
    counts(node, "NOT @error:*", 7).await;
    counts(node, "", 7).await;
}

async fn an_investigation(settings: &str) {
    let scratch = Scratch::new();
    append(&scratch, LOG);
    let node = shop_node(&scratch, "a", FILE_TO_INDEX).settings(settings).start().await;
    counts(&node, "", 4).await;
    stats_and_exports(&node).await;
    following(&node, &scratch).await;
    rereading(&node, &scratch).await;
}

#[tokio::test]
async fn an_investigation_works_on_the_embedded_index() {
    an_investigation("").await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn an_investigation_works_on_opensearch() {
    an_investigation(&opensearch_settings(&opensearch_url(), &unique_prefix())).await;
}

#[tokio::test]
async fn a_killed_nodes_index_is_searched_and_exported_without_it() {
    let scratch = Scratch::new();
    append(&scratch, lines(0..10_500));
    let mut node = shop_node(&scratch, "a", FILE_TO_INDEX).start().await;
    counts(&node, "", 10_500).await;
    node.process.kill();
    let data = scratch.join("a");
    let ask =
        async |arguments: &[&str]| hotseat(&[arguments, &["--data-dir", data.to_str().unwrap()]].concat()).await.ok();
    assert_eq!(
        ask(&["stats", "shop", "text:PAID", "--show", "count,max(took)", "--json"]).await,
        "{\"count\":10500,\"max(took)\":10499}\n"
    );
    let all = ask(&["search", "shop", "--all", "--oldest-first", "--fields", "took"]).await;
    assert!(all == String::from_iter((0..10_500).map(|took| format!("{took}\n"))));
}

#[tokio::test]
async fn a_backup_of_a_running_node_is_restored_with_every_line_once() {
    let scratch = Scratch::new();
    append(&scratch, lines(0..6000));
    let mut node = shop_node(&scratch, "a", FILE_TO_INDEX).start().await;
    counts(&node, "", 6000).await;
    append(&scratch, lines(6000..9000));
    let [data, copy] = ["a", "copy"].map(|name| scratch.join(name).to_str().unwrap().to_owned());
    hotseat(&["backup", &copy, "--data-dir", &data]).await.ok();
    hotseat(&["backup", &copy, "--data-dir", &data]).await.refused(2, &["exists already"]);
    node.process.kill();
    append(&scratch, lines(9000..9100));
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(&copy, &data).unwrap();

    let node = Node::builder(&scratch, "a").settings(&format!("files.allow = [{:?}]", scratch.path())).start().await;
    counts(&node, "took:9099", 1).await;
    assert_eq!(
        events(&node, &["stats", "shop", "--show", "count,sum(took)"]).await,
        [json!({"count": 9100, "sum(took)": 9099 * 4550})]
    );
}

#[tokio::test]
async fn a_damaged_file_is_named_by_doctor_by_answers_and_in_status() {
    let scratch = Scratch::new();
    append(&scratch, lines(0..10));
    let mut node = shop_node(&scratch, "a", FILE_TO_INDEX).start().await;
    counts(&node, "", 10).await;
    node.stop().await;
    let files =
        std::fs::read_dir(scratch.join("a/index/events/shop/2026-03-01")).unwrap().map(|file| file.unwrap().path());
    let file = files.into_iter().find(|file| file.extension().unwrap() == "parquet").unwrap();
    File::options().write(true).open(&file).unwrap().set_len(100).unwrap();
    let name = file.file_name().unwrap().to_str().unwrap();
    let checked = doctor(&scratch, &format!("dataDir = {:?}", scratch.join("a"))).await;
    assert!(checked.stdout.contains(&format!("{name} is damaged")), "{checked:#?}");

    append(&scratch, lines(10..15));
    let node = shop_node(&scratch, "a", FILE_TO_INDEX).start().await;
    counts(&node, "took:*", 5).await;
    assert!(node.cli(&["stats", "shop"]).await.stderr.contains(name));
    eventually("status names it", async || node.cli(&["status"]).await.stdout, |status| status.contains(name)).await;
}

#[tokio::test]
async fn a_log_types_own_retention_overrides_the_general_one() {
    let scratch = Scratch::new();
    append(&scratch, "2001-01-01T00:00:00Z INFO took=1 old\n");
    scratch.write("audit.log", "{\"time\":\"2001-01-01T00:00:00Z\"}\n");
    let audit = "[logTypes.Audit]\njson = true\n[tasks.etl.audit]\nlogType = 'Audit'\nfrom.files = ['audit.log']\nto.index = true";
    let builder = shop_node(&scratch, "a", &format!("{FILE_TO_INDEX}{audit}"));
    let mut node = builder.clone().start().await;
    until("both are indexed", async || node.cli(&["search", "*", "--count"]).await.stdout == "2\n").await;
    node.stop().await;
    let node = builder.settings("search.retention = '7d'\nsearch.retentionByLogType.Audit = '30000d'").start().await;
    counts(&node, "", 0).await;
    assert_eq!(node.cli(&["search", "Audit", "--count"]).await.ok(), "1\n");
}

#[tokio::test]
async fn rare_fields_are_exported_and_grouping_by_an_object_gets_advice() {
    let scratch = Scratch::new();
    let log = String::from_iter((0..250).map(|n| format!("{{\"user\":{{\"id\":{n}}},\"key{n}\":\"value{n}\"}}\n")));
    let flags = ["--tail", &scratch.write("a.log", log), "--log-type", "json"];
    let node = Node::builder(&scratch, "a").args(&flags).start().await;
    let export = async || node.cli(&["search", "json", "--all", "--csv"]).await.ok();
    let export = eventually("every line is exported", export, |csv| csv.lines().count() == 251).await;
    // Each value is in the raw text, and once more in its own column or the last.
    assert_eq!(export.matches("value").count(), 500);
    node.cli(&["stats", "json", "--by", "user"]).await.refused(0, &["holds objects", "`user.id`"]);
}
