//! References that lead into an array, such as `[parts][0]` and `[users][-1][name]`.

use serde_json::Value as Json;

use crate::workers::logs::parse::engine::span;
use crate::workers::logs::parse::json;
use crate::workers::logs::parse::record::{Name, Record, Value};

/// A negative index counts from the end.
fn index(key: &str, length: usize) -> Option<usize> {
    let index: isize = key.parse().ok()?;
    if index < 0 { length.checked_add_signed(index) } else { Some(index.cast_unsigned()) }
}

impl Record {
    pub(super) fn read_in_array(&mut self, field: Name) -> Option<Value> {
        let (_, array, keys) = self.array_around(field)?;
        let text = self.text(array);
        let found = keys.iter().try_fold(text, |json, key| match json::items(json) {
            Some(items) => {
                let items: Vec<_> = items.collect();
                items.get(index(key, items.len())?).copied()
            }
            None => json::members(json)?.into_iter().rfind(|(name, _)| name == key).map(|(_, value)| value),
        })?;
        Some(self.json_part(array, span(text, found)))
    }

    /// Sets or removes a field, if it lies in an array.
    pub(super) fn edit_in_array(&mut self, field: Name, value: Option<Value>) -> Option<()> {
        let (outer, array, keys) = self.array_around(field)?;
        let (mut whole, (last, path)) = (self.to_json(array), keys.split_last()?);
        let holder = path.iter().try_fold(&mut whole, |json, key| match json {
            Json::Array(items) => index(key, items.len()).and_then(|index| items.get_mut(index)),
            Json::Object(members) => match value {
                Some(_) => Some(members.entry(key).or_insert(serde_json::json!({}))),
                None => members.get_mut(key),
            },
            _ => None,
        })?;
        match (holder, value.map(|value| self.to_json(value))) {
            (Json::Object(members), Some(value)) => _ = members.insert(last.clone(), value),
            (Json::Object(members), None) => _ = members.shift_remove(last),
            (Json::Array(items), value) => {
                let index = index(last, items.len()).filter(|index| *index <= items.len())?;
                items.splice(index..items.len().min(index + 1), value);
            }
            _ => return None,
        }
        let whole = self.keep_json(&whole);
        self.entries.iter_mut().find(|(name, _)| *name == outer).map(|entry| entry.1 = whole)
    }

    /// The field around `field` that holds an array, that array, and the keys that lead from it to `field`.
    fn array_around(&self, field: Name) -> Option<(Name, Value, Vec<String>)> {
        let array = |outer| Some((outer, self.values(outer).next().filter(|value| self.is_array(*value))?));
        let (outer, array) = self.names.ancestors(field).find_map(array)?;
        Some((outer, array, self.names.keys_below(outer, field)))
    }
}
