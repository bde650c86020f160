//! Values that follow the files which they are made from.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A file that was written more recently may be half-written, and half a token is still a token.
const UNCHANGED_FOR: Duration = Duration::from_secs(1);

/// A value that is made from files, such as a certificate, and is made again when they change.
///
/// [`Reloading::get`] looks at the files at most once a second. While they are missing or invalid, it logs a warning and
/// returns the last good value. Clones share that value.
#[derive(Clone)]
pub struct Reloading<T>(Arc<Shared<T>>);

struct Shared<T> {
    files: Vec<PathBuf>,
    load: Box<dyn Fn() -> Result<T, String> + Send + Sync>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: T,
    loaded_from: Vec<Option<FileVersion>>,
    checked_at: Instant,
    last_error: Option<String>,
}

#[derive(PartialEq)]
struct FileVersion {
    modified: SystemTime,
    length: u64,
    inode: u64,
}

impl<T: Clone> Reloading<T> {
    /// Calls `load` now, and again after any of `files` has changed. Its errors are logged, so they must hold no secret.
    pub fn new(
        files: impl IntoIterator<Item = PathBuf>,
        load: impl Fn() -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let mut files = Vec::from_iter(files);
        // A pipe can be read only once.
        if !files.iter().all(|file| file.is_file()) {
            files.clear();
        }
        let loaded_from = versions(&files);
        let state = State { value: load()?, loaded_from, checked_at: Instant::now(), last_error: None };
        Ok(Self(Arc::new(Shared { files, load: Box::new(load), state: Mutex::new(state) })))
    }

    /// The present value.
    pub fn get(&self) -> T {
        let mut state = self.0.state.lock();
        if state.checked_at.elapsed() >= CHECK_EVERY {
            state.checked_at = Instant::now();
            self.reload_if_changed(&mut state);
        }
        state.value.clone()
    }

    fn reload_if_changed(&self, state: &mut State<T>) {
        let Shared { files, load, .. } = &*self.0;
        let present = versions(files);
        let is_fresh = |file: &FileVersion| file.modified.elapsed().is_ok_and(|age| age < UNCHANGED_FOR);
        if present == state.loaded_from || present.iter().flatten().any(is_fresh) {
            return;
        }
        match load() {
            _ if versions(files) != present => {}
            Ok(value) => {
                tracing::info!(?files, "reloaded after a change");
                (state.value, state.loaded_from, state.last_error) = (value, present, None);
            }
            Err(error) if state.last_error.as_ref() == Some(&error) => {}
            Err(error) => {
                tracing::warn!(?files, "cannot reload, so the last good value stays in use: {error}");
                state.last_error = Some(error);
            }
        }
    }
}

fn versions(files: &[PathBuf]) -> Vec<Option<FileVersion>> {
    let version = |file| {
        let metadata = fs::metadata(file).ok()?;
        Some(FileVersion { modified: metadata.modified().ok()?, length: metadata.len(), inode: metadata.ino() })
    };
    files.iter().map(version).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_invalid_missing_or_still_being_written_leaves_the_last_good_value() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("number");
        let write = |text: &str, age: u64| {
            fs::write(&path, text).unwrap();
            let file = fs::File::options().write(true).open(&path).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        };
        write("1", 60);
        let file = path.clone();
        let load = move || fs::read_to_string(&file).ok().and_then(|text| text.parse().ok()).ok_or_else(String::new);
        let number = Reloading::<u32>::new([path.clone()], load).unwrap();
        let reloaded = || {
            number.reload_if_changed(&mut number.0.state.lock());
            number.0.state.lock().value
        };

        write("2", 50);
        assert_eq!(reloaded(), 2);
        write("three", 40);
        assert_eq!(reloaded(), 2);
        fs::remove_file(&path).unwrap();
        assert_eq!(reloaded(), 2);
        let began = Instant::now();
        write("4", 0);
        assert!(reloaded() == 2 || began.elapsed() >= UNCHANGED_FOR);
        write("45", 30);
        assert_eq!(reloaded(), 45);
    }
}
