//! `hotseat run`.

use std::sync::Arc;

use clap::{ArgMatches, FromArgMatches};
use futures_util::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::RunningNode;
use crate::{
    config::{DataDir, Error, logging, new_owner_tag},
    extension::{Listener, Registry},
    runtime::{Launch, Node, Source},
    server::{
        cli::NodeFlags,
        console, http,
        supervisor::{ParentPipe, StopSignals},
    },
    store::open_backend,
};

pub(super) async fn run(registry: Arc<Registry>, matches: &ArgMatches) -> Result<(), Error> {
    let signals = StopSignals::listen()?;
    let flags = NodeFlags::from_arg_matches(matches).map_err(Error::usage)?;
    let parent_pipe = flags.supervised_as.as_ref().map(|_| ParentPipe::from_parent()).transpose()?.map(Arc::new);
    let outcome = run_node(registry, matches, flags, signals, parent_pipe.clone()).await;
    if let (Err(error), Some(parent_pipe)) = (&outcome, parent_pipe) {
        parent_pipe.report_error(error);
    }
    outcome
}

async fn run_node(
    registry: Arc<Registry>,
    matches: &ArgMatches,
    flags: NodeFlags,
    mut signals: StopSignals,
    parent_pipe: Option<Arc<ParentPipe>>,
) -> Result<(), Error> {
    let settings = flags.settings.load(&registry)?;
    let definitions = flags.definitions(&registry, matches, &settings)?;
    let _logs = logging::init(&settings);
    http::metrics::install();
    raise_file_limit();

    let data_dir = DataDir::lock(settings.data_dir())?;
    let listener = Listener::bind(settings.listen(), &settings).await?;
    let advertised = settings.node.advertise.as_ref().map(|url| url.as_str().trim_end_matches('/').to_owned());
    let url = advertised.unwrap_or_else(|| listener.url(&settings.advertised_host()));
    let backend = open_backend(&settings)?;
    data_dir.publish_url(&url)?;
    let source = flags.apply.map_or(Source::Program, Source::File);
    let launch = Launch {
        token: settings.node.api.token.clone().map_or_else(|| data_dir.token(), Ok)?,
        settle_after: data_dir.note_start(*settings.node.balance.after)?,
        to_apply: (!flags.already_applied).then_some(source),
        supervised: parent_pipe.is_some(),
        owner: flags.supervised_as.unwrap_or_else(new_owner_tag),
        version: registry.version,
        last_alive: data_dir.last_alive,
        flags: matches.clone(),
        definitions,
        settings: Arc::new(settings),
        url,
    };

    let mut started = RunningNode::new(registry.clone(), launch, backend).await?;
    let node = started.node.clone();
    node.spawn(listener.serve(started.routes()?.with_state(node.clone())));
    http::metrics::feed_foreign_recorder(&node, &registry.gauges);
    node.spawn(data_dir.mark_alive()?);
    let live = async {
        match node.until_stopping(started.join()).await {
            Some(Ok(())) => announce(&node, parent_pipe.as_deref()),
            Some(Err(error)) => node.fail(error),
            None => {}
        }
        node.stopping().await;
        started.stop().await
    };
    tokio::select! {
        stopped = live => stopped?,
        () = stop_when_asked(&node, &mut signals, parent_pipe.as_deref()) => {
            // The workers are dropped as in a crash, but their successors need not wait for the sessions to expire.
            node.store().close().await;
            return Err(Error::failed("asked to stop a second time, so the workers were not waited for"));
        }
    }
    data_dir.note_orderly_stop().inspect(|()| tracing::info!("stopped"))
}

fn announce(node: &Node, parent_pipe: Option<&ParentPipe>) {
    tracing::info!("node {} is ready at {}, on {}", node.name(), node.url(), node.store().address());
    parent_pipe.inspect(|parent_pipe| parent_pipe.report_ready());
    console::announce(node);
}

/// Begins an orderly stop at the first signal, and resolves at the second.
async fn stop_when_asked(node: &Node, signals: &mut StopSignals, parent_pipe: Option<&ParentPipe>) {
    tokio::select! {
        _ = signals.next() => {
            tracing::info!("stopping; a second signal ends the node at once");
            node.stop();
        }
        Some(()) = OptionFuture::from(parent_pipe.map(ParentPipe::closed)) => {
            tracing::warn!("the supervisor is gone; stopping");
            node.fail(Error::failed("its supervisor died"));
        }
    }
    signals.repeated().await;
}

/// The usual soft limit of 1,024 is too few for a node that follows many files.
fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = current.max(Some(maximum.unwrap_or(u64::MAX).min(65_536)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum }) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}
