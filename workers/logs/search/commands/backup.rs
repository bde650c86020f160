//! `hotseat backup`.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use clap::Parser;
use walkdir::WalkDir;

use crate::Error;
use crate::cli::{Cli, Connection, print};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::search::embedded::{copy_database, copy_file, copy_index};
use crate::workers::logs::search::setup::DIRECTORY;

/// The embedded store, which holds the checkpoints.
const STORE: &str = "store.sqlite";
/// These are about the running process.
const LEFT_OUT: [&str; 3] = ["lock", "url", "starts"];

/// Copy the data directory of a node on this machine, while it runs or not
#[derive(Parser)]
#[command(
    name = "backup",
    after_help = "Example:\n  hotseat backup /backups/monday --data-dir /var/lib/hotseat\n\nTo restore it, run a node with a copy of it as its data directory."
)]
pub(super) struct Backup {
    /// The directory to make
    to: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn backup(Backup { to, connection }: Backup, _: Cli) -> Result<(), Error> {
    let from = connection
        .data_dir()
        .ok_or_else(|| Error::usage("a backup is made on the node's machine; give --data-dir, not --node"))?;
    let name = to.display().to_string();
    let has_checkpoints = from.join(STORE).exists();
    blocking(move || copy(&from, &to)).await?;
    if !has_checkpoints {
        eprintln!(
            "its checkpoints are in ZooKeeper, so after a restore remove the node's log tasks and apply them again"
        );
    }
    print(format_args!("the backup is in {name}\n"))
}

/// Checkpoints are copied first and the index last. So the copy holds at least what its checkpoints say, and a restored
/// node reads the rest again, which doubles nothing.
fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    let at = |path: &Path, error| Error::failed(format!("{}: {error}", path.display()));
    if !from.join("lock").exists() {
        return Err(Error::usage(format!("{} is not the data directory of a node", from.display())));
    }
    if to.exists() {
        return Err(Error::usage(format!("{} exists already; name a new directory", to.display())));
    }
    let (from, to) = (from.canonicalize()?, std::path::absolute(to)?);
    let parent = to.parent().unwrap_or(&to);
    fs::create_dir_all(parent).map_err(|error| at(parent, error))?;
    if parent.canonicalize()?.starts_with(&from) {
        return Err(Error::usage("the backup cannot go inside the data directory"));
    }
    // It gets its name only when it is whole.
    let scratch =
        tempfile::Builder::new().prefix("unfinished-backup").tempdir_in(parent).map_err(|error| at(parent, error))?;
    let copy = scratch.path().join("data");
    DirBuilder::new().mode(0o700).create(&copy).map_err(|error| at(&copy, error))?;

    let entries = WalkDir::new(&from).sort_by_key(|entry| entry.file_name() != STORE).into_iter();
    let is_wanted = |entry: &walkdir::DirEntry| {
        entry.depth() != 1 || !LEFT_OUT.iter().chain([&DIRECTORY]).any(|name| entry.file_name() == *name)
    };
    for entry in entries.filter_entry(is_wanted) {
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Err(error) if error.io_error().is_none_or(|error| error.kind() != std::io::ErrorKind::NotFound) => {
                return Err(error.into());
            }
            _ => continue,
        };
        let target = copy.join(path.strip_prefix(&from)?);
        fs::create_dir_all(target.parent().unwrap_or(&copy)).map_err(|error| at(&target, error))?;
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("sqlite") => copy_database(&path, &target)?,
            Some("sqlite-wal" | "sqlite-shm") => {}
            _ => _ = copy_file(&path, &target).map_err(|error| at(&path, error))?,
        }
    }
    if from.join(DIRECTORY).exists() {
        copy_index(&from.join(DIRECTORY), &copy.join(DIRECTORY))?;
    }
    for folder in WalkDir::new(&copy).into_iter().filter_entry(|entry| entry.file_type().is_dir()) {
        File::open(folder?.path())?.sync_all()?;
    }
    fs::rename(&copy, &to).and_then(|()| File::open(parent)?.sync_all()).map_err(|error| at(&to, error))
}
