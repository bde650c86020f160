//! Keeping new features out of the store while a node that would misread them is alive.

use crate::Cluster;

/// The [protocol](Cluster::PROTOCOL) that added delays, keys with a lifetime, retries on request, flows,
/// `concurrency`, `notify` and three routings.
pub(super) const QUEUES_AND_FLOWS: u32 = 1;

#[derive(Clone, Debug, thiserror::Error)]
#[error("node `{0}` runs an older hotseat, which would drop this; upgrade or stop that node first")]
pub(super) struct OlderNode(String);

pub(super) fn require_protocol(cluster: &Cluster, protocol: u32) -> Result<(), OlderNode> {
    let older = (protocol > 0).then(|| cluster.nodes().into_iter().find(|node| node.protocol < protocol));
    older.flatten().map_or(Ok(()), |node| Err(OlderNode(node.name)))
}
