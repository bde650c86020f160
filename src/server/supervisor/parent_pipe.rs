//! The socket between a supervisor and its child, which is the child's standard input.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net,
    },
};

use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::net::UnixStream;

/// One end. The kernel closes it when its process dies, however that happens, so a child never outlives its supervisor.
pub(crate) struct ParentPipe(UnixStream);

impl ParentPipe {
    /// The supervisor's end, and the child's.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (own, child) = net::UnixStream::pair()?;
        Ok((Self::new(own)?, child.into()))
    }

    pub(crate) fn from_parent() -> io::Result<Self> {
        // A child that has been frozen must run again to notice.
        set_parent_process_death_signal(Some(Signal::CONT))?;
        Self::new(io::stdin().as_fd().try_clone_to_owned()?.into())
    }

    pub(crate) fn report_ready(&self) {
        if let Err(error) = rustix::io::write(&self.0, b"r") {
            tracing::debug!(%error, "the supervisor did not hear that the node is ready");
        }
    }

    /// Whether the other end reported that it is ready, rather than closing.
    pub(super) async fn heard(&self) -> bool {
        while self.0.readable().await.is_ok() {
            match self.0.try_read(&mut [0]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read.is_ok_and(|bytes| bytes > 0),
            }
        }
        false
    }

    /// Resolves when the other end is gone.
    pub(crate) async fn cut(&self) {
        while self.heard().await {}
    }

    fn new(socket: net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket).map(Self)
    }
}
