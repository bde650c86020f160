//! A log type, compiled once and shared between threads.

use std::borrow::Cow;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};

use super::boundary::Boundary;
use super::charset::charset;
use super::clean::Cleaner;
use super::engine::{Language, Program};
use super::grok::{Dictionary, Layout, Pattern};
use super::logstash::{self, Setup};
use super::mask::Mask;
use super::morphline;
use super::plugins::Plugins;
use super::record::Name;
use super::regex::Mode;
use super::sources::Sources;
use super::survey::TimeSurvey;
use super::typing::Typing;
use crate::Problem;
use crate::workers::logs::event::Zone;
use crate::workers::logs::log_type::{FieldType, LogType, Schema, dotted};

const ONE_FORMAT: &str = "give exactly one of `grok`, `morphline`, `logstash`, `json = true` and `logfmt = true`";

/// What becomes of the events.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// They must fit the schema, and have a time.
    Store,
    /// They are shown as the pattern or the morphline made them.
    Print,
}

pub(super) enum Format {
    Grok(Vec<(Pattern, Layout)>),
    /// A morphline or a Logstash pipeline.
    Program(Box<Program>),
    Json,
    Logfmt,
}

/// What an event's `@raw` is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Raw {
    /// The text that it was made of.
    Original,
    /// Only what its record holds, so that what a step hid or removed is not stored.
    FromRecord { message: Name },
    /// Printed events have none.
    Absent,
}

/// A log type, ready to run. Clones share the compiled code, but each may read times in its own zone.
#[derive(Clone)]
pub(crate) struct Compiled(Arc<Parts>, Arc<Typing>);

struct Parts {
    format: Format,
    purpose: Purpose,
    raw: Raw,
    cleaner: Cleaner,
    mask: Mask,
    schema: Schema,
    charset: &'static Encoding,
    boundary: Option<Boundary>,
    drop: Option<Pattern>,
    is_container: bool,
}

impl Compiled {
    /// Compiles a stored definition. It reads neither files nor the environment.
    pub fn new(log_type: &LogType, plugins: &Plugins) -> Result<Self, Problem> {
        Self::from_sources(log_type, plugins, &mut Sources::stored(&log_type.files), Purpose::Store)
    }

    pub fn from_sources(
        log_type: &LogType,
        plugins: &Plugins,
        sources: &mut Sources,
        purpose: Purpose,
    ) -> Result<Self, Problem> {
        let log_type = &log_type.completed()?;
        let dictionary = Arc::new(dictionary(Dictionary::logstash(), log_type, sources)?);
        let pattern = |key: &str, source: &str| match source {
            "" => Err(Problem::new(key, "give a pattern; an empty one would match every line")),
            _ => Pattern::new(source, &dictionary, Mode::Search).map_err(|error| Problem::new(key, error)),
        };
        let mut typing = Typing::new(log_type)?;
        let program = match (&log_type.morphline, &log_type.logstash) {
            (Some(_), Some(_)) => return Err(Problem::new("", ONE_FORMAT)),
            (Some(file), None) => Some(morphline(file, log_type, plugins, sources)?),
            (None, Some(file)) => {
                // Fields are typed by their dotted names.
                let has_nested_types = typing.fields.keys().chain(&typing.time_field).any(|name| name.contains('.'));
                let (nested, dictionary) = (purpose == Purpose::Print && !has_nested_types, Arc::clone(&dictionary));
                let Plugins { filters, geoip, .. } = plugins;
                let setup = Setup { log_type, dictionary, filters, geoip, nested, checks_every_input: false };
                Some(logstash::compile(file, setup, sources).map_err(|errors| Problem::new("logstash", errors))?)
            }
            (None, None) => None,
        };
        let (format, schema) = match (&log_type.grok[..], program, log_type.json, log_type.logfmt) {
            (sources @ [_, ..], None, false, false) => {
                let patterns =
                    sources.iter().enumerate().map(|(index, source)| pattern(&format!("grok[{index}]"), source));
                grok(patterns.collect::<Result<_, _>>()?, &mut typing, purpose)?
            }
            ([], Some(program), false, false) => {
                let schema = open_schema(&typing, program.output_types())?;
                (Format::Program(Box::new(program)), schema)
            }
            ([], None, true, false) => (Format::Json, open_schema(&typing, [])?),
            ([], None, false, true) => (Format::Logfmt, open_schema(&typing, [])?),
            _ => return Err(Problem::new("", ONE_FORMAT)),
        };
        let reader = if let Format::Program(program) = &format { Some(&program.input_options) } else { None };
        let boundary = match &log_type.multiline {
            Some(multiline) => {
                let header =
                    multiline.header.as_deref().map(|header| pattern("multiline.header", header)).transpose()?;
                let trace = multiline.trace.as_deref().map(|trace| pattern("multiline.trace", trace)).transpose()?;
                Some(Boundary::starting(
                    pattern("multiline.start", &multiline.start)?,
                    header,
                    trace,
                    multiline.timeout,
                ))
            }
            None => reader.and_then(|reader| reader.boundary.clone()),
        };
        let boundary = boundary.map(|boundary| boundary.keeping_colors(log_type.keep_colors));
        let named =
            log_type.charset.as_deref().map(charset).transpose().map_err(|error| Problem::new("charset", error))?;
        let charset = named.or(reader.and_then(|reader| reader.charset)).unwrap_or(UTF_8);
        let drop = log_type.drop.as_deref().map(|source| pattern("drop", source)).transpose()?;
        let raw = match &format {
            _ if purpose == Purpose::Print => Raw::Absent,
            Format::Program(program) if !log_type.keep_original => Raw::FromRecord { message: program.message },
            _ => Raw::Original,
        };
        let cleaner = Cleaner::new(log_type);
        let mask = Mask::for_log(&log_type.mask, &dictionary, cleaner, charset)?;
        let parts = Parts {
            format,
            purpose,
            raw,
            cleaner,
            mask,
            schema,
            charset,
            boundary,
            drop,
            is_container: log_type.container,
        };
        Ok(Self(Arc::new(parts), Arc::new(typing)))
    }

    /// The same log type, for text that was read on a host in this zone. Until then, the host's zone is UTC.
    pub fn read_in(&self, zone: &Zone) -> Self {
        Self(Arc::clone(&self.0), Arc::new(self.1.read_in(zone)))
    }

    /// Finds what a log's times leave open. A container's runtime dates each line, which settles that.
    pub fn time_survey(&self) -> Option<TimeSurvey> {
        self.1.survey(self.is_json()).filter(|_| !self.is_container())
    }

    pub fn mask(&self) -> &Mask {
        &self.0.mask
    }

    /// An event's text without its colour codes and escapes, as a parser must be given it.
    #[inline]
    pub fn clean<'a>(&self, text: Cow<'a, str>) -> Cow<'a, str> {
        self.0.cleaner.clean(text)
    }

    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    pub fn charset(&self) -> &'static Encoding {
        self.0.charset
    }

    /// Whether its logs are wrapped in a container runtime's format.
    pub fn is_container(&self) -> bool {
        self.0.is_container
    }

    /// Finds where events begin, if they can span lines.
    pub fn boundary(&self) -> Option<Boundary> {
        self.0.boundary.clone()
    }

    /// The dotted paths that its grok patterns capture. A morphline or a JSON log can bring any field.
    pub fn captured(&self) -> Option<Vec<String>> {
        let Format::Grok(patterns) = self.format() else { return None };
        Some(patterns.iter().flat_map(|(pattern, _)| pattern.captures()).map(|capture| dotted(capture.field)).collect())
    }

    /// What will work otherwise than the author of its pipeline may expect.
    pub fn warnings(&self) -> &[String] {
        if let Format::Program(program) = self.format() { &program.warnings } else { &[] }
    }

    pub fn is_logstash(&self) -> bool {
        matches!(self.format(), Format::Program(program) if program.language == Language::Logstash)
    }

    /// How many of `wanted` threads can share its events.
    pub fn threads(&self, wanted: usize) -> usize {
        if matches!(self.format(), Format::Program(program) if program.is_sequential) { 1 } else { wanted }
    }

    pub(super) fn format(&self) -> &Format {
        &self.0.format
    }

    pub(super) fn is_json(&self) -> bool {
        matches!(self.0.format, Format::Json | Format::Logfmt)
    }

    pub(super) fn purpose(&self) -> Purpose {
        self.0.purpose
    }

    pub(super) fn raw(&self) -> Raw {
        self.0.raw
    }

    pub(super) fn typing(&self) -> &Typing {
        &self.1
    }

    pub(super) fn drop_pattern(&self) -> Option<&Pattern> {
        self.0.drop.as_ref()
    }
}

fn dictionary(mut dictionary: Dictionary, log_type: &LogType, sources: &mut Sources) -> Result<Dictionary, Problem> {
    for name in &log_type.patterns {
        let texts = sources.read(name).map_err(|error| Problem::new("patterns", error))?;
        texts.iter().for_each(|text| dictionary.load(text));
    }
    log_type.pattern_definitions.iter().for_each(|(name, pattern)| dictionary.define(name, pattern));
    Ok(dictionary)
}

fn morphline(file: &str, log_type: &LogType, plugins: &Plugins, sources: &mut Sources) -> Result<Program, Problem> {
    let dictionary = dictionary(Dictionary::kite(), log_type, sources)?;
    morphline::compile(file, log_type, dictionary, &plugins.commands, sources)
        .map_err(|faults| Problem::new("morphline", faults))
}

fn grok(patterns: Vec<Pattern>, typing: &mut Typing, purpose: Purpose) -> Result<(Format, Schema), Problem> {
    let mut schema = Schema::default();
    for capture in patterns.iter().flat_map(Pattern::captures) {
        let field_type = capture.conversion_under(typing).field_type();
        let known = schema.fields.entry(dotted(capture.field)).or_insert(field_type);
        *known = known.common(field_type);
    }
    if let Some(name) = typing.time_field.as_ref().filter(|name| !schema.fields.contains_key(*name)) {
        let nearest = crate::nearest(name, schema.fields.keys().map(String::as_str));
        let advice = nearest.map(|field| format!("; did you mean `{field}`?")).unwrap_or_default();
        return Err(Problem::new("timestamp.field", format!("no pattern captures `{name}`{advice}")));
    }
    schema.fields.extend(typing.fields.clone());
    schema.fields.retain(|name, _| typing.time_field.as_ref() != Some(name));
    if purpose == Purpose::Store {
        schema.check().map_err(|error| Problem::new("grok", error))?;
        typing.fields = schema.fields.clone();
    }
    let laid_out = patterns.into_iter().map(|pattern| Layout::new(&pattern, typing).map(|layout| (pattern, layout)));
    Ok((Format::Grok(laid_out.collect::<Result<_, _>>().map_err(|error| Problem::new("grok", error))?), schema))
}

/// The declared fields, and those of `outputs` that can stand beside them. The others go to `@extra`.
fn open_schema<'a>(
    typing: &Typing,
    outputs: impl IntoIterator<Item = (&'a str, FieldType)>,
) -> Result<Schema, Problem> {
    let is_time = |name: &str| typing.time_field.as_deref() == Some(name);
    let mut schema = Schema { fields: typing.fields.clone(), open: true };
    schema.fields.retain(|name, _| !is_time(name));
    schema.check().map_err(|error| Problem::new("fields", error))?;
    for (name, field_type) in outputs {
        if !is_time(name) && schema.check_name(name).is_ok() {
            let default = if name == "message" { FieldType::Text } else { field_type };
            schema.fields.entry(name.to_owned()).or_insert(default);
        }
    }
    Ok(schema)
}
