//! A typed job that a program enqueues and runs. Start it with `executors.token` set, and post an address to
//! `/api/sign-up`.

use std::{process::ExitCode, sync::Mutex};

use hotseat::{
    ApiError, App, Extension, Node, Registry,
    axum::{Json, Router, extract::State, routing::post},
    workers::jobs::{HandlerError, JobArgs, NodeJobs, RunContext, Triggered, days, jobs, minutes},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Serialize, Deserialize)]
struct Email {
    to: String,
    subject: String,
}

impl JobArgs for Email {
    const JOB: &'static str = "email";

    fn definition() -> Value {
        json!({ "concurrency": 50, "retries": 5 })
    }
}

/// Stands in for a connection pool, or whatever else handlers share.
#[derive(Default)]
struct Outbox(Mutex<Vec<Email>>);

async fn send(run: RunContext, mail: Email) -> Result<(), HandlerError> {
    run.log(format_args!("sending {:?} to {}, attempt {}, key {:?}", mail.subject, mail.to, run.attempt(), run.key()));
    run.state::<Outbox>()?.0.lock().map_err(|error| error.to_string())?.push(mail);
    Ok(())
}

/// Sends a welcome in ten minutes, and only once however often someone signs up this week.
async fn sign_up(State(node): State<Node>, Json(to): Json<String>) -> Result<Json<Triggered>, ApiError> {
    let mail = Email { to, subject: "Welcome".to_owned() };
    node.jobs().enqueue(&mail).after(minutes(10)).unique(&mail.to, days(7)).await.map(Json)
}

struct Shop;

impl Extension for Shop {
    fn register(&self, registry: &mut Registry) {
        registry.api(Router::new().route("/sign-up", post(sign_up)));
    }
}

fn main() -> ExitCode {
    App::new().with(jobs().state(Outbox::default()).typed(send)).with(Shop).main()
}
