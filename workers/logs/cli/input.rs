//! Reads the files of `hotseat parse`, in chunks of whole events.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;

use crate::Error;
use crate::workers::logs::event::{Envelope, Zone};
use crate::workers::logs::files::Compression;
use crate::workers::logs::frame::{DEFAULT_EVENT_BYTES, Frame, Framer, Framing};
use crate::workers::logs::parse::{Compiled, InputFormat, SAMPLE_BYTES, TimeFindings, TimeSurvey};

/// Small enough that a chunk and its JSON stay in the processor's cache.
const CHUNK_BYTES: usize = 128 << 10;

/// The events that one read completed.
#[derive(Default)]
pub(super) struct Chunk {
    /// Its place in the order of chunks.
    pub number: u64,
    pub file: PathBuf,
    pub zone: Zone,
    /// What has been guessed about the file's times, and not yet said.
    pub warnings: Vec<String>,
    pub text: Vec<u8>,
    pub events: Vec<EventSpan>,
    /// What ended the file early.
    pub failure: Option<io::Error>,
}

pub(super) struct EventSpan {
    pub bytes: Range<usize>,
    pub line: u64,
    pub truncated: bool,
    pub continues: bool,
    pub envelope: Option<Envelope>,
}

type Source = Box<dyn Read + Send>;

pub(super) struct Reader {
    pub input: InputFormat,
    pub progress: ProgressBar,
    files: VecDeque<PathBuf>,
    /// The first file, if it was opened to take a sample.
    sampled: Option<Source>,
    open: Option<(Source, Framer)>,
    host: Zone,
    /// Of the open file.
    times: TimeFindings,
    buffer: Vec<u8>,
    chunks: u64,
}

pub(super) fn is_stdin(file: &Path) -> bool {
    file == "-"
}

/// What messages call a file.
pub(super) fn name(file: &Path) -> Cow<'_, str> {
    if is_stdin(file) { "standard input".into() } else { file.to_string_lossy() }
}

impl Reader {
    /// Refuses a file that is not there before any is read.
    pub fn new(files: &[PathBuf], input: InputFormat) -> Result<Self, Error> {
        let files: VecDeque<_> = files.iter().cloned().collect();
        let sizes: Vec<_> = files.iter().map(|file| size(file)).collect::<Result<_, _>>()?;
        let progress = progress(sizes.into_iter().sum());
        let (host, times, buffer) = (Zone::of_host(), TimeFindings::default(), vec![0; CHUNK_BYTES]);
        Ok(Self { input, progress, sampled: None, files, open: None, host, times, buffer, chunks: 0 })
    }

    /// The start of the first file, which will still be parsed. A pipe is waited for only until it has given a line.
    pub fn sample(&mut self) -> io::Result<Vec<u8>> {
        let Some(file) = self.files.front() else { return Ok(Vec::new()) };
        let (mut source, mut sample, is_pipe) =
            (open(file, &self.progress)?, Vec::new(), is_stdin(file) || !file.is_file());
        while sample.len() < SAMPLE_BYTES && !(is_pipe && sample.contains(&b'\n')) {
            match source.read(&mut self.buffer)? {
                0 => {
                    source = Box::new(io::empty());
                    break;
                }
                length => sample.extend_from_slice(&self.buffer[..length]),
            }
        }
        self.sampled = Some(Box::new(io::Cursor::new(sample.clone()).chain(source)));
        Ok(sample)
    }

    /// Fills `chunk` from one read, so that lines from a pipe are parsed as they come. False means the end.
    pub fn fill(&mut self, chunk: &mut Chunk, log_type: &Compiled) -> bool {
        let Some(file) = self.files.front() else { return false };
        file.clone_into(&mut chunk.file);
        chunk.number = self.chunks;
        chunk.text.clear();
        chunk.events.clear();
        self.chunks += 1;
        let offset = self.open.as_ref().map_or(0, |(_, framer)| framer.position());
        let outcome = self.read(chunk, log_type);
        let said: Vec<_> = self.times.warnings().collect();
        if let Some(survey) = log_type.time_survey().filter(|_| self.times.need_text_at(offset)) {
            self.survey_times(&survey, chunk, offset, *outcome.as_ref().unwrap_or(&0));
        }
        chunk.warnings = self.times.warnings().filter(|warning| !said.contains(warning)).collect();
        chunk.zone = self.times.zone(&self.host);
        if !matches!(outcome, Ok(1..)) {
            self.files.pop_front();
            (self.open, self.times) = (None, TimeFindings::default());
        }
        chunk.failure = outcome.err();
        true
    }

    /// A plain file is looked through at once. A pipe or an archive shows its times as it is read.
    fn survey_times(&mut self, survey: &TimeSurvey, chunk: &Chunk, offset: u64, bytes_read: usize) {
        let metadata = chunk.file.metadata().ok().filter(|metadata| metadata.is_file() && !is_stdin(&chunk.file));
        let written = metadata.as_ref().and_then(|metadata| metadata.modified().ok()?.try_into().ok());
        let context = (&self.host, written.unwrap_or_else(Timestamp::now));
        if let Some(metadata) = metadata.filter(|_| offset == 0)
            && let Ok(file) = File::open(&chunk.file)
        {
            let read = |offset, block: &mut [u8]| file.read_exact_at(block, offset).is_ok();
            survey.examine_file(0..metadata.len(), read, context, &mut self.times);
            if !self.times.is_empty() {
                return;
            }
        }
        // The first read begins with a line, and may end with an event that is not yet complete.
        if offset == 0 {
            return survey.examine(self.buffer[..bytes_read].split(|byte| *byte == b'\n'), context, &mut self.times);
        }
        survey.examine(chunk.events.iter().map(|event| &chunk.text[event.bytes.clone()]), context, &mut self.times);
    }

    fn read(&mut self, chunk: &mut Chunk, log_type: &Compiled) -> io::Result<usize> {
        let (source, framer) = match &mut self.open {
            Some(open) => open,
            closed @ None => {
                let mut format = Framing::of(log_type, DEFAULT_EVENT_BYTES);
                if self.input != InputFormat::Text {
                    (format.boundary, format.is_container) = (None, false);
                }
                let source = self.sampled.take().map_or_else(|| open(&chunk.file, &self.progress), Ok)?;
                closed.insert((source, format.framer(0)))
            }
        };
        let keep = |Frame { raw, line, truncated, continues, envelope, .. }: Frame| {
            chunk.events.push(EventSpan {
                bytes: chunk.text.len()..chunk.text.len() + raw.len(),
                line,
                truncated,
                continues,
                envelope,
            });
            chunk.text.extend_from_slice(raw);
        };
        let outcome = source.read(&mut self.buffer);
        match outcome {
            Ok(0) => framer.finish(keep),
            Ok(length) => framer.push(&self.buffer[..length], keep),
            Err(_) => framer.flush(keep),
        }
        outcome
    }
}

/// The length of a file, unless it is a pipe.
fn size(file: &Path) -> Result<Option<u64>, Error> {
    let usage_error = |cause: &dyn std::fmt::Display| Error::usage(format!("cannot read {}: {cause}", file.display()));
    match file.metadata() {
        _ if is_stdin(file) => Ok(None),
        Ok(metadata) if metadata.is_dir() => Err(usage_error(&"it is a directory")),
        Ok(metadata) => Ok(metadata.is_file().then_some(metadata.len())),
        Err(error) => Err(usage_error(&error)),
    }
}

/// Goes by the first bytes, since a pipe has no name.
fn open(file: &Path, progress: &ProgressBar) -> io::Result<Source> {
    let source: Source = if is_stdin(file) { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut source = BufReader::new(progress.wrap_read(source));
    let source: Source = match source.fill_buf()? {
        // A terminal would wait for a second end of input.
        [] => return Ok(Box::new(io::empty())),
        first_bytes => match Compression::of(first_bytes)? {
            Some(compression) => compression.decoder(source)?,
            None => Box::new(source),
        },
    };
    let mut source = BufReader::new(source);
    Ok(match source.fill_buf()? {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Box::new(DecodeReaderBytes::new(source)),
        _ => Box::new(source),
    })
}

/// A bar on standard error, if that is a terminal which the events are not scrolling through.
fn progress(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        _ if io::stdout().is_terminal() => return ProgressBar::hidden(),
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}
