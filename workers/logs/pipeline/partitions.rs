//! Spreads the reading of one stream over a task's partitions. Each reads the whole stream, and passes on the messages
//! whose offset, modulo the number of partitions, is its index.
//!
//! A message makes the same events whichever partition takes it. All partitions give out ids from one source, and new
//! ones inherit the read times that the old ones had committed. So a message that was passed on just before a crash, and
//! is passed on again after the number has changed, is still indexed once.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::checkpoint::{Checkpoint, Place};
use super::from_stream::StreamProgress;
use crate::workers::logs::stream::{Delivery, Gap, Position, Received, StreamError, StreamReader};
use crate::{Backoff, Failure, Partition, Term};

/// Each one reads the whole stream, and each new checkpoint may list every old partition.
pub(crate) const MOST_PARTITIONS: u32 = 64;

/// Sources that are further apart than this were chosen at random, and do not count replacements of one stream.
const MOST_GENERATIONS: u64 = 1 << 16;

/// What a partition had done when the task's number of partitions changed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct EarlierPartition {
    /// How many changes ago it was replaced.
    age: u32,
    index: u32,
    count: u32,
    generation: u32,
    /// It had delivered its messages before this offset.
    offset: u64,
    /// The read times that it had committed, each up to an offset.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    claims: Vec<(u64, Timestamp)>,
}

impl EarlierPartition {
    pub(super) fn reaches_beyond(&self, position: &Position) -> bool {
        let end = self.claims.iter().map(|(end, _)| *end).fold(self.offset, u64::max);
        (self.generation, end) > (position.generation, position.offset)
    }
}

fn owns(index: u32, count: u32, offset: u64) -> bool {
    offset.checked_rem(count.into()) == Some(index.into())
}

/// Narrows `reader` to the messages that are `partition`'s and that no earlier partition has delivered.
pub(super) fn own_share(
    reader: Box<dyn StreamReader>,
    partition: Partition,
    earlier: &[EarlierPartition],
) -> Box<dyn StreamReader> {
    if partition.count == 1 && earlier.is_empty() {
        return reader;
    }
    Box::new(Share { reader, partition, earlier: earlier.to_vec(), gap: None })
}

struct Share {
    reader: Box<dyn StreamReader>,
    partition: Partition,
    /// Oldest first, which is the order in which their read times apply.
    earlier: Vec<EarlierPartition>,
    /// Met among the messages of others, and not yet reported.
    gap: Option<Gap>,
}

impl Share {
    fn keep(&self, generation: u32, received: &mut Received) -> bool {
        let offset = received.offset;
        if !owns(self.partition.index, self.partition.count, offset) {
            return false;
        }
        let had_it = |old: &&EarlierPartition| old.generation == generation && owns(old.index, old.count, offset);
        let mut earlier = self.earlier.iter().filter(had_it);
        let claimed = earlier.clone().flat_map(|old| &old.claims).find(|(end, _)| offset < *end);
        received.published = received.published.or(claimed.map(|(_, at)| *at));
        earlier.all(|old| old.offset <= offset)
    }
}

#[async_trait]
impl StreamReader for Share {
    async fn read(&mut self, wait: Duration) -> Result<Delivery, StreamError> {
        let deadline = Instant::now() + wait;
        loop {
            let mut delivery = self.reader.read(wait).await?;
            let (had_any, generation) = (!delivery.messages.is_empty(), delivery.next.generation);
            delivery.messages.retain_mut(|received| self.keep(generation, received));
            self.gap = self.gap.or(delivery.gap);
            // The caller takes an empty delivery for a reason to rest, so others' messages alone do not make one.
            if !had_any || !delivery.messages.is_empty() || delivery.lag == 0 || Instant::now() >= deadline {
                let lag = delivery.lag.div_ceil(self.partition.count.into());
                return Ok(Delivery { gap: self.gap.take(), lag, ..delivery });
            }
        }
    }
}

impl StreamProgress {
    /// The source of its ids, which each replacement of the stream moves on by one.
    fn present_source(&self) -> u64 {
        self.source.wrapping_add(self.next.generation.into())
    }

    fn at_start(mut self) -> Self {
        let generation = self.next.generation;
        (self.next, self.claims, self.earlier) = Default::default();
        self.next.generation = generation;
        self
    }
}

/// Where a term starts in `stream`. A new partition takes its ids from the first, and so waits for that one's first commit.
pub(crate) async fn stream_start(
    term: &Term<Checkpoint>,
    group: &str,
    stream: &str,
) -> Result<Option<StreamProgress>, Failure> {
    let in_stream = |checkpoint: &Checkpoint| checkpoint.stream().filter(|progress| progress.name == stream);
    let (own, mut backoff) = (in_stream(term.checkpoint()), Backoff::default());
    if own.is_some() || term.partition().index == 0 {
        return Ok(own);
    }
    loop {
        let first = term.node().checkpoints(group, term.name()).await?.into_iter().next();
        if let Some(first) = first.and_then(|first| serde_json::from_value(first).ok()).as_ref().and_then(in_stream) {
            return Ok(Some(first.at_start()));
        }
        let waited = term.until_stopped(backoff.wait()).await;
        waited.ok_or_else(|| Failure::retry("the task's first partition had not started yet"))?;
    }
}

/// Every new partition starts where the slowest old one stopped, and skips what the others had delivered beyond that.
pub(crate) fn repartition(stream: &str, old: &[Checkpoint], count: u32) -> Vec<Checkpoint> {
    let places: Vec<_> = old.iter().map(|old| old.stream().filter(|progress| progress.name == stream)).collect();
    let start = places.iter().flatten().next().map(|any| {
        // Each partition counts for itself how often the stream has been replaced, so they are compared by source.
        let ahead = |of: &StreamProgress, other: &StreamProgress| {
            let distance = of.present_source().wrapping_sub(other.present_source()).cast_signed();
            if distance.unsigned_abs() < MOST_GENERATIONS { distance } else { 0 }
        };
        let slowest = places.iter().flatten().min_by_key(|place| (ahead(place, any), place.next.offset)).unwrap_or(any);
        let mut start = if places.contains(&None) { slowest.clone().at_start() } else { slowest.clone() };
        let mut earlier = Vec::new();
        for (index, place) in (0..).zip(&places).filter_map(|(index, place)| Some((index, place.as_ref()?))) {
            let generation = start.next.generation.wrapping_add(ahead(place, slowest) as u32);
            earlier.extend(place.earlier.iter().map(|older| EarlierPartition {
                age: older.age + 1,
                generation: older.generation.wrapping_sub(place.next.generation).wrapping_add(generation),
                ..older.clone()
            }));
            let claims = place.claims.iter().filter(|claim| claim.generation == place.next.generation);
            let (claims, offset) = (claims.map(|claim| (claim.end, claim.at)).collect(), place.next.offset);
            earlier.push(EarlierPartition { age: 0, index, count: old.len() as u32, generation, offset, claims });
        }
        earlier.retain(|partition| partition.reaches_beyond(&start.next));
        earlier.sort_unstable_by(|a, b| b.cmp(a));
        earlier.dedup();
        (start.claims, start.earlier) = (Vec::new(), earlier);
        Place::Stream(start)
    });
    let dead_letters = old.iter().map(|old| old.dead_letters).sum();
    let last_loss = old.iter().filter_map(|old| old.last_loss.clone()).max_by_key(|loss| loss.at);
    let others = std::iter::repeat(Checkpoint::new(0, None, start.clone()));
    [Checkpoint::new(dead_letters, last_loss, start)].into_iter().chain(others).take(count as usize).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::workers::logs::pipeline::from_stream::ReadTime;
    use crate::workers::logs::stream::Message;

    const END: u64 = 60;

    struct Unread;

    #[async_trait]
    impl StreamReader for Unread {
        async fn read(&mut self, _: Duration) -> Result<Delivery, StreamError> {
            unreachable!()
        }
    }

    proptest! {
        /// In each layout, each partition delivers some messages and commits, then passes on three more and crashes.
        #[test]
        fn each_message_is_delivered_once_and_always_with_the_same_read_time(
            layouts in prop::collection::vec(prop::collection::vec(0..25_u64, 1..6), 1..5),
        ) {
            let first = json!({"name": "s", "source": 7, "next": Position::default()});
            let mut checkpoints = vec![Checkpoint::new(0, None, Some(Place::Stream(serde_json::from_value(first).unwrap())))];
            let (mut delivered, mut read_times, mut clock) = (Vec::new(), vec![None; END as usize], 0);
            for steps in layouts.into_iter().chain([vec![END; 2]]) {
                checkpoints = repartition("s", &checkpoints, steps.len() as u32);
                for ((index, step), checkpoint) in (0..).zip(&steps).zip(&mut checkpoints) {
                    let mut progress = checkpoint.stream().unwrap();
                    let partition = Partition { index, count: steps.len() as u32 };
                    let share = Share { reader: Box::new(Unread), partition, earlier: progress.earlier.clone(), gap: None };
                    let committed = END.min(progress.next.offset + step);
                    clock += 1;
                    let claim = ReadTime { generation: 0, end: END.min(committed + 3), at: Timestamp::from_second(clock).unwrap() };
                    for offset in progress.next.offset..claim.end {
                        let message = Message { content_type: None, body: Vec::new() };
                        let mut received = Received { offset, published: None, message };
                        if share.keep(0, &mut received) {
                            let read_at = received.published.unwrap_or(claim.at);
                            prop_assert_eq!(*read_times[offset as usize].get_or_insert(read_at), read_at);
                            delivered.extend((offset < committed).then_some(offset));
                        }
                    }
                    (progress.next.offset, progress.claims) = (committed, vec![claim]);
                    progress.earlier.retain(|partition| partition.reaches_beyond(&progress.next));
                    checkpoint.place = Some(Place::Stream(progress));
                }
            }
            delivered.sort_unstable();
            prop_assert_eq!(delivered, (0..END).collect::<Vec<_>>());
        }
    }
}
