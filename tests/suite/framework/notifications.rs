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
        ("smtp = 'smtp://127.0.0.1'\nfrom = 'a@example.org'\nto = ['nobody']", "not an e-mail address"),
    ] {
        let node = Node::builder(&scratch, "a").settings(&format!("[notifiers.ops]\n{keys}"));
        crate::support::run(node.command(), "").await.refused(2, &[cause]);
    }
}
