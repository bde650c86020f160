//! Reads the node's standard input.
//!
//! It cannot be read twice, so what has been read belongs to the node and not to a term. A term that fails leaves its
//! undelivered events for the next one.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::{Input, POLL, ReadPlan, Source, TaskLogTypes};
use crate::Failure;
use crate::workers::logs::backend::Blocking;
use crate::workers::logs::event::{Origin, RawBatch, Zone, read_time};
use crate::workers::logs::files::Compression;
use crate::workers::logs::frame::{Frame, Framer, Framing};
use crate::workers::logs::parse::{Recognition, SAMPLE_BYTES, TEXT, TimeFindings, recognize};

/// The `@file` of its events.
const NAME: &str = "stdin";

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 4;

/// How long the first lines are gathered before their log type is chosen.
const SAMPLE_TIME: Duration = Duration::from_secs(1);

/// How long a stopping node goes on reading an input that does not pause.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// The standard input of a node that was started with `--tail -`.
pub(crate) struct StandardInput {
    /// The name of the etl task that reads it.
    pub task: String,
    reader: Blocking<Reader>,
}

struct Reader {
    chunks: Receiver<io::Result<Vec<u8>>>,
    origin: Origin,
    /// Text that is not framed yet, because its log type is not known.
    unframed: Vec<u8>,
    framing: Option<(String, Framer, Framing)>,
    times: TimeFindings,
    /// When text last came, or first came while there was no log type.
    heard: Instant,
    undelivered: Vec<RawBatch>,
    /// Whether the input has ended, and why if it is not for having been read to its end.
    end: Option<Option<String>>,
    /// When the node began to stop.
    closed_at: Option<Instant>,
}

impl StandardInput {
    pub fn start(task: String, host: String) -> io::Result<Self> {
        let (sender, chunks) = sync_channel(CHUNKS_AHEAD);
        // A read from a terminal or a pipe cannot be cancelled, so it must not hold up the runtime's shutdown.
        std::thread::Builder::new().name("stdin".into()).spawn(move || {
            if let Err(error) = send_chunks(&sender) {
                sender.send(Err(error)).ok();
            }
        })?;
        Self::receiving(chunks, task, host)
    }

    fn receiving(chunks: Receiver<io::Result<Vec<u8>>>, task: String, host: String) -> io::Result<Self> {
        let source = getrandom::u64().map_err(io::Error::other)?;
        let origin = Origin { source, host, file: NAME.into(), zone: Zone::of_host(), ..Origin::default() };
        let (unframed, undelivered, heard) = (Vec::new(), Vec::new(), Instant::now());
        let times = TimeFindings::default();
        let reader =
            Reader { chunks, origin, unframed, framing: None, times, heard, undelivered, end: None, closed_at: None };
        Ok(Self { task, reader: Blocking::new(reader) })
    }
}

fn send_chunks(sender: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let mut stdin = io::BufReader::with_capacity(CHUNK_BYTES, io::stdin());
    let mut source = match stdin.fill_buf()? {
        [] => return Ok(()),
        first_bytes => match Compression::of(first_bytes)? {
            Some(compression) => compression.decoder(stdin)?,
            None => Box::new(stdin),
        },
    };
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let length = source.read(&mut buffer)?;
        if length == 0 || sender.send(Ok(buffer[..length].to_vec())).is_err() {
            return Ok(());
        }
    }
}

impl Reader {
    /// Waits a moment for more text, and adds the events that it completes to those that are undelivered.
    fn advance(&mut self, log_types: &TaskLogTypes, event_bytes: usize) {
        match self.chunks.recv_timeout(POLL) {
            Ok(Ok(chunk)) => {
                if self.unframed.is_empty() {
                    self.heard = Instant::now();
                }
                self.unframed.extend(chunk);
            }
            Ok(Err(error)) => self.end = Some(Some(error.to_string())),
            Err(RecvTimeoutError::Disconnected) => self.end = Some(None),
            Err(RecvTimeoutError::Timeout) if self.closed_at.is_some() => self.end = Some(None),
            Err(RecvTimeoutError::Timeout) => {}
        }
        if self.end.is_none() && self.closed_at.is_some_and(|time| time.elapsed() >= CLOSING_TIME) {
            self.unframed.extend(self.chunks.try_iter().take(CHUNKS_AHEAD + 1).flatten().flatten());
            self.end = Some(None);
        }
        if self.framing.is_none() {
            self.framing = log_types.named().or_else(|| self.recognize()).map(|name| {
                let format = Framing::of(log_types.get(name), event_bytes);
                (name.to_owned(), format.framer(0), format)
            });
        }
        let Some((_, framer, format)) = &mut self.framing else { return };
        let mut batch = RawBatch::new(Origin { read_at: read_time(), ..self.origin.clone() });
        let mut keep = |frame: Frame| batch.push_event(frame.event(0));
        let text = std::mem::take(&mut self.unframed);
        let survey = format.time_survey.as_ref().filter(|_| self.times.need_text_at(framer.position()));
        framer.push(&text, &mut keep);
        if self.end.is_some() {
            framer.finish(keep);
        } else if text.is_empty() && self.heard.elapsed() >= format.timeout {
            framer.flush(keep);
        }
        if let Some(survey) = survey {
            let (said, context) = (Vec::from_iter(self.times.warnings()), (&self.origin.zone, batch.origin.read_at));
            // The first text begins with a line, and may end with an event that is not yet complete.
            if framer.position() == text.len() as u64 && !text.is_empty() {
                survey.examine(text.split(|byte| *byte == b'\n'), context, &mut self.times);
            } else {
                survey.examine(batch.events().map(|event| event.text), context, &mut self.times);
            }
            for warning in self.times.warnings().filter(|warning| !said.contains(warning)) {
                tracing::warn!("standard input: {warning}");
            }
        }
        batch.origin.zone = self.times.zone(&self.origin.zone);
        self.undelivered.extend((!batch.is_empty()).then_some(batch));
    }

    fn recognize(&mut self) -> Option<&'static str> {
        let is_full = self.unframed.len() >= SAMPLE_BYTES;
        if !is_full && self.end.is_none() && self.heard.elapsed() < SAMPLE_TIME {
            return None;
        }
        match recognize(&self.unframed) {
            Recognition::LogType(name) => {
                tracing::info!("reading standard input as {name}");
                Some(name)
            }
            Recognition::Undecided => is_full.then_some(TEXT),
            Recognition::Binary => {
                self.end = Some(Some("it is not text".into()));
                None
            }
        }
    }
}

/// One term's view of the standard input. On a node that was not started with `--tail -`, there is none.
pub(crate) struct FromStdin {
    input: Option<Arc<StandardInput>>,
    log_types: Arc<TaskLogTypes>,
    event_bytes: usize,
    /// How many of the undelivered batches this round has passed on.
    passed: usize,
    has_ended: bool,
}

impl FromStdin {
    pub fn new(input: Option<Arc<StandardInput>>, log_types: Arc<TaskLogTypes>, event_bytes: usize) -> Self {
        Self { has_ended: input.is_none(), input, log_types, event_bytes, passed: 0 }
    }
}

#[async_trait]
impl Source for FromStdin {
    async fn plan(&mut self) -> Result<ReadPlan, Failure> {
        let Some(input) = &self.input else { return Ok(ReadPlan { lag: Some(0), ..ReadPlan::default() }) };
        let delivered = std::mem::take(&mut self.passed);
        let planned = input.reader.run(move |reader: &mut Reader| {
            reader.undelivered.drain(..delivered);
            (reader.undelivered.iter().map(RawBatch::text_bytes).sum::<usize>(), reader.end.clone())
        });
        let (lag, end) = planned.await;
        self.has_ended = end.is_some() && lag == 0;
        let unreadable = end.flatten().map(|why| format!("cannot read standard input: {why}")).into_iter().collect();
        Ok(ReadPlan { lag: Some(lag as u64), unreadable, ..ReadPlan::default() })
    }

    async fn read(&mut self) -> Result<Option<Input>, Failure> {
        let Some(input) = self.input.as_ref().filter(|_| !self.has_ended) else { return Ok(None) };
        let (log_types, event_bytes, next) = (self.log_types.clone(), self.event_bytes, self.passed);
        let read = input.reader.run(move |reader: &mut Reader| {
            let began = Instant::now();
            while reader.undelivered.len() <= next && reader.end.is_none() && began.elapsed() < POLL {
                reader.advance(&log_types, event_bytes);
            }
            let raw = vec![reader.undelivered.get(next)?.clone()];
            Some(Input { raw, log_type: reader.framing.as_ref().map(|(name, ..)| name.clone()), ..Input::default() })
        });
        let read = read.await;
        self.passed += usize::from(read.is_some());
        Ok(read)
    }

    fn is_drained(&self) -> bool {
        self.has_ended
    }

    async fn close(&mut self) -> bool {
        let Some(input) = &self.input else { return false };
        input.reader.run(|reader: &mut Reader| reader.closed_at = Some(Instant::now())).await;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_term_that_fails_leaves_its_events_for_the_next_and_one_that_delivers_does_not() {
        let (sender, chunks) = sync_channel(1);
        let input = Arc::new(StandardInput::receiving(chunks, "stdin".into(), "web1".into()).unwrap());
        let log_types = Arc::new(TaskLogTypes::new(Some("json".into()), [].into()));
        let term = || FromStdin::new(Some(input.clone()), log_types.clone(), 64);
        sender.send(Ok(b"{}\n".to_vec())).unwrap();
        let failed = term().read().await.unwrap().unwrap().raw;

        let mut next = term();
        assert_eq!(next.plan().await.unwrap().lag, Some(2));
        assert_eq!(next.read().await.unwrap().unwrap().raw, failed);
        next.plan().await.unwrap();
        assert!(term().read().await.unwrap().is_none() && !next.is_drained());
    }
}
