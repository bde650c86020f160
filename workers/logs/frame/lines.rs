//! Finds the lines in a sequence of chunks.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::Frame;

/// How far before the size limit a long line may be cut, in order to cut it between words.
const WORD_SEARCH: usize = 256;

/// Splits at line breaks, and cuts a line that exceeds the limit into pieces. Only a line that spans chunks is copied.
pub(super) struct LineSplitter {
    limit: usize,
    charset: &'static Encoding,
    /// The byte order, if the log is in UTF-16. Its lines are then converted to `charset`.
    pub utf16: Option<&'static Encoding>,
    /// Whether the text at `line_start` is the rest of a line that was cut.
    pub mid_line: bool,
    line_start: u64,
    count: u64,
    /// The bytes from `line_start` on.
    unfinished: Vec<u8>,
}

/// The byte order that the first bytes of a log announce, if it is in UTF-16.
pub(crate) fn utf16_order(first_bytes: &[u8]) -> Option<&'static Encoding> {
    Encoding::for_bom(first_bytes).map(|(encoding, _)| encoding).filter(|&encoding| encoding != UTF_8)
}

impl LineSplitter {
    pub fn new(offset: u64, limit: usize, charset: &'static Encoding) -> Self {
        Self { limit, charset, utf16: None, mid_line: false, line_start: offset, count: 0, unfinished: Vec::new() }
    }

    pub fn push(&mut self, mut chunk: &[u8], mut emit: impl FnMut(Frame)) {
        while !self.unfinished.is_empty() && !chunk.is_empty() {
            let rest_of_line;
            (rest_of_line, chunk) = chunk.split_at(memchr::memchr(b'\n', chunk).map_or(chunk.len(), |end| end + 1));
            let mut text = std::mem::take(&mut self.unfinished);
            text.extend_from_slice(rest_of_line);
            text.drain(..self.split(&text, false, &mut emit));
            self.unfinished = text;
        }
        if self.unfinished.is_empty() {
            self.unfinished = chunk[self.split(chunk, false, &mut emit)..].to_vec();
        }
    }

    /// Emits the unfinished line, if there is one.
    pub fn finish(&mut self, mut emit: impl FnMut(Frame)) {
        let text = std::mem::take(&mut self.unfinished);
        self.split(&text, true, &mut emit);
    }

    pub fn position(&self) -> u64 {
        self.line_start + self.unfinished.len() as u64
    }

    pub fn line_start(&self) -> u64 {
        self.line_start
    }

    pub fn held_bytes(&self) -> usize {
        self.unfinished.len()
    }

    /// Emits the complete lines and pieces of `text`, which begins at `line_start`. Returns how many bytes they took.
    fn split(&mut self, text: &[u8], is_last: bool, emit: &mut impl FnMut(Frame)) -> usize {
        let first = self.line_start;
        loop {
            let rest = &text[(self.line_start - first) as usize..];
            let mut mark = 0;
            if self.line_start == 0 {
                (self.utf16, mark) = (utf16_order(rest), Encoding::for_bom(rest).map_or(0, |(_, length)| length));
            }
            let hole = self.hole(rest);
            if hole > 0 {
                self.line_start += hole as u64;
                continue;
            }
            let found = if rest.is_empty() { None } else { self.find_end(&rest[mark..], is_last) };
            let Some((line, taken, truncated)) = found else { return (self.line_start - first) as usize };
            let continues = std::mem::replace(&mut self.mid_line, truncated);
            let (raw, offset) = (&*self.convert(line), self.line_start);
            emit(Frame { raw, offset, line: self.count + 1, truncated, continues, envelope: None });
            self.count += u64::from(!truncated);
            self.line_start += (mark + taken) as u64;
        }
    }

    /// How many bytes to pass over. A writer that does not append leaves zeros in front of its first line after the
    /// file is truncated. In UTF-16, no character begins at an odd offset.
    fn hole(&self, text: &[u8]) -> usize {
        let zeros = text.iter().take_while(|&&byte| byte == 0).count();
        match self.utf16 {
            None => zeros,
            Some(_) if self.line_start % 2 == 1 => text.len().min(1),
            Some(_) => zeros & !1,
        }
    }

    /// The first line of `text` or the first piece of it, how many bytes that takes, and whether it is a piece.
    fn find_end<'a>(&self, text: &'a [u8], is_last: bool) -> Option<(&'a [u8], usize, bool)> {
        // Two bytes of UTF-16 can become three of UTF-8.
        let (feed, carriage_return, limit): (&[u8], &[u8], _) = match self.utf16 {
            None => (b"\n", b"\r", self.limit),
            Some(order) if order == UTF_16LE => (b"\n\0", b"\r\0", self.limit / 3 * 2),
            Some(_) => (b"\0\n", b"\0\r", self.limit / 3 * 2),
        };
        let longest = limit + carriage_return.len() + feed.len();
        let window = &text[..text.len().min(longest)];
        let end = match self.utf16 {
            None => memchr::memchr(b'\n', window),
            Some(_) => window.chunks(2).position(|unit| unit == feed).map(|units| 2 * units),
        };
        let (line, taken) = match end {
            Some(end) => (&window[..end], end + feed.len()),
            None if is_last || window.len() == longest => (window, window.len()),
            None => return None,
        };
        let line = line.strip_suffix(carriage_return).unwrap_or(line);
        if line.len() <= limit {
            return Some((line, taken, false));
        }
        let cut = self.cut_point(line, limit);
        Some((&line[..cut], cut, true))
    }

    /// Where to cut a line that is longer than `limit`: between words if it can be, and never inside a character.
    fn cut_point(&self, line: &[u8], limit: usize) -> usize {
        if let Some(order) = self.utf16 {
            let splits_pair = line[limit - 1 - usize::from(order == UTF_16BE)] & 0xFC == 0xD8;
            return if splits_pair && limit > 2 { limit - 2 } else { limit };
        }
        let mut nearby = limit - (limit / 8).min(WORD_SEARCH)..=limit;
        let is_whole = |&end: &usize| match self.charset {
            charset if charset == UTF_8 => line[end] & 0xC0 != 0x80,
            charset => charset.decode_without_bom_handling_and_without_replacement(&line[..end]).is_some(),
        };
        let between_words = nearby.rfind(|&end| b" \t,".contains(&line[end - 1]));
        between_words.or_else(|| (limit.saturating_sub(3).max(1)..=limit).rfind(is_whole)).unwrap_or(limit)
    }

    fn convert<'a>(&self, line: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(order) = self.utf16 else { return line.into() };
        self.charset.encode(&order.decode_without_bom_handling(line).0).0.into_owned().into()
    }
}
