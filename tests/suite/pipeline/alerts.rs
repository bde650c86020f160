//! Log alerts, from a line in a file to a webhook.

use std::fs::File;
use std::io::Write;

use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Fault, Hook, Node, Proxy, Scratch, eventually, shared_zookeeper, unique, until};

async fn shop(scratch: &Scratch, hook: &Hook, settings: &str) -> (Node, impl Fn(&str, &str, u32) + use<>) {
    let path = scratch.write("shop.log", "");
    let node = Node::builder(scratch, "a").settings(&format!("files.allow = [{:?}]", scratch.path()));
    let node = node.settings(&hook.settings("ops")).settings(settings).start().await;
    node.put("tasks/etl/shop", json!({ "logType": "json", "from": { "files": [path] }, "to": { "index": true } }))
        .await;
    node.task_where("etl/shop", "it has caught up", |task| task["lag"] == 0).await;
    let file = File::options().append(true).open(path).unwrap();
    let write = move |till: &str, level: &str, took: u32| {
        let line = json!({ "time": Timestamp::now(), "till": till, "level": level, "took": took });
        (&file).write_all(format!("{line}\n").as_bytes()).unwrap();
    };
    (node, write)
}

fn opensearch_address() -> String {
    std::env::var("TEST_OPENSEARCH").expect("tests/run sets TEST_OPENSEARCH").replace("http://", "")
}

fn opensearch_settings(address: &str) -> String {
    format!("opensearch.urls = ['http://{address}']\nopensearch.prefix = '{}'", unique("alerts").replace('-', "_"))
}

async fn state_is(node: &Node, state: &str) -> Value {
    let look = async || node.get("/api/alert-status").await[0].clone();
    eventually(&format!("the alert is {state}"), look, |alert| alert["state"] == state).await
}

fn story(told: &[Value]) -> Vec<String> {
    told.iter().map(|it| ["kind", "subject", "status"].map(|key| it[key].as_str().unwrap()).join(" ")).collect()
}

#[tokio::test]
async fn a_measure_that_crosses_its_bound_is_told_once_with_samples_across_a_restart_and_so_is_its_recovery() {
    fires_and_recovers("").await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn a_measure_on_opensearch_fires_and_recovers_too() {
    fires_and_recovers(&opensearch_settings(&opensearch_address())).await;
}

async fn fires_and_recovers(settings: &str) {
    let (scratch, hook) = (Scratch::new(), Hook::start().await);
    let (mut node, write) = shop(&scratch, &hook, settings).await;
    let mut alert = json!({
        "logType": "json", "query": "level:ERROR", "show": "max(took)", "by": "till", "above": 100,
        "over": "1h", "every": "200ms", "notify": ["ops"],
    });
    node.put("alerts/slow", alert.clone()).await;
    for (till, level, took) in [("north", "ERROR", 50), ("north", "INFO", 900), ("south", "ERROR", 700)] {
        write(till, level, took);
    }
    let told = hook.notifications(1).await;
    assert!(
        told[0]["details"].to_string().contains("700") && told[0]["link"].as_str().unwrap().contains("/search?"),
        "{told:?}"
    );
    assert_eq!(told[0]["summary"], "slow till=south: max(took) is 700; it fires at max(took) over 1h above 100");

    node.task_where("notifiers/ops", "it has delivered", |task| {
        task["checkpoint"]["sending"]["notifications"] == json!([])
    })
    .await;
    node.restart().await;
    until("its value is a gauge", async || node.metric("hotseat_alert_value", &[r#"group="south""#]).await == 700.0)
        .await;
    assert!(node.cli(&["alerts"]).await.ok().contains("south since"));
    alert["above"] = json!(1000);
    node.put("alerts/slow", alert).await;
    assert_eq!(
        story(&hook.notifications(2).await),
        ["logAlert slow till=south firing", "logAlert slow till=south resolved"]
    );
    assert_eq!(state_is(&node, "ok").await["history"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_stopped_pipeline_is_told_as_that_and_only_real_silence_as_silence() {
    let (scratch, hook) = (Scratch::new(), Hook::start().await);
    let (node, write) = shop(&scratch, &hook, "").await;
    write("north", "INFO", 1);
    until("it is indexed", async || node.cli(&["search", "json", "--count"]).await.stdout == "1\n").await;
    node.cli(&["task", "pause", "etl/shop"]).await.ok();
    node.put("alerts/silent", json!({ "logType": "json", "by": "till", "over": "2s", "below": 1, "notify": ["ops"] }))
        .await;
    assert_eq!(hook.notifications(1).await[0]["details"][0], "the pipeline lags: etl/shop is not running");
    assert_eq!(state_is(&node, "unknown").await["firing"], json!({}));

    node.cli(&["task", "resume", "etl/shop"]).await.ok();
    state_is(&node, "firing").await;
    node.call(Method::DELETE, "/api/alerts/silent", None).await;
    let mut told = story(&hook.notifications(4).await);
    told.sort();
    let silent = ["firing", "resolved"].map(|status| format!("logAlert silent till=north {status}"));
    let unknown = ["firing", "resolved"].map(|status| format!("logAlertUnknown alerts on json {status}"));
    assert_eq!(told, [silent, unknown].concat());
}

#[tokio::test]
async fn a_task_that_recognises_its_log_types_is_part_of_every_pipeline() {
    let scratch = Scratch::new();
    let node = Node::builder(&scratch, "a").settings(&format!("files.allow = [{:?}]", scratch.path())).start().await;
    let files = [scratch.write("shop.log", "")];
    node.put("tasks/etl/any", json!({ "from": { "files": files }, "to": { "index": true }, "paused": true })).await;
    node.put("alerts/silent", json!({ "logType": "json", "over": "1s", "below": 1 })).await;
    let look = async || node.get("/api/alert-status").await[0].clone();
    let alert =
        eventually("it says why", look, |it| it["unknown"] == "the pipeline lags: etl/any is not running").await;
    assert_eq!(alert["firing"], json!({}));
}

#[tokio::test]
async fn whoever_was_told_that_an_alert_fires_is_told_of_its_end_after_an_edit_or_a_removal_that_no_watcher_saw() {
    let (scratch, hook) = (Scratch::new(), Hook::start().await);
    let (node, write) = shop(&scratch, &hook, "").await;
    write("north", "ERROR", 1);
    let mut alert =
        json!({ "logType": "json", "by": "till", "above": 0, "over": "1h", "every": "200ms", "notify": ["ops"] });
    node.put("alerts/any", alert.clone()).await;
    hook.notifications(1).await;
    alert["by"] = json!("level");
    node.put("alerts/any", alert).await;
    hook.notifications(3).await;

    node.cli(&["task", "pause", "alerts/watch"]).await.ok();
    node.task_where("alerts/watch", "it has stopped", |task| task["active"].is_null()).await;
    node.call(Method::DELETE, "/api/alerts/any", None).await;
    node.cli(&["task", "resume", "alerts/watch"]).await.ok();
    let told = hook.notifications(4).await;
    let expected = ["till=north firing", "till=north resolved", "level=ERROR firing", "level=ERROR resolved"];
    assert_eq!(story(&told), expected.map(|end| format!("logAlert any {end}")));
    assert_eq!(told[3]["summary"], "any level=ERROR: the alert was removed");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn events_that_another_node_writes_to_its_embedded_index_are_not_taken_for_silence() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let start = |name| Node::builder(&scratch, name).args(&["-z", &zookeeper]).start();
    let (a, _b) = tokio::join!(start("a"), start("b"));
    a.put("tasks/alerts/watch", json!({ "runOn": ["a"] })).await;
    let (from, to) = (json!({ "stream": "shop" }), json!({ "index": true }));
    a.put("tasks/etl/shop", json!({ "logType": "json", "partitions": 2, "runOn": ["b"], "from": from, "to": to }))
        .await;
    a.task_where("etl/shop", "it runs", |task| task["state"] == "running").await;
    a.put("alerts/errors", json!({ "logType": "json", "over": "1s", "above": 0 })).await;
    let look = async || a.get("/api/alert-status").await[0]["unknown"].to_string();
    eventually("it says why", look, |cause| cause.contains("writes to the embedded index of node")).await;
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run"]
async fn an_opensearch_that_cannot_be_reached_is_told_of_once_and_resolves_nothing() {
    let (scratch, hook, proxy) = (Scratch::new(), Hook::start().await, Proxy::start(&opensearch_address()).await);
    let (node, write) = shop(&scratch, &hook, &opensearch_settings(&proxy.address)).await;
    let alerts = (0..3).map(|number| format!("[alerts.a{number}]\nlogType = 'json'\nover = '2s'\nnotify = ['ops']\n"));
    // Only the first fires, since nothing has been written and no index exists.
    let alerts: String =
        alerts.zip(["below = 1\n", "above = 5\n", "above = 5\n"]).map(|(keys, bound)| keys + bound).collect();
    node.cli(&["apply", &scratch.write("alerts.toml", alerts)]).await.ok();
    state_is(&node, "firing").await;
    let all = async || node.get("/api/alert-status").await.as_array().unwrap().clone();
    eventually("all are known", &all, |all| all.iter().all(|it| it["unknown"].is_null())).await;

    proxy.set(Fault::Refuse);
    proxy.cut();
    let alerts = eventually("all are unknown", &all, |all| all.iter().all(|it| it["state"] == "unknown")).await;
    assert!(
        alerts[0]["unknown"].as_str().unwrap().starts_with("the index cannot be read: opensearch at"),
        "{alerts:?}"
    );
    assert!(alerts[0]["firing"][""].is_string());
    let is_outage = |it: &&Value| it["details"].to_string().contains("cannot be read");
    let told =
        eventually("it is told", async || hook.notifications(2).await, |told| told.iter().any(|it| is_outage(&it)))
            .await;
    assert_eq!(
        story(&Vec::from_iter(told.iter().filter(is_outage).cloned())),
        ["logAlertUnknown alerts on json firing"]
    );

    proxy.set(Fault::None);
    let recovered = async || {
        write("north", "INFO", 1);
        story(&hook.notifications(2).await)
    };
    let ends = ["logAlertUnknown alerts on json resolved", "logAlert a0 resolved"].map(String::from);
    eventually("both have ended", recovered, |all| ends.iter().all(|end| all[told.len()..].contains(end))).await;
}

#[tokio::test]
async fn an_alert_that_could_not_work_is_refused_with_its_cause() {
    let scratch = Scratch::new();
    let node = Node::builder(&scratch, "a").start().await;
    let apply =
        async |keys: &str| node.cli(&["apply", &scratch.write("alerts.toml", format!("[alerts.a]\n{keys}"))]).await;
    for (keys, cause) in [
        ("logType = 'json'", "give `above`"),
        ("logType = 'jsno'\nabove = 1", "logType"),
        ("logType = 'json'\nabove = 1\nshow = 'mean(took)'", "not a measure"),
        ("logType = 'json'\nabove = 1\nquery = 'level:(ERROR'", "alerts.a.query"),
        ("logType = 'json'\nabove = 1\nnotify = ['ops']", "there is no notifier `ops`"),
    ] {
        apply(keys).await.refused(2, &[cause]);
    }
    node.cli(&["search", "json", "--since", "1M"]).await.refused(2, &["ambiguous"]);
    let query = "clientip:10.0.0.0/8 AND response:>=500 AND path:/api/* AND NOT bot";
    apply(&format!("logType = 'nginx-access'\nabove = 1\nquery = '{query}'\nby = '@host'\nshow = 'p99(request_time)'"))
        .await
        .ok();
    node.task_where("alerts/watch", "it runs", |task| task["state"] == "running").await;
    until("it is checked", async || node.metrics().await.contains("hotseat_alert_unknown")).await;
    assert_eq!(node.get("/api/alert-status").await[0]["unknown"], Value::Null);
}
