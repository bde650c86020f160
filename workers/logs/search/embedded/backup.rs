//! Copying an index that another process may be writing, and checking one.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags};

use super::catalog::{self, Location};
use super::directory::{DATA, IndexDirectory, SET_ASIDE, WORDS, catalog_error};
use super::{migration, removal};
use crate::workers::logs::search::SearchError;

/// Each attempt copies only what the last one did not, so a few are enough to catch up with any merge.
const ATTEMPTS: usize = 20;

/// Copies an SQLite file as it is at one moment.
pub(crate) fn copy_database(from: &Path, to: &Path) -> Result<(), SearchError> {
    let copied = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .and_then(|database| database.execute("VACUUM INTO ?", [to.to_string_lossy()]));
    copied.map_err(|source| SearchError::Catalog { path: from.to_owned(), source })?;
    File::open(to).and_then(|file| file.sync_all()).map_err(|source| SearchError::Io { path: to.to_owned(), source })
}

/// Copies the catalogue, then the files that it names. If a merge has meanwhile removed one, it starts over.
pub(crate) fn copy_index(from: &Path, to: &Path) -> Result<(), SearchError> {
    if !migration::is_current(from)? {
        return Err(SearchError::Unmigrated(from.to_owned()));
    }
    let failed = |source| SearchError::Io { path: to.to_owned(), source };
    let (from, copy) = (IndexDirectory::open(from, false)?, IndexDirectory::open(to, false)?);
    let (catalog_path, mut copied) = (to.join(catalog::FILE), std::collections::BTreeSet::new());
    fs::create_dir_all(to).map_err(failed)?;
    let mut missing = None;
    for _ in 0..ATTEMPTS {
        copy_database(&from.directory.join(catalog::FILE), &catalog_path)?;
        let segments = catalog::open_snapshot(to).and_then(|catalog| catalog::segments(&catalog, "file NOTNULL", []));
        let mut wanted = std::collections::BTreeSet::new();
        missing = None;
        for info in segments.map_err(|error| catalog_error(to, error))? {
            let Location::File(file) = info.location else { continue };
            let data = if info.damage.is_some() { SET_ASIDE } else { DATA };
            let copy_one = |extension| copy_file(&from.path(&file, extension), &copy.path(&file, extension));
            // A word index that is missing is made again.
            if copied.contains(&file)
                || (copy_one(data).map_err(failed)? && copy_one(WORDS).map(|_| true).map_err(failed)?)
            {
                copied.insert(file.clone());
            } else {
                missing = Some(from.path(&file, data));
            }
            wanted.insert(file);
        }
        if missing.is_none() {
            copied.difference(&wanted).try_for_each(|file| copy.unlink(file))?;
            return migration::write_format(to).map_err(failed);
        }
        fs::remove_file(&catalog_path).map_err(failed)?;
    }
    Err(SearchError::Io { path: missing.unwrap_or_default(), source: io::ErrorKind::NotFound.into() })
}

/// Says whether the file was there.
pub(crate) fn copy_file(from: &Path, to: &Path) -> io::Result<bool> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    match fs::copy(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        copied => copied.and_then(|_| File::open(to)?.sync_all()).map(|()| true),
    }
}

/// What a check of the index found.
pub(crate) struct Health {
    pub events: usize,
    pub bytes: u64,
    pub segments: usize,
    /// How many segments were read whole in the time allowed.
    pub verified: usize,
    pub damage: Vec<String>,
}

impl IndexDirectory {
    /// Looks for every file, and checks the checksums of the newest for as long as it `may_take`.
    pub fn check(&self, may_take: Duration) -> Result<Health, SearchError> {
        let began = Instant::now();
        let health = self.read(|snapshot| {
            let (segments, bytes) = snapshot.with_catalog(|catalog| {
                Ok((catalog::segments(catalog, "day NOTNULL ORDER BY id DESC", [])?, removal::size(catalog)?))
            })?;
            let events = segments.iter().map(|info| info.rows).sum();
            let mut health = Health { events, bytes, segments: segments.len(), verified: 0, damage: Vec::new() };
            for info in segments {
                let why =
                    info.damage.clone().map_or_else(|| snapshot.reader(&info), |why| Err(SearchError::Damaged(why)));
                let why = match why {
                    Ok(_) if began.elapsed() > may_take => continue,
                    Ok(reader) => reader.verify().err().map(|error| error.to_string()),
                    Err(SearchError::Damaged(why)) => Some(why),
                    Err(error) => return Err(error),
                };
                health.verified += 1;
                // The node, which is another process, may have merged it away.
                let is_listed = || {
                    catalog::open_snapshot(&self.directory).and_then(|now| catalog::segments(&now, "id = ?", [info.id]))
                };
                if let Some(why) = why.filter(|_| !is_listed().is_ok_and(|listed| listed.is_empty())) {
                    health.damage.push(self.describe_damage(&info, &why));
                }
            }
            Ok(health)
        });
        Ok(health?.0)
    }
}
