//! What clients can cost a node: idle and slow connections, and wrong tokens.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use reqwest::Method;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::lab::Lab;
use crate::support::TOKEN;

#[tokio::test]
async fn more_idle_and_slow_connections_than_the_node_has_files_stop_neither_a_scrape_nor_a_task() {
    let own_limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: own_limit.maximum, ..own_limit }).unwrap();
    let lab = Lab::new();
    let builder = lab.node("a");
    let (node, mut shell) = (builder.command(), Command::new("sh"));
    shell.args(["-c", r#"ulimit -n 1024; exec "$@""#, "sh"]).arg(node.get_program()).args(node.get_args());
    let mut node = builder.spawn_as(shell.env("HOTSEAT_TOKEN", TOKEN));
    node.ready().await;

    let slow_body =
        format!("PUT /api/notes/n HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9\r\n\r\n{{");
    let guesses = "GET /api/tasks HTTP/1.1\r\nAuthorization: Bearer guess\r\n\r\n".repeat(20);
    let mut held = Vec::new();
    for text in ["", "GET /healthz HTTP/1.1\r\n\r\n", "GET /metr", &slow_body, &guesses].iter().cycle().take(1_200) {
        let mut connection = TcpStream::connect(node.url.trim_start_matches("http://")).await.unwrap();
        connection.write_all(text.as_bytes()).await.unwrap();
        held.push(connection);
    }

    let fresh = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(45));
    let fresh = fresh.pool_max_idle_per_host(0).build().unwrap();
    for path in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!(fresh.get(format!("{}{path}", node.url)).send().await.unwrap().status(), 200);
    }
    let task = fresh.put(format!("{}/api/tasks/probe/t", node.url)).bearer_auth(TOKEN).json(&lab.task(json!({})));
    assert_eq!(task.send().await.unwrap().status(), 200);
    lab.next_commit_on("a").await;
    let open_files = std::fs::read_dir(format!("/proc/{}/fd", node.process.pid())).unwrap().count();
    assert!(open_files < 256 && node.process.output().contains("at the limit of 128 connections"), "{open_files}");
}

#[tokio::test]
async fn wrong_tokens_are_slowed_down_and_lock_nobody_out() {
    let lab = Lab::new();
    let node = lab.node("a").start().await;
    let status =
        async |token| node.request(Method::GET, "/api/tasks").bearer_auth(token).send().await.unwrap().status();
    futures_util::future::join_all((0..15).map(|_| status("guess"))).await;

    let sign_in = node.request(Method::POST, "/sign-in").header("origin", &node.url).form(&[("token", "guess")]);
    let began = Instant::now();
    assert_eq!(sign_in.send().await.unwrap().status(), 401);
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert_eq!(status(TOKEN).await, 200);
    assert_eq!(node.metric("hotseat_wrong_tokens_total", &[]).await, 16.0);
    let output = node.process.output();
    assert!(output.contains("wrong tokens came from one address") && !output.contains("guess"), "{output}");
}
