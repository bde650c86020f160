//! How many bytes lie between a stream's readers and its end, which AMQP does not tell.
//!
//! Each stream has a byte count in the store. A writer raises the count to reserve a range of it, and stamps each
//! message with its place in that range. A reader commits the highest stamp that it has read. So what a reader has yet
//! to read is the count less its stamp, give or take what writers have reserved and not yet used.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::broker::segment_bytes;
use crate::Backoff;
use crate::store::{Op, Store, StoreError};
use crate::workers::logs::stream::{ReadingTask, Topology};

const DIRECTORY: &str = "/hotseat/streams";

/// The most that a writer leaves free for input that it has taken and not yet published.
const MOST_HEADROOM: u64 = 16 << 20;

/// Network inputs write too, and no definition shows them.
const UNKNOWN_WRITERS: u64 = 32;
const RECOUNT_WRITERS_AFTER: Duration = Duration::from_secs(60);

/// The byte count of each stream, which all its writers share.
#[async_trait]
pub(crate) trait ByteCounts: Send + Sync {
    async fn streams(&self) -> Result<Vec<String>, StoreError>;

    async fn get(&self, stream: &str) -> Result<u64, StoreError>;

    /// Raises the count to `to`, unless it is no longer `from`. Says whether it certainly did.
    async fn raise(&self, stream: &str, from: u64, to: u64) -> Result<bool, StoreError>;

    async fn remove(&self, stream: &str) -> Result<(), StoreError>;
}

/// With a suffix, since `.` and `..` are names for a stream but not for a znode.
fn path(stream: &str) -> String {
    format!("{DIRECTORY}/{stream}.bytes")
}

#[async_trait]
impl ByteCounts for Store {
    async fn streams(&self) -> Result<Vec<String>, StoreError> {
        Ok(self
            .children(DIRECTORY)
            .await?
            .iter()
            .filter_map(|name| name.strip_suffix(".bytes"))
            .map(Into::into)
            .collect())
    }

    async fn get(&self, stream: &str) -> Result<u64, StoreError> {
        Ok(Store::get(self, &path(stream)).await?.and_then(|entry| entry.json().ok()).unwrap_or(0))
    }

    async fn raise(&self, stream: &str, from: u64, to: u64) -> Result<bool, StoreError> {
        let write = match Store::get(self, &path(stream)).await? {
            Some(entry) if entry.json().unwrap_or(0) != from => return Ok(false),
            Some(entry) => Op::set(path(stream), to.to_string()).at_version(entry.version),
            None => self.ensure(DIRECTORY).await.map(|()| Op::create(path(stream), to.to_string()))?,
        };
        match self.transact(&[write]).await {
            // A range that was reserved after all just goes unused.
            Err(StoreError::Refused { .. } | StoreError::OutcomeUnknown(_)) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    async fn remove(&self, stream: &str) -> Result<(), StoreError> {
        match self.transact(&[Op::delete(path(stream))]).await {
            Err(StoreError::Refused { .. }) => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

/// One writer's share of a stream.
pub(super) struct Quota {
    pub stream: String,
    topology: Arc<dyn Topology>,
    counts: Arc<dyn ByteCounts>,
    /// How many tasks write to the stream, and when they were counted.
    writers: Option<(u64, Instant)>,
    /// Reserved, and not yet used.
    reserved: Range<u64>,
    /// Whether the stream had room to spare after the last reservation.
    pub has_headroom: bool,
}

/// A stream's count and its readers, at one moment.
pub(super) struct Usage {
    stored_count: u64,
    /// Readers may be ahead of the stored count, if the stream was deleted under its writers.
    pub count: u64,
    /// How much may be unread: two segments short of the limit, since retention removes a whole one at a time.
    capacity: u64,
    segment: u64,
    /// Each with the bytes that it has yet to read.
    pub readers: Vec<(ReadingTask, u64)>,
}

impl Usage {
    /// The readers that could lose messages if `bytes` more were published.
    pub fn endangered_by(&self, bytes: u64) -> impl Iterator<Item = &ReadingTask> {
        self.readers.iter().filter(move |(_, unread)| unread + bytes > self.capacity).map(|(reader, _)| reader)
    }

    pub fn headroom(&self) -> u64 {
        MOST_HEADROOM.min(self.capacity / 4)
    }
}

impl Quota {
    pub fn new(stream: &str, topology: Arc<dyn Topology>, counts: Arc<dyn ByteCounts>) -> Self {
        Self { stream: stream.to_owned(), topology, counts, writers: None, reserved: 0..0, has_headroom: false }
    }

    /// Uses `bytes` of the reserved range, if that many are left, and returns the count before them.
    pub fn take(&mut self, bytes: u64) -> Option<u64> {
        let start = self.reserved.start;
        (start + bytes <= self.reserved.end).then(|| self.reserved.start += bytes).map(|()| start)
    }

    pub async fn usage(&self, max_bytes: u64) -> Result<Usage, StoreError> {
        let readers = self.topology.readers(&self.stream).await?;
        let (stored_count, segment) = (self.counts.get(&self.stream).await?, segment_bytes(max_bytes));
        let stamp = |reader: &ReadingTask| reader.position.stamp.unwrap_or(0);
        let count = readers.iter().map(stamp).fold(stored_count, u64::max);
        let readers = readers.iter().map(|reader| (reader.clone(), count - stamp(reader))).collect();
        Ok(Usage { stored_count, count, capacity: max_bytes - 2 * segment, segment, readers })
    }

    fn writers(&mut self) -> u64 {
        self.writers.take_if(|(_, counted)| counted.elapsed() > RECOUNT_WRITERS_AFTER);
        let count = || self.topology.streams().get(&self.stream).map_or(0, |tasks| tasks.writers.len() as u64);
        self.writers.get_or_insert_with(|| (count(), Instant::now())).0
    }

    /// Reserves at least `bytes`, unless another writer has reserved since `usage` was read.
    pub async fn reserve(&mut self, usage: &Usage, bytes: u64, conflicts: &mut Backoff) -> Result<(), StoreError> {
        // All the writers' unused shares together stay within half a segment.
        let share = bytes.max(usage.segment / 2 / (self.writers() + UNKNOWN_WRITERS));
        let share = if usage.endangered_by(share).next().is_none() { share } else { bytes };
        if self.counts.raise(&self.stream, usage.stored_count, usage.count + share).await? {
            self.reserved = usage.count..usage.count + share;
            self.has_headroom = usage.endangered_by(share + usage.headroom()).next().is_none();
        } else {
            conflicts.wait().await;
        }
        Ok(())
    }
}
