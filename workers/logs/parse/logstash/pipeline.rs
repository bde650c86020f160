//! Compiles a whole pipeline: its input, its filters, and the steps around them.

use std::sync::Arc;

use super::builder::Builder;
use super::custom::CustomFilters;
use super::flow::Compiler;
use super::geoip_databases::GeoipDatabases;
use super::options::Options;
use super::tree::{self, Plugin};
use super::{edges, files, input};
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::engine::{Action, ConfigError, ConfigErrors, NO_STEP, Program, Step};
use crate::workers::logs::parse::grok::Dictionary;
use crate::workers::logs::parse::sources::Sources;

/// What a pipeline is compiled with.
pub(crate) struct Setup<'a> {
    pub log_type: &'a LogType,
    /// Every grok filter starts from this.
    pub dictionary: Arc<Dictionary>,
    pub filters: &'a CustomFilters,
    pub geoip: &'a GeoipDatabases,
    /// Events leave with objects in them, rather than with dotted names.
    pub nested: bool,
    /// The inputs that the log type does not pick are checked too.
    pub checks_every_input: bool,
}

pub(crate) fn compile(file: &str, setup: Setup, sources: &mut Sources) -> Result<Program, ConfigErrors> {
    let pipeline = files::load(file, sources)?;
    let inputs: Vec<_> = tree::plugins(&pipeline.inputs).into_iter().map(|(input, _)| input).collect();
    let mut builder = Builder::new(setup.log_type, setup.dictionary, setup.geoip, sources);
    for input in inputs.iter().skip(1).filter(|_| setup.checks_every_input) {
        input::compile(Some(input), &mut builder);
    }
    let input = pick(file, &inputs, !setup.checks_every_input, &mut builder)?;
    let opening = input::compile(input, &mut builder);
    let mut compiler = Compiler { builder: &mut builder, custom: setup.filters, control_steps: 0 };
    let mut filters = compiler.steps(&input.map(input::own_filters).transpose()?.unwrap_or_default());
    filters.extend(compiler.steps(&pipeline.filters));
    let (first, last) = edges::compile(&mut builder, setup.nested);
    let unlabelled = |action: Action| Step { number: NO_STEP, action };
    let before = [first, opening].into_iter().map(unlabelled);
    builder.program.steps = before.chain(filters).chain([unlabelled(last)]).collect();
    builder.errors.or(builder.program)
}

/// The input that the log type names by its `id`, its `type` or its number, or else the first.
fn pick<'a>(
    file: &str,
    inputs: &[&'a Plugin],
    warns: bool,
    builder: &mut Builder,
) -> Result<Option<&'a Plugin>, ConfigError> {
    let shaping =
        |input| Options::new(input, &builder.log_type.variables, |name| input::APPLIED_OPTIONS.contains(&name));
    let options: Vec<_> = inputs.iter().map(|input| shaping(input)).collect();
    let Some(wanted) = builder.log_type.logstash_input.as_deref() else {
        if warns && options.iter().any(|other| !input::shape_alike(other, &options[0])) {
            let advice = "pick another with the log type's `logstashInput`";
            builder.warn(&options[0], format!("events get the type, tags and codec of this first input; {advice}"));
        }
        return Ok(inputs.first().copied());
    };
    let named = |key| options.iter().position(|input| input.optional(key) == Some(wanted));
    let index = named("id").or_else(|| named("type")).or_else(|| wanted.parse::<usize>().ok()?.checked_sub(1));
    index.and_then(|index| inputs.get(index).copied()).map(Some).ok_or_else(|| ConfigError {
        place: file.to_owned(),
        message: format!("no input has the id, the type or the number `{wanted}`; there are {}", inputs.len()),
    })
}
