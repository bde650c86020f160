//! Counting events, and finding the first few in some order.

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use parking_lot::Mutex;

use super::catalog::{self, SegmentInfo};
use super::columns::{self, ARRIVAL, SOURCE, TIME};
use super::matching::{decide, milliseconds};
use super::segment::Segment;
use super::snapshot::Snapshot;
use crate::workers::logs::event::EventId;
use crate::workers::logs::search::SearchError;
use crate::workers::logs::search::find::{
    BadCursor, Bookmarks, Cursor, Found, Hit, MAX_RESULT_BYTES, PageOptions, Target,
};

const MOST_THREADS: usize = 4;

/// What events are ordered by, before their ids.
#[derive(Clone, Copy, PartialEq)]
enum Rank {
    Time,
    /// The commit that brought them, then their time.
    Arrival,
    /// Nothing: only the events of this source count, and their ids order them.
    Source(u64),
}

/// An event's place in the order: its arrival, time, position, source, ordinal and log type.
type Key<'a> = (i64, i64, u64, u64, u32, &'a str);

fn key(arrival: i64, cursor: &Cursor) -> Key<'_> {
    (arrival, cursor.time, cursor.position, cursor.source, cursor.ordinal, &cursor.log_type)
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    key: Key<'a>,
    segment: usize,
    row: usize,
}

/// A search for the first `limit` events that follow `after`.
struct Selection<'a> {
    rank: Rank,
    ascending: bool,
    after: Option<Key<'a>>,
    limit: usize,
    counts: bool,
}

impl<'a> Selection<'a> {
    fn order<T: Ord>(&self, one: T, other: T) -> Ordering {
        if self.ascending { one.cmp(&other) } else { other.cmp(&one) }
    }

    /// The times of a segment's first and last event in the order.
    fn span(&self, info: &SegmentInfo) -> (i64, i64) {
        if self.ascending { (info.first_time, info.last_time) } else { (info.last_time, info.first_time) }
    }

    /// Whether a segment can hold an event that belongs among the `best` so far.
    fn may_improve(&self, info: &SegmentInfo, best: &[Candidate]) -> bool {
        let (first, last) = self.span(info);
        let worst = self.limit.checked_sub(1).and_then(|last| best.get(last));
        let is_too_late = worst.is_some_and(|worst| self.order(first, worst.key.1).is_gt());
        let is_passed = self.after.is_some_and(|after| self.order(last, after.1).is_lt());
        self.limit > 0 && (self.rank != Rank::Time || !(is_too_late || is_passed))
    }

    fn keep_best(&self, candidates: &mut Vec<Candidate>) {
        if candidates.len() > self.limit {
            candidates.select_nth_unstable_by(self.limit, |a, b| self.order(&a.key, &b.key));
            candidates.truncate(self.limit);
        }
        candidates.sort_unstable_by(|a, b| self.order(&a.key, &b.key));
    }

    fn candidates(
        &self,
        segment: &Segment,
        mut rows: BooleanBuffer,
        number: usize,
        log_type: &'a str,
    ) -> Result<Vec<Candidate<'a>>, SearchError> {
        if let Rank::Source(wanted) = self.rank {
            let sources = rows.set_indices().zip(segment.numbers(SOURCE, &rows)?);
            rows = bitmap(segment, sources.filter(|(_, source)| source.cast_unsigned() == wanted).map(|(row, _)| row));
        }
        let numbers = |column, is_needed: bool| if is_needed { segment.numbers(column, &rows) } else { Ok(Vec::new()) };
        let arrivals = numbers(ARRIVAL, self.rank == Rank::Arrival)?;
        let times = numbers(TIME, !matches!(self.rank, Rank::Source(_)))?;
        let candidates = rows.set_indices().zip(segment.ids(&rows)?).enumerate().map(|(place, (row, id))| {
            let [arrival, time] = [&arrivals, &times].map(|numbers| numbers.get(place).copied().unwrap_or(0));
            Candidate {
                key: (arrival, time.div_euclid(1000), id.position, id.source, id.ordinal, log_type),
                segment: number,
                row,
            }
        });
        let follows = |candidate: &Candidate| self.after.is_none_or(|after| self.order(&candidate.key, &after).is_gt());
        let mut candidates = candidates.filter(follows).collect();
        self.keep_best(&mut candidates);
        Ok(candidates)
    }

    /// The count, and the events with their arrivals.
    fn run(&self, snapshot: &Snapshot, targets: &'a [Target]) -> Result<(u64, Vec<(i64, Hit)>), SearchError> {
        let since = self.after.filter(|_| self.rank == Rank::Arrival).map_or(0, |after| after.0 - 1);
        let mut segments = Vec::new();
        for target in targets {
            segments.extend(snapshot.segments(target, since)?.into_iter().map(|info| (target, info)));
        }
        segments.sort_by(|(_, a), (_, b)| self.order(self.span(a).0, self.span(b).0));

        let (count, best) = (AtomicU64::new(0), Mutex::new(Vec::new()));
        in_parallel(segments.len(), |number| {
            let (target, info) = &segments[number];
            let is_whole = decide(&target.query, info, false) == Some(true);
            if !self.may_improve(info, &best.lock()) && (is_whole || !self.counts) {
                count.fetch_add(info.rows as u64, Relaxed);
                return Ok(());
            }
            let visited = snapshot.visit(info, &target.mapping, |segment| {
                let rows = snapshot.matches(info, segment, target)?;
                count.fetch_add(rows.count_set_bits() as u64, Relaxed);
                if self.may_improve(info, &best.lock()) {
                    let candidates = self.candidates(segment, rows, number, target.name())?;
                    let mut best = best.lock();
                    best.extend(candidates);
                    self.keep_best(&mut best);
                }
                Ok(())
            });
            visited.map(drop)
        })?;
        Ok((if self.counts { count.into_inner() } else { 0 }, fetch(snapshot, &segments, &best.into_inner())?))
    }
}

pub(super) fn bitmap(segment: &Segment, rows: impl Iterator<Item = usize>) -> BooleanBuffer {
    let mut bitmap = BooleanBufferBuilder::new(segment.rows);
    bitmap.append_n(segment.rows, false);
    rows.for_each(|row| bitmap.set_bit(row, true));
    bitmap.finish()
}

/// Runs `work` for each number below `count`, beginning with the lowest, on a few threads.
fn in_parallel(count: usize, work: impl Fn(usize) -> Result<(), SearchError> + Sync) -> Result<(), SearchError> {
    let (next, cores) = (AtomicUsize::new(0), std::thread::available_parallelism().map_or(1, usize::from));
    let run = || {
        let mut numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|number| *number < count);
        numbers.try_for_each(&work).inspect_err(|_| next.store(count, Relaxed))
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..cores.min(MOST_THREADS).min(count / 2)).map(|_| scope.spawn(run)).collect();
        let own = run();
        others
            .into_iter()
            .try_for_each(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))?;
        own
    })
}

/// The events of `candidates`, in their order.
fn fetch(
    snapshot: &Snapshot,
    segments: &[(&Target, SegmentInfo)],
    candidates: &[Candidate],
) -> Result<Vec<(i64, Hit)>, SearchError> {
    let mut places: Vec<_> = candidates.iter().enumerate().collect();
    places.sort_unstable_by_key(|(_, candidate)| (candidate.segment, candidate.row));
    let groups: Vec<_> = places.chunk_by(|a, b| a.1.segment == b.1.segment).collect();
    let (hits, bytes) = (Mutex::new(Vec::with_capacity(places.len())), AtomicUsize::new(0));
    in_parallel(groups.len(), |number| {
        let (target, info) = &segments[groups[number][0].1.segment];
        let rows = groups[number].iter().map(|(_, candidate)| candidate.row);
        let Some(events) = snapshot.visit(info, &target.mapping, |segment| segment.events(&bitmap(segment, rows)))?
        else {
            return Ok(());
        };
        if bytes.fetch_add(events.table.bytes(), Relaxed) + events.table.bytes() > MAX_RESULT_BYTES {
            return Err(SearchError::TooMuch);
        }
        let log_type = Arc::<str>::from(target.name());
        let found =
            groups[number].iter().zip(&events.table.rows).zip(&events.arrivals).map(|(((place, _), row), &arrival)| {
                let cursor = Cursor::new(milliseconds(row.timestamp), row.id, log_type.clone());
                (*place, arrival, Hit { cursor, event: columns::event(&events.table, row) })
            });
        let found: Vec<_> = found.collect();
        hits.lock().extend(found);
        Ok(())
    })?;
    let mut hits = hits.into_inner();
    hits.sort_unstable_by_key(|(place, ..)| *place);
    Ok(hits.into_iter().map(|(_, arrival, hit)| (arrival, hit)).collect())
}

fn only_hits(found: Vec<(i64, Hit)>) -> Vec<Hit> {
    found.into_iter().map(|(_, hit)| hit).collect()
}

pub(super) fn find(snapshot: &Snapshot, targets: &[Target], wanted: &PageOptions) -> Result<Found, SearchError> {
    let after = wanted.after.as_ref().map(|cursor| key(0, cursor));
    let selection = Selection {
        rank: Rank::Time,
        ascending: wanted.oldest_first,
        after,
        limit: wanted.limit,
        counts: after.is_none(),
    };
    let (count, found) = selection.run(snapshot, targets)?;
    Ok(Found { count, hits: only_hits(found), ..Found::default() })
}

/// The event `id`, with up to `lines` on each side of it in its source.
pub(super) fn around(snapshot: &Snapshot, target: &Target, id: EventId, lines: usize) -> Result<Vec<Hit>, SearchError> {
    let side = |ascending, log_type, limit| {
        let after = Some((0, 0, id.position, id.source, id.ordinal, log_type));
        let selection = Selection { rank: Rank::Source(id.source), ascending, after, limit, counts: false };
        selection.run(snapshot, std::slice::from_ref(target)).map(|(_, found)| only_hits(found))
    };
    // An empty name sorts before the event's own, so the later side begins with the event itself.
    let (before, rest) = (side(false, "", lines)?, side(true, "", lines + 1)?);
    Ok(before.into_iter().rev().chain(rest).collect())
}

/// A bookmark is the arrival that comes next, or one that was read in part and the cursor of its last event.
pub(super) fn follow(
    snapshot: &Snapshot,
    target: &Target,
    bookmarks: &Bookmarks,
    limit: usize,
) -> Result<(Vec<Hit>, String), SearchError> {
    let caught_up = snapshot.with_catalog(|catalog| catalog::arrivals(catalog, target.name()))? + 1;
    let bookmark = bookmarks.get(target.name()).map_or("1", String::as_str);
    let (arrival, cursor) = match bookmark.split_once(' ') {
        Some((arrival, cursor)) => (arrival, cursor.parse()?),
        None => (bookmark, Cursor { time: i64::MIN, ..Cursor::default() }),
    };
    let arrival: i64 = arrival.parse().ok().filter(|arrival| *arrival > 0).ok_or(BadCursor)?;
    if limit == 0 || arrival >= caught_up {
        return Ok((Vec::new(), caught_up.to_string()));
    }
    let selection =
        Selection { rank: Rank::Arrival, ascending: true, after: Some(key(arrival, &cursor)), limit, counts: false };
    let (_, found) = selection.run(snapshot, std::slice::from_ref(target))?;
    let bookmark =
        found.get(limit - 1).map_or(caught_up.to_string(), |(arrival, hit)| format!("{arrival} {}", hit.cursor));
    Ok((only_hits(found), bookmark))
}
