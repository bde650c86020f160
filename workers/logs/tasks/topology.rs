//! Finds each stream's tasks in the definitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::config::{Collect, Etl, Index, TaskConfig};
use crate::Node;
use crate::store::StoreError;
use crate::workers::logs::pipeline::Checkpoint;
use crate::workers::logs::stream::{self, ReadingTask, StreamTasks, Topology};

pub(crate) fn topology(node: &Node) -> Arc<dyn Topology> {
    Arc::new(Definitions(node.clone()))
}

/// The stream that a task's table names under `from` or `to`.
pub(super) fn stream_of<'a>(table: &'a Value, end: &str) -> Option<&'a str> {
    table[end]["stream"].as_str()
}

/// Tables are read loosely, so that a task which is invalid for now still keeps its place in its stream.
struct Definitions(Node);

impl Definitions {
    /// The group, name and table of each task that can see this node's streams.
    fn tasks(&self, groups: &[&'static str]) -> Vec<(&'static str, String, Value)> {
        let (node, mut tasks) = (&self.0, Vec::new());
        for &group in groups {
            tasks.extend(node.catalog().tasks(group).into_iter().map(|(name, task)| (group, name, task.definition)));
        }
        if stream::is_embedded(node.settings()) {
            tasks.retain(|(.., table)| may_run_on(table, node));
        }
        tasks
    }
}

pub(super) fn may_run_on(table: &Value, node: &Node) -> bool {
    table["runOn"].as_array().is_none_or(|nodes| nodes.is_empty() || nodes.iter().any(|name| name == node.name()))
}

#[async_trait]
impl Topology for Definitions {
    fn streams(&self) -> BTreeMap<String, StreamTasks> {
        let mut streams = BTreeMap::<_, StreamTasks>::new();
        for (group, name, table) in self.tasks(&[Collect::GROUP, Etl::GROUP, Index::GROUP]) {
            if let Some(stream) = stream_of(&table, "to") {
                streams.entry(stream.to_owned()).or_default().writers.push(format!("{group}/{name}"));
            }
            if let Some(stream) = stream_of(&table, "from") {
                streams.entry(stream.to_owned()).or_default().readers.push(format!("{group}/{name}"));
            }
        }
        streams
    }

    async fn readers(&self, stream: &str) -> Result<Vec<ReadingTask>, StoreError> {
        let mut readers = Vec::new();
        for (group, name, table) in self.tasks(&[Etl::GROUP, Index::GROUP]) {
            if stream_of(&table, "from") != Some(stream) {
                continue;
            }
            let checkpoints = self.0.store().retry(|| self.0.checkpoints(group, &name)).await?;
            let is_partitioned = checkpoints.len() > 1;
            for (index, checkpoint) in checkpoints.into_iter().enumerate() {
                let progress = serde_json::from_value(checkpoint).ok().as_ref().and_then(Checkpoint::stream);
                let position = progress.and_then(|progress| progress.position_in(stream)).unwrap_or_default();
                readers.push(ReadingTask {
                    task: if is_partitioned { format!("{group}/{name}:{index}") } else { format!("{group}/{name}") },
                    paused: table["paused"] == true,
                    position,
                });
            }
        }
        Ok(readers)
    }
}
