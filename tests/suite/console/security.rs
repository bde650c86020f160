//! Signing in, the read-only token, cross-site requests, limits, escaping and secrets.

use std::{collections::BTreeSet, process::Command};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use reqwest::Method;
use serde_json::json;

use super::{Visitor, log_node, probe_node, shop, visitor::Reply};
use crate::support::{Fault, Node, Proxy, Scratch, TOKEN, command, free_port, run, shared_zookeeper, until};

const READ_ONLY: &str = "a-token-that-only-reads";

#[tokio::test]
async fn only_the_token_signs_in_and_then_only_to_a_page_of_this_node() {
    let scratch = Scratch::new();
    let node = probe_node(&scratch, "a").start().await;
    let mut visitor = Visitor::stranger(&node);
    assert_eq!(visitor.get("/nodes?x=1").await.location(), "/sign-in?next=%2Fnodes%3Fx%3D1");
    assert_eq!(visitor.get("/export").await.status, 303);
    visitor.post("/nodes/a/drain", &[]).await.is(401, &["not signed in"]);
    visitor.post("/sign-in", &[("token", "a-wrong-guess")]).await.is(401, &["not this node"]).lacks("a-wrong-guess");
    visitor.post("/sign-in", &[("token", "")]).await.is(401, &[]);
    assert!(visitor.cookies.is_empty());

    for (next, expected) in [("/nodes", "/nodes"), ("//x.invalid", "/"), ("/\\x.invalid", "/"), ("/\t/x.invalid", "/")]
    {
        let reply = visitor.post("/sign-in", &[("token", TOKEN), ("next", next)]).await;
        let cookie = reply.header("set-cookie");
        assert_eq!(reply.location(), expected);
        assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite") && !cookie.contains(TOKEN), "{cookie}");
    }
    visitor.get("/nodes").await.is(200, &["Nodes"]);
    visitor.get("/api/tasks").await.is(401, &[]);

    let mut prolonged = Visitor::stranger(&node);
    prolonged.cookies = visitor.cookies.iter().map(|(name, value)| (name.clone(), format!("9{value}"))).collect();
    assert_eq!(prolonged.get("/").await.location(), "/sign-in");
    visitor.post("/sign-out", &[]).await;
    assert_eq!(visitor.get("/").await.location(), "/sign-in");
}

#[tokio::test]
async fn a_session_outlives_a_restart_but_not_its_twelve_hours() {
    let scratch = Scratch::new();
    let mut node = probe_node(&scratch, "a").start().await;
    let mut visitor = Visitor::signed_in(&node).await;
    node.restart().await;
    visitor.get("/").await.is(200, &["Overview"]);

    let (name, value) = visitor.cookies.pop_first().unwrap();
    let (expiry, now) = (value.split('.').next().unwrap().parse::<i64>().unwrap(), jiff::Timestamp::now().as_second());
    assert!((11 * 3600..=12 * 3600).contains(&(expiry - now)));
    for (expiry, status) in [(now + 600, 200), (now - 1, 303), (now + 24 * 3600, 303)] {
        let id = format!("{expiry}.node.nonce");
        let signature =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, TOKEN.as_bytes()), format!("api.token {id}").as_bytes());
        visitor.cookies.insert(name.clone(), format!("{id}.{}", URL_SAFE_NO_PAD.encode(signature)));
        assert_eq!(visitor.get("/").await.status, status);
    }
}

#[tokio::test]
async fn signing_out_ends_that_session_alone_and_for_good() {
    let scratch = Scratch::new();
    let mut node = probe_node(&scratch, "a").start().await;
    let (mut leaving, mut staying) = (Visitor::signed_in(&node).await, Visitor::signed_in(&node).await);
    let mut copy = with_cookie_of(&leaving, &node);
    copy.get("/").await.is(200, &["Overview"]);
    leaving.post("/sign-out", &[]).await;
    assert_eq!(copy.get("/").await.location(), "/sign-in");
    node.restart().await;
    staying.page_with("/", "Overview").await;
    assert_eq!(copy.get("/").await.location(), "/sign-in");
}

/// A visitor of `node` with a copy of another's session, as behind a load balancer.
fn with_cookie_of(other: &Visitor, node: &Node) -> Visitor {
    let (mut visitor, port) = (Visitor::stranger(node), node.url.rsplit(':').next().unwrap());
    visitor.cookies.insert(format!("hotseat-session-{port}"), other.cookies.values().next().unwrap().clone());
    visitor
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_sign_out_reaches_every_node_even_after_an_outage_of_the_store() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let (server, chroot) = zookeeper.split_once('/').unwrap();
    let (proxy, b) = (Proxy::start(server).await, probe_node(&scratch, "b").args(&["-z", &zookeeper]).start().await);
    proxy.set(Fault::Refuse);
    let a = probe_node(&scratch, "a").args(&["-z", &format!("{}/{chroot}", proxy.address)]).spawn();
    until("it listens", async || !a.metrics().await.is_empty()).await;
    let from_b = Visitor::signed_in(&b).await;
    with_cookie_of(&from_b, &a).get("/session").await.is(200, &["false"]);

    let mut visitor = Visitor::signed_in(&a).await;
    let (mut copy_on_a, mut copy_on_b) = (with_cookie_of(&visitor, &a), with_cookie_of(&visitor, &b));
    copy_on_a.get("/session").await.is(200, &["true"]);
    copy_on_b.page_with("/session", "true").await;
    visitor.submit("/sign-out", &[]).await.is(200, &["The store is out of reach"]);
    copy_on_a.get("/session").await.is(200, &["false"]);
    proxy.set(Fault::None);
    copy_on_b.page_with("/session", "false").await;
    with_cookie_of(&from_b, &a).page_with("/session", "true").await;
}

#[tokio::test]
async fn a_token_that_changes_in_its_file_takes_its_sessions_and_links_with_it() {
    let scratch = Scratch::new();
    let settings = format!("api.tokens.ann = {{ role = 'admin', token.file = '{}' }}", scratch.write("ann", "first\n"));
    let node = probe_node(&scratch, "a").settings(&settings).start().await;
    let link = async |token| node.request(Method::POST, "/api/console/link").bearer_auth(token).send().await.unwrap();
    let mut visitor = Visitor::with_token(&node, "first").await;
    scratch.write("ann", "two\nlines\n");
    until("it warns", async || link("first").await.status() == 200 && node.process.output().contains("cannot reload"))
        .await;
    let unused = link("first").await.json::<serde_json::Value>().await.unwrap();

    scratch.write("ann", "\u{feff}second\r\n");
    until("the old token is refused", async || link("first").await.status() == 401).await;
    assert_eq!(link("second").await.status(), 200);
    visitor.get("/session").await.is(200, &["false"]);
    assert!(visitor.cookies.is_empty());
    visitor.get(unused["link"].as_str().unwrap().strip_prefix(&node.url).unwrap()).await;
    visitor.get("/session").await.is(200, &["false"]);
}

#[tokio::test]
async fn a_printed_link_signs_in_once_and_none_is_written_to_a_log() {
    let scratch = Scratch::new();
    let node = probe_node(&scratch, "a").start().await;
    let link = node.cli(&["console"]).await.ok();
    let (path, mut first) = (link.trim().strip_prefix(&node.url).unwrap(), Visitor::stranger(&node));
    assert_eq!(first.get(path).await.location(), "/");
    first.get("/").await.is(200, &["Overview"]);
    Visitor::stranger(&node).get(path).await.is(401, &["used before"]);
    let output = node.process.output();
    assert!(output.contains(&format!("the console is at {}/", node.url)) && !output.contains("code="), "{output}");
}

#[tokio::test]
async fn a_node_in_a_terminal_prints_a_link_that_signs_in() {
    let (scratch, address) = (Scratch::new(), format!("127.0.0.1:{}", free_port()));
    scratch.write("app.log", "{}\n");
    let line =
        format!("\"$PROGRAM\" run --listen {address} --data-dir data --tail app.log --log-type json --until-idle");
    let mut terminal = Command::new("script");
    terminal.env_clear().env("PROGRAM", command().get_program()).current_dir(scratch.path());
    terminal.args(["-qec", &line, "/dev/null"]);
    let output = run(terminal, "").await.ok();
    assert!(output.contains(&format!("Console: http://{address}/sign-in?code=")), "{output}");
}

#[tokio::test]
async fn the_read_only_token_looks_and_tests_but_changes_nothing() {
    let scratch = Scratch::new();
    let node = log_node(&scratch, "a").settings(&format!("api.readOnlyToken = '{READ_ONLY}'")).start().await;
    node.put("log-types/shop", json!({ "json": true })).await;
    let mut visitor = Visitor::with_token(&node, READ_ONLY).await;
    visitor.get("/log-types/shop").await.is(200, &["read-only"]);

    let form = [("@directory", "log-types"), ("@name", "new"), ("@revision", "0"), ("json", "true"), ("@sample", "{}")];
    visitor.post("/test-log-type", &form).await.is(200, &["1 passed"]);
    let changes = "/new/log-types /new/tasks/etl /edit/log-types/shop /log-types/shop /remove/log-types/shop /add-log /preview-log \
        /history/log-types/shop?revision=1 /dead-letters/shop /nodes/a/drain /tasks/etl/t/pause /members";
    for path in changes.split(' ') {
        visitor.post(path, &form).await.is(403, &["read-only token"]);
    }
    let link = node.request(Method::POST, "/api/console/link").bearer_auth(READ_ONLY).send().await.unwrap();
    let (link, mut linked) = (link.json::<serde_json::Value>().await.unwrap(), Visitor::stranger(&node));
    assert_eq!(linked.get(link["link"].as_str().unwrap().strip_prefix(&node.url).unwrap()).await.location(), "/");
    linked.post("/remove/log-types/shop", &[]).await.is(403, &["read-only token"]);
}

#[tokio::test]
async fn a_change_that_comes_from_another_origin_is_refused() {
    let scratch = Scratch::new();
    let node = probe_node(&scratch, "a").start().await;
    node.put("tasks/probe/t", json!({ "act": "idle" })).await;
    let (mut visitor, other_port) = (Visitor::signed_in(&node).await, format!("http://127.0.0.1:{}", free_port()));
    let claims: [&[(&str, &str)]; 5] = [
        &[],
        &[("origin", "null")],
        &[("origin", &other_port)],
        &[("sec-fetch-site", "same-site")],
        &[("sec-fetch-site", "cross-site"), ("origin", &node.url)],
    ];
    for headers in claims {
        for path in ["/remove/tasks/probe/t", "/sign-in", "/sign-out"] {
            let request = visitor.request(Method::POST, path).form(&[("token", TOKEN)]);
            let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            visitor.send(request).await.is(403, &["own pages"]);
        }
    }
    assert_eq!(visitor.get("/remove/tasks/probe/t").await.status, 405);
    let own = visitor.request(Method::POST, "/remove/tasks/probe/t").header("sec-fetch-site", "same-origin");
    assert_eq!(visitor.send(own).await.location(), "/");
}

#[tokio::test]
async fn a_form_over_its_limit_is_refused() {
    let scratch = Scratch::new();
    let node = probe_node(&scratch, "a").start().await;
    let text = "x".repeat((64 << 10) - "token=".len());
    Visitor::stranger(&node).post("/sign-in", &[("token", &text)]).await.is(401, &[]);
    Visitor::stranger(&node).post("/sign-in", &[("token", &(text + "x"))]).await.is(413, &["limit of 64 KiB"]);
    let too_much = [("token", &*"x".repeat(2 << 20))];
    Visitor::signed_in(&node).await.post("/new/tasks/probe", &too_much).await.is(413, &["limit of 2 MiB"]);
}

/// Every page and file that links lead to from the overview, but for the endless variants of a search.
async fn crawl(visitor: &mut Visitor) -> Vec<(String, Reply)> {
    let (mut waiting, mut seen, mut pages) = (vec!["/".to_owned()], BTreeSet::new(), Vec::new());
    while let Some(path) = waiting.pop() {
        let reply = visitor.get(&path).await;
        let links = [reply.values_after(" href=\""), reply.values_after(" src=\"")].concat();
        for link in links.into_iter().filter(|link| !link.starts_with('#') && !link.contains('&')) {
            assert!(link.starts_with('/') && !link.starts_with("//"), "{path} reaches out to {link}");
            waiting.extend(seen.insert(link.clone()).then_some(link));
        }
        pages.push((path, reply));
    }
    pages
}

#[tokio::test]
async fn every_page_loads_under_the_policy_and_shows_log_text_as_text() {
    let scratch = Scratch::new();
    let node = shop(&scratch, "paid 1 by <blink>\"card\n</textarea></pre><blink>\n").await;
    node.put("log-types/odd", json!({ "grok": ["</textarea><blink>"], "drop": "\"><blink>" })).await;
    let mut visitor = Visitor::signed_in(&node).await;
    let mut pages = crawl(&mut visitor).await;
    for (path, page) in &pages {
        assert_eq!(page.status, 200, "{path}: {page:#?}");
    }
    for path in ["/?q=\"><blink>", "/search?q=\"><blink>", "/log-types/<blink>", "/tasks/etl/<blink>", "/?page=<blink>"]
    {
        pages.push((path.to_owned(), visitor.get(path).await));
    }
    for (path, page) in pages.iter().filter(|(path, _)| path != "/export") {
        let policy = page.lacks("<blink").header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{path}");
        assert!(!policy.contains("unsafe") && page.header("x-content-type-options") == "nosniff", "{path}");
    }
    let shows_it =
        |wanted: &str| pages.iter().any(|(path, page)| path == wanted && page.body.contains("&lt;blink&gt;"));
    for path in ["/search", "/dead-letters/shop", "/log-types/shop?letters=recent", "/history/log-types/odd"] {
        assert!(shows_it(path), "{path}");
    }
}

#[tokio::test]
async fn no_page_reveals_a_secret_even_among_errors() {
    let (scratch, closed) = (Scratch::new(), format!("127.0.0.1:{}", free_port()));
    let settings = format!(
        "api.readOnlyToken = 'a-s3cret-that-only-reads'\n\
         rabbitmq.url = 'amqp://ops:s3cret@{closed}'\n\
         heal.managers = [{{ url = 'http://{closed}', user = 'ops', password = 's3cret' }}]"
    );
    let node = log_node(&scratch, "a").settings(&settings).start().await;
    node.put("tasks/index/t", json!({ "logType": "json", "from": { "stream": "s" } })).await;
    let mut visitor = Visitor::signed_in(&node).await;
    visitor.page_with("/tasks/index/t", &closed).await;
    let pages = crawl(&mut visitor).await;
    assert!(pages.len() > 20);
    for (_, page) in pages {
        page.lacks("s3cret").lacks(TOKEN);
    }

    let file = scratch.write("private", "WORD s3cret");
    for key in ["patterns", "morphline"] {
        let form = [("@directory", "log-types"), ("@revision", "0"), (key, &file), ("@sample", "x")];
        visitor.post("/test-log-type", &form).await.is(200, &["notice bad"]).lacks("s3cret");
    }
}
