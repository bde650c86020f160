//! An event as a document, with the keys that only the index sees.

use std::collections::BTreeMap;
use std::io::Write;

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use crate::workers::logs::event::{DeadLetter, EventId};
use crate::workers::logs::log_type::{EXTRA, FieldType, TIMESTAMP, is_inside};
use crate::workers::logs::search::Mapping;
use crate::workers::logs::search::event_json::{insert, time_text};
use crate::workers::logs::search::mapping::{ERROR, FILE, HOST, RAW, TRUNCATED};
use crate::workers::logs::search::words::readings;

/// Orders the events of one millisecond.
pub(super) const POSITION: &str = "@position";
/// The part of its id that the events of one file share.
pub(super) const SOURCE: &str = "@idSource";
/// The [readings] of raw text that has escapes.
pub(super) const WORDS: &str = "@words";
/// The number that a document had in its shard before a migration wrote it again, by which a follower knows it.
pub(super) const FIRST_SEQ_NO: &str = "@firstSeqNo";
/// Holds the fields that the index cannot take: too long for a keyword, or mapped there with another type.
pub(super) const UNINDEXED: &str = "@unindexed";
/// Marks a document that has such fields, so that a search knows to look at them.
pub(super) const IS_PARTIAL: &str = "@partial";

/// The keys that a search does not show.
pub(super) const HIDDEN: [&str; 5] = [POSITION, SOURCE, WORDS, FIRST_SEQ_NO, IS_PARTIAL];

/// Lucene's limit on a term is 32,766 bytes, and `flat_object` counts the key too.
const LONGEST_KEYWORD: usize = 30_000;
/// How much of a dead letter is searchable. It may be one for being too large for the server.
const LONGEST_LETTER: usize = 256 << 10;
/// Follows the id of a dead letter's document, so that it does not take that of the event which a replay makes.
pub(super) const LETTER_SUFFIX: &str = "-error";

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// The fields of an event that its index is known not to take.
#[derive(Clone, Copy)]
pub(super) enum Misfits<'a> {
    /// Those that it has with another type.
    Named(&'a [String]),
    /// It has refused the event twice, so all but hotseat's own.
    All,
}

/// Appends the document for an event, on one line. An index that awaits its migration takes no later keys.
pub(super) fn write(out: &mut Vec<u8>, id: EventId, json: &[u8], mapping: &Mapping, misfits: Misfits, is_old: bool) {
    write!(out, r#"{{"{POSITION}":{},"#, id.position.cast_signed()).expect("a Vec takes every write");
    if !is_old {
        write_later_keys(out, id.source, json);
    }
    let split = (json.len() > LONGEST_KEYWORD || !matches!(misfits, Misfits::Named([])))
        .then(|| split(json, mapping, misfits))
        .flatten();
    write_members(out, split.as_deref().unwrap_or(json));
}

/// Appends the keys that the first release did not write, each followed by a comma.
pub(super) fn write_later_keys(out: &mut Vec<u8>, source: u64, json: &[u8]) {
    #[derive(Deserialize)]
    struct Text {
        #[serde(rename = "@raw")]
        raw: String,
    }
    write!(out, r#""{SOURCE}":"{source:016x}","#).expect("a Vec takes every write");
    if memchr::memmem::find(json, br"\\").is_some()
        && let Ok(Text { raw }) = serde_json::from_slice(json)
        && let readings = Vec::from_iter(readings(&raw))
        && readings != [&*raw]
    {
        out.extend(format!(r#""{WORDS}":{},"#, json!(readings)).bytes());
    }
}

/// Appends an object without its opening brace.
pub(super) fn write_members(out: &mut Vec<u8>, object: &[u8]) {
    let object = object.trim_ascii();
    // A line break in an object from another producer would begin a new action.
    out.extend(object.strip_prefix(b"{").unwrap_or(object).iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }));
}

/// The id of a document's event. Another program may have written a document with an id of its own.
pub(super) fn event_id(id: &str, position: u64) -> EventId {
    let id = id.trim_end_matches(LETTER_SUFFIX);
    id.parse().unwrap_or_else(|_| EventId { source: xxhash_rust::xxh3::xxh3_64(id.as_bytes()), position, ordinal: 0 })
}

/// The object with what cannot be indexed moved aside, if there is any such thing.
fn split(json: &[u8], mapping: &Mapping, misfits: Misfits) -> Option<Vec<u8>> {
    let is_long = |value: &RawValue| value.get().len() > LONGEST_KEYWORD;
    let mut members: Members = serde_json::from_slice(json).ok()?;
    let cannot_go = |key: &String, value: &mut &RawValue| {
        let is_misfit = match misfits {
            Misfits::Named(names) => names.iter().any(|name| name == key || is_inside(name, key)),
            Misfits::All => ![TIMESTAMP, RAW, HOST, FILE, TRUNCATED, ERROR].contains(&key.as_str()),
        };
        is_misfit || (is_long(value) && key != EXTRA && mapping.fields.get(key) != Some(&FieldType::Text))
    };
    let mut aside: Members = members.extract_if(.., cannot_go).collect();
    let mut extra: Members =
        members.get(EXTRA).and_then(|extra| serde_json::from_str(extra.get()).ok()).unwrap_or_default();
    let long_extra: Members = extra.extract_if(.., |_, value| is_long(value)).collect();
    let [short, long] = [&extra, &long_extra].map(to_raw_value).map(Result::ok);
    let (short, long) = (short?, long?);
    if !long_extra.is_empty() {
        members.remove(EXTRA);
        members.extend((!extra.is_empty()).then(|| (EXTRA.to_owned(), &*short)));
        aside.insert(EXTRA.into(), &long);
    }
    let aside = to_raw_value(&aside).ok().filter(|_| !aside.is_empty())?;
    members.extend([(UNINDEXED.to_owned(), &*aside), (IS_PARTIAL.to_owned(), RawValue::TRUE)]);
    serde_json::to_vec(&members).ok()
}

/// The event that a document was made of. A field with a number too large for us is given as its JSON text.
pub(super) fn event(source: BTreeMap<String, Box<RawValue>>) -> Map<String, Value> {
    let value = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| json.into());
    let shown = source.iter().filter(|(key, _)| !HIDDEN.contains(&key.as_str()));
    let mut event: Map<_, _> = shown.map(|(key, json)| (key.clone(), value(json.get()))).collect();
    if let Some(Value::Object(aside)) = event.shift_remove(UNINDEXED) {
        aside.into_iter().for_each(|(key, value)| insert(&mut event, &key, value));
    }
    event
}

/// A dead letter as the event that a search finds.
pub(super) fn of_letter(letter: &DeadLetter, mapping: &Mapping) -> Vec<u8> {
    let text = letter.text(mapping.charset);
    let shown = &text[..text.floor_char_boundary(LONGEST_LETTER)];
    let mut event = json!(letter.added);
    let own = [
        (TIMESTAMP, &*time_text(letter.read_at)),
        (RAW, shown),
        (ERROR, letter.short_reason()),
        (HOST, &letter.host),
        (FILE, &letter.file),
    ];
    own.into_iter().for_each(|(key, text)| event[key] = text.into());
    if letter.truncated || shown.len() < text.len() {
        event[TRUNCATED] = true.into();
    }
    event.to_string().into_bytes()
}

/// The properties that an index gains only when a document needs them: for a task's own fields, and for [`UNINDEXED`].
pub(super) fn further_properties(document: &[u8], mapping: &Mapping) -> Map<String, Value> {
    let members: Members = serde_json::from_slice(document).unwrap_or_default();
    let property = |(key, value): (String, &RawValue)| {
        let property = match &*key {
            UNINDEXED => json!({"type": "object", "enabled": false}),
            IS_PARTIAL => json!({"type": "boolean"}),
            _ if key.starts_with('@') || mapping.fields.contains_key(&key) || !value.get().starts_with('"') => {
                return None;
            }
            _ => json!({"type": "keyword"}),
        };
        Some((key, property))
    };
    members.into_iter().filter_map(property).collect()
}
