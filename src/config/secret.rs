use std::{borrow::Cow, collections::BTreeSet, fmt, path::PathBuf};

use parking_lot::Mutex;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, de::Error};
use subtle::ConstantTimeEq;

use crate::config::read_text;

/// The variables that secrets were read from. Like the environment, it belongs to the whole process.
static VARIABLES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A password or token in a node's settings: `"text"`, `{ file = "/run/secrets/x" }` or `{ env = "NAME" }`.
///
/// It cannot be displayed or serialized, so it does not reach a log or the store by accident.
#[derive(Clone)]
pub struct Secret(String);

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
        Self(text.into())
    }

    /// Returns the secret's text. Do not log or store it.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The environment variables that this process has read secrets from. Keep them from the programs that it starts.
    pub fn variables() -> Vec<String> {
        VARIABLES.lock().iter().cloned().collect()
    }

    /// Whether `offered` equals the secret. The comparison takes constant time.
    pub fn matches(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.as_bytes()).into()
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
            Source::File { file } => read_text(&file)
                .map(|text| text.trim_end_matches('\n').to_owned())
                .map_err(|error| D::Error::custom(format!("cannot read {}: {error}", file.display())))?,
            Source::Environment { env } => std::env::var(&env)
                .inspect(|_| _ = VARIABLES.lock().insert(env.clone()))
                .map_err(|_| D::Error::custom(format!("the environment variable {env} is not set to text")))?,
        };
        if text.is_empty() { Err(D::Error::custom("a secret cannot be empty")) } else { Ok(Self(text)) }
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
