//! Gives text its declared type, and finds an event's time.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::json;
use super::reject::{Cause, Reject, excerpt};
use super::survey::TimeSurvey;
use super::time::{self, TimeFormat, TimeReader};
use super::translate::translate;
use crate::Problem;
use crate::workers::logs::event::{DateOrder, Scalar, Table, Zone};
use crate::workers::logs::log_type::{FieldType, LogType, Translation, dotted, is_inside};

/// What a log type declares about its fields.
#[derive(Clone)]
pub(super) struct Typing {
    /// Types by dotted path.
    pub fields: BTreeMap<String, FieldType>,
    /// The dotted path of the field that becomes `@timestamp`.
    pub time_field: Option<String>,
    pub renames: BTreeMap<String, String>,
    pub translations: BTreeMap<String, Translation>,
    /// Whether the log type names the zone of its times, so that the reading host's does not matter.
    has_zone: bool,
    /// For a container's log with no zone of its own, the zone of the host. Its times are first read in UTC.
    container_host: Option<TimeZone>,
    is_time_optional: bool,
    date_order: Option<DateOrder>,
    times: TimeReader,
    dates: TimeReader,
    formats: String,
}

/// How one field's text is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Conversion {
    To(FieldType),
    /// Grok's `:int`, which reads as much of a number as the text begins with.
    IntPrefix,
    /// Grok's `:float`, likewise.
    FloatPrefix,
    /// To a keyword, by a table of standard names.
    Translate(Translation),
}

impl Conversion {
    pub fn field_type(self) -> FieldType {
        match self {
            Self::To(field_type) => field_type,
            Self::Translate(_) => FieldType::Keyword,
            Self::IntPrefix => FieldType::Long,
            Self::FloatPrefix => FieldType::Double,
        }
    }

    /// Whether a value is its text, unchanged.
    pub fn keeps_text(self) -> bool {
        matches!(self, Self::To(FieldType::Keyword | FieldType::Text))
    }

    /// Logs write a dash where a number, an address or a time is missing.
    pub fn is_absent(self, text: &str) -> bool {
        matches!(text, "" | "-")
            && matches!(self, Self::To(kind) if !matches!(kind, FieldType::Keyword | FieldType::Text))
    }
}

impl Typing {
    pub fn new(log_type: &LogType) -> Result<Self, Problem> {
        let rule = log_type.timestamp.as_ref();
        // A log that names its own fields needs no rule to find its time, but may need a zone.
        let needs_field = !log_type.grok.is_empty() || rule.is_some_and(|rule| !rule.formats.is_empty());
        if needs_field && rule.is_some_and(|rule| rule.field.is_empty()) {
            return Err(Problem::new("timestamp.field", "name the field that holds the time"));
        }
        if !(log_type.rename.is_empty() || log_type.json || log_type.logfmt) {
            return Err(Problem::new("rename", "this is for JSON and logfmt logs; name the field where it is made"));
        }
        if !log_type.translate.is_empty() && (log_type.morphline.is_some() || log_type.logstash.is_some()) {
            return Err(Problem::new("translate", "morphlines and Logstash pipelines have a `translate` of their own"));
        }
        let names = rule.map(|rule| rule.formats.clone()).filter(|names| !names.is_empty());
        let names = names.unwrap_or_else(|| vec!["ISO8601".to_owned()]);
        let formats: Result<Vec<_>, _> = names.iter().map(|name| TimeFormat::new(name)).collect();
        let formats = formats.map_err(|error| Problem::new("timestamp.formats", error))?;
        let zone = rule.and_then(|rule| rule.zone.as_deref()).map_or(Ok(TimeZone::UTC), time::zone);
        let zone = zone.map_err(|error| Problem::new("timestamp.zone", error))?;
        Ok(Self {
            fields: log_type.fields.iter().map(|(name, field_type)| (dotted(name), *field_type)).collect(),
            time_field: rule.filter(|rule| !rule.field.is_empty()).map(|rule| dotted(&rule.field)),
            renames: log_type.rename.iter().map(|(key, name)| (dotted(key), dotted(name))).collect(),
            translations: log_type.translate.iter().map(|(name, table)| (dotted(name), *table)).collect(),
            has_zone: rule.is_some_and(|rule| rule.zone.is_some()),
            container_host: (log_type.container && rule.is_none_or(|rule| rule.zone.is_none()))
                .then_some(TimeZone::UTC),
            is_time_optional: rule.is_some_and(|rule| rule.optional),
            date_order: None,
            dates: TimeReader { formats: [&formats[..], &[TimeFormat::Iso8601]].concat(), zone: zone.clone() },
            times: TimeReader { formats, zone },
            formats: names.join("`, `"),
        })
    }

    /// The same, for text that was read on a host in this zone.
    pub fn read_in(&self, host: &Zone) -> Self {
        let mut typing = Self { date_order: host.date_order(), ..self.clone() };
        if let Some(zone) = &mut typing.container_host {
            *zone = host.rules();
        } else if !self.has_zone {
            (typing.times.zone, typing.dates.zone) = (host.rules(), host.rules());
        }
        for format in typing.times.formats.iter_mut().chain(&mut typing.dates.formats) {
            if let TimeFormat::Auto(order) = format {
                *order = typing.date_order;
            }
        }
        typing
    }

    /// `None` if no time is read from the text. A log that `names_its_fields` needs no rule for that.
    pub fn survey(&self, names_its_fields: bool) -> Option<TimeSurvey> {
        let has_auto = self.times.formats.iter().any(|format| matches!(format, TimeFormat::Auto(_)));
        (self.time_field.is_some() || names_its_fields).then(|| TimeSurvey {
            zone: self.has_zone.then(|| self.times.zone.clone()),
            takes_any_order: has_auto || self.time_field.is_none(),
        })
    }

    /// The zone of times that name none.
    pub fn zone(&self) -> &TimeZone {
        &self.times.zone
    }

    /// The time that `text` stands for, in any usual spelling.
    pub fn any_time(&self, text: &str, now: Timestamp) -> Option<Timestamp> {
        self.in_own_zone(|zone| TimeFormat::Auto(self.date_order).read(text.trim_ascii(), zone, now), now)
    }

    /// Whether a declared field, or the timestamp, lies inside the object at `path`.
    pub fn looks_inside(&self, path: &str) -> bool {
        self.fields.keys().chain(self.renames.keys()).chain(&self.time_field).any(|name| is_inside(name, path))
    }

    /// The time that the value of the timestamp field stands for.
    #[inline]
    pub fn time(&self, text: &str, now: Timestamp) -> Result<Timestamp, Reject> {
        let unfit = || Reject::new(Cause::BadTimestamp, format!("expected `{}`", self.formats)).found(excerpt(text));
        self.in_own_zone(|zone| self.times.read_in(text, zone, now), now)
            .or(self.is_time_optional.then_some(now))
            .ok_or_else(unfit)
    }

    /// An event's time, as `read` gives it in the zone of its log.
    #[inline]
    fn in_own_zone(&self, read: impl Fn(&TimeZone) -> Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        match &self.container_host {
            None => read(&self.times.zone),
            Some(host) => time::nearest_to_runtime(&read, host, now),
        }
    }

    /// A value of the field `name`.
    #[inline]
    pub fn value<'a>(
        &self,
        name: &str,
        conversion: Conversion,
        text: &'a str,
        now: Timestamp,
    ) -> Result<Typed<'a>, Reject> {
        self.convert(conversion, text, now).ok_or_else(|| {
            let detail = format!("field `{name}` does not fit its type, {}", conversion.field_type());
            Reject::new(Cause::BadValue, detail).found(excerpt(text))
        })
    }

    /// Appends a value of the field `name` as JSON.
    #[inline]
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        name: &str,
        conversion: Conversion,
        text: &str,
        now: Timestamp,
    ) -> Result<(), Reject> {
        if conversion.field_type() == FieldType::Long && is_plain_count(text) {
            out.extend_from_slice(text.as_bytes());
            return Ok(());
        }
        self.write_converted(out, name, conversion, text, now)
    }

    fn write_converted(
        &self,
        out: &mut Vec<u8>,
        name: &str,
        conversion: Conversion,
        text: &str,
        now: Timestamp,
    ) -> Result<(), Reject> {
        match self.value(name, conversion, text, now)? {
            Typed::Text(text) => json::write_string(out, &text),
            Typed::Long(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            Typed::Double(number) => out.extend_from_slice(zmij::Buffer::new().format_finite(number).as_bytes()),
            Typed::Boolean(truth) => out.extend_from_slice(if truth { b"true" } else { b"false" }),
            Typed::Time(time) => write_time(out, time),
        }
        Ok(())
    }

    #[inline(always)]
    fn convert<'a>(&self, conversion: Conversion, text: &'a str, now: Timestamp) -> Option<Typed<'a>> {
        let double = |number: f64| number.is_finite().then_some(Typed::Double(number));
        Some(match conversion {
            Conversion::To(FieldType::Keyword | FieldType::Text) => Typed::Text(text.into()),
            Conversion::To(FieldType::Long) => Typed::Long(whole_number(text.trim_ascii())?),
            Conversion::To(FieldType::Double) => double(text.trim_ascii().parse().ok()?)?,
            Conversion::To(FieldType::Boolean) => Typed::Boolean(boolean(text.trim_ascii())?),
            Conversion::To(FieldType::Ip) => {
                text.trim_ascii().parse::<IpAddr>().ok()?;
                Typed::Text(text.trim_ascii().into())
            }
            Conversion::To(FieldType::Date) => Typed::Time(self.dates.read(text, now)?),
            Conversion::Translate(table) => Typed::Text(translate(table, text)),
            Conversion::IntPrefix => Typed::Long(number_prefix(text, false).map_or(Ok(0), str::parse).ok()?),
            Conversion::FloatPrefix => double(number_prefix(text, true).map_or(Ok(0.0), str::parse).ok()?)?,
        })
    }
}

/// A value with its declared type.
pub(super) enum Typed<'a> {
    Text(Cow<'a, str>),
    Long(i64),
    Double(f64),
    Boolean(bool),
    Time(Timestamp),
}

impl Typed<'_> {
    #[inline]
    pub fn push_to(self, table: &mut Table, field: u32) {
        match self {
            Self::Text(text) => table.push(field, Scalar::Text(&text)),
            Self::Long(number) => table.push(field, Scalar::Long(number)),
            Self::Double(number) => table.push(field, Scalar::Double(number)),
            Self::Boolean(truth) => table.push(field, Scalar::Boolean(truth)),
            Self::Time(time) => table.push_time(field, time),
        }
    }
}

/// Appends a time as a JSON string.
pub(super) fn write_time(out: &mut Vec<u8>, time: Timestamp) {
    out.push(b'"');
    time::write_rfc3339(out, time);
    out.push(b'"');
}

/// Whether the text is a long as JSON spells it, so that it can be copied.
#[inline]
fn is_plain_count(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'] | [b'1'..=b'9', ..])
        && text.len() < 19
        && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `12`, `12.0` or `1.2e1`, but not `12.5`.
fn whole_number(text: &str) -> Option<i64> {
    let plain = text.parse().ok().or_else(|| text.trim_end_matches('0').strip_suffix('.')?.parse().ok());
    plain.or_else(|| json::without_exponent(text)?.parse().ok())
}

fn boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_any(["true", "yes", "on", "1"]) { Some(true) } else { is_any(["false", "no", "off", "0"]).then_some(false) }
}

/// The number that `text` begins with, as Ruby's `to_i` and `to_f` find it.
pub(super) fn number_prefix(text: &str, decimal: bool) -> Option<&str> {
    let text = text.trim_ascii_start();
    let skip =
        |at: usize, any_of: &[u8]| at + usize::from(text.as_bytes().get(at).is_some_and(|byte| any_of.contains(byte)));
    let digits =
        |at: usize| Some(at + text[at..].bytes().take_while(u8::is_ascii_digit).count()).filter(|end| *end > at);
    let start = skip(0, b"+-");
    let mut end = digits(start);
    if decimal {
        let point = end.unwrap_or(start);
        end = text[point..].starts_with('.').then(|| digits(point + 1)).flatten().or(end);
        end = end.filter(|end| skip(*end, b"eE") > *end).and_then(|end| digits(skip(end + 1, b"+-"))).or(end);
    }
    Some(&text[..end?])
}
