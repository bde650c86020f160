//! Dates that are all numbers, such as `05/03/26`, and so can be read in several orders.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::scan::{Parts, Scanner};
use crate::workers::logs::event::DateOrder::{self, Dmy, Mdy, Ymd};

/// Two readings of one date lie weeks apart, so one that is this near to the time of writing is the right one.
const RECENT: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Zones and late writers can move a line's date by less than this.
const SLACK: SignedDuration = SignedDuration::from_hours(2 * 24);

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct NumericDate {
    first: i32,
    second: i32,
    third: Option<i32>,
    separator: u8,
}

/// What the dates of one log show of their order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum OrderFinding {
    /// It has made no difference so far, as with `04/04/2026`.
    Open,
    Guessed(DateOrder),
    Settled(DateOrder),
}

impl Scanner<'_> {
    pub fn numeric_date(&mut self) -> Option<NumericDate> {
        let first = self.number(1, 2)?;
        let separator = *self.take(1, |byte| b"-/. ".contains(byte)).first()?;
        let second = self.number(1, 2)?;
        let third = if self.eat(&[separator]) { Some(self.number(2, 4)?) } else { None };
        Some(NumericDate { first, second, third, separator })
    }
}

impl NumericDate {
    /// The date that `text` begins with, unless its form allows only one order.
    pub fn with_open_order(text: &str) -> Option<Self> {
        Scanner::new(text).numeric_date().filter(|date| date.separator != b'.' || date.third < Some(100))
    }

    /// The reading in the log's `order`. Without one, the reading that is recent, or else the usual one.
    pub(super) fn resolve(
        self,
        order: Option<DateOrder>,
        clock: Parts,
        home: &TimeZone,
        now: Timestamp,
    ) -> Option<Timestamp> {
        order.and_then(|order| self.read(order, clock, home, now)).or_else(|| {
            let times = self.usual_orders(home, now).into_iter().filter_map(|order| self.read(order, clock, home, now));
            times.min_by_key(|time| (time.duration_since(now).abs() > RECENT, *time > now))
        })
    }

    /// From the likeliest, going by the date's form and by where the log was written.
    fn usual_orders(self, home: &TimeZone, now: Timestamp) -> [DateOrder; 3] {
        let Some(third) = self.third else { return [Mdy, Dmy, Ymd] };
        let is_american = |name: &str| ["America/", "US/", "Etc/", "UTC"].iter().any(|area| name.starts_with(area));
        let is_month_first = self.separator == b'/' && home.iana_name().is_none_or(is_american);
        let (usual, other) = if is_month_first { (Mdy, Dmy) } else { (Dmy, Mdy) };
        let this_year = i32::from(Offset::UTC.to_datetime(now).year()) - 2000;
        let is_latest_year =
            (this_year - 1..=this_year).contains(&third) && !(third + 1..=this_year).contains(&self.first);
        if self.separator == b'.' || is_latest_year { [usual, other, Ymd] } else { [Ymd, usual, other] }
    }

    fn read(self, order: DateOrder, clock: Parts, home: &TimeZone, now: Timestamp) -> Option<Timestamp> {
        let Self { first, second, third, separator } = self;
        let last_year = third.map(|year| if year < 100 { 2000 + year } else { year });
        let (year, month, day) = match order {
            Dmy => (last_year, second, first),
            // Nobody writes `03.05.2026` for March.
            Mdy if separator == b'.' && third.is_some() => return None,
            Mdy => (last_year, first, second),
            Ymd => (Some(2000 + first), second, third.filter(|day| *day < 100)?),
        };
        Parts { year, month: Some(month), day: Some(day), ..clock }.resolve(home, now)
    }
}

/// A log's dates, as one order reads them.
struct Reading {
    order: DateOrder,
    days: Vec<Timestamp>,
    /// How many dates do not exist, are in the future, or are before the date above them. No kind of fault is final,
    /// since a line may quote a date in another order.
    faults: usize,
}

impl OrderFinding {
    /// What some dates of a log show, which are given in the log's order and were all `written` by some time.
    pub fn of(dates: &[NumericDate], home: &TimeZone, written: Timestamp) -> Option<Self> {
        let first = dates.first()?;
        let form = |date: &NumericDate| (date.separator, date.third.map(|year| year < 100));
        let dates: Vec<_> = dates.iter().filter(|date| form(date) == form(first)).collect();
        let read = |order| {
            let days =
                Vec::from_iter(dates.iter().filter_map(|date| date.read(order, Parts::default(), home, written)));
            let ends = days.iter().skip(1).chain([&written]);
            let backward = days.iter().zip(ends).filter(|(day, next)| day.duration_since(**next) > SLACK).count();
            Reading { order, faults: dates.len() - days.len() + backward, days }
        };
        let mut readings = Vec::from(first.usual_orders(home, written).map(read));
        readings.retain(|reading| !reading.days.is_empty());
        let fewest = readings.iter().map(|reading| reading.faults).min()?;
        readings.retain(|reading| reading.faults == fewest);
        let is_recent =
            |reading: &Reading| reading.days.last().is_some_and(|day| day.duration_since(written).abs() <= RECENT);
        if readings.iter().any(is_recent) {
            readings.retain(is_recent);
        }
        let span = |reading: &&Reading| Some(reading.days.last()?.duration_since(*reading.days.first()?).abs());
        Some(match &readings[..] {
            [only] => Self::Settled(only.order),
            all if all.iter().all(|reading| reading.days == all[0].days) => Self::Open,
            // A log is more often written on days that follow each other than on the same day of each month.
            all => Self::Guessed(all.iter().min_by_key(span)?.order),
        })
    }

    pub fn order(self) -> Option<DateOrder> {
        match self {
            Self::Open => None,
            Self::Guessed(order) | Self::Settled(order) => Some(order),
        }
    }
}
