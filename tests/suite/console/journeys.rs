//! What operators come to do, in a real browser.

use serde_json::json;

use super::{
    Browser,
    browser::{CONTROL, ENTER, ESCAPE},
    log_node, probe_node, shop,
};
use crate::support::{Node, Scratch, TOKEN, Tree, example, shared_zookeeper};

#[tokio::test]
#[ignore = "needs Chromium: run tests/run"]
async fn a_log_that_is_added_through_the_form_is_found_in_search() {
    let scratch = Scratch::new();
    scratch.write("logs/access.log", include_str!("../../../conf/sample-access.log"));
    let node = log_node(&scratch, "a").start().await;
    let browser = Browser::signed_in(&scratch, &node).await;

    browser.click("Add a log").await;
    browser.fill("path", scratch.join("logs").to_str().unwrap()).await;
    browser.fill("logType", "nginx-acess").await;
    browser.fill("stream", "web").await;
    browser.click("Add the log").await;
    browser.sees(".problem", "did you mean nginx-access?").await;
    assert_eq!(browser.run("return document.activeElement.name").await, "logType");
    browser.fill("logType", "nginx-access").await;
    browser.click("Add the log").await;
    for group in ["collect", "etl", "index"] {
        browser.sees(&format!("#group-{group}"), "running").await;
    }

    browser.open(&format!("{}/search?logType=nginx-access&live=on", node.url)).await;
    browser.sees("#count", "300 events").await;
    browser.press(&format!("/response:404{ENTER}")).await;
    browser.sees("#count", "28 events").await;
    browser.click_on(".event summary").await;
    browser.sees(".event[open] .fields", "clientip").await;
    browser.click_on(".histogram a").await;
    browser.sees("[name=since]", "T").await;
    browser.sees(".event", "\" 404 ").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium: run tests/run"]
async fn a_pattern_is_repaired_in_the_tester_and_its_dead_letters_are_replayed() {
    let scratch = Scratch::new();
    let node = shop(&scratch, "paid 12 by card\npaid 7 with <img src=x>\npaid 30 with cash\n").await;
    let browser = Browser::signed_in(&scratch, &node).await;

    browser.click("Log types").await;
    browser.click("shop").await;
    browser.click("Load dead letters").await;
    browser.sees("#tally", "2 failed").await;
    browser.sees("mark.matched", "paid 30").await;
    browser.sees("mark.stopped", "with <img src=x>").await;
    let asks_before_leaving = "return !dispatchEvent(new Event('beforeunload', { cancelable: true }))";
    assert_eq!(browser.run(asks_before_leaving).await, false);

    browser.fill("grok", "^paid %{INT:amount:int} (?:by|with) %{NOSUCH:means}").await;
    browser.sees("#results .notice", "NOSUCH").await;
    assert_eq!(browser.run(asks_before_leaving).await, true);
    browser.run("window.sent = false; addEventListener('submit', () => (window.sent = true))").await;
    browser.fill("@sample", &format!("paid 30 with cash\npaid 7 with coins{CONTROL}{ENTER}")).await;
    assert_eq!(browser.run("return window.sent").await, false, "Ctrl+Enter in the sample saves nothing");
    browser.fill("grok", "^paid %{INT:amount:int} (?:by|with) %{GREEDYDATA:means}").await;
    browser.sees("#tally", "2 passed").await;
    browser.sees("pre mark[title=amount]", "30").await;
    browser.sees(".captures", "amount\nlong\n30").await;
    browser.fill("fields[key]", "note").await;
    assert_eq!(browser.run("return document.getElementsByName('fields[key]').length").await, 2);
    browser.fill("fields[key]", "").await;

    browser.click("Save").await;
    browser.sees(".notice", "Saved log-types/shop").await;
    browser.click("Replay").await;
    browser.sees(".notice", "Replayed 2 of 2").await;
    browser.sees(".empty", "No dead letters").await;
    browser.click("Explore").await;
    browser.sees("#count", "3 events").await;
    browser.sees(".event", "paid 7 with <img src=x>").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium: run tests/run"]
async fn a_refusal_leads_back_to_its_page_or_to_the_table_at_fault() {
    let scratch = Scratch::new();
    let node = shop(&scratch, "paid 12 by card\n").await;
    let browser = Browser::signed_in(&scratch, &node).await;
    browser.open(&format!("{}/log-types/shop", node.url)).await;
    browser.click("Remove").await;
    browser.click_on("#proceed").await;
    browser.sees("#refusal", "is used by").await;
    browser.click("Go back").await;
    browser.sees("h1", "shop").await;

    browser.open(&format!("{}/edit/tasks/etl/shop", node.url)).await;
    browser.click_on("[name='to.index']").await;
    browser.click("Save").await;
    browser.sees("fieldset:focus-within .problem", "exactly one").await;
    browser.click("Edit as TOML").await;
    browser.sees("#text:focus", "logType").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium and ZooKeeper: run tests/run"]
async fn a_failover_appears_without_a_reload_and_so_does_the_loss_of_the_serving_node() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let node = |name| probe_node(&scratch, name).args(&["-z", &zookeeper]).settings("balance.enabled = false");
    let mut a = node("alpha").settings("zookeeper.sessionTimeout = '5s'").start().await;
    a.put("tasks/probe/t", json!({ "act": "idle" })).await;
    a.task_where("probe/t", "it runs", |task| task["state"] == "running").await;
    let mut b = node("beta").start().await;
    let browser = Browser::signed_in(&scratch, &b).await;
    browser.sees(".seat.active", "alpha").await;
    browser.sees(".seat:not(.active)", "beta").await;
    browser.tab_to("t").await;
    browser.run("window.neverReloaded = true").await;

    a.process.kill();
    browser.sees(".seat.active", "beta").await;
    let kept = browser.run("return [window.neverReloaded, document.activeElement.innerText]").await;
    assert_eq!(kept, json!([true, "t"]));
    browser.press(ENTER).await;
    browser.sees("#terms", "alpha").await;

    b.stop().await;
    browser.sees("#trouble", "does not answer").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium: run tests/run"]
async fn a_task_of_a_users_own_type_is_made_and_removed_from_the_keyboard_and_removal_asks_first() {
    let scratch = Scratch::new();
    let node = Node::builder(&scratch, "a").program(example("ticker")).start().await;
    let browser = Browser::start(&scratch).await;
    let choose = async |label| {
        browser.tab_to(label).await;
        browser.press(ENTER).await;
    };
    browser.open(&format!("{}/new/tasks/ticker", node.url)).await;
    browser.tab_to("token").await;
    browser.press(&format!("{TOKEN}{ENTER}")).await;

    browser.sees(".hint", "The time between ticks.").await;
    browser.tab_to("@name").await;
    browser.press("demo").await;
    browser.tab_to("every").await;
    browser.press(&format!("1h{ENTER}")).await;
    browser.sees("#state", "running").await;

    choose("Remove").await;
    browser.sees("dialog", "Remove tasks/ticker/demo?").await;
    browser.press(ESCAPE).await;
    choose("Pause").await;
    browser.sees("dialog", "Pause ticker/demo?").await;
    choose("Cancel").await;
    assert_eq!(node.get("/api/tasks/ticker/demo").await["state"], "running");

    choose("Remove").await;
    browser.sees("dialog", "Remove").await;
    choose("Remove").await;
    browser.sees(".notice", "Removed tasks/ticker/demo").await;
    browser.sees(".empty", "No tasks yet").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium and ZooKeeper: run tests/run"]
async fn a_template_stores_only_what_was_previewed_and_its_secrets_are_typed_once_and_never_shown() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let node = Node::builder(&scratch, "a").args(&["-z", &zookeeper]).start().await;
    let browser = Browser::signed_in(&scratch, &node).await;
    browser.open(&format!("{}/templates/flume-agent", node.url)).await;
    let typed =
        r"name=web.1 directory=/var/log filePattern=a\.log sink=a.B busHost=mq1 stream=s secret=s3cret token=t0ken";
    for (name, text) in typed.split(' ').filter_map(|pair| pair.split_once('=')) {
        browser.fill(name, text).await;
    }
    browser.click("Preview").await;
    browser.sees(".problem", "must not hold").await;
    browser.fill("name", &format!("web1{ENTER}")).await;
    browser.sees(".diff", "web1.sinks.bus.secret = ********").await;
    assert_eq!(browser.run("return /s3cret|t0ken/.test(document.documentElement.outerHTML)").await, false);

    browser.fill("busHost", "mq2").await;
    browser.click("Store").await;
    browser.sees(".notice", "has changed since your preview").await;
    browser.click("Store").await;
    browser.sees(".notice", "Stored /flume/web1").await;
    let published = Tree::connect(&zookeeper).await.get("/flume/web1").await.unwrap();
    for line in [r"logs = /var/log/a\\.log", "host = mq2", "secret = s3cret", "token = t0ken"] {
        assert!(published.contains(line), "{published}");
    }
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium: run tests/run"]
async fn an_edit_outlives_the_end_of_the_session_and_an_export_asks_to_sign_in() {
    let scratch = Scratch::new();
    let node = probe_node(&scratch, "a").start().await;
    node.put("tasks/probe/t", json!({ "label": "first" })).await;
    let browser = Browser::signed_in(&scratch, &node).await;
    browser.open(&format!("{}/edit/tasks/probe/t", node.url)).await;
    browser.fill("label", "typed at length").await;
    browser.end_session().await;
    browser.click("Save").await;
    browser.sees("#signed-out", "Your session has ended").await;
    browser.press(&format!("wrong{ENTER}")).await;
    browser.sees("#wrong-token", "not this node's token").await;
    browser.press(&format!("{TOKEN}{ENTER}")).await;
    browser.sees(".notice", "Saved tasks/probe/t").await;
    assert_eq!(node.get("/api/tasks/probe/t").await["definition"]["label"], "typed at length");

    browser.click("Definitions").await;
    browser.sees("h1", "Definitions").await;
    browser.end_session().await;
    browser.click("Export all").await;
    browser.sees("h1", "Sign in").await;
    browser.assert_no_errors().await;
}
