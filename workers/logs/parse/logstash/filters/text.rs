//! Filters that decode text: `json` and `urldecode`.

use std::borrow::Cow;
use std::convert::Infallible;

use encoding_rs::{Encoding, UTF_8};
use percent_encoding::percent_decode_str;

use super::{Action, Builder, Options, Record, Status, Value, filter};
use crate::workers::logs::parse::charset::charset;
use crate::workers::logs::parse::engine::span;
use crate::workers::logs::parse::json;
use crate::workers::logs::parse::logstash::event::METADATA;

pub(super) fn json(options: &Options, builder: &mut Builder) -> Option<Action> {
    let (source, target) = (builder.field(options.required("source")?), builder.target(options, "target"));
    let invalid = if options.flag("skip_on_invalid_json", false) { Status::Skipped } else { Status::Failed };
    filter(options, builder, &["_jsonparsefailure"], move |run| {
        let record = &mut *run.record;
        let Some(text) = record.read(source) else { return Ok(Status::Skipped) };
        match (decode_json(record, text), target) {
            (None, _) => return Ok(invalid),
            (Some(value), Some(target)) => record.write(target, value),
            (Some(object), None) if record.is_object(object) => record.write_members(None, object),
            (Some(_), None) => return Ok(Status::Failed),
        }
        Ok(Status::Succeeded)
    })
}

/// The value that a string spells, if it is one JSON document.
pub(in crate::workers::logs::parse::logstash) fn decode_json(record: &mut Record, value: Value) -> Option<Value> {
    let text = record.text(value);
    let documents = {
        let mut documents = json::documents(text);
        (documents.next()?.ok()?, documents.next())
    };
    let (document, None) = documents else { return None };
    (!value.is_json).then_some(span(text, document)).map(|bytes| record.json_part(value, bytes))
}

pub(super) fn urldecode(options: &Options, builder: &mut Builder) -> Option<Action> {
    let field = (!options.flag("all_fields", false)).then(|| builder.field(options.text_or("field", "message")));
    let charset = options.check("charset", charset(options.text_or("charset", "UTF-8")))?;
    filter(options, builder, &["_urldecodefailure"], move |run| {
        let record = &mut *run.record;
        let decode = |record: &mut Record, value: Value| {
            let Ok(decoded) = record.map_items(value, |record, item| {
                let text = Some(record.text(item)).filter(|text| !item.is_json && text.contains('%'));
                Ok::<_, Infallible>(
                    text.map(|text| unescape(text, charset)).map_or(item, |text| record.keep(&text, false)),
                )
            });
            decoded
        };
        for index in 0..record.entries.len() {
            let (name, value) = record.entries[index];
            if field.map_or(!record.names.is_within(name, METADATA), |field| record.names.is_within(name, field)) {
                record.entries[index].1 = decode(record, value);
                record.check_room(0, 0)?;
            }
        }
        if let Some((field, value)) = field.and_then(|field| Some((field, record.read_in_array(field)?))) {
            let decoded = decode(record, value);
            record.write(field, decoded);
        }
        Ok(Status::Succeeded)
    })
}

/// A plus sign stays as it is. A byte that is not UTF-8 is spelt as `\xE9`, as in Logstash.
fn unescape(text: &str, charset: &'static Encoding) -> String {
    let bytes = Cow::from(percent_decode_str(text));
    if charset != UTF_8 {
        return charset.decode_without_bom_handling(&bytes).0.into_owned();
    }
    let mut out = String::new();
    for chunk in bytes.utf8_chunks() {
        out.push_str(chunk.valid());
        out.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
    }
    out
}
