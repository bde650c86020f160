//! One log that is being followed: deciding how far to read it, and reading it.

use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Format;
use super::fingerprint::{Fingerprint, WINDOW};
use super::log_file::{FileKey, LogFile};
use super::names::file_name;
use super::patterns::Relevance;
use super::progress::{Cut, LogState, ReadRange};
use crate::workers::logs::event::Zone;
use crate::workers::logs::frame::{Frame, Framer, StartsEvent};

/// How long a rotated file must be quiet before its unfinished last line counts as a line.
const LAST_LINE_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Log<B> {
    pub state: LogState,
    /// The file that holds it, unless that is yet to be found, or gone.
    pub content: Option<LogFile>,
    /// Why its file was in the last listing, if it was.
    pub relevance: Option<Relevance>,
    /// When it was last seen to grow.
    pub grew: Instant,
    /// Why the last read failed.
    pub failure: Option<io::Error>,
    /// The text up to here has been framed, though the last event may be incomplete.
    examined: u64,
    holds_event: bool,
    /// Holds the text from `state.done` on. It can be dropped at the price of reading that again.
    framer: Option<Framer<B>>,
}

impl<B: StartsEvent + Clone> Log<B> {
    pub fn new(state: LogState, content: Option<LogFile>, now: Instant) -> Self {
        let examined = state.done;
        Self { state, content, relevance: None, grew: now, failure: None, examined, holds_event: false, framer: None }
    }

    pub fn key(&self) -> Option<FileKey> {
        self.file.as_ref().map(|content| content.stat().key)
    }

    /// Whether its file has just gone, and may turn up elsewhere.
    pub fn is_missing(&self) -> bool {
        self.file.is_none() && self.state.forget.is_none()
    }

    /// Whether it is read from a file that no longer has a name.
    pub fn is_deleted(&self) -> bool {
        self.file.as_ref().is_some_and(|content| content.stat().deleted)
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
        if let Some(content) = self.file.as_mut().filter(|content| !content.is_archive()) {
            let start = length.saturating_sub(16 * WINDOW);
            let mut tail = vec![0; (length - start) as usize];
            content.read_at(start, &mut tail)?;
            self.state.done = start + memchr::memrchr(b'\n', &tail).map_or(0, |end| end as u64 + 1);
        }
        self.examined = self.state.done;
        Ok(())
    }

    /// Notes the name that its file has now.
    pub fn rename(&mut self, path: &str) {
        if self.state.path != path {
            // A log that keeps its file name has been mounted or moved elsewhere, and is still being written.
            self.state.rotated |= file_name(&self.state.path) != file_name(path);
            path.clone_into(&mut self.state.path);
        }
    }

    /// Carries on in `content`, which holds the same log as far as it goes.
    pub fn move_to(&mut self, content: LogFile, seen: Fingerprint, now: Instant) {
        self.state = LogState { seen, truncated: false, forget: None, ..self.state.clone() };
        self.state.claim = self.state.claim.take().map(|claim| ReadRange { end: claim.end.min(seen.length), ..claim });
        self.examined = self.examined.min(seen.length);
        self.file = Some(content);
        self.grew = now;
    }

    /// Notes what was appended, or lets go of the file if it no longer holds the log.
    pub fn refresh(&mut self, now: Instant) {
        if self.file.as_ref().is_some_and(LogFile::is_archive) {
            // One that has changed is opened anew. Most often, it has only been given its original's time.
            self.file.take_if(|archive| archive.restat().unwrap_or(true));
            return;
        }
        let seen = self.check_file(|content, seen| {
            if !content.restat()? {
                return Ok(Some(seen));
            }
            // In this order, a truncation between the two steps cannot pass for growth.
            let latest = Fingerprint::take(content)?;
            Ok(if seen.is_in(content)? { latest.filter(|latest| latest.length >= seen.length) } else { None })
        });
        if let Some(seen) = seen.filter(|seen| *seen != self.state.seen) {
            (self.state.seen, self.grew) = (seen, now);
        }
    }

    /// Whether the file still holds the log, and so did during any read before this call.
    pub fn verify(&mut self) -> bool {
        self.check_file(|content, seen| Ok((content.is_archive() || seen.is_in(content)?).then_some(()))).is_some()
    }

    /// Runs `check` on the file. `None` from it means that the file was truncated.
    fn check_file<T>(&mut self, check: impl FnOnce(&mut LogFile, Fingerprint) -> io::Result<Option<T>>) -> Option<T> {
        match check(self.file.as_mut()?, self.state.seen) {
            Ok(Some(found)) => return Some(found),
            Ok(None) => self.state.truncated = true,
            Err(error) => self.failure = Some(error),
        }
        self.file = None;
        None
    }

    /// Decides what to read next. When `ending`, nothing more is waited for.
    pub fn claim(&mut self, format: &Format<B>, at: Timestamp, now: Instant, ending: bool) {
        let Some(content) = &self.file else { return };
        if self.state.claim.is_some() || self.backlog() == 0 {
            return;
        }
        let (end, quiet) = (self.state.seen.length, now.saturating_duration_since(self.grew));
        let abandoned = (self.state.rotated || self.relevance.is_none()) && quiet >= LAST_LINE_WAIT;
        let unread = self.examined < end;
        let cut = if content.is_archive() || (!unread && (ending || abandoned)) {
            Some(Cut::All)
        } else if unread {
            None
        } else if self.holds_event && quiet >= format.timeout {
            Some(Cut::Event)
        } else {
            return;
        };
        self.state.claim = Some(ReadRange { end, at, zone: Zone::of_host(), cut });
    }

    /// Stops looking for the file, and returns how many bytes were never read. What is in memory is still delivered.
    pub fn give_up(&mut self, at: Timestamp, remember: Duration) -> u64 {
        let (end, length) = (self.position(), self.state.seen.length);
        if end > self.state.done {
            let cut = Some(if end == length { Cut::All } else { Cut::Event });
            let (at, zone) = self.state.claim.take().map_or_else(|| (at, Zone::of_host()), |old| (old.at, old.zone));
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
        format: &Format<B>,
        buffer: &mut [u8],
        mut emit: impl FnMut(Frame),
    ) -> usize {
        let position = self.position();
        let size = claim.end.saturating_sub(position).min(buffer.len() as u64) as usize;
        let chunk = &mut buffer[..size];
        let mut fill = |content: &mut LogFile, _| Ok(content.read_at(position, chunk)?.then_some(()));
        if size > 0 && !(self.check_file(&mut fill).is_some() && self.verify()) {
            return 0;
        }
        self.failure = None;
        let framer = self.framer.get_or_insert_with(|| format.framer(position));
        framer.push(chunk, &mut emit);
        if framer.position() >= claim.end {
            match claim.cut {
                Some(Cut::Event) => framer.flush(emit),
                Some(Cut::All) => framer.finish(emit),
                None => {}
            }
            (self.state.claim, self.examined, self.holds_event) = (None, claim.end, framer.holds_event());
            self.file.iter_mut().for_each(LogFile::rest);
        }
        self.state.done = framer.settled();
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
