//! The log types that one task reads with.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::{Compiled, Plugins, TEXT};

/// The one log type that a task names, or else every one that it may recognise.
pub(crate) struct TaskLogTypes {
    named: Option<String>,
    defined: BTreeMap<String, Compiled>,
    /// Each is compiled when it is first needed, since a task meets few of them.
    built_in: BTreeMap<&'static str, OnceLock<Compiled>>,
}

impl TaskLogTypes {
    /// `defined` holds the `named` log type, or else `text` and the stored ones that replace a built-in one.
    pub fn new(named: Option<String>, defined: BTreeMap<String, Compiled>) -> Self {
        Self { named, defined, built_in: LogType::built_in_names().map(|name| (name, OnceLock::new())).collect() }
    }

    pub fn named(&self) -> Option<&str> {
        self.named.as_deref()
    }

    /// The log type of whatever has not been recognised as another. It is always among those that are `defined`.
    pub fn default_name(&self) -> &str {
        self.named().unwrap_or(TEXT)
    }

    /// How many of the `wanted` threads can be used. Some log types must see every event on one.
    pub fn threads(&self, wanted: usize) -> usize {
        self.defined.values().fold(wanted, |threads, log_type| log_type.threads(threads))
    }

    /// This may block. A log type that only a newer release has is read as `text`.
    pub fn get(&self, name: &str) -> &Compiled {
        match (self.defined.get(name), self.built_in.get(name).zip(LogType::built_in(name))) {
            (Some(defined), _) => defined,
            (None, Some((compiled, log_type))) => compiled.get_or_init(|| {
                Compiled::new(log_type, &Plugins::default()).expect("the built-in log types are valid")
            }),
            (None, None) => self.get(TEXT),
        }
    }
}
