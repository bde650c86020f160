//! Bounds the files that tasks may read and write, since whoever writes a definition need not own the node.

use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, openat};
use serde::Deserialize;

use super::Glob;
use crate::{Finding, Node, Problem, Section, Settings};

/// Where a node reads logs when its settings name no directory. It then writes nowhere.
const SYSTEM_LOGS: &str = "/var/log";

/// Opens a directory that may be passed through but not listed, where the system can.
#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlags = OFlags::RDONLY;

/// The `[files]` settings.
#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FileSettings {
    /// The directories that tasks may read and write.
    pub allow: Option<Vec<PathBuf>>,
}

impl Section for FileSettings {
    const KEY: &'static str = "files";

    fn check(&self) -> Result<(), Problem> {
        match self.allow.iter().flatten().find(|directory| directory.is_relative()) {
            Some(relative) => Err(Problem::new("allow", format!("`{}` must be an absolute path", relative.display()))),
            None => Ok(()),
        }
    }
}

/// Checks that the allowed directories can be listed.
pub(crate) fn diagnose(settings: &Settings) -> Vec<Finding> {
    let directories = settings.get::<FileSettings>().and_then(|files| files.allow.as_ref()).into_iter().flatten();
    let diagnose = |directory: &PathBuf| match directory.read_dir() {
        Ok(_) => Finding::ok(format!("tasks may use the files under {}", directory.display())),
        Err(error) => Finding::problem(
            format!("cannot list {}: {error}", directory.display()),
            "let the node's user read that directory, or take it out of files.allow",
        ),
    };
    directories.map(diagnose).collect()
}

/// A path that the node's settings do not allow.
#[derive(Debug, thiserror::Error)]
#[error("{} is outside the directories that this node allows; add its directory to the `files.allow` setting", .0.display())]
pub(crate) struct Denied(PathBuf);

impl From<Denied> for io::Error {
    fn from(denied: Denied) -> Self {
        Self::new(io::ErrorKind::PermissionDenied, denied)
    }
}

/// What this node's tasks may open.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    /// What the node's own command line and `--apply` file name.
    pub own_inputs: Vec<Glob>,
    pub own_outputs: Vec<PathBuf>,
}

impl Access {
    pub fn new(settings: &FileSettings) -> Self {
        Self {
            readable: settings.allow.clone().unwrap_or_else(|| vec![SYSTEM_LOGS.into()]),
            writable: settings.allow.clone().unwrap_or_default(),
            own_inputs: Vec::new(),
            own_outputs: Vec::new(),
        }
    }

    /// The access that the pipeline provided at the node's start.
    pub fn of(node: &Node) -> Self {
        node.state().as_deref().cloned().expect("the pipeline has started")
    }

    /// Whether a task may look for files with `glob`. Each file is checked again as it is opened.
    pub fn check_input(&self, glob: &Glob) -> Result<(), Denied> {
        if self.own_inputs.contains(glob) { Ok(()) } else { within(&glob.fixed_part(), &self.readable).map(drop) }
    }

    pub fn check_output(&self, path: &Path) -> Result<(), Denied> {
        if self.is_own_output(path) { Ok(()) } else { within(path, &self.writable).map(drop) }
    }

    /// Opens a file that a checked glob found, or one beside it, wherever its links lead within what is allowed.
    pub fn open_to_read(&self, path: &Path) -> io::Result<File> {
        let own = self.own_inputs.iter().filter(|glob| path.parent().is_some_and(|parent| glob.searches(parent)));
        let own = own.flat_map(|glob| {
            let fixed = glob.fixed_part();
            let directory = fixed.parent().filter(|_| !fixed.is_dir()).map(Path::to_owned);
            directory.into_iter().chain([fixed])
        });
        // The rotations of a file that the node names by a link lie beside the link's target.
        let links = self.own_inputs.iter().filter(|glob| !glob.has_wildcard());
        let targets = links.filter_map(|glob| Some(resolve(&glob.fixed_part()).parent()?.to_owned()));
        let beside_link = targets.filter(|directory| path.parent() == Some(directory));
        let roots: Vec<PathBuf> = self.readable.iter().cloned().chain(own).chain(beside_link).collect();
        open_without_links(&within(path, &roots)?, OFlags::RDONLY)
    }

    /// Opens a file to read and append, making it if need be.
    pub fn open_to_append(&self, path: &Path) -> io::Result<File> {
        if self.is_own_output(path) {
            return File::options().read(true).append(true).create(true).open(path);
        }
        open_without_links(&within(path, &self.writable)?, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)
    }

    fn is_own_output(&self, path: &Path) -> bool {
        self.own_outputs.iter().any(|own| own == path)
    }
}

/// Where `path` really is, if that is under one of `roots`.
fn within(path: &Path, roots: &[PathBuf]) -> Result<PathBuf, Denied> {
    let real = resolve(path);
    let climbs = real.components().any(|part| part == Component::ParentDir);
    if !climbs && roots.iter().any(|root| real.starts_with(resolve(root))) { Ok(real) } else { Err(Denied(real)) }
}

/// Follows the links in as much of `path` as exists.
fn resolve(path: &Path) -> PathBuf {
    let resolved = |known: &Path| {
        let rest = path.strip_prefix(known).ok()?;
        Some(known.canonicalize().ok()?.components().chain(rest.components()).collect())
    };
    path.ancestors().find_map(resolved).unwrap_or_else(|| path.to_owned())
}

/// Opens a resolved path one name at a time, so that a link put there since it was checked is not followed.
fn open_without_links(path: &Path, flags: OFlags) -> io::Result<File> {
    // Without `NONBLOCK`, a named pipe would hold the thread until it had a writer.
    let always = OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let (step, mode) = (always | PASS_THROUGH | OFlags::DIRECTORY, Mode::from_raw_mode(0o666));
    let mut names = path.iter();
    let last = names.next_back().unwrap_or_default();
    let root = openat(CWD, "/", step, mode)?;
    let directory = names.try_fold(root, |directory, name| openat(directory, name, step, mode))?;
    let file = File::from(openat(directory, last, always | flags, mode)?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    /// A directory that holds `logs/a.log` and `private/secret`, with `logs` allowed.
    fn place() -> (tempfile::TempDir, impl Fn(&str) -> PathBuf, Access) {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().to_owned();
        let at = move |name: &str| root.join(name);
        for file in ["logs/a.log", "private/secret"] {
            fs::create_dir(at(file).parent().unwrap()).unwrap();
            fs::write(at(file), "text").unwrap();
        }
        let access = Access::new(&FileSettings { allow: Some(vec![at("logs")]) });
        (directory, at, access)
    }

    fn glob(path: PathBuf) -> Glob {
        Glob::new(path.to_str().unwrap()).unwrap()
    }

    #[test]
    fn no_path_leads_out_of_the_allowed_directories() {
        let (_directory, at, access) = place();
        symlink(at("private/secret"), at("logs/file-link")).unwrap();
        symlink(at("private"), at("logs/directory-link")).unwrap();
        symlink(at("private/new"), at("logs/dangling")).unwrap();
        let ways = ["private/secret", "logs/../private/secret", "logs/none/../../private/secret", "logs-too/a.log"];
        for way in ways.into_iter().chain(["logs/file-link", "logs/directory-link/secret", "logs/dangling"]) {
            assert!(access.open_to_read(&at(way)).is_err(), "{way} was read");
            assert!(access.open_to_append(&at(way)).is_err(), "{way} was written");
        }
        assert!(!at("private/new").exists());
        assert!(access.check_input(&glob(at("logs/directory-link/*"))).is_err());
        assert!(access.check_input(&glob(at("*/secret"))).is_err());
    }

    #[test]
    fn links_within_the_allowed_directories_are_followed() {
        let (_directory, at, access) = place();
        symlink("a.log", at("logs/current")).unwrap();
        access.check_input(&glob(at("logs/later/*.log"))).unwrap();
        access.open_to_read(&at("logs/current")).unwrap();
        access.open_to_append(&at("logs/new.ndjson")).unwrap();
    }

    #[test]
    fn what_the_node_names_itself_is_allowed_and_nothing_beside_it() {
        let (_directory, at, _) = place();
        let mut access = Access::new(&FileSettings::default());
        access.own_inputs.push(glob(at("logs/*.log")));
        symlink(at("private/secret"), at("logs/planted.log")).unwrap();
        access.check_input(&glob(at("logs/*.log"))).unwrap();
        access.open_to_read(&at("logs/a.log")).unwrap();
        assert!(access.open_to_read(&at("logs/planted.log")).is_err());
        assert!(access.check_input(&glob(at("logs/*"))).is_err());
        assert!(access.check_output(&at("logs/a.log")).is_err());
    }

    #[test]
    fn by_default_system_logs_may_be_read_but_not_written() {
        let access = Access::new(&FileSettings::default());
        access.check_input(&glob("/var/log/app/*.log".into())).unwrap();
        assert!(access.check_output(Path::new("/var/log/app/out.ndjson")).is_err());
    }
}
