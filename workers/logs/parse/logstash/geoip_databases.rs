//! The MaxMind files that `geoip` may read. A node's settings name them, and never a definition.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

pub(super) type Database = maxminddb::Reader<Vec<u8>>;

/// Clones share the files, each of which is read when a pipeline first needs it, and again once it has changed.
#[derive(Clone, Default)]
pub(crate) struct GeoipDatabases(Arc<Mutex<Vec<File>>>);

struct File {
    path: PathBuf,
    loaded: Option<(SystemTime, Arc<Database>)>,
}

impl GeoipDatabases {
    pub fn set_paths(&self, paths: &[PathBuf]) {
        *self.0.lock() = paths.iter().map(|path| File { path: path.clone(), loaded: None }).collect();
    }

    /// Reads a file, and gives the kind of database that it holds, such as `GeoLite2-City`.
    pub fn kind_of(path: &Path) -> Result<String, String> {
        Ok(File { path: path.to_owned(), loaded: None }.load()?.metadata().database_type.clone())
    }

    /// The database whose file has this name, or else the first of networks or of places, as `wants_asn` says.
    pub(super) fn find(&self, name: Option<&str>, wants_asn: bool) -> Result<Option<Arc<Database>>, String> {
        let (mut files, name) = (self.0.lock(), name.and_then(|name| Path::new(name).file_name()));
        if let Some(file) = files.iter_mut().find(|file| file.path.file_name() == name) {
            return file.load().map(Some);
        }
        for file in files.iter_mut() {
            let database = file.load()?;
            if is_asn(&database.metadata().database_type) == wants_asn {
                return Ok(Some(database));
            }
        }
        Ok(None)
    }
}

/// Whether a database of this kind, or in a file of this name, is of networks rather than of places.
pub(super) fn is_asn(name: &str) -> bool {
    name.split(|letter: char| !letter.is_ascii_alphabetic()).any(|word| ["asn", "isp"].contains(&&*word.to_lowercase()))
}

impl File {
    fn load(&mut self) -> Result<Arc<Database>, String> {
        let failed = |error: &dyn std::fmt::Display| format!("cannot read {}: {error}", self.path.display());
        let modified = self.path.metadata().and_then(|file| file.modified()).map_err(|error| failed(&error))?;
        if let Some((_, database)) = self.loaded.as_ref().filter(|(loaded, _)| *loaded == modified) {
            return Ok(Arc::clone(database));
        }
        let database = Arc::new(Database::open_readfile(&self.path).map_err(|error| failed(&error))?);
        self.loaded = Some((modified, Arc::clone(&database)));
        Ok(database)
    }
}
