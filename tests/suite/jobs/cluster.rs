//! Several admins on ZooKeeper, and what their failures may not cost.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use rustix::process::Signal;
use zookeeper_client::{Acls, CreateMode};

use super::*;
use crate::support::{Fault, Proxy, Tree, example, shared_zookeeper, until};

pub(super) fn member(scratch: &Scratch, name: &str, zookeeper: &str) -> NodeBuilder {
    admin(scratch, name).args(&["-z", zookeeper]).settings("zookeeper.sessionTimeout = '4s'")
}

/// The active admin's node, and the other.
pub(super) async fn pair(start: impl Fn(&str) -> NodeBuilder) -> (Node, Node) {
    let (a, b) = tokio::join!(start("a").start(), start("b").start());
    let has_standby = |task: &Value| task["state"] == "running" && task["workers"].as_array().unwrap().len() == 4;
    if a.task_where("jobs/admin", "both contend", has_standby).await["active"]["node"] == "a" { (a, b) } else { (b, a) }
}

fn second_of(run: &Value) -> i64 {
    run["scheduledFor"].as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
}

/// A cron expression for one moment.
fn at(time: Timestamp) -> String {
    time.strftime("%S %M %H %d %m ? %Y").to_string()
}

#[tokio::test]
#[ignore = "needs ZooKeeper and pyxxl"]
async fn killing_the_admin_under_500_triggers_loses_none_and_runs_none_twice() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let (active, survivor) = pair(|name| member(&scratch, name, &zookeeper)).await;
    let pyxxl = Pyxxl::start(&scratch, &survivor).await;
    for job in 0..5 {
        survivor.put(&format!("jobs/greet-{job}"), json!({ "app": "python", "handler": "greet" })).await;
    }

    // Each client tries the nodes in turn, with one key, until it is acknowledged.
    let is_killed = Cell::new(false);
    let send = async |number: usize| {
        if number == 250 {
            until("runs are flowing", async || pyxxl.started().len() >= 50).await;
            active.process.signal(Signal::KILL);
            is_killed.set(true);
        } else if number >= 300 {
            until("the admin is killed", async || is_killed.get()).await;
        }
        let mut nodes = [&active, &survivor].into_iter().cycle().skip(number % 2);
        let (path, body) = (format!("/api/jobs/greet-{}/trigger", number % 5), json!({ "key": number.to_string() }));
        let attempt = async || nodes.next().unwrap().call(Method::POST, &path, Some(body.clone())).await;
        eventually("the trigger is acknowledged", attempt, |(status, _)| *status == 200).await.1["run"]
            .as_u64()
            .unwrap()
    };
    let acknowledged: BTreeSet<_> = stream::iter(0..500).map(send).buffer_unordered(8).collect().await;
    assert_eq!(acknowledged.len(), 500);

    let all = async || survivor.get("/api/runs").await.as_array().cloned().unwrap_or_default();
    let is_settled = |run: &Value| run["state"] == "succeeded" || run["state"] == "unknown";
    let runs = eventually("all are settled", all, |runs| runs.len() >= 500 && runs.iter().all(is_settled)).await;
    assert_eq!(runs.iter().map(|run| run["id"].as_u64().unwrap()).collect::<BTreeSet<_>>(), acknowledged);
    let started = pyxxl.started();
    assert_eq!(started.iter().collect::<BTreeSet<_>>().len(), started.len(), "a run began twice");
    let (succeeded, unknown): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run["state"] == "succeeded");
    assert!(succeeded.iter().all(|run| started.contains(&run["id"].as_u64().unwrap())));
    // pyxxl cannot be asked about the one run of each job that the admin may have been sending as it died.
    assert!(unknown.len() <= 5 && unknown.iter().all(|run| run["message"].is_string()), "{unknown:#?}");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn two_admins_fire_each_second_once_through_a_handover() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let job = "[jobs.tick]\napp = 'hotseat'\nhandler = 'nothing'\ncron = '* * * * * ?'\nmisfireAfter = '1m'";
    let jobs = scratch.write("jobs.toml", job);
    let start = |name: &str| {
        member(&scratch, name, &zookeeper).settings("executors.commands.nothing = ['true']").args(&["--apply", &jobs])
    };
    let (active, standby) = pair(start).await;
    let members = Tree::connect(&zookeeper).await;
    let admins = async || members.children("/ha").await.iter().filter(|name| name.starts_with("a-")).count();
    eventually("executors can find both under /ha", admins, |admins| *admins == 2).await;

    let before = runs_where(&standby, "tick", "it fires", |runs| runs.len() >= 3).await.len();
    active.cli(&["task", "handover", "jobs/admin"]).await.ok();
    let have_run =
        |runs: &[Value]| runs.len() > before + 4 && runs[..before + 4].iter().all(|run| run["state"] == "succeeded");
    let seconds: Vec<_> = runs_where(&standby, "tick", "it fires on", have_run).await.iter().map(second_of).collect();
    assert!(seconds.windows(2).all(|pair| pair[1] == pair[0] + 1), "{seconds:?}");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_firing_that_falls_due_just_after_the_admin_dies_happens_once() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let (mut active, survivor) =
        pair(|name| member(&scratch, name, &zookeeper).settings("executors.commands.nothing = ['true']")).await;
    let due = Timestamp::now() + Duration::from_secs(3);
    active.put("jobs/noon", json!({ "app": "hotseat", "handler": "nothing", "cron": at(due) })).await;
    active.process.kill();

    let runs =
        runs_where(&survivor, "noon", "it has run", |runs| runs.iter().any(|run| run["state"] == "succeeded")).await;
    assert_eq!(second_of(&runs[0]), due.as_second());
    assert_eq!(runs.len(), if runs[0]["state"] == "misfired" { 2 } else { 1 }, "{runs:#?}");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_firing_while_the_store_is_frozen_meets_the_misfire_policy() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let (server, chroot) = zookeeper.split_once('/').unwrap();
    let proxy = Proxy::start(server).await;
    let node = member(&scratch, "a", &format!("{}/{chroot}", proxy.address));
    let node = node.settings("executors.commands.nothing = ['true']").start().await;
    let due = Timestamp::now() + Duration::from_secs(4);
    for misfire in ["skip", "fireOnce"] {
        let job = json!({ "app": "hotseat", "handler": "nothing", "cron": at(due), "misfire": misfire, "misfireAfter": "1s" });
        node.put(&format!("jobs/{misfire}"), job).await;
    }

    proxy.set(Fault::BlackHole);
    until("the firing is well past", async || Timestamp::now() > due + Duration::from_secs(2)).await;
    proxy.set(Fault::None);
    let made_up = |runs: &[Value]| runs.len() == 2 && runs[1]["state"] == "succeeded";
    let runs = runs_where(&node, "fireOnce", "it is made up for", made_up).await;
    assert_eq!((&runs[0]["state"], &runs[1]["cause"]), (&json!("misfired"), &json!("misfire")));
    let runs =
        runs_where(&node, "skip", "it is recorded", |runs| runs.iter().any(|run| run["state"] == "misfired")).await;
    assert_eq!((runs.len(), second_of(&runs[0])), (1, due.as_second()));
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_broadcast_gives_each_node_its_shard_and_the_store_keeps_only_the_history() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let start =
        |name: &str| member(&scratch, name, &zookeeper).program(example("job_handler")).settings("jobs.history = 10");
    let (node, _other) = pair(start).await;
    await_executors(&node, 2).await;
    node.put("jobs/count", json!({ "app": "hotseat", "handler": "count", "routing": "broadcast", "param": "0" })).await;
    node.cli(&["job", "trigger", "count", "--param", "3", "--wait"]).await.ok();
    let shards = runs_where(&node, "count", "there are two shards", |runs| runs.len() == 2).await;
    for (shard, numbers) in shards.iter().zip([&["2"][..], &["1", "3"]]) {
        let log = node.cli(&["job", "log", &shard["id"].to_string()]).await.ok();
        assert_eq!(log.lines().map(|line| line.rsplit(' ').next().unwrap()).collect::<Vec<_>>(), numbers);
    }

    for key in 0..20 {
        node.cli(&["job", "trigger", "count", "--key", &key.to_string(), "--wait"]).await.ok();
    }
    let tree = Tree::connect(&zookeeper).await;
    let size = async |directory: &str| tree.children(&format!("/hotseat/dispatch/{directory}")).await.len();
    let sizes = async || (size("runs/count").await, size("keys").await, size("inbox").await);
    eventually("old runs have gone with their keys", sizes, |sizes| *sizes == (10, 5, 0)).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn znodes_that_were_written_or_deleted_by_hand_stop_no_other_job() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let tree = Tree::connect(zookeeper.split_once('/').unwrap().0).await;
    let root = format!("/{}/hotseat", zookeeper.split_once('/').unwrap().1);
    let node = member(&scratch, "a", &zookeeper)
        .settings("executors.commands.nothing = ['true']\njobs.history = 10")
        .start()
        .await;
    node.put("jobs/good", json!({ "app": "hotseat", "handler": "nothing" })).await;
    let first = node.cli(&["job", "trigger", "good", "--wait"]).await.ok();
    tree.delete(&format!("{root}/dispatch/runs/good/{}", first.trim())).await;
    for path in ["dispatch/inbox/junk", "dispatch/executors/junk", "dispatch/runs/junk/1"] {
        tree.put(&format!("{root}/{path}"), "not JSON").await;
    }
    tree.put(&format!("{root}/jobs/bad"), r#"{"app": "hotseat", "handler": "nothing", "cron": "soon"}"#).await;

    for _ in 0..11 {
        node.cli(&["job", "trigger", "good", "--wait"]).await.ok();
    }
    let task =
        node.task_where("jobs/admin", "it names the bad job", |task| task.to_string().contains("bad: cron")).await;
    assert!(task["lastError"].is_null(), "{task}");
    assert!(node.cli(&["job", "list"]).await.ok().contains("seconds first"));
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_burst_of_triggers_takes_one_suffix_for_its_ids() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let (_active, standby) = pair(|name| member(&scratch, name, &zookeeper)).await;
    standby.put("jobs/job", json!({ "app": "app", "handler": "handler" })).await;
    let runs = futures_util::future::join_all((0..50).map(|_| trigger(&standby, "job"))).await;
    assert!(runs.iter().all(|run| run % 1_000 == runs[0] % 1_000), "{runs:?}");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn the_inbox_and_the_registrations_have_a_limit() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    let node = member(&scratch, "a", &zookeeper).start().await;
    node.put("jobs/job", json!({ "app": "app", "handler": "handler" })).await;
    node.cli(&["task", "pause", "jobs/admin"]).await.ok();
    node.task_where("jobs/admin", "it has stopped", |task| task["active"].is_null()).await;
    let (tree, options) = (Tree::connect(&zookeeper).await, CreateMode::Persistent.with_acls(Acls::anyone_all()));
    tree.put("/hotseat/dispatch/inbox/1-49999-2", "[]").await;
    let post = async || node.call(Method::POST, "/api/jobs/job/trigger", None).await;
    let (_, refusal) = eventually("triggers are refused", post, |(status, _)| *status == 429).await;
    assert!(refusal["error"].as_str().unwrap().contains("triggers (0 MiB) are waiting for jobs/admin"), "{refusal}");

    for directory in ["/hotseat/dispatch/inbox", "/hotseat/dispatch/executors"] {
        tree.put(directory, "").await;
        for thousand in 0..10 {
            let mut writer = tree.0.new_multi_writer();
            (0..1_000).for_each(|unit| {
                writer.add_create(&format!("{directory}/{thousand}-{unit}"), b"[]", &options).unwrap()
            });
            writer.commit().await.unwrap();
        }
    }
    eventually("the inbox is counted again", post, |(status, _)| *status == 503).await;
    node.cli(&["job", "trigger", "job"]).await.refused(1, &["10000 requests are waiting for an admin"]);
    assert!(register(&node, "app", &node.url).await["msg"].as_str().unwrap().contains("which is the limit"));
}
