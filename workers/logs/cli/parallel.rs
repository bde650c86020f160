//! Runs `hotseat parse`. Each thread reads a chunk, parses it, and waits for its turn to write it.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use indicatif::ProgressBar;
use jiff::Timestamp;

use super::container;
use super::input::{self, Chunk, EventSpan, Reader};
use super::report::{self, Counts};
use crate::Error;
use crate::workers::logs::event::{Origin, RawEvent, Zone, decode, path_fields};
use crate::workers::logs::parse::InputFormat;
use crate::workers::logs::parse::{Compiled, Explanation, Parser};

/// Explaining takes milliseconds, and one mistake can fail every line of a file.
const MAX_EXPLANATIONS: usize = 20;

/// A thread writes what it has once it is this large, since one line can make many events.
const MAX_HELD_BYTES: usize = 4 << 20;

struct ParallelRun<'a> {
    log_type: &'a Compiled,
    input: InputFormat,
    host: String,
    progress: ProgressBar,
    explanations_left: AtomicUsize,
    reader: Mutex<Reader>,
    writer: Mutex<Writer>,
    turn_passed: Condvar,
}

#[derive(Default)]
struct Writer {
    /// The chunk that is written next.
    turn: u64,
    counts: Counts,
    /// How the command ends, once there is nowhere to write.
    early_end: Option<Result<(), Error>>,
}

/// What a chunk came to.
#[derive(Default)]
struct Parsed {
    /// The index of the first event that it holds.
    first: usize,
    json: Vec<u8>,
    /// The index of each event that failed, and its report.
    failures: Vec<(usize, String)>,
    counts: Counts,
}

pub(super) fn run(reader: Reader, log_type: &Compiled, threads: usize, explain: bool) -> Result<(), Error> {
    let run = ParallelRun {
        log_type,
        input: reader.input,
        host: gethostname::gethostname().to_string_lossy().into_owned(),
        progress: reader.progress.clone(),
        explanations_left: AtomicUsize::new(if explain { MAX_EXPLANATIONS } else { 0 }),
        reader: Mutex::new(reader),
        writer: Mutex::default(),
        turn_passed: Condvar::new(),
    };
    std::thread::scope(|scope| {
        for _ in 1..log_type.threads(threads) {
            scope.spawn(|| run.work());
        }
        run.work();
    });
    run.progress.finish_and_clear();
    let mut writer = lock(&run.writer);
    writer.early_end.take().unwrap_or_else(|| writer.counts.summarize(explain.then_some(MAX_EXPLANATIONS)))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ParallelRun<'_> {
    fn work(&self) {
        let (mut parser, mut chunk, mut parsed) = (Parser::new(self.log_type), Chunk::default(), Parsed::default());
        let mut zone = Zone::default();
        while lock(&self.reader).fill(&mut chunk, self.log_type) {
            if zone != chunk.zone {
                (parser, zone) = (Parser::new(&self.log_type.read_in(&chunk.zone)), chunk.zone.clone());
            }
            let mut next = 0;
            loop {
                next = self.parse(&mut parser, &chunk, next, &mut parsed);
                let waiting = self.turn_passed.wait_while(lock(&self.writer), |writer| writer.turn != chunk.number);
                let mut writer = waiting.unwrap_or_else(PoisonError::into_inner);
                if writer.early_end.is_none() {
                    writer.early_end = self.write(&chunk, &parsed);
                }
                writer.counts.add(std::mem::take(&mut parsed.counts));
                if next == chunk.events.len() || writer.early_end.is_some() {
                    writer.turn += 1;
                    self.turn_passed.notify_all();
                    if writer.early_end.is_some() {
                        return;
                    }
                    break;
                }
            }
        }
    }

    /// Parses the chunk's events from the index `first`, and gives the index of the first that it left.
    fn parse(&self, parser: &mut Parser, chunk: &Chunk, first: usize, parsed: &mut Parsed) -> usize {
        parsed.first = first;
        let Parsed { json, failures, counts, .. } = parsed;
        json.clear();
        failures.clear();
        let now = Timestamp::now();
        parser.set_origin(&self.origin(chunk));
        let from_path = self.log_type.is_container().then(|| path_fields(&chunk.file.to_string_lossy(), None, true));
        for (index, event) in chunk.events.iter().enumerate().skip(first) {
            if json.len() > MAX_HELD_BYTES {
                counts.failed = failures.len();
                return index;
            }
            let text = self.text(chunk, event);
            parser.set_position(event.line - 1);
            let (start, now) = (json.len(), event.envelope.map_or(now, |envelope| envelope.time));
            match parser.print(&text, self.input, event.truncated, now, json) {
                Ok(0) => counts.dropped += 1,
                Ok(_) => counts.parsed += 1,
                Err(reject) => failures.push((index, report::rejection(chunk, event, &reject))),
            }
            from_path.iter().for_each(|fields| container::add_fields(json, start, event.envelope, fields));
        }
        counts.failed = failures.len();
        counts.unreadable = usize::from(chunk.failure.is_some());
        chunk.events.len()
    }

    fn origin(&self, chunk: &Chunk) -> Origin {
        Origin { host: self.host.clone(), file: chunk.file.to_string_lossy().into_owned(), ..Origin::default() }
    }

    fn text<'a>(&self, chunk: &'a Chunk, event: &EventSpan) -> Cow<'a, str> {
        let EventSpan { truncated, continues, .. } = *event;
        let raw = RawEvent { text: &chunk.text[event.bytes.clone()], truncated, continues, ..RawEvent::default() };
        self.log_type.clean(self.log_type.mask().apply(decode(self.log_type.charset(), raw.text), raw))
    }

    /// Gives the command's result if it cannot go on.
    fn write(&self, chunk: &Chunk, parsed: &Parsed) -> Option<Result<(), Error>> {
        match io::stdout().write_all(&parsed.json) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Some(Ok(())),
            Err(error) => return Some(Err(Error::failed(format!("cannot write the events: {error}")))),
        }
        let warnings = chunk.warnings.iter().filter(|_| parsed.first == 0);
        let mut text: String =
            warnings.map(|warning| format!("warning: {}: {warning}\n", input::name(&chunk.file))).collect();
        text += &self.traces(chunk, parsed);
        text.extend(
            parsed
                .failures
                .iter()
                .map(|(index, report)| report.clone() + &self.explanation(chunk, &chunk.events[*index])),
        );
        let failure = chunk.failure.as_ref().filter(|_| parsed.counts.unreadable > 0);
        text.extend(failure.map(|error| format!("cannot read {}: {error}\n", chunk.file.display())));
        let stderr_closed =
            !text.is_empty() && self.progress.suspend(|| io::stderr().write_all(text.as_bytes())).is_err();
        stderr_closed.then(|| Err(Error::failed("")))
    }

    /// A Logstash filter that fails only tags its event, so the first events are explained whatever became of them.
    fn traces(&self, chunk: &Chunk, parsed: &Parsed) -> String {
        let events = chunk.events.iter().skip(parsed.first).filter(|_| self.log_type.is_logstash());
        events.map_while(|event| Some(report::trace(event, &self.explain(chunk, event)?.steps))).collect()
    }

    fn explanation(&self, chunk: &Chunk, event: &EventSpan) -> String {
        self.explain(chunk, event).iter().flat_map(|explanation| &explanation.misses).map(report::miss).collect()
    }

    fn explain(&self, chunk: &Chunk, event: &EventSpan) -> Option<Explanation> {
        self.explanations_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).ok()?;
        Some(self.log_type.read_in(&chunk.zone).explain_input(
            &self.text(chunk, event),
            self.input,
            &self.origin(chunk),
        ))
    }
}
