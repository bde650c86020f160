//! A record: named lists of values, as morphlines and JSON logs have them.

use std::ops::Range;

use jiff::Timestamp;

use super::json;
pub(super) use super::names::{Name, Names};
use super::reject::{Cause, Reject};

const MAX_VALUES: usize = 100_000;
pub(super) const MAX_TEXT_BYTES: usize = 64 << 20;

/// The values of all the copies that steps hold of one record.
pub(super) const MAX_SAVED_VALUES: usize = 10 * MAX_VALUES;

/// The field that holds an event's text.
pub(super) const MESSAGE: &str = "message";

/// Names that events bring are remembered, to save allocations, until they take about this much memory.
const REMEMBERED_BYTES: usize = 1 << 20;

/// One value: a stretch of its record's text. Parts of a value, such as captures, are values too, and copy nothing.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Value {
    start: usize,
    end: usize,
    /// It is a number, a boolean, an array or an object, in JSON's spelling, and not a string.
    pub is_json: bool,
}

impl Value {
    pub fn len(self) -> usize {
        self.end - self.start
    }

    /// Some bytes of this value, as a string.
    pub fn part(self, bytes: Range<usize>) -> Self {
        Self { start: self.start + bytes.start, end: self.start + bytes.end, is_json: false }
    }
}

/// A state that a record can go back to.
pub(super) struct Snapshot {
    entries: usize,
    text: usize,
    time: Option<Timestamp>,
}

/// What a morphline works on: fields by name, each holding a list of values. An empty list is an absent field.
pub struct Record {
    text: String,
    pub(super) entries: Vec<(Name, Value)>,
    pub(super) names: Names,
    /// The time that a step has given it.
    pub(super) time: Option<Timestamp>,
    pub(super) read_at: Timestamp,
    compiled_names: Names,
    saved: Vec<(Name, Value)>,
}

impl Record {
    /// The values of a field, in order. One that is not a string is given as JSON.
    pub fn get(&self, field: &str) -> impl Iterator<Item = &str> {
        let name = self.names.get(field);
        name.into_iter().flat_map(|name| self.values(name)).map(|value| self.text(value))
    }

    /// Appends a value to a field. The log type's `fields` give it a type.
    pub fn add(&mut self, field: &str, value: &str) {
        let name = self.names.intern(field);
        self.add_text(name, value);
    }

    /// Replaces all of a field's values with one.
    pub fn set(&mut self, field: &str, value: &str) {
        self.remove(field);
        self.add(field, value);
    }

    /// Removes all of a field's values.
    pub fn remove(&mut self, field: &str) {
        if let Some(name) = self.names.get(field) {
            self.clear(name);
        }
    }

    /// The names of the fields that hold a value, sorted.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let names = self.entries.iter().map(|(name, _)| &*self.names.texts[name.0]);
        names.collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    pub(super) fn new(names: Names) -> Self {
        Self {
            text: String::new(),
            entries: Vec::new(),
            time: None,
            read_at: Timestamp::UNIX_EPOCH,
            compiled_names: names.clone(),
            names,
            saved: Vec::new(),
        }
    }

    /// Empties the record for another event, and says whether it also forgot the names that earlier ones brought.
    pub(super) fn reset(&mut self) -> bool {
        self.text.clear();
        self.entries.clear();
        self.saved.clear();
        self.time = None;
        let forget = self.names.bytes > self.compiled_names.bytes + REMEMBERED_BYTES;
        if forget {
            self.names = self.compiled_names.clone();
        }
        forget
    }

    #[inline]
    pub(super) fn text(&self, value: Value) -> &str {
        &self.text[value.start..value.end]
    }

    /// Appends a value as JSON.
    #[inline(always)]
    pub(super) fn write_value(&self, out: &mut Vec<u8>, value: Value) {
        match value.is_json {
            true => json::write_raw(out, self.text(value)),
            false => json::write_part(out, &self.text, value.start..value.end),
        }
    }

    /// A value's text, and the entries to append its parts to.
    pub(super) fn text_and_entries(&mut self, value: Value) -> (&str, &mut Vec<(Name, Value)>) {
        (&self.text[value.start..value.end], &mut self.entries)
    }

    pub(super) fn values(&self, name: Name) -> impl Iterator<Item = Value> {
        self.entries.iter().filter(move |entry| entry.0 == name).map(|entry| entry.1)
    }

    /// Keeps text that no field holds yet.
    #[inline]
    pub(super) fn keep(&mut self, text: &str, is_json: bool) -> Value {
        self.text.push_str(text);
        Value { start: self.text.len() - text.len(), end: self.text.len(), is_json }
    }

    #[inline]
    pub(super) fn push(&mut self, name: Name, value: Value) {
        self.entries.push((name, value));
    }

    pub(super) fn add_text(&mut self, name: Name, text: &str) {
        let value = self.keep(text, false);
        self.push(name, value);
    }

    /// Appends a value that is given as JSON.
    pub(super) fn add_json(&mut self, name: Name, json: &str) {
        let value = match json::string(json) {
            Some(text) => self.keep(&text, false),
            None => self.keep(json, true),
        };
        self.push(name, value);
    }

    pub(super) fn clear(&mut self, name: Name) {
        self.entries.retain(|entry| entry.0 != name);
    }

    /// Stands in for a copy of the record, if there is room. Snapshots are restored in the reverse order of saving.
    pub(super) fn save(&mut self) -> Option<Snapshot> {
        let saved = Snapshot { entries: self.saved.len(), text: self.text.len(), time: self.time };
        (self.saved.len() + self.entries.len() <= MAX_SAVED_VALUES).then(|| {
            self.saved.extend_from_slice(&self.entries);
            saved
        })
    }

    pub(super) fn restore(&mut self, saved: Snapshot) {
        self.entries.clear();
        self.entries.extend(self.saved.drain(saved.entries..));
        self.text.truncate(saved.text);
        self.time = saved.time;
    }

    /// Refuses a record that has outgrown its limits, or would with this many more values and bytes.
    #[inline]
    pub(super) fn check_room(&self, values: usize, bytes: usize) -> Result<(), Reject> {
        check_size(
            self.entries.len().saturating_add(values),
            (self.text.len() + self.names.bytes).saturating_add(bytes),
        )
    }

    /// Refuses a record that is too large to write out. Values share their text, so that can be far more than it holds.
    pub(super) fn check_written_size(&self) -> Result<(), Reject> {
        check_size(self.entries.len(), self.entries.iter().map(|(_, value)| value.len()).sum())
    }

    /// Appends the text that stands for this record in `@raw`: its message, or else its values with spaces between.
    pub(super) fn write_raw(&self, message: Name, out: &mut String) {
        if let Some(value) = self.values(message).next() {
            // Logstash's grok makes an array of the message and what it captured under that name.
            let text = self.text(value);
            let first = value.is_json.then(|| json::string(json::items(text)?.next()?)).flatten();
            return out.push_str(first.as_deref().unwrap_or(text));
        }
        let values = self.entries.iter().filter(|(_, value)| !value.is_json || self.text(*value) != "null");
        for (index, (_, value)) in values.enumerate() {
            out.extend([if index == 0 { "" } else { " " }, self.text(*value)]);
        }
    }
}

/// Refuses a record of this many values and bytes, if they are too many.
#[inline]
pub(super) fn check_size(values: usize, bytes: usize) -> Result<(), Reject> {
    if values > MAX_VALUES || bytes > MAX_TEXT_BYTES { Err(too_large()) } else { Ok(()) }
}

#[cold]
fn too_large() -> Reject {
    Reject::new(Cause::TooLarge, format!("a record may hold {MAX_VALUES} values and {} MiB", MAX_TEXT_BYTES >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_events_bring_do_not_pile_up() {
        let mut record = Record::new(Names::default());
        for event in 0..100 {
            record.add(&format!("{event:50000}"), "long");
            record.add(&format!("{event}"), "short");
            record.reset();
            assert!(record.names.texts.iter().map(|name| name.len()).sum::<usize>() <= REMEMBERED_BYTES);
        }
    }
}
