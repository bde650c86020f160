use std::{borrow::Cow, collections::BTreeSet, fmt, path::PathBuf, sync::OnceLock};

use parking_lot::Mutex;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, de::Error};
use subtle::ConstantTimeEq;

use crate::config::{Reloading, read_text};

const EMPTY: &str = "a secret cannot be empty";

/// The variables that secrets were read from. Like the environment, it belongs to the whole process.
static VARIABLES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A password or token in a node's settings: `"text"`, `{ file = "/run/secrets/x" }` or `{ env = "NAME" }`.
///
/// It cannot be displayed or serialized, so it does not reach a log or the store by accident.
/// One that comes from a file follows changes to that file, so call [`Secret::expose`] at each use and keep no copy.
#[derive(Clone)]
pub struct Secret(Value);

#[derive(Clone)]
enum Value {
    Fixed(String),
    File(Reloading<&'static str>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = r#"expected text in quotes, { file = "PATH" } or { env = "NAME" }"#)]
enum Source {
    Text(String),
    File { file: PathBuf },
    Environment { env: String },
}

impl Secret {
    /// Wraps a value that came from somewhere other than the settings.
    pub fn new(text: impl Into<String>) -> Self {
        Self(Value::Fixed(text.into()))
    }

    pub(crate) fn from_file(file: PathBuf) -> Result<Self, String> {
        let first_was_plain = OnceLock::new();
        let load = Reloading::new([file.clone()], move || {
            let text = read_text(&file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
            if text.trim().is_empty() {
                return Err(EMPTY.to_owned());
            }
            // The settings checked only the first value, and most secrets must fit an HTTP header.
            let line = text.trim_end_matches('\n');
            let is_plain = line == line.trim() && !line.contains(char::is_control);
            if *first_was_plain.get_or_init(|| is_plain) && !is_plain {
                return Err("the secret must be one line, with no space at either end".to_owned());
            }
            // `expose` lends out the text, so no version of it can be freed. That costs a few bytes for each change.
            Ok(text.leak().trim_end_matches('\n'))
        });
        load.map(|text| Self(Value::File(text)))
    }

    /// Returns the secret's text. Do not log or store it.
    pub fn expose(&self) -> &str {
        match &self.0 {
            Value::Fixed(text) => text,
            Value::File(text) => text.get(),
        }
    }

    /// The environment variables that this process has read secrets from. Keep them from the programs that it starts.
    pub fn variables() -> Vec<String> {
        VARIABLES.lock().iter().cloned().collect()
    }

    /// Whether `offered` equals the secret. The comparison takes constant time.
    pub fn matches(&self, offered: &str) -> bool {
        self.expose().as_bytes().ct_eq(offered.as_bytes()).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(…)")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Source::deserialize(deserializer)? {
            Source::Text(text) => text,
            Source::File { file } => return Self::from_file(file).map_err(D::Error::custom),
            Source::Environment { env } => std::env::var(&env)
                .inspect(|_| _ = VARIABLES.lock().insert(env.clone()))
                .map_err(|_| D::Error::custom(format!("the environment variable {env} is not set to text")))?,
        };
        if text.is_empty() { Err(D::Error::custom(EMPTY)) } else { Ok(Self::new(text)) }
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Source::json_schema(generator)
    }
}
