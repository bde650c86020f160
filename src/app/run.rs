//! `hotseat run`.

use std::sync::Arc;

use clap::{ArgMatches, FromArgMatches};
use futures_util::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::SignalKind;

use super::RunningNode;
use crate::{
    config::{DataDir, Error, logging, new_owner_tag},
    extension::{Listener, Registry},
    runtime::{Launch, Node},
    server::{
        cli::NodeFlags,
        console, http,
        supervisor::{ParentPipe, stop_signal},
    },
    store::open_backend,
};

pub(super) async fn run(registry: Arc<Registry>, matches: &ArgMatches) -> Result<(), Error> {
    let stop_signal = stop_signal()?;
    let flags = NodeFlags::from_arg_matches(matches).map_err(Error::usage)?;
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
    let parent_pipe = flags.supervised_as.as_ref().map(|_| ParentPipe::from_parent()).transpose()?.map(Arc::new);
    let is_applying = !flags.already_applied && !definitions.is_empty();
    let launch = Launch {
        token: settings.node.api.token.clone().map_or_else(|| data_dir.token(), Ok)?,
        settle_after: data_dir.note_start(*settings.node.balance.after)?,
        to_apply: is_applying.then(|| flags.apply.unwrap_or_else(|| "the command line".into())),
        supervised: parent_pipe.is_some(),
        owner: flags.supervised_as.unwrap_or_else(new_owner_tag),
        flags: matches.clone(),
        definitions,
        settings: Arc::new(settings),
        url,
    };

    let mut started = RunningNode::new(registry.clone(), launch, backend).await?;
    let node = started.node.clone();
    let routes = http::routes(&node, &registry).merge(console::routes(&node, &registry.pages));
    node.spawn(listener.serve(routes.with_state(node.clone())));
    node.spawn(stop_when_asked(node.clone(), stop_signal, parent_pipe.clone()));
    tokio::select! {
        joined = started.join() => match joined {
            Ok(()) => announce(&node, parent_pipe.as_deref()),
            Err(error) => node.fail(error),
        },
        () = node.stopping() => {}
    }
    node.stopping().await;
    started.stop().await?;
    data_dir.note_orderly_stop().inspect(|()| tracing::info!("stopped"))
}

fn announce(node: &Node, parent_pipe: Option<&ParentPipe>) {
    tracing::info!("node {} is ready at {}, on {}", node.name(), node.url(), node.store().address());
    parent_pipe.inspect(|parent_pipe| parent_pipe.report_ready());
    console::announce(node);
}

async fn stop_when_asked(
    node: Node,
    stop_signal: impl Future<Output = SignalKind>,
    parent_pipe: Option<Arc<ParentPipe>>,
) {
    tokio::select! {
        _ = stop_signal => tracing::info!("stopping"),
        Some(()) = OptionFuture::from(parent_pipe.as_deref().map(ParentPipe::cut)) => tracing::warn!("the supervisor is gone; stopping"),
    }
    node.stop();
}

/// The usual soft limit of 1,024 is too few for a node that follows many files.
fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = current.max(Some(maximum.unwrap_or(u64::MAX).min(65_536)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum }) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}
