//! Java applications in a real Tomcat.

use serde_json::json;

use super::{Cluster, PASSWORD, ask, healer_among, manager, overview_where, state_is, tomcat::Tomcat};
use crate::support::{Fault, Proxy, eventually, hotseat, until};

const FEW_QUICK_TRIES: &str = "heal.tries = 2\nheal.startWithin = '1s'\nheal.backoff = '100ms'";

#[tokio::test]
#[ignore = "needs ZooKeeper and Tomcat: run tests/run"]
async fn a_stopped_application_comes_back_with_one_start_however_many_nodes_watch() {
    let cluster = Cluster::new().await;
    let tomcat = Tomcat::start(&cluster, &["shop"]).await;
    let nodes = cluster.start(["a", "b", "c"], &tomcat.listed()).await;
    let healer = healer_among(&nodes).await;

    tomcat.stop("shop").await;
    let seen =
        overview_where(&nodes[2], "it is recovered", |seen| seen["recoveries"][0]["outcome"] == "recovered").await;
    tomcat.was_called(&["list 200", "start /shop 200"]).await;
    assert_eq!((&seen["recoveries"][0]["tries"], cluster.tree.children("/board").await), (&json!(1), Vec::new()));
    assert_eq!(nodes[healer].metric("hotseat_manager_calls_total", &[r#"command="start""#]).await, 1.0);
    let listing = nodes[1].cli(&["members"]).await.ok();
    let words = [&format!("{}/shop  alive  executor", tomcat.url), "The board is empty", "recovered"];
    assert!(words.iter().all(|word| listing.contains(word)), "{listing}");
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Tomcat: run tests/run"]
async fn the_next_healer_finishes_a_recovery_but_not_before_its_deadline() {
    let cluster = Cluster::new().await;
    let tomcat = Tomcat::start(&cluster, &["shop"]).await;
    let mut nodes =
        cluster.start(["a", "b"], &format!("heal.startWithin = '9s'\nheal.backoff = '0s'\n{}", tomcat.listed())).await;
    let healer = healer_among(&nodes).await;

    tomcat.set("shop", "held", true);
    tomcat.stop("shop").await;
    until("the start is under way", async || tomcat.process.output().contains("the start is held up")).await;
    nodes[healer].process.kill();
    tomcat.set("shop", "broken", true);
    tomcat.set("shop", "held", false);
    let survivor = &nodes[1 - healer];
    let deadline = survivor.get("/api/members").await["board"][0]["deadline"].clone();
    until("that start has failed", async || tomcat.calls().len() >= 2).await;
    tomcat.set("shop", "broken", false);

    let seen =
        overview_where(survivor, "it is recovered", |seen| seen["recoveries"][0]["outcome"] == "recovered").await;
    let (ended, time) =
        (&seen["recoveries"][0], |text: &serde_json::Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert_eq!((&ended["by"], &ended["tries"]), (&json!(survivor.name), &json!(2)));
    assert!(time(&ended["ended"]) >= time(&deadline));
    assert_eq!(tomcat.calls().iter().filter(|call| call.starts_with("start")).count(), 2);
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Tomcat: run tests/run"]
async fn a_broken_application_and_a_dead_tomcat_are_given_up_visibly() {
    let cluster = Cluster::new().await;
    let mut tomcat = Tomcat::start(&cluster, &["shop"]).await;
    // It dies before any healer has run.
    tomcat.set("shop", "broken", true);
    tomcat.stop("shop").await;
    let hook = crate::support::Hook::start().await;
    let [node] =
        cluster.start(["a"], &format!("{}\n{FEW_QUICK_TRIES}\n{}", hook.settings("ops"), tomcat.listed())).await;

    state_is(&node, "/shop", "given-up").await;
    assert_eq!(hook.notifications(1).await[0]["kind"], "healerGaveUp");
    tomcat.was_called(&["list 200", "start /shop 200", "list 200", "start /shop 200"]).await;
    let listing = node.cli(&["members"]).await.ok();
    assert!(listing.contains("given up") && listing.contains("[/shop] could not be started"), "{listing}");
    until("the gauge shows it", async || node.metric("hotseat_recoveries_given_up", &[]).await == 1.0).await;
    node.task_where("heal/members", "it says so", |task| task.to_string().contains("gave up on")).await;

    node.cli(&["member", "start", "/shop"]).await.refused(1, &["could not be started"]);
    tomcat.set("shop", "broken", false);
    node.cli(&["member", "start", "/shop"]).await.ok();
    let seen = overview_where(&node, "it is recovered", |seen| seen["recoveries"][0]["outcome"] == "recovered").await;
    let (recovered, given_up) = (&seen["recoveries"][0], &seen["recoveries"][1]);
    assert_eq!((&recovered["since"], &recovered["tries"]), (&given_up["since"], &json!(2)), "the whole outage counts");
    until("the gauge is down", async || node.metric("hotseat_recoveries_given_up", &[]).await == 0.0).await;

    tomcat.process.kill();
    let seen = state_is(&node, "/shop", "given-up").await;
    assert!(seen["board"][0]["error"].as_str().unwrap().contains("no answer from the manager"), "{seen}");
    assert_eq!(node.metric("hotseat_manager_calls_total", &[r#"outcome="unreachable""#]).await, 2.0);
    node.cli(&["member", "retire", "/shop"]).await.ok();
    assert!(
        cluster.tree.children("/board").await.is_empty() && cluster.tree.children("/hotseat/members").await.is_empty()
    );
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Tomcat: run tests/run"]
async fn a_wrong_password_is_sent_once_for_a_whole_tomcat() {
    let cluster = Cluster::new().await;
    let tomcat = Tomcat::start(&cluster, &["cart", "shop"]).await;
    tomcat.stop("cart").await;
    tomcat.stop("shop").await;
    // Tomcat compiles its page for a 401 on first use, which can take longer than the healer waits.
    assert_eq!(ask(&format!("{}/manager/text/list?by=test", tomcat.url), "wrong").await.0, 401);
    let wrong = format!("{FEW_QUICK_TRIES}\nheal.returnWithin = '0s'\n{}", manager(&tomcat.url, "not-the-password"));
    let [node] = cluster.start(["a"], &wrong).await;

    state_is(&node, "/cart", "given-up").await;
    let seen = state_is(&node, "/shop", "given-up").await.to_string();
    tomcat.was_called(&["list 401"]).await;
    assert!(seen.contains("401 Unauthorized") && seen.contains("refused the credentials for another member"), "{seen}");
    assert!(!(seen + &node.process.output()).contains("not-the-password"));

    for (settings, finding) in [(wrong, "FAIL  http"), (tomcat.listed(), "ok    the manager at")] {
        let file = cluster.scratch.write("doctor.toml", settings);
        let report = hotseat(&["doctor", "--config", &file, "--listen", "127.0.0.1:0"]).await.stdout;
        assert!(report.contains(finding), "{report}");
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Tomcat: run tests/run"]
async fn members_that_vanish_together_are_waited_for_and_one_alone_is_reloaded() {
    let cluster = Cluster::new().await;
    let (address, chroot) = cluster.connect.split_once('/').unwrap();
    let proxy = Proxy::start(address).await;
    let tomcat = Tomcat::start_through(&format!("{}/{chroot}", proxy.address), &cluster, &["cart", "shop"]).await;
    let nodes = cluster.start(["a"], &format!("heal.returnWithin = '10m'\n{}", tomcat.listed())).await;
    healer_among(&nodes).await;
    let [node] = &nodes;

    proxy.set(Fault::Refuse);
    proxy.cut();
    let is_application = |name: &String| name.contains('@');
    eventually("both expire", async || cluster.tree.children("/ha").await, |names| !names.iter().any(is_application))
        .await;
    proxy.set(Fault::None);
    state_is(node, "/cart", "alive").await;
    state_is(node, "/shop", "alive").await;
    until("the healer sees them", async || node.metric("hotseat_members", &[r#"state="alive""#]).await == 3.0).await;
    let commands = || tomcat.calls().into_iter().filter(|call| !call.starts_with("list")).collect::<Vec<_>>();
    assert_eq!(commands(), [""; 0]);

    let shop = cluster.tree.children("/ha").await.into_iter().find(|name| name.contains("shop")).unwrap();
    cluster.tree.delete(&format!("/ha/{shop}")).await;
    assert_eq!(
        eventually("it is reloaded", async || commands(), |calls| !calls.is_empty()).await,
        ["reload /shop 200"]
    );
    state_is(node, "/shop", "alive").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Tomcat: run tests/run"]
async fn what_an_operator_stops_maintains_or_retires_is_left_alone() {
    let cluster = Cluster::new().await;
    let tomcat = Tomcat::start(&cluster, &["cart", "mail", "news", "shop"]).await;
    let nodes = cluster.start(["a"], &tomcat.listed()).await;
    healer_among(&nodes).await;
    let [node] = &nodes;

    node.cli(&["member", "stop", &format!("{}/cart", tomcat.url)]).await.ok();
    node.cli(&["member", "maintain", "/mail"]).await.ok();
    node.cli(&["member", "retire", "/news"]).await.ok();
    for application in ["mail", "news", "shop"] {
        tomcat.stop(application).await;
    }
    // The last to go is recovered, so the others have had their turn.
    let seen = overview_where(node, "one is recovered", |seen| seen["recoveries"][0].is_object()).await;
    let states: Vec<_> =
        seen["members"].as_array().unwrap().iter().map(|member| member["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["alive", "stopped", "maintenance", "alive"]);
    tomcat.was_called(&["list 200", "stop /cart 200", "list 200", "start /shop 200"]).await;

    node.cli(&["member", "maintain", "/mail", "--end"]).await.ok();
    state_is(node, "/mail", "alive").await;
    node.cli(&["member", "start", "/cart"]).await.ok();
    node.cli(&["member", "reload", "/cart"]).await.ok();
    state_is(node, "/cart", "alive").await;
    assert_eq!(node.metric("hotseat_member_actions_total", &[]).await, 6.0);
    assert_eq!(node.metric("hotseat_manager_calls_total", &[r#"command="start""#]).await, 3.0);
    // Tomcat refuses to reload what is stopped.
    node.cli(&["member", "stop", "/cart"]).await.ok();
    node.cli(&["member", "reload", "/cart"]).await.ok();
    state_is(node, "/cart", "alive").await;
    node.cli(&["member", "stop", &format!("{}/shpo", tomcat.url)]).await.refused(2, &["did you mean", "/shop"]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Tomcat: run tests/run"]
async fn an_application_waits_out_its_own_dead_session_but_does_not_start_as_a_duplicate() {
    let cluster = Cluster::new().await;
    let tomcat = Tomcat::start(&cluster, &["shop"]).await;
    let earlier = format!("/ha/{}", cluster.tree.children("/ha").await[0]);
    tomcat.stop("shop").await;
    cluster.tree.put(&earlier, "").await;
    let url = format!("{}/manager/text/start?path=/shop", tomcat.url);

    assert!(ask(&url, PASSWORD).await.1.starts_with("FAIL"));
    assert!(tomcat.process.output().contains("duplicate of"));
    let expire = async {
        until("it is waiting", async || cluster.tree.children("/ha").await.len() == 2).await;
        cluster.tree.delete(&earlier).await;
    };
    assert!(tokio::join!(ask(&url, PASSWORD), expire).0.1.starts_with("OK"));
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Tomcat: run tests/run"]
async fn a_versioned_application_is_healed_and_a_reload_that_breaks_it_is_reported() {
    let cluster = Cluster::new().await;
    let tomcat = Tomcat::start(&cluster, &["shop##42"]).await;
    let nodes = cluster.start(["a"], &tomcat.listed()).await;
    healer_among(&nodes).await;
    let [node] = &nodes;

    tomcat.stop("shop&version=42").await;
    overview_where(node, "it is recovered", |seen| seen["recoveries"][0]["outcome"] == "recovered").await;
    tomcat.was_called(&["list 200", "start /shop&version=42 200"]).await;

    node.cli(&["member", "reload", "/shop"]).await.ok();
    tomcat.set("shop", "broken", true);
    node.cli(&["member", "reload", "/shop"]).await.refused(1, &["failed to start after the reload"]);
}

#[test]
fn the_manual_shows_the_java_that_the_tests_run() {
    assert!(include_str!("../../../docs/healing.md").contains(include_str!("../../webapp/Member.java")));
}
