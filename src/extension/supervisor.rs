use std::{sync::Arc, time::Instant};

use clap::{ArgMatches, FromArgMatches};
use tokio::sync::{mpsc, oneshot, watch};

use crate::config::{Error, Settings};

/// A handle to the parent process under `hotseat supervise`, with which an extension can stop and start the node.
#[derive(Clone)]
pub struct Supervisor {
    pub(crate) settings: Arc<Settings>,
    pub(crate) flags: Arc<ArgMatches>,
    pub(crate) child: watch::Receiver<Option<ChildStatus>>,
    /// Why the last child ended.
    pub(crate) last_exit: watch::Receiver<String>,
    pub(crate) orders: mpsc::Sender<(Order, oneshot::Sender<()>)>,
}

/// The node that a supervisor is running.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChildStatus {
    /// The node's process id.
    pub pid: u32,
    /// The node's [owner tag](crate::Node::owner).
    pub owner: String,
    /// When the node was started.
    pub since: Instant,
    /// Whether the node has reached the store and started its workers.
    pub ready: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Start,
    Stop,
    Restart,
}

impl Supervisor {
    /// The node's settings, as they were when the supervisor started.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Parses the flags that were [registered](crate::Registry::flags) as `A`.
    pub fn flags<A: FromArgMatches>(&self) -> Result<A, Error> {
        A::from_arg_matches(&self.flags).map_err(Error::usage)
    }

    /// The running node. `None` while it is stopped, or between a crash and its restart.
    pub fn child(&self) -> Option<ChildStatus> {
        self.child.borrow().clone()
    }

    /// Waits until the running node is ready. Fails with the cause if the node exits first, or if none is running.
    pub async fn ready(&self) -> Result<(), Error> {
        let mut child = self.child.clone();
        let settled = child.wait_for(|child| child.as_ref().is_none_or(|child| child.ready)).await;
        if settled.is_ok_and(|child| child.is_some()) { Ok(()) } else { Err(Error::failed(&*self.last_exit.borrow())) }
    }

    /// Starts the node unless it is running. So this never races with the supervisor's own restart.
    pub async fn start(&self) {
        self.order(Order::Start).await;
    }

    /// Stops the node and leaves it stopped. The node is killed if it does not stop gracefully in time.
    pub async fn stop(&self) {
        self.order(Order::Stop).await;
    }

    /// Stops the node as [`Supervisor::stop`] does, and starts a new one.
    pub async fn restart(&self) {
        self.order(Order::Restart).await;
    }

    async fn order(&self, order: Order) {
        let (done, carried_out) = oneshot::channel();
        // Both fail only when the supervisor is exiting.
        if self.orders.send((order, done)).await.is_ok() {
            let _ = carried_out.await;
        }
    }
}
