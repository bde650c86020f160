//! Shares a node's file descriptors among the files that its tasks follow.
//!
//! A file that stays open can be read to its end after it is deleted. One that does not is opened for each read.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use super::Access;

/// Opens files for reading, and counts those that are open. Clones share the count.
#[derive(Clone)]
pub(crate) struct OpenFiles {
    access: Arc<Access>,
    count: Arc<AtomicUsize>,
    most: usize,
}

pub(super) struct OpenFile {
    pub file: File,
    count: Arc<AtomicUsize>,
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

impl OpenFiles {
    /// Half of the process's descriptors may stay open. The rest are for connections and the index.
    pub fn new(access: Access) -> Self {
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        Self::at_most(limit.unwrap_or(usize::MAX) / 2, access)
    }

    pub(super) fn at_most(most: usize, access: Access) -> Self {
        Self { access: access.into(), count: Arc::default(), most }
    }

    pub(super) fn open(&self, path: &Path) -> io::Result<OpenFile> {
        let file = self.access.open_to_read(path)?;
        self.count.fetch_add(1, Relaxed);
        Ok(OpenFile { file, count: self.count.clone() })
    }

    /// Whether a file must be closed after each use.
    pub(super) fn is_full(&self) -> bool {
        self.count.load(Relaxed) > self.most
    }

    /// Whether quiet files should be closed, to leave room for busy ones.
    pub(super) fn is_crowded(&self) -> bool {
        self.count.load(Relaxed) > self.most / 4 * 3
    }
}
