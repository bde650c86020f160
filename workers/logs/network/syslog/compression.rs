//! Compressed syslog, as rsyslog sends it: a whole connection as one zlib stream, or single messages as `z` and zlib.
//! gzip is taken too.

use std::io::{self, Read, Write};

use flate2::{bufread, write};

/// How large one message may be once it is decompressed.
pub(super) const MAX_MESSAGE_BYTES: usize = 256 << 10;

/// About how much of a connection is decompressed at a time.
const STEP_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) enum Compression {
    Zlib,
    Gzip,
}

impl Compression {
    /// How many bytes tell it.
    pub const HEADER_BYTES: usize = 2;

    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Some(Self::Zlib),
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            _ => None,
        }
    }
}

/// A message's text, and whether that is cut at the limit. `None` unless the message is compressed and undamaged.
pub(super) fn decompress_message(message: &[u8]) -> Option<(Vec<u8>, bool)> {
    let (data, mut text, most) =
        (message.strip_prefix(b"z").unwrap_or(message), Vec::new(), MAX_MESSAGE_BYTES as u64 + 1);
    match Compression::of(data)? {
        Compression::Zlib => bufread::ZlibDecoder::new(data).take(most).read_to_end(&mut text).ok()?,
        Compression::Gzip => bufread::MultiGzDecoder::new(data).take(most).read_to_end(&mut text).ok()?,
    };
    let is_cut = text.len() > MAX_MESSAGE_BYTES;
    text.truncate(MAX_MESSAGE_BYTES);
    Some((text, is_cut))
}

/// Decompresses a connection in steps, so that a little input cannot take much memory.
pub(super) struct Decompressor {
    /// Received, and not yet decompressed.
    pub input: Vec<u8>,
    decoder: Decoder,
}

enum Decoder {
    Zlib(Box<write::ZlibDecoder<Vec<u8>>>),
    Gzip(Box<write::MultiGzDecoder<Vec<u8>>>),
}

impl Decompressor {
    pub fn new(compression: Compression, input: Vec<u8>) -> Self {
        let decoder = match compression {
            Compression::Zlib => Decoder::Zlib(write::ZlibDecoder::new(Vec::new()).into()),
            Compression::Gzip => Decoder::Gzip(write::MultiGzDecoder::new(Vec::new()).into()),
        };
        Self { input, decoder }
    }

    /// Appends the next of the text. After an error, the text so far has been appended and the input is dropped.
    pub fn step(&mut self, text: &mut Vec<u8>) -> io::Result<()> {
        let (mut taken, mut outcome, enough) = (0, Ok(()), text.len() + STEP_BYTES);
        while outcome.is_ok() && taken < self.input.len() && text.len() < enough {
            let (written, output) = match &mut self.decoder {
                Decoder::Zlib(decoder) => (write_some(decoder, &self.input[taken..]), decoder.get_mut()),
                Decoder::Gzip(decoder) => (write_some(decoder, &self.input[taken..]), decoder.get_mut()),
            };
            text.append(&mut std::mem::take(output));
            outcome = written.map(|bytes| taken += bytes);
        }
        self.input.drain(..if outcome.is_ok() { taken } else { self.input.len() });
        outcome
    }
}

fn write_some(decoder: &mut impl Write, input: &[u8]) -> io::Result<usize> {
    match decoder.write(input)? {
        0 => Err(io::Error::other("more data follows the end of the compressed stream")),
        taken => decoder.flush().map(|()| taken),
    }
}

#[cfg(test)]
mod tests {
    use flate2::write::{GzEncoder, ZlibEncoder};

    use super::*;

    #[test]
    fn a_stream_gives_all_that_was_flushed_in_steps_of_bounded_size() {
        let text = "<13>paid\n".repeat(100_000);
        let level = flate2::Compression::default();
        let (mut zlib, mut gzip) = (ZlibEncoder::new(Vec::new(), level), GzEncoder::new(Vec::new(), level));
        for encoder in [&mut zlib as &mut dyn Write, &mut gzip] {
            encoder.write_all(text.as_bytes()).and_then(|()| encoder.flush()).unwrap();
        }
        for (sent, size) in [(zlib.get_ref(), 1), (zlib.get_ref(), 5000), (gzip.get_ref(), 1), (gzip.get_ref(), 5000)] {
            let (mut decompressor, mut found) =
                (Decompressor::new(Compression::of(sent).unwrap(), Vec::new()), Vec::new());
            for chunk in sent.chunks(size) {
                decompressor.input.extend(chunk);
                while !decompressor.input.is_empty() {
                    let before = found.len();
                    decompressor.step(&mut found).unwrap();
                    assert!(found.len() - before <= 3 * STEP_BYTES);
                }
            }
            assert!(found == text.as_bytes());
        }
    }
}
