//! A program that uses every name in the first release's manual. Change it only by an upgrade step in CHANGELOG.md.

use std::{path::Path, process::ExitCode};

use hotseat::{
    App, DefinitionId, Error, Extension, Failure, Kind, Node, Period, Problem, Registry, Report, Secret, Section,
    Settings, Term, ValidationContext, Worker,
    axum::{Router, extract::State, routing::get},
    clap,
    cli::Cli,
    console::Page,
    metrics,
    store::Op,
    testing::Harness,
    workers::{
        jobs::{HandlerError, RunContext, jobs},
        logs::{MorphlineCommand, Record, Verdict, logs},
    },
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

struct Counter;

#[derive(Deserialize, JsonSchema)]
struct Config {
    every: Period,
    step: Option<String>,
    directory: Option<String>,
}

impl Worker for Counter {
    const GROUP: &'static str = "counter";
    type Config = Config;
    type Checkpoint = u64;

    async fn run(&self, config: Config, mut term: Term<u64>) -> Result<(), Failure> {
        if config.directory.is_some_and(|directory| !Path::new(&directory).is_dir()) {
            return Err(Failure::permanent("the directory is missing"));
        }
        let marker = Op::create(format!("/counter-{}", term.epoch()), "begun");
        term.commit_with(term.checkpoint() + 1, vec![marker]).await?;
        while term.until_stopped(tokio::time::sleep(*config.every)).await.is_some() {
            term.commit(term.checkpoint() + 1).await?;
            metrics::counter!("shop_counts_total").increment(1);
            let mut report = Report::default();
            report.lag = Some(7);
            report.notes.push(format!("held: {}", term.handle().is_held()));
            term.report(report);
        }
        Ok(())
    }

    fn check(&self, config: &Config, _: &ValidationContext<'_>) -> Result<(), Problem> {
        if config.every.as_secs() > 60 { Err(Problem::new("every", "is too slow")) } else { Ok(()) }
    }

    fn uses(&self, config: &Config) -> Vec<DefinitionId> {
        config.step.iter().map(|name| DefinitionId::of::<Steps>(name)).collect()
    }

    fn runs_on(&self, settings: &Settings) -> bool {
        settings.name() != "bystander"
    }

    fn localize(table: &mut Value, directory: &Path) -> Result<(), Problem> {
        table["directory"] = json!(directory);
        Ok(())
    }
}

struct Steps;

impl Kind for Steps {
    const TABLE: &'static str = "steps";
    const DIRECTORY: &'static str = "steps";
    type Definition = std::collections::BTreeMap<String, u64>;
}

#[derive(Deserialize, JsonSchema)]
struct ShopSettings {
    password: Secret,
}

impl Section for ShopSettings {
    const KEY: &'static str = "shop";
}

#[derive(clap::Args)]
struct Flags {
    #[arg(long)]
    motto: Option<String>,
}

/// Takes the worker through every step of the harness.
#[derive(clap::Parser)]
#[command(name = "rehearse")]
struct Rehearse;

async fn rehearse(_: Rehearse, _: Cli) -> Result<(), Error> {
    let mut harness = Harness::start(Counter, json!({"every": "10ms"})).await?;
    let before = harness.checkpoint_where(|count| *count >= 3).await?;
    harness.fail_over().await?;
    harness.hand_over().await?;
    harness.edit(json!({"every": "20ms"})).await?;
    harness.status_where(|status| status.active.is_some()).await?;
    println!("kept: {}", harness.checkpoint_where(|_| true).await? >= before);
    harness.stop().await
}

struct Shop;

impl Extension for Shop {
    fn register(&self, registry: &mut Registry) {
        let secret_length = async |State(node): State<Node>| {
            json!(node.settings().get::<ShopSettings>().map(|shop| shop.password.expose().len())).to_string()
        };
        let motto = async |State(node): State<Node>| node.flags::<Flags>().unwrap().motto.unwrap_or_default();
        let page = async || Page::new("Orders", maud::html! { "Nothing is waiting." });
        registry
            .worker(Counter)
            .kind(Steps)
            .settings::<ShopSettings>()
            .command(rehearse)
            .flags::<Flags>()
            .api(Router::new().route("/shop", get(secret_length)))
            .open(Router::new().route("/motto", get(motto)))
            .templates("[templates.counter]\nbody = \"tasks.counter.made.every = '1s'\"")
            .gauges(|_| metrics::gauge!("shop_open").set(1));
        registry.console().link("Shop", "Orders", "/orders").routes(Router::new().route("/orders", get(page)));
    }
}

/// The log family has a checker too, and a program can have only one.
struct Checker;

impl Extension for Checker {
    fn register(&self, registry: &mut Registry) {
        registry.checker(|path| Ok(format!("{} is fine", path.display())));
    }
}

#[derive(Deserialize)]
struct Shout {
    field: String,
}

impl MorphlineCommand for Shout {
    fn process(&self, record: &mut Record) -> Result<Verdict, Box<dyn std::error::Error>> {
        let Some(value) = record.get(&self.field).next().map(|value| value.to_uppercase()) else {
            return Ok(Verdict::Fail);
        };
        record.set(&self.field, &value);
        Ok(Verdict::Pass)
    }
}

async fn greet(run: RunContext) -> Result<(), HandlerError> {
    tokio::select! {
        () = tokio::task::yield_now() => run.log(format_args!("hello {} from {:?}", run.param(), run.shard())),
        () = run.cancelled() => return Err("cancelled".into()),
    }
    Ok(())
}

fn main() -> ExitCode {
    let app = App::new().with(Shop).with(jobs().handler("greet", greet));
    if std::env::var_os("OWN_CHECKER").is_some() {
        app.with(Checker).main()
    } else {
        app.with(logs().morphline_command::<Shout>("shout")).main()
    }
}
