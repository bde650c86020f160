//! Publishing no faster than the stream's readers commit, so that retention removes only what they have read.

use std::cmp::Reverse;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::publisher::{Publisher, stored_bytes};
use super::quota::{Quota, Usage};
use crate::Backoff;
use crate::workers::logs::stream::{Full, Message, OnFull, StreamError, StreamWriter, check_sizes};

/// What is sent before waiting for confirms. The broker may write it as one chunk, by which a segment overshoots.
const SEND_BYTES: u64 = 1 << 20;

/// How long a reader must stand still before the writer asks the broker whether it has anything left to read.
const STANDSTILL: Duration = Duration::from_secs(3);

pub(super) struct Writer {
    publisher: Publisher,
    quota: Quota,
    /// The offset of the reader that was last in the way, and since when it has been there. `None` once it is known
    /// to have unread messages.
    standstill: (u64, Option<Instant>),
    /// Whether the readers were found to be at the end, since this writer last published.
    all_read: bool,
}

impl Writer {
    pub fn new(publisher: Publisher, quota: Quota) -> Self {
        Self { publisher, quota, standstill: (u64::MAX, None), all_read: false }
    }

    async fn usage(&mut self) -> Result<Usage, StreamError> {
        let mut usage = self.quota.usage(self.publisher.max_bytes().await?).await?;
        for (reader, unread) in usage.readers.iter_mut().filter(|(reader, _)| reader.position.stamp.is_none()) {
            *unread = self.publisher.unread_from(reader.position.offset, usage.count).await?;
        }
        usage.readers.sort_by_key(|(reader, unread)| (Reverse(*unread), !reader.paused));
        Ok(usage)
    }

    /// Why `bytes` more may not be published, if they may not.
    async fn check(&mut self, usage: &Usage, bytes: u64) -> Result<Option<Full>, StreamError> {
        let Some(slowest) = usage.endangered_by(bytes).next().filter(|_| !self.all_read) else { return Ok(None) };
        // The count also covers ranges that writers reserved and never used, which no reader can pass. So a reader
        // that is in fact at the end is in nobody's way.
        let offset = slowest.position.offset;
        if self.standstill.0 != offset {
            self.standstill = (offset, Some(Instant::now()));
        }
        let are_level = usage.endangered_by(bytes).all(|reader| reader.position.offset == offset);
        if are_level && self.standstill.1.is_some_and(|since| since.elapsed() > STANDSTILL) {
            self.all_read = self.publisher.ends_at(offset).await?;
            self.standstill.1 = None;
        }
        Ok((!self.all_read).then(|| Full::found(&self.quota.stream, Some(slowest.clone()))))
    }

    /// Waits until `bytes` may be published, and returns the count before them.
    async fn reserve(&mut self, bytes: u64, on_full: OnFull<'_>) -> Result<u64, StreamError> {
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(2));
        loop {
            if let Some(stamp) = self.quota.take(bytes) {
                return Ok(stamp);
            }
            let usage = self.usage().await?;
            if let Some(full) = self.check(&usage, bytes).await? {
                on_full(&full);
                backoff.wait().await;
            } else {
                self.quota.reserve(&usage, bytes, &mut backoff).await?;
            }
        }
    }
}

#[async_trait]
impl StreamWriter for Writer {
    async fn make_room(&mut self) -> Result<Option<Full>, StreamError> {
        if self.quota.has_headroom {
            return Ok(None);
        }
        let usage = self.usage().await?;
        self.check(&usage, usage.headroom()).await
    }

    async fn publish(&mut self, messages: Vec<Message>, on_full: OnFull<'_>) -> Result<(), StreamError> {
        check_sizes(&messages)?;
        let mut rest = &messages[..];
        while !rest.is_empty() {
            let (mut count, mut bytes) = (0, 0);
            while count < rest.len() && bytes < SEND_BYTES {
                bytes += stored_bytes(&rest[count]);
                count += 1;
            }
            let stamp = self.reserve(bytes, on_full).await?;
            (self.all_read, self.standstill.0) = (false, u64::MAX);
            self.publisher.send(&rest[..count], stamp).await?;
            rest = &rest[count..];
        }
        Ok(())
    }
}
