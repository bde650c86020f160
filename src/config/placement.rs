use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::config::{Problem, check_name, check_worker_count, schema};

/// All of a task's checkpoints are replaced in one transaction when this number changes.
const MOST_PARTITIONS: u32 = 1_024;

/// The keys of a task's table that belong to the framework. The rest belong to its worker type.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Placement {
    /// The nodes that may run this task. Empty means any.
    pub(crate) run_on: Vec<String>,
    /// Workers on each node, in place of the node's own setting.
    pub(crate) workers: Option<usize>,
    /// Splits the task into this many parts, which are spread over the nodes.
    pub(crate) partitions: Option<u32>,
    /// Runs the task on every node that may run it, each with a checkpoint of its own.
    pub(crate) every_node: bool,
    /// Stops the task and keeps its checkpoint.
    pub(crate) paused: bool,
}

/// The ways in which a worker type lets its tasks be split. For any other type, these keys are not the framework's.
#[derive(Clone, Copy)]
pub(crate) struct Splits {
    pub(crate) partitions: bool,
    pub(crate) every_node: bool,
}

impl Splits {
    pub(crate) const NONE: Self = Self { partitions: false, every_node: false };
    pub(crate) const ANY: Self = Self { partitions: true, every_node: true };

    fn keys(self) -> Vec<&'static str> {
        let optional = [self.partitions.then_some("partitions"), self.every_node.then_some("everyNode")];
        ["runOn", "workers", "paused"].into_iter().chain(optional.into_iter().flatten()).collect()
    }
}

impl Placement {
    pub(crate) fn schema(splits: Splits) -> Value {
        let mut schema = schema::of::<Self>();
        if let Some(properties) = schema["properties"].as_object_mut() {
            properties.retain(|key, _| splits.keys().contains(&key.as_str()));
        }
        schema
    }

    /// Removes the framework's keys from `table`, in whatever letter case, and reads them.
    pub(crate) fn take(table: &mut Value, splits: Splits) -> Result<Self, Problem> {
        let Value::Object(keys) = table else { return Err(Problem::new("", "a task must be a table of keys")) };
        let (known, mut own) = (splits.keys(), serde_json::Map::new());
        keys.retain(|key, value| {
            schema::spelling(key, &known).map(|key| own.insert(key.to_owned(), value.take())).is_none()
        });
        let placement: Self = schema::parse(Value::Object(own))?;
        placement.workers.map_or(Ok(()), check_worker_count).map_err(|problem| problem.within("workers"))?;
        placement.run_on.iter().try_for_each(|node| check_name(node)).map_err(|problem| problem.within("runOn"))?;
        match placement.partitions {
            Some(1) => Ok(Self { partitions: None, ..placement }),
            Some(_) if placement.every_node => Err(Problem::new("partitions", "cannot be combined with everyNode")),
            None | Some(2..=MOST_PARTITIONS) => Ok(placement),
            Some(_) => Err(Problem::new("partitions", format!("must be from 1 to {MOST_PARTITIONS}"))),
        }
    }

    /// An invalid table gets the default, so that every node looks at the task and reports what is wrong with it.
    pub(crate) fn of(stored: &[u8], splits: Splits) -> Self {
        let table = serde_json::from_slice(stored).ok();
        table.and_then(|mut table| Self::take(&mut table, splits).ok()).unwrap_or_default()
    }

    pub(crate) fn admits(&self, node: &str) -> bool {
        self.run_on.is_empty() || self.run_on.iter().any(|name| name == node)
    }

    /// Whether the task runs as several parts.
    pub(crate) fn is_split(&self) -> bool {
        self.partitions.is_some() || self.every_node
    }
}
