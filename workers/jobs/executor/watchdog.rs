//! Kills the commands of a node that dies, however it dies.
//!
//! A small shell script holds the list of their process groups, and reads changes to it from a pipe. The kernel closes
//! that pipe when the node's process ends. A parent-death signal would reach only a command, not what it started.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use parking_lot::Mutex;

const SCRIPT: &str = r#"
trap '' HUP INT TERM
while read -r change group; do
  case $change in
    add) groups="$groups -$group " ;;
    remove) groups="${groups%% -$group *}${groups#* -$group }" ;;
  esac
done
for group in $groups; do kill -s KILL -- "$group"; done
"#;

#[derive(Default)]
pub(super) struct Watchdog(Mutex<Watched>);

#[derive(Default)]
struct Watched {
    groups: BTreeSet<u32>,
    script: Option<Child>,
}

impl Watchdog {
    pub(super) fn add(&self, group: u32) {
        let mut watched = self.0.lock();
        watched.groups.insert(group);
        watched.tell("add", group);
    }

    pub(super) fn remove(&self, group: u32) {
        let mut watched = self.0.lock();
        if watched.groups.remove(&group) {
            watched.tell("remove", group);
        }
    }
}

impl Watched {
    /// Starts the script with the first command, and again if it has been killed.
    fn tell(&mut self, change: &str, group: u32) {
        if self.write(&format!("{change} {group}\n")).is_err()
            && let Err(error) = self.restart()
        {
            tracing::warn!(%error, "cannot run /bin/sh, so commands would outlive a crash of this node");
        }
    }

    fn restart(&mut self) -> io::Result<()> {
        self.script.take().map(|mut script| script.try_wait()).transpose()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "hotseat-watchdog"]).env_clear().process_group(0);
        self.script = Some(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        self.write(&self.groups.iter().map(|group| format!("add {group}\n")).collect::<String>())
    }

    fn write(&mut self, lines: &str) -> io::Result<()> {
        let pipe = self.script.as_mut().and_then(|script| script.stdin.as_mut());
        pipe.ok_or(io::ErrorKind::BrokenPipe)?.write_all(lines.as_bytes())
    }
}
