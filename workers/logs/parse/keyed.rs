//! Reads the logs that name their own fields: JSON and logfmt.

use std::borrow::Cow;

use jiff::Timestamp;

use super::json;
use super::record::Record;
use super::reject::{Cause, Reject};
use super::time::write_rfc3339;
use super::translate::translate;
use super::typing::Typing;
use crate::workers::logs::log_type::TIMESTAMP;

/// The keys under which loggers write the time, in order of precedence.
const TIME_KEYS: [&str; 21] = [
    TIMESTAMP,
    "timestamp",
    "time",
    "ts",
    "@t",
    "Timestamp",
    "asctime",
    "datetime",
    "instant",
    "timeMillis",
    "t",
    "T",
    "Time",
    "@time",
    "_time",
    "eventTime",
    "time_iso8601",
    "time_local",
    "start_time",
    "date",
    "record",
];

/// Fills a record with one event's fields.
pub(super) struct Loader<'a> {
    record: &'a mut Record,
    typing: &'a Typing,
    now: Timestamp,
    /// The best time so far, and the place of its key in [`TIME_KEYS`].
    time: Option<(usize, Timestamp)>,
    /// A date and a time of day under separate keys. Neither is a time alone.
    date: Option<String>,
    clock: Option<(usize, String)>,
}

impl<'a> Loader<'a> {
    pub fn new(record: &'a mut Record, typing: &'a Typing, now: Timestamp) -> Self {
        Self { record, typing, now, time: None, date: None, clock: None }
    }

    pub fn json(mut self, text: &str) -> Result<(), Reject> {
        match json::object(text) {
            Ok(object) => self.object(object, "")?,
            Err(reject) => self.object(json::object(&json::without_nan(text).ok_or(reject)?)?, "")?,
        }
        self.finish();
        Ok(())
    }

    /// Reads `key=value` pairs. Words between them are passed over.
    pub fn logfmt(mut self, text: &str) -> Result<(), Reject> {
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('=') {
            let key = before.rsplit(|character: char| character.is_ascii_whitespace()).next().unwrap_or(before);
            let length = match after.starts_with('"') {
                true => {
                    json::string_length(after).ok_or_else(|| Reject::new(Cause::NoMatch, "a quote is never closed"))?
                }
                false => after.find(|character: char| character.is_ascii_whitespace()).unwrap_or(after.len()),
            };
            let value;
            (value, rest) = after.split_at(length);
            match value.strip_prefix('"') {
                _ if key.is_empty() || value.is_empty() => {}
                // Go's `%q` has escapes that JSON lacks. They are kept as they are written.
                Some(inside) => {
                    self.add(key, &json::string(value).unwrap_or(inside[..inside.len() - 1].into()), false)?
                }
                None => self.add(key, value, matches!(value, "true" | "false") || is_plain_number(key, value))?,
            }
        }
        if self.record.entries.is_empty() {
            return Err(Reject::new(Cause::NoMatch, "expected key=value pairs"));
        }
        self.finish();
        Ok(())
    }

    /// Makes a field of each member. An object is opened up only if the log type names something inside it.
    fn object(&mut self, object: &str, prefix: &str) -> Result<(), Reject> {
        for (key, value) in json::members(object).unwrap_or_default() {
            let path = if prefix.is_empty() { key } else { format!("{prefix}.{key}").into() };
            if value.starts_with('{') && self.typing.looks_inside(&path) {
                self.consider_time(&path, value);
                self.object(value, &path)?;
            } else {
                match json::string(value) {
                    Some(text) => self.add(&path, &text, false)?,
                    None => self.add(&path, value, true)?,
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, key: &str, text: &str, is_json: bool) -> Result<(), Reject> {
        let key = self.typing.renames.get(key).map_or(key, String::as_str);
        self.consider_time(key, text);
        let value = match self.typing.translations.get(key) {
            Some(translation) if text != "null" => self.record.keep(&translate(*translation, text), false),
            _ => self.record.keep(text, is_json),
        };
        let name = self.record.names.intern(key);
        self.record.push(name, value);
        self.record.check_room(0, 0)
    }

    /// A key such as `time` may as well hold a duration, so its value must read as a time.
    fn consider_time(&mut self, key: &str, value: &str) {
        let better =
            if self.typing.time_field.is_some() { 0 } else { self.time.map_or(TIME_KEYS.len(), |best| best.0) };
        let Some(place) = TIME_KEYS[..better].iter().position(|known| *known == key) else { return };
        let Some(text) = time_text(key, value) else { return };
        if text.trim_ascii_start().bytes().take(3).any(|byte| byte == b':') {
            self.clock.get_or_insert((place, text.into_owned()));
        } else if let Some(time) = self.typing.any_time(&text, self.now) {
            self.time = Some((place, time));
        } else if key == "date" {
            self.date = Some(text.into_owned());
        }
    }

    /// Gives the record its time as `@timestamp`. The key that it came from stays.
    fn finish(self) {
        let joined = self.date.zip(self.clock).and_then(|(date, (place, clock))| {
            Some((place, self.typing.any_time(&format!("{date} {clock}"), self.now)?))
        });
        let Some((place, time)) = self.time.or(joined) else { return };
        if place == 0 || self.record.get(TIMESTAMP).next().is_none() {
            let mut text = Vec::with_capacity(32);
            write_rfc3339(&mut text, time);
            self.record.set(TIMESTAMP, &json::lossy(&text));
        }
    }
}

/// The text of a time, which some loggers wrap in an object.
fn time_text<'a>(key: &str, value: &'a str) -> Option<Cow<'a, str>> {
    let member =
        |object, name: &str| json::members(object)?.into_iter().find(|(key, _)| key == name).map(|found| found.1);
    let count = |seconds: &str, nanoseconds: &str| {
        Some(format!("{}.{:0>9}", member(value, seconds)?, member(value, nanoseconds).unwrap_or("0")).into())
    };
    match key {
        // Loguru
        "record" => json::string(member(member(value, "time")?, "repr")?),
        _ if !value.starts_with('{') => Some(value.into()),
        // Log4j
        "instant" => count("epochSecond", "nanoOfSecond"),
        // MongoDB, and Google Cloud's clients
        _ => member(value, "$date").and_then(json::string).or_else(|| count("seconds", "nanos")),
    }
}

/// Whether it is a number that loses nothing as one: not `007`, `1e5`, an id of twenty digits, or version `1.10`.
fn is_plain_number(key: &str, text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_whole = |part: &str| is_digits(part) && part.len() < 19 && (part == "0" || !part.starts_with('0'));
    let is_version = || ["version", "Version", "release"].iter().any(|end| key.ends_with(end));
    match unsigned.split_once('.') {
        Some((whole, fraction)) => is_whole(whole) && is_digits(fraction) && !is_version(),
        None => is_whole(unsigned),
    }
}
