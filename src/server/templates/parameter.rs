//! What a template asks for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::merge::LARGEST_RESULT;
use crate::config::{Problem, check_name, schema};

const LONGEST_NAME: usize = 50;

/// One thing that varies.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Parameter {
    /// Its name in the body. `logType` becomes the flag `--log-type`.
    pub(crate) name: String,
    #[serde(rename = "type", default)]
    pub(crate) kind: Type,
    /// A hint for whoever fills it in.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) description: String,
    /// The value if none is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) default: Option<Value>,
    /// Whether it may be left out although it has no default.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) optional: bool,
    /// Shown in the form and in `--help`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) example: Option<Value>,
    /// The only values that a text may have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) choices: Vec<String>,
    /// Characters that a text or a name must not hold.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) without: String,
    /// The least that an integer may be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) min: Option<i64>,
    /// The most that an integer may be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) max: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Type {
    #[default]
    Text,
    Multiline,
    Name,
    Integer,
    Boolean,
    List,
    Secret,
}

impl Parameter {
    pub(super) fn is_required(&self) -> bool {
        self.default.is_none() && !self.optional && self.kind != Type::Boolean
    }

    pub(super) fn check(&self) -> Result<(), Problem> {
        let require = |holds: bool, key: &str, fix: &str| if holds { Ok(()) } else { Err(Problem::new(key, fix)) };
        let is_identifier = self.name.starts_with(|first: char| first.is_ascii_alphabetic())
            && self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let rule = format!("use up to {LONGEST_NAME} letters, digits and `_`, beginning with a letter");
        require(is_identifier && self.name.len() <= LONGEST_NAME, "name", &rule)?;
        require(self.choices.is_empty() || self.kind == Type::Text, "choices", "only a text has choices")?;
        let is_one_line = matches!(self.kind, Type::Text | Type::Name);
        require(self.without.is_empty() || is_one_line, "without", "only a text or a name can bar characters")?;
        require(self.min.or(self.max).is_none() || self.kind == Type::Integer, "type", "only an integer has bounds")?;
        require(self.min.zip(self.max).is_none_or(|(min, max)| min <= max), "max", "must not be less than `min`")?;
        for (key, value) in [("default", &self.default), ("example", &self.example)] {
            let Some(value) = value else { continue };
            require(self.kind != Type::Secret, key, "a secret cannot have one, since anyone may read a template")?;
            self.convert(value).map_err(|cause| Problem::new(key, cause))?;
        }
        Ok(())
    }

    /// The value that the body sees, if any. Empty counts as left out, since a form cannot tell the two apart.
    pub(super) fn accept(&self, given: Option<&Value>) -> Result<Option<Value>, String> {
        let given = given.filter(|value| !value.is_null() && **value != "" && **value != json!([]));
        match (given.or(self.default.as_ref()), self.kind) {
            (Some(value), _) => self.convert(value).map(Some),
            (None, _) if self.is_required() => Err("this is required".to_owned()),
            (None, Type::Boolean) => Ok(Some(false.into())),
            (None, Type::List) => Ok(Some(json!([]))),
            (None, _) => Ok(None),
        }
    }

    /// Flags bring every value as text. An error never quotes a value, which may be a secret in the wrong place.
    fn convert(&self, value: &Value) -> Result<Value, String> {
        if value.as_str().map_or_else(|| value.to_string().len(), str::len) > LARGEST_RESULT {
            return Err(format!("larger than the limit of {} KiB", LARGEST_RESULT >> 10));
        }
        let text = value.as_str();
        if let Some(barred) = self.without.chars().find(|barred| text.is_some_and(|text| text.contains(*barred))) {
            return Err(format!("must not hold `{}`", barred.escape_debug()));
        }
        match self.kind {
            Type::Text if !self.choices.is_empty() => {
                let choices: Vec<&str> = self.choices.iter().map(String::as_str).collect();
                let choice = text.and_then(|text| schema::spelling(text, &choices));
                choice.map(Value::from).ok_or_else(|| format!("choose one of: {}", choices.join(", ")))
            }
            Type::Text | Type::Multiline | Type::Secret => text.map(Value::from).ok_or_else(|| "expected text".into()),
            Type::Name => text.filter(|name| check_name(name).is_ok()).map(Value::from).ok_or_else(|| {
                "expected a name of up to 100 letters, digits, `.`, `_` and `-`, beginning with a letter or digit"
                    .into()
            }),
            Type::Integer => {
                let number = value.as_i64().or_else(|| text?.trim().parse().ok());
                match (number.ok_or("expected a whole number")?, self.min, self.max) {
                    (number, Some(min), _) if number < min => Err(format!("must be at least {min}")),
                    (number, _, Some(max)) if number > max => Err(format!("must be at most {max}")),
                    (number, ..) => Ok(number.into()),
                }
            }
            Type::Boolean => {
                let flag = value.as_bool().or_else(|| text?.to_ascii_lowercase().parse().ok());
                flag.map(Value::from).ok_or_else(|| "expected true or false".into())
            }
            Type::List => match value {
                Value::String(_) => Ok(json!([value])),
                Value::Array(items) if items.iter().all(Value::is_string) => Ok(value.clone()),
                _ => Err("expected a list of texts".into()),
            },
        }
    }

    pub(super) fn sample(&self) -> Value {
        self.example.clone().unwrap_or_else(|| match (self.kind, self.choices.first()) {
            (Type::Integer, _) => self.min.or(self.max).unwrap_or(1).into(),
            (_, Some(choice)) => choice.as_str().into(),
            _ => flag_name(&self.name).into(),
        })
    }

    pub(super) fn schema(&self) -> Value {
        let mut schema = match self.kind {
            Type::Text if !self.choices.is_empty() => json!({ "type": "string", "enum": self.choices }),
            Type::Text | Type::Name => json!({ "type": "string" }),
            Type::Multiline => json!({ "type": "string", "format": "multiline" }),
            Type::Secret => json!({ "type": "string", "writeOnly": true }),
            Type::Integer => json!({ "type": "integer" }),
            Type::Boolean => json!({ "type": "boolean" }),
            Type::List => json!({ "type": "array", "items": { "type": "string" } }),
        };
        let typed = |value: &Option<Value>| value.as_ref().and_then(|value| self.convert(value).ok());
        schema["description"] = self.description.as_str().into();
        schema["default"] = typed(&self.default).into();
        schema["examples"] = typed(&self.example).into_iter().collect();
        schema
    }
}

/// `logType` and `log_type` both become `log-type`.
pub(super) fn flag_name(name: &str) -> String {
    let mut flag = String::new();
    let mut follows_small = false;
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && follows_small {
            flag.push('-');
        }
        follows_small = letter.is_ascii_lowercase() || letter.is_ascii_digit();
        flag.push(if letter == '_' { '-' } else { letter.to_ascii_lowercase() });
    }
    flag
}
