//! `hotseat parse`, and `hotseat check` for a morphline file.

mod input;
mod parallel;
mod report;

use std::collections::BTreeMap;
use std::io::stderr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Parser};
use tracing::metadata::LevelFilter;

use super::parse::{Commands, Compiled, InputFormat, Morphline, Purpose, Sources};
use crate::cli::Cli;
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::LogTypes;
use crate::{DefinitionId, Error, Problem, Registry};

/// Adds the `parse` command, and `check` for morphline files.
pub(super) fn register(registry: &mut Registry, commands: Commands) {
    let for_check = commands.clone();
    registry
        .checker(move |file| check_morphlines(file, &for_check))
        .command(move |arguments, cli| std::future::ready(parse(arguments, &cli, &commands)));
}

/// Beyond this, one reader and one writer are the limit.
const MAX_DEFAULT_THREADS: usize = 4;

const EXAMPLES: &str = "Examples:
  hotseat parse --log-type nginx-access /var/log/nginx/access.log.2.gz
  echo 'GET took=12' | hotseat parse --explain --grok '^%{WORD:verb} took=%{INT:took:int}'
  hotseat parse --morphline shop.conf shop.log";

/// Parse files or standard input to JSON lines, with no node
#[derive(Parser)]
#[command(name = "parse", after_help = EXAMPLES, group = ArgGroup::new("parser").required(true))]
pub(super) struct Arguments {
    /// Files to parse, plain or .gz; with none, or `-`, standard input
    files: Vec<PathBuf>,
    /// A grok pattern; repeat it to try several, of which the first match wins
    #[arg(long, group = "parser", value_name = "PATTERN", allow_hyphen_values = true)]
    grok: Vec<String>,
    /// A log type: built in (nginx-access, nginx-error, syslog, mysql-slow, java, json), or from --definitions
    #[arg(long, group = "parser", value_name = "NAME")]
    log_type: Option<String>,
    /// A Kite morphline file
    #[arg(long, group = "parser", value_name = "FILE")]
    morphline: Option<String>,
    /// A definitions file that holds the log type
    #[arg(long, conflicts_with_all = ["grok", "morphline"], value_name = "FILE")]
    definitions: Option<PathBuf>,
    /// Which morphline of the file to run [default: the first]
    #[arg(long, conflicts_with = "grok", value_name = "ID")]
    morphline_id: Option<String>,
    /// A value for one of the morphline's variables; repeatable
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
    /// For a line that does not match, show how far the pattern got and which piece failed
    #[arg(long)]
    explain: bool,
    /// The least of a morphline's log commands that is shown: trace, debug, info, warn, error or off
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

fn parse(arguments: Arguments, cli: &Cli, commands: &Commands) -> Result<(), Error> {
    let log_type = arguments.log_type(cli)?;
    // What comes from a definitions file runs as it would on a node: from its stored text, with no environment.
    let mut sources = match arguments.definitions.is_some() && arguments.patterns.is_empty() {
        true => Sources::stored(&log_type.files),
        false => Sources::on_disk(Path::new(""), &log_type.files),
    };
    sources.environment = arguments.morphline.is_some();
    let compiled = Compiled::from_sources(&log_type, commands, &mut sources, Purpose::Print)
        .map_err(|problem| arguments.usage_error(problem))?;
    // A program that has set a subscriber of its own keeps it.
    let _ =
        tracing_subscriber::fmt().with_max_level(arguments.log_level).with_ansi(false).with_writer(stderr).try_init();
    let cpus = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let threads = arguments.threads.map_or(cpus.min(MAX_DEFAULT_THREADS), usize::from);
    let reader = input::Reader::new(&arguments.files, &compiled, arguments.input)?;
    parallel::run(reader, &compiled, threads, arguments.explain)
}

impl Arguments {
    fn log_type(&self, cli: &Cli) -> Result<LogType, Error> {
        let mut log_type = match &self.log_type {
            Some(name) => self.named_log_type(name, cli)?,
            None => LogType { grok: self.grok.clone(), morphline: self.morphline.clone(), ..LogType::default() },
        };
        log_type.patterns.extend(self.patterns.clone());
        log_type.variables.extend(self.variable.clone());
        log_type.morphline_id = self.morphline_id.clone().or(log_type.morphline_id);
        log_type.charset = self.charset.clone().or(log_type.charset);
        Ok(log_type)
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

fn check_morphlines(file: &Path, commands: &Commands) -> Result<String, Error> {
    let (name, stored) = (file.to_string_lossy(), BTreeMap::new());
    let mut sources = Sources::on_disk(Path::new(""), &stored);
    sources.environment = true;
    match Morphline::check_all(&name, commands, &mut sources).map_err(Error::usage)? {
        1 => Ok(format!("{name}: the morphline is valid")),
        count => Ok(format!("{name}: all {count} morphlines are valid")),
    }
}
