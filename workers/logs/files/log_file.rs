//! An open log file, read by offset whether or not it is gzipped.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::UNIX_EPOCH;

use flate2::read::MultiGzDecoder;
use xxhash_rust::xxh3::xxh3_64;

const GZIP: &[u8] = b"\x1F\x8B";

/// The kind of error that a half-written or damaged archive gives.
pub(super) const BROKEN_ARCHIVE: io::ErrorKind = io::ErrorKind::InvalidData;

/// How files begin that would only make garbage, and what to say of them.
const UNSUPPORTED: [(&[u8], &str); 6] = [
    (b"\x28\xB5\x2F\xFD", "compressed with zstd; only gzip is read"),
    (b"\xFD7zXZ\0", "compressed with xz; only gzip is read"),
    (b"BZh91AY&SY", "compressed with bzip2; only gzip is read"),
    (b"PK\x03\x04", "a zip archive; only gzip is read"),
    (b"\xFF\xFE", "in UTF-16; convert it to UTF-8"),
    (b"\xFE\xFF", "in UTF-16; convert it to UTF-8"),
];

/// What the file system says of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileStat {
    pub key: FileKey,
    pub size: u64,
    /// In nanoseconds since 1970, as is `born`.
    pub modified: i64,
    pub born: Option<i64>,
    pub deleted: bool,
}

/// Tells apart the files that exist at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FileKey {
    /// Not kept in checkpoints: device numbers change with reboots and differ between hosts.
    device: u64,
    /// A hash of the inode number and, where it is recorded, the time of birth, since inode numbers are reused.
    pub identity: u64,
}

impl From<&Metadata> for FileStat {
    fn from(file: &Metadata) -> Self {
        let born =
            file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok());
        let identity = xxh3_64([file.ino().to_le_bytes(), i64::to_le_bytes(born.unwrap_or(0))].as_flattened());
        Self {
            key: FileKey { device: file.dev(), identity },
            size: file.size(),
            modified: file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec()),
            born,
            deleted: file.nlink() == 0,
        }
    }
}

/// The text of a file, as of its last [`restat`](Self::restat).
pub(super) struct LogFile {
    file: File,
    stat: FileStat,
    archive: Option<Archive>,
}

/// A gzipped file can only be read forwards; going back starts again.
struct Archive {
    length: u64,
    position: u64,
    decoder: Option<MultiGzDecoder<File>>,
}

impl LogFile {
    /// A gzipped file is read through once, which fails while it is still being written, unless `known_length` has
    /// the answer.
    pub fn new(file: File, known_length: impl FnOnce(&FileStat) -> Option<u64>) -> io::Result<Self> {
        let stat = FileStat::from(&file.metadata()?);
        let mut magic = [0; 10];
        let magic = file.read_at(&mut magic, 0).map(|read| &magic[..read])?;
        if let Some((_, what)) = UNSUPPORTED.iter().find(|(start, _)| magic.starts_with(start)) {
            return Err(io::Error::other(format!("it is {what}")));
        }
        if !magic.starts_with(GZIP) {
            return Ok(Self { file, stat, archive: None });
        }
        let length = match known_length(&stat) {
            Some(length) => length,
            None => io::copy(&mut MultiGzDecoder::new(&file), &mut io::sink()).map_err(|error| {
                io::Error::new(BROKEN_ARCHIVE, format!("its gzip data is cut short or damaged: {error}"))
            })?,
        };
        Ok(Self { file, stat, archive: Some(Archive { length, position: 0, decoder: None }) })
    }

    pub fn stat(&self) -> FileStat {
        self.stat
    }

    /// Looks again, and says whether the file was written meanwhile.
    pub fn restat(&mut self) -> io::Result<bool> {
        let before = std::mem::replace(&mut self.stat, FileStat::from(&self.file.metadata()?));
        Ok((before.size, before.modified) != (self.stat.size, self.stat.modified))
    }

    pub fn is_archive(&self) -> bool {
        self.archive.is_some()
    }

    /// The length of the text, uncompressed.
    pub fn length(&self) -> u64 {
        self.archive.as_ref().map_or(self.stat.size, |archive| archive.length)
    }

    /// Fills `buffer` from `offset`, or returns false if the text ends first.
    pub fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<bool> {
        let read = match &mut self.archive {
            None => self.file.read_exact_at(buffer, offset),
            Some(archive) => archive.read_at(&self.file, offset, buffer),
        };
        match read {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|()| true),
        }
    }

    /// Frees the memory that reading an archive takes.
    pub fn rest(&mut self) {
        if let Some(archive) = &mut self.archive {
            archive.decoder = None;
        }
    }
}

impl Archive {
    fn read_at(&mut self, mut file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut decoder = match self.decoder.take() {
            Some(decoder) if self.position <= offset => decoder,
            _ => {
                file.rewind()?;
                self.position = 0;
                MultiGzDecoder::new(file.try_clone()?)
            }
        };
        io::copy(&mut decoder.by_ref().take(offset - self.position), &mut io::sink())?;
        decoder.read_exact(buffer)?;
        self.position = offset + buffer.len() as u64;
        self.decoder = Some(decoder);
        Ok(())
    }
}
