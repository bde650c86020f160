//! One run of the node under a supervisor.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, ExitStatus},
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::{
    signal::unix::{self, SignalKind},
    time::sleep,
};

use super::ParentPipe;
use crate::config::new_owner_tag;

pub(super) struct Child {
    pub(super) owner: String,
    pub(super) parent_pipe: ParentPipe,
    pid: Pid,
}

/// Reaps every child of this process: as PID 1 it inherits all orphans.
pub(super) struct Reaper(unix::Signal);

impl Child {
    /// Runs `program` with this process's own flags.
    pub(super) fn spawn(program: &Path, already_applied: bool) -> io::Result<Self> {
        let (owner, (parent_pipe, other_end)) = (new_owner_tag(), ParentPipe::pair()?);
        let mut command = Command::new(program);
        command.args(["run", "--supervised-as", &owner]).args(already_applied.then_some("--already-applied"));
        let child = command.args(std::env::args_os().skip(2)).stdin(other_end).spawn()?;
        Ok(Self { owner, parent_pipe, pid: Pid::from_child(&child) })
    }

    pub(super) fn pid(&self) -> u32 {
        self.pid.as_raw_nonzero().get().cast_unsigned()
    }

    /// Passes on `signal`, and kills the child if it has not ended within `patience`, or when `hurry` resolves.
    pub(super) async fn end(
        &self,
        reaper: &mut Reaper,
        signal: Signal,
        patience: Duration,
        hurry: impl Future<Output = ()>,
    ) -> ExitStatus {
        self.signal(signal);
        tokio::select! {
            status = reaper.exit_of(self) => return status,
            () = sleep(patience) => tracing::warn!(pid = self.pid(), "the node did not stop in time; killing it"),
            () = hurry => tracing::warn!(pid = self.pid(), "asked to stop a second time; killing the node"),
        }
        self.signal(Signal::KILL);
        reaper.exit_of(self).await
    }

    pub(super) fn signal(&self, signal: Signal) {
        // The pid cannot have been reused: only `Reaper::exit_of` frees it, and then the child is dropped.
        if let Err(error) = kill_process(self.pid, signal) {
            tracing::warn!(%error, pid = self.pid(), "cannot signal the node");
        }
    }
}

impl Reaper {
    pub(super) fn new() -> io::Result<Self> {
        unix::signal(SignalKind::child()).map(Self)
    }

    /// Reaps whatever ends, until `child` does.
    pub(super) async fn exit_of(&mut self, child: &Child) -> ExitStatus {
        loop {
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                if pid == child.pid {
                    return ExitStatus::from_raw(status.as_raw());
                }
            }
            self.0.recv().await;
        }
    }
}
