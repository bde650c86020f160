//! Writes a record as JSON or as typed values, under its log type's types.

use jiff::Timestamp;

use super::compiled::{Compiled, Purpose};
use super::record::{Record, Value};
use super::reject::Reject;
use super::typing::Conversion;
use super::{columns, json};
use crate::workers::logs::event::{NESTED, Scalar, Table};
use crate::workers::logs::log_type::{EXTRA, TIMESTAMP};

const NONE: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Typed(Conversion),
    /// Written as it is.
    Plain,
    /// Written as it is, inside `@extra`.
    Extra,
    Time,
    /// An `@timestamp` that no rule names: the event's time if it reads as one.
    OwnTime,
}

impl Role {
    /// Whether the value is written as it is, among the event's own fields.
    #[inline]
    fn keeps(self, value: Value) -> bool {
        self == Self::Plain || (!value.is_json && matches!(self, Self::Typed(conversion) if conversion.keeps_text()))
    }
}

/// What to do with the field of one name.
struct Plan {
    key: json::Key,
    role: Role,
    /// The field's first entry in the record at hand, until it is written.
    first: usize,
}

#[derive(Default)]
pub(super) struct Renderer {
    plans: Vec<Plan>,
    /// For each entry of the record, the next of the same field.
    next: Vec<usize>,
    extra: Vec<u8>,
    path: String,
}

/// One field of a record, on its way to JSON.
struct Field<'a> {
    log_type: &'a Compiled,
    name: &'a str,
    now: Timestamp,
}

impl Renderer {
    /// Appends the fields, each followed by a comma, and gives the record's time if it has one.
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        record: &Record,
        log_type: &Compiled,
        now: Timestamp,
    ) -> Result<Option<Timestamp>, Reject> {
        self.link(record, log_type);
        let mut time = None;
        for (index, &(name, first)) in record.entries.iter().enumerate() {
            let plan = &self.plans[name.0];
            if plan.first != index {
                continue;
            }
            // Most fields are one value that keeps its spelling, which needs none of the work below.
            if self.next[index] == NONE && plan.role.keeps(first) {
                plan.key.write(out);
                record.write_value(out, first);
                out.push(b',');
                continue;
            }
            let indices =
                std::iter::successors(Some(index), |index| Some(self.next[*index]).filter(|next| *next != NONE));
            let values = indices.map(|index| record.entries[index].1);
            let field = Field { log_type, name: &record.names.texts[name.0], now };
            let (out, conversion) = match plan.role {
                Role::Time if first.is_json && record.text(first) == "null" => continue,
                Role::Time => {
                    time = Some(log_type.typing().time(record.text(first), now)?);
                    continue;
                }
                Role::OwnTime if let Ok(own) = log_type.typing().time(record.text(first), now) => {
                    time = Some(own);
                    continue;
                }
                Role::Extra | Role::OwnTime => (&mut self.extra, None),
                Role::Typed(conversion) => (&mut *out, Some(conversion)),
                Role::Plain => (&mut *out, None),
            };
            let several = self.next[index] != NONE;
            field.write(out, &plan.key, several, values.map(|value| (record.text(value), value)), conversion)?;
        }
        if !self.extra.is_empty() {
            out.extend_from_slice(&json::key(EXTRA));
            out.push(b'{');
            out.append(&mut self.extra);
            json::close(out, b'}');
            out.push(b',');
        }
        Ok(time)
    }

    /// Pushes the fields, and gives the record's time if it has one.
    pub fn push(
        &mut self,
        table: &mut Table,
        record: &Record,
        log_type: &Compiled,
        now: Timestamp,
    ) -> Result<Option<Timestamp>, Reject> {
        self.link(record, log_type);
        let (mut time, typing) = (None, log_type.typing());
        for (index, &(name, first)) in record.entries.iter().enumerate() {
            let (plan, name, text) = (&self.plans[name.0], &*record.names.texts[name.0], record.text(first));
            self.path.clear();
            let conversion = match plan.role {
                _ if plan.first != index => continue,
                Role::Time if first.is_json && text == "null" => continue,
                Role::Time => {
                    time = Some(typing.time(text, now)?);
                    continue;
                }
                Role::OwnTime if let Ok(own) = typing.time(text, now) => {
                    time = Some(own);
                    continue;
                }
                Role::Typed(conversion) => Some(conversion),
                Role::Extra | Role::OwnTime | Role::Plain => {
                    self.path.extend(EXTRA.chars().chain([NESTED]));
                    None
                }
            };
            self.path.push_str(name);
            let several = self.next[index] != NONE;
            match conversion {
                None if !several && first.is_json => columns::push_json(table, &mut self.path, text, &|_| false),
                None if !several => {
                    let field = table.field(&self.path);
                    table.push(field, Scalar::Text(text));
                }
                Some(conversion) if !several && !(first.is_json && (text == "null" || text.starts_with('['))) => {
                    if !conversion.is_absent(text) {
                        let field = table.field(&self.path);
                        typing.value(name, conversion, text, now)?.push_to(table, field);
                    }
                }
                _ => {
                    let indices = std::iter::successors(Some(index), |index| {
                        Some(self.next[*index]).filter(|next| *next != NONE)
                    });
                    let values = indices.map(|index| record.entries[index].1).map(|value| (record.text(value), value));
                    let write =
                        |out: &mut _| Field { log_type, name, now }.write(out, &plan.key, several, values, conversion);
                    columns::push_written(table, &self.path, &plan.key, write)?;
                }
            }
        }
        Ok(time)
    }

    /// Chains the entries of each field together.
    fn link(&mut self, record: &Record, log_type: &Compiled) {
        for name in &record.names.texts[self.plans.len()..] {
            self.plans.push(Plan { key: json::key(name), role: role(name, log_type), first: NONE });
        }
        self.extra.clear();
        self.next.resize(record.entries.len(), NONE);
        record.entries.iter().for_each(|(name, _)| self.plans[name.0].first = NONE);
        for (index, (name, _)) in record.entries.iter().enumerate().rev() {
            self.next[index] = std::mem::replace(&mut self.plans[name.0].first, index);
        }
    }
}

fn role(name: &str, log_type: &Compiled) -> Role {
    let time_field = log_type.typing().time_field.as_deref();
    let stored = log_type.purpose() == Purpose::Store;
    let types = if stored { &log_type.schema().fields } else { &log_type.typing().fields };
    match types.get(name) {
        _ if time_field == Some(name) => Role::Time,
        _ if name == TIMESTAMP && time_field.is_some() => Role::Extra,
        _ if name == TIMESTAMP && (stored || log_type.is_json()) => Role::OwnTime,
        Some(field_type) => Role::Typed(Conversion::To(*field_type)),
        None if stored => Role::Extra,
        None => Role::Plain,
    }
}

impl Field<'_> {
    fn write<'v>(
        &self,
        out: &mut Vec<u8>,
        key: &[u8],
        several: bool,
        values: impl Iterator<Item = (&'v str, Value)>,
        conversion: Option<Conversion>,
    ) -> Result<(), Reject> {
        let start = out.len();
        out.extend_from_slice(key);
        if several {
            out.push(b'[');
        }
        for (text, value) in values {
            match conversion {
                Some(conversion) if value.is_json => self.write_typed_json(out, text, conversion)?,
                Some(conversion) => self.write_typed(out, text, conversion)?,
                None => {
                    if value.is_json {
                        json::write_raw(out, text)
                    } else {
                        json::write_string(out, text)
                    }
                    out.push(b',');
                }
            }
        }
        if !out.ends_with(b",") {
            out.truncate(start);
        } else if several {
            json::close(out, b']');
            out.push(b',');
        }
        Ok(())
    }

    fn write_typed(&self, out: &mut Vec<u8>, text: &str, conversion: Conversion) -> Result<(), Reject> {
        if !conversion.is_absent(text) {
            self.log_type.typing().write(out, self.name, conversion, text, self.now)?;
            out.push(b',');
        }
        Ok(())
    }

    fn write_typed_json(&self, out: &mut Vec<u8>, json: &str, conversion: Conversion) -> Result<(), Reject> {
        if json == "null" {
            return Ok(());
        }
        let Some(items) = json::items(json) else { return self.write_typed(out, json, conversion) };
        out.push(b'[');
        for item in items.filter(|item| *item != "null") {
            self.write_typed(out, &json::string(item).unwrap_or(item.into()), conversion)?;
        }
        json::close(out, b']');
        out.push(b',');
        Ok(())
    }
}
