//! Sending runs to executors, and what comes of it.
//!
//! An executor is sent only the runs that it can start at once. The rest wait here, where no executor's crash, stop or
//! drain can cost them anything.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{SchedulerContext, job_state::JobState, routing::Router};
use crate::{
    shorten,
    workers::jobs::{
        admin::calls::ExecutorRequest,
        graph::MOST_JOBS_IN_A_FLOW,
        job::{Job, Routing},
        protocol::{
            BEAN, BlockStrategy, CallError, RunRequest, Target,
            native::{Delivery, RunDetails, StartRuns},
        },
        run::{BYTES_KEPT, Cause, Run, Shard, State},
        znodes::to_json,
    },
};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// All shards are stored in one transaction.
const LARGEST_BROADCAST: usize = 512 << 10;
/// What a shard takes in it, beside its parameter and its flow.
const SHARD_SIZE: usize = 1 << 10;
/// Only the front of a long queue is told why it waits.
const MOST_TOLD: usize = 1_000;

#[derive(Default)]
pub(super) struct Dispatcher {
    router: Router,
    /// What the last probe found.
    probed: Option<String>,
    /// When to probe again, after one that found nothing; and why, unless the executors were only busy.
    pause: Option<(Timestamp, Option<String>)>,
    /// Shards whose own executor could not be reached.
    rerouted: HashSet<u64>,
}

impl Dispatcher {
    /// An executor that was busy may now be free.
    pub(super) fn on_ended(&mut self, id: u64) {
        self.pause.take_if(|(_, obstacle)| obstacle.is_none());
        self.rerouted.remove(&id);
    }

    pub(super) fn resume(&mut self) {
        self.pause = None;
    }
}

impl JobState {
    pub(super) fn dispatch(&mut self, job: &Job, context: &mut SchedulerContext) {
        if self.calls > 0 || !context.has_room() {
            return;
        }
        let probed = self.dispatcher.probed.take();
        if self.open.ready.is_empty() {
            return;
        }
        let available = context.executors.available(&job.app, &job.handler, context.now, context.limits.expiry);
        if available.is_empty() {
            self.wake(context.now + LOOK_AGAIN_AFTER);
            return self.await_executor(job, &format!("no executor of `{}` is available", job.app), context);
        }
        let reachable = available.iter().filter(|address| !context.executors.is_unreachable(address));
        let reachable: Vec<_> = reachable.cloned().collect();
        let always_probes = matches!(job.routing, Routing::Failover | Routing::BusyOver);
        let candidates = match probed {
            Some(found) if always_probes && available.contains(&found) => vec![found],
            _ if reachable.is_empty() => return self.probe(job, available, context),
            _ if always_probes => return self.probe(job, reachable, context),
            _ => reachable,
        };
        self.send(job, &available, &candidates, context);
    }

    /// Runs wait for a node of this cluster however long it takes, except for firings that a later one has overtaken.
    /// Any other executor registers within a heartbeat if it is alive, so a run waits that long for one.
    fn await_executor(&mut self, job: &Job, cause: &str, context: &mut SchedulerContext) {
        let (cause, heartbeat) = (shorten(cause, BYTES_KEPT), context.limits.heartbeat);
        let ready = self.open.ready.iter().copied();
        if !context.executors.is_served_by_nodes(&job.app) {
            return self.block(&ready.collect::<Vec<_>>(), &cause, Some((heartbeat, State::Failed)), context);
        }
        let front: Vec<_> = ready.take(MOST_TOLD).collect();
        let is_firing = |run: &Run| matches!(run.cause, Cause::Schedule | Cause::Misfire) && run.origin == run.id;
        let is_whole_firing = |id: &u64| self.open.get(*id).is_some_and(|run| is_firing(run) && run.shard.is_none());
        let mut overtaken: Vec<_> = front.iter().copied().filter(is_whole_firing).collect();
        overtaken.pop();
        self.block(&front, &cause, None, context);
        self.block(&overtaken, &cause, Some((heartbeat, State::Misfired)), context);
    }

    fn probe(&mut self, job: &Job, addresses: Vec<String>, context: &mut SchedulerContext) {
        let Some((until, obstacle)) = self.dispatcher.pause.clone().filter(|(until, _)| *until > context.now) else {
            let targets = addresses.into_iter().map(|address| Target { address, app: job.app.clone() }).collect();
            return self
                .call(ExecutorRequest::Probe { targets, must_be_idle: job.routing == Routing::BusyOver }, context);
        };
        self.wake(until);
        if let Some(obstacle) = obstacle {
            self.await_executor(job, &obstacle, context);
        }
    }

    pub(super) fn on_probed(
        &mut self,
        found: Option<String>,
        silent: &[(String, CallError)],
        some_were_busy: bool,
        context: &mut SchedulerContext,
    ) {
        silent.iter().for_each(|(address, _)| context.executors.mark_unreachable(address));
        found.iter().for_each(|address| context.executors.mark_reachable(address));
        let obstacle = silent.first().filter(|_| !some_were_busy).map(|(address, error)| format!("{address} {error}"));
        if some_were_busy {
            self.blocked_since.clear();
        }
        self.dispatcher.pause = found.is_none().then_some((context.now + LOOK_AGAIN_AFTER, obstacle));
        self.dispatcher.probed = found;
    }

    fn send(&mut self, job: &Job, available: &[String], candidates: &[String], context: &mut SchedulerContext) {
        self.blocked_since.clear();
        let (mut batches, mut full, now) = (BTreeMap::<&str, Vec<u64>>::new(), BTreeSet::new(), context.now);
        let free_slots = |address: &str| {
            let slots = if context.executors.owner(&job.app, address).is_some() { job.concurrency() } else { 1 };
            slots.saturating_sub(self.queues.get(address).map_or(0, |queue| queue.slots_taken()))
        };
        let free: HashMap<_, _> = available.iter().map(|address| (address.as_str(), free_slots(address))).collect();
        while let Some((id, destination)) = self.open.next_ready(&full).filter(|_| context.has_room()) {
            let has_room = |address: &str| batches.get(address).map_or(0, Vec::len) < free[address];
            if !candidates.iter().any(|address| has_room(address)) {
                break;
            }
            let address = match &destination {
                // Shards count against the limits too, so it waits whole until earlier ones have ended.
                None if job.routing == Routing::Broadcast && self.open.shards > 0 && self.is_full(context) => None,
                None if job.routing == Routing::Broadcast => {
                    self.split(id, available, context);
                    continue;
                }
                None => self.dispatcher.router.choose(&self.name, job.routing, candidates, has_room),
                Some((index, meant)) => {
                    let among = if self.dispatcher.rerouted.contains(&id) { candidates } else { available };
                    let own = among.iter().find(|address| Some(*address) == meant.as_ref());
                    own.or(among.get(*index as usize % among.len())).filter(|address| has_room(address))
                }
            };
            let Some(address) = address else {
                full.insert(destination);
                continue;
            };
            let owner = context.executors.owner(&job.app, address).map(str::to_owned);
            self.queue(address, context).enter(id, owner.is_some());
            self.edit(id, context, |run| {
                (run.state, run.executor, run.sent_at) = (State::Sending, Some(address.clone()), Some(now));
                (run.app, run.owner, run.message) = (owner.is_none().then(|| job.app.clone()), owner, None);
            });
            batches.entry(address.as_str()).or_default().push(id);
            if job.routing == Routing::BusyOver {
                break;
            }
        }
        for (address, ids) in batches {
            let target = Target { address: address.to_owned(), app: job.app.clone() };
            let request = match (context.executors.owner(&job.app, address), self.open.get(ids[0])) {
                (None, Some(run)) => {
                    ExecutorRequest::Send { target, run: xxl_request(job, self.cursor.number, run, now), sent_at: now }
                }
                (owner, _) => {
                    ExecutorRequest::Start { target, runs: self.start_request(owner.unwrap_or_default(), &ids) }
                }
            };
            self.call(request, context);
        }
        // Otherwise a probe would follow at once, and find the same full executor.
        self.dispatcher.pause = (self.calls == 0).then_some((now + LOOK_AGAIN_AFTER, None));
        if self.calls == 0 {
            self.wake(now + LOOK_AGAIN_AFTER);
        }
    }

    pub(super) fn start_request(&self, owner: &str, ids: &[u64]) -> StartRuns {
        let details = |run: &Run| RunDetails {
            delivery: delivery_of(run),
            param: run.param.clone(),
            shard: run.shard.map_or((0, 1), |Shard { index, total }| (index, total)),
            attempt: run.attempt,
            key: run.key.clone(),
            scheduled_for: run.scheduled_for,
        };
        let job = self.definition.job();
        StartRuns {
            owner: owner.to_owned(),
            job: self.name.clone(),
            job_id: self.cursor.number,
            handler: job.map(|job| job.handler.clone()).unwrap_or_default(),
            timeout: job.and_then(|job| job.timeout),
            runs: ids.iter().filter_map(|id| self.open.get(*id)).map(details).collect(),
        }
    }

    /// Each shard names its executor now, since others may come or go while it waits for that one.
    fn split(&mut self, id: u64, addresses: &[String], context: &mut SchedulerContext) {
        let executors = addresses.len();
        let Some(whole) = self.open.get(id).cloned() else { return };
        let links = whole.flow.as_ref().map_or(0, |first| to_json(&(first, &whole.after, &whole.next)).len());
        let param = to_json(&whole.param).len();
        // A shard's failure rewrites the other shards, and the rest of its flow with them.
        let flow = if whole.next.is_empty() { 0 } else { MOST_JOBS_IN_A_FLOW * param };
        let most = LARGEST_BROADCAST.saturating_sub(flow) / (SHARD_SIZE + param + links);
        let Some(total) = u32::try_from(executors).ok().filter(|_| executors <= most) else {
            let limit = format!("with this parameter a broadcast reaches at most {most} executors, not {executors}");
            return self.end(id, State::Failed, Some(limit), context);
        };
        let mut followers = Vec::new();
        for (index, address) in (0..).zip(addresses).skip(1) {
            let shard = Run {
                shard: Some(Shard { index, total }),
                shard_of: Some(address.clone()),
                ..whole.follower(context.id_after(id), context.now)
            };
            followers.push(shard.id);
            self.add(shard, context);
        }
        self.edit(id, context, |run| {
            (run.shard, run.shard_of) = (Some(Shard { index: 0, total }), addresses.first().cloned());
            run.followers = followers;
        });
    }

    pub(super) fn on_sent(
        &mut self,
        address: &str,
        delivery: Delivery,
        answer: Result<(), CallError>,
        context: &mut SchedulerContext,
    ) {
        // Its callback may have come first, or an earlier answer may have sent it elsewhere.
        let is_awaited = |run: &&Run| matches!(run.state, State::Sending | State::Unknown);
        let is_meant = |run: &&Run| delivery_of(run) == delivery && run.executor.as_deref() == Some(address);
        let Some(run) = self.open.get(delivery.run).filter(is_awaited).filter(is_meant) else { return };
        let id = run.id;
        let Err(error) = answer else {
            context.changes.accepted.push(run.due());
            self.queue(address, context).set_confirmed(id, true);
            return self.edit(id, context, |run| (run.state, run.message) = (State::Running, None));
        };
        let message = Some(shorten(&format!("{address} {error}"), BYTES_KEPT));
        match error {
            CallError::Refused(_) => self.end(id, State::Failed, message, context),
            CallError::Unanswered(_) => {
                context.executors.mark_unreachable(address);
                self.queue(address, context).set_confirmed(id, false);
                self.edit(id, context, |run| (run.state, run.message) = (State::Unknown, message));
            }
            CallError::Unreachable(_) => {
                context.executors.mark_unreachable(address);
                // An executor that answers probes but turns runs down must not be called in a tight loop.
                self.dispatcher.pause = Some((context.now + LOOK_AGAIN_AFTER, message.clone()));
                self.dispatcher.rerouted.insert(id);
                self.requeue(id, message, context);
            }
        }
    }

    /// A node has stopped in order, and every result of it has been applied. So the runs that it never confirmed have not
    /// started. Returns whether there was room for all.
    pub(super) fn on_node_stopped(&mut self, owner: &str, context: &mut SchedulerContext) -> bool {
        let sent = self.queues.values().flat_map(|queue| &queue.runs).filter_map(|sent| self.open.get(sent.id));
        let unstarted = sent.filter(|run| run.state != State::Running && run.owner.as_deref() == Some(owner));
        for id in unstarted.map(|run| run.id).collect::<Vec<_>>() {
            if !context.has_room() {
                return false;
            }
            self.requeue(id, None, context);
            self.wake(context.now);
        }
        true
    }

    /// Takes back a run that is known not to have started.
    fn requeue(&mut self, id: u64, message: Option<String>, context: &mut SchedulerContext) {
        let Some(run) = self.open.get(id).cloned() else { return };
        self.leave_queue(&run);
        self.edit(id, context, |run| {
            (run.state, run.message) = (State::Queued, message);
            (run.executor, run.owner, run.app, run.sent_at) = (None, None, None, None);
        });
        if run.killing.is_some() {
            self.end(id, State::Killed, run.killing, context);
        }
    }
}

pub(super) fn delivery_of(run: &Run) -> Delivery {
    Delivery { run: run.id, sent_at: run.sent_at.unwrap_or_default() }
}

fn xxl_request(job: &Job, number: i32, run: &Run, now: Timestamp) -> RunRequest {
    let Shard { index, total } = run.shard.unwrap_or(Shard { index: 0, total: 1 });
    let seconds = job.timeout.map_or(0, |timeout| timeout.as_millis().div_ceil(1_000));
    RunRequest {
        job_id: number,
        log_id: run.id,
        executor_handler: Some(job.handler.clone()),
        executor_params: Some(run.param.clone()),
        // The admin applies the overlap policy itself, so that it holds across executors.
        executor_block_strategy: Some(BlockStrategy::SerialExecution),
        executor_timeout: i32::try_from(seconds).unwrap_or(i32::MAX).cast_unsigned(),
        log_date_time: now.as_millisecond(),
        glue_type: Some(BEAN.to_owned()),
        glue_source: Some(String::new()),
        glue_updatetime: 0,
        broadcast_index: index,
        broadcast_total: total,
    }
}
