//! The word index beside each data file: for every word of the raw text, the rows that hold it.
//!
//! The file is a series of blocks, a directory, and the directory's length in four bytes. Each of the first two is a
//! zstd frame with a checksum. A block lists words in order, each with its rows: as a bitmap if they are many, else as
//! gaps. The directory has each block's first word and length. It holds no positions, and can be made again.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use arrow_buffer::{BooleanBuffer, Buffer, bit_util};
use hashbrown::HashMap;

use super::varint;
use crate::workers::logs::search::words::{LONGEST, fits_wildcard, folded, next_word, readings};

const BLOCK_BYTES: usize = 16 << 10;
/// A word of up to this many bytes is looked up as a number.
const SHORT: usize = 15;

#[derive(Default)]
struct Rows {
    /// One more than the last row.
    end: u32,
    gaps: Vec<u8>,
}

#[derive(Default)]
pub(super) struct WordIndexBuilder {
    short: HashMap<u128, Rows>,
    long: HashMap<Vec<u8>, Rows>,
    rows: u32,
    folded: Vec<u8>,
}

impl Rows {
    #[inline]
    fn add(&mut self, row: u32) {
        if self.end <= row {
            varint::push(&mut self.gaps, (row - self.end).into());
            self.end = row + 1;
        }
    }
}

impl WordIndexBuilder {
    /// Adds the raw text of the next row.
    pub fn add(&mut self, raw: &str) {
        for text in readings(raw) {
            if text.is_ascii() { self.add_ascii(text.as_bytes()) } else { self.add_any(&text) }
        }
        self.rows += 1;
    }

    /// Turns all but letters and digits into zeros, and then finds the edges of words sixteen bytes at a time.
    fn add_ascii(&mut self, text: &[u8]) {
        const HIGH_BITS: u128 = u128::from_ne_bytes([0x80; 16]);
        let mut folded = std::mem::take(&mut self.folded);
        folded.clear();
        folded.extend(text.iter().map(|&byte| {
            let is_kept = ((byte | 0x20).wrapping_sub(b'a') < 26) | (byte.wrapping_sub(b'0') < 10);
            if is_kept { byte | 0x20 } else { 0 }
        }));
        folded.extend([0; 32]);
        let load = |at: usize| folded[at..].first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes));
        let mut at = 0;
        while at < text.len() {
            at += load(at).trailing_zeros() as usize / 8;
            let bytes = load(at);
            let zeros = !(bytes + !HIGH_BITS) & HIGH_BITS;
            let mut length = zeros.trailing_zeros() as usize / 8;
            if length > SHORT {
                length = memchr::memchr(0, &folded[at..]).unwrap_or_default();
                self.long.entry_ref(&folded[at..at + length.min(LONGEST)]).or_default().add(self.rows);
            } else if length > 0 {
                self.short.entry(bytes & (zeros - 1)).or_default().add(self.rows);
            }
            at += length;
        }
        self.folded = folded;
    }

    fn add_any(&mut self, mut text: &str) {
        let mut word = String::new();
        while let Some(next) = next_word(&mut text) {
            word.clear();
            word.extend(folded(next));
            if word.len() > SHORT {
                self.long.entry_ref(word.as_bytes()).or_default().add(self.rows);
            } else {
                let mut bytes = [0; 16];
                bytes[..word.len()].copy_from_slice(word.as_bytes());
                self.short.entry(u128::from_le_bytes(bytes)).or_default().add(self.rows);
            }
        }
    }

    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        let short: Vec<_> = self.short.iter().map(|(word, rows)| (word.to_le_bytes(), rows)).collect();
        let short = short.iter().map(|(word, rows)| (&word[..memchr::memchr(0, word).unwrap_or(SHORT)], *rows));
        let words = short.chain(self.long.iter().map(|(word, rows)| (&**word, rows)));
        // Most comparisons are settled by the first eight bytes, without a look at the word itself.
        let prefix = |word: &[u8]| (0..8).fold(0u64, |prefix, at| prefix << 8 | u64::from(*word.get(at).unwrap_or(&0)));
        let mut words: Vec<_> = words.map(|(word, rows)| (prefix(word), word, rows)).collect();
        words.sort_unstable_by_key(|&(prefix, word, _)| (prefix, word));

        let mut zstd = zstd::bulk::Compressor::new(1)?;
        zstd.include_checksum(true)?;
        let (mut directory, mut block, mut bitmap) = (Vec::new(), Vec::new(), Vec::new());
        let bitmap_bytes = (self.rows as usize).div_ceil(8);
        for (number, (_, word, rows)) in words.iter().enumerate() {
            if block.is_empty() {
                varint::push_bytes(&mut directory, word);
            }
            varint::push_bytes(&mut block, word);
            if rows.gaps.len() < bitmap_bytes {
                varint::push_bytes(&mut block, &rows.gaps);
            } else {
                bitmap.clear();
                bitmap.resize(bitmap_bytes, 0);
                set_gaps(&mut bitmap, &rows.gaps)?;
                varint::push_bytes(&mut block, &bitmap);
            }
            // A long list gets a block of its own, so that its bytes are coded by their own frequencies.
            let next_is_long = words.get(number + 1).is_none_or(|(.., next)| next.gaps.len() >= BLOCK_BYTES / 8);
            if block.len() >= BLOCK_BYTES || rows.gaps.len() >= BLOCK_BYTES / 8 || next_is_long {
                let frame = zstd.compress(&block)?;
                varint::push(&mut directory, frame.len() as u64);
                out.write_all(&frame)?;
                block.clear();
            }
        }
        let frame = zstd.compress(&directory)?;
        out.write_all(&frame)?;
        out.write_all(&(frame.len() as u32).to_le_bytes())
    }
}

fn damaged() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

fn set_gaps(bitmap: &mut [u8], mut gaps: &[u8]) -> io::Result<()> {
    let mut next = 0;
    while let Some(gap) = varint::take(&mut gaps) {
        let row = (gap as usize).checked_add(next).filter(|row| row / 8 < bitmap.len()).ok_or_else(damaged)?;
        bit_util::set_bit(bitmap, row);
        next = row + 1;
    }
    Ok(())
}

pub(super) struct WordIndex {
    file: File,
    rows: usize,
    directory: Vec<u8>,
}

impl WordIndex {
    pub fn open(path: &Path, rows: usize) -> io::Result<Self> {
        let (file, mut tail) = (File::open(path)?, [0; 4]);
        let end = file.metadata()?.len().checked_sub(4).ok_or_else(damaged)?;
        file.read_exact_at(&mut tail, end)?;
        let length = u32::from_le_bytes(tail).into();
        let directory = read_frame(&file, end.checked_sub(length).ok_or_else(damaged)?, length)?;
        Ok(Self { file, rows, directory })
    }

    /// The rows with a word that [fits](fits_wildcard) `parts`. One part is a whole word.
    pub fn rows_with(&self, parts: &[String]) -> io::Result<BooleanBuffer> {
        let start = parts.first().map_or(&[][..], String::as_bytes);
        let is_beyond = |word: &[u8]| word > start && !(parts.len() > 1 && word.starts_with(start));
        let (mut directory, mut offset, mut blocks) = (&self.directory[..], 0, Vec::new());
        while let Some(first) = varint::take_bytes(&mut directory).filter(|first| !is_beyond(first)) {
            let length = varint::take(&mut directory).ok_or_else(damaged)?;
            if first <= start {
                blocks.clear();
            }
            blocks.push((offset, length));
            offset += length;
        }
        let mut bitmap = vec![0; self.rows.div_ceil(8)];
        for (offset, length) in blocks {
            let block = read_frame(&self.file, offset, length)?;
            let mut rest = &block[..];
            while let Some(word) = varint::take_bytes(&mut rest).filter(|word| !is_beyond(word)) {
                let rows = varint::take_bytes(&mut rest).ok_or_else(damaged)?;
                if !word.starts_with(start) || !str::from_utf8(word).is_ok_and(|word| fits_wildcard(word, parts)) {
                    continue;
                }
                if rows.len() == bitmap.len() {
                    bitmap.iter_mut().zip(rows).for_each(|(byte, more)| *byte |= more);
                } else {
                    set_gaps(&mut bitmap, rows)?;
                }
            }
        }
        Ok(BooleanBuffer::new(Buffer::from_vec(bitmap), 0, self.rows))
    }
}

fn read_frame(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    const LARGEST: u64 = 64 << 20;
    let mut frame = vec![0; length.min(LARGEST) as usize];
    file.read_exact_at(&mut frame, offset)?;
    let size = zstd::zstd_safe::get_frame_content_size(&frame).ok().flatten().filter(|size| *size <= LARGEST);
    zstd::bulk::decompress(&frame, size.ok_or_else(damaged)? as usize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::workers::logs::search::words::{has_phrase, words};

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(60))]

        #[test]
        fn the_index_finds_the_rows_that_a_scan_finds(
            lines in prop::collection::vec(r"(a|B|7|é|订|\\n|\{| |-{16}|x{15}|Y{250}){0,9}", 1..40)
        ) {
            let (mut builder, mut file) = (WordIndexBuilder::default(), tempfile::NamedTempFile::new().unwrap());
            lines.iter().for_each(|line| builder.add(line));
            builder.write(&mut file).unwrap();
            let index = WordIndex::open(file.path(), lines.len()).unwrap();
            let scan = |test: &dyn Fn(&str) -> bool| {
                BooleanBuffer::from_iter(lines.iter().map(|line| readings(line).any(|text| test(&text))))
            };
            for word in lines.iter().flat_map(|line| words(line)).chain(["absent".to_owned()]).take(30) {
                let whole = [word.clone()];
                prop_assert_eq!(index.rows_with(&whole).unwrap(), scan(&|text| has_phrase(text, &whole)));
                for parts in [[word.clone(), String::new()], [String::new(), word.clone()]] {
                    let fits = |text: &str| words(text).iter().any(|word| fits_wildcard(word, &parts));
                    prop_assert_eq!(index.rows_with(&parts).unwrap(), scan(&fits));
                }
            }
        }
    }
}
