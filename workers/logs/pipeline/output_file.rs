//! Appends lines of JSON to a file, which stays whole if the process dies in the middle of one.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{Advice, fadvise};

use crate::workers::logs::files::Access;
use crate::workers::logs::stream::wire::LINE_START;

/// How much of the file's end stays in the page cache, for whoever follows it.
const CACHED_BYTES: u64 = 32 << 20;

/// A backlog's older lines leave the page cache each time that this much has been appended.
const UNCACHE_STEP: u64 = 4 << 20;

/// Why the output file could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", path.display())]
pub(super) struct WriteError {
    path: PathBuf,
    cause: io::Error,
}

/// A task's `to.file`. It is opened anew after each flush, so it can be rotated like any log.
pub(super) struct OutputFile {
    path: PathBuf,
    access: Access,
    open: Option<File>,
}

impl OutputFile {
    /// Makes the file if need be, so that a bad path shows before the first event.
    pub fn create(path: PathBuf, access: Access) -> Result<Self, WriteError> {
        let mut output = Self { path, access, open: None };
        output.append(b"")?;
        output.open = None;
        Ok(output)
    }

    pub fn append(&mut self, lines: &[u8]) -> Result<(), WriteError> {
        let file = self.open.take().map_or_else(|| self.access.open_to_append(&self.path), Ok);
        self.open = Some(file.and_then(|file| append(&file, lines).map(|()| file)).map_err(|cause| self.error(cause))?);
        Ok(())
    }

    /// Makes all that was appended durable.
    pub fn flush(&mut self) -> Result<(), WriteError> {
        match self.open.take().map(|file| file.sync_data().and_then(|()| uncache(&file))) {
            // A pipe or a terminal has nothing to sync.
            Some(Err(cause)) if cause.kind() != io::ErrorKind::InvalidInput => Err(self.error(cause)),
            _ => Ok(()),
        }
    }

    fn error(&self, cause: io::Error) -> WriteError {
        WriteError { path: self.path.clone(), cause }
    }
}

/// Gives back the memory of older lines, so that a backlog reuses the same pages rather than push out other programs'.
/// For lines that are not yet on disk, this only starts the writing, and a later call frees them.
fn uncache(file: &File) -> io::Result<()> {
    let older = NonZeroU64::new(file.metadata()?.len().saturating_sub(CACHED_BYTES));
    older.map_or(Ok(()), |older| Ok(fadvise(file, 0, Some(older), Advice::DontNeed)?))
}

/// The lock keeps another task, or an earlier term's last write, from being taken for a torn line.
fn append(mut file: &File, lines: &[u8]) -> io::Result<()> {
    file.lock()?;
    let length = file.metadata()?.len();
    mend(file, length)?;
    file.write_all(lines)?;
    file.unlock()?;
    if (length + lines.len() as u64) / UNCACHE_STEP > length / UNCACHE_STEP { uncache(file) } else { Ok(()) }
}

/// Removes an unfinished last line if it is ours, since it will be written again. Anyone else's is only ended.
fn mend(mut file: &File, length: u64) -> io::Result<()> {
    let start = start_of_last_line(file, length)?;
    if start == length {
        return Ok(());
    }
    let mut beginning = vec![0; LINE_START.len().min((length - start) as usize)];
    file.read_exact_at(&mut beginning, start)?;
    if LINE_START.starts_with(&beginning) { file.set_len(start) } else { file.write_all(b"\n") }
}

fn start_of_last_line(file: &File, mut end: u64) -> io::Result<u64> {
    let mut buffer = [0; 1024];
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let block = &mut buffer[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(line_break) = memchr::memrchr(b'\n', block) {
            return Ok(start + line_break as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::workers::logs::files::FileSettings;

    fn after_appending_to(before: &str) -> String {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out.ndjson");
        fs::write(&path, before).unwrap();
        let access = Access::new(&FileSettings { allow: Some(vec![directory.path().to_owned()]) });
        OutputFile::create(path.clone(), access).unwrap().append(b"new\n").unwrap();
        fs::read_to_string(path).unwrap()
    }

    #[test]
    fn a_line_torn_at_any_byte_is_removed() {
        let line = format!(r#"{{"_id":"1","text":"{}"}}"#, "x".repeat(3000));
        for torn in [0, 1, 7, 8, 9, 1023, 1024, 1025, line.len()] {
            assert_eq!(after_appending_to(&format!("old\n{}", &line[..torn])), "old\nnew\n");
            assert_eq!(after_appending_to(&line[..torn]), "new\n");
        }
    }

    #[test]
    fn text_that_someone_else_wrote_is_kept() {
        assert_eq!(after_appending_to("notes"), "notes\nnew\n");
    }
}
