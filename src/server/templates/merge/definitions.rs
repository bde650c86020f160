//! Puts values into TOML. It is parsed while it still holds markers, so the values never meet its syntax.

use serde_json::{Map, Value};

use super::{hocon, properties, slots::Slots};
use crate::config::shorten;

pub(super) fn fill(text: &str, slots: &Slots) -> Result<Value, String> {
    let document = toml::from_str(text).map_err(|error| describe(&error, text, slots))?;
    fill_value("", document, slots)
}

fn fill_value(key: &str, value: Value, slots: &Slots) -> Result<Value, String> {
    match value {
        Value::Number(number) => Ok(slots.whole(&number.to_string()).cloned().unwrap_or(Value::Number(number))),
        Value::String(text) => fill_text(key, &text, slots).map(Value::String),
        Value::Array(items) => items.into_iter().map(|item| fill_value(key, item, slots)).collect(),
        Value::Object(table) => {
            let mut filled = Map::new();
            for (key, value) in table {
                let key = slots.plain(&key)?;
                if filled.contains_key(&key) {
                    return Err(format!("with these values, the key `{}` comes twice", shorten(&key, 100)));
                }
                let value = fill_value(&key, value, slots)?;
                filled.insert(key, value);
            }
            Ok(filled.into())
        }
        other => Ok(other),
    }
}

/// A text whose key is a file's name is that file's content, in a syntax of its own.
fn fill_text(key: &str, text: &str, slots: &Slots) -> Result<String, String> {
    let extension = key.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
    match extension.as_deref() {
        _ if slots.whole(text).is_some() => slots.plain(text),
        Some("conf" | "hocon" | "json") => hocon::fill(text, slots),
        Some("properties") => properties::fill(text, slots),
        _ => slots.plain(text),
    }
}

/// Quotes the line, because its number is not the one that it has in the body.
fn describe(error: &toml::de::Error, text: &str, slots: &Slots) -> String {
    let start = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line = text[start.rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
    let line = slots.splice(line.trim(), |_| Ok("{{ … }}".to_owned())).unwrap_or_default();
    format!("`{}` is not valid TOML: {}", shorten(&line, 80), error.message().trim_end())
}
