//! Compiles a morphline's commands, and carries on past a fault so that all of them can be listed at once.

use std::sync::Arc;

use super::chain::{Action, Step};
use super::commands::{self, BUILT_IN};
use super::params::Params;
use super::setting::Setting;
use super::{BODY, Commands, Fault, Faults, MESSAGE, Morphline, Reader};
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::grok::Dictionary;
use crate::workers::logs::parse::record::{Name, Names};
use crate::workers::logs::parse::reject::Cause;
use crate::workers::logs::parse::sources::{Sources, beside};
use crate::workers::text::nearest;

/// Commands call one another, so their number bounds the stack.
const MAX_COMMANDS: usize = 1000;

pub(super) struct Builder<'a, 's> {
    pub log_type: &'a LogType,
    /// Whichever of `message` and `_attachment_body` the morphline mentions first.
    pub input: Option<Name>,
    pub reader: Reader,
    pub loads_solr: bool,
    file: &'a str,
    dictionary: Dictionary,
    custom: &'a Commands,
    sources: &'a mut Sources<'s>,
    names: Names,
    outputs: Vec<Name>,
    labels: Vec<(Cause, String)>,
    faults: Vec<Fault>,
}

impl<'a, 's> Builder<'a, 's> {
    pub fn new(
        file: &'a str,
        log_type: &'a LogType,
        dictionary: Dictionary,
        custom: &'a Commands,
        sources: &'a mut Sources<'s>,
    ) -> Self {
        Self {
            log_type,
            input: None,
            reader: Reader::default(),
            loads_solr: false,
            file,
            dictionary,
            custom,
            sources,
            names: Names::default(),
            outputs: Vec::new(),
            labels: Vec::new(),
            faults: Vec::new(),
        }
    }

    pub fn morphline(mut self, setting: &Setting) -> Result<Morphline, Faults> {
        let params = self.params("a morphline", setting, "id importCommands commands")?;
        let steps = self.steps(params.list("commands")?);
        let input = self.input.unwrap_or_else(|| self.output(MESSAGE));
        let Self { names, reader, labels, outputs, loads_solr, faults, .. } = self;
        if !faults.is_empty() {
            return Err(Faults(faults));
        }
        Ok(Morphline { names, input, reader, steps, labels, outputs, emits_at_end: !loads_solr })
    }

    pub fn steps(&mut self, commands: &[Setting]) -> Vec<Step> {
        commands.iter().filter_map(|command| self.step(command).map_err(|fault| self.report(fault)).ok()).collect()
    }

    /// Checks the keys of an object against those that are `known`, which spaces separate.
    pub fn params<'p>(&mut self, owner: &'p str, setting: &'p Setting, known: &str) -> Result<Params<'p>, Fault> {
        let members = setting.members().ok_or_else(|| setting.fault(format!("{owner} must be an object in braces")))?;
        for (key, value) in
            members.iter().filter(|(key, _)| known != commands::ANY && !known.split(' ').any(|name| name == key))
        {
            let advice = match nearest(key, known.split(' ')) {
                Some(name) => format!("did you mean `{name}`?"),
                None if known.is_empty() => "it takes none".to_owned(),
                None => format!("it takes {}", known.replace(' ', ", ")),
            };
            self.report(value.fault(format!("{owner} has no parameter `{key}`; {advice}")));
        }
        Ok(Params { owner, setting })
    }

    /// A field that a command reads.
    pub fn name(&mut self, field: &str) -> Name {
        let name = self.names.intern(field);
        if field == MESSAGE || field == BODY {
            self.input.get_or_insert(name);
            self.outputs.push(name);
        }
        name
    }

    /// A field that a command fills, and that the index should therefore know.
    pub fn output(&mut self, field: &str) -> Name {
        let name = self.name(field);
        self.outputs.push(name);
        name
    }

    /// The patterns that a command's `dictionary…` parameters give it.
    pub fn dictionary(&mut self, params: Params) -> Result<Arc<Dictionary>, Fault> {
        let mut dictionary = self.dictionary.clone();
        for key in ["dictionaryResources", "dictionaryFiles"] {
            for name in params.texts(key)? {
                let near = beside(self.file, name);
                let name = if self.sources.exists(name) && !self.sources.exists(&near) { name } else { &near };
                let texts = self.sources.read(name).map_err(|error| params.fault(key, error))?;
                texts.iter().for_each(|text| dictionary.load(text));
            }
        }
        dictionary.load(params.text_or("dictionaryString", "")?);
        Ok(Arc::new(dictionary))
    }

    pub fn report(&mut self, fault: Fault) {
        // A command that is substituted in twice is wrong only once.
        if !self.faults.contains(&fault) {
            self.faults.push(fault);
        }
    }

    /// The number that the next command gets.
    pub fn next_number(&self) -> usize {
        self.labels.len()
    }

    pub fn command(&mut self, name: &str, setting: &Setting) -> Result<Step, Fault> {
        let number = self.next_number();
        if number == MAX_COMMANDS {
            return Err(Fault {
                place: self.file.to_owned(),
                message: format!("a morphline may have {MAX_COMMANDS} commands"),
            });
        }
        let cause = match name {
            "grok" => Cause::NoMatch,
            "convertTimestamp" => Cause::BadTimestamp,
            _ => Cause::CommandFailed,
        };
        self.labels.push((cause, format!("{name} at {}", setting.place)));
        Ok(Step { number, action: self.action(name, setting)? })
    }

    fn step(&mut self, command: &Setting) -> Result<Step, Fault> {
        match command.members() {
            Some([(name, setting)]) => self.command(name, setting),
            Some([_, (name, setting), ..]) => {
                Err(setting.fault(format!("`{name}` needs braces of its own: one command to each")))
            }
            _ => Err(command.fault("a command is written `{ name { parameters } }`")),
        }
    }

    fn action(&mut self, name: &str, setting: &Setting) -> Result<Action, Fault> {
        if let Some(build) = self.custom.get(name) {
            return build(setting.to_json()).map_err(|error| setting.fault(format!("{name}: {error}")));
        }
        if let Some((_, known, build)) = BUILT_IN.iter().find(|(known, ..)| *known == name) {
            let params = self.params(name, setting, known)?;
            return build(params, self);
        }
        let known = BUILT_IN.iter().map(|(name, ..)| *name).chain(self.custom.names());
        let is_close = |known: &&str| strsim::damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase()) <= 2;
        Err(setting.fault(match nearest(name, known).filter(is_close) {
            _ if name == "java" => "`java` cannot run without a JVM; register a Rust command in its place".to_owned(),
            Some(known) => format!("unknown command `{name}`; did you mean `{known}`?"),
            None => format!("unknown command `{name}`; remove it, or register a Rust command of that name"),
        }))
    }
}
