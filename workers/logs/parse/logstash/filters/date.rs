//! The `date` filter.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Action, Builder, Context, FieldType, Options, Status, Value, filter};
use crate::workers::logs::parse::engine::keep_time;
use crate::workers::logs::parse::logstash::event::TIMESTAMP;
use crate::workers::logs::parse::logstash::template::Template;
use crate::workers::logs::parse::time::{self, LANGUAGES, TimeFormat};

struct Date {
    formats: Vec<TimeFormat>,
    reads_tai64n: bool,
    zone: Zone,
}

/// The zone of times that name none.
enum Zone {
    OfLogType,
    Fixed(TimeZone),
    Varying(Template),
}

pub(super) fn date(options: &Options, builder: &mut Builder) -> Option<Action> {
    let texts = options.texts("match");
    let parts = texts.split_first().filter(|(_, formats)| !formats.is_empty());
    let (field, formats) = options.check("match", parts.ok_or("expected a field, and then one or more formats"))?;
    let (field, reads_tai64n) = (builder.field(field), formats.contains(&"TAI64N"));
    let formats = formats.iter().filter(|format| **format != "TAI64N");
    let formats: Vec<_> = formats.filter_map(|format| options.check("match", TimeFormat::new(format))).collect();
    let language = options.text_or("locale", "en").split(['_', '-']).next().unwrap_or_default().to_lowercase();
    if formats.iter().any(TimeFormat::has_words) && !LANGUAGES.contains(&language.as_str()) && language != "us" {
        options.refuse("locale", format!("names of months are known only in: {}", LANGUAGES.join(", ")));
    }
    let zone = match options.optional("timezone").map(|zone| builder.template(options, "timezone", zone)) {
        Some(zone) => match zone.fixed() {
            Some(name) => Zone::Fixed(options.check("timezone", time::zone(name))?),
            None => Zone::Varying(zone),
        },
        None => Zone::OfLogType,
    };
    let date = Date { formats, reads_tai64n, zone };
    let target = builder.target(options, "target").filter(|target| *target != TIMESTAMP);
    target.inspect(|target| builder.declare(*target, Some(FieldType::Date)));
    filter(options, builder, &["_dateparsefailure"], move |run| {
        let Some(value) = run.record.read(field) else { return Ok(Status::Skipped) };
        let time = match run.record.is_array(value) {
            true => run.record.items(value).into_iter().find_map(|item| date.read(item, run)),
            false => date.read(value, run),
        };
        match (time, target) {
            (None, _) => return Ok(Status::Failed),
            (Some(time), Some(target)) => {
                let value = keep_time(run.record, time, &mut run.scratch.bytes);
                run.record.write(target, value);
            }
            (time, None) => run.record.time = time,
        }
        Ok(Status::Succeeded)
    })
}

impl Date {
    fn read(&self, value: Value, run: &mut Context) -> Option<Timestamp> {
        let zone = match &self.zone {
            Zone::OfLogType => run.zone,
            Zone::Fixed(zone) => zone,
            Zone::Varying(zone) => &time::known_zone(&zone.render(run.record))?,
        };
        let text = run.record.text(value).trim_ascii();
        let time = self.formats.iter().find_map(|format| format.read(text, zone, run.now));
        time.or_else(|| tai64n(text).filter(|_| self.reads_tai64n))
    }
}

/// Hexadecimal seconds from 2^62, and nanoseconds. TAI began ten seconds ahead of UTC.
fn tai64n(text: &str) -> Option<Timestamp> {
    let (seconds, nanoseconds) = text.trim_start_matches('@').strip_prefix('4')?.split_at_checked(15)?;
    let nanoseconds = i32::from_str_radix(nanoseconds, 16).ok().filter(|count| (0..1_000_000_000).contains(count))?;
    Timestamp::new(i64::try_from(u64::from_str_radix(seconds, 16).ok()?).ok()? - 10, nanoseconds).ok()
}
