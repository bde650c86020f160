//! The running value of one measure, for every group.

use arrow_buffer::BooleanBuffer;
use datasketches::hll::{Coupon, HllSketch, HllType};
use sketches_ddsketch::{Config, DDSketch};

use super::matching::{number, text, time};
use super::segment::{Segment, holders};
use crate::workers::logs::event::Scalar;
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::search::SearchError;
use crate::workers::logs::search::aggregation::{Function, Groups, rounded};
use crate::workers::logs::search::query::{Field, Number};

/// 2^16 registers have a standard error of 0.4%, so 2% is five of those.
const HLL_BITS: u8 = 16;
/// The greatest relative error of a percentile.
const PERCENTILE_ERROR: f64 = 0.01;
/// Enough for values that span 140 orders of magnitude.
const PERCENTILE_BINS: u32 = 16_384;
/// How many values are added between looks at the memory that sketches take.
const CHECK_EVERY: usize = 16_384;

#[derive(Clone, Copy, Default)]
struct Sum {
    whole: i128,
    fractions: f64,
    /// What rounding has lost from `fractions`.
    lost: f64,
    count: u64,
}

impl Sum {
    #[inline]
    fn add(&mut self, number: Number) {
        self.count += 1;
        match number {
            Number::Long(number) => self.whole += i128::from(number),
            Number::Double(number) => {
                let (sum, before) = (self.fractions + number, self.fractions);
                self.lost +=
                    if before.abs() >= number.abs() { (before - sum) + number } else { (number - sum) + before };
                self.fractions = sum;
            }
        }
    }

    fn total(&self) -> Number {
        match i64::try_from(self.whole) {
            Ok(whole) if self.fractions == 0.0 && self.lost == 0.0 => Number::Long(whole),
            _ => Number::Double(self.whole as f64 + (self.fractions + self.lost)),
        }
    }
}

enum State {
    Sums(Vec<Sum>),
    Extremes(Vec<Option<Number>>),
    Distinct(Vec<HllSketch>),
    Percentiles(Vec<DDSketch>),
}

pub(super) struct Accumulator {
    function: Function,
    field: Field,
    state: State,
    not_numbers: u64,
}

impl State {
    /// The memory that it takes for this many groups.
    fn bytes(&self, groups: usize) -> usize {
        match self {
            Self::Sums(_) => groups * size_of::<Sum>(),
            Self::Extremes(_) => groups * size_of::<Number>(),
            Self::Distinct(sketches) => {
                groups * (size_of::<HllSketch>() + 48) + sketches.iter().map(HllSketch::estimated_size).sum::<usize>()
            }
            Self::Percentiles(sketches) => {
                groups * size_of::<DDSketch>() + sketches.iter().map(|sketch| sketch.length() * 8).sum::<usize>()
            }
        }
    }
}

impl Accumulator {
    pub fn new(function: Function, field: Field) -> Self {
        let state = match function {
            Function::Sum | Function::Average => State::Sums(Vec::new()),
            Function::Least | Function::Greatest => State::Extremes(Vec::new()),
            Function::Distinct => State::Distinct(Vec::new()),
            Function::Percentile(_) => State::Percentiles(Vec::new()),
        };
        Self { function, field, state, not_numbers: 0 }
    }

    /// Adds a segment's values to the groups of their rows. Returns the memory that it now takes, which is within `room`.
    pub fn add(
        &mut self,
        segment: &Segment,
        rows: &BooleanBuffer,
        members: &[(u32, u32)],
        groups: usize,
        room: usize,
    ) -> Result<usize, SearchError> {
        let within_room =
            |state: &State| Some(state.bytes(groups)).filter(|bytes| *bytes <= room).ok_or(SearchError::TooManyGroups);
        within_room(&self.state)?;
        if let State::Distinct(sketches) = &mut self.state {
            sketches.resize_with(groups, || HllSketch::new(HLL_BITS, HllType::Hll8).expect("the size is within range"));
            let coupon = |value: Scalar| match value {
                Scalar::Long(long) => Coupon::from_value(itoa::Buffer::new().format(long)),
                _ => Coupon::from_value(&*text(value)),
            };
            self.gather(segment, rows, members, coupon)?.into_iter().for_each(|(group, coupon)| {
                if let State::Distinct(sketches) = &mut self.state {
                    sketches[group].update_with_coupon(coupon);
                }
            });
            return within_room(&self.state);
        }
        let is_date = self.field.kind == FieldType::Date;
        let values =
            self.gather(
                segment,
                rows,
                members,
                |value| if is_date { time(value).map(Number::Long) } else { number(value) },
            )?;
        self.not_numbers += values.iter().filter(|(_, number)| number.is_none()).count() as u64;
        for values in values.chunks(CHECK_EVERY) {
            self.add_numbers(groups, values.iter().filter_map(|&(group, number)| Some((group, number?))));
            within_room(&self.state)?;
        }
        within_room(&self.state)
    }

    fn add_numbers(&mut self, groups: usize, numbers: impl Iterator<Item = (usize, Number)>) {
        match &mut self.state {
            State::Sums(sums) => {
                sums.resize(groups, Sum::default());
                numbers.for_each(|(group, number)| sums[group].add(number));
            }
            State::Extremes(extremes) => {
                extremes.resize(groups, None);
                for (group, number) in numbers {
                    let extreme = extremes[group].get_or_insert(number);
                    if (number > *extreme) == (self.function == Function::Greatest) {
                        *extreme = number;
                    }
                }
            }
            State::Percentiles(sketches) => {
                sketches.resize_with(groups, || DDSketch::new(Config::new(PERCENTILE_ERROR, PERCENTILE_BINS, 1e-30)));
                numbers.for_each(|(group, number)| sketches[group].add(number.as_f64()));
            }
            State::Distinct(_) => {}
        }
    }

    /// Each value of the field, converted, with each group of its row.
    fn gather<T: Copy>(
        &self,
        segment: &Segment,
        rows: &BooleanBuffer,
        members: &[(u32, u32)],
        mut convert: impl FnMut(Scalar) -> T,
    ) -> Result<Vec<(usize, T)>, SearchError> {
        // Two long lists in one event multiply.
        const MOST_VALUES: usize = 4 << 20;
        let mut values = Vec::with_capacity(members.len());
        for holder in holders(&segment.columns, &self.field.name, false) {
            let mut members = members;
            segment.values(&holder, rows, false, &mut convert, |row, value| {
                while members.first().is_some_and(|member| (member.0 as usize) < row) {
                    members = &members[1..];
                }
                let room = MOST_VALUES - values.len();
                for member in members.iter().take_while(|member| member.0 as usize == row).take(room) {
                    values.push((member.1 as usize, value));
                }
            })?;
            if values.len() == MOST_VALUES {
                return Err(SearchError::TooManyGroups);
            }
        }
        Ok(values)
    }

    pub fn value(&self, group: usize) -> Option<Number> {
        match (&self.state, self.function) {
            (State::Sums(sums), function) => {
                let sum = sums.get(group).filter(|sum| sum.count > 0)?;
                Some(if function == Function::Sum {
                    sum.total()
                } else {
                    Number::Double(sum.total().as_f64() / sum.count as f64)
                })
            }
            (State::Extremes(extremes), _) => *extremes.get(group)?,
            (State::Distinct(sketches), _) => {
                Some(Number::Long(sketches.get(group).map_or(0.0, HllSketch::estimate).round() as i64))
            }
            (State::Percentiles(sketches), Function::Percentile(percent)) => {
                percentile(sketches.get(group)?, percent).map(Number::Double)
            }
            (State::Percentiles(_), _) => None,
        }
    }

    pub fn warn(&self, groups: &mut Groups) {
        groups.warn_of_text(&self.field, self.not_numbers);
        if let (State::Sums(sums), Function::Sum) = (&self.state, self.function)
            && sums.iter().any(|sum| i64::try_from(sum.whole).is_err())
        {
            groups.warn_of_rounding(&self.field);
        }
    }
}

/// The value of the nearest rank.
fn percentile(sketch: &DDSketch, percent: f64) -> Option<f64> {
    let (least, greatest, count) = (sketch.min()?, sketch.max()?, sketch.count() as f64);
    let rank = (percent * count / 100.0).ceil();
    if rank <= 1.0 || rank >= count {
        return Some(if rank <= 1.0 { least } else { greatest });
    }
    let estimate = sketch.quantile((rank - 0.5) / (count - 1.0)).ok()??;
    Some(rounded(estimate).clamp(least, greatest))
}
