//! The whole program, as it is installed, documented, monitored and upgraded.

mod docs;
mod first_release;
mod formats;
mod getting_started;
mod install;
mod monitoring;
mod openapi;

use std::path::{Path, PathBuf};

/// A path in the repository.
fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(project(path)).unwrap()
}
