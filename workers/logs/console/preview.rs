//! Looks at the files of a log that is being added, where they are on this node.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::workers::logs::backend::blocking;
use crate::workers::logs::files::{Access, Exclude, Glob, Patterns};
use crate::workers::logs::parse::{Recognition, SAMPLE_BYTES, recognize};
use crate::{CatalogError, DefinitionId, Node, Problem};

/// How many of the files are opened.
const MAX_SAMPLES: usize = 20;

/// The files that a directory and a file pattern name.
#[derive(Default)]
pub(super) struct Found {
    pub files: Vec<PathBuf>,
    /// The start of each of the first files that hold text.
    pub samples: Vec<Sample>,
}

pub(super) struct Sample {
    pub file: PathBuf,
    pub bytes: Vec<u8>,
    pub log_type: &'static str,
}

/// A task that reads one of the files already.
pub(super) struct Collector {
    pub task: DefinitionId,
    pub log_type: String,
    pub file: PathBuf,
}

impl Found {
    /// Looks only where the node's settings let a task read.
    pub async fn at(node: &Node, directory: &str, glob: &str) -> Result<Self, Problem> {
        let (access, directory) = (Access::of(node), PathBuf::from(directory));
        let glob = Glob::new(glob).map_err(|error| Problem::new("filePattern", error))?;
        blocking(move || {
            access.check_input(&glob).map_err(|denied| Problem::new("path", denied))?;
            check_directory(&directory)?;
            let files = glob.walk().into_iter().map(|(path, _)| path).filter(|path| path.is_file());
            let mut found = Self { files: files.collect(), samples: Vec::new() };
            for file in found.files.iter().take(MAX_SAMPLES) {
                let unreadable =
                    |error| Problem::new("filePattern", format!("cannot read {}: {error}", file.display()));
                found.samples.extend(sample(&access, file).map_err(unreadable)?);
            }
            Ok(found)
        })
        .await
    }

    /// The log type that all the samples show.
    pub fn log_type(&self) -> Result<&'static str, Problem> {
        let kinds: BTreeMap<_, _> = self.samples.iter().rev().map(|sample| (sample.log_type, &sample.file)).collect();
        let examples: Vec<_> =
            kinds.iter().map(|(log_type, file)| format!("{} is `{log_type}`", file.display())).collect();
        match kinds.keys().next() {
            Some(log_type) if kinds.len() == 1 => Ok(log_type),
            Some(_) => Err(Problem::new(
                "filePattern",
                format!("these are different logs: {}; add them one at a time", examples.join(", ")),
            )),
            None => Err(Problem::new("logType", "name one, as this node sees no text of the log to recognise it by")),
        }
    }

    /// The tasks that read any of the files on this node.
    pub async fn collectors(&self, node: &Node) -> Result<Vec<Collector>, CatalogError> {
        let mut collectors = Vec::new();
        for status in if self.files.is_empty() { Vec::new() } else { node.tasks().await? } {
            let runs_here = status.run_on.is_empty() || status.run_on.iter().any(|name| name == node.name());
            if !runs_here || !["collect", "etl"].contains(&status.group.as_str()) {
                continue;
            }
            let task = DefinitionId::task(&status.group, &status.name);
            let table = node.catalog().read(&task).await?.definition;
            let texts =
                |key: &str| table["from"][key].as_array().into_iter().flatten().filter_map(|text| text.as_str());
            let patterns = Patterns {
                globs: texts("files").filter_map(|text| Glob::new(text).ok()).collect(),
                excludes: texts("exclude").filter_map(|text| Exclude::new(text).ok()).collect(),
            };
            if let Some(file) = self.files.iter().find(|file| patterns.names(file)) {
                let log_type = table["logType"].as_str().unwrap_or_default().to_owned();
                collectors.push(Collector { task, log_type, file: file.clone() });
            }
        }
        Ok(collectors)
    }
}

fn check_directory(directory: &Path) -> Result<(), Problem> {
    let cause = match directory.read_dir() {
        Err(_) if directory.to_string_lossy().contains(['*', '?', '[']) => return Ok(()),
        Ok(_) => return Ok(()),
        Err(_) if directory.is_file() => {
            "this is a file; give its directory here, and its name as the pattern".to_owned()
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => "there is no such directory on this node".to_owned(),
        Err(error) => format!("this node cannot list it: {error}"),
    };
    Err(Problem::new("path", cause))
}

fn sample(access: &Access, file: &Path) -> io::Result<Option<Sample>> {
    let mut bytes = Vec::new();
    access.open_to_read(file)?.take(SAMPLE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(match recognize(&bytes) {
        Recognition::LogType(name) => Some(Sample { file: file.to_owned(), bytes, log_type: name }),
        Recognition::Binary | Recognition::Undecided => None,
    })
}

impl std::fmt::Display for Collector {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} is already collected by {}, as {}", self.file.display(), self.task, self.log_type)
    }
}
