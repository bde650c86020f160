//! A complete worker type. Run it with `[tasks.ticker.demo]` and `every = "1s"` in a file passed to `run --apply`.

use std::process::ExitCode;

use hotseat::{App, Failure, Period, Term, Worker};
use schemars::JsonSchema;
use serde::Deserialize;

/// Counts, and goes on counting on another node when this one dies.
struct Ticker;

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The time between ticks.
    every: Period,
}

impl Worker for Ticker {
    const GROUP: &'static str = "ticker";
    type Config = Config;
    type Checkpoint = u64;

    async fn run(&self, config: Config, mut term: Term<u64>) -> Result<(), Failure> {
        while term.until_stopped(tokio::time::sleep(*config.every)).await.is_some() {
            term.commit(term.checkpoint() + 1).await?;
            println!("{} ticked {} times", term.name(), term.checkpoint());
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    App::new().version(env!("CARGO_PKG_VERSION")).worker(Ticker).main()
}
