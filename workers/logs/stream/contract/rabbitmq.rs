//! What is particular to RabbitMQ.

use lapin::BasicProperties;
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};

use super::*;

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_gives_other_producers_lines_as_they_were_sent() {
    let fixture = Fixture::rabbitmq();
    fixture.streams.writer(&fixture.name).make_room().await.unwrap();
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
    assert!(fixture.streams.delete(&fixture.name).await.is_err());
    assert!(fixture.streams.size(&fixture.name).await.unwrap().is_some());
}

/// The broker, behind a relay for one connection that shows `tap` what the client sends.
async fn tapped_broker(mut tap: impl FnMut(&mut [u8]) + Send + 'static) -> Brokers {
    let (mut broker, front) = (brokers(RETAINED), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (mut answers, mut server) = TcpStream::connect(broker.preferred().address()).await.unwrap().into_split();
    broker.uris[0].authority.port = front.local_addr().unwrap().port();
    tokio::spawn(async move {
        let (mut client, mut back) = front.accept().await.unwrap().0.into_split();
        tokio::spawn(async move { copy(&mut answers, &mut back).await });
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = client.read(&mut buffer).await {
            tap(&mut buffer[..length]);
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
    // lapin sends no id but UTF-8, so it is spoilt on its way.
    let spoil = |sent: &mut [u8]| memchr::memmem::find(sent, b"~~~~").into_iter().for_each(|at| sent[at] = 0xFF);
    let channel = tapped_broker(spoil).await.preferred().connect().await.unwrap().create_channel().await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    let (queue, properties) = (fixture.name.as_str().into(), BasicProperties::default().with_message_id("~~~~".into()));
    channel.basic_publish("".into(), queue, Default::default(), b"line", properties).await.unwrap().await.unwrap();
    fixture.publish(&numbered(2..3, 0)).await;
    let error = first_error(&mut *fixture.reader(Position::default())).await;
    assert!(error.to_string().contains("not UTF-8"), "{error}");
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_makes_a_stream_of_more_than_ten_of_its_largest_segments() {
    let fixture = Fixture::rabbitmq().with_brokers(brokers(50_000_000_000));
    fixture.publish(&numbered(0..1, 0)).await;
    fixture.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_writer_keeps_to_the_limit_that_the_stream_was_made_with() {
    let fixture = Fixture::rabbitmq();
    fixture.publish(&numbered(0..1, 0)).await;
    let fixture = fixture.with_brokers(brokers(100 * RETAINED));
    fixture.commit(&[Position::default()]);
    assert!(fixture.fill(1).await.0 < 40);
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_writer_is_not_held_back_by_bytes_that_were_reserved_and_never_published() {
    let fixture = Fixture::rabbitmq();
    fixture.publish(&numbered(0..1, 0)).await;
    fixture.commit(&[fixture.drain(Position::default()).await.next]);
    *fixture.cluster.count.lock() += RETAINED;
    let mut writer = fixture.streams.writer(&fixture.name);
    timeout(DEADLINE, writer.publish(numbered(1..2, 0), &|_| {})).await.expect("it goes on").unwrap();
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_stream_that_lost_its_newest_messages_is_not_read_again_from_its_start() {
    let fixture = Fixture::rabbitmq();
    fixture.publish(&numbered(0..5, 0)).await;
    // The checkpoint of a reader that a few seconds later read three more messages, which the broker then lost.
    let (read, now) = (fixture.drain(Position::default()).await.next, || Timestamp::now().as_second());
    let power_cut = now() + 1;
    let checkpoint = Position { offset: 8, read_at: Some(power_cut + 2), ..read };
    while now() < power_cut {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    // Shorter than before, and then longer.
    for (new, all_new) in [(100..102, 100..102), (102..110, 100..110)] {
        fixture.publish(&numbered(new, 0)).await;
        let drained = fixture.drain(checkpoint).await;
        assert_eq!((drained.gaps, drained.messages), (vec![Gap::Truncated], numbered(all_new, 0)));
        assert_eq!(drained.next.generation, 1, "the new messages need new ids");
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_reader_of_a_quiet_stream_leaves_no_delivery_unacknowledged() {
    const BASIC_ACK: &[u8] = &[0, 0, 0, 13, 0, 60, 0, 80];
    let (fixture, (sent, mut acks)) = (Fixture::rabbitmq(), tokio::sync::watch::channel(0));
    fixture.publish(&numbered(0..1, 0)).await;
    let count =
        move |bytes: &mut [u8]| sent.send_modify(|acks| *acks += memchr::memmem::find_iter(bytes, BASIC_ACK).count());
    let fixture = fixture.with_brokers(tapped_broker(count).await);
    let mut reader = fixture.reader(Position::default());
    drain(&mut *reader).await;
    // The message is delivered twice: to find the stream's end, and to be read.
    timeout(DEADLINE, acks.wait_for(|acks| *acks == 2)).await.expect("both are acknowledged").unwrap();
}

impl Fixture {
    async fn until_the_broker_has_counted(&self) {
        let counted = async {
            while self.streams.size(&self.name).await.unwrap().unwrap().messages == 0 {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        timeout(DEADLINE, counted).await.expect("the broker counts the messages");
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_backlog_that_the_previous_release_wrote_holds_writers_back() {
    let (fixture, channel) = (Fixture::rabbitmq(), channel().await);
    fixture.streams.writer(&fixture.name).make_room().await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    for message in numbered(0..3, 1_000_000) {
        let (queue, unstamped) =
            (fixture.name.as_str().into(), BasicProperties::default().with_app_id("hotseat".into()));
        let sent = channel.basic_publish("".into(), queue, Default::default(), &message.body, unstamped);
        sent.await.unwrap().await.unwrap();
    }
    fixture.until_the_broker_has_counted().await;
    fixture.commit(&[Position::default()]);
    assert_eq!(fixture.fill(3).await.0, 3);
    fixture.commit(&[fixture.drain(Position::default()).await.next]);
    assert!(fixture.fill(3).await.0 > 15);
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_reader_of_the_previous_release_holds_writers_back_only_while_it_is_behind() {
    let (fixture, mut position, mut unread) = (Fixture::rabbitmq(), Position::default(), 0..1);
    fixture.publish(&numbered(0..1, 100_000)).await;
    fixture.until_the_broker_has_counted().await;
    for _ in 0..3 {
        let drained = fixture.drain(position).await;
        assert!(drained.gaps.is_empty() && drained.messages == numbered(unread.clone(), 100_000));
        position = Position { stamp: None, ..drained.next };
        fixture.commit(&[position]);
        unread = unread.end..fixture.fill(unread.end).await.0;
        assert!((15..35).contains(&unread.len()), "{unread:?} fitted");
    }
}
