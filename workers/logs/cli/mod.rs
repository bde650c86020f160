//! `hotseat parse` and `hotseat import`, and `hotseat check` for a morphline file or a Logstash pipeline.

mod container;
mod import;
mod input;
mod parallel;
mod report;

use std::io::{Write, stderr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Parser};
use tracing::metadata::LevelFilter;

use super::parse::{Compiled, InputFormat, Plugins, Purpose, Recognition, Sources, TEXT, check_file, recognize};
use crate::cli::Cli;
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::LogTypes;
use crate::{DefinitionId, Error, Problem, Registry};

/// Adds the `parse` and `import` commands, and `check` for files that are not definitions.
pub(super) fn register(registry: &mut Registry, plugins: Plugins) {
    let (for_check, for_import) = (plugins.clone(), plugins.clone());
    registry
        .checker(move |file| check(file, &for_check))
        .command(move |arguments, _| std::future::ready(import::run(arguments, &for_import)))
        .command(move |arguments, cli| std::future::ready(parse(arguments, &cli, &plugins)));
}

/// Beyond this, one reader and one writer are the limit.
const MAX_DEFAULT_THREADS: usize = 4;

const EXAMPLES: &str = "Examples:
  hotseat parse /var/log/syslog
  hotseat parse --log-type nginx-access /var/log/nginx/access.log.2.gz
  echo 'GET took=12' | hotseat parse --explain --grok '^%{WORD:verb} took=%{INT:took:int}'
  hotseat parse --morphline shop.conf shop.log
  hotseat parse --logstash logstash.conf shop.log";

/// Parse files or standard input to JSON lines, with no node
#[derive(Parser)]
#[command(name = "parse", after_help = EXAMPLES, group = ArgGroup::new("parser"))]
pub(super) struct Arguments {
    /// Files to parse, plain or compressed; `-` is standard input
    #[arg(default_value = "-")]
    files: Vec<PathBuf>,
    /// A grok pattern; repeat it to try several, of which the first match wins
    #[arg(long, group = "parser", value_name = "PATTERN", allow_hyphen_values = true)]
    grok: Vec<String>,
    /// A log type: built in, such as nginx-access, java or json, or from --definitions [default: recognised]
    #[arg(long, group = "parser", value_name = "NAME")]
    log_type: Option<String>,
    /// A Kite morphline file
    #[arg(long, group = "parser", value_name = "FILE")]
    morphline: Option<String>,
    /// A Logstash configuration file, or a directory of them, whose filters are run
    #[arg(long, group = "parser", value_name = "FILE")]
    logstash: Option<String>,
    /// A definitions file that holds the log type
    #[arg(long, requires = "log_type", conflicts_with_all = ["grok", "morphline", "logstash"], value_name = "FILE")]
    definitions: Option<PathBuf>,
    /// Which morphline of the file to run [default: the first]
    #[arg(long, conflicts_with = "grok", value_name = "ID")]
    morphline_id: Option<String>,
    /// The id, type or number of the Logstash input whose codec, type and tags apply [default: the first]
    #[arg(long, conflicts_with_all = ["grok", "morphline"], value_name = "INPUT")]
    logstash_input: Option<String>,
    /// A MaxMind database for Logstash's geoip filter; repeatable
    #[arg(long, conflicts_with_all = ["grok", "morphline"], value_name = "FILE")]
    geoip: Vec<PathBuf>,
    /// A value for one of the variables of the morphline or the pipeline; repeatable
    #[arg(long, conflicts_with = "grok", value_name = "NAME=VALUE", value_parser = variable)]
    variable: Vec<(String, String)>,
    /// A grok dictionary file or directory, laid over the built-in one; repeatable
    #[arg(long, value_name = "PATH")]
    patterns: Vec<String>,
    /// The input's character set, such as GBK [default: the log type's, or UTF-8]
    #[arg(long, value_name = "NAME")]
    charset: Option<String>,
    /// What each input line is
    #[arg(long, value_enum, default_value = "text")]
    input: InputFormat,
    /// How many threads parse; the order of events is kept [default: one for each CPU, up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    /// For a line that does not match, show how far the pattern got and which piece failed; with --logstash, show the first
    /// events after each filter
    #[arg(long)]
    explain: bool,
    /// The least of a morphline's log commands that is shown: trace, debug, info, warn, error or off
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

fn parse(arguments: Arguments, cli: &Cli, plugins: &Plugins) -> Result<(), Error> {
    // A program that has set a subscriber of its own keeps it.
    let _ =
        tracing_subscriber::fmt().with_max_level(arguments.log_level).with_ansi(false).with_writer(stderr).try_init();
    let reader = |files| input::Reader::new(files, arguments.input);
    if let Some(log_type) = arguments.log_type(cli)? {
        let compiled = compile(log_type, &arguments, plugins)?;
        return parallel::run(reader(&arguments.files)?, &compiled, arguments.threads(), arguments.explain);
    }
    // A file that is not there is refused before any is read.
    reader(&arguments.files)?;
    let mut outcome = Ok(());
    for file in arguments.files.chunks(1) {
        let mut reader = reader(file)?;
        let parsed = match recognized(&mut reader, &file[0]) {
            Ok(Some(log_type)) => {
                let compiled = compile(log_type.clone(), &arguments, plugins)?;
                parallel::run(reader, &compiled, arguments.threads(), arguments.explain)
            }
            other => other.map(drop),
        };
        outcome = outcome.and(parsed);
    }
    outcome
}

/// The log type that a file's first lines show. Says what it found.
fn recognized(reader: &mut input::Reader, file: &Path) -> Result<Option<&'static LogType>, Error> {
    let file = input::name(file);
    let (message, outcome) = match reader.sample().map(|sample| recognize(&sample)) {
        Ok(Recognition::LogType(name)) => (format!("reading {file} as {name}"), Ok(LogType::built_in(name))),
        Ok(Recognition::Undecided) => return Ok(LogType::built_in(TEXT)),
        Ok(Recognition::Binary) => (format!("cannot read {file}: it is not text"), Err(Error::failed(""))),
        Err(error) => (format!("cannot read {file}: {error}"), Err(Error::failed(""))),
    };
    // `eprintln!` would panic on a closed pipe.
    let _ = reader.progress.suspend(|| writeln!(stderr(), "{message}"));
    outcome
}

fn compile(mut log_type: LogType, arguments: &Arguments, plugins: &Plugins) -> Result<Compiled, Error> {
    log_type.patterns.extend(arguments.patterns.clone());
    log_type.variables.extend(arguments.variable.clone());
    log_type.morphline_id = arguments.morphline_id.clone().or(log_type.morphline_id);
    log_type.logstash_input = arguments.logstash_input.clone().or(log_type.logstash_input);
    plugins.geoip.set_paths(&arguments.geoip);
    log_type.charset = arguments.charset.clone().or(log_type.charset);
    // What comes from a definitions file runs as it would on a node: from its stored text, with no environment.
    let mut sources = match arguments.definitions.is_some() && arguments.patterns.is_empty() {
        true => Sources::stored(&log_type.files),
        false => Sources::on_disk(Path::new(""), &log_type.files),
    };
    sources.environment = arguments.morphline.is_some();
    let compiled = Compiled::from_sources(&log_type, plugins, &mut sources, Purpose::Print);
    let compiled = compiled.map_err(|problem| arguments.usage_error(problem))?;
    report::warn(compiled.warnings());
    Ok(compiled)
}

impl Arguments {
    fn threads(&self) -> usize {
        let cpus = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        self.threads.map_or(cpus.min(MAX_DEFAULT_THREADS), usize::from)
    }

    /// The log type that the flags give, if they give one.
    fn log_type(&self, cli: &Cli) -> Result<Option<LogType>, Error> {
        if let Some(name) = &self.log_type {
            return self.named_log_type(name, cli).map(Some);
        }
        let (grok, morphline, logstash) = (self.grok.clone(), self.morphline.clone(), self.logstash.clone());
        let log_type = LogType { grok, morphline, logstash, ..LogType::default() };
        Ok((log_type != LogType::default()).then_some(log_type))
    }

    fn named_log_type(&self, name: &str, cli: &Cli) -> Result<LogType, Error> {
        let bundle = self.definitions.as_deref().map(|file| cli.read_bundle(file)).transpose()?.unwrap_or_default();
        let table = bundle.get(&DefinitionId::of::<LogTypes>(name));
        let defined = table.map(serde_path_to_error::deserialize).transpose();
        let defined =
            defined.map_err(|error| self.usage_error(Problem::new(error.path().to_string(), error.inner())))?;
        let ids = bundle.iter().map(|(id, _)| id).filter(|id| **id == DefinitionId::of::<LogTypes>(id.name()));
        LogType::resolve(name, defined, || ids.map(|id| id.name().to_owned()).collect()).map_err(Error::usage)
    }

    /// Names the flag, or the file and the key, that is at fault.
    fn usage_error(&self, problem: Problem) -> Error {
        let index = problem.key.strip_prefix("grok[").and_then(|rest| rest.strip_suffix(']')?.parse::<usize>().ok());
        Error::usage(match (&self.definitions, &self.log_type, index.and_then(|index| self.grok.get(index))) {
            (Some(file), Some(name), _) => {
                format!("{}: {}", file.display(), problem.within(&format!("logTypes.{name}")))
            }
            (.., Some(pattern)) => format!("--grok '{pattern}': {}", problem.message),
            _ => problem.message,
        })
    }
}

fn check(file: &Path, plugins: &Plugins) -> Result<String, Error> {
    let (verdict, warnings) = check_file(file, plugins).map_err(Error::usage)?;
    report::warn(&warnings);
    Ok(verdict)
}
