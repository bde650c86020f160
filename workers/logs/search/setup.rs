//! Choosing a node's search back end from its settings.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;

use super::embedded::Embedded;
use super::mappings::Mappings;
use super::settings::{OpenSearchSettings, SearchSettings};
use super::{Search, api, commands, retention};
use crate::{Error, Finding, Node, Registry, Settings, Worker};

pub(crate) fn register(registry: &mut Registry) {
    registry.settings::<SearchSettings>().settings::<OpenSearchSettings>();
    registry.worker(Mappings).api(api::routes());
    registry.command(commands::search).command(commands::dead_letters);
}

/// Opens the node's search back end. OpenSearch need not be up yet.
pub(crate) async fn start(node: &Node) -> Result<(), Error> {
    if let Some(opensearch) = node.settings().get::<OpenSearchSettings>() {
        let cluster = Arc::new(opensearch.cluster().map_err(Error::usage)?);
        node.provide(cluster.clone());
        node.provide::<Arc<dyn Search>>(Arc::new(cluster));
    } else {
        node.provide::<Arc<dyn Search>>(Arc::new(Embedded::open(&node.settings().data_dir().join("index"))?));
        node.spawn(retention::keep_applying(node.clone()));
    }
    Ok(())
}

pub(crate) async fn join(node: &Node) -> Result<(), Error> {
    if !of(node).is_embedded() && node.settings().runs(Mappings::GROUP) {
        node.catalog().ensure_task(Mappings::GROUP, "indices", json!({})).await?;
    }
    Ok(())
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
        None => return Vec::new(),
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
