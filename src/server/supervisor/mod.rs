//! `hotseat supervise`: the parent process that knows the moment its node dies.

mod child;
mod parent_pipe;
mod signals;
mod sweeper;

use std::{
    future::pending,
    path::PathBuf,
    process::ExitStatus,
    sync::Arc,
    time::{Duration, Instant},
};

use clap::{ArgMatches, FromArgMatches};
use rustix::process::Signal;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot, watch},
    time::sleep,
};

use self::{
    child::{Child, Reaper},
    sweeper::Sweeper,
};
pub(crate) use self::{parent_pipe::ParentPipe, signals::StopSignals};
use crate::{
    config::{Error, logging},
    extension::{ChildStatus, Order, Registry, Supervisor},
    server::cli::NodeFlags,
    store::{Backoff, Store, open_backend},
};

const RESTART: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));

/// A child that has run this long starts the backoff over.
const STEADY_AFTER: Duration = Duration::from_secs(30);

/// What a child gets to stop in, beyond its workers' grace. It is more than the node's own steps can take.
const STOP_MARGIN: Duration = Duration::from_secs(15);

/// The same on an order, which is mostly given because the child hangs.
const ORDER_MARGIN: Duration = Duration::from_secs(5);

const SWEEP_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) async fn supervise(registry: Arc<Registry>, matches: &ArgMatches) -> Result<(), Error> {
    let mut signals = StopSignals::listen()?;
    let settings = NodeFlags::from_arg_matches(matches).map_err(Error::usage)?.settings.load(&registry)?;
    let _logs = logging::init(&settings);
    // An embedded store forgets a dead node's seats by itself, and nobody else is waiting for them.
    let backend = (!settings.is_embedded()).then(|| open_backend(&settings)).transpose()?;
    let sweeper =
        backend.map(|backend| Sweeper { registry: registry.clone(), store: Store::new(backend, Handle::current()) });
    let (orders, inbox) = mpsc::channel(16);
    let mut parent = Parent {
        // Looked up once: after an upgrade has replaced the file, the system reports it as deleted.
        program: std::env::current_exe()?,
        grace: *settings.node.worker.stop_grace,
        reaper: Reaper::new()?,
        status: watch::Sender::new(None),
        last_exit: watch::Sender::new("it has not been started".to_owned()),
        has_been_ready: false,
        restart: RESTART,
        waiting: None,
        sweeper,
        inbox,
    };
    let (settings, flags) = (Arc::new(settings), Arc::new(matches.clone()));
    let (child, last_exit) = (parent.status.subscribe(), parent.last_exit.subscribe());
    let supervisor = Supervisor { settings, flags, child, last_exit, orders };
    for extension in &registry.extensions {
        extension.supervise(&supervisor).await?;
    }
    let outcome = parent.run(&mut signals).await;
    if let Some(sweeper) = &parent.sweeper {
        sweeper.store.close().await;
    }
    outcome
}

struct Parent {
    program: PathBuf,
    grace: Duration,
    reaper: Reaper,
    sweeper: Option<Sweeper>,
    status: watch::Sender<Option<ChildStatus>>,
    last_exit: watch::Sender<String>,
    inbox: mpsc::Receiver<(Order, oneshot::Sender<()>)>,
    /// Whoever ordered the start that is about to happen.
    waiting: Option<oneshot::Sender<()>>,
    has_been_ready: bool,
    restart: Backoff,
}

enum Next {
    StartAfter(Duration),
    StayStopped,
    Exit(Result<(), Error>),
}

impl Parent {
    async fn run(&mut self, signals: &mut StopSignals) -> Result<(), Error> {
        let mut next = Next::StartAfter(Duration::ZERO);
        loop {
            let delay = match next {
                Next::Exit(outcome) => return outcome,
                Next::StartAfter(delay) => delay,
                Next::StayStopped => Duration::MAX,
            };
            tokio::select! {
                biased;
                _ = signals.next() => return Ok(()),
                () = sleep(delay) => {}
                Some((order, done)) = self.inbox.recv() => match order {
                    Order::Start | Order::Restart => self.waiting = Some(done),
                    Order::Stop => {
                        next = Next::StayStopped;
                        continue;
                    }
                },
            }
            next = match Child::spawn(&self.program, self.has_been_ready) {
                Ok(child) => self.attend(child, signals).await,
                Err(error) => {
                    tracing::error!(%error, "cannot start {}", self.program.display());
                    self.last_exit.send_replace(format!("cannot start {}: {error}", self.program.display()));
                    self.waiting = None;
                    Next::StartAfter(self.restart.next_delay())
                }
            };
        }
    }

    /// Sees one child through to its end, and clears up after it.
    async fn attend(&mut self, child: Child, signals: &mut StopSignals) -> Next {
        let since = Instant::now();
        self.status.send_replace(Some(ChildStatus {
            pid: child.pid(),
            owner: child.owner.clone(),
            since,
            ready: false,
        }));
        self.waiting = None;
        let mut listening = true;
        let (status, next) = loop {
            tokio::select! {
                biased;
                ready = child.parent_pipe.next_report(), if listening => {
                    listening = false;
                    self.has_been_ready |= ready;
                    self.status.send_modify(|status| status.iter_mut().for_each(|status| status.ready = ready));
                }
                kind = signals.next() => {
                    // A stopped process would never see the signal.
                    child.signal(Signal::CONT);
                    let signal = Signal::from_named_raw(kind.as_raw_value()).unwrap_or(Signal::TERM);
                    let status = child.end(&mut self.reaper, signal, self.grace + STOP_MARGIN, signals.repeated()).await;
                    break (status, Next::Exit(outcome(status, signal)));
                }
                status = self.reaper.exit_of(&child) => break (status, self.after_exit(status, since)),
                Some((order, done)) = self.inbox.recv() => if order != Order::Start {
                    let status = child.end(&mut self.reaper, Signal::TERM, self.grace + ORDER_MARGIN, pending()).await;
                    self.waiting = Some(done);
                    break (status, if order == Order::Stop { Next::StayStopped } else { Next::StartAfter(Duration::ZERO) });
                },
            }
        };
        self.last_exit.send_replace(child.parent_pipe.reported_error().unwrap_or(format!("it ended ({status})")));
        self.status.send_replace(None);
        if let Some(sweeper) = self.sweeper.as_ref().filter(|_| !status.success()) {
            sweeper.sweep(child.owner, SWEEP_PATIENCE).await;
        }
        self.waiting.take_if(|_| matches!(next, Next::StayStopped));
        next
    }

    fn after_exit(&mut self, status: ExitStatus, since: Instant) -> Next {
        // A first child that refuses to start has said why, and another would say the same.
        if status.success() || (status.code().is_some() && !self.has_been_ready) {
            return Next::Exit(outcome(status, Signal::TERM));
        }
        if since.elapsed() >= STEADY_AFTER {
            self.restart.reset();
        }
        let delay = self.restart.next_delay();
        tracing::warn!("the node died ({status}); starting another in {delay:.1?}");
        Next::StartAfter(delay)
    }
}

/// The supervisor's own exit, after that of a child that may have been sent `signal`.
fn outcome(status: ExitStatus, signal: Signal) -> Result<(), Error> {
    use std::os::unix::process::ExitStatusExt;

    match status.code() {
        Some(0) => Ok(()),
        Some(2) => Err(Error::usage("")),
        Some(_) => Err(Error::failed("")),
        // It had not got as far as handling signals.
        None if status.signal() == Some(signal.as_raw()) => Ok(()),
        None => Err(Error::failed(format!("the node did not stop in order ({status})"))),
    }
}
