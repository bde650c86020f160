//! Choosing an executor for each run, and what comes of sending it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use super::{Desk, book::Book, lanes::Lane};
use crate::workers::{
    jobs::{
        admin::calls::Errand,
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

impl Book {
    pub(super) fn dispatch(&mut self, job: &Job, desk: &mut Desk) {
        if self.calls > 0 {
            return;
        }
        let (now, probed) = (desk.now, self.dispatcher.probed.take());
        let queued = self.open.values().map(|open| &open.run).filter(|run| run.state == State::Queued && run.admitted);
        let (ready, later): (Vec<_>, Vec<_>) = queued.partition(|run| run.not_before.is_none_or(|time| time <= now));
        let (ready, next): (Vec<_>, _) =
            (ready.iter().map(|run| run.id).collect(), later.iter().map(|run| run.due()).min());
        self.wake(next.unwrap_or(Timestamp::MAX));
        if ready.is_empty() {
            return;
        }

        let available = desk.pool.available(&job.app, now, desk.limits.expiry);
        let sound: Vec<_> = available.iter().filter(|address| !desk.pool.is_suspect(address)).cloned().collect();
        if available.is_empty() {
            self.wake(now + LOOK_AGAIN_AFTER);
            return self.await_executor(&ready, &format!("no executor of `{}` is available", job.app), desk);
        }
        let always_probes = matches!(job.routing, Routing::Failover | Routing::BusyOver);
        let candidates = match probed {
            Some(found) if always_probes => vec![found],
            _ if sound.is_empty() => return self.probe(job, &ready, available, desk),
            _ if always_probes => return self.probe(job, &ready, sound, desk),
            _ => sound,
        };
        self.send(job, &ready, &available, &candidates, desk);
    }

    /// Every live executor registers within a heartbeat, so a run waits that long for one.
    fn await_executor(&mut self, ids: &[u64], cause: &str, desk: &mut Desk) {
        self.strand(ids, desk.limits.heartbeat, State::Failed, &shorten(cause, BYTES_KEPT), desk);
    }

    fn unstrand(&mut self) {
        self.open.values_mut().for_each(|open| open.stranded_at = None);
    }

    fn probe(&mut self, job: &Job, ready: &[u64], addresses: Vec<String>, desk: &mut Desk) {
        let Some((until, obstacle)) = self.dispatcher.rest.clone().filter(|(until, _)| *until > desk.now) else {
            return self.call(Errand::Probe { addresses, must_be_idle: job.routing == Routing::BusyOver }, desk);
        };
        self.wake(until);
        if let Some(obstacle) = obstacle {
            self.await_executor(ready, &obstacle, desk);
        }
    }

    pub(super) fn on_probed(
        &mut self,
        found: Option<String>,
        silent: &[(String, CallError)],
        some_were_busy: bool,
        desk: &mut Desk,
    ) {
        silent.iter().for_each(|(address, _)| desk.pool.suspect(address));
        found.iter().for_each(|address| desk.pool.acquit(address));
        let obstacle = silent.first().filter(|_| !some_were_busy).map(|(address, error)| format!("{address} {error}"));
        if some_were_busy {
            self.unstrand();
        }
        self.dispatcher.rest = found.is_none().then_some((desk.now + LOOK_AGAIN_AFTER, obstacle));
        self.dispatcher.probed = found;
    }

    fn send(&mut self, job: &Job, ready: &[u64], available: &[String], candidates: &[String], desk: &mut Desk) {
        self.unstrand();
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        let mut has_shards = self.open.values().any(|open| open.run.shard.is_some());
        for &id in ready {
            let Some(open) = self.open.get(&id).filter(|_| desk.changes.has_room()) else { break };
            let address = match open.run.shard {
                // Shards count against the limits too, so it waits whole until earlier ones have ended.
                None if job.routing == Routing::Broadcast && has_shards && self.is_full(desk) => continue,
                // Its shards are sent in the next round.
                None if job.routing == Routing::Broadcast => {
                    self.split(id, available.len(), desk);
                    has_shards = true;
                    continue;
                }
                None => self.choose(job.routing, candidates),
                Some(Shard { index, .. }) => {
                    let among = if open.has_bounced { candidates } else { available };
                    among.get(index as usize % among.len())
                }
            };
            let Some(address) = address.filter(|address| self.has_room_on(address)) else {
                if job.routing == Routing::Broadcast { continue } else { break }
            };
            let now = desk.now;
            self.edit(id, desk, |run| {
                (run.state, run.executor, run.sent_at) = (State::Sending, Some(address.clone()), Some(now));
                run.message = None;
            });
            self.lane(address, desk).enter(id);
            let run = &self.open[&id].run;
            batches.entry(address).or_default().push((request(job, self.cursor.number, run, now), run.due()));
            if job.routing == Routing::BusyOver {
                break;
            }
        }
        for (address, runs) in batches {
            self.call(Errand::Send { address: address.clone(), runs }, desk);
        }
        // Otherwise a probe would follow at once, and find the same full executor.
        self.dispatcher.rest = (self.calls == 0).then_some((desk.now + LOOK_AGAIN_AFTER, None));
        if self.calls == 0 {
            self.wake(desk.now + LOOK_AGAIN_AFTER);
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
        self.lanes.get(address).is_none_or(Lane::has_room)
    }

    fn split(&mut self, id: u64, executors: usize, desk: &mut Desk) {
        let whole = self.open[&id].run.clone();
        let most = LARGEST_BROADCAST / (SHARD_SIZE + to_json(&whole.param).len());
        let Some(total) = u32::try_from(executors).ok().filter(|_| executors <= most) else {
            let limit = format!("with this parameter a broadcast reaches at most {most} executors, not {executors}");
            return self.end(id, State::Failed, Some(limit), desk);
        };
        let mut followers = Vec::new();
        for index in 1..total {
            let shard = Run { shard: Some(Shard { index, total }), ..whole.follower(desk.next_id(), desk.now) };
            followers.push(shard.id);
            self.add(shard, desk);
        }
        self.edit(id, desk, |run| (run.shard, run.followers) = (Some(Shard { index: 0, total }), followers));
        self.wake(desk.now);
    }

    pub(super) fn on_sent(&mut self, id: u64, answer: Result<(), CallError>, desk: &mut Desk) {
        // Its callback may have come first.
        let Some(open) = self.open.get_mut(&id) else { return };
        let address = open.run.executor.clone().unwrap_or_default();
        let Err(error) = answer else { return self.edit(id, desk, |run| run.state = State::Running) };
        let message = Some(shorten(&format!("{address} {error}"), BYTES_KEPT));
        match error {
            CallError::Refused(_) => self.end(id, State::Failed, message, desk),
            CallError::Unanswered(_) => self.edit(id, desk, |run| (run.state, run.message) = (State::Unknown, message)),
            CallError::Unreachable(_) => {
                open.has_bounced = true;
                desk.pool.suspect(&address);
                self.requeue(id, desk);
                self.edit(id, desk, |run| run.message = message);
            }
        }
    }

    /// Takes back a run that is known not to have left this node.
    pub(super) fn requeue(&mut self, id: u64, desk: &mut Desk) {
        let Some(run) = self.open.get(&id).map(|open| open.run.clone()) else { return };
        self.leave_lane(&run);
        self.edit(id, desk, |run| (run.state, run.executor, run.sent_at) = (State::Queued, None, None));
        if run.killing.is_some() {
            self.end(id, State::Killed, run.killing, desk);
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
