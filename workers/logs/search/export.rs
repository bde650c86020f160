//! Events and rows as cells of text, for the commands and the console.

use serde_json::{Map, Value};

use super::mapping::{ERROR, FILE, HOST, LOG_TYPE, RAW, TRUNCATED};
use crate::workers::logs::log_type::{EXTRA, TIMESTAMP, is_inside};

type Object = Map<String, Value>;

/// The column that holds, as JSON, the fields of an event that have no column of their own.
pub(crate) const OTHER: &str = "@other";

pub(crate) fn write_csv_header(out: &mut Vec<u8>, fields: &[String]) -> csv::Result<()> {
    write_record(out, fields.iter().map(|name| heading(name)))
}

pub(crate) fn write_csv(out: &mut Vec<u8>, fields: &[String], object: &Object) -> csv::Result<()> {
    let others = || Some(others(object, "", fields)).filter(|others| !others.is_empty()).map(Value::Object);
    write_record(
        out,
        fields.iter().map(|name| if name == OTHER { plain(&others().into()) } else { cell(value(object, name)) }),
    )
}

/// The members of `object`, which lies at the path `outer`, that none of the `fields` shows.
fn others(object: &Object, outer: &str, fields: &[String]) -> Object {
    let other = |(key, member): (&String, &Value)| {
        let path = if outer.is_empty() && key == EXTRA { String::new() } else { format!("{outer}{key}.") };
        let rest = match member {
            _ if fields.iter().any(|field| path.strip_suffix('.') == Some(field)) => return None,
            Value::Object(inner) if !inner.is_empty() => {
                Some(others(inner, &path, fields)).filter(|rest| !rest.is_empty())?.into()
            }
            whole => whole.clone(),
        };
        Some((key.clone(), rest))
    };
    object.iter().filter_map(other).collect()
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
    let is_own = [TIMESTAMP, RAW, HOST, FILE, TRUNCATED, ERROR, LOG_TYPE, OTHER].contains(&name);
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
    fn a_field_without_a_column_is_kept_in_the_last() {
        let fields = ["a.b", "user.id", OTHER].map(str::to_owned);
        let events = json!([{"a": {"b": 1}, "@extra": {"user": {"id": 2, "rare": [3]}}}, {"a": {"b": 4}}]);
        let mut out = Vec::new();
        for event in events.as_array().unwrap() {
            write_csv(&mut out, &fields, event.as_object().unwrap()).unwrap();
        }
        let expected = [r#"1,2,"{""@extra"":{""user"":{""rare"":[3]}}}""#, "4,,"];
        assert_eq!(Vec::from_iter(String::from_utf8(out).unwrap().lines()), expected);
    }

    #[test]
    fn a_cell_stays_text_in_a_spreadsheet() {
        let cells = json!(["=1+1", " @SUM(A1)", "-2+3", "+1", "\t=1", "-", -2, "a=b", null]);
        let cells = Vec::from_iter(cells.as_array().unwrap().iter().map(cell));
        assert_eq!(cells, ["'=1+1", "' @SUM(A1)", "'-2+3", "'+1", "'\t=1", "-", "-2", "a=b", ""]);
    }
}
