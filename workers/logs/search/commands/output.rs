//! How events and rows are printed.

use std::collections::HashSet;
use std::io::{self, Write};

use serde_json::{Map, Value};

use crate::Error;
use crate::cli::printable;
use crate::workers::logs::log_type::{EXTRA, TIMESTAMP, is_inside};
use crate::workers::logs::search::mapping::{ERROR, FILE, HOST, LOG_TYPE, RAW, TRUNCATED};

pub(super) type Object = Map<String, Value>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Text,
    Json,
    Csv,
}

impl Format {
    pub fn of(json: bool, csv: bool) -> Self {
        if json {
            Self::Json
        } else if csv {
            Self::Csv
        } else {
            Self::Text
        }
    }
}

pub(super) struct Printer {
    format: Format,
    /// The fields to print, or none for whole events.
    fields: Vec<String>,
    has_header: bool,
    warned: HashSet<String>,
}

impl Printer {
    pub fn new(format: Format, fields: Vec<String>) -> Self {
        Self { format, fields, has_header: false, warned: HashSet::new() }
    }

    /// Prints each warning once.
    pub fn warn(&mut self, warnings: &[String]) {
        warnings.iter().filter(|warning| self.warned.insert(warning.to_string())).for_each(|warning| warn(warning));
    }

    /// Says whether anyone still reads the output.
    pub fn print<'a>(&mut self, objects: impl IntoIterator<Item = &'a Object>) -> Result<bool, Error> {
        let mut out = Vec::new();
        if self.format == Format::Csv {
            let mut csv = csv::Writer::from_writer(&mut out);
            if !std::mem::replace(&mut self.has_header, true) {
                csv.write_record(self.fields.iter().map(|name| heading(name)))?;
            }
            for object in objects {
                csv.write_record(self.fields.iter().map(|name| cell(value(object, name))))?;
            }
            csv.flush()?;
        } else {
            objects.into_iter().try_for_each(|object| self.write(&mut out, object))?;
        }
        let mut output = io::stdout().lock();
        match output.write_all(&out).and_then(|()| output.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            written => Ok(written.map(|()| true)?),
        }
    }

    fn write(&self, out: &mut Vec<u8>, object: &Object) -> io::Result<()> {
        let chosen = self.fields.iter().map(|name| (name.clone(), value(object, name)));
        match self.format {
            Format::Json if self.fields.is_empty() => serde_json::to_writer(&mut *out, object)?,
            Format::Json => {
                serde_json::to_writer(&mut *out, &Object::from_iter(chosen.map(|(name, value)| (name, value.clone()))))?
            }
            _ if self.fields.is_empty() => {
                let text = |key| object.get(key).and_then(Value::as_str);
                let labels =
                    [text(TIMESTAMP), text(LOG_TYPE)].into_iter().flatten().map(|label| printable(label) + "  ");
                write!(out, "{}{}", String::from_iter(labels), indented(text(RAW).unwrap_or_default()))?;
            }
            _ => write!(out, "{}", Vec::from_iter(chosen.map(|(_, value)| printable(&plain(value)))).join("\t"))?,
        }
        writeln!(out)
    }
}

pub(super) fn warn(warning: &str) {
    eprintln!("warning: {}", printable(warning));
}

/// Raw text that is safe for a terminal, with its later lines set in.
pub(super) fn indented(raw: &str) -> String {
    Vec::from_iter(raw.lines().map(|line| printable(&line.replace('\t', "    ")))).join("\n    ")
}

/// The value at a dotted path, declared or not.
fn value<'a>(object: &'a Object, path: &str) -> &'a Value {
    fn find<'a>(object: &'a Object, path: &str) -> Option<&'a Value> {
        let mut outer = object.iter().filter(|(key, _)| is_inside(path, key));
        object.get(path).or_else(|| outer.find_map(|(key, inner)| find(inner.as_object()?, &path[key.len() + 1..])))
    }
    find(object, path).or_else(|| find(object.get(EXTRA)?.as_object()?, path)).unwrap_or(&Value::Null)
}

/// A value without JSON's quotes.
pub(super) fn plain(value: &Value) -> String {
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
