//! Choosing an executor for each run, and what comes of sending it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use super::{SchedulerContext, in_flight::ExecutorQueue, job_state::JobState};
use crate::workers::{
    jobs::{
        admin::calls::ExecutorRequest,
        job::{Job, Routing},
        layout::to_json,
        protocol::{BEAN, BlockStrategy, CallError, RunRequest},
        run::{BYTES_KEPT, Run, Shard, State},
    },
    text::shorten,
};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// All shards are stored in one transaction.
const LARGEST_BROADCAST: usize = 512 << 10;
/// What a shard takes in it, beside its parameter.
const SHARD_SIZE: usize = 1 << 10;

#[derive(Default)]
pub(super) struct Dispatcher {
    turn: usize,
    /// What the last probe found.
    probed: Option<String>,
    /// When to probe again, after one that found nothing; and why, unless the executors were only busy.
    rest: Option<(Timestamp, Option<String>)>,
}

impl Dispatcher {
    /// A run has ended, so an executor that was busy may be free.
    pub(super) fn resume(&mut self) {
        self.rest.take_if(|(_, obstacle)| obstacle.is_none());
    }
}

impl JobState {
    pub(super) fn dispatch(&mut self, job: &Job, context: &mut SchedulerContext) {
        if self.calls > 0 {
            return;
        }
        let (now, probed) = (context.now, self.dispatcher.probed.take());
        let queued = self.open.values().map(|open| &open.run).filter(|run| run.state == State::Queued && run.admitted);
        let (ready, later): (Vec<_>, Vec<_>) = queued.partition(|run| run.not_before.is_none_or(|time| time <= now));
        let (ready, next): (Vec<_>, _) =
            (ready.iter().map(|run| run.id).collect(), later.iter().map(|run| run.due()).min());
        self.wake(next.unwrap_or(Timestamp::MAX));
        if ready.is_empty() {
            return;
        }

        let available = context.executors.available(&job.app, now, context.limits.expiry);
        let sound: Vec<_> =
            available.iter().filter(|address| !context.executors.is_unreachable(address)).cloned().collect();
        if available.is_empty() {
            self.wake(now + LOOK_AGAIN_AFTER);
            return self.await_executor(&ready, &format!("no executor of `{}` is available", job.app), context);
        }
        let always_probes = matches!(job.routing, Routing::Failover | Routing::BusyOver);
        let candidates = match probed {
            Some(found) if always_probes => vec![found],
            _ if sound.is_empty() => return self.probe(job, &ready, available, context),
            _ if always_probes => return self.probe(job, &ready, sound, context),
            _ => sound,
        };
        self.send(job, &ready, &available, &candidates, context);
    }

    /// Every live executor registers within a heartbeat, so a run waits that long for one.
    fn await_executor(&mut self, ids: &[u64], cause: &str, context: &mut SchedulerContext) {
        self.block(ids, context.limits.heartbeat, State::Failed, &shorten(cause, BYTES_KEPT), context);
    }

    fn unblock(&mut self) {
        self.open.values_mut().for_each(|open| open.blocked_since = None);
    }

    fn probe(&mut self, job: &Job, ready: &[u64], addresses: Vec<String>, context: &mut SchedulerContext) {
        let Some((until, obstacle)) = self.dispatcher.rest.clone().filter(|(until, _)| *until > context.now) else {
            return self
                .call(ExecutorRequest::Probe { addresses, must_be_idle: job.routing == Routing::BusyOver }, context);
        };
        self.wake(until);
        if let Some(obstacle) = obstacle {
            self.await_executor(ready, &obstacle, context);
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
            self.unblock();
        }
        self.dispatcher.rest = found.is_none().then_some((context.now + LOOK_AGAIN_AFTER, obstacle));
        self.dispatcher.probed = found;
    }

    fn send(
        &mut self,
        job: &Job,
        ready: &[u64],
        available: &[String],
        candidates: &[String],
        context: &mut SchedulerContext,
    ) {
        self.unblock();
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        let mut has_shards = self.open.values().any(|open| open.run.shard.is_some());
        for &id in ready {
            let Some(open) = self.open.get(&id).filter(|_| context.changes.has_room()) else { break };
            let address = match open.run.shard {
                // Shards count against the limits too, so it waits whole until earlier ones have ended.
                None if job.routing == Routing::Broadcast && has_shards && self.is_full(context) => continue,
                // Its shards are sent in the next round.
                None if job.routing == Routing::Broadcast => {
                    self.split(id, available.len(), context);
                    has_shards = true;
                    continue;
                }
                None => self.choose(job.routing, candidates),
                Some(Shard { index, .. }) => {
                    let among = if open.was_undeliverable { candidates } else { available };
                    among.get(index as usize % among.len())
                }
            };
            let Some(address) = address.filter(|address| self.has_room_on(address)) else {
                if job.routing == Routing::Broadcast { continue } else { break }
            };
            let now = context.now;
            self.edit(id, context, |run| {
                (run.state, run.executor, run.sent_at) = (State::Sending, Some(address.clone()), Some(now));
                run.message = None;
            });
            self.queue(address, context).enter(id);
            let run = &self.open[&id].run;
            batches.entry(address).or_default().push((request(job, self.cursor.number, run, now), run.due()));
            if job.routing == Routing::BusyOver {
                break;
            }
        }
        for (address, runs) in batches {
            self.call(ExecutorRequest::Send { address: address.clone(), runs }, context);
        }
        // Otherwise a probe would follow at once, and find the same full executor.
        self.dispatcher.rest = (self.calls == 0).then_some((context.now + LOOK_AGAIN_AFTER, None));
        if self.calls == 0 {
            self.wake(context.now + LOOK_AGAIN_AFTER);
        }
    }

    fn choose<'a>(&mut self, routing: Routing, candidates: &'a [String]) -> Option<&'a String> {
        let start = match routing {
            Routing::First | Routing::Failover | Routing::BusyOver | Routing::Broadcast => return candidates.first(),
            // Rendezvous hashing: only the jobs of an executor that comes or goes are moved.
            Routing::ConsistentHash => {
                return candidates.iter().max_by_key(|address| xxh3_64(format!("{}\n{address}", self.name).as_bytes()));
            }
            Routing::RoundRobin => self.dispatcher.turn,
            Routing::Random => fastrand::usize(..candidates.len()),
        };
        let mut places = (start..start + candidates.len()).map(|place| place % candidates.len());
        let place = places.find(|place| self.has_room_on(&candidates[*place]))?;
        self.dispatcher.turn = place + 1;
        candidates.get(place)
    }

    fn has_room_on(&self, address: &str) -> bool {
        self.queues.get(address).is_none_or(ExecutorQueue::has_room)
    }

    fn split(&mut self, id: u64, executors: usize, context: &mut SchedulerContext) {
        let whole = self.open[&id].run.clone();
        let most = LARGEST_BROADCAST / (SHARD_SIZE + to_json(&whole.param).len());
        let Some(total) = u32::try_from(executors).ok().filter(|_| executors <= most) else {
            let limit = format!("with this parameter a broadcast reaches at most {most} executors, not {executors}");
            return self.end(id, State::Failed, Some(limit), context);
        };
        let mut followers = Vec::new();
        for index in 1..total {
            let shard = Run { shard: Some(Shard { index, total }), ..whole.follower(context.next_id(), context.now) };
            followers.push(shard.id);
            self.add(shard, context);
        }
        self.edit(id, context, |run| (run.shard, run.followers) = (Some(Shard { index: 0, total }), followers));
        self.wake(context.now);
    }

    pub(super) fn on_sent(&mut self, id: u64, answer: Result<(), CallError>, context: &mut SchedulerContext) {
        // Its callback may have come first.
        let Some(open) = self.open.get_mut(&id) else { return };
        let address = open.run.executor.clone().unwrap_or_default();
        let Err(error) = answer else { return self.edit(id, context, |run| run.state = State::Running) };
        let message = Some(shorten(&format!("{address} {error}"), BYTES_KEPT));
        match error {
            CallError::Refused(_) => self.end(id, State::Failed, message, context),
            CallError::Unanswered(_) => {
                self.edit(id, context, |run| (run.state, run.message) = (State::Unknown, message))
            }
            CallError::Unreachable(_) => {
                open.was_undeliverable = true;
                context.executors.mark_unreachable(&address);
                self.requeue(id, context);
                self.edit(id, context, |run| run.message = message);
            }
        }
    }

    /// Takes back a run that is known not to have left this node.
    pub(super) fn requeue(&mut self, id: u64, context: &mut SchedulerContext) {
        let Some(run) = self.open.get(&id).map(|open| open.run.clone()) else { return };
        self.leave_queue(&run);
        self.edit(id, context, |run| (run.state, run.executor, run.sent_at) = (State::Queued, None, None));
        if run.killing.is_some() {
            self.end(id, State::Killed, run.killing, context);
        }
    }
}

fn request(job: &Job, number: i32, run: &Run, now: Timestamp) -> RunRequest {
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
