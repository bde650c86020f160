//! The scheduler in a world of its own: a map for a store, a clock that the test moves, and executors that it plays.

mod flows;
mod guarantees;
mod nodes;
mod random;

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde_json::{Value, json};

use super::*;
use crate::{
    store::{LARGEST_TRANSACTION, Op},
    workers::jobs::{
        admin::calls::{Call, Event, ExecutorRequest, confirmed, started},
        protocol::{
            CallError,
            native::{Delivery, Receipt, StartAnswer, StartRuns},
        },
        registration::Registration,
        run::{Cause, State},
        znodes::RUNS,
    },
};

const LIMITS: Limits = Limits {
    heartbeat: Duration::from_secs(30),
    expiry: Duration::from_secs(90),
    history: 30_000,
    open_runs_of_a_job: 1_000,
    open_runs: MOST_OPEN,
};

struct Received {
    address: String,
    job: i32,
    run: u64,
    shard: (u32, u32),
}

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
    /// The process of each executor that is a node of the cluster.
    job_of_run: BTreeMap<String, String>,
    draining: Vec<String>,
    /// By process.
    receipts: HashMap<(String, Delivery), Receipt>,
    /// Every run that an executor took.
    received: Vec<Received>,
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
            store: BTreeMap::from([RUNS, FULL].map(|path| (path.to_owned(), Vec::new()))),
            jobs: BTreeMap::new(),
            executors: (0..executors).map(|number| (format!("e{number}"), now)).collect(),
            dead: Vec::new(),
            job_of_run: BTreeMap::new(),
            draining: Vec::new(),
            receipts: HashMap::new(),
            calls: VecDeque::new(),
            received: Vec::new(),
            held: Vec::new(),
        };
        world.define("job", job);
        world.pass(0);
        world
    }

    fn of_nodes(executors: usize, job: Value) -> Self {
        let mut world = Self::new(executors, job);
        world.job_of_run = world.executors.keys().map(|address| (address.clone(), address.clone())).collect();
        world.heartbeats();
        world
    }

    /// Another process takes a node's address, and the runs of the last die unreported.
    fn restart(&mut self, address: &str) {
        self.job_of_run.entry(address.to_owned()).and_modify(|owner| owner.push('+'));
        self.held.retain(|id| !self.received.iter().any(|it| it.run == *id && it.address == address));
        self.heartbeats();
    }

    fn define(&mut self, name: &str, mut job: Value) {
        (job["app"], job["handler"]) = (json!("app"), json!("handler"));
        let revision = self.jobs.get(name).map_or(1, |(_, revision, _)| revision + 1);
        self.scheduler.define_one(name, Ok(serde_json::from_value(job.clone()).unwrap()), revision, self.now);
        self.jobs.insert(name.to_owned(), (job, revision, self.now));
        self.scheduler.plan_flows();
    }

    /// A new admin, which knows only what is stored, takes over `seconds` later.
    fn fail_over(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.calls.clear();
        self.scheduler = Scheduler::new(self.scheduler.context.ids.clone(), self.limits, self.now);
        for (name, cursor) in children(&self.store, RUNS) {
            self.scheduler.load(name, cursor, children(&self.store, &znodes::job(name)));
        }
        for (name, (job, revision, written_at)) in &self.jobs {
            self.scheduler.define_one(name, Ok(serde_json::from_value(job.clone()).unwrap()), *revision, *written_at);
        }
        self.scheduler.plan_flows();
        self.heartbeats();
    }

    fn heartbeats(&mut self) {
        self.executors
            .iter_mut()
            .filter(|(address, _)| !self.dead.contains(address))
            .for_each(|(_, seen)| *seen = self.now);
        let registrations = self.executors.iter().map(|(address, seen)| {
            let owner = self.job_of_run.get(address).cloned();
            (
                Registration {
                    app: "app".to_owned(),
                    address: address.clone(),
                    owner,
                    handlers: Vec::new(),
                    is_busy: false,
                },
                *seen,
            )
        });
        let nodes =
            self.job_of_run.iter().filter(|(address, _)| !self.dead.contains(address)).map(|(address, owner)| {
                NodeInfo {
                    name: address.clone(),
                    owner: owner.clone(),
                    url: address.clone(),
                    version: String::new(),
                    protocol: 1,
                    groups: Vec::new(),
                    draining: false,
                }
            });
        self.scheduler.set_time(self.now);
        self.scheduler.set_executors(registrations, nodes.collect());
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
            ExecutorRequest::Send { target, run, sent_at } => {
                let (address, shard) = (target.address, (run.broadcast_index, run.broadcast_total));
                let answer = if self.dead.contains(&address) { Err(gone()) } else { answer };
                if matches!(answer, Ok(()) | Err(CallError::Unanswered(_))) {
                    self.take(Received { address: address.clone(), job: number, run: run.log_id, shard });
                }
                vec![Event::Sent { address, delivery: Delivery { run: run.log_id, sent_at }, answer }, Event::SendEnded]
            }
            ExecutorRequest::Start { target, runs } => {
                started(&target.address, &runs, self.start(&target.address, &runs, answer))
            }
            ExecutorRequest::Confirm { target, runs } => {
                confirmed(&target.address, &runs, self.start(&target.address, &runs, answer))
            }
            ExecutorRequest::Probe { targets, must_be_idle } => {
                let addresses = targets.into_iter().map(|target| target.address);
                let (dead, alive): (Vec<_>, Vec<_>) =
                    addresses.partition(|it| self.dead.contains(it) || self.draining.contains(it));
                let found =
                    alive.iter().find(|address| !must_be_idle || self.runs_on(address, number).is_empty()).cloned();
                let silent = dead.into_iter().map(|address| (address, gone())).collect();
                vec![Event::Probed { found, silent, some_were_busy: !alive.is_empty() }]
            }
            ExecutorRequest::Kill { target, runs } => {
                let answer = if self.dead.contains(&target.address) { Err(gone()) } else { answer };
                let mut killed = self.runs_on(&target.address, number);
                killed.retain(|id| answer.is_ok() && (runs.is_empty() || runs.iter().any(|it| it.run == *id)));
                self.held.retain(|id| !killed.contains(id));
                vec![Event::Killed { address: target.address, runs, answer }]
            }
            ExecutorRequest::Check { target, runs } => {
                let is_idle = Ok(self.runs_on(&target.address, number).is_empty());
                let is_idle = if self.dead.contains(&target.address) { Err(gone()) } else { is_idle };
                vec![Event::Checked { address: target.address, runs, is_idle }]
            }
        };
        for event in events {
            self.make_room();
            self.scheduler.handle_response(ExecutorResponse { job: job.clone(), event });
        }
        true
    }

    /// What a node does with runs. It acts before an answer is lost.
    fn start(
        &mut self,
        address: &str,
        runs: &StartRuns,
        answer: Result<(), CallError>,
    ) -> Result<StartAnswer, CallError> {
        if self.dead.iter().any(|dead| dead == address) {
            return Err(CallError::Unreachable("connection refused".to_owned()));
        } else if self.job_of_run[address] != runs.owner {
            return Ok(StartAnswer::OtherProcess);
        } else if let Err(refusal @ CallError::Refused(_)) = answer {
            return Err(refusal);
        }
        let mut receipts = Vec::new();
        for run in &runs.runs {
            let key = (runs.owner.clone(), run.delivery);
            if self.draining.iter().any(|draining| draining == address) {
                self.receipts.entry(key.clone()).or_insert(Receipt::Declined("draining".to_owned()));
            } else if !self.receipts.contains_key(&key) {
                self.receipts.insert(key.clone(), Receipt::Started);
                self.take(Received {
                    address: address.to_owned(),
                    job: runs.job_id,
                    run: run.delivery.run,
                    shard: run.shard,
                });
            }
            receipts.push(self.receipts[&key].clone());
        }
        answer.map(|()| StartAnswer::Receipts(receipts))
    }

    fn take(&mut self, received: Received) {
        self.held.push(received.run);
        self.received.push(received);
    }

    fn runs_on(&self, address: &str, job: i32) -> Vec<u64> {
        let received = self.received.iter().filter(|it| it.address == address && it.job == job);
        received.map(|it| it.run).filter(|id| self.held.contains(id)).collect()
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
        children(&self.store, &znodes::job(job)).map(|(_, data)| serde_json::from_slice(data).unwrap()).collect()
    }

    fn states(&self) -> Vec<State> {
        self.runs("job").iter().map(|run| run.state).collect()
    }

    fn addresses(&self) -> Vec<&str> {
        self.received.iter().map(|received| received.address.as_str()).collect()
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
