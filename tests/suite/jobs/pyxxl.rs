//! A third party's executor, unchanged.

use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::support::{Fault, Proxy, until};

#[tokio::test]
#[ignore = "needs pyxxl"]
async fn pyxxl_registers_runs_calls_back_serves_its_log_and_is_killed() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").start().await;
    let pyxxl = Pyxxl::start(&scratch, &node).await;
    assert!(node.cli(&["executors"]).await.ok().contains("python"));
    for handler in ["greet", "fail", "hold", "absent"] {
        node.put(&format!("jobs/{handler}"), json!({ "app": "python", "handler": handler })).await;
    }

    let greeted = node.cli(&["job", "trigger", "greet", "--param", "世界", "--wait"]).await;
    assert!(greeted.stderr.contains("succeeded: greeted 世界"), "{greeted:?}");
    let log = node.cli(&["job", "log", greeted.ok().trim(), "--follow"]).await.ok();
    assert_eq!(log.matches("greeting 世界").count(), 1, "{log}");
    node.cli(&["job", "trigger", "fail", "--param", "this", "--wait"]).await.refused(1, &["failed: cannot use this"]);
    let long = node.cli(&["job", "trigger", "greet", "--param", &"x".repeat(8_192), "--wait"]).await.ok();
    let long = run_in(&node, long.trim().parse().unwrap(), "succeeded").await;
    assert_eq!(["param", "message"].map(|key| long[key].as_str().unwrap().chars().count()), [2_001; 2]);
    node.cli(&["job", "trigger", "absent", "--wait"]).await.refused(1, &["handler absent not found"]);

    let held = [trigger(&node, "hold").await, trigger(&node, "hold").await];
    until("the first has begun", async || pyxxl.started().contains(&held[0])).await;
    run_in(&node, held[1], "queued").await;
    for run in [held[1], held[0]] {
        run_in(&node, held[0], "running").await;
        node.cli(&["job", "kill", &run.to_string()]).await.ok();
        run_in(&node, run, "killed").await;
    }
    assert!(node.cli(&["job", "log", &held[0].to_string()]).await.ok().contains("CancelledError"));
    node.cli(&["job", "kill", &held[0].to_string()]).await.refused(1, &["already ended: killed"]);
    assert!(!pyxxl.started().contains(&held[1]));

    pyxxl.process.signal(Signal::TERM);
    await_executors(&node, 0).await;
}

#[tokio::test]
#[ignore = "needs pyxxl"]
async fn a_run_that_is_answered_late_is_unknown_then_succeeds_and_runs_once() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").settings("executors.callTimeout = '1s'").start().await;
    let port = free_port();
    let proxy = Proxy::start(&format!("127.0.0.1:{port}")).await;
    let pyxxl = Pyxxl::start_behind(&scratch, &node, port, &proxy.address).await;
    until("pyxxl listens", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    node.put("jobs/slow", json!({ "app": "python", "handler": "hold", "retries": 1, "retryDelay": "100ms" })).await;

    proxy.set(Fault::Deaf);
    let run = trigger(&node, "slow").await;
    run_in(&node, run, "unknown").await;
    proxy.set(Fault::None);
    pyxxl.release();
    run_in(&node, run, "succeeded").await;
    assert_eq!(pyxxl.started(), [run]);
    assert_eq!(runs_where(&node, "slow", "there are runs", |runs| !runs.is_empty()).await.len(), 1);
}

#[tokio::test]
#[ignore = "needs pyxxl"]
async fn busy_over_finds_an_idle_executor_and_failover_one_that_answers() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").start().await;
    let (first, second) = tokio::join!(Pyxxl::start(&scratch, &node), Pyxxl::start(&scratch, &node));
    node.put("jobs/spread", json!({ "app": "python", "handler": "hold", "routing": "busyOver" })).await;
    node.put("jobs/spare", json!({ "app": "python", "handler": "greet", "routing": "failover" })).await;

    let runs = [trigger(&node, "spread").await, trigger(&node, "spread").await, trigger(&node, "spread").await];
    until("both are busy", async || first.started().len() == 1 && second.started().len() == 1).await;
    run_in(&node, runs[2], "queued").await;
    second.release();
    run_in(&node, runs[2], "succeeded").await;
    assert_eq!(second.started()[1], runs[2]);

    first.process.signal(Signal::STOP);
    let run = trigger(&node, "spare").await;
    run_in(&node, run, "succeeded").await;
    assert_eq!(second.started()[2], run);
}
