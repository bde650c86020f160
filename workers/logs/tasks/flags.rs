//! The flags that the pipeline adds to `hotseat run`.

use std::collections::BTreeMap;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde_json::{Value, json};

use super::config::{Etl, TaskConfig};
use super::paths;
use crate::workers::logs::files::{Access, Glob};
use crate::{Bundle, DefinitionId, Error, Node, Settings};

const STDIN: &str = "-";

#[derive(Args)]
#[group(skip)]
struct Given {
    /// Follow these files into the index; `-` is standard input. Quote a glob, so that it covers files that come later
    #[arg(long, value_name = "GLOB", num_args = 1.., help_heading = "Logs")]
    tail: Vec<String>,
    /// The log type of the --tail files, such as nginx-access. Repeat both to give files different ones [default: recognised]
    #[arg(long, value_name = "NAME", requires = "tail", help_heading = "Logs")]
    log_type: Vec<String>,
    /// Exit once every log task has read to the end and committed
    #[arg(long, help_heading = "Logs")]
    until_idle: bool,
}

pub(crate) struct Flags {
    /// Each value of `--tail`, with its log type.
    tails: Vec<(String, Option<String>)>,
    pub(super) until_idle: bool,
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        Given::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Given::augment_args_for_update(command)
    }
}

/// A single `--log-type` is for every `--tail`. Of several, each is for the files before it, or for those after it if
/// the command line begins with one.
impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let Given { tail, log_type, until_idle } = Given::from_arg_matches(matches)?;
        let places = |flag| matches.indices_of(flag).into_iter().flatten();
        let types: Vec<(usize, String)> = places("log_type").zip(log_type).collect();
        let type_leads = places("log_type").next() < places("tail").next();
        let owner = |place: usize| match &types[..] {
            [only] => Some(only),
            all if type_leads => all.iter().rfind(|(own, _)| *own < place),
            all => all.iter().find(|(own, _)| *own > place),
        };
        let owners: Vec<_> = places("tail").map(owner).collect();
        if let Some((_, name)) = types.iter().find(|given| !owners.contains(&Some(given))) {
            let message = format!("--log-type {name} has no --tail of its own");
            return Err(clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message));
        }
        let names = owners.into_iter().map(|owner| owner.map(|(_, name)| name.clone()));
        Ok(Self { tails: tail.into_iter().zip(names).collect(), until_idle })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Flags {
    /// The tasks that `--tail` stands for: one for each log type, one for files that have none, and one for `-`.
    pub fn definitions(&self, settings: &Settings) -> Result<Bundle, Error> {
        if !self.tails.is_empty() && !settings.runs(Etl::GROUP) {
            return Err(Error::usage("--tail makes an etl task, which this node would not run; add etl to --groups"));
        }
        let mut tasks = BTreeMap::<String, Value>::new();
        for (tail, log_type) in &self.tails {
            let table = task_table(self.input(tail, log_type.as_ref()), log_type.as_deref(), settings);
            let name = if tail == STDIN { "stdin" } else { log_type.as_deref().unwrap_or("tail") };
            if tasks.insert(task_name(name, settings), table.clone()).is_some_and(|other| other != table) {
                return Err(Error::usage(format!("two --tail flags would both make the task etl/{name}")));
            }
        }
        let add =
            |bundle: Bundle, (name, table): (String, _)| bundle.with(DefinitionId::task(Etl::GROUP, &name), table);
        Ok(tasks.into_iter().fold(Bundle::default(), add))
    }

    fn input(&self, tail: &str, log_type: Option<&String>) -> Value {
        if tail == STDIN {
            return json!({ "stdin": true });
        }
        let mut input = json!({ "files": self.files(|own| own == log_type) });
        // A file that has been given a log type is not recognised as well.
        if let excluded @ [_, ..] = &self.files(|own| log_type.is_none() && own.is_some())[..] {
            input["exclude"] = json!(excluded);
        }
        input
    }

    /// The globs whose log type is `wanted`, as absolute paths.
    fn files(&self, wanted: impl Fn(Option<&String>) -> bool) -> Vec<String> {
        let tails = self.tails.iter().filter(|(tail, log_type)| tail != STDIN && wanted(log_type.as_ref()));
        let directory = std::env::current_dir().unwrap_or_default();
        tails.map(|(glob, _)| paths::absolute_glob(glob, &directory)).collect()
    }

    /// Takes from the tasks of earlier `--tail` flags the files that these flags name, which would be indexed twice, and
    /// those that the node may no longer read.
    pub(super) async fn supersede_earlier(&self, node: &Node) -> Result<(), Error> {
        let (named, access) = (self.files(|_| true), Access::of(node));
        let is_kept = |glob: &&str| {
            !named.iter().any(|named| named == glob)
                && Glob::new(glob).is_ok_and(|glob| access.check_input(&glob).is_ok())
        };
        for (name, stored) in node.catalog().tasks(Etl::GROUP).into_iter().filter(|_| !named.is_empty()) {
            let (id, mut table) = (DefinitionId::task(Etl::GROUP, &name), stored.definition);
            let (log_type, from) = (table["logType"].as_str(), table["from"].clone());
            let is_from_flags = name == task_name(log_type.unwrap_or("tail"), node.settings())
                && table == task_table(from.clone(), log_type, node.settings());
            let Some(globs) = from["files"].as_array().filter(|_| is_from_flags && node.applied().get(&id).is_none())
            else {
                continue;
            };
            let (kept, taken): (Vec<_>, Vec<_>) = globs.iter().filter_map(Value::as_str).partition(is_kept);
            if taken.is_empty() || node.catalog().read(&id).await?.by != Some(format!("node {}", node.name())) {
                continue;
            }
            tracing::info!("etl/{name}, from an earlier --tail, no longer reads {}", taken.join(", "));
            if kept.is_empty() {
                node.remove(&id).await?;
            } else {
                table["from"]["files"] = json!(kept);
                node.catalog().apply(Bundle::default().with(id, table)).await?;
            }
        }
        Ok(())
    }

    /// The globs that `--tail` names.
    pub(super) fn globs(&self) -> Vec<Glob> {
        self.files(|_| true).iter().filter_map(|glob| Glob::new(glob).ok()).collect()
    }

    /// The name of the task that reads standard input, if one does.
    pub(super) fn stdin_task(&self, settings: &Settings) -> Option<String> {
        self.tails.iter().any(|(tail, _)| tail == STDIN).then(|| task_name("stdin", settings))
    }

    /// Tells whoever gave `--tail` what to try next.
    pub(super) fn suggest_search(&self, node: &Node) {
        let Some((_, first)) = self.tails.first().filter(|_| !self.until_idle) else { return };
        let log_type = first.as_deref().filter(|_| self.tails.iter().all(|(_, other)| other == first)).unwrap_or("'*'");
        let directory = node.settings().data_dir().to_string_lossy().replace('\'', r"'\''");
        let node = format!("--data-dir '{directory}'");
        eprintln!("\nTo see the events, run this in another terminal:\n\n    hotseat search {log_type} {node}\n");
    }
}

fn task_table(from: Value, log_type: Option<&str>, settings: &Settings) -> Value {
    let mut table = json!({ "from": from, "to": { "index": true } });
    log_type.iter().for_each(|name| table["logType"] = json!(name));
    if !settings.is_embedded() {
        table["runOn"] = json!([settings.name()]);
    }
    table
}

fn task_name(name: &str, settings: &Settings) -> String {
    if settings.is_embedded() { name.to_owned() } else { format!("{name}-{}", settings.name()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(line: &str) -> Result<String, clap::Error> {
        let matches =
            Flags::augment_args(Command::new("run").no_binary_name(true)).try_get_matches_from(line.split(' '))?;
        let tails = Flags::from_arg_matches(&matches)?.tails;
        Ok(Vec::from_iter(tails.iter().map(|(tail, name)| format!("{tail}:{}", name.as_deref().unwrap_or("?"))))
            .join(" "))
    }

    #[test]
    fn each_log_type_goes_with_the_files_beside_it() {
        for (line, expected) in [
            ("--tail a b --tail -", "a:? b:? -:?"),
            ("--tail a --log-type x --tail b", "a:x b:x"),
            ("--tail a b --log-type x --tail c --log-type y --tail d", "a:x b:x c:y d:?"),
            ("--log-type x --tail a --tail b --log-type y --tail c", "a:x b:x c:y"),
        ] {
            assert_eq!(pairs(line).unwrap(), expected);
        }
        assert!(pairs("--tail a --log-type x --log-type y").unwrap_err().to_string().contains("y has no --tail"));
    }
}
