//! Kite morphlines: a HOCON file of commands, each of which changes a record and hands it to the next.

mod builder;
mod commands;
mod config_value;
mod expression;
mod hocon;
mod params;

use encoding_rs::Encoding;

use builder::Builder;
use commands::BUILT_IN;
use config_value::ConfigValue;

use super::boundary::Boundary;
use super::engine::{Commands, ConfigError, ConfigErrors, Context, Next, Step};
use super::grok::Dictionary;
use super::record::{MESSAGE, Name, Names};
use super::reject::{Cause, Reject};
use super::sources::Sources;
use crate::workers::logs::log_type::LogType;

const BODY: &str = "_attachment_body";

/// What a morphline's opening reader says about the log as a whole.
#[derive(Default)]
pub(super) struct InputOptions {
    pub charset: Option<&'static Encoding>,
    pub boundary: Option<Boundary>,
}

pub(crate) struct Morphline {
    pub(super) names: Names,
    /// The field that a log's text arrives in.
    pub(super) input: Name,
    pub(super) message: Name,
    pub(super) input_options: InputOptions,
    steps: Vec<Step>,
    labels: Vec<(Cause, String)>,
    outputs: Vec<Name>,
    /// With no `loadSolr`, every record that reaches the end is emitted.
    emits_at_end: bool,
}

impl Morphline {
    /// Compiles the morphline that a log type picks from `file`. Every grok command starts from `dictionary`.
    pub fn new(
        file: &str,
        log_type: &LogType,
        dictionary: Dictionary,
        commands: &Commands,
        sources: &mut Sources,
    ) -> Result<Self, ConfigErrors> {
        let root = hocon::load(file, &log_type.variables, sources)?;
        let morphline = pick(&root, log_type.morphline_id.as_deref())?;
        Builder::new(BUILT_IN, file, log_type, dictionary, commands, sources).morphline(morphline)
    }

    /// Compiles every morphline in `file`, and counts them.
    pub fn check_all(file: &str, commands: &Commands, sources: &mut Sources) -> Result<usize, ConfigErrors> {
        let log_type = LogType::default();
        let root = hocon::load(file, &log_type.variables, sources)?;
        let (all, mut errors) = (morphlines(&root)?, Vec::new());
        for morphline in all {
            let outcome =
                Builder::new(BUILT_IN, file, &log_type, Dictionary::kite(), commands, sources).morphline(morphline);
            errors.extend(outcome.err().into_iter().flat_map(|ConfigErrors(found)| found));
        }
        if errors.is_empty() { Ok(all.len()) } else { Err(ConfigErrors(errors)) }
    }

    /// The fields that its commands are known to fill.
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|name| &*self.names.texts[name.0]).filter(|name| !name.starts_with("_attachment_"))
    }

    pub fn run(&self, mut run: Context) -> Result<(), Reject> {
        let end = if self.emits_at_end { Next::EMIT } else { Next::ACCEPT };
        let outcome = end.after(&self.steps).run(&mut run);
        let label = run.failed_step.and_then(|step| self.labels.get(step));
        match (outcome, label) {
            (Ok(true), _) => Ok(()),
            (Ok(false), Some((cause, label))) => Err(Reject::new(*cause, label)),
            (Ok(false), None) => Err(Reject::new(Cause::CommandFailed, "the morphline refused the record")),
            (Err(reject), Some((_, label))) => Err(reject.at(label)),
            (Err(reject), None) => Err(reject),
        }
    }
}

fn morphlines(root: &ConfigValue) -> Result<&[ConfigValue], ConfigError> {
    let listed = root.get("morphlines").and_then(ConfigValue::list).filter(|list| !list.is_empty());
    listed.ok_or_else(|| root.error("expected `morphlines: [{ id: …, commands: […] }]`"))
}

fn pick<'a>(root: &'a ConfigValue, wanted: Option<&str>) -> Result<&'a ConfigValue, ConfigError> {
    let all = morphlines(root)?;
    let id = |morphline: &'a ConfigValue| morphline.get("id").and_then(ConfigValue::text);
    all.iter().find(|morphline| wanted.is_none() || id(morphline) == wanted).ok_or_else(|| {
        let ids: Vec<_> = all.iter().filter_map(id).collect();
        root.error(format!("no morphline has the id `{}`; it has: {}", wanted.unwrap_or_default(), ids.join(", ")))
    })
}
