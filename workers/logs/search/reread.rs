//! Removes the dead letter of a line that is read again and now parses, so that the line counts once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;

use super::mapping::RAW;
use super::{IndexWriter, Mapping, Search, SearchError};
use crate::workers::logs::event::{Batch, DeadLetter, EventId};

/// How many sources a writer remembers.
const MOST_SOURCES: usize = 200_000;

/// The last position at which each source had something stored when a writer first met it.
///
/// Only what lies at or before that can be a second reading, so new lines cost no look-up.
#[derive(Default)]
pub(super) struct LastPositions(HashMap<u64, Option<u64>>);

impl LastPositions {
    /// The sources that are yet to be looked up. An id that a sender chose has no position.
    pub fn unknown(&mut self, ids: impl Iterator<Item = EventId>) -> Vec<u64> {
        if self.0.len() > MOST_SOURCES {
            self.0.clear();
        }
        let mut sources = Vec::from_iter(ids.filter(|id| !id.is_from_sender()).map(|id| id.source));
        sources.dedup();
        BTreeSet::from_iter(sources).into_iter().filter(|source| !self.0.contains_key(source)).collect()
    }

    pub fn learn(&mut self, sources: &[u64], found: &HashMap<u64, u64>) {
        self.0.extend(sources.iter().map(|source| (*source, found.get(source).copied())));
    }

    pub fn may_be_stored(&self, id: EventId) -> bool {
        self.0.get(&id.source).is_some_and(|last| *last >= Some(id.position))
    }
}

/// A task's writer. A replay removes its letters itself, in an order of its own.
pub(crate) struct TaskWriter {
    search: Arc<dyn Search>,
    mapping: Mapping,
    writer: Box<dyn IndexWriter>,
    last_letters: LastPositions,
    /// Letters whose text is in an event that is not durable yet.
    superseded: BTreeMap<EventId, DeadLetter>,
}

fn ids(batch: &Batch) -> impl Iterator<Item = EventId> {
    batch.table.rows.iter().map(|row| row.id).chain(batch.events.iter().map(|event| event.id))
}

/// The raw text of the events that are `wanted`.
fn texts(batch: &Batch, wanted: impl Fn(&EventId) -> bool) -> Vec<(EventId, String)> {
    let typed = batch.table.rows.iter().filter(|row| wanted(&row.id)).map(|row| (row.id, batch.table.raw(row).into()));
    let json = batch.events.iter().filter(|event| wanted(&event.id)).filter_map(|event| {
        let object: serde_json::Value = serde_json::from_slice(&batch.json[event.json.clone()]).ok()?;
        Some((event.id, object[RAW].as_str()?.to_owned()))
    });
    typed.chain(json).collect()
}

/// The text from each later line of an event on, with the id that the line has in a file with LF or CRLF endings.
fn later_lines(id: EventId, text: &str) -> impl Iterator<Item = (EventId, &str)> {
    memchr::memchr_iter(b'\n', text.as_bytes()).zip(1..).flat_map(move |(end, breaks)| {
        let at = |returns: u64| EventId { position: id.position.wrapping_add(end as u64 + 1 + returns), ..id };
        [(at(0), &text[end + 1..]), (at(breaks), &text[end + 1..])]
    })
}

impl TaskWriter {
    pub fn new(search: Arc<dyn Search>, mapping: Mapping) -> Self {
        let (last_letters, superseded) = Default::default();
        Self { writer: search.writer(mapping.clone()), search, mapping, last_letters, superseded }
    }

    async fn letters_with(&mut self, ids: Vec<EventId>) -> Result<Vec<DeadLetter>, SearchError> {
        if ids.is_empty() { Ok(Vec::new()) } else { self.search.dead_letters_with(&self.mapping.log_type, ids).await }
    }

    async fn find_superseded(&mut self, batch: &Batch) -> Result<(), SearchError> {
        let sources = self.last_letters.unknown(ids(batch));
        if !sources.is_empty() {
            let found = self.search.last_dead_letters(&self.mapping.log_type, &sources).await?;
            self.last_letters.learn(&sources, &found);
        }
        let candidates = ids(batch).filter(|id| self.last_letters.may_be_stored(*id)).collect();
        let first_lines = self.letters_with(candidates).await?;
        if first_lines.is_empty() {
            return Ok(());
        }
        self.superseded.extend(first_lines.into_iter().map(|letter| (letter.id, letter)));
        // An event may join lines that each were a letter.
        let texts = texts(batch, |id| self.superseded.contains_key(id));
        let lines = HashMap::<_, _>::from_iter(texts.iter().flat_map(|(id, text)| later_lines(*id, text)));
        let mut joined = self.letters_with(lines.keys().copied().collect()).await?;
        joined.retain(|letter| lines[&letter.id].starts_with(&*letter.text(self.mapping.charset)));
        self.superseded.extend(joined.into_iter().map(|letter| (letter.id, letter)));
        Ok(())
    }
}

#[async_trait]
impl IndexWriter for TaskWriter {
    fn takes_tables(&self) -> bool {
        self.writer.takes_tables()
    }

    fn notes(&self) -> Vec<String> {
        self.writer.notes()
    }

    async fn add(&mut self, batch: Batch) -> Result<Vec<DeadLetter>, SearchError> {
        self.find_superseded(&batch).await?;
        batch.dead_letters.iter().for_each(|letter| drop(self.superseded.remove(&letter.id)));
        let rejected = self.writer.add(batch).await?;
        rejected.iter().for_each(|letter| drop(self.superseded.remove(&letter.id)));
        Ok(rejected)
    }

    /// After a crash between the two steps, the lines are read once more and their letters go then.
    async fn flush(&mut self) -> Result<(), SearchError> {
        self.writer.flush().await?;
        // Later lines go first, since they are found only through the letter of the first.
        let letters = Vec::from_iter(std::mem::take(&mut self.superseded).into_values().rev());
        if letters.is_empty() {
            Ok(())
        } else {
            self.search.remove_dead_letters(&self.mapping.log_type, &letters).await
        }
    }
}
