//! The `translate` filter.

use std::collections::HashMap;

use serde_json::Value as Json;
use yaml_rust2::scanner::{Scanner, TokenType};
use yaml_rust2::{Yaml, YamlLoader};

use super::{Action, Builder, Context, FieldType, Name, Options, Reject, Status, Value, either, filter};
use crate::workers::logs::parse::engine::{Constant, literal_pattern};
use crate::workers::logs::parse::json::MAX_DEPTH;
use crate::workers::logs::parse::logstash::template::{Template, ruby_regex};
use crate::workers::logs::parse::regex::{Regex, Subject};

enum Lookup {
    Exact(HashMap<String, Constant>),
    /// The first key that matches wins.
    Patterns(Vec<(Regex, Constant)>),
    /// Each key is replaced wherever it occurs.
    Substrings(Box<Regex>, HashMap<String, Constant>),
}

struct Translate {
    lookup: Lookup,
    fallback: Option<Template>,
    source: Name,
    target: Name,
    overrides: bool,
}

pub(super) fn translate(options: &Options, builder: &mut Builder) -> Option<Action> {
    let source_text = either(options, "source", "field").or_else(|| options.required("source"));
    let entries = dictionary(options, builder);
    let (source_text, entries) = (source_text?, entries?);
    let target_text = either(options, "target", "destination");
    let target_text = target_text.unwrap_or(if options.is_ecs() { source_text } else { "translation" });
    let (source, target) = (builder.field(source_text), builder.name(None, target_text));
    let iterate_on = options.optional("iterate_on").map(|field| builder.field(field));
    let is_text = entries.iter().all(|(_, value)| value.is_string()) && iterate_on.is_none_or(|array| array == source);
    if is_text && source == target {
        builder.retype(target, FieldType::Keyword);
    } else {
        builder.declare(target, is_text.then_some(FieldType::Keyword));
    }
    let translate = Translate {
        lookup: Lookup::new(entries, options)?,
        fallback: options.optional("fallback").map(|text| builder.template(options, "fallback", text)),
        source,
        target,
        overrides: options.flag("override", source == target),
    };
    let keys = [source_text, target_text].map(|text| text.trim_matches(['[', ']']).replace("][", "/"));
    filter(options, builder, &[], move |run| {
        let translated = match iterate_on {
            None => translate.one(run)?,
            Some(array) if array == source => translate.each_value(run)?,
            Some(array) => translate.each_object(array, &keys, run)?,
        };
        Ok(if translated { Status::Succeeded } else { Status::Skipped })
    })
}

impl Translate {
    fn one(&self, run: &mut Context) -> Result<bool, Reject> {
        let Some(value) = self.source_value(run) else { return Ok(false) };
        let value = run.record.items(value).first().copied().unwrap_or(value);
        let translation = self.translation(value, run)?.inspect(|value| run.record.write(self.target, *value));
        Ok(translation.is_some() || self.source == self.target)
    }

    /// The target becomes an array, with null for each value that has no translation.
    fn each_value(&self, run: &mut Context) -> Result<bool, Reject> {
        let Some(array) = self.source_value(run) else { return Ok(false) };
        let (null, mut translations, mut any) = (run.record.keep("null", true), Vec::new(), false);
        for item in run.record.items(array) {
            translations.push(self.translation(item, run)?.inspect(|_| any = true).unwrap_or(null));
        }
        let translations = run.record.keep_array(&translations);
        run.record.write(self.target, translations);
        Ok(any)
    }

    /// `source` and `target` are paths within each object, with slashes between their keys.
    fn each_object(&self, array: Name, [source, target]: &[String; 2], run: &mut Context) -> Result<bool, Reject> {
        let Some(Json::Array(mut objects)) = run.record.read(array).map(|value| run.record.to_json(value)) else {
            return Ok(false);
        };
        let mut any = false;
        for object in &mut objects {
            let Some(value) = source.split('/').try_fold(&*object, Json::get) else { continue };
            let value = run.record.keep_json(value);
            let Some(translation) = self.translation(value, run)? else { continue };
            let slot = target
                .split('/')
                .try_fold(object, |json, key| (json.is_object() || json.is_null()).then(|| &mut json[key]));
            any |= slot.map(|slot| *slot = run.record.to_json(translation)).is_some();
        }
        let objects = run.record.keep_json(&objects.into());
        run.record.write(array, objects);
        Ok(any)
    }

    /// None if there is nothing to translate, or the target is taken.
    fn source_value(&self, run: &mut Context) -> Option<Value> {
        let is_free = self.overrides || run.record.read_even_null(self.target).is_none();
        run.record.read(self.source).filter(|_| is_free)
    }

    fn translation(&self, value: Value, run: &mut Context) -> Result<Option<Value>, Reject> {
        run.record.check_room(0, 0)?;
        Ok(self.lookup.find(value, run)?.or_else(|| Some(self.fallback.as_ref()?.value(run.record))))
    }
}

impl Lookup {
    fn new(entries: Vec<(String, Json)>, options: &Options) -> Option<Self> {
        let key = if options.has("dictionary_path") { "dictionary_path" } else { "dictionary" };
        let (exact, regex) = (options.flag("exact", true), options.flag("regex", false));
        let entries: Vec<_> = entries.into_iter().map(|(key, value)| (key, Constant::from(value))).collect();
        Some(if !exact && !entries.is_empty() {
            let union: Vec<_> = entries.iter().map(|(text, _)| literal_pattern(text)).collect();
            Self::Substrings(Box::new(options.check(key, ruby_regex(&union.join("|")))?), entries.into_iter().collect())
        } else if regex {
            let compile = |(source, value): (String, _)| Some((options.check(key, ruby_regex(&source))?, value));
            Self::Patterns(entries.into_iter().filter_map(compile).collect())
        } else {
            Self::Exact(entries.into_iter().collect())
        })
    }

    fn find(&self, value: Value, run: &mut Context) -> Result<Option<Value>, Reject> {
        let (text, spans) = (run.record.text(value), &mut run.scratch.spans);
        match self {
            Self::Exact(entries) => Ok(entries.get(text).map(|found| found.keep(run.record))),
            Self::Patterns(entries) => {
                let subject = Subject::new(text);
                for (regex, translation) in entries {
                    if regex.find(subject, spans)? {
                        return Ok(Some(translation.keep(run.record)));
                    }
                }
                Ok(None)
            }
            Self::Substrings(regex, entries) => {
                let (subject, mut out, mut copied) = (Subject::new(text), String::new(), 0);
                let mut found = regex.find(subject, spans)?;
                while let Some(key) = spans.get(0).filter(|_| found) {
                    out.extend([&text[copied..key.start], entries.get(&text[key.clone()]).map_or("", Constant::text)]);
                    run.record.check_room(0, out.len())?;
                    copied = key.end;
                    found = regex.find_next(subject, spans)?;
                }
                out.push_str(&text[copied..]);
                Ok((out != text).then(|| run.record.keep(&out, false)))
            }
        }
    }
}

fn dictionary(options: &Options, builder: &mut Builder) -> Option<Vec<(String, Json)>> {
    let Some(path) = options.optional("dictionary_path") else {
        return Some(
            options.pairs("dictionary").iter().map(|(key, value)| (key.to_string(), value.to_json())).collect(),
        );
    };
    if options.has("dictionary") {
        options.refuse("dictionary", "give either this or `dictionary_path`");
    }
    let text = builder.read_file(options, "dictionary_path", path)?;
    let entries = match path.rsplit('.').next().unwrap_or_default().to_lowercase().as_str() {
        "json" => {
            serde_json::from_str::<serde_json::Map<_, _>>(&text).map(Vec::from_iter).map_err(|error| error.to_string())
        }
        "csv" => from_csv(&text).map_err(|error| error.to_string()),
        "yaml" | "yml" => from_yaml(&text),
        _ => Err("its name must end in .yml, .yaml, .json or .csv".to_owned()),
    };
    options.check("dictionary_path", entries.map_err(|error| format!("{path}: {error}")))
}

fn from_csv(text: &str) -> Result<Vec<(String, Json)>, csv::Error> {
    let rows = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes()).into_records();
    rows.map(|row| row.map(|row| (row.get(0).unwrap_or_default().to_owned(), row.get(1).into()))).collect()
}

fn from_yaml(text: &str) -> Result<Vec<(String, Json)>, String> {
    // The loader copies what an alias names, and calls itself for each level.
    let mut depth = 0_usize;
    for token in Scanner::new(text.chars()) {
        match token.1 {
            TokenType::Alias(_) => return Err("aliases are not supported; write the values out".into()),
            TokenType::BlockEnd | TokenType::FlowMappingEnd | TokenType::FlowSequenceEnd => {
                depth = depth.saturating_sub(1)
            }
            TokenType::BlockMappingStart
            | TokenType::BlockSequenceStart
            | TokenType::FlowMappingStart
            | TokenType::FlowSequenceStart => depth += 1,
            _ if depth > MAX_DEPTH => return Err(format!("it is nested more than {MAX_DEPTH} deep")),
            _ => {}
        }
    }
    match YamlLoader::load_from_str(text).map_err(|error| error.to_string())?.pop().map(yaml_to_json) {
        None | Some(Json::Null) => Ok(Vec::new()),
        Some(Json::Object(entries)) => Ok(entries.into_iter().collect()),
        Some(_) => Err("expected lines of `key: value`".into()),
    }
}

fn yaml_to_json(yaml: Yaml) -> Json {
    match yaml {
        Yaml::String(text) => text.into(),
        Yaml::Integer(number) => number.into(),
        Yaml::Boolean(flag) => flag.into(),
        Yaml::Real(text) => text.parse().unwrap_or_else(|_| text.into()),
        Yaml::Array(items) => items.into_iter().map(yaml_to_json).collect(),
        Yaml::Hash(entries) => {
            let text = |key| match key {
                Yaml::Real(text) => text,
                other => Constant::from(yaml_to_json(other)).text().to_owned(),
            };
            entries.into_iter().map(|(key, value)| (text(key), yaml_to_json(value))).collect()
        }
        Yaml::Alias(_) | Yaml::Null | Yaml::BadValue => Json::Null,
    }
}
