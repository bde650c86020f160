//! Finds the files that a task names.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::ScanReport;
use super::glob::{Exclude, Glob};
use super::log_file::FileStat;

/// Why a file is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relevance {
    /// A glob names it.
    Named,
    /// A glob names the file that it is a rotation of.
    Rotation,
    /// Its name could be a rotation's, or another program's.
    Possible,
    /// It lies where a log went missing, and may hold the rest of it.
    Neighbour,
}

/// A regular file.
#[derive(Debug)]
pub(super) struct Listed {
    pub path: PathBuf,
    pub stat: FileStat,
    pub relevance: Relevance,
    /// For a rotation, the named path that it is one of.
    pub name: Option<String>,
}

impl Listed {
    /// Files vanish between being listed and being looked at, which is no error.
    pub fn at(path: PathBuf, relevance: Relevance) -> Option<Self> {
        let found = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some(Self { path, stat: FileStat::from(&found), relevance, name: None })
    }
}

/// What the globs match.
#[derive(Default)]
pub(super) struct Listing {
    pub named: Vec<Listed>,
    /// Where each of them that is a symbolic link leads.
    pub links: HashMap<String, String>,
    /// Where their rotations may be.
    pub directories: BTreeSet<PathBuf>,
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

    pub(super) fn excludes(&self, path: &Path) -> bool {
        self.excludes.iter().any(|exclude| exclude.matches(path))
    }

    pub(super) fn hash(&self) -> u64 {
        let texts = self.globs.iter().map(Glob::as_str).chain(self.excludes.iter().map(Exclude::as_str));
        xxh3_64(texts.collect::<Vec<_>>().join("\0").as_bytes())
    }

    /// Finds the named files, and reports what is in the way and the globs that match nothing.
    pub(super) fn list(&self, ScanReport { unreadable, unmatched, .. }: &mut ScanReport) -> Listing {
        let (mut named, mut links, mut directories) = (Vec::new(), HashMap::new(), BTreeSet::new());
        for glob in &self.globs {
            let before = named.len() + unreadable.len();
            for (path, found) in glob.walk().into_iter().filter(|(path, _)| !self.excludes(path)) {
                let (text, is_link) = (path.display(), found.as_ref().is_ok_and(fs::Metadata::is_symlink));
                match if is_link { fs::metadata(&path) } else { found } {
                    Ok(found) if found.is_file() => {
                        if let Some(target) = is_link.then(|| path.canonicalize().ok()).flatten() {
                            directories.extend(target.parent().map(Path::to_owned));
                            links.insert(text.to_string(), target.to_string_lossy().into_owned());
                        }
                        named.push(Listed {
                            path,
                            stat: FileStat::from(&found),
                            relevance: Relevance::Named,
                            name: None,
                        });
                    }
                    Ok(_) if glob.has_wildcard() => {}
                    Ok(found) if found.is_dir() => {
                        unreadable.push(format!("{text} is a directory; name its files, as in {text}/*.log"));
                    }
                    Ok(_) => unreadable.push(format!("{text} is not a regular file")),
                    // Files vanish between being listed and being looked at, which is no error.
                    Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                    Err(error) => unreadable.push(format!("cannot read {text}: {error}")),
                }
            }
            if named.len() + unreadable.len() == before {
                unmatched.push(glob.as_str().to_owned());
            }
            let fixed = glob.fixed_part();
            directories.extend(fixed.ancestors().take(2).find(|path| glob.searches(path)).map(Path::to_owned));
        }
        let mut parents: Vec<_> = named.iter().filter_map(|file| file.path.parent()).collect();
        parents.dedup_by_key(|parent| parent.as_os_str());
        directories.extend(parents.into_iter().map(Path::to_owned));
        Listing { named, links, directories }
    }
}

/// Every regular file in `directory`.
pub(super) fn neighbours(directory: &Path) -> impl Iterator<Item = Listed> {
    entries(directory).filter_map(|path| Listed::at(path, Relevance::Neighbour))
}

/// A directory that cannot be listed shows no rotations, but a file in it can still be followed by name.
pub(super) fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
