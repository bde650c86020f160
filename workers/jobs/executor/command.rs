//! The handler of a command in the node's settings. No shell is involved, so a parameter stays one argument.

use std::{env, io, process::Stdio, sync::Arc, time::Duration};

use futures_util::FutureExt;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::AsyncReadExt, net::unix::pipe, process::Command, time::timeout};

use super::{Handler, HandlerError, RunContext, watchdog::Watchdog};
use crate::Secret;

/// What the command left running may keep its output open for ever.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_millis(500);

/// Whoever can trigger a job chooses its parameter, so the command reads that as an option only if it `takes_options`.
pub(super) fn handler(words: Vec<String>, takes_options: bool, watchdog: Arc<Watchdog>) -> Handler {
    let takes_any_text = takes_options || words.last().is_some_and(|word| word == "--");
    Arc::new(move |run| {
        if takes_any_text || !looks_like_an_option(run.param()) {
            return execute(words.clone(), watchdog.clone(), run).boxed();
        }
        let cause = "the command could take this parameter for an option; \
            end the command's list with \"--\", or name the command in executors.allowOptions";
        std::future::ready(Err(cause.into())).boxed()
    })
}

/// A negative number does not.
fn looks_like_an_option(param: &str) -> bool {
    param.strip_prefix('-').is_some_and(|rest| !rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
}

async fn execute(words: Vec<String>, watchdog: Arc<Watchdog>, run: RunContext) -> Result<(), HandlerError> {
    let (program, arguments) = words.split_first().ok_or("the command is empty")?;
    let (output, input) = io::pipe()?;
    let mut command = Command::new(program);
    command.args(arguments).args(Some(run.param()).filter(|param| !param.is_empty()));
    // They hold the node's tokens and passwords.
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().to_uppercase().starts_with("HOTSEAT_")) {
        command.env_remove(name);
    }
    for name in Secret::variables() {
        command.env_remove(name);
    }
    let (index, total) = run.shard();
    command.env("JOB_NAME", run.job()).env("JOB_RUN_ID", run.id().to_string());
    command.env("JOB_ATTEMPT", run.attempt().to_string()).env("JOB_KEY", run.key().unwrap_or_default());
    command.env("JOB_SCHEDULED_FOR", run.scheduled_for().map(|time| time.to_string()).unwrap_or_default());
    command.env("JOB_SHARD_INDEX", index.to_string()).env("JOB_SHARD_TOTAL", total.to_string());
    command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).process_group(0);
    let mut child = command.spawn().map_err(|error| format!("cannot run `{program}`: {error}"))?;
    // It holds the pipe open.
    drop(command);

    let mut group = ProcessGroup::new(child.id().ok_or("the command has no process id")?, watchdog);
    let mut copying = std::pin::pin!(copy(pipe::Receiver::from_owned_fd(output.into())?, &run).fuse());
    let (mut is_copied, mut is_asked_to_stop) = (false, false);
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            copied = &mut copying => is_copied = copied.map(|()| true)?,
            () = run.cancelled(), if !is_asked_to_stop => {
                group.signal(Signal::TERM);
                is_asked_to_stop = true;
            }
        }
    };
    group.is_done = !is_asked_to_stop;
    if !is_copied && let Ok(copied) = timeout(LAST_OUTPUT_WITHIN, copying).await {
        copied?;
    }
    if status.success() { Ok(()) } else { Err(format!("`{program}` ended with {status}").into()) }
}

async fn copy(mut output: pipe::Receiver, run: &RunContext) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        match output.read(&mut buffer).await? {
            0 => return Ok(()),
            length => run.write(&buffer[..length]),
        }
    }
}

/// A command and whatever it started, which are killed if the handler is dropped or the node dies.
struct ProcessGroup {
    id: u32,
    watchdog: Arc<Watchdog>,
    /// Whether the command ended by itself, so that what it left running is meant to stay.
    is_done: bool,
}

impl ProcessGroup {
    fn new(id: u32, watchdog: Arc<Watchdog>) -> Self {
        watchdog.add(id);
        Self { id, watchdog, is_done: false }
    }

    fn signal(&self, signal: Signal) {
        // It fails only if all of them have gone.
        let _ = Pid::from_raw(self.id.cast_signed()).map(|group| kill_process_group(group, signal));
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if !self.is_done {
            self.signal(Signal::KILL);
        }
        self.watchdog.remove(self.id);
    }
}
