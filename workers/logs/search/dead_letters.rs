//! Making, paging and replaying dead letters, whichever back end keeps them.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Mapping, Search, SearchError};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::event::{Batch, DeadLetter, Event};
use crate::workers::logs::parse::MAX_PARSED_BYTES;

pub(super) const MAX_REASONS: usize = 100;
const MAX_REASON_BYTES: usize = 500;
const PAGE_LETTERS: usize = 500;
const PAGE_BYTES: usize = 4 << 20;

/// How many dead letters have one [cause](DeadLetter::cause).
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reason {
    pub reason: String,
    pub count: u64,
}

/// Dead letters, newest first. It may hold fewer than were asked for; only an empty one means that there are no more.
#[derive(Debug, Default)]
pub(crate) struct Page {
    pub letters: Vec<DeadLetter>,
    bytes: usize,
}

impl Page {
    /// The most letters that one page holds.
    pub fn clamp(limit: usize) -> usize {
        limit.min(PAGE_LETTERS)
    }

    /// Adds a letter, and says whether there is room for another.
    pub fn push(&mut self, letter: DeadLetter) -> bool {
        self.bytes += letter.raw.len();
        self.letters.push(letter);
        self.bytes < PAGE_BYTES
    }

    /// Where the next page begins.
    pub fn cursor(&self) -> Option<String> {
        self.letters.last().map(DeadLetter::cursor)
    }
}

impl DeadLetter {
    /// The letter for an event that the index would not take.
    pub(super) fn rejected(event: &Event, json: &[u8], reason: &str) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Origin {
            #[serde(rename = "@raw")]
            raw: Option<String>,
            #[serde(rename = "@host")]
            host: String,
            #[serde(rename = "@file")]
            file: String,
            #[serde(rename = "@truncated")]
            truncated: bool,
        }
        // Where not even that much can be read, the object itself is what must not be lost.
        let Origin { raw, host, file, truncated } = serde_json::from_slice(json).unwrap_or_default();
        let raw = raw.map_or_else(|| json.to_vec(), String::into_bytes);
        let reason = format!("rejected by the index: {reason}");
        Self {
            id: event.id,
            read_at: event.timestamp,
            raw,
            decoded: true,
            truncated,
            host,
            file,
            zone: Default::default(),
            added: Default::default(),
            reason,
        }
    }

    /// Text that sorts as letters do: by time, then by their place in the source.
    pub(super) fn cursor(&self) -> String {
        let (time, id) = (self.read_at.as_millisecond().cast_unsigned() ^ (1 << 63), self.id);
        format!("{time:016x}{:016x}{:016x}{:08x}", id.source, id.position, id.ordinal)
    }

    /// The reason without its details.
    pub(super) fn cause(&self) -> &str {
        self.short_reason().split(": ").next().unwrap_or_default()
    }

    /// The reason as it is stored.
    pub(super) fn short_reason(&self) -> &str {
        &self.reason[..self.reason.floor_char_boundary(MAX_REASON_BYTES)]
    }
}

/// What came of replaying one page.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Replayed {
    /// Letters that became events, or that the log type now drops on purpose.
    pub replayed: usize,
    /// Letters that are dead still.
    pub failed: usize,
    /// Where the next page begins, unless this was the end.
    pub next: Option<String>,
}

/// Sends the page of letters that follows `after` through `reparse`, and removes those that became events.
///
/// An event has its letter's id and is durable before the letter goes, so an interrupted or repeated replay neither
/// loses nor doubles anything.
pub(super) async fn replay(
    search: &dyn Search,
    mapping: &Mapping,
    after: Option<&str>,
    mut reparse: impl FnMut(&DeadLetter, &mut Batch) + Send + 'static,
) -> Result<Replayed, SearchError> {
    let page = search.dead_letters(&mapping.log_type, after, PAGE_LETTERS).await?;
    let (mut letters, batch) = blocking(move || {
        let (mut letters, mut batch) = (page.letters, Batch::default());
        // The page ends early if its letters make too much to hold at once.
        letters.retain(|letter| (batch.json.len() <= MAX_PARSED_BYTES).then(|| reparse(letter, &mut batch)).is_some());
        (letters, batch)
    })
    .await;
    let next = letters.last().map(DeadLetter::cursor);

    let unparsed: HashSet<_> = batch.dead_letters.iter().map(|letter| letter.id).collect();
    let mut writer = search.writer(mapping.clone());
    let rejected: HashMap<_, _> = writer.add(batch).await?.into_iter().map(|new| (new.id, new.reason)).collect();
    // The index made these anew from their events. They get back their bytes, and their place among the pages.
    let restore = |old: &DeadLetter| Some(DeadLetter { reason: rejected.get(&old.id)?.clone(), ..old.clone() });
    writer.add(Batch { dead_letters: letters.iter().filter_map(restore).collect(), ..Batch::default() }).await?;
    writer.flush().await?;

    let tried = letters.len();
    letters.retain(|letter| !unparsed.contains(&letter.id) && !rejected.contains_key(&letter.id));
    search.remove_dead_letters(&mapping.log_type, &letters).await?;
    Ok(Replayed { replayed: letters.len(), failed: tried - letters.len(), next })
}
