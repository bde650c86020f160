//! One log that is being followed: deciding how far to read it, and reading it.

use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Framing;
use super::fingerprint::{Fingerprint, WINDOW};
use super::history::Reached;
use super::log_file::{FileKey, LogFile};
use super::names::file_name;
use super::patterns::Relevance;
use super::progress::{Cut, LogState, ReadRange};
use crate::workers::logs::event::Zone;
use crate::workers::logs::frame::{Frame, Framer, StartsEvent, utf16_order};
use crate::workers::logs::parse::TimeSurvey;

/// How long a rotated file must be quiet before its unfinished last line counts as a line.
const LAST_LINE_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Log<B> {
    pub state: LogState,
    /// The file that holds it, unless that is yet to be found, or gone.
    pub file: Option<LogFile>,
    /// Why its file was in the last listing, if it was.
    pub relevance: Option<Relevance>,
    /// When it was last seen to grow.
    pub grew: Instant,
    /// Why the last read failed.
    pub failure: Option<io::Error>,
    /// Whether it has not been open all the time since it was last seen, and so may have grown unseen.
    pub unwatched: bool,
    /// Whether its claim is only a proposal, which the host's history may overrule.
    pub claim_is_new: bool,
    /// Whether it has a new name since the last look, and if so, whether as a copy.
    pub renamed: Option<bool>,
    /// The text up to here has been framed, though the last event may be incomplete.
    examined: u64,
    holds_event: bool,
    /// Holds the text from `state.done` on. It can be dropped at the price of reading that again.
    framer: Option<Framer<B>>,
}

impl<B: StartsEvent + Clone> Log<B> {
    pub fn new(state: LogState, file: Option<LogFile>, now: Instant) -> Self {
        let (examined, unwatched, grew) = (state.done, file.is_none(), now);
        let (relevance, failure, renamed, framer) = (None, None, None, None);
        let (claim_is_new, holds_event) = (false, false);
        Self { state, file, relevance, grew, failure, unwatched, claim_is_new, renamed, examined, holds_event, framer }
    }

    pub fn reached(&self) -> Reached {
        Reached { done: self.state.done, examined: self.examined, holds_event: self.holds_event }
    }

    /// Takes the state that the host's history gives it, and returns its id.
    pub fn replace_state(&mut self, state: LogState) -> u64 {
        self.examined = self.examined.max(state.done);
        self.state = state;
        self.state.id
    }

    pub fn key(&self) -> Option<FileKey> {
        self.file.as_ref().map(|file| file.stat().key)
    }

    /// Whether its file has just gone, and may turn up elsewhere.
    pub fn is_missing(&self) -> bool {
        self.file.is_none() && self.state.forget.is_none()
    }

    /// Whether it is read from a file that no longer has a name.
    pub fn is_deleted(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.stat().deleted)
    }

    /// The offset of the next byte to read.
    pub fn position(&self) -> u64 {
        self.framer.as_ref().map_or(self.state.done, Framer::position)
    }

    /// How many bytes are known to be undelivered.
    pub fn backlog(&self) -> u64 {
        if self.state.forget.is_some() { 0 } else { self.state.seen.length.saturating_sub(self.state.done) }
    }

    /// Whether nothing but a line without its line break is left.
    pub fn awaits_line_break(&self) -> bool {
        self.backlog() > 0 && self.state.claim.is_none() && !self.holds_event
    }

    /// Leaves out what the file holds now, but for an unfinished last line.
    pub fn skip_to_end(&mut self) -> io::Result<()> {
        let length = self.state.seen.length;
        self.state.done = length;
        if let Some(file) = self.file.as_mut().filter(|file| !file.is_archive()) {
            let start = length.saturating_sub(16 * WINDOW);
            let mut tail = vec![0; (length - start) as usize];
            file.read_at(start, &mut tail)?;
            file.release();
            self.state.done = start + memchr::memrchr(b'\n', &tail).map_or(0, |end| end as u64 + 1);
        }
        self.examined = self.state.done;
        Ok(())
    }

    /// Notes the name that its file has now.
    pub fn rename(&mut self, path: &str) {
        if self.state.path != path {
            // A log that keeps its file name has been mounted or moved elsewhere, and is still being written.
            let is_rotation = file_name(&self.state.path) != file_name(path);
            let before = std::mem::replace(&mut self.state.path, path.to_owned());
            if is_rotation {
                (self.state.rotated, self.renamed) = (true, Some(self.state.truncated));
                self.state.name.get_or_insert(before);
            }
        }
    }

    /// Carries on in `file`, which holds the same log as far as it goes.
    pub fn move_to(&mut self, file: LogFile, seen: Fingerprint, now: Instant) {
        self.state = LogState { seen, truncated: false, forget: None, ..self.state.clone() };
        self.state.claim = self.state.claim.take().map(|claim| ReadRange { end: claim.end.min(seen.length), ..claim });
        self.examined = self.examined.min(seen.length);
        self.file = Some(file);
        (self.grew, self.unwatched) = (now, false);
    }

    /// Notes what was appended, or lets go of the file if it no longer holds the log.
    pub fn refresh(&mut self, now: Instant) {
        if self.file.as_ref().is_some_and(LogFile::is_archive) {
            // One that has changed is opened anew. Most often, it has only been given its original's time.
            self.file.take_if(|archive| archive.restat().unwrap_or(true));
            return;
        }
        let seen = self.check_file(|file, seen| {
            if !file.restat()? {
                return Ok(Some(seen));
            }
            // In this order, a truncation between the two steps cannot pass for growth.
            let latest = Fingerprint::take(file)?;
            Ok(if seen.is_in(file)? { latest.filter(|latest| latest.length >= seen.length) } else { None })
        });
        if let Some(seen) = seen.filter(|seen| *seen != self.state.seen) {
            (self.state.seen, self.grew) = (seen, now);
        }
    }

    /// Whether the file still holds the log, and so did during any read before this call.
    pub fn verify(&mut self) -> bool {
        self.check_file(|file, seen| Ok((file.is_archive() || seen.is_in(file)?).then_some(()))).is_some()
    }

    /// Runs `check` on the file. `None` from it means that the file was truncated.
    fn check_file<T>(&mut self, check: impl FnOnce(&mut LogFile, Fingerprint) -> io::Result<Option<T>>) -> Option<T> {
        match check(self.file.as_mut()?, self.state.seen) {
            Ok(Some(found)) => return Some(found),
            Ok(None) => self.state.truncated = true,
            // It was closed, and has been renamed or deleted since.
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.unwatched = true,
            Err(error) => self.failure = Some(error),
        }
        self.file = None;
        None
    }

    /// Decides what to read next. When `ending`, nothing more is waited for.
    pub fn claim(&mut self, format: &Framing<B>, (at, zone): (Timestamp, &Zone), now: Instant, ending: bool) {
        let Some(file) = &self.file else { return };
        if self.state.claim.is_some() || self.backlog() == 0 {
            return;
        }
        let (end, quiet) = (self.state.seen.length, now.saturating_duration_since(self.grew));
        let abandoned = (self.state.rotated || self.relevance.is_none()) && quiet >= LAST_LINE_WAIT;
        let unread = self.examined < end;
        let cut = if file.is_archive() || (!unread && (ending || abandoned)) {
            Some(Cut::All)
        } else if unread {
            None
        } else if self.holds_event && quiet >= format.timeout {
            Some(Cut::Event)
        } else {
            return;
        };
        if let Some(survey) = format.time_survey.as_ref().filter(|_| unread) {
            self.survey_times(survey, zone, at);
        }
        self.state.claim = Some(ReadRange { end, at, zone: self.state.times.zone(zone), cut });
        self.claim_is_new = true;
    }

    /// Learns from the text that is about to be claimed. A file that cannot be read fails when the claim is read.
    fn survey_times(&mut self, survey: &TimeSurvey, host: &Zone, at: Timestamp) {
        let LogState { path, times, done, seen, .. } = &mut self.state;
        let Some(file) = self.file.as_mut().filter(|_| times.need_text_at(*done)) else { return };
        let written = Timestamp::from_nanosecond(file.stat().modified.into()).map_or(at, |written| written.min(at));
        let said: Vec<_> = times.warnings().collect();
        let read = |offset, block: &mut [u8]| file.read_at(offset, block).unwrap_or(false);
        survey.examine_file(*done..seen.length, read, (host, written), times);
        file.release();
        times
            .warnings()
            .filter(|warning| !said.contains(warning))
            .for_each(|warning| tracing::warn!("{path}: {warning}"));
    }

    /// Stops looking for the file, and returns how many bytes were never read. What is in memory is still delivered.
    pub fn give_up(&mut self, at: Timestamp, remember: Duration) -> u64 {
        let (end, length) = (self.position(), self.state.seen.length);
        if end > self.state.done {
            let cut = Some(if end == length { Cut::All } else { Cut::Event });
            let unclaimed = (at, self.state.times.zone(&Zone::of_host()));
            let (at, zone) = self.state.claim.take().map_or(unclaimed, |old| (old.at, old.zone));
            self.state.claim = Some(ReadRange { end, at, zone, cut });
        }
        self.file = None;
        self.state.forget = Some(at.as_second().saturating_add_unsigned(remember.as_secs()));
        length.saturating_sub(end)
    }

    /// The claim, if it can be read now.
    pub fn readable_claim(&self) -> Option<ReadRange> {
        self.state.claim.clone().filter(|claim| self.file.is_some() || self.position() >= claim.end)
    }

    /// Frames as much of `claim` as fits in `buffer`, and returns how many bytes that was.
    pub fn read(
        &mut self,
        claim: &ReadRange,
        format: &Framing<B>,
        buffer: &mut [u8],
        mut emit: impl FnMut(Frame),
    ) -> usize {
        let position = self.position();
        let size = claim.end.saturating_sub(position).min(buffer.len() as u64) as usize;
        let chunk = &mut buffer[..size];
        let (mut mark, needs_mark) = ([0; 2], self.framer.is_none() && position > 0);
        let mut fill = |file: &mut LogFile, _| {
            let whole = (!needs_mark || file.read_at(0, &mut mark)?) && file.read_at(position, chunk)?;
            Ok(whole.then_some(()))
        };
        if size > 0 && !(self.check_file(&mut fill).is_some() && self.verify()) {
            return 0;
        }
        self.failure = None;
        let framer =
            self.framer.get_or_insert_with(|| format.framer(position).resuming(self.state.resume, utf16_order(&mark)));
        framer.push(chunk, &mut emit);
        if framer.position() >= claim.end {
            match claim.cut {
                Some(Cut::Event) => framer.flush(emit),
                Some(Cut::All) => framer.finish(emit),
                None => {}
            }
            (self.state.claim, self.examined, self.holds_event) = (None, claim.end, framer.holds_event());
            self.file.iter_mut().for_each(LogFile::release);
        }
        (self.state.done, self.state.resume) = framer.settled();
        size
    }

    /// Keeps the incomplete event in memory only if it fits in `room`, and takes it from that.
    pub fn fit_in(&mut self, room: &mut usize) {
        let held = self.framer.as_ref().map_or(0, Framer::held_bytes);
        match room.checked_sub(held) {
            Some(left) if held > 0 => *room = left,
            _ if self.state.claim.is_none() => self.framer = None,
            _ => {}
        }
    }
}
