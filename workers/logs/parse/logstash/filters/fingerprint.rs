//! The `fingerprint` filter.

use std::net::IpAddr;

use aws_lc_rs::{digest, hmac};
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use md5::{Digest, Md5};

use super::{Action, Builder, FieldType, Name, Options, Record, Status, Value, filter};
use crate::workers::logs::parse::engine::replace;
use crate::workers::logs::parse::logstash::event::{METADATA, TIMESTAMP};
use crate::workers::logs::parse::logstash::template::ruby_regex;
use crate::workers::logs::parse::record::check_size;
use crate::workers::logs::parse::regex::Replacement;
use crate::workers::logs::parse::reject::Reject;

const METHODS: [&str; 10] =
    ["SHA1", "SHA256", "SHA384", "SHA512", "MD5", "MURMUR3", "MURMUR3_128", "IPV4_NETWORK", "UUID", "PUNCTUATION"];

enum Method {
    Sha(hmac::Algorithm, Option<Box<hmac::Key>>),
    Md5(Option<String>),
    Murmur3,
    Murmur3Wide,
    /// The network of an address, with a prefix of this length.
    Network(u8),
}

pub(super) fn fingerprint(options: &Options, builder: &mut Builder) -> Option<Action> {
    let mut sources: Vec<_> =
        options.texts_or("source", &["message"]).into_iter().map(|text| (builder.field(&text), text)).collect();
    let (name, key) = (options.choice("method", &METHODS), options.optional("key"));
    let target = options.text_or("target", if options.is_ecs() { "[event][hash]" } else { "fingerprint" });
    let target = builder.output(None, target, if name == "MURMUR3" { FieldType::Long } else { FieldType::Keyword });
    let sha = |algorithm| Method::Sha(algorithm, key.map(|key| Box::new(hmac::Key::new(algorithm, key.as_bytes()))));
    let method = match name {
        "UUID" => return uuid(target, options, builder),
        "PUNCTUATION" => return punctuation(sources, target, options, builder),
        "SHA1" => sha(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
        "SHA256" => sha(hmac::HMAC_SHA256),
        "SHA384" => sha(hmac::HMAC_SHA384),
        "SHA512" => sha(hmac::HMAC_SHA512),
        "MD5" => Method::Md5(key.map(str::to_owned)),
        "MURMUR3" => Method::Murmur3,
        "MURMUR3_128" => Method::Murmur3Wide,
        _ => {
            let length = key.and_then(|key| key.parse().ok()).filter(|length| *length <= 128);
            Method::Network(options.check("key", length.ok_or("expected the length of a prefix, such as 24"))?)
        }
    };
    let (base64, all_fields) = (options.flag("base64encode", false), options.flag("concatenate_all_fields", false));
    let concatenates = all_fields || options.flag("concatenate_sources", false);
    if concatenates {
        sources.sort_by(|a, b| a.1.cmp(&b.1));
    }
    filter(options, builder, &["_fingerprintfailure"], move |run| {
        let record = &mut *run.record;
        let values = match concatenates {
            true if all_fields => vec![concatenate(&outermost_fields(record), record)?],
            true => vec![concatenate(&sources, record)?],
            false => sources.iter().filter_map(|(field, _)| record.read(*field)).collect(),
        };
        for value in values {
            match record.map_items(value, |record, item| method.apply(item, base64, record).ok_or(())) {
                Ok(fingerprint) => record.write(target, fingerprint),
                Err(()) => return Ok(Status::Failed),
            }
        }
        Ok(Status::Succeeded)
    })
}

/// It looks random, but a replay gives the same one.
fn uuid(target: Name, options: &Options, builder: &mut Builder) -> Option<Action> {
    let number = builder.program.next_number();
    filter(options, builder, &[], move |run| {
        let place =
            xxhash_rust::xxh3::xxh3_64(format!("{}\n{}\n{}", run.source.host, run.source.file, run.now).as_bytes());
        let id = uuid::Builder::from_random_bytes(run.repeatable_random(number, place).to_le_bytes()).into_uuid();
        run.record.write_text(target, &id.to_string());
        Ok(Status::Succeeded)
    })
}

fn punctuation(
    mut sources: Vec<(Name, String)>,
    target: Name,
    options: &Options,
    builder: &mut Builder,
) -> Option<Action> {
    sources.sort_by(|a, b| a.1.cmp(&b.1));
    let others = options.check("method", ruby_regex(r"[^\p{P}\p{S}]+"))?;
    filter(options, builder, &[], move |run| {
        if let Some(value) = sources.iter().rev().find_map(|(field, _)| run.record.read(*field)) {
            let marks = replace(&others, &Replacement(Vec::new()), false, value, run.record, run.scratch)?;
            run.record.write(target, marks);
        }
        Ok(Status::Succeeded)
    })
}

/// The event's outermost fields, sorted by name.
fn outermost_fields(record: &Record) -> Vec<(Name, String)> {
    let members = record.by_member(None, &record.entries).into_iter().map(|(name, _)| name);
    let names = members.filter(|name| *name != METADATA).chain([TIMESTAMP]);
    let mut fields: Vec<_> = names.map(|name| (name, record.names.texts[name.0].to_string())).collect();
    fields.sort_by(|a, b| a.1.cmp(&b.1));
    fields
}

/// `|name|value|name|value|`
fn concatenate(fields: &[(Name, String)], record: &mut Record) -> Result<Value, Reject> {
    let mut text = String::from("|");
    for (field, name) in fields {
        let value = record.read(*field);
        text.extend([name.as_str(), "|", value.map_or("", |value| record.text(value)), "|"]);
        check_size(0, text.len())?;
    }
    Ok(record.keep(&text, false))
}

impl Method {
    /// None if an address is expected, and the value is not one.
    fn apply(&self, value: Value, base64: bool, record: &mut Record) -> Option<Value> {
        let text = record.text(value);
        // Logstash gives Murmur the bytes of a whole number, and not its digits.
        let number = text.parse::<i64>().ok().filter(|_| value.is_json);
        let bytes = match self {
            Self::Sha(_, Some(key)) => hmac::sign(key, text.as_bytes()).as_ref().to_vec(),
            Self::Sha(algorithm, None) => {
                digest::digest(algorithm.digest_algorithm(), text.as_bytes()).as_ref().to_vec()
            }
            Self::Md5(Some(key)) => hmac_md5(key.as_bytes(), text.as_bytes()),
            Self::Md5(None) => Md5::digest(text).to_vec(),
            Self::Murmur3 => {
                let bytes = number.map(i64::to_le_bytes);
                let hash = murmur3::murmur3_32_of_slice(bytes.as_ref().map_or(text.as_bytes(), |bytes| bytes), 0);
                return Some(record.keep_integer(hash.into()));
            }
            Self::Murmur3Wide => {
                let narrow = |number: i64| {
                    i32::try_from(number).map_or(number.to_le_bytes().to_vec(), |n| n.to_le_bytes().to_vec())
                };
                let bytes = number.map(narrow);
                murmur3::murmur3_x64_128_of_slice(bytes.as_deref().unwrap_or(text.as_bytes()), 2).to_le_bytes().to_vec()
            }
            Self::Network(length) => {
                let network = IpNet::new(text.parse::<IpAddr>().ok()?, *length).ok()?.network();
                return Some(record.keep(&network.to_string(), false));
            }
        };
        let hex = || bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        Some(record.keep(&if base64 { BASE64_STANDARD.encode(&bytes) } else { hex() }, false))
    }
}

/// RFC 2104. The library that has the other HMACs leaves this one out.
fn hmac_md5(key: &[u8], text: &[u8]) -> Vec<u8> {
    const BLOCK_BYTES: usize = 64;
    let mut key = if key.len() > BLOCK_BYTES { Md5::digest(key).to_vec() } else { key.to_vec() };
    key.resize(BLOCK_BYTES, 0);
    let padded = |pad: u8| Md5::new_with_prefix(key.iter().map(|byte| byte ^ pad).collect::<Vec<_>>());
    padded(0x5c).chain_update(padded(0x36).chain_update(text).finalize()).finalize().to_vec()
}
