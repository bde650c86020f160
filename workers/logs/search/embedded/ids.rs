//! Telling new events from repeats, since tantivy has no unique keys.
//!
//! An event beyond the furthest that its source has reached is new, which settles nearly all of them with no look at
//! the disk. For the others, each document is indexed under its *run*, the ids of one source within 64 KiB of
//! position, so that one term finds every stored id near a doubtful one.

use std::collections::{BTreeSet, HashMap, HashSet};

use tantivy::schema::IndexRecordOption;
use tantivy::{DocSet, Index, SegmentReader, TERMINATED, Term};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::layout::RUN;
use super::segments;
use crate::workers::logs::event::EventId;

/// A hash of the log type and the source, then the position's high bits, inverted so that the furthest sorts first.
type Run = [u8; 16];

fn source_key(log_type: &str, id: EventId) -> u64 {
    xxh3_64_with_seed(log_type.as_bytes(), id.source)
}

pub(super) fn run(log_type: &str, id: EventId) -> Run {
    (u128::from(source_key(log_type, id)) << 64 | u128::from(!(id.position >> 16))).to_be_bytes()
}

/// For each source, a position and ordinal that no stored event is beyond.
#[derive(Default)]
pub(super) struct Furthest(HashMap<u64, (u64, u32)>);

impl Furthest {
    pub fn load(index: &Index) -> tantivy::Result<Self> {
        let mut furthest = Self::default();
        for segment in segments::committed(index)? {
            let segment = SegmentReader::open(&segment)?;
            let runs = segment.inverted_index(RUN)?;
            // Steps from the furthest run of one source to that of the next.
            let mut passed = Vec::new();
            while let Some((run, _)) = runs.terms().range().gt(&passed).into_stream()?.next() {
                let Some(key) = run.first_chunk() else { break };
                for id in ids_in(&segment, run)? {
                    furthest.reach(u64::from_be_bytes(*key), id);
                }
                passed = [*key, [u8::MAX; 8]].concat();
            }
        }
        Ok(furthest)
    }

    /// Notes the ids, and returns the runs of those that might have been seen before.
    pub fn admit(&mut self, log_type: &str, ids: impl Iterator<Item = EventId>) -> BTreeSet<Run> {
        ids.filter(|&id| !self.reach(source_key(log_type, id), id)).map(|id| run(log_type, id)).collect()
    }

    /// Whether `id` went further than any before it.
    fn reach(&mut self, key: u64, id: EventId) -> bool {
        let place = (id.position, id.ordinal);
        let is_further = self.0.get(&key).is_none_or(|&furthest| place > furthest);
        if is_further {
            self.0.insert(key, place);
        }
        is_further
    }
}

/// The committed ids of these runs.
pub(super) fn stored(index: &Index, runs: &BTreeSet<Run>) -> tantivy::Result<HashSet<EventId>> {
    let mut ids = HashSet::new();
    for segment in segments::committed(index)? {
        let segment = SegmentReader::open(&segment)?;
        for run in runs {
            ids.extend(ids_in(&segment, run)?);
        }
    }
    Ok(ids)
}

/// Expired events are among them until a merge, which keeps a repeat from bringing one back.
fn ids_in(segment: &SegmentReader, run: &[u8]) -> tantivy::Result<Vec<EventId>> {
    let run = Term::from_field_bytes(RUN, run);
    let Some(mut postings) = segment.inverted_index(RUN)?.read_postings(&run, IndexRecordOption::Basic)? else {
        return Ok(Vec::new());
    };
    let id_of = reader(segment)?;
    let mut ids = Vec::new();
    while postings.doc() != TERMINATED {
        ids.push(id_of(postings.doc()));
        postings.advance();
    }
    Ok(ids)
}

/// Gives the id of each document of a segment.
pub(super) fn reader(segment: &SegmentReader) -> tantivy::Result<impl Fn(tantivy::DocId) -> EventId + use<>> {
    let column = |name| segment.fast_fields().column_first_or_default::<u64>(name);
    let (source, position, ordinal) = (column("source")?, column("position")?, column("ordinal")?);
    Ok(move |doc| EventId {
        source: source.get_val(doc),
        position: position.get_val(doc),
        ordinal: ordinal.get_val(doc) as u32,
    })
}
