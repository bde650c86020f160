//! Finds the rotations of the files that a task names, without taking another program's log for one.
//!
//! | name | is a rotation of `app.log` |
//! |---|---|
//! | `app.log.1`, `app-2026-03-05.log` | by its name |
//! | `app.1.log`, `app.log.Mon` | if a log has been seen to rotate to such a name, and the file's times fit |
//! | `app-2.1.log.gz`, beside `app-2.log` | never |

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::log_file::FileStat;
use super::names::{Naming, is_numbered_sibling, numbered_originals, originals, series};
use super::patterns::{Listed, Listing, Patterns, Relevance, entries};

/// How long a writer may go on in a rotated file after its successor is made. In nanoseconds.
const LATE_WRITES: i64 = 10_000_000_000;

/// What is known of the files whose rotations are wanted.
pub(super) struct Rotations<'a> {
    patterns: &'a Patterns,
    namings: &'a BTreeSet<Naming>,
    horizon: i64,
    /// The link that leads to each path, and to each series of dated files.
    links: HashMap<String, &'a str>,
}

/// What a file's name says of it.
struct RotationName {
    /// The named path that it would be a rotation of.
    name: String,
    /// Where that really is.
    original: String,
    is_certain: bool,
}

impl<'a> Rotations<'a> {
    pub fn new(patterns: &'a Patterns, listing: &'a Listing, namings: &'a BTreeSet<Naming>, horizon: i64) -> Self {
        let keys = |(link, target): (&'a String, &String)| {
            series(target).into_iter().chain([target.clone()]).map(move |key| (key, link.as_str()))
        };
        Self { patterns, namings, horizon, links: listing.links.iter().flat_map(keys).collect() }
    }

    /// The rotations in the directories of `listing`, and the files that only might be rotations.
    pub fn find(&self, listing: &Listing) -> Vec<Listed> {
        let named: HashSet<&Path> = listing.named.iter().map(|file| &*file.path).collect();
        let paths = listing.directories.iter().flat_map(|directory| entries(directory));
        paths.filter(|path| !named.contains(&**path)).filter_map(|path| self.examine(path)).collect()
    }

    fn examine(&self, path: PathBuf) -> Option<Listed> {
        let text = path.to_string_lossy().into_owned();
        let learnt = || {
            self.namings
                .iter()
                .find_map(|naming| Some((naming, self.rotation_name(naming.original_of(&text)?, false)?)))
        };
        let (rotation_name, naming) = match self.by_name(&text) {
            Some(rotation_name) if rotation_name.is_certain => (rotation_name, None),
            other => learnt()
                .map(|(naming, rotation_name)| (rotation_name, Some(naming)))
                .or(other.map(|other| (other, None)))?,
        };
        if self.patterns.excludes(&path) || belongs_to_sibling(&text, &rotation_name.original) {
            return None;
        }
        let mut file = Listed::at(path, Relevance::Possible)?;
        if rotation_name.is_certain
            || naming.is_some_and(|naming| self.times_fit(&file, naming, &rotation_name.original))
        {
            file.relevance = Relevance::Rotation;
        }
        Some(Listed { name: Some(rotation_name.name), ..file })
    }

    fn by_name(&self, path: &str) -> Option<RotationName> {
        let in_series = || {
            let name = *self.links.get(&series(path).filter(|_| !self.links.is_empty())?)?;
            Some(RotationName { name: name.to_owned(), original: path.to_owned(), is_certain: true })
        };
        originals(path)
            .find_map(|original| self.rotation_name(original.into_owned(), true))
            .or_else(in_series)
            .or_else(|| numbered_originals(path).find_map(|original| self.rotation_name(original, false)))
    }

    /// `None` unless `original` is named, or a named link leads to it.
    fn rotation_name(&self, original: String, is_certain: bool) -> Option<RotationName> {
        let linked = self.links.get(&original).map(|link| (*link).to_owned());
        let name = linked.or_else(|| self.patterns.names(Path::new(&original)).then(|| original.clone()))?;
        Some(RotationName { name, original, is_certain })
    }

    /// A generation that was missed began after the task did, and ended when the present one began.
    fn times_fit(&self, file: &Listed, naming: &Naming, original: &str) -> bool {
        let successor = Listed::at(original.into(), Relevance::Named).and_then(|original| original.stat.born);
        let FileStat { born, modified, .. } = file.stat;
        let has_ended = naming.copied || successor.is_none_or(|born| modified <= born.saturating_add(LATE_WRITES));
        has_ended && born.is_none_or(|born| born > self.horizon)
    }
}

/// Whether `path` is rather a rotation of a log such as `app-2.log`, which exists beside `original`.
fn belongs_to_sibling(path: &str, original: &str) -> bool {
    numbered_originals(path).any(|other| is_numbered_sibling(&other, original) && Path::new(&other).exists())
}
