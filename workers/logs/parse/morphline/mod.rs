//! Kite morphlines: a HOCON file of commands, each of which changes a record and hands it to the next.

mod builder;
mod commands;
mod config_value;
mod custom;
mod expression;
mod hocon;
mod params;

use builder::Builder;
use commands::BUILT_IN;
use config_value::ConfigValue;
pub(crate) use custom::CustomCommands;
pub use custom::MorphlineCommand;

use super::engine::{ConfigError, ConfigErrors, Program};
use super::grok::Dictionary;
use super::record::MESSAGE;
use super::sources::Sources;
use crate::workers::logs::log_type::LogType;

const BODY: &str = "_attachment_body";

/// Compiles the morphline that a log type picks from `file`. Every grok command starts from `dictionary`.
pub(super) fn compile(
    file: &str,
    log_type: &LogType,
    dictionary: Dictionary,
    commands: &CustomCommands,
    sources: &mut Sources,
) -> Result<Program, ConfigErrors> {
    let root = hocon::load(file, &log_type.variables, sources)?;
    let morphline = pick(&root, log_type.morphline_id.as_deref())?;
    Builder::new(BUILT_IN, file, log_type, dictionary, commands, sources).morphline(morphline)
}

/// Compiles every morphline in `file`, and counts them.
pub(super) fn check(file: &str, commands: &CustomCommands, sources: &mut Sources) -> Result<usize, ConfigErrors> {
    let log_type = LogType::default();
    let root = hocon::load(file, &log_type.variables, sources)?;
    let (all, mut errors) = (morphlines(&root)?, ConfigErrors::default());
    for morphline in all {
        let builder = Builder::new(BUILT_IN, file, &log_type, Dictionary::kite(), commands, sources);
        errors.0.extend(builder.morphline(morphline).err().into_iter().flat_map(|ConfigErrors(found)| found));
    }
    errors.or(all.len())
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
