//! Replaying dead letters: cutting and joining them again by the corrected log type, and parsing the result.

use std::collections::{HashMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::find::Target;
use super::query::Query;
use super::reframe::{Cutter, Text, clean_cuts, frame, is_whole, leave_last_event};
use super::{Mapping, Search, SearchError};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::event::{Batch, DeadLetter, EventId, STREAM_FIELD};
use crate::workers::logs::frame::Framing;
use crate::workers::logs::parse::MAX_PARSED_BYTES;

/// How many bytes of line breaks may lie between two letters that were neighbours in their file.
const WIDEST_GAP: u64 = 4;
/// How much shorter a mask may have made a letter.
const MOST_MASKED: u64 = 4096;
/// How many lines of a file are looked up at a time.
const LINES_AT_ONCE: usize = 500;

/// The result of replaying one page. Each count is of texts as the log type now cuts them.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Replayed {
    /// Texts that became events.
    pub replayed: usize,
    /// Texts that the log type now drops on purpose.
    #[serde(default)]
    pub dropped: usize,
    /// Letters that are dead still.
    pub failed: usize,
    /// Where the next page begins, unless this was the end.
    pub next: Option<String>,
}

/// Replays the page of letters that follows `after` in file order.
///
/// An event has the id of its first line and is durable before its letters go, so an interrupted or repeated replay
/// neither loses nor doubles anything.
pub(super) async fn replay(
    search: &dyn Search,
    mapping: &Mapping,
    after: Option<&str>,
    framing: Framing,
    mut reparse: impl FnMut(&DeadLetter, &mut Batch) + Send + 'static,
) -> Result<Replayed, SearchError> {
    let page = search.dead_letters_in_file_order(&mapping.log_type, after).await?;
    let neighbours =
        if framing.joins_lines() { neighbours(search, mapping, &page.letters).await? } else { HashSet::new() };
    let (mut letters, texts, unparsed, mut batch) = blocking(move || {
        let (is_full, mut letters) = (page.is_full(), page.letters);
        let mut texts = frame(&letters, &neighbours, &framing);
        if is_full {
            leave_last_event(&mut letters, &mut texts);
        }
        let mut batch = Batch::default();
        // The page ends early if its texts make too much to hold at once.
        let has_room = |(text, may_end): &(&Text, bool)| {
            (batch.json.len() <= MAX_PARSED_BYTES || !may_end).then(|| reparse(&text.letter, &mut batch)).is_some()
        };
        let parsed = texts.iter().zip(clean_cuts(&texts)).take_while(has_room).count();
        let unparsed = texts.split_off(parsed);
        (letters, texts, unparsed, batch)
    })
    .await;

    let parsed: HashSet<_> = batch.events.iter().map(|event| event.id.position).collect();
    let mut failures = std::mem::take(&mut batch.dead_letters);
    let mut writer = search.writer(mapping.clone());
    failures.extend(writer.add(batch).await?);
    let reasons: HashMap<_, _> = failures.iter().map(|letter| (letter.id.position, &letter.reason)).collect();
    // A letter that was parsed in part leaves its rest as a letter, where the next page begins.
    let rest = unparsed.first().map(|text| text.parts[0].clone()).and_then(|(number, bytes)| {
        let rest = (bytes.start > 0)
            .then(|| Cutter::new(&letters[number]).piece(bytes.start, letters[number].raw[bytes.start..].to_vec()));
        letters[number].raw.truncate(bytes.start);
        letters.truncate(number + usize::from(rest.is_some()));
        rest
    });
    let mut still_dead = still_dead(&letters, &texts, &reasons);

    let passed = texts.iter().map(|text| text.letter.id.position).filter(|position| !reasons.contains_key(position));
    let (replayed, dropped): (Vec<_>, Vec<_>) = passed.partition(|position| parsed.contains(position));
    let next = letters.iter().chain(&still_dead).map(DeadLetter::cursor).max();
    let outcome = Replayed { replayed: replayed.len(), dropped: dropped.len(), failed: still_dead.len(), next };

    still_dead.extend(rest);

    // A letter is replaced or removed only once all of its text is durable elsewhere.
    let (old, kept) = (ids(&letters), ids(&still_dead));
    let replacements = still_dead.extract_if(.., |letter| old.contains(&letter.id)).collect();
    for dead_letters in [still_dead, replacements] {
        writer.add(Batch { dead_letters, ..Batch::default() }).await?;
        writer.flush().await?;
    }
    // Later lines go first: left alone by a crash, they would be replayed as events of their own.
    let done: Vec<_> = letters.into_iter().rev().filter(|letter| !kept.contains(&letter.id)).collect();
    search.remove_dead_letters(&mapping.log_type, &done).await?;
    Ok(outcome)
}

fn ids(letters: &[DeadLetter]) -> HashSet<EventId> {
    letters.iter().map(|letter| letter.id).collect()
}

/// The pairs of letters that follow one another in their file.
///
/// Their positions usually show it. But a mask or UTF-16 makes a letter's length differ from the file's, so where they
/// are only near, the index is asked whether any line lies between them.
pub(crate) async fn neighbours(
    search: &dyn Search,
    mapping: &Mapping,
    letters: &[DeadLetter],
) -> Result<HashSet<(EventId, EventId)>, SearchError> {
    let target = Target { mapping: mapping.clone().into(), query: Query::everything() };
    let (mut neighbours, mut lines) = (HashSet::new(), Vec::<EventId>::new());
    let may_join = |[before, after]: &&[DeadLetter; 2]| {
        !is_whole(before) && !is_whole(after) && before.added.get(STREAM_FIELD) == after.added.get(STREAM_FIELD)
    };
    for [before, after] in letters.array_windows().filter(may_join) {
        let (length, distance) = (before.raw.len() as u64, after.id.position.wrapping_sub(before.id.position));
        // A letter holds its lines without their carriage returns.
        let breaks = memchr::memchr_iter(b'\n', &before.raw).count() as u64;
        let mut are_neighbours = !before.masked && (length + 1..=length + breaks + WIDEST_GAP).contains(&distance);
        if !are_neighbours && (1..=2 * (length + breaks) + MOST_MASKED).contains(&distance) {
            if lines.last().is_none_or(|last| *last <= before.id) {
                let found = search.around(&target, before.id, LINES_AT_ONCE).await?;
                lines = found.hits.iter().map(|hit| hit.cursor.id()).collect();
            }
            are_neighbours = lines.iter().find(|line| line.position > before.id.position) == Some(&after.id);
        }
        neighbours.extend(are_neighbours.then_some((before.id, after.id)));
    }
    Ok(neighbours)
}

/// The letters that remain, given the `reasons` of the texts that failed, by position. Failures are never joined, and
/// a letter is cut only if some of it passed.
fn still_dead(letters: &[DeadLetter], texts: &[Text], reasons: &HashMap<u64, &String>) -> Vec<DeadLetter> {
    let mut parts = vec![Vec::new(); letters.len()];
    for text in texts {
        let reason = reasons.get(&text.letter.id.position);
        text.parts.iter().for_each(|(number, bytes)| parts[*number].push((bytes.clone(), reason)));
    }
    let mut dead = Vec::new();
    for (letter, mut parts) in letters.iter().zip(parts) {
        if let Some(&(_, reason)) = parts.first().filter(|_| parts.iter().all(|(_, reason)| reason.is_some())) {
            parts = vec![(0..letter.raw.len(), reason)];
        }
        parts.sort_by_key(|(bytes, _)| bytes.start);
        let mut cutter = Cutter::new(letter);
        dead.extend(parts.into_iter().filter_map(|(bytes, reason)| {
            Some(DeadLetter { reason: reason?.to_string(), ..cutter.piece(bytes.start, letter.raw[bytes].to_vec()) })
        }));
    }
    dead
}
