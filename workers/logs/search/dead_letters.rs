//! Making and paging dead letters, whichever back end keeps them.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workers::logs::event::{DeadLetter, decode};

pub(super) const MAX_REASONS: usize = 100;
const MAX_REASON_BYTES: usize = 500;
pub(super) const PAGE_LETTERS: usize = 500;
const PAGE_BYTES: usize = 4 << 20;

/// How many dead letters have one cause.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Reason {
    pub reason: String,
    pub count: u64,
}

/// Some dead letters. It may hold fewer than were asked for; only an empty one means that there are no more.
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

    /// Whether a limit ended it, so that more may follow at once.
    pub fn is_full(&self) -> bool {
        self.letters.len() >= PAGE_LETTERS || self.bytes >= PAGE_BYTES
    }

    /// Where the next page begins.
    pub fn cursor(&self) -> Option<String> {
        self.letters.last().map(DeadLetter::cursor)
    }
}

impl DeadLetter {
    /// Text that sorts as letters do: by time, then by their place in the source.
    pub(super) fn cursor(&self) -> String {
        let (time, id) = (self.read_at.as_millisecond().cast_unsigned() ^ (1 << 63), self.id);
        format!("{time:016x}{:016x}{:016x}{:08x}", id.source, id.position, id.ordinal)
    }

    /// The source in a [cursor](Self::cursor), as it is spelt in an id.
    pub(super) fn source_in(cursor: &str) -> &str {
        cursor.get(16..32).unwrap_or_default()
    }

    /// A copy of everything but the text, which may be long.
    pub(super) fn without_text(&self) -> Self {
        let (host, file, reason) = (self.host.clone(), self.file.clone(), self.reason.clone());
        Self { raw: Vec::new(), host, file, reason, zone: self.zone.clone(), added: self.added.clone(), ..*self }
    }

    /// Its text, given the charset of its log type.
    pub(super) fn text(&self, charset: &'static Encoding) -> Cow<'_, str> {
        decode(if self.decoded { UTF_8 } else { charset }, &self.raw)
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
