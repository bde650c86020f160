//! The public test harness, and with it the worker API.

use hotseat::{App, Error, Failure, TaskState, Term, Worker, testing::Harness};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

/// Commits a word when its term begins, and another if it is stopped in order.
struct Diarist;

#[derive(Deserialize, JsonSchema)]
struct Config {
    word: String,
}

impl Worker for Diarist {
    const GROUP: &'static str = "diarist";
    type Config = Config;
    type Checkpoint = Vec<String>;

    async fn run(&self, config: Config, mut term: Term<Vec<String>>) -> Result<(), Failure> {
        let word = if config.word == "endless" { "x".repeat(600_000) } else { config.word };
        term.commit([term.checkpoint().clone(), vec![word]].concat()).await?;
        term.stopped().await;
        Ok(term.commit([term.checkpoint().clone(), vec!["bye".to_owned()]].concat()).await?)
    }
}

#[tokio::test]
async fn a_failover_drops_the_worker_and_a_handover_or_an_edit_lets_it_commit() -> Result<(), Error> {
    let mut harness = Harness::start(Diarist, json!({"word": "hi"})).await?;
    harness.checkpoint_where(|words| words == &["hi"]).await?;
    harness.fail_over().await?;
    harness.checkpoint_where(|words| words == &["hi", "hi"]).await?;
    harness.hand_over().await?;
    harness.checkpoint_where(|words| words == &["hi", "hi", "bye", "hi"]).await?;
    harness.edit(json!({"word": "ho"})).await?;
    harness.checkpoint_where(|words| words[4..] == ["bye", "ho"]).await?;
    assert_eq!(harness.status_where(|task| task.workers.len() == 4).await?.state, TaskState::Running);
    harness.stop().await
}

#[tokio::test]
async fn a_checkpoint_over_the_limit_is_refused() -> Result<(), Error> {
    let harness = Harness::start(Diarist, json!({"word": "endless"})).await?;
    let error = harness.status_where(|task| task.last_error.is_some()).await?.last_error.unwrap();
    assert!(error.ends_with("over the limit of 524288"), "{error}");
    harness.stop().await
}

/// Commits the mean of no numbers.
struct Averager;

impl Worker for Averager {
    const GROUP: &'static str = "averager";
    type Config = Config;
    type Checkpoint = f64;

    async fn run(&self, _: Config, mut term: Term<f64>) -> Result<(), Failure> {
        term.commit(1.5).await?;
        Ok(term.commit(f64::NAN).await?)
    }
}

#[tokio::test]
async fn a_checkpoint_that_cannot_be_read_back_is_refused_and_the_last_one_stays() -> Result<(), Error> {
    let harness = Harness::start(Averager, json!({"word": ""})).await?;
    let error = harness.status_where(|task| task.last_error.is_some()).await?.last_error.unwrap();
    assert!(error.contains("could not be read back: invalid type: null, expected f64"), "{error}");
    assert_eq!(harness.checkpoint_where(|_| true).await?.to_string(), "1.5");
    harness.stop().await
}

#[tokio::test]
async fn registering_a_group_twice_fails_at_the_start() {
    let started = Harness::<Diarist>::start_app(App::new().worker(Diarist).worker(Diarist), json!({}), json!({})).await;
    assert_eq!(started.err().unwrap().to_string(), "the group `diarist` is registered twice");
}
