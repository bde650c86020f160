//! The admin's end of the inbox.

use std::collections::{HashSet, VecDeque};

use futures_util::{FutureExt, future::try_join_all};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::scheduler::Scheduler;
use crate::{
    store::{Entry, Store, StoreError, Watch},
    workers::jobs::{
        inbox::Message,
        znodes::{INBOX, READS_AT_ONCE, to_json},
    },
};

/// An entry whose messages did not all fit one transaction, and how many of them are done.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InboxPosition {
    entry: String,
    messages: usize,
}

pub(super) struct InboxReader {
    /// Absent once the inbox may have changed.
    watch: Option<Watch>,
    /// The last listing. A lagging server can list an entry that has already been taken in.
    listed: HashSet<String>,
    /// Paths.
    unread: VecDeque<String>,
    entries: VecDeque<InboxEntry>,
    /// How many messages of a newer release were left in the inbox.
    pub(super) unknown: usize,
    progress: InboxPosition,
}

struct InboxEntry {
    path: String,
    messages: Vec<Message>,
    unknown: Vec<Box<RawValue>>,
}

impl InboxReader {
    pub(super) fn new(progress: InboxPosition) -> Self {
        Self {
            watch: None,
            listed: HashSet::new(),
            unread: VecDeque::new(),
            entries: VecDeque::new(),
            unknown: 0,
            progress,
        }
    }

    pub(super) async fn read(&mut self, store: &Store) -> Result<(), StoreError> {
        self.arrival().now_or_never();
        if self.watch.is_none() && self.is_drained() {
            let (names, watch) = store.watch_children(INBOX).await?;
            self.list(names);
            self.watch = Some(watch);
        }
        if self.entries.is_empty() && !self.unread.is_empty() {
            let paths: Vec<_> = self.unread.drain(..self.unread.len().min(READS_AT_ONCE)).collect();
            let mut entries = existing(store, &paths).await?;
            if entries.len() < paths.len() {
                // The listing may have come through another session, from a server that is further ahead.
                store.sync().await?;
                entries = existing(store, &paths).await?;
            }
            // Names follow the nodes' clocks. A kill must follow its trigger whatever they say.
            entries.sort_by_key(|(path, entry)| (*path != self.progress.entry, entry.created));
            self.entries.extend(entries.into_iter().map(|(path, entry)| {
                let read = Message::read_all(&entry.data)
                    .inspect_err(|error| tracing::warn!(path, %error, "dropping a bad znode"));
                let (messages, unknown) = read.unwrap_or_default();
                InboxEntry { path, messages, unknown }
            }));
        }
        Ok(())
    }

    fn list(&mut self, names: Vec<String>) {
        let fresh = names.iter().filter(|name| !self.listed.contains(*name));
        self.unread = fresh.map(|name| format!("{INBOX}/{name}")).collect();
        // The entry that was begun goes first, or another would take its place in `progress` and it would begin again.
        self.unread.make_contiguous().sort_by_key(|path| *path != self.progress.entry);
        self.listed = names.into_iter().collect();
    }

    /// Hands over as much as fits the scheduler's next transaction.
    pub(super) fn feed(&mut self, scheduler: &mut Scheduler) {
        while let Some(InboxEntry { path, messages, unknown }) = self.entries.front() {
            let done = if self.progress.entry == *path { self.progress.messages } else { 0 };
            for (place, message) in messages.iter().enumerate().skip(done) {
                if !(scheduler.has_room() && scheduler.apply_message(message)) {
                    self.progress = InboxPosition { entry: path.clone(), messages: place };
                    return;
                }
            }
            self.unknown += unknown.len();
            scheduler.consume(path, (!unknown.is_empty()).then(|| to_json(unknown)));
            if self.progress.entry == *path {
                self.progress = InboxPosition::default();
            }
            self.entries.pop_front();
        }
    }

    pub(super) fn progress(&self) -> InboxPosition {
        self.progress.clone()
    }

    /// Whether everything in the last listing has been taken in.
    pub(super) fn is_drained(&self) -> bool {
        self.unread.is_empty() && self.entries.is_empty()
    }

    /// Resolves when the inbox should be listed again.
    pub(super) async fn arrival(&mut self) {
        if let Some(watch) = &mut self.watch {
            watch.await;
        }
        self.watch = None;
    }
}

async fn existing(store: &Store, paths: &[String]) -> Result<Vec<(String, Entry)>, StoreError> {
    let entries = try_join_all(paths.iter().map(|path| store.get(path))).await?;
    Ok(paths.iter().zip(entries).filter_map(|(path, entry)| Some((path.clone(), entry?))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_that_the_last_admin_began_is_read_first() {
        let entry = format!("{INBOX}/999");
        let mut inbox = InboxReader::new(InboxPosition { entry: entry.clone(), messages: 3 });
        inbox.list((100..=999).map(|name| name.to_string()).collect());
        assert_eq!((&inbox.unread[0], &inbox.unread[1]), (&entry, &format!("{INBOX}/100")));
    }
}
