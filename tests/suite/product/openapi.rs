//! The OpenAPI document, against the routes that a node serves and the replies that it gives.

use std::{collections::BTreeSet, path::Path, process::Command};

use axum::{Json, Router, extract::Query, routing::get};
use hotseat::{App, Error, Extension, Failure, Registry, Term, Worker, openapi::Operation, workers};
use reqwest::{Method, header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{project, read};
use crate::support::{Hook, Node, Scratch, TOKEN, eventually, run, shared_zookeeper};

/// Serves `app` under `/ops`, and gives its origin and the paths in its router.
async fn serve(app: App, scratch: &Scratch) -> Result<(hotseat::EmbeddedNode, String, BTreeSet<String>), Error> {
    let node = app.start(json!({"dataDir": scratch.join("data"), "api": {"token": TOKEN}})).await?;
    let (listener, routes) = (TcpListener::bind("127.0.0.1:0").await?, node.router::<()>());
    // axum lists its routes nowhere else.
    let shown = format!("{routes:?}");
    let is_fallback = |path: &str| ["/", "/api", "/api/"].contains(&path) || path.contains("__private__");
    let paths = shown.split('"').filter(|text| text.starts_with('/') && !is_fallback(text));
    let (url, paths) = (format!("http://{}/ops", listener.local_addr()?), paths.map(str::to_owned).collect());
    tokio::spawn(axum::serve(listener, Router::new().nest("/ops", routes)).into_future());
    Ok((node, url, paths))
}

async fn send(method: Method, url: String) -> reqwest::Response {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    http.request(method, url).bearer_auth(TOKEN).send().await.unwrap()
}

/// Each operation's method and path.
fn operations(document: &Value) -> Vec<(String, String)> {
    let paths = document["paths"].as_object().unwrap().iter();
    paths.flat_map(|(path, all)| all.as_object().unwrap().keys().map(|verb| (verb.clone(), path.clone()))).collect()
}

async fn validate(document: &Value, calls: &[Value]) {
    let servers = std::env::var("TEST_SERVERS").expect("tests/run sets TEST_SERVERS");
    let mut command = Command::new(Path::new(&servers).join("openapi/bin/python"));
    command.arg(project("tests/programs/check_openapi.py"));
    run(command, json!({"document": document, "calls": calls}).to_string()).await.ok();
}

#[tokio::test]
async fn the_routes_that_are_served_are_those_that_are_described() -> Result<(), Error> {
    let (scratch, app) = (Scratch::new(), App::new().with(workers::logs()).with(workers::jobs()).with(workers::heal()));
    let (node, url, served) = serve(app, &scratch).await?;
    let document: Value = send(Method::GET, format!("{url}/api/openapi.json")).await.json().await?;
    let described = operations(&document);
    // `/ingest` takes any method and path, and sorts them out itself.
    let is_routed = |path: &str| !path.starts_with("/ingest/");
    let mut matched = BTreeSet::new();
    for path in served.iter().map(|path| path.replace("{*", "{")).filter(|path| is_routed(path)) {
        let reply = send(Method::TRACE, format!("{url}{}", path.replace(['{', '}'], ""))).await;
        let is_console = !path.starts_with("/api/") && reply.headers().contains_key(header::CONTENT_SECURITY_POLICY);
        if !is_console {
            let allowed = reply.headers().get(header::ALLOW).expect(&path).to_str()?.to_lowercase();
            matched
                .extend(allowed.split(',').filter(|verb| *verb != "head").map(|verb| (verb.to_owned(), path.clone())));
        }
    }
    let described = BTreeSet::from_iter(described.into_iter().filter(|(_, path)| is_routed(path)));
    let (undescribed, unserved) = (&matched - &described, &described - &matched);
    assert!(undescribed.is_empty() && unserved.is_empty(), "not described: {undescribed:?}; not served: {unserved:?}");
    assert!(described.len() > 60);
    for (method, path) in described {
        assert!(document["paths"][&path][method]["summary"].is_string(), "{path} has no summary");
    }
    node.shutdown().await
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Menu {
    /// The dearest dish.
    price: Option<u32>,
    #[serde(default)]
    sections: Vec<Menu>,
}

struct Shop;

impl Worker for Shop {
    const GROUP: &'static str = "shop";
    type Config = Menu;
    type Checkpoint = ();

    async fn run(&self, _: Menu, term: Term<()>) -> Result<(), Failure> {
        Ok(term.finish(()).await?)
    }
}

impl Extension for Shop {
    fn register(&self, registry: &mut Registry) {
        #[derive(Deserialize, JsonSchema)]
        struct Budget {
            /// The most to pay.
            price: Option<u32>,
        }
        let menu = async |Query(Budget { price }): Query<Budget>| Json(Menu { price, sections: Vec::new() });
        registry.worker(Shop).api(Router::new().route("/hours", get(async || Json("9 to 5"))));
        registry.operations("Shop", [Operation::get("/menu", menu).about("getMenu", "Gives the menu. It is short.")]);
    }
}

#[tokio::test]
#[ignore = "needs openapi-spec-validator: run tests/run"]
async fn an_extension_describes_its_routes_and_tasks_and_its_plain_routes_still_work() -> Result<(), Error> {
    let scratch = Scratch::new();
    let (node, url, _) = serve(App::new().with(Shop), &scratch).await?;
    let get = async |path| send(Method::GET, format!("{url}/api/{path}")).await.json::<Value>().await.unwrap();
    let (document, menu) = (get("openapi.json").await, get("menu?price=3").await);
    assert_eq!((get("hours").await, &menu["price"]), (json!("9 to 5"), &json!(3)));
    assert_eq!(document["servers"], json!([{"url": "/ops"}]));
    let described = &document["paths"]["/api/menu"]["get"];
    assert_eq!((&described["summary"], &described["tags"]), (&json!("Gives the menu"), &json!(["Shop"])));
    let price = &described["parameters"][0];
    assert_eq!((&price["description"], &price["schema"]["type"]), (&json!("The most to pay."), &json!("integer")));

    let call = |method, path, body, reply| json!({"method": method, "path": path, "query": [], "body": body, "status": 200, "mediaType": "application/json", "reply": reply});
    let task = json!({"runOn": ["a"], "sections": [{"sections": [{"price": 1}]}]});
    let applied = json!({"changes": [], "unchanged": 1, "warnings": []});
    let calls = [call("get", "/api/menu", Value::Null, menu), call("put", "/api/tasks/{group}/{task}", task, applied)];
    validate(&document, &calls).await;
    node.shutdown().await
}

/// Calls a node, and keeps each call for the validator.
struct Recorder<'a> {
    node: &'a Node,
    operations: Vec<(String, String)>,
    calls: Vec<Value>,
}

impl Recorder<'_> {
    /// `request` is like `GET /api/runs?job=greet`.
    async fn call(&mut self, request: &str, body: Value, token: &str) -> (u16, Value) {
        let (method, target) = request.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let fits = |pattern: &str| {
            let is_same = |(known, given): (&str, &str)| known == given || known.starts_with('{');
            pattern.split('/').count() == path.split('/').count()
                && pattern.split('/').zip(path.split('/')).all(is_same)
        };
        let fitting =
            self.operations.iter().filter(|(verb, pattern)| verb.eq_ignore_ascii_case(method) && fits(pattern));
        let (verb, pattern) = fitting.min_by_key(|(_, pattern)| pattern.matches('{').count()).expect(request);
        let call = self.node.request(method.parse().unwrap(), target).bearer_auth(token);
        let call = call.header("xxl-job-access-token", token);
        let reply = if body.is_null() { call } else { call.json(&body) }.send().await.unwrap();
        let media_type = reply.headers()[header::CONTENT_TYPE].to_str().unwrap().split(';').next().unwrap().to_owned();
        let (status, text) = (reply.status().as_u16(), reply.text().await.unwrap());
        let reply = if media_type == "application/json" { serde_json::from_str(&text).unwrap() } else { json!(text) };
        let query = Vec::from_iter(query.split('&').filter_map(|pair| Some(pair.split_once('=')?.0)));
        self.calls.push(json!({
            "method": verb, "path": pattern, "query": query, "body": body,
            "status": status, "mediaType": media_type, "reply": reply,
        }));
        (status, reply)
    }

    async fn ok(&mut self, request: &str, body: Value) -> Value {
        let (status, reply) = self.call(request, body, TOKEN).await;
        assert_eq!(status, 200, "{request}: {reply}");
        reply
    }

    /// Each of `requests` has no body.
    async fn all_ok(&mut self, requests: &str) {
        for request in requests.split([',', '\n']).map(str::trim).filter(|request| !request.is_empty()) {
            self.ok(request, Value::Null).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper and openapi-spec-validator: run tests/run"]
async fn real_requests_replies_and_errors_fit_their_schemas() {
    let (scratch, hook) = (Scratch::new(), Hook::start().await);
    let log = scratch.write("access.log", read("conf/sample-access.log") + "not an access line\n");
    let node = Node::builder(&scratch, "a").args(&["-z", &shared_zookeeper()]).settings(&hook.settings("ops"));
    let node = node.settings(&format!(
        "zookeeper.sessionTimeout = '30s'\nfiles.allow = ['{}']\ninputs.http.token = '{TOKEN}'\n\
         executors = {{ token = '{TOKEN}', commands = {{ echo = ['/bin/echo'], fail = ['/bin/false'] }} }}",
        scratch.path().display()
    ));
    let node = node.start().await;
    let document = node.get("/api/openapi.json").await;
    let mut api = Recorder { node: &node, operations: operations(&document), calls: Vec::new() };

    let task = json!({"logType": "nginx-access", "from": {"files": [log]}, "to": {"index": true}, "runOn": ["a"]});
    let kinds = [
        ("log-types", json!({"grok": ["%{INT:amount:int}"]})),
        ("jobs", json!({"app": "hotseat", "handler": "fail", "after": ["greet"]})),
        ("alerts", json!({"logType": "nginx-access", "over": "5m", "below": 1, "notify": ["ops"]})),
        ("views", json!({"logTypes": ["nginx-access"]})),
        ("templates", json!({"body": "logTypes.made.grok = [{{ grok }}]", "parameters": [{"name": "grok"}]})),
    ];
    let file = json!({"tasks": {"etl": {"t": task}}, "jobs": {"greet": {"app": "hotseat", "handler": "echo"}}});
    for request in ["POST /api/apply?dryRun=true", "POST /api/apply", "POST /api/others"] {
        api.ok(request, file.clone()).await;
    }
    api.ok("PUT /api/tasks/etl/t", task).await;
    for (kind, table) in &kinds {
        api.ok(&format!("PUT /api/{kind}/mine"), table.clone()).await;
        api.all_ok(&format!("GET /api/{kind}, GET /api/{kind}/mine")).await;
    }
    for verb in ["render", "apply?dryRun=true", "apply"] {
        api.ok(&format!("POST /api/templates/mine/{verb}"), json!({"grok": "%{WORD:word}"})).await;
    }
    let revision = api.ok("GET /api/history/jobs%2Fgreet", Value::Null).await[0]["revision"].clone();
    api.ok("POST /api/rollback", json!({"id": "jobs/greet", "revision": revision})).await;
    api.ok("POST /ingest/apps", json!({"message": "paid"})).await;
    api.ok("POST /ingest/apps/v1/logs", json!({"resourceLogs": []})).await;

    let run =
        api.ok("POST /api/jobs/greet/trigger", json!({"param": "hi", "key": "k", "keyFor": "1h"})).await["run"].clone();
    let given_up = async || node.get("/api/runs?job=mine&givenUp=true").await[0]["id"].clone();
    let failed = eventually("the flow's last run has given up", given_up, Value::is_u64).await;
    let delayed = api.ok("POST /api/jobs/greet/trigger", json!({"delay": "1h"})).await["run"].clone();
    node.task_where("etl/t", "it has read the log", |task| task["deadLetters"] == 1).await;
    let page = async || node.get("/api/search/nginx-access").await;
    let event = eventually("the log is indexed", page, |page| page["count"] == 301).await["events"][1]["_id"].clone();
    api.all_ok(&format!(
        "GET /healthz, GET /readyz, GET /metrics, GET /api/openapi.json, GET /api/nodes, GET /api/export
         GET /api/tasks, GET /api/tasks/etl/t, GET /api/tasks/etl/t/checkpoint, GET /api/template-library
         GET /api/job-status, GET /api/executors, GET /api/runs?job=greet&limit=5, GET /api/runs/{run}?job=greet
         GET /api/runs/{run}/flow, GET /api/runs/{run}/log?fromLine=1, POST /api/runs/{failed}/retry
         POST /api/runs/{delayed}/kill, GET /api/alert-status, GET /api/members, GET /api/streams
         GET /api/search/*?q=response:404&buckets=5&limit=2, GET /api/search/nginx-access/follow
         GET /api/search/nginx-access/around?id={}&lines=1, GET /api/search/nginx-access/fields
         GET /api/stats/nginx-access?by=response&every=1d, GET /api/dead-letters/nginx-access?limit=1
         GET /api/dead-letters/nginx-access/reasons, POST /api/dead-letters/nginx-access/replay
         POST /api/search/nginx-access/delete?q=response:404, DELETE /api/streams/apps?force=true
         POST /api/notifiers/ops/test, POST /api/console/link, POST /api/rebalance, POST /api/tasks/etl/t/pause
         POST /api/control/pause?tasks=etl/*, POST /api/nodes/a/drain, DELETE /api/nodes/a/drain",
        event.as_str().unwrap()
    ))
    .await;
    node.task_where("etl/t", "it has stopped", |task| task["state"] == "paused" && task["workers"] == json!([])).await;
    let checkpoint = api.ok("GET /api/tasks/etl/t", Value::Null).await["checkpoint"].clone();
    api.ok("PUT /api/tasks/etl/t/checkpoint", checkpoint).await;
    api.all_ok("DELETE /api/tasks/etl/t/checkpoint, DELETE /api/tasks/etl/t").await;
    for (kind, _) in kinds {
        api.all_ok(&format!("DELETE /api/{kind}/mine")).await;
    }

    // Every operation, with names that nothing has: without the token, with no body, and with a wrong body.
    for (verb, path) in api.operations.clone() {
        let request = format!("{} {}", verb.to_uppercase(), path.replace("{action}", "resume").replace(['{', '}'], ""));
        for (token, body) in [("wrong", Value::Null), (TOKEN, Value::Null), (TOKEN, json!([7]))] {
            let has_body = document["paths"][&path][&verb]["requestBody"].is_object();
            // Wrong tokens are slowed down, so a few stand for all.
            if (body.is_null() || has_body) && (token == TOKEN || path == "/api/tasks" || path == "/ingest/{stream}") {
                api.call(&request, body, token).await;
            }
        }
    }
    validate(&document, &api.calls).await;
}
