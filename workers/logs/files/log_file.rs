//! A log file, read by offset whether or not it is compressed.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use xxhash_rust::xxh3::xxh3_64;

use super::compression::{Compression, MAGIC_BYTES};
use super::open_files::{OpenFile, OpenFiles};

/// The kind of error that a half-written or damaged archive gives.
pub(super) const BROKEN_ARCHIVE: io::ErrorKind = io::ErrorKind::InvalidData;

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
///
/// While it is closed, any use fails as `NotFound` if `path` no longer leads to it.
pub(super) struct LogFile {
    pub path: PathBuf,
    files: OpenFiles,
    open: Option<OpenFile>,
    stat: FileStat,
    archive: Option<Archive>,
}

/// A compressed file can only be read forwards; going back starts again.
struct Archive {
    compression: Compression,
    length: u64,
    position: u64,
    decoder: Option<Box<dyn Read + Send>>,
}

impl LogFile {
    /// A compressed file is read through once, which fails while it is still being written, unless `known_length`
    /// has the answer.
    pub fn open(
        files: &OpenFiles,
        path: &Path,
        known_length: impl FnOnce(&FileStat) -> Option<u64>,
    ) -> io::Result<Self> {
        let open = files.open(path)?;
        let (stat, mut magic) = (FileStat::from(&open.file.metadata()?), [0; MAGIC_BYTES]);
        let compression = Compression::of(open.file.read_at(&mut magic, 0).map(|read| &magic[..read])?)?;
        let archive = |compression: Compression| {
            let damaged = |error| format!("its {} data is cut short or damaged: {error}", compression.name());
            let length = match known_length(&stat) {
                Some(length) => length,
                None => io::copy(&mut compression.decoder(open.file.try_clone()?)?, &mut io::sink())
                    .map_err(|error| io::Error::new(BROKEN_ARCHIVE, damaged(error)))?,
            };
            io::Result::Ok(Archive { compression, length, position: 0, decoder: None })
        };
        let archive = compression.map(archive).transpose()?;
        Ok(Self { path: path.to_owned(), files: files.clone(), open: Some(open), stat, archive })
    }

    pub fn stat(&self) -> FileStat {
        self.stat
    }

    /// Looks again, and says whether the file was written meanwhile.
    pub fn restat(&mut self) -> io::Result<bool> {
        let found = self.open.as_ref().map_or_else(|| fs::metadata(&self.path), |open| open.file.metadata())?;
        let stat = same_file(self.stat.key, &found)?;
        let before = std::mem::replace(&mut self.stat, stat);
        Ok((before.size, before.modified) != (stat.size, stat.modified))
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
        let OpenFile { file, .. } = match &mut self.open {
            Some(open) => open,
            closed @ None => {
                let open = self.files.open(&self.path)?;
                same_file(self.stat.key, &open.file.metadata()?)?;
                closed.insert(open)
            }
        };
        let read = match &mut self.archive {
            None => file.read_exact_at(buffer, offset),
            Some(archive) => archive.read_at(file, offset, buffer),
        };
        match read {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|()| true),
        }
    }

    /// Frees the memory that reading an archive takes, and the descriptor if the node is short of them.
    pub fn release(&mut self) {
        if let Some(archive) = &mut self.archive {
            archive.decoder = None;
        }
        if self.files.is_full() {
            self.close();
        }
    }

    /// Closes the file until it is next read. One that has been deleted could not be opened again.
    pub fn close(&mut self) {
        self.open.take_if(|_| !self.stat.deleted);
    }
}

fn same_file(key: FileKey, found: &Metadata) -> io::Result<FileStat> {
    Some(FileStat::from(found)).filter(|stat| stat.key == key).ok_or(io::ErrorKind::NotFound.into())
}

impl Archive {
    fn read_at(&mut self, mut file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut decoder = match self.decoder.take() {
            Some(decoder) if self.position <= offset => decoder,
            _ => {
                file.rewind()?;
                self.position = 0;
                self.compression.decoder(file.try_clone()?)?
            }
        };
        io::copy(&mut decoder.by_ref().take(offset - self.position), &mut io::sink())?;
        decoder.read_exact(buffer)?;
        self.position = offset + buffer.len() as u64;
        self.decoder = Some(decoder);
        Ok(())
    }
}
