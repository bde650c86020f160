//! The live nodes, as workers and extensions see them.

use crate::{
    election::Peer,
    store::{Entry, Mirror},
};

/// A live list of the cluster's nodes, from [`Node::cluster`](crate::Node::cluster). It lags the store by a round trip.
///
/// A node is listed from just after [`Extension::join`](crate::Extension::join) until it stops or its session expires.
#[derive(Clone)]
pub struct Cluster(pub(super) Mirror);

/// One live node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeInfo {
    /// The node's name.
    pub name: String,
    /// The node's [owner tag](crate::Node::owner).
    pub owner: String,
    /// The base URL of the node's API.
    pub url: String,
    /// The version of the node's program.
    pub version: String,
    /// The node's [`Cluster::PROTOCOL`].
    pub protocol: u32,
    /// The groups that the node runs.
    pub groups: Vec<String>,
    /// Whether an operator is draining the node.
    pub draining: bool,
}

impl Cluster {
    /// The version of what this release writes to the store. It increases whenever a release writes something that
    /// earlier releases would misread or drop. The first release is 0.
    pub const PROTOCOL: u32 = 1;

    /// Returns every live node, including this one.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        self.0.entries().iter().filter_map(|(owner, entry)| NodeInfo::read(owner, entry)).collect()
    }

    /// Returns the live node that has this [owner tag](crate::Node::owner).
    pub fn node(&self, owner: &str) -> Option<NodeInfo> {
        NodeInfo::read(owner, &*self.0.get(owner)?)
    }

    /// Whether every live node supports `protocol`. Check this before you write something that an older node would
    /// drop.
    ///
    /// Returns false until the list of nodes has loaded.
    pub fn all_support(&self, protocol: u32) -> bool {
        self.0.is_loaded() && self.nodes().iter().all(|node| node.protocol >= protocol)
    }

    /// Waits until a node joins, leaves or changes. Returns at once if that has happened since the last wait, or since
    /// this value was created.
    pub async fn changed(&mut self) {
        self.0.changed().await;
    }
}

impl NodeInfo {
    fn read(owner: &str, entry: &Entry) -> Option<Self> {
        let Peer { process, version, protocol, groups, draining, .. } = entry.json().ok()?;
        let (name, url) = (process.node, process.address);
        Some(Self { name, owner: owner.to_owned(), url, version, protocol, groups, draining })
    }
}
