//! The log pages, in the cases that the journeys do not pass through.

use serde_json::json;

use super::{Visitor, log_node, shop, visitor::Reply};
use crate::support::{Scratch, shared_zookeeper, unique};

/// The form of Add a log. The first entry of a name counts, so `changes` come before the rest.
fn new_log<'a>(scratch: &'a Scratch, changes: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let path = scratch.path().to_str().unwrap();
    [changes, &[("host", "a"), ("path", path), ("filePattern", "*.log"), ("logType", "any"), ("stream", "app")]]
        .concat()
}

async fn try_out(visitor: &mut Visitor, toml: &str, sample: &str) -> Reply {
    let form = [("@directory", "log-types"), ("@revision", "0"), ("@text", toml), ("@sample", sample)];
    visitor.post("/test-log-type", &form).await
}

#[tokio::test]
async fn a_multi_line_log_gets_a_log_type_of_its_own_and_the_chosen_one_is_left_alone() {
    let scratch = Scratch::new();
    scratch.write("app.log", "1 failed\n  at here\n2 fine\n");
    let node = log_node(&scratch, "a").start().await;
    node.put("log-types/any", json!({ "grok": ["%{GREEDYDATA:text}"] })).await;
    let mut visitor = Visitor::signed_in(&node).await;
    let form = new_log(&scratch, &[("lines", "multi-line"), ("firstLine", r"^\d")]);
    visitor.submit("/add-log", &form).await.is(200, &["Created log-types/app, tasks/collect/app, tasks/etl/app"]);
    visitor.page_with("/search?logType=app", ">2 events<").await.is(200, &["1 failed\n  at here"]);
    assert!(node.get("/api/log-types/any").await["definition"]["multiline"].is_null());
    visitor.submit("/add-log", &form).await.is(200, &["added before"]);

    let single = new_log(&scratch, &[("logType", "app"), ("lines", "single-line"), ("stream", "split")]);
    visitor.submit("/add-log", &single).await;
    visitor.page_with("/search?logType=split", ">3 events<").await.lacks("the index of");
}

#[tokio::test]
async fn a_log_joins_an_etl_task_that_already_reads_its_stream_and_leaves_it_as_it_is() {
    let scratch = Scratch::new();
    scratch.write("app.log", "{\"n\": 1}\n");
    let node = log_node(&scratch, "a").start().await;
    let tuned = json!({ "logType": "json", "from": { "stream": "app" }, "to": { "index": true }, "threads": 2 });
    node.put("tasks/etl/app", tuned.clone()).await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.post("/add-log", &new_log(&scratch, &[("logType", "java")])).await.is(409, &["already exists"]);
    let added = visitor.submit("/add-log", &new_log(&scratch, &[("logType", "json")])).await;
    added.is(200, &["Created tasks/collect/app."]);
    visitor.page_with("/search?logType=json", ">1 event<").await;
    assert_eq!(node.get("/api/tasks/etl/app").await["definition"], tuned);
}

#[tokio::test]
async fn a_log_that_cannot_work_is_refused_at_the_field_at_fault_and_nothing_is_replaced() {
    let scratch = Scratch::new();
    let node = shop(&scratch, "paid 1 by card\n").await;
    node.put("log-types/any", json!({ "json": true })).await;
    let (mut visitor, elsewhere) = (Visitor::signed_in(&node).await, Scratch::new());
    for (field, text, status, cause) in [
        ("path", elsewhere.path().to_str().unwrap(), 422, "files.allow"),
        ("path", "logs", 422, "absolute"),
        ("path", scratch.join("absent").to_str().unwrap(), 422, "no such directory"),
        ("path", &scratch.write("plain.txt", ""), 422, "this is a file"),
        ("filePattern", "", 422, "required"),
        ("host", "b", 422, "one node"),
        ("firstLine", "(", 422, "multiline.start"),
        ("stream", "a/b", 422, "not a valid name"),
        ("stream", "shop", 409, "already exists"),
    ] {
        let marked = format!(r#"aria-describedby="field-{field}-notes" aria-invalid"#);
        let typed = format!(r#"name="{field}" value="{text}""#);
        visitor.post("/add-log", &new_log(&scratch, &[(field, text)])).await.is(status, &[cause, &marked, &typed]);
    }
    let form = new_log(&scratch, &[("lines", "multi-line")]);
    visitor.post("/add-log", &form).await.is(422, &["where an event begins"]);
    assert_eq!(node.get("/api/tasks/collect/app").await["state"], json!(null));
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn in_a_cluster_with_embedded_streams_all_three_tasks_stay_on_the_host() {
    let scratch = Scratch::new();
    scratch.write("app.log", "{\"n\": 1}\n");
    let node = log_node(&scratch, "a").args(&["-z", &shared_zookeeper()]).start().await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.submit("/add-log", &new_log(&scratch, &[("logType", "json")])).await;
    visitor.page_with("/search", ">1 event<").await;
    for path in ["/search", "/dead-letters", "/dead-letters/json"] {
        visitor.get(path).await.is(200, &["the index of <strong>a</strong> alone"]);
    }
    for group in ["collect", "etl", "index"] {
        assert_eq!(node.get(&format!("/api/tasks/{group}/app-a")).await["runOn"], json!(["a"]));
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper, RabbitMQ and OpenSearch: run tests/run"]
async fn with_rabbitmq_and_opensearch_a_second_host_adds_only_its_collect_task() {
    let (scratch, name, zookeeper) = (Scratch::new(), unique("console").replace('-', "_"), shared_zookeeper());
    let [rabbitmq, opensearch] = ["TEST_RABBITMQ", "TEST_OPENSEARCH"].map(|key| std::env::var(key).unwrap());
    let settings =
        format!("rabbitmq.url = '{rabbitmq}'\nopensearch = {{ urls = ['{opensearch}'], prefix = '{name}' }}");
    let node = |name| log_node(&scratch, name).args(&["-z", &zookeeper]).settings(&settings).start();
    let (a, _b) = tokio::join!(node("a"), node("b"));
    let mut visitor = Visitor::signed_in(&a).await;
    for (host, created) in [("a", format!("tasks/index/{name}.")), ("b", format!("Created tasks/collect/{name}-b."))] {
        let file = format!("{host}.log");
        scratch.write(&file, format!("{{\"from\": \"{host}\"}}\nnot json on {host}\n"));
        let changes = [("host", host), ("filePattern", &file), ("logType", "json"), ("stream", &name)];
        visitor.submit("/add-log", &new_log(&scratch, &changes)).await.is(200, &[&created]);
    }
    visitor.page_with("/search", ">4 events<").await.lacks("the index of");
    // The page makes two queries, and a refresh of the index can fall between them.
    visitor.page_with("/dead-letters/json", "2 of 2 dead letters").await.is(200, &["bad json", "not json on b"]);
    assert_eq!(a.get(&format!("/api/tasks/etl/{name}")).await["runOn"], json!([]));
}

#[tokio::test]
async fn a_task_that_runs_but_reports_trouble_needs_attention_and_one_without_a_node_says_so_once() {
    let scratch = Scratch::new();
    let node = shop(&scratch, "paid 1 by card\n").await;
    let mut visitor = Visitor::signed_in(&node).await;
    let mut task =
        json!({ "logType": "shop", "from": { "files": [scratch.join("absent.log")] }, "to": { "index": true } });
    node.put("tasks/etl/typo", task.clone()).await;
    visitor.page_with("/?state=running", ">etl/typo<").await.is(200, &["Needs attention", "absent.log"]);

    task["runOn"] = json!(["b"]);
    node.put("tasks/etl/typo", task).await;
    let page = visitor.page_with("/tasks/etl/typo", "It needs a live node called b").await;
    assert_eq!(page.body.matches("class=\"notice").count(), 1, "{page:#?}");
}

#[tokio::test]
async fn every_kind_and_every_built_in_log_type_opens_as_a_form() {
    let scratch = Scratch::new();
    let node = log_node(&scratch, "a").start().await;
    let mut visitor = Visitor::signed_in(&node).await;
    for (list, start, fewest) in [("/definitions", "/new/", 5), ("/log-types", "/log-types/", 6)] {
        let ends = visitor.get(list).await.values_after(&format!("href=\"{start}"));
        assert!(ends.len() >= fewest, "{ends:?}");
        for end in ends {
            visitor.get(&format!("{start}{end}")).await.is(200, &["Edit as TOML"]);
        }
    }
    visitor.get("/new/templates").await.is(200, &["<h1>New template<"]);
}

#[tokio::test]
async fn the_tester_joins_lines_types_any_format_and_has_limits() {
    let scratch = Scratch::new();
    let node = log_node(&scratch, "a").start().await;
    let visitor = &mut Visitor::signed_in(&node).await;
    let trace = "2026-03-09 08:00:01.250 ERROR [main] a.B - café\r\n\tat a.B.c(B.java:1)\r\n";
    try_out(visitor, "extends = 'java'", trace).await.is(200, &["1 passed", r#"title="message">café<"#, "stack_trace"]);
    try_out(visitor, "json = true\nfields.n = 'long'", r#"{"n": "7"}"#).await.is(200, &["long</dd><dd>7<"]);
    let strict = "grok = ['%{WORD:n}']\nfields.n = 'long'\ndrop = '^#'";
    try_out(visitor, strict, "seven\n# note").await.is(200, &["1 failed", "bad value", "Line 2 is dropped"]);

    let filters =
        r#"filter { mutate { add_field => { "<a>" => 1 } } grok { match => [message, "^x%{INT}"] } drop {} }"#;
    let steps =
        ["mutate at p.conf:1: &lt;a&gt;", "grok at p.conf:1 failed", "Expected", "drop at p.conf:1 drops the event"];
    try_out(visitor, &format!("logstash = 'p.conf'\nfiles.'p.conf' = '{filters}'"), "xy").await.is(200, &steps);

    try_out(visitor, strict, &"1\n".repeat(32 << 10)).await.is(200, &["32768 passed", "20 are shown"]);
    try_out(visitor, strict, &("1\n".repeat(100) + "late"))
        .await
        .is(200, &["1 failed", "100 passed", "Line 101: bad value"]);
    try_out(visitor, strict, &"1".repeat((3 << 20) + 1)).await.is(200, &["up to 3 MiB"]);
}

#[tokio::test]
async fn a_dead_letter_that_begins_no_event_does_not_pass_as_the_rest_of_another() {
    let scratch = Scratch::new();
    let file = scratch.write("app.log", "  at stray\n1 owed\n");
    let node = log_node(&scratch, "a").start().await;
    let log_type = |pattern| json!({ "grok": [pattern], "multiline": { "start": r"^\d" } });
    node.put("log-types/app", log_type(r"^\d paid")).await;
    node.put("tasks/etl/app", json!({ "logType": "app", "from": { "files": [file] }, "to": { "index": true } })).await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.page_with("/dead-letters/app", "2 letters").await;
    node.put("log-types/app", log_type(r"^\d (?:paid|owed)")).await;
    visitor.get("/log-types/app?letters=recent").await.is(200, &["1 failed", "1 passed"]);
}

#[tokio::test]
async fn search_and_dead_letters_come_in_pages_and_one_replay_takes_them_all() {
    let scratch = Scratch::new();
    let lines: String = (0..520).map(|n| format!("paid {n} by a \"b\" \\ {}\nowed {n}\n", n % 2)).collect();
    let node = shop(&scratch, &(lines + "neither\n")).await;
    let mut visitor = Visitor::signed_in(&node).await;

    visitor.get("/search").await.is(200, &["1,041 events"]);
    let found = visitor.get("/search?q=paid").await;
    assert_eq!(found.is(200, &["520 events", "Show more"]).values_after("id=\"event-").len(), 50);
    let next = visitor.get(&found.values_after("id=\"more\" href=\"").remove(0)).await.values_after("id=\"event-");
    assert!(next.len() == 50 && !found.values_after("id=\"event-").contains(&next[0]));
    let narrowed = found.values_after("href=\"").into_iter().find(|link| link.contains("AND+means")).unwrap();
    visitor.get(&narrowed).await.is(200, &["260 events"]);
    visitor.get("/search?q=amuont:1").await.is(400, &["did you mean", r#"value="amuont:1""#]);
    visitor.get("/search?logType=shop&until=2001-01-01").await.is(200, &["No event matches"]);

    visitor.get("/dead-letters").await.is(200, &["no match", "521"]);
    let newest = visitor.get("/dead-letters/shop").await;
    let older = newest.is(200, &["50 of 521", "owed 519"]).values_after("rel=\"next\" href=\"").remove(0);
    visitor.get(&older).await.is(200, &["owed 470"]).lacks("owed 471");
    visitor.page_with("/", "521 dead letters of shop").await;
    node.put("log-types/shop", json!({ "grok": ["^(?:paid|owed) %{INT:amount:int}"] })).await;
    visitor.submit("/dead-letters/shop", &[]).await.is(200, &["Replayed 520 of 521", "still refuses 1"]).lacks("Older");
    visitor.page_with("/", ">1 dead letter of shop").await;
}

#[tokio::test]
async fn a_log_is_recognised_and_previewed_before_it_is_added_and_is_not_added_twice() {
    let scratch = Scratch::new();
    scratch.write("access.log", include_str!("../../../conf/sample-access.log"));
    scratch.write("error.log", "2026/03/05 10:00:00 [error] 7#7: <b>\n");
    let node = log_node(&scratch, "a").start().await;
    let mut visitor = Visitor::signed_in(&node).await;
    let both = new_log(&scratch, &[("logType", "")]);
    visitor.post("/add-log", &both).await.is(422, &["different logs", "nginx-access", "nginx-error"]);

    let errors = new_log(&scratch, &[("logType", ""), ("filePattern", "error.*")]);
    visitor.post("/preview-log", &errors).await.is(200, &["<strong>nginx-error<", "1 passed", "&lt;b&gt;"]);
    visitor.submit("/add-log", &errors).await.is(200, &["Created tasks/collect/app"]);
    visitor.page_with("/search?logType=nginx-error", ">1 event<").await;
    let again = new_log(&scratch, &[("logType", "nginx-error"), ("stream", "again")]);
    visitor.post("/add-log", &again).await.is(422, &["error.log is already collected by tasks/collect/app"]);

    let elsewhere = Scratch::new();
    elsewhere.write("a.log", "private\n");
    let form = new_log(&elsewhere, &[("logType", "")]);
    visitor.post("/preview-log", &form).await.is(200, &["files.allow"]).lacks("private");
}

#[tokio::test]
async fn a_proposal_fills_the_form_and_the_sample_outlives_saving() {
    let scratch = Scratch::new();
    let node = log_node(&scratch, "a").start().await;
    let mut visitor = Visitor::signed_in(&node).await;
    let sample = "25.03.2026 10:00:00 till=3 paid\n";
    let proposed = try_out(&mut visitor, "", sample).await;
    let json = proposed.is(200, &["dd.MM.yyyy HH:mm:ss"]).values_after("name=\"@proposal\" value=\"").remove(0);
    let (json, form) =
        (json.replace("&quot;", "\""), [("@directory", "log-types"), ("@name", "till"), ("@revision", "0")]);
    let json = json.replace("&lt;", "<").replace("&gt;", ">");
    let filled =
        visitor.post("/new/log-types", &[&form[..], &[("@sample", sample), ("@proposal", &json)]].concat()).await;
    filled.is(200, &["1 passed", "till=%{INT:till:int}", "2026-03-25T10:00:00Z"]);

    let timeless = [&form[..], &[("@sample", sample), ("@text", "grok = ['paid']")]].concat();
    visitor.submit("/new/log-types", &timeless).await.is(200, &["Saved", sample, "1 passed", "It has no timestamp"]);
    try_out(&mut visitor, "", "{\"a\": 1}")
        .await
        .is(200, &["<code>json</code> reads these lines"])
        .lacks("pattern fits");
}

#[tokio::test]
async fn a_built_in_log_type_is_replaced_only_when_asked_and_comes_back_when_that_is_removed() {
    let scratch = Scratch::new();
    let node = log_node(&scratch, "a").start().await;
    let mut visitor = Visitor::signed_in(&node).await;
    let form = [("@directory", "log-types"), ("@name", "java"), ("@revision", "0"), ("@text", "json = true")];
    visitor.post("/new/log-types", &form).await.is(409, &["Replace the built-in one"]);
    let confirmed = [&form[..], &[("@replace", "java")]].concat();
    visitor.submit("/new/log-types", &confirmed).await.is(200, &["Remove it to restore"]);

    let file = scratch.write("app.log", "10:00:00.123 [main] WARN Checkout -- low\n");
    node.put("tasks/etl/app", json!({ "logType": "java", "from": { "files": [file] }, "to": { "index": true } })).await;
    visitor.page_with("/dead-letters/java", "1 letter").await;
    visitor.submit("/remove/log-types/java", &[]).await.is(200, &["Removed"]);
    visitor.submit("/dead-letters/java", &[]).await;
    visitor.page_with("/search?logType=java&q=logger:Checkout", ">1 event<").await;
}

#[tokio::test]
async fn dead_letters_are_loaded_in_file_order_whatever_their_size_and_joined_as_a_replay_joins_them() {
    let scratch = Scratch::new();
    let file = scratch.write("app.log", format!("1 owed\n  at a\n2 paid\n  at b\n3 {}\n", "long".repeat(20_000)));
    let node = log_node(&scratch, "a").start().await;
    node.put("log-types/app", json!({ "grok": [r"^\d paid"] })).await;
    node.put("tasks/etl/app", json!({ "logType": "app", "from": { "files": [file] }, "to": { "index": true } })).await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.page_with("/dead-letters/app", "4 letters").await;
    node.put("log-types/app", json!({ "grok": [r"\A\d"], "multiline": { "start": r"^\d" } })).await;
    let loaded = visitor.get("/log-types/app?letters=recent").await;
    loaded.is(200, &["1 owed\n  at a\n⋯\n  at b\n3 longlong", "1 failed", "2 passed"]);
}
