//! When a job fires.

mod cron;
#[cfg(test)]
mod tests;

use std::fmt;

use jiff::{
    SignedDuration, Timestamp,
    tz::{Offset, TimeZone},
};

use self::cron::Cron;
use super::validation::{check_label, require};
use crate::{Period, Problem};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// The three-letter names that Java has for zones, beside those in the IANA database.
const JAVA_ZONES: &str = "ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires \
    ART=Africa/Cairo AST=America/Anchorage BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare \
    CNT=America/St_Johns CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris \
    IET=America/Indiana/Indianapolis IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia NET=Asia/Yerevan \
    NST=Pacific/Auckland PLT=Asia/Karachi PNT=America/Phoenix PRT=America/Puerto_Rico PST=America/Los_Angeles \
    SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh";

#[derive(Clone, Debug)]
pub(super) enum Schedule {
    Cron { text: String, cron: Box<Cron>, zone: TimeZone },
    Every(Period),
}

impl Schedule {
    pub(super) fn new(cron: Option<&str>, zone: Option<&str>, every: Option<Period>) -> Result<Option<Self>, Problem> {
        require(zone.is_none() || cron.is_some(), "zone", "applies only to `cron`")?;
        match (cron, every) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err(Problem::new("every", "give either `cron` or `every`")),
            (Some(text), None) => Self::cron(text, zone.unwrap_or("UTC")).map(Some),
            (None, Some(period)) => {
                require(period.as_secs() >= 1, "every", "must be at least 1s").map(|()| Some(Self::Every(period)))
            }
        }
    }

    fn cron(text: &str, zone: &str) -> Result<Self, Problem> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        check_label("cron", &text)?;
        let cron =
            Cron::parse(&text).map_err(|error| Problem::new("cron", format!("`{text}` is not valid: {error}")))?;
        let zone = time_zone(zone.trim()).ok_or_else(|| {
            Problem::new("zone", format!("`{zone}` is not a time zone; write it like \"Asia/Shanghai\" or \"GMT+8\""))
        })?;
        Ok(Self::Cron { text, cron: Box::new(cron), zone })
    }

    /// What is allowed but probably not what the author meant.
    pub(super) fn warnings(&self) -> Vec<String> {
        let Self::Cron { cron, .. } = self else { return Vec::new() };
        let never = "its cron expression matches no time in the future, so it will never fire";
        let never = self.first_after(Timestamp::now()).is_none().then(|| never.to_owned());
        cron.ignored.iter().cloned().chain(never).collect()
    }

    /// Whether it sets a rate, and not certain hours of the day. A rate goes on steadily when clocks change, whereas
    /// a time of day fires once a day.
    pub(super) fn is_rate(&self) -> bool {
        match self {
            Self::Cron { cron, .. } => cron.fires_every_hour(),
            Self::Every(_) => true,
        }
    }

    /// The first firing of a schedule that begins at `start`. Given a firing, that is the next one.
    pub(super) fn first_after(&self, start: Timestamp) -> Option<Timestamp> {
        self.resume(start, start)
    }

    /// The first firing after `time`, of a schedule that fired at `earlier`.
    pub(super) fn resume(&self, earlier: Timestamp, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron { cron, zone, .. } => next_firing(cron, zone, Timestamp::from_second(time.as_second()).ok()?),
            Self::Every(period) => {
                let period = i64::try_from(period.as_millis()).ok()?;
                let periods = (time.as_millisecond() - earlier.as_millisecond()) / period + 1;
                earlier.checked_add(SignedDuration::from_millis(periods * period)).ok()
            }
        }
    }
}

/// Searches each period in which the zone's offset is constant, in turn.
fn next_firing(cron: &Cron, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
    let (mut within, mut start) = (after, after.checked_add(SECOND).ok()?);
    loop {
        let offset = zone.to_offset(within);
        let on_clock = cron.first_from(offset.to_datetime(start))?;
        let firing = offset.to_timestamp(on_clock).ok()?;
        match zone.following(within).next().filter(|change| change.timestamp() <= firing) {
            Some(change) => {
                (within, start) = (change.timestamp(), change.timestamp());
                let is_skipped = on_clock < change.offset().to_datetime(start);
                if is_skipped && !cron.fires_every_hour() {
                    return Some(start);
                }
            }
            None if cron.fires_every_hour() || zone.to_timestamp(on_clock).ok()? == firing => return Some(firing),
            // The clock shows this time for the second time today.
            None => start = firing.checked_add(SECOND).ok()?,
        }
    }
}

/// An IANA name, or one of Java's: `CTT`, `GMT+8`, `GMT+0530`, `UTC-03:00` or `+08:00`.
fn time_zone(name: &str) -> Option<TimeZone> {
    let name = name.to_uppercase();
    let java = JAVA_ZONES.split_whitespace().find_map(|pair| pair.strip_prefix(&name)?.strip_prefix('='));
    TimeZone::get(java.unwrap_or(&name)).ok().or_else(|| {
        let offset = ["GMT", "UTC", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name);
        let (sign, digits) =
            offset.strip_prefix('+').map(|rest| (1, rest)).or(Some(-1).zip(offset.strip_prefix('-')))?;
        let (hours, minutes) = match digits.split_once(':') {
            Some(parts) => parts,
            None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
            None => (digits, "0"),
        };
        let below = |text: &str, limit: u8| text.parse::<u8>().ok().filter(|number| *number < limit).map(i32::from);
        Offset::from_seconds(sign * (below(hours, 24)? * 3_600 + below(minutes, 60)? * 60)).ok().map(TimeZone::fixed)
    })
}

impl fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cron { text, zone, .. } => match (zone.iana_name(), zone.to_offset(Timestamp::UNIX_EPOCH)) {
                (Some(name), _) => write!(formatter, "{text} {name}"),
                (None, offset) => write!(formatter, "{text} GMT{offset}"),
            },
            Self::Every(period) => write!(formatter, "every {period}"),
        }
    }
}
