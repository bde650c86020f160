//! The live nodes, as workers and extensions see them.

use crate::{
    election::Peer,
    store::{Entry, Mirror},
};

/// A live view of the cluster's nodes, from [`Node::cluster`](crate::Node::cluster). It lags the store by a round trip.
///
/// A node is listed from just after [`Extension::join`](crate::Extension::join) until it stops or its session expires.
#[derive(Clone)]
pub struct Cluster(pub(super) Mirror);

/// One live node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Its name.
    pub name: String,
    /// The [tag](crate::Node::owner) of this start of its process.
    pub owner: String,
    /// Where its API is reached.
    pub url: String,
    /// The version of its program.
    pub version: String,
    /// Its [`Cluster::PROTOCOL`].
    pub protocol: u32,
    /// The groups that it runs.
    pub groups: Vec<String>,
    /// Whether an operator has asked it to give up its work.
    pub draining: bool,
}

impl Cluster {
    /// Rises with each release of hotseat that writes something to the store which earlier releases would misread or
    /// drop. The first release counts as 0.
    pub const PROTOCOL: u32 = 1;

    /// Every live node, this one included.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        self.0.entries().iter().filter_map(|(owner, entry)| NodeInfo::read(owner, entry)).collect()
    }

    /// The live node that has this [owner tag](crate::Node::owner).
    pub fn node(&self, owner: &str) -> Option<NodeInfo> {
        NodeInfo::read(owner, &*self.0.get(owner)?)
    }

    /// Whether every live node understands `protocol`. Ask before writing something that an older node would drop.
    /// It is false until the nodes have been read once.
    pub fn all_support(&self, protocol: u32) -> bool {
        self.0.is_loaded() && self.nodes().iter().all(|node| node.protocol >= protocol)
    }

    /// Waits until a node has come, gone or changed since this view was made or last waited.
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
