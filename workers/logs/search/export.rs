//! Events and rows as cells of text, for the commands and the console.

use serde_json::{Map, Value};

use super::mapping::{ERROR, FILE, HOST, LOG_TYPE, RAW, TRUNCATED};
use crate::workers::logs::log_type::{EXTRA, TIMESTAMP, is_inside};

type Object = Map<String, Value>;

pub(crate) fn write_csv_header(out: &mut Vec<u8>, fields: &[String]) -> csv::Result<()> {
    write_record(out, fields.iter().map(|name| heading(name)))
}

pub(crate) fn write_csv(out: &mut Vec<u8>, fields: &[String], object: &Object) -> csv::Result<()> {
    write_record(out, fields.iter().map(|name| cell(value(object, name))))
}

fn write_record(out: &mut Vec<u8>, cells: impl Iterator<Item = String>) -> csv::Result<()> {
    let mut csv = csv::WriterBuilder::new().buffer_capacity(512).from_writer(out);
    csv.write_record(cells)?;
    Ok(csv.flush()?)
}

/// The value at a dotted path, declared or not.
pub(crate) fn value<'a>(object: &'a Object, path: &str) -> &'a Value {
    fn find<'a>(object: &'a Object, path: &str) -> Option<&'a Value> {
        let mut outer = object.iter().filter(|(key, _)| is_inside(path, key));
        object.get(path).or_else(|| outer.find_map(|(key, inner)| find(inner.as_object()?, &path[key.len() + 1..])))
    }
    find(object, path).or_else(|| find(object.get(EXTRA)?.as_object()?, path)).unwrap_or(&Value::Null)
}

/// A value without JSON's quotes.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn heading(name: &str) -> String {
    let is_own = [TIMESTAMP, RAW, HOST, FILE, TRUNCATED, ERROR, LOG_TYPE].contains(&name);
    if is_own { name.to_owned() } else { cell(&name.into()) }
}

/// Text that a spreadsheet would run as a formula gets an apostrophe before it.
fn cell(value: &Value) -> String {
    let text = plain(value);
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if value.is_string() && is_formula && text != "-" { format!("'{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cell_stays_text_in_a_spreadsheet() {
        let cells = json!(["=1+1", " @SUM(A1)", "-2+3", "+1", "\t=1", "-", -2, "a=b", null]);
        let cells = Vec::from_iter(cells.as_array().unwrap().iter().map(cell));
        assert_eq!(cells, ["'=1+1", "' @SUM(A1)", "'-2+3", "'+1", "'\t=1", "-", "-2", "a=b", ""]);
    }
}
