//! A node as an executor: of the handlers in its program, and of the commands in its settings.

mod command;
mod context;
mod deliveries;
mod queue;
mod routes;
mod run_logs;
mod watchdog;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::{
    runtime::{Builder, Runtime},
    time::{sleep, timeout},
};

pub use self::context::{HandlerError, RunContext};
pub(super) use self::{context::SharedWithHandlers, routes::routes};
use self::{queue::Queues, run_logs::RunLogs, watchdog::Watchdog};
use super::{
    inbox::{Inbox, Message},
    protocol::ExecutorClient,
    registration::Registration,
    settings::ExecutorSettings,
};
use crate::{Backoff, Error, Node};

pub(super) type Handler = Arc<dyn Fn(RunContext) -> BoxFuture<'static, Result<(), HandlerError>> + Send + Sync>;

const LOOK_WHILE_DRAINING: Duration = Duration::from_millis(200);
const PRUNE_EVERY: Duration = Duration::from_hours(1);

pub(super) struct Executor {
    handlers: BTreeMap<String, Handler>,
    registration: Registration,
    heartbeat: Duration,
    logs: RunLogs,
    queues: Arc<Queues>,
    /// Handlers get threads of their own, so that one that blocks cannot hold up the API.
    threads: Option<Runtime>,
}

impl Executor {
    /// A node with nothing to run is no executor.
    pub(super) fn start(node: &Node, settings: &ExecutorSettings, own: &[(String, Handler)]) -> Result<(), Error> {
        let watchdog = Arc::new(Watchdog::default());
        let commands = settings.commands.iter().map(|(name, words)| {
            let takes_options = settings.allow_options.iter().any(|allowed| allowed.eq_ignore_ascii_case(name));
            (name.clone(), command::handler(words.clone(), takes_options, watchdog.clone()))
        });
        let mut handlers = BTreeMap::new();
        for (name, handler) in own.iter().cloned().chain(commands) {
            if handlers.insert(name.to_lowercase(), handler).is_some() {
                return Err(Error::usage(format!("the job handler `{name}` is registered twice")));
            }
        }
        if handlers.is_empty() {
            return Ok(());
        }
        if node.url().is_empty() {
            return Err(Error::usage("job handlers need `advertise`: the URL at which this node's routes are served"));
        }
        let count = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        let threads = Builder::new_multi_thread().thread_name("handlers").worker_threads(count).enable_all().build()?;
        let logs = RunLogs::new(node.settings().data_dir().join("job-logs"), *settings.keep_logs);
        let (address, owner) = (format!("{}/executor/", node.url()), Some(node.owner().to_owned()));
        node.provide(Self {
            registration: Registration {
                app: settings.app.clone(),
                address,
                owner,
                handlers: handlers.keys().cloned().collect(),
                is_busy: true,
            },
            handlers,
            heartbeat: *settings.heartbeat,
            queues: Arc::new(Queues::new(threads.handle().clone(), logs.clone())),
            logs,
            threads: Some(threads),
        });
        Ok(())
    }

    pub(super) async fn join(self: Arc<Self>, node: &Node) {
        // Before anything can be enqueued here, the admin must know who has its handler. A failure is logged below.
        if let Some(client) = node.state::<ExecutorClient>() {
            let _ = self.registration.renew(node.store(), &client).await;
        }
        let logs = self.logs.clone();
        node.spawn(async move {
            loop {
                let logs = logs.clone();
                if let Ok(Err(error)) = tokio::task::spawn_blocking(move || logs.prune()).await {
                    tracing::warn!(%error, "cannot remove old job logs");
                }
                sleep(PRUNE_EVERY).await;
            }
        });
        let own = node.clone();
        node.spawn(async move {
            tokio::select! {
                () = self.keep_registered(&own) => {}
                () = own.stopping() => {}
            }
            // The registration stays, so that runs wait for this node or its successor.
            let _ = timeout(own.settings().stop_grace(), self.queues.drained()).await;
            self.queues.cancel_all();
        });
    }

    /// Waits until the runs that were going when the node began to stop have ended, and their results are stored.
    pub(super) async fn leave(&self, node: &Node) {
        self.queues.drained().await;
        // Without this, only a run that was on its way here is lost, so it is not worth holding up the stop.
        let stopped = Inbox::post(node, Message::Stopped { owner: node.owner().to_owned() });
        let _ = timeout(Duration::from_secs(1), stopped).await;
    }

    async fn keep_registered(&self, node: &Node) {
        let mut backoff = Backoff::new(Duration::from_secs(1), self.heartbeat);
        while let Some(client) = node.state::<ExecutorClient>() {
            let registration = Registration { is_busy: self.queues.is_busy(node), ..self.registration.clone() };
            if let Err(error) = registration.renew(node.store(), &client).await {
                tracing::warn!(%error, "this node cannot register as an executor");
                backoff.wait().await;
            } else {
                backoff.reset();
                let _ = timeout(self.heartbeat, self.until_busy_is(!registration.is_busy, node)).await;
            }
        }
    }

    async fn until_busy_is(&self, is_busy: bool, node: &Node) {
        let mut cluster = node.cluster();
        while self.queues.is_busy(node) != is_busy {
            if node.is_draining() { sleep(LOOK_WHILE_DRAINING).await } else { cluster.changed().await }
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        if let Some(threads) = self.threads.take() {
            threads.shutdown_background();
        }
    }
}
