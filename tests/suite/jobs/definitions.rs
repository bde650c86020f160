//! What is refused before it is stored.

use super::*;
use crate::support::hotseat;

#[tokio::test]
async fn a_job_that_could_not_work_is_refused_with_its_cause() {
    let scratch = Scratch::new();
    for (keys, cause) in [
        ("cron = '0 0 25 * * ?'", "jobs.job.cron"),
        ("cron = '0 2 * * *'", "seconds first"),
        ("cron = '0 0 2 * * ?'\nzone = 'Peking'", "not a time zone"),
        ("cron = '0 0 2 * * ?'\nevery = '1m'", "either"),
        ("every = '10ms'", "at least 1s"),
        ("every = '1M'", "ambiguous"),
        ("concurrency = 0", "1 to 10000"),
        ("concurrency = 2\noverlap = 'wait'", "one run at a time"),
        ("after = ['job']", "for ever"),
        ("retries = 101", "at most 100"),
        ("retryDelay = '2h'", "100ms to 1h"),
        ("routing = 'nearest'", "roundRobin"),
        ("glueSource = 'echo hello'", "glueSource"),
        ("onSuccess = ['job']", "for ever"),
        (&format!("onSuccess = {:?}", ["other"; 33]), "at most 32"),
        (&format!("param = '{}'", "x".repeat(8_193)), "limit of 8192"),
    ] {
        let file = scratch.write("jobs.toml", format!("[jobs.job]\napp = 'app'\nhandler = 'handler'\n{keys}"));
        hotseat(&["check", &file]).await.refused(2, &[cause]);
    }
    for (setting, cause) in [("jobs.history = 30001", "10 to 30000"), ("executors.allow = ['lan']", "not a network")] {
        crate::support::run(admin(&scratch, "a").settings(setting).command(), "").await.refused(2, &[cause]);
    }
}

#[tokio::test]
async fn the_list_shows_the_next_firing_and_bad_requests_are_named() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").start().await;
    let job = |cron: &str| {
        format!("\u{feff}[jobs.report]\r\napp = 'a'\r\nhandler = 'h'\r\ncron = '{cron}'\r\nzone = 'Asia/Shanghai'\r\n")
    };
    node.cli(&["apply", &scratch.write("jobs.toml", job("0 0 2 1 13 ?"))]).await.refused(2, &["jobs.report.cron"]);
    node.cli(&["apply", &scratch.write("jobs.toml", job("0 0 2 1 jan ? 2099"))]).await.ok();
    assert!(node.cli(&["job", "list"]).await.ok().contains("2098-12-31T18:00:00Z"));

    node.cli(&["job", "trigger", "reprot"]).await.refused(2, &["did you mean `report`?"]);
    node.cli(&["job", "trigger", "report", "--param", &"x".repeat(8_193)]).await.refused(2, &["limit of 8192"]);
    node.cli(&["job", "trigger", "report", "--key", &"x".repeat(256)]).await.refused(2, &["255 bytes"]);
    node.cli(&["job", "runs", "../report"]).await.refused(2, &[]);
    node.cli(&["job", "log", "123456789012345"]).await.refused(2, &["there is no run"]);
    assert_eq!(node.call(Method::POST, "/api/jobs/report/trigger", Some(json!({ "parm": "x" }))).await.0, 400);
    assert_eq!(node.call(Method::POST, "/api/jobs/report/trigger?param=x", None).await.0, 400);

    let run = trigger(&node, "report").await;
    assert_eq!(node.call(Method::DELETE, "/api/jobs/report", None).await.0 / 100, 2);
    assert_eq!(run_in(&node, run, "skipped").await["message"], "the job was removed");
}
