//! Cuts and joins the text of dead letters again, as their corrected log type would have.

use std::collections::HashSet;
use std::ops::Range;

use crate::workers::logs::event::{DeadLetter, Envelope, EventId, OutputStream, STREAM_FIELD, path_fields};
use crate::workers::logs::frame::{DEFAULT_EVENT_BYTES, Frame, Framing, wrapped_stream};

/// The text of one event, as it is now cut.
pub(super) struct Text {
    pub letter: DeadLetter,
    /// The letters of the page that it was made of, each with the bytes that it gave.
    pub parts: Vec<(usize, Range<usize>)>,
}

impl Framing {
    /// Whether the letter was made before its log type was known to be a container's.
    fn must_unwrap(&self, letter: &DeadLetter) -> bool {
        let stream = letter.added.get(STREAM_FIELD).and_then(|name| OutputStream::named(name.as_bytes()));
        self.is_container
            && stream.is_none()
            && lines(&letter.raw).take(1).any(|line| wrapped_stream(&letter.raw[line]).is_some())
    }

    /// The offset, the text and the envelope of each event in `text`, in the order in which they begin.
    fn cut(&self, text: &[u8], unwraps: bool) -> Vec<(usize, Vec<u8>, Option<Envelope>)> {
        let event_bytes = text.len().max(DEFAULT_EVENT_BYTES);
        let mut framer = Self { event_bytes, is_container: unwraps, ..self.clone() }.framer(0);
        let mut frames = Vec::new();
        let mut keep = |frame: Frame| frames.push((frame.offset as usize, frame.raw.to_vec(), frame.envelope));
        framer.push(text, &mut keep);
        framer.finish(keep);
        frames.sort_by_key(|(offset, ..)| *offset);
        frames
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end))
}

/// A letter that the index rejected was a whole event already, and a truncated one lacks its end.
pub(super) fn is_whole(letter: &DeadLetter) -> bool {
    letter.decoded || letter.truncated || letter.raw.iter().all(u8::is_ascii_whitespace)
}

pub(super) fn frame(letters: &[DeadLetter], neighbours: &HashSet<(EventId, EventId)>, framing: &Framing) -> Vec<Text> {
    let (mut texts, mut first) = (Vec::new(), 0);
    let are_joined = |before: &DeadLetter, after: &DeadLetter| {
        neighbours.contains(&(before.id, after.id)) && framing.must_unwrap(before) == framing.must_unwrap(after)
    };
    for run in letters.chunk_by(are_joined) {
        texts.extend(frame_run(run, first, framing));
        first += run.len();
    }
    texts
}

/// `first` is the number, in its page, of the run's first letter.
fn frame_run(run: &[DeadLetter], first: usize, framing: &Framing) -> Vec<Text> {
    if is_whole(&run[0]) {
        return vec![Text { letter: run[0].clone(), parts: vec![(first, 0..run[0].raw.len())] }];
    }
    let (mut joined, mut starts) = (Vec::new(), Vec::new());
    for letter in run {
        starts.push(joined.len());
        joined.extend_from_slice(&letter.raw);
        joined.push(b'\n');
    }
    let letter_at = |offset: usize| starts.partition_point(|&start| start <= offset) - 1;
    let parts = |bytes: Range<usize>| {
        let starts = &starts;
        (letter_at(bytes.start)..run.len()).take_while(move |&number| starts[number] < bytes.end).map(move |number| {
            let start = starts[number];
            (first + number, bytes.start.saturating_sub(start)..run[number].raw.len().min(bytes.end - start))
        })
    };
    let unwraps = framing.must_unwrap(&run[0]);
    let (mut cutters, mut texts) = (Vec::from_iter(run.iter().map(Cutter::new)), Vec::new());
    // A container's two streams take turns, so each line is part of the latest event of its own stream.
    let (mut unclaimed, mut latest) = (lines(&joined).filter(|line| unwraps && !line.is_empty()).peekable(), [None; 2]);
    let mut frames = framing.cut(&joined, unwraps).into_iter().peekable();
    while let Some((offset, raw, envelope)) = frames.next() {
        let (number, own) = (letter_at(offset), parts(offset..offset + raw.len()).filter(|_| !unwraps).collect());
        let letter = cutters[number].piece(offset - starts[number], raw);
        latest[envelope.map_or(OutputStream::Stdout, |envelope| envelope.stream) as usize] = Some(texts.len());
        texts.push(Text { letter: with_envelope(letter, envelope), parts: own });
        let next = frames.peek().map_or(joined.len(), |(offset, ..)| *offset);
        while let Some(line) = unclaimed.next_if(|line| line.start < next) {
            if let Some(text) = latest[wrapped_stream(&joined[line.clone()]).unwrap_or(OutputStream::Stdout) as usize] {
                texts[text].parts.extend(parts(line));
            }
        }
    }
    texts
}

/// Gives a letter what a task takes from a container's line and path.
fn with_envelope(mut letter: DeadLetter, envelope: Option<Envelope>) -> DeadLetter {
    if let Some(envelope) = envelope {
        letter.read_at = envelope.read_at();
        letter.added = path_fields(&letter.file, None, true).into_iter().chain(letter.added).collect();
        letter.added.insert(STREAM_FIELD.into(), envelope.stream.name().into());
    }
    letter
}

/// Makes letters for the lines at rising offsets within another.
pub(super) struct Cutter<'a> {
    letter: &'a DeadLetter,
    offset: usize,
    /// How many bytes UTF-16 would take up to there.
    in_utf16: usize,
    line_breaks: usize,
}

impl<'a> Cutter<'a> {
    pub fn new(letter: &'a DeadLetter) -> Self {
        Self { letter, offset: 0, in_utf16: 0, line_breaks: 0 }
    }

    /// A position beyond the letter's end in its log could be another event's. The log may have been in UTF-16, and of
    /// masked text, only the line breaks are sure to have been there.
    pub fn piece(&mut self, offset: usize, raw: Vec<u8>) -> DeadLetter {
        let passed = &self.letter.raw[std::mem::replace(&mut self.offset, offset)..offset];
        self.in_utf16 += 2 * str::from_utf8(passed).map_or(passed.len(), |text| text.encode_utf16().count());
        self.line_breaks += memchr::memchr_iter(b'\n', passed).count();
        let distance = if self.letter.masked { self.line_breaks } else { offset.min(self.in_utf16) };
        let position = self.letter.id.position.wrapping_add(distance as u64);
        DeadLetter { id: EventId { position, ..self.letter.id }, raw, ..self.letter.without_text() }
    }
}

/// For each text, whether all those before it end before it begins.
pub(super) fn clean_cuts(texts: &[Text]) -> Vec<bool> {
    let place = |(number, bytes): &(usize, Range<usize>)| (*number, bytes.start);
    let is_clean = |reached: &mut Option<_>, text: &Text| {
        let before = std::mem::replace(reached, text.parts.last().map(place).max(*reached));
        Some(before < text.parts.first().map(place))
    };
    texts.iter().scan(None, is_clean).collect()
}

/// The last event, and a container's last of each stream, may continue on the next page. So it is left for that page,
/// with the letters that it shares.
pub(super) fn leave_last_event(letters: &mut Vec<DeadLetter>, texts: &mut Vec<Text>) {
    let clean = clean_cuts(texts);
    let begins_letter = |number: &usize| clean[*number] && texts[*number].parts[0].1.start == 0;
    let last_stream = texts.last().map(|text| text.letter.added.get(STREAM_FIELD));
    let other = texts.iter().rposition(|text| Some(text.letter.added.get(STREAM_FIELD)) != last_stream);
    if let Some(last) = (1..=other.unwrap_or(0)).rfind(begins_letter).or_else(|| (1..texts.len()).rfind(begins_letter))
    {
        letters.truncate(texts[last].parts[0].0);
        texts.truncate(last);
    }
}
