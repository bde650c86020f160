//! How long a session is certain to live, on this machine's monotonic clock.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// The time until which the store cannot have expired a session.
pub(crate) struct Lease {
    origin: Instant,
    /// Nanoseconds after `origin`.
    expiry: AtomicU64,
    /// An earlier end, in the same unit, which a node with `failover.detectAfter` moves on with each heartbeat.
    limit: AtomicU64,
    /// How often the limit has been moved on after a lapse. Peers may have taken the node's seats in such a gap.
    gaps: AtomicU64,
    shortened: Notify,
    extended: Notify,
    lapsed: Notify,
}

impl Lease {
    pub(super) fn new(origin: Instant) -> Self {
        Self {
            origin,
            expiry: AtomicU64::new(0),
            limit: AtomicU64::new(u64::MAX),
            gaps: AtomicU64::new(0),
            shortened: Notify::new(),
            extended: Notify::new(),
            lapsed: Notify::new(),
        }
    }

    pub(crate) fn holds(&self) -> bool {
        Instant::now() < self.expiry()
    }

    pub(crate) fn gaps(&self) -> u64 {
        self.gaps.load(Ordering::Acquire)
    }

    /// Whether the lease holds, and has had no gap since [`Lease::gaps`] returned `gaps`.
    pub(crate) fn has_held_since(&self, gaps: u64) -> bool {
        self.holds() && self.gaps() == gaps
    }

    pub(crate) async fn held(&self) {
        wait_until(&self.extended, || self.holds()).await;
    }

    pub(crate) async fn lapsed(&self) {
        wait_until(&self.lapsed, || !self.holds()).await;
    }

    pub(crate) async fn lapsed_since(&self, gaps: u64) {
        wait_until(&self.lapsed, || !self.has_held_since(gaps)).await;
    }

    pub(super) fn extend_to(&self, expiry: Instant) {
        self.expiry.store(self.nanoseconds(expiry), Ordering::Release);
        self.extended.notify_waiters();
    }

    pub(super) fn limit_to(&self, limit: Instant) {
        if !self.holds() {
            self.gaps.fetch_add(1, Ordering::AcqRel);
            self.lapsed.notify_waiters();
        }
        let limit = self.nanoseconds(limit);
        if self.limit.swap(limit, Ordering::AcqRel) > limit {
            self.shortened.notify_one();
        }
        self.extended.notify_waiters();
    }

    pub(super) fn revoke(&self) {
        self.expiry.store(0, Ordering::Release);
        self.lapsed.notify_waiters();
    }

    /// Keeps the one timer that wakes every waiter, so that thousands of terms cost nothing while the lease holds.
    pub(super) async fn announce_lapses(&self) {
        loop {
            self.held().await;
            while self.holds() {
                let _ = timeout_at(self.expiry(), self.shortened.notified()).await;
            }
            self.lapsed.notify_waiters();
        }
    }

    fn expiry(&self) -> Instant {
        self.origin + Duration::from_nanos(self.expiry.load(Ordering::Acquire).min(self.limit.load(Ordering::Acquire)))
    }

    fn nanoseconds(&self, time: Instant) -> u64 {
        u64::try_from(time.saturating_duration_since(self.origin).as_nanos()).unwrap_or(u64::MAX)
    }
}

async fn wait_until(signal: &Notify, holds: impl Fn() -> bool) {
    loop {
        let signalled = signal.notified();
        if holds() {
            return;
        }
        signalled.await;
    }
}

/// Works out a lease from acknowledged renewals.
///
/// A ZooKeeper follower can acknowledge a renewal before it tells the ensemble's leader that the session is alive. So a
/// renewal extends the lease only after a later one, sent a third of the timeout after it, is acknowledged too.
pub(super) struct Renewals {
    timeout: Duration,
    counted_from: Instant,
    /// When each renewal that does not count yet was sent and acknowledged.
    unconfirmed: VecDeque<(Instant, Instant)>,
}

impl Renewals {
    /// `requested` is a moment before the session was created.
    pub(super) fn new(requested: Instant, timeout: Duration) -> Self {
        Self { timeout, counted_from: requested, unconfirmed: VecDeque::new() }
    }

    pub(super) fn interval(&self) -> Duration {
        self.timeout / 12
    }

    pub(super) fn record(&mut self, sent: Instant, acknowledged: Instant) {
        // What was sent before so long a silence would revive the lease only for it to lapse again.
        if self.unconfirmed.back().is_some_and(|(_, heard)| acknowledged - *heard > self.timeout / 2) {
            self.unconfirmed.clear();
        }
        while let Some((earlier, _)) = self.unconfirmed.pop_front_if(|(_, heard)| *heard + self.timeout / 3 <= sent) {
            self.counted_from = earlier;
        }
        self.unconfirmed.push_back((sent, acknowledged));
    }

    /// A twentieth of the timeout is kept back, for clocks that run at different rates.
    pub(super) fn expiry(&self) -> Instant {
        self.counted_from + self.timeout - self.timeout / 20
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(6);

    #[test]
    fn one_renewal_after_a_stall_does_not_revive_the_lease() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut renewals = Renewals::new(start, TIMEOUT);
        renewals.record(at(5_900), at(5_910));
        assert!(renewals.expiry() < at(5_910));
        renewals.record(at(7_000), at(7_010));
        assert!(renewals.expiry() < at(7_010));
        renewals.record(at(7_910), at(7_920));
        assert_eq!(renewals.expiry(), at(5_900 + 5_700));
    }

    #[test]
    fn after_a_long_silence_the_lease_does_not_come_back_for_a_moment() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut renewals = Renewals::new(start, TIMEOUT);
        for millis in [500, 1_000, 1_500, 2_000] {
            renewals.record(at(millis), at(millis + 10));
        }
        renewals.record(at(6_500), at(6_510));
        assert!(renewals.expiry() < at(6_510));
    }

    #[tokio::test(start_paused = true)]
    async fn waiters_hear_of_a_lapse_at_the_expiry_and_of_each_revival() {
        let start = Instant::now();
        let lease = Lease::new(start);
        let watching = async {
            for seconds in [3, 9] {
                tokio::join!(lease.held(), async { lease.extend_to(start + Duration::from_secs(seconds)) });
                lease.lapsed().await;
                assert_eq!(start.elapsed().as_secs(), seconds);
            }
        };
        tokio::select! {
            () = watching => {}
            () = lease.announce_lapses() => unreachable!(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_gap_in_the_limit_counts_as_a_lapse_even_if_nobody_looked_during_it() {
        let lease = Lease::new(Instant::now());
        lease.extend_to(Instant::now() + TIMEOUT);
        let gaps = lease.gaps();
        for (pause, holds) in [(0, true), (400, true), (600, false)] {
            tokio::time::advance(Duration::from_millis(pause)).await;
            lease.limit_to(Instant::now() + Duration::from_millis(500));
            assert_eq!((lease.holds(), lease.has_held_since(gaps)), (true, holds));
        }
    }

    proptest! {
        #[test]
        fn the_lease_rests_on_the_newest_confirmed_renewal(
            delays in prop::collection::vec((0..1_500_u64, 0..1_500_u64), 1..40),
        ) {
            let start = Instant::now();
            let (mut renewals, mut now, mut history) = (Renewals::new(start, TIMEOUT), start, Vec::new());
            for (pause, round_trip) in delays {
                let sent = now + Duration::from_millis(pause);
                now = sent + Duration::from_millis(round_trip);
                history.push((sent, now));
                renewals.record(sent, now);
                let confirmed = history.iter().rfind(|(_, heard)| *heard + TIMEOUT / 3 <= sent);
                let counted_from = confirmed.map_or(start, |(sent, _)| *sent);
                prop_assert_eq!(renewals.expiry(), counted_from + Duration::from_millis(5_700));
            }
        }
    }
}
