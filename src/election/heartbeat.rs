//! Finding a lost host before its sessions expire, for nodes that set `failover.detectAfter`.
//!
//! A node rewrites its heartbeat znode several times within that period, and its leases end a little less than the
//! period after it sent the last write that was acknowledged. A peer that has seen no new write for the whole period
//! therefore knows that the node's workers have stopped, and deletes its seats.
//!
//! Every step is conditional on the znode's version. So an eviction fails if the node has written since, and stops
//! deleting seats as soon as the node writes again.

use std::{collections::HashMap, time::Duration};

use metrics::counter;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{sweep::remove_seats, to_json};
use crate::{
    config::Period,
    store::{Entries, Op, Store, StoreError},
};

/// The znodes are persistent. An ephemeral one would start again from version 0 in each session.
const HEARTBEATS: &str = "/hotseat/heartbeats";

const BEATS_PER_PERIOD: u32 = 6;

/// After a node has lost the ensemble itself, its peers get this long to reconnect before it suspects them.
const RECONNECT_GRACE: Duration = Duration::from_secs(5);

/// By then no eviction is still under way, so the znode of a node that never came back can go.
const FORGET_AFTER: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Beat {
    detect_after: Period,
    evicted: bool,
}

pub(super) fn path(owner: &str) -> String {
    format!("{HEARTBEATS}/{owner}")
}

#[derive(Clone)]
pub(crate) struct Heartbeat {
    store: Store,
    owner: String,
    detect_after: Period,
}

impl Heartbeat {
    /// From this call on, no lease holds without a recent heartbeat.
    pub(crate) fn new(store: Store, owner: String, detect_after: Period) -> Self {
        store.limit_leases(Instant::now());
        Self { store, owner, detect_after }
    }

    /// Beats and watches the peers, for ever. Calls `requeue` once the node is back from an eviction.
    pub(crate) async fn run(self, requeue: impl Fn()) {
        let (acknowledged, acknowledgements) = watch::channel(());
        tokio::join!(self.beat(acknowledged, requeue), self.watch_peers(acknowledgements));
    }

    /// Call it after the workers have stopped and [`Heartbeat::run`] has been dropped.
    pub(crate) async fn leave(&self) {
        if let Err(error) = self.store.transact(&[Op::delete(path(&self.owner))]).await {
            error.log("cannot remove the heartbeat of", &self.owner);
        }
    }

    async fn beat(&self, acknowledged: watch::Sender<()>, requeue: impl Fn()) {
        let (mut version, mut evicted) = (None, false);
        loop {
            let began = Instant::now();
            match self.write(version.take(), &mut evicted).await {
                Ok((written, sent)) => {
                    // A tenth is kept back, for the workers to be dropped and for clocks that run at different rates.
                    self.store.limit_leases(sent + *self.detect_after * 9 / 10);
                    version = Some(written);
                    acknowledged.send_replace(());
                    if std::mem::take(&mut evicted) {
                        tracing::warn!("a peer took this node for lost and removed its seats; queueing again");
                        requeue();
                    }
                }
                Err(error) => error.log("cannot write the heartbeat of", &self.owner),
            }
            sleep_until(began + *self.detect_after / BEATS_PER_PERIOD).await;
        }
    }

    /// Returns the znode's new version, and when the write was sent. Without a known `version`, it reads one first.
    async fn write(&self, version: Option<i32>, evicted: &mut bool) -> Result<(i32, Instant), StoreError> {
        let (session, path) = (self.store.session().await?, path(&self.owner));
        let version = match version {
            Some(version) => version,
            None => {
                session.sync().await?;
                session.ensure(&path).await?;
                let entry = session.get(&path).await?.ok_or(StoreError::SessionEnded)?;
                if entry.json().is_ok_and(|beat: Beat| beat.evicted) {
                    *evicted = true;
                    // The leases have lapsed already, unless this machine's clock stood still with it.
                    self.store.limit_leases(Instant::now());
                }
                entry.version
            }
        };
        let (beat, sent) = (Beat { detect_after: self.detect_after, evicted: false }, Instant::now());
        session.transact_at_once(Op::set(path, to_json(&beat)).at_version(version)).await?;
        Ok((version.wrapping_add(1), sent))
    }

    async fn watch_peers(&self, mut acknowledgements: watch::Receiver<()>) {
        let (mut mirror, mut evictions) = (self.store.mirror(HEARTBEATS), JoinSet::new());
        let mut detector = Detector::new(*self.detect_after);
        loop {
            tokio::select! {
                biased;
                () = mirror.changed() => detector.see(&mirror.entries(), &self.owner, Instant::now()),
                Some(ended) = evictions.join_next() => if let Ok(Some((owner, version))) = ended {
                    detector.note_cleared(owner, version);
                },
                Ok(()) = acknowledgements.changed() => for (owner, silence) in detector.acknowledged(Instant::now()) {
                    let store = self.store.clone();
                    evictions.spawn(async move {
                        let evicted = evict(&store, &owner, silence).await;
                        evicted.inspect_err(|error| error.log("cannot evict", &owner)).ok().map(|version| (owner, version))
                    });
                },
            }
        }
    }
}

/// Takes the next step against a silent peer. Returns the version of its heartbeat at which it has no seats.
async fn evict(
    store: &Store,
    owner: &str,
    Silence { mut version, beat, cleared, .. }: Silence,
) -> Result<i32, StoreError> {
    if cleared {
        return store.transact(&[Op::delete(path(owner)).at_version(version)]).await.map(|_| version);
    }
    // If it is marked already, whoever marked it may not have finished.
    if !beat.evicted {
        store.transact(&[Op::set(path(owner), to_json(&Beat { evicted: true, ..beat })).at_version(version)]).await?;
        version = version.wrapping_add(1);
        counter!("hotseat_evictions_total").increment(1);
        tracing::warn!(owner, "a node sent no heartbeat for {}; removing its seats", beat.detect_after);
    }
    let still_evicted = Op::check(path(owner)).at_version(version);
    store.retry(|| async { remove_seats(&*store.session().await?, owner, Some(&still_evicted)).await }).await?;
    Ok(version)
}

/// Measures each peer's silence. It counts only time in which this node's own heartbeats were acknowledged, so that a
/// stall of the ensemble makes nobody look lost.
struct Detector {
    own_period: Duration,
    last_acknowledged: Option<Instant>,
    counts_from: Instant,
    peers: HashMap<String, Silence>,
}

#[derive(Clone, Copy)]
struct Silence {
    version: i32,
    beat: Beat,
    /// Whether this node has seen to it that the peer has no seats.
    cleared: bool,
    counted_until: Instant,
    length: Duration,
}

impl Detector {
    fn new(own_period: Duration) -> Self {
        Self { own_period, last_acknowledged: None, counts_from: Instant::now(), peers: HashMap::new() }
    }

    fn see(&mut self, heartbeats: &Entries, own: &str, now: Instant) {
        self.peers.retain(|owner, silence| heartbeats.get(owner).is_some_and(|entry| entry.version == silence.version));
        for (owner, entry) in heartbeats.iter().filter(|(owner, _)| *owner != own) {
            if let (false, Ok(beat)) = (self.peers.contains_key(owner), entry.json()) {
                let silence = Silence {
                    version: entry.version,
                    beat,
                    cleared: false,
                    counted_until: now,
                    length: Duration::ZERO,
                };
                self.peers.insert(owner.clone(), silence);
            }
        }
    }

    fn note_cleared(&mut self, owner: String, version: i32) {
        self.peers.entry(owner).and_modify(|silence| silence.cleared |= silence.version == version);
    }

    /// Notes that one of this node's heartbeats was acknowledged, and returns the peers that have been silent too long.
    fn acknowledged(&mut self, now: Instant) -> Vec<(String, Silence)> {
        if self.last_acknowledged.replace(now).is_some_and(|last| now - last > self.own_period) {
            self.counts_from = now + RECONNECT_GRACE;
        }
        let (longest_step, mut lost) = (self.own_period * 2 / BEATS_PER_PERIOD, Vec::new());
        for (owner, silence) in &mut self.peers {
            let step = (now - std::mem::replace(&mut silence.counted_until, now)).min(longest_step);
            silence.length = if now < self.counts_from { Duration::ZERO } else { silence.length + step };
            if silence.length >= if silence.cleared { FORGET_AFTER } else { *silence.beat.detect_after } {
                // If the eviction does not go through, it is tried again after another period.
                silence.length = Duration::ZERO;
                lost.push((owner.clone(), *silence));
            }
        }
        lost
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PERIOD: Duration = Duration::from_millis(600);

    /// The milliseconds until a silent peer is found lost, if this node's own heartbeats take `gaps`.
    fn found_after(peer_period: Duration, gaps: impl IntoIterator<Item = u64>) -> Option<u64> {
        let (mut detector, start) = (Detector::new(PERIOD), Instant::now());
        detector.acknowledged(start);
        let beat = Beat { detect_after: peer_period.into(), evicted: false };
        detector.peers.insert(
            "b".to_owned(),
            Silence { version: 0, beat, cleared: false, counted_until: start, length: Duration::ZERO },
        );
        let mut times = gaps.into_iter().scan(0, |time, gap| {
            *time += gap;
            Some(*time)
        });
        times.find(|time| !detector.acknowledged(start + Duration::from_millis(*time)).is_empty())
    }

    #[test]
    fn a_peer_is_judged_by_its_own_period_and_a_stall_is_not_held_against_it() {
        let steady = || std::iter::repeat_n(100, 100);
        assert_eq!(found_after(PERIOD, steady()), Some(600));
        assert_eq!(found_after(PERIOD * 5, steady()), Some(3_000));
        assert_eq!(found_after(PERIOD, [100, 550].into_iter().chain(steady())), Some(950));
        assert_eq!(found_after(PERIOD, [100, 2_000].into_iter().chain(steady())), Some(7_600));
    }

    proptest! {
        #[test]
        fn no_peer_is_found_lost_before_its_period_has_passed(gaps in prop::collection::vec(0..900_u64, 1..60)) {
            prop_assert!(found_after(PERIOD, gaps).is_none_or(|millis| millis >= 600));
        }
    }
}
