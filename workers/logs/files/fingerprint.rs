//! Recognises a log by its content.

use std::io;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::log_file::{FileStat, LogFile};

/// How much is hashed at each end.
pub(super) const WINDOW: u64 = 4096;

/// The lengths at which the beginning is hashed, so that a shorter copy can be checked too.
const STEPS: [usize; 6] = [4, 16, 64, 256, 1024, WINDOW as usize];

/// The hashes of a text's first bytes, at the first few of [`STEPS`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Beginning([Option<u16>; STEPS.len()]);

/// A file as it was last seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Fingerprint {
    pub identity: u64,
    pub modified: i64,
    pub length: u64,
    /// A hash of both ends of the first `length` bytes. The far end tells apart logs that begin with one banner.
    ends: u64,
    beginning: [u16; STEPS.len()],
}

impl Fingerprint {
    /// Of the whole text, or `None` if it shrank meanwhile.
    pub fn take(file: &mut LogFile) -> io::Result<Option<Self>> {
        let (stat, length) = (file.stat(), file.length());
        Ok(read_ends(file, length)?.map(|ends| Self {
            identity: stat.key.identity,
            modified: stat.modified,
            length,
            ends: xxh3_64(&ends),
            beginning: STEPS.map(|step| ends.get(..step).map_or(0, |start| xxh3_64(start) as u16)),
        }))
    }

    pub fn of_empty(stat: &FileStat) -> Self {
        Self { identity: stat.key.identity, modified: stat.modified, ..Self::default() }
    }

    /// Whether `file` begins with all the text that was seen.
    pub fn is_in(&self, file: &mut LogFile) -> io::Result<bool> {
        Ok(read_ends(file, self.length)?.is_some_and(|ends| xxh3_64(&ends) == self.ends))
    }

    /// Whether this was taken of that file, and it has not been written since.
    pub fn is_current(&self, stat: &FileStat) -> bool {
        (self.identity, self.modified) == (stat.key.identity, stat.modified)
    }

    /// Whether the two texts are the same.
    pub fn same_text(&self, other: &Self) -> bool {
        (self.length, self.ends) == (other.length, other.ends)
    }

    /// Equal for the same text.
    pub fn text_hash(&self) -> u64 {
        self.ends ^ self.length
    }

    /// The beginning of every text that this one could have grown from, and last its own.
    pub fn beginnings(&self) -> impl Iterator<Item = Beginning> {
        let steps = STEPS.iter().take_while(|&&step| step as u64 <= self.length).count();
        (0..=steps).map(|count| Beginning(std::array::from_fn(|step| (step < count).then_some(self.beginning[step]))))
    }

    pub fn beginning(&self) -> Beginning {
        Beginning(std::array::from_fn(|step| (STEPS[step] as u64 <= self.length).then_some(self.beginning[step])))
    }

    /// Whether one text could be the beginning of the other.
    pub fn begins_like(&self, other: &Self) -> bool {
        let shared = STEPS.iter().take_while(|&&step| step as u64 <= self.length.min(other.length)).count();
        self.beginning[..shared] == other.beginning[..shared]
    }
}

/// The first and last [`WINDOW`] of the first `length` bytes, without overlap.
fn read_ends(file: &mut LogFile, length: u64) -> io::Result<Option<Vec<u8>>> {
    let mut ends = vec![0; length.min(2 * WINDOW) as usize];
    let (head, tail) = ends.split_at_mut(length.min(WINDOW) as usize);
    let whole = file.read_at(0, head)? && file.read_at(length - tail.len() as u64, tail)?;
    file.release();
    Ok(whole.then_some(ends))
}

/// Packed, because the store holds one for every log.
impl From<Fingerprint> for String {
    fn from(print: Fingerprint) -> Self {
        let words = [print.identity, print.modified.cast_unsigned(), print.length, print.ends].map(u64::to_le_bytes);
        let beginning = print.beginning.map(u16::to_le_bytes);
        BASE64_STANDARD_NO_PAD.encode([words.as_flattened(), beginning.as_flattened()].concat())
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let unpack = |bytes: Vec<u8>| {
            let (words, beginning) = bytes.split_at_checked(4 * size_of::<u64>())?;
            let [identity, modified, length, ends] =
                <[_; 4]>::try_from(words.as_chunks().0).ok()?.map(u64::from_le_bytes);
            let beginning = <[_; STEPS.len()]>::try_from(beginning.as_chunks().0).ok()?.map(u16::from_le_bytes);
            Some(Self { identity, modified: modified.cast_signed(), length, ends, beginning })
        };
        BASE64_STANDARD_NO_PAD.decode(text).ok().and_then(unpack).ok_or("not a file's fingerprint")
    }
}
