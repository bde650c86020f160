//! Definitions as people read them: as TOML, and as the lines in which two versions differ.

use serde_json::Value;

/// A table as TOML, which has no null.
pub(crate) fn to_toml(table: &Value) -> String {
    fn without_nulls(value: &Value) -> Value {
        match value {
            Value::Object(keys) => {
                let present = keys.iter().filter(|(_, value)| !value.is_null());
                present.map(|(key, value)| (key.clone(), without_nulls(value))).collect()
            }
            Value::Array(items) => items.iter().map(without_nulls).collect(),
            other => other.clone(),
        }
    }
    toml::to_string(&without_nulls(table)).unwrap_or_else(|_| format!("{table}\n"))
}

/// The lines that differ between two tables, with some context, each marked `-`, `+` or ` `.
pub(crate) fn diff(before: Option<&Value>, after: &Value) -> String {
    diff_text(&before.map(to_toml).unwrap_or_default(), &to_toml(after))
}

/// The same for two texts.
pub(crate) fn diff_text(before: &str, after: &str) -> String {
    let diff = similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(before, after);
    let unified = diff.unified_diff().to_string();
    unified.lines().filter(|line| !line.starts_with("@@")).flat_map(|line| [line, "\n"]).collect()
}
