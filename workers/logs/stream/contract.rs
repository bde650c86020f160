//! What every kind of stream promises.

use std::sync::Arc;

use lapin::options::{BasicPublishOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::embedded::EmbeddedStreams;
use super::rabbitmq::{Broker, RabbitMqStreams};
use super::*;

const DEADLINE: Duration = Duration::from_secs(90);
const RETAINED: i64 = 4 << 20;

/// A back end, and the name of a stream that no other test uses.
struct Fixture {
    streams: Arc<dyn Streams>,
    name: String,
    directory: TempDir,
}

fn broker() -> Broker {
    let uri = std::env::var("TEST_RABBITMQ").expect("TEST_RABBITMQ").parse().unwrap();
    Broker { uri, ca_certificates: None, prefix: String::new(), max_bytes: RETAINED }
}

async fn channel() -> Channel {
    broker().connect().await.unwrap().create_channel().await.unwrap()
}

fn numbered(numbers: std::ops::Range<usize>, size: usize) -> Vec<Message> {
    let message = |number: usize| {
        let mut body = number.to_string().into_bytes();
        body.resize(size.max(body.len()), b' ');
        Message { content_type: number.is_multiple_of(2).then(|| "application/x-even".to_owned()), body }
    };
    numbers.map(message).collect()
}

/// All that a reader gives until it says that it is at the end.
#[derive(Default)]
struct Drained {
    messages: Vec<Message>,
    gaps: Vec<Gap>,
    next: Position,
}

async fn drain(reader: &mut dyn StreamReader) -> Drained {
    let mut drained = Drained::default();
    let read = async {
        loop {
            let delivery = reader.read(Duration::from_millis(50)).await.unwrap();
            drained.gaps.extend(delivery.gap);
            drained.next = delivery.next;
            if delivery.messages.is_empty() && delivery.lag == 0 {
                return;
            }
            drained.messages.extend(delivery.messages.into_iter().map(|received| received.message));
        }
    };
    timeout(DEADLINE, read).await.expect("the reader reaches the end");
    drained
}

async fn first_messages(reader: &mut dyn StreamReader) -> Delivery {
    let read = async {
        loop {
            let delivery = reader.read(DEADLINE).await.unwrap();
            if !delivery.messages.is_empty() {
                return delivery;
            }
        }
    };
    timeout(DEADLINE, read).await.expect("a message arrives")
}

async fn first_error(reader: &mut dyn StreamReader) -> StreamError {
    let read = async {
        loop {
            if let Err(error) = reader.read(DEADLINE).await {
                return error;
            }
        }
    };
    timeout(DEADLINE, read).await.expect("the reader gives up")
}

impl Fixture {
    fn embedded() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let streams = Arc::new(EmbeddedStreams::open(&directory.path().join("streams.db"), RETAINED).unwrap());
        Self { streams, name: "lines".into(), directory }
    }

    fn rabbitmq() -> Self {
        let name = format!("contract-{:x}", fastrand::u64(..));
        Self { streams: Arc::new(RabbitMqStreams::new(broker())), name, directory: tempfile::tempdir().unwrap() }
    }

    async fn publish(&self, messages: &[Message]) {
        self.streams.writer(&self.name).publish(messages.to_vec()).await.unwrap();
    }

    fn reader(&self, position: Position) -> Box<dyn StreamReader> {
        self.streams.reader(&self.name, position)
    }

    async fn drain(&self, position: Position) -> Drained {
        drain(&mut *self.reader(position)).await
    }

    async fn delete(&self) {
        if self.streams.is_embedded() {
            let database = rusqlite::Connection::open(self.directory.path().join("streams.db")).unwrap();
            database.execute_batch("DELETE FROM streams; DELETE FROM messages").unwrap();
        } else {
            channel().await.queue_delete(self.name.as_str().into(), QueueDeleteOptions::default()).await.unwrap();
        }
    }
}

async fn messages_come_back_in_order_from_any_checkpoint(fixture: Fixture) {
    fixture.publish(&numbered(0..50, 0)).await;
    let first = fixture.drain(Position::default()).await;
    assert_eq!(first.messages, numbered(0..50, 0));

    fixture.publish(&numbered(50..60, 0)).await;
    let checkpoint = serde_json::from_value(serde_json::to_value(first.next).unwrap()).unwrap();
    for _ in 0..2 {
        let rest = fixture.drain(checkpoint).await;
        assert_eq!((rest.messages, rest.gaps, rest.next.offset), (numbered(50..60, 0), vec![], 60));
    }
}

async fn a_reader_of_a_new_stream_waits_for_its_first_message(fixture: Fixture) {
    let mut reader = fixture.reader(Position::default());
    assert_eq!(drain(&mut *reader).await.messages, []);
    let messages = numbered(0..1, 0);
    let (delivery, ()) = tokio::join!(first_messages(&mut *reader), fixture.publish(&messages));
    assert_eq!((delivery.gap, &delivery.messages[0].message), (None, &messages[0]));

    let again = first_messages(&mut *fixture.reader(Position::default())).await;
    assert!(delivery.messages[0].published.is_some());
    assert_eq!(again.messages[0].published, delivery.messages[0].published);
}

async fn a_read_is_bounded_and_tells_the_lag(fixture: Fixture) {
    for message in numbered(0..10, 300 << 10) {
        fixture.publish(&[message]).await;
    }
    let delivery = first_messages(&mut *fixture.reader(Position::default())).await;
    assert!(delivery.messages.len() <= 4);
    assert!((6..20).contains(&delivery.lag), "{}", delivery.lag);

    let whole = fixture.drain(Position::default()).await;
    assert_eq!((whole.messages.len(), whole.gaps), (10, vec![]));
}

async fn a_reader_that_falls_behind_again_says_so(fixture: Fixture) {
    fixture.publish(&numbered(0..1, 0)).await;
    let mut reader = fixture.reader(Position::default());
    drain(&mut *reader).await;
    fixture.publish(&numbered(1..3, READ_BYTES)).await;
    assert!(first_messages(&mut *reader).await.lag > 0);
    assert_eq!(drain(&mut *reader).await.messages.len(), 1);
}

async fn what_trickles_in_while_a_reader_rests_is_not_handed_over_in_drops(fixture: Fixture) {
    fixture.publish(&numbered(0..1, 0)).await;
    let mut reader = fixture.reader(Position::default());
    drain(&mut *reader).await;
    for message in numbered(1..11, 0) {
        fixture.publish(&[message]).await;
    }
    let first = first_messages(&mut *reader).await;
    if first.messages.len() == 1 {
        let second = first_messages(&mut *reader).await;
        assert!(second.messages.len() > 1 || second.lag > 0, "the reader was told to rest again");
    }
}

async fn a_read_holds_a_bounded_number_of_small_messages(fixture: Fixture) {
    fixture.publish(&numbered(0..READ_MESSAGES + 1, 0)).await;
    assert!(first_messages(&mut *fixture.reader(Position::default())).await.messages.len() <= READ_MESSAGES);
}

async fn what_retention_removed_unread_is_counted(fixture: Fixture) {
    fixture.publish(&numbered(0..2, 0)).await;
    let checkpoint = fixture.drain(Position::default()).await.next;
    let mut end = 2;
    // RabbitMQ applies retention in the background.
    let drained = loop {
        fixture.publish(&numbered(end..end + 2, 1 << 20)).await;
        end += 2;
        let drained = fixture.drain(checkpoint).await;
        if drained.messages.len() < end - 2 {
            break drained;
        }
        assert!(end < 60, "retention removes nothing");
    };
    let first = end - drained.messages.len();
    assert!(matches!(drained.gaps[..], [Gap::Expired(lost), ..] if lost >= first as u64 - 2), "{:?}", drained.gaps);
    assert!(drained.messages == numbered(first..end, 1 << 20));
}

async fn a_stream_made_again_is_reported_and_read_from_its_start(fixture: Fixture) {
    fixture.publish(&numbered(0..5, 0)).await;
    let mut checkpoint = fixture.drain(Position::default()).await.next;
    for (generation, longer_then_shorter) in [(1, 100..108), (2, 200..202)] {
        fixture.delete().await;
        fixture.publish(&numbered(longer_then_shorter.clone(), 0)).await;
        let drained = fixture.drain(checkpoint).await;
        assert_eq!((drained.gaps, drained.messages), (vec![Gap::Recreated], numbered(longer_then_shorter, 0)));
        assert_eq!(drained.next.generation, generation);
        checkpoint = drained.next;
    }
}

async fn a_reader_outlives_the_deletion_of_its_stream(fixture: Fixture) {
    fixture.publish(&numbered(0..1, 0)).await;
    let mut reader = fixture.reader(Position::default());
    drain(&mut *reader).await;
    fixture.delete().await;
    fixture.publish(&numbered(7..9, 0)).await;
    let delivery = first_messages(&mut *reader).await;
    assert_eq!((delivery.next.generation, &delivery.messages[0].message), (1, &numbered(7..8, 0)[0]));
}

async fn a_message_over_the_limit_is_refused(fixture: Fixture) {
    let outcome = fixture.streams.writer(&fixture.name).publish(numbered(0..1, MAX_MESSAGE_BYTES + 1)).await;
    assert!(matches!(outcome, Err(StreamError::TooLarge(_))));
}

macro_rules! contract {
    ($($promise:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $promise() {
                super::$promise(super::Fixture::embedded()).await;
            })*
        }
        mod rabbitmq {
            $(#[tokio::test]
            #[ignore = "needs RabbitMQ: run tests/run"]
            async fn $promise() {
                super::$promise(super::Fixture::rabbitmq()).await;
            })*
        }
    };
}

contract!(
    messages_come_back_in_order_from_any_checkpoint,
    a_reader_of_a_new_stream_waits_for_its_first_message,
    a_read_is_bounded_and_tells_the_lag,
    a_reader_that_falls_behind_again_says_so,
    what_trickles_in_while_a_reader_rests_is_not_handed_over_in_drops,
    a_read_holds_a_bounded_number_of_small_messages,
    what_retention_removed_unread_is_counted,
    a_stream_made_again_is_reported_and_read_from_its_start,
    a_reader_outlives_the_deletion_of_its_stream,
    a_message_over_the_limit_is_refused,
);

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_gives_other_producers_lines_as_they_were_sent() {
    let fixture = Fixture::rabbitmq();
    fixture.publish(&[]).await;
    let lines: Vec<_> = (0..3000).map(|n| Message { content_type: None, body: format!("line {n}").into() }).collect();
    let channel = channel().await;
    channel.confirm_select(Default::default()).await.unwrap();
    for line in &lines {
        let (queue, options) = (fixture.name.as_str().into(), BasicPublishOptions::default());
        channel.basic_publish("".into(), queue, options, &line.body, BasicProperties::default()).await.unwrap();
    }
    channel.wait_for_confirms().await.unwrap();
    let drained = fixture.drain(Position::default()).await;
    assert!(drained.gaps.is_empty() && drained.messages == lines);
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_queue_that_is_no_stream_is_named_as_the_cause() {
    let fixture = Fixture::rabbitmq();
    let options = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
    channel().await.queue_declare(fixture.name.as_str().into(), options, FieldTable::default()).await.unwrap();
    let error = first_error(&mut *fixture.reader(Position::default())).await;
    assert!(error.to_string().contains("is not a stream"), "{error}");
}

/// A broker behind a relay that spoils each `~~~~` on its way there, since lapin sends no id but UTF-8.
async fn spoiling_broker() -> Broker {
    let (mut broker, front) = (broker(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (mut answers, mut server) = TcpStream::connect(broker.address()).await.unwrap().into_split();
    broker.uri.authority.port = front.local_addr().unwrap().port();
    tokio::spawn(async move {
        let (mut client, mut back) = front.accept().await.unwrap().0.into_split();
        tokio::spawn(async move { copy(&mut answers, &mut back).await });
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = client.read(&mut buffer).await {
            if let Some(at) = memchr::memmem::find(&buffer[..length], b"~~~~") {
                buffer[at] = 0xFF;
            }
            server.write_all(&buffer[..length]).await.ok();
        }
    });
    broker
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_message_that_breaks_every_connection_is_named_as_the_cause() {
    let fixture = Fixture::rabbitmq();
    fixture.publish(&numbered(0..1, 0)).await;
    let channel = spoiling_broker().await.connect().await.unwrap().create_channel().await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    let (queue, properties) = (fixture.name.as_str().into(), BasicProperties::default().with_message_id("~~~~".into()));
    channel.basic_publish("".into(), queue, Default::default(), b"line", properties).await.unwrap().await.unwrap();
    fixture.publish(&numbered(2..3, 0)).await;
    let error = first_error(&mut *fixture.reader(Position::default())).await;
    assert!(error.to_string().contains("not UTF-8"), "{error}");
}

#[test]
fn a_name_that_a_broker_would_refuse_is_refused_first() {
    assert!(check_name("shop-raw.v2").is_ok());
    for name in ["", "a b", "amq.x", &"x".repeat(201)] {
        assert!(check_name(name).is_err(), "{name}");
    }
}

#[test]
fn losses_in_any_number_of_streams_make_the_same_few_series() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        declare_metrics();
        let delivery = Delivery { gap: Some(Gap::Expired(5)), ..Delivery::empty(Position::default(), 0) };
        ["one", "other"].into_iter().for_each(|stream| delivery.report_gap(stream));
    });
    let text = recorder.handle().render();
    let mut series: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("hotseat_stream_")).collect();
    series.sort_unstable();
    assert_eq!(
        series,
        [r#"gaps_total{cause="expired"} 2"#, r#"gaps_total{cause="recreated"} 0"#, "lost_messages_total 10"]
    );
}
