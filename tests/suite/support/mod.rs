//! What the tests share.

mod certificates;
mod hook;
mod node;
mod process;
mod proxy;
mod zookeeper;

use std::{
    fmt::Debug,
    fs,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU16, Ordering},
    time::{Duration, Instant},
};

pub use self::{
    certificates::Certificates,
    hook::Hook,
    node::{Node, NodeBuilder, Ran, TOKEN, command, example, hotseat, run},
    process::{Process, server},
    proxy::{Fault, Proxy},
    zookeeper::{Tree, ZooKeeper, shared_zookeeper},
};

/// Generous, because tests share two cores with several JVMs.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `look` gives a value that satisfies `holds`, and returns that value.
pub async fn eventually<T: Debug>(what: &str, mut look: impl AsyncFnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(5));
    loop {
        let seen = look().await;
        if holds(&seen) {
            return seen;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}; last saw {seen:#?}");
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Polls until `holds`.
pub async fn until(what: &str, holds: impl AsyncFnMut() -> bool) {
    eventually(what, holds, |held| *held).await;
}

/// A port that stays free until it is used: it is below those that the system hands out, and is given out only once.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = u16::try_from(std::process::id() % 20).unwrap() * 1_000;
    std::iter::repeat_with(|| 10_000 + (first + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// A name that no other test, or run of the tests, uses on a shared server.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:08x}", fastrand::u32(..))
}

/// A temporary directory, which servers that run as another user can enter. With `KEEP_FAILED` set, a test that fails
/// leaves it behind.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(directory.path(), fs::Permissions::from_mode(0o755)).unwrap();
        Self(directory)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file, with any directories above it, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("KEEP_FAILED").is_some() {
            eprintln!("kept {}", self.path().display());
            self.0.disable_cleanup(true);
        }
    }
}
