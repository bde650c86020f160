//! A node as an executor.

use super::*;
use crate::support::{example, until};

/// A node with one job, `job`, whose handler is a shell script. The parameter is the script's `$1`.
pub(super) async fn scripted(scratch: &Scratch, script: &str, mut job: Value) -> Node {
    let words = json!(["sh", scratch.write("script", format!("cd {:?}\n{script}", scratch.path()))]);
    let node = admin(scratch, "a")
        .settings(&format!("executors.commands.myScript = {words}\nworker.stopGrace = '3s'"))
        .start()
        .await;
    (job["app"], job["handler"]) = (json!("hotseat"), json!("myScript"));
    node.put("jobs/job", job).await;
    node
}

fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn a_command_gets_the_parameter_as_one_argument_and_none_of_the_nodes_secrets() {
    let scratch = Scratch::new();
    let script = r#"printf '%s|' "$#" "$1" "$HOTSEAT_TOKEN$CARGO_PKG_NAME" "$JOB_RUN_ID" "$JOB_SHARD_TOTAL"; printf 'oh\033' >&2"#;
    let words = json!(["sh", scratch.write("script", format!("cd {:?}\n{script}", scratch.path()))]);
    let node = Node::builder(&scratch, "a").settings("executors.token.env = 'CARGO_PKG_NAME'");
    let node =
        node.settings(&format!("executors.commands.own = {words}\nexecutors.allowOptions = ['own']")).start().await;
    node.put("jobs/job", json!({ "app": "hotseat", "handler": "own" })).await;
    let param = "-x; touch made $(touch made) `touch made` 'a  b'";
    let id = node.cli(&["job", "trigger", "job", "--param", param, "--wait"]).await.ok();
    assert_eq!(node.cli(&["job", "log", "job"]).await.ok(), format!("1|{param}||{}|1|oh\\u{{1b}}\n", id.trim()));
    assert!(!scratch.join("made").exists());
}

#[tokio::test]
async fn a_parameter_is_not_passed_where_it_could_be_read_as_an_option() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").settings("executors.commands = { open = ['echo'], closed = ['echo', '--'] }");
    let node = node.start().await;
    let run = async |job: &str, param: &str| {
        node.put(&format!("jobs/{job}"), json!({ "app": "hotseat", "handler": job })).await;
        node.cli(&["job", "trigger", job, "--param", param, "--wait"]).await
    };
    run("open", "--version").await.refused(1, &["executors.allowOptions"]);
    run("open", "-1.5").await.ok();
    run("closed", "--version").await.ok();
}

#[tokio::test]
async fn waiting_follows_retries_and_success_triggers_the_children() {
    let scratch = Scratch::new();
    let node = scripted(&scratch, "echo >>tries; test $(wc -l <tries) -gt 3 || exit 3", json!({})).await;
    let parent =
        json!({ "app": "hotseat", "handler": "myScript", "retries": 1, "retryDelay": "100ms", "onSuccess": ["job"] });
    node.put("jobs/parent", parent).await;
    node.cli(&["job", "trigger", "parent", "--wait"]).await.refused(1, &["exit status: 3"]);
    node.cli(&["job", "trigger", "parent", "--wait"]).await.ok();
    let children =
        runs_where(&node, "job", "the child has run", |runs| runs.iter().any(|run| run["state"] == "succeeded")).await;
    assert_eq!((children.len(), &children[0]["cause"]), (1, &json!("parent")));

    let failed = node.cli(&["job", "runs", "--state", "FAILED"]).await.ok();
    assert_eq!((failed.matches("exit status: 3").count(), failed.matches("attempt 2").count()), (3, 1), "{failed}");
    until("the runs are counted", async || node.metric("hotseat_job_runs_total", &[]).await == 5.0).await;
    assert_eq!(node.metric("hotseat_job_failures_total", &[]).await, 3.0);
    assert_eq!(node.metric("hotseat_job_given_up_total", &[r#"job_name="parent""#]).await, 1.0);
    assert_eq!(children[0]["after"][0]["job"], "parent");
    until("delays are measured", async || node.metric("hotseat_job_dispatch_delay_seconds_count", &[]).await == 5.0)
        .await;
}

#[tokio::test]
async fn waiting_says_when_a_retry_is_due_and_a_jobs_log_says_whose_it_is() {
    let scratch = Scratch::new();
    let node = scripted(&scratch, "exit 1", json!({ "retries": 1, "retryDelay": "3s" })).await;
    node.cli(&["job", "trigger", "job", "--wait"]).await.refused(1, &["queued: attempt 2 is due at"]);
    let retry = &node.get("/api/runs").await[0]["id"];
    let log = node.cli(&["job", "log", "job"]).await;
    assert!(log.stderr.starts_with(&format!("run {retry} failed")), "{log:?}");
}

#[tokio::test]
async fn killing_an_attempt_that_has_failed_kills_its_retry() {
    let scratch = Scratch::new();
    let script = "echo >>tries; test $(($(wc -l <tries) % 3)) -ne 0 || exec sleep 600; exit 1";
    let node = scripted(&scratch, script, json!({ "retries": 5, "retryDelay": "100ms" })).await;
    for (named, last) in [(0, 2), (4, 5)] {
        trigger(&node, "job").await;
        let tries = || fs::read(scratch.join("tries")).unwrap_or_default().len();
        until("the third attempt has begun", async || tries() > last).await;
        let runs = runs_where(&node, "job", "it is listed", |runs| runs.len() > last).await;
        let kill = ["job", "kill", &runs[named]["id"].to_string()];
        node.cli(&kill).await.ok();
        run_in(&node, runs[last]["id"].as_u64().unwrap(), "killed").await;
        node.cli(&kill).await.refused(1, &["already ended: failed"]);
    }
}

#[tokio::test]
async fn a_timeout_ends_a_command_and_what_it_started_even_if_they_ignore_the_signal() {
    let scratch = Scratch::new();
    let node = scripted(&scratch, "trap '' TERM; sleep 600 & echo $! >pid; wait", json!({ "timeout": "1s" })).await;
    node.cli(&["job", "trigger", "job", "--wait"]).await.refused(1, &["timedOut"]);
    let pid = fs::read_to_string(scratch.join("pid")).unwrap();
    until("its child has gone", async || !is_alive(&pid)).await;
}

#[tokio::test]
async fn a_run_that_an_orderly_stop_cuts_short_is_recorded_and_retried() {
    let scratch = Scratch::new();
    let script = "test -e begun || { touch begun; exec sleep 600; }";
    let mut node = scripted(&scratch, script, json!({ "retries": 1, "retryDelay": "100ms" })).await;
    let run = trigger(&node, "job").await;
    until("it has begun", async || scratch.join("begun").exists()).await;
    node.stop().await;
    node.restart().await;
    let run = run_in(&node, run, "failed").await;
    assert_eq!(run["message"], "its node stopped");
    run_in(&node, run["followers"][0].as_u64().unwrap(), "succeeded").await;
}

#[tokio::test]
async fn a_run_that_waits_is_killed_alone_and_the_wait_is_no_part_of_the_time_taken() {
    let scratch = Scratch::new();
    let node = scripted(&scratch, "until test -e go; do sleep 0.05; done", json!({})).await;
    let runs = [trigger(&node, "job").await, trigger(&node, "job").await, trigger(&node, "job").await];
    let states = |runs: &[Value]| runs.iter().map(|run| run["state"].clone()).collect::<Vec<_>>();
    runs_where(&node, "job", "one runs", |runs| states(runs) == ["running", "queued", "queued"]).await;
    node.cli(&["job", "kill", &runs[1].to_string()]).await.ok();
    runs_where(&node, "job", "one has ended", |runs| states(runs) == ["running", "killed", "queued"]).await;
    scratch.write("go", "");
    let (first, last) = (run_in(&node, runs[0], "succeeded").await, run_in(&node, runs[2], "succeeded").await);
    let time = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time(&last["sentAt"]) >= time(&first["endedAt"]));
}

#[tokio::test]
async fn a_commands_processes_die_with_their_node_and_the_run_says_so() {
    let scratch = Scratch::new();
    let mut node = scripted(&scratch, "trap '' TERM; sleep 600 & echo $! >new; mv new pid; wait", json!({})).await;
    let run = trigger(&node, "job").await;
    until("it has begun", async || scratch.join("pid").exists()).await;
    run_in(&node, run, "running").await;
    node.process.signal(rustix::process::Signal::KILL);
    let pid = fs::read_to_string(scratch.join("pid")).unwrap();
    until("its child has gone", async || !is_alive(&pid)).await;
    node.restart().await;
    assert!(run_in(&node, run, "lost").await["message"].as_str().unwrap().contains("this run died with it"));
}

#[tokio::test]
async fn a_key_makes_one_run_even_across_a_restart() {
    let scratch = Scratch::new();
    let mut node = scripted(&scratch, "echo >>ran", json!({})).await;
    let send = async || node.call(Method::POST, "/api/jobs/job/trigger", Some(json!({ "key": "a/b c" }))).await.1;
    let replies = futures_util::future::join_all((0..10).map(|_| send())).await;
    assert_eq!(replies.iter().filter(|reply| reply["repeated"] == false).count(), 1, "{replies:?}");
    assert!(replies.iter().all(|reply| reply["run"] == replies[0]["run"]));
    run_in(&node, replies[0]["run"].as_u64().unwrap(), "succeeded").await;
    node.restart().await;
    let again = node.cli(&["job", "trigger", "job", "--key", "a/b c", "--wait"]).await.ok();
    assert_eq!((again.trim(), &*fs::read(scratch.join("ran")).unwrap()), (&*replies[0]["run"].to_string(), &b"\n"[..]));
}

#[tokio::test]
async fn triggers_that_share_a_key_and_a_write_are_all_given_its_run() {
    let scratch = Scratch::new();
    let node = scripted(&scratch, "", json!({})).await;
    let send = async |number: usize| {
        let body = json!({ "key": (number / 10).to_string() });
        let (status, reply) = node.call(Method::POST, "/api/jobs/job/trigger", Some(body)).await;
        assert_eq!(status, 200, "{reply}");
        reply["run"].as_u64().unwrap()
    };
    let mut runs = futures_util::future::join_all((0..60).map(send)).await;
    runs.dedup();
    assert_eq!(runs.len(), 6);
}

#[tokio::test]
async fn a_trigger_that_follows_an_edit_runs_the_edited_job() {
    let scratch = Scratch::new();
    let node = scripted(&scratch, "", json!({})).await;
    await_executors(&node, 1).await;
    for number in 0..10 {
        node.put("jobs/job", json!({ "app": "hotseat", "handler": format!("absent-{number}") })).await;
        let run = run_in(&node, trigger(&node, "job").await, "failed").await;
        assert!(run["message"].as_str().unwrap().contains(&format!("`absent-{number}`")), "{run}");
    }
}

#[tokio::test]
async fn a_rust_handler_logs_fails_and_sees_its_cancellation() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").program(example("job_handler")).start().await;
    node.put("jobs/count", json!({ "app": "hotseat", "handler": "count", "param": "100000" })).await;
    node.put("jobs/typo", json!({ "app": "hotseat", "handler": "cuont" })).await;
    node.cli(&["job", "trigger", "count", "--param", "many", "--wait"]).await.refused(1, &["invalid digit"]);
    node.cli(&["job", "trigger", "typo", "--wait"]).await.refused(1, &["did you mean `count`?"]);

    let run = trigger(&node, "count").await;
    let kill = async {
        until("it counts", async || node.cli(&["job", "log", "count"]).await.stdout.contains("counted 1")).await;
        node.cli(&["job", "kill", "count"]).await.ok()
    };
    let id = run.to_string();
    let arguments = ["job", "log", &id, "--follow"];
    let log = tokio::join!(node.cli(&arguments), kill).0.ok();
    assert!(log.matches("counted 1\n").count() == 1 && log.contains("stopped before"), "{log}");
    run_in(&node, run, "killed").await;
}
