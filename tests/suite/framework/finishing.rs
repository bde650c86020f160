//! Tasks that finish, and tasks that wake on a schedule.

use hotseat::{Error, Failure, Schedule, Term, Worker, testing::Harness};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::lab::{Lab, reasons};
use crate::support::shared_zookeeper;

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_task_that_is_done_stays_done_until_it_is_edited_or_restarted() {
    let (lab, zookeeper) = (Lab::new(), shared_zookeeper());
    let node = |name| lab.node_on(name, &zookeeper, "40s");
    let (mut a, b) = lab.pair(node("a"), node("b"), json!({"act": {"countTo": 5}})).await;
    let wait = async || b.cli(&["task", "wait", "probe/t"]).await.ok();
    let terms = || lab.events(|event| event.event == "began").len();
    assert_eq!(wait().await, "probe/t is done [####################] 100% (5 of 5)\n");
    a.stop().await;
    for action in ["pause", "resume"] {
        b.cli(&["task", action, "probe/t"]).await.ok();
    }
    let task = b.task_where("probe/t", "b is first", |task| task["workers"][0]["node"] == "b").await;
    assert_eq!((&task["state"], reasons(&task), terms()), (&json!("done"), vec!["its work was done"], 1));

    b.put("tasks/probe/t", lab.task(json!({"act": {"countTo": 8}}))).await;
    assert!(wait().await.contains("(8 of 8)"));
    b.task_where("probe/t", "its term has ended", |task| task["active"].is_null()).await;
    b.cli(&["task", "restart", "probe/t"]).await.ok();
    wait().await;
    assert_eq!(terms(), 3);
}

#[tokio::test]
async fn a_wait_fails_with_its_task_and_gives_up_when_told_to() {
    let lab = Lab::new();
    let node = lab.node("a").start().await;
    node.put("tasks/probe/parks", json!({"act": "park"})).await;
    node.put("tasks/probe/idles", json!({"act": "idle"})).await;
    node.cli(&["task", "wait", "probe/parks"]).await.refused(1, &["probe/parks failed: told to park"]);
    node.cli(&["task", "wait", "probe/idles", "--timeout", "200ms"]).await.refused(1, &["gave up after 200ms"]);
    node.cli(&["task", "wait", "probe/absent"]).await.refused(2, &["there is no"]);
}

/// Commits the second of each tick, and the epoch that it was handled in.
struct Clock;

#[derive(Deserialize, JsonSchema)]
struct Config {
    schedule: Schedule,
}

impl Worker for Clock {
    const GROUP: &'static str = "clock";
    type Config = Config;
    type Checkpoint = Vec<(i64, u64)>;

    async fn run(&self, config: Config, mut term: Term<Self::Checkpoint>) -> Result<(), Failure> {
        while let Some(tick) = term.next_tick(&config.schedule).await? {
            let ticks = [&term.checkpoint()[..], &[(tick.as_second(), term.epoch())]].concat();
            // The first term that gets the third tick never finishes it.
            if ticks.len() == 3 && ticks[0].1 == term.epoch() {
                term.stopped().await;
                break;
            }
            term.commit_tick(ticks).await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn each_tick_is_committed_once_across_failovers() -> Result<(), Error> {
    let mut harness = Harness::start(Clock, json!({"schedule": "* * * * * ? Asia/Shanghai"})).await?;
    let second = harness.checkpoint_where(|ticks| ticks.len() == 2).await?[1].0;
    crate::support::until("two more are due", async || jiff::Timestamp::now().as_second() > second + 2).await;
    harness.fail_over().await?;
    harness.checkpoint_where(|ticks| ticks.len() >= 4).await?;
    harness.hand_over().await?;
    let ticks = harness.checkpoint_where(|ticks| ticks.len() >= 7).await?;
    assert!(ticks.windows(2).all(|pair| pair[1].0 == pair[0].0 + 1) && ticks[2].1 > ticks[1].1, "{ticks:?}");
    let refusal = harness.edit(json!({"schedule": "* * * * *"})).await.unwrap_err().to_string();
    assert!(refusal.contains("schedule: `* * * * *` is not valid"), "{refusal}");
    harness.stop().await
}
