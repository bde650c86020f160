//! Explore: the chart, the fields, the groups, the events and named views.

use serde_json::{Value, json};

use super::{Browser, Visitor, browser::ENTER, log_node, shop};
use crate::support::{Node, NodeBuilder, Scratch, shared_zookeeper, unique};

const SAMPLE: &str = include_str!("../../../conf/sample-access.log");

/// A node that has indexed the sample access log.
async fn traffic(scratch: &Scratch, node: NodeBuilder) -> (Node, Visitor) {
    let node = node.start().await;
    let files = [scratch.write("access.log", SAMPLE)];
    let task =
        json!({ "logType": "nginx-access", "runOn": ["a"], "from": { "files": files }, "to": { "index": true } });
    node.put("tasks/etl/web", task).await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.page_with("/search?logType=nginx-access", ">300 events<").await;
    (node, visitor)
}

async fn every_part_answers(visitor: &mut Visitor) {
    let deferred = visitor.get("/search").await.values_after("data-deferred=\"").remove(0);
    let whole = visitor.get(&deferred).await;
    whole.is(200, &["class=\"legend\"", "First seen", "2026-03-09 08:00:15", "9.3%"]).lacks("notice");
    let leaving_out = whole.values_after("href=\"").into_iter().find(|link| link.contains("NOT+response%3A%22404"));
    visitor.get(&leaving_out.unwrap()).await.is(200, &[">272 events<"]);

    let measured = "/search?logType=nginx-access&show=p99(bytes)&split=verb&by=verb&open=bytes,clientip&whole=on";
    visitor.get(measured).await.is(200, &["p99(bytes) for each", "<path d=\"M"]).lacks("notice");
    let found =
        visitor.get("/search?logType=nginx-access&q=samovar+response:404&order=oldest&zone=Asia/Shanghai").await;
    found.is(200, &["<mark>samovar</mark>", "<mark>404</mark>", "2026-03-09 16:00:24.000"]);
    let around = found.values_after("class=\"around\" href=\"").remove(0);
    visitor.get(around.split('#').next().unwrap()).await.is(200, &["aria-current=\"true\"><summary", "ExampleBot"]);

    let csv = visitor.get("/search/download?logType=nginx-access&columns=response,verb&order=oldest&format=csv").await;
    assert_eq!((csv.body.lines().count(), csv.body.lines().next()), (301, Some("@timestamp,response,verb")));
    let typed = [("logType", "nginx-access"), ("q", "verb:GET response:40")];
    visitor.post("/search/complete", &typed).await.is(200, &["value=\"verb:GET response:404\"", "p99(bytes)"]);
}

#[tokio::test]
async fn the_shipped_view_and_every_part_of_the_page_answer_from_the_embedded_index() {
    let scratch = Scratch::new();
    let (_node, mut visitor) = traffic(&scratch, log_node(&scratch, "a")).await;
    every_part_answers(&mut visitor).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper and OpenSearch: run tests/run"]
async fn every_part_of_the_page_answers_from_opensearch() {
    let (scratch, url) = (Scratch::new(), std::env::var("TEST_OPENSEARCH").unwrap());
    let settings = format!("opensearch = {{ urls = ['{url}'], prefix = '{}' }}", unique("explore").replace('-', "_"));
    let node = log_node(&scratch, "a").args(&["-z", &shared_zookeeper()]).settings(&settings);
    let (_node, mut visitor) = traffic(&scratch, node).await;
    every_part_answers(&mut visitor).await;
}

#[tokio::test]
async fn a_value_narrows_the_whole_query_and_a_backward_range_names_its_cause() {
    let scratch = Scratch::new();
    let node = shop(&scratch, "paid 1 by card\npaid 2 by cash\npaid 3 by card\npaid 4 by =1+1\n").await;
    let mut visitor = Visitor::signed_in(&node).await;
    let either = visitor.get("/search?logType=shop&q=amount:1+or+amount:2").await;
    let cash = either.values_after("href=\"").into_iter().find(|link| link.contains("AND+means%3A%22cash")).unwrap();
    visitor.get(&cash).await.is(200, &[">1 event<"]);
    visitor.get("/search?since=2026-03-02&until=2026-03-01").await.is(400, &["must be before Until"]);
    visitor.get("/search/download?logType=shop&columns=means&format=csv").await.is(200, &[",'=1+1"]);
    let lines = visitor.get("/search/download?logType=shop").await.body;
    assert_eq!(
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["amount"].as_u64().unwrap()).sum::<u64>(),
        10
    );
}

#[tokio::test]
#[ignore = "needs Chromium: run tests/run"]
async fn an_incident_is_zoomed_into_paged_through_and_saved_as_a_view() {
    let scratch = Scratch::new();
    let (node, _) = traffic(&scratch, log_node(&scratch, "a")).await;
    let browser = Browser::signed_in(&scratch, &node).await;
    browser.click("Explore").await;
    browser.sees(".legend", "404").await;
    browser.sees("#groups", "/products").await;
    for shown in [100, 150] {
        browser.run("document.getElementById('more').scrollIntoView()").await;
        let count = async || browser.run("return document.querySelectorAll('.event').length").await;
        crate::support::eventually("the next page is added", count, |count| *count == shown).await;
    }

    browser.run("scrollTo(0, 0)").await;
    browser.drag_across(".histogram", 200).await;
    browser.sees("[name=since]", "2026-03-09T").await;
    browser.sees("#count", " events").await;
    assert_ne!(browser.run("return document.getElementById('count').innerText").await, "300 events");
    browser.click("All time").await;
    browser.sees("#count", "300 events").await;
    browser.click_on("[aria-label='Add the column verb']").await;
    browser.sees(".headings", "verb").await;
    browser.click_on("[name=live]").await;
    browser.sees("#found[data-live]", "300 events").await;
    browser.press(&format!("/response:404{ENTER}")).await;
    browser.sees("#count", "28 events").await;

    browser.click("Save as a view").await;
    browser.fill("@name", &format!("missing{ENTER}")).await;
    browser.sees(".notice", "Saved views/missing").await;
    browser.sees("#count", "28 events").await;
    assert_eq!(node.get("/api/views/missing").await["definition"]["columns"], json!(["verb"]));
    browser.assert_no_errors().await;
}

#[tokio::test]
async fn a_field_called_count_and_keys_and_lists_of_any_size_get_true_answers_or_a_refusal() {
    let scratch = Scratch::new();
    let lines =
        [json!({ "count": 7 }), json!({ "count": 7, "\0".repeat(500): 1 }), json!({ "ids": Vec::from_iter(0..3_000) })];
    let file = scratch.write("app.log", String::from_iter(lines.map(|line| format!("{line}\n"))));
    let node = log_node(&scratch, "a").args(&["--tail", &file, "--log-type", "json"]).start().await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.page_with("/search?logType=json", ">3 events<").await;
    assert_eq!(node.cli(&["search", "json", "--json", "--since", "1h"]).await.ok().lines().count(), 3);
    assert_eq!(node.get("/api/stats/json?by=count").await["rows"][0], json!({ "count": 7, "count()": 2 }));
    visitor.get("/search?logType=json&by=ids&show=sum(ids)&whole=on").await.is(200, &["groups", "notice bad"]);
}
