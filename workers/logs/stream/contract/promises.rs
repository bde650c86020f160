//! What every kind of stream promises.

use super::*;

async fn writers_wait_for_the_slowest_reader_which_then_misses_nothing(fixture: Fixture) {
    let (mut slow, mut first) = (Position::default(), 0);
    fixture.commit(&[slow]);
    // Three rounds are well past the stream's limit.
    for _ in 0..3 {
        let (end, full) = fixture.fill(first).await;
        assert!(end - first > 15, "only {} messages fitted", end - first);
        assert_eq!(full.to_string(), format!("the stream `{}` is full until etl/0 reads more of it", fixture.name));
        let drained = fixture.drain(slow).await;
        assert!(drained.gaps.is_empty() && drained.messages == numbered(first..end, 100_000));
        fixture.commit(&[drained.next, slow]);
        let (end, full) = fixture.fill(end).await;
        assert_eq!((end, &*full.slowest.unwrap().task), (first + drained.messages.len(), "etl/1"));
        (slow, first) = (drained.next, end);
        fixture.commit(&[slow]);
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
        // Embedded streams give up only what some task has read.
        if fixture.streams.is_embedded() {
            fixture.commit(&[fixture.drain(checkpoint).await.next]);
        }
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
    let outcome = fixture.streams.writer(&fixture.name).publish(numbered(0..1, MAX_MESSAGE_BYTES + 1), &|_| {}).await;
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
    writers_wait_for_the_slowest_reader_which_then_misses_nothing,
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
        ["one", "other"].into_iter().for_each(|stream| Gap::Expired(5).report(stream));
    });
    let text = recorder.handle().render();
    let mut series: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("hotseat_stream_")).collect();
    series.sort_unstable();
    assert_eq!(
        series,
        [
            "full_total 0",
            r#"gaps_total{cause="expired"} 2"#,
            r#"gaps_total{cause="recreated"} 0"#,
            r#"gaps_total{cause="truncated"} 0"#,
            "lost_messages_total 10"
        ]
    );
}
