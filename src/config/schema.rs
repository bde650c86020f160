//! Reads what people wrote against a type's JSON schema, for settings and definitions alike.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use super::{Problem, did_you_mean};

/// The schema of a time in RFC 3339, for a field whose own type has none: `#[schemars(with = "DateTime")]`.
pub struct DateTime;

impl JsonSchema for DateTime {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "DateTime".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "date-time" })
    }
}

/// `T`'s schema, with every part inlined.
pub(crate) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Deserializes, naming the key at which it fails.
pub(crate) fn parse<'de, T: Deserialize<'de>>(source: impl Deserializer<'de>) -> Result<T, Problem> {
    serde_path_to_error::deserialize(source).map_err(|error| {
        let key = error.path().to_string();
        Problem::new(if key == "." { String::new() } else { key }, in_plain_words(&error.inner().to_string()))
    })
}

/// Rewords serde's refusal of a value, which names Rust's types.
fn in_plain_words(message: &str) -> String {
    let Some((_, expected)) = message.split_once(", expected ") else { return message.to_owned() };
    let (least, number) = expected.strip_prefix("a nonzero ").map_or((0, expected), |number| (1, number));
    match number {
        "u8" => format!("must be a whole number from {least} to {}", u8::MAX),
        "u16" => format!("must be a whole number from {least} to {}", u16::MAX),
        "u32" => format!("must be a whole number from {least} to {}", u32::MAX),
        "u64" | "usize" => format!("must be a whole number, {least} or more"),
        "i8" | "i16" | "i32" | "i64" | "isize" if message.starts_with("invalid type") => {
            "must be a whole number".to_owned()
        }
        "f32" | "f64" => "must be a number".to_owned(),
        _ => message.to_owned(),
    }
}

/// Respells keys and choices as the schema has them, and refuses a key that it does not know.
pub(crate) fn conform(value: &mut Value, schema: &Value) -> Result<(), Problem> {
    conform_with_aliases(value, schema, |_| false)
}

/// The same, but keeps a key that the schema lacks if the type reads it, as it does a `#[serde(alias)]`.
/// `parses` tells whether a table deserializes.
pub(crate) fn conform_with_aliases(
    value: &mut Value,
    schema: &Value,
    parses: impl Fn(&Value) -> bool,
) -> Result<(), Problem> {
    let mut unknown = Vec::new();
    conform_to_any(value, &alternatives(schema), "", &mut unknown)?;
    let is_valid = !unknown.is_empty() && parses(value);
    unknown
        .into_iter()
        .find(|(pointer, _)| !(is_valid && is_read(value, pointer, &parses)))
        .map_or(Ok(()), |(_, problem)| Err(problem))
}

/// Whether the type reads the key at `pointer`. serde skips a key that it does not know, so it knows this one if a value
/// that fits no type keeps the table from parsing.
pub(crate) fn is_read(table: &Value, pointer: &str, parses: impl Fn(&Value) -> bool) -> bool {
    let mut spoiled = table.clone();
    spoiled.pointer_mut(pointer).map(|slot| *slot = json!([[{ "": [null, 0.5] }], 0.5])).is_some() && !parses(&spoiled)
}

pub(crate) fn pointer_below(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// A name without its letter case and word separators.
pub(crate) fn squash(name: &str) -> String {
    name.chars().filter(|letter| !matches!(letter, '_' | '-')).flat_map(char::to_lowercase).collect()
}

/// The schema itself and, at any depth, those it offers a choice between.
pub(crate) fn alternatives(schema: &Value) -> Vec<&Value> {
    let choices = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    std::iter::once(schema).chain(choices.flat_map(alternatives)).collect()
}

/// Whether the schema allows values of a JSON type, such as `"array"`.
pub(crate) fn allows(schema: &Value, wanted: &str) -> bool {
    alternatives(schema).iter().any(|schema| match &schema["type"] {
        Value::Array(types) => types.iter().any(|name| name == wanted),
        name => name == wanted,
    })
}

/// The keys that a table may have, each with its schema.
pub(crate) fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    alternatives(schema).into_iter().filter_map(|schema| schema["properties"].as_object()).flatten()
}

/// The strings that the schema lists as its only values.
pub(crate) fn choices<'a>(schemas: &[&'a Value]) -> Vec<&'a str> {
    let listed = schemas.iter().filter_map(|schema| schema["enum"].as_array()).flatten();
    listed.chain(schemas.iter().map(|schema| &schema["const"])).filter_map(Value::as_str).collect()
}

/// The keys that a schema lacks: the JSON pointer of each, and what to say of it.
type Unknown = Vec<(String, Problem)>;

fn conform_to_any(value: &mut Value, schemas: &[&Value], pointer: &str, unknown: &mut Unknown) -> Result<(), Problem> {
    match value {
        Value::Object(table) => *table = conform_table(std::mem::take(table), schemas, pointer, unknown)?,
        Value::Array(items) => {
            let schemas = parts(schemas, |schema| schema.get("items"));
            for (index, item) in items.iter_mut().enumerate() {
                conform_part(item, &schemas, &format!("{pointer}/{index}"), &format!("[{index}]"), unknown)?;
            }
        }
        Value::String(text) => {
            if let Some(choice) = spelling(text, &choices(schemas)) {
                *text = choice.to_owned();
            }
        }
        _ => {}
    }
    Ok(())
}

/// Conforms an item or a key's value, which problems call `name`.
fn conform_part(
    part: &mut Value,
    schemas: &[&Value],
    pointer: &str,
    name: &str,
    unknown: &mut Unknown,
) -> Result<(), Problem> {
    let mut found = Vec::new();
    conform_to_any(part, schemas, pointer, &mut found).map_err(|problem| problem.within(name))?;
    unknown.extend(found.into_iter().map(|(pointer, problem)| (pointer, problem.within(name))));
    Ok(())
}

fn conform_table(
    table: Map<String, Value>,
    schemas: &[&Value],
    pointer: &str,
    unknown: &mut Unknown,
) -> Result<Map<String, Value>, Problem> {
    let listed: Vec<_> = schemas.iter().filter_map(|schema| schema["properties"].as_object()).collect();
    let known: Vec<&str> = listed.iter().flat_map(|properties| properties.keys()).map(String::as_str).collect();
    let others = parts(schemas, |schema| schema.get("additionalProperties").filter(|others| **others != false));
    let mut conformed = Map::new();
    for (key, mut value) in table {
        let (key, schemas) = match spelling(&key, &known) {
            Some(key) => (key.to_owned(), parts(schemas, |schema| schema["properties"].get(key))),
            None if listed.is_empty() || !others.is_empty() => (key, others.clone()),
            None => {
                unknown.push((
                    pointer_below(pointer, &key),
                    Problem::new(&key, format!("unknown key; {}", did_you_mean(&key, &known))),
                ));
                (key, Vec::new())
            }
        };
        conform_part(&mut value, &schemas, &pointer_below(pointer, &key), &key, unknown)?;
        if conformed.contains_key(&key) {
            return Err(Problem::new(key, "given twice, in different spellings; remove one"));
        }
        conformed.insert(key, value);
    }
    Ok(conformed)
}

fn parts<'a>(schemas: &[&'a Value], part: impl Fn(&'a Value) -> Option<&'a Value>) -> Vec<&'a Value> {
    schemas.iter().filter_map(|schema| part(schema)).flat_map(alternatives).collect()
}

/// The known name that `written` stands for, in whatever letter case.
pub(crate) fn spelling<'a>(written: &str, known: &[&'a str]) -> Option<&'a str> {
    let exact = known.iter().find(|name| **name == written);
    exact.or_else(|| known.iter().find(|name| squash(name) == squash(written))).copied()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase")]
    struct Shop {
        #[serde(alias = "format")]
        log_type: String,
        #[serde(default)]
        fields: BTreeMap<String, Kind>,
        from: Option<Vec<Source>>,
    }

    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    #[serde(rename_all = "lowercase")]
    enum Kind {
        Long,
    }

    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    struct Source {
        #[serde(alias = "paths")]
        files: String,
    }

    fn read(mut value: Value) -> Result<Shop, String> {
        conform_with_aliases(&mut value, &of::<Shop>(), |table| Shop::deserialize(table).is_ok())
            .and_then(|()| parse(value))
            .map_err(|problem| problem.to_string())
    }

    #[test]
    fn keys_and_choices_match_in_any_case_but_users_own_names_are_kept() {
        let typed = read(json!({"LOG_TYPE": "Long", "Fields": {"Took": "LONG"}}));
        let fields = BTreeMap::from([("Took".to_owned(), Kind::Long)]);
        assert_eq!(typed, Ok(Shop { log_type: "Long".into(), fields, from: None }));
    }

    #[test]
    fn an_unknown_key_is_named_with_its_path_and_the_nearest_one() {
        let problem = read(json!({"logType": "a", "from": [{"files": "x"}, {"file": "x"}]})).unwrap_err();
        assert_eq!(problem, "from[1].file: unknown key; did you mean `files`?");
    }

    #[test]
    fn a_number_out_of_range_is_refused_in_plain_words() {
        assert_eq!(parse::<std::num::NonZeroU8>(json!(0)).unwrap_err().message, "must be a whole number from 1 to 255");
        assert_eq!(parse::<u64>(json!(-1)).unwrap_err().message, "must be a whole number, 0 or more");
        assert_eq!(parse::<f64>(json!("x")).unwrap_err().message, "must be a number");
    }

    #[test]
    fn an_alias_is_accepted_at_any_depth_and_lets_no_unknown_key_in() {
        let shop = read(json!({"format": "a", "from": [{"paths": "x"}]})).unwrap();
        assert_eq!((&*shop.log_type, &*shop.from.unwrap()[0].files), ("a", "x"));
        assert!(read(json!({"format": "a", "feilds": {}})).unwrap_err().starts_with("feilds: unknown key"));
    }

    #[test]
    fn two_spellings_of_one_key_are_refused() {
        assert!(read(json!({"logType": "a", "logtype": "b"})).unwrap_err().starts_with("logType: given twice"));
    }
}
