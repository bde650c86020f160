//! Checksums over a data file. Parquet has none of its own here, and a flipped bit must not become a wrong answer.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use parquet::errors::Result;
use parquet::file::reader::{ChunkReader, Length};
use xxhash_rust::xxh3::xxh3_64;

const BLOCK: usize = 16 << 10;

fn checksum(block: &[u8]) -> [u8; 4] {
    (xxh3_64(block) as u32).to_le_bytes()
}

/// Writes a file, and takes the checksum of each block.
pub(super) struct ChecksumWriter {
    file: io::BufWriter<File>,
    block: Vec<u8>,
    checksums: Vec<u8>,
}

impl ChecksumWriter {
    pub fn new(file: File) -> Self {
        Self {
            file: io::BufWriter::with_capacity(16 * BLOCK, file),
            block: Vec::with_capacity(BLOCK),
            checksums: Vec::new(),
        }
    }

    /// Makes the file durable, and returns its length and checksums.
    pub fn finish(mut self) -> io::Result<(u64, Vec<u8>)> {
        self.end_block()?;
        let file = self.file.into_inner()?;
        file.sync_all()?;
        Ok((file.metadata()?.len(), self.checksums))
    }

    fn end_block(&mut self) -> io::Result<()> {
        self.checksums.extend(checksum(&self.block));
        self.file.write_all(&self.block)?;
        self.block.clear();
        Ok(())
    }
}

impl Write for ChecksumWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK {
            self.end_block()?;
        }
        let taken = bytes.len().min(BLOCK - self.block.len());
        self.block.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The checksums of bytes that are in memory.
pub(super) fn checksums(bytes: &[u8]) -> Vec<u8> {
    bytes.chunks(BLOCK).flat_map(checksum).collect()
}

pub(super) enum Content {
    File(File),
    Memory(Bytes),
}

/// Reads a segment's bytes, and checks every block that it touches. Clones share the file.
#[derive(Clone)]
pub(super) struct CheckedReader(Arc<Shared>);

struct Shared {
    content: Content,
    length: u64,
    checksums: Vec<u8>,
    damage: OnceLock<&'static str>,
}

impl CheckedReader {
    pub fn new(content: Content, length: u64, checksums: Vec<u8>) -> Self {
        let damage = OnceLock::new();
        if matches!(&content, Content::Memory(bytes) if bytes.len() as u64 != length || self::checksums(bytes) != checksums)
        {
            damage.get_or_init(|| "its bytes have changed");
        }
        Self(Arc::new(Shared { content, length, checksums, damage }))
    }

    /// What was wrong with the bytes, if a read failed because of them.
    pub fn damage(&self) -> Option<&'static str> {
        self.0.damage.get().copied()
    }

    /// Reads all of it.
    pub fn verify(&self) -> io::Result<()> {
        let step = 64 * BLOCK as u64;
        (0..self.0.length)
            .step_by(step as usize)
            .try_for_each(|at| self.read(at, step.min(self.0.length - at) as usize).map(drop))
    }

    fn read(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let Shared { content, length: size, checksums, damage } = &*self.0;
        let damaged = |why| io::Error::other(*damage.get_or_init(|| why));
        let end = start.checked_add(length as u64).filter(|end| end <= size).ok_or(io::ErrorKind::UnexpectedEof)?;
        let file = match content {
            _ if let Some(why) = self.damage() => return Err(damaged(why)),
            Content::Memory(bytes) => return Ok(bytes.slice(start as usize..end as usize)),
            Content::File(file) => file,
        };
        let first = start - start % BLOCK as u64;
        let mut blocks = vec![0; (end.next_multiple_of(BLOCK as u64).min(*size) - first) as usize];
        file.read_exact_at(&mut blocks, first).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => damaged("it is cut short"),
            _ if error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) => {
                damaged("the disk cannot read it")
            }
            _ => error,
        })?;
        let expected = checksums.as_chunks::<4>().0.iter().skip(first as usize / BLOCK);
        if blocks.chunks(BLOCK).zip(expected).any(|(block, expected)| checksum(block) != *expected) {
            return Err(damaged("its bytes have changed"));
        }
        Ok(Bytes::from(blocks).slice((start - first) as usize..(end - first) as usize))
    }
}

impl Length for CheckedReader {
    fn len(&self) -> u64 {
        self.0.length
    }
}

impl ChunkReader for CheckedReader {
    type T = bytes::buf::Reader<Bytes>;

    /// With an offset index, Parquet reads only its footer this way.
    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(self.read(start, self.0.length.saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.read(start, length)?)
    }
}
