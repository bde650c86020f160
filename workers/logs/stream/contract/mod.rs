//! Tests of both kinds of stream, and what they share.

mod embedded;
mod promises;
mod rabbitmq;

use std::collections::BTreeMap;
use std::sync::Arc;

use lapin::Channel;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::timeout;

use super::*;
use crate::workers::logs::stream::embedded::EmbeddedStreams;
use crate::workers::logs::stream::rabbitmq::{Brokers, ByteCounts, RabbitMqStreams};

const DEADLINE: Duration = Duration::from_secs(90);
const RETAINED: u64 = 4 << 20;

/// A back end, and the name of a stream that no other test uses.
struct Fixture {
    streams: Arc<dyn Streams>,
    name: String,
    cluster: Arc<Cluster>,
    directory: TempDir,
}

/// What the store would hold on one stream.
#[derive(Default)]
struct Cluster {
    readers: Mutex<Vec<ReadingTask>>,
    count: Mutex<u64>,
}

#[async_trait]
impl Topology for Cluster {
    fn streams(&self) -> BTreeMap<String, StreamTasks> {
        BTreeMap::new()
    }

    async fn readers(&self, _: &str) -> Result<Vec<ReadingTask>, StoreError> {
        Ok(self.readers.lock().clone())
    }
}

#[async_trait]
impl ByteCounts for Cluster {
    async fn streams(&self) -> Result<Vec<String>, StoreError> {
        Ok(Vec::new())
    }

    async fn get(&self, _: &str) -> Result<u64, StoreError> {
        Ok(*self.count.lock())
    }

    async fn raise(&self, _: &str, from: u64, to: u64) -> Result<bool, StoreError> {
        let mut count = self.count.lock();
        Ok((*count == from).then(|| *count = to).is_some())
    }

    async fn remove(&self, _: &str) -> Result<(), StoreError> {
        *self.count.lock() = 0;
        Ok(())
    }
}

fn brokers(max_bytes: u64) -> Brokers {
    let uris = vec![std::env::var("TEST_RABBITMQ").expect("TEST_RABBITMQ").parse().unwrap()];
    Brokers {
        uris,
        reread_uri: Box::new(|_| None),
        ca_certificates: None,
        prefix: String::new(),
        max_bytes,
        preferred: 0.into(),
    }
}

async fn channel() -> Channel {
    brokers(RETAINED).preferred().connect().await.unwrap().create_channel().await.unwrap()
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
        let (directory, cluster) = (tempfile::tempdir().unwrap(), Arc::<Cluster>::default());
        let streams = EmbeddedStreams::open(&directory.path().join("streams.db"), RETAINED as i64, cluster.clone());
        Self { streams: Arc::new(streams.unwrap()), name: "lines".into(), cluster, directory }
    }

    fn rabbitmq() -> Self {
        Self { name: format!("contract-{:x}", fastrand::u64(..)), ..Self::embedded() }.with_brokers(brokers(RETAINED))
    }

    fn with_brokers(self, brokers: Brokers) -> Self {
        let (topology, counts) = (self.cluster.clone(), self.cluster.clone());
        Self { streams: Arc::new(RabbitMqStreams { brokers: brokers.into(), topology, counts }), ..self }
    }

    async fn publish(&self, messages: &[Message]) {
        let mut writer = self.streams.writer(&self.name);
        writer.make_room().await.unwrap();
        writer.publish(messages.to_vec(), &|full| panic!("{full}")).await.unwrap();
    }

    /// Makes these the stream's readers, named `etl/0` and so on.
    fn commit(&self, positions: &[Position]) {
        let reader = |(index, &position)| ReadingTask { task: format!("etl/{index}"), paused: false, position };
        *self.cluster.readers.lock() = positions.iter().enumerate().map(reader).collect();
    }

    /// Publishes messages of 100 kB from two writers, numbered from `first`, until the stream is full.
    async fn fill(&self, first: usize) -> (usize, Full) {
        let mut writers = [self.streams.writer(&self.name), self.streams.writer(&self.name)];
        for next in first..first + 100 {
            if let Some(full) = writers[next % 2].make_room().await.unwrap() {
                return (next, full);
            }
            writers[next % 2].publish(numbered(next..next + 1, 100_000), &|full| panic!("{full}")).await.unwrap();
        }
        panic!("the stream never fills");
    }

    fn reader(&self, position: Position) -> Box<dyn StreamReader> {
        self.streams.reader(&self.name, position)
    }

    async fn drain(&self, position: Position) -> Drained {
        drain(&mut *self.reader(position)).await
    }

    async fn delete(&self) {
        assert!(self.streams.delete(&self.name).await.unwrap());
        assert_eq!(self.streams.size(&self.name).await.unwrap(), None);
    }
}
