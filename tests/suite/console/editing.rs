//! Tasks and definitions: the overview, the controls, and safe changes.

use serde_json::json;

use super::{Visitor, probe_node};
use crate::support::{Fault, Node, Proxy, Scratch, shared_zookeeper};

const EDIT: &str = "/edit/tasks/probe/t";

fn form<'a>(revision: &'a str, rest: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    [&[("@directory", "tasks/probe"), ("@name", "t"), ("@revision", revision)], rest].concat()
}

async fn revision_in_form(visitor: &mut Visitor) -> String {
    visitor.get(EDIT).await.values_after(r#"name="@revision" value=""#).remove(0)
}

#[tokio::test]
async fn the_overview_puts_what_fails_first_and_filters_and_pages_the_rest() {
    let scratch = Scratch::new();
    let tasks: String = (0..60).map(|number| format!("tasks.other.t{number:02}.act = 'idle'\n")).collect();
    let file = scratch.write("tasks.toml", tasks + "tasks.probe.zzz.act = 'park'");
    let node = probe_node(&scratch, "a").args(&["--apply", &file]).start().await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.page_with("/?state=running", "of 60 tasks").await;
    visitor.page_with("/?state=failed", "probe/zzz").await;

    let mut rows = async |path| visitor.get(path).await.values_after("id=\"task-");
    let first = rows("/").await;
    assert_eq!((first.len(), &*first[0], &*first[1]), (50, "probe/zzz", "other/t00"));
    assert_eq!((rows("/?page=2").await.len(), rows("/?page=99").await.len()), (11, 11));
    assert_eq!(rows("/?q=T07").await, ["other/t07"]);
    assert_eq!(rows("/?group=probe").await, ["probe/zzz"]);
    visitor.get("/?q=nonesuch").await.is(200, &["No task matches"]);
    visitor.get("/tasks/probe/zzz").await.is(200, &["Last error"]);
    visitor.get("/tasks/probe/zz").await.is(404, &["did you mean"]);
}

#[tokio::test]
async fn a_failed_task_is_not_buried_under_a_page_of_tasks_that_wait() {
    let scratch = Scratch::new();
    let tasks: String = (0..60).map(|number| format!("tasks.other.t{number:02}.runOn = ['absent']\n")).collect();
    let file = scratch.write("tasks.toml", tasks + "tasks.probe.zzz.act = 'park'");
    let node = probe_node(&scratch, "a").args(&["--apply", &file]).start().await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.page_with("/?state=waiting", "of 60 tasks").await;
    visitor.page_with("/?state=failed", "probe/zzz").await;
    assert_eq!(visitor.get("/").await.values_after("id=\"task-")[..2], ["probe/zzz", "other/t00"]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn the_buttons_of_a_task_hand_it_over_restart_pause_and_resume_it() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let node = |name| probe_node(&scratch, name).args(&["-z", &zookeeper]).settings("balance.enabled = false");
    let a = node("a").start().await;
    a.put("tasks/probe/t", json!({ "act": "idle" })).await;
    a.task_where("probe/t", "it runs", |task| task["state"] == "running").await;
    let _b = node("b").start().await;
    let mut visitor = Visitor::signed_in(&a).await;
    let mut press = async |action: &str| {
        let path = format!("/tasks/probe/t/{action}");
        visitor.page_with("/tasks/probe/t", &format!("action=\"{path}\"")).await;
        visitor.submit(&path, &[]).await.is(200, &["Asked probe/t"]);
    };

    press("handover?to=b").await;
    let before = a.task_where("probe/t", "b leads", |task| task["active"]["node"] == "b").await;
    press("restart").await;
    a.task_where("probe/t", "a term begins", |task| {
        task["active"]["epoch"].as_u64() > before["active"]["epoch"].as_u64()
    })
    .await;
    press("pause").await;
    a.task_where("probe/t", "it is paused", |task| task["state"] == "paused").await;
    press("resume").await;
    let task = a.task_where("probe/t", "it runs", |task| task["state"] == "running").await;
    visitor.get("/tasks/probe/t").await.is(200, &[task["terms"][0]["reason"].as_str().unwrap()]);
    visitor.submit("/nodes/b/drain", &[]).await.is(200, &["b is draining", "Stop draining"]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn while_the_store_is_silent_the_overview_shows_the_last_that_was_known_and_says_so() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let (address, chroot) = zookeeper.split_once('/').unwrap();
    let proxy = Proxy::start(address).await;
    let node = probe_node(&scratch, "a").args(&["-z", &format!("{}/{chroot}", proxy.address)]).start().await;
    node.put("tasks/probe/t", json!({ "act": "idle" })).await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.page_with("/?state=running", "task-probe/t").await;
    proxy.set(Fault::BlackHole);
    visitor.page_with("/", "the last that was known").await.is(200, &["task-probe/t"]);
}

#[tokio::test]
async fn saving_over_a_newer_edit_is_refused_with_the_difference_until_the_user_insists() {
    let scratch = Scratch::new();
    let node = probe_node(&scratch, "a").start().await;
    node.put("tasks/probe/t", json!({ "label": "first" })).await;
    let mut visitor = Visitor::signed_in(&node).await;
    let opened = revision_in_form(&mut visitor).await;
    node.put("tasks/probe/t", json!({ "label": "theirs" })).await;

    let refusal = visitor.post(EDIT, &form(&opened, &[("label", "mine")])).await;
    refusal.is(409, &["someone else", "<del>-label = &quot;theirs", r#"value="mine""#]);
    visitor.post("/new/tasks/probe", &form("0", &[("label", "mine")])).await.is(409, &["already exists"]);
    assert_eq!(node.get("/api/tasks/probe/t").await["definition"]["label"], "theirs");

    let theirs = refusal.values_after(r#"name="@overwrite" value=""#).remove(0);
    visitor.submit(EDIT, &form(&opened, &[("label", "mine"), ("@overwrite", &theirs)])).await.is(200, &["Saved"]);
    assert_eq!(node.get("/api/tasks/probe/t").await["definition"]["label"], "mine");

    let opened = revision_in_form(&mut visitor).await;
    node.cli(&["task", "remove", "probe/t"]).await.ok();
    let refusal = visitor.post(EDIT, &form(&opened, &[("label", "mine")])).await;
    refusal.is(409, &["removed by someone else; save again", r#"name="@revision" value="0""#, r#"value="mine""#]);
    visitor.submit(EDIT, &form("0", &[("label", "mine")])).await.is(200, &["Saved"]);
}

#[tokio::test]
async fn a_rejected_form_keeps_what_was_typed_and_so_does_a_switch_to_toml() {
    let scratch = Scratch::new();
    let node = probe_node(&scratch, "a").start().await;
    let (mut visitor, new) = (Visitor::signed_in(&node).await, "/new/tasks/probe");
    let typed = form("0", &[("label", r#"a "b" \d"#), ("workers", "many")]);
    visitor.post(new, &typed).await.is(422, &["is not a number", r#"value="many""#, r#"value="a &quot;b&quot; \d""#]);
    visitor
        .post(new, &form("0", &[("label", "kept"), ("@switch", "")]))
        .await
        .is(200, &["label = &quot;kept&quot;", "unsaved"]);
    visitor.post(new, &form("0", &[("@text", "label = 'kept'"), ("@switch", "")])).await.is(200, &[r#"value="kept""#]);
    visitor.post(new, &form("0", &[("@text", "lable = 'kept'")])).await.is(422, &["did you mean", "lable = 'kept'"]);
    let unreadable = form("0", &[("workers", "many"), ("@switch", "")]);
    visitor.post(new, &unreadable).await.is(200, &["is not a number", r#"value="many""#]).lacks("as TOML</label>");
    assert_eq!(node.get("/api/tasks").await, json!([]));
}

#[tokio::test]
async fn a_bad_name_or_number_is_marked_at_its_field_and_stray_spaces_are_dropped() {
    let scratch = Scratch::new();
    let node = probe_node(&scratch, "a").start().await;
    let (mut visitor, new) = (Visitor::signed_in(&node).await, "/new/tasks/probe");
    let badly_named = [("@directory", "tasks/probe"), ("@name", "a b"), ("@revision", "0")];
    visitor
        .post(new, &badly_named)
        .await
        .is(422, &[r#"aria-invalid="true" aria-describedby="name-notes""#, "not a valid name"]);
    visitor.post(new, &form("0", &[("workers", "-1")])).await.is(422, &["aria-invalid", "must be a whole number"]);
    visitor.submit(new, &form("0", &[("label", " mine "), ("runOn", "a \r\n")])).await.is(200, &["Saved"]);
    assert_eq!(node.get("/api/tasks/probe/t").await["definition"], json!({ "label": "mine", "runOn": ["a"] }));
}

#[tokio::test]
async fn replacing_theirs_under_a_new_name_creates_it_and_leaves_theirs() {
    let scratch = Scratch::new();
    let node = probe_node(&scratch, "a").start().await;
    node.put("tasks/probe/t", json!({ "label": "theirs" })).await;
    let (mut visitor, new) = (Visitor::signed_in(&node).await, "/new/tasks/probe");
    let offer = visitor.post(new, &form("0", &[])).await.values_after(r#"name="@overwrite" value=""#).remove(0);
    let renamed = [("@directory", "tasks/probe"), ("@name", "u"), ("@revision", "0"), ("@overwrite", &offer)];
    visitor.submit(new, &renamed).await.is(200, &["Saved tasks/probe/u"]);
    assert_eq!(node.get("/api/tasks/probe/t").await["definition"]["label"], "theirs");
}

#[tokio::test]
async fn a_template_that_is_stored_again_with_fewer_parts_names_the_task_that_stays() {
    let scratch = Scratch::new();
    let node = Node::builder(&scratch, "a").start().await;
    let (mut visitor, page) = (Visitor::signed_in(&node).await, "/templates/background-task");
    let (fewer, apart) = ([("name", "shop"), ("logType", "java")], ("indexApart", "true"));
    visitor.post(page, &fewer).await.is(200, &["tasks/etl/shop"]).lacks("no longer part");
    let seen = visitor.post(page, &[fewer[0], fewer[1], apart]).await.values_after(r#"name="@seen" value=""#);
    visitor.submit(page, &[fewer[0], fewer[1], apart, ("@seen", &seen[0])]).await.is(200, &["Stored"]);
    visitor.page_with("/definitions", "/tasks/index/shop").await;
    visitor.post(page, &fewer).await.is(200, &["tasks/index/shop is no longer part of this result"]);
}

#[tokio::test]
async fn the_history_shows_each_change_and_rolls_back_and_the_export_can_be_applied() {
    let scratch = Scratch::new();
    let node = probe_node(&scratch, "a").start().await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.submit("/new/tasks/probe", &form("0", &[("label", "first")])).await.is(200, &["Saved tasks/probe/t"]);
    visitor.get("/tasks/probe/t").await.lacks("Saved");
    let first = revision_in_form(&mut visitor).await;
    visitor.submit(EDIT, &form(&first, &[("label", "second")])).await;

    let roll_back = async |visitor: &mut Visitor| {
        let history = visitor.get("/history/tasks/probe/t").await;
        let actions = history.is(200, &["<ins>+label = &quot;second", "data-confirm"]).values_after("action=\"");
        actions.into_iter().find(|action| action.contains(&format!("?revision={first}&"))).unwrap()
    };
    let outdated = roll_back(&mut visitor).await;
    node.put("tasks/probe/t", json!({ "label": "third" })).await;
    visitor.post(&outdated, &[]).await.is(409, &["changed by someone else"]);
    let current = roll_back(&mut visitor).await;
    visitor.submit(&current, &[]).await.is(200, &["Rolled"]);

    let export = scratch.write("export.toml", visitor.get("/export").await.body);
    visitor.submit("/remove/tasks/probe/t", &[]).await.is(200, &["Removed"]);
    node.cli(&["apply", &export]).await.ok();
    assert_eq!(node.get("/api/tasks/probe/t").await["definition"], json!({ "label": "first" }));
}
