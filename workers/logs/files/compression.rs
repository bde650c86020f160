//! The compressed forms of a log that can be read. They are told by their first bytes, never by name.

use std::io::{self, Read};

use bzip2::read::MultiBzDecoder;
use flate2::read::MultiGzDecoder;
use liblzma::read::XzDecoder;
use liblzma::stream::{CONCATENATED, Stream};

/// How many of a file's first bytes [`Compression::of`] needs.
pub(crate) const MAGIC_BYTES: usize = 10;

/// The most memory that an xz file may ask for. `xz -9` needs 65 MiB, and zstd has a limit of its own.
const XZ_MEMORY: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    /// `None` for plain text. A form that would only make garbage is an error.
    pub fn of(first_bytes: &[u8]) -> io::Result<Option<Self>> {
        let refuse = |what| Err(io::Error::other(format!("it is {what}; only gzip, zstd, xz and bzip2 are read")));
        Ok(Some(match first_bytes {
            [0x1F, 0x8B, ..] => Self::Gzip,
            // The second is a frame to skip, with which `pzstd` begins.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Self::Zstd,
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [b'B', b'Z', b'h', b'1'..=b'9', block @ ..]
                if block.starts_with(b"1AY&SY") || block.starts_with(b"\x17rE8P\x90") =>
            {
                Self::Bzip2
            }
            [b'P', b'K', 3, 4, ..] => return refuse("a zip archive"),
            [0x04, 0x22, 0x4D, 0x18, ..] => return refuse("compressed with lz4"),
            _ => return Ok(None),
        }))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
        }
    }

    /// The text of `source`, which may be several archives one after another.
    pub fn decoder(self, source: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(source)),
            Self::Zstd => Box::new(zstd::Decoder::new(source)?),
            Self::Xz => Box::new(XzDecoder::new_stream(source, Stream::new_stream_decoder(XZ_MEMORY, CONCATENATED)?)),
            Self::Bzip2 => Box::new(MultiBzDecoder::new(source)),
        })
    }
}
