//! Replaying dead letters: cutting and joining them again by the corrected log type, and parsing the result.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use super::find::Target;
use super::query::Query;
use super::{Mapping, Search, SearchError};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::event::{Batch, DeadLetter, EventId};
use crate::workers::logs::frame::{DEFAULT_EVENT_BYTES, Frame, Framer};
use crate::workers::logs::parse::{Boundary, MAX_PARSED_BYTES};

/// How many bytes of line breaks may lie between two letters that were neighbours in their file.
const WIDEST_GAP: u64 = 4;
/// How much shorter a mask may have made a letter.
const MOST_MASKED: u64 = 4096;
/// How many lines of a file are looked up at a time.
const LINES_AT_ONCE: usize = 500;

/// The result of replaying one page. Each count is of texts as the log type now cuts them.
#[derive(Debug, Default, Serialize, Deserialize)]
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

/// How the log type now cuts text into events.
#[derive(Clone)]
pub(super) struct Framing {
    pub charset: &'static Encoding,
    pub boundary: Option<Boundary>,
}

/// The text of one event, as it is now cut.
struct Text {
    letter: DeadLetter,
    /// The letters of the page that it was made of, each with the bytes that it gave.
    parts: Vec<(usize, Range<usize>)>,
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
        if framing.boundary.is_some() { neighbours(search, mapping, &page.letters).await? } else { HashSet::new() };
    let (mut letters, texts, unparsed, mut batch) = blocking(move || {
        let (is_full, mut letters) = (page.is_full(), page.letters);
        let mut texts = frame(&letters, &neighbours, &framing);
        if is_full {
            leave_last_event(&mut letters, &mut texts);
        }
        let mut batch = Batch::default();
        // The page ends early if its texts make too much to hold at once.
        let mut has_room =
            |text: &&Text| (batch.json.len() <= MAX_PARSED_BYTES).then(|| reparse(&text.letter, &mut batch)).is_some();
        let parsed = texts.iter().take_while(&mut has_room).count();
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

fn frame(letters: &[DeadLetter], neighbours: &HashSet<(EventId, EventId)>, framing: &Framing) -> Vec<Text> {
    let mut texts = Vec::new();
    let mut first = 0;
    for run in letters.chunk_by(|before, after| neighbours.contains(&(before.id, after.id))) {
        frame_run(letters, first..first + run.len(), framing, &mut texts);
        first += run.len();
    }
    texts
}

/// A letter that the index rejected was a whole event already, and a truncated one lacks its end.
fn is_whole(letter: &DeadLetter) -> bool {
    letter.decoded || letter.truncated || letter.raw.iter().all(u8::is_ascii_whitespace)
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
    for [before, after] in letters.array_windows().filter(|pair| !pair.iter().any(is_whole)) {
        let (length, distance) = (before.raw.len() as u64, after.id.position.wrapping_sub(before.id.position));
        // A letter holds its lines without their carriage returns.
        let breaks = memchr::memchr_iter(b'\n', &before.raw).count() as u64;
        let mut are_neighbours = (length + 1..=length + breaks + WIDEST_GAP).contains(&distance);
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

fn frame_run(letters: &[DeadLetter], run: Range<usize>, framing: &Framing, texts: &mut Vec<Text>) {
    let first = &letters[run.start];
    if is_whole(first) {
        return texts.push(Text { letter: first.clone(), parts: vec![(run.start, 0..first.raw.len())] });
    }
    let (mut joined, mut starts) = (Vec::new(), Vec::new());
    for letter in &letters[run.clone()] {
        starts.push(joined.len());
        joined.extend_from_slice(&letter.raw);
        joined.push(b'\n');
    }
    let mut frames = Vec::new();
    let mut keep = |frame: Frame| frames.push((frame.offset as usize, frame.raw.to_vec()));
    let mut framer = Framer::new(0, joined.len().max(DEFAULT_EVENT_BYTES), framing.charset, framing.boundary.clone());
    framer.push(&joined, &mut keep);
    framer.finish(keep);

    let mut cutters: Vec<_> = letters[run.clone()].iter().map(Cutter::new).collect();
    for (offset, raw) in frames {
        let (end, within) = (offset + raw.len(), starts.partition_point(|&start| start <= offset) - 1);
        let parts = (within..starts.len()).take_while(|&number| starts[number] < end).map(|number| {
            let (start, length) = (starts[number], letters[run.start + number].raw.len());
            (run.start + number, offset.saturating_sub(start)..length.min(end - start))
        });
        let letter = cutters[within].piece(offset - starts[within], raw);
        texts.push(Text { letter, parts: parts.collect() });
    }
}

/// Makes letters for the text at rising offsets within another.
struct Cutter<'a> {
    letter: &'a DeadLetter,
    offset: usize,
    /// How many bytes UTF-16 would take up to there.
    in_utf16: usize,
}

impl<'a> Cutter<'a> {
    fn new(letter: &'a DeadLetter) -> Self {
        Self { letter, offset: 0, in_utf16: 0 }
    }

    /// The file may have been in UTF-16, and a position beyond the letter's end there could be another event's.
    fn piece(&mut self, offset: usize, raw: Vec<u8>) -> DeadLetter {
        let passed = &self.letter.raw[std::mem::replace(&mut self.offset, offset)..offset];
        self.in_utf16 += 2 * str::from_utf8(passed).map_or(passed.len(), |text| text.encode_utf16().count());
        let position = self.letter.id.position.wrapping_add(offset.min(self.in_utf16) as u64);
        DeadLetter { id: EventId { position, ..self.letter.id }, raw, ..self.letter.without_text() }
    }
}

/// The last event may continue on the next page, so it is left for that page, with the letters that it shares.
fn leave_last_event(letters: &mut Vec<DeadLetter>, texts: &mut Vec<Text>) {
    let begins_letter = |text: &Text| text.parts.first().is_some_and(|(_, bytes)| bytes.start == 0);
    if let Some(last) = texts.iter().rposition(begins_letter).filter(|&last| last > 0) {
        letters.truncate(texts[last].parts[0].0);
        texts.truncate(last);
    }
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
        let mut cutter = Cutter::new(letter);
        dead.extend(parts.into_iter().filter_map(|(bytes, reason)| {
            Some(DeadLetter { reason: reason?.to_string(), ..cutter.piece(bytes.start, letter.raw[bytes].to_vec()) })
        }));
    }
    dead
}
