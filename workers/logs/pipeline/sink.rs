//! The end of a pipeline.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::TaskLogTypes;
use super::convert::{Form, Output};
use super::idle::IdleWatch;
use super::output_file::OutputFile;
use crate::workers::logs::backend::Blocking;
use crate::workers::logs::backend::{blocking, set_stall_reason};
use crate::workers::logs::files::Access;
use crate::workers::logs::search::{self, IndexWriter, Mapping, TaskWriter};
use crate::workers::logs::stream::{self, Full, Message, StreamWriter};
use crate::{Failure, TermHandle};

/// A full stream is looked at again after a tenth of the wait so far, and at least this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Where a task's events go.
#[derive(Clone, Debug)]
pub(crate) enum Destination {
    /// A stream, unparsed.
    RawStream(String),
    Stream(String),
    File(PathBuf),
    Index,
}

pub(super) struct Sink {
    pub form: Form,
    term: TermHandle,
    stream: Option<StreamOutput>,
    file: Option<Blocking<OutputFile>>,
    log_types: Arc<TaskLogTypes>,
    /// One for each log type that has been met. They take the dead letters, wherever the events go.
    indices: BTreeMap<String, TaskWriter>,
}

impl Sink {
    pub async fn open(
        term: TermHandle,
        task: &str,
        to: Destination,
        log_types: Arc<TaskLogTypes>,
    ) -> Result<Self, Failure> {
        let node = term.node();
        let name = log_types.default_name().to_owned();
        let index = TaskWriter::new(search::of(node), Mapping::of(&name, log_types.get(&name)));
        let form = match to {
            Destination::RawStream(_) => Form::RawMessages,
            Destination::Stream(_) => Form::Messages,
            Destination::File(_) => Form::Lines,
            Destination::Index if index.takes_tables() => Form::Table,
            Destination::Index => Form::Documents,
        };
        let (mut stream, mut file) = (None, None);
        match to {
            Destination::RawStream(name) | Destination::Stream(name) => {
                let writer = stream::of(node).writer(&name);
                stream = Some(StreamOutput { writer, task: task.to_owned(), idle: node.state(), wait: None });
            }
            Destination::File(path) => {
                let access = Access::of(node);
                file = Some(Blocking::new(blocking(|| OutputFile::create(path, access)).await?));
            }
            Destination::Index => {}
        }
        Ok(Self { form, term, stream, file, log_types, indices: [(name, index)].into() })
    }

    /// What an operator should know about the index, if the events go there.
    pub fn notes(&self) -> Vec<String> {
        let indices = self.indices.values().filter(|_| matches!(self.form, Form::Table | Form::Documents));
        BTreeSet::from_iter(indices.flat_map(|index| index.notes())).into_iter().collect()
    }

    /// Whether more input may be read now. `has_input` is false if there is known to be none.
    pub async fn has_room(&mut self, has_input: bool) -> Result<bool, Failure> {
        let Some(stream) = &mut self.stream else { return Ok(true) };
        stream.has_room(has_input).await
    }

    /// Why no input is read, and for how long that has been so.
    pub fn waiting_for(&self) -> Option<(&Full, Duration)> {
        self.stream.as_ref()?.wait.as_ref().map(|wait| (&wait.full, wait.since.elapsed()))
    }

    /// Returns how many of the events the index refused, and kept as dead letters.
    pub async fn write(&mut self, Output { log_type, messages, lines, batch, .. }: Output) -> Result<usize, Failure> {
        let index = self.indices.entry(log_type).or_insert_with_key(|name| {
            TaskWriter::new(search::of(self.term.node()), Mapping::of(name, self.log_types.get(name)))
        });
        // The index goes first because it ignores a repeat: while it is down, each new attempt writes nothing else.
        let rejected = index.add(batch).await?.len();
        if let Some(stream) = self.stream.as_mut().filter(|_| !messages.is_empty()) {
            stream.publish(messages).await?;
        }
        if let Some(file) = self.file.as_ref().filter(|_| !lines.is_empty()) {
            let term = self.term.clone();
            // A term that is no longer held can commit nothing, so its successor will write these lines.
            file.run(move |file| term.is_held().then(|| file.append(&lines))).await.ok_or_else(ended)??;
        }
        Ok(rejected)
    }

    /// Makes all that was written durable.
    pub async fn flush(&mut self) -> Result<(), Failure> {
        if let Some(file) = &self.file {
            file.run(OutputFile::flush).await?;
        }
        for index in self.indices.values_mut() {
            index.flush().await?;
        }
        Ok(())
    }
}

struct StreamOutput {
    writer: Box<dyn StreamWriter>,
    /// As `GROUP/NAME`.
    task: String,
    idle: Option<Arc<IdleWatch>>,
    wait: Option<Wait>,
}

struct Wait {
    full: Full,
    since: Instant,
    next_look: Instant,
}

impl StreamOutput {
    async fn has_room(&mut self, has_input: bool) -> Result<bool, Failure> {
        if has_input && self.wait.as_ref().is_some_and(|wait| Instant::now() < wait.next_look) {
            return Ok(false);
        }
        let full = if has_input { self.writer.make_room().await? } else { None };
        self.idle.iter().for_each(|idle| idle.set_blocked(&self.task, full.as_ref()));
        let since = self.wait.as_ref().map_or_else(Instant::now, |wait| wait.since);
        let next_look = Instant::now() + LONGEST_PAUSE.min(since.elapsed() / 10);
        self.wait = full.map(|full| Wait { full, since, next_look });
        Ok(self.wait.is_none())
    }

    async fn publish(&mut self, messages: Vec<Message>) -> Result<(), Failure> {
        let (task, idle) = (&self.task, &self.idle);
        let on_full = |full: &Full| {
            set_stall_reason(full);
            idle.iter().for_each(|idle| idle.set_blocked(task, Some(full)));
        };
        let published = self.writer.publish(messages, &on_full).await;
        idle.iter().for_each(|idle| idle.set_blocked(task, None));
        Ok(published?)
    }
}

fn ended() -> Failure {
    Failure::retry("the term ended before its lines were written")
}
