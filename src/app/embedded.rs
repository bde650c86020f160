//! A node inside a service that has its own `main`, runtime and listener.

use std::{ops::Deref, sync::Arc};

use axum::{Router, middleware};
use serde::Serialize;

use super::{App, RunningNode, run_command};
use crate::{
    config::{DataDir, Error, Layer, new_owner_tag, schema},
    runtime::{Launch, Node, Source},
    server::http,
    store::open_backend,
};

/// A node that runs inside your own service. [`App::start`] returns it, and it dereferences to [`Node`].
///
/// Dropping it abandons its workers, as a crash would. Call [`EmbeddedNode::shutdown`] to let them finish.
#[must_use = "dropping it ends the node"]
pub struct EmbeddedNode {
    running: RunningNode,
    routes: Router<Node>,
    data_dir: DataDir,
}

impl App {
    /// Starts a node on the caller's runtime. Returns once the node has reached the store and started its workers.
    ///
    /// While ZooKeeper is unreachable, this keeps trying. If your service must start without ZooKeeper, wrap the call
    /// in a timeout.
    ///
    /// `settings` has the shape of a settings file, and must include `dataDir`. The node reads no arguments or
    /// `HOTSEAT_*` variables, handles no signals and opens no listener for its API. It logs to your `tracing`
    /// subscriber and reports to your `metrics` recorder, so install those first.
    pub async fn start(self, settings: impl Serialize) -> Result<EmbeddedNode, Error> {
        let registry = self.finish()?;
        let settings = serde_json::to_value(settings).map_err(Error::usage)?;
        if !settings.as_object().is_some_and(|keys| keys.keys().any(|key| schema::squash(key) == "datadir")) {
            return Err(Error::usage("settings: dataDir: name a directory for this node's own data"));
        }
        let settings = registry.load_settings(vec![Layer::whole("settings", settings)], Vec::new(), Vec::new())?;
        let data_dir = DataDir::lock(settings.data_dir())?;
        let url = settings.node.advertise.as_ref().map_or("", |url| url.as_str().trim_end_matches('/')).to_owned();
        data_dir.publish_url(&url)?;
        let backend = open_backend(&settings)?;
        let launch = Launch {
            token: settings.node.api.token.clone().map_or_else(|| data_dir.token(), Ok)?,
            settle_after: data_dir.note_start(*settings.node.balance.after)?,
            last_alive: data_dir.last_alive,
            flags: run_command(&registry).try_get_matches_from(["run"])?,
            definitions: registry.declared.clone(),
            to_apply: Some(Source::Program),
            version: registry.version,
            owner: new_owner_tag(),
            supervised: false,
            settings: Arc::new(settings),
            url,
        };
        let mut running = RunningNode::new(registry.clone(), launch, backend).await?;
        let (node, routes) = (running.node.clone(), running.routes()?);
        node.spawn(data_dir.mark_alive()?);
        http::metrics::feed_foreign_recorder(&node, &registry.gauges);
        match node.until_stopping(running.join()).await {
            Some(Ok(())) => return Ok(EmbeddedNode { running, routes, data_dir }),
            Some(Err(error)) => node.fail(error),
            None => {}
        }
        Err(running.stop().await.err().unwrap_or_else(|| Error::failed("the node was stopped while it started")))
    }
}

impl EmbeddedNode {
    /// Returns the routes of the API, the console, `/healthz`, `/readyz` and `/metrics`. Nest them under any prefix.
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        self.routes.clone().layer(middleware::from_fn(http::prefix::add_to_links)).with_state(self.running.node.clone())
    }

    /// Stops the node gracefully: its workers finish and commit, and their tasks move to other nodes.
    ///
    /// If an error had already made the node [begin to stop](Node::stopping), this returns that error.
    pub async fn shutdown(self) -> Result<(), Error> {
        self.running.stop().await?;
        self.data_dir.note_orderly_stop()
    }
}

impl Deref for EmbeddedNode {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.running.node
    }
}
