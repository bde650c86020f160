//! Quartz cron expressions. Each field is read into the set of its values, so equal schedules behave alike however
//! they are spelt.

use std::collections::BTreeSet;

use jiff::civil::{Date, DateTime, Weekday};

struct Field {
    name: &'static str,
    lowest: i16,
    highest: i16,
    /// The names of its values, from the lowest.
    names: &'static str,
}

const SECOND: Field = Field { name: "second", lowest: 0, highest: 59, names: "" };
const MINUTE: Field = Field { name: "minute", lowest: 0, highest: 59, names: "" };
const HOUR: Field = Field { name: "hour", lowest: 0, highest: 23, names: "" };
const DAY: Field = Field { name: "day of the month", lowest: 1, highest: 31, names: "" };
const MONTH: Field =
    Field { name: "month", lowest: 1, highest: 12, names: "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC" };
const WEEKDAY: Field = Field { name: "day of the week", lowest: 1, highest: 7, names: "SUN MON TUE WED THU FRI SAT" };
const YEAR: Field = Field { name: "year", lowest: 1970, highest: 2999, names: "" };

#[derive(Clone, Debug)]
pub(crate) struct Cron {
    seconds: BTreeSet<i16>,
    minutes: BTreeSet<i16>,
    hours: BTreeSet<i16>,
    /// A date matches if any of these does.
    days: Vec<Day>,
    months: BTreeSet<i16>,
    /// `None` for every year.
    years: Option<BTreeSet<i16>>,
    /// The parts of the expression that Quartz reads past, such as the step in `MON/2`.
    pub(super) ignored: Vec<String>,
}

/// Weekdays count from Sunday, which is 1.
#[derive(Clone, Copy, Debug)]
enum Day {
    /// `15`, `L` or `L-3`; with `W`, the nearest weekday in the same month.
    OfMonth {
        day: DayOfMonth,
        nearest_weekday: bool,
    },
    Weekday(i16),
    /// `6#3`.
    NthWeekday {
        weekday: i16,
        nth: i16,
    },
    /// `6L`.
    LastWeekday(i16),
}

#[derive(Clone, Copy, Debug)]
enum DayOfMonth {
    Numbered(i16),
    BeforeLast(i16),
}

impl Cron {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_uppercase();
        let fields: Vec<_> = text.split_whitespace().collect();
        let ([seconds, minutes, hours, days, months, weekdays] | [seconds, minutes, hours, days, months, weekdays, _]) =
            fields[..]
        else {
            return Err(r#"write six or seven fields, seconds first, such as "0 30 2 * * ?" for 02:30 each day"#.into());
        };
        let (mut parser, is_any) = (Parser::default(), |field: &str| matches!(field, "?" | "*"));
        let days = match (is_any(days), is_any(weekdays)) {
            (true, _) => parser.list(weekdays, Parser::weekdays)?,
            (false, true) => parser.list(days, Parser::days_of_month)?,
            // Dialects disagree on what both together mean, and Quartz refuses it.
            (false, false) => {
                return Err("it names both a day of the month and a day of the week; write `?` for one".into());
            }
        };
        let mut set = |text: &str, field: &Field| {
            parser.list(text, |parser, part| parser.values(part, field)).map(BTreeSet::from_iter)
        };
        Ok(Self {
            seconds: set(seconds, &SECOND)?,
            minutes: set(minutes, &MINUTE)?,
            hours: set(hours, &HOUR)?,
            days,
            months: set(months, &MONTH)?,
            years: fields.get(6).filter(|years| !is_any(years)).map(|years| set(years, &YEAR)).transpose()?,
            ignored: parser.ignored,
        })
    }

    pub(super) fn fires_every_hour(&self) -> bool {
        self.hours.len() == 24
    }

    /// The first time on a wall clock that matches and is not before `start`, in whole seconds.
    pub(super) fn first_from(&self, start: DateTime) -> Option<DateTime> {
        let mut date = start.date();
        let mut earliest = [start.hour(), start.minute(), start.second()].map(i16::from);
        while date.year() <= YEAR.highest {
            let in_year = self.years.as_ref().is_none_or(|years| years.contains(&date.year()));
            if !in_year || !self.months.contains(&date.month().into()) {
                date = date.last_of_month();
            } else if self.days.iter().any(|day| day.matches(date))
                && let Some([hour, minute, second]) = self.first_time_from(earliest)
            {
                return Some(date.at(hour as i8, minute as i8, second as i8, 0));
            }
            (date, earliest) = (date.tomorrow().ok()?, [0; 3]);
        }
        None
    }

    fn first_time_from(&self, earliest: [i16; 3]) -> Option<[i16; 3]> {
        self.hours.range(earliest[0]..).find_map(|&hour| {
            self.minutes.iter().filter(|&&minute| [hour, minute, 59] >= earliest).find_map(|&minute| {
                self.seconds.iter().map(|&second| [hour, minute, second]).find(|time| *time >= earliest)
            })
        })
    }
}

impl Day {
    fn matches(self, date: Date) -> bool {
        let (today, last) = (i16::from(date.day()), i16::from(date.days_in_month()));
        let is_on = |weekday: i16| i16::from(date.weekday().to_sunday_one_offset()) == weekday;
        match self {
            Self::Weekday(weekday) => is_on(weekday),
            Self::NthWeekday { weekday, nth } => is_on(weekday) && (today + 6) / 7 == nth,
            Self::LastWeekday(weekday) => is_on(weekday) && today + 7 > last,
            Self::OfMonth { day, nearest_weekday } => {
                let day = match day {
                    DayOfMonth::Numbered(day) => day,
                    DayOfMonth::BeforeLast(days) => last - days,
                };
                let shift = match date.weekday().wrapping_add(day - today) {
                    Weekday::Saturday if nearest_weekday && day == 1 => 2,
                    Weekday::Saturday if nearest_weekday => -1,
                    Weekday::Sunday if nearest_weekday && day == last => -2,
                    Weekday::Sunday if nearest_weekday => 1,
                    _ => 0,
                };
                (1..=last).contains(&day) && day + shift == today
            }
        }
    }
}

#[derive(Default)]
struct Parser {
    ignored: Vec<String>,
}

impl Parser {
    fn list<T>(
        &mut self,
        text: &str,
        read: impl Fn(&mut Self, &str) -> Result<Vec<T>, String>,
    ) -> Result<Vec<T>, String> {
        let mut all = Vec::new();
        for part in text.split(',').filter(|part| !part.is_empty()) {
            all.extend(read(self, part)?);
        }
        if all.is_empty() { Err(format!("`{text}` lists nothing")) } else { Ok(all) }
    }

    fn days_of_month(&mut self, part: &str) -> Result<Vec<Day>, String> {
        let (rest, nearest_weekday) = part.strip_suffix('W').map_or((part, false), |rest| (rest, true));
        let days = match rest.strip_prefix('L') {
            Some("") => vec![DayOfMonth::BeforeLast(0)],
            Some(offset) => {
                let days = offset.strip_prefix('-').and_then(number).filter(|days| *days <= 30);
                vec![DayOfMonth::BeforeLast(days.ok_or("`L-` must be followed by a number of days, up to 30")?)]
            }
            None if nearest_weekday => vec![DayOfMonth::Numbered(DAY.value(rest)?)],
            None => self.values(rest, &DAY)?.into_iter().map(DayOfMonth::Numbered).collect(),
        };
        Ok(days.into_iter().map(|day| Day::OfMonth { day, nearest_weekday }).collect())
    }

    fn weekdays(&mut self, part: &str) -> Result<Vec<Day>, String> {
        Ok(match (part.strip_suffix("#L").or(part.strip_suffix('L')), part.split_once('#')) {
            (Some(""), _) => vec![Day::Weekday(WEEKDAY.highest)],
            (Some(weekday), _) => vec![Day::LastWeekday(WEEKDAY.value(weekday)?)],
            (None, Some((weekday, nth))) => {
                let nth = number(nth).filter(|nth| (1..=5).contains(nth)).ok_or("`#` must be followed by 1 to 5")?;
                vec![Day::NthWeekday { weekday: WEEKDAY.value(weekday)?, nth }]
            }
            (None, None) => self.values(part, &WEEKDAY)?.into_iter().map(Day::Weekday).collect(),
        })
    }

    /// A value, a range or `*`, each with an optional step. A range may run past the field's end, as `22-2` does.
    fn values(&mut self, whole: &str, field: &Field) -> Result<Vec<i16>, String> {
        let part = field.significant_part(whole);
        if whole[part.len()..].contains(|letter: char| !letter.is_alphabetic()) {
            self.ignored.push(format!("`{whole}` means the same as `{part}`, as it does in Quartz"));
        }
        let count = field.highest - field.lowest + 1;
        let (range, step) = part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
        let step = step.map(|step| number(step).ok_or(format!("the step in `{part}` is not a number"))).transpose()?;
        let (first, last) = match range.split_once('-') {
            Some((first, last)) => (field.value(first)?, field.value(last)?),
            None if step > Some(count) => {
                return Err(format!("the step in `{part}` is larger than its field's {count} values; use `every`"));
            }
            None if matches!(range, "*" | "?" | "") => (field.lowest, field.highest),
            None if step > Some(0) => (field.value(range)?, field.highest),
            None => (field.value(range)?, field.value(range)?),
        };
        if first > last && field.name == YEAR.name {
            return Err(format!("the years `{part}` run backwards"));
        }
        let offsets = (0..=(last - first).rem_euclid(count)).step_by(step.unwrap_or(1).max(1).unsigned_abs().into());
        Ok(offsets.map(|offset| field.lowest + (first - field.lowest + offset) % count).collect())
    }
}

impl Field {
    fn value(&self, word: &str) -> Result<i16, String> {
        let Self { name, lowest, highest, .. } = self;
        let value = self.named(word).or(number(word)).filter(|value| (lowest..=highest).contains(&value));
        value.ok_or_else(|| format!("`{word}` is not a {name}, from {lowest} to {highest}"))
    }

    fn named(&self, word: &str) -> Option<i16> {
        self.names.split_whitespace().zip(self.lowest..).find(|(name, _)| *name == word).map(|(_, value)| value)
    }

    /// Quartz reads three letters of a name, or of each name in a range, and nothing that follows them.
    fn significant_part<'a>(&self, part: &'a str) -> &'a str {
        let has_name_at = |start: usize| part.get(start..start + 3).is_some_and(|word| self.named(word).is_some());
        match (has_name_at(0), part.as_bytes().get(3) == Some(&b'-')) {
            (true, true) if has_name_at(4) => &part[..7],
            (true, false) => &part[..3],
            // `5C` named a calendar's day in early versions, and is now read as `5`.
            _ => part.strip_suffix('C').filter(|rest| number(rest).is_some()).unwrap_or(part),
        }
    }
}

fn number(text: &str) -> Option<i16> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}
