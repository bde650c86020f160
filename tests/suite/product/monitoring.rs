//! The metrics, the alert rules and the dashboard, against a real Prometheus.

use std::{collections::BTreeSet, process::Command};

use reqwest::Method;
use serde_json::{Value, json};

use super::{project, read};
use crate::support::{Hook, Node, Process, Scratch, eventually, free_port, run, shared_zookeeper};

async fn promtool(arguments: &[&str], input: String) {
    let mut command = Command::new("promtool");
    command.args(arguments).current_dir(project("conf/prometheus"));
    run(command, input).await.ok();
}

struct Prometheus {
    url: String,
    _process: Process,
}

impl Prometheus {
    /// With the shipped configuration, but for its targets and its pace.
    fn start(scratch: &Scratch, nodes: &[&Node]) -> Self {
        let targets: Vec<_> = nodes.iter().map(|node| node.url.trim_start_matches("http://")).collect();
        let config =
            read("conf/prometheus/prometheus.yml").replace(r#"["127.0.0.1:7480"]"#, &json!(targets).to_string());
        let (config, address) =
            (scratch.write("prometheus.yml", config.replace("15s", "1s")), format!("127.0.0.1:{}", free_port()));
        scratch.write("alerts.yml", read("conf/prometheus/alerts.yml"));
        let mut command = Command::new("prometheus");
        command
            .args(["--config.file", &config, "--web.listen-address", &address, "--storage.tsdb.path"])
            .arg(scratch.join("tsdb"));
        Self {
            url: format!("http://{address}"),
            _process: Process::spawn(&mut command, &scratch.join("prometheus.output")),
        }
    }

    async fn query(&self, expression: &str) -> Value {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        match http.get(format!("{}/api/v1/query", self.url)).query(&[("query", expression)]).send().await {
            Ok(reply) => reply.json().await.unwrap_or_default(),
            Err(error) => error.to_string().into(),
        }
    }

    async fn await_series(&self, expression: &str) {
        eventually(expression, async || self.query(expression).await, |reply| reply["data"]["result"][0].is_object())
            .await;
    }
}

#[tokio::test]
#[ignore = "needs Prometheus: run tests/run"]
async fn the_alert_rules_pass_their_unit_tests() {
    promtool(&["check", "config", "prometheus.yml"], String::new()).await;
    promtool(&["test", "rules", "alerts.test.yml"], String::new()).await;
    let (tests, manual) = (read("conf/prometheus/alerts.test.yml"), read("docs/operations.md"));
    for name in read("conf/prometheus/alerts.yml").lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(name) && manual.contains(name), "{name} lacks a test, or a row in the manual");
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Prometheus: run tests/run"]
async fn prometheus_sees_a_failover_and_every_metric_that_the_rules_and_dashboard_use() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let log = scratch.write("access.log", read("conf/sample-access.log") + "not an access line\n");
    let task = json!({"logType": "nginx-access", "from": {"files": [log]}, "to": {"file": scratch.join("out.ndjson")}});
    let split =
        json!({"logType": "json", "from": {"stream": "apps"}, "to": {"index": true}, "partitions": 2, "runOn": ["b"]});
    let definitions = json!({
        "tasks": {"etl": {"t": task, "split": split}},
        "jobs": {"greet": {"app": "hotseat", "handler": "echo", "every": "1s"}},
    });
    let (tasks, hook) = (scratch.write("tasks.json", definitions.to_string()), Hook::start().await);
    let settings = format!(
        "balance.enabled = false\nzookeeper.sessionTimeout = '30s'\nexecutors.token = 'for-executors'\n\
         executors.commands.echo = ['/bin/echo']\n{}\n\
         heal.managers = [{{ url = 'http://127.0.0.1:{}', user = 'ops', password = 'ops' }}]",
        hook.settings("ops"),
        free_port()
    );
    let node = |name| Node::builder(&scratch, name).args(&["-z", &zookeeper, "--apply", &tasks]).settings(&settings);
    let mut a = node("a").start().await;
    a.task_where("etl/t", "it has read the log", |task| task["deadLetters"] == 1).await;
    let syslog = format!("inputs.syslog = {{ stream = 'syslog', listen = '127.0.0.1:{}' }}", free_port());
    let b = node("b").settings("inputs.http.token = 'for-senders'").settings(&syslog).start().await;
    for token in ["for-senders", "wrong"] {
        b.request(Method::POST, "/ingest/apps").bearer_auth(token).body("{}").send().await.unwrap();
    }
    let prometheus = Prometheus::start(&scratch, &[&a, &b]);
    let active_on = |node: &Node, count| {
        format!(
            r#"hotseat_workers{{group="etl", role="active", instance="{}"}} == {count}"#,
            node.url.trim_start_matches("http://")
        )
    };
    prometheus.await_series(&active_on(&a, 1)).await;
    promtool(&["check", "metrics"], a.metrics().await).await;

    a.stop().await;
    prometheus.await_series(&active_on(&b, 3)).await;
    prometheus.await_series(r#"ALERTS{alertname="HotseatTaskHasNoStandby", group="etl"}"#).await;

    b.put("alerts/any", json!({"logType": "json", "over": "1h", "every": "1s", "above": 100, "notify": ["ops"]})).await;

    let (rules, dashboard) = (read("conf/prometheus/alerts.yml"), read("conf/grafana/hotseat.json"));
    let words =
        [&rules, &dashboard].into_iter().flat_map(|text| text.split(|c: char| !c.is_ascii_lowercase() && c != '_'));
    let used: BTreeSet<_> = words.filter(|word| word.starts_with("hotseat_") || word.starts_with("process_")).collect();
    assert!(used.len() > 25, "{used:?}");
    for metric in used {
        prometheus.await_series(metric).await;
    }
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let expression = target["expr"].as_str().unwrap();
        prometheus.await_series(&expression.replace("$job", "hotseat").replace("$__rate_interval", "1m")).await;
    }
}
