//! Credentials and TLS, toward ZooKeeper and on the node's own listener.

use serde_json::json;
use zookeeper_client as zk;

use super::lab::Lab;
use crate::support::{Certificates, Tree, ZooKeeper, free_port, hotseat, run, shared_zookeeper, until};

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn with_credentials_every_znode_is_closed_to_others() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let password = lab.scratch.write("password", "s3cret-word\r\n");
    let digest = format!("zookeeper.digest = {{ user = 'ops', password = {{ file = '{password}' }} }}");
    // The whole program, so that every family's znodes are seen too.
    let whole =
        crate::support::Node::builder(&lab.scratch, "whole").args(&["-z", &zookeeper]).settings(&digest).start().await;
    let node = lab.node_on("a", &zookeeper, "40s").settings(&digest).start().await;
    node.put("tasks/probe/t", json!({})).await;
    node.put("tasks/probe/t", lab.task(json!({}))).await;
    lab.next_commit_on("a").await;

    let owner = zk::Client::connector().with_auth("digest", b"ops:s3cret-word").connect(&zookeeper).await.unwrap();
    let (stranger, mut unvisited, mut visited) = (Tree::connect(&zookeeper).await, vec!["/".to_owned()], 0);
    while let Some(path) = unvisited.pop() {
        assert_eq!(stranger.0.get_data(&path).await.unwrap_err(), zk::Error::NoAuth, "{path}");
        assert!(!String::from_utf8_lossy(&owner.get_data(&path).await.unwrap().0).contains("s3cret"), "{path}");
        let children = owner.list_children(&path).await.unwrap();
        unvisited.extend(children.iter().map(|name| format!("{}/{name}", path.trim_end_matches('/'))));
        visited += 1;
    }
    assert!(visited > 15);

    let wrong =
        lab.node_on("b", &zookeeper, "40s").settings("zookeeper.digest = { user = 'ops', password = 's3cret-guess' }");
    let refusal = run(wrong.command(), "").await;
    refusal.refused(2, &["denies access", "zookeeper.digest"]);
    assert!(!(refusal.stderr + &node.process.output() + &whole.process.output()).contains("s3cret"));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn zookeeper_is_reached_over_mutual_tls_and_an_unknown_authority_is_not_trusted() {
    let lab = Lab::new();
    let Certificates { ca, certificate, key } = Certificates::new(&lab.scratch, "zookeeper");
    let read = |path| std::fs::read_to_string(path).unwrap();
    let (keys, port) = (lab.scratch.write("keys.pem", read(&key) + &read(&certificate)), free_port());
    let _server = ZooKeeper::start(
        &lab.scratch,
        &format!(
            "secureClientPort={port}\nsecureClientPortAddress=127.0.0.1\nssl.keyStore.location={keys}\n\
             ssl.trustStore.location={ca}\nserverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n"
        ),
    )
    .await;
    let node = |name, ca: &str| {
        let tls =
            format!("zookeeper.tls = {{ ca = '{ca}', client = {{ certificate = '{certificate}', key = '{key}' }} }}");
        lab.node_on(name, &format!("127.0.0.1:{port}"), "40s").settings(&tls)
    };
    let trusting = node("a", &ca).start().await;
    trusting.put("tasks/probe/t", lab.task(json!({}))).await;
    lab.next_commit_on("a").await;

    let doubting = node("b", &Certificates::new(&lab.scratch, "other").ca).spawn();
    until("it is turned away", async || doubting.process.output().contains("cannot reach ZooKeeper")).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_reader_without_the_digest_can_read_a_published_znode_and_nothing_else() {
    let (lab, zookeeper) = (Lab::new(), crate::support::shared_zookeeper());
    let settings = "zookeeper.digest = { user = 'hotseat', password = 'sesame' }\n\
                    templates = { publishUnder = ['/agents'], readers = ['ip:127.0.0.1'] }";
    let node = lab.node_on("a", &zookeeper, "40s").settings(settings).start().await;
    node.put("templates/agent", json!({"znode": "/agents/web1", "body": "a = b"})).await;
    node.cli(&["template", "apply", "agent"]).await.ok();

    let reader = crate::support::Tree::connect(&zookeeper).await;
    assert_eq!(reader.children("/agents").await, ["web1"]);
    assert_eq!(reader.get("/agents/web1").await.unwrap().trim(), "a = b");
    assert!(reader.get("/hotseat").await.is_none() && reader.0.set_data("/agents/web1", b"", None).await.is_err());
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_node_that_cannot_restrict_a_znode_to_its_readers_does_not_publish_it() {
    let (lab, zookeeper) = (Lab::new(), crate::support::shared_zookeeper());
    let settings = "templates = { publishUnder = ['/agents'], readers = ['ip:10.0.3.0/24'] }";
    let node = lab.node_on("a", &zookeeper, "40s").settings(settings).start().await;
    node.put("templates/agent", json!({"znode": "/agents/web1", "body": "a = b"})).await;
    node.cli(&["template", "apply", "agent"]).await.refused(2, &["everyone could read /agents/web1"]);
    assert!(crate::support::Tree::connect(&zookeeper).await.get("/agents/web1").await.is_none());
}

#[tokio::test]
async fn the_listener_speaks_tls_and_a_silent_client_holds_up_nobody() {
    let lab = Lab::new();
    let Certificates { ca, certificate, key } = Certificates::new(&lab.scratch, "node");
    let node = lab.node("a").settings(&format!("api.tls = {{ certificate = '{certificate}', key = '{key}' }}")).spawn();
    until("it is ready", async || node.process.output().contains("is ready at https://")).await;
    let _silent = std::net::TcpStream::connect(node.url.trim_start_matches("http://")).unwrap();

    let url = node.url.replace("http:", "https:");
    assert_eq!(hotseat(&["status", "--json", "--node", &url, "--ca", &ca]).await.ok(), "[]\n");
    let stranger = Certificates::new(&lab.scratch, "other").ca;
    hotseat(&["status", "--node", &url, "--ca", &stranger]).await.refused(1, &["certificate"]);
    hotseat(&["status", "--node", &node.url]).await.refused(1, &["no answer"]);
}
