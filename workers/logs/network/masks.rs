//! The masks that an input applies before it writes to a stream: its own, and those of the log types that read it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::workers::logs::event::RawBatch;
use crate::workers::logs::frame::Framing;
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::{Compiled, LogTypes, Mask, Plugins};
use crate::workers::logs::stream::MAX_MESSAGE_BYTES;
use crate::{Node, Problem};

/// Listing the tasks costs too much to do for every write.
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Masks {
    node: Node,
    stream: String,
    own: Mask,
    /// By name. Each has its last version that compiled on this node, if any did.
    readers: BTreeMap<String, (LogType, Option<Reader>)>,
    looked: Option<Instant>,
}

struct Reader {
    compiled: Compiled,
    /// An input may lack what only parsing needs, such as a plugin or a database.
    is_whole: bool,
}

impl Reader {
    fn new(log_type: &LogType, plugins: &Plugins) -> Result<Self, Problem> {
        if let Ok(compiled) = Compiled::new(log_type, plugins) {
            return Ok(Self { compiled, is_whole: true });
        }
        Ok(Self { compiled: Compiled::new(&without_parsing(log_type.completed()?), plugins)?, is_whole: false })
    }
}

impl Masks {
    pub fn new(node: &Node, stream: &str, own: Mask) -> Self {
        Self { node: node.clone(), stream: stream.to_owned(), own, readers: BTreeMap::new(), looked: None }
    }

    /// This may block, to compile a log type.
    pub fn apply(&mut self, mut batch: RawBatch) -> RawBatch {
        if self.looked.is_none_or(|at| at.elapsed() > LOOK_EVERY) {
            self.find_readers();
        }
        self.own.apply_to_batch(&mut batch);
        for Reader { compiled, is_whole } in self.readers.values().filter_map(|(_, reader)| reader.as_ref()) {
            // A log type's mask sees whole events.
            batch = Framing::of(compiled, MAX_MESSAGE_BYTES / 2).join_lines(batch);
            compiled.mask().apply_to_batch(&mut batch);
            if !is_whole {
                // The part that was left out may say how lines are joined, so the etl task must mask them again.
                batch.origin.mask = None;
            }
        }
        batch
    }

    fn find_readers(&mut self) {
        let (catalog, mut known) = (self.node.catalog(), std::mem::take(&mut self.readers));
        let tasks = catalog.tasks("etl");
        let tables =
            tasks.values().map(|task| &task.definition).filter(|table| table["from"]["stream"] == *self.stream);
        for name in BTreeSet::from_iter(tables.filter_map(|table| table["logType"].as_str())) {
            let reader = match (catalog.get::<LogTypes>(name), known.remove(name)) {
                (Ok(Some(log_type)), Some(known)) if known.0 == log_type => known,
                (Ok(Some(log_type)), known) if !log_type.mask.is_empty() => {
                    let plugins = self.node.state::<Plugins>().unwrap_or_default();
                    let compiled = Reader::new(&log_type, &plugins).inspect_err(|problem| {
                        tracing::warn!(log_type = name, "an input cannot apply the mask: {problem}")
                    });
                    (log_type, compiled.ok().or(known.and_then(|(_, earlier)| earlier)))
                }
                // A definition that has become invalid still means to hide something.
                (Err(_), Some(known)) => known,
                _ => continue,
            };
            self.readers.insert(name.to_owned(), reader);
        }
        self.looked = Some(Instant::now());
    }
}

/// The part of a log type that decides what its mask sees and hides.
fn without_parsing(log_type: LogType) -> LogType {
    let LogType {
        mask, patterns, pattern_definitions, files, charset, multiline, container, keep_colors, escapes, ..
    } = log_type;
    LogType {
        json: true,
        mask,
        patterns,
        pattern_definitions,
        files,
        charset,
        multiline,
        container,
        keep_colors,
        escapes,
        ..LogType::default()
    }
}
