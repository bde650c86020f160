//! Reads a HOCON file. This works on the parser's syntax tree, so that includes go through [`Sources`] and never
//! straight to the disk, and so that each value keeps its line.

use std::collections::{BTreeMap, HashMap};

use hocon::parser::{AstField, AstNode, Pos, parse_tokens};
use hocon::resolver::{InternalResolveOptions, resolve};
use hocon::{HoconValue, ScalarType, ScalarValue, tokenize};

use super::config_value::{ConfigValue, Content};
use crate::workers::logs::parse::engine::ConfigError;
use crate::workers::logs::parse::sources::{Sources, beside};

/// The limits on a file with its includes and substitutions filled in.
const MAX_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 64;
const MAX_SUBSTITUTIONS: usize = 5_000;

/// Begins the key of a hidden member that holds the place of the member with the rest of that key.
const PLACE: &str = "\0";

const SUPPLY: &str =
    "; set it in the file, in the log type's `variables`, or for `check` and `parse` in the environment";

pub(super) fn load(
    file: &str,
    variables: &BTreeMap<String, String>,
    sources: &mut Sources,
) -> Result<ConfigValue, ConfigError> {
    let file_error = |message: String| ConfigError { place: file.to_owned(), message };
    let environment = if sources.environment { environment() } else { HashMap::new() };
    let mut loader = Loader { sources, bytes: 0, leaves: Vec::new() };
    let mut fields = loader.file(file, file, &[], 0)?;
    fields.extend(
        variables.iter().map(|(key, value)| member(key.split('.').map(str::to_owned).collect(), value.clone())),
    );
    SubstitutionBudget { leaves: &loader.leaves, open: Vec::new(), bytes: 0, substitutions: 0 }
        .of(&[])
        .map_err(file_error)?;
    let root = AstNode::Object { fields, pos: Pos { line: 1, col: 1 } };
    let value = resolve(root, &InternalResolveOptions::new(environment)).map_err(|error| {
        let advice = if error.message.starts_with("could not resolve") { SUPPLY } else { "" };
        ConfigError { place: format!("{file}:{}", error.line), message: error.message + advice }
    })?;
    setting(&value, file, 0)?.ok_or_else(|| file_error("the file is empty".into()))
}

fn environment() -> HashMap<String, String> {
    std::env::vars_os().filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?))).collect()
}

fn member(key: Vec<String>, text: String) -> AstField {
    let pos = Pos { line: 1, col: 1 };
    let value = AstNode::Scalar { value: ScalarValue::string(text), pos: pos.clone(), separator: false };
    AstField { key, value, append: false, pos }
}

fn too_deep(place: &str) -> ConfigError {
    ConfigError {
        place: place.to_owned(),
        message: format!("values and includes are nested more than {MAX_DEPTH} deep"),
    }
}

/// A scalar or a substitution, and the path that it can be referred to by.
struct Leaf {
    path: Vec<String>,
    bytes: usize,
    refers_to: Option<Vec<String>>,
}

struct Loader<'a, 's> {
    sources: &'a mut Sources<'s>,
    bytes: usize,
    leaves: Vec<Leaf>,
}

impl Loader<'_, '_> {
    /// The members of the file `name`, which was asked for at `place`.
    fn file(&mut self, name: &str, place: &str, path: &[String], depth: usize) -> Result<Vec<AstField>, ConfigError> {
        let file_error = |message: String| ConfigError { place: place.to_owned(), message };
        let text = self.sources.read(name).map_err(|error| file_error(error.to_string()))?.concat();
        self.bytes += text.len();
        if self.bytes > MAX_BYTES {
            return Err(file_error(format!("the file and its includes are over the limit of {} MiB", MAX_BYTES >> 20)));
        }
        match tokenize(&text).and_then(|tokens| parse_tokens(&tokens)) {
            Ok(AstNode::Object { fields, .. }) => self.members(fields, name, path, depth),
            Ok(_) => Err(file_error(format!("{name} must hold an object, not a list"))),
            Err(error) => Err(ConfigError { place: format!("{name}:{}", error.line), message: error.message }),
        }
    }

    fn members(
        &mut self,
        fields: Vec<AstField>,
        file: &str,
        path: &[String],
        depth: usize,
    ) -> Result<Vec<AstField>, ConfigError> {
        let mut members = Vec::new();
        for mut field in fields {
            let place = format!("{file}:{}", field.pos.line);
            if depth > MAX_DEPTH {
                return Err(too_deep(&place));
            }
            if let AstNode::Include { path: name, required, .. } = &field.value {
                let names = [beside(file, name), beside(file, &format!("{name}.conf")), name.clone()];
                let found = names.iter().find(|name| self.sources.exists(name));
                if let Some(name) = found.or(required.then_some(&names[0])) {
                    members.extend(self.file(name, &place, path, depth + 1)?);
                }
            } else if let Some(key) = field.key.first() {
                members.push(member(vec![format!("{PLACE}{key}")], place));
                self.value(&mut field.value, file, &[path, &field.key].concat(), depth + 1)?;
                members.push(field);
            }
        }
        Ok(members)
    }

    fn value(&mut self, node: &mut AstNode, file: &str, path: &[String], depth: usize) -> Result<(), ConfigError> {
        let mut leaf = |bytes, refers_to| self.leaves.push(Leaf { path: path.to_vec(), bytes, refers_to });
        match node {
            AstNode::Object { fields, .. } => {
                leaf(0, None);
                *fields = self.members(std::mem::take(fields), file, path, depth)?;
            }
            AstNode::Array { items: nodes, .. } | AstNode::Concat { nodes, .. } => {
                leaf(0, None);
                nodes.iter_mut().try_for_each(|node| self.value(node, file, path, depth + 1))?;
            }
            AstNode::Substitution { segments, .. } => {
                leaf(0, Some(segments.iter().map(|part| part.text.clone()).collect()))
            }
            AstNode::Scalar { value, .. } => leaf(value.raw.len(), None),
            AstNode::Include { .. } => {}
        }
        Ok(())
    }
}

/// Adds up what the substitutions would copy, before any is made: thirty short lines can double a value thirty times.
struct SubstitutionBudget<'a> {
    leaves: &'a [Leaf],
    /// The substitutions being followed, by index.
    open: Vec<usize>,
    bytes: usize,
    substitutions: usize,
}

impl SubstitutionBudget<'_> {
    fn of(&mut self, path: &[String]) -> Result<(), String> {
        for (index, leaf) in self.leaves.iter().enumerate() {
            let overlaps = leaf.path.starts_with(path) || (leaf.refers_to.is_some() && path.starts_with(&leaf.path));
            // A value that refers to its own path means what was written there earlier.
            let is_later = |open: &usize| index >= *open && self.leaves[*open].path == leaf.path;
            if !overlaps || self.open.iter().any(is_later) {
                continue;
            }
            self.bytes += leaf.bytes + 8;
            self.substitutions += usize::from(leaf.refers_to.is_some());
            if self.bytes > MAX_BYTES || self.substitutions > MAX_SUBSTITUTIONS || self.open.len() > MAX_DEPTH {
                let limits = format!("{} MiB, {MAX_SUBSTITUTIONS} in number or {MAX_DEPTH} deep", MAX_BYTES >> 20);
                return Err(format!("its substitutions expand past the limit of {limits}"));
            }
            if let Some(target) = &leaf.refers_to {
                self.open.push(index);
                self.of(target)?;
                self.open.pop();
            }
        }
        Ok(())
    }
}

/// A null is no setting at all.
fn setting(value: &HoconValue, place: &str, depth: usize) -> Result<Option<ConfigValue>, ConfigError> {
    let content = match value {
        _ if depth > 2 * MAX_DEPTH => return Err(too_deep(place)),
        HoconValue::Scalar(scalar) if scalar.value_type != ScalarType::Null => {
            Content::Scalar { text: scalar.raw.clone(), is_string: scalar.value_type == ScalarType::String }
        }
        HoconValue::Array(items) => Content::List(
            items.iter().filter_map(|item| setting(item, place, depth + 1).transpose()).collect::<Result<_, _>>()?,
        ),
        HoconValue::Object(object) => {
            let mut members = Vec::new();
            for (key, value) in object.iter().filter(|(key, _)| !key.starts_with(PLACE)) {
                let place = object.get(&format!("{PLACE}{key}")).and_then(HoconValue::as_str).unwrap_or(place);
                members.extend(setting(value, place, depth + 1)?.map(|value| (key.clone(), value)));
            }
            Content::Object(members)
        }
        _ => return Ok(None),
    };
    Ok(Some(ConfigValue { place: place.to_owned(), content }))
}
