//! The console's Jobs pages, over plain HTTP.

use reqwest::{Client, header, redirect};

use super::*;
use crate::support::{TOKEN, example};

#[tokio::test]
async fn the_pages_trigger_a_job_show_its_log_as_text_and_kill_it() {
    let scratch = Scratch::new();
    let commands = r#"executors.commands = { echo = ['echo'], fail = ['false'], long = ['seq', '-f', "\u001b[31mline %g\u001b[0m"] }"#;
    let node = admin(&scratch, "a").program(example("job_handler")).settings(commands);
    let node = node.start().await;
    let http = Client::builder().no_proxy().tls_certs_only([]).redirect(redirect::Policy::none()).build().unwrap();
    let post = |path: &str| http.post(format!("{}{path}", node.url)).header(header::ORIGIN, &node.url);
    let signed_in = post("/sign-in").form(&[("token", TOKEN)]).send().await.unwrap();
    let cookie = signed_in.headers()[header::SET_COOKIE].to_str().unwrap().split(';').next().unwrap();
    let press = async |path: &str, param: &str| {
        let reply = post(path).header(header::COOKIE, cookie).form(&[("param", param)]).send().await.unwrap();
        reply.headers()[header::LOCATION].to_str().unwrap().to_owned()
    };
    let shows = async |path: &str, text: &str| {
        let request = || http.get(format!("{}{path}", node.url)).header(header::COOKIE, cookie);
        let page = async || request().send().await.unwrap().text().await.unwrap();
        eventually(&format!("{path} shows {text}"), page, |page| page.contains(text)).await
    };

    shows("/jobs", "No jobs yet").await;
    node.put("jobs/echo", json!({ "app": "hotseat", "handler": "echo", "cron": "0 0 0 1 1 ? 2099" })).await;
    node.put("jobs/count", json!({ "app": "hotseat", "handler": "count", "param": "100000" })).await;
    assert!(shows("/jobs", "1 executor").await.contains("2099-01-01T00:00:00Z"));
    assert!(!shows("/jobs?q=ECH", "/jobs/echo").await.contains("/jobs/count"));

    let run = press("/jobs/echo/trigger", "<script>alert(1)</script>").await;
    assert!(!shows(&run, "&lt;/script&gt;\n</pre>").await.contains("<script>alert"));
    shows("/jobs/echo?state=succeeded", &run).await;

    let run = press("/jobs/count/trigger", "").await;
    shows(&run, "counted 1").await;
    shows("/jobs/count", &format!("{run}/kill")).await;
    press(&format!("{run}/kill"), "").await;
    shows(&run, ">killed<").await;

    press("/jobs/echo/pause", "").await;
    shows("/jobs/echo", ">paused<").await;

    node.put("jobs/long", json!({ "app": "hotseat", "handler": "long" })).await;
    let run = press("/jobs/long/trigger", "50000").await;
    let end = shows(&run, "line 50000\n</pre>").await;
    assert!(end.contains("To the start") && !end.contains('\u{1b}') && !end.contains("line 1\n"));
    assert!(shows(&format!("{run}?from=1"), ">line 1\n").await.contains("Follow the end"));

    node.put("jobs/fail", json!({ "app": "hotseat", "handler": "fail", "retries": 2, "retryDelay": "1h" })).await;
    node.put("jobs/report", json!({ "app": "hotseat", "handler": "echo", "after": ["fail"] })).await;
    let run = press("/jobs/fail/trigger", "").await;
    let page = shows(&run, "Final outcome").await;
    assert!(
        ["1 of 3", "awaiting retry", "report: waiting; after fail"].iter().all(|text| page.contains(text)),
        "{page}"
    );
    shows("/jobs", ">awaiting retry<").await;
    shows("/jobs/report", "<dt>After</dt><dd><a href=\"/jobs/fail\">").await;

    shows(&press("/jobs/count/trigger", "").await, "counted 1").await;
    assert_eq!(node.call(Method::DELETE, "/api/jobs/count", None).await.0 / 100, 2);
    shows("/jobs", "was removed, and still has 1 open run").await;
}
