//! The calls to executors that the scheduler asks for, and their responses.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    TermHandle,
    workers::jobs::protocol::{
        CallError, ExecutorClient, RunRequest, Target,
        native::{Delivery, KillRuns, Receipt, StartAnswer, StartRuns},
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
    /// One run, in XXL-JOB's protocol.
    Send { target: Target, run: RunRequest, sent_at: Timestamp },
    /// Runs for a node of this cluster.
    Start { target: Target, runs: StartRuns },
    /// Finds the first that answers, or the first that is idle.
    Probe { targets: Vec<Target>, must_be_idle: bool },
    /// Of these runs on a node of this cluster; or, with none, of all the job's runs on any other executor.
    Kill { target: Target, runs: Vec<Delivery> },
    /// Asks an executor, in XXL-JOB's protocol, whether it still has any of these runs.
    Check { target: Target, runs: Vec<u64> },
    /// Asks a node of this cluster whether it is alive, and repeats the runs that may not have reached it.
    Confirm { target: Target, runs: StartRuns },
}

#[derive(Debug)]
pub(super) struct ExecutorResponse {
    pub(super) job: String,
    pub(super) event: Event,
}

#[derive(Debug)]
pub(super) enum Event {
    /// An error of `Unreachable` proves that the run has not started there, and never will.
    Sent {
        address: String,
        delivery: Delivery,
        answer: Result<(), CallError>,
    },
    /// The last event of a `Send` or a `Start`.
    SendEnded,
    Probed {
        found: Option<String>,
        silent: Vec<(String, CallError)>,
        some_were_busy: bool,
    },
    Killed {
        address: String,
        runs: Vec<Delivery>,
        answer: Result<(), CallError>,
    },
    Checked {
        address: String,
        runs: Vec<u64>,
        is_idle: Result<bool, CallError>,
    },
    Confirmed {
        address: String,
        owner: String,
        is_alive: Result<bool, CallError>,
    },
}

impl Call {
    pub(super) async fn make(self, client: Arc<ExecutorClient>, term: TermHandle) -> Vec<ExecutorResponse> {
        let Self { job, number, request } = self;
        let events = match request {
            // The worker is about to be dropped, and its calls with it.
            _ if !term.is_held() => return std::future::pending().await,
            ExecutorRequest::Send { target, run, sent_at } => {
                let (delivery, answer) = (Delivery { run: run.log_id, sent_at }, client.run(&target, &run).await);
                vec![Event::Sent { address: target.address, delivery, answer }, Event::SendEnded]
            }
            ExecutorRequest::Start { target, runs } => {
                started(&target.address, &runs, client.start_runs(&target, &runs).await)
            }
            ExecutorRequest::Probe { targets, must_be_idle } => {
                Vec::from_iter(term.until_stopped(probe(&client, targets, must_be_idle.then_some(number))).await)
            }
            ExecutorRequest::Kill { target, runs } => {
                let answer = match runs[..] {
                    [] => client.kill(&target, number).await,
                    _ => client.kill_runs(&target, &KillRuns { runs: runs.clone() }).await,
                };
                vec![Event::Killed { address: target.address, runs, answer }]
            }
            ExecutorRequest::Check { target, runs } => {
                let is_idle = term.until_stopped(client.is_idle(&target, number)).await;
                Vec::from_iter(is_idle.map(|is_idle| Event::Checked { address: target.address, runs, is_idle }))
            }
            ExecutorRequest::Confirm { target, runs } => {
                let answer = term.until_stopped(client.start_runs(&target, &runs)).await;
                answer.map(|answer| confirmed(&target.address, &runs, answer)).unwrap_or_default()
            }
        };
        events.into_iter().map(|event| ExecutorResponse { job: job.clone(), event }).collect()
    }
}

pub(super) fn started(address: &str, runs: &StartRuns, answer: Result<StartAnswer, CallError>) -> Vec<Event> {
    let for_all = |error: CallError| sent(address, runs, std::iter::repeat(Err(error)));
    let mut events = match answer {
        Ok(StartAnswer::Receipts(receipts)) => sent(address, runs, receipts.into_iter().map(answer_of)),
        Ok(StartAnswer::OtherProcess) => for_all(CallError::Unreachable("its node has restarted".to_owned())),
        // The call as a whole was turned down, as for a wrong token. That is no fault of the runs.
        Err(CallError::Refused(cause)) => for_all(CallError::Unreachable(cause)),
        Err(error) => for_all(error),
    };
    events.push(Event::SendEnded);
    events
}

/// The failure of a repeat says nothing of the first delivery, so only receipts count.
pub(super) fn confirmed(address: &str, runs: &StartRuns, answer: Result<StartAnswer, CallError>) -> Vec<Event> {
    let (mut events, is_alive) = match answer {
        Ok(StartAnswer::Receipts(receipts)) => (sent(address, runs, receipts.into_iter().map(answer_of)), Ok(true)),
        Ok(StartAnswer::OtherProcess) => (Vec::new(), Ok(false)),
        Err(error) => (Vec::new(), Err(error)),
    };
    events.insert(0, Event::Confirmed { address: address.to_owned(), owner: runs.owner.clone(), is_alive });
    events
}

fn sent(address: &str, runs: &StartRuns, answers: impl Iterator<Item = Result<(), CallError>>) -> Vec<Event> {
    let answered = runs.runs.iter().zip(answers);
    answered.map(|(run, answer)| Event::Sent { address: address.to_owned(), delivery: run.delivery, answer }).collect()
}

fn answer_of(receipt: Receipt) -> Result<(), CallError> {
    match receipt {
        Receipt::Started => Ok(()),
        Receipt::Declined(cause) => Err(CallError::Unreachable(cause)),
        Receipt::Refused(cause) => Err(CallError::Refused(cause)),
    }
}

async fn probe(client: &ExecutorClient, targets: Vec<Target>, idle_of: Option<i32>) -> Event {
    let (mut silent, mut some_were_busy) = (Vec::new(), false);
    for target in targets {
        let will_do = match idle_of {
            Some(job) => client.is_idle(&target, job).await,
            None => client.beat(&target).await.map(|()| true),
        };
        match will_do {
            Ok(true) => return Event::Probed { found: Some(target.address), silent, some_were_busy },
            Ok(false) => some_were_busy = true,
            Err(error) => silent.push((target.address, error)),
        }
    }
    Event::Probed { found: None, silent, some_were_busy }
}
