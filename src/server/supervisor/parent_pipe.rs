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

use crate::config::{Error, shorten};

/// What a child reports. The text of an error follows its byte.
const READY: u8 = b'r';
const ERROR: u8 = 0;
const LONGEST_ERROR: usize = 500;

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
        self.report(&[READY]);
    }

    /// Tells the supervisor why the node is exiting, so that it can tell whoever asked for the start.
    pub(crate) fn report_error(&self, error: &Error) {
        self.report(&[&[ERROR], shorten(&error.to_string(), LONGEST_ERROR).as_bytes()].concat());
    }

    /// Waits until the other end reports or closes. True if it reported that it is ready.
    pub(super) async fn next_report(&self) -> bool {
        let mut report = [0];
        while self.0.readable().await.is_ok() {
            match self.0.try_read(&mut report) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
        report == [READY]
    }

    /// The error that a child which has ended had reported.
    pub(super) fn reported_error(&self) -> Option<String> {
        let mut buffer = [0; 2 * LONGEST_ERROR];
        let length = rustix::io::read(&self.0, &mut buffer).ok()?;
        let text = String::from_utf8_lossy(&buffer[..length]);
        Some(text.split_once(char::from(ERROR)).map_or(&*text, |(_, error)| error).to_owned())
            .filter(|text| text.len() > 1)
    }

    fn report(&self, bytes: &[u8]) {
        if let Err(error) = rustix::io::write(&self.0, bytes) {
            tracing::debug!(%error, "the supervisor did not hear the node's report");
        }
    }

    /// Resolves when the other end is gone.
    pub(crate) async fn closed(&self) {
        while self.next_report().await {}
    }

    fn new(socket: net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket).map(Self)
    }
}
