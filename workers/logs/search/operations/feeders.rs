//! The tasks that bring a log type's events, and where they write them.

use serde_json::Value;

use crate::Node;
use crate::store::StoreError;
use crate::workers::logs::search::is_embedded;

/// A task that may bring events of some log type.
#[derive(Clone)]
pub(crate) struct Feeder {
    pub group: &'static str,
    pub name: String,
    table: Value,
}

pub(crate) fn feeders(node: &Node, types: &str) -> Vec<Feeder> {
    let of_group = |group: &'static str| {
        let tasks = node.catalog().tasks(group).into_iter();
        tasks.map(move |(name, version)| Feeder { group, name, table: version.definition })
    };
    let feeds = |Feeder { table, .. }: &Feeder| {
        // A task without a log type recognises each file's, which may be any.
        let has_type = |name: &str| name == "*" || table["logType"].is_null() || table["logType"] == name;
        table["to"]["file"].is_null() && types.split(',').map(str::trim).any(has_type)
    };
    ["collect", "etl", "index"].into_iter().flat_map(of_group).filter(feeds).collect()
}

/// Whether other nodes have embedded indices of their own.
pub(super) fn is_one_of_several(node: &Node) -> bool {
    is_embedded(node.settings()) && node.cluster().nodes().len() > 1
}

/// Describes a task, or a partition of one, that writes to another node's embedded index.
pub(crate) async fn other_index(node: &Node, tasks: &[Feeder]) -> Result<Option<String>, StoreError> {
    if !is_one_of_several(node) {
        return Ok(None);
    }
    for Feeder { group, name, table } in
        tasks.iter().filter(|it| it.group == "index" || it.table["to"]["index"] == true)
    {
        let partitions = (0..table["partitions"].as_u64().unwrap_or(0)).map(|number| format!("{name}:{number}"));
        for part in [name.clone()].into_iter().chain(partitions).collect::<Vec<_>>() {
            let term = node.task(group, &part).await?.and_then(|status| status.active);
            if let Some(other) = term.map(|term| term.node).filter(|other| other != node.name()) {
                return Ok(Some(format!(
                    "{group}/{part} writes to the embedded index of node {other}, which this node cannot see"
                )));
            }
        }
    }
    Ok(None)
}
