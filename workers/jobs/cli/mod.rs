//! `hotseat job` and `hotseat executors`.

mod follow;
mod tables;

use clap::{Parser, Subcommand};
use jiff::Timestamp;

use super::{
    operations::{ExecutorStatus, FlowStep, JobStatus, Retried, RunFilter, Trigger, Triggered},
    run::{Run, RunRef, State},
};
use crate::{
    Error, Period, Registry,
    cli::{Cli, Client, Connection, print, print_json},
    console::count,
};

pub(super) fn register(registry: &mut Registry) {
    registry.command(job).command(executors);
}

/// List, trigger, retry and kill jobs, and show their runs, flows and logs
#[derive(Parser)]
#[command(name = "job", after_help = "Example:\n  hotseat job trigger report --wait")]
struct JobCommand {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Verb {
    /// List the jobs, with the next firing and the last run of each
    #[command(after_help = "Example:\n  hotseat job list")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Store a run of a job, and print its id
    #[command(after_help = "Example:\n  hotseat job trigger report --param 2030-01 --key january --wait")]
    Trigger {
        /// The job
        name: String,
        /// In place of the job's own parameter
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        param: Option<String>,
        /// An idempotency key: a second trigger with the same one gives the first one's run
        #[arg(long)]
        key: Option<String>,
        /// How long the key lasts, such as 7d [default: while its run is in the history]
        #[arg(long, value_name = "PERIOD", requires = "key")]
        key_for: Option<Period>,
        /// Run it no sooner than this from now, such as 10m
        #[arg(long, value_name = "PERIOD")]
        delay: Option<Period>,
        /// Run it no sooner than this, such as 2030-01-01T09:00:00+08:00
        #[arg(long, value_name = "TIME", conflicts_with = "delay")]
        at: Option<Timestamp>,
        /// Wait for the run, its shards, its retries and its flow; exit with 0 only if they succeed
        #[arg(long)]
        wait: bool,
    },
    /// List runs, newest first
    #[command(after_help = "Example:\n  hotseat job runs report --state failed")]
    Runs {
        /// Only this job's
        name: Option<String>,
        /// Only those in this state
        #[arg(long, ignore_case = true)]
        state: Option<State>,
        /// Only those that have yet to end
        #[arg(long)]
        open: bool,
        /// Only those whose retries are spent, and that have not been retried since
        #[arg(long)]
        given_up: bool,
        /// Only those older than this run, for the next page
        #[arg(long, value_name = "RUN")]
        before: Option<u64>,
        /// How many to show [default: 50, or 1000 with --json]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a run's log, from its executor
    #[command(after_help = "Example:\n  hotseat job log report --follow")]
    Log {
        /// A run's id, or a job's name for the last of its runs that was sent
        #[arg(value_name = "RUN|JOB")]
        target: String,
        /// Go on printing until the run has ended
        #[arg(long, short)]
        follow: bool,
    },
    /// Show each job of the flow that a run is part of
    #[command(after_help = "Example:\n  hotseat job flow 220752000000001 --wait")]
    Flow {
        /// Any run of the flow, or a job's name for its last run
        #[arg(value_name = "RUN|JOB")]
        target: String,
        /// First wait for it to end; exit with 0 only if every job succeeds
        #[arg(long)]
        wait: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Retry a run that has given up and resume its flow, or do so for all of a job's
    #[command(after_help = "Example:\n  hotseat job retry report")]
    Retry {
        /// A run's id, or a job's name
        #[arg(value_name = "RUN|JOB")]
        target: String,
    },
    /// Kill a run with its shards and retries, a flow by its first run, or every open run of a job
    #[command(after_help = "Example:\n  hotseat job kill report")]
    Kill {
        /// A run's id, or a job's name
        #[arg(value_name = "RUN|JOB")]
        target: String,
    },
}

const RUNS_SHOWN: usize = 50;

async fn job(JobCommand { verb, connection }: JobCommand, _: Cli) -> Result<(), Error> {
    let client = connection.client()?;
    match verb {
        Verb::List { json } => match client.get(&["job-status"]).send::<Vec<JobStatus>>().await? {
            jobs if json => print_json(&jobs),
            jobs if jobs.is_empty() => print("There are no jobs. Define [jobs.NAME] in a file, and apply it.\n"),
            jobs => print(tables::jobs(&jobs)),
        },
        Verb::Trigger { name, param, key, key_for, delay, at, wait } => {
            let trigger = Trigger { param: param.map(Into::into), key, key_for, delay, at };
            let trigger = client.post(&["jobs", &name, "trigger"]).json(&trigger);
            let Triggered { run, repeated } = trigger.send().await?;
            print(format_args!("{run}\n"))?;
            if repeated {
                eprintln!("this key was used before, so no new run was made");
            }
            if wait { follow::outcome(&client, RunRef { job: name, run }).await } else { Ok(()) }
        }
        Verb::Runs { name, state, open, given_up, before, limit, json } => {
            let filter =
                RunFilter { job: name, state, open, given_up, before, limit: limit.or((!json).then_some(RUNS_SHOWN)) };
            match client.get(&["runs"]).query(&filter).send::<Vec<Run>>().await? {
                runs if json => print_json(&runs),
                runs if runs.is_empty() => print("There are no such runs.\n"),
                runs => print(tables::runs(&runs)),
            }
        }
        Verb::Log { target, follow } => follow::log(&client, &run_to_show(&client, target).await?, follow).await,
        Verb::Flow { target, wait, json } => {
            let run = run_to_show(&client, target).await?;
            let first = run.flow.clone().unwrap_or(RunRef { job: run.job.clone(), run: run.origin });
            let outcome = if wait { follow::outcome(&client, first).await } else { Ok(()) };
            let request = client.get(&["runs", &run.id.to_string(), "flow"]).query(&[("job", &run.job)]);
            let steps: Vec<FlowStep> = request.send().await?;
            if json { print_json(&steps) } else { print(tables::flow(&steps)) }.and(outcome)
        }
        Verb::Retry { target } => {
            let kind = if is_run_id(&target) { "runs" } else { "jobs" };
            match client.post(&[kind, &target, "retry"]).send::<Retried>().await?.runs {
                0 => print(format_args!("No run of {target} has given up.\n")),
                runs => print(format_args!("Retrying {}.\n", count(runs as u64, "run"))),
            }
        }
        Verb::Kill { target } => {
            let kind = if is_run_id(&target) { "runs" } else { "jobs" };
            client.post(&[kind, &target, "kill"]).send::<()>().await?;
            print("The kill is stored. `job runs` shows when it is done.\n")
        }
    }
}

/// Ids have fifteen digits or more, so a job may be called `7`.
fn is_run_id(target: &str) -> bool {
    target.len() >= 15 && target.bytes().all(|byte| byte.is_ascii_digit())
}

async fn run_to_show(client: &Client, target: String) -> Result<Run, Error> {
    if is_run_id(&target) {
        return client.get(&["runs", &target]).send().await;
    }
    let filter = RunFilter { job: Some(target.clone()), limit: Some(RUNS_SHOWN), ..RunFilter::default() };
    let runs: Vec<Run> = client.get(&["runs"]).query(&filter).send().await?;
    let run = runs.iter().find(|run| run.sent_at.is_some()).or(runs.first());
    let run = run.ok_or_else(|| Error::failed(format!("{target} has no runs")))?;
    // It need not be the one that was just triggered.
    eprintln!("{}", follow::summary(run));
    Ok(run.clone())
}

/// List the executors that have registered
#[derive(Parser)]
#[command(name = "executors", after_help = "Example:\n  hotseat executors --node http://app1:7480")]
struct Executors {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

async fn executors(Executors { json, connection }: Executors, _: Cli) -> Result<(), Error> {
    match connection.client()?.get(&["executors"]).send::<Vec<ExecutorStatus>>().await? {
        executors if json => print_json(&executors),
        executors if executors.is_empty() => {
            print("No executor has registered. They do so at /xxl-job-admin, on any node that has executors.token.\n")
        }
        executors => print(tables::executors(&executors)),
    }
}
