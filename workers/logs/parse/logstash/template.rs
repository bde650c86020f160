//! Text with `%{field}` references and `%{+yyyy.MM.dd}` dates in it, which Logstash calls sprintf format.

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::event::reference;
use crate::workers::logs::parse::json::lossy;
use crate::workers::logs::parse::record::{MAX_TEXT_BYTES, Name, Record, Value};
use crate::workers::logs::parse::regex::{Dialect, Mode, Regex, RegexError};
use crate::workers::logs::parse::time::TimeFormat;

/// The longest regular expression that an event may give.
const MAX_VARYING_BYTES: usize = 4096;

pub(super) struct Template(Vec<Part>);

enum Part {
    Text(String),
    /// With the reference as it was written, which stands in for a field that is absent.
    Field(Name, String),
    Time(TimeFormat),
    ReadTime,
}

impl Template {
    pub fn new(mut text: &str, mut field: impl FnMut(&str) -> Name) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((before, open)) = text.split_once("%{") {
            let is_java_time = open.starts_with('{');
            let Some((inside, after)) = open.split_once(if is_java_time { "}}" } else { "}" }) else { break };
            parts.extend((!before.is_empty()).then(|| Part::Text(before.to_owned())));
            let format = |format| TimeFormat::new(format).map(Part::Time).map_err(|error| error.to_string());
            parts.push(match inside {
                "" => Part::Text("%{}".to_owned()),
                "+%s" => format("UNIX")?,
                "{TIME_NOW" => Part::ReadTime,
                _ if inside.starts_with(['+', '{']) => format(&inside[1..])?,
                _ => Part::Field(field(inside), format!("%{{{inside}}}")),
            });
            text = after;
        }
        parts.extend((!text.is_empty()).then(|| Part::Text(text.to_owned())));
        Ok(Self(parts))
    }

    pub fn plain(text: &str) -> Self {
        Self(vec![Part::Text(text.to_owned())])
    }

    /// Its text, if that is the same for every event.
    pub fn fixed(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    pub fn render(&self, record: &mut Record) -> Cow<'_, str> {
        if let Some(text) = self.fixed() {
            return text.into();
        }
        let mut out = String::new();
        for part in &self.0 {
            match part {
                // The record is refused once it has kept this.
                _ if out.len() > MAX_TEXT_BYTES => break,
                Part::Text(text) => out.push_str(text),
                Part::Field(field, written) => match record.read(*field) {
                    Some(value) => join(record, value, ",", &mut out),
                    None => out.push_str(written),
                },
                Part::Time(format) => {
                    let mut bytes = Vec::new();
                    format.write(&mut bytes, record.time.unwrap_or(record.read_at), &TimeZone::UTC);
                    out.push_str(&lossy(&bytes));
                }
                Part::ReadTime => out.push_str(&format!("{:.3}", record.read_at)),
            }
        }
        out.into()
    }

    /// Its text as a value, which is always a string.
    pub fn value(&self, record: &mut Record) -> Value {
        let text = self.render(record);
        record.keep(&text, false)
    }
}

/// Appends a value, or the items of an array with `separator` between them.
pub(super) fn join(record: &mut Record, value: Value, separator: &str, out: &mut String) {
    if !record.is_array(value) {
        return out.push_str(if record.is_json(value, "null") { "" } else { record.text(value) });
    }
    for (index, item) in record.items(value).into_iter().enumerate() {
        out.push_str(if index == 0 || out.len() > MAX_TEXT_BYTES { "" } else { separator });
        join(record, item, separator, out);
    }
}

/// A field whose name can depend on the event.
pub(super) enum FieldTemplate {
    Fixed(Name),
    Varying(Template),
}

impl FieldTemplate {
    #[inline]
    pub fn resolve(&self, record: &mut Record) -> Name {
        match self {
            Self::Fixed(name) => *name,
            Self::Varying(template) => {
                let text = template.render(record);
                reference(&mut record.names, None, &text)
            }
        }
    }
}

/// A Ruby regular expression. Unlike in grok, a dot does not match a line break.
pub(super) fn ruby_regex(source: &str) -> Result<Regex, RegexError> {
    Regex::new(&format!("(?-m){source}"), Dialect::Ruby, Mode::Replace)
}

/// A regular expression that can depend on the event, and is then compiled for each.
pub(super) enum RegexTemplate {
    Fixed(Box<Regex>),
    Varying(Template),
}

impl RegexTemplate {
    pub fn new(template: Template) -> Result<Self, RegexError> {
        Ok(match template.fixed() {
            Some(source) => Self::Fixed(Box::new(ruby_regex(source)?)),
            None => Self::Varying(template),
        })
    }

    /// None if the event makes it invalid. `slot` holds what is compiled.
    pub fn resolve<'a>(&'a self, record: &mut Record, slot: &'a mut Option<Regex>) -> Option<&'a Regex> {
        match self {
            Self::Fixed(regex) => Some(regex),
            Self::Varying(template) => {
                let source = template.render(record);
                Some(slot.insert((source.len() <= MAX_VARYING_BYTES).then(|| ruby_regex(&source).ok())??))
            }
        }
    }
}
