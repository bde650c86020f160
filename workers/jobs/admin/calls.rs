//! The calls that the scheduler asks for, and the responses that they bring back.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    TermHandle,
    workers::jobs::{
        job_metrics,
        protocol::{CallError, ExecutorClient, RunRequest},
    },
};

#[derive(Debug)]
pub(super) struct Call {
    pub(super) job: String,
    pub(super) number: i32,
    pub(super) request: ExecutorRequest,
}

#[derive(Debug)]
pub(super) enum ExecutorRequest {
    /// In order, each with the time that it was due.
    Send {
        address: String,
        runs: Vec<(RunRequest, Timestamp)>,
    },
    /// Finds the first that answers, or the first that is idle.
    Probe {
        addresses: Vec<String>,
        must_be_idle: bool,
    },
    Kill {
        address: String,
    },
    /// Asks whether an executor still has any of these runs.
    Check {
        address: String,
        runs: Vec<u64>,
    },
}

#[derive(Debug)]
pub(super) struct ExecutorResponse {
    pub(super) job: String,
    pub(super) event: Event,
}

#[derive(Debug)]
pub(super) enum Event {
    Sent {
        run: u64,
        answer: Result<(), CallError>,
    },
    /// It was marked, but the call ended before its turn.
    Withheld {
        run: u64,
    },
    /// The last event of a `Send`.
    SendEnded,
    Probed {
        found: Option<String>,
        silent: Vec<(String, CallError)>,
        some_were_busy: bool,
    },
    Killed {
        address: String,
        answer: Result<(), CallError>,
    },
    Checked {
        address: String,
        runs: Vec<u64>,
        is_idle: Result<bool, CallError>,
    },
}

impl Call {
    pub(super) async fn make(self, client: Arc<ExecutorClient>, term: TermHandle) -> Vec<ExecutorResponse> {
        let Self { job, number, request } = self;
        let events = match request {
            // The worker is about to be dropped, and its calls with it.
            _ if !term.is_held() => return std::future::pending().await,
            ExecutorRequest::Send { address, runs } => send(&client, &term, &address, runs).await,
            ExecutorRequest::Probe { addresses, must_be_idle } => {
                let probe = probe(&client, addresses, must_be_idle.then_some(number));
                Vec::from_iter(term.until_stopped(probe).await)
            }
            ExecutorRequest::Kill { address } => {
                vec![Event::Killed { answer: client.kill(&address, number).await, address }]
            }
            ExecutorRequest::Check { address, runs } => {
                let is_idle = term.until_stopped(client.is_idle(&address, number)).await;
                Vec::from_iter(is_idle.map(|is_idle| Event::Checked { address, runs, is_idle }))
            }
        };
        events.into_iter().map(|event| ExecutorResponse { job: job.clone(), event }).collect()
    }
}

async fn send(
    client: &ExecutorClient,
    term: &TermHandle,
    address: &str,
    runs: Vec<(RunRequest, Timestamp)>,
) -> Vec<Event> {
    let (mut events, mut answers) = (Vec::new(), true);
    for (request, due) in runs {
        let run = request.log_id;
        if !answers || term.is_stopping() || !term.is_held() {
            events.push(Event::Withheld { run });
            continue;
        }
        let answer = client.run(address, &request).await.inspect(|()| job_metrics::accepted(due));
        answers = matches!(answer, Ok(()) | Err(CallError::Refused(_)));
        events.push(Event::Sent { run, answer });
    }
    events.push(Event::SendEnded);
    events
}

async fn probe(client: &ExecutorClient, addresses: Vec<String>, idle_of: Option<i32>) -> Event {
    let (mut silent, mut some_were_busy) = (Vec::new(), false);
    for address in addresses {
        let will_do = match idle_of {
            Some(job) => client.is_idle(&address, job).await,
            None => client.beat(&address).await.map(|()| true),
        };
        match will_do {
            Ok(true) => return Event::Probed { found: Some(address), silent, some_were_busy },
            Ok(false) => some_were_busy = true,
            Err(error) => silent.push((address, error)),
        }
    }
    Event::Probed { found: None, silent, some_were_busy }
}
