//! What is particular to embedded streams.

use super::*;

#[tokio::test]
async fn a_stream_with_no_reader_fills_and_keeps_everything() {
    let fixture = Fixture::embedded();
    let (end, full) = fixture.fill(0).await;
    let advice = r#"add a task with `from.stream = "lines"`, or remove this one"#;
    assert_eq!(full.to_string(), format!("the stream `lines` is full, and no task reads it; {advice}"));
    assert!(fixture.drain(Position::default()).await.messages == numbered(0..end, 100_000));
}

#[tokio::test]
async fn a_position_in_a_deleted_stream_frees_nothing_in_the_new_one() {
    let fixture = Fixture::embedded();
    fixture.publish(&numbered(0..30, 0)).await;
    fixture.commit(&[fixture.drain(Position::default()).await.next]);
    fixture.delete().await;
    let (end, _) = fixture.fill(0).await;
    assert_eq!(fixture.streams.size(&fixture.name).await.unwrap().unwrap().messages, end as u64);
}

#[tokio::test]
async fn read_messages_stay_until_the_disk_needs_their_room() {
    let fixture = Fixture::embedded();
    fixture.publish(&numbered(0..20, 100_000)).await;
    fixture.commit(&[fixture.drain(Position::default()).await.next]);
    fixture.publish(&numbered(20..21, 100_000)).await;
    let size = async || fixture.streams.size(&fixture.name).await.unwrap().unwrap();
    assert_eq!(size().await, Size { messages: 21, bytes: Some(2_100_000) });

    let path = fixture.directory.path().join("streams.db");
    let streams = EmbeddedStreams::open(&path, RETAINED as i64, fixture.cluster.clone()).unwrap();
    streams.release_read_messages().await.unwrap();
    assert_eq!(size().await, Size { messages: 1, bytes: Some(100_000) });
    assert!(std::fs::metadata(path).unwrap().len() < 200_000);
}
