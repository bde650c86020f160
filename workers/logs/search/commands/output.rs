//! How events and rows are printed.

use std::collections::HashSet;
use std::io::{self, Write};

use serde_json::{Map, Value};

use crate::Error;
use crate::cli::printable;
use crate::workers::logs::log_type::TIMESTAMP;
use crate::workers::logs::search::export::{plain, value, write_csv, write_csv_header};
use crate::workers::logs::search::mapping::{LOG_TYPE, RAW};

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
            if !std::mem::replace(&mut self.has_header, true) {
                write_csv_header(&mut out, &self.fields)?;
            }
            objects.into_iter().try_for_each(|object| write_csv(&mut out, &self.fields, object))?;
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
