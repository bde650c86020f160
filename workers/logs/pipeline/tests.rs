//! Messages and events at the edge of what a stream carries.

use super::convert::{Form, LogTypeConverter};
use super::*;
use crate::workers::logs::event::{Origin, read_time};
use crate::workers::logs::frame::Framing;
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::{Compiled, EventParser, Plugins};
use crate::workers::logs::stream::{
    Delivery, MAX_MESSAGE_BYTES, Message, Position, Received, Size, StreamError, StreamReader, StreamWriter, Streams,
};

/// One message of another producer's, of this size and with no time. By default, no broker takes one past the limit.
#[derive(Clone)]
struct OneMessage(usize);

#[async_trait]
impl Streams for OneMessage {
    fn is_embedded(&self) -> bool {
        false
    }

    fn writer(&self, _: &str) -> Box<dyn StreamWriter> {
        unreachable!("it is only read")
    }

    fn reader(&self, _: &str, _: Position) -> Box<dyn StreamReader> {
        Box::new(self.clone())
    }

    async fn names(&self) -> Result<Vec<String>, StreamError> {
        unreachable!("it is only read")
    }

    async fn size(&self, _: &str) -> Result<Option<Size>, StreamError> {
        unreachable!("it is only read")
    }

    async fn delete(&self, _: &str) -> Result<bool, StreamError> {
        unreachable!("it is only read")
    }
}

#[async_trait]
impl StreamReader for OneMessage {
    async fn read(&mut self, _: Duration) -> Result<Delivery, StreamError> {
        let (message, mut next) = (Message { content_type: None, body: vec![b'x'; self.0] }, Position::default());
        next.offset = 1;
        Ok(Delivery { messages: vec![Received { offset: 0, published: None, message }], next, gap: None, lag: 0 })
    }
}

/// Commits to `checkpoint` until the message is passed on, and not after.
async fn first_input(stream: OneMessage, checkpoint: &mut Checkpoint) -> Input {
    let format = Framing {
        charset: encoding_rs::UTF_8,
        boundary: None,
        timeout: Duration::ZERO,
        event_bytes: 64,
        is_container: false,
        time_survey: None,
    };
    let mut source = FromStream::new(
        &stream,
        "lines",
        (checkpoint.stream(), crate::Partition { index: 0, count: 1 }),
        Payload::Text(format),
        "web1".into(),
        read_time(),
    );
    loop {
        *checkpoint = Checkpoint::new(0, None, source.plan().await.unwrap().place);
        if let Some(input) = source.read().await.unwrap() {
            return input;
        }
    }
}

#[tokio::test]
async fn a_plain_line_keeps_its_id_and_read_time_in_a_replay() {
    let mut checkpoint = Checkpoint::default();
    let first = first_input(OneMessage(10), &mut checkpoint).await;
    let before = checkpoint.clone();
    assert_eq!((first.raw.len(), first_input(OneMessage(10), &mut checkpoint).await.raw), (1, first.raw));
    assert_eq!(checkpoint, before);
}

#[tokio::test]
async fn a_message_past_the_limit_is_kept_whole_as_a_dead_letter() {
    let input = first_input(OneMessage(MAX_MESSAGE_BYTES + 1), &mut Checkpoint::default()).await;
    let [letter] = &input.parsed.dead_letters[..] else { panic!("it was taken") };
    assert_eq!((&*letter.reason, letter.raw.len()), ("the message is larger than 16 MiB", MAX_MESSAGE_BYTES + 1));
}

#[test]
fn an_event_that_outgrows_a_message_once_parsed_is_a_dead_letter() {
    let log_type = Compiled::new(&LogType { grok: vec!["^".into()], ..LogType::default() }, &Plugins::default());
    let mut raw = RawBatch::new(Origin {
        source: 7,
        read_at: read_time(),
        host: "web1".into(),
        file: "a.log".into(),
        ..Origin::default()
    });
    raw.push(0, b"small", false);
    // JSON spells each of these in six bytes.
    raw.push(6, &vec![1; 3 << 20], false);
    let mut converter = LogTypeConverter::new(EventParser::new(&log_type.unwrap()), Form::Messages);
    let output = converter.convert(Input { raw: vec![raw], ..Input::default() });
    assert_eq!((output.tally.events, output.tally.dead_letters), (1, 1));
    assert!(output.batch.dead_letters[0].reason.starts_with("too large for a stream message"));
}

#[test]
fn lines_that_multiply_are_converted_a_part_at_a_time() {
    let morphline = format!("morphlines: [{{commands: [{{setValues.a: {}}}, {{readJson {{}}}}]}}]", "a".repeat(50_000));
    let files = [("m.conf".to_owned(), morphline)].into();
    let log_type = LogType { morphline: Some("m.conf".into()), files, ..LogType::default() };
    let log_type = Compiled::new(&log_type, &Plugins::default()).unwrap();
    let mut raw = RawBatch::new(Origin::default());
    (0..8).for_each(|line| raw.push(line * 1000, "{}".repeat(50).as_bytes(), line == 7));
    let mut converter = LogTypeConverter::new(EventParser::new(&log_type), Form::Documents);
    let (mut rest, mut parts) = (vec![raw], Vec::new());
    while !rest.is_empty() {
        let output = converter.convert(Input { raw: rest, ..Input::default() });
        parts.push((output.tally.events, output.tally.truncated));
        rest = output.rest;
    }
    assert_eq!(parts, [(200, 0), (200, 1)]);
}
