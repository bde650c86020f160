//! Finds the messages in a syslog connection, in either framing of RFC 6587.
//!
//! | a frame that begins with | ends |
//! |---|---|
//! | a number, a space and `<` | after that many bytes |
//! | a number, a space, `z` and zlib's header | after that many bytes, and is compressed |
//! | anything else | at a line break, or at the zero byte that Python's `SysLogHandler` sends |

use super::compression::{Compression, MAX_MESSAGE_BYTES, decompress_message};
use crate::workers::logs::network::lines::{Line, Lines, trim};

/// A longer message becomes several events.
const MAX_EVENT_BYTES: usize = 64 << 10;
const MOST_DIGITS: usize = 9;

/// The most text that the compressed messages of one [`Framer::take`] become.
pub(super) const MOST_DECOMPRESSED_BYTES: usize = MAX_EVENT_BYTES + MAX_MESSAGE_BYTES;

#[derive(Default)]
pub(super) struct Framer {
    /// Received, and not yet part of an event.
    pub buffer: Vec<u8>,
    /// The frame that `buffer` begins in the middle of.
    frame: Option<Frame>,
    /// Whether part of that frame has been passed on.
    continues: bool,
}

#[derive(Clone, Copy)]
enum Frame {
    Counted { remaining: usize },
    Delimited,
}

/// The kind of frame that `text` begins with, and the length of its count. `None` if more text is needed to tell.
fn begin(text: &[u8]) -> Option<(Frame, usize)> {
    let digits = text.iter().take(MOST_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
    let counted = || {
        let remaining = text[..digits].iter().fold(0, |count, digit| 10 * count + usize::from(digit - b'0'));
        Some((Frame::Counted { remaining }, digits + 1))
    };
    match &text[digits..] {
        [] => None,
        _ if digits == 0 || text[0] == b'0' => Some((Frame::Delimited, 0)),
        [b' '] | [b' ', b'z'] | [b' ', b'z', b'x'] => None,
        [b' ', b'<', ..] => counted(),
        [b' ', b'z', rest @ ..] if matches!(Compression::of(rest), Some(Compression::Zlib)) => counted(),
        _ => Some((Frame::Delimited, 0)),
    }
}

impl Framer {
    /// The next whole events in the buffer. At the end of the connection, an unfinished one counts too.
    pub fn take(&mut self, is_end: bool) -> Option<Lines> {
        let (text, mut start, mut events) = (&self.buffer[..], 0, Vec::new());
        let mut decompressed = Vec::<u8>::new();
        while start < text.len() && decompressed.len() < MAX_EVENT_BYTES {
            let begun = self.frame.map(|frame| (frame, 0)).or_else(|| begin(&text[start..]));
            let Some((frame, skip)) = begun.or(is_end.then_some((Frame::Delimited, 0))) else { break };
            (self.frame, start) = (Some(frame), start + skip);
            let rest = &text[start..];
            let window = &rest[..rest.len().min(MAX_EVENT_BYTES + 1)];
            let whole = match frame {
                Frame::Counted { remaining } => (remaining <= window.len()).then_some(remaining),
                Frame::Delimited => memchr::memchr2(b'\n', 0, window).map(|end| end + 1),
            };
            let (length, truncated) = match (whole, frame) {
                (Some(length), _) => (length, false),
                _ if rest.len() > MAX_EVENT_BYTES => (character_boundary(rest, MAX_EVENT_BYTES), true),
                (_, frame) if is_end => (rest.len(), matches!(frame, Frame::Counted { .. })),
                _ => break,
            };
            let continues = std::mem::replace(&mut self.continues, truncated);
            let is_whole = matches!(frame, Frame::Counted { .. }) && !truncated && !continues;
            match is_whole.then(|| decompress_message(&rest[..length])).flatten() {
                Some((message, is_cut)) => {
                    let before = events.len();
                    events.extend(cut(&message, is_cut, text.len() + decompressed.len()));
                    decompressed.extend(if events.len() > before { &message[..] } else { &[] });
                }
                None => events.extend(trim(text, start..start + length).map(|range| Line {
                    truncated,
                    continues,
                    ..Line::new(range)
                })),
            }
            start += length;
            self.frame = truncated.then_some(match frame {
                Frame::Counted { remaining } => Frame::Counted { remaining: remaining - length },
                Frame::Delimited => Frame::Delimited,
            });
        }
        if events.is_empty() {
            self.buffer.drain(..start);
            return None;
        }
        let unfinished = self.buffer[start..].to_vec();
        self.buffer.reserve_exact(decompressed.len());
        self.buffer.extend(decompressed);
        Some(Lines { text: std::mem::replace(&mut self.buffer, unfinished), events, unjoined: false })
    }
}

/// The events of a datagram, which is one message.
pub(super) fn datagram(received: &[u8]) -> Lines {
    let (text, is_cut) = decompress_message(received).unwrap_or_else(|| (received.to_vec(), false));
    Lines { events: cut(&text, is_cut, 0), text, unjoined: false }
}

/// The events of one message, which will lie at `offset` in their text.
fn cut(message: &[u8], lacks_end: bool, offset: usize) -> Vec<Line> {
    let (mut events, mut start) = (Vec::new(), 0);
    while start < message.len() {
        let rest = &message[start..];
        let end =
            start + if rest.len() > MAX_EVENT_BYTES { character_boundary(rest, MAX_EVENT_BYTES) } else { rest.len() };
        let (truncated, continues) = (end < message.len() || lacks_end, start > 0);
        let range = trim(message, start..end).map(|range| offset + range.start..offset + range.end);
        events.extend(range.map(|range| Line { truncated, continues, ..Line::new(range) }));
        start = end;
    }
    events
}

/// At or just before `at`, where no UTF-8 character is cut in two.
fn character_boundary(text: &[u8], at: usize) -> usize {
    (at - 3..=at).rfind(|&at| text[at] & 0xC0 != 0x80).unwrap_or(at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The text of each event, and whether it is cut, when `sent` arrives in reads of `size` bytes.
    fn frame(sent: &[u8], size: usize) -> Vec<(Vec<u8>, bool)> {
        let (mut framer, mut events) = (Framer::default(), Vec::new());
        for (chunk, is_end) in sent.chunks(size).map(|chunk| (chunk, false)).chain([(&b""[..], true)]) {
            framer.buffer.extend(chunk);
            while let Some(Lines { text, events: lines, .. }) = framer.take(is_end) {
                assert!(text.len() <= size + MAX_EVENT_BYTES + MOST_DECOMPRESSED_BYTES);
                events.extend(lines.iter().map(|line| (text[line.range.clone()].to_vec(), line.truncated)));
            }
            assert!(framer.buffer.len() <= MAX_EVENT_BYTES);
        }
        events
    }

    #[test]
    fn senders_habits_are_understood() {
        let sent = b"<1>a\r\n\n<2>python\x007 <3>b\nc\n\n404 not found\n2026-01-01 d\n12";
        let texts: Vec<_> = frame(sent, 3).into_iter().map(|(text, _)| String::from_utf8(text).unwrap()).collect();
        assert_eq!(texts, ["<1>a", "<2>python", "<3>b\nc", "404 not found", "2026-01-01 d", "12"]);
        assert_eq!(frame(b"99 <1>half", 100), [(b"<1>half".to_vec(), true)]);
    }

    #[test]
    fn a_long_message_is_passed_on_whole_in_parts() {
        let long = format!("<1>{}", "é".repeat(MAX_EVENT_BYTES));
        for sent in [format!("{long}\n<2>next\n"), format!("{} {long}<2>next\n", long.len())] {
            let (texts, cuts): (Vec<_>, Vec<_>) = frame(sent.as_bytes(), 5000).into_iter().unzip();
            assert_eq!(cuts, [true, true, false, false]);
            assert!(texts.iter().all(|text| str::from_utf8(text).is_ok()));
            assert!(texts[..3].concat() == long.as_bytes() && texts[3] == b"<2>next");
        }
    }

    fn compressed(text: &str) -> Vec<u8> {
        let mut message = b"z".to_vec();
        let mut encoder = flate2::read::ZlibEncoder::new(text.as_bytes(), flate2::Compression::default());
        std::io::copy(&mut encoder, &mut message).unwrap();
        [format!("{} ", message.len()).into_bytes(), message].concat()
    }

    #[test]
    fn a_compressed_message_is_held_to_the_limits_once_it_is_decompressed() {
        let sent = [compressed("<1>a\nb"), b"5 zebras\n".into(), compressed(&"x".repeat(1 << 20)).repeat(3)].concat();
        for size in [1, sent.len()] {
            let events = frame(&sent, size);
            assert_eq!(events[..2], [(b"<1>a\nb".to_vec(), false), (b"5 zebras".to_vec(), false)]);
            assert!(events[2..] == vec![(vec![b'x'; MAX_EVENT_BYTES], true); 3 * 4]);
        }
    }

    /// How the bytes are split into reads makes no difference, and no letter is lost or doubled.
    #[test]
    fn fuzz_syslog() {
        let seeds = [
            b"\x03<1>a\r\n\n<2>python\x007 <3>b\nc\n\n404 not found\n99 <1>half".to_vec(),
            [vec![1], compressed("<1>aaaaaaaa")].concat(),
        ];
        crate::workers::logs::fuzz::run(&seeds, |input| {
            let Some((size, sent)) = input.split_first() else { return };
            let events = frame(sent, usize::from(*size) + 1);
            assert_eq!(events, frame(sent, 1 << 20));
            let letters = |text: &[u8]| text.iter().filter(|byte| byte.is_ascii_alphabetic()).count();
            if !sent.windows(2).any(|pair| pair == b"zx") {
                assert_eq!(events.iter().map(|(text, _)| letters(text)).sum::<usize>(), letters(sent));
            }
            let Lines { text, events, .. } = datagram(sent);
            assert!(events.iter().all(|event| event.range.len() <= MAX_EVENT_BYTES && event.range.end <= text.len()));
        });
    }

    proptest! {
        #[test]
        fn both_framings_can_be_mixed_and_split_anywhere(
            messages in prop::collection::vec(("<[0-9]{1,3}>[a-z0-9 <]{0,20}", any::<bool>()), 0..8), size in 1..40usize,
        ) {
            let frame_of = |(text, is_counted): &(String, bool)| match is_counted {
                true => format!("{} {text}", text.len()),
                false => format!("{text}\n"),
            };
            let sent: String = messages.iter().map(frame_of).collect();
            let expected: Vec<_> = messages.into_iter().map(|(text, _)| (text.into_bytes(), false)).collect();
            prop_assert_eq!(frame(sent.as_bytes(), size), expected);
        }

        #[test]
        fn how_any_bytes_are_split_makes_no_difference(sent in "[0-9 <a\n\r\0]{0,60}", size in 1..10usize) {
            prop_assert_eq!(frame(sent.as_bytes(), size), frame(sent.as_bytes(), 100));
        }
    }
}
