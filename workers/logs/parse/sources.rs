//! The files that a log type names: on disk where it is written, and inside its definition once it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::read_text;

const MAX_DIRECTORY_DEPTH: usize = 16;

/// A file that could not be read.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum SourceError {
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: String },
    #[error("the text of `{0}` is not in the definition; store it with `hotseat apply`, or give it under `files`")]
    NotStored(String),
}

pub(crate) struct Sources<'a> {
    stored: &'a BTreeMap<String, String>,
    /// Where relative names lead. Without it, the disk is never touched.
    directory: Option<&'a Path>,
    /// Whether the environment may supply a morphline's variables.
    pub environment: bool,
    /// Every file read so far, by name.
    pub used: BTreeMap<String, String>,
    /// The first failure to read one.
    pub failure: Option<SourceError>,
}

impl<'a> Sources<'a> {
    pub fn stored(stored: &'a BTreeMap<String, String>) -> Self {
        Self { stored, directory: None, environment: false, used: BTreeMap::new(), failure: None }
    }

    /// Prefers what is on disk to what was stored.
    pub fn on_disk(directory: &'a Path, stored: &'a BTreeMap<String, String>) -> Self {
        Self { directory: Some(directory), ..Self::stored(stored) }
    }

    pub fn exists(&self, name: &str) -> bool {
        self.path(name).is_some_and(|path| path.exists()) || self.stored_under(name).next().is_some()
    }

    /// The text of a file, or of each file under a directory in order of name.
    pub fn read(&mut self, name: &str) -> Result<Vec<String>, SourceError> {
        Ok(self.read_named(name)?.into_values().collect())
    }

    /// The same, by their names.
    pub fn read_named(&mut self, name: &str) -> Result<BTreeMap<String, String>, SourceError> {
        let mut files: BTreeMap<_, _> =
            self.stored_under(name).map(|(name, text)| (name.clone(), clean(text))).collect();
        let outcome = match self.path(name) {
            Some(path) if path.exists() || files.is_empty() => {
                files.clear();
                read_tree(&path, name.trim_end_matches('/'), 0, &mut files)
            }
            _ if files.is_empty() => Err(SourceError::NotStored(name.to_owned())),
            _ => Ok(()),
        };
        outcome.inspect_err(|error| _ = self.failure.get_or_insert(error.clone()))?;
        // A pipeline's text is kept without its passwords, and may be read again with the patterns beside it.
        let known: BTreeSet<_> = self.used.keys().map(PathBuf::from).collect();
        let new = files.iter().filter(|(name, _)| !known.contains(Path::new(name)));
        self.used.extend(new.map(|(name, text)| (name.clone(), text.clone())));
        Ok(files)
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        self.directory.map(|directory| directory.join(name))
    }

    fn stored_under(&self, name: &str) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.stored.iter().filter(move |(stored, _)| Path::new(stored).starts_with(name))
    }
}

/// The name of a file that is given relative to the file `from`.
pub(super) fn beside(from: &str, name: &str) -> String {
    Path::new(from).with_file_name(name).to_string_lossy().into_owned()
}

/// Text that came through the API has not passed through [`read_text`].
fn clean(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

fn read_tree(path: &Path, name: &str, depth: usize, files: &mut BTreeMap<String, String>) -> Result<(), SourceError> {
    let failed = |error: io::Error| SourceError::Read { path: path.to_owned(), cause: error.to_string() };
    if !path.is_dir() {
        files.insert(name.to_owned(), read_text(path).map_err(failed)?);
        return Ok(());
    }
    if depth == MAX_DIRECTORY_DEPTH {
        return Err(failed(io::Error::other(format!("directories are nested more than {MAX_DIRECTORY_DEPTH} deep"))));
    }
    // An empty directory is stored too, so that it is not taken for a missing one.
    files.insert(format!("{name}/"), String::new());
    for entry in path.read_dir().map_err(failed)? {
        let entry = entry.map_err(failed)?;
        let file_name = entry.file_name().to_string_lossy().into_owned();
        if !file_name.starts_with('.') {
            read_tree(&entry.path(), &format!("{name}/{file_name}"), depth + 1, files)?;
        }
    }
    Ok(())
}
