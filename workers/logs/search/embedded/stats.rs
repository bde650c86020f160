//! Grouping events, and measuring each group.

use std::hash::BuildHasher;

use arrow_buffer::BooleanBuffer;
use hashbrown::{DefaultHashBuilder, HashMap, HashTable};

use super::columns::TIME;
use super::matching::{decide, text};
use super::measures::Accumulator;
use super::segment::{Segment, holders};
use super::snapshot::Snapshot;
use crate::workers::logs::event::Scalar;
use crate::workers::logs::search::SearchError;
use crate::workers::logs::search::aggregation::{Aggregation, Group, Groups, Measure};
use crate::workers::logs::search::find::Target;
use crate::workers::logs::search::mapping::LOG_TYPE;
use crate::workers::logs::search::query::{Field, Number};

/// What one aggregation may hold. A million groups of URLs take about two thirds of it.
const MOST_BYTES: usize = 160 << 20;
/// How many groups the events of one segment may be in, counting each event once for each.
const MOST_MEMBERS: usize = 4 << 20;

/// The distinct values of a field, numbered from one. Zero is its absence.
#[derive(Default)]
struct Values {
    text: String,
    ends: Vec<u32>,
    numbers: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

fn slice<'a>(text: &'a str, ends: &[u32], number: u32) -> &'a str {
    let index = number as usize - 1;
    &text[index.checked_sub(1).map_or(0, |before| ends[before] as usize)..ends[index] as usize]
}

impl Values {
    fn number(&mut self, value: &str) -> u32 {
        let Self { text, ends, numbers, hasher } = self;
        let hash = hasher.hash_one(value);
        if let Some(number) = numbers.find(hash, |&number| slice(text, ends, number) == value) {
            return *number;
        }
        text.push_str(value);
        ends.push(text.len() as u32);
        *numbers.insert_unique(hash, ends.len() as u32, |&number| hasher.hash_one(slice(text, ends, number))).get()
    }

    fn get(&self, number: u32) -> Option<String> {
        (number > 0).then(|| slice(&self.text, &self.ends, number).to_owned())
    }

    fn bytes(&self) -> usize {
        self.text.len() + self.ends.len() * 14
    }
}

/// One step of the grouping, which splits each group of the step before by a value.
#[derive(Default)]
struct Level {
    values: Values,
    /// For each group, the one that it is part of and its value. The first level needs none: its groups are its values.
    groups: Vec<(u32, u32)>,
    numbers: HashMap<(u32, u32), u32>,
}

/// The groups of a segment's events: each row with a group that it is in, ordered by row.
pub(super) type Members = Vec<(u32, u32)>;

struct Aggregator<'a> {
    aggregation: &'a Aggregation,
    /// One for each field, then one for time.
    levels: Vec<Level>,
    counts: Vec<u64>,
    accumulators: Vec<Option<Accumulator>>,
}

impl Aggregator<'_> {
    /// Each row with the number of a value that it has, ordered by row.
    fn keys(
        values: &mut Values,
        segment: &Segment,
        rows: &BooleanBuffer,
        field: &Field,
        log_type: &str,
    ) -> Result<Members, SearchError> {
        if field.name == LOG_TYPE {
            let number = values.number(log_type);
            return Ok(rows.set_indices_u32().map(|row| (row, number)).collect());
        }
        let mut keys = Vec::with_capacity(rows.count_set_bits());
        // Whole numbers that are grouped by are mostly few, as statuses are, and need not be spelt each time.
        let mut recent = [None; 256];
        let mut number = |value: Scalar| match value {
            Scalar::Long(long) => match &mut recent[long as u8 as usize] {
                Some((known, number)) if *known == long => *number,
                slot => slot.insert((long, values.number(itoa::Buffer::new().format(long)))).1,
            },
            _ => values.number(&text(value)),
        };
        for holder in holders(&segment.columns, &field.name, false) {
            segment.values(&holder, rows, false, &mut number, |row, key| keys.push((row as u32, key)))?;
        }
        if !keys.is_sorted_by(|a, b| a.0 < b.0) {
            keys.sort_unstable();
            keys.dedup();
        }
        Ok(keys)
    }

    fn split(&mut self, depth: usize, members: &Members, keys: &Members) -> Result<Members, SearchError> {
        let Level { groups, numbers, .. } = &mut self.levels[depth];
        let mut group = |parent: u32, key: u32| match depth {
            0 => key,
            _ => *numbers.entry((parent, key)).or_insert_with(|| {
                groups.push((parent, key));
                groups.len() as u32 - 1
            }),
        };
        // Usually each row is in one group, and has one value.
        if members.len() == keys.len()
            && members.iter().zip(keys).all(|(member, key)| member.0 == key.0)
            && keys.is_sorted_by(|a, b| a.0 < b.0)
        {
            return Ok(members.iter().zip(keys).map(|(&(row, parent), key)| (row, group(parent, key.1))).collect());
        }
        let (mut split, mut keys) = (Vec::with_capacity(members.len()), &keys[..]);
        for &(row, parent) in members {
            while keys.first().is_some_and(|key| key.0 < row) {
                keys = &keys[1..];
            }
            let before = split.len();
            split.extend(keys.iter().take_while(|key| key.0 == row).map(|key| (row, group(parent, key.1))));
            if split.len() == before {
                split.push((row, group(parent, 0)));
            } else if split.len() > MOST_MEMBERS {
                return Err(SearchError::TooManyGroups);
            }
        }
        Ok(split)
    }

    fn add(&mut self, segment: &Segment, rows: &BooleanBuffer, log_type: &str) -> Result<(), SearchError> {
        let mut members: Members = rows.set_indices_u32().map(|row| (row, 0)).collect();
        for (depth, field) in self.aggregation.by.iter().enumerate() {
            let keys = Self::keys(&mut self.levels[depth].values, segment, rows, field, log_type)?;
            members = self.split(depth, &members, &keys)?;
        }
        if let Some(width) = self.aggregation.every {
            let (depth, mut bucket, mut key) = (self.aggregation.by.len(), 0..0, 0);
            let mut indices = rows.set_indices_u32();
            let keys = segment.numbers(TIME, rows)?.into_iter().map(|time| {
                let row = indices.next().unwrap_or_default();
                let time = time.div_euclid(1000);
                if !bucket.contains(&time) {
                    let start = time - time.rem_euclid(width);
                    (bucket, key) =
                        (start..start + width, self.levels[depth].values.number(itoa::Buffer::new().format(start)));
                }
                (row, key)
            });
            let keys = keys.collect();
            members = self.split(depth, &members, &keys)?;
        }
        let groups = members.iter().map(|(_, group)| *group as usize + 1).max().unwrap_or(0).max(self.counts.len());
        self.counts.resize(groups, 0);
        members.iter().for_each(|(_, group)| self.counts[*group as usize] += 1);

        let levels = self.levels.iter().map(|level| level.values.bytes() + level.groups.len() * 32);
        let mut room = MOST_BYTES.checked_sub(levels.sum::<usize>() + groups * 8).ok_or(SearchError::TooManyGroups)?;
        for accumulator in self.accumulators.iter_mut().flatten() {
            room -= accumulator.add(segment, rows, &members, groups, room)?;
        }
        Ok(())
    }

    fn group(&self, number: usize) -> Group {
        let (mut keys, mut group) = (Vec::with_capacity(self.levels.len()), number as u32);
        for (depth, level) in self.levels.iter().enumerate().rev() {
            let (parent, key) = if depth == 0 { (0, group) } else { level.groups[group as usize] };
            keys.push(level.values.get(key));
            group = parent;
        }
        keys.reverse();
        let time = self.aggregation.every.and_then(|_| keys.pop()??.parse().ok());
        let count = Some(Number::Long(self.counts[number].cast_signed()));
        let values =
            self.accumulators.iter().map(|measure| measure.as_ref().map_or(count, |measure| measure.value(number)));
        Group { time, keys, values: values.collect() }
    }
}

pub(super) fn aggregate(
    snapshot: &Snapshot,
    targets: &[Target],
    aggregation: &Aggregation,
) -> Result<Groups, SearchError> {
    let accumulator = |measure: &Measure| match measure {
        Measure::Count => None,
        Measure::Of(function, field) => Some(Accumulator::new(*function, field.clone())),
    };
    let depth = aggregation.by.len() + usize::from(aggregation.every.is_some());
    let mut aggregator = Aggregator {
        aggregation,
        levels: (0..depth).map(|_| Level::default()).collect(),
        // With nothing to group by there is one group, even of no events.
        counts: vec![0; usize::from(depth == 0)],
        accumulators: aggregation.measures.iter().map(accumulator).collect(),
    };
    let only_counts = depth == 0 && aggregator.accumulators.iter().all(Option::is_none);
    for target in targets {
        for info in snapshot.segments(target, 0)? {
            if only_counts && decide(&target.query, &info, false) == Some(true) {
                aggregator.counts[0] += info.rows as u64;
                continue;
            }
            snapshot.visit(&info, &target.mapping, |segment| {
                aggregator.add(segment, &snapshot.matches(&info, segment, target)?, target.name())
            })?;
        }
    }
    let mut groups = Groups::default();
    for number in (0..aggregator.counts.len()).filter(|&number| depth == 0 || aggregator.counts[number] > 0) {
        groups.push(aggregator.group(number), aggregation)?;
    }
    aggregator.accumulators.iter().flatten().for_each(|accumulator| accumulator.warn(&mut groups));
    Ok(groups.sorted(aggregation))
}
