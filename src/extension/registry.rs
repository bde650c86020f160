use std::{collections::HashSet, path::Path, sync::Arc};

use axum::Router;
use clap::{ArgMatches, Args, Command, Parser};
use futures_util::{FutureExt, future::LocalBoxFuture};

use crate::{
    catalog::{Bundle, DefinitionType, DefinitionTypes, Kind},
    config::{Error, Layer, Section, SectionType, Settings, SharedState, TokenRole, check_name, did_you_mean},
    extension::{Extension, RoutesByRole, cli::Cli, console::Pages, openapi::Operation},
    runtime::{Node, Worker, WorkerType},
};

pub(crate) type Handler = Box<dyn Fn(&ArgMatches, Cli) -> LocalBoxFuture<'static, Result<(), Error>> + Send + Sync>;
type Checker = Box<dyn Fn(&Path) -> Result<String, Error> + Send + Sync>;
pub(crate) type Gauges = Arc<dyn Fn(&Node) + Send + Sync>;

/// Collects what extensions add to an [`App`](crate::App). Registering a name twice fails at start-up.
pub struct Registry {
    pub(crate) definition_types: DefinitionTypes,
    pub(crate) workers: Vec<WorkerType>,
    pub(crate) sections: Vec<SectionType>,
    pub(crate) flags: Vec<fn(Command) -> Command>,
    pub(crate) commands: Vec<(Command, Handler)>,
    pub(crate) checker: Option<Checker>,
    pub(crate) gauges: Vec<Gauges>,
    pub(crate) operations: Vec<Operation>,
    pub(crate) api: RoutesByRole,
    pub(crate) open: Router<Node>,
    pub(crate) pages: Pages,
    /// The text of each file of built-in templates.
    pub(crate) templates: Vec<String>,
    /// What the layers above have made of the registry, such as the parsed templates.
    pub(crate) state: SharedState,
    pub(crate) extensions: Vec<Box<dyn Extension>>,
    /// The tasks that the program declares in its code.
    pub(crate) declared: Bundle,
    /// The program's own version.
    pub(crate) version: &'static str,
    pub(crate) mistakes: Vec<String>,
    taken: HashSet<String>,
}

impl Registry {
    pub(crate) fn new() -> Self {
        let own_directories = [
            "tasks",
            "seats",
            "checkpoints",
            "history",
            "nodes",
            "publications",
            "part-seats",
            "part-checkpoints",
            "heartbeats",
            "own-tasks",
            "sign-outs",
            "notifications",
            "firing-notifications",
        ];
        let own_sections = ["worker", "balance", "failover", "zookeeper", "api", "log"];
        let directories = own_directories.map(|name| format!("directory `{name}`"));
        Self {
            definition_types: DefinitionTypes::default(),
            workers: Vec::new(),
            sections: Vec::new(),
            flags: Vec::new(),
            commands: Vec::new(),
            checker: None,
            gauges: Vec::new(),
            operations: Vec::new(),
            api: RoutesByRole::default(),
            open: Router::new(),
            pages: Pages::default(),
            templates: Vec::new(),
            state: SharedState::default(),
            extensions: Vec::new(),
            declared: Bundle::default(),
            version: env!("CARGO_PKG_VERSION"),
            mistakes: Vec::new(),
            taken: directories.into_iter().chain(own_sections.map(|name| format!("settings table `{name}`"))).collect(),
        }
    }

    /// Adds a worker type, and so a group.
    pub fn worker<W: Worker>(&mut self, worker: W) -> &mut Self {
        self.take("group", W::GROUP);
        let worker = WorkerType::new(worker);
        self.definition_types.add(worker.definition_type.clone());
        self.workers.push(worker);
        self
    }

    /// Adds a kind of definition.
    pub fn kind<K: Kind>(&mut self, kind: K) -> &mut Self {
        self.directory(K::DIRECTORY);
        self.definition_types.add(Arc::new(DefinitionType::of_kind(kind)));
        self
    }

    /// Claims `/hotseat/NAME` for an extension's own znodes, so that no [`Kind`] can take them for definitions.
    pub fn directory(&mut self, name: &str) -> &mut Self {
        self.take("directory", name);
        self
    }

    /// Adds built-in templates, from the text of a definitions file that holds only `[templates.NAME]` tables.
    pub fn templates(&mut self, definitions: &str) -> &mut Self {
        self.templates.push(definitions.to_owned());
        self
    }

    /// Adds a table of settings.
    pub fn settings<S: Section>(&mut self) -> &mut Self {
        self.take("settings table", S::KEY);
        self.sections.push(SectionType::of::<S>());
        self
    }

    /// Adds flags to `run` and `supervise`. A node reads them with [`Node::flags`].
    pub fn flags<A: Args>(&mut self) -> &mut Self {
        self.flags.push(A::augment_args);
        self
    }

    /// Adds a subcommand, named by `A`'s `#[command(name = "…")]`. It runs on a single-threaded runtime.
    pub fn command<A: Parser, F: Future<Output = Result<(), Error>> + 'static>(
        &mut self,
        run: impl Fn(A, Cli) -> F + Send + Sync + 'static,
    ) -> &mut Self {
        let command = A::command();
        self.take("command", command.get_name());
        let handler: Handler = Box::new(move |matches, cli| match A::from_arg_matches(matches) {
            Ok(arguments) => run(arguments, cli).boxed_local(),
            Err(error) => std::future::ready(Err(Error::usage(error))).boxed_local(),
        });
        self.commands.push((command, handler));
        self
    }

    /// Makes `hotseat check` call `check` for a file that is neither TOML nor JSON. `check` returns a line to print.
    pub fn checker(&mut self, check: impl Fn(&Path) -> Result<String, Error> + Send + Sync + 'static) -> &mut Self {
        self.take("checker of", "files");
        self.checker = Some(Box::new(check));
        self
    }

    /// Calls `set` at every scrape, to set gauges through the `metrics` macros.
    ///
    /// Such gauges last for one scrape, so a series disappears once `set` no longer sets it.
    pub fn gauges(&mut self, set: impl Fn(&Node) + Send + Sync + 'static) -> &mut Self {
        self.gauges.push(Arc::new(set));
        self
    }

    /// Adds routes like [`Registry::api`], and lists them under `tag` in the [OpenAPI document](crate::openapi).
    pub fn operations(&mut self, tag: &str, operations: impl IntoIterator<Item = Operation>) -> &mut Self {
        self.operations.extend(operations.into_iter().map(|operation| operation.tagged(tag, false)));
        self
    }

    /// Adds routes like [`Registry::open`], and lists them under `tag` in the OpenAPI document.
    pub fn open_operations(&mut self, tag: &str, operations: impl IntoIterator<Item = Operation>) -> &mut Self {
        self.operations.extend(operations.into_iter().map(|operation| operation.tagged(tag, true)));
        self
    }

    /// Adds routes below `/api`. Every token may `GET` them, and any other method needs an admin's token.
    pub fn api(&mut self, routes: Router<Node>) -> &mut Self {
        self.api_for(TokenRole::Admin, routes)
    }

    /// Adds routes below `/api`. Every token may `GET` them, and any other method needs `role` or a higher one.
    pub fn api_for(&mut self, role: TokenRole, routes: Router<Node>) -> &mut Self {
        self.api.add(role, routes);
        self
    }

    /// Adds routes that require no token. They must do their own authentication.
    pub fn open(&mut self, routes: Router<Node>) -> &mut Self {
        self.open = std::mem::take(&mut self.open).merge(routes);
        self
    }

    /// Returns the console's registry, to add pages to.
    pub fn console(&mut self) -> &mut Pages {
        &mut self.pages
    }

    /// Reads settings with the registered tables, from a file, variables and flags. The later sources win.
    pub(crate) fn load_settings(
        &self,
        file: Vec<Layer>,
        environment: Vec<(String, String)>,
        flags: Vec<Layer>,
    ) -> Result<Settings, Error> {
        let settings = Settings::load(&self.sections, file, environment, flags)?;
        let known: Vec<&str> = self.workers.iter().map(|worker_type| worker_type.group).collect();
        match settings.node.groups.iter().flatten().find(|group| !known.contains(&group.as_str())) {
            Some(group) => {
                Err(Error::usage(format!("groups: unknown group `{group}`; {}", did_you_mean(group, &known))))
            }
            None => Ok(settings),
        }
    }

    pub(crate) fn take(&mut self, what: &str, name: &str) {
        if let Err(problem) = check_name(name) {
            self.mistakes.push(format!("the {what} {problem}"));
        } else if !self.taken.insert(format!("{what} `{name}`")) {
            self.mistakes.push(format!("the {what} `{name}` is registered twice"));
        }
    }
}
