//! Kite morphlines: a HOCON file of commands, each of which changes a record and hands it to the next.

mod builder;
mod chain;
mod commands;
mod custom;
mod expression;
mod hocon;
mod params;
mod setting;

use std::fmt;

use encoding_rs::Encoding;

use builder::Builder;
use chain::{Next, Step};
pub(super) use chain::{Run, Scratch};
pub(crate) use custom::Commands;
pub use custom::{MorphlineCommand, Verdict};
use setting::Setting;

use super::boundary::Boundary;
use super::grok::Dictionary;
use super::record::{Name, Names};
use super::reject::{Cause, Reject};
use super::sources::Sources;
use crate::workers::logs::log_type::LogType;

const MESSAGE: &str = "message";
const BODY: &str = "_attachment_body";

/// One thing wrong with a morphline file.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{place}: {message}")]
pub(super) struct Fault {
    /// `file:line`
    place: String,
    message: String,
}

/// All that is wrong with a morphline file.
#[derive(Debug, thiserror::Error)]
pub(crate) struct Faults(Vec<Fault>);

impl fmt::Display for Faults {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [only] => only.fmt(formatter),
            several => {
                write!(formatter, "{} problems", several.len())?;
                several.iter().try_for_each(|fault| write!(formatter, "\n  {fault}"))
            }
        }
    }
}

impl From<Fault> for Faults {
    fn from(fault: Fault) -> Self {
        Self(vec![fault])
    }
}

/// What a morphline's opening reader says about the log as a whole.
#[derive(Default)]
pub(super) struct Reader {
    pub charset: Option<&'static Encoding>,
    pub boundary: Option<Boundary>,
}

pub(crate) struct Morphline {
    pub(super) names: Names,
    /// The field that a log's text arrives in.
    pub(super) input: Name,
    pub(super) reader: Reader,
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
    ) -> Result<Self, Faults> {
        let root = hocon::load(file, &log_type.variables, sources)?;
        let morphline = pick(&root, log_type.morphline_id.as_deref())?;
        Builder::new(file, log_type, dictionary, commands, sources).morphline(morphline)
    }

    /// Compiles every morphline in `file`, and counts them.
    pub fn check_all(file: &str, commands: &Commands, sources: &mut Sources) -> Result<usize, Faults> {
        let log_type = LogType::default();
        let root = hocon::load(file, &log_type.variables, sources)?;
        let (all, mut faults) = (morphlines(&root)?, Vec::new());
        for morphline in all {
            let outcome = Builder::new(file, &log_type, Dictionary::kite(), commands, sources).morphline(morphline);
            faults.extend(outcome.err().into_iter().flat_map(|Faults(found)| found));
        }
        if faults.is_empty() { Ok(all.len()) } else { Err(Faults(faults)) }
    }

    /// The fields that its commands are known to fill.
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|name| &*self.names.texts[name.0]).filter(|name| !name.starts_with("_attachment_"))
    }

    pub fn run(&self, mut run: Run) -> Result<(), Reject> {
        let end = if self.emits_at_end { Next::EMIT } else { Next::ACCEPT };
        let outcome = end.after(&self.steps).run(&mut run);
        let label = run.blame.and_then(|step| self.labels.get(step));
        match (outcome, label) {
            (Ok(true), _) => Ok(()),
            (Ok(false), Some((cause, label))) => Err(Reject::new(*cause, label)),
            (Ok(false), None) => Err(Reject::new(Cause::CommandFailed, "the morphline refused the record")),
            (Err(reject), Some((_, label))) => Err(reject.at(label)),
            (Err(reject), None) => Err(reject),
        }
    }
}

fn morphlines(root: &Setting) -> Result<&[Setting], Fault> {
    let listed = root.get("morphlines").and_then(Setting::list).filter(|list| !list.is_empty());
    listed.ok_or_else(|| root.fault("expected `morphlines: [{ id: …, commands: […] }]`"))
}

fn pick<'a>(root: &'a Setting, wanted: Option<&str>) -> Result<&'a Setting, Fault> {
    let all = morphlines(root)?;
    let id = |morphline: &'a Setting| morphline.get("id").and_then(Setting::text);
    all.iter().find(|morphline| wanted.is_none() || id(morphline) == wanted).ok_or_else(|| {
        let ids: Vec<_> = all.iter().filter_map(id).collect();
        root.fault(format!("no morphline has the id `{}`; it has: {}", wanted.unwrap_or_default(), ids.join(", ")))
    })
}
