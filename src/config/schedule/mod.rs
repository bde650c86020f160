//! Cron schedules and fixed rates, for jobs and for terms that wake on a schedule.

mod cron;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, fmt, str::FromStr};

use jiff::{
    SignedDuration, Timestamp,
    tz::{Offset, TimeZone},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use self::cron::Cron;
use super::{Period, Problem};

const LONGEST_CRON: usize = 255;

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// The three-letter names that Java has for zones, beside those in the IANA database.
const JAVA_ZONES: &str = "ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires \
    ART=Africa/Cairo AST=America/Anchorage BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare \
    CNT=America/St_Johns CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris \
    IET=America/Indiana/Indianapolis IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia NET=Asia/Yerevan \
    NST=Pacific/Auckland PLT=Asia/Karachi PNT=America/Phoenix PRT=America/Puerto_Rico PST=America/Los_Angeles \
    SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh";

/// A recurring schedule, for [`Term::next_tick`](crate::Term::next_tick).
///
/// In a task's config, it is either a Quartz cron expression with an optional zone, such as
/// `"0 30 2 * * ? Europe/Paris"`, or a fixed rate, such as `"every 10s"`. The default zone is UTC.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Schedule(Rule);

#[derive(Clone, Debug)]
enum Rule {
    Cron { text: String, cron: Box<Cron>, zone: TimeZone },
    Every(Period),
}

impl Schedule {
    /// Builds a schedule from the separate keys `cron`, `zone` and `every`. Returns `None` if they give no schedule.
    pub fn new(cron: Option<&str>, zone: Option<&str>, every: Option<Period>) -> Result<Option<Self>, Problem> {
        require(zone.is_none() || cron.is_some(), "zone", "applies only to `cron`")?;
        match (cron, every) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err(Problem::new("every", "give either `cron` or `every`")),
            (Some(text), None) => Self::cron(text, zone.unwrap_or("UTC")).map(Some),
            (None, Some(period)) => {
                require(period.as_secs() >= 1, "every", "must be at least 1s").map(|()| Some(Self(Rule::Every(period))))
            }
        }
    }

    fn cron(text: &str, zone: &str) -> Result<Self, Problem> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let is_plain = (1..=LONGEST_CRON).contains(&text.len()) && !text.contains(char::is_control);
        require(is_plain, "cron", &format!("must be one line of 1 to {LONGEST_CRON} bytes"))?;
        let cron =
            Cron::parse(&text).map_err(|error| Problem::new("cron", format!("`{text}` is not valid: {error}")))?;
        let zone = time_zone(zone.trim()).ok_or_else(|| {
            Problem::new("zone", format!("`{zone}` is not a time zone; write it like \"Asia/Shanghai\" or \"GMT+8\""))
        })?;
        Ok(Self(Rule::Cron { text, cron: Box::new(cron), zone }))
    }

    /// Lists the parts of the expression that are valid, but probably not what its author meant.
    pub fn warnings(&self) -> Vec<String> {
        let Rule::Cron { cron, .. } = &self.0 else { return Vec::new() };
        let never = "its cron expression matches no time in the future, so it will never fire";
        let never = self.first_after(Timestamp::now()).is_none().then(|| never.to_owned());
        cron.ignored.iter().cloned().chain(never).collect()
    }

    /// Whether the schedule fires all day at a rate, and not only in certain hours.
    ///
    /// When clocks change, a rate continues steadily, whereas a time of day still fires once that day.
    pub fn is_rate(&self) -> bool {
        match &self.0 {
            Rule::Cron { cron, .. } => cron.fires_every_hour(),
            Rule::Every(_) => true,
        }
    }

    /// Returns the first firing of a schedule that begins at `start`. If `start` is a firing, returns the next one.
    pub fn first_after(&self, start: Timestamp) -> Option<Timestamp> {
        self.resume(start, start)
    }

    /// Returns the first firing after `time`, given that the schedule fired at `earlier`.
    pub fn resume(&self, earlier: Timestamp, time: Timestamp) -> Option<Timestamp> {
        match &self.0 {
            Rule::Cron { cron, zone, .. } => next_firing(cron, zone, Timestamp::from_second(time.as_second()).ok()?),
            Rule::Every(period) => {
                let period = i64::try_from(period.as_millis()).ok()?;
                let periods = (time.as_millisecond() - earlier.as_millisecond()) / period + 1;
                earlier.checked_add(SignedDuration::from_millis(periods * period)).ok()
            }
        }
    }
}

fn require(holds: bool, key: &str, rule: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::new(key, rule)) }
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
        match &self.0 {
            Rule::Cron { text, zone, .. } => match (zone.iana_name(), zone.to_offset(Timestamp::UNIX_EPOCH)) {
                (Some(name), _) => write!(formatter, "{text} {name}"),
                (None, offset) => write!(formatter, "{text} GMT{offset}"),
            },
            Rule::Every(period) => write!(formatter, "every {period}"),
        }
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_zone = |word: &str| word.starts_with(['+', '-']) || word.starts_with(char::is_alphabetic);
        let schedule = match &text.split_whitespace().collect::<Vec<_>>()[..] {
            [every, period @ ..] if every.eq_ignore_ascii_case("every") => {
                Self::new(None, None, Some(period.join(" ").parse()?))
            }
            [fields @ .., zone] if fields.len() >= 6 && is_zone(zone) => Self::cron(&fields.join(" "), zone).map(Some),
            _ => Self::cron(text, "UTC").map(Some),
        };
        schedule.map_err(|problem| problem.message)?.ok_or_else(|| "write a cron expression or a rate".to_owned())
    }
}

impl TryFrom<String> for Schedule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Schedule> for String {
    fn from(schedule: Schedule) -> Self {
        schedule.to_string()
    }
}

impl JsonSchema for Schedule {
    fn schema_name() -> Cow<'static, str> {
        "Schedule".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["0 30 2 * * ? Europe/Paris"] })
    }
}
