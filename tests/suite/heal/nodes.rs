//! hotseat's own nodes as members.

use rustix::process::{Signal, kill_process};
use serde_json::Value;

use super::{Cluster, PASSWORD, ask, healer_among, manager, managers, overview_where, state_is};
use crate::support::{Certificates, Node, NodeBuilder, Scratch, eventually, free_port, hotseat, run, until};

/// A manager endpoint's address, and the settings that list it.
fn endpoint() -> (String, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let settings = format!("worker.stopGrace = '1s'\n{}", manager(&format!("http://{address}"), PASSWORD));
    (address, settings)
}

fn managed(node: NodeBuilder, address: &str, settings: &str) -> NodeBuilder {
    node.settings(settings).supervised().args(&["--manager-listen", address])
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_frozen_node_is_replaced_and_takes_work_again() {
    let (cluster, (address, settings)) = (Cluster::new().await, endpoint());
    let b = managed(cluster.node("b"), &address, &settings).start().await;
    // It is the healer itself, so its successor finds it gone.
    healer_among(std::slice::from_ref(&b)).await;
    let mut nodes = cluster.start(["a"], &settings).await;
    let frozen = b.process.child().unwrap();

    kill_process(frozen, Signal::STOP).unwrap();
    overview_where(&nodes[0], "it is recovered", |seen| seen["recoveries"][0]["outcome"] == "recovered").await;
    assert_ne!(b.process.child().unwrap(), frozen);
    assert_eq!(b.process.output().matches("carried out a reload").count(), 1);
    assert!(cluster.tree.children("/board").await.is_empty());
    nodes[0].stop().await;
    b.task_where("heal/members", "it leads", |task| task["active"]["node"] == "b").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn the_healer_leaves_a_crash_to_the_supervisor_and_an_orderly_stop_alone() {
    let (cluster, (address, settings)) = (Cluster::new().await, endpoint());
    let nodes = cluster.start(["a"], &settings).await;
    healer_among(&nodes).await;
    let [a] = &nodes;
    let mut b = managed(cluster.node("b"), &address, &settings).start().await;

    kill_process(b.process.child().unwrap(), Signal::KILL).unwrap();
    let seen = overview_where(a, "it is recovered", |seen| seen["recoveries"][0]["outcome"] == "recovered").await;
    assert_eq!(seen["recoveries"][0]["by"], "its supervisor");
    assert_eq!(cluster.tree.children("/ha").await.len(), 2);
    b.ready().await;
    b.stop().await;
    until("the healer sees it", async || a.metric("hotseat_members", &[r#"state="stopped""#]).await == 1.0).await;
    assert_eq!(a.metric("hotseat_manager_calls_total", &[]).await, 0.0);

    b.restart().await;
    b.cli(&["member", "stop", "b"]).await.ok();
    until("it has stopped", async || b.process.child().is_none()).await;
    state_is(a, "/hotseat", "stopped").await;
    a.cli(&["member", "start", "b"]).await.ok();
    b.ready().await;
    overview_where(a, "the start is noted", |seen| seen["recoveries"][1].is_object()).await;
    let before = b.process.child();
    a.cli(&["member", "reload", "b"]).await.ok();
    b.ready().await;
    let seen = overview_where(a, "the reload is noted", |seen| seen["recoveries"][2].is_object()).await;
    assert!(b.process.child() != before && seen["board"][0].is_null() && seen["recoveries"][3].is_null(), "{seen}");
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_duplicate_exits_but_a_restart_that_meets_its_own_znode_does_not() {
    let (cluster, (address, settings)) = (Cluster::new().await, endpoint());
    let builder = managed(cluster.node("b"), &address, &settings);
    let mut node = builder.clone().start().await;
    node.restart().await;
    assert!(!node.process.output().contains("waiting up to"));
    node.process.kill();
    until("its data directory is gone", async || std::fs::remove_dir_all(cluster.scratch.join("b")).is_ok()).await;
    node.restart().await;

    let [name] = &cluster.tree.children("/ha").await[..] else { panic!("one znode should be left") };
    let member = cluster.tree.get(&format!("/ha/{name}")).await.unwrap();
    node.stop().await;
    cluster.tree.put("/ha/a-10.0.0.9", &member).await;
    run(builder.command(), "").await.refused(2, &["duplicate", "/ha/a-10.0.0.9"]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn plain_nodes_share_a_host_register_again_and_leave_nothing_behind() {
    let cluster = Cluster::new().await;
    let jobs = if cfg!(feature = "jobs") { "executors.token = 'for-executors'" } else { "" };
    let mut nodes = cluster.start(["a", "b"], jobs).await;
    let executor = cluster.node("c").args(&["--groups", "heal"]).start().await;
    nodes[0].restart().await;

    let names = cluster.tree.children("/ha").await;
    let admins = names.iter().filter(|name| name.starts_with("a-127.0.0.1")).count();
    assert!(
        names.len() == 3 && names[0].starts_with("127.0.0.1") && admins == if cfg!(feature = "jobs") { 2 } else { 0 },
        "{names:?}"
    );
    let member: Value = serde_json::from_str(&cluster.tree.get(&format!("/ha/{}", names[0])).await.unwrap()).unwrap();
    assert!(member["url"] == executor.url.as_str() && member["catalina"].is_null(), "{member}");

    cluster.tree.delete(&format!("/ha/{}", names[0])).await;
    eventually("it registers again", async || cluster.tree.children("/ha").await, |names| names.len() == 3).await;
    executor.cli(&["member", "stop", "a"]).await.refused(2, &["has no manager"]);
    assert!(cluster.tree.children("/hotseat/members").await.is_empty());
    assert!(executor.cli(&["members"]).await.ok().contains("No healer is active"));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_retired_node_that_is_stopped_can_be_started_and_a_start_that_fails_gives_its_cause() {
    let (cluster, (address, settings)) = (Cluster::new().await, endpoint());
    let [a] = &cluster.start(["a"], &settings).await;
    let b = managed(cluster.node("b"), &address, &settings).start().await;
    a.cli(&["member", "retire", "b"]).await.ok();
    a.cli(&["member", "stop", "b"]).await.ok();
    until("the healer sees it", async || a.metric("hotseat_members", &[r#"state="stopped""#]).await == 1.0).await;

    let squatter = std::net::TcpListener::bind(b.url.trim_start_matches("http://")).unwrap();
    a.cli(&["member", "start", "b"]).await.refused(1, &["the port is taken"]);
    drop(squatter);
    a.cli(&["member", "start", "b"]).await.ok();
    assert!(b.is_ready().await);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_killed_supervisor_is_a_crash_to_the_healer() {
    let (cluster, (address, settings)) = (Cluster::new().await, endpoint());
    let nodes = cluster.start(["a"], &settings).await;
    healer_among(&nodes).await;
    let b = managed(cluster.node("b"), &address, &settings).start().await;
    b.process.signal(Signal::KILL);
    let tried = |seen: &Value| seen["board"][0]["error"].to_string().contains("no answer from the manager");
    overview_where(&nodes[0], "the healer tries to start it", tried).await;
}

#[tokio::test]
async fn a_supervisor_speaks_the_manager_protocol() {
    let (scratch, (address, settings)) = (Scratch::new(), endpoint());
    let mut node = managed(Node::builder(&scratch, "b"), &address, &settings).start().await;
    let call = async |command: &str| ask(&format!("http://{address}/manager/text/{command}"), PASSWORD).await.1;

    assert_eq!(ask(&format!("http://{address}/manager/text/stop?path=/hotseat"), "wrong").await.0, 401);
    until("it is listed as running", async || call("list").await.contains("\n/hotseat:running:0:b\n")).await;
    let first = node.process.child();
    assert_eq!(call("start?path=/hotseat").await, "OK - Started application at context path [/hotseat]\n");
    assert_eq!(call("stop?path=/other").await, "FAIL - No context exists named [/other]\n");
    assert!(call("deploy").await.starts_with("FAIL - Unknown command"));
    assert_eq!(node.process.child(), first);

    assert!(call("stop?path=/hotseat").await.starts_with("OK - Stopped"));
    assert!(node.process.child().is_none() && call("list").await.contains("/hotseat:stopped:"));
    assert!(call("reload?path=/hotseat").await.starts_with("OK - Reloaded"));
    node.ready().await;
}

#[tokio::test]
async fn a_manager_behind_tls_is_trusted_only_with_its_authority() {
    let (scratch, (address, listed)) = (Scratch::new(), endpoint());
    let Certificates { ca, certificate, key } = Certificates::new(&scratch, "manager");
    let listed = listed.replace("http:", "https:");
    let tls = format!("{listed}\napi.tls = {{ certificate = '{certificate}', key = '{key}' }}");
    let node = managed(Node::builder(&scratch, "b"), &address, &tls).spawn();
    until("it listens", async || node.process.output().contains("the manager endpoint is at")).await;

    let trusting = listed.replace("user =", &format!("ca = '{ca}', user ="));
    for (settings, finding) in [(listed, "FAIL  https"), (trusting, "ok    the manager at https")] {
        let file = scratch.write("doctor.toml", settings);
        let report = hotseat(&["doctor", "--config", &file, "--listen", "127.0.0.1:0"]).await.stdout;
        assert!(report.contains(finding), "{report}");
    }
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_with_their_cause() {
    let (scratch, (address, listed)) = (Scratch::new(), endpoint());
    let node = || Node::builder(&scratch, "b");
    for (node, cause) in [
        (managed(node(), &address, ""), "add a [[heal.managers]] table"),
        (managed(node(), &address, &listed.replace("http:", "https:")), "must be https if api.tls is set"),
        (node().settings(&listed).args(&["--manager-listen", &address]), "needs a supervisor"),
        (node().settings(&manager("app1:8080", PASSWORD)), "must be a URL"),
        (node().settings(&manager("http://ops:sesame@127.0.0.1:1", PASSWORD)), "must not hold credentials"),
        (node().settings(&manager("http://127.0.0.1:1/manager/text", PASSWORD)), "leave out /manager"),
        (node().settings(&managers(["http://localhost:1", "http://LOCALHOST:1/"], PASSWORD)), "is listed twice"),
        (node().settings(&listed.replace("'ops'", "'o:ps'")), "without a colon"),
        (node().settings("heal.tries = 0"), "heal.tries: must be from 1 to 100"),
        (node().settings("heal.tries = 101"), "heal.tries: must be from 1 to 100"),
        (node().settings("heal.startWithin = '999ms'"), "heal.startWithin: must be at least 1s"),
    ] {
        let ran = run(node.command(), "").await;
        ran.refused(2, &[cause]);
        assert!(!ran.stderr.contains(PASSWORD));
    }
}
