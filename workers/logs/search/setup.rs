//! Choosing a node's search back end from its settings.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::embedded::Embedded;
use super::mappings_task::{self, MappingsWorker};
use super::opensearch::Cluster;
use super::operations::{Index, MappingCache, log_type};
use super::settings::{OpenSearchSettings, SearchSettings};
use super::{Search, SearchError, api, commands, retention};
use crate::workers::logs::backend::blocking;
use crate::workers::logs::parse::LogTypes;
use crate::{Error, Finding, Node, Registry, Settings, Worker};

/// The embedded index's place in the data directory.
pub(super) const DIRECTORY: &str = "index";
/// How long `doctor` spends on the checksums of an embedded index.
const CHECK_TIME: Duration = Duration::from_secs(10);

pub(crate) fn register(registry: &mut Registry) {
    registry.settings::<SearchSettings>().settings::<OpenSearchSettings>();
    registry.worker(MappingsWorker).operations("Search", api::operations());
    commands::register(registry);
}

/// Opens the node's search back end. OpenSearch need not be up yet.
pub(crate) async fn start(node: &Node) -> Result<(), Error> {
    let limit = node.settings().get::<SearchSettings>().and_then(|search| search.max_megabytes);
    node.provide(MappingCache::default());
    if let Some(opensearch) = node.settings().get::<OpenSearchSettings>() {
        if limit.is_some() {
            return Err(Error::usage(
                "search.maxMegabytes bounds only the embedded index; with OpenSearch, set a retention",
            ));
        }
        let cluster = Arc::new(opensearch.cluster().map_err(Error::usage)?);
        node.provide(cluster.clone());
        node.provide::<Arc<dyn Search>>(Arc::new(cluster));
    } else {
        let directory = node.settings().data_dir().join(DIRECTORY);
        let index = blocking(move || Embedded::open(&directory)).await?;
        node.provide(index.clone());
        node.provide::<Arc<dyn Search>>(Arc::new(index.clone()));
        node.spawn(super::embedded::keep_maintaining(index, limit.map(|megabytes| u64::from(megabytes.get()) << 20)));
        node.spawn(retention::keep_applying(node.clone()));
    }
    Ok(())
}

pub(crate) async fn join(node: &Node) -> Result<(), Error> {
    if let Some(index) = node.state::<Embedded>() {
        let node = node.clone();
        node.clone().spawn(async move {
            node.catalog().follow::<LogTypes>().loaded().await;
            store_mappings(&node, &index).await;
        });
    } else if node.settings().runs(MappingsWorker::GROUP) {
        node.catalog().ensure_task(MappingsWorker::GROUP, "indices", json!({})).await?;
    }
    if let Some(cluster) = node.state::<Arc<Cluster>>().filter(|_| node.settings().runs(MappingsWorker::GROUP)) {
        node.spawn(mappings_task::keep_reopening(Arc::clone(&cluster)));
    }
    Ok(())
}

/// Leaves an embedded index ready for other readers: all in files, with its log types as they now are.
pub(crate) async fn stop(node: &Node) {
    let Some(index) = node.state::<Embedded>() else { return };
    store_mappings(node, &index).await;
    if let Err(error) = index.empty_log().await {
        tracing::warn!(%error, "the newest events stay in the index's write-ahead log");
    }
}

/// A log type that is broken keeps the mapping that it had.
async fn store_mappings(node: &Node, embedded: &Embedded) {
    let (index, mut mappings) = (Index::from(node), Vec::new());
    let store = async {
        for name in embedded.log_types().await? {
            if log_type(node, &name).is_ok() {
                mappings.extend(index.mapping(&name).await.ok());
            }
        }
        embedded.store_mappings(mappings).await
    };
    if let Err(error) = store.await {
        tracing::warn!(%error, "cannot note the log types in the index");
    }
}

/// The search back end of a node that has started.
pub(crate) fn of(node: &Node) -> Arc<dyn Search> {
    Arc::unwrap_or_clone(node.state().expect("the search back end is opened as the node starts"))
}

/// Whether a node with these settings keeps the index on its own disk.
pub(crate) fn is_embedded(settings: &Settings) -> bool {
    settings.get::<OpenSearchSettings>().is_none()
}

pub(crate) async fn diagnose(settings: &Settings) -> Vec<Finding> {
    const REMEDY: &str = "start that server, or mend urls, the credentials and caFile under [opensearch]";
    const CLUSTER_RIGHTS: &str =
        "cluster_composite_ops, indices:data/read/scroll*, indices:admin/index_template/* and cluster:monitor/main";
    let cluster = match settings.get().map(OpenSearchSettings::cluster) {
        None => return diagnose_embedded(settings).await,
        Some(Err(problem)) => return vec![Finding::problem(problem.to_string(), REMEDY)],
        Some(Ok(cluster)) => cluster,
    };
    let findings = cluster.client.urls().iter().map(async |url| match cluster.product_at(url).await {
        Ok(product) if product.misses_undeclared_fields() => Err(Finding::problem(
            format!("{product} at {url} misses undeclared fields of JSON logs in some searches"),
            "upgrade it to 2.19 or later",
        )),
        Ok(product) => Ok(Finding::ok(format!("{product} answers at {url}"))),
        Err(error) => Err(Finding::problem(error.to_string(), REMEDY)),
    });
    let mut findings = join_all(findings).await;
    if findings.iter().any(Result::is_ok) {
        let prefix = &cluster.prefix;
        findings.push(match cluster.try_writing().await {
            Ok(()) => Ok(Finding::ok(format!("this user can write, search and delete indices named {prefix}*"))),
            Err((step, error)) => Err(Finding::problem(
                format!("this user cannot {step}: {error}"),
                format!("give its role {CLUSTER_RIGHTS} on the cluster, and indices_all on {prefix}*"),
            )),
        });
    }
    findings.into_iter().map(|(Ok(finding) | Err(finding))| finding).collect()
}

async fn diagnose_embedded(settings: &Settings) -> Vec<Finding> {
    const REMEDY: &str = "put that file back from a backup, or delete it and its `.damaged` copy to accept the loss";
    let checked = match Embedded::open_to_read(&settings.data_dir().join(DIRECTORY)) {
        Ok(None) => return Vec::new(),
        Ok(Some(index)) => index.check(CHECK_TIME).await,
        Err(error) => Err(error),
    };
    match checked {
        Ok(health) if health.damage.is_empty() => {
            let (size, verified) = (health.bytes >> 20, health.verified);
            let checked = format!("{verified} of its {} segments were checked, and are sound", health.segments);
            vec![Finding::ok(format!("the index holds {} events in {size} MiB; {checked}", health.events))]
        }
        Ok(health) => health.damage.into_iter().map(|damage| Finding::problem(damage, REMEDY)).collect(),
        Err(SearchError::Unmigrated(_)) => {
            vec![Finding::ok("the index has an earlier format, and is migrated at the next start")]
        }
        Err(error @ SearchError::Newer { .. }) => {
            vec![Finding::problem(error.to_string(), "run the release that wrote it")]
        }
        Err(error) => vec![Finding::problem(error.to_string(), "restore the data directory from a backup")],
    }
}
