//! Run ids that are unique in the cluster and rise with time, without a write for each.
//!
//! An id is a millisecond followed by three digits that the node has to itself. It fits a JavaScript number, and stays
//! clear of the small ids that another admin may have given the same executors.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::layout::IDS;
use crate::store::{Op, Outcome, Store, StoreError};

const START_OF_2020: i64 = 1_577_836_800_000;
const SUFFIXES: u64 = 1_000;

/// Suffixes are handed out in a circle, so each is given up long before it can come round again.
const SUFFIX_LIFE: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Ids {
    latest: Mutex<Latest>,
    /// Held while renewing, so that a burst of requests takes one suffix and does not go round the circle.
    renewed: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Latest {
    millisecond: u64,
    suffix: u64,
}

impl Ids {
    /// Call it before [`Ids::next`]. It writes to the store at most once in several minutes.
    pub(super) async fn renew(&self, store: &Store) -> Result<(), StoreError> {
        let mut renewed = self.renewed.lock().await;
        if renewed.is_some_and(|renewed| renewed.elapsed() < SUFFIX_LIFE) {
            return Ok(());
        }
        store.ensure(IDS).await?;
        let [Outcome::Written { version, .. }] = store.transact(&[Op::set(IDS, "")]).await?[..] else {
            return Err(StoreError::Failed("a write was answered without its version".to_owned()));
        };
        self.latest.lock().suffix = u64::from(version.cast_unsigned()) % SUFFIXES;
        *renewed = Some(Instant::now());
        Ok(())
    }

    /// A burst borrows from the milliseconds ahead.
    pub(super) fn next(&self, now: Timestamp) -> u64 {
        let mut latest = self.latest.lock();
        let millisecond = u64::try_from(now.as_millisecond() - START_OF_2020).unwrap_or_default();
        latest.millisecond = millisecond.max(latest.millisecond + 1);
        latest.millisecond * SUFFIXES + latest.suffix
    }
}
