//! A store that loses replies, is full, or is of the wrong version.

use std::{process::Command, time::Duration};

use reqwest::Method;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::lab::Lab;
use crate::support::{Fault, Proxy, Tree, eventually, hotseat, run, shared_zookeeper, until};

/// A proxy to the shared server, the connect string through it, and the one past it.
async fn proxied() -> (Proxy, String, String) {
    let direct = shared_zookeeper();
    let (host, chroot) = direct.split_once('/').unwrap();
    let proxy = Proxy::start(host).await;
    let through = format!("{}/{chroot}", proxy.address);
    (proxy, through, direct)
}

async fn doctor(lab: &Lab, more: &[&str]) -> String {
    let data = lab.scratch.join("a");
    hotseat(&[&["doctor", "--listen", "127.0.0.1:0", "--data-dir", data.to_str().unwrap()], more].concat()).await.stdout
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_node_starts_although_its_connection_drops_at_any_step() {
    let (lab, (proxy, zookeeper, _)) = (Lab::new(), proxied().await);
    let tasks = lab.scratch.write("tasks.json", json!({"tasks": {"probe": {"t": lab.task(json!({}))}}}).to_string());
    proxy.set(Fault::Delay(Duration::from_millis(5)));
    let mut node = lab.node_on("a", &zookeeper, "40s").args(&["--apply", &tasks]).spawn();
    // Each connection lasts a little longer than the one before, and so breaks at a later step.
    let cut_ever_later = async {
        for millis in (10..).step_by(15) {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            proxy.cut();
        }
    };
    tokio::select! {
        () = cut_ever_later => {}
        () = node.ready() => {}
    }
    lab.next_commit_on("a").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn an_edit_whose_reply_is_lost_is_read_back_or_else_said_to_be_unknown() {
    let (lab, (proxy, zookeeper, direct)) = (Lab::new(), proxied().await);
    let node = lab.node_on("a", &zookeeper, "8s").start().await;
    let tree = Tree::connect(&direct).await;
    let put_and_lose_the_reply = async |name: &str, then: Fault| {
        proxy.set(Fault::Delay(Duration::from_millis(150)));
        let lose = async {
            while tree.get(&format!("/hotseat/notes/{name}")).await.is_none() {}
            proxy.set(then);
            proxy.cut();
        };
        let path = format!("/api/notes/{name}");
        tokio::join!(node.call(Method::PUT, &path, Some(json!({}))), lose).0
    };
    let (status, reply) = put_and_lose_the_reply("read-back", Fault::None).await;
    assert_eq!((status, &reply["changes"][0]["created"]), (200, &json!(true)), "{reply}");
    let (status, reply) = put_and_lose_the_reply("unknown", Fault::Refuse).await;
    assert!(status == 503 && reply.to_string().contains("may or may not have been stored"), "{reply}");
}

#[tokio::test]
async fn a_full_disk_under_the_embedded_store_shows_until_there_is_room() {
    let lab = Lab::new();
    let builder = lab.node("a");
    let node = builder.command();
    // A limit on the size of files stands in for the full disk. Its signal must be ignored.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]).arg(node.get_program()).args(node.get_args());
    let mut node = builder.spawn_as(shell.env("HOTSEAT_TOKEN", crate::support::TOKEN));
    node.ready().await;
    node.put("tasks/probe/t", json!({})).await;
    node.task_where("probe/t", "it commits", |task| task["checkpoint"].is_u64()).await;
    let limit = |current| {
        let pid = Pid::from_raw(node.process.pid().cast_signed());
        prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    };

    limit(Some(0));
    let names_the_file = |text: &str| text.contains("cannot write") && text.contains("store.sqlite");
    let task = node.task_where("probe/t", "it says why", |task| names_the_file(&task["lastError"].to_string())).await;
    let readiness = async || node.request(Method::GET, "/readyz").send().await.unwrap().text().await.unwrap();
    eventually("it is not ready", readiness, |text| names_the_file(text)).await;

    limit(None);
    until("it is ready", async || node.is_ready().await).await;
    let count = task["checkpoint"].as_u64();
    node.task_where("probe/t", "it goes on", |task| task["checkpoint"].as_u64() > count && task["lastError"].is_null())
        .await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn the_doctor_finds_a_store_of_a_newer_format() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    lab.node("a").start().await.stop().await;
    assert!(doctor(&lab, &[]).await.contains("store.sqlite has format 1"));
    let database = rusqlite::Connection::open(lab.scratch.join("a/store.sqlite")).unwrap();
    database.pragma_update(None, "user_version", 99).unwrap();
    assert!(doctor(&lab, &[]).await.contains("has format 99, but this hotseat reads only"));

    let (host, chroot) = zookeeper.split_once('/').unwrap();
    Tree::connect(host).await.put(&format!("/{chroot}/hotseat"), r#"{"format": 99}"#).await;
    assert!(doctor(&lab, &["-z", &zookeeper]).await.contains("FAIL  the store has format 99"));
}

/// A relay that hides `/zookeeper/config`, which a server has from 3.5 on.
async fn as_if_3_4(listener: TcpListener, server: String) {
    while let Ok((mut client, _)) = listener.accept().await {
        let mut server = TcpStream::connect(&server).await.unwrap();
        tokio::spawn(async move {
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
            let requests = async {
                while let Ok(length) = from_client.read_u32().await {
                    let mut request = vec![0; length as usize];
                    from_client.read_exact(&mut request).await?;
                    if let Some(at) = request.windows(7).position(|bytes| bytes == b"/config") {
                        request[at + 1] = b'x';
                    }
                    to_server.write_all(&[&length.to_be_bytes(), &request[..]].concat()).await?;
                }
                std::io::Result::Ok(())
            };
            tokio::select! {
                _ = requests => {}
                _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
            }
        });
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn the_doctor_and_the_node_name_a_zookeeper_that_is_too_old() {
    let (lab, zookeeper, listener) = (Lab::new(), shared_zookeeper(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(as_if_3_4(listener, zookeeper.split_once('/').unwrap().0.to_owned()));
    assert!(doctor(&lab, &["-z", &address]).await.contains("is older than version 3.5"));
    run(lab.node_on("a", &address, "40s").command(), "").await.refused(2, &["is older than version 3.5"]);
}
