//! The scheduler in a world of its own: a map for a store, a clock that the test moves, and executors that it plays.

mod guarantees;
mod random;

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};

use super::*;
use crate::{
    store::{LARGEST_TRANSACTION, Op},
    workers::jobs::{
        admin::calls::{Call, Event, ExecutorRequest},
        layout::RUNS,
        protocol::{CallError, RunRequest},
        registration::Registration,
        run::State,
    },
};

const LIMITS: Limits = Limits { heartbeat: Duration::from_secs(30), expiry: Duration::from_secs(90), history: 30_000 };

struct World {
    scheduler: Scheduler,
    limits: Limits,
    now: Timestamp,
    store: BTreeMap<String, Vec<u8>>,
    jobs: BTreeMap<String, (Value, u64, Timestamp)>,
    /// When each last registered.
    executors: BTreeMap<String, Timestamp>,
    /// Those that neither register nor answer.
    dead: Vec<String>,
    calls: VecDeque<Call>,
    /// Every run that reached an executor.
    received: Vec<(String, RunRequest)>,
    /// Those of them that the executor still has.
    held: Vec<u64>,
}

impl World {
    fn new(executors: usize, job: Value) -> Self {
        let now: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        let mut world = Self {
            scheduler: Scheduler::new(Arc::default(), LIMITS, now),
            limits: LIMITS,
            now,
            store: BTreeMap::from([(RUNS.to_owned(), Vec::new())]),
            jobs: BTreeMap::new(),
            executors: (0..executors).map(|number| (format!("e{number}"), now)).collect(),
            dead: Vec::new(),
            calls: VecDeque::new(),
            received: Vec::new(),
            held: Vec::new(),
        };
        world.define("job", job);
        world.pass(0);
        world
    }

    fn define(&mut self, name: &str, mut job: Value) {
        (job["app"], job["handler"]) = (json!("app"), json!("handler"));
        let revision = self.jobs.get(name).map_or(1, |(_, revision, _)| revision + 1);
        self.scheduler.define_one(name, Ok(serde_json::from_value(job.clone()).unwrap()), revision, self.now);
        self.jobs.insert(name.to_owned(), (job, revision, self.now));
    }

    /// A new admin, which knows only what is stored, takes over `seconds` later.
    fn fail_over(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.calls.clear();
        self.scheduler = Scheduler::new(self.scheduler.context.ids.clone(), self.limits, self.now);
        for (name, cursor) in children(&self.store, RUNS) {
            self.scheduler.load(name, cursor, children(&self.store, &layout::job(name)));
        }
        for (name, (job, revision, written_at)) in &self.jobs {
            self.scheduler.define_one(name, Ok(serde_json::from_value(job.clone()).unwrap()), *revision, *written_at);
        }
        self.heartbeats();
    }

    fn heartbeats(&mut self) {
        self.executors
            .iter_mut()
            .filter(|(address, _)| !self.dead.contains(address))
            .for_each(|(_, seen)| *seen = self.now);
        let registration = |address: &String| Registration { app: "app".to_owned(), address: address.clone() };
        self.scheduler
            .context
            .executors
            .replace(self.executors.iter().map(|(address, seen)| (registration(address), *seen)));
    }

    /// Applies the scheduler's writes as strictly as the store would.
    fn commit(&mut self) {
        let changes = self.scheduler.take_changes();
        assert!(changes.ops().iter().map(Op::size).sum::<usize>() < LARGEST_TRANSACTION - 20_000);
        for (path, write) in changes.writes {
            assert_eq!(self.store.contains_key(&path), !matches!(write, Write::Create(_)), "{path}");
            match write {
                Write::Create(data) | Write::Set(data) => self.store.insert(path, data),
                Write::Delete => self.store.remove(&path),
            };
        }
        self.calls.extend(changes.calls);
    }

    fn round(&mut self) {
        self.scheduler.set_time(self.now);
        self.scheduler.step(true);
        self.commit();
    }

    /// Runs rounds and answers calls until nothing more is due.
    fn settle(&mut self) {
        for _ in 0..10_000 {
            self.round();
            if self.calls.is_empty() && !self.scheduler.idle_for(self.now).is_zero() {
                return;
            }
            while self.answer(Ok(())) {}
        }
        panic!("the scheduler never comes to rest");
    }

    fn pass(&mut self, seconds: u64) {
        for second in 0..=seconds {
            self.now += Duration::from_secs(second.min(1));
            self.heartbeats();
            self.settle();
        }
    }

    /// Makes the oldest call, if there is one. A live executor gives `answer` to a run or a kill.
    fn answer(&mut self, answer: Result<(), CallError>) -> bool {
        let Some(Call { job, number, request }) = self.calls.pop_front() else { return false };
        let gone = || CallError::Unreachable("connection refused".to_owned());
        let events = match request {
            ExecutorRequest::Send { address, runs } => {
                let answer = if self.dead.contains(&address) { Err(gone()) } else { answer };
                let mut events = Vec::new();
                for (request, _) in runs {
                    events.push(Event::Sent { run: request.log_id, answer: answer.clone() });
                    if matches!(answer, Ok(()) | Err(CallError::Unanswered(_))) {
                        self.held.push(request.log_id);
                        self.received.push((address.clone(), request));
                    }
                }
                events.into_iter().chain([Event::SendEnded]).collect()
            }
            ExecutorRequest::Probe { addresses, must_be_idle } => {
                let (dead, alive): (Vec<_>, Vec<_>) =
                    addresses.into_iter().partition(|address| self.dead.contains(address));
                let found =
                    alive.iter().find(|address| !must_be_idle || self.runs_on(address, number).is_empty()).cloned();
                let silent = dead.into_iter().map(|address| (address, gone())).collect();
                vec![Event::Probed { found, silent, some_were_busy: !alive.is_empty() }]
            }
            ExecutorRequest::Kill { address } => {
                let (answer, to_kill) =
                    (if self.dead.contains(&address) { Err(gone()) } else { answer }, self.runs_on(&address, number));
                self.held.retain(|id| answer.is_err() || !to_kill.contains(id));
                vec![Event::Killed { address, answer }]
            }
            ExecutorRequest::Check { address, runs } => {
                let is_idle = if self.dead.contains(&address) {
                    Err(gone())
                } else {
                    Ok(self.runs_on(&address, number).is_empty())
                };
                vec![Event::Checked { address, runs, is_idle }]
            }
        };
        for event in events {
            self.make_room();
            self.scheduler.handle_response(ExecutorResponse { job: job.clone(), event });
        }
        true
    }

    fn runs_on(&self, address: &str, job: i32) -> Vec<u64> {
        let received = self.received.iter().filter(|(at, request)| at == address && request.job_id == job);
        received.map(|(_, request)| request.log_id).filter(|id| self.held.contains(id)).collect()
    }

    fn make_room(&mut self) {
        if !self.scheduler.has_room() {
            self.commit();
        }
    }

    fn post(&mut self, message: &Message) {
        self.make_room();
        while !self.scheduler.apply_message(message) {
            self.commit();
        }
    }

    fn post_trigger(&mut self, job: &str, param: &str) -> u64 {
        let id = self.scheduler.context.next_id();
        self.post(&Message::Trigger(Box::new(Run::new(id, job, Cause::Trigger, param, self.now))));
        id
    }

    fn trigger(&mut self) -> u64 {
        let id = self.post_trigger("job", "");
        self.settle();
        id
    }

    fn post_result(&mut self, run: u64, state: State) {
        self.held.retain(|id| *id != run);
        self.post(&Message::Callback { run, state, message: None });
    }

    fn finish(&mut self, run: u64, state: State) {
        self.post_result(run, state);
        self.settle();
    }

    fn runs(&self, job: &str) -> Vec<Run> {
        children(&self.store, &layout::job(job)).map(|(_, data)| serde_json::from_slice(data).unwrap()).collect()
    }

    fn states(&self) -> Vec<State> {
        self.runs("job").iter().map(|run| run.state).collect()
    }

    fn addresses(&self) -> Vec<&str> {
        self.received.iter().map(|(address, _)| address.as_str()).collect()
    }
}

fn children<'a>(
    store: &'a BTreeMap<String, Vec<u8>>,
    parent: &str,
) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
    let prefix = format!("{parent}/");
    let below = store.iter().filter_map(move |(path, data)| Some((path.strip_prefix(&prefix)?, data.as_slice())));
    below.filter(|(name, _)| !name.contains('/'))
}
