//! Run ids that are unique in the cluster and rise with time, without a write for each.
//!
//! An id is a millisecond followed by a suffix of three digits that the node has to itself. It fits a JavaScript number,
//! and stays clear of the small ids that another admin may have given the same executors.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::znodes::IDS;
use crate::store::{Op, Outcome, Store, StoreError};

const START_OF_2020: i64 = 1_577_836_800_000;
const SUFFIXES: u64 = 1_000;
/// Each suffix gives a node 1,000 ids a second.
const MOST_SUFFIXES_HELD: usize = 16;

/// Suffixes are handed out in a circle, so each is given up long before it can come round again.
const SUFFIX_LIFE: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Ids {
    sequence: Mutex<Sequence>,
    /// Held while renewing, so that a burst of requests takes one suffix and does not go round the circle.
    renewed: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Sequence {
    last: u64,
    suffixes: BTreeSet<u64>,
}

impl Ids {
    /// Call it before [`Ids::next`]. It writes to the store only a few times in several minutes.
    pub(super) async fn renew(&self, store: &Store) -> Result<(), StoreError> {
        let mut renewed = self.renewed.lock().await;
        let has_expired = renewed.is_none_or(|renewed| renewed.elapsed() >= SUFFIX_LIFE);
        if !has_expired && !self.sequence.lock().needs_a_suffix(Timestamp::now()) {
            return Ok(());
        }
        store.ensure(IDS).await?;
        let [Outcome::Written { version, .. }] = store.transact(&[Op::set(IDS, "")]).await?[..] else {
            return Err(StoreError::Failed("a write was answered without its version".to_owned()));
        };
        let mut sequence = self.sequence.lock();
        if has_expired {
            sequence.suffixes.clear();
            *renewed = Some(Instant::now());
        }
        sequence.suffixes.insert(u64::from(version.cast_unsigned()) % SUFFIXES);
        Ok(())
    }

    pub(super) fn next(&self, now: Timestamp) -> u64 {
        self.next_after(0, now)
    }

    /// An id that is also greater than `earlier`, which a node whose clock is ahead may have made.
    pub(super) fn next_after(&self, earlier: u64, now: Timestamp) -> u64 {
        self.sequence.lock().next(first_id_at(now).max(earlier.saturating_add(1)))
    }
}

impl Sequence {
    /// A burst borrows from the milliseconds ahead.
    fn next(&mut self, least: u64) -> u64 {
        let least = least.max(self.last.saturating_add(1));
        let start = least - least % SUFFIXES;
        let in_the_next_millisecond = || SUFFIXES + self.suffixes.first().copied().unwrap_or_default();
        let suffix = self.suffixes.range(least % SUFFIXES..).next().copied().unwrap_or_else(in_the_next_millisecond);
        self.last = start.saturating_add(suffix);
        self.last
    }

    /// A node takes one more for each second that its ids are ahead, so a lasting high rate does not outrun the clock.
    fn needs_a_suffix(&self, now: Timestamp) -> bool {
        let seconds_ahead = self.last.saturating_sub(first_id_at(now)) / (1_000 * SUFFIXES);
        self.suffixes.len() < MOST_SUFFIXES_HELD && seconds_ahead >= self.suffixes.len() as u64
    }
}

fn first_id_at(time: Timestamp) -> u64 {
    u64::try_from(time.as_millisecond() - START_OF_2020).unwrap_or_default() * SUFFIXES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_rise_end_in_the_nodes_own_suffixes_and_keep_near_the_clock_at_3000_a_second() {
        let (mut sequence, mut now, mut last) = (Sequence::default(), Timestamp::constant(1_900_000_000, 0), 0);
        let mut handed_out = [998, 3, 500, 999, 0].into_iter();
        for _ in 0..30_000 {
            now += Duration::from_millis(1);
            for _ in 0..3 {
                if sequence.needs_a_suffix(now) {
                    sequence.suffixes.insert(handed_out.next().unwrap());
                }
                let id = sequence.next(first_id_at(now));
                assert!(id > last && sequence.suffixes.contains(&(id % SUFFIXES)));
                last = id;
            }
        }
        assert!(last < first_id_at(now + Duration::from_secs(3)));
    }
}
