//! Finds the files that a task names.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::glob::{Exclude, Glob};
use super::log_file::FileStat;
use super::names::originals;

/// Why a file is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relevance {
    /// A glob names it.
    Named,
    /// A glob names the file that it is a rotation of.
    Rotation,
    /// It lies where a log went missing, and may hold the rest of it.
    Neighbour,
}

/// A regular file.
#[derive(Debug)]
pub(super) struct Listed {
    pub path: PathBuf,
    pub stat: FileStat,
    pub relevance: Relevance,
}

/// The files that a task follows.
#[derive(Clone, Debug)]
pub(crate) struct Patterns {
    pub globs: Vec<Glob>,
    pub excludes: Vec<Exclude>,
}

impl Patterns {
    pub fn names(&self, path: &Path) -> bool {
        self.globs.iter().any(|glob| glob.matches(path)) && !self.excludes(path)
    }

    fn excludes(&self, path: &Path) -> bool {
        self.excludes.iter().any(|exclude| exclude.matches(path))
    }

    pub(super) fn hash(&self) -> u64 {
        let texts = self.globs.iter().map(Glob::as_str).chain(self.excludes.iter().map(Exclude::as_str));
        xxh3_64(texts.collect::<Vec<_>>().join("\0").as_bytes())
    }

    /// The named files, then their rotations. What is in the way goes to `unreadable`, and idle globs to `remarks`.
    pub(super) fn list(&self, unreadable: &mut Vec<String>, remarks: &mut Vec<String>) -> Vec<Listed> {
        let (mut named, mut directories) = (Vec::new(), BTreeSet::new());
        for glob in &self.globs {
            let before = named.len() + unreadable.len();
            for (path, found) in glob.walk().into_iter().filter(|(path, _)| !self.excludes(path)) {
                let text = path.display();
                match found {
                    Ok(found) if found.is_file() => {
                        named.push(Listed { path, stat: FileStat::from(&found), relevance: Relevance::Named });
                    }
                    Ok(_) if glob.has_wildcard() => {}
                    Ok(found) if found.is_dir() => {
                        unreadable.push(format!("{text} is a directory; name its files, as in {text}/*.log"));
                    }
                    Ok(_) => unreadable.push(format!("{text} is not a regular file")),
                    Err(error) => unreadable.push(format!("cannot read {text}: {error}")),
                }
            }
            if named.len() + unreadable.len() == before {
                remarks.push(format!("no file matches {} yet", glob.as_str()));
            }
            let fixed = glob.fixed_part();
            directories.extend(fixed.ancestors().take(2).find(|path| glob.searches(path)).map(Path::to_owned));
        }
        directories.extend(named.iter().filter_map(|file| file.path.parent()).map(Path::to_owned));
        let known: HashSet<&Path> = named.iter().map(|file| &*file.path).collect();
        let paths = directories.iter().flat_map(|directory| entries(directory));
        let rotations = paths.filter(|path| !known.contains(&**path) && self.names_original_of(path));
        let rotations: Vec<_> = rotations.filter_map(|path| stat(path, Relevance::Rotation)).collect();
        named.into_iter().chain(rotations).collect()
    }

    fn names_original_of(&self, path: &Path) -> bool {
        originals(&path.to_string_lossy()).any(|original| self.names(Path::new(&*original))) && !self.excludes(path)
    }
}

/// Every regular file in `directory`.
pub(super) fn neighbours(directory: &Path) -> impl Iterator<Item = Listed> {
    entries(directory).filter_map(|path| stat(path, Relevance::Neighbour))
}

/// A directory that cannot be listed shows no rotations, but a file in it can still be followed by name.
fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| state.path())
}

/// Files vanish between being listed and being looked at, which is no error.
fn stat(path: PathBuf, relevance: Relevance) -> Option<Listed> {
    let found = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
    Some(Listed { path, stat: FileStat::from(&found), relevance })
}
