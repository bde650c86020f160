//! A record seen as a Logstash event.
//!
//! Each field has one entry. An array is one value, in JSON. An object is the entries of the fields inside it, so that
//! each of them can be typed, and is put together again only when it is read whole.

use std::collections::HashMap;

use jiff::tz::TimeZone;

use crate::workers::logs::parse::engine::{keep_time, span};
use crate::workers::logs::parse::json::{self, lossy};
use crate::workers::logs::parse::record::{MAX_TEXT_BYTES, Name, Names, Record, Value};
use crate::workers::logs::parse::time::TimeFormat;

pub(super) const MESSAGE: Name = Name(0);
pub(super) const TAGS: Name = Name(1);
pub(super) const TIMESTAMP: Name = Name(2);
pub(super) const METADATA: Name = Name(3);

/// The names that every pipeline has, with the numbers above.
pub(super) fn fixed_names() -> Names {
    let mut names = Names::default();
    ["message", "tags", "@timestamp", "@metadata"].iter().for_each(|name| _ = names.intern(name));
    names
}

/// The field that `name`, or `[outer][inner]`, refers to inside `parent`.
pub(super) fn reference(names: &mut Names, parent: Option<Name>, text: &str) -> Name {
    let keys = text.split(['[', ']']).filter(|key| !key.is_empty());
    let is_path = text.ends_with(']') && text.contains('[') && keys.clone().nth(json::MAX_DEPTH).is_none();
    let nested = is_path.then(|| keys.fold(None, |outer: Option<Name>, key| Some(names.child(outer.or(parent), key))));
    nested.flatten().unwrap_or_else(|| names.child(parent, text))
}

impl Record {
    /// A field's value, unless it is absent or null.
    #[inline]
    pub(super) fn read(&mut self, field: Name) -> Option<Value> {
        self.read_even_null(field).filter(|value| !self.is_json(*value, "null"))
    }

    pub(super) fn read_even_null(&mut self, field: Name) -> Option<Value> {
        if field == TIMESTAMP {
            return Some(keep_time(self, self.time.unwrap_or(self.read_at), &mut Vec::new()));
        }
        let own = self.values(field).next();
        if own.is_none_or(|own| self.is_vacant(own)) && self.has_fields_inside(field) {
            let inside = self.entries.iter().filter(|(name, _)| *name != field && self.names.is_within(*name, field));
            return Some(self.keep_object(Some(field), &inside.copied().collect::<Vec<_>>()));
        }
        own.or_else(|| self.read_in_array(field))
    }

    /// A field's value, or the first item if that is an array.
    pub(super) fn read_first(&mut self, field: Name) -> Option<Value> {
        let value = self.read(field)?;
        if self.is_array(value) { self.items(value).first().copied() } else { Some(value) }
    }

    pub(super) fn has_fields_inside(&self, field: Name) -> bool {
        self.names.has_children(field)
            && self.entries.iter().any(|(name, _)| *name != field && self.names.is_within(*name, field))
    }

    /// Sets a field, in place of whatever was in it.
    pub(super) fn write(&mut self, field: Name, value: Value) {
        if field != TIMESTAMP && !self.is_object(value) && !self.names.has_children(field) {
            if let Some(entry) = self.entries.iter_mut().find(|(name, _)| *name == field) {
                entry.1 = value;
                return;
            }
        } else {
            self.delete_entries(field);
        }
        if self.edit_in_array(field, Some(value)).is_none() {
            self.insert(field, value);
        }
    }

    pub(super) fn write_text(&mut self, field: Name, text: &str) {
        let value = self.keep(text, false);
        self.write(field, value);
    }

    /// Sets many fields, none of them inside an array, without a search of the record for each.
    pub(super) fn write_all(&mut self, fields: &[(Name, Value)]) {
        let mut order: Vec<_> = fields.iter().enumerate().map(|(index, (name, _))| (name.0, index)).collect();
        order.sort_unstable();
        let last_of = |name: Name| {
            order[..order.partition_point(|entry| entry.0 <= name.0)].last().filter(|entry| entry.0 == name.0)
        };
        let Self { entries, names, .. } = self;
        entries.retain(|(name, _)| names.ancestors(*name).chain([*name]).all(|name| last_of(name).is_none()));
        for (index, &(name, value)) in fields.iter().enumerate() {
            if last_of(name) == Some(&(name.0, index)) {
                self.insert(name, value);
            }
        }
    }

    /// Sets a field inside `parent` for each member of an object.
    pub(super) fn write_members(&mut self, parent: Option<Name>, object: Value) {
        let members = self.members(parent, object);
        self.write_all(&members);
    }

    /// Sets a field, or makes an array of what it has and `value`.
    pub(super) fn append(&mut self, field: Name, value: Value) {
        let value = match self.read(field).filter(|_| field != TIMESTAMP) {
            Some(old) => {
                let items = [self.items(old), vec![value]].concat();
                self.keep_array(&items)
            }
            None if field == TAGS => self.keep_array(&[value]),
            None => value,
        };
        self.write(field, value);
    }

    pub(super) fn delete(&mut self, field: Name) {
        self.delete_entries(field);
        self.edit_in_array(field, None);
    }

    /// Adds a tag, unless the event has it.
    pub(super) fn tag(&mut self, tag: &str) {
        let tags = self.read(TAGS).map(|tags| self.items(tags)).unwrap_or_default();
        if tags.iter().all(|held| self.text(*held) != tag) {
            let tag = self.keep(tag, false);
            self.append(TAGS, tag);
        }
    }

    pub(super) fn is_json(&self, value: Value, json: &str) -> bool {
        value.is_json && self.text(value) == json
    }

    pub(super) fn is_array(&self, value: Value) -> bool {
        value.is_json && self.text(value).starts_with('[')
    }

    pub(super) fn is_object(&self, value: Value) -> bool {
        value.is_json && self.text(value).starts_with('{')
    }

    /// The items of an array, or else the value alone.
    pub(super) fn items(&mut self, value: Value) -> Vec<Value> {
        let text = self.text(value);
        let Some(items) = json::items(text).filter(|_| value.is_json) else { return vec![value] };
        let spans: Vec<_> = items.map(|item| span(text, item)).collect();
        spans.into_iter().map(|span| self.json_part(value, span)).collect()
    }

    /// Replaces a value, or each item of an array.
    #[inline]
    pub(super) fn map_items<E>(
        &mut self,
        value: Value,
        mut change: impl FnMut(&mut Self, Value) -> Result<Value, E>,
    ) -> Result<Value, E> {
        if !self.is_array(value) {
            return change(self, value);
        }
        let items: Vec<_> = self.items(value).into_iter().map(|item| change(self, item)).collect::<Result<_, _>>()?;
        Ok(self.keep_array(&items))
    }

    pub(super) fn keep_array(&mut self, items: &[Value]) -> Value {
        let mut out = vec![b'['];
        items.iter().for_each(|item| self.write_json(&mut out, *item));
        json::close(&mut out, b']');
        self.keep(&lossy(&out), true)
    }

    /// An object of entries that all lie inside `parent`.
    pub(super) fn keep_object(&mut self, parent: Option<Name>, entries: &[(Name, Value)]) -> Value {
        let mut out = Vec::new();
        self.write_object(&mut out, parent, entries, 0);
        self.keep(&lossy(&out), true)
    }

    pub(super) fn keep_json(&mut self, json: &serde_json::Value) -> Value {
        match json {
            serde_json::Value::String(text) => self.keep(text, false),
            other => self.keep(&other.to_string(), true),
        }
    }

    pub(super) fn keep_integer(&mut self, number: i64) -> Value {
        self.keep(itoa::Buffer::new().format(number), true)
    }

    pub(super) fn to_json(&self, value: Value) -> serde_json::Value {
        let text = self.text(value);
        value.is_json.then(|| text.parse().ok()).flatten().unwrap_or_else(|| text.into())
    }

    /// The value that some bytes of a value spell in JSON.
    pub(super) fn json_part(&mut self, whole: Value, bytes: std::ops::Range<usize>) -> Value {
        let mut part = whole.part(bytes);
        match json::string(self.text(part)) {
            Some(std::borrow::Cow::Borrowed(text)) => part = part.part(1..text.len() + 1),
            Some(std::borrow::Cow::Owned(text)) => part = self.keep(&text, false),
            None => part.is_json = true,
        }
        part
    }

    /// A null, or an empty object, gives way to fields that are set inside it.
    pub(super) fn is_vacant(&self, value: Value) -> bool {
        self.is_json(value, "null") || self.is_object(value)
    }

    fn delete_entries(&mut self, field: Name) {
        let Self { entries, names, .. } = self;
        if names.has_children(field) {
            entries.retain(|(name, _)| !names.is_within(*name, field));
        } else {
            entries.retain(|(name, _)| *name != field);
        }
    }

    /// Adds the entries of a field that has none.
    fn insert(&mut self, field: Name, value: Value) {
        if field == TIMESTAMP {
            return self.set_time(value);
        }
        let members = if self.is_object(value) { self.members(Some(field), value) } else { Vec::new() };
        if members.is_empty() {
            return self.push(field, value);
        }
        // Of a key that repeats, the last value counts.
        let last: HashMap<_, _> = members.iter().enumerate().map(|(index, (name, _))| (*name, index)).collect();
        let members = members.iter().enumerate().filter(|(index, (name, _))| last[name] == *index);
        members.for_each(|(_, (name, value))| self.insert(*name, *value));
    }

    fn set_time(&mut self, value: Value) {
        if let Some(time) =
            TimeFormat::Iso8601.read(self.text(value), &TimeZone::UTC, self.read_at).filter(|_| !value.is_json)
        {
            self.time = Some(time);
        } else {
            let unread = self.names.intern("_@timestamp");
            self.write(unread, value);
            self.tag("_timestampparsefailure");
        }
    }

    /// The members of an object, as fields inside `parent`. They end early if the record outgrows its limits.
    fn members(&mut self, parent: Option<Name>, object: Value) -> Vec<(Name, Value)> {
        let (text, mut members) = (self.text(object).to_owned(), Vec::new());
        for (key, value) in json::members(&text).unwrap_or_default() {
            members.push((self.names.child(parent, &key), self.json_part(object, span(&text, value))));
            if self.check_room(0, 0).is_err() {
                break;
            }
        }
        members
    }

    /// Appends a value and a comma. Past the size that refuses the record, nothing more is written.
    fn write_json(&self, out: &mut Vec<u8>, value: Value) {
        match value.is_json {
            _ if out.len() > MAX_TEXT_BYTES => return,
            true => out.extend_from_slice(self.text(value).as_bytes()),
            false => json::write_string(out, self.text(value)),
        }
        out.push(b',');
    }

    fn write_object(&self, out: &mut Vec<u8>, parent: Option<Name>, entries: &[(Name, Value)], depth: usize) {
        out.push(b'{');
        for (member, entries) in self.by_member(parent, entries) {
            let (own, inside): (Vec<_>, Vec<_>) = entries.iter().partition(|(name, _)| *name == member);
            if !inside.is_empty() && own.iter().all(|(_, value)| self.is_vacant(*value)) && depth < json::MAX_DEPTH {
                out.extend_from_slice(&json::key(self.names.below(parent, member)));
                self.write_object(out, Some(member), &inside, depth + 1);
                out.push(b',');
                continue;
            }
            // A field that has a value cannot be an object too, so any fields inside it get dotted keys.
            for (name, value) in entries {
                out.extend_from_slice(&json::key(self.names.below(parent, name)));
                self.write_json(out, value);
            }
        }
        json::close(out, b'}');
    }

    /// Groups entries by the member of `parent` that they lie in, in the order that those first appear.
    pub(super) fn by_member(&self, parent: Option<Name>, entries: &[(Name, Value)]) -> Vec<(Name, Vec<(Name, Value)>)> {
        let (mut groups, mut indices) = (Vec::<(Name, Vec<_>)>::new(), HashMap::new());
        for &(name, value) in entries {
            let member = self.names.ancestors(name).take_while(|outer| Some(*outer) != parent).last().unwrap_or(name);
            let index = *indices.entry(member).or_insert(groups.len());
            groups.extend((index == groups.len()).then(|| (member, Vec::new())));
            groups[index].1.push((name, value));
        }
        groups
    }
}
