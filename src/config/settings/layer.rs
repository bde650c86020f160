//! One source of settings: a file, an environment variable or a flag.

use std::{
    collections::{BTreeMap, HashSet},
    io::ErrorKind,
    path::Path,
};

use config::{FileFormat, Source};
use encoding_rs::UTF_8;
use java_properties::PropertiesIter;
use serde_json::{Value, json};

use crate::config::{Error, Problem, did_you_mean, read_bytes, read_text, schema, shorten};

const PREFIX: &str = "HOTSEAT_";
const DEEPEST_KEY: usize = 16;

/// Variables for the commands that call a node, which are no settings of the node itself.
const CLIENT_VARIABLES: [&str; 2] = ["HOTSEAT_NODE", "HOTSEAT_CA"];

pub(crate) struct Layer {
    /// Names the source in messages.
    pub(super) origin: String,
    pub(super) values: Value,
}

impl Layer {
    pub(crate) fn whole(origin: impl Into<String>, values: Value) -> Self {
        Self { origin: origin.into(), values }
    }

    /// Sets one dotted `key`.
    pub(crate) fn single(origin: impl Into<String>, key: &str, value: impl Into<Value>) -> Self {
        let values = key.rsplit('.').fold(value.into(), |inner, name| json!({ name: inner }));
        Self::whole(origin, values)
    }

    pub(crate) fn from_file(path: &Path) -> Result<Vec<Self>, Error> {
        let origin = path.display().to_string();
        let bad = |cause: String| Error::usage(format!("{origin}: {cause}"));
        let is_properties = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("properties"));
        let text = match read_text(path) {
            // Java wrote and read these files in Latin-1 until version 9.
            Err(error) if is_properties && error.kind() == ErrorKind::InvalidData => {
                read_bytes(path).map(|bytes| bytes.into_iter().map(char::from).collect())
            }
            text => text,
        };
        let text = text.map_err(|error| bad(error.to_string()))?;
        let format = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            _ if is_properties => return Self::from_properties(&origin, &text).map_err(bad),
            Some(extension) if extension == "json" => FileFormat::Json,
            _ => FileFormat::Toml,
        };
        let table = config::File::from_str(&text, format).collect().map_err(|error| bad(without_quotation(&error)))?;
        let values = config::Value::from(table).try_deserialize().map_err(|error| bad(error.to_string()))?;
        Ok(vec![Self { origin, values }])
    }

    fn from_properties(origin: &str, text: &str) -> Result<Vec<Self>, String> {
        let mut properties = BTreeMap::new();
        PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8)
            .read_into(|key, value| drop(properties.insert(key, value)))
            .map_err(|error| error.to_string())?;
        let mut spelt = HashSet::new();
        let layer = |(key, value): (String, String)| {
            if key.split('.').count() > DEEPEST_KEY {
                Err(format!("{}: a key has at most {DEEPEST_KEY} parts", shorten(&key, 100)))
            } else if spelt.insert(schema::squash(&key)) {
                Ok(Self::single(origin, &key, value.trim_end()))
            } else {
                Err(format!("{key}: given twice, in different spellings; remove one"))
            }
        };
        properties.into_iter().map(layer).collect()
    }

    /// Matches each `HOTSEAT_*` variable with a key, whatever its letter case and underscores. One that has no key is
    /// refused, unless `file` takes a secret from it.
    pub(super) fn from_environment(
        variables: impl IntoIterator<Item = (String, String)>,
        schema: &Value,
        file: &[Self],
    ) -> Result<Vec<Self>, Error> {
        let mut known = vec![("TOKEN".to_owned(), "api.token".to_owned())];
        known.extend(keys(schema).into_iter().map(|key| (key.replace('.', "_").to_uppercase(), key)));
        let layer = |(name, value): (String, String)| {
            let squashed = schema::squash(&name[PREFIX.len()..]);
            let Some((_, key)) = known.iter().find(|(variable, _)| schema::squash(variable) == squashed) else {
                if file.iter().any(|layer| names_variable(&layer.values, &name)) {
                    return Ok(None);
                }
                let variables: Vec<&str> = known.iter().map(|(variable, _)| variable.as_str()).collect();
                let advice = did_you_mean(&name[PREFIX.len()..], &variables).replacen('`', &format!("`{PREFIX}"), 1);
                return Err(Error::usage(format!("{name}: unknown setting in the environment; {advice}")));
            };
            Ok(Some(Self::single(name, key, value)))
        };
        let is_setting = |(name, value): &(String, String)| {
            let is_foreign = CLIENT_VARIABLES.contains(&name.as_str()) || is_service_link(name, value);
            name.starts_with(PREFIX) && !is_foreign && !value.is_empty()
        };
        variables.into_iter().filter(is_setting).map(layer).filter_map(Result::transpose).collect()
    }

    pub(super) fn conform(&mut self, schema: &Value) -> Result<(), Problem> {
        schema::conform(&mut self.values, schema)?;
        adapt(&mut self.values, schema)
    }

    /// How many of the leading names in a dotted `key` this layer sets.
    pub(super) fn depth_of(&self, key: &str) -> usize {
        key.split(['.', '['])
            .scan(&self.values, |value, name| {
                *value = value.get(name)?;
                Some(())
            })
            .count()
    }
}

/// Whether Kubernetes set the variable, as it does several for each service whose name begins with `hotseat`:
/// `NAME_SERVICE_HOST`, `NAME_SERVICE_PORT_HTTP`, `NAME_PORT=tcp://…`, `NAME_PORT_7480_TCP_ADDR` and the like.
fn is_service_link(name: &str, value: &str) -> bool {
    let words: Vec<_> = name.split('_').collect();
    let is_protocol = |word: &str| ["TCP", "UDP", "SCTP"].iter().any(|known| word.eq_ignore_ascii_case(known));
    words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|three| three[0] == "PORT" && three[1].parse::<u16>().is_ok() && is_protocol(three[2]))
        || (name.ends_with("_PORT") && value.split_once("://").is_some_and(|(scheme, _)| is_protocol(scheme)))
}

/// A syntax error without the line that it quotes, which may hold a secret.
fn without_quotation(error: &config::ConfigError) -> String {
    let is_quotation = |line: &&str| line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|');
    error.to_string().lines().filter(|line| !line.is_empty() && !is_quotation(line)).collect::<Vec<_>>().join(": ")
}

/// Whether `{ env = "NAME" }` is anywhere in `value`.
fn names_variable(value: &Value, name: &str) -> bool {
    match value {
        Value::Object(table) => table
            .iter()
            .any(|(key, inner)| (key.eq_ignore_ascii_case("env") && inner == name) || names_variable(inner, name)),
        Value::Array(items) => items.iter().any(|item| names_variable(item, name)),
        _ => false,
    }
}

/// Every dotted key that takes a plain value.
fn keys(schema: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for (name, inner) in schema::properties(schema) {
        let nested = keys(inner);
        if nested.is_empty() || schema::allows(inner, "string") {
            found.push(name.clone());
        }
        found.extend(nested.into_iter().map(|key| format!("{name}.{key}")));
    }
    found
}

/// Where a list is wanted and text is given, as it must be in a variable, reads the text as `a,b`. Refuses what the
/// `config` crate would round, or explain in Rust's terms.
fn adapt(value: &mut Value, schema: &Value) -> Result<(), Problem> {
    let alternatives = schema::alternatives(schema);
    let choices = schema::choices(&alternatives);
    let takes_any_text = alternatives.iter().any(|one| one["type"] == "string" && schema::choices(&[one]).is_empty());
    match value {
        Value::Object(table) => {
            for (name, inner) in schema::properties(schema) {
                table
                    .get_mut(name)
                    .map_or(Ok(()), |value| adapt(value, inner))
                    .map_err(|problem| problem.within(name))?;
            }
        }
        Value::String(text) if schema::allows(schema, "array") && !schema::allows(schema, "string") => {
            *value = text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
        }
        Value::String(text) if !choices.is_empty() && !takes_any_text && !choices.contains(&text.as_str()) => {
            return Err(Problem::new("", format!("expected one of: {}", choices.join(", "))));
        }
        _ if schema["format"].as_str().is_some_and(|format| format.starts_with("uint")) && !could_be_count(value) => {
            return Err(Problem::new("", "expected a whole number that is not negative"));
        }
        _ => {}
    }
    Ok(())
}

fn could_be_count(value: &Value) -> bool {
    value.is_u64() || value.is_null() || value.as_str().is_some_and(|text| text.parse::<u64>().is_ok())
}
