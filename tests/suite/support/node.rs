//! Nodes and commands, as real processes.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::Value;

use super::{Process, Scratch, eventually, free_port, until};

pub const TOKEN: &str = "a-token-for-the-tests";

const HOTSEAT: &str = env!("CARGO_BIN_EXE_hotseat");

/// The path of an example, which `cargo test` and `cargo build --examples` build.
pub fn example(name: &str) -> PathBuf {
    Path::new(HOTSEAT).with_file_name("examples").join(name)
}

/// `hotseat`, with the tests' token and none of the developer's own settings.
pub fn command() -> Command {
    command_of(Path::new(HOTSEAT))
}

fn command_of(program: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("HOTSEAT_")) {
        command.env_remove(name);
    }
    command.env("TZ", "UTC").env("HOTSEAT_TOKEN", TOKEN).env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

/// A command that has run to its end.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `hotseat` with no input.
pub async fn hotseat(arguments: &[&str]) -> Ran {
    let mut command = command();
    command.args(arguments);
    run(command, "").await
}

pub async fn run(mut command: Command, input: impl Into<Vec<u8>>) -> Ran {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.into());
    std::thread::spawn(move || stdin.write_all(&input));
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Ran { status: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Ran {
    /// Asserts success, and gives the output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout
    }

    /// Asserts the exit status, and that the error has each of `words` in it.
    #[track_caller]
    pub fn refused(&self, status: i32, words: &[&str]) {
        assert!(self.status == status && words.iter().all(|word| self.stderr.contains(word)), "{words:?}: {self:#?}");
    }
}

/// How to start a node. Its settings file, data directory and log are named after it, in the scratch directory.
#[derive(Clone)]
pub struct NodeBuilder {
    name: String,
    directory: PathBuf,
    program: PathBuf,
    verb: &'static str,
    port: u16,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    settings: String,
}

impl NodeBuilder {
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(ToString::to_string));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds lines to the settings file. Dotted keys can be added in any order.
    pub fn settings(mut self, toml: &str) -> Self {
        self.settings += &format!("{toml}\n");
        self
    }

    pub fn program(self, program: PathBuf) -> Self {
        Self { program, ..self }
    }

    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    pub fn supervised(self) -> Self {
        Self { verb: "supervise", ..self }
    }

    /// The command line, for a node that is expected to exit by itself.
    pub fn command(&self) -> Command {
        let settings = self.directory.join(format!("{}.settings.toml", self.name));
        std::fs::write(&settings, &self.settings).unwrap();
        let mut command = command_of(&self.program);
        command.args([self.verb, "--name", &self.name, "--listen", &format!("127.0.0.1:{}", self.port)]);
        command
            .arg("--config")
            .arg(settings)
            .arg("--data-dir")
            .arg(self.directory.join(&self.name))
            .args(&self.arguments)
            .envs(self.variables.clone());
        command
    }

    /// Starts the node without waiting for it.
    pub fn spawn(self) -> Node {
        let mut command = self.command();
        self.spawn_as(&mut command)
    }

    /// Starts the node through a command that wraps [`NodeBuilder::command`].
    pub fn spawn_as(self, command: &mut Command) -> Node {
        let process = Process::spawn(command, &self.directory.join(format!("{}.output", self.name)));
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(super::PATIENCE).build().unwrap();
        Node { name: self.name.clone(), url: format!("http://127.0.0.1:{}", self.port), process, http, builder: self }
    }

    pub async fn start(self) -> Node {
        let mut node = self.spawn();
        node.ready().await;
        node
    }
}

pub struct Node {
    pub name: String,
    pub url: String,
    pub process: Process,
    http: reqwest::Client,
    builder: NodeBuilder,
}

impl Node {
    pub fn builder(scratch: &Scratch, name: &str) -> NodeBuilder {
        NodeBuilder {
            name: name.to_owned(),
            directory: scratch.path().to_owned(),
            program: HOTSEAT.into(),
            verb: "run",
            port: free_port(),
            arguments: Vec::new(),
            variables: Vec::new(),
            settings: String::new(),
        }
    }

    pub async fn is_ready(&self) -> bool {
        self.request(Method::GET, "/readyz").send().await.is_ok_and(|reply| reply.status().is_success())
    }

    pub async fn ready(&mut self) {
        until(&format!("node {} is ready", self.name), async || {
            assert!(!self.process.has_exited(), "node {} exited", self.name);
            self.is_ready().await
        })
        .await;
    }

    /// Stops the node in order, and asserts that it says all went well.
    pub async fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.exit().await.success());
    }

    /// Kills the node if it still runs, and starts it again as it was, without waiting for it.
    pub fn respawn(&mut self) {
        self.process.kill();
        *self = self.builder.clone().spawn();
    }

    pub async fn restart(&mut self) {
        self.respawn();
        self.ready().await;
    }

    /// A request without the token.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    /// The status and JSON reply of a request with the token. Status 0 means that there was no answer.
    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
        let request = self.request(method, path).bearer_auth(TOKEN);
        let request = if let Some(body) = body { request.json(&body) } else { request };
        match request.send().await {
            Ok(reply) => (reply.status().as_u16(), reply.json().await.unwrap_or_default()),
            Err(error) => (0, error.to_string().into()),
        }
    }

    /// The JSON at `path`, or what went wrong.
    pub async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, None).await.1
    }

    /// Stores a definition, such as `tasks/etl/shop`.
    pub async fn put(&self, definition: &str, table: Value) {
        let (status, reply) = self.call(Method::PUT, &format!("/api/{definition}"), Some(table)).await;
        assert_eq!(status, 200, "{reply}");
    }

    /// Waits until a task, such as `etl/shop`, satisfies `holds`.
    pub async fn task_where(&self, task: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{task}: {what}"), async || self.get(&format!("/api/tasks/{task}")).await, holds).await
    }

    /// Runs a command against this node.
    pub async fn cli(&self, arguments: &[&str]) -> Ran {
        let mut command = command_of(&self.builder.program);
        command.args(arguments).env("HOTSEAT_NODE", &self.url);
        run(command, "").await
    }

    pub async fn metrics(&self) -> String {
        let Ok(reply) = self.request(Method::GET, "/metrics").send().await else { return String::new() };
        reply.text().await.unwrap_or_default()
    }

    /// The sum of the series of `name` that have all of `labels`, each written like `group="etl"`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let metrics = self.metrics().await;
        let series = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let matching = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        matching.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
