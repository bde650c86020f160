use serde::Serialize;
use serde_json::{Map, Value};

/// The framework's keys, such as `partitions` and `runOn`, for a task that is [declared in
/// code](crate::App::task_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TaskOptions(Map<String, Value>);

impl TaskOptions {
    /// Splits the task into `count` parts. Its worker type must allow [partitions](crate::Worker::PARTITIONS).
    pub fn partitions(self, count: u32) -> Self {
        self.with("partitions", count.into())
    }

    /// Runs the task on all nodes at once. Its worker type must [allow that](crate::Worker::EVERY_NODE).
    pub fn every_node(self) -> Self {
        self.with("everyNode", true.into())
    }

    /// Lets only the nodes with these names run the task.
    pub fn run_on(self, nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with("runOn", nodes.into_iter().map(Into::<String>::into).collect())
    }

    /// Sets the number of workers on each node. The default is `worker.minimumNumPerTask`.
    pub fn workers(self, count: usize) -> Self {
        self.with("workers", count.into())
    }

    pub(super) fn table(self, config: &impl Serialize) -> serde_json::Result<Value> {
        let keys: Map<String, Value> = serde_json::from_value(serde_json::to_value(config)?)?;
        let mut table: Value = keys.into_iter().chain(self.0).collect();
        // A hash map's keys would come in another order at each start, and look like an edit.
        table.sort_all_objects();
        Ok(table)
    }

    fn with(mut self, key: &str, value: Value) -> Self {
        self.0.insert(key.to_owned(), value);
        self
    }
}
