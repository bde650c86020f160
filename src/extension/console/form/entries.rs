//! Between a JSON value and the names and texts that a browser posts.

use serde_json::{Map, Value, json};

use super::field::{Field, Scalar, Shape};
use crate::config::Problem;

pub(super) const REQUIRED: &str = "this is required";

/// What is in a form's controls, in order.
#[derive(Clone, Default)]
pub(in crate::extension::console) struct Entries(Vec<(String, String)>);

impl FromIterator<(String, String)> for Entries {
    /// Browsers send each line break as CRLF.
    fn from_iter<I: IntoIterator<Item = (String, String)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(name, text)| (name, text.replace("\r\n", "\n").replace('\r', "\n"))).collect())
    }
}

impl Entries {
    pub(in crate::extension::console) fn get(&self, name: &str) -> Option<&str> {
        self.all(name.to_owned()).next()
    }

    fn all(&self, name: String) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(known, _)| *known == name).map(|(_, text)| text.as_str())
    }
}

impl Field {
    /// The entries that show `value`.
    pub(super) fn write(&self, value: &Value) -> Vec<(String, String)> {
        let entry = |text: String| vec![(self.path.clone(), text)];
        match (&self.shape, value) {
            (Shape::Flag, _) if value.as_bool().unwrap_or(self.is_on_by_default()) => entry("true".to_owned()),
            (Shape::Table(fields), _) => fields.iter().flat_map(|field| field.write(&value[&field.key])).collect(),
            // Its control is always sent blank, so a table that holds one must be edited as text.
            (Shape::One(Scalar::Secret), _) => Vec::new(),
            (Shape::One(scalar), _) if !value.is_null() => entry(scalar.write(value)),
            (Shape::Lines(scalar), Value::Array(items)) => {
                entry(items.iter().map(|item| scalar.write(item)).collect::<Vec<_>>().join("\n"))
            }
            (Shape::Pairs(scalar), Value::Object(pairs)) => {
                let [keys, values] = self.pair_names();
                let pair =
                    |(key, value): (&String, _)| [(keys.clone(), key.clone()), (values.clone(), scalar.write(value))];
                pairs.iter().flat_map(pair).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The value that was typed, or `None` if the field was left as a new form has it.
    pub(super) fn read(&self, entries: &Entries, problems: &mut Vec<Problem>) -> Option<Value> {
        if !self.is_filled(entries) && !self.required {
            return None;
        }
        let text = entries.get(&self.path).unwrap_or_default();
        let value = match &self.shape {
            Shape::One(_) if !self.is_filled(entries) => Err(REQUIRED.to_owned()),
            Shape::One(scalar) => scalar.read(text),
            Shape::Flag => Ok(Value::Bool(!text.is_empty())),
            Shape::Lines(scalar) => lines(text).map(|line| scalar.read(line)).collect(),
            Shape::Pairs(scalar) => read_pairs(scalar, &self.pairs(entries)),
            Shape::Table(fields) => Ok(fields
                .iter()
                .filter_map(|field| Some((field.key.clone(), field.read(entries, problems)?)))
                .collect()),
        };
        value.map_err(|message| problems.push(Problem::new(&self.path, message))).ok()
    }

    pub(super) fn is_filled(&self, entries: &Entries) -> bool {
        let text = entries.get(&self.path).unwrap_or_default();
        match &self.shape {
            Shape::One(Scalar::Text) => !text.trim().is_empty(),
            Shape::One(_) => !text.is_empty(),
            Shape::Flag => text.is_empty() == self.is_on_by_default(),
            Shape::Lines(_) => lines(text).next().is_some(),
            Shape::Pairs(_) => !self.pairs(entries).is_empty(),
            Shape::Table(fields) => fields.iter().any(|field| field.is_filled(entries)),
        }
    }

    /// Whether two values of the field mean the same, given that a default may be written out or left out.
    pub(super) fn agrees(&self, a: &Value, b: &Value) -> bool {
        let unwritten = self.default.clone().unwrap_or_else(|| match self.shape {
            Shape::Flag => json!(false),
            Shape::Lines(_) => json!([]),
            Shape::Pairs(_) => json!({}),
            Shape::Table(_) if self.required => json!({}),
            _ => Value::Null,
        });
        let [a, b] = [a, b].map(|value| if value.is_null() { &unwritten } else { value });
        let (Shape::Table(fields), Some(a_keys), Some(b_keys)) = (&self.shape, a.as_object(), b.as_object()) else {
            return a == b;
        };
        a_keys.keys().chain(b_keys.keys()).all(|key| fields.iter().any(|field| field.key == *key))
            && fields.iter().all(|field| field.agrees(&a[&field.key], &b[&field.key]))
    }

    pub(super) fn pair_names(&self) -> [String; 2] {
        ["key", "value"].map(|part| format!("{}[{part}]", self.path))
    }

    /// The rows in which something was typed.
    pub(super) fn pairs<'a>(&self, entries: &'a Entries) -> Vec<(&'a str, &'a str)> {
        let [keys, values] = self.pair_names().map(|name| entries.all(name));
        keys.zip(values).filter(|(key, value)| !key.is_empty() || !value.is_empty()).collect()
    }

    fn is_on_by_default(&self) -> bool {
        self.default == Some(Value::Bool(true))
    }
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim().is_empty())
}

fn read_pairs(scalar: &Scalar, rows: &[(&str, &str)]) -> Result<Value, String> {
    let mut pairs = Map::new();
    for &(key, text) in rows.iter().filter(|(key, _)| !key.is_empty() || !matches!(scalar, Scalar::Choice(_))) {
        let value = scalar.read(text).map_err(|cause| format!("{key}: {cause}"))?;
        if key.trim().is_empty() {
            return Err("a row has a value but no name".to_owned());
        } else if pairs.insert(key.trim().to_owned(), value).is_some() {
            return Err(format!("`{key}` is given twice"));
        }
    }
    Ok(pairs.into())
}

impl Scalar {
    pub(super) fn write(&self, value: &Value) -> String {
        match value {
            _ if *self == Self::Json => format!("{value:#}"),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    fn read(&self, text: &str) -> Result<Value, String> {
        match self {
            Self::Text => Ok(text.trim().into()),
            Self::Pattern | Self::Paragraph | Self::Secret => Ok(text.into()),
            Self::Number => text.trim().parse().map(Value::Number).map_err(|_| format!("`{text}` is not a number")),
            Self::Json => serde_json::from_str(text).map_err(|error| format!("this is not JSON: {error}")),
            Self::Choice(listed) => {
                let texts: Vec<_> = listed.iter().map(|choice| self.write(choice)).collect();
                let index = texts.iter().position(|choice| choice == text.trim());
                index.map(|index| listed[index].clone()).ok_or_else(|| format!("choose one of: {}", texts.join(", ")))
            }
        }
    }
}
