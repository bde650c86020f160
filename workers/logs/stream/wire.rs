//! How events are written into stream messages and output files.
//!
//! | content type | body |
//! |---|---|
//! | `application/vnd.hotseat.raw.v1` | the origin as a line of JSON; then for each event `POSITION LENGTH` on a line, with ` cut` if it was and ` STREAM NANOSECONDS` for a container, and its text on the next |
//! | `application/vnd.hotseat.events.v1` | one JSON object a line, `_id` first, as in an output file |
//! | any other, or none | another program's lines |

use jiff::Timestamp;
use serde::Deserialize;

use super::{MAX_MESSAGE_BYTES, Message};
use crate::workers::logs::event::{Batch, Envelope, Event, EventId, OutputStream, RawBatch, RawEvent};

const OURS: &str = "application/vnd.hotseat.";
const RAW: &str = "application/vnd.hotseat.raw.v1";
const EVENTS: &str = "application/vnd.hotseat.events.v1";

/// How each line of parsed events begins.
pub(crate) const LINE_START: &[u8] = br#"{"_id":""#;

/// A message is closed once it is this large.
const MESSAGE_BYTES: usize = 1 << 20;

/// The largest parsed event that is sure to fit in a message.
pub(crate) const MAX_EVENT_BYTES: usize = MAX_MESSAGE_BYTES - MESSAGE_BYTES - 100;

/// What a message holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Raw,
    Events,
    Plain,
}

/// A message that this version cannot read.
#[derive(Debug, thiserror::Error)]
#[error("the stream holds a message of type {0}, from a newer hotseat; upgrade this node")]
pub(crate) struct NewerFormat(String);

pub(crate) fn kind(message: &Message) -> Result<Kind, NewerFormat> {
    match message.content_type.as_deref() {
        Some(RAW) => Ok(Kind::Raw),
        Some(EVENTS) => Ok(Kind::Events),
        Some(other) if other.starts_with(OURS) => Err(NewerFormat(other.to_owned())),
        _ => Ok(Kind::Plain),
    }
}

pub(crate) fn encode_raw(batch: &RawBatch) -> Vec<Message> {
    let mut header = serde_json::to_vec(&batch.origin).expect("an origin is plain data");
    header.push(b'\n');
    let mut messages: Vec<Message> = Vec::new();
    for RawEvent { position, text, truncated, envelope, .. } in batch.events() {
        let Message { body, .. } = match messages.last_mut().filter(|last| last.body.len() < MESSAGE_BYTES) {
            Some(open) => open,
            None => messages.push_mut(message(RAW, header.clone())),
        };
        body.extend_from_slice(itoa::Buffer::new().format(position).as_bytes());
        body.push(b' ');
        body.extend_from_slice(itoa::Buffer::new().format(text.len()).as_bytes());
        body.extend_from_slice(if truncated { b" cut" } else { b"" });
        if let Some(Envelope { stream, time }) = envelope {
            body.extend([" ", stream.name(), " ", itoa::Buffer::new().format(time.as_nanosecond())].concat().bytes());
        }
        body.push(b'\n');
        body.extend_from_slice(text);
        body.push(b'\n');
    }
    messages
}

/// `None` if the body is damaged.
pub(crate) fn decode_raw(body: &[u8]) -> Option<RawBatch> {
    let (header, mut rest) = split_line(body)?;
    let mut batch = RawBatch::new(serde_json::from_slice(header).ok()?);
    while !rest.is_empty() {
        let (label, after) = split_line(rest)?;
        let mut words = str::from_utf8(label).ok()?.split(' ').peekable();
        let position = words.next()?.parse().ok()?;
        let (text, after) = after.split_at_checked(words.next()?.parse().ok()?)?;
        let truncated = words.next_if_eq(&"cut").is_some();
        let envelope = words.next().zip(words.next()).and_then(|(stream, time)| {
            let time = Timestamp::from_nanosecond(time.parse().ok()?).ok()?;
            Some(Envelope { stream: OutputStream::named(stream.as_bytes())?, time })
        });
        batch.push_event(RawEvent { position, text, truncated, envelope, continues: false });
        rest = after.strip_prefix(b"\n")?;
    }
    Some(batch)
}

/// Packs the lines that [`write_line`] wrote.
pub(crate) fn encode_lines(mut rest: &[u8]) -> Vec<Message> {
    let mut messages = Vec::new();
    while !rest.is_empty() {
        let end = rest.get(MESSAGE_BYTES..).and_then(|beyond| memchr::memchr(b'\n', beyond));
        let body;
        (body, rest) = rest.split_at(end.map_or(rest.len(), |end| MESSAGE_BYTES + end + 1));
        messages.push(message(EVENTS, body.to_vec()));
    }
    messages
}

/// Appends one of the batch's events as a line of JSON, with its id.
pub(crate) fn write_line(batch: &Batch, event: &Event, out: &mut Vec<u8>) {
    out.extend_from_slice(LINE_START);
    write_id(out, event.id);
    out.push(b',');
    out.extend_from_slice(&batch.json[event.json.start + 1..event.json.end]);
    out.push(b'\n');
}

/// Appends the event that [`write_line`] wrote. `None` if the line is something else.
pub(crate) fn decode_event(line: &[u8], out: &mut Batch) -> Option<()> {
    #[derive(Deserialize)]
    struct Dated {
        #[serde(rename = "@timestamp")]
        timestamp: Timestamp,
    }
    let Dated { timestamp } = serde_json::from_slice(line).ok()?;
    let rest = line.strip_prefix(LINE_START)?;
    let (id, rest) = rest.split_at(memchr::memchr(b'"', rest)?);
    let (id, fields): (EventId, _) = (str::from_utf8(id).ok()?.parse().ok()?, rest.strip_prefix(b"\",")?);
    let start = out.json.len();
    out.json.push(b'{');
    out.json.extend_from_slice(fields);
    out.events.push(Event { id, timestamp, json: start..out.json.len() });
    Some(())
}

fn message(content_type: &str, body: Vec<u8>) -> Message {
    Message { content_type: Some(content_type.to_owned()), body }
}

/// Spells an id as its `Display` does, with a closing quote, but without the cost of the formatter.
fn write_id(out: &mut Vec<u8>, id: EventId) {
    let mut hex = |number: u64, least_digits: u32, then: u8| {
        let digits = (u64::BITS - number.leading_zeros()).div_ceil(4).max(least_digits);
        out.extend((0..digits).rev().map(|digit| b"0123456789abcdef"[(number >> (4 * digit)) as usize % 16]));
        out.push(then);
    };
    hex(id.source, 16, b'-');
    hex(id.position, 1, b'-');
    hex(id.ordinal.into(), 1, b'"');
}

fn split_line(text: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memchr(b'\n', text).map(|end| (&text[..end], &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::workers::logs::event::Origin;

    fn batch() -> RawBatch {
        let read_at = "2026-01-31T12:00:00.5Z".parse().unwrap();
        RawBatch::new(Origin {
            source: 7,
            read_at,
            host: "web1".into(),
            file: "/var/log/a\n.log".into(),
            ..Origin::default()
        })
    }

    #[test]
    fn the_first_version_of_raw_messages_stays_readable() {
        let body = r#"{"source":7,"readAt":"2026-01-31T12:00:00.5Z","host":"web1","file":"/var/log/a\n.log"}"#;
        let mut expected = batch();
        expected.push(0, b"a\nb", false);
        expected.push(4, b"cc", true);
        assert_eq!(decode_raw(format!("{body}\n0 3\na\nb\n4 2 cut\ncc\n").as_bytes()), Some(expected));
    }

    #[test]
    fn the_first_version_of_parsed_messages_stays_readable() {
        let line = r#"{"_id":"0000000000000007-10-1","a":1,"@timestamp":"2026-01-31T12:00:00Z"}"#;
        let mut batch = Batch::default();
        decode_event(line.as_bytes(), &mut batch).unwrap();
        assert_eq!(batch.events[0].id, EventId { source: 7, position: 16, ordinal: 1 });
        assert_eq!(batch.json, br#"{"a":1,"@timestamp":"2026-01-31T12:00:00Z"}"#);
        let mut written = Vec::new();
        write_line(&batch, &batch.events[0], &mut written);
        assert_eq!(written, format!("{line}\n").as_bytes());
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let message = Message { content_type: Some("application/vnd.hotseat.raw.v2".into()), body: Vec::new() };
        assert!(kind(&message).unwrap_err().to_string().contains("raw.v2, from a newer hotseat"));
    }

    #[test]
    fn a_large_batch_is_spread_over_messages() {
        let mut large = batch();
        (0..5).for_each(|position| large.push(position, &vec![b'x'; 600_000], false));
        let sizes: Vec<_> =
            encode_raw(&large).iter().map(|part| decode_raw(&part.body).unwrap().events().len()).collect();
        assert_eq!(sizes, [2, 2, 1]);
        let lines = ("x".repeat(599_999) + "\n").repeat(5);
        let sizes: Vec<_> = encode_lines(lines.as_bytes()).iter().map(|part| part.body.len()).collect();
        assert_eq!(sizes, [1_200_000, 1_200_000, 600_000]);
    }

    /// Whatever is read from a message is the same after another trip through a stream.
    #[test]
    fn fuzz_stream() {
        let seeds = [
            concat!(
                r#"{"source":7,"readAt":"2026-01-31T12:00:00.5Z","host":"a","file":"b","zone":"+02:00;dmy","added":{"c":"d"},"mask":1}"#,
                "\n0 3\na\nb\n4 2 cut stderr 1772704800000000001\ncc\n"
            ),
            r#"{"_id":"0000000000000007-10-1","a":[1],"@timestamp":"2026-01-31T12:00:00Z"}"#,
        ];
        crate::workers::logs::fuzz::run(&seeds, |body| {
            if let Some(batch) = decode_raw(body).filter(|batch| !batch.is_empty()) {
                batch.origin.zone.rules();
                assert_eq!(decode_raw(&encode_raw(&batch)[0].body), Some(batch));
            }
            let (mut batch, mut line) = (Batch::default(), Vec::new());
            if decode_event(body, &mut batch).is_some() {
                assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&batch.json).is_ok());
                write_line(&batch, &batch.events[0], &mut line);
                decode_event(line.strip_suffix(b"\n").unwrap(), &mut batch).unwrap();
                let [one, other] = [0, 1]
                    .map(|number| &batch.events[number])
                    .map(|event| (event.id, event.timestamp, &batch.json[event.json.clone()]));
                assert_eq!(one, other);
            }
        });
    }

    proptest! {
        #[test]
        fn an_id_is_spelt_the_same_in_files_and_the_index(source: u64, position: u64, shift in 0..64, ordinal in 0..300u32) {
            let (id, mut spelt) = (EventId { source: source >> shift, position: position >> shift, ordinal }, Vec::new());
            write_id(&mut spelt, id);
            prop_assert_eq!(spelt, format!("{id}\"").into_bytes());
        }

        #[test]
        fn any_bytes_survive_a_raw_message_and_a_torn_one_is_never_misread(
            events in prop::collection::vec(any::<(u64, Vec<u8>, bool)>(), 1..6), tear: prop::sample::Index,
        ) {
            let mut sent = batch();
            events.iter().for_each(|(position, text, cut)| sent.push(*position, text, *cut));
            let body = encode_raw(&sent).remove(0).body;
            if let Some(torn) = decode_raw(&body[..tear.index(body.len())]) {
                prop_assert!(torn.events().eq(sent.events().take(torn.events().len())));
            }
            prop_assert_eq!(decode_raw(&body), Some(sent));
        }
    }
}
