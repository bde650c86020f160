//! Jobs as a queue: typed arguments, delays, keys, concurrency, and runs that have given up.

use super::{handlers::scripted, *};
use crate::support::{Hook, Tree, example, shared_zookeeper, until};

#[tokio::test]
async fn a_program_enqueues_a_typed_job_later_and_once_and_a_wrong_argument_is_refused() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").program(example("mailer")).start().await;
    let sign_up = async || node.call(Method::POST, "/api/sign-up", Some(json!("ann@example.org"))).await.1;
    let (first, second) = (sign_up().await, sign_up().await);
    assert_eq!((&first["run"], &second["repeated"]), (&second["run"], &json!(true)));
    until("it is listed as delayed", async || node.cli(&["job", "list"]).await.ok().contains("delayed")).await;

    node.cli(&["job", "trigger", "email", "--param", r#"{"to": "bo"}"#]).await.refused(2, &["missing field `subject`"]);
    let body = json!({ "param": { "to": "bo", "subject": "Hi" }, "key": "k", "delay": "200ms" });
    let run = node.call(Method::POST, "/api/jobs/email/trigger", Some(body)).await.1["run"].as_u64().unwrap();
    let run = run_in(&node, run, "succeeded").await;
    let time = |key: &str| run[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time("sentAt").duration_since(time("createdAt")).as_millis() >= 200);
    assert!(node.cli(&["job", "log", "email"]).await.ok().contains(r#""Hi" to bo, attempt 1, key Some("k")"#));
    run_in(&node, first["run"].as_u64().unwrap(), "queued").await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_deploy_stores_the_keys_that_its_code_has_changed_and_keeps_an_operators_other_edits() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let mut node = admin(&scratch, "a").program(example("mailer")).args(&["-z", &zookeeper]).start().await;
    let edited = json!({ "app": "hotseat", "handler": "email", "concurrency": 7, "retries": 1, "retryDelay": "1s" });
    node.put("jobs/email", edited.clone()).await;
    node.restart().await;
    let tree = Tree::connect(&zookeeper).await;
    let stored = async || serde_json::from_str::<Value>(&tree.get("/hotseat/jobs/email").await.unwrap()).unwrap();
    assert_eq!(stored().await, edited);

    let earlier_code = json!({ "concurrency": 50, "retries": 1, "retry_delay": "1s" });
    tree.put("/hotseat/dispatch/declared/email", &earlier_code.to_string()).await;
    node.restart().await;
    let expected = json!({ "app": "hotseat", "handler": "email", "concurrency": 7, "retries": 5 });
    eventually("the change is stored", stored, |table| *table == expected).await;
}

#[tokio::test]
async fn of_many_triggers_with_a_few_keys_one_for_each_key_makes_a_run() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").start().await;
    node.put("jobs/job", json!({ "app": "app", "handler": "handler" })).await;
    let send = async |number: usize| {
        let body = json!({ "key": format!("key {}", number % 20), "delay": "1d" });
        node.call(Method::POST, "/api/jobs/job/trigger", Some(body)).await.1
    };
    let mut replies = futures_util::future::join_all((0..10).map(send)).await;
    replies.extend(futures_util::future::join_all((10..80).map(send)).await);
    assert_eq!(replies.iter().filter(|reply| reply["repeated"] == false).count(), 20, "{replies:?}");
    assert!((20..80).all(|number| replies[number]["run"] == replies[number % 20]["run"]));
    assert_eq!(node.get("/api/runs").await.as_array().unwrap().len(), 20);
}

#[tokio::test]
async fn a_key_with_a_lifetime_outlasts_the_history_and_is_free_once_that_is_over() {
    let scratch = Scratch::new();
    let node = admin(&scratch, "a").settings("executors.commands.nothing = ['true']\njobs.history = 10").start().await;
    node.put("jobs/job", json!({ "app": "hotseat", "handler": "nothing" })).await;
    let send = async |key: &str, lifetime: &str| {
        node.call(Method::POST, "/api/jobs/job/trigger", Some(json!({ "key": key, "keyFor": lifetime }))).await.1
    };
    let lasting = send("lasting", "7d").await["run"].clone();
    futures_util::future::join_all((0..12).map(|_| trigger(&node, "job"))).await;
    until("its run has gone", async || node.get(&format!("/api/runs/{lasting}")).await["error"].is_string()).await;
    assert_eq!(send("lasting", "7d").await, json!({ "run": lasting, "repeated": true }));

    let brief = send("brief", "1ms").await;
    run_in(&node, brief["run"].as_u64().unwrap(), "succeeded").await;
    let replies = futures_util::future::join_all((0..10).map(|_| send("brief", "1h"))).await;
    assert_eq!(replies.iter().filter(|reply| reply["repeated"] == false).count(), 1, "{replies:?}");
    assert!(replies.iter().all(|reply| reply["run"] == replies[0]["run"] && reply["run"] != brief["run"]));
}

#[tokio::test]
async fn a_storm_of_runs_that_give_up_is_counted_in_few_notifications_and_a_misfire_is_told_too() {
    let (scratch, hook) = (Scratch::new(), Hook::start().await);
    let node = admin(&scratch, "a").settings("executors.commands.fail = ['false']").settings(&hook.settings("ops"));
    let node = node.start().await;
    let mut job =
        json!({ "app": "hotseat", "handler": "fail", "retries": 1, "retryDelay": "100ms", "concurrency": 20 });
    job["notify"] = json!(["opps"]);
    assert_eq!(node.call(Method::PUT, "/api/jobs/job", Some(job.clone())).await.0, 422);
    job["notify"] = json!(["ops"]);
    node.put("jobs/job", job).await;
    futures_util::future::join_all((0..40).map(|_| trigger(&node, "job"))).await;
    let told = hook.notifications(40).await;
    assert!(told.len() < 20 && told.iter().all(|it| it["summary"] == "job job gave up after 2 attempts"), "{told:#?}");

    node.cli(&["task", "pause", "jobs/admin"]).await.ok();
    node.task_where("jobs/admin", "it has stopped", |task| task["active"].is_null()).await;
    let due = jiff::Timestamp::now() + std::time::Duration::from_secs(2);
    let cron = due.strftime("%S %M %H %d %m ? %Y").to_string();
    let job =
        json!({ "app": "a", "handler": "h", "cron": cron, "misfire": "skip", "misfireAfter": "1s", "notify": ["ops"] });
    node.put("jobs/once", job).await;
    until("it is late", async || jiff::Timestamp::now().duration_since(due).as_secs() >= 1).await;
    node.cli(&["task", "resume", "jobs/admin"]).await.ok();
    assert_eq!(hook.notifications(41).await.pop().unwrap()["kind"], "jobMisfired");
}

#[tokio::test]
async fn runs_overlap_up_to_their_concurrency_and_those_that_gave_up_are_retried_together() {
    let scratch = Scratch::new();
    let script = "echo >>begun; until test -e go; do sleep 0.05; done; test -e mended";
    let node = scripted(&scratch, script, json!({ "concurrency": 4 })).await;
    futures_util::future::join_all((0..6).map(|_| trigger(&node, "job"))).await;
    let count = |runs: &[Value], state: &str| runs.iter().filter(|run| run["state"] == state).count();
    runs_where(&node, "job", "four run", |runs| (count(runs, "running"), count(runs, "queued")) == (4, 2)).await;
    until("four have begun", async || fs::read(scratch.join("begun")).is_ok_and(|lines| lines.len() == 4)).await;
    scratch.write("go", "");
    runs_where(&node, "job", "all have failed", |runs| count(runs, "failed") == 6).await;
    assert_eq!(node.cli(&["job", "runs", "--given-up"]).await.ok().matches("failed").count(), 6);

    scratch.write("mended", "");
    assert_eq!(node.cli(&["job", "retry", "job"]).await.ok(), "Retrying 6 runs.\n");
    runs_where(&node, "job", "all have succeeded", |runs| count(runs, "succeeded") == 6).await;
    assert_eq!(node.get("/api/runs?givenUp=true").await, json!([]));
}
