//! A follower on real files, with an index that ignores repeated ids, and crashes wherever a test wants them.

mod many;
mod model;
mod reading;
mod rotation;
mod sharing;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flate2::write::GzEncoder;
use jiff::Timestamp;

use super::history::History;
use super::*;
use crate::workers::logs::files::FileSettings;

/// Lines that begin with a space continue an event.
#[derive(Clone)]
struct Indented;

impl StartsEvent for Indented {
    fn starts_event(&mut self, line: &[u8], _pending: &[u8]) -> bool {
        !line.starts_with(b" ")
    }
}

struct Lab {
    directory: tempfile::TempDir,
    globs: Vec<&'static str>,
    excludes: Vec<&'static str>,
    /// Joins lines, with this timeout.
    multiline: Option<Duration>,
    start_at_end: bool,
    log_type: Option<&'static str>,
    task: &'static str,
    destination: &'static str,
    most_logs: usize,
    most_open: usize,
    history: History,
    /// How far the follower's clock is ahead.
    waited: Duration,
    follower: Option<FileFollower<Indented>>,
    checkpoint: String,
    report: ScanReport,
    lost: u64,
    lost_files: usize,
    /// How many events were delivered again.
    repeats: usize,
    index: HashMap<(u64, u64), (String, Timestamp)>,
    events: Vec<String>,
}

impl Lab {
    fn following(glob: &'static str) -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
            globs: vec![glob],
            excludes: Vec::new(),
            multiline: None,
            start_at_end: false,
            log_type: Some("numbered"),
            task: "t",
            destination: "index",
            most_logs: MOST_LOGS,
            most_open: 500,
            history: History::new(""),
            waited: Duration::ZERO,
            follower: None,
            checkpoint: "null".into(),
            report: ScanReport::default(),
            lost: 0,
            lost_files: 0,
            repeats: 0,
            index: HashMap::new(),
            events: Vec::new(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn append(&self, name: &str, text: impl AsRef<[u8]>) {
        File::options().append(true).create(true).open(self.path(name)).unwrap().write_all(text.as_ref()).unwrap();
    }

    fn truncate(&self, name: &str) {
        File::create(self.path(name)).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn copy(&self, from: &str, to: &str) {
        fs::copy(self.path(from), self.path(to)).unwrap();
    }

    fn delete(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Compresses as `gzip` and its like do, which keep the file's time. The name `to` says how.
    fn compress(&self, from: &str, to: &str) {
        let text = fs::read(self.path(from)).unwrap();
        let mut archive = Vec::new();
        match to.rsplit('.').next() {
            Some("zst") => zstd::stream::read::Encoder::new(&text[..], 1).unwrap().read_to_end(&mut archive),
            Some("xz") => liblzma::read::XzEncoder::new(&text[..], 0).read_to_end(&mut archive),
            Some("bz2") => bzip2::read::BzEncoder::new(&text[..], bzip2::Compression::fast()).read_to_end(&mut archive),
            _ => archive.write(&gzipped(&text)),
        }
        .unwrap();
        self.append(to, archive);
        let modified = fs::metadata(self.path(from)).unwrap().modified().unwrap();
        File::open(self.path(to)).unwrap().set_modified(modified).unwrap();
        self.delete(from);
    }

    fn start(&self) -> FileFollower<Indented> {
        let globs = self.globs.iter().map(|glob| Glob::new(self.path(glob).to_str().unwrap()).unwrap()).collect();
        let excludes = self.excludes.iter().map(|exclude| Exclude::new(exclude).unwrap()).collect();
        let (boundary, timeout) = (self.multiline.map(|_| Indented), self.multiline.unwrap_or_default());
        let options = Options {
            patterns: Patterns { globs, excludes },
            files: OpenFiles::at_most(self.most_open, Access::new(&FileSettings { allow: Some(vec![self.path("")]) })),
            log_type: self.log_type.map(Into::into),
            path_pattern: None,
            framing_of: Box::new(move |name| Framing {
                charset: encoding_rs::UTF_8,
                boundary: boundary.clone(),
                timeout,
                event_bytes: 1 << 20,
                is_container: name == "container",
                time_survey: None,
            }),
            start_at_end: self.start_at_end,
            host: "web1".into(),
            reader: TaskIdentity::new(self.task, self.destination, true),
            most_logs: self.most_logs,
        };
        let progress: Option<Progress> = serde_json::from_str(&self.checkpoint).unwrap();
        let seeding = self.history.records.rows().next().is_none();
        let is_new = progress.is_none();
        let mut follower = FileFollower::new(options, progress, ShardedMap::new(String::new()), seeding);
        if is_new && follower.named_paths().iter().any(|path| self.history.files.get(*path).is_some()) {
            follower.inherit(&self.history);
        }
        follower
    }

    /// Plans a round and commits it, with all that was read before.
    fn plan(&mut self) {
        let mut follower = self.follower.take().unwrap_or_else(|| self.start());
        self.report = follower.plan(Instant::now() + self.waited, false);
        self.lost += self.report.lost.iter().map(|(_, bytes)| bytes).sum::<u64>();
        self.lost_files += self.report.lost.len();
        let amendments = follower.share(&mut self.history);
        self.report.undecided |= follower.amend(amendments);
        self.checkpoint = serde_json::to_string(&follower.progress(false)).unwrap();
        self.follower = Some(follower);
    }

    /// Delivers one read's events, and checks that a repeated id names the very same event.
    fn read_once(&mut self) {
        for batch in self.follower.iter_mut().flat_map(|follower| follower.read().1) {
            for event in batch.events() {
                let text = String::from_utf8_lossy(event.text).into_owned() + if event.truncated { "…" } else { "" };
                let stored = (text.clone(), batch.origin.read_at);
                match self.index.insert((batch.origin.source, event.position), stored.clone()) {
                    Some(earlier) => {
                        assert_eq!(earlier, stored, "a replay decided differently");
                        self.repeats += 1;
                    }
                    None => self.events.push(text),
                }
            }
        }
    }

    fn has_work(&self) -> bool {
        self.follower.as_ref().is_some_and(FileFollower::has_work)
    }

    /// Reads and commits all there is, and returns the events that are new since the last call.
    fn drain(&mut self) -> Vec<String> {
        self.plan();
        if self.report.undecided {
            self.plan();
        }
        while self.has_work() {
            self.read_once();
            self.plan();
        }
        std::mem::take(&mut self.events)
    }

    fn drain_after(&mut self, seconds: u64) -> Vec<String> {
        self.plan();
        self.waited += Duration::from_secs(seconds);
        self.drain()
    }

    /// The same, in any order.
    fn drain_sorted(&mut self) -> Vec<String> {
        let mut events = self.drain_after(60);
        events.sort();
        events
    }

    fn crash(&mut self) {
        self.follower = None;
    }
}

fn gzipped(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn numbered(numbers: RangeInclusive<u32>) -> Vec<String> {
    numbers.map(|number| format!("line {number}")).collect()
}

fn lines(numbers: RangeInclusive<u32>) -> String {
    numbered(numbers).join("\n") + "\n"
}

/// One line that is longer than the part of a file's beginning that is hashed.
fn banner() -> String {
    "=".repeat(5000)
}

const NOTHING: [&str; 0] = [];
