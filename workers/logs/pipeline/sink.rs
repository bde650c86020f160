//! The end of a pipeline.

use std::path::PathBuf;

use super::blocking::Blocking;
use super::convert::{Form, Output};
use super::output_file::OutputFile;
use crate::workers::logs::backend::blocking;
use crate::workers::logs::files::Access;
use crate::workers::logs::parse::Compiled;
use crate::workers::logs::search::{self, IndexWriter, Mapping};
use crate::workers::logs::stream::{self, StreamWriter};
use crate::{Failure, TermHandle};

/// Where a task's events go.
#[derive(Clone, Debug)]
pub(crate) enum Destination {
    /// A stream, unparsed.
    RawStream(String),
    Stream(String),
    File(PathBuf),
    Index,
}

impl Destination {
    pub(super) fn form(&self) -> Form {
        match self {
            Self::RawStream(_) => Form::RawMessages,
            Self::Stream(_) => Form::Messages,
            Self::File(_) => Form::Lines,
            Self::Index => Form::Documents,
        }
    }
}

pub(super) struct Sink {
    term: TermHandle,
    stream: Option<Box<dyn StreamWriter>>,
    file: Option<Blocking<OutputFile>>,
    /// Takes the dead letters, wherever the events go.
    index: Box<dyn IndexWriter>,
}

impl Sink {
    pub async fn open(term: TermHandle, to: Destination, name: &str, log_type: &Compiled) -> Result<Self, Failure> {
        let node = term.node();
        let (mut stream, mut file) = (None, None);
        match to {
            Destination::RawStream(name) | Destination::Stream(name) => stream = Some(stream::of(node).writer(&name)),
            Destination::File(path) => {
                let access = Access::of(node);
                file = Some(Blocking::new(blocking(|| OutputFile::create(path, access)).await?));
            }
            Destination::Index => {}
        }
        let index = search::of(node).writer(Mapping::new(name, log_type.schema()));
        Ok(Self { term, stream, file, index })
    }

    /// Returns how many of the events the index refused, and kept as dead letters.
    pub async fn write(&mut self, Output { messages, lines, batch, .. }: Output) -> Result<usize, Failure> {
        // The index goes first because it ignores a repeat: while it is down, each new attempt writes nothing else.
        let rejected = self.index.add(batch).await?.len();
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
        Ok(self.index.flush().await?)
    }
}

fn ended() -> Failure {
    Failure::retry("the term ended before its lines were written")
}
