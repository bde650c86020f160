//! Notifications, to a webhook that the test serves and to a real SMTP server.

use std::{fs, process::Command};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Hook, Node, Process, Scratch, eventually, example, free_port, shared_zookeeper, until};

fn statuses(told: &[Value]) -> Vec<String> {
    told.iter().map(|it| format!("{} {}", it["subject"].as_str().unwrap(), it["status"].as_str().unwrap())).collect()
}

#[tokio::test]
async fn a_task_that_fails_or_has_no_node_is_told_of_once_and_so_is_its_recovery() {
    let (scratch, hook) = (Scratch::new(), Hook::start().await);
    let node = Node::builder(&scratch, "a").program(example("probe")).settings(&hook.settings("ops"));
    let node = node.settings("notifiers.ops.tasksAfter = '1s'").start().await;
    node.put("tasks/probe/broken", json!({ "act": "park" })).await;
    node.put("tasks/probe/homeless", json!({ "act": "idle", "runOn": ["b"] })).await;
    let mut told = hook.notifications(2).await;
    told.sort_by_key(|it| it["subject"].to_string());
    assert_eq!(statuses(&told), ["probe/broken firing", "probe/homeless firing"]);
    assert_eq!(
        (&told[0]["details"][0], &told[1]["summary"]),
        (&json!("told to park"), &json!("task probe/homeless has no node"))
    );
    assert_eq!(told[0]["link"], format!("{}/tasks/probe/broken", node.url));

    node.put("tasks/probe/broken", json!({ "act": "count" })).await;
    hook.notifications(3).await;
    node.call(Method::DELETE, "/api/tasks/probe/homeless", None).await;
    assert_eq!(statuses(&hook.notifications(4).await[2..]), ["probe/broken resolved", "probe/homeless resolved"]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_failing_notifier_shows_in_status_and_its_message_survives_a_failover_with_its_id() {
    let (scratch, zookeeper, hook) = (Scratch::new(), shared_zookeeper(), Hook::start().await);
    let start = |name| {
        let node = Node::builder(&scratch, name).program(example("probe")).args(&["-z", &zookeeper]);
        node.settings("zookeeper.sessionTimeout = '4s'").settings(&hook.settings("ops")).start()
    };
    let (a, b) = tokio::join!(start("a"), start("b"));
    hook.refuse(true);
    a.cli(&["notifier", "test", "ops"]).await.refused(1, &["HTTP 503"]);
    a.put("tasks/probe/broken", json!({ "act": "park" })).await;
    let task =
        a.task_where("notifiers/ops", "it says why", |task| task["notes"].to_string().contains("HTTP 503")).await;
    assert!(a.cli(&["status"]).await.ok().contains("cannot deliver") && !task.to_string().contains(Hook::SECRET));

    let (mut active, _survivor) = if task["active"]["node"] == "a" { (a, b) } else { (b, a) };
    active.process.kill();
    let refused = hook.refused().pop().unwrap();
    hook.refuse(false);
    assert_eq!(hook.notifications(1).await[0]["id"], refused["id"]);
}

#[tokio::test]
async fn a_message_whose_text_is_refused_is_reduced_and_holds_up_no_later_one() {
    let (scratch, hook) = (Scratch::new(), Hook::start().await);
    let node = Node::builder(&scratch, "a").program(example("probe")).settings(&hook.settings("ops")).start().await;
    node.put(&format!("tasks/probe/{}", Hook::FORBIDDEN), json!({ "act": "park" })).await;
    assert_eq!(hook.notifications(1).await[0]["kind"], "messageRefused");
    node.put("tasks/probe/broken", json!({ "act": "park" })).await;
    assert_eq!(hook.notifications(2).await[1]["details"], json!(["told to park"]));
}

#[tokio::test]
#[ignore = "needs Alertmanager"]
async fn a_real_alertmanager_has_an_alert_across_restarts_of_both_until_it_is_resolved() {
    let (scratch, address) = (Scratch::new(), format!("127.0.0.1:{}", free_port()));
    // The timeout is beyond any wait here, so only a resolution can end the alert.
    let config = "global: { resolve_timeout: 1h }\nroute: { receiver: nobody }\nreceivers: [{ name: nobody }]\n";
    let mut command = Command::new("prometheus-alertmanager");
    command.args(["--config.file", &scratch.write("alertmanager.yml", config), "--web.listen-address", &address]);
    command.args(["--cluster.listen-address=", "--storage.path"]).arg(scratch.join("alertmanager"));
    let mut server = Process::spawn(&mut command, &scratch.join("alertmanager.output"));
    let url = format!("http://{address}/api/v2/alerts");
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let alerts = async || client.get(&url).send().await.ok()?.json::<Vec<Value>>().await.ok();
    let has = async |count: usize| {
        let holds = |alerts: &Option<Vec<Value>>| alerts.as_ref().is_some_and(|alerts| alerts.len() == count);
        eventually(&format!("Alertmanager has {count} alerts"), &alerts, holds).await.unwrap()
    };
    has(0).await;
    let settings = format!("notifiers.ops = {{ url = '{url}', format = 'alertmanager', gap = '100ms' }}");
    let mut node = Node::builder(&scratch, "a").program(example("probe")).settings(&settings).start().await;
    node.put("tasks/probe/broken", json!({ "act": "park" })).await;
    let alert = has(1).await.remove(0);
    assert_eq!(alert["labels"], json!({ "alertname": "taskFailed", "subject": "probe/broken", "source": "hotseat" }));
    assert_eq!(
        alert["annotations"],
        json!({ "summary": "task probe/broken has failed", "description": "told to park" })
    );
    assert_eq!(alert["generatorURL"], format!("{}/tasks/probe/broken", node.url));

    node.stop().await;
    server.kill();
    let _server = Process::spawn(&mut command, &scratch.join("alertmanager.output"));
    has(0).await;
    node.respawn();
    node.ready().await;
    assert_eq!(has(1).await[0]["startsAt"], alert["startsAt"]);

    node.call(Method::DELETE, "/api/tasks/probe/broken", None).await;
    has(0).await;
    node.cli(&["notifier", "test", "ops"]).await.ok();
    assert_eq!(has(1).await[0]["labels"]["alertname"], "test");
}

#[tokio::test]
#[ignore = "needs aiosmtpd"]
async fn mail_reaches_a_real_smtp_server() {
    let (scratch, port) = (Scratch::new(), free_port());
    let mut server = Command::new("/usr/bin/python3");
    server.args(["-m", "aiosmtpd", "-n", "-l", &format!("127.0.0.1:{port}"), "-c", "aiosmtpd.handlers.Mailbox"]);
    let _server = Process::spawn(server.arg(scratch.join("mail")), &scratch.join("smtp.output"));
    until("it listens", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    let settings = format!(
        "notifiers.mail = {{ smtp = 'smtp://127.0.0.1:{port}', from = 'Hotseat <a@example.org>', to = ['b@example.org'] }}"
    );
    let node = Node::builder(&scratch, "a").program(example("probe")).settings(&settings).start().await;
    node.cli(&["notifier", "test", "mail"]).await.ok();
    node.put("tasks/probe/broken", json!({ "act": "park" })).await;

    let read = async || {
        let files = fs::read_dir(scratch.join("mail/new")).unwrap();
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect::<Vec<_>>()
    };
    let mails = eventually("both have arrived", read, |mails| mails.len() == 2).await;
    let mail = mails.iter().find(|mail| mail.contains("Subject: [hotseat] task probe/broken has failed")).unwrap();
    assert!(mail.contains("X-RcptTo: b@example.org") && mail.contains("  told to park"), "{mail}");
}

#[tokio::test]
async fn a_notifier_that_could_not_work_is_refused_at_the_start() {
    let scratch = Scratch::new();
    for (keys, cause) in [
        ("url = 'hooks.example.org'", "notifiers.ops.url"),
        ("to = ['b@example.org']", "either `url`"),
        ("url = 'http://127.0.0.1/'\nformat = 'irc'", "dingtalk"),
        (
            "smtp = 'smtp://me:password@mail.example.org'\nfrom = 'a@example.org'\nto = ['b@example.org']",
            "in the clear",
        ),
        ("url = 'http://127.0.0.1/'\nformat = 'wecom'\ngap = '1s'", "20 messages a minute"),
        ("smtp = 'smtps://me:123/456@127.0.0.1'\nfrom = 'a@example.org'\nto = ['b@example.org']", "%2F"),
        ("smtp = 'smtp://127.0.0.1'\nfrom = 'a@example.org'\nto = ['nobody']", "not an e-mail address"),
    ] {
        let node = Node::builder(&scratch, "a").settings(&format!("[notifiers.ops]\n{keys}"));
        crate::support::run(node.command(), "").await.refused(2, &[cause]);
    }
}
