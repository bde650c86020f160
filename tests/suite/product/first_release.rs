//! What follows the first release's manual still works, and what that release stored on its servers opens whole.

use std::process::Command;

use lapin::{
    BasicProperties, Connection, ConnectionProperties,
    options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use reqwest::Method;
use serde_json::{Value, json};

use super::project;
use crate::support::{Node, Scratch, ZooKeeper, eventually, example, run, unique};

#[tokio::test]
#[ignore = "needs curl and jq: run tests/run"]
async fn a_script_from_its_manual_still_runs() {
    let scratch = Scratch::new();
    let mut script = Command::new(project("tests/programs/first-release"));
    script.arg(env!("CARGO_BIN_EXE_hotseat")).arg(project("conf/sample-access.log")).current_dir(scratch.path());
    assert!(run(script, "").await.ok().ends_with("all passed\n"));
}

#[tokio::test]
async fn a_program_from_its_manual_still_runs() {
    let scratch = Scratch::new();
    let morphline = "morphlines: [{ id: m, commands: [{ readLine {} }, { shout { field: message } }] }]";
    let (morphline, log) = (scratch.write("m.conf", morphline), scratch.write("a.log", "quiet\n"));
    let definitions = "steps.one.size = 1
        tasks.counter.c = { every = '10ms', step = 'one' }
        jobs.hello = { app = 'hotseat', handler = 'greet' }";
    let node = Node::builder(&scratch, "a")
        .program(example("first_release"))
        .settings("shop.password = 'four'\nexecutors.token = 'for-executors'")
        .args(&["--motto", "open all hours", "--apply", &scratch.write("definitions.toml", definitions)])
        .start()
        .await;

    let task = node.task_where("counter/c", "it reports", |task| task["lag"] == 7).await;
    assert!(task["notes"] == json!(["held: true"]) && task["definition"]["directory"] == json!(scratch.path()));
    assert_eq!(node.call(Method::PUT, "/api/tasks/counter/slow", Some(json!({"every": "1h"}))).await.0, 422);
    assert!(node.call(Method::DELETE, "/api/steps/one", None).await.0 >= 400, "a task uses it");
    assert_eq!(node.get("/api/shop").await, 4);
    assert_eq!(node.request(Method::GET, "/motto").send().await.unwrap().text().await.unwrap(), "open all hours");
    assert!(node.metric("shop_open", &[]).await == 1.0 && node.metric("shop_counts_total", &[]).await > 0.0);
    node.cli(&["template", "apply", "counter"]).await.ok();
    node.cli(&["job", "trigger", "hello", "--param", "world", "--wait"]).await.ok();
    assert!(node.cli(&["job", "log", "hello"]).await.ok().contains("hello world from (0, 1)"));
    assert!(node.cli(&["parse", "--morphline", &morphline, &log]).await.ok().contains("QUIET"));
    assert_eq!(node.cli(&["rehearse"]).await.ok(), "kept: true\n");

    let mut check = Command::new(example("first_release"));
    check.args(["check", &log]).env("OWN_CHECKER", "yes");
    assert!(run(check, "").await.ok().contains("a.log is fine"));
}

/// `tests/fixtures/make-servers` recorded 30 lines and a dead letter. Ten lines each were left in the index, in the
/// parsed stream and in the raw stream.
#[tokio::test]
#[ignore = "needs ZooKeeper, RabbitMQ and OpenSearch: run tests/run"]
async fn its_data_opens_whole_from_zookeeper_rabbitmq_and_opensearch() {
    let (scratch, prefix) = (Scratch::new(), unique("first").replace('-', "_"));
    let mut unpack = Command::new("tar");
    unpack.arg("xf").arg(project("tests/fixtures/format-1-servers.tar.gz")).current_dir(scratch.path());
    run(unpack, "").await.ok();
    let recorded = std::fs::read_to_string(scratch.join("servers.json")).unwrap().replace("PREFIX", &prefix);
    let recorded: Value = serde_json::from_str(&recorded).unwrap();
    let [rabbitmq, opensearch] = ["TEST_RABBITMQ", "TEST_OPENSEARCH"].map(|key| std::env::var(key).unwrap());
    let (zookeeper, (), ()) = tokio::join!(
        ZooKeeper::start(&scratch, ""),
        restore_streams(&rabbitmq, &prefix, &recorded["streams"]),
        restore_indices(&opensearch, &recorded),
    );

    let settings = format!(
        "rabbitmq = {{ url = '{rabbitmq}', prefix = '{prefix}.' }}
        opensearch = {{ urls = ['{opensearch}'], prefix = '{prefix}' }}
        executors = {{ token = 'for-executors', commands.echo = ['/bin/echo'] }}"
    );
    let connect = format!("{}/fixture", zookeeper.address);
    let node = Node::builder(&scratch, "new").args(&["-z", &connect]).settings(&settings).start().await;
    let comes_to = async |query: &str, expected: u32| {
        let count = async || node.cli(&["search", "app", query, "--count"]).await.stdout;
        eventually(&format!("`{query}` finds {expected}"), count, |count| *count == format!("{expected}\n")).await;
    };
    comes_to("n:*", 10).await;
    for (task, indexed) in [("index/app", 20), ("etl/app", 30)] {
        let paused = node.task_where(task, "it is still paused", |task| task["state"] == "paused").await;
        assert!(paused["checkpoint"].is_object(), "{paused}");
        node.cli(&["task", "resume", task]).await.ok();
        comes_to("n:*", indexed).await;
    }
    for (query, expected) in [("user:u1", 6), ("refund", 30), ("오류", 30), ("@error:*", 1), ("n:>25", 5)] {
        comes_to(query, expected).await;
    }
    assert!(node.cli(&["dead-letters", "list", "app"]).await.ok().contains("not json"));
    let events = node.metric("hotseat_log_events_total", &[r#"group="etl""#]).await;
    assert!(events <= 10.0, "the etl task read {events} lines, so it did not resume from its checkpoint");

    assert!(node.cli(&["job", "runs", "greet"]).await.ok().contains("succeeded"));
    let (_, trigger) = node.call(Method::POST, "/api/jobs/greet/trigger", Some(json!({"key": "first"}))).await;
    assert_eq!(trigger["repeated"], true);
    node.cli(&["job", "trigger", "greet", "--wait"]).await.ok();
}

async fn restore_streams(url: &str, prefix: &str, streams: &Value) {
    let connection = Connection::connect(url, ConnectionProperties::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    channel.confirm_select(ConfirmSelectOptions::default()).await.unwrap();
    for (name, messages) in streams.as_object().unwrap() {
        let (name, mut arguments) = (format!("{prefix}.{name}"), FieldTable::default());
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("stream".into()));
        arguments.insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(4_000_000_000));
        arguments.insert("x-stream-max-segment-size-bytes".into(), AMQPValue::LongLongInt(400_000_000));
        channel.queue_declare(name.as_str().into(), QueueDeclareOptions::durable(), arguments).await.unwrap();
        for message in messages.as_array().unwrap() {
            let text = |key: &str| message[key].as_str().unwrap();
            let properties = BasicProperties::default()
                .with_app_id(text("app_id").into())
                .with_content_type(text("content_type").into())
                .with_message_id(text("message_id").into())
                .with_timestamp(message["timestamp"].as_u64().unwrap());
            let (options, body) = (BasicPublishOptions::default(), text("body").as_bytes());
            let confirm = channel.basic_publish("".into(), name.as_str().into(), options, body, properties).await;
            assert!(confirm.unwrap().await.unwrap().is_ack());
        }
    }
}

async fn restore_indices(url: &str, recorded: &Value) {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let put = async |path: String, body: &Value| {
        let reply = http.put(format!("{url}/{path}")).json(body).send().await.unwrap();
        assert!(reply.status().is_success(), "{path}: {:?}", reply.text().await);
    };
    for template in recorded["templates"].as_array().unwrap() {
        put(format!("_index_template/{}", template["name"].as_str().unwrap()), &template["index_template"]).await;
    }
    for (name, index) in recorded["indices"].as_object().unwrap() {
        put(name.clone(), &json!({"settings": index["settings"], "mappings": index["mappings"]})).await;
        for document in index["documents"].as_array().unwrap() {
            let id = document["_id"].as_str().unwrap();
            put(format!("{name}/_doc/{id}?refresh=true"), &document["_source"]).await;
        }
    }
}
