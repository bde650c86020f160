//! The fields that a JSON schema stands for.

use serde_json::{Value, json};

use crate::config::schema::{allows, alternatives, choices, properties};

pub(super) struct Field {
    pub(super) key: String,
    /// Its dotted path, which names its control.
    pub(super) path: String,
    pub(super) title: String,
    pub(super) description: String,
    pub(super) required: bool,
    pub(super) default: Option<Value>,
    pub(super) example: Option<Value>,
    pub(super) shape: Shape,
}

pub(super) enum Shape {
    One(Scalar),
    /// A checkbox.
    Flag,
    /// A list, one item a line.
    Lines(Scalar),
    /// A table whose keys are the user's own.
    Pairs(Scalar),
    Table(Vec<Field>),
}

/// How one value is typed.
#[derive(PartialEq)]
pub(super) enum Scalar {
    /// One line. Spaces around it are dropped.
    Text,
    /// One line in which every space counts.
    Pattern,
    Paragraph,
    Secret,
    Number,
    Choice(Vec<Value>),
    /// For whatever has no better control.
    Json,
}

impl Field {
    pub(super) fn root(schema: &Value) -> Self {
        Self { shape: Shape::Table(fields("", schema)), ..Self::new("", "", &Value::Null, true) }
    }

    fn new(parent: &str, key: &str, schema: &Value, required: bool) -> Self {
        let keyword = |name: &str| alternatives(schema).into_iter().find_map(|schema| schema.get(name));
        let text = |name: &str| keyword(name).and_then(Value::as_str);
        let path = if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") };
        Self {
            key: key.to_owned(),
            title: text("title").map_or_else(|| words(key), str::to_owned),
            description: text("description").unwrap_or_default().to_owned(),
            required,
            default: keyword("default").filter(|default| !default.is_null()).cloned(),
            example: keyword("examples").and_then(|examples| examples.get(0)).cloned(),
            shape: Shape::of(&path, schema, required),
            path,
        }
    }

    /// Whether a problem's key, such as `from.files[2]`, lies in this field.
    pub(super) fn covers(&self, key: &str) -> bool {
        key.strip_prefix(&self.path).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    pub(super) fn children(&self) -> &[Self] {
        if let Shape::Table(fields) = &self.shape { fields } else { &[] }
    }
}

impl Shape {
    fn of(path: &str, schema: &Value, required: bool) -> Self {
        let part = |name: &str| alternatives(schema).into_iter().find_map(|schema| schema.get(name));
        match types(schema).as_slice() {
            ["boolean"] if !required && !allows(schema, "null") => Self::Flag,
            ["array"] => match part("items").map(Scalar::of) {
                Some(Scalar::Text) if part("format").is_some_and(|format| format == "regex") => {
                    Self::Lines(Scalar::Pattern)
                }
                Some(item @ (Scalar::Text | Scalar::Number | Scalar::Choice(_))) => Self::Lines(item),
                _ => Self::One(Scalar::Json),
            },
            ["object"] if properties(schema).next().is_some() => Self::Table(fields(path, schema)),
            ["object"] => match part("additionalProperties").map(Scalar::of) {
                Some(Scalar::Text) => Self::Pairs(Scalar::Paragraph),
                Some(value) => Self::Pairs(value),
                None => Self::One(Scalar::Json),
            },
            _ => Self::One(Scalar::of(schema)),
        }
    }
}

impl Scalar {
    fn of(schema: &Value) -> Self {
        let schemas = alternatives(schema);
        let has = |keyword: &str, value: Value| schemas.iter().any(|schema| schema[keyword] == value);
        match (types(schema).as_slice(), choices(&schemas).as_slice()) {
            (["string"], []) if has("writeOnly", true.into()) => Self::Secret,
            (["string"], []) if has("format", "multiline".into()) => Self::Paragraph,
            (["string"], []) if has("format", "regex".into()) => Self::Pattern,
            (["string"], []) => Self::Text,
            (["string"], listed) => Self::Choice(listed.iter().copied().map(Value::from).collect()),
            (["integer" | "number"], _) => Self::Number,
            (["boolean"], _) => Self::Choice(vec![true.into(), false.into()]),
            _ => Self::Json,
        }
    }
}

fn types(schema: &Value) -> Vec<&'static str> {
    let all = ["string", "integer", "number", "boolean", "array", "object"];
    all.into_iter().filter(|name| allows(schema, name)).collect()
}

/// A key that several variants of an enum have becomes one field, which takes what any of them does.
fn fields(parent: &str, schema: &Value) -> Vec<Field> {
    let mut keys: Vec<(&String, Vec<&Value>)> = Vec::new();
    for (key, part) in properties(schema) {
        match keys.iter_mut().find(|(known, _)| *known == key) {
            Some((_, parts)) => parts.push(part),
            None => keys.push((key, vec![part])),
        }
    }
    let field = |(key, parts): (&String, _)| Field::new(parent, key, &json!({ "anyOf": parts }), requires(schema, key));
    keys.into_iter().map(field).collect()
}

/// Whether every table that the schema allows has `key`.
fn requires(schema: &Value, key: &str) -> bool {
    let listed = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let mut variants = listed("anyOf").chain(listed("oneOf")).filter(|variant| variant["type"] != "null").peekable();
    listed("required").any(|name| name == key)
        || listed("allOf").any(|part| requires(part, key))
        || (variants.peek().is_some() && variants.all(|variant| requires(variant, key)))
}

/// `logType` and `log_type` both become "Log type".
pub(in crate::extension::console) fn words(key: &str) -> String {
    let mut words = String::new();
    for letter in key.chars() {
        match letter {
            _ if words.is_empty() => words.extend(letter.to_uppercase()),
            '_' | '-' => words.push(' '),
            _ if letter.is_uppercase() => words.extend([' '].into_iter().chain(letter.to_lowercase())),
            _ => words.push(letter),
        }
    }
    words
}
