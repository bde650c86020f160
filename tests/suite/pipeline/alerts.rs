//! Log alerts, from a line in a file to a webhook.

use std::fs::File;
use std::io::Write;

use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Hook, Node, Scratch, eventually, until};

async fn shop(scratch: &Scratch, hook: &Hook) -> (Node, impl Fn(&str, &str, u32)) {
    let path = scratch.write("shop.log", "");
    let node = Node::builder(scratch, "a").settings(&format!("files.allow = [{:?}]", scratch.path()));
    let node = node.settings(&hook.settings("ops")).start().await;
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

async fn state_is(node: &Node, state: &str) -> Value {
    let look = async || node.get("/api/alert-status").await[0].clone();
    eventually(&format!("the alert is {state}"), look, |alert| alert["state"] == state).await
}

fn story(told: &[Value]) -> Vec<String> {
    told.iter().map(|it| ["kind", "subject", "status"].map(|key| it[key].as_str().unwrap()).join(" ")).collect()
}

#[tokio::test]
async fn a_measure_that_crosses_its_bound_is_told_once_with_samples_across_a_restart_and_so_is_its_recovery() {
    let (scratch, hook) = (Scratch::new(), Hook::start().await);
    let (mut node, write) = shop(&scratch, &hook).await;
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
    let (node, write) = shop(&scratch, &hook).await;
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
    assert_eq!(told, [&silent[0], &silent[1], "logAlertKnown json event", "logAlertUnknown json event"]);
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
