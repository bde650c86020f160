use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::config::{Problem, check_name, check_worker_count, schema};

/// The keys of a task's table that belong to the framework. The rest belong to its worker type.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Placement {
    /// The nodes that may run this task. Empty means any.
    pub(crate) run_on: Vec<String>,
    /// Workers on each node, in place of the node's own setting.
    pub(crate) workers: Option<usize>,
    /// Stops the task and keeps its checkpoint.
    pub(crate) paused: bool,
}

impl Placement {
    /// Removes the framework's keys from `table`, in whatever letter case, and reads them.
    pub(crate) fn take(table: &mut Value) -> Result<Self, Problem> {
        let Value::Object(keys) = table else { return Err(Problem::new("", "a task must be a table of keys")) };
        let mut own = serde_json::Map::new();
        keys.retain(|key, value| {
            let known = schema::spelling(key, &["runOn", "workers", "paused"]);
            known.map(|key| own.insert(key.to_owned(), value.take())).is_none()
        });
        let placement: Self = schema::parse(Value::Object(own))?;
        placement.workers.map_or(Ok(()), check_worker_count).map_err(|problem| problem.within("workers"))?;
        placement.run_on.iter().try_for_each(|node| check_name(node)).map_err(|problem| problem.within("runOn"))?;
        Ok(placement)
    }

    /// An invalid table gets the default, so that some node takes the task and reports what is wrong with it.
    pub(crate) fn of(stored: &[u8]) -> Self {
        serde_json::from_slice(stored).ok().and_then(|mut table| Self::take(&mut table).ok()).unwrap_or_default()
    }

    pub(crate) fn admits(&self, node: &str) -> bool {
        self.run_on.is_empty() || self.run_on.iter().any(|name| name == node)
    }
}
