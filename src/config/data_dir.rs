//! The directory that belongs to one node.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use jiff::{SignedDuration, Timestamp};

use crate::config::{Error, Secret, random_hex, read_text};

/// How long a start that did not end in an orderly stop counts against the node.
const CRASH_MEMORY: SignedDuration = SignedDuration::from_mins(15);
const MOST_DOUBLINGS: usize = 6;

/// Held for as long as the node runs.
pub(crate) struct DataDir {
    path: PathBuf,
    _lock: File,
    /// When the last node that used the directory was last known to be running.
    pub(crate) last_alive: Option<Timestamp>,
}

impl DataDir {
    pub(crate) fn lock(path: &Path) -> Result<Self, Error> {
        let unusable = |error| Error::usage(format!("cannot use the data directory {}: {error}", path.display()));
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        let touched = fs::metadata(path.join("lock")).and_then(|lock| lock.modified());
        let last_alive = touched.ok().and_then(|time| time.try_into().ok());
        let lock = File::create(path.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock, last_alive }),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
            Err(TryLockError::WouldBlock) => Err(Error::usage(format!(
                "another node is using the data directory {}; stop it, or give this one its own with --data-dir",
                path.display()
            ))),
        }
    }

    /// Touches the lock file every few seconds, so that the next start can tell when this node died.
    pub(crate) fn mark_alive(&self) -> io::Result<impl Future<Output = ()> + use<>> {
        // Opened anew, since a clone of the handle would keep the lock.
        let file = Arc::new(File::options().write(true).open(self.path.join("lock"))?);
        Ok(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(2)).await;
                let file = file.clone();
                if let Ok(Err(error)) = tokio::task::spawn_blocking(move || file.set_modified(SystemTime::now())).await
                {
                    tracing::debug!(%error, "cannot touch the data directory's lock");
                }
            }
        })
    }

    pub(crate) fn is_in_use(path: &Path) -> bool {
        File::open(path.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// The URL and token that the node in `path` left for local commands.
    pub(crate) fn url_and_token(path: &Path) -> (Option<String>, Option<Secret>) {
        let read = |name| Some(read_text(&path.join(name)).ok()?.trim().to_owned()).filter(|text| !text.is_empty());
        (read("url"), read("token").map(Secret::new))
    }

    /// The token kept here, made on first use.
    pub(crate) fn token(&self) -> Result<Secret, Error> {
        if let (_, None) = Self::url_and_token(&self.path) {
            self.replace("token", &random_hex(24))?;
        }
        Secret::from_file(self.path.join("token")).map_err(Error::failed)
    }

    pub(crate) fn publish_url(&self, url: &str) -> Result<(), Error> {
        self.replace("url", url)
    }

    /// Notes this start, and returns `base` doubled for each recent crash. A node that keeps crashing
    /// thus never stays up long enough to be handed work.
    pub(crate) fn note_start(&self, base: Duration) -> Result<Duration, Error> {
        let now = Timestamp::now();
        let noted = read_text(&self.path.join("starts")).unwrap_or_default();
        let is_recent = |line: &&str| line.parse().is_ok_and(|start| now.duration_since(start) < CRASH_MEMORY);
        let crashes: Vec<&str> = noted.lines().filter(is_recent).take(MOST_DOUBLINGS).collect();
        self.replace("starts", format!("{now}\n{}", crashes.join("\n")).trim_end())?;
        Ok(base * (1 << crashes.len()))
    }

    pub(crate) fn note_orderly_stop(&self) -> Result<(), Error> {
        self.replace("starts", "")
    }

    fn replace(&self, name: &str, line: &str) -> Result<(), Error> {
        replace_file(&self.path.join(name), line)
    }
}

/// Writes one line to a file, all at once and durably. Only its owner can read it.
pub(crate) fn replace_file(path: &Path, line: &str) -> Result<(), Error> {
    let directory = path.parent().unwrap_or(path);
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        writeln!(file, "{line}")?;
        file.as_file().sync_all()?;
        fs::rename(file.into_temp_path().keep()?, path)?;
        File::open(directory)?.sync_all()
    };
    write().map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_crash_doubles_the_wait_for_work_until_an_orderly_stop() {
        let directory = tempfile::tempdir().unwrap();
        let data = DataDir::lock(directory.path()).unwrap();
        let start = || data.note_start(Duration::from_secs(10)).unwrap().as_secs();
        assert_eq!([(); 10].map(|()| start()), [10, 20, 40, 80, 160, 320, 640, 640, 640, 640]);
        data.note_orderly_stop().unwrap();
        assert_eq!([start(), start()], [10, 20]);
    }
}
