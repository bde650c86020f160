//! Compiles a morphline's commands, and carries on past an error so that all of them can be listed at once.

use std::sync::Arc;

use super::config_value::ConfigValue;
use super::custom::CustomCommands;
use super::params::Params;
use super::{BODY, MESSAGE};
use crate::nearest;
use crate::workers::logs::log_type::{FieldType, LogType};
use crate::workers::logs::parse::engine::{Action, ConfigError, ConfigErrors, Language, Program, Step};
use crate::workers::logs::parse::grok::Dictionary;
use crate::workers::logs::parse::record::{Name, Names};
use crate::workers::logs::parse::reject::Cause;
use crate::workers::logs::parse::sources::{Sources, beside};

/// Commands call one another, so their number bounds the stack.
const MAX_COMMANDS: usize = 1000;

/// The parameters of a command whose keys are the names of fields.
pub(super) const ANY: &str = "*";

/// A built-in command's name, its parameters, and what compiles it.
pub(super) type Command = (&'static str, &'static str, fn(Params, &mut Builder) -> Result<Action, ConfigError>);

pub(super) struct Builder<'a, 's> {
    pub log_type: &'a LogType,
    /// Whichever of `message` and `_attachment_body` the morphline mentions first.
    pub input: Option<Name>,
    pub program: Program,
    built_in: &'static [Command],
    file: &'a str,
    dictionary: Dictionary,
    custom: &'a CustomCommands,
    sources: &'a mut Sources<'s>,
    errors: ConfigErrors,
}

impl<'a, 's> Builder<'a, 's> {
    pub fn new(
        built_in: &'static [Command],
        file: &'a str,
        log_type: &'a LogType,
        dictionary: Dictionary,
        custom: &'a CustomCommands,
        sources: &'a mut Sources<'s>,
    ) -> Self {
        Self {
            log_type,
            input: None,
            program: Program::new(Language::Morphline, Names::default()),
            built_in,
            file,
            dictionary,
            custom,
            sources,
            errors: ConfigErrors::default(),
        }
    }

    pub fn morphline(mut self, setting: &ConfigValue) -> Result<Program, ConfigErrors> {
        let params = self.params("a morphline", setting, "id importCommands commands")?;
        self.program.steps = self.steps(params.list("commands")?);
        self.program.input = self.input.unwrap_or_else(|| self.output(MESSAGE));
        let Program { outputs, names, .. } = &mut self.program;
        outputs.retain(|(name, _)| !names.texts[name.0].starts_with("_attachment_"));
        self.errors.or(self.program)
    }

    pub fn steps(&mut self, commands: &[ConfigValue]) -> Vec<Step> {
        commands.iter().filter_map(|command| self.step(command).map_err(|error| self.report(error)).ok()).collect()
    }

    /// Checks the keys of an object against those that are `known`, which spaces separate.
    pub fn params<'p>(
        &mut self,
        owner: &'p str,
        setting: &'p ConfigValue,
        known: &str,
    ) -> Result<Params<'p>, ConfigError> {
        let members = setting.members().ok_or_else(|| setting.error(format!("{owner} must be an object in braces")))?;
        for (key, value) in members.iter().filter(|(key, _)| known != ANY && !known.split(' ').any(|name| name == key))
        {
            let advice = match nearest(key, known.split(' ')) {
                Some(name) => format!("did you mean `{name}`?"),
                None if known.is_empty() => "it takes none".to_owned(),
                None => format!("it takes {}", known.replace(' ', ", ")),
            };
            self.report(value.error(format!("{owner} has no parameter `{key}`; {advice}")));
        }
        Ok(Params { owner, setting })
    }

    /// A field that a command reads.
    pub fn name(&mut self, field: &str) -> Name {
        let name = self.program.names.intern(field);
        if field == MESSAGE || field == BODY {
            self.input.get_or_insert(name);
            self.program.outputs.push((name, FieldType::Text));
        }
        name
    }

    /// A field that a command fills, and that the index should therefore know.
    pub fn output(&mut self, field: &str) -> Name {
        let name = self.name(field);
        self.program.outputs.push((name, FieldType::Keyword));
        name
    }

    /// The patterns that a command's `dictionary…` parameters give it.
    pub fn dictionary(&mut self, params: Params) -> Result<Arc<Dictionary>, ConfigError> {
        let mut dictionary = self.dictionary.clone();
        for key in ["dictionaryResources", "dictionaryFiles"] {
            for name in params.texts(key)? {
                let near = beside(self.file, name);
                let name = if self.sources.exists(name) && !self.sources.exists(&near) { name } else { &near };
                let texts = self.sources.read(name).map_err(|error| params.error(key, error))?;
                texts.iter().for_each(|text| dictionary.load(text));
            }
        }
        dictionary.load(params.text_or("dictionaryString", "")?);
        Ok(Arc::new(dictionary))
    }

    pub fn report(&mut self, error: ConfigError) {
        self.errors.report(error);
    }

    pub fn command(&mut self, name: &str, setting: &ConfigValue) -> Result<Step, ConfigError> {
        if self.program.next_number() == MAX_COMMANDS {
            return Err(ConfigError {
                place: self.file.to_owned(),
                message: format!("a morphline may have {MAX_COMMANDS} commands"),
            });
        }
        let cause = match name {
            "grok" => Cause::NoMatch,
            "convertTimestamp" => Cause::BadTimestamp,
            _ => Cause::CommandFailed,
        };
        let numbered = self.program.label(cause, format!("{name} at {}", setting.place));
        Ok(numbered(self.action(name, setting)?))
    }

    fn step(&mut self, command: &ConfigValue) -> Result<Step, ConfigError> {
        match command.members() {
            Some([(name, setting)]) => self.command(name, setting),
            Some([_, (name, setting), ..]) => {
                Err(setting.error(format!("`{name}` needs braces of its own: one command to each")))
            }
            _ => Err(command.error("a command is written `{ name { parameters } }`")),
        }
    }

    fn action(&mut self, name: &str, setting: &ConfigValue) -> Result<Action, ConfigError> {
        if let Some(build) = self.custom.get(name) {
            return build(setting.to_json()).map_err(|error| setting.error(format!("{name}: {error}")));
        }
        if let Some((_, known, build)) = self.built_in.iter().find(|(known, ..)| *known == name) {
            let params = self.params(name, setting, known)?;
            return build(params, self);
        }
        let known = self.built_in.iter().map(|(name, ..)| *name).chain(self.custom.names());
        let is_close = |known: &&str| strsim::damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase()) <= 2;
        Err(setting.error(match nearest(name, known).filter(is_close) {
            _ if name == "java" => "`java` cannot run without a JVM; register a Rust command in its place".to_owned(),
            Some(known) => format!("unknown command `{name}`; did you mean `{known}`?"),
            None => format!("unknown command `{name}`; remove it, or register a Rust command of that name"),
        }))
    }
}
