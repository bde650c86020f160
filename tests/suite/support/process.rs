use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::eventually;

/// A process in a group of its own, with its output in a file. The whole group is killed on drop.
pub struct Process {
    child: Child,
    log: PathBuf,
}

/// A command that runs one of the launchers in `tests/servers`.
pub fn server(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/servers").join(name))
}

impl Process {
    /// Appends the command's output to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        Self::spawn_reading(command, Stdio::null(), log)
    }

    pub fn spawn_reading(command: &mut Command, input: Stdio, log: &Path) -> Self {
        let output = File::options().create(true).append(true).open(log).unwrap();
        let command = command.stdin(input).stdout(output.try_clone().unwrap()).stderr(output).process_group(0);
        Self {
            child: command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")),
            log: log.into(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The process's first child, such as a supervisor's node.
    pub fn child(&self) -> Option<Pid> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).ok()?;
        let mut children = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok());
        children.find_map(|pids| Pid::from_raw(pids.split_whitespace().next()?.parse().ok()?))
    }

    /// Signals the process alone.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Kills the whole group, as the loss of its host would.
    pub fn kill(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        self.child.wait().unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.child.try_wait().unwrap(), Option::is_some).await.unwrap()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            eprintln!("--- the end of {}\n{}", self.log.display(), lines[lines.len().saturating_sub(25)..].join("\n"));
        }
    }
}
