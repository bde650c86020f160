//! What each role may do, in the API and the console, and the record of who did it.

use reqwest::Method;
use serde_json::json;

use super::{Visitor, log_node, probe_node};
use crate::support::{Scratch, Tree, command, run, shared_zookeeper, until};

/// Each token's value is its name.
const TOKENS: &str = "api.tokens.rita = { token = 'rita', role = 'read-only' }\n\
                      api.tokens.otto = { token = 'otto', role = 'operator' }\n\
                      api.tokens.Ann = { token = 'Ann', role = 'admin' }";

const FOR_OPERATORS: &str = "POST /api/tasks/etl/x/pause, POST /api/control/restart?tasks=x/*, POST /api/rebalance, \
    POST /api/nodes/x/drain, DELETE /api/nodes/x/drain, POST /api/notifiers/x/test, POST /api/jobs/x/trigger, \
    POST /api/jobs/x/kill, POST /api/jobs/x/retry, POST /api/runs/1/kill, POST /api/runs/1/retry, \
    POST /api/dead-letters/x/replay, POST /api/members/x/stop, POST /tasks/etl/x/pause, POST /nodes/x/drain, \
    POST /nodes/x/undrain, POST /jobs/x/trigger, POST /jobs/x/kill, POST /jobs/x/retry, POST /jobs/x/pause, \
    POST /jobs/x/resume, POST /jobs/x/runs/1/kill, POST /jobs/x/runs/1/retry, POST /dead-letters/x, POST /members";

const FOR_ADMINS: &str = "PUT /api/tasks/etl/x, DELETE /api/tasks/etl/x, PUT /api/tasks/etl/x/checkpoint, \
    DELETE /api/tasks/etl/x/checkpoint, POST /api/apply, POST /api/others, POST /api/rollback, PUT /api/jobs/x, \
    DELETE /api/log-types/x, POST /api/templates/x/apply, POST /api/templates/x/render, POST /api/search/x/delete, \
    DELETE /api/streams/x, POST /new/tasks/etl, POST /new/jobs, POST /new/alerts, POST /new/views, POST /new/log-types, \
    POST /edit/jobs/x, POST /history/jobs/x, POST /remove/jobs/x, POST /templates/x, POST /alerts/x, POST /log-types/x, \
    POST /add-log, POST /preview-log";

const FOR_ALL: &str = "GET /api/export, GET /api/members, GET /api/tasks/etl/x/checkpoint, POST /api/console/link, \
    GET /members, GET /dead-letters/x, POST /test-log-type";

#[tokio::test]
async fn each_change_needs_its_role() {
    let scratch = Scratch::new();
    let node = log_node(&scratch, "a").settings(TOKENS).start().await;
    for (rank, token) in ["rita", "otto", "Ann"].into_iter().enumerate() {
        let mut visitor = Visitor::with_token(&node, token).await;
        for (needed, requests) in [FOR_ALL, FOR_OPERATORS, FOR_ADMINS].into_iter().enumerate() {
            for (method, path) in requests.split(", ").map(|request| request.split_once(' ').unwrap()) {
                let request = visitor.request(method.parse().unwrap(), path).header("origin", &node.url);
                let reply = visitor.send(request.bearer_auth(token)).await;
                assert_eq!(reply.status == 403, rank < needed, "{token} {method} {path}: {reply:#?}");
                assert!(![401, 405].contains(&reply.status), "{token} {method} {path}: {reply:#?}");
            }
        }
    }
}

#[tokio::test]
async fn history_names_the_author_of_each_version_and_the_log_names_that_of_every_change() {
    let scratch = Scratch::new();
    let file = scratch.write("tasks.toml", "tasks.probe.t = { act = 'idle' }");
    let node = probe_node(&scratch, "a").settings(TOKENS).args(&["--apply", &file]).start().await;
    let cli = async |token, arguments: &[&str]| {
        let mut command = command();
        command.args(arguments).args(["--node", &node.url]).env("HOTSEAT_TOKEN", token);
        run(command, "").await
    };
    let edit = node.request(Method::PUT, "/api/tasks/probe/t").json(&json!({ "act": "idle", "label": "second" }));
    assert_eq!(edit.bearer_auth("Ann").send().await.unwrap().status(), 200);
    cli("otto", &["task", "pause", "probe/t"]).await.ok();
    cli("otto", &["task", "remove", "probe/t"]).await.refused(1, &["operator token `otto`", "needs the role admin"]);
    node.put("tasks/probe/t", json!({ "act": "idle", "label": "third" })).await;

    let history = node.get("/api/history/tasks/probe/t").await;
    let authors: Vec<_> = history.as_array().unwrap().iter().map(|version| &version["by"]).collect();
    assert_eq!(authors, ["api.token", "Ann", "node a"]);
    let rollback =
        format!("/history/tasks/probe/t?revision={}&replacing={}", history[2]["revision"], history[0]["revision"]);
    Visitor::with_token(&node, "Ann")
        .await
        .submit(&rollback, &[])
        .await
        .is(200, &["by Ann", "by api.token", "by node a"]);
    assert!(cli("rita", &["history", "tasks/probe/t"]).await.ok().lines().next().unwrap().ends_with(", by Ann"));

    let is_pause = |line: &str| line.contains("otto asks for POST /api/") && line.contains("pause");
    until("the pause is logged", async || node.process.output().lines().any(is_pause)).await;
    let mut operator = Visitor::with_token(&node, "otto").await;
    operator.get("/tasks/probe/t").await.is(200, &["otto", r#"operator"><a class="skip""#, "changes for-operators"]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn an_edit_made_in_zookeeper_is_not_put_down_to_the_previous_author() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let node = probe_node(&scratch, "a").args(&["-z", &zookeeper]).start().await;
    node.put("notes/n", json!({ "text": "first" })).await;
    assert_eq!(node.get("/api/notes/n").await["by"], "api.token");
    Tree::connect(&zookeeper).await.put("/hotseat/notes/n", r#"{"text": "second"}"#).await;
    let version = node.get("/api/notes/n").await;
    assert!(version["definition"]["text"] == "second" && version.get("by").is_none(), "{version}");
}
