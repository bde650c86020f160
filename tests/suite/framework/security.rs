//! Credentials and TLS, toward ZooKeeper and on the node's own listener.

use serde_json::json;
use zookeeper_client as zk;

use super::lab::Lab;
use crate::support::{Certificates, Proxy, Tree, ZooKeeper, free_port, hotseat, run, shared_zookeeper, until};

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
async fn with_sasl_znodes_admit_its_user_through_a_reconnect_and_a_change_of_password() {
    let lab = Lab::new();
    let set_password = |password: &str| {
        let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
        lab.scratch.write("zookeeper/jaas.conf", format!("Server {{ {module} required user_ops=\"{password}\"; }};"));
    };
    set_password("s3cret-one");
    let provider = "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n";
    let mut server = ZooKeeper::start(&lab.scratch, provider).await;
    let (proxy, file) = (Proxy::start(&server.address).await, lab.scratch.write("password", "s3cret-one\n"));
    let sasl = format!("zookeeper.sasl = {{ user = 'ops', password.file = '{file}' }}");
    let node = lab.node_on("a", &format!("{}/closed", proxy.address), "4s").settings(&sasl).start().await;
    node.put("tasks/probe/t", lab.task(json!({}))).await;
    lab.next_commit_on("a").await;

    let stranger = Tree::connect(&server.address).await;
    assert_eq!(stranger.0.get_data("/closed/hotseat/tasks/probe/t").await.unwrap_err(), zk::Error::NoAuth);
    let wrong =
        lab.node_on("b", &server.address, "40s").settings("zookeeper.sasl = { user = 'ops', password = 's3cret' }");
    let refusal = run(wrong.command(), "").await;
    refusal.refused(2, &["denies access", "zookeeper.sasl"]);

    // Its watches must be set again with the credentials, or it would not see the edit.
    proxy.cut();
    let owner = zk::Client::connector().with_sasl(zk::SaslOptions::digest_md5("ops", "s3cret-one"));
    let owner = owner.with_session_timeout(std::time::Duration::from_secs(30)).connect(&server.address).await.unwrap();
    let edit = lab.task(json!({ "label": "edited" })).to_string();
    owner.set_data("/closed/hotseat/tasks/probe/t", edit.as_bytes(), None).await.unwrap();
    lab.event("the edit runs", |event| event.label == "edited").await;

    set_password("s3cret-two");
    server.respawn();
    until("it is turned away", async || node.process.output().contains("denies access")).await;
    lab.scratch.write("password", "s3cret-two\n");
    lab.next_commit_on("a").await;
    assert!(!(refusal.stderr + &node.process.output()).contains("s3cret"));
}

#[tokio::test]
async fn open_znodes_beyond_loopback_are_reported_at_the_start_and_by_doctor() {
    // The port is not a number, so nothing is looked up or contacted.
    let (lab, remote) = (Lab::new(), "zookeeper.invalid:none");
    run(lab.node_on("a", remote, "40s").command(), "").await.refused(2, &["not a ZooKeeper address", "open znodes"]);
    let (data, listen) = (lab.scratch.join("a"), format!("127.0.0.1:{}", free_port()));
    let report = hotseat(&["doctor", "-z", remote, "--listen", &listen, "--data-dir", data.to_str().unwrap()]).await;
    assert!(report.stdout.contains("warn  this node makes open znodes"), "{report:#?}");

    let closed = lab.node_on("a", remote, "40s").settings("zookeeper.sasl = { user = 'ops', password = 'x' }");
    assert!(!run(closed.command(), "").await.stderr.contains("open znodes"));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn zookeeper_is_reached_over_mutual_tls_and_an_authority_is_trusted_only_once_its_file_has_it() {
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

    let other = Certificates::new(&lab.scratch, "other").ca;
    let mut doubting = node("b", &other).spawn();
    until("it is turned away", async || doubting.process.output().contains("cannot reach ZooKeeper")).await;
    std::fs::copy(&ca, other).unwrap();
    doubting.ready().await;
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

#[tokio::test]
async fn the_listener_takes_a_new_certificate_only_once_its_key_is_there_too() {
    let lab = Lab::new();
    let (old, new) = (Certificates::new(&lab.scratch, "old"), Certificates::new(&lab.scratch, "new"));
    let settings = format!("api.tls = {{ certificate = '{}', key = '{}' }}", old.certificate, old.key);
    let node = lab.node("a").settings(&settings).spawn();
    until("it is ready", async || node.process.output().contains("is ready at https://")).await;
    let url = node.url.replace("http:", "https:");
    let is_signed_by = async |ca: &str| hotseat(&["status", "--node", &url, "--ca", ca]).await.status == 0;

    let certificate = std::fs::read(&new.certificate).unwrap();
    for (written, warnings) in [(&certificate[..200], 1), (&certificate[..], 2)] {
        std::fs::write(&old.certificate, written).unwrap();
        until("it warns", async || {
            assert!(is_signed_by(&old.ca).await);
            node.process.output().matches("cannot reload").count() >= warnings
        })
        .await;
    }
    std::fs::copy(&new.key, &old.key).unwrap();
    until("it has the new certificate", async || is_signed_by(&new.ca).await).await;
}
