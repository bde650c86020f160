//! Who may call whom, and with what.

use axum::{
    Json,
    http::{HeaderMap, StatusCode, Uri},
};
use rustix::process::Signal;

use super::*;
use crate::support::{TOKEN, example, hotseat, until};

#[tokio::test]
async fn the_two_tokens_open_only_their_own_routes() {
    let scratch = Scratch::new();
    let (node, off) = tokio::join!(admin(&scratch, "a").start(), Node::builder(&scratch, "off").start());
    for path in ["/xxl-job-admin/api/registry", "/xxl-job-admin/api/callback", "/executor/run", "/executor/log"] {
        for token in ["", "default_token", TOKEN] {
            let reply = xxl(&node, path, token, json!([])).await;
            assert_eq!((&reply["code"], &reply["msg"]), (&json!(500), &json!("the access token is missing or wrong")));
        }
        assert_eq!(off.call(Method::POST, path, Some(json!([]))).await.0, 404);
    }
    let request = node.request(Method::GET, "/api/executors").header("XXL-JOB-ACCESS-TOKEN", EXECUTOR_TOKEN);
    assert_eq!(request.bearer_auth(EXECUTOR_TOKEN).send().await.unwrap().status(), 401);

    off.put("jobs/job", json!({ "app": "app", "handler": "handler" })).await;
    off.cli(&["job", "trigger", "job"]).await.refused(2, &["executors.token"]);
}

#[tokio::test]
async fn only_executors_inside_the_allowed_networks_register() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").settings("executors.allow = ['127.0.0.2']").start().await;
    let port = node.url.rsplit(':').next().unwrap();
    for (address, cause) in [
        (node.url.clone(), "outside the networks"),
        (format!("http://localhost:{port}"), "outside the networks"),
        (format!("http://[::ffff:127.0.0.1]:{port}"), "outside the networks"),
        (format!("http://127.0.0.2@127.0.0.1:{port}"), "not an executor's address"),
        (format!("{}/api/tasks?", node.url), "not an executor's address"),
        ("x".repeat(256), "1 to 255 bytes"),
    ] {
        let reply = register(&node, "app", &address).await;
        assert!(reply["code"] == 500 && reply["msg"].as_str().unwrap().contains(cause), "{address}: {reply}");
    }
    assert_eq!(node.get("/api/executors").await, json!([]));
    assert!(node.process.output().contains("127.0.0.1 is outside the networks"));
}

/// The executor of the application and the job `name`. It answers every call alike.
async fn canned(node: &Node, name: &str, status: StatusCode, reply: Value) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}/", listener.local_addr().unwrap());
    let routes = axum::Router::new().fallback(move |_: String| std::future::ready((status, reply.to_string())));
    tokio::spawn(axum::serve(listener, routes).into_future());
    assert_eq!(register(node, name, &address).await["code"], 200);
    node.put(&format!("jobs/{name}"), json!({ "app": name, "handler": "handler" })).await;
}

#[tokio::test]
async fn executors_before_and_after_3_3_serve_logs_and_report_in_large_batches() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").start().await;
    for key in ["content", "data"] {
        let page = json!({ "fromLineNum": 1, "toLineNum": 1, "logContent": "one\n", "isEnd": false });
        canned(&node, key, StatusCode::OK, json!({ "code": 200, key: page })).await;
        let run = trigger(&node, key).await;
        run_in(&node, run, "running").await;
        assert_eq!(node.cli(&["job", "log", key]).await.ok(), "one\n");

        let result = |id| json!({ "logId": id, "logDateTim": 0, "handleCode": 502, "handleMsg": "x".repeat(50_000) });
        let results = (1..50).chain([run]).map(result).collect();
        assert_eq!(xxl(&node, "/xxl-job-admin/api/callback", EXECUTOR_TOKEN, results).await["code"], 200);
        run_in(&node, run, "timedOut").await;
    }
}

#[tokio::test]
async fn a_gateways_error_leaves_a_run_unknown() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").start().await;
    canned(&node, "job", StatusCode::GATEWAY_TIMEOUT, json!({ "code": 504, "msg": "timed out" })).await;
    run_in(&node, trigger(&node, "job").await, "unknown").await;
}

#[tokio::test]
async fn a_run_that_meets_a_stopping_node_waits_for_another() {
    let scratch = Scratch::new();
    let start = |name| admin(&scratch, name).program(example("job_handler")).start();
    let (node, leaving) = tokio::join!(start("a"), start("b"));
    for job in ["long", "count"] {
        node.put(&format!("jobs/{job}"), json!({ "app": "app", "handler": "count", "param": "100000" })).await;
    }
    register(&node, "app", &format!("{}/executor/", leaving.url)).await;
    run_in(&node, trigger(&node, "long").await, "running").await;

    // That run keeps it answering for its grace.
    leaving.process.signal(Signal::TERM);
    until("it is stopping", async || xxl(&leaving, "/executor/beat", EXECUTOR_TOKEN, json!("")).await["code"] == 500)
        .await;
    let run = trigger(&node, "count").await;
    let has_bounced = |runs: &[Value]| runs.iter().any(|run| run["state"] == "queued" && run["message"].is_string());
    runs_where(&node, "count", "it is turned down", has_bounced).await;
    register(&node, "app", &format!("{}/executor/", node.url)).await;
    run_in(&node, run, "running").await;
}

#[tokio::test]
async fn an_executor_of_version_3_5_is_called_as_it_expects_and_its_log_has_line_breaks() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").start().await;
    let answer = async |uri: Uri, headers: HeaderMap, Json(body): Json<Value>| {
        Json(match uri.path() {
            _ if headers.get("XXL-JOB-APPNAME").is_none_or(|app| app != "shop") => {
                json!({ "code": 500, "msg": "invalid request, accessToken or appname invalid." })
            }
            "/trigger" | "/idleBeat" => json!({ "code": 200 }),
            "/log" if body["logDateTime"].as_i64() > Some(0) && body["jobId"].as_i64() > Some(0) => {
                json!({ "code": 200, "data": { "fromLineNum": 1, "toLineNum": 1, "logContent": "one<br>two<br>\n" } })
            }
            other => json!({ "code": 500, "msg": format!("invalid request, uri-mapping({other}) not found.") }),
        })
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    register(&node, "shop", &format!("http://{}/", listener.local_addr().unwrap())).await;
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    node.put("jobs/job", json!({ "app": "shop", "handler": "handler" })).await;
    for _ in 0..2 {
        let run = trigger(&node, "job").await;
        run_in(&node, run, "running").await;
        assert_eq!(node.cli(&["job", "log", "job"]).await.ok(), "one\ntwo\n");
        let results = json!({ "callbackList": [{ "logId": run, "logDateTime": 0, "handleCode": 200 }] });
        assert_eq!(xxl(&node, "/xxl-job-admin/api/callback", EXECUTOR_TOKEN, results).await["code"], 200);
        run_in(&node, run, "succeeded").await;
    }
}

#[tokio::test]
async fn an_executor_that_falls_silent_is_unavailable_and_its_run_is_lost() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").settings("executors.heartbeat = '1s'").start().await;
    let mut other = admin(&scratch, "b").program(example("job_handler")).start().await;
    node.put("jobs/long", json!({ "app": "app", "handler": "count", "param": "100000" })).await;
    let address = format!("{}/executor/", other.url);
    assert_eq!(register(&node, "app", &address).await["code"], 200);
    run_in(&node, trigger(&node, "long").await, "running").await;

    other.process.kill();
    let runs = runs_where(&node, "long", "it is lost", |runs| runs.iter().any(|run| run["state"] == "lost")).await;
    assert!(runs[0]["message"].as_str().unwrap().contains(&address));
    assert!(node.cli(&["executors"]).await.ok().contains("unavailable"));
    node.cli(&["job", "log", "long"]).await.refused(1, &["cannot be reached"]);
    node.cli(&["job", "trigger", "long", "--wait"]).await.refused(1, &["no executor of `app` is available"]);
}

#[tokio::test]
async fn a_node_refuses_source_code_and_a_run_that_it_already_has() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").program(example("job_handler")).start().await;
    let run = async |id: u64, glue: &str, block: &str| {
        let body = json!({
            "jobId": 1, "logId": id, "executorHandler": "count", "executorParams": "100000",
            "glueType": glue, "glueSource": "echo hello", "executorBlockStrategy": block,
        });
        xxl(&node, "/executor/run", EXECUTOR_TOKEN, body).await["msg"].as_str().unwrap_or("accepted").to_owned()
    };
    assert!(run(1, "GLUE_SHELL", "SERIAL_EXECUTION").await.contains("source code"));
    assert_eq!(run(1, "BEAN", "SERIAL_EXECUTION").await, "accepted");
    assert!(run(1, "BEAN", "SERIAL_EXECUTION").await.contains("already here"));
    assert!(run(2, "BEAN", "DISCARD_LATER").await.contains("still going"));
    assert_eq!(run(3, "BEAN", "COVER_EARLY").await, "accepted");

    let log = async || xxl(&node, "/executor/log", EXECUTOR_TOKEN, json!({ "logId": 1, "fromLineNum": 1 })).await;
    let reply = eventually("the first is covered", log, |reply| reply["content"]["isEnd"] == true).await;
    assert_eq!(reply["content"], reply["data"], "versions before and after 3.3 read different keys");
    let old =
        xxl(&node, "/xxl-job-admin/api/callback", EXECUTOR_TOKEN, json!([{ "logId": 1, "executeResult": {} }])).await;
    assert!(old["msg"].as_str().unwrap().contains("2.3 to 3.5"), "{old}");
}

#[tokio::test]
async fn the_doctor_finds_what_would_keep_jobs_from_running() {
    let scratch = Scratch::new();
    let settings =
        "[executors]\ntoken = 'default_token'\nallow = ['127.0.0.2']\ncommands = { good = ['true'], bad = ['ls -l'] }";
    let (settings, data) = (scratch.write("settings.toml", settings), scratch.join("data"));
    let listen = format!("127.0.0.1:{}", free_port());
    let ran =
        hotseat(&["doctor", "--config", &settings, "--data-dir", data.to_str().unwrap(), "--listen", &listen]).await;
    let findings = ["well-known default", "cannot register as an executor", "`good` can run", "`bad` cannot run ls -l"];
    assert!(ran.status == 1 && findings.iter().all(|finding| ran.stdout.contains(finding)), "{ran:#?}");
}

#[tokio::test]
async fn a_callback_or_a_reply_over_its_limit_is_refused() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").settings("executors.callTimeout = '1m'").start().await;
    let request = node.request(Method::POST, "/xxl-job-admin/api/callback");
    let request = request.header("XXL-JOB-ACCESS-TOKEN", EXECUTOR_TOKEN).body(vec![b' '; (64 << 20) + 1]);
    let reply = request.send().await.unwrap().text().await.unwrap();
    assert!(reply.contains("64 MiB for a callback"), "{reply}");

    canned(&node, "job", StatusCode::OK, json!({ "code": 200, "msg": "x".repeat(32 << 20) })).await;
    let run = run_in(&node, trigger(&node, "job").await, "unknown").await;
    assert!(run["message"].as_str().unwrap().contains("larger than 32 MiB"), "{run}");
}

#[tokio::test]
async fn a_node_holds_ten_thousand_runs_and_refuses_another() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").program(example("job_handler")).start().await;
    let run = async |id: u64| {
        let body = json!({
            "jobId": 1, "logId": id, "executorHandler": "count", "executorParams": "100000", "glueType": "BEAN",
        });
        xxl(&node, "/executor/run", EXECUTOR_TOKEN, body).await
    };
    for id in 1..=10_000 {
        assert_eq!(run(id).await["code"], 200);
    }
    assert_eq!(run(10_001).await["msg"], "10000 runs are already here, which is the limit");
}
