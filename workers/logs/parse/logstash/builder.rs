//! What is known of a pipeline while it is compiled: its fields, their types, and its mistakes.

use std::collections::HashSet;
use std::sync::Arc;

use super::event::{MESSAGE, METADATA, TAGS, fixed_names, reference};
use super::geoip_databases::GeoipDatabases;
use super::options::Options;
use super::template::{FieldTemplate, Template};
use crate::workers::logs::log_type::{FieldType, LogType};
use crate::workers::logs::parse::engine::{ConfigErrors, Language, Program};
use crate::workers::logs::parse::grok::Dictionary;
use crate::workers::logs::parse::record::Name;
use crate::workers::logs::parse::sources::{Sources, beside};

/// Each copy of an object into itself doubles its fields.
const MAX_OUTPUTS: usize = 2000;

pub(super) struct Builder<'a, 's> {
    pub program: Program,
    pub errors: ConfigErrors,
    pub log_type: &'a LogType,
    pub dictionary: Arc<Dictionary>,
    pub geoip: &'a GeoipDatabases,
    pub sources: &'a mut Sources<'s>,
    /// How many conditions stand over the filter at hand.
    pub depth: usize,
    /// The fields that are read before any filter has set them, and so must come with the event.
    pub expected: HashSet<Name>,
    pub written: HashSet<Name>,
}

impl<'a, 's> Builder<'a, 's> {
    pub fn new(
        log_type: &'a LogType,
        dictionary: Arc<Dictionary>,
        geoip: &'a GeoipDatabases,
        sources: &'a mut Sources<'s>,
    ) -> Self {
        let mut program = Program::new(Language::Logstash, fixed_names());
        program.outputs = vec![(MESSAGE, FieldType::Text), (TAGS, FieldType::Keyword)];
        let (errors, expected, written) = Default::default();
        Self { program, errors, log_type, dictionary, geoip, sources, depth: 0, expected, written }
    }

    /// A field inside `parent`, which is neither read nor known to be set.
    pub fn name(&mut self, parent: Option<Name>, text: &str) -> Name {
        reference(&mut self.program.names, parent, text)
    }

    /// A field that is read.
    pub fn field(&mut self, text: &str) -> Name {
        let name = self.name(None, text);
        if !self.written.contains(&name) {
            self.expected.insert(name);
        }
        name
    }

    /// The field that the option `key` names, for the filter to put its fields in.
    pub fn target(&mut self, options: &Options, key: &str) -> Option<Name> {
        options.optional(key).filter(|text| !text.is_empty()).map(|text| self.name(None, text))
    }

    /// A field inside `parent` that is set to values of this type.
    pub fn output(&mut self, parent: Option<Name>, text: &str, field_type: FieldType) -> Name {
        let name = self.name(parent, text);
        self.declare(name, Some(field_type));
        name
    }

    /// Notes that a field may be set. Where it is also set to a string, a more exact type wins.
    pub fn declare(&mut self, name: Name, field_type: Option<FieldType>) {
        self.written.insert(name);
        let Some(field_type) = field_type.filter(|_| !self.program.names.is_within(name, METADATA)) else { return };
        match self.program.outputs.iter_mut().find(|(known, _)| *known == name) {
            None => self.program.outputs.push((name, field_type)),
            Some(_) if matches!(field_type, FieldType::Keyword | FieldType::Text) => {}
            Some((_, known @ (FieldType::Keyword | FieldType::Text))) => *known = field_type,
            Some((_, known)) => *known = known.common(field_type),
        }
    }

    /// Notes that a field is removed, or about to be replaced.
    pub fn forget(&mut self, name: Name) {
        let Program { outputs, names, .. } = &mut self.program;
        if self.depth == 0 && ![MESSAGE, TAGS].contains(&name) {
            outputs.retain(|(known, _)| !names.is_within(*known, name));
        }
    }

    /// Notes that a field's values are replaced by ones of this type.
    pub fn retype(&mut self, name: Name, field_type: FieldType) {
        if self.depth == 0 && name != MESSAGE {
            self.program.outputs.retain(|(known, _)| *known != name);
        }
        self.declare(name, Some(field_type));
    }

    /// Notes that a field is renamed.
    pub fn declare_move(&mut self, from: Name, to: Name) {
        let types = self.types_at(from, to);
        self.forget(from);
        self.declare_all(to, types);
    }

    /// Gives `to`, and the fields inside it, the types that `from` has.
    pub fn declare_copy(&mut self, from: Name, to: Name) {
        let types = self.types_at(from, to);
        self.declare_all(to, types);
    }

    fn declare_all(&mut self, outer: Name, types: Vec<(Name, FieldType)>) {
        self.written.insert(outer);
        types.into_iter().for_each(|(name, field_type)| self.declare(name, Some(field_type)));
    }

    /// The types of the outputs within `from`, under the names that they have within `to`.
    fn types_at(&mut self, from: Name, to: Name) -> Vec<(Name, FieldType)> {
        let (Program { outputs, names, .. }, mut types) = (&mut self.program, Vec::new());
        for &(name, field_type) in outputs.iter().filter(|_| outputs.len() < MAX_OUTPUTS) {
            if names.is_within(name, from) {
                let keys = names.keys_below(from, name);
                types.push((keys.iter().fold(to, |parent, key| names.child(Some(parent), key)), field_type));
            }
        }
        types
    }

    pub fn template(&mut self, options: &Options, key: &str, text: &str) -> Template {
        options.check(key, Template::new(text, |field| self.field(field))).unwrap_or_else(|| Template::plain(text))
    }

    pub fn templates(&mut self, options: &Options, key: &str) -> Vec<Template> {
        options.texts(key).into_iter().map(|text| self.template(options, key, text)).collect()
    }

    pub fn field_template(&mut self, options: &Options, key: &str, text: &str) -> FieldTemplate {
        let template = self.template(options, key, text);
        if template.fixed().is_some() {
            FieldTemplate::Fixed(self.name(None, text))
        } else {
            FieldTemplate::Varying(template)
        }
    }

    /// Where a file that an option names is: beside the pipeline's own, or else where relative paths start.
    pub fn locate(&self, options: &Options, name: &str) -> Option<String> {
        [beside(&options.place.file, name), name.to_owned()].into_iter().find(|name| self.sources.exists(name))
    }

    /// The text of the file that the option `key` names.
    pub fn read_file(&mut self, options: &Options, key: &str, name: &str) -> Option<String> {
        let name = self.locate(options, name).unwrap_or_else(|| beside(&options.place.file, name));
        options.check(key, self.sources.read(&name)).map(|texts| texts.concat())
    }

    pub fn warn(&mut self, options: &Options, message: impl std::fmt::Display) {
        self.program.warnings.push(format!("{}: {message}", options.place));
    }

    /// Takes over the mistakes that were found in some options.
    pub fn finish(&mut self, options: Options) {
        options.errors.into_inner().into_iter().for_each(|error| self.errors.report(error));
    }
}
