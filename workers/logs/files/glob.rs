//! A path with wildcards, and the walk that finds its files.
//!
//! The `glob` crate only matches here. Its own walk passes over what it may not read and over names that are not UTF-8,
//! takes `.*` for `..`, and follows links round in circles.

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use walkdir::{DirEntry, WalkDir};

use super::names::file_name;

const BY_COMPONENT: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

/// As in a shell, no wildcard finds a hidden name. `rsync`, editors and snapshots keep copies of logs under those.
const VISIBLE: MatchOptions = MatchOptions { require_literal_leading_dot: true, ..BY_COMPONENT };

/// Why a pattern cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadPattern {
    #[error("`{0}` is not a glob: {1}")]
    Syntax(String, &'static str),
    #[error("`{0}` must be an absolute path without `..`")]
    Relative(String),
}

/// An absolute path that may hold wildcards.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Glob {
    whole: Pattern,
    steps: Vec<Step>,
}

/// What stands between two slashes.
#[derive(Clone, Debug, PartialEq)]
enum Step {
    Name(String),
    Wildcard(Pattern),
    /// `**`: any number of directories, but no link to one.
    AnyDepth,
}

impl Glob {
    pub fn new(text: &str) -> Result<Self, BadPattern> {
        let mut path: PathBuf = Path::new(text).components().collect();
        if path.ends_with("**") {
            path.push("*");
        }
        let step = |part: Component| match part.as_os_str().to_string_lossy() {
            part if part == "**" => Ok(Step::AnyDepth),
            part => unescape(&part).map_or_else(|| compile(&part).map(Step::Wildcard), |name| Ok(Step::Name(name))),
        };
        let whole = compile(&path.to_string_lossy())?;
        let steps: Vec<Step> = path.components().map(step).collect::<Result<_, _>>()?;
        if path.is_relative() || steps.contains(&Step::Name("..".into())) {
            return Err(BadPattern::Relative(text.to_owned()));
        }
        Ok(Self { whole, steps })
    }

    pub fn as_str(&self) -> &str {
        self.whole.as_str()
    }

    pub(super) fn matches(&self, path: &Path) -> bool {
        self.whole.matches_with(&path.to_string_lossy(), VISIBLE)
    }

    /// Whether the glob looks for files in `directory`.
    pub fn searches(&self, directory: &Path) -> bool {
        let parent = self.as_str().strip_suffix(file_name(self.as_str())).and_then(|path| Pattern::new(path).ok());
        parent.is_some_and(|parent| parent.matches_with(&directory.join("").to_string_lossy(), BY_COMPONENT))
    }

    /// The part before the first wildcard: a directory, or the whole path if there is none.
    pub fn fixed_part(&self) -> PathBuf {
        self.steps.iter().map_while(|step| if let Step::Name(name) = step { Some(name) } else { None }).collect()
    }

    pub(super) fn has_wildcard(&self) -> bool {
        self.steps.iter().any(|step| !matches!(step, Step::Name(_)))
    }

    /// What the glob matches, and whatever could not be looked into on the way, in the order of their paths. A link
    /// at the end of a path is not followed.
    pub fn walk(&self) -> Vec<(PathBuf, io::Result<fs::Metadata>)> {
        let (mut paths, mut found) = (vec![PathBuf::new()], Vec::new());
        for step in &self.steps {
            let mut next = Vec::new();
            for outcome in paths.iter().flat_map(|path| step.follow(path)) {
                match outcome {
                    Ok(path) => next.push(path),
                    Err(error) => found.push((error.path().unwrap_or(Path::new("")).to_owned(), Err(cause(error)))),
                }
            }
            paths = next;
        }
        found.extend(paths.into_iter().map(|path| (path.clone(), fs::symlink_metadata(path))));
        found.sort_unstable_by(|(one, _), (other, _)| one.as_os_str().cmp(other.as_os_str()));
        found.dedup_by(|(one, _), (other, _)| one.as_os_str() == other.as_os_str());
        found
    }
}

impl Step {
    /// The paths that this step leads to from `path`.
    fn follow(&self, path: &Path) -> Vec<Result<PathBuf, walkdir::Error>> {
        let walk = match self {
            Self::Name(name) => return vec![Ok(path.join(name))],
            Self::Wildcard(_) => WalkDir::new(path).max_depth(1),
            Self::AnyDepth => WalkDir::new(path),
        };
        let is_wanted = |entry: &DirEntry| match (self, entry.file_name().to_string_lossy()) {
            _ if entry.depth() == 0 => true,
            (Self::Wildcard(pattern), name) => pattern.matches_with(&name, VISIBLE),
            (_, name) => entry.file_type().is_dir() && !name.starts_with('.'),
        };
        let is_match = |entry: &DirEntry| entry.depth() > 0 || *self == Self::AnyDepth;
        let entries = walk.into_iter().filter_entry(is_wanted).filter(|entry| entry.as_ref().map_or(true, is_match));
        entries.map(|entry| entry.map(DirEntry::into_path)).collect()
    }
}

/// Without the path, which is shown beside it.
fn cause(error: walkdir::Error) -> io::Error {
    error.into_io_error().unwrap_or_else(|| io::Error::other("its links lead in a circle"))
}

/// A glob for files to leave out. Without a `/`, it is matched against the file's name alone.
#[derive(Clone, Debug)]
pub(crate) struct Exclude(Pattern);

impl Exclude {
    pub fn new(text: &str) -> Result<Self, BadPattern> {
        if text.contains('/') { Glob::new(text).map(|glob| Self(glob.whole)) } else { compile(text).map(Self) }
    }

    pub(super) fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub(super) fn matches(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.0.matches_with(if self.as_str().contains('/') { &path } else { file_name(&path) }, BY_COMPONENT)
    }
}

/// The one name that a glob matches, unless it has a wildcard. `[x]` stands for `x`.
fn unescape(glob: &str) -> Option<String> {
    let (mut name, mut rest) = (String::new(), glob.chars());
    while let Some(next) = rest.next() {
        match next {
            '*' | '?' => return None,
            '[' => name.push(rest.next().filter(|_| rest.next() == Some(']'))?),
            plain => name.push(plain),
        }
    }
    Some(name)
}

fn compile(text: &str) -> Result<Pattern, BadPattern> {
    Pattern::new(text).map_err(|error| BadPattern::Syntax(text.to_owned(), error.msg))
}
