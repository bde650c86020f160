//! A program whose workers keep a journal, and misbehave on request.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use hotseat::{
    App, DefinitionId, Extension, Failure, Kind, Notification, Problem, Progress, Registry, Report, Settings, Term,
    TermHandle, ValidationContext, Worker,
    store::{Mode, Op},
};
use rustix::time::{ClockId, clock_gettime};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    act: Act,
    /// The one node on which it acts so. On the others it counts.
    only_on: Option<String>,
    /// A file that gets a line of JSON for each thing that happens.
    journal: Option<PathBuf>,
    /// A znode that gets a child with each commit, in the same transaction.
    ledger: Option<String>,
    /// The notifiers that are told of every tenth commit, in the same transaction.
    notify: Vec<String>,
    /// A note that it uses.
    note: Option<String>,
    /// The nodes that find it invalid, as those of an older release might, unless their data directory has `upgraded`.
    invalid_on: Option<String>,
    /// Means nothing, so that an edit can change nothing else.
    label: String,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Act {
    #[default]
    Count,
    Idle,
    Fail,
    Panic,
    Park,
    IgnoreStop,
    /// Fails while the file exists, and else idles.
    FailWhile(PathBuf),
    /// Counts to this number, and finishes.
    CountTo(u64),
    /// Blocks this many of the group's threads, its own if 1, until the file exists.
    Block {
        threads: usize,
        until: PathBuf,
    },
}

/// The groups `probe` and `other` do the same.
struct Probe<const OTHER: bool>;

impl<const OTHER: bool> Worker for Probe<OTHER> {
    const GROUP: &'static str = if OTHER { "other" } else { "probe" };
    const PARTITIONS: bool = !OTHER;
    const EVERY_NODE: bool = !OTHER;
    type Config = Config;
    type Checkpoint = u64;

    async fn run(&self, config: Config, term: Term<u64>) -> Result<(), Failure> {
        let journal = Journal::open(&config, term.handle())?;
        journal.note("began", *term.checkpoint());
        let acts_here = config.only_on.as_ref().is_none_or(|node| node == term.node().name());
        match if acts_here { config.act } else { Act::Count } {
            Act::Count => return count(term, config.ledger, &config.notify, &journal).await,
            Act::Idle => {
                let mut report = Report::default();
                report.lag = Some(7);
                term.report(report);
                if config.label == "gauge" {
                    term.gauge("probe_idling").set(1);
                }
                term.stopped().await;
            }
            Act::FailWhile(file) => {
                while term.until_stopped(sleep(Duration::from_millis(100))).await.is_some() {
                    if file.exists() {
                        return Err(Failure::retry("told to fail"));
                    }
                }
            }
            Act::CountTo(total) => return count_to(term, total).await,
            Act::Fail => return Err(Failure::retry("told to fail")),
            Act::Panic => panic!("told to panic"),
            Act::Park => return Err(Failure::permanent("told to park")),
            Act::IgnoreStop => std::future::pending().await,
            Act::Block { threads: 1, until } => block(&until),
            Act::Block { threads, until } => {
                for until in vec![until; threads] {
                    tokio::spawn(async move { block(&until) });
                }
                term.stopped().await;
            }
        }
        Ok(())
    }

    fn check(&self, config: &Config, context: &ValidationContext<'_>) -> Result<(), Problem> {
        match &config.invalid_on {
            Some(names)
                if context
                    .settings()
                    .is_some_and(|settings| names.contains(settings.name()) && !is_upgraded(settings)) =>
            {
                Err(Problem::new("invalidOn", "not here"))
            }
            _ => Ok(()),
        }
    }

    /// Keeps the sum.
    fn repartition(&self, _: &Config, old: Vec<u64>, count: u32) -> Result<Vec<u64>, Problem> {
        Ok([old.iter().sum()].into_iter().chain(std::iter::repeat(0)).take(count as usize).collect())
    }

    fn uses(&self, config: &Config) -> Vec<DefinitionId> {
        assert!(config.note.as_deref() != Some("panic"), "told to panic");
        config.note.iter().map(|name| DefinitionId::of::<Notes>(name)).collect()
    }
}

async fn count(
    mut term: Term<u64>,
    ledger: Option<String>,
    notify: &[String],
    journal: &Journal,
) -> Result<(), Failure> {
    while term.until_stopped(sleep(Duration::from_millis(50))).await.is_some() {
        let (count, partition) = (term.checkpoint() + 1, term.partition());
        let commit = format!("{}-{count}-{}-{}", term.epoch(), partition.index, partition.count);
        let entry = |ledger| Op::create_as(Mode::Sequential, format!("{ledger}/{commit}-"), "");
        let mut ops: Vec<_> = ledger.iter().map(entry).collect();
        if count.is_multiple_of(10) {
            ops.extend(Notification::event("counted", &commit, "a tenth commit").store_for(notify));
        }
        term.commit_with(count, ops).await?;
        journal.note("committed", count);
    }
    journal.note("stopped", *term.checkpoint());
    Ok(())
}

async fn count_to(mut term: Term<u64>, total: u64) -> Result<(), Failure> {
    while *term.checkpoint() < total {
        let mut report = Report::default();
        report.progress = Some(Progress { done: term.checkpoint() + 1, total });
        term.report(report);
        term.commit(term.checkpoint() + 1).await?;
    }
    Ok(term.finish(total).await?)
}

fn is_upgraded(settings: &Settings) -> bool {
    settings.data_dir().join("upgraded").exists()
}

fn block(until: &Path) {
    while !until.exists() {
        std::thread::sleep(Duration::from_millis(20));
    }
}

struct Journal {
    file: Option<File>,
    label: String,
    term: TermHandle,
}

impl Journal {
    fn open(config: &Config, term: TermHandle) -> std::io::Result<Self> {
        let file = config.journal.as_ref().map(|path| File::options().create(true).append(true).open(path));
        Ok(Self { file: file.transpose()?, label: config.label.clone(), term })
    }

    /// `at` is in seconds on the machine's monotonic clock, which all processes share.
    fn note(&self, event: &str, count: u64) {
        let Some(mut file) = self.file.as_ref() else { return };
        let (term, now) = (&self.term, clock_gettime(ClockId::Monotonic));
        let line = json!({
            "task": term.name(), "partition": term.partition().index, "partitions": term.partition().count,
            "node": term.node().name(), "epoch": term.epoch(), "label": self.label,
            "event": event, "count": count, "at": now.tv_sec as f64 + now.tv_nsec as f64 / 1e9,
        });
        file.write_all(format!("{line}\n").as_bytes()).expect("the journal can be written");
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.note("gone", 0);
    }
}

/// A kind of definition that tasks can use.
struct Notes;

impl Kind for Notes {
    const TABLE: &'static str = "notes";
    const DIRECTORY: &'static str = "notes";
    type Definition = std::collections::BTreeMap<String, String>;
}

struct Probes;

impl Extension for Probes {
    fn register(&self, registry: &mut Registry) {
        registry.worker(Probe::<false>).worker(Probe::<true>).kind(Notes);
    }
}

fn main() -> ExitCode {
    let app = App::new().with(Probes);
    // Only on request, so that other tests and the benchmarks see the framework alone.
    #[cfg(all(feature = "logs", feature = "jobs"))]
    if std::env::var_os("PROBE_WITH_FAMILIES").is_some() {
        return app.with(hotseat::workers::logs()).with(hotseat::workers::jobs()).main();
    }
    app.main()
}
